"""Turns a short loop that fills scratch piece by piece into statements on tiles with one more axis."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from tilex.ir import build, ops, walk
from tilex.ir.elements import iotas
from tilex.ir.enumeration import tight_bounds
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Access, Body, Claim, Expr, For, If, Load, Stmt, Store
from tilex.ir.types import Shape
from tilex.safety.pipes.cases import Cases, within
from tilex.safety.pipes.forwarding import Forwarder
from tilex.safety.pipes.layouts import Reindexer, layout_of

#: Elements in one widened tile, and in all those that a widened loop loads from global memory.
_MAX_TILE, _MAX_LOADED = 1 << 18, 1 << 16


def widen_loops(cases: Cases) -> Body:
    def visit(body: Body, context: Expr) -> Body:
        out: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, If):
                then = visit(stmt.then, build.and_(context, stmt.condition))
                otherwise = visit(stmt.otherwise, build.and_(context, build.not_(stmt.condition)))
                out += _masked(replace(stmt, then=then, otherwise=otherwise), cases.kernel)
                continue
            stmt = walk.map_bodies(stmt, partial(visit, context=within(stmt, context)))
            out += (isinstance(stmt, For) and _widened(stmt, cases, context)) or [stmt]
        return tuple(out)

    return visit(cases.kernel.body, build.TRUE)


def _masked(branch: Stmt, kernel: Kernel) -> list[Stmt]:
    """A branch that only changes scratch, as masked statements."""
    if not isinstance(branch, If) or branch.merges:
        return [branch]
    out: list[Stmt] = []
    for body, test in ((branch.then, branch.condition), (branch.otherwise, build.not_(branch.condition))):
        for stmt in body:
            if isinstance(stmt, Claim):
                out.append(replace(stmt, condition=build.implies(test, stmt.condition)))
            elif isinstance(stmt, Load) or (
                isinstance(stmt, Store) and kernel.buffers[stmt.access.buffer].space is Space.SCRATCH
            ):
                out.append(replace(stmt, access=replace(stmt.access, mask=build.and_(test, stmt.access.mask))))
            else:
                return [branch]
    return out


def _widened(loop: For, cases: Cases, context: Expr) -> list[Stmt] | None:
    kernel, facts = cases.kernel, cases.facts
    stores = [stmt for stmt in loop.body if isinstance(stmt, Store)]
    if loop.carried or not all(isinstance(stmt, Load | Store | Claim) for stmt in loop.body):
        return None
    if any(kernel.buffers[store.access.buffer].space is not Space.SCRATCH for store in stores):
        return None
    if not any(walk.depends_on(index, {loop.counter}) for store in stores for index in store.access.index):
        return None
    trips = facts.simplify(build.cdiv(build.sub(loop.stop, loop.start), loop.step))
    most = tight_bounds(trips, cases.facts_for(context))[1]
    sizes = [(op.access.buffer, math.prod(op.access.shape) * most) for op in walk.memory_ops(loop.body)]
    loaded = sum(size for name, size in sizes if kernel.buffers[name].space is Space.GLOBAL)
    if not most >= 1 or max(size for _, size in sizes) > _MAX_TILE or loaded > _MAX_LOADED:
        return None
    body = Forwarder(cases).forwarded(loop.body, blank=False, context=within(loop, context))
    used = set(walk.leaves(*walk.all_inputs(body)))
    batch = _Batch(loop, trips, int(most))
    out: list[Stmt] = []
    spread, shared, reads = [], [], []
    for stmt in body:
        if isinstance(stmt, Claim):
            shape = stmt.condition.shape
            out.append(
                replace(stmt, condition=build.implies(batch.running(shape), batch.aligned(stmt.condition, shape)))
            )
            continue
        assert isinstance(stmt, Load | Store)
        access = cases.flat(batch.access(stmt.access)) if stmt.access.flat else batch.access(stmt.access)
        result = build.var(access.dtype, access.shape, loc=stmt.loc)
        if isinstance(stmt, Load):
            out.append(Load(result, access, batch.aligned(stmt.fill, stmt.access.shape), loc=stmt.loc))
            batch.wide[stmt.result] = result
            reads += [access] if stmt.result in used else []
        elif any(map(batch.varies, stmt.access.index)):
            out.append(Store(access, batch.aligned(stmt.value, stmt.access.shape), loc=stmt.loc))
            spread.append(access)
        elif not batch.varies(stmt.access.mask):
            mask = build.and_(stmt.access.mask, build.gt(trips, 0))
            out.append(Store(replace(stmt.access, mask=mask), batch.last(stmt.value), loc=stmt.loc))
            shared.append(access)
        elif _reads(kernel.body, access.buffer) == _reads(loop.body, access.buffer):  # only its bounds matter
            out.append(Load(result, access, build.undef(access.dtype), loc=stmt.loc))
            shared.append(access)
        else:
            return None
    apart = all(_apart(read, write, cases, context) for read in reads for write in shared)
    others = [*reads, *spread, *shared]
    return (
        out if apart and all(_own_trip(other, write, cases, context) for write in spread for other in others) else None
    )


def _reads(body: Body, buffer: str) -> int:
    return sum(isinstance(op, Load) and op.access.buffer == buffer for op in walk.memory_ops(body))


def _apart(first: Access, second: Access, cases: Cases, context: Expr) -> bool:
    if first.buffer != second.buffer:
        return True
    flat = [cases.flat(access) for access in (first, second)]
    (low, high), (least, most) = (cases.facts_for(context, item.mask).bounds(item.index[0]) for item in flat)
    return high < least or most < low


def _own_trip(other: Access, write: Access, cases: Cases, context: Expr) -> bool:
    """Whether `other` meets `write` only where both are on one trip."""
    if other is not write and _apart(other, write, cases, context):
        return True
    other, write = cases.flat(other), cases.flat(write)
    width = write.dtype.size // cases.kernel.buffers[write.buffer].dtype.size
    facts = cases.facts_for(context, write.mask)
    layout = layout_of(facts.poly(build.floordiv(write.index[0], width)), write.shape, facts)
    if layout is None or other.dtype.size > write.dtype.size or other is write:
        return layout is not None and other is write
    facts = cases.facts_for(context, other.mask)
    inside, coords = layout.inverse(build.floordiv(other.index[0], width), facts)
    hit = build.and_(inside, Reindexer(facts, other.shape).element(write.mask, coords))
    return cases.never(context, other.mask, hit, facts.simplify(build.ne(coords[0], iotas(other.shape)[0])))


class _Batch:
    """Gives each value that varies from trip to trip a first axis, with one element a trip."""

    def __init__(self, loop: For, trips: Expr, most: int) -> None:
        self._trips, self._most = trips, most
        self.wide: dict[Expr, Expr] = {loop.counter: build.add(loop.start, build.mul(build.iota(most), loop.step))}
        self._seen: set[Expr] = set()

    def running(self, shape: Shape) -> Expr:
        return build.lt(build.iota(self._most, 0, len(shape) + 1), self._trips)

    def varies(self, root: Expr) -> bool:
        for node in walk.postorder([root], self._seen):
            self._seen.add(node)
            if any(operand in self.wide for operand in node.operands):
                self.wide[node] = build.inherit(build.broadcast(self._applied(node), (self._most, *node.shape)), node)
        return root in self.wide

    def aligned(self, value: Expr, shape: Shape) -> Expr:
        """An operand of an op on tiles of `shape`."""
        if not self.varies(value):
            return build.with_rank(value, len(shape) + 1)
        return build.reshape(self.wide[value], (self._most, *(value.shape or (1,) * len(shape))))

    def last(self, value: Expr) -> Expr:
        if not self.varies(value):
            return value
        return build.take(self.wide[value], [build.sub(self._trips, 1), *iotas(value.shape)])

    def access(self, access: Access) -> Access:
        shape = access.shape
        mask = build.and_(self.running(shape), self.aligned(access.mask, shape))
        index = [self.aligned(item, shape) for item in access.index]
        return build.access(access.buffer, access.dtype, index, mask, flat=access.flat, shape=(self._most, *shape))

    def _whole(self, value: Expr) -> Expr:
        return build.broadcast(self.aligned(value, value.shape), (self._most, *value.shape))

    def _applied(self, node: Expr) -> Expr:
        match node:
            case ops.Reshape(value):
                return build.reshape(self._whole(value), (self._most, *node.shape))
            case ops.Transpose(value, order):
                return build.transpose(self._whole(value), (0, *(axis + 1 for axis in order)))
            case ops.Take(value, coords):
                picks = [self.aligned(coord, node.shape) for coord in coords]
                if value not in self.wide:
                    return build.take(value, picks)
                return build.take(self._whole(value), [build.iota(self._most, 0, len(node.shape) + 1), *picks])
            case ops.Reduce(op, value, axis):
                return build.reduce(op, self._whole(value), axis + 1)
            case ops.Scan(op, value, axis):
                return build.scan(op, self._whole(value), axis + 1)
            case ops.Dot(left, right, tf32):
                return build.dot(self._whole(left), self._whole(right), tf32)
            case ops.Broadcast(value):
                return self.aligned(value, node.shape)
        return build.rebuild(node, [self.aligned(operand, node.shape) for operand in node.operands])
