"""Expressions that are one vector instruction each, and what rules need to know to choose them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import (
    Binary,
    Broadcast,
    Cast,
    Compare,
    Const,
    Expr,
    For,
    If,
    Reduce,
    Reshape,
    Select,
    Take,
    Transpose,
    Var,
    While,
)
from tilex.ir.poly import Poly
from tilex.ir.ranges import Interval
from tilex.ir.types import BOOL, F16, F32, I32, I64, INDEX, DType, Shape
from tilex.lower.pipes.plan import Dialect

#: The types that the vector unit computes on and moves about.
VECTOR_TYPES = (F32, F16, I32)
SHAPE_OPS = (Broadcast, Reshape, Transpose, Take)
#: Every integer up to this size is an f32.
EXACT_IN_F32 = 1 << 24


@dataclass(frozen=True, eq=False, repr=False)
class Native(Expr):
    """A `plan.Vector` instruction, or a `view` of its first input from the position that is its second."""

    ATTRIBUTES, OPERANDS = ("op", "mode", "rows", "cols"), ("inputs",)
    op: str
    inputs: tuple[Expr, ...]
    mode: str = ""
    rows: int = 1
    cols: int = 1

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, inputs=operands)


@dataclass(frozen=True)
class ByRows:
    """A tile made in `count` equal parts, each a whole number of blocks."""

    count: int
    row: Callable[[Expr], Expr]


def size_of(value: Expr) -> int:
    return math.prod(value.shape)


def native(op: str, like: Expr, *inputs: Expr, mode: str = "", rows: int = 1, dtype: DType | None = None) -> Native:
    """An instruction whose result has the shape of `like`, and by default its dtype."""
    return Native(op, inputs, mode, rows, size_of(like) // rows, dtype=dtype or like.dtype, shape=like.shape)


def filled(value: Expr, shape: Shape = (1,)) -> Native:
    """A scalar as a tile that no folding turns back into a scalar."""
    return Native("fill", (value,), cols=math.prod(shape), dtype=value.dtype, shape=shape)


def view(value: Expr, shape: Shape, start: Expr = build.ZERO, dtype: DType | None = None) -> Native:
    return Native("view", (value, start), dtype=dtype or value.dtype, shape=shape)


def with_values(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """The same op with `change` applied to its data, but not to its condition or coordinates."""
    data = range(1, 3) if isinstance(expr, Select) else range(1 if isinstance(expr, Take) else len(expr.operands))
    return build.rebuild(expr, [change(item) if k in data else item for k, item in enumerate(expr.operands)])


def computed_in(expr: Expr, dtype: DType) -> Expr:
    return with_values(expr, lambda value: build.cast(value, dtype))


class Knowledge(Facts):
    """The facts of a kernel, with the ranges of running values and which floats are never NaN."""

    def __init__(self, kernel: Kernel, dialect: Dialect) -> None:
        super().__init__(kernel)
        self.dialect = dialect
        self._sources: dict[Expr, tuple[Expr, ...]] = {}
        self._numbers: dict[Expr, bool] = {}
        for stmt in walk.statements(kernel.body):
            if isinstance(stmt, For | While):
                for item in stmt.carried:
                    self._sources |= dict.fromkeys((item.var, item.result), (item.init, item.next))
            elif isinstance(stmt, If):
                self._sources |= {merge.result: (merge.if_true, merge.if_false) for merge in stmt.merges}
        for var in self._sources:
            if var.dtype is INDEX:
                lows, highs = zip(*map(self.bounds, self._origins(var)), strict=True)
                self.ranges.define(var, (min(lows), max(highs)), [])

    def _origins(self, var: Expr) -> list[Expr]:
        """Values that every element of `var` is an element of."""
        found, pending, seen = [], [var], set()
        while pending:
            if (item := pending.pop()) in seen:
                continue
            seen.add(item)
            match item:
                case Var() if item in self._sources:
                    pending += self._sources[item]
                case Select(_, a, b) | Binary("min" | "max", a, b):
                    pending += (a, b)
                case Broadcast(value) | Reshape(value) | Transpose(value) | Reduce("min" | "max", value):
                    pending.append(value)
                case _:
                    found.append(item)
        return found

    def _described(self, atom: Expr) -> tuple[Interval, list[Poly], int]:
        if isinstance(atom, Reshape | Transpose):
            return self.bounds(atom.value), [], 1
        return super()._described(atom)

    def fits(self, value: Expr, low: int, high: int) -> bool:
        """Whether an integer of any type stays within these limits."""
        return self.within(build.cast(value, INDEX), low, high)

    def is_narrow(self, *values: Expr) -> bool:
        return all(self.fits(value, *I32.limits) for value in values)

    def held(self, value: Expr) -> Expr:
        """A tile in the type that UB holds it in: a bool as 0.0 or 1.0, an index as narrow as it can be."""
        if value.dtype is INDEX:
            return build.cast(value, I32 if self.is_narrow(value) else I64)
        return build.cast(value, F32) if value.dtype is BOOL else value

    def is_number(self, value: Expr) -> bool:
        """Whether no element is NaN, as the plan computes it."""
        if value not in self._numbers:
            self._numbers[value] = self._is_number(value, frozenset(), 6)
        return self._numbers[value]

    def _is_number(self, value: Expr, assumed: frozenset[Expr], depth: int) -> bool:
        if not value.dtype.is_float or value in assumed or isinstance(value, Const):
            return not (isinstance(value, Const) and math.isnan(value.value))
        if depth == 0:
            return False
        match value:
            case Var() if value in self._sources:
                return all(self._is_number(item, assumed | {value}, depth - 1) for item in self._sources[value])
            case Binary("min" | "max", a, b):
                return self._is_number(a, assumed, depth - 1) or self._is_number(b, assumed, depth - 1)
            case Select(Compare("eq", left, right), a, b) if left == right == a:
                return self._is_number(b, assumed, depth - 1)
            case Select(_, a, b):
                return self._is_number(a, assumed, depth - 1) and self._is_number(b, assumed, depth - 1)
            case Broadcast(inner) | Reshape(inner) | Transpose(inner) | Cast(inner) | Reduce("min" | "max", inner):
                return self._is_number(inner, assumed, depth - 1)
        return False
