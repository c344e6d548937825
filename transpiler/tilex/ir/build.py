"""Constructors for expressions. They check types, align ranks and fold constants, and never change a result.

A Python number takes the dtype of the other operand, or `index` if both are numbers. A new expression takes the
location of its first operand that has one; `located` and `named` set their own.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial
from functools import reduce as fold
from typing import TypeVar

import numpy as np

from tilex.ir import arith, ops
from tilex.ir.errors import InputError, Loc
from tilex.ir.ops import Access, Binary, Broadcast, Cast, Compare, Const, Expr, Iota, Number, Reshape, Unary, Var
from tilex.ir.types import BOOL, F32, I32, INDEX, MAX_TILE_ELEMENTS, DType, Shape

Operand = Expr | Number
_E = TypeVar("_E", bound=Expr)
NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


class TypeMismatchError(InputError):
    """Operands do not suit their op."""


def _loc(*operands: Expr) -> Loc | None:
    for operand in operands:
        if operand.loc:
            return operand.loc
    return None


def located(value: _E, loc: Loc | None) -> _E:
    return value if loc is None or value.loc == loc else value.labelled(value.name, loc)


def named(value: _E, name: str) -> _E:
    """`value` under the source's name for it, unless it has one already."""
    return value if value.name or not name else value.labelled(name, value.loc)


def const(value: Number, dtype: DType = INDEX) -> Const:
    if dtype.is_float:
        return Const(float(arith.convert(np.asarray(float(value)), dtype)), dtype=dtype)
    if isinstance(value, float) and not value.is_integer():
        raise TypeMismatchError(f"{value} is not a value of type {dtype}")
    return _integer(bool(value) if dtype is BOOL else dtype.wrap(int(value)), dtype)


@lru_cache(maxsize=1 << 12)
def _integer(value: int, dtype: DType) -> Const:
    return Const(value, dtype=dtype)


TRUE, FALSE = const(True, BOOL), const(False, BOOL)
ZERO, ONE = const(0), const(1)


def as_expr(value: Operand, dtype: DType = INDEX) -> Expr:
    return value if isinstance(value, Expr) else const(value, dtype)


def constant_of(value: Expr) -> Number | None:
    """The number that every element is, if that is plain to see."""
    if isinstance(value, Broadcast):
        value = value.value
    return value.value if isinstance(value, Const) else None


def int_of(value: Expr) -> int | None:
    number = constant_of(value)
    return None if number is None or value.dtype.is_float else int(number)


def undef(dtype: DType) -> Expr:
    return ops.Undef(dtype=dtype)


def symbol(key: str, dtype: DType = INDEX) -> ops.Symbol:
    return ops.Symbol(key, dtype=INDEX if dtype.is_int else dtype)


def var(dtype: DType, shape: Shape = (), name: str = "", loc: Loc | None = None) -> Var:
    return Var(dtype=dtype, shape=shape, name=name, loc=loc)


def var_like(value: Expr, name: str = "") -> Var:
    return var(value.dtype, value.shape, name or value.name, value.loc)


def block_index(axis: int) -> Expr:
    return ops.BlockIndex(axis, dtype=INDEX)


def grid_size(axis: int) -> Expr:
    return ops.GridSize(axis, dtype=INDEX)


def iota(extent: int, axis: int = 0, rank: int = 1) -> Expr:
    shape = _checked(tuple(extent if k == axis else 1 for k in range(rank)))
    return broadcast(ZERO, shape) if extent == 1 else Iota(axis, dtype=INDEX, shape=shape)


def _checked(shape: Shape) -> Shape:
    if min(shape, default=1) < 1 or math.prod(shape) > MAX_TILE_ELEMENTS:
        raise InputError(f"a tile has 1 to {MAX_TILE_ELEMENTS:,} elements, but this one is {list(shape)}")
    return shape


def common_shape(*shapes: Shape) -> Shape:
    return _common_shape(shapes) if any(shapes) else ()


@lru_cache(maxsize=1 << 12)
def _common_shape(shapes: tuple[Shape, ...]) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) == 1:
        return distinct.pop()
    try:
        return _checked(np.broadcast_shapes(*distinct))
    except ValueError:
        raise TypeMismatchError(f"shapes {' and '.join(str(list(s)) for s in shapes if s)} do not broadcast") from None


def with_rank(value: Expr, rank: int) -> Expr:
    """A scalar as it is; a tile with leading axes of extent 1 added."""
    return reshape(value, (1,) * (rank - len(value.shape)) + value.shape) if value.shape else value


def _aligned(*operands: Expr) -> tuple[Shape, list[Expr]]:
    """The result's shape, and the operands at its rank with their broadcasts left to the caller."""
    for operand in operands:
        if operand.shape:
            break
    else:
        return (), list(operands)
    shape = common_shape(*(operand.shape for operand in operands))
    ranked = (with_rank(operand, len(shape)) for operand in operands)
    return shape, [operand.value if isinstance(operand, Broadcast) else operand for operand in ranked]


def _pair(left: Operand, right: Operand) -> tuple[Expr, Expr]:
    dtype = left.dtype if isinstance(left, Expr) else right.dtype if isinstance(right, Expr) else INDEX
    a, b = as_expr(left, dtype), as_expr(right, dtype)
    if a.dtype is not b.dtype:
        raise TypeMismatchError(f"operands have types {a.dtype} and {b.dtype}", _loc(a, b), "cast one of them")
    return a, b


def _array(value: Const) -> arith.Array:
    return np.asarray(value.value, arith.NUMPY_DTYPES[value.dtype])


def _from_array(value: arith.Array, dtype: DType) -> Const:
    return Const(arith.to_number(value, dtype), dtype=dtype)


def unary(op: str, value: Expr) -> Expr:
    dtype = value.dtype
    fits = dtype.is_float if op in ops.FLOAT_UNARY else not dtype.is_float if op in ops.INT_UNARY else op in ops.UNARY
    if not fits or (dtype is BOOL and op != "not"):
        raise TypeMismatchError(f"{op} does not take {dtype}", value.loc)
    match value:
        case Const(number) if op == "neg" and dtype is INDEX:  # which may pass 64 bits
            return const(-number)
        case Const():
            return _from_array(arith.unary(op, _array(value), dtype), dtype)
        case Broadcast(inner):
            return broadcast(unary(op, inner), value.shape)
        case Unary("not" | "neg" as undone, inner) if undone == op:
            return inner
        case Compare(test, a, b) if not a.dtype.is_float:
            return compare(NEGATED[test], a, b)
    return Unary(op, value, dtype=dtype, shape=value.shape, loc=value.loc)


def binary(op: str, left: Operand, right: Operand) -> Expr:
    shape, (a, b) = _aligned(*_pair(left, right))
    dtype = a.dtype
    if dtype is BOOL:
        fits = op in ("and", "or", "xor")
    else:
        fits = op in ops.BINARY and op not in (ops.INT_BINARY if dtype.is_float else ops.FLOAT_BINARY)
    if not fits:
        raise TypeMismatchError(f"{op} does not take {dtype}", _loc(a, b))
    result = _folded(op, a, b) or Binary(op, a, b, dtype=dtype, shape=common_shape(a.shape, b.shape), loc=_loc(a, b))
    return broadcast(result, shape)


@cache
def _neutral_and_absorbing(op: str, dtype: DType) -> tuple[Number, Number | None]:
    return const(arith.identity(op, dtype), dtype).value, {"mul": 0, "and": 0, "or": const(-1, dtype).value}.get(op)


def _folded(op: str, a: Expr, b: Expr) -> Expr | None:
    dtype = a.dtype
    x, y = constant_of(a), constant_of(b)
    if dtype.is_float:
        if isinstance(a, Const) and isinstance(b, Const):
            return _from_array(arith.binary(op, _array(a), _array(b), dtype), dtype)
        return a if y == 1 and op in ("mul", "div") else b if x == 1 and op == "mul" else None
    if y is not None and arith.undefined_where(op, y, dtype):
        return undef(dtype)
    if x is not None and y is not None:
        return const(arith.INT_OPS[op](int(x), int(y)), dtype)
    if (x is not None or y is not None) and op in ("add", "mul", "and", "or", "xor"):
        neutral, absorbing = _neutral_and_absorbing(op, dtype)
        for known, number, other in ((a, x, b), (b, y, a)):
            if number is not None and number in (neutral, absorbing):
                return other if number == neutral else known
    if (y == 0 and op in ("sub", "shl", "shr")) or (y == 1 and op in ("div", "floordiv", "cdiv")):
        return a
    if y == 1 and op in ("rem", "mod"):
        return const(0, dtype)
    return a if a == b and op in ("and", "or", "min", "max") else None


add, sub, mul, div, rem = (partial(binary, op) for op in ("add", "sub", "mul", "div", "rem"))
floordiv, mod, cdiv = (partial(binary, op) for op in ("floordiv", "mod", "cdiv"))
minimum, maximum, and_, or_ = (partial(binary, op) for op in ("min", "max", "and", "or"))
not_ = partial(unary, "not")


def total(terms: Iterable[Expr]) -> Expr:
    return fold(add, terms, as_expr(0))


def product(factors: Iterable[Expr]) -> Expr:
    return fold(mul, factors, as_expr(1))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return fold(and_, conditions, as_expr(TRUE))


def implies(premise: Expr, conclusion: Expr) -> Expr:
    return or_(not_(premise), conclusion)


def conjuncts(condition: Expr) -> list[Expr]:
    """The distinct conditions that `condition` is the `and` of, in order."""
    found: dict[Expr, None] = {}
    pending, seen = [condition], {as_expr(TRUE)}
    while pending:
        item = pending.pop()
        if item in seen:
            continue
        seen.add(item)
        if isinstance(item, Broadcast) or (isinstance(item, Binary) and item.op == "and"):
            pending += reversed(item.operands)
        else:
            found[item] = None
    return list(found)


def compare(op: str, left: Operand, right: Operand) -> Expr:
    shape, (a, b) = _aligned(*_pair(left, right))
    if isinstance(a, Const) and isinstance(b, Const):
        return full(shape, arith.COMPARISONS[op](a.value, b.value), BOOL)
    return broadcast(Compare(op, a, b, dtype=BOOL, shape=common_shape(a.shape, b.shape), loc=_loc(a, b)), shape)


lt, le, gt, ge, eq, ne = (partial(compare, op) for op in ("lt", "le", "gt", "ge", "eq", "ne"))


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    if condition.dtype is not BOOL:
        raise TypeMismatchError(f"a condition is bool, not {condition.dtype}", condition.loc)
    shape, (test, a, b) = _aligned(condition, *_pair(if_true, if_false))
    if isinstance(test, Const) or a == b:
        return broadcast(a if constant_of(test) else b, shape)
    if a.dtype is BOOL and (b == FALSE or a == TRUE):
        return broadcast(and_(test, a) if b == FALSE else or_(test, b), shape)
    inner = common_shape(test.shape, a.shape, b.shape)
    return broadcast(ops.Select(test, a, b, dtype=a.dtype, shape=inner, loc=_loc(a, b, test)), shape)


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if wide.is_float or narrow.is_float:
        return wide is F32 and narrow.is_float
    return wide is INDEX or (narrow is not INDEX and all(wide.wrap(limit) == limit for limit in narrow.limits))


def cast(value: Expr, dtype: DType) -> Expr:
    if value.dtype is dtype:
        return value
    match value:
        case Const(number) if not value.dtype.is_float:
            return const(number, dtype)
        case Const():
            return _from_array(arith.convert(_array(value), dtype), dtype)
        case ops.Undef():
            return undef(dtype)
        case Broadcast(inner):
            return broadcast(cast(inner, dtype), value.shape)
        case Cast(inner) if value.dtype is not BOOL and _holds(value.dtype, inner.dtype):
            return cast(inner, dtype)
    if dtype is BOOL:
        return ne(value, 0)
    return Cast(value, dtype=dtype, shape=value.shape, loc=value.loc)


def bitcast(value: Expr, dtype: DType) -> Expr:
    if value.dtype.size != dtype.size or {value.dtype, dtype} & {BOOL, INDEX}:
        raise TypeMismatchError(f"the bits of {value.dtype} cannot be read as {dtype}", value.loc)
    if value.dtype is dtype or (value.dtype.is_int and dtype.is_int):
        return cast(value, dtype)
    if isinstance(value, ops.Bitcast):
        return bitcast(value.value, dtype)
    if isinstance(value, Const):
        result = _from_array(_array(value).view(arith.NUMPY_DTYPES[dtype]), dtype)
        if not math.isnan(result.value):  # a constant does not keep a NaN's payload
            return result
    return ops.Bitcast(value, dtype=dtype, shape=value.shape, loc=value.loc)


def broadcast(value: Expr, shape: Shape) -> Expr:
    if value.shape == shape:
        return value
    if common_shape(value.shape, shape) != shape:
        raise TypeMismatchError(f"shape {list(value.shape)} does not broadcast to {list(shape)}", value.loc)
    inner = with_rank(value.value if isinstance(value, Broadcast) else value, len(shape))
    return inner if inner.shape == shape else Broadcast(inner, dtype=value.dtype, shape=_checked(shape), loc=value.loc)


def full(shape: Shape, value: Number, dtype: DType) -> Expr:
    return broadcast(const(value, dtype), shape)


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def reshape(value: Expr, shape: Shape) -> Expr:
    if value.shape == shape:
        return value
    if math.prod(value.shape) != math.prod(_checked(shape)):
        raise TypeMismatchError(f"shape {list(value.shape)} cannot be reshaped to {list(shape)}", value.loc)
    if not value.shape:
        return broadcast(value, shape)
    match value:
        case Reshape(inner):
            return reshape(inner, shape)
        case Broadcast(inner) if not inner.shape:
            return broadcast(inner, shape)
        case Iota() if len(squeezed(shape)) == 1:
            return iota(max(shape), shape.index(max(shape)), len(shape))
    return Reshape(value, dtype=value.dtype, shape=shape, loc=value.loc)


def expand_dims(value: Expr, axis: int) -> Expr:
    return reshape(value, (*value.shape[:axis], 1, *value.shape[axis:]))


def transpose(value: Expr, order: tuple[int, ...]) -> Expr:
    if sorted(order) != list(range(len(value.shape))):
        raise TypeMismatchError(f"{list(order)} is no order of the axes of shape {list(value.shape)}", value.loc)
    shape = tuple(value.shape[axis] for axis in order)
    moved = [axis for axis in order if value.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(value, shape)
    if isinstance(value, ops.Transpose):
        return transpose(value.value, tuple(value.order[axis] for axis in order))
    return ops.Transpose(value, order, dtype=value.dtype, shape=shape, loc=value.loc)


def take(value: Expr, coords: Sequence[Expr]) -> Expr:
    """`value[coords]`, as a reshape or transpose where the coordinates say no more than that."""
    if len(coords) != len(value.shape) or any(coord.dtype is not INDEX for coord in coords):
        raise TypeMismatchError(f"a tile of shape {list(value.shape)} takes one index an axis", value.loc)
    shape, inner = _aligned(*coords)
    moving = [(coord, n) for coord, n in zip(inner, value.shape, strict=True) if (n, coord) != (1, ZERO)]
    axes = [coord.axis for coord, n in moving if isinstance(coord, Iota) and coord.shape[coord.axis] == n]
    if len(set(axes)) == len(moving):
        ordered = transpose(reshape(value, squeezed(value.shape)), tuple(axes.index(axis) for axis in sorted(axes)))
        return broadcast(reshape(ordered, common_shape(*(coord.shape for coord in inner))), shape)
    taken = common_shape(*(coord.shape for coord in inner))
    return broadcast(ops.Take(value, tuple(inner), dtype=value.dtype, shape=taken, loc=value.loc), shape)


def _check_combining(op: str, known: frozenset[str], value: Expr, axis: int) -> None:
    if not 0 <= axis < len(value.shape):
        raise TypeMismatchError(f"shape {list(value.shape)} has no axis {axis}", value.loc)
    bitwise = op in ("and", "or", "xor")
    if op not in known or (value.dtype.is_float and bitwise) or (value.dtype is BOOL and not bitwise):
        raise TypeMismatchError(f"{op} does not combine {value.dtype}", value.loc)


def reduce(op: str, value: Expr, axis: int) -> Expr:
    _check_combining(op, ops.REDUCE, value, axis)
    shape = value.shape[:axis] + value.shape[axis + 1 :]
    if op in ops.ASSOCIATIVE and value.shape[axis] == 1:
        return reshape(value, shape)
    return ops.Reduce(
        op, value, axis, dtype=value.dtype if op in ops.ASSOCIATIVE else INDEX, shape=shape, loc=value.loc
    )


def reduce_all(op: str, value: Expr) -> Expr:
    while value.shape:
        value = reduce(op, value, len(value.shape) - 1)
    return value


def scan(op: str, value: Expr, axis: int) -> Expr:
    _check_combining(op, ops.ASSOCIATIVE, value, axis)
    return ops.Scan(op, value, axis, dtype=value.dtype, shape=value.shape, loc=value.loc)


def dot(left: Expr, right: Expr, tf32: bool = False) -> Expr:
    """A matrix product, summed in f32 or i32."""
    a, b = _pair(left, right)
    if len(a.shape) < 2 or a.shape[:-2] != b.shape[:-2] or a.shape[-1:] != b.shape[-2:-1] or a.dtype in (BOOL, INDEX):
        raise TypeMismatchError(f"{a.dtype} tiles {list(a.shape)} and {list(b.shape)} have no product", _loc(a, b))
    shape = _checked(a.shape[:-1] + b.shape[-1:])
    return ops.Dot(a, b, tf32 and a.dtype is F32, dtype=F32 if a.dtype.is_float else I32, shape=shape, loc=_loc(a, b))


def access(
    buffer: str, dtype: DType, index: Sequence[Expr], mask: Expr = TRUE, *, flat: bool = False, shape: Shape = ()
) -> Access:
    """An access of the shape that its indices, its mask and `shape` broadcast to."""
    if mask.dtype is not BOOL or not all(item.dtype.is_int for item in index):
        raise TypeMismatchError(f"an access to {buffer} takes integer indices and a bool mask", _loc(*index, mask))
    shape = common_shape(shape, mask.shape, *(item.shape for item in index))
    *indices, mask = (spread(item, shape) for item in (*(cast(item, INDEX) for item in index), mask))
    return Access(buffer, dtype, shape, tuple(indices), mask, flat)


def spread(value: Expr, shape: Shape) -> Expr:
    """`value` as an operand of a statement that moves a tile of `shape`: a scalar or of that rank."""
    value = broadcast(value, shape)
    return value.value if isinstance(value, Broadcast) else value


def rebuild(expr: Expr, operands: Sequence[Expr]) -> Expr:
    """The same op over other operands, keeping its name and location."""
    if len(operands) == len(expr.operands) and all(map(operator.is_, operands, expr.operands)):
        return expr
    return inherit(_applied(expr, operands), expr)


def inherit(new: Expr, old: Expr) -> Expr:
    """`new`, which replaces `old`, under its name and location."""
    if not new.operands or (new.name == (old.name or new.name) and new.loc is (old.loc or new.loc)):
        return new
    return new.labelled(old.name or new.name, old.loc or new.loc)


def _applied(expr: Expr, operands: Sequence[Expr]) -> Expr:
    first = operands[0]
    match expr:
        case Unary(op):
            return unary(op, first)
        case Binary(op):
            return binary(op, *operands)
        case Compare(op):
            return compare(op, *operands)
        case ops.Select():
            return select(*operands)
        case Cast():
            return cast(first, expr.dtype)
        case ops.Bitcast():
            return bitcast(first, expr.dtype)
        case Broadcast():
            return broadcast(first, expr.shape)
        case Reshape():
            return reshape(first, expr.shape)
        case ops.Transpose(_, order):
            return transpose(first, order)
        case ops.Take():
            return take(first, operands[1:])
        case ops.Reduce(op, _, axis):
            return reduce(op, first, axis)
        case ops.Scan(op, _, axis):
            return scan(op, first, axis)
        case ops.Dot(_, _, tf32):
            return dot(first, operands[1], tf32)
    return expr.with_operands(tuple(operands))
