"""Shares the rows of a block's tiles among several blocks, whatever loops carry them, if no op mixes two rows.

Rows may still meet in memory: the checker, which every result goes through, finds any race that this opens.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tilex.ir import build, ops, walk
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Access, Atomic, Carried, Expr, For, If, Load, Merge, Stmt, Store, Var, While
from tilex.ir.types import Shape
from tilex.rewrite.nest import NotRewrittenError

_FEWEST_ROWS, _GRID_AXES = 16, 3
#: A tile, and the axis along which only a band of it is wanted; None if all of it is.
_Demand = tuple[Expr, int | None]


def _along(tile: Expr, axis: int | None) -> _Demand:
    return tile, axis if axis is not None and tile.shape and tile.shape[axis] > 1 else None


def _needs(tile: Expr, axis: int | None) -> list[_Demand]:
    """What that much of a tile takes of each operand."""
    if axis is None or isinstance(tile, (*ops.ELEMENTWISE, ops.Broadcast)):
        return [_along(operand, axis) for operand in tile.operands]
    match tile:
        case ops.Transpose(value, order):
            return [(value, order[axis])]
        case ops.Reshape(value) if build.squeezed(value.shape) == build.squeezed(tile.shape):
            return [(value, [k for k, n in enumerate(value.shape) if n > 1][sum(n > 1 for n in tile.shape[:axis])])]
        case ops.Take(value, coords):
            return [(value, None), *(_along(coord, axis) for coord in coords)]
        case ops.Reduce(_, value, folded):
            return [(value, axis + (axis >= folded))]
        case ops.Scan(_, value, folded) if folded != axis:
            return [(value, axis)]
        case ops.Dot(left, right):
            rank = len(tile.shape)
            return [(left, None if axis == rank - 1 else axis), (right, None if axis == rank - 2 else axis)]
    if tile.operands:
        raise NotRewrittenError
    return []


class _Bander:
    """Works back from the stores, so each variable's axis is known before the statement that defines it is met."""

    def __init__(self, rows: int, height: int, band: Expr, blocks: dict[Expr, Expr]) -> None:
        self.rows, self.height, self.first = rows, height, build.mul(band, height)
        self.done: dict[_Demand, Expr] = {(old, None): new for old, new in blocks.items()}
        self.axes: dict[Expr, int | None] = {}

    def shape(self, shape: Shape, axis: int | None) -> Shape:
        return tuple(self.height if k == axis else n for k, n in enumerate(shape))

    def part(self, tile: Expr, axis: int | None) -> Expr:
        pending = [root := _along(tile, axis)]
        while pending:
            if missing := [need for need in _needs(*pending[-1]) if need not in self.done]:
                pending += missing
            elif (demand := pending.pop()) not in self.done:
                self.done[demand] = self._made(*demand, [self.done[need] for need in _needs(*demand)])
        return self.done[root]

    def _made(self, tile: Expr, axis: int | None, operands: list[Expr]) -> Expr:
        shape = self.shape(tile.shape, axis)
        if isinstance(tile, Var):
            if self.axes.setdefault(tile, axis) != axis:
                raise NotRewrittenError
            return tile if axis is None else build.var(tile.dtype, shape, tile.name, tile.loc)
        if isinstance(tile, ops.Iota) and axis is not None:
            return build.add(self.first, build.iota(self.height, axis, len(shape)))
        if isinstance(tile, ops.Broadcast | ops.Reshape):
            remade = (build.broadcast if isinstance(tile, ops.Broadcast) else build.reshape)(operands[0], shape)
            return build.inherit(remade, tile)
        return build.rebuild(tile, operands)

    def var(self, var: Var, axis: int | None) -> Var:
        made = self.part(var, axis)
        assert isinstance(made, Var)
        return made

    def access(self, access: Access, axis: int | None) -> Access:
        access = walk.map_access(access, lambda tile: self.part(tile, axis))
        return replace(access, shape=self.shape(access.shape, axis))

    def body(self, body: ops.Body) -> ops.Body:
        return tuple(reversed([self.statement(stmt) for stmt in reversed(body)]))

    def statement(self, stmt: Stmt) -> Stmt:
        match stmt:
            case Load(result, access, fill):
                axis = self.axes.get(result)
                return replace(
                    stmt, result=self.var(result, axis), access=self.access(access, axis), fill=self.part(fill, axis)
                )
            case Store(access, value) if self.rows in access.shape:
                axis = access.shape.index(self.rows)
                return replace(stmt, access=self.access(access, axis), value=self.part(value, axis))
            case Atomic(_, result, access, value) if self.rows in access.shape and not walk.swaps([stmt]):
                axis = access.shape.index(self.rows)
                return replace(
                    stmt, result=self.var(result, axis), access=self.access(access, axis), value=self.part(value, axis)
                )
            case If(condition, then, otherwise, merges):
                merges = tuple(map(self.merge, merges))
                return If(self.part(condition, None), self.body(then), self.body(otherwise), merges, loc=stmt.loc)
            case For() | While():
                return self.loop(stmt)
        raise NotRewrittenError

    def merge(self, merge: Merge) -> Merge:
        axis = self.axes.get(merge.result)
        return Merge(self.var(merge.result, axis), self.part(merge.if_true, axis), self.part(merge.if_false, axis))

    def loop(self, loop: For | While) -> Stmt:
        made: dict[Expr, Carried] = {}
        while pending := [item for item in loop.carried if item.var not in made]:
            # One that nothing has asked for yet is guessed to be like a store.
            item = min(pending, key=lambda item: item.var not in self.axes and item.result not in self.axes)
            guess = item.var.shape.index(self.rows) if self.rows in item.var.shape else None
            axis = self.axes.get(item.result, self.axes.get(item.var, guess))
            init, after = self.part(item.init, axis), self.part(item.next, axis)
            made[item.var] = Carried(self.var(item.var, axis), init, after, self.var(item.result, axis))
        head = walk.map_inputs(replace(loop, carried=()), lambda scalar: self.part(scalar, None))
        assert isinstance(head, For | While)
        return replace(head, body=self.body(loop.body), carried=tuple(made[item.var] for item in loop.carried))


def _banded(kernel: Kernel, rows: int, bands: int) -> Kernel:
    first, *others = kernel.blocks
    if len(kernel.blocks) < _GRID_AXES:
        grid, band, blocks = (*kernel.blocks, build.const(bands)), build.block_index(len(kernel.blocks)), {}
    else:
        grid, band = (build.mul(first, bands), *others), build.mod(block := build.block_index(0), bands)
        blocks = {block: build.floordiv(block, bands)}
    return replace(kernel, grid=grid, body=_Bander(rows, rows // bands, band, blocks).body(kernel.body))


def in_bands(kernel: Kernel) -> Iterator[Kernel]:
    """The kernel, and then with half as many rows a block each time. Its rows are those of its largest store."""
    shapes = [op.access.shape for op in walk.memory_ops(kernel.body) if not isinstance(op, Load)]
    largest = build.squeezed(max(shapes, key=math.prod, default=()))
    yield kernel
    if len(largest) < 2 or kernel.locals:
        return
    rows, bands = largest[0], 2
    with suppress(NotRewrittenError):
        while rows % bands == 0 and rows // bands >= _FEWEST_ROWS:
            yield _banded(kernel, rows, bands)
            bands *= 2
