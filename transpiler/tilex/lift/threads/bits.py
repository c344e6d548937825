"""Values as little-endian bytes."""

from collections.abc import Iterable
from functools import reduce

from tilex.ir import build
from tilex.ir.ops import Binary, Bitcast, Cast, Const, Expr, Undef
from tilex.ir.types import BOOL, STORED_DTYPES, U8, U16, U32, U64, DType

UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64}


def reinterpret(value: Expr, dtype: DType) -> Expr:
    """The same bytes as another type of that size."""
    value = value.value if isinstance(value, Bitcast) and value.dtype is not dtype else value
    if value.dtype is dtype:
        return value
    if isinstance(value, Undef) or BOOL in (value.dtype, dtype):
        return build.cast(value, dtype)
    return build.bitcast(value, dtype)


def to_bits(value: Expr) -> Expr:
    return reinterpret(value, UNSIGNED[value.dtype.size])


def _without_unseen(word: Expr, seen: int) -> Expr:
    """`word` without the parts that have no bit in `seen`. They may be undefined, and must not spoil the rest."""
    match word:
        case Binary("or", left, right):
            kept = _without_unseen(left, seen), _without_unseen(right, seen)
            return word if kept == (left, right) else build.or_(*kept)
        case Binary("and", inner, Const(mask)):
            rest = _without_unseen(inner, seen & int(mask)) if seen & int(mask) else build.const(0, word.dtype)
            return word if rest == inner else build.and_(rest, mask)
    return word


def assemble(pieces: Iterable[tuple[int, Expr]], start: int, dtype: DType) -> Expr:
    """The value at byte `start` of an object, given the values in it by position. Padding reads as zero."""
    word = UNSIGNED[dtype.size]
    parts = []
    for position, piece in pieces:
        if position == start and piece.dtype.size == dtype.size:
            return reinterpret(piece, dtype)
        if start - piece.dtype.size < position < start + dtype.size:
            skipped = 8 * max(start - position, 0)
            low = build.binary("shr", _without_unseen(to_bits(piece), word.limits[1] << skipped), skipped)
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
    joined = build.or_(build.and_(_without_unseen(to_bits(old), kept), kept), assemble([(position, value)], 0, word))
    return reinterpret(_copied_whole(joined) or joined, old.dtype)


def _copied_whole(word: Expr) -> Expr | None:
    """The integer whose bytes these are, if they have all been copied one by one."""
    first, *others = _origins(word)
    whole = first and first[1] == 0 and first[0].dtype.size == word.dtype.size
    return first[0] if first and whole and others == [(first[0], k + 1) for k in range(len(others))] else None


def _origins(word: Expr) -> list[tuple[Expr, int] | None]:
    """For each byte of an integer: None if it is zero, else which byte of which value it is."""
    size, own = word.dtype.size, [(word, k) for k in range(word.dtype.size)]
    match word:
        case Cast(inner) if inner.dtype in STORED_DTYPES.values() and inner.dtype.is_int:
            if inner.dtype.size >= size or not inner.dtype.is_signed:
                return [*_origins(inner), *[None] * size][:size]
        case Binary("shl" | "shr" as op, inner, Const(int(amount))) if amount % 8 == 0 and not word.dtype.is_signed:
            padded = [*[None] * size, *_origins(inner), *[None] * size]
            return padded[size + amount // 8 * (1 if op == "shr" else -1) :][:size]
        case Binary("and", inner, Const(int(mask))) if all(mask >> 8 * k & 255 in (0, 255) for k in range(size)):
            return [byte if mask >> 8 * k & 1 else None for k, byte in enumerate(_origins(inner))]
        case Binary("or", left, right):
            return [
                mine if a and b else a or b for a, b, mine in zip(_origins(left), _origins(right), own, strict=True)
            ]
    return [*own]
