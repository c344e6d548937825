"""y = weight @ x + bias: several rows share each tile of x, and the sums stay in their lanes until the end."""

import triton
import triton.language as tl


@triton.jit
def q_proj(x, weight, bias, y, rows, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    acc = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        v = tl.load(x + col, mask=col < n, other=0.0, eviction_policy="evict_last")
        mask = (row[:, None] < rows) & (col[None, :] < n)
        w = tl.load(weight + row[:, None] * n + col[None, :], mask=mask, other=0.0, eviction_policy="evict_first")
        acc += w.to(tl.float32) * v[None, :]
    shift = tl.load(bias + row, mask=row < rows, other=0.0).to(tl.float32)
    tl.store(y + row, tl.sum(acc, axis=1) + shift, mask=row < rows)
