"""The example decoder against transformers, on tiny random models."""

import pytest

transformers = pytest.importorskip("transformers")

import torch  # noqa: E402
from checkpoint import checkpoint_of, random_model  # noqa: E402
from conversions import Conversions  # noqa: E402
from decode import greedy_reference  # noqa: E402
from engine import Engine  # noqa: E402
from pytorch_decoder import PlainDecoder  # noqa: E402

SHAPE = {"vocab_size": 97, "hidden_size": 48, "intermediate_size": 72, "num_hidden_layers": 2}
SHAPE |= {"num_attention_heads": 6, "num_key_value_heads": 2, "initializer_range": 0.2, "eos_token_id": None}
SCALED = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "original_max_position_embeddings": 16}
SCALED |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
PROMPT, COUNT = [5, 96], 3


def configs():
    llama = transformers.LlamaConfig(**SHAPE, head_dim=16, tie_word_embeddings=True, rope_parameters=SCALED)
    return llama, transformers.Qwen2Config(**SHAPE)


def test_both_layouts_give_the_tokens_and_logits_of_transformers():
    kernels = Conversions("msl", "ascendc")
    for model in map(random_model, configs()):
        engine = Engine(checkpoint_of(model, len(PROMPT) + COUNT), kernels)
        steps = [(token, engine.logits.clone()) for token in engine.generate(PROMPT, COUNT)]
        tokens, logits = greedy_reference(model, PROMPT, COUNT)
        assert [token for token, _ in steps] == tokens
        torch.testing.assert_close(torch.stack([row for _, row in steps]), logits, rtol=0, atol=0.01)
    assert all("Ascend" in route for route in kernels.routes)


def test_the_benchmarks_baseline_gives_the_logits_of_transformers():
    for model in map(random_model, configs()):
        plain, tokens = PlainDecoder(checkpoint_of(model, 4), torch.float32), torch.tensor([5, 96, 0, 41])
        logits = [plain.step(token, position)[0] for position, token in enumerate(tokens.split(1))]
        torch.testing.assert_close(torch.stack(logits), model(tokens[None]).logits[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"mlp_bias": True}, "biases"), ({"attention_bias": True}, "bias"), ({"hidden_act": "gelu"}, "gelu")],
)
def test_what_no_kernel_computes_is_refused(change, words):
    with pytest.raises(ValueError, match=words):
        checkpoint_of(random_model(transformers.LlamaConfig(**SHAPE, **change)), 4)
