"""The IR's integer ops as terms over mathematical integers, before any wrap-around."""

from tilex.ir.ranges import Interval
from tilex.ir.types import DType
from tilex.safety.smt import Term, apply, choose, equal, number, within

#: Bitwise ops on two variables are spelled bit by bit up to this width.
_MAX_SPELLED_BITS = 12


def wrapped(term: Term, dtype: DType) -> Term:
    low, high = dtype.limits
    folded = f"(+ (mod (- {term} {number(low)}) {1 << dtype.bits}) {number(low)})"
    return choose(within(term, low, high), term, folded)


def unary(op: str, a: Term) -> Term | None:
    if op == "next_pow2":
        result = str(1 << 64)
        for power in reversed(range(64)):
            result = choose(f"(<= {a} {1 << power})", str(1 << power), result)
        return result
    return {"neg": f"(- {a})", "abs": f"(abs {a})", "not": f"(- (- {a}) 1)"}.get(op)


def binary(op: str, a: Term, b: Term, left: Interval, right: Interval) -> Term | None:
    """`left` and `right` bound the operands. None if the op has no exact spelling."""
    match op:
        case "add" | "sub" | "mul":
            return apply({"add": "+", "sub": "-", "mul": "*"}[op], a, b)
        case "min" | "max":
            return choose(apply("<=" if op == "min" else ">=", a, b), a, b)
        case "div" | "rem":
            name = "div" if op == "div" else "mod"
            return choose("true" if left[0] >= 0 else f"(>= {a} 0)", apply(name, a, b), f"(- ({name} (- {a}) {b}))")
        case "floordiv" | "mod":
            flipped = f"(div (- {a}) (- {b}))" if op == "floordiv" else f"(- (mod (- {a}) {b}))"
            return choose("true" if right[0] >= 0 else f"(>= {b} 0)", apply(op.removeprefix("floor"), a, b), flipped)
        case "cdiv":
            return choose("true" if right[0] >= 0 else f"(>= {b} 0)", f"(div (+ {a} {b} (- 1)) {b})", _up(a, b))
        case "shl" | "shr":
            return _shifted(op, a, b, right)
        case "and" | "or" | "xor" if both := _common_bits(a, b, right) or _common_bits(b, a, left):
            return both if op == "and" else f"(- (+ {a} {b}) (* {1 if op == 'or' else 2} {both}))"
    return None


def _up(a: Term, negative: Term) -> Term:
    return f"(- (div {a} (- {negative})))"


def _shifted(op: str, a: Term, b: Term, amounts: Interval) -> Term:
    result = ""
    for amount in range(int(min(max(amounts[0], 0), 63)), int(max(min(amounts[1], 63), 0)) + 1):
        case = apply("*" if op == "shl" else "div", a, str(1 << amount))
        result = choose(equal(b, str(amount)), case, result) if result else case
    return result


def _field(a: Term, low: int, width: int) -> Term:
    return f"(* {1 << low} (mod (div {a} {1 << low}) {1 << width}))"


def _common_bits(a: Term, b: Term, bounds: Interval) -> Term | None:
    """`a & b`, where `b` is a constant or small."""
    low, high = bounds
    if low == high:
        mask = int(low) if low >= 0 else ~int(low)
        fields, start = ["0"], 0
        while mask >> start:
            width = ((mask >> start) ^ ((mask >> start) + 1)).bit_length() - 1
            fields += [_field(a, start, width)] if width else []
            start += width + 1
        return apply("+", *fields) if low >= 0 else apply("-", a, *fields)
    if low < 0 or high >= 1 << _MAX_SPELLED_BITS:
        return None
    bits = range(int(high).bit_length())
    return apply("+", "0", *(choose(equal(_field(b, bit, 1), "0"), "0", _field(a, bit, 1)) for bit in bits))
