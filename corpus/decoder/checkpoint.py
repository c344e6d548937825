"""A Qwen2 or Llama model's weights, in the types that the corpus's kernels take."""

from dataclasses import dataclass

import torch
import transformers

#: The 1.5B model that the corpus's example sizes come from, DeepSeek-R1-Distill-Qwen-1.5B.
CORPUS_SHAPE = {
    "vocab_size": 151_936,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
}


@dataclass(frozen=True)
class Projection:
    weight: torch.Tensor
    #: Zeros where the model has none.
    bias: torch.Tensor


@dataclass(frozen=True)
class Layer:
    attention_norm: torch.Tensor
    query: Projection
    key: Projection
    value: Projection
    output: torch.Tensor
    mlp_norm: torch.Tensor
    gate: torch.Tensor
    up: torch.Tensor
    down: torch.Tensor


@dataclass(frozen=True)
class Checkpoint:
    """Weights are f16. The rotary tables are f32, and have a row for each position."""

    embedding: torch.Tensor
    layers: tuple[Layer, ...]
    final_norm: torch.Tensor
    head: torch.Tensor
    cos_table: torch.Tensor
    sin_table: torch.Tensor
    heads: int
    kv_heads: int
    eps: float

    @property
    def dim(self) -> int:
        return 2 * self.cos_table.shape[1]


def _require_supported(config: transformers.PretrainedConfig, context: int) -> None:
    if config.model_type not in ("llama", "qwen2"):
        raise ValueError(f"the decoder reads Llama and Qwen2 models, not {config.model_type}")
    rope = config.rope_parameters["rope_type"]
    unsupported = {
        f"the activation {config.hidden_act}": config.hidden_act != "silu",
        "a bias on the attention's output": getattr(config, "attention_bias", False),
        "biases in the MLP": getattr(config, "mlp_bias", False),
        "a sliding window shorter than the text": context > (getattr(config, "sliding_window", None) or context),
        f"{rope} rotary angles, which change with the text's length": rope in ("dynamic", "longrope"),
        "quantised weights": hasattr(config, "quantization_config"),
    }
    if found := [what for what, is_used in unsupported.items() if is_used]:
        raise ValueError(f"the decoder has no kernel for {' or '.join(found)}")


def checkpoint_of(model: transformers.PreTrainedModel, context: int, device: str = "cpu") -> Checkpoint:
    """`context` is the number of positions that the decoder may reach."""
    config, body = model.config, model.model
    _require_supported(config, context)

    def half(tensor: torch.Tensor) -> torch.Tensor:
        narrow = tensor.detach().to(device, torch.float16).contiguous()
        if not narrow.isfinite().all():
            raise ValueError("the model has weights that f16 cannot hold")
        return narrow

    def projection(linear: torch.nn.Linear) -> Projection:
        return Projection(
            half(linear.weight), half(torch.zeros(linear.out_features) if linear.bias is None else linear.bias)
        )

    def layer(block: torch.nn.Module) -> Layer:
        attention, mlp = block.self_attn, block.mlp
        return Layer(
            half(block.input_layernorm.weight),
            *map(projection, (attention.q_proj, attention.k_proj, attention.v_proj)),
            half(attention.o_proj.weight),
            half(block.post_attention_layernorm.weight),
            *(half(linear.weight) for linear in (mlp.gate_proj, mlp.up_proj, mlp.down_proj)),
        )

    positions = torch.arange(context, device=model.device)[None]
    cos, sin = (
        table[0].chunk(2, dim=-1)[0].to(device).contiguous() for table in body.rotary_emb(positions.float(), positions)
    )
    embedding = half(body.embed_tokens.weight)
    head = embedding if model.lm_head.weight is body.embed_tokens.weight else half(model.lm_head.weight)
    shape = config.num_attention_heads, config.num_key_value_heads, config.rms_norm_eps
    return Checkpoint(embedding, tuple(map(layer, body.layers)), half(body.norm.weight), head, cos, sin, *shape)


def random_model(config: transformers.PretrainedConfig, device: str = "cpu") -> transformers.PreTrainedModel:
    """Its norms and biases are random too, and f16 holds every weight exactly."""
    torch.manual_seed(0)
    with torch.device(device), torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        for weights in model.parameters():
            weights.copy_((weights + 0.1 * torch.randn_like(weights) if weights.dim() == 1 else weights).half())
    return model.eval()
