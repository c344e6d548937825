"""Views, tiles, the copies between them, and the cube unit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tilex.run.pto.axes import pad_value
from tilex.run.pto.elementwise import Run, constant
from tilex.run.pto.instruction import ELEMENTS, Use, instruction, name_of, require_not_empty
from tilex.run.pto.memory import Storage, Tile, View
from tilex.run.pto.types import (
    BLOCK_BYTES,
    DTYPES,
    MEMORIES,
    Fault,
    GlobalType,
    TileType,
    is_float,
    parse_type,
    require,
)

Make = Callable[..., Any]
_MAX_EXTENT = 4095
_ATOMIC = ("i8", "i16", "i32", "f16", "bf16", "f32")
_COPIED = f"{ELEMENTS} i64 ui64"


def _indices(use: Use, start: int) -> None:
    for at in range(start, len(use.types)):
        use.scalar(at, "index")


def _result_view(use: Use, kind: str, rank: int) -> GlobalType:
    result = parse_type((use.op.result_types or use.op.types or ["i1"])[-1])
    source = use.view(0, "ptr" if kind == "tensor_view" else "tensor_view")
    if not isinstance(result, GlobalType) or (result.kind, result.element) != (kind, source.element):
        raise Fault("type", f"gives a {kind} of {source.element}")
    require(
        len(result.shape) == rank <= 5 and len(use.types) == 1 + 2 * rank,
        "type",
        "has lists that do not match its rank",
    )
    _indices(use, 1)
    return result


def _require_shape(kind: GlobalType, shape: tuple[int, ...]) -> None:
    if any(fixed not in (None, size) for fixed, size in zip(kind.shape, shape, strict=True)):
        raise Fault("type", f"has the sizes {list(shape)}, which its type contradicts")


@instruction("addptr")
def _add_pointer(use: Use) -> Make:
    use.takes(2)
    use.view(0, "ptr")
    _indices(use, 1)
    return View.moved


@instruction("make_tensor_view")
def _tensor_view(use: Use) -> Make:
    rank = len(use.op.groups.get("shape", []))
    kind, layout = _result_view(use, "tensor_view", rank), use.op.choice("layout", "").lower()
    require(layout != "nz", "unsupported", "has the layout nz")

    def make(pointer: View, *numbers: int) -> View:
        _require_shape(kind, numbers[:rank])
        return replace(pointer, shape=numbers[:rank], strides=numbers[rank:], layout=layout)

    return make


@instruction("partition_view")
def _partition(use: Use) -> Make:
    rank = len(use.view(0, "tensor_view").shape)
    kind = _result_view(use, "partition_tensor_view", rank)

    def make(view: View, *numbers: int) -> View:
        offsets, sizes = numbers[:rank], numbers[rank:]
        _require_shape(kind, sizes)
        if any(size > 0 and not 0 <= at <= n - size for at, size, n in zip(offsets, sizes, view.shape, strict=True)):
            raise Fault("bounds", f"takes {list(sizes)} at {list(offsets)} from a view of {list(view.shape)}")
        offset = sum(at * stride for at, stride in zip(offsets, view.strides, strict=True))
        return replace(view, offset=view.offset + offset, shape=sizes)

    return make


@instruction("get_tensor_view_dim")
def _dimension(use: Use) -> Make:
    use.takes(2)
    rank = len(use.view(0, "tensor_view").shape)

    def make(view: View, axis: int) -> int:
        require(0 <= axis < rank, "bounds", f"asks for axis {axis}")
        return view.shape[axis]

    return make


def result_tile(use: Use) -> TileType:
    """The type of the tile that an operation gives."""
    kind = parse_type((use.op.result_types or use.op.types or ["i1"])[-1])
    if not isinstance(kind, TileType):
        raise Fault("type", "needs a tile type")
    if name_of(use) != "subset" or use.op.result_types:
        return kind
    sizes = [int(word) for word in use.op.words if word.isdigit()]
    require(len(sizes) == 2 and all(sizes), "input", "needs two sizes")
    # ptoas works out a valid extent only from a fixed one and a constant offset.
    rows, columns = (
        None if valid is None or at is None else min(size, valid and valid - at % valid)
        for valid, size, at in zip(kind.valid, sizes, map(use.constants.get, use.op.operands[1:]), strict=True)
    )
    return replace(kind, shape=(sizes[0], sizes[1]), valid=(rows, columns))


@instruction("alloc_tile")
def _allocate(use: Use) -> Make:
    kind, labels = result_tile(use), list(use.op.groups)
    wanted = [label for label, valid in zip(("valid_row", "valid_col"), kind.valid, strict=True) if valid is None]
    has_address = "addr" in labels
    require(
        labels[has_address:] == wanted, "type", "needs an operand for each valid extent that is ?, and for no other"
    )
    use.takes(len(labels))
    _indices(use, has_address)
    own, (capacity, alignment) = Tile(kind, Storage.of(kind.bytes)), MEMORIES[kind.place]

    def make(*numbers: int) -> Tile:
        tile = own
        if has_address:
            require(numbers[0] % alignment == 0, "align", f"has an address that is no multiple of {alignment}")
            require(0 <= numbers[0] <= capacity - kind.bytes, "capacity", f"ends past the {capacity} B of {kind.place}")
            if kind.place not in use.core.banks:
                use.core.banks[kind.place] = Storage.of(capacity)
            tile = Tile(kind, use.core.banks[kind.place], numbers[0])
        else:
            tile.clobber()
        given = iter(numbers[has_address:])
        tile.set_valid(*(next(given) if valid is None else valid for valid in kind.valid))
        return tile

    return make


@instruction("set_validshape")
def _set_valid(use: Use) -> Run:
    use.takes(3)
    kind = use.tile(0, places=" ".join(MEMORIES), any_layout=True)
    require(kind.valid == (None, None), "type", "needs a tile whose valid extents are both ?")
    _indices(use, 1)
    return Tile.set_valid


@instruction("treshape", "bitcast")
def _reinterpret(use: Use) -> Make:
    use.takes(1)
    result = result_tile(use)
    source = use.tile(0, places=result.place, any_layout=True)
    if name_of(use) == "treshape":
        require(
            source.bytes == result.bytes and source.is_boxed == result.is_boxed,
            "type",
            "changes a tile's size or boxing",
        )
    else:
        is_same = replace(source, element=result.element) == result and source.element != result.element
        require(
            is_same and result.bytes <= source.bytes,
            "type",
            "changes the element type, to one no wider, and nothing else",
        )
    require(not source.is_boxed, "unsupported", "reinterprets fractals")

    def make(tile: Tile) -> Tile:
        view = Tile(result, tile.storage, tile.offset)
        if result.shape == source.shape:
            view.set_valid(*(old if new is None else new for old, new in zip(tile.valid, result.valid, strict=True)))
        return view

    return make


@instruction("subset")
def _subset(use: Use) -> Make:
    use.takes(3)
    kind = result_tile(use)
    use.tile(0, kind.element, kind.place, any_layout=True)
    _indices(use, 1)

    def make(tile: Tile, *offsets: int) -> Tile:
        axes = list(zip(offsets, kind.shape, tile.type.shape, strict=True))
        require(all(0 <= at <= whole - size for at, size, whole in axes), "bounds", "leaves its tile")
        offset = sum(at * stride for at, stride in zip(offsets, tile.values.strides, strict=True))
        require(offset % BLOCK_BYTES == 0, "align", f"starts off a {BLOCK_BYTES} B boundary")
        part = Tile(kind, tile.storage, tile.offset + offset, tile.values.strides)
        left = [min(max(valid - at, 0), size) for valid, (at, size, _) in zip(tile.valid, axes, strict=True)]
        part.set_valid(*(rest if fixed is None else fixed for rest, fixed in zip(left, kind.valid, strict=True)))
        return part

    return make


def _require_match(view: View, tile: Tile, is_store: bool) -> None:
    """A copy moves contiguous lines, and exactly the tile's valid part."""
    kind, by_rows = tile.type, tile.type.has_rows_as_lines
    require_not_empty(tile)
    shape = view.matrix_shape(by_rows)
    if shape != tile.valid:
        raise Fault(
            "type", f"has a view of {shape[0]} x {shape[1]} and {tile.valid[0]} x {tile.valid[1]} valid in its tile"
        )
    if view.layout and not (is_store and 1 in kind.shape):
        require((view.layout == "nd") == by_rows, "type", f"has a view of layout {view.layout} and a tile of the other")
    sizes, strides = (1, 1, *view.shape), (0, 0, *view.strides)
    inner, outer = (-1, -2) if by_rows else (-2, -1)
    require(sizes[inner] == 1 or strides[inner] == 1, "type", f"needs contiguous {'rows' if by_rows else 'columns'}")
    if kind.is_boxed:
        require(sizes[outer] == 1 or 0 < strides[outer] <= 65535 or is_store, "capacity", "has a stride past 65535")
    else:
        require(sizes[outer] == 1 or strides[outer] >= sizes[inner], "type", "has a stride shorter than its lines")
        require(sizes[outer] <= _MAX_EXTENT, "capacity", f"copies more than {_MAX_EXTENT} lines")
    require(by_rows or shape[1] == sizes[-1], "unsupported", "copies columns from more than two axes")


@instruction("tload")
def _load(use: Use) -> Run:
    use.takes(2)
    source, kind = use.view(0, "partition_tensor_view"), use.tile(1, _COPIED, "vec mat", any_layout=True)
    require(DTYPES[source.element].itemsize == kind.dtype.itemsize, "type", "needs elements of one size")
    width = BLOCK_BYTES // kind.dtype.itemsize

    def run(view: View, tile: Tile) -> None:
        _require_match(view, tile, False)
        values, garbage = view.load(use.core.block)
        use.core.note(view, False)
        # Each line takes whole blocks; its last is filled up with the tile's pad value, if it has one.
        rows, columns = tile.valid
        padded = (rows, columns + -columns % width) if kind.has_rows_as_lines else (rows + -rows % width, columns)
        if padded != tile.valid:
            tile.write(pad_value(kind), kind.pad == "null" and not kind.is_boxed, padded)
        tile.write(values.view(kind.dtype).reshape(tile.valid), garbage is not False and garbage.reshape(tile.valid))

    return run


@instruction("tstore")
def _store(use: Use) -> Run:
    use.takes(2)
    kind, target = use.tile(0, _COPIED, "vec mat acc", any_layout=True), use.view(1, "partition_tensor_view")
    dtype, adds = DTYPES[target.element], use.op.choice("atomicType", "atomic_none") == "atomic_add"
    is_rectified = use.op.choice("reluPreMode", "no_relu") != "no_relu"
    if kind.place == "acc":
        fits = target.element in (("f32", "f16", "bf16") if kind.element == "f32" else ("i32",))
        require(fits, "type", f"cannot store {kind.element} sums as {target.element}")
        require(kind.shape[1] <= _MAX_EXTENT, "capacity", f"has more than {_MAX_EXTENT} columns")
    else:
        require(dtype.itemsize == kind.dtype.itemsize and not is_rectified, "type", "converts only from acc")
    require(
        not adds or target.element in _ATOMIC,
        "type",
        f"cannot add {target.element} atomically",
    )

    def run(tile: Tile, view: View) -> None:
        values, garbage = tile.read()
        values = (
            (np.maximum(values, 0) if is_rectified else values).astype(dtype)
            if kind.place == "acc"
            else values.view(dtype)
        )
        _require_match(view, tile, True)
        view.store(values.reshape(view.shape), garbage.reshape(view.shape), use.core.block, adds)
        use.core.note(view, not adds)

    return run


@instruction("load_scalar")
def _load_scalar(use: Use) -> Make:
    use.takes(2)
    element = use.view(0, "ptr").element
    require(use.op.result_types == [element], "type", f"gives {element}")
    _indices(use, 1)

    def make(pointer: View, offset: int) -> Any:
        value, is_garbage = pointer.moved(offset).load(use.core.block)
        return None if is_garbage else float(value) if is_float(element) else int(value)

    return make


@instruction("store_scalar")
def _store_scalar(use: Use) -> Run:
    use.takes(3)
    element = use.view(1, "ptr").element
    use.scalar(0, element)
    _indices(use, 2)

    def run(value: Any, pointer: View, offset: int) -> None:
        require(offset is not None, "uninit", "uses an offset that is garbage")
        stored, is_garbage = constant(value, element)
        pointer.moved(offset).store(stored, np.array(is_garbage), use.core.block)
        pointer.moved(offset).claim_line(use.core.block)

    return run


@instruction("tmov", "textract")
def _move(use: Use) -> Run:
    extracts = name_of(use) == "textract"
    use.takes(4 if extracts else 2)
    source = use.tile(0, places="vec mat acc", any_layout=True)
    places = {"vec": "vec", "mat": "left right bias", "acc": "mat"}[source.place]
    converts = source.place == "acc" or (isinstance(use.types[-1], TileType) and use.types[-1].place == "bias")
    target = use.tile(-1, "f16 bf16 f32 i32" if converts else source.element, places, any_layout=True)
    require(extracts or source.shape == target.shape, "type", "needs tiles of one shape")
    require(source.place != "vec" or source.row_major == target.row_major, "type", "needs tiles of one layout")
    width = BLOCK_BYTES // source.dtype.itemsize
    units = {"row_major": (16, width), "col_major": (width, 16)}.get(source.inner, (1, width))

    def run(tile: Tile, *rest: Any) -> None:
        *offsets, result = rest
        row, column = offsets or (0, 0)
        require(row % units[0] == column % units[1] == 0, "align", f"starts inside a block of {units[0]} x {units[1]}")
        fits = 0 <= row <= source.shape[0] - target.shape[0] and 0 <= column <= source.shape[1] - target.shape[1]
        require(fits, "bounds", "leaves its source")
        # The cube's loads move whole tiles.
        shape = target.shape if source.place == "mat" else result.valid
        part = slice(row, row + shape[0]), slice(column, column + shape[1])
        result.write(tile.values[part].astype(target.dtype), tile.garbage[part] != 0, shape)

    return run


@instruction(*(f"{name}{form}" for name in ("tmatmul", "tgemv") for form in ("", ".acc", ".bias")))
def _multiply(use: Use) -> Run:
    name, _, form = name_of(use).partition(".")
    use.takes(4 if form else 3)
    first = int(form == "acc")
    left = use.tile(first, "i8 f16 bf16 f32", "left")
    right, sums = use.tile(first + 1, left.element, "right"), "i32" if left.element == "i8" else "f32"
    result = use.tile(-1, sums, "acc")
    if form:
        use.tile(0 if first else 2, sums, form)
    require(
        left.shape[1] == right.shape[0] and result.shape[1] == right.shape[1], "type", "has shapes that do not match"
    )
    require(name == "tgemv" or result.shape[0] == left.shape[0], "type", "has shapes that do not match")

    def run(*tiles: Tile) -> None:
        a, b, target = tiles[first], tiles[first + 1], tiles[-1]
        (m, k), n = a.valid, b.valid[1]
        require(min(m, k, n) > 0 and max(m, k, n) <= _MAX_EXTENT, "capacity", f"multiplies {m} x {k} by {k} x {n}")
        for tile, size, unit in ((a, k, BLOCK_BYTES // left.dtype.itemsize), (b, n, 16)):
            is_laid_out = tile.type.is_compact or tile.type.shape[1] - size < unit or name == "tgemv"
            require(is_laid_out, "type", "needs compact inputs where whole fractals of their columns are not valid")
        require(m == 1 or name == "tmatmul", "type", "needs a left tile of one valid row")
        require(
            not first or tiles[0].values.ctypes.data == target.values.ctypes.data,
            "type",
            "adds only in place on this chip",
        )
        (x, x_garbage), (y, y_garbage) = a.read(), b.read((k, n))
        product = x.astype(result.dtype) @ y.astype(result.dtype)
        garbage = x_garbage.any(axis=1, keepdims=True) | y_garbage.any(axis=0, keepdims=True)
        if form:
            start, start_garbage = target.read((m, n)) if first else tiles[2].read((1, n))
            product, garbage = start + product, garbage | start_garbage
        target.write(product, garbage, (m, n))

    return run
