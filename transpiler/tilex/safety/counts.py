"""What the solver is told of a running sum of counts, so that the places that a compaction hands out are distinct."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tilex.ir import build, ops
from tilex.ir.facts import Facts
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, INDEX
from tilex.safety import smt
from tilex.safety.smt import Formula, Term


@dataclass(frozen=True)
class _Sum:
    """One element of a running sum, with the count at its place and the next."""

    place: Term
    #: Its other coordinates, and the block and trips.
    line: tuple[Term, ...]
    inside: Term
    total: Term
    own: Term
    following: Term


class RunningCounts:
    def __init__(self, formula: Formula, facts: Facts) -> None:
        self._formula, self._facts = formula, facts
        self._met: dict[Expr, list[_Sum]] = {}

    def describe(self, scan: ops.Scan, when: tuple[Term, ...], total: Term, count: Callable[[Term], Term]) -> None:
        """`when` is the element's coordinates and then its block and trips. `count` gives the terms along its line."""
        if (top := largest_count(scan.value, self._facts)) is None:
            return
        require, place = self._formula.require, when[scan.axis]
        inside = smt.all_of(*(smt.within(coord, 0, n - 1) for coord, n in zip(when, scan.shape, strict=False)))
        line = when[: scan.axis] + when[scan.axis + 1 :]
        new = _Sum(place, line, inside, total, count(place), count(f"(+ {place} 1)"))
        bounded = f"(<= {new.own} {total} (+ {new.own} (* {top} {place})))", f"(<= {count('0')} {total})"
        whole = self._formula.unknown((build.reduce("add", scan.value, scan.axis), "sum"), line)
        require(smt.implies(inside, smt.all_of(*bounded, f"(<= {total} {whole})")))
        for old in self._met.setdefault(scan, []):
            for a, b in ((old, new), (new, old)):
                before = smt.all_of(a.inside, b.inside, *map(smt.equal, a.line, b.line), f"(< {a.place} {b.place})")
                leads = (f"(>= {b.total} (+ {a.total} {between}))" for between in (a.following, b.own))
                require(smt.implies(before, smt.all_of(*leads)))
        self._met[scan].append(new)


def largest_count(value: Expr, facts: Facts) -> int | None:
    """The largest element of a tile of counts; None if one may be negative."""
    match value:
        case ops.Cast(inner) if inner.dtype is BOOL:
            return 1
        case ops.Cast(inner) if inner.dtype.is_int and value.dtype is not INDEX:
            if (top := largest_count(inner, facts)) is not None and top <= value.dtype.limits[1]:
                return top
        case ops.Select(_, a, b):
            tops = [top for side in (a, b) if (top := largest_count(side, facts)) is not None]
            return max(tops) if len(tops) == 2 else None
        case ops.Reduce("add", inner, axis):
            if (top := largest_count(inner, facts)) is not None and top * inner.shape[axis] <= value.dtype.limits[1]:
                return top * inner.shape[axis]
        case ops.Broadcast(inner) | ops.Reshape(inner) | ops.Transpose(inner):
            return largest_count(inner, facts)
    low, high = facts.bounds(build.cast(value, INDEX))
    return int(high) if low >= 0 and high < math.inf else None
