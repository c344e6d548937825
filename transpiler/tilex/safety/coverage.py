"""Where a load from scratch is sure to find something written.

Compile-time addresses are listed outright. For the rest, each earlier store's address is inverted to guess the
element and trip that wrote a place, and the condition says that the guess is right, so a poor guess is harmless.
"""

import math
from collections.abc import Callable, Collection, Iterator

import numpy as np

from tilex.ir import build, walk, work
from tilex.ir.arith import Array
from tilex.ir.elements import Indexer, iotas
from tilex.ir.ops import Binary, Expr, For, Iota, Load, While
from tilex.ir.poly import Poly
from tilex.safety.conflicts import role_of
from tilex.safety.lanes import Lanes
from tilex.safety.prover import Prover
from tilex.safety.rings import Rings
from tilex.safety.sites import Frame, Frames
from tilex.safety.touches import Touch, in_range

_MAX_LISTED = 1 << 20


class Coverage:
    def __init__(self, prover: Prover, touches: list[Touch]) -> None:
        self._prover, self._facts = prover, prover.facts
        self._stores: dict[str, list[Touch]] = {}
        for touch in touches:
            if role_of(touch.stmt) == "store":
                self._stores.setdefault(touch.buffer.name, []).append(touch)
        self._indexer = Indexer()
        self._rings = Rings(prover, touches)
        self._listed: dict[tuple[Touch, Expr, Frames], Array | None] = {}
        self._unions: dict[tuple[Frames, tuple[Touch, ...]], Array] = {}

    def stores(self, load: Touch) -> list[Touch]:
        return self._stores.get(load.buffer.name, [])

    def written(self, load: Touch, tainted: Collection[Touch], shadow_of: Callable[[Expr], Expr]) -> Expr:
        """The elements of `load` that are defined. Only `tainted` stores may write undefined values."""
        spoilers = [store for store in self.stores(load) if store in tainted]
        narrowest = min(load.access.dtype.size, load.buffer.dtype.size)
        stores = [store for store in self.stores(load) if store.access.dtype.size >= narrowest]
        before = [store for store in stores if store.site.position < load.site.position]
        if self._all_listed(load, [s for s in before if s not in tainted], spoilers):
            return build.TRUE
        whole = [store for store in stores if store.access.dtype.size >= store.buffer.dtype.size]
        if not spoilers and self._rings.is_filled(load, whole):
            return build.TRUE
        result: Expr = build.FALSE
        for store in (store for store in reversed(stores) if self._may_overlap(store, load)):
            assert not isinstance(store.stmt, Load)
            for trip_before in [*([None] if store in before else []), *store.site.shared_loops(load.site)[-1:]]:
                if store in tainted and trip_before:
                    continue
                defined = shadow_of(store.stmt.value) if store in tainted else build.TRUE
                later = [s for s in spoilers if trip_before or _may_run_between(s, store, load)]
                spared = build.all_of(self._misses(spoiler, load.offset) for spoiler in later)
                for wrote in self._wrote(store, defined, load, trip_before):
                    if self._prover.plainly_holds(load.site.frames, option := build.and_(spared, wrote), load.mask):
                        return build.TRUE
                    result = build.or_(result, option)
        return self._for_access(load, result)

    def _may_overlap(self, store: Touch, load: Touch) -> bool:
        (low, high), (first, last) = self._facts.bounds(store.offset), self._facts.bounds(load.offset)
        return low <= last and first <= high

    def _for_access(self, load: Touch, condition: Expr) -> Expr:
        """A condition on the elements of a touch as one on those of its access."""
        while len(condition.shape) > len(load.access.shape):
            condition = build.reduce("and", condition, len(condition.shape) - 1)
        return self._facts.pointwise(condition)

    def _misses(self, store: Touch, place: Expr) -> Expr:
        """Holds only where `place` is none that the store ever writes."""
        poly = self._facts.poly(store.offset)
        (low, high), step = self._facts.ranges.bounds(poly), self._facts.ranges.divisor(poly - poly.offset)
        result = build.ne(build.mod(build.sub(place, poly.offset), step), 0) if step > 1 else build.FALSE
        result = build.or_(result, build.lt(place, int(low))) if math.isfinite(low) else result
        return build.or_(result, build.gt(place, int(high))) if math.isfinite(high) else result

    def _all_listed(self, load: Touch, stores: list[Touch], spoilers: list[Touch]) -> bool:
        needed = self._possible_places(load)
        if needed is None:
            return False
        spoilt = [self._possible_places(store) for store in spoilers]
        if any(places is None or np.isin(needed, places).any() for places in spoilt):
            return False
        key = load.site.frames, tuple(stores)
        if key not in self._unions:
            masks = self._with_both_arms(stores)
            found = (self._sure_places(store, masks[store], load) for store in stores)
            self._unions[key] = np.unique(np.concatenate([np.zeros(0, int), *(p for p in found if p is not None)]))
        sure = self._unions[key]
        return bool(np.all(np.searchsorted(sure, needed, "left") < np.searchsorted(sure, needed, "right")))

    def _with_both_arms(self, stores: list[Touch]) -> dict[Touch, Expr]:
        """Each store's mask, less a test where another writes the same places whenever that test fails."""
        masks = {store: store.mask for store in stores}
        alike: dict[object, list[Touch]] = {}
        for store in stores:
            earlier = alike.setdefault((store.site.frames, store.shape, self._facts.poly(store.offset)), [])
            mine = build.conjuncts(store.mask)
            for theirs in (build.conjuncts(other.mask) for other in earlier):
                only_mine, only_theirs = ([p for p in a if p not in b] for a, b in ((mine, theirs), (theirs, mine)))
                if len(only_mine) == 1 and only_theirs == [self._facts.simplify(build.not_(only_mine[0]))]:
                    masks[store] = build.all_of(part for part in mine if part in theirs)
            earlier.append(store)
        return masks

    def _trips(self, touch: Touch, frames: Frames) -> dict[Expr, Array]:
        """Every value of the counters of the fixed loops among `frames`, each along an axis of its own."""
        trips: dict[Expr, Array] = {}
        size = math.prod(touch.shape)
        for frame in frames:
            if isinstance(loop := frame.owner.stmt, For):
                start, stop, step = (self._facts.poly(end).constant for end in (loop.start, loop.stop, loop.step))
                if start is None or stop is None or not step or size * (stop - start) // step > _MAX_LISTED:
                    continue
                values = np.arange(start, stop, step)
                if len(values):
                    trips[loop.counter] = values.reshape(-1, *[1] * (len(touch.shape) + len(trips)))
                    size *= len(values)
        return trips

    def _possible_places(self, touch: Touch) -> Array | None:
        trips = self._trips(touch, touch.site.frames)
        lanes = Lanes(trips) if trips else self._prover.lanes
        if (offsets := lanes.value(touch.offset)) is not None:
            offsets, active = np.broadcast_arrays(offsets, lanes.possible(touch.mask))
            return np.asarray(offsets[active])
        local = self._prover.facts_at(touch.site.frames, touch.mask)
        low, high = local.bounds(touch.offset)
        # Places outside the buffer are for the check of bounds.
        low, high = max(low, 0), min(high, self._facts.bounds(touch.buffer.span)[1] - 1)
        return np.arange(int(low), int(high) + 1) if high - low < _MAX_LISTED else None

    def _sure_places(self, store: Touch, mask: Expr, load: Touch) -> Array | None:
        """What a store that is written before a load has written whenever the load runs."""
        own = tuple(frame for frame in store.site.frames if frame not in load.site.frames)
        while own and not own[0].is_loop and not self._prover.doubt(load.site.frames, own[0].condition):
            own = own[1:]
        if (store, mask, own) not in self._listed:
            trips = self._trips(store, own)
            lanes = Lanes(trips) if trips else self._prover.lanes
            counted = all(not f.is_loop or getattr(f.owner.stmt, "counter", None) in trips for f in own)
            holds = self._facts.simplify(build.all_of([mask, *(frame.condition for frame in own)]))
            offsets, active = lanes.value(store.offset), lanes.value(holds)
            self._listed[store, mask, own] = None
            if counted and offsets is not None and active is not None:
                offsets, active = np.broadcast_arrays(offsets, active)
                self._listed[store, mask, own] = offsets[active]
        return self._listed[store, mask, own]

    def _wrote(self, store: Touch, defined: Expr, load: Touch, trip_before: Frame | None) -> Iterator[Expr]:
        """Conditions under which `store` wrote the load's place: on the same trips, or one earlier in a loop."""
        work.spend(500)
        frames = store.site.frames
        own = (
            frames[frames.index(trip_before) + 1 :] if trip_before else [f for f in frames if f not in load.site.frames]
        )
        loops = [frame.owner.stmt for frame in own if frame.is_loop]
        if any(isinstance(loop, While) for loop in loops):
            return
        counted = [loop for loop in loops if isinstance(loop, For)]
        holds = build.all_of([store.mask, store.pointwise(defined), *(frame.condition for frame in own)])
        for loop in counted:
            on_step = build.eq(build.mod(build.sub(loop.counter, loop.start), loop.step), 0)
            holds = build.all_of(
                [holds, build.ge(loop.counter, loop.start), build.lt(loop.counter, loop.stop), on_step]
            )
        offset, outer = store.offset, trip_before.owner.stmt if trip_before else None
        repeated = [*loops, *([outer] if outer else [])]
        varying = walk.defined_in(repeated) - {loop.counter for loop in repeated if isinstance(loop, For)}
        if isinstance(outer, While) or any(walk.depends_on(expr, varying) for expr in (offset, holds)):
            return
        if isinstance(outer, For):
            previous: dict[Expr, Expr] = {outer.counter: build.sub(outer.counter, outer.step)}
            offset = walk.substitute(offset, previous)
            holds = build.and_(walk.substitute(holds, previous), build.gt(outer.counter, outer.start))
        guesses: dict[Expr, Expr] = {}
        unknowns = {*(c for c in iotas(store.shape) if isinstance(c, Iota)), *(loop.counter for loop in counted)}
        self._invert(self._facts.poly(offset), load.offset, unknowns, guesses)
        coords = [guesses.get(coord, build.ZERO) for coord in iotas(store.shape)]
        # The store's own counters stand in until its coordinates, which may name the same loops, are placed.
        stand_ins: dict[Expr, Expr] = {loop.counter: build.var_like(loop.counter) for loop in counted}
        trips: dict[Expr, Expr] = {stand_ins[loop.counter]: guesses.get(loop.counter, loop.start) for loop in counted}
        if any(walk.depends_on(guess, stand_ins) for guess in trips.values()):
            return
        placed_offset, placed = (
            _with_scalars_replaced(self._indexer.at(walk.substitute(expr, stand_ins), coords[: len(expr.shape)]), trips)
            for expr in (offset, holds)
        )
        if placed is not None and placed_offset is not None:
            inside = map(in_range, coords, map(build.const, store.shape))
            yield self._facts.simplify(build.all_of([*inside, build.eq(placed_offset, load.offset), placed]))

    def _invert(self, poly: Poly, target: Expr, unknowns: Collection[Expr], guesses: dict[Expr, Expr]) -> None:
        """Guess at the unknowns, digit by digit, so that `poly` equals `target`."""
        sought, known = poly.partition(lambda monomial: any(walk.depends_on(a, unknowns) for a in monomial))
        rest = build.sub(target, self._facts.expr(known))
        digits = [(monomial[0], c) for monomial, c in sought.terms.items() if len(monomial) == 1]
        wholes: dict[Expr, Expr] = {}
        divisors = self._facts.ranges.divisors
        for atom, c in sorted(digits, key=lambda digit: -abs(digit[1]) * divisors.get(digit[0], 1)):
            unit = abs(c) * divisors.get(atom, 1)
            count = build.floordiv(rest, unit) if c > 0 else build.cdiv(build.unary("neg", rest), unit)
            value = build.mul(count, divisors.get(atom, 1))
            rest = build.sub(rest, build.mul(value, c))
            if atom in unknowns:
                guesses.setdefault(atom, self._facts.simplify(value))
            elif isinstance(atom, Binary) and atom.op in ("floordiv", "mod"):
                part = build.mul(value, atom.right) if atom.op == "floordiv" else value
                wholes[atom.left] = build.add(wholes.get(atom.left, build.ZERO), part)
        for whole, value in wholes.items():
            self._invert(self._facts.poly(whole), value, unknowns, guesses)


def _with_scalars_replaced(expr: Expr, values: dict[Expr, Expr]) -> Expr | None:
    """A pointwise tile with tiles in place of scalars; None if one of those lies under a reduction."""
    for node in walk.postorder([expr]):
        if node.operands and not isinstance(node, Indexer.pointwise) and walk.depends_on(node, values):
            return None
    return walk.substitute(expr, values)


def _may_run_between(store: Touch, first: Touch, last: Touch) -> bool:
    """Whether `store` may run after `first` and before `last`, which are on the same trips of their shared loops."""
    shared = first.site.shared_loops(last.site)
    own = {loop for site in (first.site, last.site) for loop in site.loops if loop not in shared}
    return first.site.position < store.site.position < last.site.position or not own.isdisjoint(store.site.loops)
