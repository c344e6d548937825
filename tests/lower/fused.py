"""Matrix products with other work fused in, as a user would write them."""

import triton
import triton.language as tl


@triton.jit
def _attend(query, keys, values, start, state, visible):
    most, mass, acc = state
    offsets = (start + tl.arange(0, 64))[:, None] * 32 + tl.arange(0, 32)[None, :]
    scores = tl.where(visible, tl.dot(query, tl.trans(tl.load(keys + offsets))) * 0.02, -1e6)
    higher = tl.maximum(most, tl.max(scores, axis=1))
    weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(most - higher)
    acc = tl.dot(weights.to(tl.float16), tl.load(values + offsets), acc * fade[:, None])
    return higher, mass * fade + tl.sum(weights, axis=1), acc


@triton.jit
def causal(q, keys, values, out, n):
    first = tl.program_id(0) * 128
    rows = first + tl.arange(0, 128)[:, None]
    query = tl.load(q + rows * 32 + tl.arange(0, 32)[None, :])
    most = tl.full((128,), float("-inf"), tl.float32)
    mass = tl.zeros((128,), tl.float32)
    acc = tl.zeros((128, 32), tl.float32)
    for start in range(0, first, 64):
        most, mass, acc = _attend(query, keys, values, start, (most, mass, acc), True)
    for start in range(first, first + 128, 64):
        visible = start + tl.arange(0, 64)[None, :] <= rows
        most, mass, acc = _attend(query, keys, values, start, (most, mass, acc), visible)
    tl.store(out + rows * 32 + tl.arange(0, 32)[None, :], (acc / mass[:, None]).to(tl.float16))


@triton.jit
def gated(x, gate, up, bias, out, m, n, k):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    gates = tl.zeros((64, 64), tl.float32)
    ups = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 32):
        depth = start + tl.arange(0, 32)
        left = tl.load(x + rows * k + depth[None, :], mask=rows < m, other=0.0)
        gates = tl.dot(left, tl.load(gate + depth[:, None] * n + columns, mask=columns < n, other=0.0), gates)
        ups = tl.dot(left, tl.load(up + depth[:, None] * n + columns, mask=columns < n, other=0.0), ups)
    gates += tl.load(bias + columns, mask=columns < n, other=0.0)
    result = gates * tl.sigmoid(gates) * ups
    tl.store(out + rows * n + columns, result.to(tl.float16), mask=(rows < m) & (columns < n))


@triton.jit
def dequantised(x, weights, scales, out, m, n, k):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    scale = tl.load(scales + columns, mask=columns < n, other=0.0)
    for start in range(0, k, 32):
        depth = start + tl.arange(0, 32)
        left = tl.load(x + rows * k + depth[None, :], mask=rows < m, other=0.0)
        codes = tl.load(weights + columns * k + depth[:, None], mask=columns < n, other=0)
        acc = tl.dot(left, codes.to(tl.float16) * scale, acc)
    result = tl.maximum(acc, 0.0)
    tl.store(out + rows * n + columns, result.to(tl.float16), mask=(rows < m) & (columns < n))
