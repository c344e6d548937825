"""Lane maps: the tiles that are known at compile time, evaluated with NumPy."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tilex.ir import arith, build, ops, walk
from tilex.ir.arith import Array
from tilex.ir.ops import Expr
from tilex.ir.types import Shape
from tilex.safety.sites import Program

#: Values past this could wrap in NumPy's 64 bits where an `index` would not.
_MAX_FACTOR = 1 << 31
_MAX_COMPARED = 4096


class Lanes:
    """`given` holds values for leaves of pointwise expressions; their extra leading axes broadcast."""

    def __init__(self, given: Mapping[Expr, Array] | None = None) -> None:
        self._values: dict[Expr, Array | None] = dict(given or {})
        self._pointwise_only = bool(given)

    def value(self, root: Expr) -> Array | None:
        """The elements of `root`, broadcastable to its shape, or None if they are not known."""
        values = self._values
        if root not in values:
            for expr in walk.postorder([root], values):
                operands = [known for operand in expr.operands if (known := values[operand]) is not None]
                complete = len(operands) == len(expr.operands) and not expr.dtype.is_float
                values[expr] = self._applied(expr, operands) if complete else None
        return values[root]

    def possible(self, mask: Expr) -> Array:
        """False where the known conjuncts of `mask` rule an element out."""
        result = np.asarray(True)
        for part in build.conjuncts(mask):
            if (known := self.value(part)) is not None:
                result = result & known
        return result

    def _applied(self, expr: Expr, operands: list[Array]) -> Array | None:
        match expr:
            case ops.Const(number) if abs(number) < 1 << 62:
                return np.asarray(number, arith.NUMPY_DTYPES[expr.dtype])
            case ops.Iota(axis):
                return np.arange(expr.shape[axis]).reshape(expr.shape)
            case ops.Unary(op):
                return arith.unary(op, operands[0], expr.dtype)
            case ops.Binary(op):
                left, right = operands
                if np.any(arith.undefined_where(op, right, expr.dtype)) or _may_wrap(op, left, right):
                    return None
                return arith.binary(op, left, right, expr.dtype)
            case ops.Compare(op):
                return np.asarray(arith.COMPARISONS[op](*operands))
            case ops.Select():
                return np.where(*operands)
            case ops.Cast() if not (operands[0].dtype == np.uint64 and np.any(operands[0] >> np.uint64(62))):
                return arith.convert(operands[0], expr.dtype)
            case ops.Broadcast():
                return operands[0]
            case ops.Reduce(op, inner, axis) if op in ("and", "or", "min", "max") and not self._pointwise_only:
                return np.asarray(arith.UFUNCS[op].reduce(np.broadcast_to(operands[0], inner.shape), axis))
        return None if self._pointwise_only or not operands else moved(expr, operands[0], operands[1:])


class Canonical:
    """Gives equal lane maps one spelling, the shortest yet seen: a shuffle within a SIMD group keeps `lane // 32`."""

    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._spellings: dict[tuple[object, ...], Expr] = {}
        self._sizes: dict[Expr, int] = {}
        self.rewrite = walk.Rewriter(self._shortest)

    def _shortest(self, expr: Expr) -> Expr:
        if not expr.shape or math.prod(expr.shape) > _MAX_COMPARED or (values := self._lanes.value(expr)) is None:
            return expr
        self._sizes[expr] = 1 + sum(self._sizes.get(operand, 1) for operand in expr.operands)
        key = expr.dtype, expr.shape, np.broadcast_to(values, expr.shape).tobytes()
        best = self._spellings[key] = min(self._spellings.get(key, expr), expr, key=self._sizes.__getitem__)
        return best


def _may_wrap(op: str, left: Array, right: Array) -> bool:
    if op not in ("mul", "shl") or left.dtype != np.int64:
        return False
    a, b = (int(np.abs(side).max()) for side in (left, right))
    return (a * b if op == "mul" else a << b) > _MAX_FACTOR**2


def moved(expr: Expr, value: Array, coords: Sequence[Array]) -> Array | None:
    """What a reshape, transpose or take makes of its first operand's elements."""
    if not isinstance(expr, ops.Reshape | ops.Transpose | ops.Take):
        return None
    whole = np.broadcast_to(value, expr.value.shape)
    if isinstance(expr, ops.Reshape):
        return whole.reshape(expr.shape)
    if isinstance(expr, ops.Transpose):
        return whole.transpose(expr.order)
    inside = all(coord.min() >= 0 and coord.max() < n for coord, n in zip(coords, whole.shape, strict=True))
    return np.asarray(whole[tuple(coords)]) if inside else None


def positions(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def numbered(columns: Sequence[Array]) -> Array:
    """Small integers that are equal exactly where all the columns are. The columns broadcast together."""
    result = np.zeros((), np.int64)
    for column in columns:
        if column.size > 1:
            ranks = np.unique(column, return_inverse=True)[1].reshape(column.shape)
            joined = result * column.size + ranks
            result = np.unique(joined, return_inverse=True)[1].reshape(joined.shape) if result.ndim else ranks
    return result


class ValueNumbers:
    """Numbers the elements of a tile so that, in one run of a statement, equal numbers mean equal values."""

    def __init__(self, program: Program, lanes: Lanes) -> None:
        self._program = program
        self._lanes = lanes
        self._numbers: dict[Expr, Array] = {}

    def of(self, root: Expr) -> Array:
        pending = [root]
        while pending:
            expr = pending[-1]
            if expr not in self._numbers:
                sources = self._sources(expr)
                if missing := [source for source in sources if source not in self._numbers]:
                    pending += missing
                    continue
                self._numbers[expr] = self._combined(expr, [self._numbers[source] for source in sources])
            pending.pop()
        return self._numbers[root]

    def _sources(self, expr: Expr) -> tuple[Expr, ...]:
        if not expr.shape:
            return ()
        site = self._program.definitions.get(expr)
        if site and isinstance(site.stmt, ops.Load):
            return walk.inputs(site.stmt)
        if site and isinstance(site.stmt, ops.If):
            return next((merge.if_true, merge.if_false) for merge in site.stmt.merges if merge.result == expr)
        return expr.operands

    def _combined(self, expr: Expr, sources: list[Array]) -> Array:
        if not expr.shape:
            return np.zeros((), np.int64)
        if (known := self._lanes.value(expr)) is not None:
            return known
        if isinstance(expr, (*ops.ELEMENTWISE, ops.Broadcast, ops.Var)) and sources:
            return numbered(sources)
        if isinstance(expr, ops.Reduce):
            rows = np.moveaxis(np.broadcast_to(sources[0], expr.value.shape), expr.axis, -1)
            return np.unique(rows.reshape(-1, rows.shape[-1]), axis=0, return_inverse=True)[1].reshape(expr.shape)
        coords = [known for coord in expr.operands[1:] if (known := self._lanes.value(coord)) is not None]
        if len(coords) == len(sources) - 1 and (result := moved(expr, sources[0], coords)) is not None:
            return result
        return numbered(sources[1:]) if isinstance(expr, ops.Take) else positions(expr.shape)
