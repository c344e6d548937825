"""Each slot of UB is one allocated tile; an op sees it through a view of the type that it needs.

ptoas takes a subset only of an allocated tile, and a valid shape set at run time only of the whole of one.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise

from tilex.ir import build
from tilex.ir.ops import Const, Expr
from tilex.ir.types import U8
from tilex.lower.pipes.plan import GRAIN, Copy, Steps, Storage, Tile, Vector, flattened, round_up, touches
from tilex.lower.pipes.storage import Memory, Slot
from tilex.lower.pto.arith import Arith, Op, Typed, element_type

_FLOAT = re.compile(r"x(b?f)(16|32)")


def tile_type(element: str, rows: int, cols: int, valid: tuple[object, object] | None = None) -> str:
    extras = f", valid={valid[0]}x{valid[1]}" if valid and valid != (rows, cols) else ""
    return f"!pto.tile_buf<vec, {rows}x{cols}x{element}{extras}{', blayout=col_major' if cols == 1 else ''}>"


def _reach(tile: Tile) -> int:
    """The bytes of its storage that a view of the tile may cover."""
    start, spare = build.int_of(tile.offset), -tile.count % GRAIN
    if start is None:
        return round_up(tile.storage.count, GRAIN) * tile.storage.dtype.size + spare * tile.dtype.size
    return (start + tile.count + spare) * tile.dtype.size


class Tiles:
    def __init__(self, steps: Steps, memory: Memory, arith: Arith, buffer_of: Callable[[Storage], int]) -> None:
        """`buffer_of` says which of its slot's buffers a storage is in now."""
        self._memory, self._arith, self._buffer_of = memory, arith, buffer_of
        self._allocated: dict[tuple[Slot, int], Typed] = {}
        self._elements: dict[Slot, str] = {}
        self._tiles: dict[Slot, set[Tile]] = defaultdict(set)
        pitches: dict[Slot, int] = defaultdict(lambda: GRAIN)
        for step in flattened(steps):
            pitch = step.pitch if isinstance(step, Copy) else step.cols if isinstance(step, Vector) else 1
            for tile in (touch.tile for touch in touches(step)):
                self._tiles[slot := memory.slot_of[tile.storage]].add(tile)
                if (isinstance(step, Copy) or getattr(step, "op", "") == "overlay") and tile.count > pitch:
                    pitches[slot] = math.lcm(pitches[slot], pitch * tile.dtype.size)
        self._sizes = {slot: round_up(max(map(_reach, tiles)), pitches[slot]) for slot, tiles in self._tiles.items()}

    @property
    def size(self) -> int:
        return sum(self._sizes[slot] for slot, _ in self._allocated)

    def _allocate(self, hint: str, kind: str) -> Typed:
        tile = Typed(self._arith.fresh(hint), kind)
        self._arith.head.append(Op((tile.name,), f"pto.alloc_tile : {kind}"))
        return tile

    def _whole(self, slot: Slot, buffer: int) -> Typed:
        if (slot, buffer) not in self._allocated:
            first, labels = slot.storages[0], {storage.label for storage in slot.storages}
            cols = self._sizes[slot] // first.dtype.size
            is_plain = cols == round_up(first.count, GRAIN) and all(
                (tile.offset, tile.count, tile.dtype) == (build.ZERO, first.count, first.dtype)
                for tile in self._tiles[slot]
            )
            # Views are reshaped first and bitcast last, so a slot that is seen as several types is an integer one.
            element = (
                element_type(first.dtype)
                if {tile.dtype for tile in self._tiles[slot]} == {first.dtype}
                else f"i{first.dtype.bits}"
            )
            self._elements[slot] = "ui8" if self._memory.lives[first].is_mask else element
            kind = tile_type(self._elements[slot], 1, cols, (1, first.count) if is_plain else None)
            self._allocated[slot, buffer] = self._allocate((len(labels) == 1 and first.label) or "t", kind)
        return self._allocated[slot, buffer]

    def _reshaped(self, old: Typed, new: str, in_head: bool = True) -> Typed:
        """A reshape may change one integer type to another; only a bitcast goes to or from a float."""
        types = [old.type, new]
        if _FLOAT.findall(old.type) != _FLOAT.findall(new):
            types[1:1] = [_FLOAT.sub(r"xi\2", kind) for kind in types]
        for source, result in pairwise(dict.fromkeys(types)):
            op = "treshape" if _FLOAT.findall(source) == _FLOAT.findall(result) else "bitcast"
            old = Typed(self._arith.pure(f"pto.{op} {old.name} : {source} -> {result}", in_head=in_head), result)
        return old

    def _view(self, tile: Tile, count: int, kind: str) -> Typed:
        """`count` elements from where the tile starts, as this type."""
        arith, slot, is_fixed = self._arith, self._memory.slot_of[tile.storage], isinstance(tile.offset, Const)
        source, stored = self._whole(slot, self._buffer_of(tile.storage)), slot.storages[0].dtype
        if count * tile.dtype.size < self._sizes[slot]:
            cols, start = count * tile.dtype.size // stored.size, arith.index(tile.viewed_as(stored).offset)
            text = f"pto.subset {source.name}[{arith.index(0)}, {start}] sizes [1, {cols}] : {source.type}"
            part = tile_type(self._elements[slot], 1, cols, (1, cols if is_fixed else "?"))
            source = Typed(arith.pure(text, in_head=is_fixed), part)
        return self._reshaped(source, kind, is_fixed)

    def row(self, tile: Tile, is_signed: bool = True) -> Typed:
        """Rows of as many elements have one shape whatever their dtype, as conversions need."""
        cols, element = (
            round_up(tile.count, GRAIN),
            "ui8" if tile.dtype is U8 and not is_signed else element_type(tile.dtype),
        )
        return self._view(tile, cols, tile_type(element, 1, cols, (1, tile.count)))

    def line(self, tile: Tile) -> Typed:
        """A row exactly as long as those of the matrix that it goes with."""
        return self._view(tile, tile.count, tile_type(element_type(tile.dtype), 1, tile.count))

    def column(self, tile: Tile, rows: int) -> Typed:
        height = round_up(rows, GRAIN)
        return self._view(tile, height, tile_type(element_type(tile.dtype), height, 1, (rows, 1)))

    def row_results(self, tile: Tile, rows: int) -> Typed:
        """Where a reduction puts one result a row, with exactly as many rows as its source."""
        if rows == 1:
            return self.row(tile)
        return self._view(tile, tile.count, tile_type(element_type(tile.dtype), rows, tile.count // rows, (rows, 1)))

    def matrix(self, tile: Tile, rows: int, cols: int) -> Typed:
        return self.region(tile.part(build.ZERO, rows * cols), cols, build.const(rows), build.const(cols))

    def region(self, tile: Tile, pitch: int, rows: Expr, cols: Expr) -> Typed:
        """The tile in rows of `pitch`, of which only so much is valid."""
        total = self._sizes[self._memory.slot_of[tile.storage]] // tile.dtype.size
        is_fixed = isinstance(rows, Const) and isinstance(cols, Const)
        height, width = (tile.count // pitch, pitch) if tile.count > pitch else (1, round_up(pitch, GRAIN))
        if not is_fixed and height > 1:
            height = total // pitch
        elif not is_fixed:
            width = total
        valid = (build.int_of(rows), build.int_of(cols)) if is_fixed else ("?", "?")
        view = self._view(tile, height * width, tile_type(element_type(tile.dtype), height, width, valid))
        if not is_fixed:
            sizes = f"{self._arith.index(rows)}, {self._arith.index(cols)}"
            self._arith.effect(f"pto.set_validshape {view.name}, {sizes} : {view.type}")
        return view
