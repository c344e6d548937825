"""Loads, stores and atomics, as one thread does its share of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tilex.ir import arith, build, walk
from tilex.ir.elements import flatten
from tilex.ir.errors import CapacityError
from tilex.ir.kernel import Buffer, Space
from tilex.ir.ops import Atomic, Expr, Load, Store, Undef
from tilex.ir.types import BF16, F16, I32, U16
from tilex.lower.threads import atomics, vectors
from tilex.lower.threads.addresses import address, interior
from tilex.lower.threads.block import Block, Held, Site, Staged, Touch, guarded
from tilex.lower.threads.layout import Nest, first_copy, loops, run_of
from tilex.lower.threads.placement import space_of
from tilex.lower.threads.plan import Array, Code, CopyAhead, CopyVector, Declare, Element, Home, Loop, Set, Update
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


def as_private(block: Block, array: Array, uses: Sequence[walk.MemoryOp]) -> Array:
    """Scratch as an array in each thread, if every thread keeps to its own column of it."""
    scalars, (size,) = block.scalars, array.extents
    for op in uses:
        if isinstance(op, Atomic) or op.access.dtype is not array.dtype or size % scalars.threads:
            return array
        transfer = Transfer(block, op, array)
        if not scalars.equal(build.mod(transfer.offset, scalars.threads), scalars.thread.index):
            return array
    return Array(array.name, array.dtype, (size // scalars.threads,))


def split_by_interior(transfers: Sequence["Transfer"], code: Callable[[bool], Code]) -> Code:
    """`code(True)` where no edge of a buffer cuts these tiles, which the whole block agrees on; else `code(False)`."""
    inside = build.all_of(dict.fromkeys(test for each in transfers for test in build.conjuncts(each.interior)))
    if inside == build.TRUE or inside == build.FALSE:
        return code(inside == build.TRUE)
    return guarded(inside, *code(True), otherwise=code(False))


class Transfer:
    """One memory statement, in the longest vectors that it allows; with a `part`, those elements of it."""

    def __init__(self, block: Block, op: walk.MemoryOp, array: Array, part: Nest | None = None) -> None:
        self.block, self.op, self.array, self.access = block, op, array, op.access
        self.buffer, scalars = block.kernel.buffers[op.access.buffer], block.scalars
        layout = part.layout if part else block.layouts[space_of(op)]
        #: Threads that hold copies all load, but only the first of them writes.
        self.elected = build.TRUE if isinstance(op, Load) else first_copy(layout, scalars)
        most = 1 if isinstance(op, Atomic) else min(run_of(layout), block.abilities.max_lanes)
        self.vector: vectors.VectorAccess | None = None
        for lanes in [*vectors.widths(self.access, self.buffer, most), 1]:
            self.lanes = lanes
            self.nest: Nest = part or block.nest(layout, lanes)
            self.offset = vectors.offset_at(self.access, self.buffer, self.nest.coords, scalars)
            mask = scalars.element(self.access.mask, self.nest.coords)
            self.mask = mask if part else scalars.simplify(build.and_(self.nest.inside(), mask))
            if lanes > 1:
                lane = self.nest.counters[-1]
                self.vector = vectors.as_vector(self.offset, self.mask, lane, self.access, self.buffer, scalars)
            if self.vector:
                break
        #: Where `interior` holds, only `inner_mask` is left to test.
        self.interior, self.inner_mask = interior(self.mask, scalars)
        self.has_edge = bool(self.vector and self.vector.has_edge)
        self._has_small_span, self._tests_span = scalars.within(self.buffer.span, *I32.limits), False

    def narrow_interior(self) -> None:
        """Make `interior` also say that offsets fit in 32 bits, which halves the instructions that a copy takes."""
        if not (self._has_small_span or self.access.flat) and self.inner_mask == build.TRUE:
            fits = build.le(self.block.scalars.simplify(self.buffer.span), I32.limits[1])
            if self.block.passed.issuperset(walk.symbols([fits])):
                self.interior, self._tests_span = build.and_(self.interior, fits), True

    def place(self, *, of_vector: bool = False, is_active: bool = True, inside: bool = False) -> Element:
        coords = self.nest.coords
        if of_vector:
            coords = tuple(walk.substitute(coord, {self.nest.counters[-1].index: build.ZERO}) for coord in coords)
        if self.array.home is Home.REGISTERS:
            row = self.block.clamped(build.floordiv(self.offset, self.block.scalars.threads), self.array.extents[0])
            return self.array.at(self.block.resolve(row))
        is_small = is_active and (self._has_small_span or (inside and self._tests_span))
        offset = address(self.access, self.buffer, coords, self.block.scalars, is_small)
        return replace(self.array.at(self.block.resolve(offset)), dtype=self.access.dtype)

    def _vector_guard(self, inside: bool) -> Expr | None:
        """The test of a whole vector, or None if elements must be moved one by one."""
        if not self.vector:
            return None
        lane, scalars = self.nest.counters[-1], self.block.scalars
        mask = self.inner_mask if inside else self.mask
        vector = vectors.as_vector(self.offset, mask, lane, self.access, self.buffer, scalars)
        return None if vector is None or vector.has_edge else self.block.resolve(vector.guard)

    def touch(self, effect: str) -> None:
        site = None
        if self.access.dtype.size == self.buffer.dtype.size:
            by_axis = self.access.index if self.buffer.strides is None and not self.access.flat else ()
            indices = tuple(self.block.scalars.element(index, self.nest.coords) for index in by_axis)
            site = Site(self.offset, indices, build.and_(self.elected, self.mask))
        if self.array.home in (Home.GLOBAL, Home.SHARED):
            self.block.touch(Touch(self.array, effect, self.buffer.name, site))

    def _fill(self) -> Expr:
        assert isinstance(self.op, Load)
        fill = self.block.value_at(self.op.fill, self.nest)
        return build.const(0, fill.dtype) if isinstance(fill, Undef) else fill

    def read(self, held: Held, coords: Sequence[Expr], inside: bool, *, zeroed: bool = False) -> Code:
        """Fill `held`, whose element `coords` the nest is at."""
        block, nest, fill = self.block, self.nest, self._fill()
        mine = block.own(held, coords)
        if (guard := self._vector_guard(inside)) is None:
            mask = block.resolve(self.inner_mask if inside else self.mask)
            return nest.around(Set(mine, build.select(mask, self.place(), fill)))
        whole = CopyVector(held.array.at(*mine.indices[:-1]), self.place(of_vector=True))
        masked = () if zeroed else loops(nest.counters[-1:], [Set(mine, fill)])
        return loops(nest.counters[:-1], guarded(guard, whole, otherwise=masked))

    def _split(self, code: Callable[[bool], Code]) -> Code:
        """A test of each vector costs next to nothing, unless an edge can cut through one."""
        return split_by_interior([self], code) if self.has_edge else code(False)

    def load(self, op: Load) -> None:
        fill = self._fill()
        held = self.block.hold(op.result, self.lanes)
        is_guarded = self.vector is not None and not self.has_edge and self.mask != build.TRUE
        zeroed = is_guarded and fill == build.const(0, fill.dtype)
        code = self._split(lambda inside: self.read(held, self.nest.coords, inside, zeroed=zeroed))
        self.touch("read")
        self.block.step(Declare(held.array, zeroed=zeroed), *code)

    def copy_to(self, copy: Staged, inside: bool) -> Code:
        """Start copying the tile to shared memory, with zeros where it is masked."""
        nest, scalars, guard = self.nest, self.block.scalars, self._vector_guard(inside)
        assert guard is not None
        start = build.sub(copy.offset(nest.coords), nest.counters[-1].index)
        target, source = (
            copy.array.at(scalars.simplify(start)),
            self.place(of_vector=True, is_active=guard == build.TRUE, inside=inside),
        )
        return loops(nest.counters[:-1], [CopyAhead(target, source, guard, self.lanes * source.dtype.size)])

    def load_to_shared(self, op: Load) -> None:
        """Element by element in a rolled loop, for a product's operand that needs no registers."""
        block, nest = self.block, self.nest
        copy = block.shared_copy(op.result, nest.layout, for_product=True)
        value = build.select(block.resolve(self.mask), self.place(), self._fill())
        code = nest.around(Set(copy.array.at(block.scalars.simplify(copy.offset(nest.coords))), value))
        code = tuple(replace(stmt, unrolled=False) if isinstance(stmt, Loop) else stmt for stmt in code)
        self.touch("read")
        block.touch(Touch(copy.array, "write"))
        block.step(*guarded(first_copy(nest.layout, block.scalars), *code))
        block.keep_in_shared(op.result, copy)

    def store(self, op: Store) -> None:
        block, nest = self.block, self.nest
        value = block.value_at(op.value, nest)
        name = block.scalars.namer.fresh(f"{self.array.name}_out") if self.vector else ""

        def code(inside: bool) -> Code:
            if (guard := self._vector_guard(inside)) is None:
                mask = block.resolve(self.inner_mask if inside else self.mask)
                return nest.around(*guarded(mask, Set(self.place(), value)))
            lane, packed = nest.counters[-1], Array(name, value.dtype, (self.lanes,), is_vector=True)
            pack = loops([lane], [Set(packed.at(lane.index), value)])
            whole = CopyVector(self.place(of_vector=True), packed.at())
            return loops(nest.counters[:-1], guarded(guard, Declare(packed), *pack, whole))

        body = self._split(code)
        self.touch("write")
        block.step(*guarded(self.elected, *body))

    def atomic(self, op: Atomic, is_used: bool) -> None:
        block, nest = self.block, self.nest
        value, mask = block.value_at(op.value, nest), block.resolve(self.mask)
        held = block.hold(op.result) if is_used else None
        update = Update(op.op, self.place(), value, block.own(held, nest.coords) if held else None, op.loc)
        self.touch("write" if is_used or op.op == "exchange" else op.op)
        declare = [Declare(held.array, zeroed=True)] if held else []
        block.step(*declare, *guarded(self.elected, *nest.around(*guarded(mask, *atomics.available(update, block)))))
        if held and self.elected != build.TRUE:
            self._tell_copies(held)

    def _tell_copies(self, held: Held) -> None:
        block, nest = self.block, self.nest
        shape = tuple(axis.padded for axis in nest.layout)
        shared = block.shared(f"{held.array.name}_shared", held.array.dtype, shape)
        place, mine = shared.at(block.scalars.simplify(flatten(nest.coords, shape))), block.own(held, nest.coords)
        block.touch(Touch(shared, "write"))
        block.step(*guarded(self.elected, *nest.around(Set(place, mine))))
        block.touch(Touch(shared, "read"))
        block.step(*nest.around(Set(mine, place)))
