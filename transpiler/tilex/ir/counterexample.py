"""Looks for integers that keep some inequalities and strain another. No proof need be sought of one that they break.

Each atom of the goal starts far out the way that hurts it. Then broken inequalities are mended, one atom at a time.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from tilex.ir.ops import Expr
from tilex.ir.poly import Poly, order

Interval = tuple[float, float]
Point = dict[Expr, int]
UNBOUNDED: Interval = (-math.inf, math.inf)
#: A polynomial whose atoms are numbered.
_Terms = list[tuple[int, tuple[int, ...]]]
#: How far an atom is pushed, in turn. Modest sizes leave room for each other under a cap on their product.
_REACHES = (1 << 64, 1 << 7)
_MENDS_A_FACT = 3


def times(a: Interval, b: Interval) -> Interval:
    if a[0] > 0 and b[0] > 0:
        return a[0] * b[0], a[1] * b[1]
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def is_negative_at(poly: Poly, point: Point) -> bool:
    total = 0
    for monomial, term in poly.terms.items():
        for atom in monomial:
            term *= point[atom]
        total += term
    return total < 0


def hard_points(
    goal: Poly, facts: Sequence[Poly], intervals: Mapping[Expr, Interval], divisors: Mapping[Expr, int]
) -> Iterator[Point]:
    """Points where no fact is negative, with each atom in its interval and divisible. `goal` is low at them."""
    atoms = sorted(dict.fromkeys(atom for poly in (goal, *facts) for atom in poly.atoms), key=order)
    numbers = {atom: k for k, atom in enumerate(atoms)}
    strained, *kept = (
        [(c, tuple([numbers[atom] for atom in monomial])) for monomial, c in poly.terms.items()]
        for poly in (goal, *facts)
    )
    space = _Space(kept, [intervals.get(atom, UNBOUNDED) for atom in atoms], [divisors.get(a, 1) for a in atoms])
    for reach in _REACHES:
        if (values := space.mended(_harmful_ways(strained), reach)) is not None:
            yield dict(zip(atoms, values, strict=True))


def _harmful_ways(goal: _Terms) -> dict[int, int]:
    """1 for each atom that lowers the goal as it grows, and -1 for the rest of its atoms."""
    ways: dict[int, int] = {}
    for c, factors in sorted(goal, key=lambda term: -len(term[1])):
        for k in factors:
            ways.setdefault(k, -1 if c > 0 else 1)
    return ways


def _value(terms: _Terms, values: list[int]) -> int:
    total = 0
    for term, factors in terms:
        for k in factors:
            term *= values[k]
        total += term
    return total


class _Space:
    def __init__(self, facts: list[_Terms], intervals: list[Interval], steps: list[int]) -> None:
        self._facts, self._intervals, self._steps = facts, intervals, steps
        self._uses: list[dict[int, None]] = [{} for _ in intervals]
        for number, terms in enumerate(facts):
            for _, factors in terms:
                for k in factors:
                    self._uses[k][number] = None

    def mended(self, ways: dict[int, int], reach: int) -> list[int] | None:
        """Values that keep every fact, found from a start at which each atom is `reach` along its way."""
        values = [self._allowed(k, ways.get(k, 0) * reach, 1) for k in range(len(self._steps))]
        moves, pending = dict.fromkeys(ways, 0), dict.fromkeys(range(len(self._facts)))
        for _ in range(_MENDS_A_FACT * len(self._facts) + 1):
            while pending and (lack := -_value(self._facts[number := next(iter(pending))], values)) <= 0:
                del pending[number]
            if not pending:
                is_inside = all(low <= x <= high for x, (low, high) in zip(values, self._intervals, strict=True))
                return values if is_inside else None
            options = []
            for k, slope in self._slopes(self._facts[number], values).items():
                way = 1 if slope > 0 else -1
                if slope and (value := self._allowed(k, values[k] - way * (-lack // abs(slope)), way)) != values[k]:
                    turns = (moves.get(k, 0) + 1) * (ways.get(k, way) != way)
                    options.append((turns, (value - values[k]) * slope < lack, k, value, way))
            if not options:
                return None
            turns, _, k, value, way = min(options)
            values[k] = value
            ways, moves[k] = ways | {k: way}, turns + 1
            pending |= self._uses[k]
        return None

    @staticmethod
    def _slopes(terms: _Terms, values: list[int]) -> dict[int, int]:
        slopes: dict[int, int] = {}
        for c, factors in terms:
            for place, k in enumerate(factors):
                others = (values[j] for j in (*factors[:place], *factors[place + 1 :]))
                slopes[k] = slopes.get(k, 0) + c * math.prod(others)
        return slopes

    def _allowed(self, k: int, wanted: int, way: int) -> int:
        """The multiple of an atom's divisor that is next along `way`, or else the nearest in its interval."""
        (low, high), step = self._intervals[k], self._steps[k]
        value = wanted + way * (-way * wanted % step)
        return -(-int(low) // step) * step if value < low else int(high) // step * step if value > high else value
