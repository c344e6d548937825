"""RMS normalisation: one program a row, whose second pass finds the row in the cache."""

import triton
import triton.language as tl


@triton.jit
def rms_norm(x, weight, y, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x += row * n
    y += row * n
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        v = tl.load(x + cols, mask=cols < n, other=0.0, eviction_policy="evict_last")
        squares += v * v
    rstd = tl.rsqrt(tl.sum(squares) / n + eps)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        mask = cols < n
        v = tl.load(x + cols, mask=mask, eviction_policy="evict_first")
        tl.store(y + cols, v * rstd * tl.load(weight + cols, mask=mask).to(tl.float32), mask=mask)
