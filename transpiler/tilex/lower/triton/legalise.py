"""Rewrites the ops that Triton lacks, or gets wrong, into those that it has. Every tile's extents are powers of two."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from tilex.ir import build, elements, ops, walk
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, Body, Compare, Dot, Expr, Iota, Reduce, Scan, Take, Unary
from tilex.ir.types import BF16, BOOL, F16, F32, I8, I32, I64, INDEX, DType, next_pow2

#: The least extent of a tl.dot on every version and device: on the summed axis of 8-bit tiles, twice this.
MIN_DOT = 16
#: A smaller product with at most this many terms is multiplied and summed element by element.
_MAX_EXPANDED = 8192
_NATIVE_F16 = {"add", "sub", "mul", "neg", "abs"}
_BOOL_COMBINERS = {"and": "min", "or": "max", "xor": "xor"}


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Expr):
    """`tl.gather`: `index` picks along `axis`, and has the value's extents on the others."""

    ATTRIBUTES, OPERANDS = ("axis",), ("value", "index")
    value: Expr
    index: Expr
    axis: int

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, value=operands[0], index=operands[1])


#: Tiles whose elements cannot be computed again from their coordinates.
_OPAQUE = (ops.Var, Reduce, Scan, Dot, Gather)


def legalise(body: Body, facts: Facts) -> Body:
    return walk.map_expressions(body, walk.Rewriter(_Rules(facts).apply))


class _Rules:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    def apply(self, expr: Expr) -> Expr:
        match expr:
            case Iota():
                return _labelled(expr)
            case Take():
                return self.take(expr)
            case Dot():
                return self.dot(expr)
            case Reduce() | Scan():
                return self.combining(expr)
            case Binary("floordiv" | "mod" | "cdiv"):
                return self.rounded_division(expr)
            case Compare(op, left, right) if left.dtype in (BF16, BOOL):
                wide = F32 if left.dtype is BF16 else I32
                return build.compare(op, build.cast(left, wide), build.cast(right, wide))
            case Compare(_, left, _) if left.dtype is INDEX and expr.shape:
                return self.narrow_comparison(expr)
            case Unary("not", value) if expr.dtype.is_int and not expr.dtype.is_signed:
                return build.binary("xor", value, expr.dtype.limits[1])
            case Unary(op) | Binary(op) if expr.dtype is BF16 or (expr.dtype is F16 and op not in _NATIVE_F16):
                return build.cast(build.rebuild(expr, [build.cast(item, F32) for item in expr.operands]), expr.dtype)
            case Unary("popcount" | "clz" as op, value) if expr.dtype is not INDEX and expr.dtype.bits < 32:
                wide_value = build.and_(build.cast(value, I32), (1 << expr.dtype.bits) - 1)
                padding = 32 - expr.dtype.bits if op == "clz" else 0
                return build.cast(build.sub(build.unary(op, wide_value), padding), expr.dtype)
            case Unary("next_pow2", value):
                leading = build.unary("clz", build.cast(build.maximum(build.sub(value, 1), 0), I64))
                return build.cast(build.binary("shl", 1, build.sub(64, leading)), expr.dtype)
        return expr

    def nonnegative(self, value: Expr) -> bool:
        return not value.dtype.is_signed or self.facts.ranges.nonnegative(self.facts.poly(build.cast(value, INDEX)))

    def narrow_comparison(self, test: Compare) -> Expr:
        """`j + offs < n` as `offs < n - j`, if that spares the tile a sum in 64 bits."""
        match test.left:
            case Binary("add", shared, tile) if not shared.shape and not test.right.shape:
                if self.facts.machine_type(test.left) is I64 and self.facts.machine_type(tile) is I32:
                    return build.compare(test.op, tile, build.sub(test.right, shared))
        return test

    def rounded_division(self, expr: Binary) -> Expr:
        """Leaves a floordiv or mod only where Triton's truncating operators give the same."""
        top, bottom, number = expr.left, expr.right, build.int_of(expr.right)
        if self.nonnegative(top) and expr.op != "cdiv":
            return expr
        if self.nonnegative(top) and expr.dtype is INDEX:
            return build.floordiv(build.add(top, build.sub(bottom, 1)), bottom)
        if number and number == next_pow2(number) and expr.op != "cdiv":
            return (
                build.and_(top, number - 1) if expr.op == "mod" else build.binary("shr", top, number.bit_length() - 1)
            )
        quotient, rest = build.div(top, bottom), build.rem(top, bottom)
        if expr.op == "mod":
            return build.select(build.lt(rest, 0), build.add(rest, bottom), rest)
        if expr.op == "cdiv":
            return build.add(quotient, build.cast(build.gt(rest, 0), expr.dtype))
        return build.sub(quotient, build.cast(build.lt(rest, 0), expr.dtype))

    def combining(self, expr: Reduce | Scan) -> Expr:
        """Triton's reductions widen narrow types each in its own way, so none is left narrow."""
        value, op = expr.value, expr.op
        if value.dtype is INDEX:
            wide = self.facts.machine_type(value) if op not in ("add", "mul") else self.sum_type(expr)
        else:
            wide = F32 if value.dtype.is_float else I32 if value.dtype.bits < 32 else value.dtype
        if wide is value.dtype:
            return expr
        combine = build.reduce if isinstance(expr, Reduce) else build.scan
        result = combine(_BOOL_COMBINERS[op] if value.dtype is BOOL else op, build.cast(value, wide), expr.axis)
        return build.cast(result, expr.dtype)

    def sum_type(self, expr: Reduce | Scan) -> DType:
        most = build.mul(expr.value, expr.value.shape[expr.axis])
        return self.facts.machine_type(most) if expr.op == "add" else I64

    def dot(self, expr: Dot) -> Expr:
        left, right = expr.left, expr.right
        *batch, m, k = left.shape
        n, count = right.shape[-1], math.prod(batch)
        least_k = MIN_DOT * (2 if left.dtype is I8 else 1)
        small = min(m, n) < MIN_DOT or k < least_k
        if left.dtype not in (F32, F16, BF16, I8) or (small and (count * m * n * k <= _MAX_EXPANDED or 1 in (m, n, k))):
            wide_left = build.reshape(build.cast(left, expr.dtype), (*batch, m, k, 1))
            wide_right = build.reshape(build.cast(right, expr.dtype), (*batch, 1, k, n))
            return build.reduce("add", build.mul(wide_left, wide_right), len(batch) + 1)
        lead = (count,) if count > 1 else ()
        left, right, axis = build.reshape(left, (*lead, m, k)), build.reshape(right, (*lead, k, n)), len(lead)
        left = _lengthened(_lengthened(left, axis, MIN_DOT), axis + 1, least_k)
        right = _lengthened(_lengthened(right, axis, least_k), axis + 1, MIN_DOT)
        product = _first_part(_first_part(build.dot(left, right, expr.tf32), axis, m), axis + 1, n)
        return build.reshape(product, expr.shape)

    def take(self, expr: Take) -> Expr:
        value, coords = expr.value, expr.coords
        if not any(node.shape and isinstance(node, _OPAQUE) for node in walk.postorder([value])):
            return build.broadcast(walk.Rewriter(self.apply)(elements.at(value, coords)), expr.shape)
        if value.dtype in (BOOL, INDEX):
            held = I8 if value.dtype is BOOL else self.facts.machine_type(value)
            return build.cast(self.picked(build.cast(value, held), list(coords), expr.shape), value.dtype)
        return self.picked(value, list(coords), expr.shape)

    def picked(self, value: Expr, coords: list[Expr], shape: tuple[int, ...]) -> Expr:
        """`value[coords]` by the cheapest of a slice, a reshape and a gather."""
        for axis in reversed(range(len(coords))):
            if not coords[axis].shape:
                value = _slice(value, axis, coords.pop(axis))
        if not coords:
            return build.broadcast(value, shape)
        plain = build.take(value, coords)
        if not any(isinstance(item, Take) for item in (plain, *plain.operands)):
            return build.broadcast(plain, shape)
        own = elements.iotas(value.shape)
        moving = [axis for axis, coord in enumerate(coords) if coord != own[axis]]
        if len(moving) == 1 and len(shape) == len(coords):
            axis = moving[0]
            if all(value.shape[k] == shape[k] for k in range(len(shape)) if k != axis):
                return self.gather(value, build.broadcast(coords[axis], shape), axis)
        position = build.broadcast(elements.flatten(coords, value.shape), shape)
        flat = build.reshape(value, (math.prod(value.shape),))
        return build.reshape(self.gather(flat, build.reshape(position, (math.prod(shape),)), 0), shape)

    def gather(self, value: Expr, index: Expr, axis: int) -> Expr:
        """An element that nothing uses may have any index, but Triton reads it all the same."""
        last = value.shape[axis] - 1
        if not last:
            return build.broadcast(value, index.shape)
        inside = index if self.facts.within(index, 0, last) else build.and_(index, last)
        return Gather(value, build.cast(inside, I32), axis, dtype=value.dtype, shape=index.shape, loc=value.loc)


def _labelled(iota: Expr) -> Expr:
    extent, rank = max(iota.shape), len(iota.shape)
    axis = iota.shape.index(extent)
    return build.named(
        iota, "offs" if rank == 1 else f"{('rows', 'cols')[axis]}{extent}" if rank == 2 else f"axis{axis}"
    )


def _slice(value: Expr, axis: int, position: Expr) -> Expr:
    """The elements at one position of an axis, as a sum of bits in which all other terms are zero."""
    if value.shape[axis] == 1:
        return build.reshape(value, value.shape[:axis] + value.shape[axis + 1 :])
    bits = build.bitcast(value, DType(f"i{value.dtype.bits}")) if value.dtype.is_float else value
    chosen = build.eq(_labelled(build.iota(value.shape[axis], axis, len(value.shape))), position)
    wide = build.cast(bits, I32) if bits.dtype.bits < 32 else bits
    total = build.cast(build.reduce("add", build.select(chosen, wide, 0), axis), bits.dtype)
    return build.bitcast(total, value.dtype)


def _lengthened(value: Expr, axis: int, extent: int) -> Expr:
    """`value` followed by zeros, up to `extent` on one axis."""
    shape = value.shape
    if shape[axis] >= extent:
        return value
    first = build.eq(build.iota(extent // shape[axis], axis, len(shape) + 1), 0)
    return build.reshape(
        build.select(first, build.expand_dims(value, axis), 0), (*shape[:axis], extent, *shape[axis + 1 :])
    )


def _first_part(value: Expr, axis: int, extent: int) -> Expr:
    shape = value.shape
    parts = build.reshape(value, (*shape[:axis], shape[axis] // extent, extent, *shape[axis + 1 :]))
    return value if shape[axis] == extent else _slice(parts, axis, build.ZERO)
