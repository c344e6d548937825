"""Conversions with Ascend's rounding modes, and the maths that is not one op of the IR."""

import math
from collections.abc import Callable

from tilex.ir import build
from tilex.ir.ops import Expr
from tilex.ir.types import BF16, F16, F32, I64, DType
from tilex.lift.threads import bits

ROUNDINGS = ("none", "rint", "floor", "ceil", "round", "trunc", "odd")
_DIRECTED = ROUNDINGS[1:-1]
#: The roundings that the 910B2 has for each source and target.
CASTS = {
    (source, target): roundings
    for roundings, pairs in (
        (("none",), "i4>f16 i8>f16 u8>f16 i16>f32 i32>i16 i32>i64 i64>i32 f16>f32 bf16>f32"),
        (_DIRECTED, "i64>f32 f16>i16 f16>i32 bf16>i32 f32>i16 f32>i32 f32>i64 f32>bf16 f32>f32"),
        (ROUNDINGS[:-1], "i16>f16 i32>f32 f16>i4 f16>i8 f16>u8"),
        (ROUNDINGS, "f32>f16"),
    )
    for source, target in (pair.split(">") for pair in pairs.split())
}
_LARGEST = {F16: 65504.0, BF16: 3.3895313892515355e38, F32: 3.4028234663852886e38}
_PRECISION = {F16: 11, BF16: 8, F32: 24}


def limit(dtype: DType, which: int) -> Expr:
    """The largest value, the lowest, infinity or NaN."""
    values = (_LARGEST[dtype], -_LARGEST[dtype], math.inf, math.nan) if dtype.is_float else (*dtype.limits[::-1], 0, 0)
    return build.const(values[which], dtype)


def converted(value: Expr, dtype: DType, rounding: str) -> Expr:
    """Integers saturate, and take NaN as 0."""
    source = value.dtype
    nearest = rounding in ("none", "rint")
    if source.is_float and (source is dtype or not dtype.is_float):
        whole = value if source is dtype and rounding == "none" else build.unary("rint" if nearest else rounding, value)
        return whole if source is dtype else _saturated(build.cast(whole, F32), dtype)
    if not dtype.is_float:
        (low, high), (least, most) = dtype.limits, source.limits
        value = build.maximum(value, low) if least < low else value
        return build.cast(build.minimum(value, high) if most > high else value, dtype)
    exact = _PRECISION.get(source, source.bits) <= _PRECISION[dtype] and source is not BF16
    return (
        build.cast(value, dtype)
        if nearest or exact or (source, dtype) == (BF16, F32)
        else _directed(value, dtype, rounding)
    )


def _saturated(whole: Expr, dtype: DType) -> Expr:
    low, high = dtype.limits
    if dtype.bits <= _PRECISION[F32]:
        inside = build.cast(build.minimum(build.maximum(whole, float(low)), float(high)), dtype)
    else:
        fits = build.lt(whole, float(high))
        inside = build.select(fits, build.cast(build.select(fits, build.maximum(whole, float(low)), 0.0), dtype), high)
    return build.select(build.eq(whole, whole), inside, 0)


def _directed(value: Expr, dtype: DType, rounding: str) -> Expr:
    """Round to nearest, step to the neighbour that is towards zero, and from there to the one wanted."""
    wide = F32 if value.dtype.is_float else I64

    def size(number: Expr) -> Expr:
        return build.unary("abs", build.cast(number, wide))

    nearest = build.cast(value, dtype)
    word = bits.to_bits(nearest)
    inward = build.sub(word, build.cast(build.gt(size(nearest), size(value)), word.dtype))
    inner, outer = (bits.reinterpret(item, dtype) for item in (inward, build.add(inward, 1)))
    inexact = build.lt(size(inner), size(value))
    match rounding:
        case "round":
            tie = build.eq(build.sub(size(value), size(inner)), build.sub(size(outer), size(value)))
            return build.select(build.and_(inexact, tie), outer, nearest)
        case "odd":
            return bits.reinterpret(build.or_(inward, build.cast(inexact, word.dtype)), dtype)
        case "trunc":
            return inner
    outward = build.lt(value, 0) if rounding == "floor" else build.gt(value, 0)
    return build.select(build.and_(inexact, outward), outer, inner)


def sigmoid(x: Expr) -> Expr:
    return build.div(1.0, build.add(build.unary("exp", build.unary("neg", x)), 1.0))


def gelu(x: Expr) -> Expr:
    """The vendor's is the tanh approximation."""
    inner = build.mul(build.add(x, build.mul(build.mul(build.mul(x, x), x), 0.044715)), 2 * math.sqrt(2 / math.pi))
    return build.mul(x, sigmoid(inner))


def sign(x: Expr) -> Expr:
    return build.sub(build.cast(build.gt(x, 0), x.dtype), build.cast(build.lt(x, 0), x.dtype))


def in_f32(function: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda first, *rest: build.cast(function(*(build.cast(x, F32) for x in (first, *rest))), first.dtype)
