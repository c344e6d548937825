"""Continue a text with a Qwen2 or Llama model, with every kernel a conversion of one of the corpus's sources."""

import argparse
import sys
from pathlib import Path

import torch
import transformers
from checkpoint import checkpoint_of
from conversions import SOURCES, Conversions
from engine import Engine

from tilex.cli.tunings import GPU_TARGETS
from tilex.ir.errors import TilexError
from tilex.lower.targets import TARGETS


def parsed(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the model hub, or a folder")
    parser.add_argument("prompt")
    parser.add_argument("-s", "--source", choices=SOURCES, default="msl")
    parser.add_argument("-t", "--target", choices=list(TARGETS), default="ascendc")
    parser.add_argument("-n", "--tokens", type=int, default=16, help="the most to add")
    parser.add_argument("--chat", action="store_true", help="put the prompt in the model's chat template")
    parser.add_argument("--gpu", action="store_true", help="run on an NVIDIA GPU, not on the target's CPU route")
    parser.add_argument("--compare", action="store_true", help="fail unless transformers gives the same tokens")
    arguments = parser.parse_args(words)
    if arguments.model.startswith((".", "/")) and not Path(arguments.model).is_dir():
        parser.error(f"{arguments.model} is not a folder")
    if arguments.tokens < 1:
        parser.error("--tokens is at least 1")
    if arguments.gpu and arguments.target not in GPU_TARGETS:
        parser.error(f"--gpu takes the targets {', '.join(GPU_TARGETS)}")
    if arguments.gpu and not torch.cuda.is_available():
        parser.error("--gpu needs an NVIDIA GPU, and a build of PyTorch that can use it")
    return arguments


def greedy_reference(
    model: transformers.PreTrainedModel, prompt: list[int], count: int
) -> tuple[list[int], torch.Tensor]:
    """The tokens that transformers adds, and the logits behind each."""
    given = torch.tensor([prompt])
    settings = {"do_sample": False, "repetition_penalty": 1.0, "output_logits": True, "return_dict_in_generate": True}
    found = model.generate(given, attention_mask=torch.ones_like(given), max_new_tokens=count, **settings)
    return found.sequences[0, len(prompt) :].tolist(), torch.cat(found.logits)


def decode(arguments: argparse.Namespace) -> int:
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    text = arguments.prompt
    if arguments.chat:
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
        )
    prompt = tokenizer.encode(text, add_special_tokens=not arguments.chat)
    if not prompt:
        raise ValueError("the prompt has no tokens")
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    checkpoint = checkpoint_of(model, len(prompt) + arguments.tokens, "cuda" if arguments.gpu else "cpu")
    kernels = Conversions(arguments.source, arguments.target, arguments.gpu)
    engine, stops = Engine(checkpoint, kernels), model.generation_config.eos_token_id
    stream, tokens, logits = transformers.TextStreamer(tokenizer), [], []
    for token in engine.generate(prompt, arguments.tokens, stops if isinstance(stops, list) else [stops]):
        tokens.append(token)
        logits.append(engine.logits.to("cpu", copy=True))
        stream.put(torch.tensor([token]))
    stream.end()
    print(f"{len(tokens)} tokens, {kernels.launches:,} launches; {'; '.join(sorted(kernels.routes))}", file=sys.stderr)
    if not arguments.compare:
        return 0
    wanted, wanted_logits = greedy_reference(model, prompt, arguments.tokens)
    if tokens != wanted:
        print(f"transformers differs: {wanted} against {tokens}", file=sys.stderr)
        return 1
    error = (torch.stack(logits) - wanted_logits).abs().max()
    print(f"transformers gives the same {len(wanted)} tokens; logits differ by at most {error:.1e}", file=sys.stderr)
    return 0


def main(words: list[str] | None = None) -> int:
    try:
        return decode(parsed(words))
    except TilexError as error:
        print(f"error: {error.message}", error.remedy, sep="\n", file=sys.stderr)
        return error.exit_status
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
