"""Inverts a store's addresses: given a place in a buffer, which element of the tile went there."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilex.ir import build
from tilex.ir.elements import Coords, Indexer, flatten, iotas
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, Expr, Iota
from tilex.ir.poly import Poly
from tilex.ir.types import Shape


@dataclass(frozen=True)
class _Digit:
    """`coordinate // weight % extent` on one axis, and how far a step in it moves."""

    axis: int
    weight: int
    extent: int
    stride: Poly


@dataclass(frozen=True)
class Layout:
    """The largest stride comes first. Each passes all that the later digits of a stored element can add."""

    shape: Shape
    base: Poly
    digits: tuple[_Digit, ...]

    def inverse(self, offset: Expr, facts: Facts) -> tuple[Expr, Coords]:
        """Whether some element of the tile lies at `offset`, its mask aside, and its coordinates."""
        rest = facts.expr(facts.poly(offset) - self.base)
        tests, coords = [build.ge(rest, 0)], [build.as_expr(0)] * len(self.shape)
        for digit in self.digits:
            stride = build.maximum(facts.expr(digit.stride), 1)
            value, rest = (facts.simplify(build.binary(op, rest, stride)) for op in ("floordiv", "mod"))
            tests.append(build.lt(value, digit.extent))
            coords[digit.axis] = build.add(coords[digit.axis], build.mul(value, digit.weight))
        tests += [build.eq(rest, 0), *map(build.lt, coords, self.shape)]
        return facts.simplify(build.all_of(tests)), tuple(map(facts.simplify, coords))


def _span(atom: Expr) -> tuple[Iota, int, float] | None:
    """`i`, `low` and `high`, if the atom is `i % high // low`."""
    match atom:
        case Iota():
            return atom, 1, math.inf
        case Binary("floordiv" | "mod" as op, left, right) if (n := build.int_of(right)) and (inner := _span(left)):
            if inner[2] == math.inf:
                return (inner[0], inner[1] * n, math.inf) if op == "floordiv" else (inner[0], inner[1], inner[1] * n)
    return None


def layout_of(offset: Poly, shape: Shape, facts: Facts) -> Layout | None:
    """`facts` hold of the elements that are stored."""
    varying, base = offset.partition(lambda monomial: any(atom.shape for atom in monomial))
    spans: dict[int, list[tuple[int, float, Poly]]] = {axis: [] for axis, n in enumerate(shape) if n > 1}
    for (atom, *others), c in varying.terms.items():
        span = _span(atom)
        if span is None or any(other.shape for other in others):
            return None
        spans[span[0].axis].append((span[1], span[2], Poly({tuple(others): c})))
    digits = []
    for axis, terms in spans.items():
        cuts = sorted({1, *(int(cut) for low, high, _ in terms for cut in (low, high) if cut < shape[axis])})
        for weight, following in zip(cuts, [*cuts[1:], None], strict=True):
            stride = sum((step * (weight // low) for low, high, step in terms if low <= weight < high), Poly(0))
            if following and following % weight:
                return None
            digits.append(_Digit(axis, weight, (following or shape[axis] + weight - 1) // weight, stride))
    reach, ordered = Poly(0), []
    digits.sort(key=lambda digit: facts.ranges.bounds(digit.stride))
    while digits:
        fitting = (
            digit for digit in digits if facts.ranges.nonnegative(facts.poly(facts.expr(digit.stride)) - reach - 1)
        )
        if (digit := next(fitting, None)) is None:
            return None
        value = build.mod(build.floordiv(iotas(shape)[digit.axis], digit.weight), digit.extent)
        reach += facts.poly(build.mul(value, facts.expr(digit.stride)))
        digits.remove(digit)
        ordered.append(digit)
    return Layout(shape, base, tuple(reversed(ordered)))


class Reindexer(Indexer):
    """Simplifies coordinates as it goes, so that layouts which undo each other leave nothing behind."""

    def __init__(self, facts: Facts, shape: Shape) -> None:
        super().__init__()
        self._facts, self._shape = facts, shape

    def element(self, tile: Expr, coords: Coords) -> Expr:
        if not tile.shape or (len(tile.shape) == len(self._shape) and self._is_same(tile, coords)):
            return tile
        return self.at(tile, coords)

    def _is_same(self, tile: Expr, coords: Coords) -> bool:
        own = iotas(self._shape)
        return all(n == 1 or (n == self._shape[k] and coords[k] == own[k]) for k, n in enumerate(tile.shape))

    def opaque(self, tile: Expr, coords: Coords) -> Expr:
        facts, coords = self._facts, tuple(map(self._facts.simplify, coords))
        in_order, is_whole = flatten(iotas(self._shape), self._shape), math.prod(tile.shape) == math.prod(self._shape)
        if is_whole and math.prod(tile.shape) > 1 and facts.poly(flatten(coords, tile.shape)) == facts.poly(in_order):
            return build.reshape(tile, self._shape)
        return build.take(tile, coords)
