"""What is known of the atoms in polynomials, and a quick, incomplete prover of inequalities between them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from tilex.ir import work
from tilex.ir.counterexample import UNBOUNDED, Interval, Point, hard_points, is_negative_at, times
from tilex.ir.ops import Expr
from tilex.ir.poly import LAUNCH, Monomial, Poly, level, without

__all__ = ["UNBOUNDED", "Interval", "Ranges"]

#: Goals that one proof may visit. A count, not a clock, so that answers repeat.
_SEARCH_STEPS = 300
#: After this many, the goal is more likely false than hard, and a counterexample is cheaper than the rest.
_FIRST_STEPS = 8
#: A bound this large is a cap against overflow. Only a goal with such a number in it has any use for one.
_CAP = 1 << 30


@dataclass
class Ranges:
    """Facts of the form `poly >= 0`, with a numeric interval and a known divisor for each atom."""

    intervals: dict[Expr, Interval] = field(default_factory=dict)
    divisors: dict[Expr, int] = field(default_factory=dict)
    #: What holds of an atom wherever it is defined, such as a loop counter's range.
    definitions: dict[Expr, list[Poly]] = field(default_factory=dict)
    #: Clauses, and conditions taken as given.
    known: list[Poly] = field(default_factory=list)
    product_limits: dict[Monomial, int] = field(default_factory=dict)
    _answers: dict[Poly, bool] = field(default_factory=dict)
    _steps: int = 0
    #: Points at which the facts of the current search hold. A goal that fails at one is not pursued.
    _points: list[Point] = field(default_factory=list)

    def copy(self) -> "Ranges":
        return Ranges(
            dict(self.intervals), dict(self.divisors), dict(self.definitions), [*self.known], dict(self.product_limits)
        )

    def define(self, atom: Expr, interval: Interval, facts: list[Poly], divisor: int = 1) -> None:
        self._narrow(atom, interval)
        self.definitions[atom] = facts
        self.add_divisor(atom, divisor)

    def add_divisor(self, atom: Expr, divisor: int) -> None:
        self.divisors[atom] = math.lcm(self.divisors.get(atom, 1), divisor or 1)

    def assume(self, fact: Poly) -> None:
        """Take `fact >= 0` as known."""
        self._answers.clear()
        for atom in fact.atoms:
            if linear := fact.linear_in(atom):
                c, most = linear[0], self.bounds(linear[1])[1]
                if math.isfinite(most):
                    self._narrow(atom, (-(most // c), math.inf) if c > 0 else (-math.inf, most // -c))
        varying = [(monomial, c) for monomial, c in fact.terms.items() if monomial]
        if len(varying) == 1 and len(varying[0][0]) > 1 and varying[0][1] < 0:
            monomial, c = varying[0]
            limit = fact.offset // -c
            self.product_limits[monomial] = min(limit, self.product_limits.get(monomial, limit))
        if len(varying) == 1 and varying[0][1] > 0 > fact.offset:  # a positive product has no factor of 0
            signed = [atom for atom in varying[0][0] if self.intervals.get(atom, UNBOUNDED)[0] < 0]
            for atom in varying[0][0] if len(signed) <= 1 else ():
                self._narrow(atom, (1, math.inf))
        if (len(varying) > 1 or (varying and len(varying[0][0]) > 1)) and fact not in self.known:
            self.known.append(fact)

    def _narrow(self, atom: Expr, interval: Interval) -> None:
        low, high = self.intervals.get(atom, UNBOUNDED)
        self.intervals[atom] = max(low, interval[0]), min(high, interval[1])

    def divisor(self, poly: Poly) -> int:
        """A number that always divides `poly`; 0 for the zero polynomial."""
        return math.gcd(*(c * math.prod(self.divisors.get(a, 1) for a in m) for m, c in poly.terms.items()))

    def bounds(self, poly: Poly) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, c in poly.terms.items():
            least, most = self._monomial_bounds(monomial) if monomial else (1, 1)
            low, high = (low + c * least, high + c * most) if c > 0 else (low + c * most, high + c * least)
        return low, high

    def _monomial_bounds(self, monomial: Monomial) -> Interval:
        low, high = self.intervals.get(monomial[0], UNBOUNDED)
        for atom in monomial[1:]:
            low, high = times((low, high), self.intervals.get(atom, UNBOUNDED))
        if self.product_limits and low >= 0 and level(monomial) == LAUNCH:
            for product, limit in self.product_limits.items():
                rest = without(product, monomial)
                if rest is not None and all(self.intervals.get(atom, UNBOUNDED)[0] >= 1 for atom in rest):
                    high = min(high, limit)
        return low, high

    def nonnegative(self, goal: Poly) -> bool:
        """True only if `goal >= 0` always. False means no more than that no proof was found."""
        if goal not in self._answers:
            low, high = self.bounds(goal)
            is_plain = low >= 0 or (high >= 0 and low > -math.inf and low + self._rounding(goal) >= 0)
            self._answers[goal] = is_plain or (high >= 0 and self._proved(goal, self._facts_near(goal)))
        return self._answers[goal]

    def _rounding(self, poly: Poly) -> int:
        """What a finite lower bound gains if each lone atom stops at the last multiple of its divisor."""
        gain = 0
        for monomial, c in poly.terms.items():
            if len(monomial) == 1 and (step := self.divisors.get(monomial[0], 1)) > 1:
                low, high = self.intervals[monomial[0]]
                gain += abs(c) * (int(-low if c > 0 else high) % step)
        return gain

    def _proved(self, goal: Poly, facts: list[Poly]) -> bool:
        self._steps, self._points = _FIRST_STEPS, []
        if (found := self._search(goal, facts)) or self._steps >= 0:
            return found
        for point in hard_points(goal, facts, self.intervals, self.divisors):
            if is_negative_at(goal, point):
                return False
            self._points.append(point)
        self._steps = _SEARCH_STEPS
        return self._search(goal, facts)

    def _facts_near(self, goal: Poly) -> list[Poly]:
        """What is known, then the definitions, of every atom that the goal leads to."""
        known = [fact for fact in self.known if fact.offset < _CAP or goal.offset >= _CAP // 2]
        defined: list[Poly] = []
        seen: set[Expr] = set()
        pending, far = goal.atoms, known
        while pending:
            while pending:
                if (atom := pending.pop()) not in seen:
                    seen.add(atom)
                    defined += self.definitions.get(atom, ())
                    pending += [inner for fact in self.definitions.get(atom, ()) for inner in fact.atoms]
            pending = [atom for fact in far if not seen.isdisjoint(fact.atoms) for atom in fact.atoms]
            far = [fact for fact in far if seen.isdisjoint(fact.atoms)]
        return [fact for fact in known if not seen.isdisjoint(fact.atoms)] + defined

    def _tightened(self, poly: Poly) -> Poly:
        """An inequality that says the same of integers, with its constant rounded down."""
        step = self.divisor(poly - poly.offset)
        return poly - poly.offset % step if step > 1 else poly

    def _search(self, goal: Poly, facts: list[Poly]) -> bool:
        """Eliminate the innermost atom by each bound on it in turn, as Fourier and Motzkin would."""
        work.spend(40)
        if any(is_negative_at(goal, point) for point in self._points):
            return False
        goal = self._tightened(goal)
        low, high = self.bounds(goal)
        self._steps -= 1
        if low >= 0 or high < 0 or self._steps < 0:
            return low >= 0
        return any(self._search(weaker, rest) for weaker, rest in self._eliminations(goal, facts))

    def _eliminations(self, goal: Poly, facts: list[Poly]) -> Iterator[tuple[Poly, list[Poly]]]:
        """Goals that each imply `goal`, with the facts not yet used."""
        atoms = goal.atoms
        for fact in facts:
            for monomial, c in fact.terms.items():
                mine = goal.terms.get(monomial, 0)
                if len(monomial) > 1 and atoms[0] in monomial and mine * c > 0:
                    weaker = (goal + 1) * abs(c) - self._tightened(fact) * abs(mine) - 1
                    yield weaker, [other for other in facts if other is not fact]
        for atom in atoms:
            factor, rest = goal.divide((atom,))
            sign = 1 if self._search(factor, facts) else -1 if self._search(-factor, facts) else 0
            if not sign:
                continue
            for fact in facts:
                linear = fact.linear_in(atom)
                if linear and linear[0] * sign > 0:
                    weaker = (goal + 1) * abs(linear[0]) - self._tightened(fact) * factor * sign - 1
                    yield weaker, [other for other in facts if other is not fact]
            end = self.intervals.get(atom, UNBOUNDED)[sign < 0]
            if math.isfinite(end):
                step = self.divisors.get(atom, 1)
                yield factor * (sign * -(-sign * int(end) // step) * step) + rest, facts
            return
