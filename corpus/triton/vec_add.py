"""y = a + b: one masked tile a program."""

import triton
import triton.language as tl


@triton.jit
def vec_add(a, b, y, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    tl.store(y + offs, tl.load(a + offs, mask=mask) + tl.load(b + offs, mask=mask), mask=mask)
