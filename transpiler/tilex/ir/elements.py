"""Re-indexing: a tile as a function of its coordinates."""

import math
from collections.abc import Sequence

from tilex.ir import build, walk
from tilex.ir.ops import ELEMENTWISE, Broadcast, Expr, Iota, Reshape, Take, Transpose, Var
from tilex.ir.types import Shape

Coords = tuple[Expr, ...]
_Request = tuple[Expr, Coords]
_MOST_SHUFFLES = 6


def iotas(shape: Shape) -> Coords:
    """The coordinates of every element of a tile, which broadcast to its shape."""
    return tuple(build.iota(n, axis, len(shape)) if n > 1 else build.ZERO for axis, n in enumerate(shape))


def flatten(coords: Sequence[Expr], shape: Shape) -> Expr:
    return build.total(build.mul(coord, math.prod(shape[axis + 1 :])) for axis, coord in enumerate(coords))


def unflatten(position: Expr, shape: Shape) -> Coords:
    coords = [build.floordiv(position, math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    outermost = next((axis for axis, n in enumerate(shape) if n > 1), -1)
    return tuple(coord if axis == outermost else build.mod(coord, shape[axis]) for axis, coord in enumerate(coords))


class Indexer:
    """`at(tile, coords)` is `tile[coords]`, pushed down through element-wise and shape ops.

    The coordinates are scalars, for one element, or index tiles. The result broadcasts to their common shape, and
    is made of element-wise ops over the coordinates, scalars and `build.take`s of the tiles that are opaque.
    """

    #: The ops whose every operand is read at the result's own coordinates.
    pointwise: tuple[type[Expr], ...] = (*ELEMENTWISE, Broadcast)

    def __init__(self) -> None:
        self._done: dict[_Request, Expr] = {}

    def at(self, tile: Expr, coords: Sequence[Expr]) -> Expr:
        root = _request(tile, coords)
        pending = [root]
        while pending:
            request = pending[-1]
            if request not in self._done:
                needs = self._needs(*request)
                if missing := [need for need in needs if need not in self._done]:
                    pending += missing
                    continue
                self._done[request] = self._combine(*request, [self._done[need] for need in needs])
            pending.pop()
        return self._done[root]

    def opaque(self, tile: Expr, coords: Coords) -> Expr:
        """The elements of a variable, reduction, scan or product."""
        return build.take(tile, coords)

    def _needs(self, tile: Expr, coords: Coords) -> list[_Request]:
        if not tile.shape:
            return []
        if isinstance(tile, self.pointwise):
            return [_request(operand, coords) for operand in tile.operands]
        match tile:
            case Transpose(value, order):
                return [_request(value, [coords[order.index(axis)] for axis in range(len(order))])]
            case Reshape(value) if build.squeezed(value.shape) == build.squeezed(tile.shape):
                moving = (coord for coord, n in zip(coords, tile.shape, strict=True) if n > 1)
                return [(value, tuple(next(moving) if n > 1 else build.ZERO for n in value.shape))]
            case Reshape(value):
                return [_request(value, unflatten(flatten(coords, tile.shape), value.shape))]
            case Take(value, inner):
                return [_request(value, [self.at(coord, coords) for coord in inner])]
        return []

    def _combine(self, tile: Expr, coords: Coords, parts: list[Expr]) -> Expr:
        if not tile.shape:
            return tile
        if isinstance(tile, Broadcast | Transpose | Reshape | Take):
            return parts[0]
        if isinstance(tile, Iota):
            return coords[tile.axis]
        return build.rebuild(tile, parts) if parts else self.opaque(tile, coords)


class ShallowIndexer(Indexer):
    """Leaves the end of a long chain of shuffles opaque, since each link may double the elements that it is made of."""

    def __init__(self) -> None:
        super().__init__()
        #: The most shuffles that a variable has been through on its way to a node.
        self._depths: dict[Expr, float] = {}

    def is_opaque(self, tile: Expr) -> bool:
        if not isinstance(tile, Take):
            return False
        for node in walk.postorder([tile], self._depths):
            below = max(map(self._depths.__getitem__, node.operands), default=0 if isinstance(node, Var) else -math.inf)
            self._depths[node] = below + isinstance(node, Take)
        return self._depths[tile] > _MOST_SHUFFLES

    def _needs(self, tile: Expr, coords: Coords) -> list[_Request]:
        return [] if self.is_opaque(tile) else super()._needs(tile, coords)

    def _combine(self, tile: Expr, coords: Coords, parts: list[Expr]) -> Expr:
        is_left = tile.shape and self.is_opaque(tile)
        return self.opaque(tile, coords) if is_left else super()._combine(tile, coords, parts)


def _request(tile: Expr, coords: Sequence[Expr]) -> _Request:
    pairs = zip(coords, tile.shape, strict=True) if tile.shape else ()
    return tile, tuple(coord if n > 1 else build.ZERO for coord, n in pairs)


def at(tile: Expr, coords: Sequence[Expr]) -> Expr:
    return Indexer().at(tile, coords)
