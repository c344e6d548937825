"""The built-in operators, on scalars and pointers."""

from __future__ import annotations

from collections.abc import Sequence

from tilex.ir import build, types
from tilex.ir.ops import Expr
from tilex.lift.cpp import addresses, calls, conversions, objects
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import BOOL, LONG, CType, PointerTo, Scalar, Struct
from tilex.lift.cpp.operands import Operand, Value, scalar
from tilex.lift.cpp.scopes import Scope
from tilex.lift.threads import memory
from tilex.lift.threads.pointers import as_poly, granule, in_units
from tilex.lift.threads.values import negate, to_offset

ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "rem", "&": "and", "|": "or", "^": "xor"}
SHIFTS = {"<<": "shl", ">>": "shr"}
COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


def apply(cx: Context, op: str, operands: Sequence[Operand], scope: Scope) -> Operand:
    """A unary or binary operator that has no effects of its own."""
    is_custom = any(isinstance(operand.type, Struct) or getattr(operand.type, "scope", None) for operand in operands)
    if is_custom and (result := calls.user_operator(cx, op, operands, scope)):
        return result
    values = [conversions.arithmetic(cx, operand) for operand in operands]
    if all(isinstance(value.type, Scalar) for value in values):
        exprs = [value.expr for value in values]
        return scalar(_promoted_binary(cx, op, *exprs) if len(exprs) == 2 else _promoted_unary(cx, op, exprs[0]))
    found = _on_pointers(cx, op, values) or cx.dialect.operate(cx, op, values)
    if found is None:
        raise cx.error(f"there is no operator {op} for {' and '.join(str(value.type) for value in values)}")
    return found


def _promoted_unary(cx: Context, op: str, value: Expr) -> Expr:
    return on_element(cx, op, value if op == "!" else build.cast(value, conversions.promoted(value.dtype)))


def on_element(cx: Context, op: str, value: Expr) -> Expr:
    """A unary operator, without promotion."""
    if op == "!":
        return negate(build.cast(value, types.BOOL))
    if op == "~" and value.dtype.is_float:
        raise cx.error("the operator ~ takes an integer")
    return value if op == "+" else cx.b.located(build.unary("neg" if op == "-" else "not", value))


def _promoted_binary(cx: Context, op: str, left: Expr, right: Expr) -> Expr:
    if op in "&|^" and left.dtype is right.dtype is types.BOOL:
        return build.cast(on_elements(cx, op, left, right), types.I32)
    dtype = conversions.common_dtype(left.dtype, right.dtype)
    if op in SHIFTS and not dtype.is_float:
        dtype = conversions.promoted(left.dtype)
    return on_elements(cx, op, build.cast(left, dtype), build.cast(right, dtype))


def on_elements(cx: Context, op: str, left: Expr, right: Expr) -> Expr:
    """A binary operator on two values of one type, without promotion."""
    dtype = left.dtype
    if op in COMPARISONS:
        if dtype is types.BOOL:
            left, right = build.cast(left, types.I32), build.cast(right, types.I32)
        return cx.b.located(build.compare(COMPARISONS[op], left, right))
    if (
        op not in ARITHMETIC | SHIFTS
        or (dtype.is_float and op not in "+-*/")
        or (dtype is types.BOOL and op not in "&|^")
    ):
        raise cx.error(f"the operator {op} does not take {Scalar(dtype)}")
    if op in SHIFTS:
        return cx.b.located(build.binary(SHIFTS[op], left, cx.dialect.shift_count(right)))
    if op in "%&":
        left = addresses.low_bits(cx, op, left, right)
    if op in "/%" and dtype.is_int:
        right = cx.b.divisor(right)
    return cx.b.located(build.binary(ARITHMETIC[op], left, right))


def _on_pointers(cx: Context, op: str, values: list[Value]) -> Value | None:
    if len(values) == 1:
        if isinstance(values[0].type, PointerTo) and op in "!+":
            return scalar(negate(conversions.condition(cx, values[0]))) if op == "!" else values[0]
        return None
    left, right = values[::-1] if op in ("+", "==", "!=") and isinstance(values[0].type, Scalar) else values
    if not isinstance(left.type, PointerTo):
        return None
    if op in ("+", "-") and isinstance(right.type, Scalar):
        size = left.type.to.size
        count = as_poly(to_offset(conversions.integer(cx, right)))
        return Value(left.type, (left.pointer.moved(count * (size if op == "+" else -size)),))
    other = conversions.convert(cx, right, left.type).pointer
    if op in ("==", "!="):
        same = memory.same_address(cx.b, left.pointer, other)
        return Value(BOOL, (same if op == "==" else negate(same),))
    if op != "-" and op not in COMPARISONS:
        return None
    if len({*left.pointer.targets, *other.targets}) > 1:
        raise cx.unsupported(f"the operator {op} on pointers that may point into different objects", "compare offsets")
    distance = left.pointer.offset - other.offset
    if op in COMPARISONS:
        ahead, behind = distance.partition(lambda monomial: distance.terms[monomial] > 0)
        unit = granule(distance) or 1
        return Value(BOOL, (build.compare(COMPARISONS[op], in_units(ahead, unit), in_units(-behind, unit)),))
    size = left.type.to.size
    apart = in_units(distance, size) if granule(distance) % size == 0 else build.floordiv(distance.to_expr(), size)
    return Value(LONG, (build.cast(apart, types.I64),))


def common_type(cx: Context, first: Operand, second: Operand) -> CType:
    """The type of `?:` with these two results."""
    a, b = objects.decayed(first), objects.decayed(second)
    if a == b:
        return a
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return Scalar(a.dtype if a.dtype is b.dtype else conversions.common_dtype(a.dtype, b.dtype))
    if isinstance(a, PointerTo) and isinstance(b, PointerTo) and conversions.NULL_TYPE not in (a, b):
        return PointerTo(a.to, a.qualifiers | b.qualifiers)
    for wide, narrow in ((a, second), (b, first)):
        if wide != conversions.NULL_TYPE and not isinstance(wide, Scalar) and conversions.cost(cx, narrow, wide):
            return wide
    for wide, narrow in ((a, second), (b, first)):
        if conversions.cost(cx, narrow, wide) is not None:
            return wide
    raise cx.error(f"the results of ?: have the types {a} and {b}")
