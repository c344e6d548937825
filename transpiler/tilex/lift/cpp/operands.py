"""What an expression evaluates to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilex.ir import build
from tilex.ir.ops import Expr, Number
from tilex.lift.cpp.ctype import NO_QUALIFIERS, SCALARS, VOID, CType, Leafless, Qualifiers, Scalar
from tilex.lift.threads.pointers import Leaf, Pointer

if TYPE_CHECKING:
    from tilex.lift.cpp.scopes import Declared


@dataclass(frozen=True)
class Value:
    """An rvalue: one leaf for each of its type's slots."""

    type: CType
    leaves: tuple[Leaf, ...] = ()

    @property
    def exprs(self) -> list[Expr]:
        exprs = [leaf for leaf in self.leaves if isinstance(leaf, Expr)]
        assert len(exprs) == len(self.leaves)
        return exprs

    @property
    def expr(self) -> Expr:
        assert isinstance(self.leaves[0], Expr)
        return self.leaves[0]

    @property
    def pointer(self) -> Pointer:
        assert isinstance(self.leaves[0], Pointer)
        return self.leaves[0]


@dataclass(frozen=True)
class Place:
    """An lvalue. `positions` are those of its slots, where they are not the type's own."""

    type: CType
    pointer: Pointer
    qualifiers: Qualifiers = NO_QUALIFIERS
    positions: tuple[int, ...] | None = None

    def part(self, position: int, ctype: CType) -> Place:
        return Place(ctype, self.pointer.moved(position), self.qualifiers)


@dataclass(frozen=True)
class Braces:
    """A braced list, with the member's name for each designated item."""

    items: tuple[Operand, ...]
    names: tuple[str, ...] = ()
    type: CType = Leafless("a braced list")  # noqa: RUF009


Operand = Value | Place | Braces
TemplateArgument = CType | Value
NOTHING = Value(VOID)


@dataclass(frozen=True)
class Overloads(CType):
    """The functions of one name. `in_library` says whether the dialect's own are among them."""

    name: str
    declared: tuple[Declared, ...]
    in_library: bool = False
    arguments: tuple[TemplateArgument, ...] | None = None

    @property
    def size(self) -> int:
        return 1

    def __str__(self) -> str:
        return f"the function {self.name}"


def scalar(expr: Expr) -> Value:
    return Value(SCALARS[expr.dtype], (expr,))


def number(value: Number, ctype: Scalar) -> Value:
    return Value(ctype, (build.const(value, ctype.dtype),))
