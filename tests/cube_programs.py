"""Kernels whose products go to an Ascend chip's cube unit in each of the ways that there are."""

import programs
from tilex.ir.parser import parse_kernels

_CAPS = "caps=[rows <= 16384, n <= 131072, k <= 8192]"
TEXT = f"""
@kernel(grid=[cdiv(rows, 32), cdiv(n, 64)], {_CAPS})
def with_epilogue(a: f16[rows, k], b: f16[n, k], bias: f32[n], c: Out[f16[rows, n]]):
    r = block(0) * 32
    col = block(1) * 64
    acc = zeros(f32[32, 64]) + bias[None, col:col + 64]
    for j in range(0, k, 32):
        acc += dot(a[r:r + 32, j:j + 32], transpose(b[col:col + 64, j:j + 32]))
    c[r:r + 32, col:col + 64] = f16(max(acc * 0.125, 0.0))

@kernel(grid=[cdiv(rows, 16)], {_CAPS})
def attention(q: f16[rows, 32], keys: f16[n, 32], values: f16[n, 32], y: Out[f32[rows, 32]]):
    r = block(0) * 16
    query = q[r:r + 16, 0:32]
    peak = full(f32[16], -inf)
    mass = zeros(f32[16])
    acc = zeros(f32[16, 32])
    for t in range(0, n, 64):
        scores = dot(query, transpose(keys[t:t + 64, 0:32])) * 0.03125
        scores = where(t + arange(64)[None, :] < n, scores, -inf)
        higher = max(peak, max(scores, axis=1))
        fade = exp(peak - higher)
        weights = exp(scores - higher[:, None])
        mass = mass * fade + sum(weights, axis=1)
        acc = acc * fade[:, None] + dot(f16(weights), values[t:t + 64, 0:32])
        peak = higher
    y[r:r + 16, 0:32] = acc / mass[:, None]

# An operand that the vector core computes and the cube transposes, and a sum that the cube stores.
@kernel(grid=[cdiv(rows, 32), cdiv(n, 32)], {_CAPS})
def dequantising(a: bf16[rows, k], w: i8[n, k], scales: f32[n], c: Out[f32[rows, n]]):
    r = block(0) * 32
    col = block(1) * 32
    acc = zeros(f32[32, 32])
    for j in range(0, k, 64):
        weights = f32(w[col:col + 32, j:j + 64]) * scales[col:col + 32, None] * 0.015625
        acc += dot(a[r:r + 32, j:j + 64], bf16(transpose(weights)))
    c[r:r + 32, col:col + 32] = acc

# f32 operands each way round, sides that are no whole fractals, two sums, and a loop that may have no trips.
@kernel(grid=[cdiv(rows, 24), cdiv(n, 40)], {_CAPS})
def singles(a: f32[rows, k], at: f32[k, rows], b: f32[k, n], bt: f32[n, k], c: Out[f32[rows, n]]):
    r = block(0) * 24
    col = block(1) * 40
    gate = zeros(f32[24, 40])
    up = zeros(f32[24, 40])
    for j in range(col, k, 20):
        gate += dot(a[r:r + 24, j:j + 20], b[j:j + 20, col:col + 40])
        up += dot(transpose(at[j:j + 20, r:r + 24]), transpose(bt[col:col + 40, j:j + 20])) + 1.0
    c[r:r + 24, col:col + 40] = gate - up * 0.5

# A batch, in a branch, of a buffer that the kernel also writes.
@kernel(grid=[rows], {_CAPS})
def in_place(x: Out[f32[rows, 2, 16, 16]], w: f16[2, 16, 16]):
    if block(0) % 3 != 1:
        x[block(0), 0:2, 0:16, 0:16] = dot(f16(x[block(0), 0:2, 0:16, 0:16]), w[0:2, 0:16, 0:16])

# An address that only the vector core knows.
@kernel(grid=[1], {_CAPS})
def picked(x: f32[64], a: f16[79, 16], c: Out[f32[16, 16]]):
    r = argmax(x[0:64])
    c[0:16, 0:16] = dot(a[r:r + 16, 0:16], a[0:16, 0:16])
"""
KERNELS = {kernel.name: kernel for kernel in parse_kernels(TEXT)}
SIZES = {"rows": 37, "n": 90, "k": 75}


def inputs(name, sizes=SIZES):
    return programs.inputs(KERNELS[name], sizes)


def assert_agree(name, got, values):
    programs.assert_agree(KERNELS[name], got, programs.interpreted(KERNELS[name], values), 2e-3)
