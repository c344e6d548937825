"""Pointers: which object, and a mathematical offset in bytes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tilex.ir import build
from tilex.ir.ops import Expr, Select
from tilex.ir.poly import Poly
from tilex.ir.types import DType
from tilex.lift.threads.values import choose, to_offset

if TYPE_CHECKING:
    from tilex.lift.threads.builder import Builder

ADDRESS_BYTES = 8


class Target(ABC):
    """An object that pointers point into. `dtype` None stands for a pointer kept in it."""

    def __init__(self, name: str, number: int) -> None:
        self.name = name
        #: Tells the object from the others at run time. The null pointer's is 0.
        self.number = number

    @abstractmethod
    def read(self, b: Builder, pointer: Pointer, dtype: DType | None) -> Leaf: ...

    @abstractmethod
    def write(self, b: Builder, pointer: Pointer, value: Leaf) -> None: ...


class _Nowhere(Target):
    def read(self, b: Builder, pointer: Pointer, dtype: DType | None) -> Leaf:
        b.claim(build.FALSE, "bounds", "a null or unset pointer is read through")
        return unset(dtype)

    def write(self, b: Builder, pointer: Pointer, value: Leaf) -> None:
        b.claim(build.FALSE, "bounds", "a null or unset pointer is written through")


NOWHERE = _Nowhere("null", 0)


@dataclass(frozen=True)
class Pointer:
    """`targets` are the objects that it may point into; with several, `which` is the number of the right one."""

    targets: tuple[Target, ...]
    offset: Poly = field(default_factory=Poly)
    which: Expr | None = None
    #: The bytes of a private object that a computed offset stays within: the array member that it came from.
    window: tuple[int, int] | None = None

    @property
    def number(self) -> Expr:
        if self.which is not None:
            return self.which
        return build.const(self.targets[0].number if self.targets else 0)

    def moved(self, distance: Poly | int) -> Pointer:
        return Pointer(self.targets, self.offset + distance, self.which, self.window) if distance else self

    def advanced(self, count: Expr, size: int) -> Pointer:
        """This pointer, `count` objects of `size` bytes further on."""
        return self.moved(as_poly(to_offset(count)) * size)

    def points_into(self, target: Target) -> Expr:
        if target not in self.targets:
            return build.FALSE
        return _is_number(self.number, target.number)

    def into(self, target: Target) -> Pointer:
        """This pointer where it points into `target`: the choices that lead there are made in its offset too."""
        which, sides = self.number, dict[Expr, bool]()
        while isinstance(which, Select):
            excluded = [_is_number(arm, target.number) == build.FALSE for arm in (which.if_true, which.if_false)]
            if not any(excluded):
                break
            sides[which.condition] = excluded[1]
            which = which.if_true if excluded[1] else which.if_false
        if not sides:
            return self
        offset = Poly(0)
        for monomial, c in self.offset.terms.items():
            term = Poly(c)
            for atom in monomial:
                while isinstance(atom, Select) and atom.condition in sides:
                    atom = atom.if_true if sides[atom.condition] else atom.if_false
                term *= as_poly(atom)
            offset += term
        return replace(self, offset=offset)


Leaf = Expr | Pointer
Pick = Callable[[Expr, Expr], Expr]
NULL, UNSET = Pointer((NOWHERE,)), Pointer(())


def unset(dtype: DType | None) -> Leaf:
    return UNSET if dtype is None else build.undef(dtype)


def _is_number(which: Expr, number: int) -> Expr:
    if isinstance(which, Select):
        return choose(which.condition, _is_number(which.if_true, number), _is_number(which.if_false, number))
    return build.eq(which, number)


def as_poly(value: Expr) -> Poly:
    number = build.int_of(value)
    return Poly.of(value) if number is None else Poly(number)


def granule(offset: Poly) -> int:
    """The greatest number that evidently divides `offset`; 0 if it is zero."""
    return math.gcd(*offset.terms.values())


def in_units(offset: Poly, unit: int) -> Expr:
    """`offset / unit`, which `granule` shows to be whole."""
    return offset.divide((), unit)[0].to_expr()


def merged(first: Leaf, second: Leaf, pick: Pick) -> Leaf:
    """The value that is one or the other, as `pick` decides for each expression in which they differ."""
    if isinstance(first, Expr) and isinstance(second, Expr):
        return pick(first, second)
    assert isinstance(first, Pointer) and isinstance(second, Pointer)
    if first == second or not first.targets or not second.targets:
        return first if first.targets else second
    targets = tuple(dict.fromkeys(first.targets + second.targets))
    which = pick(first.number, second.number) if len(targets) > 1 else None
    a, b = first.offset, second.offset
    shared = Poly({monomial: c for monomial, c in a.terms.items() if b.terms.get(monomial) == c})
    if unit := math.gcd(granule(a - shared), granule(b - shared)):
        shared += as_poly(pick(in_units(a - shared, unit), in_units(b - shared, unit))) * unit
    return Pointer(targets, shared, which, first.window if first.window == second.window else None)


def chosen(condition: Expr, first: Leaf, second: Leaf) -> Leaf:
    return merged(first, second, lambda a, b: choose(condition, a, b))
