"""Shape ops, reductions, scans and products, as whole rows where they start on blocks and as gathers elsewhere."""

import math
from itertools import groupby

from tilex.ir import arith, build, views, walk
from tilex.ir.elements import at, flatten, iotas, unflatten
from tilex.ir.ops import Broadcast, Dot, Expr, Iota, Reduce, Reshape, Scan, Select, Take, Transpose
from tilex.ir.types import F32, I32, INDEX, Shape
from tilex.lower.pipes.native import ByRows, Knowledge, Native, filled, native, size_of, view
from tilex.lower.pipes.plan import BLOCK, GRAIN, REPEAT, is_aligned, round_up

_REDUCTIONS = {"add": "sum", "max": "largest", "min": "smallest"}


def _runs(source: Shape, shape: Shape) -> list[tuple[bool, int]]:
    """Neighbouring axes merged, as whether a broadcast repeats along them, and their extent."""
    axes = [(small == 1, extent) for small, extent in zip(source, shape, strict=True) if extent > 1]
    return [(repeats, math.prod(n for _, n in run)) for repeats, run in groupby(axes, key=lambda axis: axis[0])]


def spreading(value: Expr, shape: Shape) -> tuple[str, int] | None:
    """The direction and the rows, if one instruction can broadcast the tile."""
    match _runs(value.shape, shape):
        case [(down, rows), (_, cols)] if is_aligned(cols, value.dtype):
            return "down" if down else "across", rows
    return None


def _row(value: Expr, count: int, position: Expr, shape: Shape) -> Expr:
    """One of the `count` equal parts of a tile."""
    length = size_of(value) // count
    part = build.take(build.reshape(value, (count, length)), [position, build.iota(length)])
    return build.reshape(part, shape)


def _gathered(value: Expr, coords: tuple[Expr, ...], shape: Shape, known: Knowledge) -> Expr:
    count, total = math.prod(shape), size_of(value)
    position = build.spread(flatten(coords, value.shape), shape)
    if count == 1:
        return filled(build.take(value, [build.reshape(coord, ()) for coord in coords]), shape)
    if all(isinstance(leaf, Iota) or not leaf.shape for leaf in walk.leaves(position)):
        position = known.simplify(at(position, unflatten(build.iota(count), shape)))
        line = views.affine(position, (count,), known)
        is_slice = line and line.steps == (build.ONE,) and known.within(line.base, 0, total - count)
        if line and is_slice and is_aligned(known.divisor(line.base), value.dtype):
            return view(value, shape, line.base)
    else:
        position = build.reshape(build.broadcast(position, shape), (count,))
    scale = value.dtype.size if known.dialect.gathers_by_bytes else 1
    if known.within(position, 0, total - 1):
        places = build.cast(known.simplify(build.mul(position, scale)), I32)
    else:
        places = build.mul(build.minimum(build.maximum(build.cast(position, I32), 0), total - 1), scale)
    places = build.broadcast(places, (count,))
    if known.dialect.has_tile_types and count % GRAIN:
        # Such a gather fills its whole result, so every place must be a valid one.
        longer = view(places, (round_up(count, GRAIN),))
        places = native("overlay", longer, longer, build.ONE, build.const(count), build.const(0, I32))
    return view(native("gather", places, value, places, dtype=value.dtype), shape)


def _broadcast(expr: Broadcast, known: Knowledge) -> Expr | ByRows:
    value, shape = expr.value, expr.shape
    if size_of(value) == 1:
        return filled(build.reshape(value, ()), shape)
    if way := spreading(value, shape):
        return native("spread", expr, value, mode=way[0], rows=way[1])
    runs = _runs(value.shape, shape)
    (repeats, count), inner = runs[0], tuple(extent for _, extent in runs[1:])
    small = tuple(1 if repeated else extent for repeated, extent in runs[1:])
    if is_aligned(inner[-1], expr.dtype):
        if repeats:
            return native("spread", expr, build.broadcast(build.reshape(value, small), inner), mode="down", rows=count)
        if is_aligned(math.prod(small), expr.dtype):
            return ByRows(count, lambda k: build.broadcast(_row(value, count, k, small), inner))
    coords = tuple(coord if extent > 1 else build.ZERO for coord, extent in zip(iotas(shape), value.shape, strict=True))
    return _gathered(value, coords, shape, known)


def moved_tile(expr: Broadcast | Transpose | Take, known: Knowledge) -> Expr | ByRows:
    if isinstance(expr, Broadcast):
        return _broadcast(expr, known)
    if isinstance(expr, Take):
        return _gathered(expr.value, expr.coords, expr.shape, known)
    coords = iotas(expr.shape)
    return _gathered(expr.value, tuple(coords[expr.order.index(k)] for k in range(len(coords))), expr.shape, known)


def _sliced(value: Expr, axis: int, positions: Expr) -> Expr:
    coords = iotas(value.shape)
    return build.take(value, [*coords[:axis], positions, *coords[axis + 1 :]])


def stepwise(expr: Reduce | Scan) -> Expr:
    """A reduction by halving, or a scan by doubling, in element-wise ops."""
    value, axis, rank = expr.value, expr.axis, len(expr.value.shape)
    extent = value.shape[axis]
    if isinstance(expr, Scan):
        here = build.iota(extent, axis, rank)
        for distance in (1 << power for power in range((extent - 1).bit_length())):
            earlier = _sliced(value, axis, build.maximum(build.sub(here, distance), 0))
            value = build.select(build.lt(here, distance), value, build.binary(expr.op, earlier, value))
        return value
    leftovers = []
    while extent > 1:
        if extent % 2:
            leftovers.append(_sliced(value, axis, build.full((1,) * rank, extent - 1, INDEX)))
        extent //= 2
        low = build.iota(extent, axis, rank)
        value = build.binary(expr.op, _sliced(value, axis, low), _sliced(value, axis, build.add(low, extent)))
    for leftover in leftovers:
        value = build.binary(expr.op, value, leftover)
    return build.reshape(value, expr.shape)


def without_nans(expr: Reduce) -> Expr:
    """The least or greatest element that is a number, or an infinity if none is. The chip would pass a NaN on."""
    op, value = expr.op.removeprefix("arg"), expr.value
    identity = arith.identity(op, value.dtype)
    if isinstance(value, Select) and build.constant_of(value.if_false) == identity:
        chosen = value.if_true
        value = build.select(value.condition, build.select(build.eq(chosen, chosen), chosen, identity), identity)
    elif value.dtype.is_float:
        value = build.select(build.eq(value, value), value, identity)
    return build.reduce(op, value, expr.axis)


def position_of_extreme(expr: Reduce, known: Knowledge) -> Expr:
    """`argmin` or `argmax`, as f32."""
    value, axis = expr.value, expr.axis
    extent = value.shape[axis]
    best = without_nans(expr)
    is_best = build.eq(value, build.expand_dims(best, axis))
    positions = build.select(is_best, build.cast(build.iota(extent, axis, len(value.shape)), F32), extent)
    first = native_reduction("min", positions, axis, known) or build.reduce("min", positions, axis)
    return build.select(build.lt(first, extent), first, 0) if value.dtype.is_float else first


def _leading_part(value: Expr, op: str, known: Knowledge) -> tuple[Expr, Expr] | None:
    """A tile and a count of at least 1, if the line is that tile up to there and the op's identity beyond."""
    while isinstance(value, Reshape):
        value = value.value
    is_line = isinstance(value, Select) and max(value.shape) == size_of(value)
    if not (is_line and isinstance(value, Select) and build.constant_of(value.if_false) == arith.identity(op, F32)):
        return None
    box, extent = views.box(value.condition, value.shape, known), size_of(value)
    stop = box.stops[value.shape.index(extent)]
    if {box.guard, box.rest} != {build.TRUE} or set(box.starts) != {build.ZERO} or not known.proves(build.gt(stop, 0)):
        return None
    return build.broadcast(value.if_true, value.shape), known.simplify(build.minimum(stop, extent))


def native_reduction(op: str, value: Expr, axis: int, known: Knowledge) -> Expr | None:
    """One instruction, for a tile that holds no NaN."""
    outer, extent, inner = math.prod(value.shape[:axis]), value.shape[axis], math.prod(value.shape[axis + 1 :])
    shape = value.shape[:axis] + value.shape[axis + 1 :]
    if op in _REDUCTIONS and inner == 1 and value.dtype is F32 and (outer == 1 or is_aligned(extent, F32)):
        if outer == 1 and not known.dialect.has_tile_types and (part := _leading_part(value, op, known)):
            return Native(_REDUCTIONS[op], part, "across", 1, extent, dtype=F32, shape=shape)
        # A column that is no whole number of blocks is not a tile, so there each result starts a block.
        is_sparse = known.dialect.has_tile_types and outer > 1 and not is_aligned(outer, F32)
        wide = (outer, BLOCK // F32.size) if is_sparse else shape
        result = Native(_REDUCTIONS[op], (value,), "across", outer, extent, dtype=F32, shape=wide)
        return build.reshape(build.take(result, [build.iota(outer), build.ZERO]), shape) if is_sparse else result
    is_simulated = not (known.dialect.has_tile_types and value.dtype is I32 and op == "add")  # by pto-isa
    if op in _REDUCTIONS and outer == 1 and is_aligned(inner, value.dtype) and is_simulated:
        return Native(_REDUCTIONS[op], (value,), "down", extent, inner, dtype=value.dtype, shape=shape)
    return None


def _extreme_integer(expr: Reduce) -> Expr:
    """Rows reduce only as floats, so find the extreme of the high 24 bits, and then of the low 8 among those."""
    op, value, axis = expr.op, expr.value, expr.axis
    lanes = REPEAT // I32.size
    if size_of(expr) == 1 and size_of(value) > lanes and size_of(value) % lanes == 0:
        value = build.reduce(op, build.reshape(value, (size_of(value) // lanes, lanes)), 0)
        value, axis = build.reshape(value, (1, lanes)), 1
    high = build.binary("shr", value, 8)
    low = build.cast(build.sub(value, build.mul(high, 256)), F32)
    best = build.reduce(op, build.cast(high, F32), axis)
    is_best = build.eq(build.cast(high, F32), build.expand_dims(best, axis))
    rest = build.reduce(op, build.select(is_best, low, arith.identity(op, F32)), axis)
    return build.reshape(build.add(build.mul(build.cast(best, I32), 256), build.cast(rest, I32)), expr.shape)


def reduced_tile(expr: Reduce, known: Knowledge) -> Expr | ByRows:
    op, value, axis = expr.op, expr.value, expr.axis
    outer, inner = math.prod(value.shape[:axis]), math.prod(value.shape[axis + 1 :])
    if whole := native_reduction(op, value, axis, known):
        if op == "add" or known.is_number(value):
            return whole
        has_number = build.reduce("max", build.cast(build.eq(value, value), value.dtype), axis)
        return build.select(build.gt(has_number, 0), without_nans(expr), math.nan)
    if (
        value.dtype is I32
        and op in ("min", "max")
        and inner == 1
        and (outer == 1 or is_aligned(value.shape[axis], I32))
    ):
        return _extreme_integer(expr)
    if outer > 1 and is_aligned(inner, value.dtype):
        return ByRows(outer, lambda k: build.reduce(op, _row(value, outer, k, (value.shape[axis], inner)), 0))
    return stepwise(expr)


def product_tile(expr: Dot) -> Expr | ByRows:
    """Each row of the result as one multiplication of the right operand and one sum."""
    *batch, m, k = expr.left.shape
    n, rank, batches = expr.shape[-1], len(expr.shape), math.prod(batch)
    if batches * m > 1 and not is_aligned(n, expr.dtype):
        padded = build.minimum(build.iota(round_up(n, BLOCK // expr.dtype.size), rank - 1, rank), n - 1)
        return _sliced(build.dot(expr.left, _sliced(expr.right, rank - 1, padded)), rank - 1, iotas(expr.shape)[-1])
    right = expr.right
    swapped = isinstance(right, Transpose) and right.order == (*range(rank - 2), rank - 1, rank - 2)
    left, right = build.cast(expr.left, expr.dtype), build.cast(right.operands[0] if swapped else right, expr.dtype)

    def row(position: Expr) -> Expr:
        matrix = _row(right, batches, build.floordiv(position, m) if batches > 1 else build.ZERO, right.shape[-2:])
        vector = _row(left, batches * m, position, (1, k) if swapped else (k, 1))
        return build.reduce("add", build.mul(matrix, vector), int(swapped))

    return ByRows(batches * m, row) if batches * m > 1 else build.reshape(row(build.ZERO), expr.shape)
