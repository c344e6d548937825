"""y = weight @ x + bias for few rows: one program a row, so that every multiprocessor has work."""

import triton
import triton.language as tl


@triton.jit
def k_proj(x, weight, bias, y, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    weight += row.to(tl.int64) * n
    acc = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        w = tl.load(weight + col, mask=col < n, other=0.0)
        acc = tl.fma(w.to(tl.float32), tl.load(x + col, mask=col < n, other=0.0), acc)
    tl.store(y + row, tl.sum(acc) + tl.load(bias + row).to(tl.float32))
