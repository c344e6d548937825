"""y = a - b: a fixed number of programs stride over the tiles."""

import triton
import triton.language as tl


@triton.jit
def vec_sub(a, b, y, n, BLOCK: tl.constexpr):
    for tile in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offs = tile * BLOCK + tl.arange(0, BLOCK)
        mask = offs < n
        left = tl.load(a + offs, mask=mask, eviction_policy="evict_first")
        right = tl.load(b + offs, mask=mask, eviction_policy="evict_first")
        tl.store(y + offs, left - right, mask=mask)
