"""Finds long sums that are kept in 16 bits."""

import math
from collections.abc import Iterator

from tilex.ir import build, ops
from tilex.ir.ops import Expr
from tilex.ir.types import BF16, F16
from tilex.safety.prover import Prover
from tilex.safety.sites import Site
from tilex.safety.verdict import Finding

NARROW = (F16, BF16)
#: A sum of more terms than this gets the warning.
_LONG_SUM = 64
_MOVES = (ops.Cast, ops.Select, ops.Broadcast, ops.Reshape, ops.Transpose, ops.Take)


def check_precision(prover: Prover) -> Iterator[Finding]:
    """One warning a line."""
    found: dict[object, Finding] = {}
    for site, total, path in _long_sums(prover):
        last = next((node for node in reversed(path) if is_sum(node)), total)
        name = site.stmt.access.buffer if isinstance(site.stmt, ops.Store) else total.name or "a long sum"
        message = f"{name} is accumulated in {total.dtype}, which loses small terms"
        loc = last.loc or site.stmt.loc
        found.setdefault(loc, Finding("precision", "warning", loc, message, "accumulate in f32", stmts=(site.stmt,)))
    yield from found.values()


def summing_variables(prover: Prover) -> set[Expr]:
    """The 16-bit variables of loops and branches that a long sum passes through."""
    paths = (path for site, _, path in _long_sums(prover) if not isinstance(site.stmt, ops.Store))
    return {node for path in paths for node in path if isinstance(node, ops.Var) and node.dtype in NARROW}


def is_sum(node: Expr) -> bool:
    return isinstance(node, ops.Binary) and node.op in ("add", "sub")


def _long_sums(prover: Prover) -> Iterator[tuple[Site, Expr, list[Expr]]]:
    """Each loop or store that keeps one, its running value, and the values from that to the next."""
    loads: dict[tuple[str, tuple[Expr, ...]], list[ops.Load]] = {}
    for site in prover.program.sites:
        if isinstance(site.stmt, ops.Load):
            loads.setdefault((site.stmt.access.buffer, site.stmt.access.index), []).append(site.stmt)
    for site in prover.program.sites:
        stmt, sums = site.stmt, list[tuple[Expr, Expr, float]]()
        if isinstance(stmt, ops.For | ops.While):
            sums = [(item.var, item.next, _trips(prover, site)) for item in stmt.carried if item.var.dtype in NARROW]
        elif isinstance(stmt, ops.Store) and stmt.access.dtype in NARROW and site.loops:
            moving = frozenset[int]().union(*map(prover.program.axes, stmt.access.index))
            trips = math.prod(_trips(prover, loop.owner) for loop in site.loops if loop.axis not in moving)
            cell = stmt.access.buffer, stmt.access.index
            sums = [(op.result, stmt.value, trips) for op in loads.get(cell, ())]
        for total, end, trips in sums:
            terms = _Terms(prover, total)
            if trips > 1 and (count := terms.of(end)) and count * trips > _LONG_SUM:
                yield site, total, terms.path(end)


def _trips(prover: Prover, site: Site) -> float:
    loop = site.stmt
    if not isinstance(loop, ops.For):
        return math.inf
    return max(prover.facts.bounds(build.cdiv(build.sub(loop.stop, loop.start), loop.step))[1], 1)


class _Terms:
    """Counts the terms that are added to `total` on its way to a value."""

    def __init__(self, prover: Prover, total: Expr) -> None:
        self._prover = prover
        self._counts: dict[Expr, float | None] = {total: 0}

    def _sources(self, node: Expr) -> tuple[Expr, ...]:
        """What `node` may carry a sum on from."""
        if is_sum(node) or isinstance(node, _MOVES):
            return tuple(operand for operand in node.operands if operand.dtype.is_float)
        if isinstance(node, ops.Binary) and node.op == "mul":  # a sum that is rescaled as it goes
            return node.operands
        site = self._prover.program.definitions.get(node)
        if site and isinstance(site.stmt, ops.If):
            return next((merge.if_true, merge.if_false) for merge in site.stmt.merges if merge.result == node)
        item = self._prover.program.carried(node) if site else None
        return () if item is None else (item.init,) if node == item.var else (item.var, item.next)

    def of(self, root: Expr) -> float | None:
        """None if `total` does not get there."""
        counts, pending = self._counts, [root]
        while pending:
            node = pending[-1]
            if node not in counts:
                if missing := [source for source in self._sources(node) if source not in counts]:
                    pending += missing
                    continue
                known = [count for source in self._sources(node) if (count := counts[source]) is not None]
                counts[node] = self._after(node, known) if known else None
            pending.pop()
        return counts[root]

    def _after(self, node: Expr, known: list[float]) -> float:
        if is_sum(node):
            addends = (operand for operand in node.operands if self._counts[operand] is None)
            return max(known) + max(map(_length, addends), default=1)
        site = self._prover.program.definitions.get(node)
        if site and not isinstance(site.stmt, ops.If) and max(known) > min(known):
            return min(known) + (max(known) - min(known)) * _trips(self._prover, site)
        return max(known)

    def path(self, end: Expr) -> list[Expr]:
        """The values that the sum passes through on its way to `end`, in order."""
        self.of(end)
        return [node for node, count in self._counts.items() if count is not None]


def _length(addend: Expr) -> int:
    """The terms in one addend: more than one if it is a matrix product."""
    while isinstance(addend, _MOVES) and not isinstance(addend, ops.Select):
        addend = addend.operands[0]
    return addend.left.shape[-1] if isinstance(addend, ops.Dot) else 1
