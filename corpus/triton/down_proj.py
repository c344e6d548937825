"""y = weight @ x for long rows: each step has two tiles in flight, with a sum for each."""

import triton
import triton.language as tl


@triton.jit
def products(x, weight_rows, live, col, n):
    w = tl.load(weight_rows + col[None, :], mask=live[:, None] & (col[None, :] < n), other=0.0)
    return w.to(tl.float32) * tl.load(x + col, mask=col < n, other=0.0)[None, :]


@triton.jit
def down_proj(x, weight, y, rows, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    live = row < rows
    weight_rows = weight + row[:, None].to(tl.int64) * n
    even = tl.zeros((ROWS, BLOCK), tl.float32)
    odd = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, n, 2 * BLOCK):
        col = start + tl.arange(0, BLOCK)
        even += products(x, weight_rows, live, col, n)
        odd += products(x, weight_rows, live, col + BLOCK, n)
    tl.store(y + row, tl.sum(even + odd, axis=1), mask=live)
