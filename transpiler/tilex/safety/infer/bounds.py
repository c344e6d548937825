"""The largest value that an index takes under its guards, as a polynomial of the launch's sizes."""

import math
from collections.abc import Iterable
from functools import reduce

from tilex.ir import build, walk
from tilex.ir.kernel import Buffer
from tilex.ir.ops import Binary, BlockIndex, Expr, Select
from tilex.ir.poly import LAUNCH, Poly, level
from tilex.safety.infer.survey import (
    QUOTIENTS,
    REMAINDERS,
    Guards,
    Survey,
    coefficients,
    exact_quotient,
    is_op,
    varies,
    varying_atoms,
)

#: Eliminations that one bound may take.
_STEPS = 400
#: A polynomial to bound, and the guards not yet used.
_Goal = tuple[Poly, Guards]


def open_limit(buffer: Buffer) -> Expr:
    """Stands for the end of a buffer's range of values until that is chosen. No source can spell its name."""
    return build.symbol(f"values of {buffer.name}")


def _moving_terms(poly: Poly) -> int:
    return sum(level(monomial) > LAUNCH for monomial in poly.terms)


class Bounds:
    """Removes what varies from a polynomial one atom at a time, innermost first, each by its most telling bound."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.facts = survey, survey.facts
        #: Signed buffers whose values were taken not to be negative.
        self.hoped_nonnegative: dict[str, None] = {}
        self._answers: dict[_Goal, Poly | None] = {}
        self._steps = 0

    def upper(self, poly: Poly, guards: Guards) -> Poly | None:
        if (poly, guards) not in self._answers:
            self._steps = _STEPS
            self._answers[poly, guards] = self._upper(poly, guards)
        return self._answers[poly, guards]

    def lower(self, poly: Poly, guards: Guards) -> Poly | None:
        most = self.upper(-poly, guards)
        return None if most is None else -most

    def greatest(self, polys: Iterable[Poly | None]) -> Poly | None:
        rivals: list[Poly] = []
        for poly in dict.fromkeys(polys):
            if poly is None:
                return None
            if not any(self._covers(rival, poly) for rival in rivals):
                rivals = [*(rival for rival in rivals if not self._covers(poly, rival)), poly]
        return reduce(self._greater, rivals) if rivals else None

    def _covers(self, big: Poly, small: Poly) -> bool:
        gap = big - small
        return gap.offset >= 0 if gap.constant is not None else self.survey.nonnegative(gap)

    def _greater(self, a: Poly, b: Poly) -> Poly:
        return self.facts.poly(build.maximum(self.facts.expr(a + 1), self.facts.expr(b + 1))) - 1

    def _upper(self, poly: Poly, guards: Guards) -> Poly | None:
        atoms = varying_atoms(poly)
        self._steps -= 1
        if not atoms or self._steps < 0:
            return None if atoms else poly
        atom = atoms[0]
        factor, rest = poly.divide((atom,))
        rises = self.survey.nonnegative(factor)
        if not rises and not self.survey.nonnegative(-factor):
            return None
        close, distant = self._by_guards(poly, atom, rises, guards)
        for weaker, others in close[:2]:
            if (found := self._upper(weaker, others)) is not None:
                return found
        if (found := self._by_definition(atom, factor, rest, rises, guards)) is not None:
            return found
        return next((found for option in distant[:2] if (found := self._upper(*option)) is not None), None)

    def _by_guards(self, poly: Poly, atom: Expr, rises: bool, guards: Guards) -> tuple[list[_Goal], list[_Goal]]:
        """`poly` with `atom` at the limit of each guard: those that are about this index, best first, and the rest."""
        factor, rest = poly.divide((atom,))
        present = set(varying_atoms(poly))
        close: list[_Goal] = []
        distant: list[_Goal] = []
        for guard in guards:
            slope, room = guard.divide((atom,))
            if not slope or varying_atoms(slope) or not self.survey.nonnegative(-slope if rises else slope):
                continue
            others = tuple(other for other in guards if other is not guard)
            if (ratio := exact_quotient(factor, -slope)) is not None:
                weaker = rest + ratio * room
            elif rises and not varying_atoms(room):
                weaker = rest + factor * (self.survey.quotient("cdiv", room + 1, -slope) - 1)
            else:
                continue
            left = set(varying_atoms(weaker))
            strangers = [
                leaf for leaf in walk.leaves(*left - present) if varies(leaf) and not self.survey.is_loaded(leaf)
            ]
            is_close = not strangers or bool(present - left - {atom})
            (close if is_close else distant).append((weaker, others))

        def merit(option: _Goal) -> tuple[int, bool, int]:
            weaker = option[0]
            return _moving_terms(weaker), not coefficients(weaker - rest).get((), Poly(0)).atoms, weaker.offset

        return sorted(close, key=merit), sorted(distant, key=merit)

    def _by_definition(self, atom: Expr, factor: Poly, rest: Poly, rises: bool, guards: Guards) -> Poly | None:
        poly = self.facts.poly
        if isinstance(atom, Select):
            cases = [(atom.if_true, atom.condition), (atom.if_false, build.not_(atom.condition))]
            return self.greatest(
                self._upper(rest + factor * poly(value), (*self.survey.guards_of(condition)[0], *guards))
                for value, condition in cases
            )
        if is_op(atom, "min", "max"):
            options = [rest + factor * poly(operand) for operand in atom.operands]
            if is_op(atom, "max") == rises:
                return self.greatest(self._upper(option, guards) for option in options)
            options.sort(key=_moving_terms)
            return next((found for option in options if (found := self._upper(option, guards)) is not None), None)
        is_quotient = is_op(atom, "cdiv", *QUOTIENTS)
        if rises and is_quotient and (found := self._by_numerator(atom, factor, rest, guards)) is not None:
            return found
        limit = self._limit(atom, rises)
        return None if limit is None else self._upper(rest + factor * limit, guards)

    def _by_numerator(self, atom: Expr, factor: Poly, rest: Poly, guards: Guards) -> Poly | None:
        """`k + i // d` is bounded as `(d * k + i) // d`, since guards speak of the numerator."""
        top, bottom = map(self.facts.poly, atom.operands)
        if varying_atoms(bottom) or varying_atoms(factor):
            return None
        top += bottom - 1 if is_op(atom, "cdiv") else 0
        whole = Poly(0)
        for moving, size in coefficients(rest).items():
            if moving and bottom.constant and (ratio := exact_quotient(size, factor)) is not None:
                whole += Poly({moving: 1}) * ratio
        numerator = top + whole * bottom
        if whole and not any(set(varying_atoms(top)) & set(guard.atoms) for guard in guards):
            numerator, whole = top, Poly(0)
        most = self._upper(numerator, guards)
        if most is None:
            return None
        return self._upper(rest + factor * (self.survey.quotient("cdiv", most + 1, bottom) - 1 - whole), guards)

    def _limit(self, atom: Expr, rises: bool) -> Poly | None:
        """One end of the atom's own range."""
        grid = self.survey.kernel.grid
        if isinstance(atom, BlockIndex) and rises:
            return None if grid is None else self.facts.poly(grid[atom.axis]) - 1
        if isinstance(atom, Binary) and atom.op in REMAINDERS and build.int_of(atom.right) is None:
            return self.facts.poly(atom.right) - 1 if rises else Poly(0)
        if isinstance(atom, Binary) and atom.op == "and" and rises:
            sizes = [operand for operand in atom.operands if not varying_atoms(self.facts.poly(operand))]
            if sizes:
                return self.facts.poly(sizes[0])
        if buffer := self.survey.source_of(atom):
            return self._loaded_limit(buffer, rises)
        end = self.facts.bounds(atom)[rises]
        if not rises:
            return Poly(int(max(end, 0)))
        return Poly(int(end)) if math.isfinite(end) and end < 1 << 24 else None

    def _loaded_limit(self, buffer: Buffer, rises: bool) -> Poly:
        if buffer.values:
            return self.facts.poly(buffer.values.high) - 1 if rises else self.facts.poly(buffer.values.low)
        if not rises:
            if buffer.dtype.is_signed:
                self.hoped_nonnegative[buffer.name] = None
            return Poly(0)
        return Poly.of(open_limit(buffer)) - 1
