"""The standard library's functions of numbers, in terms of the IR's ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from tilex.ir import build
from tilex.ir.build import add, div, eq, ge, gt, lt, maximum, minimum, mul, ne, or_, select, sub, unary
from tilex.ir.ops import FLOAT_UNARY, Expr
from tilex.ir.types import F32, I32, I64, U32, U64
from tilex.lift.threads.bits import to_bits

Function = Callable[..., Expr]
_abs, _neg, _exp, _log, _sqrt = (partial(unary, op) for op in ("abs", "neg", "exp", "log", "sqrt"))
_shl, _shr, _xor, _atan2 = (partial(build.binary, op) for op in ("shl", "shr", "xor", "atan2"))


def _signbit(x: Expr) -> Expr:
    return ne(_shr(to_bits(x), x.dtype.bits - 1), 0)


def _copysign(x: Expr, y: Expr) -> Expr:
    return select(_signbit(y), _neg(_abs(x)), _abs(x))


def _clamp(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    return minimum(maximum(x, low), high)


def _log1p(x: Expr) -> Expr:
    """Dividing by what 1 + x really gained cancels its rounding."""
    whole = add(x, 1)
    return select(or_(eq(whole, 1), eq(x, math.inf)), x, mul(_log(whole), div(x, sub(whole, 1))))


def _sinh(x: Expr) -> Expr:
    half = _exp(mul(_abs(x), 0.5))
    return mul(unary("tanh", x), add(mul(mul(half, 0.5), half), div(0.5, mul(half, half))))


def _cosh(x: Expr) -> Expr:
    half = _exp(mul(_abs(x), 0.5))
    return add(mul(mul(half, 0.5), half), div(0.5, mul(half, half)))


def _asinh(x: Expr) -> Expr:
    size = _abs(x)
    near = _log1p(add(size, div(mul(x, x), add(_sqrt(add(mul(x, x), 1)), 1))))
    return _copysign(select(gt(size, 1e9), add(_log(size), math.log(2)), near), x)


def _acosh(x: Expr) -> Expr:
    excess = sub(x, 1)
    near = _log1p(add(excess, mul(_sqrt(excess), _sqrt(add(x, 1)))))
    return select(gt(x, 1e9), add(_log(x), math.log(2)), near)


def _cosine_of_arc(x: Expr) -> Expr:
    return _sqrt(mul(sub(1, x), add(x, 1)))


def _of_half_turns(op: str, x: Expr) -> Expr:
    return unary(op, mul(sub(x, mul(unary("rint", mul(x, 0.5)), 2)), math.pi))


def _smoothstep(low: Expr, high: Expr, x: Expr) -> Expr:
    t = _clamp(div(sub(x, low), sub(high, low)), 0, 1)
    return mul(mul(t, t), sub(3, mul(t, 2)))


def ldexp(x: Expr, power: Expr) -> Expr:
    """In three steps, since no one f32 spans the distance from the least value to the greatest."""
    rest = _clamp(build.cast(power, I32), -378, 381)
    for _ in range(3):
        step = _clamp(rest, -126, 127)
        x, rest = mul(x, build.bitcast(_shl(add(step, 127), 23), F32)), sub(rest, step)
    return x


def _exponent(x: Expr) -> Expr:
    """The power of two that leaves a fraction from 0.5 up to 1."""
    is_tiny = lt(_abs(x), 2.0**-126)
    field = build.cast(_shr(to_bits(_abs(select(is_tiny, mul(x, 2.0**32), x))), 23), I32)
    power = sub(field, select(is_tiny, build.const(158, I32), 126))
    return select(build.and_(ne(x, 0), lt(_abs(x), math.inf)), power, 0)


def _nextafter(x: Expr, target: Expr) -> Expr:
    bits = to_bits(x)
    moved = build.bitcast(select(_xor(lt(x, target), lt(x, 0)), add(bits, 1), sub(bits, 1)), x.dtype)
    least = _copysign(build.bitcast(build.const(1, bits.dtype), x.dtype), target)
    ordered = select(eq(x, target), target, select(eq(x, 0), least, moved))
    return select(or_(ne(x, x), ne(target, target)), add(x, target), ordered)


def _median(a: Expr, b: Expr, c: Expr) -> Expr:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


def _widened(x: Expr) -> Expr:
    return build.cast(x, I64 if x.dtype.is_signed else U64)


def _mulhi(a: Expr, b: Expr) -> Expr:
    if a.dtype.bits < 64:
        return build.cast(_shr(mul(_widened(a), _widened(b)), a.dtype.bits), a.dtype)
    (a0, a1), (b0, b1) = ((build.and_(to_bits(x), U32.limits[1]), _shr(to_bits(x), 32)) for x in (a, b))
    first = add(mul(a1, b0), _shr(mul(a0, b0), 32))
    second = add(mul(a0, b1), build.and_(first, U32.limits[1]))
    high = build.cast(add(add(mul(a1, b1), _shr(first, 32)), _shr(second, 32)), a.dtype)
    return sub(sub(high, select(lt(a, 0), b, 0)), select(lt(b, 0), a, 0)) if a.dtype.is_signed else high


def _saturated(op: str, a: Expr, b: Expr) -> Expr:
    low, high = a.dtype.limits
    if op == "add":
        room = (sub(low, minimum(b, 0)), sub(high, maximum(b, 0)))
    else:
        room = (add(low, maximum(b, 0)), add(high, minimum(b, 0)))
    return build.binary(op, _clamp(a, *room), b)


def _reverse_bits(x: Expr) -> Expr:
    bits, width = to_bits(x), x.dtype.bits
    for power in range(width.bit_length() - 1):
        run = 1 << power
        mask = sum(1 << k for k in range(width) if not k & run)
        bits = or_(_shl(build.and_(bits, mask), run), build.and_(_shr(bits, run), mask))
    return build.cast(bits, x.dtype)


def _shifted(op: str, x: Expr, count: Expr) -> Expr:
    return build.binary(op, x, build.and_(count, x.dtype.bits - 1))


def _rotate(x: Expr, count: Expr) -> Expr:
    bits, count = to_bits(x), to_bits(count)
    return build.cast(or_(_shifted("shl", bits, count), _shifted("shr", bits, _neg(count))), x.dtype)


def _extract_bits(x: Expr, offset: Expr, count: Expr) -> Expr:
    spare = sub(x.dtype.bits, count)
    return select(eq(count, 0), 0, _shifted("shr", _shifted("shl", x, sub(spare, offset)), spare))


def _insert_bits(base: Expr, insert: Expr, offset: Expr, count: Expr) -> Expr:
    ones = _shifted("shr", to_bits(build.const(-1, base.dtype)), to_bits(_neg(count)))
    mask = select(eq(count, 0), 0, _shifted("shl", build.cast(ones, base.dtype), offset))
    return or_(build.and_(base, build.not_(mask)), build.and_(_shifted("shl", insert, offset), mask))


#: Each table gives a function's number of arguments, and its meaning. These work in the arguments' own type.
ON_NUMBERS: dict[str, tuple[int, Function]] = {
    "abs": (1, lambda x: _abs(x) if x.dtype.is_float or x.dtype.is_signed else x),
    "min": (2, minimum),
    "max": (2, maximum),
    "clamp": (3, _clamp),
    "min3": (3, lambda *values: reduce(minimum, values)),
    "max3": (3, lambda *values: reduce(maximum, values)),
    "median3": (3, _median),
}
ON_FLOATS: dict[str, tuple[int, Function]] = {
    **{op: (1, partial(unary, op)) for op in FLOAT_UNARY - {"erf"}},
    **{f"f{name}": entry for name, entry in ON_NUMBERS.items() if name != "clamp"},
    **dict.fromkeys(("pow", "powr"), (2, partial(build.binary, "pow"))),
    "atan2": (2, _atan2),
    "fmod": (2, build.rem),
    "divide": (2, div),
    "copysign": (2, _copysign),
    "nextafter": (2, _nextafter),
    "fdim": (2, lambda x, y: select(build.le(x, y), 0, sub(x, y))),
    "saturate": (1, lambda x: _clamp(x, 0, 1)),
    "sign": (1, lambda x: select(gt(x, 0), 1, select(lt(x, 0), -1, select(eq(x, 0), x, 0)))),
    "step": (2, lambda edge, x: select(lt(x, edge), build.const(0, x.dtype), 1)),
    "fract": (1, lambda x: minimum(sub(x, unary("floor", x)), 1 - 2.0 ** (-24 if x.dtype is F32 else -11))),
    "signbit": (1, _signbit),
    "isnan": (1, lambda x: ne(x, x)),
    "isinf": (1, lambda x: eq(_abs(x), math.inf)),
    "isfinite": (1, lambda x: lt(_abs(x), math.inf)),
    "isnormal": (1, lambda x: build.and_(lt(_abs(x), math.inf), ge(_abs(x), 2.0 ** (-126 if x.dtype is F32 else -14)))),
    "isordered": (2, lambda x, y: build.and_(eq(x, x), eq(y, y))),
    "isunordered": (2, lambda x, y: or_(ne(x, x), ne(y, y))),
}
#: These take several steps, which are made in f32 and rounded once.
IN_F32: dict[str, tuple[int, Function]] = {
    "fma": (3, lambda a, b, c: add(mul(a, b), c)),
    "mix": (3, lambda x, y, share: add(x, mul(sub(y, x), share))),
    "smoothstep": (3, _smoothstep),
    "exp10": (1, lambda x: build.binary("pow", 10, x)),
    "log10": (1, lambda x: mul(unary("log2", x), math.log10(2))),
    "tan": (1, lambda x: div(unary("sin", x), unary("cos", x))),
    "sinpi": (1, partial(_of_half_turns, "sin")),
    "cospi": (1, partial(_of_half_turns, "cos")),
    "tanpi": (1, lambda x: div(_of_half_turns("sin", x), _of_half_turns("cos", x))),
    "asin": (1, lambda x: _atan2(x, _cosine_of_arc(x))),
    "acos": (1, lambda x: _atan2(_cosine_of_arc(x), x)),
    "atan": (1, lambda x: _atan2(x, 1)),
    "sinh": (1, _sinh),
    "cosh": (1, _cosh),
    "asinh": (1, _asinh),
    "acosh": (1, _acosh),
    "atanh": (1, lambda x: _copysign(mul(_log1p(div(mul(_abs(x), 2), sub(1, _abs(x)))), 0.5), x)),
    "__exponent": (1, _exponent),
}
ON_INTEGERS: dict[str, tuple[int, Function]] = {
    "popcount": (1, partial(unary, "popcount")),
    "clz": (1, partial(unary, "clz")),
    "ctz": (1, lambda x: unary("popcount", build.and_(build.not_(x), sub(x, 1)))),
    "absdiff": (2, lambda a, b: to_bits(sub(maximum(a, b), minimum(a, b)))),
    "addsat": (2, partial(_saturated, "add")),
    "subsat": (2, partial(_saturated, "sub")),
    "hadd": (2, lambda a, b: add(build.and_(a, b), _shr(_xor(a, b), 1))),
    "rhadd": (2, lambda a, b: sub(or_(a, b), _shr(_xor(a, b), 1))),
    "mulhi": (2, _mulhi),
    "madhi": (3, lambda a, b, c: add(_mulhi(a, b), c)),
    "mul24": (2, mul),
    "mad24": (3, lambda a, b, c: add(mul(a, b), c)),
    "reverse_bits": (1, _reverse_bits),
    "rotate": (2, _rotate),
    "extract_bits": (3, _extract_bits),
    "insert_bits": (4, _insert_bits),
}
#: The functions whose first argument alone decides their type.
TYPED_BY_FIRST = frozenset({"extract_bits", "insert_bits"})
