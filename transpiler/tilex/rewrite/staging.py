"""Undoes what a source does to its scratch for speed alone: rings of slots, and swizzles against bank conflicts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from tilex.ir import build, views, walk
from tilex.ir.arith import Array
from tilex.ir.elements import iotas
from tilex.ir.evaluate import static_value
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import Access, Atomic, Expr, For, Load, Stmt, Store, Var
from tilex.rewrite import digits
from tilex.rewrite.rings import without_ring
from tilex.rewrite.scratch import promote_scratch


def with_plain_staging(kernel: Kernel, facts: Facts) -> Kernel | None:
    """The kernel with such buffers as values, if it has any and they all can be."""
    before = kernel
    for buffer in walk.used_buffers(kernel, Space.SCRATCH):
        if any(isinstance(op, Atomic) and op.access.buffer == buffer.name for op in walk.memory_ops(kernel.body)):
            continue
        kernel, groups = without_ring(kernel, buffer, facts) or (kernel, [[buffer]])
        for group in groups:
            kernel = _without_swizzle(kernel, group, facts) or kernel
    if kernel is before:
        return None
    changed = {op.access.buffer for op in walk.memory_ops(kernel.body) if op not in set(walk.memory_ops(before.body))}
    kernel = replace(kernel, body=promote_scratch(kernel, facts))
    roots = list(walk.all_inputs(kernel.body))
    is_open = {leaf for leaf in walk.leaves(*roots) if isinstance(leaf, Var)} - walk.defined_in(kernel.body)
    return None if is_open or changed & {op.access.buffer for op in walk.memory_ops(kernel.body)} else kernel


@dataclass(frozen=True)
class _Cells:
    """The offsets of an access, at each trip of the short loops around it and each element of its tile."""

    axes: tuple[Expr, ...]
    offsets: Array


def _cells(access: Access, buffer: Buffer, loops: Sequence[For], facts: Facts) -> _Cells | None:
    offset = views.flat_offset(access, buffer, facts)
    loops = [loop for loop in loops if walk.depends_on(offset, {loop.counter})]
    limits = [[build.int_of(limit) for limit in (loop.start, loop.stop, loop.step)] for loop in loops]
    ranges = [range(*(limit for limit in own if limit is not None)) for own in limits if None not in own]
    shape = (*map(len, ranges), *access.shape)
    if len(ranges) < len(loops) or not 0 < math.prod(shape) <= digits.MAX_TABLE:
        return None
    tables = []
    for counters in product(*ranges):
        table = static_value(offset, {loop.counter: np.asarray(n) for loop, n in zip(loops, counters, strict=True)})
        if table is None:
            return None
        tables.append(np.broadcast_to(table, access.shape))
    trips = (build.floordiv(build.sub(loop.counter, loop.start), loop.step) for loop in loops)
    return _Cells((*trips, *iotas(access.shape)), np.reshape(tables, shape))


def _accesses(body: Sequence[Stmt], loops: tuple[For, ...] = ()) -> Iterator[tuple[Load | Store, tuple[For, ...]]]:
    for stmt in body:
        if isinstance(stmt, Load | Store):
            yield stmt, loops
        for inner in walk.bodies(stmt):
            yield from _accesses(inner, (*loops, stmt) if isinstance(stmt, For) else loops)


def _without_swizzle(kernel: Kernel, group: Sequence[Buffer], facts: Facts) -> Kernel | None:
    """With the cells of like buffers numbered in the order first stored, if every access is then a sum of digits."""
    buffers = {buffer.name: buffer for buffer in group}
    size = build.int_of(facts.simplify(group[0].span))
    found: dict[Access, _Cells] = {}
    stored = []
    for op, loops in _accesses(kernel.body):
        access = op.access
        if access.buffer in buffers and not (len(group) > 1 and access.index == iotas((size or 1,))):
            cells = _cells(access, buffers[access.buffer], loops, facts)
            if cells is None or not access.shape or access.dtype is not next(iter(found), access).dtype:
                return None
            found[access] = cells
            stored += [cells.offsets.ravel()] if isinstance(op, Store) else []
    if size is None or not stored or all(digits.fit_axes(cells.offsets) for cells in found.values()):
        return None
    order = list(dict.fromkeys(np.concatenate(stored).tolist()))
    if min(order) < 0 or max(order) >= size or not all(np.isin(c.offsets, order).all() for c in found.values()):
        return None
    numbers = np.zeros(size, np.int64)
    numbers[order] = np.arange(len(order)) * max(next(iter(found)).dtype.size // group[0].dtype.size, 1)
    moved = {}
    for access, cells in found.items():
        if (offset := digits.fit_expression(numbers[cells.offsets], cells.axes)) is None:
            return None
        moved[access] = replace(access, index=(build.spread(facts.simplify(offset), access.shape),), flat=True)

    def renumbered(stmt: Stmt) -> list[Stmt]:
        is_moved = isinstance(stmt, Load | Store) and stmt.access in moved
        return [replace(stmt, access=moved[stmt.access]) if is_moved and isinstance(stmt, Load | Store) else stmt]

    return replace(kernel, body=walk.map_statements(kernel.body, renumbered))
