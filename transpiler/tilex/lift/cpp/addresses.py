"""Pointers as integers. An address is a stand-in for its object's start, plus an offset, until it is cast back."""

from __future__ import annotations

from functools import reduce

from tilex.ir import build, walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.kernel import Space
from tilex.ir.ops import Binary, Body, Cast, Expr, Symbol
from tilex.ir.types import DType
from tilex.lift.cpp.context import Context
from tilex.lift.threads.memory import Memory
from tilex.lift.threads.pointers import NOWHERE, Pointer, as_poly
from tilex.lift.threads.values import to_offset

#: Every buffer is taken to start on a multiple of this many bytes.
_ALIGNMENT = 16
_MARK = "&"
_REMEDY = "keep an offset from the buffer's start"


def to_integer(cx: Context, pointer: Pointer, dtype: DType) -> Expr:
    target = pointer.targets[0] if len(pointer.targets) == 1 else None
    if target is NOWHERE:
        return build.cast(pointer.offset.to_expr(), dtype)
    if not isinstance(target, Memory) or target.space is not Space.GLOBAL:
        raise cx.unsupported("an integer made from a pointer that is not into one device buffer", _REMEDY)
    start = build.symbol(_MARK + target.name)
    cx.starts[start] = target
    return cx.b.located(build.add(build.cast(start, dtype), build.cast(pointer.offset.to_expr(), dtype)))


def _split(cx: Context, value: Expr) -> tuple[Expr, list[Expr]] | None:
    """The start that an address counts from, and the terms that are added to it."""
    if value in cx.starts:
        return value, []
    if isinstance(value, Cast) and value.value.dtype.is_int and value.value.dtype.bits == 64:
        return _split(cx, value.value)
    if isinstance(value, Binary) and value.op in ("add", "sub"):
        if found := _split(cx, value.left):
            return found[0], [*found[1], value.right if value.op == "add" else build.unary("neg", value.right)]
        if value.op == "add" and (found := _split(cx, value.right)):
            return found[0], [*found[1], value.left]
    return None


def to_pointer(cx: Context, value: Expr) -> Pointer:
    found = _split(cx, value) if value.dtype.bits == 64 else None
    if found is None:
        raise cx.unsupported("a pointer made from an integer that is not an address plus an offset", _REMEDY)
    pointer = Pointer((cx.starts[found[0]],))
    return reduce(Pointer.moved, [as_poly(_exact(term)) for term in found[1]], pointer)


def _exact(term: Expr) -> Expr:
    return term.value if isinstance(term, Cast) and term.value.dtype is DType.INDEX else to_offset(term)


def low_bits(cx: Context, op: str, left: Expr, right: Expr) -> Expr:
    """The left operand of `%` or `&`, without the start of a buffer if that cannot change the result."""
    number = build.int_of(right) if cx.starts else None
    ignores_start = (
        number is not None and number > 0 and (_ALIGNMENT % number == 0 if op == "%" else number < _ALIGNMENT)
    )
    found = _split(cx, left) if ignores_start else None
    return walk.substitute(left, {found[0]: build.ZERO}) if found and not left.dtype.is_signed else left


def require_none(body: Body) -> None:
    """Refuse a kernel whose effects depend on where a buffer lies."""
    seen: set[Expr] = set()
    for stmt in walk.statements(body):
        for expr in walk.postorder(walk.inputs(stmt), seen):
            seen.add(expr)
            if isinstance(expr, Symbol) and expr.key.startswith(_MARK):
                raise UnsupportedError(f"a use of the address of {expr.key[1:]} as a number", stmt.loc, _REMEDY)
