"""Scratch buffers and constant tables, which keep one place in UB for the whole kernel."""

import math

from tilex.ir import build, views
from tilex.ir.errors import CapacityError
from tilex.ir.kernel import Buffer
from tilex.ir.ops import Access, Expr, Load, Store, Undef
from tilex.ir.types import BOOL, STORED_DTYPES, U8, DType
from tilex.lower.pipes.plan import Branch, Put, Storage, Tile, is_aligned
from tilex.lower.pipes.values import Values


def _unsigned(dtype: DType) -> DType:
    return STORED_DTYPES[f"u{dtype.bits}"]


class Scratch:
    def __init__(self, values: Values, buffer: Buffer) -> None:
        self.values, self.known, self.buffer = values, values.known, buffer
        span = self.known.bounds(buffer.span)[1]
        if not math.isfinite(span):
            remedy = "add a clause that limits its size"
            raise CapacityError(f"nothing limits the size of {buffer.name}, which must fit in UB", buffer.loc, remedy)
        dtype = U8 if buffer.dtype is BOOL else buffer.dtype
        self.tile = Tile(Storage(buffer.name, dtype, int(span), pinned=True, loc=buffer.loc), dtype, int(span))
        for position, number in enumerate(buffer.data):
            values.emit(Put(self.tile, build.const(position), build.const(number, dtype)))

    def _words(self, access: Access) -> tuple[Tile, Expr, int]:
        """The buffer in a type that the access starts on, its position there, and the words in each element."""
        offset = views.flat_offset(access, self.buffer, self.known)
        start = build.mul(offset, self.tile.dtype.size)
        if is_whole := self.known.divisor(start) % access.dtype.size == 0:
            offset = self.known.simplify(build.floordiv(start, access.dtype.size))
        tile = self.tile.viewed_as(access.dtype if is_whole else _unsigned(self.tile.dtype))
        return tile, offset, access.dtype.size // tile.dtype.size

    def load(self, load: Load) -> Tile | Expr:
        access, values = load.access, self.values
        tile, position, words = self._words(access)
        now = values.as_variable(tile, (tile.count,))
        value = build.take(now, [position])
        if words > 1:
            wide = _unsigned(access.dtype)
            parts = (build.cast(build.take(now, [build.add(position, k)]), wide) for k in range(words))
            value = build.const(0, wide)
            for k, part in enumerate(parts):
                value = build.or_(value, build.binary("shl", part, k * tile.dtype.bits))
            value = build.bitcast(value, access.dtype)
        value = value if isinstance(load.fill, Undef) else build.select(access.mask, value, load.fill)
        result = values.operand(build.broadcast(value, access.shape))
        if isinstance(result, Tile) and result.storage.pinned:
            values.move(copy := values.fresh(result.dtype, result.count), result)
            return copy
        return result

    def store(self, store: Store) -> None:
        access, values = store.access, self.values
        if isinstance(store.value, Undef):
            return
        tile, position, words = self._words(access)
        count = math.prod(access.shape)
        if count > 1 and words == 1 and access.mask == build.TRUE and is_aligned(count, tile.dtype):
            flat = self.known.pointwise(build.reshape(build.broadcast(position, access.shape), (count,)))
            line = views.affine(flat, (count,), self.known)
            if line and line.steps == (build.ONE,) and is_aligned(self.known.divisor(line.base), tile.dtype):
                source = values.tile(build.broadcast(store.value, access.shape))
                values.move(tile.part(values.scalar(line.base), count), source)
                return
        with values.each(access.shape) as coords:
            place, mask, value = (values.element(item, coords) for item in (position, access.mask, store.value))
            parts = [value]
            if words > 1:
                bits = build.bitcast(value, _unsigned(access.dtype))
                parts = [build.cast(build.binary("shr", bits, k * tile.dtype.bits), tile.dtype) for k in range(words)]
            condition = values.scalar(mask)
            with values.scope("branch") as body:
                for k, part in enumerate(parts):
                    values.emit(Put(tile, values.scalar(build.add(place, k)), values.scalar(part)))
            for step in body if mask == build.TRUE else [Branch(condition, body)]:
                values.emit(step)
