"""Triton's functions that make tiles, change their type or shape, or state facts about them."""

import math
from collections.abc import Callable
from dataclasses import replace

from tilex.ir import build, elements
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, F32, I32, U8, Shape
from tilex.lift.triton import arithmetic, float8
from tilex.lift.triton.arithmetic import convert, tensor
from tilex.lift.triton.guesses import TILE_SIDE
from tilex.lift.triton.memory import as_pointer, chosen
from tilex.lift.triton.trace import Trace, library
from tilex.lift.triton.values import (
    Either,
    External,
    Float8,
    Pointer,
    PointerType,
    Value,
    Weak,
    WrongTypeError,
    map_tensors,
    tensors_of,
)


def shape_of(value: Value) -> Shape:
    return (tensors_of(value)[0] if isinstance(value, Pointer | Either | Float8) else tensor(value)).shape


def rearranged(value: Value, function: Callable[[Expr], Expr]) -> Value:
    """Apply a shape op to a tensor of numbers or of pointers."""
    return map_tensors(value if isinstance(value, Pointer | Either | Float8) else tensor(value), function)


def along(value: Expr, axis: int, positions: Expr) -> Expr:
    """The elements at `positions` on one axis, and in place on the others."""
    coords = list(elements.iotas(value.shape))
    coords[axis] = positions
    shape = (*value.shape[:axis], positions.shape[axis] if positions.shape else 1, *value.shape[axis + 1 :])
    return build.broadcast(build.take(value, coords), shape)


@library("tl.program_id")
def _program_id(trace: Trace, axis: Value) -> Expr:
    return build.cast(build.block_index(trace.axis(axis, 3)), I32)


@library("tl.num_programs")
def _num_programs(trace: Trace, axis: Value) -> Expr:
    return build.cast(build.grid_size(trace.axis(axis, 3)), I32)


@library("tl.arange")
def _arange(trace: Trace, start: Value, end: Value) -> Expr:
    first, stop = trace.wholes((start, end), "the range of tl.arange", TILE_SIDE)
    return build.cast(build.add(first, build.iota(*trace.shape(stop - first))), I32)


@library("tl.full")
def _full(trace: Trace, shape: Value, value: Value, dtype: Value) -> Expr:
    return build.broadcast(build.reshape(convert(value, trace.dtype(dtype)), ()), trace.shape(shape))


@library("tl.zeros")
def _zeros(trace: Trace, shape: Value, dtype: Value) -> Expr:
    return _full(trace, shape, 0, dtype)


@library("tl.zeros_like")
def _zeros_like(trace: Trace, input: Value) -> Expr:
    return build.full(shape_of(input), 0, tensor(input).dtype)


@library("tl.cast", "tl.to")
def _cast(
    trace: Trace, input: Value, dtype: Value, fp_downcast_rounding: Value = None, bitcast: Value = False
) -> Value:
    if isinstance(dtype, PointerType):
        if isinstance(input, Either):
            return Either(input.condition, _cast(trace, input.first, dtype), _cast(trace, input.second, dtype))
        if isinstance(input, Expr) and not trace.guesses.pointer_in(input):
            raise UnsupportedError("an integer cast to a pointer", remedy="pass the buffer as an argument")
        return replace(as_pointer(trace, input), dtype=dtype.element)
    if fp_downcast_rounding not in (None, "rtne"):
        raise UnsupportedError("a cast that rounds towards zero", remedy="drop fp_downcast_rounding")
    if isinstance(dtype, External) and dtype in float8.FORMATS:
        return _as_float8(trace, input, dtype, trace.flag(bitcast))
    target = trace.dtype(dtype)
    if isinstance(input, Float8) and (trace.flag(bitcast) or target.is_float):
        input = input.bits if trace.flag(bitcast) else float8.decoded(input)
    value = tensor(input)
    if trace.flag(bitcast):
        if value.dtype.size != target.size and value in trace.guesses.loaded:
            trace.guesses.retype(value, target)
        return value if value.dtype is target else build.bitcast(value, target)
    if value.dtype.is_float and not target.is_float and value in trace.guesses.loaded:
        trace.guesses.retype(value, BOOL if target is BOOL else I32)
    return build.cast(value, target)


def _as_float8(trace: Trace, input: Value, kind: External, bitcast: bool) -> Float8:
    if isinstance(input, Float8) and input.kind == kind:
        return input
    value = tensor(input)
    if bitcast and value.dtype.size != 1:
        raise WrongTypeError(f"{value.dtype} has not the 8 bits of {kind.name}", value, U8)
    if not bitcast and not value.dtype.is_float:
        raise WrongTypeError(f"Triton converts only floats to {kind.name}, not {value.dtype}", value, F32)
    return (
        Float8(value if value.dtype is U8 else build.bitcast(value, U8), kind)
        if bitcast
        else float8.encoded(value, kind)
    )


@library("tl.to_tensor")
def _to_tensor(trace: Trace, x: Value) -> Expr:
    return tensor(x)


@library("tl.where")
def _where(trace: Trace, condition: Value, x: Value, y: Value) -> Value:
    if isinstance(x, Pointer | Either) or isinstance(y, Pointer | Either):
        return chosen(trace, convert(condition, BOOL), x, y)
    return arithmetic.where(condition, x, y)


@library("tl.reshape", "tl.view")
def _reshape(trace: Trace, input: Value, *dims: Value, shape: Value = None, can_reorder: Value = False) -> Value:
    return rearranged(input, lambda tile: build.reshape(tile, trace.shape(dims if shape is None else shape)))


@library("tl.ravel")
def _ravel(trace: Trace, x: Value, can_reorder: Value = False) -> Value:
    return _reshape(trace, x, math.prod(shape_of(x)))


@library("tl.item")
def _item(trace: Trace, input: Value) -> Value:
    return _reshape(trace, input)


@library("tl.expand_dims", "tl.unsqueeze")
def _expand_dims(trace: Trace, input: Value, axis: Value = None, dim: Value = None) -> Value:
    added = trace.wholes(dim if axis is None else axis, "an axis", 0)
    shape = list(shape_of(input))
    for position in sorted(trace.axis(item, len(shape) + len(added)) for item in added):
        shape.insert(position, 1)
    return _reshape(trace, input, *shape)


@library("tl.squeeze")
def _squeeze(trace: Trace, x: Value, dim: Value) -> Value:
    shape = list(shape_of(x))
    del shape[trace.axis(dim, len(shape))]
    return _reshape(trace, x, *shape)


@library("tl.broadcast_to")
def _broadcast_to(trace: Trace, input: Value, *dims: Value, shape: Value = None) -> Value:
    return rearranged(input, lambda tile: build.broadcast(tile, trace.shape(dims if shape is None else shape)))


@library("tl.broadcast")
def _broadcast(trace: Trace, input: Value, other: Value) -> tuple[Value, Value]:
    shape = build.common_shape(shape_of(input), shape_of(other))
    return _broadcast_to(trace, input, shape), _broadcast_to(trace, other, shape)


@library("tl.trans", "tl.permute")
def transposed(trace: Trace, input: Value, *order: Value, dims: Value = None) -> Value:
    rank = len(shape_of(input))
    axes = trace.wholes(order if dims is None else dims, "an axis") or (*range(rank - 2), rank - 1, rank - 2)
    return rearranged(input, lambda tile: build.transpose(tile, axes))


@library("tl.join")
def _join(trace: Trace, a: Value, b: Value) -> Expr:
    first, second = (build.expand_dims(item, len(item.shape)) for item in _broadcast(trace, tensor(a), tensor(b)))
    rank = len(first.shape)
    return build.select(build.eq(build.iota(2, rank - 1, rank), 0), first, second)


@library("tl.split")
def _split(trace: Trace, a: Value) -> tuple[Expr, ...]:
    pairs = tensor(a)
    if pairs.shape[-1:] != (2,):
        raise InputError(f"tl.split takes a last axis of 2, but the shape is {list(pairs.shape)}")
    return tuple(build.reshape(along(pairs, len(pairs.shape) - 1, build.const(k)), pairs.shape[:-1]) for k in (0, 1))


@library("tl.interleave")
def _interleave(trace: Trace, a: Value, b: Value) -> Expr:
    pairs = _join(trace, a, b)
    return build.reshape(pairs, (*pairs.shape[:-2], math.prod(pairs.shape[-2:])))


@library("tl.cat")
def _cat(trace: Trace, input: Value, other: Value, can_reorder: Value = False, dim: Value = 0) -> Expr:
    pairs = _join(trace, input, other)
    shape = list(pairs.shape[:-1])
    axis = trace.axis(dim, len(shape))
    shape[axis] *= 2
    return build.reshape(build.transpose(pairs, (*range(axis), len(shape), *range(axis, len(shape)))), tuple(shape))


@library("tl.flip")
def flip(trace: Trace, x: Value, dim: Value = None) -> Expr:
    tile = tensor(x)
    axis = trace.axis(-1 if dim is None else dim, len(tile.shape))
    return along(tile, axis, build.sub(tile.shape[axis] - 1, build.iota(tile.shape[axis], axis, len(tile.shape))))


@library("tl.gather")
def _gather(trace: Trace, src: Value, index: Value, axis: Value) -> Expr:
    tile, positions = tensor(src), arithmetic.index(index, "the index of tl.gather")
    if len(tile.shape) != len(positions.shape):
        raise InputError("the source and the index of tl.gather must have one rank")
    return along(tile, trace.axis(axis, len(tile.shape)), positions)


def _hinted(trace: Trace, input: Value, values: Value) -> list[tuple[Expr, int, int]]:
    """The integers or offsets that a hint is about, with each axis and the number given for it."""
    if arithmetic.is_scalar(input):
        return []
    if isinstance(input, Either):
        raise UnsupportedError("a hint about a pointer into one of several buffers", remedy="drop the hint")
    subject = input.offset if isinstance(input, Pointer) else arithmetic.index(input, "the subject of a hint")
    numbers = trace.wholes(values, "a hint", 16)
    if len(numbers) != max(len(subject.shape), 1) or min(numbers) < 1:
        raise InputError("a hint takes one positive number for each axis")
    return [(subject, axis, number) for axis, number in enumerate(numbers) if number > 1]


@library("tl.multiple_of")
def _multiple_of(trace: Trace, input: Value, values: Value) -> Value:
    """On a tile this speaks of the start of each contiguous run, of which the first element is one."""
    for subject, axis, number in _hinted(trace, input, values):
        divisor = number
        if isinstance(input, Pointer):
            divisor //= math.gcd(number, input.stored.size)
        first = elements.at(subject, [build.ZERO] * len(subject.shape))
        if len(subject.shape) <= 1 or axis == len(subject.shape) - 1:
            message = f"tl.multiple_of promises a multiple of {number}"
            trace.claim(build.eq(build.mod(first, divisor), 0), "align", message)
    return input


def _runs(trace: Trace, input: Value, values: Value, step: int, promise: str) -> Value:
    for subject, axis, number in _hinted(trace, input, values):
        if subject.shape:
            coords = list(elements.iotas(subject.shape))
            within = build.mod(coords[axis], number)
            coords[axis] = build.sub(coords[axis], within)
            expected = build.add(elements.at(subject, coords), build.mul(within, step))
            trace.claim(build.eq(subject, expected), "align", f"{promise} runs of {number}", "warning")
    return input


@library("tl.max_contiguous")
def _max_contiguous(trace: Trace, input: Value, values: Value) -> Value:
    step = input.dtype.size // input.stored.size if isinstance(input, Pointer) else 1
    return _runs(trace, input, values, step, "tl.max_contiguous promises consecutive")


@library("tl.max_constancy")
def _max_constancy(trace: Trace, input: Value, values: Value) -> Value:
    return input if tensor(input).dtype.is_float else _runs(trace, input, values, 0, "tl.max_constancy promises equal")


@library("tl.assume")
def _assume(trace: Trace, cond: Value) -> None:
    trace.claim(convert(cond, BOOL), "type", "tl.assume promises this")


@library("tl.device_assert")
def device_assert(trace: Trace, cond: Value, msg: Value = "", mask: Value = None) -> None:
    """Triton tests these only when debugging, so a kernel does not rely on them."""
    holds = build.implies(convert(True if mask is None else mask, BOOL), convert(cond, BOOL))
    trace.claim(holds, "type", "the source asserts this", "warning")


@library("tl.static_assert")
def static_assert(trace: Trace, cond: Value, msg: Value = "") -> None:
    cond = trace.refreshed(cond)
    if isinstance(cond, Weak | Expr):
        trace.claim(convert(cond, BOOL), "type", "tl.static_assert demands this")
    elif not cond:
        reason = f": {msg}" if msg and isinstance(msg, str) else ""
        raise InputError(f"a static assertion fails{reason}", remedy="give other constants in the launch file")


@library("tl.static_print")
def _static_print(trace: Trace, *values: Value, **options: Value) -> None:
    """Prints while Triton compiles, and is no part of the kernel."""


@library("tl.swizzle2d")
def _swizzle2d(trace: Trace, i: Value, j: Value, size_i: Value, size_j: Value, size_g: Value) -> tuple[Value, Value]:
    apply = arithmetic.binary
    position, group = apply("add", apply("mul", i, size_j), j), tensor(apply("mul", size_g, size_j))
    first = apply("mul", apply("floordiv", position, group), size_g)
    height, within = apply("min", apply("sub", size_i, first), size_g), apply("mod", position, group)
    return apply("add", first, apply("mod", within, height)), apply("floordiv", within, height)
