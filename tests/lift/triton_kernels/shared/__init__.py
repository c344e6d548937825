"""A project's own module, which hands Triton on to its kernels."""

import triton
import triton.language as tl

__all__ = ["HALF", "smooth", "tl", "triton"]
HALF = tl.constexpr(0.5)


@triton.jit
def smooth(x, power: tl.constexpr = 1):
    if power > 1:
        return smooth(x * x, power - 1)
    return x * HALF
