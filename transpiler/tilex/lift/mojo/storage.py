"""Values in memory. Every variable is a private object, so that pointers, references and computed indices reach it."""

from collections.abc import Iterator, Sequence
from itertools import islice

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.kernel import Space
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, I64, INDEX, DType
from tilex.lift.mojo.values import (
    Address,
    ArrayType,
    Fixed,
    Layout,
    Place,
    PointerType,
    Record,
    SimdType,
    StaticType,
    StructType,
    Tensor,
    TensorType,
    TupleType,
    Type,
    Vector,
    describe,
    scalar,
)
from tilex.lift.threads import memory
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.pointers import ADDRESS_BYTES, Leaf, Pointer, unset
from tilex.lift.threads.private import Private

#: The most scalars in one variable.
MAX_SCALARS = 4096
#: A scalar's byte position, its dtype (None for a pointer) and what it adds to the variable's name.
Slot = tuple[int, DType | None, str]


def materialised(value: object) -> object:
    """A literal as the value that a variable would hold."""
    match value:
        case bool():
            return scalar(build.const(value, BOOL))
        case int(number) | Fixed(number):
            return scalar(build.const(number, I64))
        case tuple():
            return tuple(map(materialised, value))
    return value


def space_of(pointer: Pointer) -> str:
    shared = all(isinstance(target, memory.Memory) and target.space is Space.SCRATCH for target in pointer.targets)
    return "SHARED" if shared else "GENERIC"


def type_of(value: object) -> Type:
    match value := materialised(value):
        case Vector(lanes):
            return SimdType(lanes[0].dtype, len(lanes))
        case Address(_, element):
            return PointerType(element)
        case Tensor(kind, dtype, pointer, layout, _, lanes):
            return TensorType(kind, dtype, len(layout.shape), lanes, layout, space_of(pointer))
        case Record(kind) | Place(_, kind):
            return kind
        case tuple():
            return TupleType(tuple(map(type_of, value)))
    return StaticType(value)


def _incomplete(kind: Type) -> UnsupportedError:
    return UnsupportedError(f"{describe(kind)} whose type is left open", remedy="give all of the type's parameters")


def members(kind: Type) -> list[tuple[int, Type, str]]:
    """The position, type and name of each part of an array, a tuple or a struct."""
    parts: Sequence[tuple[object, Type]]
    match kind:
        case ArrayType(element, int(count)) if element:
            if count > MAX_SCALARS:
                raise UnsupportedError(f"a per-thread array of more than {MAX_SCALARS:,} elements")
            size = size_of(element)
            return [(k * size, element, str(k)) for k in range(count)]
        case TupleType(items):
            parts = list(enumerate(items))
        case StructType():
            parts = list(kind.fields.items())
        case _:
            raise _incomplete(kind)
    placed, end = [], 0
    for name, part in parts:
        placed.append((end + -end % align_of(part), part, str(name)))
        end = placed[-1][0] + size_of(part)
    return placed


def size_of(kind: Type) -> int:
    match kind:
        case SimdType(DType() as dtype, int(width)):
            return dtype.size * width
        case ArrayType(element, int(count)) if element:
            return count * size_of(element)
        case PointerType() | TensorType() | StaticType():
            return ADDRESS_BYTES * len(slots(kind))
    end = max((position + size_of(part) for position, part, _ in members(kind)), default=0)
    return end + -end % align_of(kind)


def align_of(kind: Type) -> int:
    match kind:
        case SimdType():
            return size_of(kind)
        case ArrayType(element) if element:
            return align_of(element)
        case TupleType() | StructType():
            parts = kind.items if isinstance(kind, TupleType) else kind.fields.values()
            return max(map(align_of, parts), default=1)
    return 1 if isinstance(kind, StaticType) else ADDRESS_BYTES


def slots(kind: Type) -> list[Slot]:
    match kind:
        case SimdType(DType() as dtype, int(width)):
            return [(k * dtype.size, dtype, f"_{k}" if width > 1 else "") for k in range(width)]
        case PointerType():
            return [(0, None, "")]
        case TensorType(_, _, int(rank)):
            names = [f"_{word}{axis}" for word in ("dim", "stride", "valid") for axis in range(rank)]
            return [(0, None, ""), *((ADDRESS_BYTES * k, INDEX, name) for k, name in enumerate(names, 1))]
        case StaticType():
            return []
    found = [(start + at, d, f"_{name}{rest}") for start, part, name in members(kind) for at, d, rest in slots(part)]
    if len(found) > MAX_SCALARS:
        raise UnsupportedError(f"a variable of more than {MAX_SCALARS:,} scalars")
    return found


def flatten(value: object) -> list[Leaf]:
    match value := materialised(value):
        case Vector(lanes):
            return list(lanes)
        case Address(pointer):
            return [pointer]
        case Tensor(_, _, pointer, layout, valid):
            return [pointer, *layout.shape, *layout.strides, *valid]
        case Record(_, items) | (tuple() as items):
            return [leaf for item in items for leaf in flatten(item)]
    return []


def assemble(kind: Type, leaves: Iterator[Leaf]) -> object:
    """The inverse of `flatten`."""

    def numbers(count: int) -> tuple[Expr, ...]:
        return tuple(leaf for leaf in islice(leaves, count) if isinstance(leaf, Expr))

    match kind:
        case SimdType(_, int(width)):
            return Vector(numbers(width))
        case PointerType(element) if element and isinstance(pointer := next(leaves), Pointer):
            return Address(pointer, element)
        case TensorType(name, DType() as dtype, int(rank), lanes) if isinstance(pointer := next(leaves), Pointer):
            return Tensor(name, dtype, pointer, Layout(numbers(rank), numbers(rank)), numbers(rank), lanes)
        case StaticType(value):
            return value
    items = tuple(assemble(part, leaves) for _, part, _ in members(kind))
    return Record(kind, items) if isinstance(kind, ArrayType | StructType) else items


def undefined(kind: Type) -> object:
    return assemble(kind, (unset(dtype) for _, dtype, _ in slots(kind)))


def _variable(b: Builder, name: str, kind: Type, leaves: Sequence[Leaf]) -> Private:
    contents = [(at, name and name + suffix, leaf) for (at, _, suffix), leaf in zip(slots(kind), leaves, strict=True)]
    return Private(b, name or "a temporary value", size_of(kind), contents)


def declare(b: Builder, name: str, value: object) -> Place:
    kind = type_of(value)
    return Place(Pointer((_variable(b, name, kind, flatten(value)),)), kind)


def declare_early(b: Builder, name: str, value: object, born: int, *, zeroed: bool = False) -> Place:
    """A variable that counts as having stood since `born`, outside the current branch.

    Mojo makes sure that it is set before it is read, so its first value only matters to what the checker must prove.
    """
    kind = type_of(value)
    first = [build.const(0, dtype) if zeroed and dtype else unset(dtype) for _, dtype, _ in slots(kind)]
    variable = _variable(b, name, kind, first)
    for cell in variable.cells.values():
        cell.born, cell.lenient = born, True
    store(b, place := Place(Pointer((variable,)), kind), value)
    return place


def _positions(place: Place) -> list[tuple[int, DType | None]]:
    found = slots(place.type)
    if not place.lanes:
        return [(position, dtype) for position, dtype, _ in found]
    return [(position, dtype) for position, (_, dtype, _) in zip(place.lanes, found, strict=True)]


def load(b: Builder, value: object) -> object:
    """What a place holds. Any other value stands for itself."""
    if not isinstance(value, Place):
        return value
    leaves = [memory.load(b, value.pointer.moved(position), dtype) for position, dtype in _positions(value)]
    return assemble(value.type, iter(leaves))


def store(b: Builder, place: Place, value: object) -> None:
    """`value` has the place's type."""
    if type_of(value) != place.type:
        if isinstance(place.type, StaticType):
            remedy = "declare it as a Float32" if isinstance(place.type.value, float) else ""
            raise UnsupportedError(f"{describe(place.type)} that changes at run time", remedy=remedy)
        raise InputError(f"{describe(value)} is assigned to {describe(place.type)}")
    for (position, _), leaf in zip(_positions(place), flatten(value), strict=True):
        memory.store(b, place.pointer.moved(position), leaf)
