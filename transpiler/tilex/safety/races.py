"""No two accesses race: within one store, between the threads of a block, or between blocks."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import chain, combinations_with_replacement, islice, product
from typing import Literal, TypeVar

import numpy as np

from tilex.ir import build, walk
from tilex.ir.kernel import Model, Space
from tilex.ir.ops import Reduce
from tilex.ir.poly import Monomial
from tilex.safety import smt
from tilex.safety.collisions import Collisions, Footprint, joined, spread
from tilex.safety.encoding import Coords, Encoder, Instance
from tilex.safety.ordering import Ordering, earlier
from tilex.safety.ownership import Owners
from tilex.safety.prover import FIRST, SECOND, Prover, Suspect, block_of
from tilex.safety.sites import GRID_AXES, Frames, Site
from tilex.safety.smt import Term
from tilex.safety.touches import Family, Touch

Scope = Literal["store", "block", "grid"]
_Pair = tuple[Touch, Touch]
_Item = TypeVar("_Item")
_FEW_PAIRS = 4
#: A buffer with more accesses than this is not searched for stores that only get a warning.
_MOST_OVERWRITES = 16
_FEW_GAPS = 32


def check_races(prover: Prover, touches: list[Touch]) -> Iterator[Suspect]:
    races = _Races(prover)
    by_buffer = _grouped(touches, lambda touch: touch.buffer.name)
    for one, other in combinations_with_replacement(by_buffer, 2):
        together = one if one is other else one + other
        if prover.kernel.may_overlap(one[0].buffer.name, other[0].buffer.name) and any(t.writes for t in together):
            for suspects in (races.within_stores, races.within_block, races.between_blocks):
                if (
                    not one[0].buffer.absent
                    and not other[0].buffer.absent
                    and (first := next(suspects(one, other), None))
                ):
                    yield first


def check_overwrites(prover: Prover, touches: list[Touch]) -> Iterator[Suspect]:
    """Stores of a Triton program that may overtake an earlier access, where Triton lays the two tiles out unalike."""
    races = _Races(prover, overwrites=True)
    for group in _grouped(touches, lambda touch: touch.buffer.name):
        if 1 < len(group) <= _MOST_OVERWRITES and any(touch.value is not None for touch in group):
            yield from islice(races.within_block(group, group), 1)


def _grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _by_axis(*touches: Touch) -> bool:
    layouts = {(touch.buffer.dtype.size, touch.buffer.extents, touch.buffer.strides) for touch in touches}
    return len(layouts) == 1 and all(touch.indices for touch in touches)


class _Races:
    """Each method takes the touches of one buffer twice, or those of two buffers that may be the same memory."""

    def __init__(self, prover: Prover, overwrites: bool = False) -> None:
        self._prover, self._overwrites = prover, overwrites
        self._model = prover.kernel.model
        self._collisions = Collisions(prover)
        self._ordering = Ordering(prover)
        self._owners = Owners(prover)

    def within_stores(self, touches: list[Touch], others: list[Touch]) -> Iterator[Suspect]:
        stores = [touch for touch in touches if touches is others and touch.value is not None and touch.shape]
        yield from self._asked_in_families([(t, t) for t in stores if self._collisions.may_disagree(t)], "store")

    def within_block(self, touches: list[Touch], others: list[Touch]) -> Iterator[Suspect]:
        if self._model is Model.SEQUENTIAL:
            return
        by_axis = _by_axis(*touches, *others)
        comparable = touches[0].buffer.dtype.size == others[0].buffer.dtype.size
        footprint = partial(self._collisions.footprint, by_axis=by_axis)

        def alike(touch: Touch) -> Hashable:
            site = touch.site
            return touch.verb, site.frames, self._ordering.barriers_before(site), footprint(touch).rests

        def may_meet(first: list[Touch], second: list[Touch]) -> bool:
            shared = first[0].site.shared_loops(second[0].site)
            for way in self._ordering.open_ways(first[0], second[-1]):
                if way is None and first == second and len(first) == 1:
                    continue
                one, other = (joined([footprint(touch) for touch in group]) for group in (first, second))
                equal_loops = shared[: shared.index(way)] if way else shared
                if not comparable or self._collisions.may_meet(one, other, equal_loops):
                    is_many = comparable and len(first) * len(second) > _FEW_PAIRS
                    around = tuple(frame for frame in first[0].site.frames if frame in second[0].site.frames)
                    around = around[: around.index(way)] if way else around
                    if not (is_many and self._in_separate_ranges(around, one, other)):
                        return True
            return False

        def is_open(a: Touch, b: Touch) -> bool:
            return not (self._overwrites and self._reduces_between(a.site, b.site)) and may_meet([a], [b])

        groups, other_groups = _grouped(touches, alike), _grouped(others, alike)
        pairs = [*product(groups, other_groups), *(product(other_groups, groups) if touches is not others else ())]
        for first, second in pairs:
            if self._matters(first[0], second[0]) and may_meet(first, second):
                yield from self._asked_in_families(list(product(first, second)), "block", is_open)

    def _matters(self, first: Touch, second: Touch) -> bool:
        if self._model is not Model.PROGRAM:
            return first.conflicts_with(second)
        return first.conflicts_with(second) and (second.value is not None) == self._overwrites

    def _reduces_between(self, first: Site, second: Site) -> bool:
        """Whether a reduction, at which a program's threads meet, is needed on the way from one site to another."""
        passed = (site.stmt for site in self._prover.program.sites if first.position < site.position <= second.position)
        roots = [expr for stmt in passed for expr in walk.inputs(stmt)]
        return any(isinstance(node, Reduce) for node in walk.postorder(roots))

    def _in_separate_ranges(self, shared: Frames, one: Footprint, other: Footprint) -> bool:
        """Whether two groups of accesses stay apart on the same trips of `shared`, as two stages of a ring do."""
        prover, steady = self._prover, {*GRID_AXES, *(frame.axis for frame in shared if frame.is_loop)}

        def is_steady(monomial: Monomial) -> bool:
            return not any(atom.shape or prover.program.axes(atom) - steady for atom in monomial)

        (start, moves), (other_start, other_moves) = (side.rests[0].partition(is_steady) for side in (one, other))
        mine = spread(one.columns[0], moves, prover.facts.ranges)
        theirs = spread(other.columns[0], other_moves, prover.facts.ranges)
        if mine is None or theirs is None:
            return False
        if not (len(mine) and len(theirs)):
            return True
        gap, starts = prover.facts.expr(start - other_start), map(prover.facts.expr, (start, other_start))
        # A variable that a branch defines is described only inside it.
        sources = (prover.program.definitions.get(leaf) for leaf in walk.leaves(*starts))
        if any(site and not set(site.frames) <= set(shared) for site in sources):
            return False
        (low, high), step = prover.facts.bounds(gap), prover.facts.divisor(gap) or 1
        if high - low <= _FEW_GAPS * step:
            gaps = range(-(-int(low) // step) * step, int(high) + 1, step)
            meeting = (value for value in gaps if np.isin(mine + value, theirs).any())
            return prover.doubt(shared, build.all_of(build.ne(gap, value) for value in meeting)) is None
        above, below = build.gt(gap, int(theirs.max() - mine.min())), build.lt(gap, int(theirs.min() - mine.max()))
        return prover.doubt(shared, build.or_(above, below)) is None

    def between_blocks(self, touches: list[Touch], others: list[Touch]) -> Iterator[Suspect]:
        if touches[0].buffer.space is not Space.GLOBAL or all(size == build.ONE for size in self._prover.kernel.blocks):
            return
        signatures = {touch: self._owners.signature(touch) for touch in (*touches, *others)}
        groups, other_groups = (_grouped(side, signatures.__getitem__) for side in (touches, others))
        for first, second in product(groups, other_groups):
            if not self._owners.same_block(signatures[first[0]], signatures[second[0]]):
                pairs = product(first, second)
                due = [(a, b) for a, b in pairs if touches is not others or a.site.position <= b.site.position]
                yield from self._asked_in_families(due, "grid", self._may_share)

    def _may_share(self, first: Touch, second: Touch) -> bool:
        return first.conflicts_with(second) and not self._owners.are_apart(first, second)

    def _asked_in_families(
        self, pairs: list[_Pair], scope: Scope, is_open: Callable[[Touch, Touch], bool] = lambda *_: True
    ) -> Iterator[Suspect]:
        """In a block, the first touches must all have the same barriers before them, and so must the second."""
        for group in _grouped(pairs, lambda pair: (pair[0].family, pair[1].family)):
            opened = (pair for pair in group if is_open(*pair))
            first_few = list(islice(opened, _FEW_PAIRS))
            if len(first_few) < _FEW_PAIRS or not self._are_apart_as_wholes(group, scope):
                for pair in chain(first_few, opened):
                    yield from self._asked(*pair, scope)

    def _are_apart_as_wholes(self, pairs: list[_Pair], scope: Scope) -> bool:
        """One question for every pair, which takes the first family at its earliest and the second at its latest."""
        prover, (firsts, seconds) = self._prover, (list(dict.fromkeys(side)) for side in zip(*pairs, strict=True))
        if not (Family.can_hold(prover, firsts) and Family.can_hold(prover, seconds)):
            return False
        first, second = (
            Family(prover, side, end((touch.site for touch in side), key=lambda site: site.position))
            for side, end in ((firsts, min), (seconds, max))
        )
        return not prover.ask(partial(self._question, first, second, scope), is_hasty=True)

    def _asked(self, first: Touch, second: Touch, scope: Scope) -> Iterator[Suspect]:
        question = partial(self._question, first, second, scope)
        # Stores may meet if they agree, but what they store is often most of the kernel, and seldom matters.
        if first.value is not None and second.value is not None and not self._prover.ask(question, is_hasty=True):
            return
        if doubt := self._prover.ask(partial(question, reads_values=True)):
            who = {"store": "elements", "grid": "blocks", "block": "threads"}[scope]
            fault = f"the {second.verb} {second.buffer.name} races between {who}"
            yield Suspect("race", second.site, fault, doubt, first.site.stmt.loc)

    def _question(
        self, first: Touch, second: Touch, scope: Scope, encoder: Encoder, reads_values: bool = False
    ) -> dict[str, list[Term]]:
        require = encoder.formula.require
        same_block = SECOND.moved(dict(zip(GRID_AXES, block_of(encoder, FIRST), strict=True)))
        other = {"store": FIRST, "block": same_block, "grid": SECOND}[scope]
        here, there = encoder.element(first.shape), encoder.element(second.shape)
        sides = (first, here, FIRST), (second, there, other)
        for touch, coords, instance in sides:
            require(encoder.reached(touch.site.frames, instance))
            require(encoder.term(touch.mask, coords, instance))
        require(self._same_address(encoder, *sides))
        are_stores = first.value is not None and second.value is not None
        if reads_values and are_stores and first.access.dtype is second.access.dtype:
            values = (encoder.term(t.value, c[: len(t.value.shape)], i) for t, c, i in sides if t.value is not None)
            same_part = smt.equal(here[-1], there[-1]) if min(first.width, second.width) > 1 else "true"
            if first.buffer.dtype is second.buffer.dtype:
                require(smt.negated(smt.all_of(smt.equal(*values), same_part)))
        blocks = block_of(encoder, FIRST), block_of(encoder, other)
        if scope == "grid":
            require(smt.negated(smt.all_of(*map(smt.equal, *blocks))))
        elif scope == "store":
            require(smt.negated(smt.all_of(*map(smt.equal, here, there))))
        else:
            agents = self._agent(encoder, first, here), self._agent(encoder, second, there)
            if self._model is Model.THREADS or build.squeezed(first.access.shape) == build.squeezed(
                second.access.shape
            ):
                require(smt.negated(smt.equal(*agents)))
            require(earlier(encoder, first.site, FIRST, second.site, other))
            require(smt.negated(self._ordering.separated(encoder, first, second, agents, other)))
        return {"block": blocks[0], "other block": blocks[1], "index": [encoder.term(first.offset, here, FIRST)]}

    def _agent(self, encoder: Encoder, touch: Touch, coords: Coords) -> Term:
        if self._model is Model.THREADS:
            return coords[0]
        return encoder.flattened(coords[: len(touch.access.shape)], touch.access.shape)

    def _same_address(self, encoder: Encoder, *sides: tuple[Touch, Coords, Instance]) -> Term:
        simplify = self._prover.facts.simplify
        if _by_axis(*(touch for touch, _, _ in sides)):
            indices = ([encoder.term(simplify(index), c, i) for index in t.indices or ()] for t, c, i in sides)
            return smt.all_of(*map(smt.equal, *indices))
        widest = max(touch.buffer.dtype.size for touch, _, _ in sides)
        places = [(encoder.term(simplify(t.offset), c, i), widest // t.buffer.dtype.size) for t, c, i in sides]
        return smt.equal(*(f"(div {offset} {ratio})" if ratio > 1 else offset for offset, ratio in places))
