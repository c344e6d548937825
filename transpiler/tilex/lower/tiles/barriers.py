"""Puts a barrier wherever one statement depends on an earlier one through memory.

Triton deals a tile's elements out to threads as it likes, so two accesses to one address are ordered only by a barrier.
"""

import math
from dataclasses import dataclass, replace

from tilex.ir import build, elements, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Atomic, Barrier, Body, Expr, For, If, Load, Stmt, Store, While
from tilex.ir.types import INDEX
from tilex.ir.views import affine
from tilex.ir.walk import MemoryOp

#: With more accesses than this to tell apart, a barrier is put in without trying.
_MAX_PENDING = 48


@dataclass(frozen=True, eq=False)
class _Pending:
    """An access with no barrier after it. The variables of `loop` have changed since."""

    op: MemoryOp
    loop: For | While | None = None
    #: Whether it was made on an earlier trip of `loop`, which is still running.
    trips_ago: bool = False


def with_barriers(kernel: Kernel, threads: int) -> Kernel:
    return replace(kernel, body=_Placer(kernel, threads).block(kernel.body, [])[0])


class _Placer:
    def __init__(self, kernel: Kernel, threads: int) -> None:
        self.kernel, self.threads, self.facts = kernel, threads, Facts(kernel)
        self.read = set(walk.leaves(*walk.all_inputs(kernel.body)))
        written = walk.written_buffers(kernel.body)
        self.changing = {name for name in kernel.buffers if any(kernel.may_overlap(name, other) for other in written)}
        self.answers: dict[tuple[int, int, int, bool], bool] = {}

    def block(self, body: Body, pending: list[_Pending]) -> tuple[Body, list[_Pending]]:
        placed: list[Stmt] = []
        for stmt in body:
            inside = [op for op in walk.memory_ops([stmt]) if op.access.buffer in self.changing]
            if any(self.depends(op, earlier, len(pending)) for op in inside for earlier in pending):
                placed.append(Barrier(build.TRUE, build.FALSE, loc=stmt.loc))
                pending = []
            if isinstance(stmt, If):
                (then, first), (otherwise, second) = self.block(stmt.then, []), self.block(stmt.otherwise, [])
                placed.append(replace(stmt, then=then, otherwise=otherwise))
                pending = [*pending, *first, *second]
            elif isinstance(stmt, For | While):
                inner, last = self.loop_body(stmt)
                placed.append(replace(stmt, body=inner))
                pending = [*pending, *(_Pending(op, stmt) for op in last)]
            else:
                placed.append(stmt)
                pending = [*pending, *map(_Pending, inside)]
        return tuple(placed), pending

    def loop_body(self, loop: For | While) -> tuple[Body, list[MemoryOp]]:
        """A loop's body, safe after all that a trip of it can leave pending, and those accesses."""
        carried: dict[int, MemoryOp] = {}
        while True:
            body, last = self.block(loop.body, [_Pending(op, loop, True) for op in carried.values()])
            ops = {id(item.op): item.op for item in last}
            if ops.keys() <= carried.keys():
                return body, list(ops.values())
            carried |= ops

    def depends(self, op: MemoryOp, earlier: _Pending, crowd: int) -> bool:
        first = earlier.op
        if not self.kernel.may_overlap(first.access.buffer, op.access.buffer) or self.commute(first, op):
            return False
        key = id(op), id(first), id(earlier.loop), earlier.trips_ago
        if key not in self.answers:
            self.answers[key] = crowd > _MAX_PENDING or not (self.same_owner(op, earlier) or self.apart(op, earlier))
        return self.answers[key]

    def commute(self, first: MemoryOp, second: MemoryOp) -> bool:
        if isinstance(first, Atomic) and isinstance(second, Atomic):
            return first.op == second.op != "exchange" and not {first.result, second.result} & self.read
        return isinstance(first, Load) and isinstance(second, Load)

    def same_owner(self, op: MemoryOp, earlier: _Pending) -> bool:
        """Whether a store is to the very tile last accessed, and each element of that belongs to one thread."""
        first, second = earlier.op.access, op.access
        alike = self.comparable(earlier.op, op) and (first.index, first.shape) == (second.index, second.shape)
        covered = set(build.conjuncts(second.mask)) <= set(build.conjuncts(first.mask))
        if not (
            alike
            and (covered or self.one_to_one(op))
            and isinstance(op, Store)
            and math.prod(second.shape) >= self.threads
        ):
            return False
        moved = earlier.loop and any(walk.depends_on(item, walk.defined_in([earlier.loop])) for item in first.index)
        spans_tile = build.common_shape(*(item.shape for item in first.index)) == first.shape
        return spans_tile and not moved

    def one_to_one(self, op: MemoryOp) -> bool:
        """Whether every axis of the tile moves an index of its own, so that even masked elements share no address."""
        views = [affine(item, op.access.shape, self.facts) for item in op.access.index]
        moved = [[k for k, step in enumerate(view.steps) if step != build.ZERO] for view in views if view]
        constant = all(build.int_of(step) is not None for view in views if view for step in view.steps)
        return constant and sum(len(axes) == 1 for axes in set(map(tuple, moved))) == len(
            build.squeezed(op.access.shape)
        )

    def comparable(self, first: MemoryOp, second: MemoryOp) -> bool:
        """Whether two accesses count their indices alike."""
        a, b = (self.kernel.buffers[op.access.buffer] for op in (first, second))
        layouts = [(buffer.dtype, buffer.shape, buffer.strides) for buffer in (a, b)]
        typed = first.access.dtype is second.access.dtype is a.dtype
        return typed and layouts[0] == layouts[1] and first.access.flat == second.access.flat

    def apart(self, op: MemoryOp, earlier: _Pending) -> bool:
        """Whether two accesses are sure to share no address."""
        if not self.comparable(earlier.op, op):
            return False
        indices, conditions = self.one_element(op)
        old_indices, old_conditions = self.one_element(earlier.op)
        if earlier.loop:
            then = walk.Rewriter(replacements={var: build.var_like(var) for var in _variables(earlier.loop)})
            for loop in walk.statements([earlier.loop]):
                if isinstance(loop, For) and any(item is earlier.op for item in walk.memory_ops(loop.body)):
                    old_conditions += [build.ge(loop.counter, loop.start), build.lt(loop.counter, loop.stop)]
            old_indices, old_conditions = list(map(then, old_indices)), list(map(then, old_conditions))
            if earlier.trips_ago and isinstance(loop := earlier.loop, For):
                old_conditions.append(build.le(build.add(then(loop.counter), loop.step), loop.counter))
        facts = self.facts.assuming(build.all_of([*conditions, *old_conditions]))
        differences = [facts.poly(build.sub(a, b)) for a, b in zip(indices, old_indices, strict=True)]
        return any(
            facts.ranges.nonnegative(gap - 1)
            or facts.ranges.nonnegative(-gap - 1)
            or gap.offset % (facts.ranges.divisor(gap - gap.offset) or 1)
            for gap in differences
        )

    def one_element(self, op: MemoryOp) -> tuple[list[Expr], list[Expr]]:
        """The indices of an access at fresh coordinates, and what holds if it is made there."""
        access = op.access
        coords = [build.var(INDEX) if extent > 1 else build.as_expr(0) for extent in access.shape]
        ranges = [build.and_(build.ge(c, 0), build.lt(c, n)) for c, n in zip(coords, access.shape, strict=True)]
        return [elements.at(item, coords) for item in access.index], [*ranges, elements.at(access.mask, coords)]


def _variables(loop: For | While) -> list[Expr]:
    return [var for stmt in walk.statements([loop]) for var in (*walk.results(stmt), *walk.loop_variables(stmt))]
