"""Reads an access as a strided view, and a mask as a box."""

from dataclasses import dataclass

from tilex.ir import build
from tilex.ir.elements import iotas
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer
from tilex.ir.ops import Access, Compare, Expr, Iota
from tilex.ir.poly import Poly
from tilex.ir.types import INDEX, Shape


@dataclass(frozen=True)
class Affine:
    """`base + sum(steps[k] * coordinate k)`, with scalars for the base and the steps."""

    base: Expr
    steps: tuple[Expr, ...]


@dataclass(frozen=True)
class Box:
    """The elements where `guard` and `rest` hold, and `starts[k] <= coordinate k < stops[k]`.

    The guard and the limits are scalars. A limit may lie outside the tile.
    """

    guard: Expr
    starts: tuple[Expr, ...]
    stops: tuple[Expr, ...]
    rest: Expr


def has_tile(monomial: tuple[Expr, ...]) -> bool:
    return any(atom.shape for atom in monomial)


def affine(index: Expr, shape: Shape, facts: Facts) -> Affine | None:
    """An index of an access of `shape`, if it is affine in the coordinates."""
    rest = facts.poly(index)
    steps = []
    for coordinate in iotas(shape):
        step, rest = rest.divide((coordinate,)) if isinstance(coordinate, Iota) else (Poly(0), rest)
        steps.append(step)
    if any(has_tile(monomial) for poly in (rest, *steps) for monomial in poly.terms):
        return None
    return Affine(facts.expr(rest), tuple(map(facts.expr, steps)))


def flat_offset(access: Access, buffer: Buffer, facts: Facts) -> Expr:
    """The access's offset in the buffer's elements, in normal form."""
    strides = (build.ONE,) if access.flat else buffer.element_strides
    terms = (build.mul(index, stride) for index, stride in zip(access.index, strides, strict=True))
    return facts.expr(facts.poly(build.total(terms)))


def scalar_and_tile_parts(index: Expr, facts: Facts) -> tuple[Expr, Expr]:
    """Two addends of an index: what all its elements share, and the rest."""
    varying, shared = facts.poly(index).partition(has_tile)
    return facts.expr(shared), facts.expr(varying)


def box(mask: Expr, shape: Shape, facts: Facts) -> Box:
    starts: list[Expr] = [build.ZERO] * len(shape)
    stops: list[Expr] = [build.const(extent) for extent in shape]
    guards, others = [], []
    for part in build.conjuncts(facts.simplify(facts.pointwise(mask))):
        bound = _bound(part, facts)
        if not part.shape:
            guards.append(part)
        elif bound is None:
            others.append(part)
        else:
            axis, step, rest = bound
            if step > 0:
                limit = build.cdiv(build.unary("neg", rest), step)
                starts[axis] = limit if starts[axis] == build.ZERO else build.maximum(starts[axis], limit)
            else:
                limit = build.add(build.floordiv(rest, -step), 1)
                stops[axis] = limit if stops[axis] == build.const(shape[axis]) else build.minimum(stops[axis], limit)
    tidy = facts.simplify
    return Box(build.all_of(guards), tuple(map(tidy, starts)), tuple(map(tidy, stops)), build.all_of(others))


def _bound(test: Expr, facts: Facts) -> tuple[int, int, Expr] | None:
    """An axis, `c` and a scalar `r`, if the test is `c * coordinate + r >= 0`."""
    if not (isinstance(test, Compare) and test.left.dtype is INDEX and test.op not in ("eq", "ne")):
        return None
    varying, shared = facts.slack(test).partition(has_tile)
    match list(varying.terms.items()):
        case [((Iota(axis),), step)]:
            return axis, step, facts.expr(shared)
    return None
