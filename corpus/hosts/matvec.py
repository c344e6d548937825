"""y = weight @ x, written with no thought of the program whose kernel it replaces."""

import triton
import triton.language as tl


@triton.jit
def matvec(weight, x, y, rows, n, row_stride, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    acc = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        mask = (row[:, None] < rows) & (col[None, :] < n)
        w = tl.load(weight + row[:, None] * row_stride + col[None, :], mask=mask, other=0.0)
        acc += w.to(tl.float32) * tl.load(x + col, mask=col < n, other=0.0)[None, :]
    tl.store(y + row, tl.sum(acc, axis=1), mask=row < rows)
