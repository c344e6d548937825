"""Conversions between types, and what each costs when overloads are ranked."""

from __future__ import annotations

from tilex.ir import build, types
from tilex.ir.ops import Expr
from tilex.ir.types import DType
from tilex.lift.cpp import addresses, calls, initial, objects, overloads
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import (
    BOOL,
    CONST,
    FUNCTION,
    VOID,
    Array,
    CType,
    PointerTo,
    Qualifiers,
    Reference,
    Scalar,
    Struct,
    bare,
)
from tilex.lift.cpp.operands import NOTHING, Braces, Operand, Place, Value
from tilex.lift.cpp.scopes import CONSTRUCTOR
from tilex.lift.threads.pointers import NOWHERE, NULL
from tilex.lift.threads.values import negate

ADDS_CONST, PROMOTION, CONVERSION, USER_DEFINED, WRONG_SPACE = 1, 20, 400, 8_000, 160_000
NULL_TYPE: PointerTo = PointerTo(FUNCTION)


def promoted(dtype: DType) -> DType:
    return dtype if dtype.is_float or dtype.bits >= 32 else types.I32


def common_dtype(first: DType, second: DType) -> DType:
    """The usual arithmetic conversions."""
    if first.is_float and second.is_float:
        return first if first is second else types.F32
    if first.is_float or second.is_float:
        return first if first.is_float else second
    return max(promoted(first), promoted(second), key=lambda dtype: (dtype.bits, not dtype.is_signed))


def condition(cx: Context, operand: Operand) -> Expr:
    return convert(cx, operand, BOOL).expr


def integer(cx: Context, operand: Operand) -> Expr:
    value = arithmetic(cx, operand)
    if not isinstance(value.type, Scalar) or value.type.dtype.is_float:
        raise cx.error(f"an integer is needed here, not {value.type}")
    return value.expr


def arithmetic(cx: Context, operand: Operand) -> Value:
    """An rvalue for a built-in operation, through a struct's conversion operator if it has one."""
    if isinstance(operand.type, Struct) and (choice := overloads.conversion(cx, operand, None)):
        operand = calls.invoke(cx, choice, [], objects.place_of(cx, operand))
    return objects.load(cx, operand)


def convert(cx: Context, operand: Operand, target: CType) -> Value:
    """`operand` as a value of a type that is no reference."""
    source = operand.type
    if source is target or source == target:
        return objects.contents(cx, operand)
    if isinstance(operand, Braces):
        return initial.constructed(cx, target, operand)
    if target is VOID:
        return NOTHING
    if target == FUNCTION and not source.slots:
        return objects.contents(cx, operand)
    if isinstance(source, Struct):
        if (position := source.position_of(target)) is not None:
            return objects.contents(cx, objects.place_of(cx, operand).part(position, target))
        if choice := overloads.conversion(cx, operand, target):
            return convert(cx, calls.invoke(cx, choice, [], objects.place_of(cx, operand)), target)
    if isinstance(target, Struct) and target.scope.names.get(CONSTRUCTOR):
        return initial.constructed(cx, target, [operand])
    value = objects.load(cx, operand)
    if isinstance(value.type, Scalar) and isinstance(target, Scalar):
        return Value(target, (build.cast(value.expr, target.dtype),))
    return _converted_address(cx, value, target) or _by_dialect(cx, value, target)


def _converted_address(cx: Context, value: Value, target: CType) -> Value | None:
    source = value.type
    if isinstance(source, PointerTo) and isinstance(target, PointerTo):
        distance = source.to.position_of(target.to) if isinstance(source.to, Struct) else None
        if distance is None and isinstance(target.to, Struct):
            distance = -(target.to.position_of(source.to) or 0)
        return Value(target, (value.pointer.moved(distance or 0),))
    if isinstance(source, PointerTo) and target == BOOL:
        return Value(BOOL, (negate(value.pointer.points_into(NOWHERE)),))
    if isinstance(target, PointerTo) and _is_zero(value):
        return Value(target, (NULL,))
    if isinstance(source, PointerTo) and isinstance(target, Scalar) and target.dtype.is_int:
        return Value(target, (addresses.to_integer(cx, value.pointer, target.dtype),))
    if isinstance(source, Scalar) and isinstance(target, PointerTo):
        return Value(target, (addresses.to_pointer(cx, value.expr),))
    return None


def _by_dialect(cx: Context, value: Value, target: CType) -> Value:
    result = cx.dialect.construct(cx, target, [value])
    if result is None:
        raise cx.error(f"{value.type} cannot be converted to {target}")
    return result


def _is_zero(operand: Operand) -> bool:
    return isinstance(operand, Value) and isinstance(operand.type, Scalar) and build.int_of(operand.expr) == 0


def bind_reference(cx: Context, operand: Operand, target: Reference) -> Place:
    """The object that a reference initialised with `operand` refers to."""
    source = operand.type
    position = source.position_of(target.to) if isinstance(source, Struct) else 0 if source == target.to else None
    if position is None or isinstance(operand, Braces):
        return objects.new_object(cx, convert(cx, operand, target.to), "", target.qualifiers)
    place = objects.place_of(cx, operand)
    return Place(target.to, place.pointer.moved(position), place.qualifiers | target.qualifiers)


def cast(cx: Context, operand: Operand, target: CType) -> Operand:
    """An explicit cast. One to a reference reads the same bytes as another type."""
    target = bare(target)
    if not isinstance(target, Reference):
        return convert(cx, operand, target)
    if not isinstance(operand, Place) or (isinstance(operand.type, Struct) and operand.type.position_of(target.to)):
        return bind_reference(cx, operand, target)
    return Place(target.to, objects.place_of(cx, operand).pointer, target.qualifiers | (operand.qualifiers - CONST))


def qualifier_cost(has: Qualifiers, wanted: Qualifiers) -> int:
    if has - CONST != wanted - CONST:
        return WRONG_SPACE
    return 0 if has == wanted else ADDS_CONST if has < wanted else WRONG_SPACE // 2


def cost(cx: Context, operand: Operand, target: CType, *, user_defined: bool = True) -> int | None:
    """The rank of the implicit conversion, or None if there is none."""
    target = bare(target)
    if isinstance(target, Reference):
        if operand.type == target.to:
            is_temporary = not isinstance(operand, Place) and not target.qualifiers & CONST
            return WRONG_SPACE if is_temporary else qualifier_cost(objects.qualifiers_of(operand), target.qualifiers)
        is_base = isinstance(operand.type, Struct) and operand.type.position_of(target.to) is not None
        if not is_base and not target.qualifiers & (CONST | cx.dialect.spaces):
            return None
        target = target.to
    source = objects.decayed(operand)
    if source == target or (target == FUNCTION and not source.slots):
        return 0
    if isinstance(operand, Braces):
        return CONVERSION if isinstance(target, Struct | Array) or len(operand.items) <= len(target.slots) else None
    if isinstance(source, Scalar) and isinstance(target, Scalar):
        widens = target.dtype is (types.F32 if source.dtype.is_float else promoted(source.dtype))
        return None if target.scope else PROMOTION if widens else CONVERSION
    if isinstance(target, PointerTo) and not isinstance(source, Struct):
        return _pointer_cost(operand, source, target)
    if isinstance(source, PointerTo) and target == BOOL:
        return CONVERSION
    if isinstance(source, Struct) and source.position_of(target) is not None:
        return CONVERSION
    if isinstance(source, Struct) or isinstance(target, Struct):
        return USER_DEFINED if user_defined and _has_user_conversion(cx, operand, target) else None
    return cx.dialect.conversion_cost(source, target)


def _pointer_cost(operand: Operand, source: CType, target: PointerTo) -> int | None:
    if source == NULL_TYPE or _is_zero(operand):
        return CONVERSION
    if not isinstance(source, PointerTo):
        return None
    related = target.to is VOID or (isinstance(source.to, Struct) and source.to.position_of(target.to) is not None)
    if source.to != target.to and not related:
        return None
    return qualifier_cost(source.qualifiers, target.qualifiers) + (CONVERSION if source.to != target.to else 0)


def _has_user_conversion(cx: Context, operand: Operand, target: CType) -> bool:
    if isinstance(operand.type, Struct) and overloads.conversion(cx, operand, target):
        return True
    found = overloads.members(target, CONSTRUCTOR) if isinstance(target, Struct) else None
    return found is not None and overloads.best(cx, found, [operand], user_defined=False) is not None
