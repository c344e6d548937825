"""`std.math`, `std.bit` and the arithmetic built-ins."""

import math
from collections.abc import Callable
from functools import reduce

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import F32
from tilex.lift.mojo import numbers
from tilex.lift.mojo.library import NAMES, Call, function, method
from tilex.lift.mojo.std.core import parts_of
from tilex.lift.mojo.values import Items, Vector, as_int, integer
from tilex.lift.threads import bits
from tilex.lift.threads.values import span

NAMES |= {"pi": math.pi, "e": math.e, "tau": math.tau, "log2e": math.log2(math.e)}
_u = build.unary


def _widened(formula: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A formula of several steps, taken in f32."""
    return lambda x: build.cast(formula(build.cast(x, F32)), x.dtype)


def _log1p(x: Expr) -> Expr:
    """The quotient makes up for the rounding of 1 + x."""
    near = build.add(x, 1)
    plain = build.or_(build.eq(near, 1), build.eq(x, math.inf))
    return build.select(plain, x, build.mul(_u("log", near), build.div(x, build.sub(near, 1))))


def _expm1(x: Expr) -> Expr:
    grown = _u("exp", x)
    less = build.sub(grown, 1)
    small = build.select(build.eq(grown, 1), x, build.mul(less, build.div(x, _u("log", grown))))
    return build.select(build.lt(_u("abs", x), 1), small, less)


def _sinh(x: Expr) -> Expr:
    return build.sub(build.mul(_expm1(x), 0.5), build.mul(_expm1(_u("neg", x)), 0.5))


def _other_leg(x: Expr) -> Expr:
    return _u("sqrt", build.mul(build.sub(1, x), build.add(1, x)))


def _copysign(size: Expr, sign: Expr) -> Expr:
    top = 1 << sign.dtype.bits - 1
    joined = build.or_(bits.to_bits(_u("abs", size)), build.and_(bits.to_bits(sign), top))
    return bits.reinterpret(joined, size.dtype)


_SAME_IN_IR = {name: name for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf")}
_SAME_IN_IR |= {"isqrt": "rsqrt"}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "rint", "roundeven": "rint"}
_FORMULAS: dict[str, Callable[[Expr], Expr]] = {
    "recip": lambda x: build.div(1, x),
    "log10": lambda x: build.mul(_u("log2", x), math.log10(2)),
    "log1p": _log1p,
    "expm1": _expm1,
    "tan": lambda x: build.div(_u("sin", x), _u("cos", x)),
    "atan": lambda x: build.binary("atan2", x, 1),
    "asin": lambda x: build.binary("atan2", x, _other_leg(x)),
    "acos": lambda x: build.binary("atan2", _other_leg(x), x),
    "sinh": _sinh,
    "cosh": lambda x: build.add(build.mul(_u("exp", x), 0.5), build.mul(_u("exp", _u("neg", x)), 0.5)),
    "atanh": lambda x: build.mul(build.sub(_log1p(x), _log1p(_u("neg", x))), 0.5),
}
_ON_LITERALS: dict[str, Callable[[float], float]] = {
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "isqrt": lambda x: 1 / math.sqrt(x),
    "recip": lambda x: 1 / x,
    "round": round,
    "roundeven": round,
}


@function(" ".join([*_SAME_IN_IR, *_ROUNDINGS, *_FORMULAS]))
def _real_function(call: Call) -> object:
    (value,), name = call.args("x|value|number"), call.name
    if isinstance(value, float):
        try:
            return float((_ON_LITERALS.get(name) or getattr(math, name))(value))
        except (ValueError, ArithmeticError):
            raise InputError(f"{name}({value}) is no finite number") from None
    x = numbers.vector(value)
    if not x.dtype.is_float:
        if name == "sqrt":
            return as_int(math.isqrt(integer(x, "the operand of an integer square root", least=0)))
        if name in _ROUNDINGS:
            return x
    if name in _FORMULAS:
        return x.map(_widened(_FORMULAS[name]))
    return x.map(lambda lane: _u((_SAME_IN_IR | _ROUNDINGS)[name], lane))


@function("abs")
def _abs(call: Call) -> object:
    value = call.arg("value")
    return abs(value) if isinstance(value, int | float) else numbers.vector(value).map(lambda lane: _u("abs", lane))


@function("min max")
def _extreme(call: Call) -> object:
    values = call.all_args()
    if len(values) < 2:
        raise UnsupportedError(f"{call.name} of one value", remedy=f"for a vector, use reduce_{call.name}()")
    return reduce(lambda a, b: numbers.binary(call.c, call.name, a, b), values)


@function("clamp")
def _clamp(call: Call) -> object:
    value, low, high = call.args("val lower_bound upper_bound")
    return numbers.binary(call.c, "max", numbers.binary(call.c, "min", value, high), low)


@function("fma")
def _fma(call: Call) -> Vector:
    def fused(a: Expr, b: Expr, c: Expr) -> Expr:
        wide = F32 if a.dtype.is_float else a.dtype
        return build.cast(build.add(build.mul(build.cast(a, wide), build.cast(b, wide)), build.cast(c, wide)), a.dtype)

    return numbers.lanewise(fused, *call.args("a b|multiplier c|accumulator"))


@method(Vector, "clamp fma roundeven")
def _as_method(value: Vector, call: Call) -> object:
    return call.c.call(NAMES[call.name], Items((value,)) + call.given)


@method(Vector, "__trunc__ __floor__ __ceil__ __round__ __abs__")
def _as_special_method(value: Vector, call: Call) -> object:
    return call.c.call(NAMES[call.name.strip("_")], Items((value,)) + call.given)


function("pow")(lambda call: numbers.binary(call.c, "**", *call.args("base exp")))
function("atan2")(lambda call: numbers.lanewise(lambda y, x: build.binary("atan2", y, x), *call.args("y x")))
function("copysign")(lambda call: numbers.lanewise(_copysign, *call.args("magnitude sign")))


@function("polynomial_evaluate")
def _polynomial(call: Call) -> object:
    c, x, (*lower, highest) = call.c, call.arg("x"), parts_of(call.param("coefficients"))
    total: object = numbers.alike([x, highest])[1]
    for coefficient in reversed(lower):
        total = numbers.binary(c, "+", numbers.binary(c, "*", total, x), coefficient)
    return total


@function("ldexp")
def _ldexp(call: Call) -> Vector:
    value, power = map(numbers.vector, call.args("x exp"))
    scale = numbers.vector(power.map(lambda lane: _u("exp2", build.cast(lane, F32))), value.dtype)
    return numbers.lanewise(build.mul, value, scale)


@function("isnan isinf isfinite")
def _classify(call: Call) -> Vector:
    def test(x: Expr) -> Expr:
        if not x.dtype.is_float:
            return build.TRUE if call.name == "isfinite" else build.FALSE
        if call.name == "isnan":
            return build.ne(x, x)
        return build.compare("eq" if call.name == "isinf" else "lt", _u("abs", x), math.inf)

    return numbers.vector(call.arg("val")).map(test)


@function("ceildiv align_up align_down")
def _round_to(call: Call) -> object:
    a, b = call.args("numerator|value denominator|alignment")
    op = "floordiv" if call.name == "align_down" else "cdiv"

    def rounded(x: Expr, y: Expr) -> Expr:
        whole = _u("ceil", build.div(x, y)) if x.dtype.is_float else numbers.divide(call.c, op, x, y)
        return whole if call.name == "ceildiv" else build.mul(whole, y)

    return numbers.lanewise(rounded, a, b)


@function("divmod")
def _divmod(call: Call) -> tuple[object, ...]:
    a, b = call.args("numerator denominator")
    return tuple(numbers.binary(call.c, op, a, b) for op in ("//", "%"))


@function("ufloordiv umod udivmod uceildiv udiv_unchecked udivmod_unchecked ualign_up ualign_down")
def _unsigned(call: Call) -> object:
    """These take their operands as unsigned, which changes nothing if neither is negative."""
    a, b = numbers.alike(call.args("a b"))
    for lane in a.lanes + b.lanes:
        if span(lane)[0] < 0:
            call.b.claim(build.ge(lane, 0), "overflow", f"the operands of {call.name} must not be negative")
    name = call.name[1:].removesuffix("_unchecked")
    if name in ("floordiv", "div", "mod"):
        return numbers.binary(call.c, "%" if name == "mod" else "//", a, b)
    return call.c.call(NAMES[name], Items((a, b)))


@function("gcd lcm")
def _common(call: Call) -> Vector:
    return as_int(getattr(math, call.name)(*(integer(item, f"an operand of {call.name}") for item in call.all_args())))


def _width(x: Expr) -> Expr:
    return build.sub(x.dtype.bits, _u("clz", x))


def _log2_ceil(x: Expr) -> Expr:
    return build.select(build.le(x, 1), 0, _width(build.sub(x, 1)))


_BIT_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "pop_count": lambda x: _u("popcount", x),
    "count_leading_zeros": lambda x: _u("clz", x),
    "count_trailing_zeros": lambda x: _u("popcount", build.and_(_u("not", x), build.sub(x, 1))),
    "bit_not": lambda x: _u("not", x),
    "bit_width": lambda x: _width(build.select(build.lt(x, 0), _u("not", x), x)),
    "log2_floor": lambda x: build.select(build.le(x, 0), -1, build.sub(_width(x), 1)),
    "log2_ceil": _log2_ceil,
    "next_power_of_two": lambda x: build.binary("shl", 1, _log2_ceil(x)),
    "prev_power_of_two": lambda x: build.select(build.le(x, 0), 0, build.binary("shl", 1, build.sub(_width(x), 1))),
    "is_power_of_two": lambda x: build.and_(build.gt(x, 0), build.eq(build.and_(x, build.sub(x, 1)), 0)),
}
function(" ".join(_BIT_FUNCTIONS))(lambda call: numbers.vector(call.arg("val")).map(_BIT_FUNCTIONS[call.name]))
method(Vector, "is_power_of_two")(lambda value, call: value.map(_BIT_FUNCTIONS[call.name]))


@function("rotate_bits_left rotate_bits_right")
def _rotate_bits(call: Call) -> Vector:
    shift = integer(call.param("shift"), "a number of bits") * (1 if call.name.endswith("left") else -1)

    def rotated(x: Expr) -> Expr:
        word, up = bits.to_bits(x), shift % x.dtype.bits
        parts = build.binary("shl", word, up), build.binary("shr", word, -up % x.dtype.bits)
        return build.cast(build.or_(*parts), x.dtype)

    return numbers.vector(call.arg("x")).map(rotated)
