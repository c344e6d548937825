"""The code being built for one block, and how a thread reaches the elements of tiles."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tilex.ir import build, walk
from tilex.ir.elements import flatten
from tilex.ir.errors import CapacityError
from tilex.ir.kernel import SIMD_WIDTH, Kernel
from tilex.ir.ops import Expr, Load, Var
from tilex.ir.origins import stamped
from tilex.ir.types import BOOL, DType, Shape
from tilex.lower.threads import layout as layouts
from tilex.lower.threads.layout import Layout, Nest
from tilex.lower.threads.plan import (
    VECTOR_BYTES,
    Abilities,
    Array,
    Branch,
    Code,
    CopyVector,
    Declare,
    Element,
    Home,
    Set,
    Shuffle,
    Statement,
)
from tilex.lower.threads.scalars import Read, Scalars
from tilex.lower.threads.units import PAIR

#: One thread's share of one tile, past which the stack that it spills to may not hold it.
_MOST_THREAD_BYTES = 32 << 10
#: The width of a bank of shared memory, and the vectors that all the banks hold.
_BANK_BYTES, _BANK_VECTORS = 4, 8


@dataclass(frozen=True)
class Site:
    """Which elements of a buffer each thread touches: by offset, and by axis where distinct indices never meet."""

    offset: Expr
    indices: tuple[Expr, ...]
    active: Expr


@dataclass(frozen=True)
class Touch:
    """A use of shared or global memory. `effect` is "read", "write", or an atomic op whose order cannot be seen."""

    array: Array
    effect: str
    #: The kernel's name for the buffer; None for memory that the planner added.
    buffer: str | None = None
    site: Site | None = None


@dataclass(frozen=True)
class Step(Statement):
    """Code that needs no barrier inside it. Loops and branches outside steps are the same for every thread."""

    body: Code
    touches: tuple[Touch, ...]


@dataclass(frozen=True)
class Held:
    """A tile in registers."""

    array: Array
    layout: Layout


@dataclass(frozen=True)
class Staged:
    """A tile's copy in shared memory: one `slot` of several, each `size` elements long."""

    array: Array
    strides: Shape
    size: int
    slot: Expr = build.ZERO
    #: The contiguous axis and its length, if each row's vectors change places so that a column meets every bank.
    swizzled: tuple[int, int] | None = None

    def offset(self, coords: Sequence[Expr]) -> Expr:
        places = list(coords)
        if self.swizzled:
            axis, columns = self.swizzled
            row = build.total(build.mul(at, step // columns) for at, step in zip(coords, self.strides, strict=True))
            places[axis] = _swizzled(row, coords[axis], columns, VECTOR_BYTES // self.array.dtype.size)
        return build.total(map(build.mul, (self.slot, *places), (self.size, *self.strides)))


def _swizzled(row: Expr, column: Expr, columns: int, lanes: int) -> Expr:
    """Where a column lies in its row. Of eight rows, those that start in one bank each get another order."""
    group = math.gcd(columns // lanes, _BANK_VECTORS)
    turn = build.mod(build.floordiv(row, _BANK_VECTORS // group), group)
    vector = build.binary("xor", build.mod(build.floordiv(column, lanes), group), turn)
    first = build.mul(build.floordiv(column, group * lanes), group)
    return build.add(build.mul(build.add(first, vector), lanes), build.mod(column, lanes))


def guarded(condition: Expr, *body: Statement, otherwise: Code = ()) -> Code:
    if (known := build.constant_of(condition)) is not None:
        return body if known else otherwise
    return (Branch(condition, body, otherwise),)


class Block:
    def __init__(
        self, kernel: Kernel, scalars: Scalars, chosen: dict[Hashable, Layout], abilities: Abilities, frugal: bool
    ) -> None:
        """If `frugal`, it spends no shared memory on speed."""
        self.kernel, self.scalars, self.layouts, self.abilities = kernel, scalars, chosen, abilities
        self.frugal = frugal
        self._scopes: list[list[Statement]] = []
        self._touches: list[Touch] = []
        self._held: dict[Var, tuple[Held, int]] = {}
        #: Tiles that have a copy in shared memory, with the depth of the scope that made it.
        self._staged: dict[Var, tuple[Staged, int]] = {}
        #: Loads that are made only when a matrix unit needs their elements, with the arrays that they read.
        self.deferred: dict[Var, tuple[Load, Array]] = {}
        #: The sums of a matrix unit, which it takes as vectors.
        self.paired: set[Var] = set()
        #: The sizes and scalars that the kernel is passed. Only the host knows the others.
        self.passed: set[Expr] = set()

    def scope(self, fill: Callable[[], None]) -> Code:
        self._forget(lambda tile, _: tile in self.scalars.mutable)
        self._scopes.append([])
        fill()
        code = tuple(self._scopes.pop())
        self._forget(lambda _, depth: depth >= len(self._scopes))
        return code

    def _forget(self, stale: Callable[[Var, int], bool]) -> None:
        self._staged = {tile: copy for tile, copy in self._staged.items() if not stale(tile, copy[1])}

    @contextmanager
    def made_from(self, source: object) -> Iterator[None]:
        start = len(self._scopes[-1])
        yield
        self._scopes[-1][start:] = stamped(self._scopes[-1][start:], source)

    def control(self, stmt: Statement) -> None:
        self._scopes[-1].append(stmt)

    def touch(self, touch: Touch) -> None:
        """Note a use of memory by the next step."""
        self._touches.append(touch)

    @contextmanager
    def touches_put_off(self) -> Iterator[None]:
        """Steps made in here come before the one that the touches so far belong to."""
        waiting, self._touches = self._touches, []
        yield
        self._touches = waiting

    def step(self, *body: Statement) -> None:
        self._scopes[-1].append(Step(body, tuple(self._touches)))
        self._touches = []

    def nest(self, layout: Layout, lanes: int = 1) -> Nest:
        return layouts.nest(layout, self.scalars, lanes)

    def registers(self, name: str, dtype: DType, layout: Layout, lanes: int = 1) -> Held:
        array = Array(name, dtype, layouts.register_extents(layout, lanes), is_vector=lanes > 1)
        if array.size > _MOST_THREAD_BYTES:
            raise CapacityError(
                f"{name} needs {array.size:,} bytes in each thread, and the limit is {_MOST_THREAD_BYTES:,}",
                self.kernel.loc,
                "use smaller tiles or more threads",
            )
        return Held(array, layout)

    def temporary(self, hint: str, dtype: DType, layout: Layout) -> Held:
        return self.registers(self.scalars.namer.fresh(hint), dtype, layout)

    def hold(self, tile: Var, lanes: int = 1) -> Held:
        """The registers of a variable that is about to be set; they are chosen the first time."""
        self._staged.pop(tile, None)
        lanes = PAIR if tile in self.paired else lanes
        if tile not in self._held:
            self._held[tile] = self.registers(tile.name, tile.dtype, self.layouts[tile], lanes), len(self._scopes) - 1
        return self._held[tile][0]

    def own(self, held: Held, coords: Sequence[Expr]) -> Element:
        """An element that this thread holds."""
        lanes = held.array.extents[-1] if held.array.is_vector else 1
        indices = layouts.register_indices(held.layout, coords, lanes)
        return held.array.at(*map(self.clamped, indices, held.array.extents))

    def shared(self, hint: str, dtype: DType, shape: Shape) -> Array:
        return Array(self.scalars.namer.fresh(hint), dtype, (math.prod(shape),), Home.SHARED)

    def shared_at(self, array: Array, shape: Shape, coords: Sequence[Expr], effect: str) -> Element:
        self.touch(Touch(array, effect))
        return array.at(self.clamped(flatten(coords, shape), array.extents[0]))

    def clamped(self, index: Expr, extent: int) -> Expr:
        """An index outside a tile gives an undefined value, but may not fault."""
        index = self.scalars.simplify(index)
        if self.scalars.within(index, 0, extent - 1):
            return index
        return self.scalars.simplify(build.minimum(build.maximum(index, 0), extent - 1))

    def resolve(
        self,
        value: Expr,
        shuffles: list[Statement] | None = None,
        *,
        via_shared: bool = False,
        for_product: bool = False,
    ) -> Expr:
        """`value` with each `Read` made. Shuffles are used only if there is a list to put them in, to run first."""

        def fetch(read: Expr) -> Expr:
            if not isinstance(read, Read):
                return read
            found = self._from_registers(read, shuffles) if read.tile in self._held and not via_shared else None
            return found or self._from_shared(read, via_shared or for_product)

        return walk.Rewriter(fetch)(value)

    def value_at(self, tile: Expr, nest: Nest, shuffles: list[Statement] | None = None) -> Expr:
        return self.resolve(self.scalars.element(tile, nest.coords), shuffles)

    def _from_registers(self, read: Read, shuffles: list[Statement] | None) -> Expr | None:
        scalars, held = self.scalars, self._held[read.tile][0]
        thread = source = scalars.thread.index
        for axis, coord in zip(held.layout, read.coords, strict=True):
            source = build.add(source, axis.distance_to(coord, thread))
        if scalars.equal(source, thread):
            return self.own(held, read.coords)
        if shuffles is None or not all(map(scalars.is_uniform, (element := self.own(held, read.coords)).indices)):
            return None
        spans_groups = any(axis.lanes < axis.threads for axis in held.layout)
        if spans_groups and not scalars.equal(build.floordiv(source, SIMD_WIDTH), build.floordiv(thread, SIMD_WIDTH)):
            return None
        result = Array(scalars.namer.fresh(f"{read.label}_lane"), read.dtype)
        kind, lane = self._lane(scalars.simplify(source))
        shuffles.append(Declare(result, Shuffle(kind, element, lane, dtype=read.dtype)))
        return result.at()

    def _lane(self, source: Expr) -> tuple[Literal["index", "xor"], Expr]:
        if tables := self.scalars.tabulate([source, self.scalars.thread.index]):
            flips = np.unique(tables[0] ^ tables[1])
            if flips.size == 1:
                return "xor", build.const(int(flips[0]))
        return "index", self.scalars.simplify(build.mod(source, SIMD_WIDTH))

    def _from_shared(self, read: Read, for_product: bool) -> Expr:
        if read.tile not in self._staged:
            self._stage(read.tile, for_product)
        copy = self._staged[read.tile][0]
        self.touch(Touch(copy.array, "read"))
        return copy.array.at(self.clamped(copy.offset(read.coords), copy.array.extents[0]))

    def shared_copy(
        self, tile: Var, layout: Layout, *, for_product: bool, slots: int = 1, swizzles: bool = False
    ) -> Staged:
        """Room for a tile, with its runs contiguous. Rows are padded or swizzled, so that a column meets many banks."""
        order = sorted(range(len(layout)), key=lambda k: layout[k].run)
        *rows, columns = (layout[k].padded for k in order)
        conflicts = math.prod(rows) > 1 and columns * tile.dtype.size % (2 * VECTOR_BYTES) == 0
        if conflicts and not (self.frugal or swizzles):
            columns += max((VECTOR_BYTES if for_product else _BANK_BYTES) // tile.dtype.size, 1)
        shape = (*rows, columns)
        strides = tuple(math.prod(shape[order.index(k) + 1 :]) for k in range(len(layout)))
        array = self.shared(f"{tile.name}_shared", tile.dtype, (slots, *shape))
        swizzled = (order[-1], columns) if conflicts and swizzles else None
        return Staged(array, strides, math.prod(shape), swizzled=swizzled)

    def keep_in_shared(self, tile: Var, copy: Staged) -> None:
        """A tile that no registers hold."""
        self._staged[tile] = copy, len(self._scopes) - 1

    def _stage(self, tile: Var, for_product: bool) -> None:
        """Copy a tile to shared memory, outside the loops that do not change it."""
        held, depth = self._held[tile]
        if self.frugal or tile in self.scalars.mutable:
            depth = len(self._scopes) - 1
        copy = self.shared_copy(tile, held.layout, for_product=for_product)
        lanes = 1
        if for_product and self.abilities.matrix_unit.is_tensor_core and tile.dtype is not BOOL:
            lanes = min(layouts.run_of(held.layout), VECTOR_BYTES // tile.dtype.size)
        nest = self.nest(held.layout, lanes)
        offset, mine = self.scalars.simplify(copy.offset(nest.coords)), self.own(held, nest.coords)
        code = nest.around(Set(copy.array.at(offset), mine))
        if lanes > 1:
            *outer, lane = nest.counters
            start = copy.array.at(self.scalars.simplify(build.sub(offset, lane.index)))
            if held.array.is_vector and held.array.extents[-1] == lanes:
                code = layouts.loops(outer, [CopyVector(start, held.array.at(*mine.indices[:-1]))])
            else:
                packed = Array(self.scalars.namer.fresh(f"{tile.name}_out"), tile.dtype, (lanes,), is_vector=True)
                pack = layouts.loops([lane], [Set(packed.at(lane.index), mine)])
                code = layouts.loops(outer, [Declare(packed), *pack, CopyVector(start, packed.at())])
        code = guarded(layouts.first_copy(held.layout, self.scalars), *code)
        self._scopes[depth].append(Step(code, (Touch(copy.array, "write"),)))
        self._staged[tile] = copy, depth
