"""Loads, stores and atomics, as one thread does its share of them."""

import math
from dataclasses import replace

import numpy as np

from tilex.ir import arith, build, walk
from tilex.ir.elements import flatten
from tilex.ir.errors import CapacityError
from tilex.ir.kernel import Buffer, Space
from tilex.ir.ops import Atomic, Expr, Load, Store, Undef
from tilex.ir.types import BF16, F16, U16
from tilex.lower.threads import atomics, vectors
from tilex.lower.threads.block import Block, Held, Site, Touch, guarded
from tilex.lower.threads.layout import Layout, Nest, first_copy, loops, run_of
from tilex.lower.threads.placement import space_of
from tilex.lower.threads.plan import Array, CopyVector, Declare, Element, Home, Set, Update
from tilex.lower.threads.scalars import Scalars


def buffer_array(buffer: Buffer, name: str, scalars: Scalars) -> Array:
    if buffer.space is Space.GLOBAL:
        return Array(name, buffer.dtype, home=Home.GLOBAL)
    if buffer.space is Space.SCRATCH:
        most = scalars.bounds(buffer.span)[1]
        if not math.isfinite(most):
            raise CapacityError(f"nothing limits the size of {buffer.name}", buffer.loc, "add a clause that does")
        return Array(name, buffer.dtype, (int(most),), Home.SHARED)
    if buffer.dtype in (F16, BF16):  # as bits, which every language can initialise
        bits = np.array(buffer.data, arith.NUMPY_DTYPES[buffer.dtype]).view(np.uint16).tolist()
        return Array(name, U16, (len(bits),), Home.TABLE, data=tuple(bits))
    return Array(name, buffer.dtype, (len(buffer.data),), Home.TABLE, data=buffer.data)


class Transfer:
    """One memory statement, in the longest vectors that it allows."""

    def __init__(self, block: Block, op: walk.MemoryOp, array: Array) -> None:
        self.block, self.op, self.array, self.access = block, op, array, op.access
        self.buffer, scalars = block.kernel.buffers[op.access.buffer], block.scalars
        self.layout: Layout = block.layouts[space_of(op)]
        #: Threads that hold copies all load, but only the first of them writes.
        self.elected = build.TRUE if isinstance(op, Load) else first_copy(self.layout, scalars)
        most = 1 if isinstance(op, Atomic) else min(run_of(self.layout), block.abilities.max_lanes)
        self.vector: vectors.VectorAccess | None = None
        for self.lanes in [*vectors.widths(self.access, self.buffer, most), 1]:
            self.nest: Nest = block.nest(self.layout, self.lanes)
            self.offset = vectors.offset_at(self.access, self.buffer, self.nest.coords, scalars)
            mask = scalars.element(self.access.mask, self.nest.coords)
            self.mask = scalars.simplify(build.and_(self.nest.inside(), mask))
            if self.lanes > 1:
                lane = self.nest.counters[-1]
                self.vector = vectors.as_vector(self.offset, self.mask, lane, self.access, self.buffer, scalars)
            if self.vector:
                break

    def place(self, offset: Expr) -> Element:
        return replace(self.array.at(self.block.resolve(offset)), dtype=self.access.dtype)

    def touch(self, effect: str) -> None:
        site = None
        if self.access.dtype.size == self.buffer.dtype.size:
            by_axis = self.access.index if self.buffer.strides is None and not self.access.flat else ()
            indices = tuple(self.block.scalars.element(index, self.nest.coords) for index in by_axis)
            site = Site(self.offset, indices, build.and_(self.elected, self.mask))
        if self.array.home is not Home.TABLE:
            self.block.touch(Touch(self.array, effect, self.buffer.name, site))

    def load(self, op: Load) -> None:
        block, nest, vector = self.block, self.nest, self.vector
        fill = block.value_at(op.fill, nest)
        zero = build.const(0, fill.dtype)
        fill = zero if isinstance(fill, Undef) else fill
        value = build.select(block.resolve(self.mask), self.place(self.offset), fill)
        held = block.hold(op.result, self.lanes)
        mine = block.own(held, nest.coords)
        self.touch("read")
        if vector is None:
            block.step(Declare(held.array), *nest.around(Set(mine, value)))
            return
        guard = block.resolve(vector.guard)
        zeroed = fill == zero and not vector.has_edge and guard != build.TRUE
        edge = () if zeroed else loops(nest.counters[-1:], [Set(mine, value if vector.has_edge else fill)])
        whole = CopyVector(held.array.at(*mine.indices[:-1]), self.place(vector.offset))
        block.step(
            Declare(held.array, zeroed=zeroed), *loops(nest.counters[:-1], guarded(guard, whole, otherwise=edge))
        )

    def store(self, op: Store) -> None:
        block, nest, vector = self.block, self.nest, self.vector
        value = block.value_at(op.value, nest)
        if vector is None:
            code = nest.around(*guarded(block.resolve(self.mask), Set(self.place(self.offset), value)))
        else:
            lane, guard = nest.counters[-1], block.resolve(vector.guard)
            name = block.scalars.namer.fresh(f"{self.array.name}_out")
            packed = Array(name, value.dtype, (self.lanes,), is_vector=True)
            pack = (Declare(packed), *loops([lane], [Set(packed.at(lane.index), value)]))
            whole = CopyVector(self.place(vector.offset), packed.at())
            if vector.has_edge:
                one = guarded(block.resolve(self.mask), Set(self.place(self.offset), packed.at(lane.index)))
                code = loops(nest.counters[:-1], (*pack, *guarded(guard, whole, otherwise=loops([lane], one))))
            else:
                code = loops(nest.counters[:-1], guarded(guard, *pack, whole))
        self.touch("write")
        block.step(*guarded(self.elected, *code))

    def atomic(self, op: Atomic, is_used: bool) -> None:
        block, nest = self.block, self.nest
        value, mask = block.value_at(op.value, nest), block.resolve(self.mask)
        held = block.hold(op.result) if is_used else None
        update = Update(op.op, self.place(self.offset), value, held and block.own(held, nest.coords), op.loc)
        self.touch("write" if is_used or op.op == "exchange" else op.op)
        declare = [Declare(held.array, zeroed=True)] if held else []
        block.step(*declare, *guarded(self.elected, *nest.around(*guarded(mask, *atomics.available(update, block)))))
        if held and self.elected != build.TRUE:
            self._tell_copies(held)

    def _tell_copies(self, held: Held) -> None:
        block, nest = self.block, self.nest
        shape = tuple(axis.padded for axis in self.layout)
        shared = block.shared(f"{held.array.name}_shared", held.array.dtype, shape)
        place, mine = shared.at(block.scalars.simplify(flatten(nest.coords, shape))), block.own(held, nest.coords)
        block.touch(Touch(shared, "write"))
        block.step(*guarded(self.elected, *nest.around(Set(place, mine))))
        block.touch(Touch(shared, "read"))
        block.step(*nest.around(Set(mine, place)))
