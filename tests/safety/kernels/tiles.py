"""Triton kernels that are safe under tiles.py.toml."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, M, N, K, lda, ldb, ldc, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    left = a + rows[:, None] * lda + depth[None, :]
    right = b + depth[:, None] * ldb + cols[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        x = tl.load(left, mask=(rows[:, None] < M) & (depth[None, :] < K - k), other=0.0)
        y = tl.load(right, mask=(depth[:, None] < K - k) & (cols[None, :] < N), other=0.0)
        acc += tl.dot(x, y)
        left += BK
        right += BK * ldb
    tl.store(c + rows[:, None] * ldc + cols[None, :], acc, mask=(rows[:, None] < M) & (cols[None, :] < N))


@triton.jit
def grouped_matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr):
    pid = tl.program_id(0)
    per_group = GROUP * tl.cdiv(N, BN)
    top = (pid // per_group) * GROUP
    height = min(tl.cdiv(M, BM) - top, GROUP)
    rows = (top + (pid % per_group) % height) * BM + tl.arange(0, BM)
    cols = ((pid % per_group) // height) * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    left = a + (rows % M)[:, None] * K + depth[None, :]
    right = b + depth[:, None] * N + (cols % N)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(0, tl.cdiv(K, BK)):
        x = tl.load(left, mask=depth[None, :] < K - step * BK, other=0.0)
        y = tl.load(right, mask=depth[:, None] < K - step * BK, other=0.0)
        acc = tl.dot(x, y, acc)
        left += BK
        right += BK * N
    tl.store(c + rows[:, None] * N + cols[None, :], acc, mask=(rows[:, None] < M) & (cols[None, :] < N))


@triton.jit
def attention(q, k, v, out, lse, heads, length, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    batch = tl.program_id(1) // heads
    head = tl.program_id(1) % heads
    base = (batch * heads + head) * length * D
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    dims = tl.arange(0, D)
    queries = tl.load(q + base + rows[:, None] * D + dims[None, :], mask=rows[:, None] < length)
    peak = tl.full((BM,), float("-inf"), tl.float32)
    mass = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, tl.minimum((tl.program_id(0) + 1) * BM, length), BN):
        cols = start + tl.arange(0, BN)
        keys = tl.load(k + base + cols[None, :] * D + dims[:, None], mask=cols[None, :] < length)
        scores = tl.where(cols[None, :] <= rows[:, None], tl.dot(queries, keys) * scale, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - higher[:, None])
        fade = tl.exp(peak - higher)
        values = tl.load(v + base + cols[:, None] * D + dims[None, :], mask=cols[:, None] < length, other=0.0)
        acc = acc * fade[:, None] + tl.dot(weights.to(tl.float16), values)
        mass = mass * fade + tl.sum(weights, 1)
        peak = higher
    tl.store(out + base + rows[:, None] * D + dims[None, :], acc / mass[:, None], mask=rows[:, None] < length)
    tl.store(lse + tl.program_id(1) * length + rows, peak + tl.log(mass), mask=rows < length)


@triton.jit
def persistent_rows(x, y, rows, n, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        cols = tl.arange(0, BLOCK)
        value = tl.load(x + row * n + cols, mask=cols < n, other=0.0)
        tl.store(y + row * n + cols, value - tl.sum(value, 0), mask=cols < n)


@triton.jit
def scatter_rows(x, slots, cache, n, BLOCK: tl.constexpr):
    slot = tl.load(slots + tl.program_id(0))
    if slot >= 0:
        for start in range(0, n, BLOCK):
            cols = start + tl.arange(0, BLOCK)
            value = tl.load(x + tl.program_id(0) * n + cols, mask=cols < n)
            tl.store(cache + slot * n + cols, value, mask=cols < n)


@triton.jit
def scale_segments(x, offsets, BLOCK: tl.constexpr):
    first = tl.load(offsets + tl.program_id(0))
    last = tl.load(offsets + tl.program_id(0) + 1)
    for start in range(first, last, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(x + at, tl.load(x + at, mask=at < last) * 2.0, mask=at < last)


@triton.jit
def find_bucket(edges, x, out, count):
    value = tl.load(x + tl.program_id(0))
    low = 0
    high = count
    while low < high:
        middle = low + (high - low) // 2
        if tl.load(edges + middle) < value:
            low = middle + 1
        else:
            high = middle
    tl.store(out + tl.program_id(0), low)


@triton.jit
def rotate_halves(x, y, half, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    row = tl.program_id(0) * 2 * half
    real = tl.load(x + row + cols, mask=cols < half)
    imaginary = tl.load(x + row + half + cols, mask=cols < half)
    tl.store(y + row + cols, real - imaginary, mask=cols < half)
    tl.store(y + row + half + cols, real + imaginary, mask=cols < half)


@triton.jit
def histogram(bins, counts, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(counts + tl.load(bins + at, mask=at < n), 1, mask=at < n)
