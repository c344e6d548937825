"""Rewrites the ops that TileLang lacks, or that its simplifier would change, into those that it keeps exact."""

from dataclasses import dataclass, replace

from tilex.ir import build, elements
from tilex.ir.ops import Binary, Compare, Dot, Expr, Reduce, Scan, Unary
from tilex.ir.types import BF16, BOOL, F16, F32, I8, I32, INDEX, U32, DType
from tilex.lower.tiles.rules import Rules, expanded, first_best

#: The extents of one matrix instruction divide this; on the summed axis of 8-bit tiles, twice this.
GEMM_UNIT = 16
_MAY_WRAP = {"add", "sub", "mul", "shl", "neg"}


@dataclass(frozen=True, eq=False, repr=False)
class Division(Expr):
    """A scalar quotient or remainder by a size. TileLang takes minutes over addresses in which it can see one."""

    ATTRIBUTES, OPERANDS = ("op",), ("left", "right")
    op: str
    left: Expr
    right: Expr

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, left=operands[0], right=operands[1])

    @property
    def plain(self) -> Expr:
        return build.binary(self.op, self.left, self.right)


def hidden_division(expr: Expr) -> Expr:
    match expr:
        case Binary("floordiv" | "mod" | "cdiv" | "div" | "rem" as op, left, right) if expr.dtype is INDEX:
            if not expr.shape and build.int_of(right) is None:
                return Division(op, left, right, dtype=INDEX)
    return expr


def has_matrix_unit(product: Dot) -> bool:
    """Whether T.gemm takes the product's types and rank. It would cut f32 operands to tf32."""
    dtype = product.left.dtype
    typed = dtype in (F16, BF16, I8) or (dtype is F32 and product.tf32)
    sides = (*product.left.shape[-2:], product.shape[-1])
    return typed and build.squeezed(product.shape[:-2]) == () and 1 not in sides


def is_gemm(product: Dot) -> bool:
    m, k = product.left.shape[-2:]
    least_k = GEMM_UNIT * (2 if product.left.dtype is I8 else 1)
    return has_matrix_unit(product) and min(m, product.shape[-1]) >= GEMM_UNIT and k >= least_k


class TileLangRules(Rules):
    def apply(self, expr: Expr) -> Expr:
        if (widened := super().apply(expr)) is not expr:
            return widened
        match expr:
            case Dot() if 1 in (*expr.left.shape[-2:], expr.shape[-1]):
                return self.summed(expanded(expr))
            case Scan(op, value, axis):
                return self.running(op, value, axis)
            case Reduce("mul", value, axis):
                return _at(self.running("mul", value, axis), axis, value.shape[axis] - 1, expr)
            case Reduce("argmin" | "argmax" as op, value, axis):
                return first_best(op.removeprefix("arg"), value, axis)
            case Binary("xor", a, b) if expr.dtype is BOOL:
                return build.ne(build.cast(a, I32), build.cast(b, I32))
            case Unary() | Binary() | Compare() if _is_narrow(expr.operands[0].dtype):
                wide = self.apply(build.rebuild(expr, [build.cast(item, I32) for item in expr.operands]))
                return build.cast(wide, expr.dtype)
            case Unary(op) | Binary(op) if op in _MAY_WRAP and self.may_wrap(expr):
                unsigned = DType(f"u{expr.dtype.bits}")
                operands = [build.cast(item, unsigned) for item in expr.operands]
                return build.cast(build.rebuild(expr, operands), expr.dtype)
            case Unary("abs", value) if value.dtype.is_int and value.dtype is not INDEX:
                negated = self.apply(build.unary("neg", value))
                return build.select(build.lt(value, 0), negated, value) if value.dtype.is_signed else value
            case Binary("cdiv", top, bottom) if expr.dtype is not INDEX:
                rest = build.ne(build.mod(top, bottom), 0)
                return build.add(build.floordiv(top, bottom), build.cast(rest, expr.dtype))
        return expr

    def summed(self, total: Expr) -> Expr:
        """An expanded product, whose terms wrap round like any other integers."""
        if isinstance(total, Reduce) and total.dtype is I32:
            return build.cast(build.reduce("add", build.cast(total.value, U32), total.axis), I32)
        return total

    def may_wrap(self, expr: Expr) -> bool:
        """TileLang and C++ both simplify signed arithmetic as if it never did."""
        if not expr.dtype.is_signed or expr.dtype is INDEX:
            return False
        exact = build.rebuild(expr, [build.cast(item, INDEX) for item in expr.operands])
        return not self.facts.within(exact, *expr.dtype.limits)

    def running(self, op: str, value: Expr, axis: int) -> Expr:
        """A scan, in steps that each combine elements twice as far apart."""
        coords, gap = list(elements.iotas(value.shape)), 1
        position = coords[axis]
        while gap < value.shape[axis]:
            coords[axis] = build.maximum(build.sub(position, gap), 0)
            earlier = build.take(value, [build.with_rank(coord, len(coords)) for coord in coords])
            combined = self.apply(build.binary(op, earlier, value))
            value = build.named(build.select(build.ge(position, gap), combined, value), "running")
            gap *= 2
        return value


def _is_narrow(dtype: DType) -> bool:
    return dtype.is_int and dtype.bits < 32


def _at(value: Expr, axis: int, position: int, like: Expr) -> Expr:
    coords = list(elements.iotas(like.shape))
    coords.insert(axis, build.const(position))
    return build.broadcast(build.take(value, coords), like.shape)
