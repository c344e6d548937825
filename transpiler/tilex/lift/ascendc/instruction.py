"""An instruction: masked loads and stores of whole tiles, all on one pipe."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tilex.ir import build
from tilex.ir.elements import flatten, iotas
from tilex.ir.ops import Access, Atomic, Expr, Load, Store
from tilex.ir.types import BOOL, U8, DType
from tilex.lift.ascendc.core import BLOCK_BYTES, Area, Call, Tensor
from tilex.lift.threads import bits
from tilex.lift.threads.memory import Memory, is_multiple
from tilex.lift.threads.values import span


def below(index: Expr, count: Expr) -> Expr:
    """`index < count`, decided where that is plain."""
    known = build.int_of(count)
    return build.TRUE if known is not None and span(index)[1] < known else build.lt(index, count)


class Instruction:
    """Indices count a tensor's own elements, from its start."""

    def __init__(self, call: Call, pipe: str) -> None:
        self.call, self.b, self.pipe = call, call.b, pipe
        self.number = self.b.tick()
        self.b.tile_operations += 1

    def aligned(self, tensor: Tensor, size: int = BLOCK_BYTES) -> Tensor:
        size = size if tensor.areas else tensor.dtype.size
        message = f"an operand of {self.call.name} in {tensor.name} does not start on a multiple of {size} bytes"
        self.b.claim(is_multiple(tensor.pointer.offset, size), "align", message)
        return tensor

    def _accesses(self, tensor: Tensor, index: Expr, mask: Expr, shape: tuple[int, ...]) -> Iterator[Access]:
        """One for each buffer that the tensor may lie in. A bool tensor is indexed in bits."""
        pointer, dtype = tensor.pointer, tensor.dtype
        for memory in pointer.targets:
            assert isinstance(memory, Memory)
            element = memory._element_type(dtype)
            if dtype.size < element.size:
                remedy = f"give {memory.name} the type {dtype} or u8 in the launch file"
                raise self.call.refused(f"of {dtype} on a buffer of {element}", remedy)
            offset, unit = (pointer.offset * 8, 1) if dtype is BOOL else (pointer.offset, element.size)
            whole, rest = offset.divide((), unit)
            start = build.add(build.floordiv(rest.to_expr(), unit), whole.to_expr())
            place = build.add(start, build.mul(index, dtype.size // element.size))
            here = build.and_(pointer.points_into(memory), mask)
            if isinstance(memory, Area):
                place = self._in_area(memory, tensor, place, here, element)
            moved = element if dtype.size == element.size and dtype is not BOOL else dtype
            access = build.access(memory.name, moved, [place], here, flat=True, shape=shape)
            yield replace(access, pipe=self.pipe, instruction=self.number)

    def _in_area(self, area: Area, tensor: Tensor, place: Expr, mask: Expr, element: DType) -> Expr:
        """The place among all the area's rows, with the claim that it stays in its own."""

        def elements(size: Expr) -> Expr:
            return build.mul(size, 8) if element is BOOL else build.floordiv(size, element.size)

        length = elements(build.const(area.room))
        if area.rows > 1 or build.int_of(area.size) is None:
            last = build.add(place, tensor.dtype.size // element.size - 1)
            inside = build.and_(below(last, elements(area.size)), below(build.unary("neg", place), build.ONE))
            message = f"{self.call.name} goes outside its buffer in {area.name}"
            self.b.claim(build.implies(mask, inside), "bounds", message)
        return build.add(build.mul(build.mod(tensor.row, area.rows), length), place)

    def load(self, tensor: Tensor, index: Expr, mask: Expr, fill: Expr | None = None) -> Expr:
        value = None
        fill = build.undef(tensor.dtype) if fill is None else fill
        accesses = list(self._accesses(tensor, index, mask, ()))
        for access, memory in zip(accesses, tensor.pointer.targets, strict=True):
            result = build.var(access.dtype, access.shape, loc=self.b.loc)
            self.b.emit(Load(result, access, bits.reinterpret(fill, access.dtype), loc=self.b.loc))
            loaded = bits.reinterpret(result, tensor.dtype)
            value = loaded if value is None else build.select(tensor.pointer.points_into(memory), loaded, value)
        assert value is not None
        return value

    def store(self, tensor: Tensor, index: Expr, mask: Expr, value: Expr, atomic: str = "") -> None:
        loc = self.b.loc
        for access in self._accesses(tensor, index, mask, value.shape):
            stored = build.spread(self.b.located(bits.reinterpret(value, access.dtype)), access.shape)
            if not atomic:
                self.b.emit(Store(access, stored, loc=loc))
            elif access.dtype is tensor.dtype:
                self.b.emit(Atomic(atomic, build.var(access.dtype, access.shape), access, stored, loc=loc))
            else:
                remedy = f"give {access.buffer} the type {tensor.dtype} in the launch file"
                raise self.call.refused(f"as an atomic {tensor.dtype} update of {access.dtype}", remedy)

    def spoil(self, tensor: Tensor, count: Expr) -> None:
        """Leave the first elements of a work tensor undefined."""
        index = build.iota(self.call.core.extent(count, tensor.room, what=f"the work space of {self.call.name}"))
        self.store(self.aligned(tensor), index, below(index, count), build.undef(tensor.dtype))

    def holds_bits(self, tensor: Tensor) -> bool:
        """Whether a mask in this tensor is kept one bit an element."""
        return all(area.dtype in (BOOL, None) for area in tensor.areas)

    def load_bits(self, tensor: Tensor, index: Expr, mask: Expr) -> Expr:
        if self.holds_bits(tensor):
            return self.load(tensor.viewed(BOOL), index, mask)
        byte = self.load(tensor.viewed(U8), build.floordiv(index, 8), mask)
        return build.ne(build.and_(build.binary("shr", byte, build.cast(build.mod(index, 8), U8)), 1), 0)

    def store_bits(self, tensor: Tensor, count: Expr, value: Expr) -> None:
        """The first `count` elements of `value`, in row-major order. Both are a whole number of bytes."""
        length = math.prod(value.shape)
        if self.holds_bits(tensor):
            index = flatten(iotas(value.shape), value.shape)
            return self.store(tensor.viewed(BOOL), index, below(index, count), value)
        weights = build.cast(build.binary("shl", 1, build.iota(8, 1, 2)), U8)
        packed = build.reduce("add", build.select(build.reshape(value, (length // 8, 8)), weights, 0), 1)
        index = build.iota(length // 8)
        return self.store(tensor.viewed(U8), index, below(index, build.floordiv(count, 8)), packed)
