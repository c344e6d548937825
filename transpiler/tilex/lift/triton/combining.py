"""Triton's reductions, scans, sorts and matrix products."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tilex.ir import build, ops, walk
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Binary, Carried, Const, Expr, For
from tilex.ir.types import BOOL, F16, F32, I8, I32, INDEX, U32
from tilex.lift.triton.arithmetic import convert, integer, tensor, tensor_binary, widened_bf16
from tilex.lift.triton.tiles import along, flip
from tilex.lift.triton.trace import LIBRARY, Trace, library
from tilex.lift.triton.values import Value, WrongTypeError

_MOST_UNROLLED_STAGES, _MOST_UNROLLED_STEPS = 3, 5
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


def _power_of_two(exponent: Expr) -> Expr:
    return build.cast(build.binary("shl", build.const(1, I32), build.cast(exponent, I32)), INDEX)


def _repeated(trace: Trace, count: Expr, tiles: Tiles, step: Callable[[Tiles, Expr], Tiles], most: int) -> Tiles:
    """The steps of a network. Past `most` they are a loop, since each one unrolled doubles the work of analysing it."""
    if (trips := build.int_of(count)) is not None and trips <= most:
        for k in range(trips):
            tiles = step(tiles, build.const(k))
        return tiles
    counter = build.var(INDEX, (), "step", trace.loc)
    running = [build.var(tile.dtype, tile.shape, tile.name, trace.loc) for tile in tiles]
    with trace.nested() as body:
        after = step(list(running), counter)
    carried = [Carried(var, a, b, build.var_like(var)) for var, a, b in zip(running, tiles, after, strict=True)]
    for item in carried:
        trace.guesses.flows[item.var] = trace.guesses.flows[item.result] = [item.init]
    trace.body.append(For(counter, build.ZERO, count, build.ONE, tuple(body), tuple(carried), loc=trace.loc))
    return [item.result for item in carried]


class _Combiner:
    """A user's combine function, traced once on scalars and then applied to whole tiles."""

    def __init__(self, trace: Trace, function: Value, input: Value) -> None:
        self._trace = trace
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

        def combine(tiles: Tiles, step: Expr) -> Tiles:
            distance = _power_of_two(step)
            before = build.maximum(build.sub(position, distance), 0)
            before = before if isinstance(distance, Const) else build.minimum(before, position)
            combined = self._apply([along(tile, axis, before) for tile in tiles], tiles)
            return [build.select(build.ge(position, distance), *pair) for pair in zip(combined, tiles, strict=True)]

        return _repeated(self._trace, build.const(shape[axis].bit_length() - 1), tiles, combine, _MOST_UNROLLED_STEPS)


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
    extent, test = tile.shape[axis], "ne" if trace.flag(descending) else "eq"

    def merge(tiles: Tiles, stage: Expr) -> Tiles:
        rising = build.compare(test, build.and_(position, _power_of_two(build.add(stage, 1))), 0)

        def exchange(tiles: Tiles, step: Expr) -> Tiles:
            own, distance = tiles[0], _power_of_two(build.sub(stage, step))
            partner = build.binary("xor", position, distance)
            other = along(own, axis, partner if isinstance(distance, Const) else build.mod(partner, extent))
            keeps_larger = build.binary("xor", rising, build.eq(build.and_(position, distance), 0))
            return [build.select(build.select(keeps_larger, build.gt(other, own), build.lt(other, own)), other, own)]

        return _repeated(trace, build.add(stage, 1), tiles, exchange, _MOST_UNROLLED_STAGES)

    return _repeated(trace, build.const(extent.bit_length() - 1), [tile], merge, _MOST_UNROLLED_STAGES)[0]


@library("tl.topk")
def _topk(trace: Trace, x: Value, k: Value, dim: Value = None, descending: Value = True) -> Expr:
    tile, [count] = _sort(trace, x, dim, descending), trace.shape(k)
    axis = trace.axis(-1 if dim is None else dim, len(tile.shape))
    if count > tile.shape[axis]:
        raise InputError(f"tl.topk cannot take {count} of {tile.shape[axis]} elements")
    return along(tile, axis, build.iota(count, axis, len(tile.shape)))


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
        wide, narrow = (left, right) if left.dtype is F32 or right.dtype is I8 else (right, left)
        raise WrongTypeError(f"tl.dot takes one type, not {left.dtype} and {right.dtype}", wide, narrow.dtype)
    if left.dtype.is_int and left.dtype.bits > 8:
        raise WrongTypeError(f"tl.dot takes integers of 8 bits, not {left.dtype}", left, I8)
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
