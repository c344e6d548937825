"""Seeded random programs that dwell on arithmetic: signs, widths, casts, and floats that are not finite.

Nothing that they compute is undefined, and no float depends on the order of a sum or on the sign of a zero.
"""

import random

import numpy as np

import programs
from programs import FLOATS, INTEGERS
from tilex.ir.types import STORED_DTYPES

#: For each integer type, floats between which a cast to it is defined.
_IN_RANGE = {
    name: (-limit if name[0] == "i" else 0.0, limit)
    for name, limit in zip(INTEGERS, (127.0, 3e4, 2e9, 9e18, 255.0, 6e4, 4e9, 1.8e19), strict=True)
}
_TESTS = ("<", "<=", ">", ">=", "==", "!=")


class TileWriter(programs.Writer):
    """Adds signed arithmetic on positions, which the address normaliser rewrites, and casts of any value."""

    def __init__(self, seed, without):
        super().__init__(seed, without)
        self.features += ["position", "guarded", "chosen", "counted", "divide", "convert", "convert", "halves"]

    def signed(self, leaves, depth=2):
        """An `index` expression of either sign."""
        pick = self.choose.choice
        if depth == 0:
            return pick(
                [f"({pick(leaves)} - {pick(['3', '17', 'p', 'n'])})", f"({pick([2, 9, 'n'])} - {pick(leaves)})"]
            )
        a, b = self.signed(leaves, depth - 1), pick([self.signed(leaves, 0), pick(leaves)])
        by = pick(["2", "3", "4", "8", "(p + 1)", "n"])
        forms = [f"({a} {op} {by})" for op in ("//", "%")] + [f"cdiv({a}, {by})", f"({a} * {pick([-3, 2, 4])} + {b})"]
        forms += [f"{op}({a}, {pick(['', '-'])}{by})" for op in ("div", "rem")]
        forms += [f"({a} {pick(['>>', '>>', '<<'])} {pick([1, 2, 5])})", f"({a} {pick('&&|^')} {pick([3, 6, -4])})"]
        forms += [f"{pick(['min', 'max'])}({a}, {b})", pick([f"abs({a})", f"where({a} {pick(_TESTS)} {b}, {b}, {a})"])]
        return pick([*forms, f"index({pick(['i8', 'u8', 'u16', 'i32', 'u32'])}({a} * {pick([1, 29])}))"])

    def over(self, shape):
        """One with this shape."""
        coords = programs.coords_of(shape)
        return " + ".join([self.signed([*coords, *coords, "row", "p"]), *(f"0 * {coord}" for coord in coords)])

    def position(self):
        shape, dtype = self.tile()[2], self.choose.choice(INTEGERS)
        self.define(f"{dtype}({self.over(shape)})", dtype, shape)

    def guarded(self):
        shape, (buffer, dtype), at = self.tile()[2], self.choose.choice(list(self.inputs.items())), self.name("j")
        self.line(f"{at} = {self.over(shape)}")
        self.define(f"load({buffer}[row, 2, {at}], mask=({at} >= 0) & ({at} < n), fill=2)", dtype, shape)

    def chosen(self):
        name, dtype, shape = self.tile()
        test = f"{self.over(shape)} {self.choose.choice(_TESTS)} {self.choose.choice([0, -1, 2])}"
        self.define(f"where({test}, {name}, {self.choose.choice('01')})", dtype, shape)

    def counted(self):
        """A loop whose counter passes through zero."""
        name, dtype, shape = self.pick()
        total, i = self.define(self.converted(name, dtype, "i32"), "i32", shape), self.name("i")
        start, stop = self.choose.choice([("-5", "4"), ("-p", "3"), ("p - 9", "div(n - 50, 8)"), ("-n", "p")])
        self.line(f"for {i} in range({start}, {stop}, {self.choose.choice([1, 2, 3])}):")
        self.line(f"    {total} = {total} {self.choose.choice('+-^')} i32({self.signed([i], 1)})")

    def divide(self):
        a, dtype, shape = self.pick()
        if dtype in FLOATS:
            a, dtype = f"{(wanted := self.choose.choice(INTEGERS))}({self.converted(a, dtype, 'i32')})", wanted
        b, bits = self.like(dtype, shape), STORED_DTYPES[dtype].bits
        by = self.choose.choice(["3", "8", f"(({b} & 63) + 1)"])
        forms = [f"{a} // {by}", f"{a} % {by}", f"cdiv({a}, {by})", f"clz({a})", f"~{a}"]
        forms += [f"{op}({a}, {other})" for op in ("div", "rem") for other in (by, f"~({b} & 7) - 1")]
        forms += [f"{a} {op} {count}" for op in ("<<", ">>") for count in (bits - 1, f"({b} & {bits - 1})")]
        self.define(self.choose.choice(forms), dtype, shape)

    def convert(self):
        """A cast with no narrowing of the value first. A float that it makes is not exact, so it is only stored."""
        name, dtype, shape = self.pick()
        for _ in range(self.choose.randint(1, 3)):
            wanted = self.choose.choice(self.dtypes)
            if dtype in FLOATS and wanted in INTEGERS:
                low, high = _IN_RANGE[wanted]
                name = f"min(max(f32({name}) * {self.choose.choice([1.0, 37.0, high / 5])}, {low}), {high})"
            elif dtype in INTEGERS and wanted == "bf16":  # devices differ on whether this rounds once or twice
                name = f"f32({name})"
            name, dtype = f"{wanted}({name})", wanted
        name = self.define(name, dtype, shape)
        if dtype in FLOATS:
            self.finish([name])
            del self.values[name]

    def halves(self):
        """Rounding and tests of floats that are often halfway, or not finite."""
        a, dtype, shape = self.pick()
        if dtype in INTEGERS:
            a, dtype = f"(f32(i8({a})) * 0.5)", "f32"
        b = self.like(dtype, shape)
        forms = [f"{op}({a})" for op in ("round", "rint", "ceil", "trunc")] + [f"{dtype}(bool({a}))"]
        test = f"{a} {self.choose.choice(_TESTS)} {b}"
        self.define(self.choose.choice([*forms, f"{dtype}({test})", f"where(~({test}), {a}, {b})"]), dtype, shape)


def tile_program(seed):
    return programs.program(seed, length=random.Random(f"length {seed}").choice([1, 2, 2, 3, 3, 4, 7]), kind=TileWriter)


_METAL = dict(zip(INTEGERS, ("char", "short", "int", "long", "uchar", "ushort", "uint", "ulong"), strict=True))
_METAL |= {"f32": "float", "f16": "half", "bf16": "bfloat"}


class _ThreadWriter:
    """MSL that leaves promotions and conversions to the language, so that a C++ compiler judges the lifter's."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.inputs = {"a": self.pick(INTEGERS), "b": self.pick(INTEGERS), "x": self.pick(["f32", *FLOATS])}
        self.buffers = {name: (dtype, "rows, n") for name, dtype in self.inputs.items()}
        self.values = {}

    def variables(self, dtypes):
        return [name for name, dtype in self.values.items() if dtype in dtypes][-2:]

    def position(self):
        """An `int` of either sign that follows from the thread's place."""
        pick = self.pick
        text = pick(["(i - 17)", "(5 - i)", "(i - n)", "(n - 2 * i)", "(i * 3 - row - 40)"])
        for _ in range(self.random.randint(1, 2)):
            steps = [f"{op} {pick([2, 3, 4, -3, -4, 'n'])}" for op in "/%/%"] + [f">> {pick([1, 3])}", "* -2 + 7"]
            text = pick(
                [f"({text} {step})" for step in (*steps, "& ~3")] + [f"int({pick(['char', 'uchar'])}({text} * 9))"]
            )
        return text

    def divisor(self, b):
        """Never 0, nor -1, by which the least integer does not divide."""
        return self.pick(["3", "-7", "4", "-8", "5u", f"(({b} & 6) - 9)", f"(({b} | 2) & ~1)"])

    def whole(self, depth):
        pick = self.pick
        if depth == 0:
            loads = ["a[i]", "b[i]", "a[i]", "b[n - 1 - i]", self.position(), pick(["tid", "-3", "200u", "0x80000000"])]
            return pick(loads + 2 * self.variables(INTEGERS))
        a, b, dtype = self.whole(depth - 1), self.whole(self.random.randrange(depth)), pick(INTEGERS)
        kind, (low, high) = _METAL[dtype], _IN_RANGE[dtype]
        forms = [f"({a} {pick('+-*&|^')} {b})", f"({a} / {self.divisor(b)})", f"({a} % {self.divisor(b)})"]
        forms += [f"({a} {op} {pick([1, 7, 31, f'({b} & 31)'])})" for op in ("<<", ">>")]
        forms += [f"{kind}({a})", f"({pick('-~')} {a})", f"({self.test(depth - 1)} ? {a} : {b})"]
        forms += [
            f"{pick(['min', 'max'])}({kind}({a}), {kind}({b}))",
            f"{pick(['abs', 'clz', 'popcount'])}({kind}({a}))",
        ]
        forms += [pick([f"(long({a}) {pick(['<<', '>>'])} ({b} & 63))", f"({self.test(depth - 1)} + 0)"])]
        scaled = f"{self.real(depth - 1)} * {pick([1.0, 32.0, 2.0**29])}f"
        return pick([*forms, f"{kind}(fmin(fmax({scaled}, {low}f), {high}f))"])

    def exact(self):
        """A `float` with few digits, or one that is not finite."""
        return self.pick(["float(x[i])", "float(x[i])", "float(x[n - 1 - i])", f"(float(char({self.whole(0)})) / 2)"])

    def real(self, depth):
        pick = self.pick
        if depth == 0:
            named = [f"float({name})" for name in self.variables(FLOATS)]
            return pick([self.exact(), self.exact(), pick(["INFINITY", "-INFINITY", "NAN", "0.5f"]), *named])
        a, b = self.real(depth - 1), self.real(0)
        forms = [f"({self.exact()} {pick('+-*')} {self.exact()})", f"({self.exact()} / float(x[i]))"]
        forms += [
            f"{pick(['floor', 'ceil', 'trunc', 'round', 'rint', 'fabs', '-'])}({a})",
            f"fmod({self.exact()}, 1.5f)",
        ]
        forms += [f"{pick(['fmin', 'fmax'])}({a}, {b})", f"({a} {pick(_TESTS)} {b} ? {a} : {b})"]
        forms += [f"float({pick(['', 'half'])}({self.whole(depth - 1)}))", f"float({pick(['half', 'bfloat'])}({a}))"]
        return pick(forms)

    def test(self, depth):
        pick, op = self.pick, self.pick(_TESTS)
        forms = [f"({self.whole(depth)} {op} {self.whole(0)})", f"({self.position()} {op} {pick([0, -1, '2u'])})"]
        forms += [
            f"({self.real(depth)} {op} {self.real(0)})",
            f"{pick(['isnan', 'isinf', 'bool'])}({self.real(depth)})",
        ]
        return pick(["", "", "!"]) + pick(forms)

    def expression(self, dtype):
        return f"{_METAL[dtype]}({self.real(2)})" if dtype in FLOATS else self.whole(2)

    def update(self, name, dtype):
        if dtype in FLOATS:
            return f"{name} = {self.expression(dtype)};"
        b = self.whole(1)
        steps = [f"{self.pick('+-*^')}= {b}", f"{self.pick('/%')}= {self.divisor(b)}", f">>= {b} & 7", "<<= 3"]
        return f"{name} {self.pick(steps)};"

    def statement(self):
        """Defines a variable, and may go on to change it in some threads only."""
        name, dtype = f"v{len(self.values)}", self.pick([*INTEGERS, "i32", "f32", *FLOATS])
        line, at = f"{_METAL[dtype]} {name} = {self.expression(dtype)};", f"j{len(self.values)}"
        self.values[name] = dtype
        update, read = self.update(name, dtype), "x" if dtype in FLOATS else "a"
        guarded = f"int {at} = {self.position()}; if ({at} >= 0 && {at} < n) {name} = {_METAL[dtype]}({read}[{at}]);"
        looped = f"for (int r = -2; r < (int({self.whole(0)}) & 3); ++r) {{ if (r % 2 == -1) continue; {update} }}"
        return f"{line} {self.pick(['', '', update, f'if ({self.test(1)}) {update}', guarded, guarded, looped])}"

    def output(self, dtype, extents):
        self.buffers[name := f"y{len(self.buffers)}"] = dtype, extents
        return name

    def running(self, threads):
        """What goes before, in and after the loop over a row, to keep a total or the place of an extreme."""
        name, dtype = self.pick(list(self.values.items()))
        dtype = "f32" if dtype in FLOATS else dtype
        kind, place = _METAL[dtype], f"[row * {threads} + tid]"
        step = f"if ({kind}({name}) {self.pick(_TESTS[:4])} best) {{ best = {kind}({name}); at = i; }}"
        if dtype in INTEGERS and self.random.random() < 0.5:
            step = f"best {self.pick('+^')}= {name}; at += i;"
        start = self.pick(["0", "1", *(["-INFINITY", "NAN"] if dtype == "f32" else [])])
        after = f"{self.output(dtype, f'rows, {threads}')}{place} = best; "
        if dtype in ("f32", "i32", "u32") and self.random.random() < 0.6:
            after += f"at = simd_min(best == simd_max(best) ? at : {self.pick(['n', '-2'])}); "
        return (
            f"{kind} best = {start}; int at = -1;",
            step,
            f"{after}{self.output('i32', f'rows, {threads}')}{place} = at;",
        )


def thread_program(seed):
    """The text of an MSL kernel named `random_kernel`, and of its launch file."""
    writer = _ThreadWriter(seed)
    threads, grid = writer.pick([32, 64]), '"rows"'
    body = [writer.statement() for _ in range(writer.pick([1, 1, 2]))]
    body += [f"{writer.output(dtype, 'rows, n')}[row * n + i] = {name};" for name, dtype in writer.values.items()]
    if writer.random.random() < 0.65:
        grid += f', "cdiv(n, {threads})"'
        lines = [f"const int i = block.y * {threads} + tid;", "if (i >= n) return;", *body]
    else:
        before, step, after = writer.running(threads)
        lines = [before, f"for (int i = tid; i < n; i += {threads}) {{", *body, step, "}", after]
    pointers = "".join(f"device {_METAL[dtype]} *{name}, " for name, (dtype, _) in writer.buffers.items())
    text = (
        "#include <metal_stdlib>\nusing namespace metal;\n"
        f"kernel void random_kernel({pointers}constant int &n, uint2 block [[threadgroup_position_in_grid]],\n"
        "        uint tid [[thread_index_in_threadgroup]]) {\n"
        "    const int row = block.x;\n    a += row * n; b += row * n; x += row * n;\n"
        + "".join(f"    {line}\n" for line in lines)
        + "}\n"
    )
    buffers = ", ".join(f'{name} = "{dtype}[{extents}]"' for name, (dtype, extents) in writer.buffers.items())
    table = f"grid = [{grid}]\nthreads = [{threads}]\nbuffers = {{ {buffers} }}\n"
    return text, f'[random_kernel]\n{table}requires = ["n <= 100000", "rows <= 1000"]\n'


def inputs(kernel, sizes, seed):
    """`programs.inputs`, with random bits in a third of the integers."""
    values, generator = programs.inputs(kernel, sizes, exact=True, seed=seed), np.random.default_rng(seed + 1)
    for data in values.values():
        if isinstance(data, np.ndarray) and data.dtype.kind in "iu":
            bits = generator.integers(0, 256, data.nbytes, np.uint8).view(data.dtype)
            np.copyto(data, bits, where=generator.random(data.size) < 1 / 3)
    return values
