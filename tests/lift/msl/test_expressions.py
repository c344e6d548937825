"""Random integer expressions, dense in what a parser that knows no names can misread."""

import random

import numpy as np
import pytest

import metal

THREADS, COUNT = 32, 150
TYPES = ("int", "uint", "long", "short", "uchar", "unsigned", "size_t", "int16_t", "Word", "T")
OPERATORS = (*"+-*&|^<>", "<=", ">=", "==", "!=", "&&", "||", *"<>+-*&")
PRELUDE = """
typedef ushort Word;
template <int N> int plus(int v) { return v + N; }
template <typename U, bool B> struct Pick { static constexpr constant int value = B ? sizeof(U) : 3; };
template <int N> constexpr constant int twice = 2 * N;
"""


def expression(draw, depth):
    if not depth:
        return draw.choice(
            ["a", "b", "plus", "(a)", "N", "7", "3u", "p[1]", "*p", "v.y", "(b)", "twice<N>", "sizeof(a)"]
        )
    x, y, z = (expression(draw, draw.choice([0, depth - 1, depth - 1])) for _ in range(3))
    kind, op = draw.choice(TYPES), draw.choice(OPERATORS)
    return draw.choice(
        [
            *[f"{x} {op} {y}"] * 3,
            *[f"({x}) {op} ({y})", f"({x} {op} {y})", f"({kind}({x}) {op} {y})", f"({kind}) {x}", f"({kind})({x})"],
            *[f"{kind}({x})", f"static_cast<{kind}>({x})", f"- {x}", f"~{x}", f"!{x}", f"({x} ? {y} : {z})"],
            *[f"(long({x}) >> 2)", f"(uint({x}) / 3)", f"::plus<(N > 2)>({x})", f"max(int({x} < {y}), int({z} > {x}))"],
            f"Pick<{kind}, N < 4>::value {op} {x}",
            f"vec<{kind}, 2>({kind}({x}), {kind}({y})).y",
        ]
    )


def check(seed):
    draw = random.Random(seed)
    cases = [expression(draw, 3) for _ in range(COUNT)]
    stores = "".join(f"    out[{k * THREADS} + t] = {case};\n" for k, case in enumerate(cases))
    text = (
        f"{PRELUDE}template <typename T, int N> void run(device const int *p, device long *out, uint t) {{\n"
        f"    int a = p[t], plus = t % 5; short b = p[t ^ 1]; int2 v(a, 2);\n{stores}}}\n"
        "kernel void k(device const int *p, device long *out, uint t [[thread_position_in_grid]]) {\n"
        "    run<char, 3>(p, out, t);\n}\n"
    )
    values = {"p": np.random.default_rng(seed).integers(-9, 9, THREADS, np.int32)}
    ours, emulated = metal.both(text, values | {"out": np.zeros((COUNT, THREADS), np.int64)}, [THREADS])
    assert [case for k, case in enumerate(cases) if not np.array_equal(ours["out"][k], emulated["out"][k])] == []


@pytest.mark.parametrize("seed", range(2))
def test_random_expressions(seed):
    check(seed)
