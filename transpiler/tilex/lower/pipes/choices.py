"""Selects on the vector unit. A box becomes a count of valid elements; any other test, a mask of bits."""

import math
from dataclasses import dataclass

from tilex.ir import build, views
from tilex.ir.ops import Binary, Compare, Expr, Select, Unary, Undef
from tilex.ir.types import BF16, BOOL, F32, I32, INDEX, U8, U32, Shape
from tilex.lower.pipes.native import EXACT_IN_F32, Knowledge, Native, native, size_of, view
from tilex.lower.pipes.plan import is_aligned

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
#: A condition of more tests than this is computed as numbers, not as nested selects.
_MOST_NESTED = 3


@dataclass(frozen=True)
class Test:
    """A comparison that the chip has, of a tile with a tile or a scalar."""

    op: str
    left: Expr
    right: Expr
    negated: bool = False


def clamped(value: Expr, low: int, high: int, known: Knowledge) -> Expr:
    return known.simplify(build.minimum(value if known.fits(value, low, 2**63) else build.maximum(value, low), high))


def _comparable(a: Expr, b: Expr, known: Knowledge) -> tuple[Expr, Expr] | None:
    """Floats or i32s that compare as `a` and `b` do."""
    if a.dtype.is_float or a.dtype is BOOL:
        return (build.cast(a, F32), build.cast(b, F32)) if a.dtype in (BF16, BOOL) else (a, b)
    if a.dtype is INDEX:
        shared, varying = views.scalar_and_tile_parts(build.sub(a, b), known)
        low, high = known.bounds(varying)
        if varying.shape and max(-low, high) < I32.limits[1]:
            a, b = varying, clamped(build.unary("neg", shared), int(low) - 1, int(high) + 1, known)
            dtype = F32 if max(-low, high) < EXACT_IN_F32 else I32
            return build.cast(a, dtype), build.cast(b, dtype)
    if known.is_narrow(a, b):
        return build.cast(a, I32), build.cast(b, I32)
    if a.dtype is U32:
        return build.add(build.cast(a, I32), I32.limits[0]), build.add(build.cast(b, I32), I32.limits[0])
    return None


def test_of(compare: Compare, known: Knowledge) -> Test | None:
    if not (pair := _comparable(compare.left, compare.right, known)):
        return None
    op, (a, b) = compare.op, pair
    if not a.shape:
        op, a, b = _MIRRORED[op], b, a
    if op in ("eq", "ne"):
        return Test("eq", a, b, op == "ne")
    if a.dtype is not I32:
        return Test(op, a, b)
    # Integers have only equality, and a <= b where min(a, b) == a.
    return Test("eq", build.binary("min" if op in ("le", "gt") else "max", a, b), a, op in ("lt", "gt"))


def operand(value: Expr, shape: Shape) -> Expr:
    """A scalar as it is; a tile at its full shape."""
    if value.shape and size_of(value) == 1 < math.prod(shape):
        return build.reshape(value, ())
    return build.broadcast(value, shape) if value.shape else value


def _selected(test: Test, expr: Expr, a: Expr, b: Expr) -> Expr:
    shape, count = expr.shape, size_of(expr)
    a, b = (b, a) if test.negated else (a, b)
    inputs = build.broadcast(test.left, shape), operand(test.right, shape)
    bits = Native("compare", inputs, test.op, 1, count, dtype=U8, shape=(-(-count // 8),))
    if expr.dtype is I32:
        words = [view(build.broadcast(item, shape), shape, dtype=F32) for item in (a, b)]
        return view(native("select", expr, bits, *words, dtype=F32), shape, dtype=I32)
    return native("select", expr, bits, build.broadcast(a, shape), operand(b, shape))


def _boxed(expr: Select, known: Knowledge) -> Expr | None:
    """The select as an overlay, if its condition limits the outermost or the innermost axis or all elements."""
    shape, count = expr.shape, size_of(expr)
    axes = [axis for axis, extent in enumerate(shape) if extent > 1] or [0]
    first, last = axes[0], axes[-1]
    usable = {first, last} if is_aligned(shape[last], expr.dtype) else {first}
    edges: list[Expr] = []
    others: list[Expr] = []
    for part in build.conjuncts(expr.condition):
        if part.shape and not (isinstance(part, Compare) and part.left.dtype is INDEX):
            others.append(part)
            continue
        box = views.box(build.spread(part, shape), shape, known)
        cut = {axis for axis, stop in enumerate(box.stops) if stop != build.const(shape[axis])}
        is_edge = box.rest == build.TRUE and set(box.starts) == {build.ZERO} and cut <= usable
        (edges if is_edge else others).append(part)
    if not edges:
        return None
    box = views.box(build.spread(build.all_of(edges), shape), shape, known)
    stops = [clamped(stop, 0, extent, known) for stop, extent in zip(box.stops, shape, strict=True)]
    rows = count // shape[last] if first != last and stops[last] != build.const(shape[last]) else 1
    leading = build.select(box.guard, build.mul(stops[first], (rows if rows > 1 else count) // shape[first]), 0)
    valid = (leading, stops[last]) if rows > 1 else (build.ONE, leading)
    inner = build.select(build.all_of(others), expr.if_true, expr.if_false)
    return native("overlay", expr, build.broadcast(inner, shape), *valid, operand(expr.if_false, shape), rows=rows)


def _tests_in(condition: Expr, budget: int) -> int:
    if budget > 0 and isinstance(condition, Unary | Binary):
        return sum(_tests_in(item, budget - 1) for item in condition.operands)
    return 1 if budget > 0 else _MOST_NESTED + 1


def select_tile(expr: Select, known: Knowledge) -> Expr:
    condition, a, b = expr.condition, expr.if_true, expr.if_false
    if isinstance(a, Undef) or isinstance(b, Undef):
        return build.broadcast(b if isinstance(a, Undef) else a, expr.shape)
    if size_of(condition) == 1 < size_of(expr) and condition.shape:
        return build.broadcast(build.select(build.reshape(condition, ()), a, b), expr.shape)
    if boxed := _boxed(expr, known):
        return boxed
    is_short = _tests_in(condition, _MOST_NESTED + 1) <= _MOST_NESTED
    match condition:
        case Unary("not", inner):
            return build.select(inner, b, a)
        case Binary("and", p, q) if is_short:
            return build.select(p, build.select(q, a, b), b)
        case Binary("or", p, q) if is_short:
            return build.select(p, a, build.select(q, a, b))
        case Compare() if test := test_of(condition, known):
            return _selected(test, expr, a, b)
    return _selected(Test("gt", build.cast(condition, F32), build.const(0, F32)), expr, a, b)
