"""A thread's array that run-time indices reach, kept in a buffer with one column a thread.

A select for each element suits a few elements that all hold something. The checker follows which elements of a
buffer are written, and its cost does not grow with their number.
"""

from collections.abc import Hashable

from tilex.ir import build, walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.ops import Claim, Undef
from tilex.ir.types import DType
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.loops import MAX_TRIPS
from tilex.lift.threads.memory import Memory
from tilex.lift.threads.pointers import Leaf, Pointer, Target, as_poly, granule, in_units
from tilex.lift.threads.private import Private

#: The most elements that a run-time index may choose among by selects.
MAX_SELECTS = 32
_MARK = "spill"


class SpillError(Exception):
    """More arrays are to be kept in buffers, so the kernel must be lifted again."""


class Spills:
    """Which arrays are kept in buffers. A key names an array's declaration, from one lifting to the next."""

    def __init__(self) -> None:
        self.keys: set[Hashable] = set()
        self._watched: dict[Hashable, str] = {}

    def watch(self, array: Private, key: Hashable) -> None:
        """Leave a mark at each access that a buffer would serve better. Unrolling a loop takes its marks away."""
        label = self._watched.setdefault(key, str(len(self._watched)))
        has_gaps = False

        def indexed(b: Builder, is_write: bool) -> None:
            nonlocal has_gaps  # only a loop's first trial shows them
            if len(array.cells) > MAX_TRIPS and not (b.unevaluated or b.folding):
                self.keys.add(key)
                raise SpillError
            has_gaps |= is_write and any(isinstance(cell.value, Undef) for cell in array.cells.values())
            if has_gaps or len(array.cells) > MAX_SELECTS:
                b.emit(Claim(build.TRUE, _MARK, label))

        array.on_indexed = indexed

    def require_unmarked(self, b: Builder) -> None:
        labels = {stmt.message for stmt in walk.statements(b.body) if isinstance(stmt, Claim) and stmt.kind == _MARK}
        if labels:
            self.keys |= {key for key, label in self._watched.items() if label in labels}
            raise SpillError


class Column(Target):
    """Each thread's own column of a buffer with `count` rows."""

    def __init__(self, name: str, memory: Memory, count: int) -> None:
        super().__init__(name, memory.number)
        self.memory, self.count = memory, count

    def _element(self, b: Builder, pointer: Pointer, dtype: DType | None) -> Pointer:
        assert self.memory.dtype is not None
        size = self.memory.dtype.size
        if dtype is None or dtype.size != size or granule(pointer.offset) % size:
            remedy = f"access {self.name} by its own type, or with constant indices only"
            raise UnsupportedError(
                f"the bytes of {self.name}, which run-time indices reach, as another type", b.loc, remedy
            )
        row = in_units(pointer.offset, size)
        b.claim(
            build.and_(build.ge(row, 0), build.lt(row, self.count)),
            "bounds",
            f"this index must stay inside {self.name}",
        )
        return Pointer((self.memory,), pointer.offset * b.size + as_poly(b.thread) * size)

    def read(self, b: Builder, pointer: Pointer, dtype: DType | None) -> Leaf:
        return self.memory.read(b, self._element(b, pointer, dtype), dtype)

    def write(self, b: Builder, pointer: Pointer, value: Leaf) -> None:
        self.memory.write(b, self._element(b, pointer, None if isinstance(value, Pointer) else value.dtype), value)
