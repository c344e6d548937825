"""Tile programs for the emitters' tests: a seeded random one, a table of every op, and their inputs and answers.

A random program uses only arithmetic that is exact in any order, so a correct output matches the interpreter
exactly. Its inputs hold ties, NaNs, infinities and each integer type's extremes.
"""

import math
import random
import re

import numpy as np

from tilex.ir import arith, walk
from tilex.ir.clauses import evaluate
from tilex.ir.interpret import interpret
from tilex.ir.parser import parse_kernels
from tilex.ir.types import BF16, F16, STORED_DTYPES

FLOATS = ("f32", "f16", "bf16")
INTEGERS = ("i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")
#: What `program` may be told to do without, beside dtypes.
FEATURES = ("load", "map", "cast", "shape", "take", "reduce", "argmax", "scan", "dot", "gather", "scratch", "readback")
FEATURES += ("atomic", "for", "while", "if")
SIZES = {"rows": 2, "n": 44, "p": 3}
_SHAPES = [(5,), (32,), (48,), (128,), (300,), (3, 8), (8, 32), (16, 16), (4, 40), (33, 2), (2, 3, 4), (2, 4, 32)]
_HEIGHT = 8


def coords_of(shape):
    rank = range(len(shape))
    return [f"arange({n})[{', '.join(':' if j == k else 'None' for j in rank)}]" for k, n in enumerate(shape)]


class Writer:
    def __init__(self, seed, without):
        self.choose = choose = random.Random(seed)
        self.features = [feature for feature in FEATURES if feature not in without]
        self.dtypes = [dtype for dtype in (*FLOATS, "f32", "f32", "i32", "i32", *INTEGERS) if dtype not in without]
        self.inputs = {f"x{k}": choose.choice(self.dtypes) for k in range(3)}
        self.parameters = [f"{name}: {dtype}[rows, {_HEIGHT}, n]" for name, dtype in self.inputs.items()]
        self.lines, self.scratch, self.values, self.unread = [], [], {}, set()
        self.depth = self.count = 0

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def line(self, text):
        self.lines.append("    " * (self.depth + 1) + text)

    def define(self, text, dtype, shape):
        name = self.name("v")
        self.line(f"{name} = {text}")
        self.values[name] = dtype, tuple(shape)
        self.unread.add(name)
        return name

    def pick(self, fits=lambda dtype, shape: True):
        names = [name for name, kind in self.values.items() if fits(*kind)] or [self.load()]
        name = self.choose.choice(names[-4:])
        self.unread.discard(name)
        return name, *self.values[name]

    def tile(self):
        return self.pick(lambda _, shape: shape)

    def small(self, name, dtype):
        """A value as a whole number from -8 to 8, of its own type."""
        return f"trunc(min(max({name}, -8.0), 8.0))" if dtype in FLOATS else f"({name} & 7)"

    def converted(self, name, dtype, wanted):
        if dtype in FLOATS and wanted in INTEGERS:
            return f"{wanted}(i32({self.small(name, dtype)}))"
        return f"{wanted}({self.small(name, dtype) if wanted in FLOATS and dtype in INTEGERS else name})"

    def like(self, dtype, shape):
        """Another value that broadcasts to this type."""

        def fits(_, other):
            return len(other) <= len(shape) and all(a in (1, b) for a, b in zip(other[::-1], shape[::-1], strict=False))

        name = self.choose.choice([name for name, kind in self.values.items() if fits(*kind)])
        return self.converted(name, self.values[name][0], dtype)

    def load(self):
        buffer, dtype = self.choose.choice(list(self.inputs.items()))
        shape, start = self.choose.choice(_SHAPES), self.choose.choice(["0", "0", "4", "3", "p", "n - 9"])
        if len(shape) == 2 and self.choose.random() < 0.7:
            return self.define(f"{buffer}[row, 0:{shape[0]}, {start}:{start} + {shape[1]}]", dtype, shape)
        place = f"{buffer}[row, {self.choose.randrange(_HEIGHT)}, {start}:{start} + {math.prod(shape)}]"
        return self.define(f"reshape(load({place}, fill={self.choose.choice('013')}), {list(shape)})", dtype, shape)

    def mapped(self, a, dtype, shape):
        b = self.like(dtype, shape)
        forms = [f"{a} + {b}", f"{a} - {b}", f"min({a}, {b})", f"max({a}, {b})", f"abs({a})", f"-{a}"]
        forms += [f"where({a} {test} {b}, {a}, {b} + 1)" for test in ("<", ">=", "==", "!=")]
        if dtype in FLOATS:
            forms += [f"{a} * 0.5", f"{self.small(a, dtype)} * {self.small(b, dtype)}", f"floor({a})", f"rint({a})"]
        else:
            positive = f"(({b} & 15) + 1)"
            forms += [f"{a} {op} {b}" for op in "*&|^"] + [f"{a} {op} ({b} & 7)" for op in ("<<", ">>")]
            forms += [f"{a} // {positive}", f"{a} % {positive}", f"{a} // 4", f"{a} % 3", f"popcount({a})"]
            forms += [f"{op}({a}, {b} | 1)" for op in ("div", "rem")]
        return self.choose.choice(forms)

    def map(self):
        name, dtype, shape = self.pick()
        self.define(self.mapped(name, dtype, shape), dtype, shape)

    def cast(self):
        (name, dtype, shape), wanted = self.pick(), self.choose.choice(self.dtypes)
        self.define(self.converted(name, dtype, wanted), wanted, shape)

    def shape(self):
        name, dtype, shape = self.tile()
        if len(shape) > 1 and self.choose.random() < 0.5:
            order = self.choose.sample(range(len(shape)), len(shape))
            self.define(f"transpose({name}, {order})", dtype, [shape[k] for k in order])
            return
        size = math.prod(shape)
        first = self.choose.choice([d for d in range(1, size + 1) if size % d == 0])
        self.define(f"reshape({name}, {[first, size // first]})", dtype, (first, size // first))

    def take(self):
        name, dtype, shape = self.tile()
        coords, axis = coords_of(shape), self.choose.randrange(len(shape))
        by_data = f"index({self.converted(name, dtype, 'i32')})"
        moved = self.choose.choice([f"{coords[axis]} ^ 1", f"{coords[axis]} * 5 + p", f"{coords[axis]} + 1", by_data])
        coords[axis] = f"({moved}) % {shape[axis]}"
        self.define(f"{name}[{', '.join(coords)}]", dtype, shape)

    def combined(self, prefix=""):
        name, dtype, shape = self.tile()
        op, axis = self.choose.choice(["sum", "max", "min"]), self.choose.randrange(len(shape))
        if op == "sum" and dtype in FLOATS:
            name, dtype = f"f32({self.small(name, dtype)})", "f32"
        return f"{prefix}{op}({name}, axis={axis})", dtype, shape, axis

    def reduce(self):
        text, dtype, shape, axis = self.combined()
        if len(shape) > 1 and self.choose.random() < 0.5:
            kept = [1 if k == axis else n for k, n in enumerate(shape)]
            self.define(f"reshape({text}, {kept})", dtype, kept)
        else:
            self.define(text, dtype, shape[:axis] + shape[axis + 1 :])

    def argmax(self):
        name, _, shape = self.tile()
        op, axis = self.choose.choice(["argmax", "argmin"]), self.choose.randrange(len(shape))
        self.define(f"i32({op}({name}, axis={axis}))", "i32", shape[:axis] + shape[axis + 1 :])

    def scan(self):
        self.define(*self.combined("running_")[:3])

    def dot(self):
        m, k, n = self.choose.choice([(16, 16, 16), (32, 32, 64), (3, 5, 7), (8, 16, 40), (64, 16, 8)])
        dtype = self.choose.choice([dtype for dtype in (*FLOATS, "i8") if dtype in self.dtypes])
        sides = []
        for shape in ((m, k), (k, n)):
            (buffer, stored), flip = self.choose.choice(list(self.inputs.items())), self.choose.random() < 0.3
            rows, columns = shape[::-1] if flip else shape
            text = self.small(self.define(f"{buffer}[row, 0:{rows}, 0:{columns}]", stored, (rows, columns)), stored)
            text = self.converted(text, stored, dtype)
            sides.append(f"transpose({text})" if flip else text)
        self.define(f"dot({', '.join(sides)})", "f32" if dtype in FLOATS else "i32", (m, n))

    def gather(self):
        (name, dtype, shape), (buffer, stored) = self.pick(), self.choose.choice(list(self.inputs.items()))
        self.define(f"load({buffer}[row, 1, index({self.converted(name, dtype, 'i32')}) % n])", stored, shape)

    def output(self, dtype, extents):
        name = self.name("y")
        self.parameters.append(f"{name}: Out[{dtype}[{extents}]]")
        return name

    def store(self, name, dtype, shape):
        size = math.prod(shape)
        if len(shape) == 2 and self.choose.random() < 0.5:
            self.line(f"{self.output(dtype, f'rows, {shape[0]}, n')}[row, 0:{shape[0]}, 0:{shape[1]}] = {name}")
        else:
            self.line(f"{self.output(dtype, f'rows, {size}')}[row, 0:{size}] = reshape({name}, [{size}])")

    def through(self, place, name, dtype, shape):
        """Write a value, and read it back in another order, twice."""
        size = math.prod(shape)
        for order in (
            f"{size - 1} - arange({size})",
            self.choose.choice([f"(arange({size}) + p) % {size}", f"0:{size}"]),
        ):
            self.line(f"{place}0:{size}] = reshape({name}, [{size}])")
            name = self.define(f"reshape(load({place}{order}]), {list(shape)})", dtype, shape)

    def scratch_(self):
        (name, dtype, shape), buffer = self.tile(), self.name("s")
        self.scratch.append(f"    {buffer} = scratch({dtype}[{math.prod(shape)}])")
        self.through(f"{buffer}[", name, dtype, shape)

    def readback(self):
        name, dtype, shape = self.tile()
        self.through(f"{self.output(dtype, f'rows, {math.prod(shape)}')}[row, ", name, dtype, shape)

    def atomic(self):
        name, dtype, _ = self.pick()
        kind, op = self.choose.choice(["i32", "u32", "f32"]), self.choose.choice(["add", "add", "min", "max"])
        where = f"index({self.converted(name, dtype, 'i32')}) % 5"
        self.line(
            f"atomic_{op}({self.output(kind, 5)}[{where}], {self.converted(self.small(name, dtype), dtype, kind)})"
        )

    def nested(self, head, carried):
        """A body that changes `carried`."""
        before = dict(self.values)
        self.line(head)
        self.depth += 1
        self.statements(self.choose.randrange(1, 4))
        self.finish(self.unread - set(before))
        self.line(f"{carried} = {self.mapped(carried, *self.values[carried])}")
        self.depth -= 1
        self.values = before

    def for_(self):
        limits = self.choose.choice(["3", "1, p", "0, n, 16", "p, 2"])
        self.nested(f"for {self.name('i')} in range({limits}):", self.define(*self.pick()))

    def while_(self):
        carried, counter = self.define(*self.pick()), self.name("c")
        self.line(f"{counter} = i32(p) + 2")
        self.nested(f"while {counter} > 0:", carried)
        self.line(f"    {counter} = {counter} >> 1")

    def if_(self):
        name, dtype, shape = self.pick()
        carried = self.define(name, dtype, shape)
        self.nested(f"if {self.choose.choice(['row == 1', 'p > 2', f'max({name}) > 3'])}:", carried)
        if self.choose.random() < 0.5:
            self.nested("else:", carried)

    def statements(self, count):
        for _ in range(count):
            features = [name for name in self.features if self.depth < 2 or name not in ("for", "while", "if")]
            feature = self.choose.choice([*features, "map", "map"])
            getattr(self, f"{feature}_" if feature in ("for", "while", "if", "scratch") else feature)()

    def finish(self, names):
        for name in sorted(names):
            self.unread.discard(name)
            self.store(name, *self.values[name])


def program(seed, without=(), length=8, kind=Writer):
    """The .tile text of kernel `random_SEED`. `without` names dtypes and `FEATURES` to leave out."""
    writer = kind(seed, without)
    writer.line("row = block(0)")
    writer.load()
    writer.statements(length)
    writer.finish(writer.unread or writer.values)
    threads = writer.choose.choice(["", ", threads=[32]", ", threads=[64]", ", threads=[96]", ", threads=[128]"])
    clauses = ["p >= 0", "p <= 64", "n <= 65536", "rows <= 1024", *writer.choose.choice([[], ["n % 4 == 0"]])]
    head = f"@kernel(grid=rows{threads}, requires=[{', '.join(clauses)}])"
    signature = f"def random_{seed}({', '.join(writer.parameters)}, p: i32):"
    return "\n".join([head, signature, *writer.scratch, *writer.lines, ""])


_ANY = ["a + b", "a - b", "a * b", "min(a, b)", "max(a, b)", "min(a, 3)", "-a", "abs(a)", "where(a < b, a, 2)"]
_ANY += ["where(a >= b, T(1), T(2))", "T(a == b)", "sum(a)", "max(a)", "min(a)", "T(argmax(a))", "T(argmin(a))"]
_ANY += ["running_max(a)", "running_min(a)", "a[(arange(12) * 5) % 12]", "a[7]", "T(f32(a) * 0.25)", "T(bool(a))"]
_INTEGER = ["a // p", "a % p", "cdiv(a, p)", "a // 4", "a % 8", "div(a, p)", "rem(a, p)", "a & b", "a | b", "a ^ b"]
_INTEGER += ["~a", "a << (p & 7)", "a >> (p & 7)", "100 >> (p & 7)", "1 << (p & 7)", "popcount(a)", "clz(a)"]
_INTEGER += ["running_sum(a)", "prod(a | 1)", "div(a, b | 1)", "rem(a, b | 1)", "T(any(a < b))", "T(all(a != b))"]
_INTEGER += ["T(index(p) * 2147483648 // 1073741824)", "T(sum(index(p) * 268435456) // 268435456)", "xor_sum(a)"]
_INTEGER += ["T((a < b) ^ (a > 3))", "T(i32(bf16(p)))"]
_FLOAT = [f"{op}(a)" for op in ("exp", "exp2", "sin", "cos", "tanh", "erf", "floor", "ceil", "trunc", "round", "rint")]
_FLOAT += [f"{op}(abs(a))" for op in ("log", "log2", "sqrt", "rsqrt")] + ["erf(a / 16.0)", "tanh(a * 64.0)"]
_FLOAT += ["a / b", "3.0 / a", "rem(a, b)", "pow(abs(a), b)", "pow(a, 3.0)", "atan2(a, b)", "max(a, log(b))"]
_FLOAT += ["round(floor(a) + 0.5)", "rint(floor(a) + 0.5)", "1.0 / (abs(a) * -0.0)", "where(a < b, -inf, a)"]
_FLOAT += [
    "T(i32(a))",
    "T(bf16(f16(a)))",
    "bitcast(bitcast(a, BITS) ^ 1, T)",
    "max(log(-1.0 - abs(a)))",
    "T(a != log(a))",
]


def operations(dtype):
    """The text of kernel `ops_DTYPE`, which stores a row for each op on that type. Compare with a tolerance."""
    rows = _ANY + (_FLOAT if dtype in FLOATS else _INTEGER)
    lines = [f"def ops_{dtype}(x: T[2, 12], y: Out[T[{len(rows)}, 12]]):", "a = x[0, 0:12]", "b = x[1, 0:12]"]
    lines += [] if dtype in FLOATS else ["p = (b & 63) + 1"]
    lines += [f"y[{k}, 0:12] = {row}" for k, row in enumerate(rows)]
    text = "\n    ".join(lines).replace("BITS", f"u{STORED_DTYPES[dtype].bits}")
    return "@kernel(grid=1)\n" + re.sub(r"\bT\b", dtype, text) + "\n"


def kernel(text):
    [found] = parse_kernels(text)
    return found


def inputs(kernel, sizes=SIZES, *, exact=None, seed=1):
    """`sizes` and a flat array for each buffer: if `exact`, as for random programs, else ordinary numbers."""
    exact = kernel.name.startswith("random_") if exact is None else exact
    generator, values = np.random.default_rng(seed), dict(sizes)
    written = walk.written_buffers(kernel.body)
    for buffer in walk.used_buffers(kernel):
        count, dtype = evaluate(buffer.span, values), buffer.dtype
        if exact:
            data = generator.integers(-24, 25, count) / 4 if dtype.is_float else generator.integers(-9, 10, count)
            data = arith.convert(data, dtype)
            rare = (generator.random(count) < 0.04) & (buffer.name not in written)
            special = np.array([np.nan, np.inf, -np.inf] if dtype.is_float else dtype.limits, data.dtype)
            data[rare] = generator.choice(special, rare.sum())
        elif dtype.is_float:
            data = arith.convert(generator.uniform(-4, 4, count), dtype)
        else:
            data = generator.integers(-(2**63), 2**63, count)
            data[::2] >>= 64 - 20
            data = arith.convert(data >> 2, dtype)
        values[buffer.name] = data
    return values


def interpreted(kernel, values):
    results = {key: np.copy(value) if isinstance(value, np.ndarray) else value for key, value in values.items()}
    interpret(kernel, results)
    return results


def assert_agree(kernel, got, expected, tolerance=None):
    """Compare every global buffer that the kernel writes. Random programs get no tolerance."""
    for name in sorted(walk.written_buffers(kernel.body) & {item.name for item in kernel.params}):
        dtype = kernel.buffers[name].dtype
        a, b = (np.asarray(values[name]).view(arith.NUMPY_DTYPES[dtype]).reshape(-1) for values in (got, expected))
        same = a == b
        if dtype.is_float:
            usual = 0 if kernel.name.startswith("random_") else {F16: 1e-3, BF16: 8e-3}.get(dtype, 2e-5)
            slack = usual if tolerance is None else tolerance
            same = np.isclose(a.astype(float), b.astype(float), slack, slack, equal_nan=True)
        wrong = np.flatnonzero(~same)
        assert not wrong.size, f"{kernel.name}: {name}{wrong[:20]} is {a[wrong[:8]]}, not {b[wrong[:8]]}"
