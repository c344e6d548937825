"""Rewrites the IR's arithmetic as operations that every language defines alike.

`index` values get 32 or 64 bits. Narrow types compute in 32 bits and are rounded or wrapped back. Signed
wrap-around goes through unsigned types. No division traps, and no shift exceeds its type.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate

from tilex.ir import build, ops, walk
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, Cast, Compare, Const, Expr, Unary
from tilex.ir.types import BOOL, F32, I32, I64, INDEX, U8, U16, U32, U64, DType, next_pow2
from tilex.lower.threads.plan import Array, Element, Offset, Shuffle

_UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}
_DIVISIONS = ("div", "rem", "floordiv", "mod", "cdiv")


def _computing_type(dtype: DType) -> DType:
    return F32 if dtype.is_float else I32 if dtype.bits < 32 else dtype


def convert(value: Expr, dtype: DType) -> Expr:
    """A cast that drops an earlier one between integers if that changes none of the bits kept."""
    keeps_bits = dtype.is_int and value.dtype.is_int and dtype.bits <= value.dtype.bits
    if isinstance(value, Cast) and keeps_bits and value.value.dtype.is_int:
        return convert(value.value, dtype)
    if value.dtype.is_float and dtype.is_int and dtype.bits < 32:
        value = build.cast(value, I32)
    return build.cast(value, dtype)


def needs_u64(values: Sequence[Expr], facts: Facts) -> bool:
    """Whether these `index` values are never negative, and one may be a u64 that no i64 can hold."""
    lows, highs = zip(*map(facts.bounds, values), strict=True)
    return bool(min(lows) >= 0 and I64.limits[1] < max(highs) <= U64.limits[1])


def _wrapping(op: str, dtype: DType, *operands: Expr) -> Expr:
    unsigned = _UNSIGNED[max(dtype.bits, 32)]
    a, *rest = (convert(operand, unsigned) for operand in operands)
    return convert(build.binary(op, a, *rest) if rest else build.sub(0, a), dtype)


class Machine:
    """`inputs` gives the value of each symbol and block index."""

    def __init__(self, facts: Facts, inputs: Mapping[Expr, Expr]) -> None:
        self.facts, self.inputs = facts, inputs
        self._done: dict[Expr, Expr] = {}

    def __call__(self, root: Expr) -> Expr:
        done = self._done
        for expr in walk.postorder([root], done):
            result = self._lowered(expr, [done[operand] for operand in expr.operands])
            done[expr] = build.named(result, expr.name) if isinstance(result, ops.ELEMENTWISE) else result
        return done[root]

    def _lowered(self, expr: Expr, args: list[Expr]) -> Expr:
        match expr:
            case ops.Symbol() | ops.BlockIndex():
                return self._as_index(expr, self.inputs[expr]) if expr.dtype is INDEX else self.inputs[expr]
            case ops.Var():
                return Array(expr.name, expr.dtype).at()
            case ops.Undef():
                return build.const(0, I32 if expr.dtype is INDEX else expr.dtype)
            case Const(value) if expr.dtype is INDEX:
                return build.const(value, I32 if I32.wrap(int(value)) == value else I64)
            case Cast():
                return self._as_index(expr, args[0]) if expr.dtype is INDEX else convert(args[0], expr.dtype)
            case ops.Bitcast():
                bits = _UNSIGNED[expr.dtype.bits]
                raw = build.bitcast(args[0], bits) if args[0].dtype.is_float else convert(args[0], bits)
                return build.bitcast(raw, expr.dtype) if expr.dtype.is_float else convert(raw, expr.dtype)
            case Compare(op, left) if left.dtype is INDEX and needs_u64(expr.operands, self.facts):
                return build.compare(op, *(convert(arg, U64) for arg in args))
            case Compare(op):
                return build.compare(op, *self._alike(args))
            case ops.Select() if expr.dtype is INDEX:
                return build.select(args[0], *self._alike(args[1:]))
            case Offset(indices, _, is_small):
                fits = is_small or self._is_narrow_offset(expr)
                factors = [convert(arg, I32 if fits else I64) for arg in args]
                return reduce(build.add, map(build.mul, factors[: len(indices)], factors[len(indices) :]))
            case Shuffle():
                return _shuffle(expr, args[0], convert(args[1], I32))
            case Unary() | Binary() if expr.dtype.is_float:
                wide = build.rebuild(replace(expr, name=""), [convert(arg, F32) for arg in args])
                return convert(wide, expr.dtype)
            case Unary(op) | Binary(op) if expr.dtype is INDEX:
                return self._index_op(op, expr, args)
            case Unary(op) if expr.dtype is not BOOL:
                return _integer_unary(op, args[0])
            case Binary(op) if expr.dtype is not BOOL:
                return _integer_binary(op, *args)
        return expr.with_operands(tuple(args)) if isinstance(expr, Element) else build.rebuild(expr, args)

    def _is_narrow_offset(self, offset: Offset) -> bool:
        terms = list(map(build.mul, offset.indices, offset.strides))
        return all(self.facts.machine_type(part) is I32 for part in (*terms, *accumulate(terms, build.add)))

    def _as_index(self, expr: Expr, value: Expr) -> Expr:
        fits = value.dtype.bits < 64 and not value.dtype.is_float and self.facts.machine_type(expr) is I32
        return convert(value, I32 if fits else I64)

    @staticmethod
    def _alike(args: list[Expr]) -> list[Expr]:
        dtype = I64 if any(arg.dtype is I64 for arg in args) else _computing_type(args[0].dtype)
        return [convert(arg, dtype) for arg in args]

    def _index_op(self, op: str, expr: Expr, args: list[Expr]) -> Expr:
        if op in (*_DIVISIONS, "min", "max", "shr") and needs_u64(expr.operands, self.facts):
            return convert(_integer_binary(op, *(convert(arg, U64) for arg in args)), I64)
        by_bits = op in ("popcount", "clz", "shl", "shr")
        wide = by_bits or any(arg.dtype is I64 for arg in args) or self.facts.machine_type(expr) is I64
        a, *rest = (convert(arg, I64 if wide else I32) for arg in args)
        if op in _DIVISIONS:
            least = [self.facts.ranges.nonnegative(self.facts.poly(e) - k) for k, e in enumerate(expr.operands)]
            if op == "cdiv" and all(least) and self.facts.within(build.add(*expr.operands), *a.dtype.limits):
                return build.floordiv(build.add(a, build.sub(rest[0], 1)), rest[0])
            return _divide(op, a, rest[0], *least)
        if by_bits:
            return _integer_binary(op, a, *rest) if rest else _integer_unary(op, a)
        if op == "abs":
            return build.maximum(a, build.unary("neg", a))
        return build.binary(op, a, *rest) if rest else build.unary(op, a)


def _shuffle(shuffle: Shuffle, value: Expr, lane: Expr) -> Expr:
    """Lanes exchange 32 bits at a time."""
    if value.dtype.bits < 64:
        return convert(shuffle.with_operands((convert(value, _computing_type(value.dtype)), lane)), value.dtype)
    bits = convert(value, U64)
    halves = (bits, build.binary("shr", bits, 32))
    low, high = (convert(shuffle.with_operands((convert(half, U32), lane)), U64) for half in halves)
    return convert(build.or_(build.binary("shl", high, 32), low), value.dtype)


def _integer_unary(op: str, value: Expr) -> Expr:
    dtype = value.dtype
    wide = convert(value, _computing_type(dtype))
    if op in ("neg", "abs"):
        negated = _wrapping(op, dtype, value)
        return negated if op == "neg" else build.select(build.lt(wide, 0), negated, value) if dtype.is_signed else value
    if op in ("popcount", "clz"):
        counted = build.unary(op, convert(convert(value, _UNSIGNED[dtype.bits]), _UNSIGNED[wide.dtype.bits]))
        return convert(build.sub(counted, wide.dtype.bits - dtype.bits if op == "clz" else 0), dtype)
    return convert(build.unary(op, wide), dtype)


def _integer_binary(op: str, left: Expr, right: Expr) -> Expr:
    dtype = left.dtype
    a, b = (convert(operand, _computing_type(dtype)) for operand in (left, right))
    if op in ("shl", "shr") and not isinstance(b, Const):
        b = build.and_(b, a.dtype.bits - 1)
    if op in _DIVISIONS:
        return convert(_divide(op, a, b, not dtype.is_signed, (build.int_of(b) or 0) > 0), dtype)
    overflows = op in ("mul", "shl") or (op in ("add", "sub") and dtype.bits >= 32)
    return _wrapping(op, dtype, a, b) if overflows else convert(build.binary(op, a, b), dtype)


def _divide(op: str, a: Expr, b: Expr, is_natural: bool, by_positive: bool) -> Expr:
    """`is_natural` says that `a` is not negative, and `by_positive` that `b` is at least 1."""
    dtype, size = a.dtype, build.int_of(b) or 0
    if op in ("floordiv", "mod") and not is_natural and size == next_pow2(size):
        return build.and_(a, size - 1) if op == "mod" else build.binary("shr", a, size.bit_length() - 1)
    if is_natural and by_positive and op != "cdiv":
        return build.binary("floordiv" if op in ("div", "floordiv") else "mod", a, b)
    may_be_negative = dtype.is_signed and not by_positive
    flips = build.eq(b, -1) if may_be_negative else build.FALSE  # the one quotient that can overflow
    divisor = b if by_positive else build.select(build.or_(build.eq(b, 0), flips), build.const(1, dtype), b)
    quotient = build.select(flips, _wrapping("neg", dtype, a), build.div(a, divisor))
    remainder = build.rem(a, divisor)
    if op in ("div", "rem"):
        return quotient if op == "div" else remainder
    inexact = build.ne(remainder, 0)
    if may_be_negative:
        is_below = build.and_(inexact, build.binary("xor", build.lt(remainder, 0), build.lt(b, 0)))
        is_above = build.and_(inexact, build.not_(is_below))
    else:
        is_below = build.FALSE if is_natural else build.lt(remainder, 0)
        is_above = inexact if is_natural else build.gt(remainder, 0)
    if op == "mod":
        return build.add(remainder, build.select(is_below, b, 0))
    if op == "cdiv":
        return build.add(quotient, convert(is_above, dtype))
    return build.sub(quotient, convert(is_below, dtype))
