"""One kernel for each family of constructs. Each takes x: f32[64] and k: i32[64], and fills rows of y and z."""

import shared
from shared import smooth, tl, triton
from triton.language.extra import libdevice


@triton.jit
def put(out, row, value):
    tl.store(out + row * 64 + tl.arange(0, 64), value)


@triton.jit
def get(x, k):
    return tl.load(x + tl.arange(0, 64)), tl.load(k + tl.arange(0, 64))


@triton.jit
def integers(x, k, y, z, n):
    a, i = get(x, k)
    put(z, 0, i // 7)
    put(z, 1, i % -7)
    put(z, 2, (i >> 3) ^ (i << 27))
    put(z, 3, i.to(tl.uint32) >> 3)
    put(z, 4, i.to(tl.int8) * 3)
    put(z, 5, tl.cdiv(i, n) + (-9 // 2) + (-9 % 2))
    put(z, 6, (a * 3).to(tl.int32) + (i > 0) + ~i)
    put(z, 7, tl.umulhi(i.to(tl.uint32), tl.full((), 0x9E3779B9, tl.uint32)))
    put(y, 0, i / n)
    put(y, 1, a % 0.75)
    put(y, 2, a.to(tl.float16) * 0.1 + i.to(tl.int8))
    put(y, 3, (a.to(tl.bfloat16) * a.to(tl.bfloat16)).to(tl.float32))
    put(y, 4, (a.to(tl.int32, bitcast=True) & 0x7FFF0000).to(tl.float32, bitcast=True))


@triton.jit
def functions(x, k, y, z, n):
    a, i = get(x, k)
    put(y, 0, tl.sigmoid(a) + tl.erf(a) + tl.exp2(a))
    put(y, 1, libdevice.tanh(a) + libdevice.log1p(tl.abs(a)) + libdevice.expm1(a))
    put(y, 2, libdevice.pow(tl.abs(a), 1.5) + libdevice.rint(a * 2))
    put(y, 3, tl.clamp(a, -1.0, 2.0) + tl.fma(a, a, 1.0))
    put(y, 4, smooth(a, power=3) + shared.smooth(a) + shared.HALF)
    put(y, 5, tl.rand(n, i & 255) + tl.randn(n, i & 255))
    put(z, 0, tl.philox(n, i, i + 1, i * 0, i * 0)[2])


@triton.jit
def welford(mean_a, square_a, count_a, mean_b, square_b, count_b):
    gap, count = mean_b - mean_a, count_a + count_b
    return mean_a + gap * count_b / count, square_a + square_b + gap * gap * count_a * count_b / count, count


@triton.jit
def compose(gain_a, shift_a, gain_b, shift_b):
    return gain_a * gain_b, shift_a * gain_b + shift_b


@triton.jit
def combining(x, k, y, z, n):
    a, i = get(x, k)
    mean, square, _ = tl.reduce((a, tl.zeros_like(a), tl.full((64,), 1.0, tl.float32)), 0, welford)
    put(y, 0, mean + square)
    put(y, 1, tl.associative_scan((a * 0.25, a), 0, compose)[1])
    put(y, 2, tl.associative_scan((a * 0.25, a), 0, compose, reverse=True)[1])
    put(y, 3, tl.cumsum(a, 0) + tl.softmax(a))
    put(y, 4, tl.sort(a, descending=True))
    best, place = tl.max(i % 5, 0, return_indices=True)
    put(z, 0, best * 100 + place + tl.argmin(i % 3, 0) * 1000)
    put(z, 1, tl.histogram(i & 63, 64))
    grid = tl.reshape(i, (8, 8))
    put(z, 2, tl.ravel(grid - tl.min(grid, 1, keep_dims=True) + tl.xor_sum(grid, 0)[None, :]))


@triton.jit
def shapes(x, k, y, z, n):
    a, i = get(x, k)
    even, odd = tl.split(tl.reshape(a, (32, 2)))
    put(y, 0, tl.interleave(odd, even))
    put(y, 1, tl.reshape(tl.permute(tl.reshape(a, (2, 4, 8)), (2, 0, 1)), (64,)))
    put(y, 2, tl.gather(a, i & 63, 0) + tl.flip(a, 0))
    put(z, 0, tl.ravel(tl.join(tl.arange(0, 32), tl.arange(32, 64))))


@triton.jit
def clipped(value, limit):
    if limit < 0:
        return value
    return tl.minimum(value, limit)


@triton.jit
def control(x, k, y, z, n):
    a, i = get(x, k)
    steps, left = 0, n
    while left != 1:
        left = left // 2 if left % 2 == 0 else 3 * left + 1
        steps += 1
    for down in range(n, -2, -3):
        a = a * 0.5 + down
    for bit in tl.static_range(3):
        i += 1 << bit
    put(y, 0, a)
    put(z, 0, clipped(i, steps) + clipped(i, -n))
    source = x
    if n > 5:
        source = y + 7 * 64
    put(y, 1, tl.load(source + tl.arange(0, 64)))
    if steps > 3:
        return
    put(z, 1, i)


@triton.jit
def atomics(x, k, y, z, n):
    a, i = get(x, k)
    offs = tl.arange(0, 64)
    tl.atomic_add(z + (i & 7), i >> 8, mask=i > 0)
    tl.atomic_max(y + offs, a)
    put(z, 1, tl.atomic_xchg(z + 128 + offs, i))
    tl.atomic_xor(z + 192 + offs, i)


@triton.jit
def windows(x, k, y, z, n):
    block = tl.make_block_ptr(x, (8, 7), (8, 1), (0, 0), (16, 16), (1, 0))
    first = tl.load(block, boundary_check=(0, 1), padding_option="zero")
    second = tl.load(tl.advance(block, (1, 2)), boundary_check=(0, 1), padding_option="zero")
    result = tl.make_tensor_descriptor(y, [n, 12], [64, 1], [16, 16])
    result.store([0, 0], tl.dot(first, second.T, input_precision="ieee"))


@triton.autotune([triton.Config({"STEP": step}, num_warps=2, num_stages=5) for step in (16, 32)], key=["n"])
@triton.heuristics({"EVEN": lambda args: args["n"] % args["STEP"] == 0})
@triton.jit
def tuned(x, k, y, z, n, STEP: tl.constexpr, EVEN: tl.constexpr):
    offs = tl.arange(0, STEP)
    if EVEN:  # noqa: SIM108 (the statement is what is tested)
        mask = None
    else:
        mask = offs < n
    tl.store(y + offs, tl.load(x + offs, mask=mask) + STEP, mask=mask)
