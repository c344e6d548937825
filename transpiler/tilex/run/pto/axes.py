"""The vector operations that reduce, broadcast or rearrange."""

import re
from typing import Any

import numpy as np

from tilex.run.pto.elementwise import BINARY, REPEAT_BYTES, Run, constant
from tilex.run.pto.instruction import (
    ELEMENTS,
    NUMBERS,
    REALS,
    WORDS,
    Use,
    instruction,
    name_of,
    require_apart,
    require_not_empty,
    require_same_valid,
)
from tilex.run.pto.memory import Tile
from tilex.run.pto.types import BLOCK_BYTES, Fault, TileType, is_float, require

_REDUCTIONS = ("sum", "prod", "max", "min", "argmax", "argmin")
_ROWS, _COLUMNS = slice(1), slice(1, 2)


def _column(use: Use, at: int, elements: str) -> TileType:
    """A tile with a value for each row: in its first column, which may be its only one."""
    kind = use.tile(at, elements, any_layout=True)
    require(
        not kind.is_boxed and (kind.row_major or kind.shape[1] == 1), "type", "needs a row-major tile, or one column"
    )
    return kind


@instruction(*(f"t{axis}{name}" for axis in ("row", "col") for name in _REDUCTIONS))
def _reduce(use: Use) -> Run:
    along_rows, name = name_of(use)[1:4] == "row", name_of(use)[4:]
    finds_index = name.startswith("arg")
    use.takes(*((3,) if along_rows or finds_index else (2, 3) if name == "sum" else (2,)))
    kind = use.alike(REALS if finds_index else NUMBERS, *range(len(use.types) - 1))
    elements = "i32 ui32" if finds_index else kind.element
    _column(use, -1, elements) if along_rows else use.tile(-1, elements)
    lanes = REPEAT_BYTES // kind.dtype.itemsize

    def run(source: Tile, *rest: Tile) -> None:
        *work, target = rest
        require_not_empty(source)
        require_same_valid(source, target, axes=_ROWS if along_rows else _COLUMNS)
        values, garbage = source.read()
        result = getattr(np, name)(values, axis=int(along_rows), keepdims=True)
        for tile in work:
            require_apart(tile, source)
            repeats = source.valid[1] // lanes
            if along_rows and source.valid[1] > lanes:
                tile.read((source.valid[0], lanes * (max(repeats // 2, 1) if name == "sum" else 1)))
            tile.clobber()
        target.write(result, garbage.any(axis=int(along_rows), keepdims=True), result.shape)

    return run


@instruction("trowexpand", "tcolexpand")
def _expand(use: Use) -> Run:
    use.takes(2)
    along_rows, element = name_of(use) == "trowexpand", use.tile(1, ELEMENTS).element
    _column(use, 0, element) if along_rows else use.tile(0, element)

    def run(source: Tile, target: Tile) -> None:
        require_not_empty(source, target)
        require_same_valid(source, target, axes=_ROWS if along_rows else _COLUMNS)
        values, garbage = source.read((target.valid[0], 1) if along_rows else (1, target.valid[1]))
        target.write(values.copy(), garbage)

    return run


_COMBINATIONS = {name: BINARY[name][0] for name in ("add", "sub", "mul", "div", "max", "min")}
_COMBINATIONS["expdif"] = lambda x, y: np.exp(x - y)


@instruction(*(f"t{axis}expand{name}" for axis in ("row", "col") for name in _COMBINATIONS))
def _combine_expanded(use: Use) -> Run:
    """For rows, the second source is one column, or a 32 B block for each row, which repeats along it."""
    along_rows, name = name_of(use)[1:4] == "row", name_of(use)[10:]
    use.takes(*((3, 4) if along_rows else (3,)))
    kind = use.alike(REALS if along_rows or name in ("div", "expdif") else NUMBERS, 0, -1)
    small = _column(use, 1, kind.element) if along_rows else use.tile(1, kind.element)
    width = BLOCK_BYTES // kind.dtype.itemsize if small.row_major else 1

    def run(a: Tile, b: Tile, *rest: Tile) -> None:
        *work, target = rest
        rows, columns = target.valid
        require_same_valid(a, target)
        wanted = (rows, width) if along_rows else (b.valid[0], columns)
        require(b.valid == wanted, "type", f"needs {wanted[0]} x {wanted[1]} valid in its second source")
        (x, x_garbage), (y, y_garbage) = a.read(), b.read(wanted if along_rows else (1, columns))
        if along_rows and width > 1:
            y, y_garbage = (plane[:, np.arange(columns) % width] for plane in (y, y_garbage))
        for tile in work:
            tile.clobber()
        target.write(_COMBINATIONS[name](x, y), x_garbage | y_garbage)

    return run


@instruction("tci")
def _count(use: Use) -> Run:
    use.takes(2)
    kind = use.tile(1, "i16 ui16 i32 ui32")
    use.scalar(0, kind.element)
    require(kind.shape[0] == 1, "type", "needs a tile of one row")
    step = -1 if use.op.choice("descending", "false") == "true" else 1

    def run(start: int | None, target: Tile) -> None:
        target.write((start or 0) + step * np.arange(target.valid[1]), start is None)

    return run


@instruction("ttri")
def _triangle(use: Use) -> Run:
    use.takes(2)
    use.scalar(0, "i32")
    use.tile(1, f"{NUMBERS} ui16 ui32")
    is_upper = use.op.choice("upperOrLower", "0") == "1"

    def run(diagonal: int | None, target: Tile) -> None:
        lower = np.tri(*target.valid, (diagonal or 0) - is_upper, dtype=bool)
        target.write(lower ^ is_upper, diagonal is None)

    return run


def pad_value(kind: TileType) -> Any:
    if kind.pad not in ("max", "min"):
        return 0
    if is_float(kind.element):
        return np.inf if kind.pad == "max" else -np.inf
    return getattr(np.iinfo(kind.dtype), kind.pad)


@instruction("tfillpad", "tfillpad_inplace", "tfillpad_expand")
def _fill_pad(use: Use) -> Run:
    use.takes(2)
    source, target = use.tile(0, ELEMENTS, "vec mat"), use.tile(1, ELEMENTS, "vec mat")
    require(target.pad != "null", "type", "needs a destination with a pad value")
    require(source.dtype.itemsize == target.dtype.itemsize, "type", "needs elements of one size")
    require(source.shape == target.shape or name_of(use) == "tfillpad_expand", "type", "needs tiles of one shape")

    def run(a: Tile, b: Tile) -> None:
        values, garbage = a.read()
        values = values.copy().view(target.dtype)
        b.write(pad_value(target), False, target.shape)
        b.write(values, garbage, a.valid)

    return run


@instruction("ttrans")
def _transpose(use: Use) -> Run:
    use.takes(3)
    use.alike(ELEMENTS, 0, 1, 2)

    def run(source: Tile, work: Tile, target: Tile) -> None:
        require_apart(source, target)
        values, garbage = source.read()
        work.clobber()
        target.write(values.T, garbage.T, (source.valid[1], source.valid[0]))

    return run


@instruction("tconcat")
def _concatenate(use: Use) -> Run:
    use.takes(3)
    use.alike(ELEMENTS, 0, 1, 2)

    def run(a: Tile, b: Tile, target: Tile) -> None:
        require_same_valid(a, b, target, axes=_ROWS)
        values, garbage = (np.hstack(pair) for pair in zip(a.read(), b.read(), strict=True))
        target.write(values, garbage, (target.valid[0], values.shape[1]))

    return run


def _gather_by_pattern(use: Use) -> Run:
    """P0101 keeps each first element of two, P1000 each last of four."""
    use.takes(2)
    use.alike(WORDS, 0, 1)
    pattern = use.op.choice("maskPattern", "")
    require(re.fullmatch("P[01]{4}", pattern), "input", f"has the pattern {pattern}")
    kept = np.array([digit == "1" for digit in pattern[:0:-1]])

    def run(source: Tile, target: Tile) -> None:
        require(target.valid[1] == target.type.shape[1], "type", "needs all of its destination's columns valid")
        values, garbage = (plane[:, np.resize(kept, source.valid[1])] for plane in source.read())
        target.write(values, garbage, (source.valid[0], values.shape[1]))

    return run


@instruction("tgather")
def _gather(use: Use) -> Run:
    """Indices count elements from the start of the source."""
    if "maskPattern" in use.op.attributes:
        return _gather_by_pattern(use)
    use.takes(4)
    use.alike(NUMBERS, 0, 3)
    use.alike("i32", 1, 2)

    def run(source: Tile, indices: Tile, work: Tile, target: Tile) -> None:
        require_same_valid(indices, work)
        require_apart(source, target)
        (places, is_unknown), (values, garbage) = indices.read(target.valid), source.flat()
        require(not is_unknown.any(), "uninit", "uses an index that is garbage")
        require(((places >= 0) & (places < values.size)).all(), "bounds", "uses an index outside its source")
        target.write(values[places], garbage[places] != 0)
        work.clobber()

    return run


def _element(tile: Tile, offset: int | None) -> int:
    if offset is None:
        raise Fault("uninit", "uses an offset that is garbage")
    size = tile.type.shape[0] * tile.type.shape[1]
    require(0 <= offset < size, "bounds", f"reaches element {offset} of a tile of {size}")
    return offset


@instruction("tgetval")
def _get_value(use: Use) -> Any:
    use.takes(2)
    kind = use.tile(0, any_layout=True)
    use.scalar(1, "index")
    require(use.op.types[-1] == kind.element, "type", f"gives {kind.element}")

    def run(tile: Tile, offset: int | None) -> Any:
        (values, garbage), at = tile.flat(), _element(tile, offset)
        return None if garbage[at] else float(values[at]) if is_float(kind.element) else int(values[at])

    return run


@instruction("tsetval")
def _set_value(use: Use) -> Run:
    use.takes(3)
    element = use.tile(2, any_layout=True).element
    use.scalar(0, "index")
    use.scalar(1, element)

    def run(offset: int | None, value: Any, tile: Tile) -> None:
        (values, garbage), at = tile.flat(), _element(tile, offset)
        values[at], is_garbage = constant(value, element)
        garbage[at] = -is_garbage

    return run
