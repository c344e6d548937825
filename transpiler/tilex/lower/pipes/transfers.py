"""Loads, stores and atomics on global memory, as copies of whole rows wherever the addresses allow."""

import math
from dataclasses import dataclass, replace

from tilex.ir import build, views, walk
from tilex.ir.elements import Coords, at, flatten, iotas
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Access, Atomic, Const, Expr, If, Load, Merge, Store, Symbol, Undef
from tilex.ir.types import BF16, F16, F32, I8, I16, I32, U32, DType, Shape
from tilex.lower.pipes.native import Knowledge
from tilex.lower.pipes.plan import BLOCK, MAX_COPY_ROWS, Branch, Copy, Get, Put, Tile, Vector, is_aligned, round_up
from tilex.lower.pipes.runs import WIDEST_STEP, Run, greatest, least, run_along, varies
from tilex.lower.pipes.values import Values

#: The gap between the rows of a copy is 32 bits of bytes.
_LARGEST_GAP = (1 << 32) - 1
_ATOMIC_TYPES = (I8, I16, I32, F16, BF16, F32)


def is_copied_atomic(op: Atomic, kernel: Kernel, atomics: frozenset[str], used: set[Expr]) -> bool:
    """Whether a copy can do it. The chip has no other atomics, and these return nothing."""
    dtype = op.access.dtype
    fits = dtype in _ATOMIC_TYPES or (dtype is U32 and op.op == "add")
    return fits and op.op in atomics and op.result not in used and dtype is kernel.buffers[op.access.buffer].dtype


@dataclass(frozen=True)
class Rows:
    """An access as contiguous rows, which lie in UB as a tile of `shape`.

    The row at each position starts at `base` and has `length` elements if `guard` holds; all three have the rank of
    `shape`. `places` says where each element of the access lies, and `elements` which one lies at each place.
    """

    shape: Shape
    base: Expr
    length: Expr
    guard: Expr
    places: Coords
    elements: Coords
    #: Values that `length` does not exceed.
    limits: tuple[Expr, ...] = ()


def _rows_along(axis: int, run: Run, step: int, shape: Shape, dtype: DType, known: Knowledge) -> Rows:
    extent, spacing = shape[axis], abs(step)
    first, stop = greatest(run.starts, extent, known), least(run.stops, extent, known)
    origin = first if step > 0 else build.sub(stop, 1)
    width = (extent - 1) * spacing + 1
    outer = shape[:axis] + shape[axis + 1 :]
    staged = (*outer, round_up(width, BLOCK // dtype.size) if outer else width)
    here, there = iotas(shape), iotas(staged)

    def moved(value: Expr) -> Expr:
        return known.simplify(at(value, (*there[:axis], build.ZERO, *there[axis:-1])))

    along = build.sub(here[axis], origin) if step > 0 else build.sub(origin, here[axis])
    back = build.add(moved(origin), build.mul(there[-1], step // spacing))
    length = build.add(build.mul(build.sub(build.sub(stop, first), 1), spacing), 1)
    return Rows(
        staged,
        moved(build.add(run.base, build.mul(origin, run.step))),
        moved(length if known.proves(build.ge(length, 0)) else build.maximum(length, 0)),
        moved(run.guard),
        (*here[:axis], *here[axis + 1 :], known.simplify(build.mul(along, spacing))),
        (*there[:axis], known.simplify(build.minimum(back, extent - 1)), *there[axis:-1]),
        tuple(map(moved, run.stops)) if spacing == 1 else (),
    )


def _single_elements(offset: Expr, mask: Expr, shape: Shape, dtype: DType) -> Rows:
    staged = (*shape, BLOCK // dtype.size)
    there = iotas(staged)[:-1]
    return Rows(staged, at(offset, there), build.ONE, at(mask, there), (*iotas(shape), build.ZERO), there)


class Transfers:
    def __init__(self, values: Values, kernel: Kernel, stages_sparsely: bool) -> None:
        self.values, self.known, self.kernel = values, values.known, kernel
        self.stages_sparsely = stages_sparsely
        written = walk.written_buffers(kernel.body)
        #: The buffers that the scalar unit's cache, which no copy updates, may hold.
        self.constant = {name for name in kernel.buffers if not any(kernel.may_overlap(name, w) for w in written)}
        #: Limits on sizes that the copies rely on.
        self.caps: list[Expr] = []

    def offset(self, access: Access) -> Expr:
        return views.flat_offset(access, self.kernel.buffers[access.buffer], self.known)

    def _normal(self, value: Expr, shape: Shape, new: Shape) -> Expr:
        return self.known.simplify(self.known.pointwise(build.reshape(build.broadcast(value, shape), new)))

    def _layout(self, access: Access, is_load: bool) -> tuple[Shape, Rows] | None:
        """A shape with the access's elements in order, and the best way to copy them."""
        squeezed = build.squeezed(access.shape)
        shapes = [squeezed]
        while len(shapes[0]) > 1 and not is_aligned(shapes[0][-1], access.dtype):
            shapes.insert(0, (*shapes[0][:-2], math.prod(shapes[0][-2:])))
        ratio = access.dtype.size / self.kernel.buffers[access.buffer].dtype.size
        widest = WIDEST_STEP if is_load and access.buffer in self.constant else 1
        found: list[tuple[int, Shape, Rows]] = []
        for shape in shapes:
            offset, mask = (self._normal(item, access.shape, shape) for item in (self.offset(access), access.mask))
            for axis in reversed(range(len(shape))):
                run = run_along(axis, offset, mask, shape, self.known)
                step = (build.int_of(run.step) or 0) / ratio if run else 0
                if run and step == int(step) and 0 < abs(step) <= widest and (shape is squeezed or step == 1):
                    rows = _rows_along(axis, run, int(step), shape, access.dtype, self.known)
                    found.append((math.prod(rows.shape) + (axis < len(shape) - 1), shape, rows))
        if found:
            return min(found, key=lambda item: item[0])[1:]
        last = run_along(len(squeezed) - 1, offset, mask, squeezed, self.known)
        if self.stages_sparsely and (last or not is_load or access.buffer not in self.constant):
            return squeezed, _single_elements(offset, mask, squeezed, access.dtype)
        return None

    def _has_room_between_rows(self, rows: Rows, stride: Expr, access: Access) -> bool:
        """Whether the gap from each row to the next is one that a copy can have."""
        known, size = self.known, self.kernel.buffers[access.buffer].dtype.size
        lengths = (build.mul(item, access.dtype.size) for item in (rows.length, *rows.limits))
        if stride.shape or not known.proves(build.ge(stride, 0)):
            return False
        if not any(known.proves(build.le(length, build.mul(stride, size))) for length in lengths):
            return False
        cap = build.le(stride, _LARGEST_GAP // size)
        if not known.proves(cap):
            if isinstance(stride, Const) or not all(isinstance(leaf, Symbol | Const) for leaf in walk.leaves(stride)):
                return False
            self.caps += [] if cap in self.caps else [cap]
        return True

    def _copy(self, rows: Rows, tile: Tile, access: Access, is_load: bool, fill: Expr | None, atomic: str) -> bool:
        """Emit the copies. Says whether every element outside the mask now holds `fill`."""
        values, known, shape = self.values, self.known, rows.shape
        axis = len(shape) - 2
        run = None
        if axis >= 0 and shape[axis] <= MAX_COPY_ROWS and not varies(rows.length, axis):
            run = run_along(axis, rows.base, rows.guard, shape, known)
        if run and (run.starts or not self._has_room_between_rows(rows, run.step, access)):
            run = None
        base, guard, stride = (run.base, run.guard, run.step) if run else (rows.base, rows.guard, build.ZERO)
        height, pitch = shape[axis] if run else 1, shape[-1]
        looped = shape[: axis if run else -1]
        fill = fill if not looped else None
        # Mixed data is copied in the narrower of the two types.
        stored = self.kernel.buffers[access.buffer].dtype
        unit = I32 if atomic and stored is U32 else stored if stored.size < access.dtype.size else access.dtype
        per_element, per_stored = access.dtype.size // unit.size, stored.size // unit.size
        with values.each(looped) as position:
            coords = (*position, build.ZERO, build.ZERO)
            length, holds = (values.element(item, coords[: len(shape)]) for item in (rows.length, guard))
            count = values.element(least(run.stops, height, known), coords[: len(shape)]) if run else build.ONE
            if fill:
                count, holds = build.select(holds, count, 0), build.TRUE
            valid = values.scalar(count, "rows"), values.scalar(known.simplify(build.mul(length, per_element)), "count")
            tests = [test for test in (holds, build.gt(count, 0), build.gt(length, 0)) if not known.proves(test)]
            condition = values.scalar(build.all_of(tests))
            with values.scope("branch") as body:
                start = values.scalar(build.mul(flatten(position, looped), height * pitch))
                offset = values.element(build.mul(base, per_stored), coords[: len(shape)])
                part = tile.part(start, height * pitch).viewed_as(unit)
                padding = values.scalar(fill) if fill and not is_aligned(known.divisor(length), unit) else None
                # A lone row's count may be 0 or 1 at run time, and its gap must be one that a copy can have.
                spacing = build.mul(stride, per_stored) if run else build.const(pitch * per_element)
                where = values.scalar(offset), *valid, values.scalar(spacing)
                is_relayed = known.dialect.has_tile_types and part.count * unit.size < tile.count * tile.dtype.size
                near = values.fresh(unit, part.count) if is_relayed else part
                if is_relayed and not is_load:
                    values.move(near, part)
                values.emit(Copy(is_load, near, access.buffer, *where, pitch * per_element, padding, atomic))
                if is_relayed and is_load:
                    values.move(part, near)
            for step in [Branch(condition, body)] if tests else body:
                values.emit(step)
            if fill and valid != (build.const(height), build.const(pitch)):
                values.emit(Vector("pad", tile, (values.scalar(fill), *valid), rows=height, cols=pitch))
        return fill is not None

    def load(self, load: Load) -> Tile | Expr:
        access, values, known = load.access, self.values, self.known
        dtype, mask = access.dtype, access.mask
        offset = self.offset(access)
        distinct = build.common_shape(offset.shape, mask.shape)
        if math.prod(distinct) == 1:
            offset, mask, fill = (
                values.element(item, (build.ZERO,) * len(item.shape)) for item in (offset, mask, load.fill)
            )
            if math.prod(load.fill.shape) == 1:
                return values.operand(
                    build.broadcast(self._one(access, offset, mask, fill, load.result.name), access.shape)
                )
            loaded = self._one(access, offset, mask, build.undef(dtype), load.result.name)
            return values.tile(build.broadcast(build.select(mask, loaded, load.fill), access.shape))
        access = replace(access, shape=distinct, index=(offset,), flat=True)
        label = load.result.name or f"{access.buffer}_in"
        if not (layout := self._layout(access, is_load=True)):
            tile = values.fresh(dtype, math.prod(distinct), label)
            with values.each(distinct) as coords:
                place, holds = (values.element(item, coords) for item in (offset, mask))
                fill = values.element(load.fill, coords) if not load.fill.shape else build.undef(dtype)
                value = self._one(access, place, holds, fill, "")
                values.emit(Put(tile, values.scalar(flatten(coords, distinct)), values.scalar(value)))
            loaded, is_filled = values.as_variable(tile, distinct), not load.fill.shape
        else:
            shape, rows = layout
            tile = values.fresh(dtype, math.prod(rows.shape), label)
            is_direct = rows.shape == shape and rows.places == iotas(shape)
            can_pad = known.dialect.pads_loads and dtype.size == self.kernel.buffers[access.buffer].dtype.size in (2, 4)
            pads = is_direct and can_pad and not (load.fill.shape or isinstance(load.fill, Undef))
            is_filled = self._copy(rows, tile, access, True, load.fill if pads else None, "")
            staged = values.as_variable(tile, rows.shape)
            loaded = build.reshape(build.broadcast(build.take(staged, rows.places), shape), distinct)
        is_filled = is_filled or isinstance(load.fill, Undef)
        return values.tile(
            build.broadcast(loaded if is_filled else build.select(mask, loaded, load.fill), load.access.shape)
        )

    def _one(self, access: Access, offset: Expr, mask: Expr, fill: Expr, name: str) -> Expr:
        """A load of one element, as an IR scalar."""
        values, dtype = self.values, access.dtype
        result, single = (
            build.var(dtype, name=name),
            replace(access, shape=(), index=(offset,), mask=build.TRUE, flat=True),
        )
        if mask != build.TRUE:
            merged = build.var_like(result)
            values.statements((If(mask, (Load(result, single, fill),), (), (Merge(merged, result, fill),)),))
            return merged
        var = values.variable(name or f"{access.buffer}_value", dtype)
        if access.buffer in self.constant and dtype is self.kernel.buffers[access.buffer].dtype:
            values.emit(Get(var, access.buffer, values.scalar(offset)))
        else:
            tile = values.fresh(dtype, 1)
            self._copy(Rows((1,), offset, build.ONE, build.TRUE, (), ()), tile, single, True, None, "")
            values.emit(Get(var, tile, build.ZERO))
        values.bind(result, var)
        return result

    def store(self, store: Store | Atomic) -> None:
        access, values = store.access, self.values
        value = build.broadcast(store.value, access.shape)
        if math.prod(access.shape) == 1:
            zeros = (build.ZERO,) * len(access.shape)
            offset, mask = (values.element(item, zeros) for item in (self.offset(access), access.mask))
            rows, staged = Rows((1,), offset, build.ONE, mask, (), ()), build.reshape(value, (1,))
        elif layout := self._layout(access, is_load=False):
            shape, rows = layout
            staged = build.broadcast(build.take(build.reshape(value, shape), rows.elements), rows.shape)
        else:
            self.one_by_one(store)
            return
        source = values.tile(staged)
        values.move(tile := values.fresh(access.dtype, source.count, f"{access.buffer}_out"), source)
        self._copy(rows, tile, access, False, None, store.op if isinstance(store, Atomic) else "")

    def one_by_one(self, store: Store | Atomic) -> None:
        access, values = store.access, self.values
        with values.each(access.shape) as coords:
            offset, mask, value = (
                values.element(item, coords) for item in (self.offset(access), access.mask, store.value)
            )
            single = replace(access, shape=(), index=(offset,), mask=build.TRUE, flat=True)
            values.statements((If(mask, (replace(store, access=single, value=value),)),))
