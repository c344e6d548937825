"""The dialect's types, and the fault that a broken rule raises."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import ml_dtypes
import numpy as np

BLOCK_BYTES = 32
DTYPES: dict[str, np.dtype[Any]] = {
    **{
        f"{sign}i{bits}": np.dtype(f"{sign.strip('s') or 'i'}{bits // 8}")
        for sign in ("", "s", "u")
        for bits in (8, 16, 32, 64)
    },
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
}
#: The bytes that ptoas gives each place, and what it aligns tiles there to.
MEMORIES = {
    "vec": (196608, 32),
    "mat": (524288, 32),
    "left": (65536, 512),
    "right": (65536, 512),
    "acc": (131072, 512),
    "bias": (1024, 32),
}
#: The one memref that is taken: the address of the flags between cores.
FLAGS_TYPE = re.compile(r"memref<(\d+|\?)xi(8|64)>")
_PADS = {"0": "null", "1": "zero", "2": "max", "3": "min"}


class Fault(Exception):
    """A broken rule. The interpreter adds the operation and its line."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def require(condition: object, kind: str, message: str) -> None:
    if not condition:
        raise Fault(kind, message)


def is_float(element: str) -> bool:
    return element in ("f16", "bf16", "f32", "f64")


@dataclass(frozen=True)
class TileType:
    place: str
    element: str
    shape: tuple[int, int]
    #: None where the count is given at run time.
    valid: tuple[int | None, int | None]
    row_major: bool = True
    #: The order inside a fractal, or `none_box`.
    inner: str = "none_box"
    fractal: int = 512
    pad: str = "null"
    #: Whether its fractals are laid out for its valid part, and not for its shape.
    is_compact: bool = False

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.element]

    @property
    def bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    @property
    def is_boxed(self) -> bool:
        return self.inner != "none_box"

    @property
    def has_rows_as_lines(self) -> bool:
        """Whether it is copied to and from global memory row by row, and not column by column."""
        return self.inner == "row_major" if self.is_boxed else self.row_major


@dataclass(frozen=True)
class GlobalType:
    """A pointer, a tensor view or a partition of one."""

    kind: str
    element: str
    shape: tuple[int | None, ...] = ()


#: A scalar's type is its name.
Type = TileType | GlobalType | str


def _extent(text: str) -> int | None:
    require(re.fullmatch(r"\?|\d{1,18}", text), "input", f"has the extent {text!r}")
    return None if text == "?" else int(text)


def _shaped(text: str) -> tuple[tuple[int | None, ...], str]:
    match = re.fullmatch(r"((?:(?:\d+|\?)x)*)(\w+)", text)
    if match is None or match[2] not in DTYPES:
        raise Fault("unsupported", f"has the element type or shape {text}")
    return tuple(_extent(part) for part in match[1].split("x")[:-1]), match[2]


def _tile_type(text: str) -> TileType:
    parts = text.split(",")
    keys = dict(part.partition("=")[::2] for part in parts if "=" in part)
    if "=" not in parts[0] and len(parts) > 1:
        (shape, element), place = _shaped(parts[1]), parts[0]
        valid = tuple(map(_extent, keys["valid"].split("x"))) if "valid" in keys else shape
    else:
        require(
            {"loc", "dtype", "rows", "cols", "v_row", "v_col"} <= keys.keys(), "input", "has an incomplete tile type"
        )
        (shape, element), place = _shaped(f"{keys['rows']}x{keys['cols']}x{keys['dtype']}"), keys["loc"]
        valid = _extent(keys["v_row"]), _extent(keys["v_col"])
    require(len(shape) == len(valid) == 2 and all(shape), "type", "needs a tile of two fixed extents")
    require(place in MEMORIES, "unsupported", f"has a tile in {place}")
    rows, columns = shape[0] or 0, shape[1] or 0
    require((valid[0] or 0) <= rows and (valid[1] or 0) <= columns, "type", "has a valid shape larger than its tile")
    layout = keys.get("blayout", "row_major") == "row_major", keys.get("slayout", "none_box")
    pad = keys.get("pad", "0")
    fractal = _extent(keys.get("fractal", "512")) or 0
    tile = TileType(
        place,
        element,
        (rows, columns),
        (valid[0], valid[1]),
        *layout,
        fractal,
        _PADS.get(pad, pad),
        keys.get("compact") == "1",
    )
    _require_whole_blocks(tile)
    return tile


def _require_whole_blocks(tile: TileType) -> None:
    (rows, columns), width = tile.shape, BLOCK_BYTES // tile.dtype.itemsize
    require(
        tile.bytes <= MEMORIES[tile.place][0],
        "capacity",
        f"has a tile of {tile.bytes} B, more than all of {tile.place}",
    )
    if not tile.is_boxed:
        line, length = ("rows", columns) if tile.row_major else ("columns", rows)
        require(length % width == 0, "align", f"has a tile whose {line} are no multiple of {BLOCK_BYTES} B")
        return
    inner = (16, 16) if tile.fractal == 1024 else (16, width) if tile.inner == "row_major" else (width, 16)
    is_whole = (rows == 1 or rows % inner[0] == 0) and columns % inner[1] == 0
    require(is_whole, "align", f"has a tile that is not whole fractals of {inner[0]} x {inner[1]}")


@cache
def parse_type(text: str) -> Type:
    match = re.fullmatch(r"!pto\.(ptr|tensor_view|partition_tensor_view|tile_buf)<(.*)>", re.sub(r"\s", "", text))
    if match is None:
        require(
            text in DTYPES or text in ("index", "i1") or FLAGS_TYPE.fullmatch(text),
            "unsupported",
            f"has the type {text[:60]}",
        )
        return text
    if match[1] == "tile_buf":
        return _tile_type(match[2])
    shape, element = _shaped(match[2])
    return GlobalType(match[1], element, shape)
