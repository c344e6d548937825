"""Random nests of branches, loops and jumps must do in lock step what each thread does alone."""

import random

import numpy as np
import pytest

import metal
from tilex.ir.ops import For

THREADS, FUNCTIONS = 32, 12


class Writer:
    """Writes the body of a function. `u` and `n` are the same in every thread; `t`, `p` and `q` are not."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0

    def pick(self, *options):
        return self.random.choice(options)

    def atom(self, counters):
        return self.pick("p", "q", "u", "u", "t", "n", "v[1]", str(self.random.randrange(7)), *counters, *counters)

    def value(self, counters):
        a, b = self.atom(counters), self.atom(counters)
        return self.pick(a, f"({a} + {b})", f"({a} ^ {b})", f"({a} * 3 - {b})", f"v[{a} & 3]", f"in[{a} & 31]", "*r")

    def test(self, counters):
        simple = self.pick(f"({self.value(counters)} & 3) < 2", f"{self.atom(counters)} < {self.atom(counters)}")
        return simple if self.random.random() < 0.8 else f"({simple} {self.pick('&&', '||')} {self.test(counters)})"

    def block(self, depth, counters, in_loop):
        return " ".join(self.statement(depth, counters, in_loop) for _ in range(self.random.randint(1, 3)))

    def loop(self, depth, counters):
        self.names += 1
        i = f"i{self.names}"
        body = self.block(depth - 1, [*counters, i], True)
        first, limit = self.pick("0", "0", "(t & 3)", "(u & 1)"), self.pick("3", "n", "n", "(t & 7)", "(u & 3)")
        return self.pick(
            f"for (int {i} = {first}; {i} < {limit}; {i} += {self.pick(1, 2)}) {{ {body} }}",
            f"for (int {i} = {first}; {i} <= {limit} && {self.test(counters)}; ++{i}, ++u) {{ {body} }}",
            f"for (int {i} = {limit}; {i} > {first}; --{i}) {{ {body} }}",
            f"{{ int {i} = {first}; for (; {i} < {limit}; ++{i}) {{ {body} }} q += {i}; }}",
            f"{{ int {i} = {first}; while ({i}++ < {limit}) {{ {body} }} p += {i}; }}",
            f"{{ int {i} = {first}; do {{ {body} }} while (++{i} < {limit}); }}",
            f"for (int {i} = {limit}; {i}; {i} >>= 1) {{ {body} }}",
        )

    def statement(self, depth, counters, in_loop):
        kind = self.random.random()
        if depth and kind < 0.25:
            return self.loop(depth, counters)
        if depth and kind < 0.45:
            arms = [self.block(depth - 1, counters, in_loop) for _ in range(2)]
            return self.pick(
                f"if ({self.test(counters)}) {{ {arms[0]} }}",
                f"if ({self.test(counters)}) {{ {arms[0]} }} else {{ {arms[1]} }}",
                f"switch ({self.value(counters)} & 3) {{ case 0: {arms[0]} case 1: ++q; break; case 2: {arms[1]} }}",
            )
        if kind < 0.62:
            jumps = ("break", "continue") * 2 * in_loop
            return f"if ({self.test(counters)}) {self.pick('return p + 7 * q + u + *r', *jumps)};"
        target = self.pick("p", "q", "u", f"v[{self.atom(counters)} & 3]", "*log")
        return self.pick(
            *[f"{target} = ({target} * 3 + {self.value(counters)}) & 1023;"] * 3,
            f"{target} += {self.pick(1, 2, 'n')};",
            self.pick("r += 1;", "r = in + (t & 3);", "r = other;"),
        )


def check(seed):
    functions = "".join(
        f"int f{k}(device const int *in, device const int *other, device int *log, int t, int n) {{\n"
        f"    int p = in[t], q = 1, u = 2, v[4] = {{1, 2, 3, 4}}; device const int *r = in;\n"
        f"    {Writer(seed * FUNCTIONS + k).block(3, [], False)}\n"
        "    return p + 3 * q + 5 * u + v[0] + v[1] + v[2] + v[3] + *r;\n}\n"
        for k in range(FUNCTIONS)
    )
    calls = "".join(
        f"    out[{k * THREADS} + t] = f{k}(in, other, log + {k * THREADS} + t, t, n);\n" for k in range(FUNCTIONS)
    )
    text = (
        f"{functions}kernel void k(device const int *in, device const int *other, device int *out, device int *log,\n"
        f"        constant int &n, uint t [[thread_position_in_grid]]) {{\n{calls}}}\n"
    )
    data, zeros = (
        np.random.default_rng(seed).integers(0, 20, (2, 2048), np.int32),
        np.zeros((FUNCTIONS, THREADS), np.int32),
    )
    values = {"in": data[0], "other": data[1], "out": zeros, "log": zeros.copy(), "n": (4, 0, 5)[seed % 3]}
    ours, emulated = metal.both(text, values, [THREADS])
    for k, function in enumerate(functions.split("\n}\n")[:-1]):
        assert all(np.array_equal(ours[name][k], emulated[name][k]) for name in ("out", "log")), function


@pytest.mark.parametrize("seed", range(3))
def test_random_control_flow(seed):
    check(seed)


@pytest.mark.parametrize(
    ("first", "update"),
    [
        ("0", "stage ^= 1;"),
        ("t % 3", "if (++stage == 3) { stage = 0; at += 5; }"),
        ("t % 2", "stage = stage + 2 < 8 ? stage + 2 : stage % 2; at = stage < 2 ? at + 4 : at + 1;"),
        ("t % 2", "stage = stage % 2; at += stage < 2 ? 3 : 0;"),
    ],
)
def test_cycling_integers_get_closed_forms(first, update):
    text = f"""kernel void k(device int *out, constant int &n, uint t [[thread_index_in_threadgroup]]) {{
        short stage = {first}; int at = n;
        for (int i = 0; i < n; ++i) {{ out[i * 32 + t] = at * 10 + stage; {update} }}
        out[n * 32 + t] = at * 10 + stage;
    }}"""
    values = {"out": np.zeros((12, 32), np.int32), "n": 11}
    ours, emulated = metal.both(text, values, [32])
    np.testing.assert_array_equal(ours["out"], emulated["out"])
    assert [stmt.carried for stmt in metal.lifted(text).body if isinstance(stmt, For)] == [()]


#: Each gives the sum of `step`, over its trips, for a thread `t` and an argument `n`.
COUNTED = [
    "for (uint k = n + t; k != 0; k--) STEP;",
    "for (int k = -3; k != n; ++k) STEP;",
    "for (int k = t; n + 40 != k; k++) STEP;",
    "uint k = t / 4 + n + 1; do STEP; while (--k != 0);",
    "int k = t; do { STEP; k += 8; } while (k < n);",
    "int k = 0; do { STEP; if (sum > 90) break; } while (++k <= n);",
    "int k = n; do { if (k == t) continue; STEP; } while ((k -= 2) > 3);",
]


def counting_kernel(loops):
    steps = "".join(
        f"{{ int sum = 0; device const int *p = in; {loop} out[{k} * 32 + t] = sum * 64 + int(p - in); }}\n"
        for k, loop in enumerate(loops)
    )
    return f"""#define STEP sum += *p++ * k
    kernel void k(device const int *in, device int *out, constant int &n, uint t [[thread_index_in_threadgroup]]) {{
    {steps} }}"""


@pytest.mark.parametrize("n", [0, 13])
def test_loops_that_test_last_or_for_inequality_are_counted(n):
    values = {"in": np.arange(64, dtype=np.int32) % 7, "out": np.zeros((len(COUNTED), 32), np.int32), "n": n}
    ours, emulated = metal.both(counting_kernel(COUNTED), values, [32])
    np.testing.assert_array_equal(ours["out"], emulated["out"])
    assert sum(isinstance(stmt, For) for stmt in metal.lifted(counting_kernel(COUNTED)).body) == len(COUNTED)


@pytest.mark.parametrize(("loop", "n"), [(COUNTED[1], -4), ("uint k = n; do STEP; while (--k != 0);", 0)])
def test_a_counter_that_starts_past_its_limit_is_reported(loop, n):
    values = {"in": np.ones(64, np.int32), "out": np.zeros(32, np.int32), "n": n}
    kernel = metal.lifted(counting_kernel([loop]), metal.launch_for(values, [32]))
    with pytest.raises(AssertionError, match="the counter k must not wrap around"):
        metal.interpreted(kernel, values)
