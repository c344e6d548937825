"""Seeded random MSL kernels, made of the idioms that raising looks for and of near misses to them.

Sums are of small whole numbers, so every order of adding gives the same value and a right result matches exactly.
"""

import random

import numpy as np

SIZES = [{"rows": 2, "n": 301}, {"rows": 3, "n": 6}]
_COMBINE = {
    "add": ("{} + {}", "simd_sum", "0.0f"),
    "max": ("fmax({}, {})", "simd_max", "-INFINITY"),
    "min": ("fmin({}, {})", "simd_min", "INFINITY"),
    "pick": ("({1} > {0} ? {1} : {0})", "simd_max", "-INFINITY"),
}
_SYNC = "threadgroup_barrier(mem_flags::mem_threadgroup);"


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.threads = self.pick([32, 64, 64, 128])
        self.lines, self.shared, self.values = [], [], []
        self.buffers = {"x": "f32[rows, n]", "w": "f32[n]", "k": "i32[rows, n]"}

    def fresh(self, stem):
        return f"{stem}{len(self.lines)}_{len(self.shared)}_{len(self.buffers)}"

    def define(self, text):
        self.values.append(name := self.fresh("v"))
        self.lines.append(f"float {name} = {text};")
        return name

    def value(self):
        return f"small({self.pick(self.values[-3:])})"

    def scratch(self, size):
        self.shared.append(f"threadgroup float {(name := self.fresh('s'))}[{size}];")
        return name

    def output(self, kind):
        self.buffers[name := self.fresh("y")] = kind
        return name

    def element(self):
        forms = ["x[{0}]", "x[{0}] * w[{0}]", "fabs(x[{0}]) - w[{0}]", "(w[{0}] > 0.0f ? x[{0}] : 1.0f)"]
        forms += ["float(k[{0}] % 5)", "float(char(k[{0}]) >> 4)", "x[{0}] * float(({0}) & 3)", "w[n - 1 - ({0})]"]
        return self.pick(forms + [f"x[{{0}}] + {self.value()}"] * 2 if self.values else forms)

    def sweep(self, step):
        """Code that runs `step(i)` for each column, shared among the threads in one of the usual ways."""
        t, width = self.threads, self.pick([2, 4])
        copies = " ".join(step(f"i + {lane}") for lane in range(width))
        guarded = " ".join(f"if (i + {lane} < n) {{ {step(f'i + {lane}')} }}" for lane in range(width))
        wide = f"for (int i = tid * {width}; i"
        return self.pick(
            [
                f"for (int i = tid; i < n; i += {t}) {{ {step('i')} }}",
                f"for (int i = tid + 1; i < n; i += {self.pick([t, 2 * t])}) {{ {step('i')} }}",
                f"{wide} < n; i += {t * width}) {{ {guarded} }}",
                f"{wide} + {width} <= n; i += {t * width}) {{ {copies} }} "
                f"for (int i = n / {width} * {width} + tid + {self.pick([0, 0, 1])}; i < n; i += {t}) {{ {step('i')} }}",
                f"{wide} < n; i += {t * width}) {{ if (i + {width} <= n) {{ {copies} }} "
                f"else for (int j = i; j < n; ++j) {{ {step('j')} }} }}",
                f"for (int i = tid * 3; i < min(n, tid * 3 + 3); ++i) {{ {step('i')} }}",
                f"if (tid < n) {{ {step('tid')} }}",
            ]
        )

    def accumulate(self):
        combine, _, start = _COMBINE[self.pick(list(_COMBINE))]
        element, total = self.element(), self.define(self.pick([start, start, "2.0f", "x[0]"]))
        self.lines.append(self.sweep(lambda i: f"{total} = {combine.format(total, f'({element.format(i)})')};"))

    def recur(self):
        a, b, element = self.define("1.0f"), self.define("-3.0f"), self.element()
        self.lines.append(self.sweep(lambda i: f"{a} = small({a} * 2.0f - {b}); {b} = fmax({b}, {element.format(i)});"))

    def compute(self):
        a, b = self.value(), self.value()
        whole = f"(int({a}) * 37 + k[tid % n])"
        forms = [f"{a} * {b}", f"{a} < {b} ? {a} : {b} + 1.0f", f"float({whole} / 3 % 7)", f"float(({whole} >> 2) % 9)"]
        forms += [f"float(uchar({whole}))", f"float(short({whole} << 9) / 4096)", f"float(half({a} * 0.5f))"]
        self.define(self.pick([*forms, f"tid % 3 == 0 ? {a} : {b}", f"n > 9 ? {a} : float(lane)"]))

    def shuffle(self):
        combine, whole, _ = _COMBINE[self.pick(list(_COMBINE))]
        v, kind = self.define(self.value()), self.pick(["xor", "xor", "down", "whole", "prefix"])
        steps = self.pick([[16, 8, 4, 2, 1]] * 3 + [[1, 2, 4, 8, 16], [4, 2, 1], [16, 8, 8, 1], [16, 4, 1], [3, 1]])
        if kind in ("whole", "prefix"):
            self.lines.append(f"{v} = {whole if kind == 'whole' else 'simd_prefix_inclusive_sum'}({v});")
            return
        for step in steps:
            other = f"simd_shuffle_xor({v}, {step})" if kind == "xor" else f"simd_shuffle({v}, min(lane + {step}, 31))"
            self.lines.append(f"{{ float o = {other}; {v} = {combine.format(v, 'o')}; }}")
        if kind == "down":
            self.lines.append(f"{v} = simd_shuffle({v}, {self.pick([0, 0, 0, 1])});")

    def tree(self):
        combine, s = _COMBINE[self.pick(list(_COMBINE))][0], self.scratch(self.threads)
        self.lines.append(f"{s}[tid] = {self.value()}; {_SYNC}")
        step = f"{s}[tid] = {combine.format(f'{s}[tid]', f'{s}[tid + d]')};"
        halving = f"for (int d = {self.threads // 2}; d > {self.pick([0, 0, 0, 1])}; d /= 2) {{ if (tid < d)"
        doubling = f"for (int d = 1; d < {self.threads}; d *= 2) {{ if (tid % (2 * d) == 0)"
        self.lines.append(f"{self.pick([halving, doubling])} {step} {_SYNC} }}")
        self.define(f"{s}[{self.pick(['0', '0', '0', '1', 'tid'])}]")

    def two_stages(self):
        combine, whole, start = _COMBINE[self.pick(["add", "max", "min"])]
        groups, s, v = self.threads // 32, self.scratch(32), self.define(self.value())
        self.lines.append(f"{v} = {whole}({v}); if (lane == {self.pick([0, 31])}) {s}[tid / 32] = {v}; {_SYNC}")
        if self.pick([True, False]):
            self.define(f"{whole}(lane < {groups} ? {s}[lane] : {self.pick([start, start, '1.0f'])})")
        else:
            total = self.define(f"{s}[0]")
            step = combine.format(total, f"{s}[g]")
            self.lines.append(f"for (int g = {self.pick([1, 1, 0])}; g < {groups}; ++g) {total} = {step};")

    def exchange(self):
        t, s = self.threads, self.scratch(4 * self.threads + 8)
        places = ["tid", f"{t - 1} - tid", f"tid % 8 * {t // 8} + tid / 8", "tid ^ 5", f"(tid + 3) % {t}"]
        pad = self.pick(["{}", "({0}) + ({0}) / 8", "2 * ({}) + 1"])
        write, again, read = (f"{s}[{pad.format(self.pick(places))}]" for _ in range(3))
        self.lines.append(f"{write} = {self.value()}; {_SYNC}")
        if test := self.pick(["", "", "tid < 8", "tid % 2 == 1", "tid < n", "n > 9", "w[0] > 0.0f"]):
            self.lines.append(f"if ({test}) {again} = {self.value()}; {_SYNC}")
        if self.pick([True, False, False]):
            turn = f"float o = {read}; {_SYNC} {again} = small(o + w[r]); {_SYNC}"
            self.lines.append(f"for (int r = 0; r < n % 4; ++r) {{ {turn} }}")
        self.define(read)

    def write(self):
        kind, value = (
            self.pick(["thread", "first", "columns", "columns", "update", "atomic"]),
            self.pick(self.values[-2:]),
        )
        if kind == "thread":
            line = f"{self.output(f'f32[rows, {self.threads}]')}[row * {self.threads} + tid] = {value};"
        elif kind == "first":
            line = f"if (tid == {self.pick([0, 0, 5])}) {self.output('f32[rows]')}[row] = {value};"
        elif kind == "atomic":
            cell = f"(device atomic_int *){self.output('i32[4]')} + {self.pick(['0', 'tid % 4', '(k[0] & 3)'])}"
            line = f"atomic_fetch_add_explicit({cell}, int(small({value})), memory_order_relaxed);"
        else:
            y, element = self.output("f32[rows, n]"), self.element()
            sign = "=" if kind == "columns" else self.pick(["+=", "*="])
            line = self.sweep(lambda i: f"{y}[row * n + {i}] {sign} {element.format(i)} - small({value});")
            if kind == "update":
                line += " threadgroup_barrier(mem_flags::mem_device);"
                self.lines.append(line)
                self.define(f"{y}[row * n + {self.pick(['0', 'n - 1', 'tid % n'])}]")
                return
        self.lines.append(
            f"if ({self.pick(['n > 9', 'row != 1'])}) {{ {line} }}" if self.random.random() < 0.2 else line
        )


def program(seed):
    """The text of a kernel named `random_kernel`, and of its launch file."""
    writer = _Writer(seed)
    writer.accumulate()
    steps = [writer.accumulate, writer.recur, writer.compute, writer.shuffle, writer.tree, writer.two_stages]
    for _ in range(writer.random.randint(1, 3)):
        writer.pick([*steps, writer.exchange, writer.write])()
    writer.write()
    kinds = {name: "int" if kind[0] == "i" else "float" for name, kind in writer.buffers.items()}
    pointers = "".join(f"device {kind} *{name}, " for name, kind in kinds.items())
    lines = [*writer.shared, "const int row = block, tid = thread_id, lane = tid % 32;", "x += row * n; k += row * n;"]
    text = (
        "#include <metal_stdlib>\nusing namespace metal;\n"
        "inline float small(float v) { return trunc(fmin(fmax(v, -8.0f), 8.0f)); }\n"
        f"kernel void random_kernel({pointers}constant int &n, uint block [[threadgroup_position_in_grid]],\n"
        "        uint thread_id [[thread_index_in_threadgroup]]) {\n"
        + "".join(f"    {line}\n" for line in [*lines, *writer.lines])
        + "}\n"
    )
    buffers = ", ".join(f'{name} = "{kind}"' for name, kind in writer.buffers.items())
    table = f'grid = ["rows"]\nthreads = [{writer.threads}]\nbuffers = {{ {buffers} }}\n'
    return text, f'[random_kernel]\n{table}requires = ["n <= 100000", "rows <= 1000"]\n'


def inputs(kernel, sizes, seed):
    """Small whole numbers, so with many ties. The last row of `x` has infinities and NaNs too."""
    rng, values = np.random.default_rng(seed), dict(sizes)
    for name, buffer in kernel.buffers.items():
        if name[0] in "xwky":
            shape = [sizes.get(getattr(extent, "key", None)) or extent.value for extent in buffer.shape]
            is_float = buffer.dtype.is_float
            values[name] = rng.integers(*((-8, 9) if is_float else (-9999, 9999)), shape).astype(
                "f4" if is_float else "i4"
            )
    last = values["x"][-1]
    last[rng.integers(0, last.size, 3)] = rng.choice([np.nan, np.nan, np.inf, -np.inf], 3)
    return values
