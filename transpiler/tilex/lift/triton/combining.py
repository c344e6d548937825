"""Triton's reductions, scans, sorts and matrix products."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tilex.ir import build, ops, walk
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Binary, Expr
from tilex.ir.types import BOOL, F16, F32, I32, U32
from tilex.lift.triton.arithmetic import convert, integer, tensor, tensor_binary, widened_bf16
from tilex.lift.triton.tiles import along, flip
from tilex.lift.triton.trace import LIBRARY, Trace, library
from tilex.lift.triton.values import Value, WrongTypeError

Tiles = Sequence[Expr]


def _reduced(
    trace: Trace, tiles: Tiles, axis: Value, keep_dims: Value, reducer: Callable[[Tiles, int], Tiles]
) -> Tiles:
    """Apply `reducer` on one axis, or on all if `axis` is None."""
    shape = tiles[0].shape
    if axis is None:
        results = reducer([build.reshape(tile, (math.prod(shape),)) for tile in tiles], 0)
        kept = (1,) * len(shape)
    else:
        k = trace.axis(axis, len(shape))
        results, kept = reducer(tiles, k), (*shape[:k], 1, *shape[k + 1 :])
    return [build.reshape(result, kept) for result in results] if trace.flag(keep_dims) else results


def _reduce(trace: Trace, op: str, tile: Expr, axis: Value, keep_dims: Value) -> Expr:
    if axis is None and op in ops.ASSOCIATIVE:
        return build.reshape(build.reduce_all(op, tile), (1,) * len(tile.shape) if trace.flag(keep_dims) else ())
    return _reduced(trace, [tile], axis, keep_dims, lambda tiles, k: [build.reduce(op, tiles[0], k)])[0]


def _summand(trace: Trace, tile: Expr, dtype: Value) -> Expr:
    if dtype is not None:
        return build.cast(tile, trace.dtype(dtype))
    if tile.dtype.is_float or tile.dtype.bits >= 32:
        return tile
    return build.cast(tile, I32 if tile.dtype.is_signed else U32)


@library("tl.sum")
def _sum(trace: Trace, input: Value, axis: Value = None, keep_dims: Value = False, dtype: Value = None) -> Expr:
    return _reduce(trace, "add", _summand(trace, tensor(input), dtype), axis, keep_dims)


def _bitwise(op: str, trace: Trace, input: Value, axis: Value = None, keep_dims: Value = False) -> Expr:
    return _reduce(trace, op, integer(input, "the operand of a bitwise reduction"), axis, keep_dims)


def _extreme(
    op: str,
    trace: Trace,
    input: Value,
    axis: Value = None,
    return_indices: Value = False,
    return_indices_tie_break_left: Value = True,
    keep_dims: Value = False,
) -> Value:
    tile = widened_bf16(tensor(input))
    wide = tile if tile.dtype.bits >= 32 else build.cast(tile, F32 if tile.dtype.is_float else I32)
    value = _reduce(trace, op, wide, axis, keep_dims)
    if not trace.flag(return_indices):
        return value
    return build.cast(value, tile.dtype), build.cast(_reduce(trace, f"arg{op}", wide, axis, keep_dims), I32)


def _position(
    op: str, trace: Trace, input: Value, axis: Value, tie_break_left: Value = True, keep_dims: Value = False
) -> Value:
    return _extreme(op, trace, input, axis, True, tie_break_left, keep_dims)[1]


def _scanned(trace: Trace, tiles: Tiles, axis: Value, reverse: Value, scanner: Callable[[Tiles, int], Tiles]) -> Tiles:
    k = trace.axis(axis, len(tiles[0].shape))
    if not trace.flag(reverse):
        return scanner(tiles, k)
    return [flip(trace, result, k) for result in scanner([flip(trace, tile, k) for tile in tiles], k)]


@library("tl.cumsum")
def _cumsum(trace: Trace, input: Value, axis: Value = 0, reverse: Value = False, dtype: Value = None) -> Expr:
    tile = _summand(trace, widened_bf16(tensor(input)), dtype)
    return _scanned(trace, [tile], axis, reverse, lambda tiles, k: [build.scan("add", tiles[0], k)])[0]


@library("tl.cumprod")
def _cumprod(trace: Trace, input: Value, axis: Value = 0, reverse: Value = False) -> Expr:
    tile = widened_bf16(tensor(input))
    op = "and" if tile.dtype is BOOL else "mul"
    return _scanned(trace, [tile], axis, reverse, lambda tiles, k: [build.scan(op, tiles[0], k)])[0]


class _Combiner:
    """A user's combine function, traced once on scalars and then applied to whole tiles."""

    def __init__(self, trace: Trace, function: Value, input: Value) -> None:
        self.tiles = [tensor(item) for item in (input if isinstance(input, tuple) else (input,))]
        if len({tile.shape for tile in self.tiles}) != 1:
            raise InputError("the tiles that a function combines must have one shape")
        self._operands = [build.var(tile.dtype) for tile in self.tiles * 2]
        with trace.nested() as body:
            returned = trace.call(function, list(self._operands), {})
        if body:
            raise UnsupportedError("a combine function with a loop or a memory access")
        self._results = [tensor(item) for item in (returned if isinstance(returned, tuple) else (returned,))]
        if [(item.dtype, item.shape) for item in self._results] != [(tile.dtype, ()) for tile in self.tiles]:
            raise InputError("a combine function must return scalars of the types that it takes")

    def plain_ops(self) -> list[str] | None:
        """The IR's op for each tile, if the function is no more than that."""
        found = [
            result.op
            for k, result in enumerate(self._results)
            if isinstance(result, Binary)
            and result.op in ops.ASSOCIATIVE
            and set(result.operands) == set(self._operands[k :: len(self.tiles)])
        ]
        return found if len(found) == len(self.tiles) else None

    def _apply(self, earlier: Tiles, later: Tiles) -> Tiles:
        rewrite = walk.Rewriter(replacements=dict(zip(self._operands, [*earlier, *later], strict=True)))
        return [build.broadcast(rewrite(result), later[0].shape) for result in self._results]

    def reduce(self, tiles: Tiles, axis: int) -> Tiles:
        if plain := self.plain_ops():
            return [build.reduce(op, tile, axis) for op, tile in zip(plain, tiles, strict=True)]
        shape = tiles[0].shape
        while (extent := tiles[0].shape[axis]) > 1:
            even = build.mul(build.iota(extent // 2, axis, len(shape)), 2)
            halves = ([along(tile, axis, build.add(even, k)) for tile in tiles] for k in (0, 1))
            tiles = self._apply(*halves)
        return [build.reshape(tile, shape[:axis] + shape[axis + 1 :]) for tile in tiles]

    def scan(self, tiles: Tiles, axis: int) -> Tiles:
        if plain := self.plain_ops():
            return [build.scan(op, tile, axis) for op, tile in zip(plain, tiles, strict=True)]
        shape = tiles[0].shape
        position = build.iota(shape[axis], axis, len(shape))
        for step in range(shape[axis].bit_length() - 1):
            before = build.maximum(build.sub(position, 1 << step), 0)
            combined = self._apply([along(tile, axis, before) for tile in tiles], tiles)
            tiles = [build.select(build.ge(position, 1 << step), *pair) for pair in zip(combined, tiles, strict=True)]
        return tiles


@library("tl.reduce")
def _custom_reduce(trace: Trace, input: Value, axis: Value, combine_fn: Value, keep_dims: Value = False) -> Value:
    combiner = _Combiner(trace, combine_fn, input)
    results = _reduced(trace, combiner.tiles, axis, keep_dims, combiner.reduce)
    return tuple(results) if isinstance(input, tuple) else results[0]


@library("tl.associative_scan")
def _custom_scan(trace: Trace, input: Value, axis: Value, combine_fn: Value, reverse: Value = False) -> Value:
    combiner = _Combiner(trace, combine_fn, input)
    results = _scanned(trace, combiner.tiles, axis, reverse, combiner.scan)
    return tuple(results) if isinstance(input, tuple) else results[0]


@library("tl.softmax")
def _normalised_exp(
    trace: Trace, x: Value, dim: Value = None, keep_dims: Value = False, ieee_rounding: Value = False
) -> Expr:
    axis = 0 if dim is None else dim
    powers = build.unary("exp", tensor_binary("sub", x, _extreme("max", trace, x, axis, keep_dims=keep_dims)))
    return build.div(powers, _sum(trace, powers, axis, keep_dims))


@library("tl.sort")
def _sort(trace: Trace, x: Value, dim: Value = None, descending: Value = False) -> Expr:
    """A bitonic network."""
    tile = tensor(x)
    axis = trace.axis(-1 if dim is None else dim, len(tile.shape))
    position = build.iota(tile.shape[axis], axis, len(tile.shape))
    for stage in range(1, tile.shape[axis].bit_length()):
        rising = build.compare("ne" if trace.flag(descending) else "eq", build.and_(position, 1 << stage), 0)
        for step in reversed(range(stage)):
            other = along(tile, axis, build.binary("xor", position, 1 << step))
            keeps_larger = build.binary("xor", rising, build.eq(build.and_(position, 1 << step), 0))
            tile = build.select(build.select(keeps_larger, build.gt(other, tile), build.lt(other, tile)), other, tile)
    return tile


@library("tl.histogram")
def _histogram(trace: Trace, input: Value, num_bins: Value, mask: Value = None) -> Expr:
    values = integer(input, "the operand of tl.histogram")
    counted = build.broadcast(convert(True if mask is None else mask, BOOL), values.shape)
    column = (math.prod(values.shape), 1)
    bins = build.cast(build.iota(trace.shape(num_bins)[0], 1, 2), I32)
    hits = build.and_(tensor_binary("eq", build.reshape(values, column), bins), build.reshape(counted, column))
    return build.reduce("add", build.cast(hits, I32), 0)


@library("tl.dot")
def _dot(
    trace: Trace,
    input: Value,
    other: Value,
    acc: Value = None,
    input_precision: Value = None,
    allow_tf32: Value = None,
    max_num_imprecise_acc: Value = None,
    out_dtype: Value = None,
) -> Expr:
    left, right = tensor(input), tensor(other)
    if left.dtype is not right.dtype:
        wide, narrow = (left, right) if left.dtype is F32 else (right, left)
        raise WrongTypeError(f"tl.dot takes one type, not {left.dtype} and {right.dtype}", wide, narrow.dtype)
    precision = trace.constant(input_precision, "input_precision", "ieee")
    tf32 = precision in ("tf32", "TF32") if precision is not None else allow_tf32 is None or trace.flag(allow_tf32)
    product = build.dot(left, right, tf32)
    if acc is not None:
        total = tensor(acc)
        if total.shape != product.shape or total.dtype not in (product.dtype, F16 if left.dtype is F16 else None):
            raise InputError(f"the accumulator of this tl.dot must be {product.dtype}{list(product.shape)}")
        return build.cast(build.add(build.cast(total, product.dtype), build.located(product, trace.loc)), total.dtype)
    return (
        build.cast(product, F16)
        if left.dtype is F16 and out_dtype is not None and trace.dtype(out_dtype) is F16
        else product
    )


for _op in ("min", "max"):
    LIBRARY[f"tl.{_op}"], LIBRARY[f"tl.arg{_op}"] = partial(_extreme, _op), partial(_position, _op)
LIBRARY["tl.xor_sum"], LIBRARY["tl.reduce_or"] = partial(_bitwise, "xor"), partial(_bitwise, "or")
