"""Conversions to and from NVIDIA's two 8-bit floats, spelled on their bits, since the IR has no such type."""

import math
from dataclasses import dataclass

from tilex.ir import build
from tilex.ir.build import add, and_, select
from tilex.ir.ops import Expr
from tilex.ir.types import F32, I32, U8
from tilex.lift.triton.values import External, Float8

_F32_FRACTION, _F32_BIAS, _SIGN, _NAN = 23, 127, 0x80, 0x7F


@dataclass(frozen=True)
class _Format:
    fraction: int
    bias: int
    largest: float
    #: The least code that is no finite number, and whether that one is infinity.
    special: int
    has_infinity: bool

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def step(self) -> float:
        """The distance between subnormals."""
        return self.least_normal / (1 << self.fraction)


FORMATS = {
    External("tl.float8e4nv"): _Format(3, 7, 448.0, 0x7F, has_infinity=False),
    External("tl.float8e5"): _Format(2, 15, 57344.0, 0x7C, has_infinity=True),
}


def _shr(value: Expr, count: int) -> Expr:
    return build.binary("shr", value, count)


def encoded(value: Expr, kind: External) -> Float8:
    """As PTX's `cvt.rn.satfinite`: to the nearest, ties to even, and anything larger to the largest."""
    form, x = FORMATS[kind], build.cast(value, F32)
    size, dropped = build.minimum(build.unary("abs", x), form.largest), _F32_FRACTION - form.fraction
    bits = build.bitcast(size, I32)
    rounded = _shr(add(add(bits, (1 << dropped - 1) - 1), and_(_shr(bits, dropped), 1)), dropped)
    normal = build.sub(rounded, _F32_BIAS - form.bias << form.fraction)
    subnormal = build.cast(build.unary("rint", build.mul(size, 1 / form.step)), I32)
    sign = and_(_shr(build.bitcast(x, I32), 24), _SIGN)
    code = build.or_(select(build.lt(size, form.least_normal), subnormal, normal), sign)
    return Float8(build.cast(select(build.ne(x, x), _NAN, code), U8), kind)


def decoded(value: Float8) -> Expr:
    """As f32, which is exact."""
    form, code = FORMATS[value.kind], build.cast(value.bits, I32)
    size = and_(code, _SIGN - 1)
    widened = build.binary("shl", add(size, _F32_BIAS - form.bias << form.fraction), _F32_FRACTION - form.fraction)
    subnormal = build.mul(build.cast(size, F32), form.step)
    number = select(build.lt(size, 1 << form.fraction), subnormal, build.bitcast(widened, F32))
    number = select(build.ge(size, form.special), math.nan, number)
    number = select(build.eq(size, form.special), math.inf, number) if form.has_infinity else number
    return select(build.ge(code, _SIGN), build.unary("neg", number), number)
