"""Metal's own types: vectors, matrices, SIMD-group matrices and atomics."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tilex.ir import build
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import INT, SCALARS, CType, Member, Scalar, Slot, bare
from tilex.lift.cpp.operands import TemplateArgument, Value, number
from tilex.lift.cpp.typenames import STANDARD_TYPES
from tilex.lift.threads.fragments import SIDE

Origin = tuple[Hashable, tuple[object, ...]]


@dataclass(frozen=True)
class Vector(CType):
    element: Scalar
    count: int
    packed: bool = False

    @property
    def size(self) -> int:
        return self.element.size * (4 if self.count == 3 and not self.packed else self.count)

    @property
    def align(self) -> int:
        return self.element.size if self.packed else self.size

    @cached_property
    def members(self) -> Sequence[Member]:
        paths = [f".{letter}" for letter in "xyzw"] if self.count <= 4 else [f"[{k}]" for k in range(self.count)]
        return [Member(k * self.element.size, self.element, paths[k]) for k in range(self.count)]

    @property
    def instance_of(self) -> Origin:
        return "packed_vec" if self.packed else "vec", (self.element, number(self.count, INT))

    def __str__(self) -> str:
        return f"{'packed_' * self.packed}{self.element}{self.count}"


@dataclass(frozen=True)
class Matrix(CType):
    """A thread's own matrix, kept column by column."""

    column: Vector
    columns: int

    @property
    def size(self) -> int:
        return self.column.size * self.columns

    @cached_property
    def members(self) -> Sequence[Member]:
        return [Member(k * self.column.size, self.column, f"[{k}]") for k in range(self.columns)]

    @property
    def instance_of(self) -> Origin:
        return "matrix", (self.column.element, number(self.columns, INT), number(self.column.count, INT))

    def __str__(self) -> str:
        return f"{self.column.element}{self.columns}x{self.column.count}"


@dataclass(frozen=True)
class Fragment(CType):
    """A matrix that a SIMD group holds together. Its one leaf is a tile of every group's matrix."""

    element: Scalar

    @property
    def size(self) -> int:
        return SIDE * SIDE * self.element.size

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return self.element.slots

    @property
    def instance_of(self) -> Origin:
        return "simdgroup_matrix", (self.element, number(SIDE, INT), number(SIDE, INT))

    def __str__(self) -> str:
        return f"simdgroup_{self.element}{SIDE}x{SIDE}"


@dataclass(frozen=True)
class Atomic(CType):
    element: Scalar

    @property
    def size(self) -> int:
        return self.element.size

    @cached_property
    def members(self) -> Sequence[Member]:
        return [Member(0, self.element, "")]

    @property
    def instance_of(self) -> Origin:
        return "atomic", (self.element,)

    def __str__(self) -> str:
        return f"atomic_{self.element}"


def _named_types() -> dict[str, CType]:
    scalars = list(SCALARS.values())
    floats = [item for item in scalars if item.dtype.is_float]
    found: list[CType] = [*scalars, *map(Fragment, floats), *map(Atomic, scalars)]
    found += [Vector(item, n, packed) for item in scalars for n in (2, 3, 4) for packed in (False, True)]
    found += [Matrix(Vector(item, rows), n) for item in floats for rows in (2, 3, 4) for n in (2, 3, 4)]
    aliases = {f"simd_{ctype}": ctype for ctype in found if isinstance(ctype, Vector | Matrix)}
    return STANDARD_TYPES | aliases | {str(ctype): ctype for ctype in found}


TYPES = _named_types()
TEMPLATES = frozenset({"vec", "packed_vec", "matrix", "simdgroup_matrix", "atomic", "_atomic"})


def instantiate(cx: Context, name: str, arguments: Sequence[TemplateArgument]) -> CType:
    element = bare(arguments[0]) if arguments and isinstance(arguments[0], CType) else None
    sizes = [build.int_of(item.expr) if isinstance(item, Value) and item.leaves else None for item in arguments[1:]]
    if not isinstance(element, Scalar):
        raise cx.error(f"{name} holds numbers, not {element}")
    match name, sizes:
        case "vec" | "packed_vec", [int(count)] if count in (1, 2, 3, 4, 8, 16, 32, 64):
            return Vector(element, count, name == "packed_vec")
        case "matrix", [int(columns), int(rows)] if {columns, rows} <= {2, 3, 4}:
            return Matrix(Vector(element, rows), columns)
        case "matrix", [int(columns)] if columns in (2, 3, 4):
            return Matrix(Vector(element, columns), columns)
        case "simdgroup_matrix", [8] | [8, 8] if element.dtype.is_float:
            return Fragment(element)
        case "atomic" | "_atomic", []:
            return Atomic(element)
    raise cx.error(f"there is no {name} of {element} with the sizes {sizes}")


def element_of(ctype: CType) -> Scalar | None:
    """The type of a scalar, or of a vector's components."""
    return ctype.element if isinstance(ctype, Vector) else ctype if isinstance(ctype, Scalar) else None
