"""Looks for integers that keep some inequalities and break another. Where there are any, no proof need be sought.

It is one greedy pass, outermost atom first, that pushes each atom the way that hurts the goal.
"""

import math
from collections.abc import Mapping, Sequence

from tilex.ir.ops import Expr
from tilex.ir.poly import LAUNCH, Poly, level, order

Interval = tuple[float, float]
UNBOUNDED: Interval = (-math.inf, math.inf)
#: A polynomial whose atoms are numbered.
_Terms = list[tuple[int, tuple[int, ...]]]
#: How far a size is pushed up, in turn. Modest sizes leave room for each other under a cap on their product.
_REACHES = (1 << 40, 1 << 7)


def times(a: Interval, b: Interval) -> Interval:
    if a[0] > 0 and b[0] > 0:
        return a[0] * b[0], a[1] * b[1]
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def has_counterexample(
    goal: Poly, facts: Sequence[Poly], intervals: Mapping[Expr, Interval], divisors: Mapping[Expr, int]
) -> bool:
    """True only if `goal` is negative at a point where no fact is, with each atom in its interval and divisible."""
    atoms = sorted(dict.fromkeys(atom for poly in (goal, *facts) for atom in poly.atoms), key=order)
    numbers = {atom.digest: k for k, atom in enumerate(atoms)}
    wanted = [
        [(c, tuple([numbers[atom.digest] for atom in monomial])) for monomial, c in poly.terms.items()]
        for poly in (-goal - 1, *facts)
    ]
    uses: list[list[_Terms]] = [[] for _ in atoms]
    for terms in wanted:
        for k in {k for _, factors in terms for k in factors}:
            uses[k].append(terms)
    upward = _directions(wanted[0], uses)
    for reach in _REACHES:
        box = [intervals.get(atom, UNBOUNDED) for atom in atoms]
        for k, atom in enumerate(atoms):
            is_size = not atom.operands and level((atom,)) == LAUNCH
            room = _room(k, uses[k], box)
            value = _pushed(room, upward.get(k, is_size), divisors.get(atom, 1), reach if is_size else _REACHES[0])
            if value is None:
                break
            box[k] = value, value
        else:
            if all(sum(c * math.prod([box[k][0] for k in factors]) for c, factors in terms) >= 0 for terms in wanted):
                return True
    return False


def _directions(first: _Terms, uses: list[list[_Terms]]) -> dict[int, bool]:
    """Whether to push each atom up: to raise `first`, or else to loosen a bound on an atom that is pushed."""
    upward: dict[int, bool] = {}
    for c, factors in sorted(first, key=lambda term: -len(term[1])):
        for k in factors:
            upward.setdefault(k, c > 0)
    for k in reversed(range(len(uses))):
        for terms in uses[k] if k in upward else ():
            if any(k in factors and (c < 0) == upward[k] for c, factors in terms):
                upward |= {j: c > 0 for c, factors in terms for j in factors if j < k and j not in upward}
    return upward


def _room(atom: int, inequalities: list[_Terms], box: list[Interval]) -> Interval:
    """Roughly, the values of one atom for which the others can still keep each inequality."""
    low, high = box[atom]
    for terms in inequalities:
        slope: float = 0
        rest: float = 0
        for c, factors in terms:
            others: Interval = 1, 1
            for k in factors:
                others = others if k == atom else times(others, box[k])
            if atom in factors:
                slope += c * others[c > 0]
            else:
                rest += c * others[c > 0]
        if slope and abs(slope) < math.inf and abs(rest) < math.inf:
            low, high = (max(low, -(rest // slope)), high) if slope > 0 else (low, min(high, rest // -slope))
    return low, high


def _pushed(room: Interval, upward: bool, step: int, reach: int) -> int | None:
    low, high = room
    if upward:
        value = int(min(high, max(low + step - 1, reach))) // step * step
    else:
        value = -(-int(max(low, min(high - step + 1, -reach))) // step) * step
    return value if low <= value <= high else None
