"""Scalars in C++. Every `index` variable is an int64_t."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tilex.ir.ops import Binary, Bitcast, Cast, Compare, Const, Expr, Select, Symbol, Unary
from tilex.ir.types import BF16, BOOL, F16, F32, I32, I64, INDEX, U32, U64, DType
from tilex.lower.interface import Argument
from tilex.lower.pipes.plan import CORE, CORES

CHOICE, OR, AND, BITS, COMPARISON, SUM, PRODUCT, PREFIX, ATOM = range(9)
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ARITHMETIC = {
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", PRODUCT),
    "div": ("/", PRODUCT),
    "rem": ("%", PRODUCT),
}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_LOGICAL = {"and": ("&&", AND), "or": ("||", OR), "xor": ("!=", COMPARISON)}
_NAMES = {BOOL: "bool", F16: "half", BF16: "bfloat16_t", F32: "float", INDEX: "int64_t"}


def type_name(dtype: DType) -> str:
    return _NAMES.get(dtype) or f"{'' if dtype.is_signed else 'u'}int{dtype.bits}_t"


class _Text(NamedTuple):
    text: str
    precedence: int = ATOM
    #: Whether it is an `index` that C++ would compute with in 32 bits.
    is_narrow: bool = False

    def at(self, least: int) -> str:
        return self.text if self.precedence >= least else f"({self.text})"


def _cast(name: str, value: _Text) -> _Text:
    return _Text(f"static_cast<{name}>({value.text})")


class Speller:
    def __init__(self, arguments: Mapping[str, Argument], wide: str = "int64_t") -> None:
        """`wide` is the type that index arithmetic is done in."""
        self.arguments, self.wide = arguments, wide
        self.helpers: set[str] = set()

    def __call__(self, expr: Expr, least: int = CHOICE) -> str:
        return self._spelled(expr).at(least)

    def exactly(self, expr: Expr, name: str) -> str:
        """The value where C++ allows no narrowing, or deduces a type from it."""
        if isinstance(expr, Const) and (expr.dtype is INDEX or name == "int32_t"):
            return self(expr)
        return (
            self(expr)
            if type_name(expr.dtype) == name and expr.dtype is not INDEX
            else _cast(name, self._spelled(expr)).text
        )

    def _spelled(self, expr: Expr) -> _Text:
        match expr:
            case Const():
                return self._constant(expr)
            case Symbol(key):
                argument = self.arguments[key]
                if argument.dtype in (U32, U64):
                    return _cast(self.wide, _Text(argument.name))
                return _Text(argument.name, is_narrow=argument.dtype is not I64 or self.wide != "int64_t")
            case Cast(value):
                return self._converted(self._spelled(value), value.dtype, expr.dtype)
            case Bitcast(value):
                self.helpers.add("BitCast")
                return _Text(f"BitCast<{type_name(expr.dtype)}>({self.exactly(value, type_name(value.dtype))})")
            case Unary(op, value):
                return self._unary(op, self._spelled(value), expr.dtype)
            case Compare(op, a, b):
                return _Text(f"{self(a, SUM)} {_COMPARISONS[op]} {self(b, SUM)}", COMPARISON)
            case Select(condition, a, b):
                return self._choice(self(condition, OR), self._spelled(a), self._spelled(b))
            case Binary(op, a, b):
                return self._binary(op, self._spelled(a), self._spelled(b), expr.dtype)
        return _Text({CORE: "GetBlockIdx()", CORES: "GetBlockNum()"}.get(expr, expr.name))

    def _constant(self, expr: Const) -> _Text:
        value, dtype = expr.value, expr.dtype
        if dtype is BOOL:
            return _Text("true" if value else "false")
        if dtype.is_float:
            size = '__builtin_nanf("")' if math.isnan(value) else "__builtin_inff()" if math.isinf(value) else ""
            sign = "-" if math.copysign(1, value) < 0 else ""
            return self._converted(_Text(sign + (size or f"{np.float32(abs(value))!s}f"), PREFIX), F32, dtype)
        if value in (I32.limits[0], I64.limits[0]):
            number = _Text(f"{value + 1} - 1", SUM)
        else:
            number = _Text(f"{value}{'u' if dtype is U32 else 'ull' if value > I64.limits[1] else ''}", PREFIX)
        if dtype in (INDEX, I32, U32):
            return number._replace(is_narrow=True)
        return _cast(type_name(dtype), number)

    def _converted(self, value: _Text, source: DType, dtype: DType) -> _Text:
        if source is dtype:
            return value
        if source is BF16:
            return self._converted(_Text(f"ToFloat({value.text})"), F32, dtype)
        if dtype is BF16:
            return _Text(f"ToBfloat16({self._converted(value, source, F32).text})")
        if F16 in (source, dtype) and F32 not in (source, dtype):
            return self._converted(self._converted(value, source, F32), F32, dtype)
        # The scalar unit converts only between floats and signed integers.
        integer = dtype if source.is_float else source
        if source.is_float != dtype.is_float and not (integer.is_signed and integer.bits >= 32):
            value = _cast("int64_t", value)
        return _cast(type_name(dtype), value)

    def _unary(self, op: str, value: _Text, dtype: DType) -> _Text:
        if dtype is BOOL:
            return _Text(f"!{value.at(PREFIX)}", PREFIX)
        symbol = "-" if op == "neg" else "~"
        if dtype.is_float or dtype is INDEX:
            return _Text(symbol + self._widened(value, dtype).at(ATOM), PREFIX)
        return _cast(type_name(dtype), _Text(symbol + _cast("uint64_t", value).text))

    def _widened(self, value: _Text, dtype: DType) -> _Text:
        return _cast(self.wide, value) if dtype is INDEX and value.is_narrow else value

    def _choice(self, condition: str, a: _Text, b: _Text) -> _Text:
        return _Text(f"{condition} ? {a.at(OR)} : {b.at(OR)}", CHOICE, a.is_narrow and b.is_narrow)

    def _binary(self, op: str, a: _Text, b: _Text, dtype: DType) -> _Text:
        if dtype is BOOL:
            symbol, precedence = _LOGICAL[op]
            sides = (side.at(precedence if op == "and" else COMPARISON + (op == "xor")) for side in (a, b))
            return _Text(f" {symbol} ".join(sides), precedence)
        if op in ("min", "max"):
            return self._choice(f"{a.at(SUM)} {'<' if op == 'min' else '>'} {b.at(SUM)}", a, b)
        if dtype.is_int and dtype is not INDEX:
            # Machine integers wrap, which C++ promises only of unsigned ones.
            wraps = op in ("add", "sub", "mul", "shl") or not dtype.is_signed
            return _cast(type_name(dtype), self._infix(op, _cast("uint64_t" if wraps else "int64_t", a), b))
        stays_small = op in ("div", "rem", "and", "or", "xor", "shr")
        if (b.is_narrow or op == "shl") and not stays_small:
            a = self._widened(a, dtype)
        return self._infix(op, a, b)._replace(is_narrow=a.is_narrow and (b.is_narrow or op == "shr"))

    def _infix(self, op: str, a: _Text, b: _Text) -> _Text:
        if op in _BITWISE:
            return _Text(f"{a.at(PREFIX)} {_BITWISE[op]} {b.at(PREFIX)}", BITS)
        symbol, precedence = _ARITHMETIC[op]
        return _Text(f"{a.at(precedence)} {symbol} {b.at(precedence + 1)}", precedence)
