"""Loads from a ring of scratch slots, which an earlier trip or the code before the loop has filled.

Each access is a fixed set of places at a scalar shift. So sets are compared by listing them, once for all the
accesses that share a shift, and the solver is asked only which earlier fill had the right one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tilex.ir import build, views, walk
from tilex.ir.arith import Array
from tilex.ir.ops import Expr, For, Store, Var
from tilex.safety.collisions import spread
from tilex.safety.prover import Prover
from tilex.safety.sites import Frame, Frames
from tilex.safety.touches import Touch

#: The most trips ahead that a slot may be filled.
_MOST_STAGES = 8


@dataclass(frozen=True)
class _Slot:
    """Where some accesses stand, the shift that they share, and the uniform part of their mask."""

    frames: Frames
    shift: Expr
    condition: Expr


class Rings:
    def __init__(self, prover: Prover, touches: Sequence[Touch]) -> None:
        self._prover, self._touches = prover, touches
        self._placed: dict[Touch, tuple[_Slot, Array] | None] = {}
        self._writing: dict[str, set[Frame]] = {}
        self._filled: dict[tuple[str, _Slot], bool] = {}

    def is_filled(self, load: Touch, stores: Sequence[Touch]) -> bool:
        """Whether `stores`, which are the same for every load of a buffer, have written all that `load` reads."""
        placed = self._place(load)
        if placed is None or not load.site.loops or placed[0].shift == build.ZERO:
            return False
        key = load.buffer.name, placed[0]
        if key not in self._filled:
            loads = [t for t in self._touches if t.buffer is load.buffer and not isinstance(t.stmt, Store)]
            alike = [(t, found[1]) for t in loads if (found := self._place(t)) and found[0] == placed[0]]
            needed = np.unique(np.concatenate([places for _, places in alike]))
            first = min(touch.site.position for touch, _ in alike)
            options = _either(list(dict.fromkeys(self._fills(placed[0], needed, first, stores))))
            self._filled[key] = options != build.FALSE and self._prover.doubt(load.site.frames, options) is None
        return self._filled[key]

    def _place(self, touch: Touch) -> tuple[_Slot, Array] | None:
        """For a load, every place that it may read; for a store, only those that it is sure to write."""
        if touch not in self._placed:
            facts, lanes = self._prover.facts, self._prover.lanes
            offset = facts.poly(touch.offset)
            varying, shared = offset.partition(lambda monomial: not monomial or views.has_tile(monomial))
            parts = build.conjuncts(touch.mask) if touch.writes else []
            places = lanes.value(facts.expr(varying))
            active = lanes.value(build.all_of(part for part in parts if part.shape))
            self._placed[touch] = None
            if places is not None and active is not None:
                places, active = np.broadcast_arrays(places, active)
                places, readers = places[active], self._reading_counters(touch)
                moves, rest = shared.partition(lambda monomial: len(monomial) == 1 and monomial[0] in readers)
                if moves and (all_trips := spread(places, moves, facts.ranges)) is not None:
                    places, shared = all_trips, rest
                slot = _Slot(touch.site.frames, facts.expr(shared), build.all_of(p for p in parts if not p.shape))
                self._placed[touch] = (slot, places) if len(places) else None
        return self._placed[touch]

    def _reading_counters(self, touch: Touch) -> set[Expr]:
        """The counters of the loops around an access in which nothing writes its buffer."""
        name = touch.buffer.name
        if name not in self._writing:
            writes = (other for other in self._touches if other.buffer.name == name and other.writes)
            self._writing[name] = {loop for write in writes for loop in write.site.loops}
        loops = (frame.owner.stmt for frame in touch.site.loops if frame not in self._writing[name])
        return {loop.counter for loop in loops if isinstance(loop, For)}

    def _fills(self, wanted: _Slot, needed: Array, position: int, stores: Sequence[Touch]) -> Iterator[Expr]:
        """Conditions under which a group of stores has written all of `needed`, before the load at `position`."""
        groups: dict[_Slot, list[tuple[int, Array]]] = {}
        for store in stores:
            if placed := self._place(store):
                groups.setdefault(placed[0], []).append((store.site.position, placed[1]))
        loops = [frame for frame in wanted.frames if frame.is_loop]
        counters = {frame.owner.stmt.counter for frame in loops if isinstance(frame.owner.stmt, For)}
        for slot, members in groups.items():
            own_loops = [frame for frame in slot.frames if frame.is_loop]
            ran = build.all_of([slot.condition, *(frame.condition for frame in slot.frames if not frame.is_loop)])
            variables = {leaf for leaf in walk.leaves(ran, slot.shift) if isinstance(leaf, Var)}
            if own_loops != loops[: len(own_loops)] or not variables <= counters:
                continue
            written = np.concatenate([places for _, places in members])
            for distance in sorted({int(places.min() - needed[0]) for _, places in members}):
                if np.isin(needed + distance, written).all():
                    lands = build.sub(wanted.shift, distance)
                    if max(place for place, _ in members) < position:
                        yield build.and_(ran, build.eq(slot.shift, lands))
                    if own_loops and isinstance(loop := own_loops[-1].owner.stmt, For):
                        yield from _on_earlier_trips(loop, ran, slot.shift, lands)


def _either(options: Sequence[Expr]) -> Expr:
    """As a shallow tree, since the solver is not told of what lies deep in an expression."""
    if len(options) < 2:
        return options[0] if options else build.FALSE
    return build.or_(_either(options[: len(options) // 2]), _either(options[len(options) // 2 :]))


def _on_earlier_trips(loop: For, ran: Expr, shift: Expr, lands: Expr) -> Iterator[Expr]:
    for trips in range(1, _MOST_STAGES):
        then = build.sub(loop.counter, build.mul(loop.step, trips))
        earlier = walk.Rewriter(replacements={loop.counter: then})
        yield build.all_of([build.ge(then, loop.start), earlier(ran), build.eq(earlier(shift), lands)])
