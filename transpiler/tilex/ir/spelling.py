"""Expressions as `.tile` text. Those over symbols alone are also valid in a launch file."""

import keyword
import math
import re
from collections.abc import Mapping

import numpy as np

from tilex.ir import build, ops
from tilex.ir.ops import Const, Expr
from tilex.ir.schedule import Named
from tilex.ir.types import BOOL, F32, INDEX, DType, Shape

#: Words that a name cannot be in `.tile` text. Such a name gets one more trailing underscore there.
WORDS = frozenset({*keyword.kwlist, "inf", "nan"})
REDUCTIONS = {"add": "sum", "mul": "prod", "and": "all", "or": "any", "xor": "xor_sum"}
_COMPARE, _UNARY, _ATOM = 1, 8, 9
_INFIX = {
    "or": ("|", 2),
    "xor": ("^", 3),
    "and": ("&", 4),
    "shl": ("<<", 5),
    "shr": (">>", 5),
    "add": ("+", 6),
    "sub": ("-", 6),
    "mul": ("*", 7),
    "floordiv": ("//", 7),
    "mod": ("%", 7),
}
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_Text = tuple[str, int]


def escaped(name: str) -> str:
    return re.sub(r"[A-Za-z_]\w*", lambda word: word[0] + "_" * (word[0].rstrip("_") in WORDS), name)


def unescaped(name: str) -> str:
    return re.sub(r"[A-Za-z_]\w*_\b", lambda word: word[0][:-1] if word[0].rstrip("_") in WORDS else word[0], name)


def tile_type(dtype: DType, shape: Shape) -> str:
    return f"{dtype}{list(shape) if shape else ''}"


def literal(value: ops.Number, dtype: DType) -> str:
    """The shortest number that reads back as this value of `dtype`."""
    if not dtype.is_float:
        return str(value)
    if not math.isfinite(value):
        return str(float(value))
    return repr(float(str(np.float32(value))))


def format_expression(expr: Expr, *, escape: bool = True) -> str:
    """With `escape` off, as a launch file spells it."""
    return Speller({}, escape).text(expr)


class Speller:
    def __init__(self, names: Mapping[Expr, str], escape: bool = True) -> None:
        self.names, self.escape = names, escape

    def text(self, expr: Expr, tighter_than: int = 0) -> str:
        text, strength = self._spelled(expr)
        return text if strength > tighter_than else f"({text})"

    def typed_by_context(self, expr: Expr, tighter_than: int = 0) -> str:
        """`expr` where a bare number takes the right dtype."""
        if isinstance(expr, Const):
            text = literal(expr.value, expr.dtype)
            return f"({text})" if text[0] == "-" and tighter_than >= _UNARY else text
        return self.text(expr, tighter_than)

    def _call(self, function: str, *arguments: Expr | str) -> _Text:
        return f"{function}({', '.join(a if isinstance(a, str) else self.text(a) for a in arguments)})", _ATOM

    def _pair(self, a: Expr, b: Expr, strengths: tuple[int, int] = (0, 0)) -> tuple[str, str]:
        first = self.text if isinstance(b, Const) else self.typed_by_context
        return first(a, strengths[0]), self.typed_by_context(b, strengths[1])

    def _spelled(self, expr: Expr) -> _Text:
        match expr:
            case Named(label):
                return label, _ATOM
            case ops.Var():
                return self.names.get(expr) or expr.name or "value", _ATOM
            case ops.Symbol(key):
                return escaped(key) if self.escape else key, _ATOM
            case Const(value):
                text = literal(value, expr.dtype)
                if expr.dtype not in (INDEX, F32, BOOL):
                    return self._call(str(expr.dtype), text)
                return text, _UNARY if text[0] == "-" else _ATOM
            case ops.Undef():
                return self._call("undefined", str(expr.dtype))
            case ops.BlockIndex(axis) | ops.GridSize(axis):
                return self._call("block" if isinstance(expr, ops.BlockIndex) else "blocks", str(axis))
            case ops.Unary("not", value) if not self.escape and expr.dtype is BOOL:
                return f"(not {self.text(value)})", _ATOM
            case ops.Unary("neg" | "not" as op, value):
                return ("-" if op == "neg" else "~") + self.text(value, _UNARY - 1), _UNARY
            case ops.Unary(op, value):
                return self._call(op, value)
            case ops.Binary("and" | "or" as op, a, b) if not self.escape and expr.dtype is BOOL:
                return f"({self.text(a)} {op} {self.text(b)})", _ATOM
            case ops.Binary(op, a, b) if op in _INFIX or (op == "div" and expr.dtype.is_float):
                sign, strength = _INFIX.get(op, ("/", 7))
                return f" {sign} ".join(self._pair(a, b, (strength - 1, strength))), strength
            case ops.Binary(op, a, b):
                return self._call(op, *self._pair(a, b))
            case ops.Compare(op, a, b):
                return f" {COMPARISONS[op]} ".join(self._pair(a, b, (_COMPARE, _COMPARE))), _COMPARE
            case ops.Select(condition, a, b):
                return self._call("where", condition, *self._pair(a, b))
            case ops.Cast(value):
                return self._call(str(expr.dtype), value) if self.escape else self._spelled(value)
            case ops.Bitcast(value):
                return self._call("bitcast", value, str(expr.dtype))
        return self._spelled_tile(expr)

    def _spelled_tile(self, expr: Expr) -> _Text:
        match expr:
            case ops.Iota(axis):
                return f"arange({expr.shape[axis]}){_new_axes(expr.shape) if len(expr.shape) > 1 else ''}", _ATOM
            case ops.Broadcast(Const(value) as inner):
                kind = tile_type(expr.dtype, expr.shape)
                is_zero = inner == build.const(0, expr.dtype)
                return self._call("zeros", kind) if is_zero else self._call("full", kind, literal(value, expr.dtype))
            case ops.Broadcast(value):
                return self._call("broadcast", value, str(list(expr.shape)))
            case ops.Reshape(value) if value.shape == build.squeezed(expr.shape):
                return self.text(value, _ATOM - 1) + _new_axes(expr.shape), _ATOM
            case ops.Reshape(value):
                return self._call("reshape", value, str(list(expr.shape)))
            case ops.Transpose(value, order):
                return self._call("transpose", value, *([] if order == (1, 0) else [str(list(order))]))
            case ops.Take(value, coords):
                return f"{self.text(value, _ATOM - 1)}[{', '.join(map(self.text, coords))}]", _ATOM
            case ops.Reduce(op, value, axis):
                return self._call(REDUCTIONS.get(op, op), value, *([f"axis={axis}"] if expr.shape else []))
            case ops.Scan(op, value, axis):
                return self._call(f"running_{REDUCTIONS.get(op, op)}", value, f"axis={axis}")
            case ops.Dot(a, b, tf32):
                return self._call("dot", a, b, *(["tf32=True"] if tf32 else []))
        raise TypeError(f"{type(expr).__name__} has no spelling")


def _new_axes(shape: Shape) -> str:
    return f"[{', '.join('None' if extent == 1 else ':' for extent in shape)}]"
