"""y = a * b: only the last program pays for a mask."""

import triton
import triton.language as tl


@triton.jit
def vec_mul(a, b, y, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    offs = start + tl.arange(0, BLOCK)
    if start + BLOCK <= n:
        tl.store(y + offs, tl.load(a + offs) * tl.load(b + offs))
    else:
        mask = offs < n
        tl.store(y + offs, tl.load(a + offs, mask=mask) * tl.load(b + offs, mask=mask), mask=mask)
