"""Kernels as people write them, with no launch file. They are lifted, never imported."""

import triton
import triton.language as tl


@triton.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr = 128):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, mask=mask) + tl.load(y_ptr + offsets, mask=mask), mask=mask)


@triton.jit
def strided_rows(y_ptr, x_ptr, x_stride, y_stride, n, BLOCK: tl.constexpr = 128):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * x_stride + cols, mask=cols < n, other=0.0)
    tl.store(y_ptr + row * y_stride + cols, x / tl.sum(x, axis=0), mask=cols < n)


@triton.jit
def persistent_rows(y_ptr, x_ptr, stride, n_rows, n_cols, BLOCK: tl.constexpr = 128):
    for row in tl.range(tl.program_id(0), n_rows, tl.num_programs(0)):
        cols = tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * stride + cols, mask=cols < n_cols, other=0.0)
        tl.store(y_ptr + row * stride + cols, x - tl.max(x, axis=0), mask=cols < n_cols)


@triton.jit
def looped_norm(x_ptr, w_ptr, y_ptr, mean_ptr, n, BLOCK: tl.constexpr = 128):
    pid = tl.program_id(0)
    x_ptr += pid * n
    y_ptr += pid * n
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        total += tl.load(x_ptr + cols, mask=cols < n, other=0.0)
    mean = tl.sum(total, axis=0) / n
    tl.store(mean_ptr + pid, mean)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < n, other=0.0)
        tl.store(y_ptr + cols, (x - mean) * tl.load(w_ptr + cols, mask=cols < n), mask=cols < n)


@triton.jit
def matmul(a, b, c, M, N, K, stride_am, stride_ak, stride_bk, stride_bn, stride_cm, stride_cn, T: tl.constexpr = 32):
    rm = tl.program_id(0) * T + tl.arange(0, T)
    rn = tl.program_id(1) * T + tl.arange(0, T)
    rk = tl.arange(0, T)
    a += rm[:, None] * stride_am + rk[None, :] * stride_ak
    b += rk[:, None] * stride_bk + rn[None, :] * stride_bn
    acc = tl.zeros((T, T), tl.float32)
    for k in range(0, K, T):
        left = tl.load(a, mask=(rm[:, None] < M) & (rk[None, :] < K - k), other=0.0)
        right = tl.load(b, mask=(rk[:, None] < K - k) & (rn[None, :] < N), other=0.0)
        acc += tl.dot(left, right)
        a += T * stride_ak
        b += T * stride_bk
    tl.store(c + rm[:, None] * stride_cm + rn[None, :] * stride_cn, acc, mask=(rm[:, None] < M) & (rn[None, :] < N))


@triton.jit
def grouped_matmul(a, b, c, M, N, K, T: tl.constexpr = 32, GROUP: tl.constexpr = 4):
    pid = tl.program_id(0)
    tiles_m = tl.cdiv(M, T)
    in_group = GROUP * tl.cdiv(N, T)
    first = pid // in_group * GROUP
    height = min(tiles_m - first, GROUP)
    rm = (first + pid % in_group % height) * T + tl.arange(0, T)
    rn = pid % in_group // height * T + tl.arange(0, T)
    acc = tl.zeros((T, T), tl.float32)
    for k in range(0, tl.cdiv(K, T)):
        rk = k * T + tl.arange(0, T)
        left = tl.load(a + (rm % M)[:, None] * K + rk[None, :], mask=rk[None, :] < K, other=0.0)
        right = tl.load(b + rk[:, None] * N + (rn % N)[None, :], mask=rk[:, None] < K, other=0.0)
        acc += tl.dot(left, right)
    tl.store(c + rm[:, None] * N + rn[None, :], acc, mask=(rm[:, None] < M) & (rn[None, :] < N))


@triton.jit
def linear_tiles(x, y, M, N, T: tl.constexpr = 32):
    pid = tl.program_id(0)
    rm = pid // tl.cdiv(N, T) * T + tl.arange(0, T)
    rn = pid % tl.cdiv(N, T) * T + tl.arange(0, T)
    inside = (rm[:, None] < M) & (rn[None, :] < N)
    tl.store(y + rn[None, :] * M + rm[:, None], tl.load(x + rm[:, None] * N + rn[None, :], mask=inside), mask=inside)


@triton.jit
def unmasked_steps(x, y, n, BLOCK: tl.constexpr = 64):
    row = tl.program_id(0)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        total += tl.load(x + row * n + start + tl.arange(0, BLOCK))
    tl.store(y + row, tl.sum(total, axis=0))


@triton.jit
def heads(x, y, H, stride_b, stride_h, D: tl.constexpr = 64):
    batch = tl.program_id(0) // H
    head = tl.program_id(0) % H
    at = batch * stride_b + head * stride_h + tl.arange(0, D)
    tl.store(y + at, tl.load(x + at) * 2.0)


@triton.jit
def constant_heads(x, y, H: tl.constexpr = 8, D: tl.constexpr = 64):
    at = (tl.program_id(0) * H + tl.program_id(1)) * D + tl.arange(0, D)
    tl.store(y + at, tl.load(x + at) * 2.0)


@triton.jit
def chunks(x, y, n, chunk, BLOCK: tl.constexpr = 64):
    first = tl.program_id(0) * chunk
    end = tl.minimum(first + chunk, n)
    for start in range(first, end, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(y + at, tl.load(x + at, mask=at < end), mask=at < end)


@triton.jit
def gated(x, y, n, BLOCK: tl.constexpr = 64):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(x + row * 2 * n + cols, mask=cols < n)
    value = tl.load(x + row * 2 * n + n + cols, mask=cols < n)
    tl.store(y + row * n + cols, gate * value, mask=cols < n)


@triton.jit
def lookup(ids, table, out, dim, BLOCK: tl.constexpr = 64):
    token = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(ids + token)
    tl.store(out + token * dim + cols, tl.load(table + row * dim + cols, mask=cols < dim), mask=cols < dim)


@triton.jit
def picked(logits, labels, loss, vocab):
    row = tl.program_id(0)
    label = tl.load(labels + row)
    if label != -100:
        tl.store(loss + row, -tl.load(logits + row * vocab + label))


@triton.jit
def ragged(x, lengths, y, max_len, BLOCK: tl.constexpr = 64):
    seq = tl.program_id(0)
    length = tl.load(lengths + seq)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, length, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + seq * max_len + at, mask=at < length, other=0.0)
    tl.store(y + seq, tl.sum(total, axis=0))


@triton.jit
def blocked(x, y, M, N, stride_x, stride_y, T: tl.constexpr = 32):
    corner = (tl.program_id(0) * T, tl.program_id(1) * T)
    source = tl.make_block_ptr(x, (M, N), (stride_x, 1), corner, (T, T), (1, 0))
    target = tl.make_block_ptr(y, (M, N), (stride_y, 1), corner, (T, T), (1, 0))
    tl.store(target, tl.load(source, boundary_check=(0, 1)), boundary_check=(0, 1))
