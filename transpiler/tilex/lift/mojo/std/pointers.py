"""Pointers, allocation and atomics."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tilex.ir import build
from tilex.ir.errors import UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, U8, DType
from tilex.lift.mojo import numbers, storage
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.library import Call, attribute, function, generic, method
from tilex.lift.mojo.statements import Range, count
from tilex.lift.mojo.std.core import is_open
from tilex.lift.mojo.std.vectors import width_of
from tilex.lift.mojo.values import (
    Address,
    ArrayType,
    Items,
    Name,
    Place,
    PointerType,
    SimdType,
    Type,
    Vector,
    as_int,
    describe,
    dtype_of,
    integer,
    misfit,
    scalar,
    type_from,
)
from tilex.lift.threads import memory, swaps
from tilex.lift.threads.pointers import NULL, Pointer

_ATOMICS = {"fetch_add": "add", "fetch_sub": "add", "max": "max", "min": "min", "_xchg": "exchange"}


@generic(
    "Pointer UnsafePointer LegacyUnsafePointer MutPointer ImmPointer ImmutPointer",
    "type|T? origin? address_space? alignment?",
)
def _pointer_type(element: object, *_: object) -> Type:
    return PointerType(None if is_open(element) else type_from(element))


def address(value: object) -> Address:
    if not isinstance(value, Address):
        raise misfit(value, "a pointer")
    return value


def scalar_type(value: Address) -> DType:
    if not isinstance(value.element, SimdType) or value.element.width != 1:
        raise UnsupportedError(f"a vector access through a pointer to {describe(value.element)}")
    return dtype_of(value.element)


def moved(value: Address, distance: object) -> Address:
    return replace(value, pointer=value.pointer.advanced(numbers.offset(distance), storage.size_of(value.element)))


@method(PointerType, "__init__ address_of")
def _new_pointer(kind: PointerType, call: Call) -> object:
    if "to" in call.given.named or call.name == "address_of":
        place = call.c.place(*call.places("to"))
        return Address(place.pointer, place.type)
    other = call.arg("other?")
    return Address(NULL, type_from(kind.element)) if other is None else call.c.convert(other, kind)


@method(Address, "__getitem__")
def _element(value: Address, call: Call) -> Place:
    return Place(moved(value, call.arg("offset|unsafe_offset?") or 0).pointer, value.element)


method(Address, "offset unsafe_offset __add__ __radd__")(lambda value, call: moved(value, call.arg("offset|idx")))
method(Address, "__sub__")(lambda value, call: moved(value, numbers.unary("-", as_int(numbers.offset(call.arg("by"))))))
attribute(PointerType, "type T")(lambda kind, c: kind.element)
attribute(Address, "address_space")(lambda value, c: Name((storage.space_of(value.pointer),)))
method(
    Address,
    "address_space_cast unsafe_address_space_cast origin_cast unsafe_origin_cast mut_cast unsafe_mut_cast as_imm "
    "as_immutable as_any_origin as_unsafe_any_origin as_noalias_ptr unsafe_as_noalias static_alignment_cast",
)(lambda value, call: value)


@method(Address, "bitcast unsafe_bitcast")
def _bitcast(value: Address, call: Call) -> Address:
    return Address(value.pointer, type_from(call.param("T|type")))


def claim_aligned(c: Context, pointer: Pointer, alignment: object) -> None:
    """Record an alignment that the source states outright."""
    names = [target.name for target in pointer.targets if isinstance(target, memory.Memory)]
    if alignment is not None and names:
        size = integer(alignment, "an alignment", least=1)
        message = f"this access to {' or '.join(names)} is declared to start on a multiple of {size} bytes"
        c.b.claim(memory.is_multiple(pointer.offset, size), "align", message)


@method(Address, "load unsafe_load")
def _load(value: Address, call: Call) -> object:
    width, alignment = call.params("width? alignment?")
    start = moved(value, call.arg("offset?") or 0).pointer
    claim_aligned(call.c, start, alignment)
    return call.c.load(Place(start, SimdType(scalar_type(value), width_of(width))))


@function("ldg memory.load")
def _read_only_load(call: Call) -> object:
    start, offset = call.args("x|ptr offset?")
    return _load(address(start), replace(call, given=Items((offset or 0,))))


@method(Address, "store unsafe_store")
def _store(value: Address, call: Call) -> None:
    width, alignment = call.params("width? alignment?")
    has_offset = len(call.given.positional) + len(call.given.named) > 1
    offset, stored = call.args("offset val") if has_offset else (0, call.arg("val"))
    lanes = width_of(width) if width is not None or not isinstance(stored, Vector) else len(stored.lanes)
    start = moved(value, offset).pointer
    claim_aligned(call.c, start, alignment)
    call.c.assign(Place(start, SimdType(scalar_type(value), lanes)), stored)


@method(Address, "init_pointee_copy init_pointee_move write unsafe_write")
def _write(value: Address, call: Call) -> None:
    call.c.assign(Place(value.pointer, value.element), call.arg("value"))


def _spaced(value: Address, stride: object, width: int) -> list[Place]:
    step = numbers.offset(stride)
    return [Place(moved(value, scalar(build.mul(step, k))).pointer, value.element) for k in range(width)]


@method(Address, "strided_load unsafe_strided_load")
def _strided_load(value: Address, call: Call) -> Vector:
    places = _spaced(value, call.arg("stride"), width_of(call.param("width")))
    return Vector(tuple(numbers.vector(call.c.load(place)).scalar for place in places))


@method(Address, "strided_store unsafe_strided_store")
def _strided_store(value: Address, call: Call) -> None:
    stored, stride = call.args("val stride")
    width = call.param("width?")
    lanes = numbers.vector(stored, scalar_type(value), None if width is None else width_of(width)).lanes
    for place, lane in zip(_spaced(value, stride, len(lanes)), lanes, strict=True):
        call.c.assign(place, scalar(lane))


@method(Address, "gather unsafe_gather")
def _gather(value: Address, call: Call) -> Vector:
    given, mask, default = call.args("offset mask? default?")
    offsets = numbers.vector(given).lanes
    masks = numbers.vector(True if mask is None else mask, BOOL, len(offsets)).lanes
    defaults = numbers.vector(default or 0, scalar_type(value), len(offsets)).lanes
    lanes = [
        call.b.either(
            on, partial(memory.load, call.b, moved(value, scalar(at)).pointer, fill.dtype), partial(build.as_expr, fill)
        )
        for at, on, fill in zip(offsets, masks, defaults, strict=True)
    ]
    return Vector(tuple(lane for lane in lanes if isinstance(lane, Expr)))


@method(Address, "scatter unsafe_scatter")
def _scatter(value: Address, call: Call) -> None:
    given, stored, mask = call.args("offset val mask?")
    offsets = numbers.vector(given).lanes
    masks = numbers.vector(True if mask is None else mask, BOOL, len(offsets)).lanes
    for at, on, lane in zip(
        offsets, masks, numbers.vector(stored, scalar_type(value), len(offsets)).lanes, strict=True
    ):
        call.b.branch(on, partial(memory.store, call.b, moved(value, scalar(at)).pointer, lane))


def space_named(value: object) -> str:
    if value is not None and not isinstance(value, Name):
        raise misfit(value, "an address space")
    return "GENERIC" if is_open(value) or not isinstance(value, Name) else value.last


def allocate(c: Context, element: Type, shape: tuple[int, ...], space: str) -> Pointer:
    """Memory of the block's, or of the thread's own."""
    if space in ("GENERIC", "LOCAL"):
        return c.variable(c.naming, storage.undefined(ArrayType(element, math.prod(shape)))).pointer
    if space != "SHARED":
        raise UnsupportedError(f"an allocation in the address space {space}")
    dtypes = {dtype for _, dtype, _ in storage.slots(element)}
    dtype = (dtypes.pop() if len(dtypes) == 1 else None) or U8
    per_element = storage.size_of(element) // dtype.size
    return c.shared(dtype, [build.const(extent) for extent in (*shape, per_element)[: len(shape) + (per_element > 1)]])


def allocate_array(call: Call) -> Address:
    length, element, _, space = call.params("count type|dtype alignment? address_space?")
    shape = (integer(length, "the size of an allocation", least=1),)
    return Address(allocate(call.c, type_from(element), shape, space_named(space)), type_from(element))


@function("external_memory")
def _dynamic_shared(call: Call) -> Address:
    """Every call gives the start of the same memory."""
    element = type_from(call.params("type|dtype address_space? alignment?")[0])
    dtype = element.dtype if isinstance(element, SimdType) and element.dtype else U8
    return Address(call.c.shared(*call.c.launching.dynamic_memory(dtype), site="dynamic"), element)


def _each_element(call: Call, length: object, action: Callable[[Vector], object]) -> None:
    count(call.c, Range(build.ZERO, numbers.offset(length), build.ONE), "i", lambda i: action(scalar(i)))


@function("memset_zero unsafe_memset_zero")
def _zero(call: Call) -> None:
    start, length = call.args("ptr count?")
    element = address(start).element
    zero = storage.assemble(element, (build.const(0, dtype_of(dtype)) for _, dtype, _ in storage.slots(element)))
    length = call.param("count") if length is None else length
    _each_element(call, length, lambda i: call.c.assign(Place(moved(address(start), i).pointer, element), zero))


@function("memcpy unsafe_memcpy")
def _copy(call: Call) -> None:
    *ends, length = call.args("dest src count")

    def copy(i: Vector) -> None:
        target, source = (Place(moved(address(end), i).pointer, address(end).element) for end in ends)
        call.c.assign(target, call.c.load(source))

    _each_element(call, length, copy)


@function("Atomic")
def _atomic_variable(call: Call) -> None:
    raise UnsupportedError("an Atomic variable", remedy="call Atomic.fetch_add on a pointer")


@function(" ".join(f"Atomic.{name}" for name in _ATOMICS))
def _atomic(call: Call) -> Vector:
    name = call.name.removeprefix("Atomic.")
    target, operand = call.args("ptr rhs|value")
    lane = numbers.vector(call.c.convert(operand, SimdType(scalar_type(address(target))))).scalar
    lane = build.unary("neg", lane) if name == "fetch_sub" else lane
    return scalar(memory.atomic(call.b, address(target).pointer, _ATOMICS[name], lane))


@function("Atomic.load")
def _atomic_load(call: Call) -> Vector:
    target = address(call.arg("ptr"))
    return scalar(memory.atomic(call.b, target.pointer, memory.READ, build.undef(scalar_type(target))))


@function("Atomic.store")
def _atomic_store(call: Call) -> None:
    _atomic(replace(call, name="_xchg"))


@function("Atomic.compare_exchange")
def _compare_exchange(call: Call) -> Vector:
    target, *operands = call.args("ptr expected desired")
    expected, desired = (numbers.vector(value, scalar_type(address(target))).scalar for value in operands)
    return scalar(swaps.attempt(call.b, address(target).pointer, expected, desired))
