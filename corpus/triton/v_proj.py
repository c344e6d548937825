"""y = weight @ x + bias: whole tiles run without a column mask, and a last step takes what is left."""

import triton
import triton.language as tl


@triton.jit
def v_proj(x, weight, bias, y, rows, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    live = row < rows
    col = tl.arange(0, BLOCK)
    weights = weight + row[:, None] * n + col[None, :]
    whole = n // BLOCK * BLOCK
    acc = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, whole, BLOCK):
        w = tl.load(weights + start, mask=live[:, None], other=0.0)
        acc += w.to(tl.float32) * tl.load(x + start + col)[None, :]
    if whole < n:
        tail = whole + col < n
        w = tl.load(weights + whole, mask=live[:, None] & tail[None, :], other=0.0)
        acc += w.to(tl.float32) * tl.load(x + whole + col, mask=tail, other=0.0)[None, :]
    tl.store(y + row, tl.sum(acc, axis=1) + tl.load(bias + row, mask=live).to(tl.float32), mask=live)
