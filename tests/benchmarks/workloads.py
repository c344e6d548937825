"""Sizes at which each kernel of the corpus fills a GPU, and the same work in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional

HIDDEN, INNER, VOCABULARY = 1536, 8960, 151_936


@dataclass(frozen=True)
class Workload:
    #: Replace those of the kernel's example.
    sizes: dict[str, int]
    output: str
    #: Takes buffers and scalars by name.
    pytorch: Callable[..., torch.Tensor]
    #: Whether memory bandwidth bounds it, so that a copy of as many bytes is its baseline.
    streams: bool = True
    #: The buffers that PyTorch is timed on in f16, because its kernel takes no mixed types.
    halves: tuple[str, ...] = ()
    #: Those that it is timed on in f32.
    singles: tuple[str, ...] = ()


def _rope(x, cos_table, sin_table, positions):
    low, high = x.chunk(2, dim=-1)
    cos, sin = cos_table[positions, None, :], sin_table[positions, None, :]
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)


def _attention(q, keys, values, scale):
    return functional.scaled_dot_product_attention(q[:, :, None], keys, values, scale=scale, enable_gqa=True)[:, :, 0]


_VECTOR = {"n": 49_152 * HIDDEN}
_BIASED = Workload({"rows": VOCABULARY}, "y", lambda x, weight, bias: torch.addmv(bias, weight, x), halves=("x",))
WORKLOADS = {
    "vec_add": Workload(_VECTOR, "y", lambda a, b: a + b),
    "vec_mul": Workload(_VECTOR, "y", lambda a, b: a * b),
    "vec_sub": Workload(_VECTOR, "y", lambda a, b: a - b),
    "vec_exp": Workload(_VECTOR, "y", lambda x: x.exp()),
    "residual_add": Workload(_VECTOR, "hidden", lambda hidden, delta: hidden + delta),
    "rms_norm": Workload(
        {"rows": 65_536},
        "y",
        lambda x, weight, eps: functional.rms_norm(x, weight.shape, weight, eps),
        singles=("weight",),
    ),
    "rope": Workload({"tokens": 49_152}, "y", _rope),
    "argmax": Workload({"rows": 1024}, "ids", lambda logits: logits.argmax(dim=-1)),
    "q_proj": _BIASED,
    "k_proj": _BIASED,
    "v_proj": _BIASED,
    "o_proj": Workload({"rows": VOCABULARY}, "y", lambda x, weight: weight @ x, halves=("x",)),
    "down_proj": Workload({"rows": 32_768}, "y", lambda x, weight: weight @ x, halves=("x",)),
    "gate_up_silu": Workload(
        {"rows": 12 * INNER}, "y", lambda x, gate, up: functional.silu(gate @ x) * (up @ x), halves=("x",)
    ),
    "matmul": Workload({"m": 4096, "n": 4096, "k": 4096}, "c", lambda a, b: a @ b, streams=False),
    "attn_gqa": Workload({"batch": 64, "length": 4096}, "y", _attention, streams=False, halves=("q",)),
}
