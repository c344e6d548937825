"""C++ types and their layout."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from tilex.ir import types
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.types import DType
from tilex.lift.threads.pointers import ADDRESS_BYTES

if TYPE_CHECKING:
    from tilex.lift.cpp.scopes import Scope
    from tilex.lift.cpp.syntax import Node

#: `const`, and the dialect's address spaces.
Qualifiers = frozenset[str]
NO_QUALIFIERS: Qualifiers = frozenset()
CONST: Qualifiers = frozenset({"const"})
MAX_SCALARS = 1 << 16


class Slot(NamedTuple):
    """One scalar in an object: its byte position, its dtype (None for a pointer) and its path, such as `.nb[0]`."""

    position: int
    dtype: DType | None
    path: str


class Member(NamedTuple):
    position: int
    type: CType
    path: str
    #: A struct member's own initialiser.
    default: Node | None = None


class CType:
    @property
    def size(self) -> int:
        raise InputError(f"{self} has no size")

    @property
    def align(self) -> int:
        return max((member.type.align for member in self.members[:MAX_SCALARS]), default=1)

    @property
    def members(self) -> Sequence[Member]:
        """What a braced list initialises, in order."""
        return ()

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return slots_of(self.members)

    @property
    def instance_of(self) -> tuple[Hashable, tuple[object, ...]] | None:
        """The template that this type comes from, and its arguments."""
        return None


def slots_of(members: Sequence[Member]) -> tuple[Slot, ...]:
    return tuple(
        Slot(member.position + slot.position, slot.dtype, member.path + slot.path)
        for member in members
        for slot in member.type.slots
    )


@dataclass(frozen=True)
class Leafless(CType):
    """A type whose values hold nothing at run time."""

    name: str

    @property
    def size(self) -> int:
        return 1

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class FunctionType(Leafless):
    """A function or a pointer to one, whose values name it. Only the number of parameters is kept."""

    arity: int | None = field(default=None, compare=False)


VOID, FUNCTION = Leafless("void"), FunctionType("a function")
#: A string literal can be passed on, to a logger, but not read.
STRING = Leafless("a string")
_SCALAR_NAMES = "bool char short int long uchar ushort uint ulong half bfloat float"


@dataclass(frozen=True)
class Scalar(CType):
    dtype: DType
    #: An enumeration's constants.
    scope: Scope | None = None

    @property
    def size(self) -> int:
        return self.dtype.size

    @property
    def align(self) -> int:
        return self.dtype.size

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return (Slot(0, self.dtype, ""),)

    def __str__(self) -> str:
        return _SCALAR_NAMES.split()[list(DType).index(self.dtype)]


SCALARS = {dtype: Scalar(dtype) for dtype in types.STORED_DTYPES.values()}
BOOL, INT, UINT, LONG, ULONG, FLOAT = (
    SCALARS[dtype] for dtype in (types.BOOL, types.I32, types.U32, types.I64, types.U64, types.F32)
)


@dataclass(frozen=True)
class Indirect(CType):
    to: CType
    qualifiers: Qualifiers = NO_QUALIFIERS

    @property
    def size(self) -> int:
        return ADDRESS_BYTES

    @property
    def align(self) -> int:
        return ADDRESS_BYTES

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return (Slot(0, None, ""),)

    def __str__(self) -> str:
        return " ".join([*sorted(self.qualifiers), str(self.to), "&" if isinstance(self, Reference) else "*"])


class PointerTo(Indirect):
    pass


class Reference(Indirect):
    pass


@dataclass(frozen=True)
class Placeholder(CType):
    """A template parameter or `auto`, while it is being deduced."""

    name: str

    def __str__(self) -> str:
        return self.name


AUTO = Placeholder("auto")


@dataclass(frozen=True)
class Pattern(CType):
    """A template's instance whose arguments are still being deduced."""

    template: Hashable
    arguments: tuple[object, ...]


@dataclass(frozen=True)
class Array(CType):
    element: CType
    count: int | Placeholder | None

    @property
    def length(self) -> int:
        if not isinstance(self.count, int):
            raise InputError(f"this array of {self.element} has no length")
        return self.count

    @property
    def size(self) -> int:
        return self.length * self.element.size

    @property
    def align(self) -> int:
        return self.element.align

    @cached_property
    def members(self) -> Sequence[Member]:
        if self.length * max(len(self.element.slots), 1) > MAX_SCALARS:
            raise UnsupportedError(f"a private or constant array of over {MAX_SCALARS:,} scalars", None, "use a buffer")
        return [Member(k * self.element.size, self.element, f"[{k}]") for k in range(self.length)]

    def __str__(self) -> str:
        return f"{self.element}[{self.count or ''}]"


@dataclass(frozen=True)
class Qualified(CType):
    """The type of a declaration. Values and places have bare types."""

    bare: CType
    qualifiers: Qualifiers


def qualified(ctype: CType, qualifiers: Qualifiers) -> CType:
    bare, own = split(ctype)
    return ctype if not qualifiers or isinstance(bare, Reference) else Qualified(bare, own | qualifiers)


def split(ctype: CType) -> tuple[CType, Qualifiers]:
    return (ctype.bare, ctype.qualifiers) if isinstance(ctype, Qualified) else (ctype, NO_QUALIFIERS)


def bare(ctype: CType) -> CType:
    return ctype.bare if isinstance(ctype, Qualified) else ctype


@dataclass(eq=False)
class Struct(CType):
    """A struct, class or union. `structs.define` fills it in."""

    name: str
    scope: Scope
    is_union: bool = False
    origin: tuple[Hashable, tuple[object, ...]] | None = None
    fields: list[Member] = field(default_factory=list)
    bases: list[Member] = field(default_factory=list)
    extent: int | None = None
    alignment: int = 1

    @property
    def size(self) -> int:
        if self.extent is None:
            raise InputError(f"{self.name} is used before its definition is complete")
        return self.extent

    @property
    def align(self) -> int:
        return self.alignment

    @property
    def members(self) -> Sequence[Member]:
        return self.fields[:1] if self.is_union else self.bases + self.fields

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        if not self.is_union:
            return slots_of(self.members)
        options = [slots_of([member]) for member in self.fields]
        return max(
            options, key=lambda slots: sum(s.dtype.size if s.dtype else ADDRESS_BYTES for s in slots), default=()
        )

    @property
    def instance_of(self) -> tuple[Hashable, tuple[object, ...]] | None:
        return self.origin

    def position_of(self, base: CType) -> int | None:
        """Where this struct, or one of its bases, starts in it."""
        if base is self:
            return 0
        for member in self.bases:
            if isinstance(member.type, Struct) and (inner := member.type.position_of(base)) is not None:
                return member.position + inner
        return None

    def __str__(self) -> str:
        return self.name
