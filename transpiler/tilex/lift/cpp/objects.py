"""Objects: making, reading and writing them."""

from __future__ import annotations

from dataclasses import replace

from tilex.ir import build
from tilex.ir.kernel import Space
from tilex.ir.ops import Const
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import NO_QUALIFIERS, Array, CType, PointerTo, Qualifiers, Reference, Struct
from tilex.lift.cpp.operands import Braces, Operand, Place, Value
from tilex.lift.cpp.scopes import Field
from tilex.lift.threads import memory
from tilex.lift.threads.pointers import NULL, Pointer, unset
from tilex.lift.threads.private import Private


def blank(ctype: CType) -> Value:
    return Value(ctype, tuple(unset(slot.dtype) for slot in ctype.slots))


def zero(ctype: CType) -> Value:
    return Value(ctype, tuple(build.const(0, slot.dtype) if slot.dtype else NULL for slot in ctype.slots))


def new_object(cx: Context, value: Value, name: str = "", qualifiers: Qualifiers = NO_QUALIFIERS) -> Place:
    cx.b.spend(len(value.leaves))
    contents = [(slot.position, name, leaf) for slot, leaf in zip(value.type.slots, value.leaves, strict=True)]
    return Place(value.type, Pointer((Private(cx.b, name or "a temporary", value.type.size, contents),)), qualifiers)


def freeze(cx: Context, place: Place) -> Place:
    """Make a private object read-only. If it is a table of constants, computed indices read it from a buffer."""
    target = place.pointer.targets[0]
    assert isinstance(target, Private)
    target.read_only = True
    data = [cell.value for cell in target.cells.values() if isinstance(cell.value, Const)]
    if data and len(data) * data[0].dtype.size == target.size and len({item.dtype for item in data}) == 1:
        numbers, dtype, shape = tuple(item.value for item in data), data[0].dtype, (build.const(len(data)),)
        target.as_buffer = lambda: cx.once(
            (target.name, dtype, repr(numbers)),
            lambda: cx.local_buffer(target.name, dtype, shape, Space.CONSTANT, numbers),
        )
    return place


def place_of(cx: Context, operand: Operand) -> Place:
    """The operand itself, or a temporary that holds it."""
    if isinstance(operand, Place) and operand.positions is None:
        return operand
    return new_object(cx, contents(cx, operand))


def _positions(cx: Context, place: Place) -> list[int]:
    slots = place.type.slots
    if place.positions is not None:
        return list(place.positions)
    if len(slots) > 1 and place.type.align > max(slot.dtype.size if slot.dtype else 8 for slot in slots):
        memory.expect_aligned(cx.b, place.pointer, min(place.type.align, 16))
    return [slot.position for slot in slots]


def contents(cx: Context, operand: Operand) -> Value:
    """An operand's whole value, an array's too."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Braces):
        raise cx.error("a braced list is not a value here")
    pairs = zip(_positions(cx, operand), operand.type.slots, strict=True)
    return Value(operand.type, tuple([memory.load(cx.b, operand.pointer.moved(at), slot.dtype) for at, slot in pairs]))


def load(cx: Context, operand: Operand) -> Value:
    """An operand as an rvalue, where an array is a pointer to its first element."""
    if isinstance(operand.type, Array):
        place = place_of(cx, operand)
        return Value(PointerTo(operand.type.element, place.qualifiers), (place.pointer,))
    return contents(cx, operand)


def decayed(operand: Operand) -> CType:
    """The type that `load` gives."""
    if isinstance(operand.type, Array):
        return PointerTo(operand.type.element, qualifiers_of(operand))
    return operand.type


def qualifiers_of(operand: Operand) -> Qualifiers:
    return operand.qualifiers if isinstance(operand, Place) else NO_QUALIFIERS


def store(cx: Context, place: Place, value: Value) -> None:
    for position, leaf in zip(_positions(cx, place), value.leaves, strict=True):
        memory.store(cx.b, place.pointer.moved(position), leaf)


def referent(value: Value) -> Place:
    """What a pointer or reference points to."""
    assert isinstance(value.type, PointerTo | Reference)
    return Place(value.type.to, value.pointer, value.type.qualifiers)


def field_of(cx: Context, owner: Place, field: Field) -> Place:
    start = owner.type.position_of(field.owner) if isinstance(owner.type, Struct) else None
    if start is None:
        raise cx.error(f"this member of {field.owner} is used without an object")
    pointer = owner.pointer.moved(start + field.position)
    if isinstance(field.type, Reference):
        return referent(contents(cx, Place(field.type, pointer)))
    if isinstance(field.type, Array) and (position := pointer.offset.constant) is not None:
        pointer = replace(pointer, window=(position, position + field.type.size))
    return Place(field.type, pointer, owner.qualifiers | field.qualifiers)
