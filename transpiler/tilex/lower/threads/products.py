"""Matrix products: on a matrix unit where it gives the exact result, else by multiplying and adding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.ops import Cast, Dot, Expr, Var
from tilex.lower.threads.block import Block, Held
from tilex.lower.threads.layout import Layout, Nest, loops
from tilex.lower.threads.memory import Transfer, split_by_interior
from tilex.lower.threads.plan import Code, Declare, Element, Home, LoadBlocks, Loop, Multiply, Set
from tilex.lower.threads.scalars import Read
from tilex.lower.threads.units import BLOCK, PAIR, MatrixUnit

#: The loop along the summed axis is unrolled if that makes no more multiplications than this.
_MOST_UNROLLED = 2048


def multiply(block: Block, target: Var, dot: Dot, start: Callable[[], None]) -> None:
    """Add a product to `target`, which `start` sets first. Each thread keeps its sums and a slice of each operand."""
    scalars, layout = block.scalars, block.layouts[target]
    *batch, rows, columns = layout
    depth = dot.left.shape[-1]
    k = scalars.counter("k", depth)
    along = k.index if depth > 1 else build.ZERO
    nest = block.nest(layout)
    *outer, row, column = nest.coords
    slices = []
    for side, operand, axis in (("lhs", dot.left, rows), ("rhs", dot.right, columns)):
        held = block.temporary(side, dot.dtype, (*batch, axis))
        part = block.nest(held.layout)
        *lead, coord = part.coords
        element = scalars.element(operand, (*lead, coord, along) if side == "lhs" else (*lead, along, coord))
        slices.append((held, part, build.cast(block.resolve(element, via_shared=True), dot.dtype)))
    with block.touches_put_off():
        start()
    fetch = [
        stmt
        for held, part, value in slices
        for stmt in (Declare(held.array), *part.around(Set(block.own(held, part.coords), value)))
    ]
    product = build.mul(block.own(slices[0][0], (*outer, row)), block.own(slices[1][0], (*outer, column)))
    mine = block.own(block.hold(target), nest.coords)
    body = (*fetch, *nest.around(Set(mine, build.add(mine, product))))
    unrolled = depth * math.prod(counter.extent for counter in nest.counters) <= _MOST_UNROLLED
    block.step(*([Loop(k.var, build.ZERO, build.const(depth), build.ONE, body, unrolled)] if depth > 1 else body))


def multiply_on_unit(block: Block, target: Var, dot: Dot, start: Callable[[], None], unit: MatrixUnit) -> None:
    scalars, layout = block.scalars, block.layouts[target]
    depth = BLOCK * unit.depth(dot)
    steps = [scalars.counter("k", dot.left.shape[-1] // depth)] if dot.left.shape[-1] > depth else []
    first = build.mul(steps[0].index, depth) if steps else build.ZERO
    left, right = (_Operand(block, target, dot, unit, is_left, first) for is_left in (True, False))
    with block.touches_put_off():
        start()

    *batch, rows, columns = layout
    counts = [*(axis.repeats for axis in batch), rows.repeats // unit.height, columns.repeats]
    counters = [scalars.counter(f"r{k or ''}", count) for k, count in enumerate(counts)]
    *lead, row, column = (counter.index if counter.extent > 1 else build.ZERO for counter in counters)
    heights = [build.add(build.mul(row, unit.height), k) for k in range(unit.height)]
    depths = [build.const(k) for k in range(unit.depth(dot))]
    instruction = Multiply(
        tuple(_pair(block, block.hold(target), (*lead, height, column)) for height in heights),
        tuple(_pair(block, left.held, (*lead, height, k)) for k in depths for height in heights),
        tuple(_pair(block, right.held, (*lead, column, k)) for k in depths),
    )
    products = loops([counter for counter in counters if counter.extent > 1], [instruction])

    def code(inside: bool) -> Code:
        return loops(steps, (*left.fetch(inside), *right.fetch(inside), *products))

    block.step(*split_by_interior([side.transfer for side in (left, right) if side.transfer], code))


def _pair(block: Block, held: Held, repeats: Sequence[Expr]) -> Element:
    """This thread's two elements of one block."""
    indices = (index for index, axis in zip(repeats, held.layout, strict=True) if axis.repeats > 1)
    return held.array.at(*map(block.scalars.simplify, indices))


class _Operand:
    """One instruction's depth of an operand, from `first` on, and the code that brings it into registers."""

    def __init__(self, block: Block, target: Var, dot: Dot, unit: MatrixUnit, is_left: bool, first: Expr) -> None:
        self.block, self.is_left, self.first = block, is_left, first
        self.tile = tile = dot.left if is_left else dot.right
        layout: Layout = unit.operand(dot, block.layouts[target], is_left)
        self.held = block.registers(block.scalars.namer.fresh("lhs" if is_left else "rhs"), tile.dtype, layout, PAIR)
        self.nest: Nest = block.nest(layout)
        self.via_shared = walk.depends_on(tile, {target})  # the sums overwrite it
        self.value = value = self.element(self.nest.coords)
        self.transfer: Transfer | None = None
        self.code: Code = ()
        source = value.value if isinstance(value, Cast) else value
        if isinstance(source, Read) and source.tile in block.deferred:
            load, array = block.deferred[source.tile]
            self.transfer = Transfer(block, load, array, replace(self.nest, coords=source.coords))
            return
        fetched = block.resolve(value, via_shared=self.via_shared, for_product=True)
        if unit.is_tensor_core and tile.dtype.size == 2 and _is_shared(fetched):
            self.code = self._by_blocks()
        self.code = self.code or self.nest.around(Set(block.own(self.held, self.nest.coords), fetched))

    def element(self, coords: Sequence[Expr]) -> Expr:
        *lead, across, along = coords
        along = build.add(self.first, along)
        return self.block.scalars.element(self.tile, (*lead, across, along) if self.is_left else (*lead, along, across))

    def fetch(self, inside: bool) -> Code:
        block, held, coords = self.block, self.held, self.nest.coords
        if self.transfer is None:
            return Declare(held.array), *self.code
        if not isinstance(self.value, Cast):
            return Declare(held.array), *self.transfer.read(held, coords, inside)
        raw = replace(held, array=replace(held.array, name=f"{held.array.name}_raw", dtype=self.value.value.dtype))
        convert = Set(block.own(held, coords), build.cast(block.own(raw, coords), self.value.dtype))
        reads = self.transfer.read(raw, coords, inside)
        return Declare(raw.array), *reads, Declare(held.array), *self.nest.around(convert)

    def _by_blocks(self) -> Code:
        """Four blocks an instruction, each lane giving the address of a row. Empty unless rows are aligned vectors."""
        block, scalars = self.block, self.block.scalars
        *batch, across, _ = self.held.layout
        if across.repeats % 2:
            return ()
        outer = block.nest(tuple(batch))
        twins = scalars.counter("twin", across.repeats // 2)
        twin = twins.index if twins.extent > 1 else build.ZERO
        thread, within = scalars.thread.index, scalars.counter("e", BLOCK)
        group = build.floordiv(across.digit(thread), BLOCK)
        # An instruction wants its operands in consecutive registers: the left by columns, the right by rows.
        order = [(i, k) if self.is_left else (k, i) for k in range(2) for i in range(2)]
        low, high = (build.mod(build.floordiv(thread, size), 2) for size in (BLOCK, 2 * BLOCK))
        side, depth = (low, high) if self.is_left else (high, low)
        repeat = build.add(build.mul(twin, 2), side)
        corner = (
            build.mul(build.add(build.mul(repeat, across.threads // BLOCK), group), BLOCK),
            build.mul(depth, BLOCK),
        )
        for transposed in (False, True):
            offsets = (build.mod(thread, BLOCK), within.index)[:: -1 if transposed else 1]
            coords = (*outer.coords, *map(build.add, corner, offsets))
            place = block.resolve(self.element(coords), via_shared=True, for_product=True)
            assert isinstance(place, Element)
            start = scalars.simplify(build.sub(place.indices[0], within.index))
            if not walk.depends_on(start, {within.var}) and scalars.divisor(start) % BLOCK == 0:
                lead = [build.floordiv(coord, axis.threads) for coord, axis in zip(outer.coords, batch, strict=True)]
                repeats = [(build.add(build.mul(twin, 2), i), build.const(k)) for i, k in order]
                targets = tuple(_pair(block, self.held, (*lead, *repeat)) for repeat in repeats)
                load = LoadBlocks(targets, place.array.at(start), transposed)
                return outer.around(*loops([twins] if twins.extent > 1 else [], [load]))
        return ()


def _is_shared(value: Expr) -> bool:
    return isinstance(value, Element) and value.array.home is Home.SHARED
