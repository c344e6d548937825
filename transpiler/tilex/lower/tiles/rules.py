"""Rewrites that Triton and TileLang both need: narrow types are widened for all but moving them."""

from collections.abc import Container

from tilex.ir import build, walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.ops import Atomic, Binary, Body, Compare, Dot, Expr, Reduce, Scan, Transpose, Unary
from tilex.ir.types import BF16, BOOL, F16, F32, I32, I64, INDEX, DType

_BOOL_COMBINERS = {"and": "min", "or": "max", "xor": "xor"}


class Rules:
    #: The ops that the target does rightly on f16.
    native_f16: frozenset[str] = frozenset()

    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    def legalise(self, body: Body) -> Body:
        return walk.map_expressions(body, walk.Rewriter(self.apply))

    def apply(self, expr: Expr) -> Expr:
        match expr:
            case Reduce() | Scan():
                return self.combining(expr)
            case Compare(op, left, right) if left.dtype in (BF16, BOOL) or (left.dtype is F16 and not self.native_f16):
                wide = F32 if left.dtype.is_float else I32
                return build.compare(op, build.cast(left, wide), build.cast(right, wide))
            case Unary(op) | Binary(op) if expr.dtype is BF16 or (expr.dtype is F16 and op not in self.native_f16):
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

    def combining(self, expr: Reduce | Scan) -> Expr:
        """Each target's reductions widen narrow types in their own way, so none is left narrow."""
        value, op = expr.value, expr.op
        if value.dtype is INDEX:
            wide = self.facts.machine_type(value) if op not in ("add", "mul") else self._sum_type(expr)
        else:
            wide = F32 if value.dtype.is_float else I32 if value.dtype.bits < 32 else value.dtype
        if wide is value.dtype:
            return expr
        combine = build.reduce if isinstance(expr, Reduce) else build.scan
        result = combine(_BOOL_COMBINERS[op] if value.dtype is BOOL else op, build.cast(value, wide), expr.axis)
        return build.cast(self.apply(result), expr.dtype)

    def _sum_type(self, expr: Reduce | Scan) -> DType:
        most = build.mul(expr.value, expr.value.shape[expr.axis])
        return self.facts.machine_type(most) if expr.op == "add" else I64


def first_best(op: str, value: Expr, axis: int) -> Expr:
    """The least position that holds the best value; 0 if all are NaN. The extent is a power of two."""
    extent = value.shape[axis]
    best = build.expand_dims(build.reduce(op, value, axis), axis)
    position = build.cast(build.iota(extent, axis, len(value.shape)), I32)
    first = build.reduce("min", build.select(build.eq(value, best), position, extent), axis)
    return build.cast(build.and_(first, extent - 1), INDEX)


def expanded(product: Dot) -> Expr:
    """A matrix product as a sum over a tile of all its terms."""
    *batch, m, k = product.left.shape
    left = build.reshape(build.cast(product.left, product.dtype), (*batch, m, k, 1))
    right = build.reshape(build.cast(product.right, product.dtype), (*batch, 1, k, product.shape[-1]))
    # The summed axis goes last if the right operand was loaded that way round.
    if isinstance(product.right, Transpose) and not batch:
        terms = build.mul(
            build.transpose(left, (0, 2, 1)), build.expand_dims(build.cast(product.right.value, product.dtype), 0)
        )
        return build.reduce("add", terms, 2)
    return build.reduce("add", build.mul(left, right), len(batch) + 1)


def require_native_atomics(body: Body, target: str, only_32_bits: Container[str] = ()) -> None:
    """Below 32 bits, NVIDIA GPUs have atomic sums of floats and nothing else. A target may lack some wider ones."""
    for op in walk.memory_ops(body):
        dtype = op.access.dtype
        if not isinstance(op, Atomic) or dtype.bits == 32:
            continue
        if op.op in only_32_bits or (dtype.bits < 32 and not (dtype.is_float and op.op == "add")):
            remedy = f"give {op.access.buffer} a type of 32 bits, or lower to cuda"
            raise UnsupportedError(f"an atomic {op.op} on {dtype}, which {target} lacks", op.loc, remedy)
