"""Tiles of every dtype in terms of those that the vector unit has. None means that only the scalar unit can."""

from tilex.ir import build
from tilex.ir.build import binary, cast
from tilex.ir.ops import Binary, Bitcast, Cast, Compare, Const, Expr, Iota, Reduce, Scan, Select, Unary, Var
from tilex.ir.types import BF16, BOOL, F16, F32, I8, I16, I32, I64, INDEX, U8, U16, U32, U64, DType, next_pow2
from tilex.lower.pipes import choices, shapes
from tilex.lower.pipes.native import (
    EXACT_IN_F32,
    SHAPE_OPS,
    Knowledge,
    Native,
    computed_in,
    native,
    size_of,
    view,
    with_values,
)

SMALL = (I8, U8, I16, U16)
#: Ops whose low bits depend only on their operands' low bits.
_MODULAR = frozenset({"add", "sub", "mul", "neg", "not", "and", "or", "xor"})
_DIVISIONS = frozenset({"div", "rem", "floordiv", "mod", "cdiv"})
#: Below this, a quotient worked out in f32 is exact.
_LARGEST_DIVIDEND = 1 << 21
#: The conversions of the chip that the plan uses.
_DIRECT = {
    *((F16, other) for other in (I8, U8, I32)),
    *((F32, other) for other in (F16, BF16, I32, I64)),
    *((other, F32) for other in (F16, BF16, I16, I32, I64)),
    *((I8, F16), (U8, F16), (I32, I16), (I32, I64)),
}


def converted(value: Expr, dtype: DType) -> Expr:
    """A cast by the chip's conversions, of values that the result can hold."""
    source = value.dtype
    if source is dtype:
        return value
    if (source, dtype) not in _DIRECT:
        return converted(converted(value, F16 if 1 in (source.size, dtype.size) else F32), dtype)
    if source.is_float and dtype.is_int:
        mode = "trunc"
    else:
        mode = "rint" if dtype.is_float and dtype.size <= source.size else "none"
    return native("convert", value, value, mode=mode, dtype=dtype)


def _wrapped(word: Expr, dtype: DType) -> Expr:
    spare = 32 - dtype.bits
    if dtype.is_signed:
        return binary("shr", binary("shl", word, spare), spare)
    return binary("and", word, (1 << dtype.bits) - 1) if spare else word


def narrowed(expr: Expr) -> Expr:
    """A tile of at most 32-bit integers, from its values as i32."""
    word = cast(expr, I32)
    if expr.dtype is U16:
        return view(converted(_wrapped(word, I16), I16), expr.shape, dtype=U16)
    return view(word, expr.shape, dtype=U32) if expr.dtype is U32 else converted(word, expr.dtype)


def is_stored(value: Expr) -> bool:
    """Whether the tile exists in its own dtype before anything asks for it in another."""
    return isinstance(value, Var | Native | Bitcast)


def _as_number(truth: Expr, known: Knowledge) -> Expr | None:
    """A bool tile as 0.0 and 1.0."""
    match truth:
        case Compare():
            return build.select(truth, build.const(1, F32), 0) if choices.test_of(truth, known) else None
        case Unary(_, value):
            return build.sub(1, cast(value, F32))
        case Binary("xor", a, b):
            return build.unary("abs", build.sub(cast(a, F32), cast(b, F32)))
        case Binary(op, a, b):
            return binary("min" if op == "and" else "max", cast(a, F32), cast(b, F32))
        case Reduce(op, value, axis) | Scan(op, value, axis):
            combine = build.reduce if isinstance(truth, Reduce) else build.scan
            if op == "xor":
                return cast(binary("and", cast(combine("add", cast(value, F32), axis), I32), 1), F32)
            return combine("min" if op == "and" else "max", cast(value, F32), axis)
    return computed_in(truth, F32)


def divided(op: str, a: Expr, b: Expr, known: Knowledge) -> Expr | None:
    """An integer division as i32, where shifts or f32 can do it."""
    x, y = cast(a, I32), cast(b, I32)
    if op == "cdiv":
        return None
    if (divisor := build.int_of(b)) and 0 < divisor == next_pow2(divisor) < 1 << 31 and known.is_narrow(a):
        shift = divisor.bit_length() - 1
        rounds_down = op in ("floordiv", "mod") or known.fits(a, 0, I32.limits[1])
        quotient = binary(
            "shr", x if rounds_down else build.add(x, binary("and", binary("shr", x, 31), divisor - 1)), shift
        )
    elif known.fits(a, 0, _LARGEST_DIVIDEND) and known.fits(b, 1, I32.limits[1]):
        middle = build.add(cast(x, F32), 0.5)
        quotient = cast(build.mul(middle, build.div(1, cast(y, F32))), I32)
    else:
        return None
    return build.sub(x, build.mul(quotient, y)) if op in ("rem", "mod") else quotient


def shifted_logically(word: Expr, amount: Expr) -> Expr:
    sign_bits = binary("shl", binary("shr", build.const(I32.limits[0], I32), amount), 1)
    return binary("and", binary("shr", word, amount), build.not_(sign_bits))


def _stored_word(value: Expr, known: Knowledge) -> Expr:
    if value.dtype is U32:
        return view(value, value.shape, dtype=I32)
    if value.dtype is U16:
        return _wrapped(converted(view(value, value.shape, dtype=I16), I32), U16)
    if value.dtype in SMALL:
        return converted(value, I32)
    words = view(known.held(value), (2 * size_of(value),), dtype=I32)
    return build.reshape(build.take(words, [build.mul(build.iota(size_of(value)), 2)]), value.shape)


def _low_word(value: Expr, known: Knowledge) -> Expr | None:
    """Any integer tile cast to i32."""
    dtype = value.dtype
    if is_stored(value):
        return _stored_word(value, known)
    word: Expr | None = None
    match value:
        case Iota():
            return native("index", value, dtype=I32)
        case Select() | Reduce("add" | "mul" | "and" | "or" | "xor") if dtype not in SMALL:
            return computed_in(value, I32)
        case _ if isinstance(value, (*SHAPE_OPS, Select)):
            return computed_in(value, I32)
        case Reduce("argmin" | "argmax"):
            return cast(shapes.position_of_extreme(value, known), I32)
        case Cast(inner) if inner.dtype.is_float and dtype not in SMALL:
            number = cast(inner, F32)
            if dtype is U64:  # the conversion would saturate, and so large a float has no low bits
                number = build.select(build.lt(number, 2.0**63), number, 0)
            return _stored_word(converted(number, I64), known)
        case Cast(inner):
            word = cast(inner, I32)
        case Unary(op) | Binary(op) | Reduce(op) | Scan(op) if op in _MODULAR:
            word = computed_in(value, I32)
        case Binary(op, a, b) if op in _DIVISIONS:
            word = divided(op, a, b, known)
        case Binary("shl", _, b) if dtype.bits <= 32 or known.fits(b, 0, 31):
            word = computed_in(value, I32)
        case Binary("shr", a, b) if dtype is U32:
            return shifted_logically(cast(a, I32), cast(b, I32))
        case Binary("shr", a, b) if known.is_narrow(a) and (dtype.bits <= 32 or known.fits(b, 0, 31)):
            return computed_in(value, I32)
        case Reduce("min" | "max", inner) if known.fits(inner, -EXACT_IN_F32, EXACT_IN_F32):
            return cast(computed_in(value, F32), I32)
        case Unary("abs") | Binary("min" | "max") | Reduce() | Scan() if known.is_narrow(*value.operands):
            word = computed_in(value, I32)
        case Binary("min" | "max") | Reduce() | Scan() if dtype is U32:
            lowest = I32.limits[0]
            return build.add(with_values(value, lambda item: build.add(cast(item, I32), lowest)), lowest)
        case Reduce() | Scan():
            return cast(shapes.stepwise(value), I32)
    return _wrapped(word, dtype) if word and dtype in SMALL else word


def cast_tile(expr: Cast, known: Knowledge) -> Expr | None:
    value, dtype = expr.value, expr.dtype
    source = value.dtype
    if source is BOOL and dtype.size == 1:
        return converted(cast(value, F32), dtype)
    if source is BOOL:
        return _as_number(value, known) if dtype is F32 else cast(cast(value, F32), dtype)
    if dtype in (*SMALL, U32):
        return narrowed(expr)
    if source.is_float:
        return None if dtype is U64 else converted(value, dtype)
    if dtype is I32:
        return _low_word(value, known)
    if dtype.is_float and is_stored(value) and source in (I8, U8, I16):
        return converted(value, dtype)
    if known.is_narrow(value):
        wide = converted(cast(value, I32), I64 if dtype is U64 else dtype)
        return view(wide, expr.shape, dtype=U64) if dtype is U64 else wide
    if source is U32 and dtype.is_float:
        word = cast(value, I32)
        high, low = shifted_logically(word, Const(16, dtype=I32)), binary("and", word, 0xFFFF)
        return cast(build.add(build.mul(cast(high, F32), 65536), cast(low, F32)), dtype)
    if source is INDEX and isinstance(value, Reduce | Scan):
        return cast(computed_in(value, I64), dtype)
    return converted(value, dtype) if source is I64 and dtype.is_float else None
