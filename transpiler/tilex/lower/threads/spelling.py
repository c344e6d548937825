"""What the spellers of all three languages share: expressions as text, with no more brackets than they need."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from tilex.ir import build
from tilex.ir.ops import Binary, Cast, Compare, Const, Expr, Unary
from tilex.ir.types import BF16, BOOL, F16, F32, INDEX, DType
from tilex.lower.threads import plan
from tilex.lower.threads.plan import Array, Program, Set

#: How tightly a piece of text binds. Bit operators are always bracketed, since languages rank them differently.
CHOICE, OR, AND, COMPARISON, BITS, SUM, PRODUCT, PREFIX, ATOM = range(9)
Spelled = tuple[str, int]

COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
INFIX = {
    **{"add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT)},
    **{"and": ("&", BITS), "or": ("|", BITS), "xor": ("^", BITS), "shl": ("<<", BITS), "shr": (">>", BITS)},
}


def decimal(value: float) -> str:
    """The shortest text that reads back as this finite f32, even by way of a double."""
    text = str(np.float32(value))
    return text if np.float32(float(text)) == np.float32(value) else repr(value)


class Speller:
    """Spells a finished program's expressions, and the `index` expressions of its launcher."""

    types: ClassVar[Mapping[DType, str]]
    infix: ClassVar[Mapping[str, tuple[str, int]]]
    #: The operators `and` and `or` on booleans.
    logical: ClassVar[tuple[str, str]]

    def __init__(self, program: Program) -> None:
        self.declared = {stmt.array for stmt in plan.statements(program.body) if isinstance(stmt, plan.Declare)}
        self.assigned = {place.array for stmt in plan.statements(program.body) for place in plan.targets(stmt)}

    def __call__(self, expr: Expr, least: int = CHOICE) -> str:
        text, binding = self.spelled(expr)
        return text if binding >= least else f"({text})"

    def spelled(self, expr: Expr) -> Spelled:
        match expr:
            case Cast(value) if {value.dtype, expr.dtype} & {F16, BF16} and F32 not in (value.dtype, expr.dtype):
                return self.special(Cast(Cast(value, dtype=F32), dtype=expr.dtype))  # not all convert directly
            case Compare(op):
                return self.joined(COMPARISONS[op], expr, COMPARISON, SUM, SUM)
            case Binary("xor") if expr.dtype is BOOL:
                return self.joined("!=", expr, COMPARISON, SUM, SUM)
            case Binary("and") if expr.dtype is BOOL:
                return self.joined(self.logical[0], expr, AND, AND, AND)
            case Binary("or") if expr.dtype is BOOL:
                return self.joined(self.logical[1], expr, OR, COMPARISON, COMPARISON)
            case Binary() if operator := self.operator(expr):
                symbol, binding = operator
                sides = (PREFIX, PREFIX) if binding == BITS else (binding, binding + 1)
                return self.joined(symbol, expr, binding, *sides)
            case Unary("neg" | "not" as op, value) if expr.dtype is not BOOL:
                return f"{'-' if op == 'neg' else '~'}{self(value, ATOM)}", PREFIX
        return self.special(expr)

    def special(self, expr: Expr) -> Spelled:
        """Whatever is no plain operator."""
        raise NotImplementedError

    def operator(self, expr: Binary) -> tuple[str, int] | None:
        return self.infix.get(expr.op)

    def joined(self, symbol: str, expr: Expr, binding: int, *least: int) -> Spelled:
        left, right = (self.operand(side, k) for side, k in zip(expr.operands, least, strict=True))
        return f"{left} {symbol} {right}", binding

    def operand(self, expr: Expr, least: int = CHOICE) -> str:
        """An expression where the context gives a literal its type."""
        if isinstance(expr, Const) and (text := self.literal(expr)):
            return text
        return self(expr, least)

    def literal(self, constant: Const) -> str | None:
        if constant.dtype.is_float:
            return None
        return str(constant.value) if constant.dtype is not BOOL and abs(constant.value) < 1 << 31 else None

    def arguments(self, *groups: tuple[Expr, ...]) -> str:
        return ", ".join(self(item) for group in groups for item in group)

    def call(self, function: str, *arguments: Expr) -> Spelled:
        return f"{function}({self.arguments(arguments)})", ATOM

    def assignment(self, stmt: Set) -> str:
        value, symbol = stmt.value, "="
        updates = value.operands[:1] == (stmt.target,) and value.dtype is not BOOL
        if isinstance(value, Binary) and updates and (operator := self.operator(value)):
            value, symbol = value.right, f"{operator[0]}="
        return f"{self(stmt.target)} {symbol} {self.operand(value)}"

    def table(self, array: Array) -> str:
        return ", ".join(self.operand(build.const(item, array.dtype)) for item in array.data)

    def type(self, dtype: DType) -> str:
        return self.types[DType.I64 if dtype is INDEX else dtype]

    @staticmethod
    def is_negative(constant: Const) -> bool:
        return math.copysign(1, constant.value) < 0
