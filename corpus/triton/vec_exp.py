"""y = exp(x), as one multiplication and the base-2 instruction."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def vec_exp(x, y, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    tl.store(y + offs, tl.exp2(tl.load(x + offs, mask=mask, other=0.0) * LOG2_E), mask=mask)
