"""Mojo's arithmetic: `//` and `%` round down and give 0 for a zero divisor, and literals take the other's type."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilex.ir import build, walk
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Binary, Broadcast, Cast, Compare, Expr, Select
from tilex.ir.types import BOOL, F32, I64, INDEX, U64, DType
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.values import Fixed, Vector, describe, misfit, scalar
from tilex.lift.threads.values import negate, span, to_offset

COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_PLAIN = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr"}
_ON_LITERALS: dict[str, Callable[[Any, Any], object]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv},
    **{"%": operator.mod, "**": operator.pow, "&": operator.and_, "|": operator.or_, "^": operator.xor},
    **{"<<": operator.lshift, ">>": operator.rshift, "min": min, "max": max},
    **{symbol: getattr(operator, name) for symbol, name in COMPARISONS.items()},
}
_MAX_LITERAL_BITS = 4096
_WIDE, _NARROW_IT = "arithmetic in Float64", "convert the operands to Float32 first"


@dataclass(frozen=True)
class Either:
    """One of two floating-point literals, chosen at run time. Like them, it takes the type that its use asks for."""

    condition: Expr
    if_true: object
    if_false: object
    name: str = "a Float64"


def is_real(value: object) -> bool:
    return isinstance(value, float | Either)


def literal(value: object) -> int | float | None:
    """The number that a literal or a constant scalar is."""
    if isinstance(value, Vector) and len(value.lanes) == 1:
        return build.constant_of(value.scalar)
    if isinstance(value, Fixed):
        return value.value
    return value if isinstance(value, int | float) else None


def cast(value: Expr, dtype: DType) -> Expr:
    if dtype is BOOL and value.dtype.is_float:
        return differ(value, build.const(0, value.dtype))
    return build.cast(value, dtype)


def differ(a: Expr, b: Expr) -> Expr:
    """`SIMD.ne`, which is false for a NaN."""
    return build.or_(build.lt(a, b), build.gt(a, b)) if a.dtype.is_float else build.ne(a, b)


def vector(value: object, dtype: DType | None = None, width: int | None = None) -> Vector:
    """A number as a vector: converted if `dtype` is given, and repeated if it is a scalar and `width` is."""
    if isinstance(value, Either):
        a, b = (vector(side, dtype).scalar for side in (value.if_true, value.if_false))
        value = scalar(build.select(value.condition, a, b))
    if not isinstance(value, Vector):
        number = literal(value)
        if number is None:
            raise misfit(value, "a number")
        if dtype is None and isinstance(number, float):
            raise UnsupportedError(_WIDE, remedy=_NARROW_IT)
        dtype = dtype or (BOOL if isinstance(number, bool) else I64)
        if dtype.is_int and not math.isfinite(number):
            raise InputError(f"{number} is no integer")
        value = scalar(build.const(int(number) if dtype.is_int else bool(number) if dtype is BOOL else number, dtype))
    elif dtype and dtype is not value.dtype:
        value = value.map(lambda lane: cast(lane, dtype))
    if width is None or len(value.lanes) == width:
        return value
    if len(value.lanes) > 1:
        raise InputError(f"{describe(value)} stands where {width} lanes are needed")
    return Vector(value.lanes * width)


def converts(value: object, dtype: DType) -> bool:
    """Whether some version of Mojo converts a number implicitly."""
    if isinstance(value, Vector):
        return value.dtype in (dtype, I64, U64, BOOL) or (value.dtype.is_int and dtype.is_int)
    return dtype.is_float if is_real(value) else literal(value) is not None


def alike(values: Sequence[object]) -> list[Vector]:
    """Operands in one type. An `Int`, a `UInt` or a `Bool` gives way to any other."""
    typed = [value for value in values if isinstance(value, Vector)] or [vector(value) for value in values]
    dtype = min((value.dtype for value in typed), key=lambda dtype: (dtype is BOOL, dtype in (I64, U64)))
    if dtype is BOOL and any(type(value) is int for value in values):
        dtype = I64
    for value in values:
        if is_real(value) and not dtype.is_float:
            raise UnsupportedError(_WIDE, remedy=_NARROW_IT)
        if isinstance(value, Vector) and value.dtype not in (dtype, I64, U64, BOOL):
            raise InputError(f"the operands have types {dtype} and {value.dtype}", remedy="cast one of them")
    width = max(len(value.lanes) for value in typed)
    return [vector(value, dtype, width) for value in values]


def lanewise(function: Callable[..., Expr], *values: object) -> Vector:
    return Vector(tuple(function(*lanes) for lanes in zip(*(value.lanes for value in alike(values)), strict=True)))


def offset(value: object) -> Expr:
    """An integer as an `index`."""
    lane = vector(value).scalar
    if lane.dtype.is_float:
        raise InputError(f"an index is an integer, not {lane.dtype}")
    return to_offset(lane)


def _folded(op: str, a: int | float, b: int | float) -> object:
    if op in ("//", "%") and isinstance(a + b, int) and not b:
        return 0
    if op == "/" and not b:
        return math.copysign(math.inf, a) * math.copysign(1, b) if a else math.nan
    try:
        if op in ("**", "<<") and isinstance(a, int) and a.bit_length() * b > 64 * _MAX_LITERAL_BITS:
            raise OverflowError
        result = _ON_LITERALS[op](a, b)
        if isinstance(result, complex) or (isinstance(result, int) and result.bit_length() > _MAX_LITERAL_BITS):
            raise OverflowError
    except (ArithmeticError, TypeError, ValueError):
        raise InputError(f"the operator {op} has no value that tilex can hold for these constants") from None
    return result


def binary(c: Context, op: str, left: object, right: object) -> object:
    """An operator, `min` or `max`. Comparisons are made lane by lane."""
    if op not in _ON_LITERALS:
        raise UnsupportedError(f"the operator {op} on numbers")
    a, b = literal(left), literal(right)
    typed = [value for value in (left, right) if isinstance(value, Vector)]
    plain_ints = all(value.dtype in (I64, U64) for value in typed)
    in_float64 = plain_ints and (is_real(left) or is_real(right) or (op == "/" and c.dated))
    if not typed or in_float64:
        if a is None or b is None:
            vector(left, F32), vector(right, F32)  # refuses what is no number
            remedy = "write // for an integer, or convert the operands to Float32 first"
            raise UnsupportedError(_WIDE, remedy=remedy if op == "/" else _NARROW_IT)
        return _folded(op, a, b)
    if op == "**":
        return power(left, right)
    return lanewise(lambda x, y: c.b.located(_on_lanes(c, op, x, y)), left, right)


def _on_lanes(c: Context, op: str, a: Expr, b: Expr) -> Expr:
    if op in COMPARISONS:
        if a.dtype is BOOL:
            a, b = build.cast(a, I64), build.cast(b, I64)
        return build.compare(COMPARISONS[op], a, b)
    if op not in ("/", "//", "%"):
        return build.binary(_PLAIN.get(op, op), a, b)
    if not a.dtype.is_float:
        return divide(c, {"/": "div", "//": "floordiv", "%": "mod"}[op], a, b)
    quotient = build.div(a, b)
    if op != "%":
        return quotient if op == "/" else build.unary("floor", quotient)
    rest = build.sub(a, build.mul(build.unary("trunc", quotient), b))
    opposed = build.and_(build.binary("xor", build.lt(a, 0), build.lt(b, 0)), build.ne(rest, 0))
    return build.add(rest, build.select(opposed, b, 0))


def divide(c: Context, op: str, a: Expr, b: Expr) -> Expr:
    """Integer `div`, `floordiv`, `cdiv` or `mod`, for a divisor of any sign."""
    if span(b)[0] > 0 or c.launching.grants(build.gt(b, 0)):
        return build.binary(op, a, b)
    if op == "div":
        return build.div(a, c.b.divisor(b))
    negative = build.lt(b, 0) if span(b)[0] < 0 else build.FALSE

    def signed(value: Expr) -> Expr:
        return build.select(negative, build.unary("neg", value), value)

    result = build.binary(op, signed(a), build.maximum(signed(b), 1))
    return signed(result) if op == "mod" else build.select(build.eq(b, 0), 0, result)


def power(base: object, exponent: object) -> Vector:
    count = literal(exponent)
    if isinstance(count, int) and isinstance(base, Vector) and (count >= 0 or base.dtype.is_float):
        return base.map(lambda lane: _repeated(lane, count))

    def general(a: Expr, b: Expr) -> Expr:
        if a.dtype.is_float:
            return build.binary("pow", a, b)
        if (count := build.int_of(b)) is not None and count >= 0:
            return _repeated(a, count)
        if build.int_of(a) != 2:
            raise UnsupportedError("an integer raised to a power known only at run time", remedy="use a loop")
        return build.binary("shl", build.const(1, a.dtype), b)

    return lanewise(general, base, exponent)


def _repeated(base: Expr, count: int) -> Expr:
    if count < 0:
        return build.div(1, _repeated(base, -count))
    result: Expr = build.const(1, base.dtype)
    for bit in range(count.bit_length()):
        result = build.mul(result, base) if count >> bit & 1 else result
        base = build.mul(base, base)
    return result


def unary(op: str, value: object) -> object:
    if op == "await":
        raise UnsupportedError("await")
    if isinstance(value, int) and op == "~":
        return not value if isinstance(value, bool) else ~value
    if isinstance(value, int | float) and op != "~":
        return -value if op == "-" else value
    if op == "+":
        return vector(value)
    inverted = op == "~"
    return vector(value).map(lambda x: negate(x) if x.dtype is BOOL else build.unary("not" if inverted else "neg", x))


def unbounded(root: Expr) -> Expr:
    """An integer or a condition, with arithmetic of 32 bits or more taken not to wrap."""
    done: dict[Expr, Expr] = {}
    for expr in walk.postorder([root]):
        operands = [done[operand] for operand in expr.operands]
        is_wide = all(not part.dtype.is_int or part.dtype.bits >= 32 for part in (expr, *expr.operands))
        if is_wide and isinstance(expr, Cast) and expr.dtype.is_int and expr.value.dtype.is_int:
            done[expr] = operands[0]
        elif is_wide and isinstance(expr, Binary | Compare | Select | Broadcast):
            done[expr] = build.rebuild(expr, operands)
        else:
            done[expr] = build.cast(expr, INDEX) if expr.dtype.is_int else expr
    return done[root]
