"""Reads the range of an axis off a guard."""

from functools import reduce

from tilex.ir import build
from tilex.ir.ops import Compare, Expr
from tilex.ir.poly import Poly
from tilex.ir.types import INDEX
from tilex.rewrite import nest
from tilex.rewrite.nest import Axis, NestFacts, NotRewrittenError, free_axes


def axis_range(item: Axis, guard: Expr, facts: NestFacts) -> tuple[Expr, Expr]:
    """A start and a stop, free of axes, outside which the guard fails at every point."""
    starts: list[Expr] = []
    stops: list[Expr] = []
    ragged: list[Expr] = []
    for test in build.conjuncts(guard):
        if not (isinstance(test, Compare) and test.left.dtype is INDEX and test.op not in ("eq", "ne")):
            continue
        stride, rest = facts.slack(test).divide((item,))
        if any(map(free_axes, stride.atoms)) or item in free_axes(facts.expr(rest)):
            continue
        most = _largest(rest, facts)
        if facts.ranges.nonnegative(-stride - 1):
            stop = build.add(build.floordiv(facts.expr(most), facts.expr(-stride)), 1)
            others = tuple(sorted(free_axes(stop), key=lambda other: other.id))
            if not others:
                stops.append(stop)
            elif nest.is_static(others):
                ragged.append(nest.fold("max", others, build.TRUE, stop))
        elif (stride.constant or 0) > 0 and not any(map(free_axes, most.atoms)):
            starts.append(build.cdiv(facts.expr(-most), stride.offset))
    stops = stops or ([build.const(item.extent)] if item.extent else ragged[:1])
    if not stops:
        raise NotRewrittenError
    stop = reduce(build.minimum, [*stops, *([build.const(item.extent)] if item.extent else [])])
    return facts.simplify(reduce(build.maximum, starts, build.as_expr(0))), facts.simplify(stop)


def _largest(poly: Poly, facts: NestFacts) -> Poly:
    """With each axis that it is linear in at the end that makes it largest."""
    for atom in poly.atoms:
        stride, rest = poly.divide((atom,))
        if isinstance(atom, Axis) and not any(map(free_axes, stride.atoms)):
            if facts.ranges.nonnegative(-stride):
                poly = rest
            elif atom.extent and facts.ranges.nonnegative(stride):
                poly = rest + stride * (atom.extent - 1)
    return poly
