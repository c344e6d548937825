"""How large a polynomial may be, which decides whether a machine integer holds it."""

from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, Expr, Select
from tilex.ir.poly import LAUNCH, Poly, level
from tilex.ir.ranges import Ranges

_MAX_SPLITS = 4
#: The cap on a size or a span: a tile's width short of 2**31, so that a ragged last step fits 32 bits too.
SIZE_CAP = 2**31 - 2**22


def largest(poly: Poly, ranges: Ranges) -> Poly | None:
    """An upper bound in the launch's sizes alone."""
    while (atom := next(iter(poly.atoms), None)) is not None and level((atom,)) > LAUNCH:
        factor, rest = poly.divide((atom,))
        sign = 1 if ranges.nonnegative(factor) else -1 if ranges.nonnegative(-factor) else 0
        linear = [fact.linear_in(atom) for fact in ranges.definitions.get(atom, ())]
        ends = [parts[1] * sign for parts in linear if parts and parts[0] == -sign]
        number = ranges.bounds(Poly.of(atom))[sign > 0]
        if not sign or atom in factor.atoms or not (ends or abs(number) <= SIZE_CAP):
            return None
        poly = factor * (ends[0] if ends else int(number)) + rest
    return poly


def passing(poly: Poly, limit: int, facts: Facts, splits: int = _MAX_SPLITS) -> list[Poly]:
    """Values that may pass `limit`. If none of them does, `poly` does not."""
    if facts.ranges.nonnegative(-poly + limit):
        return []
    if (most := largest(poly, facts.ranges)) is not None and facts.ranges.nonnegative(-most + limit):
        return []
    for atom in poly.atoms if splits else ():
        if (linear := poly.linear_in(atom)) and (ends := _ends(atom, linear[0], facts, most is not None)):
            return [found for end in ends for found in passing(end * linear[0] + linear[1], limit, facts, splits - 1)]
    return [poly]


def _ends(atom: Expr, factor: int, facts: Facts, is_bounded: bool) -> list[Poly]:
    """Two values that an atom lies between, where no single inequality bounds its product with `factor` from above."""
    match atom:
        case Select(_, a, b):
            return [facts.poly(a), facts.poly(b)]
        case Binary("min" | "max" as op, a, b) if (factor > 0) == (op == "max"):
            return [facts.poly(a), facts.poly(b)]
        case Binary("floordiv") if is_bounded:
            return []
        case Binary("div" | "rem" | "floordiv", top, bottom) if facts.ranges.nonnegative(facts.poly(bottom) - 1):
            return [facts.poly(top), Poly(0)]
    return []
