"""Values as little-endian bytes."""

from collections.abc import Iterable
from functools import reduce

from tilex.ir import build
from tilex.ir.ops import Expr, Undef
from tilex.ir.types import BOOL, U8, U16, U32, U64, DType

UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64}


def reinterpret(value: Expr, dtype: DType) -> Expr:
    """The same bytes as another type of that size."""
    if value.dtype is dtype:
        return value
    if isinstance(value, Undef) or BOOL in (value.dtype, dtype):
        return build.cast(value, dtype)
    return build.bitcast(value, dtype)


def to_bits(value: Expr) -> Expr:
    return reinterpret(value, UNSIGNED[value.dtype.size])


def assemble(pieces: Iterable[tuple[int, Expr]], start: int, dtype: DType) -> Expr:
    """The value at byte `start` of an object, given the values in it by position. Padding reads as zero."""
    word = UNSIGNED[dtype.size]
    parts = []
    for position, piece in pieces:
        if position == start and piece.dtype.size == dtype.size:
            return reinterpret(piece, dtype)
        if start - piece.dtype.size < position < start + dtype.size:
            low = build.binary("shr", to_bits(piece), 8 * max(start - position, 0))
            parts.append(build.binary("shl", build.cast(low, word), 8 * max(position - start, 0)))
    return reinterpret(reduce(build.or_, parts), dtype) if parts else build.undef(dtype)


def overwrite(old: Expr, position: int, value: Expr) -> Expr:
    """`old` with `value` written over it, starting `position` bytes after its own start."""
    size = old.dtype.size
    word = UNSIGNED[size]
    covered = range(max(position, 0), min(position + value.dtype.size, size))
    if len(covered) == size or isinstance(old, Undef):
        return assemble([(position, value)], 0, old.dtype)
    kept = sum(0xFF << 8 * byte for byte in range(size) if byte not in covered)
    return reinterpret(build.or_(build.and_(to_bits(old), kept), assemble([(position, value)], 0, word)), old.dtype)
