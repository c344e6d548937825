"""Settles which cases can arise where one access to scratch meets another."""

from dataclasses import replace

import numpy as np

from tilex.ir import build, views, walk
from tilex.ir.enumeration import tight_bounds
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Access, Expr, For, Stmt
from tilex.ir.poly import Monomial, Poly
from tilex.safety import smt
from tilex.safety.encoding import Encoder
from tilex.safety.periods import never_in_a_period
from tilex.safety.prover import FIRST, Prover

#: What is asked here only makes the result plainer, so the solver gets little time.
_STEPS = smt.PROOF_STEPS // 10


def within(stmt: Stmt, context: Expr) -> Expr:
    """What holds inside a loop."""
    return build.and_(context, build.lt(stmt.counter, stmt.stop)) if isinstance(stmt, For) else context


class Cases:
    def __init__(self, kernel: Kernel) -> None:
        self._prover = Prover(kernel)
        self.kernel, self.facts = kernel, self._prover.facts
        self._local: dict[tuple[Expr, ...], Facts] = {}
        self._answers: dict[frozenset[Expr], bool] = {}

    def facts_for(self, *conditions: Expr) -> Facts:
        parts = tuple(part for condition in conditions for part in build.conjuncts(condition))
        if parts not in self._local:
            self._local[parts] = self.facts.assuming(build.all_of(parts))
        return self._local[parts]

    def flat(self, access: Access) -> Access:
        offset = views.flat_offset(access, self.kernel.buffers[access.buffer], self.facts)
        mask = self.facts.simplify(self.facts.pointwise(access.mask))
        return replace(access, index=(offset,), mask=build.spread(mask, access.shape), flat=True)

    def never(self, *conditions: Expr) -> bool:
        """True only if no element meets all the conditions."""
        parts = [part for condition in conditions for part in build.conjuncts(condition)]
        if (key := frozenset(parts)) not in self._answers:
            self._answers[key] = self._refuted(parts, conditions[-1])
        return self._answers[key]

    def _refuted(self, parts: list[Expr], last: Expr) -> bool:
        lanes = self._prover.lanes
        if not np.any(lanes.possible(build.all_of(parts))):
            return True
        if lanes.value(last) is not None and all(lanes.value(part) is not None for part in parts if part.shape):
            return False
        if never_in_a_period(parts, self.facts):
            return True
        encoder = Encoder(self._prover.program, self.facts, {}, {})
        coords = encoder.element(build.common_shape(*(part.shape for part in parts)))
        for part in (*self._prover.launches.conditions, *parts):
            encoder.formula.require(encoder.term(part, coords, FIRST))
        return encoder.formula.solve(steps=_STEPS) == "unsat"


def with_settled_strides(prover: Prover) -> Prover:
    """A padded row and the gap after it often add up to a constant. The same kernel, with those constants."""
    facts = prover.facts

    def settled(index: Expr) -> Expr:
        strides: dict[Monomial, Poly] = {}
        for monomial, c in facts.poly(index).terms.items():
            tile = tuple(atom for atom in monomial if atom.shape)
            strides[tile] = strides.get(tile, Poly(0)) + Poly({tuple(a for a in monomial if not a.shape): c})
        bounds = {
            tile: tight_bounds(facts.expr(step), facts)
            for tile, step in strides.items()
            if tile and len(step.terms) > 1
        }
        known = {tile: Poly(int(low)) for tile, (low, high) in bounds.items() if low == high}
        total = sum((Poly({tile: 1}) * step for tile, step in (strides | known).items()), Poly(0))
        return facts.expr(total) if known else index

    def visit(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, walk.MemoryOp):
            return [stmt]
        return [replace(stmt, access=replace(stmt.access, index=tuple(map(settled, stmt.access.index))))]

    body = walk.map_statements(prover.kernel.body, visit)
    return prover if body == prover.kernel.body else Prover(replace(prover.kernel, body=body))
