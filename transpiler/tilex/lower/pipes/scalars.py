"""Scalar ops as the simpler ones that C++ and MLIR's arith both have."""

from tilex.ir import build
from tilex.ir.build import add, binary, select, sub, unary
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, Cast, Compare, Const, Expr, Unary, Undef
from tilex.ir.types import BF16, F16, F32, I64, INDEX, U64
from tilex.lower.pipes.native import computed_in


def _smeared(value: Expr) -> Expr:
    """Every bit set, from the highest that is set down."""
    for power in range(value.dtype.bits.bit_length() - 1):
        value = binary("or", value, binary("shr", value, 1 << power))
    return value


def counted_bits(op: str, value: Expr) -> Expr:
    """`popcount` or `clz`, by adding neighbouring fields of bits."""
    bits = value.dtype.bits
    if op == "clz":
        return sub(bits, counted_bits("popcount", _smeared(value)))
    for width in (1 << power for power in range(bits.bit_length() - 1)):
        fields = ((1 << bits) - 1) // ((1 << width) + 1)
        value = add(binary("and", value, fields), binary("and", binary("shr", value, width), fields))
    return value


def extreme(op: str, a: Expr, b: Expr, a_is_number: bool) -> Expr:
    """A float `min` or `max` that ignores a NaN, which the chip's own would pass on."""
    chosen = select(build.compare("lt" if op == "max" else "gt", a, b), b, a)
    return chosen if a_is_number else select(build.eq(a, a), chosen, b)


def _at_least(value: Expr, least: int, facts: Facts) -> bool:
    return facts.ranges.nonnegative(facts.poly(build.cast(value, INDEX)) - least)


def _division(op: str, a: Expr, b: Expr, facts: Facts) -> Expr | None:
    is_guarded = b.operands[1:2] == (build.const(1, b.dtype),) and b.operands[0] == build.eq(b.operands[-1], 0)
    if not (isinstance(b, Const) or is_guarded or _at_least(b, 1, facts)):
        return binary(op, a, select(build.eq(b, 0), build.const(1, b.dtype), b))  # undefined, but must not trap
    if op in ("div", "rem"):
        return None
    quotient, remainder = build.div(a, b), build.rem(a, b)
    if op == "cdiv":
        if a.dtype is INDEX and _at_least(a, 0, facts):
            return build.div(add(a, sub(b, 1)), b)
        return add(quotient, build.cast(build.gt(remainder, 0), a.dtype))
    if _at_least(a, 0, facts):
        return quotient if op == "floordiv" else remainder
    below = build.lt(remainder, 0)
    return (
        sub(quotient, build.cast(below, a.dtype)) if op == "floordiv" else select(below, add(remainder, b), remainder)
    )


def _unsigned_cast(value: Expr, to_float: bool) -> Expr:
    """The scalar unit converts only between floats and signed integers."""
    if to_float:
        halved = binary("or", binary("shr", value, 1), binary("and", value, 1))
        signed = build.cast(value, I64)
        doubled = build.mul(build.cast(build.cast(halved, I64), F32), 2)
        return select(build.lt(signed, 0), doubled, build.cast(signed, F32))
    return build.cast(build.cast(select(build.ge(value, 2.0**63), sub(value, 2.0**64), value), I64), U64)


def simpler(expr: Expr, facts: Facts) -> Expr | None:
    """An equal scalar of simpler ops, or None if the top op needs no change."""
    match expr:
        case Undef():
            return build.const(0, expr.dtype)
        case Unary(_, a) | Binary(_, a) | Compare(_, a) if a.dtype in (F16, BF16):
            return build.cast(computed_in(expr, F32), expr.dtype)
        case Cast(a) if a.dtype is U64 and expr.dtype.is_float:
            return build.cast(_unsigned_cast(a, to_float=True), expr.dtype)
        case Cast(a) if a.dtype.is_float and expr.dtype is U64:
            return _unsigned_cast(build.cast(a, F32), to_float=False)
        case Unary("rsqrt", a):
            return build.div(1, unary("sqrt", a))
        case Unary("abs", a):
            return select(build.le(a, 0), sub(0, a), a)
        case Unary("popcount" | "clz" as op, a):
            return counted_bits(op, a)
        case Unary("next_pow2", a):
            return add(_smeared(build.maximum(sub(a, 1), 0)), 1)
        case Binary("min" | "max" as op, a, b) if a.dtype.is_float:
            a, b = (b, a) if isinstance(b, Const) else (a, b)
            return extreme(op, a, b, isinstance(a, Const) and a.value == a.value)
        case Compare("eq" | "ne" as op, Binary("mod", a, b), Const(0)):
            return build.compare(op, build.rem(a, b), 0)
        case Binary("div" | "rem" | "floordiv" | "mod" | "cdiv" as op, a, b) if a.dtype.is_int:
            return _division(op, a, b, facts)
    return None


def simplest(expr: Expr, facts: Facts) -> Expr:
    """A launch expression with `simpler` applied throughout."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            other = simpler(node, facts)
            done[node] = visit(other) if other else build.rebuild(node, [visit(item) for item in node.operands])
        return done[node]

    return visit(expr)
