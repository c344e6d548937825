"""Rewrites the ops that Triton lacks, or gets wrong, into those that it has. Every tile's extents are powers of two."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from tilex.ir import build, elements, ops, walk
from tilex.ir.ops import Binary, Compare, Dot, Expr, Iota, Reduce, Scan, Take, Unary
from tilex.ir.types import BF16, BOOL, F16, F32, I8, I32, I64, INDEX, DType, next_pow2
from tilex.lower.tiles.rules import Rules, expanded, first_best

#: The least summed extent of a tl.dot; on 8-bit tiles, twice this. Triton pads the other extents itself.
MIN_DOT = 16
#: A smaller product with at most this many terms is multiplied and summed element by element.
_MAX_EXPANDED = 8192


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


class TritonRules(Rules):
    native_f16 = frozenset({"add", "sub", "mul", "neg", "abs"})

    def apply(self, expr: Expr) -> Expr:
        match expr:
            case Iota():
                return _labelled(expr)
            case Take():
                return self.take(expr)
            case Dot():
                return self.dot(expr)
            case Reduce("argmin" | "argmax" as op, value, axis) if value.dtype.is_float:
                # Compiled, tl.argmax forgets the best value so far whenever it meets a NaN.
                return first_best(op.removeprefix("arg"), build.cast(value, F32), axis)
            case Binary("floordiv" | "mod" | "cdiv"):
                return self.rounded_division(expr)
            case Compare(_, left, _) if left.dtype is INDEX and expr.shape:
                return self.narrow_comparison(expr)
            case Unary("not", value) if expr.dtype.is_int and not expr.dtype.is_signed:
                return build.binary("xor", value, expr.dtype.limits[1])
        return super().apply(expr)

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

    def dot(self, expr: Dot) -> Expr:
        left, right = expr.left, expr.right
        *batch, m, k = left.shape
        n, count = right.shape[-1], math.prod(batch)
        least_k = MIN_DOT * (2 if left.dtype is I8 else 1)
        small = min(m, n) < MIN_DOT or k < least_k
        if left.dtype not in (F32, F16, BF16, I8) or 1 in (m, n, k) or (small and count * m * n * k <= _MAX_EXPANDED):
            return expanded(expr)
        lead = (count,) if count > 1 else ()
        left, right, axis = build.reshape(left, (*lead, m, k)), build.reshape(right, (*lead, k, n)), len(lead)
        product = build.dot(_lengthened(left, axis + 1, least_k), _lengthened(right, axis, least_k), expr.tf32)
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
