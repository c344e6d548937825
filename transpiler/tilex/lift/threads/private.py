"""A thread's own variables, arrays and structs: one cell a scalar, with selects for a computed index."""

from collections.abc import Callable, Iterable

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import DType
from tilex.lift.threads import bits
from tilex.lift.threads.builder import Builder, Cell
from tilex.lift.threads.pointers import ADDRESS_BYTES, Leaf, Pointer, Target, chosen, granule, in_units, unset
from tilex.lift.threads.values import span

#: A constant table with more choices than this for a computed index is read from a buffer.
MAX_TABLE_SELECTS = 8


class SeveralError(UnsupportedError):
    """An argument that was taken to be one object is indexed as an array of them."""

    name = ""


class Private(Target):
    """`contents` gives each scalar's byte position, name and first value."""

    def __init__(self, b: Builder, name: str, size: int, contents: Iterable[tuple[int, str, Leaf]]) -> None:
        super().__init__(name, b.tick())
        self.size = size
        self.cells = {position: b.cell(value, label) for position, label, value in contents}
        self.read_only = False
        #: For a constant table: gives the buffer that holds the same bytes.
        self.as_buffer: Callable[[], Target] | None = None
        #: For an argument that is taken to be one object: what to tell a user whose kernel indexes past it.
        self.single: str = ""
        #: Told of each access through a computed index, and whether it writes.
        self.on_indexed: Callable[[Builder, bool], None] = lambda _, __: None

    def _near(self, position: int, size: int) -> list[tuple[int, Cell]]:
        """The cells that share a byte with a value."""
        starts = range(position - ADDRESS_BYTES + 1, position + size)
        return [(at, cell) for at in starts if (cell := self.cells.get(at)) and at + _size(cell.value) > position]

    def _numbers(self, b: Builder, cells: list[tuple[int, Cell]], dtype: DType | None) -> None:
        if dtype is None or any(isinstance(cell.value, Pointer) for _, cell in cells):
            raise UnsupportedError(f"the bits of a pointer, in {self.name}", b.loc, "keep an integer offset")

    def _at(self, b: Builder, position: int, dtype: DType | None) -> Leaf:
        cell = self.cells.get(position)
        if cell and _dtype(cell.value) is dtype:
            return cell.value
        cells = self._near(position, dtype.size if dtype else ADDRESS_BYTES)
        self._numbers(b, cells, dtype)
        assert dtype is not None
        return bits.assemble([(at, cell.expr) for at, cell in cells], position, dtype)

    def _choices(self, b: Builder, pointer: Pointer, size: int) -> tuple[Expr, list[tuple[int, int]]]:
        """A selector, and each value of it that keeps the access inside, with the byte position it stands for."""
        fixed = pointer.offset.offset
        varying = pointer.offset - fixed
        unit = granule(varying) or 1
        selector = in_units(varying, unit)
        start, stop = pointer.window if pointer.window and varying else (0, self.size)
        first, last = -((fixed - start) // unit), (stop - size - fixed) // unit
        low, high = span(selector)
        if low < first or high > last:
            if self.single and not (varying and pointer.window):
                error = SeveralError(f"{self.name} as an array of structs", b.loc, self.single)
                error.name = self.name
                raise error
            inside = build.and_(build.ge(selector, first), build.le(selector, last))
            b.claim(inside, "bounds", f"this index must stay inside {self.name}")
        numbers = range(int(max(first, low)), int(min(last, high)) + 1)
        return selector, [(number, fixed + number * unit) for number in numbers]

    def read(self, b: Builder, pointer: Pointer, dtype: DType | None) -> Leaf:
        position = pointer.offset.constant
        size = dtype.size if dtype else ADDRESS_BYTES
        if position is not None and 0 <= position <= self.size - size:
            return self._at(b, position, dtype)
        if self.as_buffer and position is None and len(self.cells) > MAX_TABLE_SELECTS and not b.unevaluated:
            return self.as_buffer().read(b, pointer, dtype)
        if position is None:
            self.on_indexed(b, False)
        selector, choices = self._choices(b, pointer, size)
        b.computed_indices += 1
        b.spend(len(choices))
        value = self._at(b, choices.pop()[1], dtype) if choices else unset(dtype)
        for number, position in reversed(choices):
            value = chosen(build.eq(selector, number), self._at(b, position, dtype), value)
        return value

    def write(self, b: Builder, pointer: Pointer, value: Leaf) -> None:
        if self.read_only:
            raise InputError(f"{self.name} is constant, but is assigned to", b.loc)
        position = pointer.offset.constant
        if position is not None and 0 <= position <= self.size - _size(value):
            for cell, new in self._written(b, position, value):
                b.set(cell, new)
            return
        if position is None:
            self.on_indexed(b, True)
        selector, choices = self._choices(b, pointer, _size(value))
        b.computed_indices += 1
        for number, position in choices:
            for cell, new in self._written(b, position, value):
                b.set(cell, chosen(build.eq(selector, number), new, cell.value))

    def _written(self, b: Builder, position: int, value: Leaf) -> list[tuple[Cell, Leaf]]:
        cell = self.cells.get(position)
        if cell and _dtype(cell.value) is _dtype(value):
            return [(cell, value)]
        cells = self._near(position, _size(value))
        self._numbers(b, cells, _dtype(value))
        assert isinstance(value, Expr)
        return [(cell, bits.overwrite(cell.expr, position - at, value)) for at, cell in cells]


def _dtype(value: Leaf) -> DType | None:
    return value.dtype if isinstance(value, Expr) else None


def _size(value: Leaf) -> int:
    return value.dtype.size if isinstance(value, Expr) else ADDRESS_BYTES
