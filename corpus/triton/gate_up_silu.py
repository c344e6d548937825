"""y = silu(gate @ x) * (up @ x): both products in one pass over x."""

import triton
import triton.language as tl


@triton.jit
def gate_up_silu(x, gate, up, y, rows, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    gated = tl.zeros((ROWS, BLOCK), tl.float32)
    lifted = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        v = tl.load(x + col, mask=col < n, other=0.0)[None, :]
        offs = row[:, None] * n + col[None, :]
        mask = (row[:, None] < rows) & (col[None, :] < n)
        gated += tl.load(gate + offs, mask=mask, other=0.0).to(tl.float32) * v
        lifted += tl.load(up + offs, mask=mask, other=0.0).to(tl.float32) * v
    g = tl.sum(gated, axis=1)
    tl.store(y + row, g * tl.sigmoid(g) * tl.sum(lifted, axis=1), mask=row < rows)
