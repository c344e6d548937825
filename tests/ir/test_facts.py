"""Everything that the address normaliser says must be true at every point."""

import itertools
import random

import numpy as np
import pytest

import programs
from tilex.ir import build
from tilex.ir.evaluate import static_value
from tilex.ir.facts import Facts
from tilex.ir.poly import Poly
from tilex.ir.types import I32, INDEX

N, M, LANE = build.symbol("n"), build.symbol("m"), build.iota(16)
CLAUSES = [build.eq(build.mod(N, 4), 0), build.le(M, N), build.ge(build.mul(N, M), 1), build.lt(LANE, N)]


def index(choose, depth):
    if depth == 0:
        return choose.choice([N, M, LANE, LANE, build.const(choose.randint(-5, 9))])
    a, b, size = index(choose, depth - 1), index(choose, choose.randrange(depth)), choose.choice([2, 3, 4, 8])
    op = choose.choice(
        ["add", "add", "sub", "mul", "min", "max", "floordiv", "mod", "cdiv", "div", "rem", "and", "shr"]
    )
    if op in ("add", "sub", "min", "max"):
        return build.binary(op, build.mul(a, choose.choice([1, size])), b)
    return build.binary(op, a, choose.choice([build.const(size - (op == "and")), *[M] * (op not in ("and", "shr"))]))


@pytest.mark.parametrize("seed", range(12))
def test_simplifying_changes_no_value(seed):
    choose = random.Random(seed)
    given = build.all_of([build.ge(N, 0), build.ge(M, 1), *choose.sample(CLAUSES, 2)])
    facts, compared = Facts().assuming(given), 0
    for _ in range(25):
        value = index(choose, 3)
        test = build.compare(choose.choice(["lt", "ge", "eq", "ne"]), value, index(choose, 1))
        pairs = [(expr, facts.simplify(expr)) for expr in (value, test)]
        for n, m in itertools.product((0, 4, 7, 12), (1, 3, 4)):
            known = {N: np.asarray(n), M: np.asarray(m)}
            holds = np.broadcast_to(static_value(given, known), 16)
            for before, after in pairs:
                same = np.broadcast_to(static_value(before, known) == static_value(after, known), 16)
                assert same[holds].all(), (before, after, n, m)
                compared += holds.sum()
    assert compared


@pytest.mark.parametrize("seed", range(6))
def test_what_holds_of_some_lanes_is_not_applied_to_the_lanes_that_they_read(seed):
    choose, given = random.Random(seed), build.lt(LANE, 5)
    facts = Facts().assuming(build.all_of([build.ge(N, 0), build.ge(M, 1), given]))
    for _ in range(20):
        tile = build.select(build.lt(LANE, choose.randint(4, 7)), index(choose, 1), build.add(LANE, index(choose, 1)))
        moved = [build.reduce(op, tile, 0) for op in ("min", "max", "add")] + [build.take(tile, [build.sub(15, LANE)])]
        value = build.add(choose.choice(moved), LANE)
        for expr in (value, build.lt(value, index(choose, 1))):
            known = {N: np.asarray(choose.randint(0, 12)), M: np.asarray(choose.randint(1, 4))}
            before, after = (np.broadcast_to(static_value(e, known), 16) for e in (expr, facts.simplify(expr)))
            assert (before == after)[:5].all(), expr


def test_a_mask_on_loaded_values_does_not_bound_those_of_other_lanes():
    loaded = build.var(I32, (16,))
    facts = Facts().assuming(build.lt(build.cast(loaded, INDEX), 8))
    own, others = (build.lt(build.cast(x, INDEX), 8) for x in (loaded, build.take(loaded, [build.sub(15, LANE)])))
    assert (facts.proves(own), facts.proves(others)) == (True, False)


def test_digits_recombine_and_bounds_lose_their_low_digit():
    facts, row, column = Facts(), build.iota(8, 0, 2), build.iota(8, 1, 2)
    assert facts.simplify(build.add(build.mul(build.floordiv(LANE, 4), 4), build.mod(LANE, 4))) == LANE
    test = facts.simplify(build.lt(build.add(build.mul(row, 8), column), build.mul(M, 8)))
    assert build.conjuncts(test) == [build.lt(row, M)]


def test_a_multiple_stops_short_of_its_interval_s_end():
    ranges, step = Facts().ranges, Poly.of(N)
    ranges.define(N, (1, 255), [], 64)
    assert [ranges.nonnegative(goal) for goal in (step - 64, step - 65, -step + 192, -step + 191)] == [True, False] * 2


def test_a_loaded_index_or_a_constant_has_the_range_of_both():
    kernel = programs.kernel("""
@kernel(grid=n, values={ids: [0, rows]}, requires=[rows <= 50])
def pick(ids: i32[n], y: Out[i32[n]], table: f32[rows]):
    row = i32(-2)
    if block(0) > 3:
        row = ids[block(0)]
    y[block(0)] = row
""")
    assert Facts(kernel).bounds(build.cast(kernel.body[-1].value, INDEX)) == (-2, 49)
