"""Puts a barrier wherever one thread's use of memory must come before another's."""

import math
from dataclasses import replace

import numpy as np

from tilex.ir import arith, build, walk
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Compare, Const, Expr
from tilex.ir.poly import Poly
from tilex.ir.types import INDEX
from tilex.lower.threads.block import Site, Step, Touch
from tilex.lower.threads.plan import Branch, Code, Home, Loop, Repeat, SharedMemory, Statement, Sync
from tilex.lower.threads.scalars import Scalars
from tilex.lower.threads.shared import overlap

_Touches = frozenset[Touch]


def with_barriers(code: Code, kernel: Kernel, memory: SharedMemory, scalars: Scalars) -> Code:
    return _Placer(kernel, memory, scalars).visit(code, frozenset())[0]


def _unfenced(touches: _Touches, sync: Sync) -> _Touches:
    return frozenset(touch for touch in touches if touch.array.home is Home.GLOBAL and not sync.fences_global)


def _exposed(code: Code) -> _Touches:
    """The touches that can be reached from the start without passing a barrier that fences them."""
    found: _Touches = frozenset()
    for stmt in reversed(code):
        if isinstance(stmt, Sync):
            found = _unfenced(found, stmt)
        elif isinstance(stmt, Step):
            found |= frozenset(stmt.touches)
        elif isinstance(stmt, Loop | Repeat | Branch):
            found |= _exposed(stmt.body) | _exposed(stmt.otherwise if isinstance(stmt, Branch) else ())
    return found


class _Placer:
    def __init__(self, kernel: Kernel, memory: SharedMemory, scalars: Scalars) -> None:
        self.kernel, self.memory, self.scalars = kernel, memory, scalars
        self.answers: dict[tuple[Touch, Touch], bool] = {}
        self.expanded = walk.Rewriter()
        for name, value in scalars.definitions.items():
            self.expanded.done[name] = self.expanded(value)

    def visit(self, code: Code, pending: _Touches) -> tuple[Code, _Touches]:
        """`pending` are the touches that no barrier has fenced yet, before the code and after it."""
        result: list[Statement] = []
        for stmt in code:
            if isinstance(stmt, Loop | Repeat):
                body, at_end = self.visit(stmt.body, frozenset())
                body, at_end = self.visit(body, at_end)  # round the back edge
                stmt, first, last = replace(stmt, body=body), _exposed(body), at_end
            elif isinstance(stmt, Step):
                first = last = frozenset(stmt.touches)
            elif isinstance(stmt, Branch):
                (body, taken), (otherwise, skipped) = (
                    self.visit(stmt.body, pending),
                    self.visit(stmt.otherwise, pending),
                )
                stmt, pending = replace(stmt, body=body, otherwise=otherwise), taken | skipped
                first = last = frozenset()
            else:
                assert isinstance(stmt, Sync)
                pending = _unfenced(pending, stmt)
                first = last = frozenset()
            if homes := {later.array.home for later in first if any(self.conflict(e, later) for e in pending)}:
                sync = Sync(Home.GLOBAL in homes)
                if result and isinstance(result[-1], Sync):  # it fenced too little
                    result.pop()
                result.append(sync)
                pending = _unfenced(pending, sync)
            result.append(stmt)
            pending |= last
        return tuple(result), pending

    def conflict(self, earlier: Touch, later: Touch) -> bool:
        if (earlier, later) not in self.answers:
            self.answers[earlier, later] = self._conflict(earlier, later)
        return self.answers[earlier, later]

    def _conflict(self, a: Touch, b: Touch) -> bool:
        if a.array.home is not b.array.home or a.effect == b.effect == "read":
            return False
        if a.array.home is Home.SHARED and a.array != b.array:
            return overlap(self.memory, a.array, b.array)
        if a.buffer is None or b.buffer is None:
            return a.effect != b.effect  # only one statement writes it, always from the same threads
        if not self.kernel.may_overlap(a.buffer, b.buffer) or (a.effect == b.effect != "write" and a.site and b.site):
            return False
        first, second = self.kernel.buffers[a.buffer], self.kernel.buffers[b.buffer]
        if a.site is None or b.site is None or first.dtype.size != second.dtype.size:
            return True
        ways = [[(a.site.offset, b.site.offset)]]
        if a.site.indices and b.site.indices and first.shape == second.shape:
            ways.append(list(zip(a.site.indices, b.site.indices, strict=True)))
            if any(isinstance(left, Const) and isinstance(right, Const) and left != right for left, right in ways[1]):
                return False
        for left, right in (pair for pairs in ways for pair in pairs):
            if self._lies_below(a.site, left, right) or self._lies_below(b.site, right, left):
                return False
        return not any(self._stays_in_thread(a.site, b.site, pairs) for pairs in ways)

    def _lies_below(self, site: Site, index: Expr, other: Expr) -> bool:
        """Whether the site's mask keeps `index` under a limit that never moves, and that `other` never goes under."""
        scalars = self.scalars
        for test in build.conjuncts(self.expanded(site.active)):
            if isinstance(test, Compare) and test.left.dtype is INDEX and test.op not in ("eq", "ne"):
                last = scalars.slack(test) + scalars.poly(self.expanded(index))
                above = scalars.poly(self.expanded(other)) - last - 1
                if scalars.is_invariant(scalars.expr(last)) and scalars.ranges.nonnegative(above):
                    return True
        return False

    def _stays_in_thread(self, a: Site, b: Site, pairs: list[tuple[Expr, Expr]]) -> bool:
        """Whether only a thread's own touches can agree in every pair of indices, whatever the loops' trips.

        Each index is a part that can be tabulated by thread and a rest, and the two rests differ by a multiple of
        some period. So the tabulated parts must agree modulo that period.
        """
        parts, periods = [], []
        for pair in pairs:
            (left, left_fixed, left_free), (right, right_fixed, right_free) = map(self._split, pair)
            parts.append((left, right))
            periods.append(
                math.gcd(*map(self.scalars.ranges.divisor, (left_fixed - right_fixed, left_free, right_free)))
            )
        sides = [self._keys(site, [part[side] for part in parts], periods) for side, site in enumerate((a, b))]
        if sides[0] is None or sides[1] is None:
            return False
        rows = np.concatenate([sides[0], sides[1]])
        keys = np.unique(rows[:, 1:], axis=0, return_inverse=True)[1].ravel()
        shared = np.isin(keys, np.intersect1d(keys[: len(sides[0])], keys[len(sides[0]) :]))
        owners = np.unique(keys[shared] * self.scalars.threads + rows[shared, 0])
        return len(owners) == len(np.unique(keys[shared]))

    def _split(self, index: Expr) -> tuple[Expr, Poly, Poly]:
        """The addends that depend on the thread alone, on the block alone, and on anything else."""
        scalars = self.scalars
        static, rest = scalars.poly(self.expanded(index)).partition(lambda m: all(map(scalars.is_static, m)))
        return scalars.expr(static), *rest.partition(lambda m: all(map(scalars.is_invariant, m)))

    def _keys(self, site: Site, parts: list[Expr], periods: list[int]) -> arith.Array | None:
        """A row for each element that may be touched: its thread, then its parts modulo the periods."""
        active = build.all_of(filter(self.scalars.is_static, build.conjuncts(site.active)))
        tables = self.scalars.tabulate([active, self.scalars.thread.index, *parts])
        if tables is None:
            return None
        columns = [table % period if period else table for table, period in zip(tables[2:], periods, strict=True)]
        return np.stack([column[tables[0]] for column in (tables[1], *columns)], axis=1)
