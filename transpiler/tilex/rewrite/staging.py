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
from tilex.rewrite.rings import standing_still, with_accesses
from tilex.rewrite.scratch import promote_scratch


def with_plain_staging(kernel: Kernel, facts: Facts) -> Kernel | None:
    """The kernel with such buffers as values, if it has any and they all can be."""
    atomic = {op.access.buffer for op in walk.memory_ops(kernel.body) if isinstance(op, Atomic)}
    changed: set[str] = set()
    for buffer in (item for item in walk.used_buffers(kernel, Space.SCRATCH) if item.name not in atomic):
        if still := standing_still(kernel, buffer, facts):
            kernel = still.kernel
            for slots in still.rings:
                kernel = _renumbered(kernel, slots, facts) or kernel
            kernel = still.with_turns(kernel)
            changed |= {buffer.name, *(slot.name for slots in still.rings for slot in slots)}
        elif plain := _renumbered(kernel, [buffer], facts):
            kernel = plain
            changed.add(buffer.name)
    if not changed:
        return None
    kernel = replace(kernel, body=promote_scratch(kernel, facts))
    variables = {leaf for leaf in walk.leaves(*walk.all_inputs(kernel.body)) if isinstance(leaf, Var)}
    is_closed = variables <= walk.defined_in(kernel.body)
    return kernel if is_closed and changed.isdisjoint(op.access.buffer for op in walk.memory_ops(kernel.body)) else None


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


def _renumbered(kernel: Kernel, group: Sequence[Buffer], facts: Facts) -> Kernel | None:
    """With the cells of like buffers numbered anew, so that every access is a sum of digits and a ring has no gaps."""
    names, size = {buffer.name for buffer in group}, build.int_of(facts.simplify(group[0].span))
    found: dict[Access, _Cells] = {}
    stored: list[int] = []
    for op, loops in (item for item in _accesses(kernel.body) if item[0].access.buffer in names):
        cells = _cells(op.access, kernel.buffers[op.access.buffer], loops, facts) if op.access.shape else None
        if size is None or cells is None or op.access.dtype is not next(iter(found), op.access).dtype:
            return None
        found[op.access] = cells
        stored += cells.offsets.ravel().tolist() if isinstance(op, Store) else []
    order = list(dict.fromkeys(stored))
    is_plain = all(digits.fit_axes(cells.offsets) for cells in found.values())
    if not order or (is_plain and (len(group) == 1 or len(order) == size)):
        return None
    if not all(np.isin(cells.offsets, order).all() for cells in found.values()):
        return None
    width = max(next(iter(found)).dtype.size // group[0].dtype.size, 1)
    numbers = {cell: width * rank for rank, cell in enumerate(sorted(order) if is_plain else order)}
    moved = {}
    for access, cells in found.items():
        if (offset := digits.fit_expression(np.vectorize(numbers.get)(cells.offsets), cells.axes)) is None:
            return None
        moved[access] = replace(access, index=(build.spread(facts.simplify(offset), access.shape),), flat=True)
    shape = (build.const(width * len(order)),)
    packed = (replace(item, shape=shape, strides=None) if item.name in names else item for item in kernel.locals)
    return replace(kernel, body=with_accesses(kernel.body, moved), locals=tuple(packed))
