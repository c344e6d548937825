"""Shows that a block's threads keep apart, by evaluating their lane maps.

Each index is a compile-time tile plus a rest. Two accesses meet only where their tiles agree modulo whatever
divides the difference of the rests, and NumPy can list those places.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilex.ir import build, work
from tilex.ir.arith import Array
from tilex.ir.kernel import Model
from tilex.ir.poly import ELEMENT, Monomial, Poly, level
from tilex.ir.ranges import Ranges
from tilex.ir.types import MAX_TILE_ELEMENTS, Shape
from tilex.safety.lanes import ValueNumbers, numbered, positions
from tilex.safety.prover import Prover
from tilex.safety.sites import GRID_AXES, Frame
from tilex.safety.touches import Touch

_MOST_PLACES = 1 << 19


@dataclass(frozen=True)
class Footprint:
    """For each index of an access: its rest, and its compile-time part at the elements that may be active."""

    rests: tuple[Poly, ...]
    columns: tuple[Array, ...]
    #: Who makes each element's access: a thread, or a position in an index tile.
    agents: Array
    active: Array


def joined(footprints: Sequence[Footprint]) -> Footprint:
    """Footprints with equal rests, as one."""
    columns = tuple(np.concatenate(parts) for parts in zip(*(item.columns for item in footprints), strict=True))
    agents = np.concatenate([item.agents for item in footprints])
    return Footprint(footprints[0].rests, columns, agents, footprints[0].active)


def spread(places: Array, shift: Poly, ranges: Ranges) -> Array | None:
    """`places` moved by every value that `shift` may take, and perhaps by others; None if those are too many."""
    places = np.unique(places)
    for monomial, c in shift.terms.items():
        term = Poly({monomial: c})
        (low, high), step = ranges.bounds(term), ranges.divisor(term)
        if not (high - low) / step * len(places) <= _MOST_PLACES:
            return None
        moves = np.arange(-(-int(low) // step) * step, int(high) + 1, step)
        work.spend(len(places) * len(moves) // 16)
        places = np.unique(places[:, None] + moves)
    return places


class Collisions:
    def __init__(self, prover: Prover) -> None:
        self._prover = prover
        self._numbers = ValueNumbers(prover.program, prover.lanes)
        self._footprints: dict[tuple[Touch, bool], Footprint] = {}
        self._tile_shapes: dict[Shape, int] = {}

    def footprint(self, touch: Touch, by_axis: bool) -> Footprint:
        if (touch, by_axis) not in self._footprints:
            active = np.broadcast_to(self._prover.lanes.possible(touch.mask), touch.shape)
            indices = touch.indices if by_axis and touch.indices else (touch.offset,)
            rests, tiles = zip(*(self._parted(self._prover.facts.poly(index)) for index in indices), strict=True)
            columns = tuple(np.broadcast_to(tile, touch.shape)[active] for tile in tiles)
            self._footprints[touch, by_axis] = Footprint(rests, columns, self._agents(touch)[active], active)
        return self._footprints[touch, by_axis]

    def _parted(self, poly: Poly) -> tuple[Poly, Array]:
        rest, tile = {}, np.zeros((), np.int64)
        for monomial, c in poly.terms.items():
            known = self._prover.lanes.value(build.mul(build.product(monomial), c))
            if known is None:
                rest[monomial] = c
            else:
                tile = tile + known
        return Poly(rest), tile

    def _agents(self, touch: Touch) -> Array:
        if self._prover.kernel.model is Model.THREADS:
            return positions(touch.shape) // math.prod(touch.shape[1:])
        tile = self._tile_shapes.setdefault(build.squeezed(touch.access.shape), len(self._tile_shapes))
        return np.asarray(positions(touch.shape) // touch.width + tile * MAX_TILE_ELEMENTS)

    def _modulus(self, first: Poly, second: Poly, equal_axes: frozenset[int]) -> int:
        """A number that divides the difference of two rests; 0 if they are equal."""

        def differs(monomial: Monomial) -> bool:
            return level(monomial) == ELEMENT or any(self._prover.program.axes(a) - equal_axes for a in monomial)

        (own, fixed), (others, also_fixed) = first.partition(differs), second.partition(differs)
        return math.gcd(*map(self._prover.facts.ranges.divisor, (own, others, fixed - also_fixed)))

    def _places(self, first: Footprint, second: Footprint, equal_loops: Sequence[Frame]) -> Array:
        """Numbers for the elements of both, which differ only where the addresses do."""
        work.spend(200 + (len(first.agents) + len(second.agents)) // 16)
        equal_axes = frozenset({*GRID_AXES, *(loop.axis for loop in equal_loops)})
        columns = []
        for a, b, one, other in zip(first.rests, second.rests, first.columns, second.columns, strict=True):
            modulus, both = self._modulus(a, b, equal_axes), np.concatenate([one, other])
            columns.append(both % modulus if 0 < modulus < 1 << 62 else both if modulus == 0 else both * 0)
        return np.broadcast_to(numbered(columns), columns[0].shape)

    def may_meet(self, first: Footprint, second: Footprint, equal_loops: Sequence[Frame]) -> bool:
        """Whether different agents may touch one element, in runs that are on the same trips of `equal_loops`."""
        places, count = self._places(first, second, equal_loops), len(first.agents)
        return _mixed(places[:count], first.agents, places[count:], second.agents)

    def may_disagree(self, store: Touch) -> bool:
        """Whether one run of a store may write different values to one element."""
        assert store.value is not None
        for by_axis in (False, True):  # splitting an offset may take the solver
            footprint = self.footprint(store, by_axis)
            places = self._places(footprint, footprint, store.site.loops)[: len(footprint.agents)]
            if len(np.unique(places)) == len(places):
                return False
        values = np.broadcast_to(self._numbers.of(store.value), store.access.shape)
        if store.width > 1:
            values = numbered([values[..., None], np.arange(store.width)])
        values = np.broadcast_to(values, store.shape)[footprint.active].astype(np.int64)
        return _mixed(places, values, places, values)


def _mixed(places: Array, labels: Array, other_places: Array, other_labels: Array) -> bool:
    """Whether some place has a label on one side and a different one on the other."""
    if not len(places) or not len(other_places):
        return False
    size = max(places.max(), other_places.max()) + 1
    low, high = np.full(size, labels.max() + 1), np.full(size, labels.min() - 1)
    np.minimum.at(low, places, labels)
    np.maximum.at(high, places, labels)
    low, high = low[other_places], high[other_places]
    return bool(np.any((low <= high) & ((low != other_labels) | (high != other_labels))))
