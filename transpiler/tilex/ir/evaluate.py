"""The value of an expression on NumPy arrays, with the elements that are undefined."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tilex.ir import arith, ops, walk
from tilex.ir.arith import NUMPY_DTYPES, Array
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, F32, INDEX, DType


@dataclass(frozen=True)
class Value:
    """`undefined` has the data's shape, or is None if every element is defined."""

    data: Array
    undefined: Array | None = None

    @staticmethod
    def of(data: Array, undefined: Array | bool | None) -> "Value":
        data = np.asarray(data)
        if undefined is None or undefined is False or not np.count_nonzero(undefined):
            return Value(data)
        return Value(data, spread(np.asarray(undefined), data.shape))

    @property
    def holes(self) -> Array:
        return np.zeros(self.data.shape, bool) if self.undefined is None else self.undefined


def spread(array: Array, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to`, which costs as much as most ops, only where it is needed."""
    return array if array.shape == shape else np.broadcast_to(array, shape)


def number(value: ops.Number, dtype: DType) -> Value:
    return Value(np.asarray(DType.I64.wrap(int(value)) if dtype is INDEX else value, NUMPY_DTYPES[dtype]))


def apply(expr: Expr, operands: list[Value]) -> Value:
    """One op, given its operands' values. Symbols, variables and block indices are the caller's."""
    data = _data(expr, [operand.data for operand in operands])
    fresh = arith.undefined_where(expr.op, operands[1].data, expr.dtype) if isinstance(expr, ops.Binary) else False
    if isinstance(expr, ops.Take):
        for coord, extent in zip(operands[1:], expr.value.shape, strict=True):
            fresh = fresh | (coord.data < 0) | (coord.data >= extent)
    if all(operand.undefined is None for operand in operands):
        return Value.of(data, isinstance(expr, ops.Undef) or fresh)
    return Value.of(data, _holes(expr, operands) if fresh is False else fresh | _holes(expr, operands))


def _data(expr: Expr, args: list[Array]) -> Array:
    dtype = expr.dtype
    match expr:
        case ops.Const(value):
            return number(value, dtype).data
        case ops.Undef():
            return np.zeros((), NUMPY_DTYPES[dtype])
        case ops.Iota(axis):
            return np.arange(expr.shape[axis]).reshape(expr.shape)
        case ops.Unary(op):
            return arith.unary(op, args[0], dtype)
        case ops.Binary(op):
            return arith.binary(op, args[0], args[1], dtype)
        case ops.Compare(op, _, ops.Const(limit, dtype=DType.INDEX)):  # a limit may lie past the widest storage
            return np.asarray(arith.COMPARISONS[op](args[0], limit))
        case ops.Compare(op, _, ops.Const(limit)) if expr.left.dtype is INDEX and DType.I64.wrap(int(limit)) != limit:
            return np.full(args[0].shape, arith.COMPARISONS[op](0, limit))
        case ops.Compare(op):
            with np.errstate(invalid="ignore"):
                return np.asarray(arith.COMPARISONS[op](*args))
        case ops.Select():
            return np.where(*args)
        case ops.Cast():
            return arith.convert(args[0], dtype)
        case ops.Bitcast():
            return np.array(args[0]).view(NUMPY_DTYPES[dtype])
        case ops.Reduce() | ops.Scan() | ops.Dot():
            with np.errstate(all="ignore"):
                wide = [
                    arith.convert(arg, F32).astype(np.float64) if expr.operands[0].dtype.is_float else arg
                    for arg in args
                ]
                return arith.convert(np.asarray(_combined(expr, wide)), dtype)
    return _moved(expr, args)


def _combined(expr: ops.Reduce | ops.Scan | ops.Dot, args: list[Array]) -> Array:
    if isinstance(expr, ops.Dot):
        return np.matmul(*(arg if expr.dtype.is_float else arg.astype(np.int64) for arg in args))
    if isinstance(expr, ops.Scan):
        return arith.UFUNCS[expr.op].accumulate(args[0], expr.axis, dtype=args[0].dtype)
    best = arith.UFUNCS[expr.op.removeprefix("arg")].reduce(args[0], expr.axis, dtype=args[0].dtype)
    return np.asarray(
        best if expr.op in ops.ASSOCIATIVE else np.argmax(args[0] == np.expand_dims(best, expr.axis), expr.axis)
    )


def _moved(expr: Expr, args: list[Array]) -> Array:
    match expr:
        case ops.Broadcast():
            return np.broadcast_to(args[0], expr.shape)
        case ops.Reshape():
            return args[0].reshape(expr.shape)
        case ops.Transpose(_, order):
            return args[0].transpose(order)
        case ops.Take(value):
            coords = tuple(np.clip(coord, 0, n - 1) for coord, n in zip(args[1:], value.shape, strict=True))
            return np.asarray(args[0][coords])
    raise TypeError(f"{type(expr).__name__} has no value of its own")


def _holes(expr: Expr, operands: list[Value]) -> Array:
    if isinstance(expr, ops.Unary | ops.Binary | ops.Cast | ops.Bitcast) and expr.dtype is not BOOL:
        return reduce(np.logical_or, [operand.undefined for operand in operands if operand.undefined is not None])
    holes = [operand.holes for operand in operands]
    match expr:
        case ops.Select():
            return np.asarray(holes[0] | np.where(operands[0].data, holes[1], holes[2]))
        case ops.Binary("and" | "or" as op) if expr.dtype is BOOL:
            decides = [~hole & (operand.data == (op == "or")) for operand, hole in zip(operands, holes, strict=True)]
            return np.asarray((holes[0] | holes[1]) & ~(decides[0] | decides[1]))
        case ops.Reduce(_, _, axis):
            return np.asarray(holes[0].any(axis))
        case ops.Scan(_, _, axis):
            return np.logical_or.accumulate(holes[0], axis)
        case ops.Dot():
            return np.asarray(holes[0].any(-1, keepdims=True) | holes[1].any(-2, keepdims=True))
        case ops.Broadcast() | ops.Reshape() | ops.Transpose() | ops.Take():
            holes[0] = _moved(expr, [holes[0], *(coord.data for coord in operands[1:])])
    return np.asarray(np.logical_or.reduce(np.broadcast_arrays(*holes)))


def static_value(expr: Expr, known: Mapping[Expr, Array] | None = None) -> Array | None:
    """Every element of an expression that is made of constants, iotas and `known` leaves, if all are defined."""
    values = {leaf: Value(data) for leaf, data in (known or {}).items()}
    nodes = list(walk.postorder([expr], values))
    if not all(node.operands or isinstance(node, ops.Const | ops.Iota) for node in nodes):
        return None
    if any(type(node).__module__ != ops.__name__ for node in nodes):
        return None
    for node in nodes:
        values[node] = apply(node, [values[operand] for operand in node.operands])
    return values[expr].data if values[expr].undefined is None else None
