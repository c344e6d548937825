"""`LayoutTensor`, `TileTensor` and the tensors of custom operations: a pointer with a layout."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.poly import Poly
from tilex.ir.types import DType
from tilex.lift.mojo import numbers, storage
from tilex.lift.mojo.context import Context, RetryError
from tilex.lift.mojo.library import Call, attribute, function, generic, method
from tilex.lift.mojo.std.core import is_open, stated
from tilex.lift.mojo.std.layouts import axis_of, coordinates, indices, layout_of, sizes
from tilex.lift.mojo.std.pointers import address, allocate, allocate_array, claim_aligned, space_named
from tilex.lift.mojo.std.vectors import width_of
from tilex.lift.mojo.values import (
    UNKNOWN,
    Address,
    Layout,
    Name,
    Place,
    SimdType,
    Tensor,
    TensorType,
    Type,
    Vector,
    as_int,
    dtype_of,
    integer,
    misfit,
    scalar,
)
from tilex.lift.threads.pointers import Pointer, as_poly
from tilex.lift.threads.values import truth

OLD, NEW, MANAGED = "LayoutTensor", "TileTensor", "ManagedTensorSlice"


def _tensor_type(
    kind: str, dtype: object, layout: object, _: object, space: object, element: object, *rest: object
) -> Type:
    known = None if is_open(layout) else layout_of(layout)
    width = 1 if is_open(element) else element.size if isinstance(element, Layout) else width_of(element)
    dtype = None if is_open(dtype) else dtype_of(dtype)
    return TensorType(kind, dtype, len(known.shape) if known else None, tuple(range(width)), known, space_named(space))


_TENSOR_PARAMETERS = "dtype? layout|LayoutType? origin? address_space? element_layout|element_size? masked? alignment?"
generic(OLD, _TENSOR_PARAMETERS)(partial(_tensor_type, OLD))
generic(NEW, _TENSOR_PARAMETERS)(partial(_tensor_type, NEW))


@generic("InputTensor OutputTensor MutableInputTensor ManagedTensorSlice", "dtype|type? rank? static_spec? io_spec?")
def _managed_type(dtype: object, rank: object, *_: object) -> Type:
    axes = None if is_open(rank) else integer(rank, "a rank", least=1)
    return TensorType(MANAGED, None if is_open(dtype) else dtype_of(dtype), axes)


@generic("NDBuffer", "dtype|type? rank? origin? shape?")
def _buffer_type(dtype: object, rank: object, _: object, shape: object) -> Type:
    if is_open(shape):
        return _managed_type(dtype, rank)
    return _tensor_type(MANAGED, dtype, Layout.dense(indices([shape])), None, None, None)


def tensor_of(value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise misfit(value, "a tensor")
    return value


def require_rank(c: Context, tensor: Tensor, rank: int) -> None:
    if rank != tensor.rank:
        for target in tensor.pointer.targets:
            if target.name in c.launching.guessed_ranks:
                raise RetryError(c.launching.guessed_ranks[target.name], rank)
        remedy = "give one coordinate an axis, and the buffer that many extents in the launch file"
        raise UnsupportedError(f"{rank} coordinates for a tensor of rank {tensor.rank}", remedy=remedy)


def pointer_at(c: Context, tensor: Tensor, coords: Sequence[Expr]) -> Pointer:
    require_rank(c, tensor, len(coords))
    steps = zip(coords, tensor.layout.strides, strict=True)
    return tensor.pointer.moved(sum((as_poly(i) * as_poly(stride) for i, stride in steps), Poly()) * tensor.dtype.size)


def element(c: Context, tensor: Tensor, coords: Sequence[Expr]) -> Place:
    lanes, kind = tensor.lanes, SimdType(tensor.dtype, len(tensor.lanes))
    apart = () if lanes == tuple(range(len(lanes))) else tuple(lane * tensor.dtype.size for lane in lanes)
    return Place(pointer_at(c, tensor, coords), kind, apart)


def elements(c: Context, tensor: Tensor) -> Iterator[Place]:
    """In the layout's own order, where the first axis moves fastest."""
    if tensor.layout.size > storage.MAX_SCALARS:
        raise UnsupportedError(f"one thread's operation on a whole tensor of over {storage.MAX_SCALARS:,} elements")
    for coords in itertools.product(*map(range, reversed(tensor.layout.counts))):
        yield element(c, tensor, [build.const(coord) for coord in reversed(coords)])


def require_whole(c: Context, tensor: Tensor) -> None:
    """Releases differ in what they do with the part of a tile that passes its tensor's edge."""
    for valid, extent in zip(tensor.valid, tensor.layout.shape, strict=True):
        if valid != extent:
            c.b.claim(build.ge(valid, extent), "bounds", "a tile that is copied whole must lie inside its tensor")


@method(Tensor, "__getitem__")
def _subscript(tensor: Tensor, call: Call) -> Place:
    return element(call.c, tensor, indices(call.all_args()))


@method(TensorType, "__init__")
def _new_tensor(kind: TensorType, call: Call) -> Tensor:
    start, given = call.args("ptr|unsafe_ptr layout|runtime_layout?")
    if isinstance(start, Tensor) and given is None:
        return tensor_of(call.c.convert(start, kind))
    layout, pointer = layout_of(given or kind.layout), address(start)
    if UNKNOWN in layout.shape + layout.strides:
        raise InputError("a tensor whose type leaves its sizes open needs a run-time layout")
    return Tensor(kind.kind, dtype_of(pointer.element), pointer.pointer, layout, layout.shape, kind.lanes)


def new_tensor(c: Context, kind: str, dtype: DType, layout: Layout, space: str) -> Tensor:
    span = sum((count - 1) * step for count, step in zip(layout.counts, layout.steps, strict=True)) + 1
    shape = layout.counts if layout.strides == Layout.dense(layout.shape).strides else (span,)
    return Tensor(kind, dtype, allocate(c, SimdType(dtype), shape, space), layout, layout.shape)


@method(TensorType, "stack_allocation")
def _allocate_type(kind: TensorType, call: Call) -> Tensor:
    if len(kind.lanes) > 1:
        raise UnsupportedError("an allocation of a vectorised tensor type", remedy="allocate it, then vectorize")
    return new_tensor(call.c, kind.kind, dtype_of(kind.dtype), layout_of(kind.layout), kind.space)


@function("stack_allocation unsafe_stack_allocation")
def _allocate(call: Call) -> object:
    if not call.given:
        return allocate_array(call)
    dtype, space, _ = call.params("dtype address_space? alignment?")
    return new_tensor(call.c, NEW, dtype_of(dtype), layout_of(call.arg("layout")), space_named(space))


@dataclass(frozen=True)
class _Building:
    """The chain of calls that `LayoutTensorBuild` starts."""

    dtype: DType
    layout: Layout | None = None
    space: str = "GENERIC"
    name: str = "a tensor builder"


function("LayoutTensorBuild")(lambda call: _Building(dtype_of(call.param("dtype"))))
method(_Building, "shared local")(lambda plan, call: replace(plan, space=call.name.upper()))
method(_Building, "alloc")(lambda plan, call: new_tensor(call.c, OLD, plan.dtype, layout_of(plan.layout), plan.space))
method(_Building, "view")(lambda plan, call: _new_tensor(TensorType(OLD, plan.dtype, None, layout=plan.layout), call))


@method(_Building, "row_major col_major layout")
def _building_layout(plan: _Building, call: Call) -> _Building:
    shape = indices(call.all_params() or call.all_args())
    if call.name == "layout" and len(shape) > 1:
        raise UnsupportedError("a tensor builder's layout with strides", remedy="use row_major or col_major")
    return replace(plan, layout=Layout.dense(shape, by_column=call.name == "col_major"))


def _vector_place(tensor: Tensor, call: Call, coords: Sequence[object], width: int, alignment: object) -> Place:
    """Lanes are neighbours in memory, whatever the strides."""
    at = indices(coords)
    if tensor.kind == OLD and tensor.rank == 1 and at[1:] == [build.ZERO]:  # these methods once always took two
        at.pop()
    start = pointer_at(call.c, tensor, at)
    if len(tensor.lanes) > 1 and width == 1:
        raise UnsupportedError(f"{call.name} on a vectorised tensor", remedy="use a subscript")
    claim_aligned(call.c, start, width * tensor.dtype.size if call.name.startswith("aligned") else alignment)
    return Place(start, SimdType(tensor.dtype, width))


@method(Tensor, "load aligned_load")
def _load(tensor: Tensor, call: Call) -> object:
    width, alignment = call.params("width? alignment|load_alignment|element_alignment?")
    return call.c.load(_vector_place(tensor, call, call.all_args(), width_of(width), alignment))


@method(Tensor, "store aligned_store")
def _store(tensor: Tensor, call: Call) -> None:
    width, alignment = call.params("width? alignment|store_alignment|element_alignment?")
    *coords, value = call.all_args()
    lanes = len(value.lanes) if width is None and isinstance(value, Vector) else width_of(width)
    call.c.assign(_vector_place(tensor, call, coords, lanes, alignment), value)


method(Tensor, "raw_load raw_store")(
    lambda tensor, call: call.c.call(
        call.c.subscript(call.c.attribute(_start(tensor), call.name.removeprefix("raw_")), call.parameters), call.given
    )
)


@method(Tensor, "tile")
def _tile(tensor: Tensor, call: Call) -> Tensor:
    given = call.all_args()
    shape = indices(call.all_params() or [given.pop(0)])
    if len(shape) < tensor.rank and len(shape) != len(coordinates(given)):
        raise UnsupportedError("a tile with fewer extents than coordinates")
    require_rank(call.c, tensor, len(shape))
    require_rank(call.c, tensor, len(coordinates(given)))
    starts = list(map(build.mul, indices(given), shape))
    tile = tensor.viewed(Layout(tuple(shape), tensor.layout.strides), pointer_at(call.c, tensor, starts))
    if tensor.kind != OLD:
        return tile
    valid = [
        extent if _divides(extent, whole) else build.maximum(build.minimum(extent, build.sub(whole, start)), 0)
        for extent, whole, start in zip(shape, tensor.valid, starts, strict=True)
    ]
    return replace(tile, valid=tuple(valid))


def _divides(part: Expr, whole: Expr) -> bool:
    return bool(truth(build.eq(build.mod(whole, part), 0)))


@method(Tensor, "vectorize")
def _vectorize(tensor: Tensor, call: Call) -> Tensor:
    widths = [width_of(item) for item in call.all_params()]
    require_rank(call.c, tensor, len(widths))
    if sum(width > 1 for width in widths) > 1 or len(tensor.lanes) > 1:
        raise UnsupportedError("vectors that span more than one axis", remedy="vectorize along one axis")
    width, layout = max(widths), tensor.layout
    step = integer(scalar(layout.strides[widths.index(width)]), "the stride along a vector") if width > 1 else 0
    shape, valid = (tuple(map(build.cdiv, extents, widths)) for extents in (layout.shape, tensor.valid))
    strides = tuple(map(build.mul, layout.strides, widths))
    return replace(tensor, layout=Layout(shape, strides), valid=valid, lanes=tuple(k * step for k in range(width)))


def distributed(c: Context, tensor: Tensor, threads: Layout, thread: Expr) -> Tensor:
    """The elements that fall to one thread, when a layout of threads is repeated over the tensor."""
    require_rank(c, tensor, len(threads.shape))
    require_whole(c, tensor)
    layout, spread = tensor.layout, list(zip(threads.counts, threads.steps, strict=True))
    if not all(_divides(build.const(count), extent) for (count, _), extent in zip(spread, layout.shape, strict=True)):
        raise UnsupportedError("a layout of threads that does not divide the tile that it is spread over")
    own = [build.mod(build.floordiv(thread, step or 1), count) for count, step in spread]
    shape, strides = map(build.floordiv, layout.shape, threads.shape), map(build.mul, layout.strides, threads.shape)
    return tensor.viewed(Layout(tuple(shape), tuple(strides)), pointer_at(c, tensor, own))


@method(Tensor, "distribute")
def _distribute(tensor: Tensor, call: Call) -> Tensor:
    threads = layout_of(call.param("threads_layout|thread_layout"))
    return distributed(call.c, tensor, threads, numbers.offset(call.arg("thread_id")))


@method(Tensor, "reshape view")
def _reshape(tensor: Tensor, call: Call) -> Tensor:
    given = (*call.all_args(), *call.all_params())
    layout = given[0] if given and isinstance(given[0], Layout) else Layout.dense(indices(given))
    if UNKNOWN in layout.shape + layout.strides:
        raise UnsupportedError("a reshape to sizes that are left open")
    return tensor.viewed(layout)


@method(Tensor, "transpose")
def _transpose(tensor: Tensor, call: Call) -> Tensor:
    layout = Layout(tensor.layout.shape[::-1], tensor.layout.strides[::-1])
    return replace(tensor, layout=layout, valid=tensor.valid[::-1])


@method(Tensor, "dim dim_size")
def _extent(tensor: Tensor, call: Call) -> Vector:
    (axis,) = call.all_args() or call.params("idx")
    if integer(axis, "an axis") >= tensor.rank:
        require_rank(call.c, tensor, integer(axis, "an axis") + 1)
    return as_int(tensor.valid[axis_of(tensor.layout, axis)])


def _start(tensor: Tensor) -> Address:
    return Address(tensor.pointer, SimdType(tensor.dtype))


@method(Tensor, "ptr_at_offset")
def _pointer_at_offset(tensor: Tensor, call: Call) -> Address:
    return Address(pointer_at(call.c, tensor, indices(call.all_args())), SimdType(tensor.dtype))


attribute(Tensor, "ptr _ptr data")(lambda tensor, c: _start(tensor))
method(Tensor, "unsafe_ptr")(lambda tensor, call: _start(tensor))
method(Tensor, "size num_elements numel")(lambda tensor, call: as_int(build.product(tensor.valid)))
method(Tensor, "to_layout_tensor")(lambda tensor, call: replace(tensor, kind=OLD))
method(Tensor, "to_tile_tensor")(lambda tensor, call: replace(tensor, kind=NEW))
method(Tensor, "get_immutable as_immut as_imm as_any_origin as_unsafe_any_origin origin_cast address_space_cast")(
    lambda tensor, call: tensor
)
attribute(Tensor, "runtime_layout")(lambda tensor, c: replace(tensor.layout, shape=tensor.valid))
attribute(TensorType, "layout LayoutType")(lambda kind, c: layout_of(kind.layout))
attribute(TensorType, "shape static_shape")(lambda kind, c: sizes(layout_of(kind.layout).shape))
attribute(TensorType, "stride static_stride strides")(lambda kind, c: sizes(layout_of(kind.layout).strides))
attribute(TensorType, "dtype type")(lambda kind, c: kind.dtype)
attribute(TensorType, "rank flat_rank")(lambda kind, c: stated(kind.rank))
attribute(TensorType, "element_type ElementType")(lambda kind, c: SimdType(kind.dtype, len(kind.lanes)))
attribute(TensorType, "element_size")(lambda kind, c: as_int(len(kind.lanes)))
attribute(TensorType, "address_space")(lambda kind, c: Name((kind.space,)))
attribute(TensorType, "origin mut")(lambda kind, c: Name(("origin",)))


@method(Tensor, "fill")
def _fill(tensor: Tensor, call: Call) -> Tensor:
    value = call.arg("val")
    for place in elements(call.c, tensor):
        call.c.assign(place, value)
    return tensor


@method(Tensor, "__iadd__ __isub__ __imul__ __itruediv__")
def _update(tensor: Tensor, call: Call) -> None:
    op, (other,) = {"a": "+", "s": "-", "m": "*", "t": "/"}[call.name[3]], call.args("other")
    if isinstance(other, Tensor) and other.layout.counts != tensor.layout.counts:
        raise UnsupportedError("arithmetic on tensors of different shapes")
    operands = elements(call.c, other) if isinstance(other, Tensor) else itertools.repeat(other)
    for place, operand in zip(elements(call.c, tensor), operands, strict=False):
        call.c.assign(place, numbers.binary(call.c, op, call.c.load(place), call.c.load(operand)))


@function("outer_product_acc")
def _outer_product(call: Call) -> None:
    c, (total, *sides) = call.c, map(tensor_of, call.args("res lhs rhs"))
    rows, columns = ([numbers.vector(c.load(place), total.dtype) for place in elements(c, side)] for side in sides)
    if total.layout.counts != (len(rows), len(columns)):
        raise InputError("an outer product has one row and one column for each element of its operands")
    for (i, a), (j, b) in itertools.product(enumerate(rows), enumerate(columns)):
        place = element(c, total, [build.const(i), build.const(j)])
        c.assign(place, numbers.binary(c, "+", c.load(place), numbers.binary(c, "*", a, b)))
