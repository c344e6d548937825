"""Reads a tile as a function of its coordinates, in the nest form."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilex.ir import build, ops
from tilex.ir.elements import flatten, iotas, unflatten
from tilex.ir.evaluate import static_value
from tilex.ir.ops import Binary, Broadcast, Dot, Expr, Iota, Reduce, Reshape, Select, Take, Transpose, Undef, Var
from tilex.ir.types import BOOL, INDEX
from tilex.rewrite import digits, nest
from tilex.rewrite.folds import Normaliser
from tilex.rewrite.nest import NestFacts, Read, Stack, Tile
from tilex.rewrite.networks import Networks
from tilex.rewrite.rolling import roll

Coords = tuple[Expr, ...]


class Pointwise:
    def __init__(self, facts: NestFacts, normal: Normaliser) -> None:
        self.facts, self.normal = facts, normal
        #: What stands for a variable whose statement is gone.
        self.defined: dict[Expr, Expr] = {}
        self._done: dict[tuple[Expr, Coords], Expr] = {}
        self._tiles: dict[Expr, Expr] = {}
        self._stacks: dict[Expr, Tile | None] = {}
        self._stages: dict[Expr, int] = {}
        self._networks = {op: Networks(op) for op in ops.ASSOCIATIVE}

    def redefine(self, values: Mapping[Expr, Expr]) -> None:
        """For variables that may have been read already."""
        self.defined |= values
        self._done, self._tiles, self._stacks = {}, {}, {}

    def whole(self, tile: Expr) -> Expr:
        """The same tile, as a `Tile` over new axes if it is no scalar."""
        if tile not in self._tiles:
            axes = nest.axes_of(tile.shape)
            value = self.at(tile, axes)
            self._tiles[tile] = nest.tile(axes, value) if axes else value
        return self._tiles[tile]

    def at(self, tile: Expr, coords: Sequence[Expr]) -> Expr:
        pairs = zip(coords, tile.shape, strict=True) if tile.shape else ()
        request = tile, tuple(coord if extent > 1 else build.ZERO for coord, extent in pairs)
        if request not in self._done:
            value = self._element(*request)
            positional = value.dtype in (INDEX, BOOL) and (tile.shape or nest.free_axes(value))
            self._done[request] = value if positional else build.inherit(value, tile)
        return self._done[request]

    def _moved(self, tile: Expr, coords: Sequence[Expr]) -> Expr:
        return self.at(tile, [self._tidy(coord) for coord in coords])

    def _tidy(self, coord: Expr) -> Expr:
        return self.facts.simplify(digits.refitted(coord))

    def _reduction(self, tile: Expr, coords: Coords) -> Expr | None:
        if not isinstance(tile, Binary | Reduce) or tile.op not in ops.ASSOCIATIVE:
            return None
        networks = self._networks[tile.op]
        return networks.reduction(tile, coords, self._moved) if networks.gathers(tile) else None

    def _element(self, tile: Expr, coords: Coords) -> Expr:
        if (reduced := self._reduction(tile, coords)) is not None:
            return reduced
        match tile:
            case Var() if tile in self.defined:
                return self.at(self.defined[tile], coords)
            case Tile(axes, value):
                return nest.substitute(value, dict(zip(axes, coords, strict=True)))
            case Iota(along):
                return coords[along]
            case Broadcast(value):
                return self.at(value, coords)
            case Transpose(value, order):
                return self.at(value, [coords[order.index(k)] for k in range(len(order))])
            case Reshape(value) if build.squeezed(value.shape) == build.squeezed(tile.shape):
                moving = (coord for coord, extent in zip(coords, tile.shape, strict=True) if extent > 1)
                return self.at(value, [next(moving) if extent > 1 else build.ZERO for extent in value.shape])
            case Reshape(value):
                return self._moved(value, unflatten(flatten(coords, tile.shape), value.shape))
            case Take(value, inner):
                return self._gathered(value, tuple(self._tidy(self.at(coord, coords)) for coord in inner))
            case Stack(options):
                if (which := build.int_of(coords[0])) is not None:
                    return self.at(options[which], coords[1:]) if 0 <= which < len(options) else build.undef(tile.dtype)
                if rolled := self._rolled(tile):
                    return self.facts.simplify(self.at(rolled, coords))
                return build.take(nest.stack([self.at(option, coords[1:]) for option in options]), coords[:1])
            case Select() if choice := _as_choice(tile):
                return self._element(choice, coords)
            case Select(condition, if_true, if_false):
                return self._selected(self.facts.simplify(self.at(condition, coords)), if_true, if_false, coords)
            case Reduce(op, value, along) if op in ops.ASSOCIATIVE:
                each = nest.axis(value.shape[along])
                return nest.fold(op, (each,), build.TRUE, self.at(value, (*coords[:along], each, *coords[along:])))
            case Dot(left, right, tf32):
                each = nest.axis(left.shape[-1])
                left, right = (self.facts.simplify(self.normal(self.whole(side))) for side in (left, right))
                sides = self.at(left, (*coords[:-1], each)), self.at(right, (*coords[:-2], each, coords[-1]))
                product = build.mul(*(build.cast(side, tile.dtype) for side in sides))
                return nest.fold("add", (each,), build.TRUE, product, "tf32" if tf32 else "dot")
            case Read(_, index):
                return replace(tile, index=tuple(self.at(item, coords) for item in index), shape=())
            case Reduce(_, value) | ops.Scan(_, value):
                opaque = replace(tile, value=self.whole(value))
                return build.take(opaque, coords) if coords else opaque
            case Var() if tile.shape:
                return build.take(tile, coords)
        return nest.remade(tile, [self.at(operand, coords) for operand in tile.operands])

    def _rolled(self, stack: Stack) -> Tile | None:
        """A stack of like tiles as one. Reductions are left out, since they may have a value only in some lanes."""
        if stack not in self._stacks:
            self._stacks[stack] = None
            which, *axes = nest.axes_of(stack.shape)
            if gather := _as_gather(stack, (which, *axes)):
                self._stacks[stack] = nest.tile((which, *axes), self._moved(*gather))
            elif not any(self._networks[op].gathers(each) for op in ("add", "min", "max") for each in stack.options):
                options = [self.facts.simplify(self.at(option, axes)) for option in stack.options]
                rolled = roll([[option] for option in options], which, self.facts)
                rolled = rolled or roll([[self.normal(option)] for option in options], which, self.facts)
                self._stacks[stack] = nest.tile((which, *axes), rolled[0]) if rolled else None
        return self._stacks[stack]

    def _selected(self, test: Expr, if_true: Expr, if_false: Expr, coords: Coords) -> Expr:
        if (known := build.constant_of(test)) is not None:
            return self.at(if_true if known else if_false, coords)
        first, second = self.at(if_true, coords), self.at(if_false, coords)
        if isinstance(first, Undef) or (isinstance(second, Undef) and not _may_race(first)):
            return second if isinstance(first, Undef) else first
        return build.select(test, first, second)

    def _gathered(self, tile: Expr, coords: Coords) -> Expr:
        """Each stage of a shuffle network that is no reduction would double the expression, so it stays a gather."""
        if self._stage_count(tile) < 2 or isinstance(tile, Stack):
            return self.at(tile, coords)
        inner = tile
        while isinstance(inner, Select) and (known := build.constant_of(self._test(inner, coords))) is not None:
            inner = inner.if_true if known else inner.if_false
        if self._stage_count(inner) < 2 or isinstance(inner, Take | Broadcast | Reshape):
            return self.at(tile, coords)
        if inner.shape == tile.shape and self._reduction(inner, coords) is not None:
            return self.at(tile, coords)
        return build.take(self.whole(tile), coords)

    def _test(self, choice: Select, coords: Coords) -> Expr:
        return self.facts.simplify(self.at(choice.condition, coords))

    def _stage_count(self, tile: Expr) -> int:
        """The gathers that follow one another on the way to `tile`, back to the last reduction or broadcast."""
        if tile not in self._stages:
            if isinstance(tile, Take):
                spreads = not tile.shape or isinstance(tile.value, Reduce | Dot)
                count = 0 if spreads else 1 + self._stage_count(tile.value)
            elif tile.shape and not isinstance(tile, Reduce | Dot | ops.Scan | Read | Tile):
                count = max(map(self._stage_count, tile.operands), default=0)
            else:
                count = 0
            self._stages[tile] = count
        return self._stages[tile]


def _as_gather(stack: Stack, axes: Coords) -> tuple[Expr, list[Expr]] | None:
    """A tile and coordinates, if every option gathers from that tile at places that are known now."""
    first = stack.options[0]
    if not all(isinstance(option, Take) and option.value == first.operands[0] for option in stack.options):
        return None
    coords = []
    for column in zip(*(option.operands[1:] for option in stack.options), strict=True):
        tables = [np.broadcast_to(table, first.shape) for item in column if (table := static_value(item)) is not None]
        coord = digits.fit_expression(np.stack(tables), axes) if len(tables) == len(column) else None
        if coord is None:
            return None
        coords.append(coord)
    return first.operands[0], coords


def _as_choice(chain: Select) -> Expr | None:
    """Selects that pick option `k` where one index is `k`, as a gather from the stack of options."""
    which, options = nest.options_of(chain)
    table = static_value(which) if len(options) > 1 else None
    if table is None or table.min() < 0 or table.max() != len(options) - 1:
        return None
    coords, rest = iotas(chain.shape), options[-1]
    if all(isinstance(option, Take) and option.coords == rest.operands[1:] for option in options):
        coords, options = rest.operands[1:], [option.operands[0] for option in options]
    else:
        options = [build.broadcast(option, chain.shape) for option in options]
    if len({option.shape for option in options}) > 1:
        return None
    return build.broadcast(build.take(nest.stack(options), [which, *coords]), chain.shape)


def _may_race(value: Expr) -> bool:
    """Whether it reads memory that another block may be writing, so that its mask must stay."""
    return isinstance(value, Read) and value.epoch is not None
