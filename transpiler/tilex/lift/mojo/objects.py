"""What can be done to any value: take an attribute, subscript it, call it, convert it, test it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, DType
from tilex.lift.mojo import calls, library, numbers, storage
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.library import METHODS, PROPERTIES, Builtin, Call, Generic
from tilex.lift.mojo.names import Names
from tilex.lift.mojo.values import (
    Address,
    ArrayType,
    Function,
    Items,
    Layout,
    Name,
    Place,
    PointerType,
    Record,
    Scope,
    SimdType,
    StaticType,
    StructType,
    Template,
    Tensor,
    TensorType,
    TupleType,
    Type,
    Vector,
    describe,
    integer,
    misfit,
    unknown,
)
from tilex.lift.threads import values as lockstep
from tilex.lift.threads.pointers import NOWHERE


def _library_member(c: Context, owner: object, name: str) -> object:
    if action := METHODS.get((type(owner), name)):
        return Builtin(name, partial(action, owner))
    getter = PROPERTIES.get((type(owner), name))
    return getter(owner, c) if getter else NotImplemented


def attribute(c: Context, names: Names, value: object, name: str) -> object:
    match value:
        case Name(path):
            return library.find((*path, name)) if path[-1] != "Missing" else value
        case Scope() if name in value.names:
            return names.forced(value, name)
        case Builtin() if f"{value.name}.{name}" in library.NAMES:
            return library.NAMES[f"{value.name}.{name}"]
        case Generic() | Template():
            value = c.subscript(value, Items())
    kind = value if isinstance(value, Type) else storage.type_of(value)
    if isinstance(kind, StructType):
        return _struct_member(c, names, value, kind, name)
    if (Place, name) in METHODS and isinstance(kind, ArrayType) and value is not kind:
        return _library_member(c, c.place(value), name)
    if (type(kind), name) not in PROPERTIES or isinstance(kind, TensorType):
        value = c.load(value)
    owners = [value, storage.materialised(value), value if isinstance(value, Type) else storage.type_of(value)]
    for owner in owners:
        if (found := _library_member(c, owner, name)) is not NotImplemented:
            return found
    if name == "copy" or (name in ("value", "unsafe_value") and isinstance(value, Function | Address | Tensor)):
        return Builtin(name, lambda call: value)
    remedy = "docs/mojo.md lists what tilex knows of the library"
    raise UnsupportedError(f"the member {name} of {describe(value)}", remedy=remedy)


def _struct_member(c: Context, names: Names, value: object, kind: StructType, name: str) -> object:
    if value is not kind and name in kind.fields:
        return _part(value, list(kind.fields).index(name))
    if name not in kind.scope.names:
        if name == "copy":
            return Builtin(name, lambda call: c.load(value))
        raise UnsupportedError(f"{name}, which {describe(kind)} does not itself define")
    member = names.forced(kind.scope, name)
    return replace(member, receiver=(value,)) if isinstance(member, Function) and value is not kind else member


def _part(value: object, position: int) -> object:
    if isinstance(value, Place):
        start, kind, _ = storage.members(value.type)[position]
        return Place(value.pointer.moved(start), kind)
    return value.items[position] if isinstance(value, Record) else value[position]  # type: ignore[index]


def call_method(c: Context, value: object, name: str, *arguments: object) -> object:
    return c.call(c.attribute(value, name), Items(arguments))


def defines(value: object, name: str) -> bool:
    """Whether a value is the user's struct, with this method."""
    kind = storage.type_of(value)
    return isinstance(kind, StructType) and name in kind.scope.names


def subscript(c: Context, names: Names, value: object, items: Items) -> object:
    if isinstance(value, Place) and not isinstance(value.type, SimdType | ArrayType | TupleType | StructType):
        value = c.load(value)
    match value:
        case Builtin() if (Builtin, value.name) in METHODS:
            return METHODS[Builtin, value.name](value, Call(c, value.name, Items(), items))
        case Function() | Builtin():
            return replace(value, parameters=value.parameters + items)
        case Generic():
            return value.of(items)
        case Template():
            return calls.instantiate(c, names, value, items)
        case Name():
            return value
        case Items(positional) | (tuple() as positional) if numbers.literal(items.positional[0]) is not None:
            return positional[_position(items, len(positional))]
        case Items(positional):
            value = c.convert(value, ArrayType(None, len(positional)))
    if action := METHODS.get((type(value), "__getitem__")):
        return action(value, Call(c, "a subscript", Items(), items))
    match kind := storage.type_of(value):
        case StructType():
            return c.call(c.attribute(value, "__getitem__"), items)
        case TupleType(parts) if numbers.literal(items.positional[0]) is not None:
            return _part(value, _position(items, len(parts)))
        case TupleType(parts) if len(set(parts)) == 1:
            return _element(c, c.place(value), parts[0], items)
        case SimdType(dtype):
            if isinstance(value, Place) and value.lanes:
                value = c.load(value)
            return _element(c, c.place(value), SimdType(dtype), items)
        case ArrayType(element) if element:
            return _element(c, c.place(value), element, items)
    raise misfit(kind.value if isinstance(kind, StaticType) else value, "something that takes a subscript")


def _position(items: Items, count: int) -> int:
    position = integer(library.bind(items, "index", "a subscript")[0], "a position in a tuple")
    if not -count <= position < count:
        raise InputError(f"{position} is no position among {count} items")
    return position


def _element(c: Context, whole: Place, element: Type, items: Items) -> Place:
    index, size = numbers.offset(*library.bind(items, "index", "a subscript")), storage.size_of(element)
    count = storage.size_of(whole.type) // (size or 1)
    if size and lockstep.span(index)[1] < 0 and isinstance(whole.type, ArrayType):
        index = build.add(index, count)
    if size and not lockstep.within(index, 0, count - 1):
        inside = build.and_(build.ge(index, 0), build.lt(index, count))
        c.b.claim(inside, "bounds", f"this index must be one of 0 to {count - 1}")
    pointer = whole.pointer
    if (start := pointer.offset.constant) is not None:
        pointer = replace(pointer, window=(start, start + count * size))
    return Place(pointer.advanced(index, size), element)


def call(c: Context, callee: object, arguments: Items) -> object:
    match callee := callee if defines(callee, "__call__") else c.load(callee):
        case Function():
            return calls.call_function(c, callee, arguments)
        case Builtin(name, action, parameters):
            return action(Call(c, name, parameters, arguments))
        case Generic():
            return call(c, callee.of(Items()), arguments)
        case StructType():
            return calls.construct(c, callee, arguments)
        case Template(node) if node.kind == "struct":
            return calls.construct_inferring(c, callee, arguments)
        case Name(path):
            if any("origin" in word.lower() for word in path):
                return callee
            raise unknown(callee)
    return c.call(c.attribute(callee, "__init__" if isinstance(callee, Type) else "__call__"), arguments)


def convert(c: Context, value: object, kind: object) -> object:
    if isinstance(kind, Generic):
        kind = kind.of(Items())
    if isinstance(value, Items) and isinstance(kind, Type) and not isinstance(kind, StaticType):
        return c.call(kind, value)
    match kind:
        case SimdType(dtype, width) if numbers.converts(value, dtype or getattr(value, "dtype", None) or DType.F32):
            return numbers.vector(value, dtype, width)
        case PointerType(element) if isinstance(value, Address) and element in (None, value.element):
            return value
        case TensorType(_, dtype, rank) if isinstance(value, Tensor) and dtype in (None, value.dtype):
            if rank in (None, value.rank):
                return replace(value, kind=kind.kind)
        case ArrayType(element, count) if isinstance(value, Record) and isinstance(value.type, ArrayType):
            if element in (None, value.type.element) and count in (None, value.type.count):
                return value
        case ArrayType() if isinstance(value, tuple | int | Vector):
            return c.call(kind, Items(value if isinstance(value, tuple) else (value,)))
        case TupleType(parts) if isinstance(value, tuple) and len(value) == len(parts):
            return tuple(convert(c, item, part) for item, part in zip(value, parts, strict=True))
        case StructType():
            if storage.type_of(value) == kind:
                return value
            if any("implicit" in member.undecorated.decorators for member in kind.node["body"].children):
                return c.call(kind, Items((value,)))
        case Builtin("Float64"):
            return c.call(kind, Items((value,)))
        case _ if not isinstance(kind, Type) or isinstance(kind, StaticType):
            return value
    if value is None and isinstance(kind, PointerType | TensorType):
        return None
    if isinstance(value, Name):
        raise unknown(value)
    raise calls.MismatchError(f"{describe(value)} stands where {describe(kind)} is needed", remedy="convert it")


def truth(c: Context, value: object) -> Expr:
    if defines(value, "__bool__"):
        value = call_method(c, value, "__bool__")
    match value := c.load(value):
        case Vector():
            if len(value.lanes) > 1 and c.dated:
                raise UnsupportedError("a vector as a condition", remedy="use any() or all()")
            return reduce(build.or_, numbers.vector(value, BOOL).lanes)
        case Address(pointer):
            return lockstep.negate(pointer.points_into(NOWHERE))
        case None | int() | float() | str() | Function() | Tensor() | Layout():
            return build.const(bool(value), BOOL)
    raise misfit(value, "a condition")


def choose(c: Context, condition: Expr, then: Callable[[], object], otherwise: Callable[[], object]) -> object:
    """The value of one of two expressions, running only that one."""
    known = lockstep.truth(condition)
    if known is not None:
        return then() if known else otherwise()
    first, second = c.b.trial(then, condition), c.b.trial(otherwise, lockstep.negate(condition))
    a, b = first.result, second.result
    if not isinstance(a, Vector) and not isinstance(b, Vector) and (numbers.is_real(a) or numbers.is_real(b)):
        c.b.join(condition, first, second)
        return numbers.Either(condition, a, b)
    if isinstance(a, Vector) or isinstance(b, Vector):
        a, b = numbers.alike([a, b])
    if storage.type_of(a) != storage.type_of(b):
        raise UnsupportedError(f"a choice at run time between {describe(a)} and {describe(b)}")
    pairs = list(zip(storage.flatten(a), storage.flatten(b), strict=True))
    return storage.assemble(storage.type_of(a), iter(c.b.join(condition, first, second, pairs)))
