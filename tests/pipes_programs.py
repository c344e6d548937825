"""Tile programs for the Ascend C and PTO emitters, with a way to check and emit them."""

import random

import programs
from tilex.ir.devices import ASCEND_910B2
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.parser import parse_kernels
from tilex.lower.targets import assemble, emit
from tilex.run.native import kept_file
from tilex.safety.verdict import Report, Verdict

_CAPS = "caps=[rows * n <= 1073741824, n <= 1048576, rows <= 1048576]"

#: Raised programs, which need no scalar loop over elements.
RAISED = f"""
@kernel(grid=cdiv(n, 256), caps=[n <= 1073741824])
def pairs(x: f16[n], w: bf16[n], y: Out[f16[n]]):
    j = block(0) * 256
    y[j:j + 256] = f16(f32(x[j:j + 256]) * exp(f32(w[j:j + 256])))

@kernel(grid=rows, {_CAPS})
def scaled_rows(x: f32[rows, n], w: f16[n], y: Out[f32[rows, n]], eps: f32):
    row = block(0)
    acc = zeros(f32[128])
    for j in range(0, n, 128):
        v = x[row, j:j + 128]
        acc += v * v
    scale = rsqrt(sum(acc) / f32(n) + eps)
    for j in range(0, n, 128):
        y[row, j:j + 128] = x[row, j:j + 128] * scale * f32(w[j:j + 128])

@kernel(grid=cdiv(rows, 4), {_CAPS})
def row_products(w: f16[rows, n], x: f16[n], bias: f32[rows], y: Out[f32[rows]]):
    row = block(0) * 4
    total = zeros(f32[4])
    for j in range(0, n, 160):
        total += sum(f32(w[row:row + 4, j:j + 160]) * f32(x[j:j + 160])[None, :], axis=1)
    y[row:row + 4] = total + bias[row:row + 4]

@kernel(grid=cdiv(rows, 8), {_CAPS}, requires=[n <= 320])
def shares(x: f32[rows, n], y: Out[f32[rows, n]]):
    row = block(0) * 8
    v = where(arange(320)[None, :] < n, x[row:row + 8, 0:320], -inf)
    e = exp(v - max(v, axis=1)[:, None])
    y[row:row + 8, 0:320] = e / sum(e, axis=1)[:, None]

@kernel(grid=rows, {_CAPS})
def first_peak(x: f32[rows, n], y: Out[i64[rows]], z: Out[i32[rows]]):
    row = block(0)
    best = f32(-inf)
    place = 0
    lanes = zeros(f32[64]) - inf
    places = arange(64)
    for j in range(0, n, 64):
        v = rint(load(x[row, j:j + 64], fill=-inf))
        peak = max(v)
        place = where(peak > best, j + argmax(v), place)
        best = max(best, peak)
        places = where(v > lanes, j + arange(64), places)
        lanes = max(lanes, v)
    y[row] = i64(place)
    z[row] = i32(min(where(lanes == max(lanes), places, n)))

@kernel(grid=[cdiv(rows, 16), cdiv(n, 32)], {_CAPS})
def turned(x: f16[rows, n], y: Out[f16[n, rows]]):
    r = block(0) * 16
    c = block(1) * 32
    y[c:c + 32, r:r + 16] = transpose(x[r:r + 16, c:c + 32])

@kernel(grid=rows, caps=[rows <= 65536])
def rotated(x: Out[f32[rows, 4, 32]], u: f32[rows, 32], y: Out[f32[rows, 32]]):
    row = block(0)
    angle = f32(row) * pow(100.0, f32(arange(16)) / -16.0)
    a = x[row, 0:4, 0:16]
    b = x[row, 0:4, 16:32]
    x[row, 0:4, 0:16] = a * cos(angle)[None, :] - b * sin(angle)[None, :]
    x[row, 0:4, 16:32] = a * sin(angle)[None, :] + b * cos(angle)[None, :]
    even = load(u[row, 2 * arange(16)])
    odd = load(u[row, 2 * arange(16) + 1])
    y[row, 2 * arange(16)] = even - odd
    y[row, 2 * arange(16) + 1] = even + odd

@kernel(grid=rows, {_CAPS})
def swapped_pairs(x: Out[f16[rows, 2 * n]], y: Out[f32[rows, 3 * n]]):
    for j in range(0, n, 64):
        k = j + arange(64)
        odd = load(x[block(0), 2 * k + 1], mask=k < n)
        even = load(x[block(0), 2 * k], mask=k < n)
        store(x[block(0), 2 * k], odd - even, mask=k < n)
        store(x[block(0), 2 * k + 1], even, mask=k < n)
        store(y[block(0), 3 * k + 1], f32(odd), mask=k < n)

@kernel(grid=[rows, cdiv(n, 64)], {_CAPS})
def neighbours(x: f32[rows, n], y: Out[f32[rows, n]], z: Out[f32[rows, n]]):
    j = block(1) * 64
    y[block(0), j:j + 64] = x[block(0), j - 1:j + 63] + load(x[block(0), j + 1:j + 65], fill=2.0)
    z[block(0), j:j + 64] = load(x[block(0), n - 1 - j - arange(64)], mask=j + arange(64) < n)

@kernel(grid=cdiv(rows, 8), {_CAPS})
def column_totals(x: f32[rows, n], y: Out[f32[n]]):
    for j in range(0, n, 64):
        part = sum(x[block(0) * 8:block(0) * 8 + 8, j:j + 64], axis=0)
        atomic_add(y[j + arange(64)], part, mask=j + arange(64) < n)

@kernel(grid=[cdiv(rows, 16), 2], {_CAPS})
def product(a: f16[rows, n], b: f16[n, 27], d: f16[27, n], c: Out[f32[rows, 27]]):
    r = block(0) * 16
    col = block(1) * 16
    acc = zeros(f32[16, 16])
    for j in range(0, n, 32):
        left = a[r:r + 16, j:j + 32]
        acc += dot(left, b[j:j + 32, col:col + 16]) + dot(left, transpose(d[col:col + 16, j:j + 32]))
    c[r:r + 16, col:col + 16] = acc

@kernel(grid=rows, {_CAPS})
def quantised(x: f32[rows, n], packed: u8[rows, n], keep: bool[n], y: Out[i8[rows, n]], seen: Out[bool[rows, n]]):
    for j in range(0, n, 96):
        v = x[block(0), j:j + 96] * f32(packed[block(0), j:j + 96] >> 4)
        y[block(0), j:j + 96] = i8(rint(where(keep[j:j + 96], v, 0.0)))
        seen[block(0), j:j + 96] = (v > 1.0) & ((j + arange(96)) % 3 == 0)

@kernel(grid=rows, {_CAPS})
def carried_forward(x: Out[f32[rows, n]]):
    for j in range(0, n, 32):
        x[block(0), j + 1:j + 33] = x[block(0), j:j + 32] + 1.0
"""

#: Programs for which some of the work falls to the scalar unit.
IRREGULAR = """
@kernel(grid=[rows, 2])
def staged(x: f32[rows, 2, 6], y: Out[f32[rows, 2, 6]]):
    s = scratch(f32[6])
    weights = table(f32[3], [0.5, -2.0, 4.0])
    for trip in range(0, 2):
        s[0:6] = x[block(0), block(1), 0:6] + f32(trip)
        y[block(0), block(1), 0:6] = load(s[5 - arange(6)]) * load(weights[arange(6) % 3])

@kernel(grid=rows)
def looked_up(ids: i64[rows, 4], x: f32[7, n], y: Out[f32[rows, 4, n]], z: Out[f32[rows, 4]]):
    chosen = index(ids[block(0), 0:4]) % 7
    for j in range(0, n, 128):
        columns = j + arange(128)[None, :]
        y[block(0), 0:4, j:j + 128] = load(x[chosen[:, None], columns], mask=columns < n)
    z[block(0), 0:4] = load(x[chosen, chosen * 3 % n])

@kernel(grid=1, requires=[p >= 0])
def control(x: f32[8], y: Out[f32[8]], z: Out[i64[1]], p: i32, eps: f32):
    q = 0
    u = 1
    while q < p:
        t = q
        q = q + u
        u = t + 1
    a = x[0:8]
    b = a * eps
    while sum(abs(a)) < 100.0:
        c = a
        a = b * 3.0
        b = c
    if p > 2:
        a = a * f32(q)
    else:
        y[0:8] = b
    y[0:8] = a + rem(x[0], x[1]) + log(abs(x[2]))
    z[0] = i64((p - 9) // 4 + (p - 9) % 4 + div(p - 8, 3))

@kernel(grid=rows)
def tickets(counter: Out[i32[1]], flags: Out[u32[4]], y: Out[i32[rows]]):
    y[block(0)] = atomic_add(counter[0], 3)
    atomic_xor(flags[arange(8) % 4], u32(arange(8) * block(0)))

@kernel(grid=1, requires=[p <= 64, p >= 0])
def below_zero(x: f32[8], y: Out[f32[8]], p: u32):
    acc = x[0:8]
    for i in range(p - 7, p):
        acc += f32(i)
    for i in range(0, p - 9):
        acc *= 2.0
    y[0:8] = acc

@kernel(grid=1)
def far_angles(x: f32[64], y: Out[f32[4, 64]]):
    v = x[0:64]
    y[0, 0:64] = sin(v * 250000.0)
    y[1, 0:64] = cos(v * 250000.0)
    y[2, 0:64] = floor(log2(exp2(rint(v * 30.0))))
    y[3, 0:64] = pow(v, rint(v))

@kernel(grid=rows)
def packed(blocks: u8[rows, 38], y: Out[f32[rows, 8]]):
    start = block(0) * 38
    scale = bitcast(blocks.flat(u16)[start] & 15359, f16)
    words = load(blocks.flat(i32)[start + 2 + 4 * arange(8)])
    y[block(0), 0:8] = f32(words >> 20) * f32(scale)
"""

_MATRICES = """
@kernel(grid=[cdiv(rows, {m}), cdiv(n, 64)], caps=[rows * n <= 1073741824, n <= 1048576, rows <= 1048576, k <= 1048576])
def {name}(a: {dtype}[{a}], b: {dtype}[{b}], c: Out[{result}[rows, n]]):
    r = block(0) * {m}
    col = block(1) * 64
    acc = zeros(f32[{m}, 64])
    for j in range(0, k, 32):
        acc += dot({left}, {right})
    c[r:r + {m}, col:col + 64] = {result}(acc)
"""


def _matrices(name, m, dtype, result, turned=""):
    a, left = (
        ("k, rows", f"transpose(a[j:j + 32, r:r + {m}])") if "a" in turned else ("rows, k", f"a[r:r + {m}, j:j + 32]")
    )
    b, right = (
        ("n, k", "transpose(b[col:col + 64, j:j + 32])") if "b" in turned else ("k, n", "b[j:j + 32, col:col + 64]")
    )
    return programs.kernel(
        _MATRICES.format(name=name, m=m, dtype=dtype, result=result, a=a, b=b, left=left, right=right)
    )


#: Plain matrix products, which Ascend C runs on the cube.
PRODUCTS = [
    _matrices("product_plain", 48, "f16", "f32"),
    _matrices("product_turned", 32, "bf16", "bf16", "ab"),
    _matrices("product_linear", 16, "f16", "f16", "b"),
]
SIZES = {"k": 75, "rows": 19, "n": 301, "p": 3, "eps": 0.25}
RAISED_KERNELS = {kernel.name: kernel for kernel in parse_kernels(RAISED)}
KERNELS = RAISED_KERNELS | {kernel.name: kernel for kernel in (*parse_kernels(IRREGULAR), *PRODUCTS)}


def checked(kernel):
    return Report(kernel, ASCEND_910B2, Verdict.SAFE).checked()


def emitted_file(stem, kernels, target):
    """One file of these kernels, and what was emitted for each."""
    outputs = {kernel.name: emit(checked(kernel), target) for kernel in kernels}
    path = kept_file(f"{stem}{LANGUAGES[target].endings[0]}", assemble(list(outputs.values())))
    return Source(path, target), outputs


def assert_agree(kernel, got, values):
    sums_in_f32 = 2e-4 if "product" in kernel.name and kernel not in PRODUCTS[1:] else None
    programs.assert_agree(kernel, got, programs.interpreted(kernel, values), sums_in_f32)


def inputs(kernel):
    return programs.inputs(kernel, programs.SIZES if kernel.name.startswith("random_") else SIZES)


def scalar_program(seed):
    """A kernel that stores deeply nested scalar expressions, all exact."""
    choose = random.Random(seed)

    def expression(kind, depth):
        if depth == 0:
            leaf = f"x[{choose.randrange(8)}]"
            return (
                f"f32(i8({leaf}))" if kind == "f32" else f"index(i8({leaf}))" if kind == "index" else f"{kind}({leaf})"
            )
        a, b, c = (expression(kind, choose.choice([depth - 1, depth // 2])) for _ in range(3))
        other = expression(choose.choice(["i8", "u8", "i32", "u32", "i64", "u64", "index"]), depth - 1)
        forms = [f"({a} {op} {b})" for op in "+-"] + [f"(-{a})", f"min({a}, {b})", f"where({a} < {b}, {c}, {a})"]
        forms.append(f"where(({a} < {b}) & (({other} > 3) | ({c} == 1)), {b}, {c})")
        if kind == "f32":
            return choose.choice(
                [*forms, f"({a} * 0.75)", f"({a} / 8.0)", f"({a} / (abs({b}) + 1.0))", f"f32(i8({other}))"]
            )
        forms += [f"{op}({a}, ({b} & 7) + 1)" for op in ("div", "rem")] + [f"({a} // 3)", f"({a} % 5)", f"({a} >> 2)"]
        wide = (
            [f"index(i8({other}))"]
            if kind == "index"
            else [f"({a} {op} {b})" for op in "*^&"] + [f"{kind}({other})"] * 3
        )
        return choose.choice(forms + wide)

    kinds = ["f32", "f32", "index", "i8", "u8", "i32", "u32", "i64", "u64"]
    stores = [
        f"{'y' if kind == 'f32' else 'z'}[{k}] = {'f32' if kind == 'f32' else 'i64'}({expression(kind, 4)})"
        for k, kind in enumerate(kinds)
    ]
    head = f"@kernel(grid=1)\ndef scalars_{seed}(x: i32[8], y: Out[f32[2]], z: Out[i64[{len(kinds)}]]):"
    return programs.kernel("\n    ".join([head, *stores]))
