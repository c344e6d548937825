"""Reductions, scans and products: within a thread, then across a SIMD group, then across the block."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from tilex.ir import arith, build
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr, Reduce, Scan, Var
from tilex.ir.types import I32, DType
from tilex.lower.threads.block import Block, Held, guarded
from tilex.lower.threads.layout import Axis, Layout, Nest, first_copy, loops
from tilex.lower.threads.plan import Array, Code, Declare, Element, Loop, Set, Shuffle, SimdReduce, Statement

_Item = TypeVar("_Item")
#: Counting an element twice changes none of these, so they need no identity to start from.
_IDEMPOTENT = ("min", "max")


def _identity(op: str, dtype: DType) -> Expr:
    """Float `min` and `max` ignore a NaN, and give one only if every element is one."""
    return build.const(math.nan if dtype.is_float and op in ("min", "max") else arith.identity(op, dtype), dtype)


def _without(items: Sequence[_Item], position: int) -> tuple[_Item, ...]:
    return (*items[:position], *items[position + 1 :])


def _fold(op: str, place: Element, value: Expr) -> Statement:
    return Set(place, build.binary(op, place, value))


def _doubling(block: Block, axis: Axis, body: Callable[[Expr], Code]) -> Code:
    """A loop over the distances between an axis's SIMD lanes: 1, 2, 4 and so on, times its stride."""
    distance = build.var(I32, name=block.scalars.identifier("distance"))
    code: Code = ()
    for size, stride in axis.lane_digits:
        start, stop = build.const(stride, I32), build.const(stride * size, I32)
        loop = Loop(distance, start, stop, build.const(2), body(distance), unrolled=True, geometric=True)
        code += (loop,) if size > 2 else body(start)
    return code


class _Groups:
    """The SIMD groups that one axis spans, and slots in shared memory for a value from each."""

    def __init__(self, block: Block, layout: Layout, position: int) -> None:
        self.block, self.layout, self.position = block, layout, position
        self.axis = axis = layout[position]
        self.count = axis.threads // axis.lanes
        #: From one lane to the next, for the axis of a scan, which has one digit at most.
        self.stride = axis.digits[0].stride if axis.digits else 1
        digit = axis.digit(block.scalars.thread.index)
        self.lane = block.scalars.simplify(build.mod(digit, axis.lanes))
        self.mine = block.scalars.simplify(build.floordiv(digit, axis.lanes))

    def publish(self, held: Held, nest: Nest, lane: int) -> Callable[[Sequence[Expr], Expr], Element]:
        """Store one lane's values from each group. The result reads them, by coordinates and group."""
        block = self.block
        shape = (*(axis.padded for axis in held.layout), self.count)
        slots = block.shared(f"{held.array.name}_shared", held.array.dtype, shape)
        writes = build.and_(build.eq(self.lane, lane), first_copy(self.layout, block.scalars))
        store = Set(block.shared_at(slots, shape, (*nest.coords, self.mine), "write"), block.own(held, nest.coords))
        block.step(*guarded(block.scalars.simplify(writes), *nest.around(store)))
        return lambda coords, group: block.shared_at(slots, shape, (*coords, group), "read")


def _across_lanes(block: Block, op: str, place: Element, axis: Axis) -> Code:
    if axis.lanes == SIMD_WIDTH and place.dtype.size == 4 and op in block.abilities.simd_reductions:
        return (Set(place, SimdReduce(op, place, dtype=place.dtype)),)
    return _doubling(block, axis, lambda d: (_fold(op, place, Shuffle("xor", place, d, dtype=place.dtype)),))


def reduce(block: Block, target: Var, reduction: Reduce, layout: Layout) -> None:
    op, position, axis = reduction.op, reduction.axis, layout[reduction.axis]
    identity = _identity(op, target.dtype)
    inner = block.nest(layout)
    shuffles: list[Statement] = []
    value = block.value_at(reduction.value, inner, shuffles)
    value = build.select(block.scalars.simplify(inner.inside([position])), value, identity)
    held = block.hold(target)
    outer = block.nest(held.layout)
    partial, result = block.own(held, _without(inner.coords, position)), block.own(held, outer.coords)
    zeroed = False
    if axis.padded == axis.threads:
        code = inner.around(*shuffles, Set(partial, value))
    else:
        start = identity
        if op in _IDEMPOTENT and not shuffles:
            coords = list(outer.coords)
            coords.insert(position, build.mul(axis.digit(block.scalars.thread.index), axis.run))
            first = block.resolve(block.scalars.element(reduction.value, coords))
            start = build.select(block.scalars.simplify(build.lt(coords[position], axis.extent)), first, identity)
        zeroed = start == build.const(0, start.dtype)
        code = (
            *(() if zeroed else outer.around(Set(result, start))),
            *inner.around(*shuffles, _fold(op, partial, value)),
        )
    lanes = _across_lanes(block, op, result, axis)
    block.step(Declare(held.array, zeroed=zeroed), *code, *(outer.around(*lanes) if lanes else ()))

    groups = _Groups(block, layout, position)
    if groups.count == 1:
        return
    slot = groups.publish(held, outer, 0)
    if axis.lanes == SIMD_WIDTH and groups.count > 8:
        # Every lane reads a slot, and those past the last drop it.
        mine = slot(outer.coords, build.mod(groups.lane, groups.count))
        counts = build.TRUE if op in _IDEMPOTENT else block.scalars.simplify(build.lt(groups.lane, groups.count))
        block.step(*outer.around(Set(result, build.select(counts, mine, identity)), *lanes))
    else:
        group = block.scalars.counter("simd", groups.count)
        gather = loops([group], [_fold(op, result, slot(outer.coords, group.index))])
        block.step(*outer.around(*([] if op in _IDEMPOTENT else [Set(result, identity)]), *gather))


def scan(block: Block, target: Var, running: Scan) -> None:
    """Each thread scans its runs; then each run is offset by the total of the runs before it."""
    op, position, dtype, scalars = running.op, running.axis, target.dtype, block.scalars
    layout = block.layouts[target]
    axis, identity = layout[position], _identity(op, dtype)
    elements = block.nest(layout)
    shuffles: list[Statement] = []
    value = block.value_at(running.value, elements, shuffles)
    held = block.hold(target)
    result = block.own(held, elements.coords)

    runs_axis = Axis(axis.repeats * axis.threads, 1, axis.digits)
    before = block.temporary(f"{target.name}_before", dtype, (*layout[:position], runs_axis, *layout[position + 1 :]))
    runs = block.nest(before.layout)
    coords = list(elements.coords)
    coords[position] = build.floordiv(coords[position], axis.run)
    own_run, prefix = block.own(before, coords), block.own(before, runs.coords)
    block.step(
        Declare(held.array),
        Declare(before.array),
        *runs.around(Set(prefix, identity)),
        *elements.around(*shuffles, _fold(op, own_run, value), Set(result, own_run)),
    )

    # `totals` has the inclusive scan over the SIMD group's runs, and `before` the exclusive one.
    groups = _Groups(block, layout, position)
    lines = _without(before.layout, position)
    totals = block.temporary(f"{target.name}_total", dtype, (*lines, Axis(axis.repeats)))
    repeat = build.floordiv(runs.coords[position], axis.threads)
    total = block.own(totals, (*_without(runs.coords, position), repeat))
    below = Array(scalars.namer.fresh("below"), dtype)

    def from_below(distance: Expr, then: Callable[[Expr], Statement]) -> Code:
        reaches = build.ge(build.cast(scalars.simplify(build.mul(groups.lane, groups.stride)), I32), distance)
        return Declare(below, Shuffle("up", total, distance, dtype=dtype)), *guarded(reaches, then(below.at()))

    climb = _doubling(block, axis, lambda distance: from_below(distance, lambda other: _fold(op, total, other)))
    below = replace(below, name=scalars.namer.fresh("previous"))
    shift = from_below(build.const(groups.stride, I32), lambda other: Set(prefix, other)) if axis.lanes > 1 else ()
    block.step(Declare(totals.array), *runs.around(Set(total, prefix), Set(prefix, identity), *climb, *shift))
    if groups.count * axis.repeats > 1:
        _carry(block, op, groups, totals, before)
    block.step(*elements.around(Set(result, build.binary(op, own_run, result))))


def _carry(block: Block, op: str, groups: _Groups, totals: Held, before: Held) -> None:
    """Fold the totals of earlier SIMD groups and repeats into `before`."""
    axis, scalars, dtype = groups.axis, block.scalars, totals.array.dtype
    lines = block.nest(totals.layout[:-1])
    repeats = [scalars.counter("chunk", axis.repeats)] if axis.repeats > 1 else []
    repeat = repeats[0].index if repeats else build.ZERO
    coords = list(lines.coords)
    coords.insert(groups.position, build.mul(repeat, axis.threads))
    prefix, carry = block.own(before, coords), Array(scalars.namer.fresh("carry"), dtype)
    apply = _fold(op, prefix, carry.at())
    if groups.count > 1:
        slot = groups.publish(totals, block.nest(totals.layout), axis.lanes - 1)
        group = scalars.counter("simd", groups.count)
        advance = _fold(op, carry.at(), slot((*lines.coords, repeat), group.index))
        body = loops([group], [*guarded(build.eq(group.index, groups.mine), apply), advance])
    else:
        total: Expr = block.own(totals, (*lines.coords, repeat))
        if axis.lanes > 1:
            last = build.add(scalars.thread.index, build.mul(build.sub(axis.lanes - 1, groups.lane), groups.stride))
            total = Shuffle("index", total, scalars.simplify(build.mod(last, SIMD_WIDTH)), dtype=dtype)
        body = (apply, _fold(op, carry.at(), total))
    block.step(*lines.around(Declare(carry, _identity(op, dtype)), *loops(repeats, body)))
