"""y = silu(gate @ x) * (up @ x), as two products and then the activation. Compare triton/gate_up_silu.py."""

import triton
import triton.language as tl


@triton.jit
def product(x, weight, y, rows, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    acc = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        v = tl.load(x + col, mask=col < n, other=0.0)[None, :]
        mask = (row[:, None] < rows) & (col[None, :] < n)
        acc += tl.load(weight + row[:, None] * n + col[None, :], mask=mask, other=0.0).to(tl.float32) * v
    tl.store(y + row, tl.sum(acc, axis=1), mask=row < rows)


@triton.jit
def silu_times(gated, lifted, y, rows, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gated + row, mask=row < rows, other=0.0)
    tl.store(y + row, g * tl.sigmoid(g) * tl.load(lifted + row, mask=row < rows, other=0.0), mask=row < rows)
