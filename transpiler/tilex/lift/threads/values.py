"""Small facts about per-thread values, and tidy forms of conditions."""

import math

from tilex.ir import build
from tilex.ir.ops import Binary, BlockIndex, Broadcast, Cast, Const, Expr, GridSize, Iota, Select, Unary
from tilex.ir.types import BOOL, I32, I64, INDEX, U64
from tilex.lift.threads.fragments import by_element, widest

Span = tuple[float, float]
_SPAN_DEPTH = 10


def truth(condition: Expr) -> bool | None:
    """The condition's value, if every thread plainly has the same."""
    number = build.constant_of(condition)
    return None if number is None else bool(number)


def negate(condition: Expr) -> Expr:
    """`not condition`, with `or` turned to `and` so that masks stay conjunctions."""
    if isinstance(condition, Binary) and condition.op == "or":
        return build.and_(negate(condition.left), negate(condition.right))
    return build.not_(condition)


def choose(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """A select that sees through earlier ones on the same condition."""
    if len(shape := widest(if_true, if_false)) > 1:
        condition, if_true, if_false = (by_element(value, shape) for value in (condition, if_true, if_false))
    if isinstance(if_true, Select) and if_true.condition == condition:
        if_true = if_true.if_true
    if isinstance(if_false, Select) and if_false.condition == condition:
        if_false = if_false.if_false
    if if_true == if_false:
        return if_true
    if if_true == build.FALSE:
        return build.and_(negate(condition), if_false)
    if if_false == build.TRUE:
        return build.or_(negate(condition), if_true)
    return build.select(condition, if_true, if_false)


def any_thread(condition: Expr) -> Expr:
    return build.reduce_all("or", condition)


def to_offset(value: Expr) -> Expr:
    """An integer added to an address, which is 64 bits wide: a huge unsigned one steps backwards."""
    return build.cast(build.cast(value, I64) if value.dtype is U64 else value, INDEX)


def span(value: Expr, depth: int = _SPAN_DEPTH) -> Span:
    """Numbers that an integer evidently stays between, whatever the launch."""
    limits: Span = (-math.inf, math.inf) if value.dtype is INDEX else value.dtype.limits
    found = _unwrapped_span(value, depth - 1) if depth and value.dtype is not BOOL else None
    return found if found and limits[0] <= found[0] and found[1] <= limits[1] else limits


def within(value: Expr, low: float, high: float) -> bool:
    least, most = span(value)
    return low <= least and most <= high


def _unwrapped_span(value: Expr, depth: int) -> Span | None:
    match value:
        case Const(number):
            return number, number
        case Iota(axis):
            return 0, value.shape[axis] - 1
        case BlockIndex() | GridSize():
            return int(isinstance(value, GridSize)), I32.limits[1]
        case Cast(inner) | Broadcast(inner) if not inner.dtype.is_float:
            return span(inner, depth)
        case Unary("neg", inner):
            low, high = span(inner, depth)
            return -high, -low
        case Select(_, left, right):
            a, b = span(left, depth), span(right, depth)
            return min(a[0], b[0]), max(a[1], b[1])
        case Binary(op, left, right):
            return _binary_span(op, span(left, depth), span(right, depth))
    return None


def _binary_span(op: str, a: Span, b: Span) -> Span | None:
    if op in ("shl", "shr") and b[0] == b[1] and 0 <= b[0] < 64:
        op, b = "mul" if op == "shl" else "div", (1 << int(b[0]),) * 2
    match op:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            corners = [x * y if x and y else 0 for x in a for y in b]
            return min(corners), max(corners)
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "and" if max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "div" | "floordiv" if a[0] >= 0 and b[0] > 0 and math.isfinite(a[1] + b[1]):
            return a[0] // b[1], a[1] // b[0]
        case "rem" | "mod" if a[0] >= 0 and b[0] > 0:
            return 0, min(a[1], b[1] - 1)
    return None
