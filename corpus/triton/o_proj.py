"""y = weight @ x: pointers advance along the rows, and rows past the edge repeat the last one."""

import triton
import triton.language as tl


@triton.jit
def o_proj(x, weight, y, rows, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    col = tl.arange(0, BLOCK)
    x_ptrs = x + col
    w_ptrs = weight + tl.minimum(row, rows - 1)[:, None] * n + col[None, :]
    acc = tl.zeros((ROWS, BLOCK), tl.float32)
    for step in range(tl.cdiv(n, BLOCK)):
        inside = col < n - step * BLOCK
        v = tl.load(x_ptrs, mask=inside, other=0.0)
        acc += tl.load(w_ptrs, mask=inside[None, :], other=0.0).to(tl.float32) * v[None, :]
        x_ptrs += BLOCK
        w_ptrs += BLOCK
    tl.store(y + row, tl.sum(acc, axis=1), mask=row < rows)
