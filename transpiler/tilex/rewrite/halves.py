"""A product of f32 and 16-bit floats as several products of 16-bit floats alone, which matrix units take."""

import math
from functools import reduce

from tilex.ir import build
from tilex.ir.ops import Expr
from tilex.ir.types import F16, F32, I32, DType

#: The exponent that a line's largest element is scaled to, just under the largest of f16.
_TOP = 14
_F32_FRACTION, _F32_BIAS = 23, 127
#: How many f16 or bf16 numbers it takes to hold the 24 bits of an f32.
_PARTS = 3


def split_product(wide: Expr, narrow: Expr, *, wide_is_left: bool, is_bounded: bool) -> Expr:
    """`is_bounded` says that no element of `wide` is larger than 1."""
    scale = inverse = build.as_expr(1.0, F32)
    if narrow.dtype is F16:
        scale, inverse = _scales(wide, len(wide.shape) - (1 if wide_is_left else 2), is_bounded)
    parts = _parts(build.mul(wide, scale), narrow.dtype)
    high, *lows = (build.dot(*((part, narrow) if wide_is_left else (narrow, part))) for part in parts)
    # An infinite operand makes the low parts NaN, and the high part alone is then the result.
    low = _finite(build.named(reduce(build.add, reversed(lows)), "low"))
    return build.mul(build.add(low, high), inverse)


def _finite(value: Expr) -> Expr:
    return build.select(build.lt(build.unary("abs", value), math.inf), value, 0.0)


def _parts(value: Expr, dtype: DType) -> list[Expr]:
    """Each holds what those before it lost."""
    parts = []
    for _ in range(_PARTS):
        parts.append(build.named(build.cast(value, dtype), "part"))
        value = build.named(build.sub(value, build.cast(parts[-1], F32)), "rest")
    return parts


def _scales(wide: Expr, axis: int, is_bounded: bool) -> tuple[Expr, Expr]:
    """For each line along `axis`, the power of two that brings it into the range of f16, and its inverse."""
    if is_bounded:
        return build.const(2.0**_TOP, F32), build.const(2.0**-_TOP, F32)
    largest = build.named(build.reduce("max", build.unary("abs", _finite(wide)), axis), "largest")
    exponent = build.binary("shr", build.bitcast(build.expand_dims(largest, axis), I32), _F32_FRACTION)
    exponent = build.named(build.sub(build.maximum(exponent, _TOP + 1), _TOP), "exponent")
    return _power(build.sub(2 * _F32_BIAS, exponent)), _power(exponent)


def _power(biased_exponent: Expr) -> Expr:
    return build.bitcast(build.binary("shl", biased_exponent, _F32_FRACTION), F32)
