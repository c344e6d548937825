"""The f32 functions that the vector unit lacks, from those that it has: arithmetic, exp, log, sqrt and rounding."""

import math
from collections.abc import Callable, Sequence

from tilex.ir import build
from tilex.ir.build import add, div, mul, select, sub, unary
from tilex.ir.ops import Expr
from tilex.ir.types import F32, I32
from tilex.lower.pipes.native import native

_LARGEST_REPEATED_POWER = 8


def _number(value: float) -> Expr:
    return build.const(value, F32)


def _series(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The polynomial with these coefficients, the constant first."""
    result = _number(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = add(mul(result, x), coefficient)
    return result


def _odd_series(x: Expr, coefficients: Sequence[float]) -> Expr:
    return mul(x, _series(mul(x, x), coefficients))


def _nearest_exponent(x: Expr) -> Expr:
    return unary("rint", native("min", x, native("max", x, x, _number(-126)), _number(126)))


def _power_of_two(exponent: Expr) -> Expr:
    return build.bitcast(build.binary("shl", add(build.cast(exponent, I32), 127), 23), F32)


def _exp2(x: Expr) -> Expr:
    """Exact at whole numbers."""
    whole = _nearest_exponent(x)
    return mul(unary("exp", mul(sub(x, whole), math.log(2))), _power_of_two(whole))


def _log2(x: Expr) -> Expr:
    """Exact at powers of two."""
    whole = _nearest_exponent(mul(unary("log", x), 1 / math.log(2)))
    return add(whole, mul(unary("log", div(x, _power_of_two(whole))), 1 / math.log(2)))


def _pieces_of_pi() -> list[float]:
    """Addends of 11 bits, whose products with 13-bit numbers are exact, and then the rest."""
    pieces, rest = [], math.pi
    for _ in range(3):
        fraction, exponent = math.frexp(rest)
        pieces.append(math.ldexp(round(math.ldexp(fraction, 11)), exponent - 11))
        rest -= pieces[-1]
    return [*pieces, rest]


def _is_odd(whole: Expr) -> Expr:
    """1.0 for an odd whole number, 0.0 for an even one."""
    return sub(whole, mul(unary("floor", mul(whole, 0.5)), 2))


def _wave(x: Expr, phase: float) -> Expr:
    """sin(x + phase * pi), for a phase of 0 or a half."""
    turns = unary("rint", add(mul(x, 1 / math.pi), phase) if phase else mul(x, 1 / math.pi))
    high = mul(unary("rint", mul(turns, 1 / 4096)), 4096)
    low = sub(sub(turns, high), phase) if phase else sub(turns, high)
    for piece in _pieces_of_pi():
        x = sub(sub(x, mul(high, piece)), mul(low, piece))
    sine = _odd_series(x, [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)])
    return mul(sine, add(mul(_is_odd(turns), -2), 1))


def _tanh(x: Expr) -> Expr:
    near = _odd_series(x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    far = sub(1, div(2, add(unary("exp", mul(x, 2)), 1)))
    return select(build.lt(unary("abs", x), 0.3), near, far)


def _erf(x: Expr) -> Expr:
    """Taylor's series near zero; elsewhere formula 7.1.26 of Abramowitz and Stegun."""
    size = unary("abs", x)
    terms = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(7)]
    t = div(1, add(mul(size, 0.3275911), 1))
    tail = mul(t, _series(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]))
    far = sub(1, mul(tail, unary("exp", unary("neg", mul(x, x)))))
    return select(build.lt(size, 0.5), _odd_series(x, terms), select(build.lt(x, 0), unary("neg", far), far))


def _has_sign(x: Expr) -> Expr:
    return build.lt(build.bitcast(x, I32), 0)


def power(x: Expr, y: Expr) -> Expr:
    exponent = build.constant_of(y)
    if exponent is not None and exponent in range(1, _LARGEST_REPEATED_POWER + 1):
        return x if exponent == 1 else mul(power(x, _number(exponent - 1)), x)
    size = unary("abs", x)
    plain = unary("exp", mul(y, unary("log", size)))
    result = select(build.or_(build.eq(y, 0), build.eq(size, 1)), _number(1), plain)
    if (base := build.constant_of(x)) is not None and base > 0:
        return result
    signed = select(build.and_(_has_sign(x), build.eq(_is_odd(y), 1)), unary("neg", result), result)
    is_complex = build.all_of([build.lt(x, 0), build.gt(x, -math.inf), build.ne(unary("floor", y), y)])
    return select(is_complex, _number(math.nan), signed)


def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = unary("abs", y), unary("abs", x)
    steep = build.gt(rise, run)
    slope = div(select(steep, run, rise), select(steep, rise, run))
    slope = select(build.eq(rise, run), build.cast(build.gt(rise, 0), F32), slope)
    far = build.gt(slope, math.tan(math.pi / 8))
    angle = _odd_series(
        select(far, div(sub(slope, 1), add(slope, 1)), slope), [(-1) ** k / (2 * k + 1) for k in range(9)]
    )
    angle = select(far, add(angle, math.pi / 4), angle)
    angle = select(steep, sub(math.pi / 2, angle), angle)
    angle = select(_has_sign(x), sub(math.pi, angle), angle)
    return select(_has_sign(y), unary("neg", angle), angle)


FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    # The chip's own Rsqrt is good to only about three digits.
    "rsqrt": lambda x: div(1, unary("sqrt", x)),
    "exp2": _exp2,
    "log2": _log2,
    "sin": lambda x: _wave(x, 0),
    "cos": lambda x: _wave(x, 0.5),
    "tanh": _tanh,
    "erf": _erf,
}
