"""Kernels for the tests of the tile targets, with their inputs and the interpreter's answers."""

import os
import random
import re

import numpy as np

from tilex.ir import arith, walk
from tilex.ir.clauses import evaluate
from tilex.ir.interpret import interpret
from tilex.ir.parser import parse_kernels
from tilex.ir.types import BF16, F16, STORED_DTYPES

PROGRAMS = """
@kernel(grid=rows, requires=[n % 4 == 0], caps=[rows * n <= 1073741824, n <= 1073741824, rows <= 1073741824])
def scaled_rows(x: f32[rows, n], w: f16[n], y: Out[f32[rows, n]], eps: f32):
    row = block(0)
    acc = zeros(f32[1024])
    for j in range(0, n, 1024):
        v = x[row, j:j + 1024]
        acc += v * v
    scale = rsqrt(sum(acc) / f32(n) + eps)
    for j in range(0, n, 1024):
        y[row, j:j + 1024] = x[row, j:j + 1024] * scale * f32(w[j:j + 1024])

@kernel(grid=rows, requires=[n % 4 == 0, pitch % 4 == 0, pitch >= n], strides={x: [pitch, 1]})
def wide_rows(x: f32[rows, n], y: Out[f32[rows, n]], pitch: i64):
    for j in range(0, n, 512):
        y[block(0), j:j + 512] = x[block(0), j:j + 512] + 1.0

@kernel(grid=rows)
def in_place(x: Out[f32[rows, n]]):
    for j in range(0, n, 128):
        x[block(0), j:j + 128] = x[block(0), j:j + 128] * 2.0

@kernel(grid=rows)
def shifted(x: Out[f32[rows, n]]):
    for j in range(0, n, 4):
        x[block(0), j + 1:j + 5] = x[block(0), j:j + 4] + 1.0

@kernel(grid=[cdiv(rows, 32), cdiv(n, 16)], stages=2, threads=[64])
def product(a: f16[rows, k], b: f16[k, n], c: Out[f32[rows, n]]):
    r = block(0) * 32
    col = block(1) * 16
    acc = zeros(f32[32, 16])
    for j in range(0, k, 16):
        acc += dot(a[r:r + 32, j:j + 16], b[j:j + 16, col:col + 16])
    c[r:r + 32, col:col + 16] = acc

@kernel(grid=cdiv(rows, 64), stages=3, threads=[128], requires=[k % 16 == 0])
def converted_product(a: f16[rows, k], b: f32[64, k], c: Out[f32[rows, 64]]):
    r = block(0) * 64
    acc = zeros(f32[64, 64])
    for j in range(0, k, 32):
        acc += dot(a[r:r + 64, j:j + 32], transpose(f16(b[0:64, j:j + 32]), [1, 0]))
    c[r:r + 64, 0:64] = acc

@kernel(grid=cdiv(rows, 64), stages=2, threads=[128])
def online(q: f16[rows, 32], keys: f16[n, 32], values: f16[n, 32], out: Out[f16[rows, 32]]):
    r = block(0) * 64
    query = q[r:r + 64, 0:32]
    most = full(f32[64], -inf)
    total = zeros(f32[64])
    acc = zeros(f32[64, 32])
    for j in range(0, n, 64):
        scores = where(j + arange(64)[None, :] < n, dot(query, transpose(keys[j:j + 64, 0:32], [1, 0])) * 0.02, -inf)
        new = max(most, max(scores, axis=1))
        weights = exp(scores - new[:, None])
        fade = exp(most - new)
        total = total * fade + sum(weights, axis=1)
        acc = acc * fade[:, None] + dot(f16(weights), values[j:j + 64, 0:32])
        most = new
    out[r:r + 64, 0:32] = f16(acc / total[:, None])

@kernel(grid=rows, threads=[128])
def few_heads(q: f16[rows, 6, 32], keys: f16[n, 32], values: f16[n, 32], out: Out[f32[rows, 6, 32]]):
    query = q[block(0), 0:6, 0:32]
    total = zeros(f32[6])
    acc = zeros(f32[6, 32])
    for j in range(0, n, 64):
        weights = floor(dot(query, transpose(keys[j:j + 64, 0:32], [1, 0])) * 0.125)
        total += sum(abs(weights), axis=1)
        acc += dot(f16(weights), values[j:j + 64, 0:32])
    out[block(0), 0:6, 0:32] = acc / total[:, None]

@kernel(grid=cdiv(rows, 4), strides={w: [pitch, step]}, requires=[step >= 1, pitch >= n * step])
def matvec(w: f16[rows, n], x: f32[n], y: Out[f32[rows]], pitch: i32, step: i32):
    r = block(0) * 4
    acc = zeros(f32[4, 256])
    for j in range(0, n, 256):
        acc += f32(w[r:r + 4, j:j + 256]) * x[j:j + 256][None, :]
    y[r:r + 4] = sum(acc, axis=1) * 0.01

@kernel(grid=[cdiv(rows, 32), cdiv(n, 32)])
def turned(x: f32[rows, n], y: Out[f32[n, rows]]):
    r = block(0) * 32
    c = block(1) * 32
    y[c:c + 32, r:r + 32] = transpose(x[r:r + 32, c:c + 32], [1, 0])

@kernel(grid=cdiv(rows, 64) * cdiv(n, 64), stages=3, threads=[128])
def ordered_product(a: f16[rows, k], b: f16[k, n], c: Out[f32[rows, n]]):
    r = block(0) % cdiv(rows, 64) * 64
    col = block(0) // cdiv(rows, 64) * 64
    acc = zeros(f32[64, 64])
    for j in range(0, k, 32):
        acc += dot(a[r:r + 64, j:j + 32], b[j:j + 32, col:col + 64])
    c[r:r + 64, col:col + 64] = acc

@kernel(grid=rows, requires=[rows <= 1000, n <= 2000, k >= 1])
def unsigned_sizes(x: f32[rows, n], y: Out[f32[rows]], rows: u32, n: u64, k: u8):
    y[block(0)] = x[block(0) // k, n - 1]

@kernel(grid=[rows, 2])
def staged(x: f32[rows, 2, 6], y: Out[f32[rows, 2, 6]]):
    s = scratch(f32[6])
    weights = table(f32[3], [0.5, -2.0, 4.0])
    for trip in range(0, 2):
        s[0:6] = x[block(0), block(1), 0:6] + f32(trip)
        y[block(0), block(1), 0:6] = load(s[5 - arange(6)]) * load(weights[arange(6) % 3])

@kernel(grid=1, requires=[args.p >= 0])
def control(x: f32[8], y: Out[f32[8]], z: Out[i64[3]], args: {p: i32, nb[:2]: u64}, range: i32, flag: bool, h: f16):
    q = 0
    u = 1
    while q < args.p:
        t = q
        q = q + u
        u = t + 1
    v = x[0:8]
    if args.nb[1] > 3:
        v = v * f32(q)
    else:
        y[0:8] = v
    if not flag:
        v = v + f32(h * h)
    y[0:8] = v
    z[0] = i64((range - 9) // 4 + (range - 9) % 3 + div(range - 8, 3))
    z[1] = i64(args.p * 2147483648 + range)
    z[2] = i64(i32(args.p) * i32(1073741824))

@kernel(grid=rows)
def tally(x: i32[rows, 5], bins: Out[i32[4]], most: Out[i32[5]], total: Out[f32[1]]):
    v = x[block(0), 0:5]
    atomic_add(bins[index(v) % 4], i32(1))
    atomic_max(most[0:5], v)
    atomic_add(total[0], f32(sum(v % 7)))

@kernel(grid=rows)
def blocks_of_bytes(q: u8[rows, 16], y: Out[i32[rows, 6]]):
    y[block(0), 0:6] = i32(load(q.flat(i16)[block(0) * 16 + 4 + 2 * arange(6)])) + load(q.flat(i32)[block(0) * 16])
"""
SIZES = {"rows": 3, "n": 1028, "k": 21, "pitch": 1036, "eps": 1e-5, "args.p": 5, "args.nb[1]": 2**40, "range": 1}
SIZES |= {"flag": False, "h": 0.333251953125, "args.nb[0]": 0}
SMALLER = {"shifted": {"n": 14}, "product": {"n": 20, "rows": 33}, "converted_product": {"k": 48}}
SMALLER |= {
    "online": {"n": 150},
    "few_heads": {"n": 70},
    "matvec": {"n": 520, "step": 1, "rows": 5},
    "turned": {"n": 40},
    "ordered_product": {"rows": 70, "n": 72, "k": 104},
}

ANY = ["a + b", "a - b", "a * b", "min(a, b)", "max(a, b)", "min(a, 3)", "-a", "abs(a)", "where(a < b, a, 2)"]
ANY += ["where(a >= b, T(1), T(2))", "T(a == b)", "sum(a)", "max(a)", "min(a)", "T(argmax(a))", "T(argmin(a))"]
ANY += ["running_max(a)", "running_min(a)", "a[(arange(12) * 5) % 12]", "a[7]", "T(f32(a) * 0.25)", "T(bool(a))"]
INTEGER = [
    "a // p",
    "a % p",
    "cdiv(a, p)",
    "a // 4",
    "a % 8",
    "div(a, p)",
    "rem(a, p)",
    "a & b",
    "a | b",
    "a ^ b",
    "~a",
]
INTEGER += ["a << (p & 7)", "a >> (p & 7)", "100 >> (p & 7)", "popcount(a)", "clz(a)", "running_sum(a)", "prod(a | 1)"]
INTEGER += [
    "T(index(p) * 2147483648 // 1073741824)",
    "T(sum(index(p) * 268435456) // 268435456)",
    "T(any(a < b))",
    "T(all(a != b))",
]
FLOAT = [f"{op}(a)" for op in ["exp", "exp2", "sin", "cos", "tanh", "erf", "floor", "ceil", "trunc", "round", "rint"]]
FLOAT += [f"{op}(abs(a))" for op in ("log", "log2", "sqrt", "rsqrt")]
FLOAT += [
    "a / b",
    "3.0 / a",
    "rem(a, b)",
    "pow(abs(a), b)",
    "pow(a, 3.0)",
    "atan2(a, b)",
    "max(a, log(b))",
    "T(i32(a))",
]
FLOAT += ["round(floor(a) + 0.5)", "rint(floor(a) + 0.5)", "1.0 / (abs(a) * -0.0)", "where(a < b, -inf, a)"]
DOTS = [
    ("f32", 16, 16, 16),
    ("f32", 3, 5, 7),
    ("f16", 64, 8, 32),
    ("bf16", 8, 48, 64),
    ("i8", 32, 16, 32),
    ("u8", 16, 16, 16),
]


def operations(dtype):
    """A kernel that stores a row for each op on one type."""
    rows = ANY + (FLOAT if STORED_DTYPES[dtype].is_float else INTEGER)
    lines = [f"def ops_{dtype}(x: T[2, 12], y: Out[T[{len(rows)}, 12]]):", "a = x[0, 0:12]", "b = x[1, 0:12]"]
    lines += [] if STORED_DTYPES[dtype].is_float else ["p = (b & 63) + 1"]
    lines += [f"y[{k}, 0:12] = {row}" for k, row in enumerate(rows)]
    return "@kernel(grid=1)\n" + re.sub(r"\bT\b", dtype, "\n    ".join(lines))


def products(dtype, m, k, n):
    total = "f32" if "f" in dtype else "i32"
    head = f"def dot_{dtype}_{m}(a: {dtype}[{m}, {k}], b: {dtype}[{k}, {n}], c: Out[{total}[{m}, {n}]]):"
    return f"@kernel(grid=1)\n{head}\n    c[0:{m}, 0:{n}] = dot(a[0:{m}, 0:{k}], b[0:{k}, 0:{n}])"


def rearrangements(seed):
    """A random chain of shape ops, on extents that are mostly no powers of two."""
    choose = random.Random(seed)
    shape, lines = [3, 4, 6], ["v = x[0:3, 0:4, 0:6]"]
    for _ in range(5):
        axis = choose.randrange(len(shape))
        coords = [
            f"arange({n})[{', '.join(':' if j == k else 'None' for j in range(len(shape)))}]"
            for k, n in enumerate(shape)
        ]
        match choose.choice(["reshape", "transpose", "take", "pick", "centre", "scan"]):
            case "reshape":
                size, shape = int(np.prod(shape)), []
                for _ in range(choose.randrange(3)):
                    shape.append(choose.choice([d for d in range(1, size + 1) if size % d == 0]))
                    size //= shape[-1]
                shape.append(size)
                lines.append(f"v = reshape(v, {shape})")
            case "transpose":
                order = choose.sample(range(len(shape)), len(shape))
                shape = [shape[k] for k in order]
                lines.append(f"v = transpose(v, {order})")
            case "take" | "pick" as kind:
                coords[axis] = (
                    f"({coords[axis]} * 5 + {choose.choice(coords)} + 1) % {shape[axis]}"
                    if kind == "take"
                    else str(shape[axis] // 2)
                )
                lines.append(f"v = v + v[{', '.join(coords)}]")
            case "centre":
                kept = [1 if k == axis else n for k, n in enumerate(shape)]
                lines.append(f"v = v - reshape({choose.choice(['max', 'min', 'sum'])}(v, axis={axis}), {kept})")
            case "scan":
                lines.append(f"v = running_sum(v, axis={axis})")
    lines += ["y[0:72] = reshape(v, [72])"]
    return "\n    ".join([f"@kernel(grid=1)\ndef shapes_{seed}(x: i32[3, 4, 6], y: Out[i32[72]]):", *lines])


TEXTS = [PROGRAMS, *(operations(name) for name in STORED_DTYPES if name != "bool")]
TEXTS += [*(products(*case) for case in DOTS), *map(rearrangements, range(int(os.environ.get("TILEX_SEEDS", 12))))]
KERNELS = {kernel.name: kernel for kernel in parse_kernels("\n\n".join(TEXTS))}


def inputs(kernel):
    generator = np.random.default_rng(1)
    values = SIZES | SMALLER.get(kernel.name, {})
    for buffer in walk.used_buffers(kernel):
        count, dtype = evaluate(buffer.span, values), buffer.dtype
        data = generator.uniform(-4, 4, count) if dtype.is_float else generator.integers(-(2**63), 2**63, count)
        if kernel.name.startswith("ops") and dtype.bits >= 32 and dtype.is_int:
            data[::2] >>= 64 - 20
            data >>= 2 * (dtype.bits == 64)
        if kernel.name.startswith("shapes"):  # Triton's interpreter cannot wrap a sum round
            data >>= 56
        values[buffer.name] = arith.convert(data, dtype)
    return values


def interpreted(kernel, values):
    results = {key: np.copy(value) if isinstance(value, np.ndarray) else value for key, value in values.items()}
    interpret(kernel, results)
    return results


def assert_agree(kernel, got, expected):
    for name in walk.written_buffers(kernel.body) & {item.name for item in kernel.params}:
        dtype = kernel.buffers[name].dtype
        a, b = (np.asarray(values[name]).view(arith.NUMPY_DTYPES[dtype]).reshape(-1) for values in (got, expected))
        if dtype.is_float:
            tolerance = {F16: 1e-3, BF16: 1e-6}.get(dtype, 2e-5)
            same = np.isclose(a.astype(float), b.astype(float), tolerance, tolerance, equal_nan=True)
        else:
            same = a == b
        wrong = np.flatnonzero(~same)
        assert not wrong.size, f"{name}{wrong[:40]}: {a[wrong[:8]]} for {b[wrong[:8]]}"
