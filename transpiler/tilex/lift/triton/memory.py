"""Triton's functions on memory: loads, stores, atomics, block pointers and tensor descriptors."""

import math
from dataclasses import replace
from functools import partial

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Access, Atomic, Barrier, Expr, Load, Store
from tilex.ir.types import BOOL, F32, I8, I32, INDEX, Shape
from tilex.lift.triton import arithmetic, float8
from tilex.lift.triton.arithmetic import convert, index, tensor
from tilex.lift.triton.trace import LIBRARY, Trace, library
from tilex.lift.triton.values import Either, Float8, Pointer, Value, Window, WrongTypeError, describe


def as_pointer(trace: Trace, value: Value) -> Pointer:
    if isinstance(value, Pointer):
        return value
    if isinstance(value, Either):
        raise UnsupportedError(f"this use of {describe(value)}", remedy="use one pointer under each branch")
    if isinstance(value, Expr) and (name := trace.guesses.pointer_in(value)):
        dtype = trace.guesses.pointers[name]
        return Pointer(name, dtype, dtype, build.cast(value, INDEX))
    remedy = "declare the argument under buffers in the launch file, and not under scalars or absent"
    raise InputError(f"{describe(value)} is used as a pointer", remedy=remedy)


def chosen(trace: Trace, condition: Expr, x: Value, y: Value) -> Pointer | Either:
    """A choice between two values of which one is known to be a pointer. Buffers whose types are guesses get one."""
    first, second = (item if isinstance(item, Either) else as_pointer(trace, item) for item in (x, y))
    for this, other in ((first, second), (second, first)):
        if isinstance(this, Pointer) and other.dtype is not F32:
            trace.guesses.settle(this.buffer, other.dtype)
    return arithmetic.either(condition, first, second)


def _masks(choice: Either, mask: Value) -> tuple[Expr, Expr]:
    """Where an access reaches the first pointer, and where the second."""
    return build.and_(_mask(mask), choice.condition), build.and_(_mask(mask), build.not_(choice.condition))


def _mask(mask: Value) -> Expr:
    condition = build.TRUE if mask is None else tensor(mask)
    if condition.dtype is not BOOL:
        raise WrongTypeError(f"a mask must be boolean, but is {condition.dtype}", condition, BOOL)
    return condition


def _access(pointer: Pointer, mask: Value, shape: Shape = ()) -> Access:
    return build.access(pointer.buffer, pointer.dtype, [pointer.offset], _mask(mask), flat=True, shape=shape)


def _addresses(trace: Trace, window: Window, checked: Value) -> tuple[Pointer, Expr]:
    """The pointers of a window's block, and which are inside the tensor on the `checked` axes."""
    if window.offsets is None:
        raise InputError("a tensor descriptor is used as a pointer", remedy="call its load or store method")
    rank = len(window.block)
    axes = [trace.axis(axis, rank) for axis in trace.wholes(() if checked is None else checked, "boundary_check")]
    pointer, mask = window.base, build.as_expr(build.TRUE)
    for axis, extent in enumerate(window.block):
        position = build.add(window.offsets[axis], build.iota(extent, axis, rank))
        pointer = arithmetic.binary("add", pointer, build.mul(position, window.strides[axis]))
        if axis in axes:
            mask = build.all_of([mask, build.ge(position, 0), build.lt(position, window.sizes[axis])])
    return pointer, mask


@library("tl.load")
def load(
    trace: Trace,
    pointer: Value,
    mask: Value = None,
    other: Value = None,
    boundary_check: Value = (),
    padding_option: Value = "",
    cache_modifier: Value = "",
    eviction_policy: Value = "",
    volatile: Value = False,
) -> Expr:
    if trace.flag(volatile):
        raise UnsupportedError("a volatile load", remedy="split the kernel where programs wait for each other")
    if isinstance(pointer, Window):
        if mask is not None or other is not None or padding_option not in ("", "zero", "nan", None):
            raise InputError('a load through a block pointer takes boundary_check, and pads with "zero" or "nan"')
        pointer, mask = _addresses(trace, pointer, boundary_check)
        other = {"zero": 0, "nan": math.nan}.get(padding_option)
    if isinstance(pointer, Either):
        here, there = _masks(pointer, mask)
        first, second = load(trace, pointer.first, here, other), load(trace, pointer.second, there, other)
        return build.select(pointer.condition, first, second)
    source = as_pointer(trace, pointer)
    if other is None:
        fill = build.undef(source.dtype)
    else:
        fill = build.cast(convert(other, I8 if source.dtype is BOOL else source.dtype), source.dtype)
    access = _access(source, mask, fill.shape)
    result = build.var(source.dtype, access.shape, loc=trace.loc)
    trace.guesses.loaded[result] = source.buffer
    trace.body.append(Load(result, access, build.spread(fill, access.shape), loc=trace.loc))
    return result


def _written(trace: Trace, pointer: Value, value: Value, mask: Value) -> tuple[Access, Expr]:
    """Where a store or atomic writes, and the value after Triton's implicit cast."""
    target = as_pointer(trace, pointer)
    data = float8.decoded(value) if isinstance(value, Float8) and target.dtype.is_float else tensor(value)
    unread = target.buffer not in trace.guesses.loaded.values()
    if unread and data.dtype is not F32 and build.constant_of(data) is None and not trace.guesses.changed:
        trace.guesses.settle(target.buffer, data.dtype)
    if target.dtype is BOOL and data.dtype is not BOOL:
        data = build.cast(data, I8)
    access = _access(target, mask, data.shape)
    return access, build.spread(build.cast(data, target.dtype), access.shape)


@library("tl.store")
def store(
    trace: Trace,
    pointer: Value,
    value: Value,
    mask: Value = None,
    boundary_check: Value = (),
    cache_modifier: Value = "",
    eviction_policy: Value = "",
) -> None:
    if isinstance(pointer, Window):
        if mask is not None:
            raise InputError("a store through a block pointer takes boundary_check, not a mask")
        pointer, mask = _addresses(trace, pointer, boundary_check)
    if isinstance(pointer, Either):
        for side, where in zip((pointer.first, pointer.second), _masks(pointer, mask), strict=True):
            store(trace, side, value, where)
    else:
        trace.body.append(Store(*_written(trace, pointer, value, mask), loc=trace.loc))


def _atomic(
    op: str, trace: Trace, pointer: Value, val: Value, mask: Value = None, sem: Value = None, scope: Value = None
) -> Expr:
    access, value = _written(trace, pointer, val, mask)
    if access.dtype.is_float and op in ("and", "or", "xor"):
        trace.guesses.settle(access.buffer, I32)
        raise InputError(f"atomic_{op} takes integers, but {access.buffer} holds {access.dtype}")
    result = build.var(access.dtype, access.shape, loc=trace.loc)
    trace.guesses.loaded[result] = access.buffer
    trace.body.append(Atomic(op, result, access, value, loc=trace.loc))
    return result


@library("tl.atomic_cas")
def _swap(trace: Trace, pointer: Value, cmp: Value, val: Value, sem: Value = None, scope: Value = None) -> Expr:
    target = as_pointer(trace, pointer)
    if not tensor(val).dtype.is_float:
        trace.guesses.settle(target.buffer, tensor(val).dtype)
    access, value = _written(trace, target, val, None)
    expected = build.spread(convert(cmp, access.dtype), access.shape)
    result = build.var(access.dtype, access.shape, loc=trace.loc)
    trace.body.append(Atomic("exchange", result, access, value, expected=expected, loc=trace.loc))
    return result


@library("tl.debug_barrier")
def _barrier(trace: Trace) -> None:
    trace.body.append(Barrier(build.TRUE, build.FALSE, loc=trace.loc))


@library("tl.extra.cuda.gdc_wait", "tl.extra.cuda.gdc_launch_dependents")
def _overlap_launches(trace: Trace) -> None:
    """These order a launch against the ones that it overlaps. A kernel that tilex writes overlaps none."""


def _per_axis(values: Value, rank: int, role: str) -> tuple[Expr, ...]:
    items = tuple(index(item, role) for item in (values if isinstance(values, tuple) else (values,)))
    if len(items) != rank or any(item.shape for item in items):
        raise InputError(f"{role} must be {rank} scalars, one for each axis of the block")
    return items


@library("tl.make_tensor_descriptor", "tl._experimental_make_tensor_descriptor")
def _descriptor(
    trace: Trace, base: Value, shape: Value, strides: Value, block_shape: Value, padding_option: Value = "zero"
) -> Window:
    block, pointer = trace.shape(block_shape), as_pointer(trace, base)
    sizes, steps = _per_axis(shape, len(block), "the shape"), _per_axis(strides, len(block), "the strides")
    return Window(pointer, sizes, steps, block, None, padding_option)


@library("tl.make_block_ptr")
def _block_pointer(
    trace: Trace, base: Value, shape: Value, strides: Value, offsets: Value, block_shape: Value, order: Value
) -> Window:
    window = _descriptor(trace, base, shape, strides, block_shape)
    return replace(window, offsets=_per_axis(offsets, len(window.block), "the offsets"))


@library("tl.advance")
def _advance(trace: Trace, base: Value, offsets: Value) -> Window:
    if not isinstance(base, Window) or base.offsets is None:
        raise InputError(f"tl.advance takes a block pointer, not {describe(base)}")
    steps = _per_axis(offsets, len(base.block), "the offsets")
    return replace(base, offsets=tuple(build.add(a, b) for a, b in zip(base.offsets, steps, strict=True)))


def _descriptor_block(trace: Trace, desc: Value, offsets: Value) -> tuple[Pointer, Expr]:
    if not isinstance(desc, Window) or desc.offsets is not None:
        remedy = "give its tensor under buffers, and its block shape under descriptors, in the launch file"
        raise UnsupportedError("a tensor descriptor that the host made", remedy=remedy)
    placed = replace(desc, offsets=_per_axis(offsets, len(desc.block), "the offsets"))
    return _addresses(trace, placed, tuple(range(len(desc.block))))


@library("descriptor.load", "tl.load_tensor_descriptor")
def _descriptor_load(trace: Trace, desc: Value, offsets: Value, latency: Value = None) -> Expr:
    return load(trace, *_descriptor_block(trace, desc, offsets), math.nan if desc.padding == "nan" else 0)


@library("descriptor.store", "tl.store_tensor_descriptor")
def _descriptor_store(trace: Trace, desc: Value, offsets: Value, value: Value) -> None:
    pointer, mask = _descriptor_block(trace, desc, offsets)
    store(trace, pointer, value, mask)


def _descriptor_atomic(op: str, trace: Trace, desc: Value, offsets: Value, value: Value) -> None:
    pointer, mask = _descriptor_block(trace, desc, offsets)
    _atomic(op, trace, pointer, value, mask)


LIBRARY["tl.atomic_xchg"] = partial(_atomic, "exchange")
for _op in ("add", "min", "max", "and", "or", "xor"):
    LIBRARY[f"tl.atomic_{_op}"] = partial(_atomic, _op)
    LIBRARY[f"descriptor.atomic_{_op}"] = partial(_descriptor_atomic, _op)
