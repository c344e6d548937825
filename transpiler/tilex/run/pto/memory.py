"""Tiles and global buffers as a kernel runs."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tilex.run.job import Array
from tilex.run.pto.types import DTYPES, Fault, TileType, require

LINE_BYTES = 64
_NOBODY, _SEVERAL = -1, -2


@dataclass
class Storage:
    """On-chip bytes. A bit of `garbage` is set where the same bit of `data` is undefined."""

    data: Array
    garbage: Array

    @staticmethod
    def of(size: int) -> "Storage":
        return Storage(np.zeros(size, np.uint8), np.full(size, 0xFF, np.uint8))


class Tile:
    """Fractal tiles are kept row by row: no operation can tell."""

    def __init__(
        self, kind: TileType, storage: Storage, offset: int = 0, strides: tuple[int, ...] | None = None
    ) -> None:
        size, (rows, columns) = kind.dtype.itemsize, kind.shape
        self.type, self.storage, self.offset = kind, storage, offset
        self.valid = (kind.valid[0] or 0, kind.valid[1] or 0)
        strides = strides or ((columns * size, size) if kind.row_major or kind.is_boxed else (size, rows * size))
        self.values: Array = np.ndarray(kind.shape, kind.dtype, storage.data, offset, strides)
        self.garbage: Array = np.ndarray(kind.shape, f"i{size}", storage.garbage, offset, strides)

    def set_valid(self, rows: int, columns: int) -> None:
        fits = 0 <= rows <= self.type.shape[0] and 0 <= columns <= self.type.shape[1]
        require(
            fits, "bounds", f"makes {rows} x {columns} valid in a tile of {self.type.shape[0]} x {self.type.shape[1]}"
        )
        self.valid = rows, columns

    def read(self, shape: tuple[int, int] | None = None) -> tuple[Array, Array]:
        """The valid part, or a corner of another shape, and which of its elements are garbage."""
        rows, columns = self._corner(shape or self.valid)
        return self.values[:rows, :columns], self.garbage[:rows, :columns] != 0

    def write(self, values: Any, garbage: Any, shape: tuple[int, int] | None = None) -> None:
        rows, columns = self._corner(shape or self.valid)
        self.values[:rows, :columns] = values
        self.garbage[:rows, :columns] = -np.asarray(garbage, np.int8)

    def clobber(self) -> None:
        self.garbage[...] = -1

    def flat(self) -> tuple[Array, Array]:
        """The elements from the tile's start, in memory order."""
        span = slice(self.offset, self.offset + self.type.bytes)
        return self.storage.data[span].view(self.type.dtype), self.storage.garbage[span].view(self.garbage.dtype)

    def _corner(self, shape: tuple[int, int]) -> tuple[int, int]:
        if shape[0] > self.type.shape[0] or shape[1] > self.type.shape[1]:
            raise Fault(
                "bounds", f"reaches {shape[0]} x {shape[1]} of a tile of {self.type.shape[0]} x {self.type.shape[1]}"
            )
        return shape


class Buffer:
    """Global memory, with the block that wrote and the block that read each element."""

    def __init__(self, name: str, array: Array | None, is_scratch: bool = False) -> None:
        self.name, self.array = name, array
        self.garbage = np.ones(array.size, bool) if is_scratch and array is not None else None
        self.writers: Array | None = None
        self.readers: Array | None = None
        #: Most buffers are only read, so reads are merely listed until the first write.
        self.readings: list[tuple[View, int]] = []
        #: The block whose scalar cache holds each line that it has written.
        self.lines: dict[int, int] = {}


@dataclass(frozen=True)
class View:
    """A pointer, or a strided window. Offsets and strides count elements."""

    buffer: Buffer
    element: str
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    layout: str = field(default="", compare=False)

    def moved(self, offset: int) -> "View":
        return replace(self, offset=self.offset + offset)

    def part_of(self, flat: Array) -> Array:
        size = flat.itemsize
        return np.ndarray(
            self.shape, flat.dtype, flat.view(np.uint8), self.offset * size, [s * size for s in self.strides]
        )

    def _memory(self) -> Array:
        name, array = self.buffer.name, self.buffer.array
        if array is None:
            raise Fault("input", f"reaches {name}, which the inputs and the launch file leave out")
        reach = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        first, last = (self.offset + sum(pick(part, 0) for part in reach) for pick in (min, max))
        if first < 0 or last >= array.size:
            raise Fault("bounds", f"reaches elements {first} to {last} of {name}, which has {array.size}")
        return self.part_of(array.view(DTYPES[self.element]))

    def _note_read(self, block: int) -> None:
        assert self.buffer.readers is not None
        readers = self.part_of(self.buffer.readers)
        readers[...] = np.where((readers == _NOBODY) | (readers == block), block, _SEVERAL)

    def _require_own(self, blocks: Array, block: int, exempt: Any, doing: str) -> None:
        if ((blocks != _NOBODY) & (blocks != block) & ~np.asarray(exempt)).any():
            raise Fault("race", f"{doing.format(self.buffer.name)} (block {block})")

    def load(self, block: int) -> tuple[Array, Any]:
        buffer, values = self.buffer, self._memory()
        if buffer.writers is None:
            buffer.readings.append((self, block))
        else:
            self._require_own(
                self.part_of(buffer.writers), block, False, "reads elements of {} that another block writes"
            )
            self._note_read(block)
        return values, False if buffer.garbage is None else self.part_of(buffer.garbage)

    def store(self, values: Array, garbage: Array, block: int, adds: bool = False) -> None:
        """Atomic stores count as those of one block, `_SEVERAL`. Stores of one value are no race."""
        buffer, memory = self.buffer, self._memory()
        assert buffer.array is not None
        if buffer.garbage is not None:
            self.part_of(buffer.garbage)[...] = garbage | (adds & self.part_of(buffer.garbage))
        elif garbage.any():
            raise Fault("uninit", f"stores garbage to {buffer.name}: it comes from memory that nothing wrote")
        if buffer.writers is None:
            buffer.writers, buffer.readers = np.full((2, buffer.array.size), _NOBODY, np.int32)
            while buffer.readings:
                View._note_read(*buffer.readings.pop())
        assert buffer.readers is not None
        writers = self.part_of(buffer.writers)
        exempt = writers == _SEVERAL if adds else memory == values
        self._require_own(writers, block, exempt, "writes elements of {} that another block writes")
        self._require_own(self.part_of(buffer.readers), block, False, "writes elements of {} that another block reads")
        writers[...] = _SEVERAL if adds else block
        memory[...] = memory + values if adds else values

    def claim_line(self, block: int) -> None:
        """A scalar store writes back its whole cache line."""
        owner = self.buffer.lines.setdefault(self.offset * DTYPES[self.element].itemsize // LINE_BYTES, block)
        require(
            owner == block, "race", f"writes a {LINE_BYTES} B line of {self.buffer.name} that block {owner} writes too"
        )

    def matrix_shape(self, row_major: bool) -> tuple[int, int]:
        """The leading axes count as more rows, or as more columns."""
        *outer, rows, columns = (1, 1, *self.shape)
        return (math.prod(outer) * rows, columns) if row_major else (rows, math.prod(outer) * columns)
