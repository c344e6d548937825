"""Reads an access as runs of evenly spaced elements along one axis, which is what a copy can move."""

from dataclasses import dataclass

from tilex.ir import build
from tilex.ir.facts import Facts
from tilex.ir.ops import Compare, Expr
from tilex.ir.poly import Poly
from tilex.ir.types import INDEX, Shape

#: The widest spacing, in elements, at which it pays to copy the elements in between too.
WIDEST_STEP = 4


@dataclass(frozen=True)
class Run:
    """The offsets `base + k * step`, where `guard` holds and `k` is at least each start and below each stop.

    All of these may vary along the other axes.
    """

    base: Expr
    step: Expr
    starts: tuple[Expr, ...]
    stops: tuple[Expr, ...]
    guard: Expr


def varies(value: Expr, axis: int) -> bool:
    return bool(value.shape) and value.shape[axis] > 1


def _line(poly: Poly, position: Expr, axis: int) -> tuple[Poly, Poly] | None:
    slope, rest = poly.divide((position,))
    return None if any(varies(atom, axis) for atom in (*slope.atoms, *rest.atoms)) else (slope, rest)


def run_along(axis: int, offset: Expr, mask: Expr, shape: Shape, facts: Facts) -> Run | None:
    position = build.iota(shape[axis], axis, len(shape))
    if not (line := _line(facts.poly(offset), position, axis)):
        return None
    starts, stops, guards = [], [], []
    for part in build.conjuncts(facts.simplify(facts.pointwise(mask))):
        if not varies(part, axis):
            guards.append(part)
            continue
        is_ordering = isinstance(part, Compare) and part.left.dtype is INDEX and part.op not in ("eq", "ne")
        bound = _line(facts.slack(part), position, axis) if isinstance(part, Compare) and is_ordering else None
        if not bound or not (slope := bound[0].constant):
            return None
        if slope > 0:
            starts.append(facts.simplify(build.cdiv(facts.expr(-bound[1]), slope)))
        else:
            stops.append(facts.simplify(build.add(build.floordiv(facts.expr(bound[1]), -slope), 1)))
    return Run(facts.expr(line[1]), facts.expr(line[0]), tuple(starts), tuple(stops), build.all_of(guards))


def least(limits: tuple[Expr, ...], extent: int, facts: Facts) -> Expr:
    """The smallest of the limits, kept within 0 to `extent`."""
    result: Expr = build.const(extent)
    for limit in limits:
        result = build.minimum(limit if facts.proves(build.ge(limit, 0)) else build.maximum(limit, 0), result)
    return facts.simplify(result)


def greatest(limits: tuple[Expr, ...], extent: int, facts: Facts) -> Expr:
    """The largest of the limits, kept within 0 to `extent`."""
    result: Expr = build.ZERO
    for limit in limits:
        result = build.maximum(limit, result)
    return facts.simplify(build.minimum(result, extent))
