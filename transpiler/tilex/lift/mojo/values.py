"""Mojo's types and values, as the lifter holds them.

Literals are Python's `int`, `float`, `bool`, `str`, `None` and `tuple`; a `DType` value is the IR's. A `Float64` can
only be a literal. In a type, a parameter that is None is left to be inferred.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tilex.ir import build, walk
from tilex.ir.errors import InputError, Loc, TilexError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, I64, DType
from tilex.lift.mojo.syntax import Node
from tilex.lift.threads.pointers import Pointer

UNKNOWN = build.const(-1)
#: Parts of the library that only some GPUs have, by their paths.
_HARDWARE = {
    r"\.cluster\.|\bcluster_(sync|arrive|wait)": "a cluster of blocks",
    r"\bmbarrier_": "an asynchronous barrier",
    r"\.tma_async\.": "a copy by the tensor memory accelerator",
    r"\b(llvm_intrinsic|inlined_assembly)$": "an instruction of one GPU",
}


class NotConstantError(UnsupportedError):
    """A value that shapes the program is known only at run time."""

    #: The arguments that it depends on.
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Vector:
    """A `SIMD` value, with one expression a lane. `Int` and `Bool` are vectors of one lane."""

    lanes: tuple[Expr, ...]

    @property
    def dtype(self) -> DType:
        return self.lanes[0].dtype

    @property
    def scalar(self) -> Expr:
        if len(self.lanes) > 1:
            raise InputError(f"a vector of {len(self.lanes)} lanes stands where a scalar is needed")
        return self.lanes[0]

    def map(self, function: Callable[[Expr], Expr]) -> Vector:
        return Vector(tuple(map(function, self.lanes)))


def scalar(value: Expr) -> Vector:
    return Vector((value,))


def as_int(value: Expr | int) -> Vector:
    return scalar(build.cast(build.as_expr(value), I64))


@dataclass(frozen=True)
class Address:
    pointer: Pointer
    element: Type


@dataclass(frozen=True)
class Layout:
    """Extents and strides, of dtype `index`. It stands for its own type too, where some may be `UNKNOWN`."""

    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    #: The axes whose extents its type does not hold.
    runtime: frozenset[int] = frozenset()

    @staticmethod
    def dense(shape: Sequence[Expr], *, by_column: bool = False, runtime: frozenset[int] = frozenset()) -> Layout:
        inner = [shape[:axis] if by_column else shape[axis + 1 :] for axis in range(len(shape))]
        return Layout(
            tuple(shape), tuple(UNKNOWN if UNKNOWN in part else build.product(part) for part in inner), runtime
        )

    @property
    def by_column(self) -> bool:
        return self.strides[0] == build.ONE != self.strides[-1]

    @property
    def erased(self) -> Layout:
        """What the type says."""
        if not self.runtime:
            return self
        shape = [UNKNOWN if axis in self.runtime else extent for axis, extent in enumerate(self.shape)]
        if self.strides == Layout.dense(self.shape, by_column=self.by_column).strides:
            return Layout.dense(shape, by_column=self.by_column)
        return Layout(tuple(shape), (UNKNOWN,) * len(shape))

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(integer(scalar(extent), "this layout's shape", least=1) for extent in self.shape)

    @property
    def steps(self) -> tuple[int, ...]:
        return tuple(integer(scalar(stride), "this layout's strides", least=0) for stride in self.strides)

    @property
    def size(self) -> int:
        return math.prod(self.counts)


@dataclass(frozen=True)
class Tensor:
    """A `LayoutTensor` or a `TileTensor`. `valid` is its shape, cut where a tile passes the edge of its parent."""

    kind: str
    dtype: DType
    pointer: Pointer
    layout: Layout
    valid: tuple[Expr, ...]
    #: Where each lane of an element lies, in scalars from the first.
    lanes: tuple[int, ...] = (0,)

    @property
    def rank(self) -> int:
        return len(self.layout.shape)

    def viewed(self, layout: Layout, pointer: Pointer | None = None) -> Tensor:
        return replace(self, layout=layout, valid=layout.shape, pointer=pointer or self.pointer)


@dataclass(frozen=True)
class Record:
    """An array's elements or a struct's fields."""

    type: ArrayType | StructType
    items: tuple[object, ...]


@dataclass(frozen=True)
class Items:
    """What stands between the brackets of a call or a subscript. As a value, it is a `[...]` or `{...}` literal."""

    positional: tuple[object, ...] = ()
    named: Mapping[str, object] = field(default_factory=dict)

    def __add__(self, other: Items) -> Items:
        return Items(self.positional + other.positional, {**self.named, **other.named})

    def __bool__(self) -> bool:
        return bool(self.positional or self.named)


@dataclass(frozen=True)
class Fixed:
    """`Idx[n]`: a coordinate that is part of a type."""

    value: int


@dataclass(frozen=True)
class Name:
    """A module, or a name that the lifter gives no meaning to. It is refused only where its meaning is needed."""

    path: tuple[str, ...]

    @property
    def last(self) -> str:
        return self.path[-1]


class Scope:
    def __init__(self, parent: Scope | None = None, names: Mapping[str, object] | None = None) -> None:
        self.parent = parent
        self.names = dict(names or {})

    def holder(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        return scope


@dataclass(eq=False)
class Lazy:
    """A definition that is evaluated when first named."""

    compute: Callable[[], object]
    busy: bool = False


@dataclass(frozen=True)
class Function:
    """The user's function, with the parameters given so far and, for a method, the object."""

    overloads: tuple[Node, ...]
    scope: Scope
    parameters: Items = field(default_factory=Items, compare=False)
    receiver: tuple[object, ...] = ()


@dataclass(frozen=True)
class Template:
    """A struct or an alias that is waiting for its parameters."""

    node: Node
    scope: Scope


@dataclass(frozen=True)
class SimdType:
    dtype: DType | None
    width: int | None = 1


@dataclass(frozen=True)
class PointerType:
    element: Type | None


@dataclass(frozen=True)
class ArrayType:
    element: Type | None
    count: int | None


@dataclass(frozen=True)
class TupleType:
    items: tuple[Type, ...]


@dataclass(frozen=True)
class TensorType:
    kind: str
    dtype: DType | None
    rank: int | None
    lanes: tuple[int, ...] = (0,)
    layout: Layout | None = field(default=None, compare=False)
    space: str = field(default="GENERIC", compare=False)


@dataclass(frozen=True)
class StructType:
    node: Node
    parameters: tuple[object, ...]
    #: Its parameters, aliases and methods.
    scope: Scope = field(compare=False)
    read_fields: Callable[[], dict[str, Type]] = field(compare=False)

    @cached_property
    def fields(self) -> dict[str, Type]:
        """Read when a value is made: a host's struct may lend a kernel its static methods, whatever it holds."""
        return self.read_fields()


@dataclass(frozen=True)
class StaticType:
    """The type of a value that exists only at compile time, and takes no memory."""

    value: object


Type = SimdType | PointerType | ArrayType | TupleType | TensorType | StructType | StaticType
INT, BOOLEAN = SimdType(I64), SimdType(BOOL)


@dataclass(frozen=True)
class Place:
    """Something that can be assigned to. `lanes` gives each lane's position, if they are not neighbours."""

    pointer: Pointer
    type: Type
    lanes: tuple[int, ...] = ()


def describe(value: object) -> str:
    """What to call a value or a type in a message."""
    match value:
        case Vector(lanes):
            return describe(SimdType(value.dtype, len(lanes)))
        case SimdType(dtype, width):
            return f"{dtype or 'SIMD'}" + (f" x {width}" if (width or 1) > 1 else "")
        case Address() | PointerType():
            return "a pointer"
        case Tensor(kind) | TensorType(kind):
            return f"a {kind}"
        case Record(kind) | Place(_, kind) | StaticType(kind):
            return describe(kind)
        case StructType(node) | Template(node) | Function((node, *_)):
            return node.word("name") or node.word("target")
        case ArrayType():
            return "an array"
        case Name(path):
            return ".".join(path)
        case float():
            return "a Float64"
        case int() | str() | DType() | None:
            return repr(value)
    return getattr(value, "name", None) or f"a {type(value).__name__.lower()}"


def placed(error: TilexError, loc: Loc) -> TilexError:
    """The error, with a line if it had none."""
    if error.loc is None:
        TilexError.__init__(error, error.message, loc, error.remedy)
    return error


def misfit(value: object, wanted: str) -> UnsupportedError:
    if isinstance(value, Name):
        return unknown(value)
    if describe(value) == "Float64":
        return unknown(Name(("Float64",)))
    return UnsupportedError(f"{describe(value)} where tilex expects {wanted}")


def unknown(name: Name) -> UnsupportedError:
    if name.last.lower().startswith(("float64", "float8", "float4")):
        return UnsupportedError(f"the type {name.last}", remedy="use Float32, Float16 or BFloat16")
    for pattern, feature in _HARDWARE.items():
        if re.search(pattern, describe(name)):
            return UnsupportedError(f"{feature} ({name.last})", remedy="use plain loads, stores and barrier()")
    remedy = "define it in this file or one beside it; docs/mojo.md lists what tilex knows of the library"
    return UnsupportedError(f"the name {describe(name)}", remedy=remedy)


def integer(value: object, what: str, least: float = -math.inf) -> int:
    """A compile-time integer."""
    if isinstance(value, Vector) and not value.dtype.is_float:
        expr, value = value.scalar, build.int_of(value.scalar)
        if value is None:
            names = tuple(symbol.key for symbol in walk.symbols([expr]))
            wanted = ", ".join(names) or "the parameters that it depends on"
            remedy = f"give {wanted} under constants in the launch file"
            error = NotConstantError(f"a value known only at run time as {what}", remedy=remedy)
            error.names = names
            raise error
    if isinstance(value, Fixed):
        value = value.value
    if not isinstance(value, int):
        raise misfit(value, f"an integer as {what}")
    if value < least:
        raise InputError(f"{what} must be at least {least}, but is {value}")
    return int(value)


def dtype_of(value: object) -> DType:
    """A `DType` value, or that of a scalar type."""
    if isinstance(value, SimdType) and value.dtype:
        return value.dtype
    if not isinstance(value, DType):
        raise misfit(value, "a DType")
    return value


def type_from(value: object) -> Type:
    if isinstance(value, DType):
        return SimdType(value)
    if not isinstance(value, Type):
        raise misfit(value, "a type")
    return value
