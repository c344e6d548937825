"""hidden += delta, in place, with 64-bit offsets for large batches."""

import triton
import triton.language as tl


@triton.jit
def residual_add(hidden, delta, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    state = tl.load(hidden + offs, mask=mask)
    state += tl.load(delta + offs, mask=mask, eviction_policy="evict_first")
    tl.store(hidden + offs, state, mask=mask)
