"""Lays out the values that a loop carries: by what they index, not by which thread held them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.ops import Body, Carried, Expr, For, Take, Var, While
from tilex.ir.poly import Poly
from tilex.rewrite import nest
from tilex.rewrite.domains import Merger, merge_candidates, split_point
from tilex.rewrite.folds import Normaliser
from tilex.rewrite.nest import Axes, Axis, Fold, NestFacts, Tile, free_axes
from tilex.rewrite.rolling import roll, signature

Coords = Sequence[Expr]
Moves = dict[Expr, Callable[[Coords], Expr]]


@dataclass(frozen=True)
class _Slot:
    """A carried value: `init` and `next` are its elements at `axes`."""

    var: Var
    axes: Axes
    init: Expr
    next: Expr

    def at(self, coords: Coords) -> Expr:
        return build.take(self.var, coords) if self.axes else self.var

    def over(self, axes: Axes, rewrite: Callable[[Expr], Expr]) -> "_Slot":
        var = build.var(self.var.dtype, nest.shape_of(axes), self.var.name, self.var.loc)
        return _Slot(var, axes, rewrite(self.init), rewrite(self.next))


@dataclass(frozen=True)
class _State:
    slots: tuple[_Slot, ...]
    #: The source's variables in terms of the slots, as they were at the start and are after the loop.
    views: tuple[Expr, ...]

    def moved(self, slots: Sequence[_Slot], moves: Moves, simplify: walk.Mapper) -> "_State":
        rewrite = _mover(moves)
        new = (replace(s, init=simplify(s.init), next=simplify(rewrite(s.next))) for s in slots)
        return _State(tuple(new), tuple(simplify(rewrite(view)) for view in self.views))

    def changed(self, old: _Slot, new: _Slot, place: Callable[[Coords], Coords], simplify: walk.Mapper) -> "_State":
        slots = [new if slot is old else slot for slot in self.slots]
        return self.moved(slots, {old.var: lambda coords: new.at(place(coords))}, simplify)


def _mover(moves: Moves) -> walk.Rewriter:
    def rule(expr: Expr) -> Expr:
        if isinstance(expr, Take) and expr.value in moves:
            return moves[expr.value](expr.coords)
        return moves[expr](()) if not expr.shape and expr in moves else expr

    return walk.Rewriter(rule)


def moved_to(var: Expr, value: Expr) -> walk.Rewriter:
    """Puts the elements of `value`, a `Tile` or a scalar, in place of those of `var`."""
    return _mover({var: _viewer(value) if isinstance(value, Tile) else lambda _: value})


def relaid(loop: For | While, facts: NestFacts, normal: Normaliser) -> tuple[For | While, dict[Expr, Expr]]:
    """The loop with new carried values, and what stands for each of its old results."""
    kept = [item for item in loop.carried if 1 in item.var.shape]
    movable = [item for item in loop.carried if item not in kept]
    slots = [_slot(item) for item in movable]
    state = _State(tuple(slots), tuple(nest.tile(slot.axes, slot.at(slot.axes)) for slot in slots))
    layout = _Layout(facts, lambda expr: normal(facts.simplify(expr)))
    for step in (layout.splits, layout.narrowings, layout.packings, layout.splits, layout.merges, layout.orders):
        while (better := next(step(state), None)) is not None:
            state = better
    results: dict[Expr, Expr] = {slot.var: build.var_like(slot.var) for slot in state.slots}
    views = [view for view in state.views if isinstance(view, Tile)]
    mover = _mover(
        {item.var: _viewer(view) for item, view in zip(movable, views, strict=True) if view.value != item.var}
    )

    def inside(expr: Expr) -> Expr:
        return layout.simplify(mover(expr))

    carried = [replace(item, next=inside(item.next)) for item in kept]
    for slot in state.slots:
        init, following = (nest.tile(slot.axes, value) if slot.axes else value for value in (slot.init, slot.next))
        result = results[slot.var]
        assert isinstance(result, Var)
        carried.append(Carried(slot.var, init, following, result))
    body: Body = nest.map_nest(loop.body, inside)
    loop = replace(loop, body=body, carried=tuple(carried))
    if isinstance(loop, While):
        loop = replace(loop, condition=inside(loop.condition))
    return loop, {item.result: walk.substitute(view, results) for item, view in zip(movable, views, strict=True)}


def _viewer(view: Tile) -> Callable[[Coords], Expr]:
    return lambda coords: nest.substitute(view.value, dict(zip(view.axes, coords, strict=True)))


def _slot(item: Carried) -> _Slot:
    axes = nest.axes_of(item.var.shape)
    init, following = (_viewer(v)(axes) if isinstance(v, Tile) else v for v in (item.init, item.next))
    return _Slot(item.var, axes, init, following)


class _Layout:
    """Each method yields states that are one step better."""

    def __init__(self, facts: NestFacts, simplify: walk.Mapper) -> None:
        self.facts, self.simplify = facts, simplify

    def splits(self, state: _State) -> Iterator[_State]:
        for slot in state.slots:
            if found := split_point(slot.axes, (slot.init, slot.next), self.facts):
                yield self._split(state, slot, *found)

    def _split(self, state: _State, slot: _Slot, whole: Axis, size: int) -> _State:
        k, high, low = slot.axes.index(whole), nest.axis(whole.size // size), nest.axis(size)
        rewrite = nest.substitution({whole: build.add(build.mul(high, size), low)})

        def place(c: Coords) -> Coords:
            return *c[:k], build.floordiv(c[k], size), build.mod(c[k], size), *c[k + 1 :]

        return state.changed(
            slot, slot.over((*slot.axes[:k], high, low, *slot.axes[k + 1 :]), rewrite), place, self.simplify
        )

    def narrowings(self, state: _State) -> Iterator[_State]:
        """Drop the axes along which a value starts the same and stays the same."""
        needed: dict[Expr, set[int]] = {slot.var: set() for slot in state.slots}
        while True:
            finder = _Uses(needed)
            found = {
                slot.var: {k for k, item in enumerate(slot.axes) if item in finder(slot.init) | finder(slot.next)}
                for slot in state.slots
            }
            if all(found[slot.var] == needed[slot.var] for slot in state.slots):
                break
            needed.update(found.items())
        if all(len(needed[slot.var]) == len(slot.axes) for slot in state.slots):
            return
        slots, moves = [], Moves()
        for slot in state.slots:
            keep = sorted(needed[slot.var])
            dropped = {item: build.ZERO for k, item in enumerate(slot.axes) if k not in keep}
            slots.append(slot.over(tuple(slot.axes[k] for k in keep), nest.substitution(dropped)))
            moves[slot.var] = _picking(slots[-1], (), keep)
        yield state.moved(slots, moves, self.simplify)

    def packings(self, state: _State) -> Iterator[_State]:
        """Values that are unrolled copies of one another become one, with an axis for the copy."""
        groups = self._alike(state)
        while groups:
            slots, moves = [slot for slot in state.slots if not any(slot in group for group in groups)], Moves()
            packed = []
            for group in groups:
                packed.append(group[0].over((nest.axis(len(group)), *group[0].axes), lambda expr: expr))
                for number, slot in enumerate(group):
                    moves[slot.var] = _picking(packed[-1], (build.const(number),), range(len(slot.axes)))
            mover = _mover(moves)
            rolled = [self._rolled(group, new, mover) for group, new in zip(groups, packed, strict=True)]
            if None not in rolled:
                yield state.moved([*slots, *(slot for slot in rolled if slot)], moves, self.simplify)
                return
            groups = [group for group, slot in zip(groups, rolled, strict=True) if slot]

    def _alike(self, state: _State) -> list[list[_Slot]]:
        blanks = {slot.var: build.undef(slot.var.dtype) for slot in state.slots}
        blanked = _mover({var: lambda _, blank=blank: blank for var, blank in blanks.items()})  # type: ignore[misc]
        groups: dict[tuple[object, ...], list[_Slot]] = {}
        for slot in state.slots:
            groups.setdefault((slot.var.shape, signature(slot.init), signature(blanked(slot.next))), []).append(slot)
        return [group for group in groups.values() if len(group) > 1]

    def _rolled(self, group: list[_Slot], new: _Slot, mover: walk.Mapper) -> _Slot | None:
        rows = []
        for slot in group:
            rename = nest.substitution(dict(zip(slot.axes, new.axes[1:], strict=True)))
            rows.append([self.simplify(rename(slot.init)), self.simplify(mover(rename(slot.next)))])
        rolled = roll(rows, new.axes[0], self.facts)
        return None if rolled is None else replace(new, init=rolled[0], next=rolled[1])

    def merges(self, state: _State) -> Iterator[_State]:
        for slot in state.slots:
            own = build.var(slot.var.dtype)
            hidden = walk.substitute(slot.next, {slot.at(slot.axes): own})
            for low, high, ratio in merge_candidates(slot.axes, (slot.init, hidden), self.facts):
                merge = Merger(low, high, ratio, nest.axis(low.size * high.size), self.facts)
                if ratio == Poly(low.size) and merge.applies(slot.init) and merge.applies(hidden):
                    yield self._merged(state, slot, merge)

    def _merged(self, state: _State, slot: _Slot, merge: Merger) -> _State:
        low, high, size = merge.low, merge.high, merge.low.size
        axes = tuple(merge.both if item == low else item for item in slot.axes if item != high)

        def place(coords: Coords) -> Coords:
            by_axis = dict(zip(slot.axes, coords, strict=True))
            by_axis[merge.both] = build.add(build.mul(by_axis[high], size), by_axis[low])
            return [by_axis[item] for item in axes]

        moved = state.changed(slot, new := slot.over(axes, lambda expr: expr), place, self.simplify)
        slots = (replace(s, init=merge(s.init), next=merge(s.next)) if s.var == new.var else s for s in moved.slots)
        return moved.moved(list(slots), {}, self.simplify)

    def orders(self, state: _State) -> Iterator[_State]:
        for slot in state.slots:
            roots = [read for read in nest.reads([slot.init, slot.next]) if free_axes(read).intersection(slot.axes)]
            whole = [read for read in roots if free_axes(read).issuperset(slot.axes)]
            axes = self.facts.ordered(slot.axes, whole) if whole else slot.axes
            if axes != slot.axes:
                order = [slot.axes.index(item) for item in axes]
                yield state.changed(slot, slot.over(axes, lambda expr: expr), _permuting(order), self.simplify)


def _permuting(order: Sequence[int]) -> Callable[[Coords], Coords]:
    return lambda coords: [coords[k] for k in order]


def _picking(slot: _Slot, first: Coords, keep: Sequence[int]) -> Callable[[Coords], Expr]:
    return lambda coords: slot.at([*first, *(coords[k] for k in keep)])


class _Uses:
    """The axes that a value varies along, if each variable varies only along its `needed` ones."""

    def __init__(self, needed: dict[Expr, set[int]]) -> None:
        self.needed = needed
        self.done: dict[Expr, frozenset[Axis]] = {}

    def __call__(self, expr: Expr) -> frozenset[Axis]:
        if isinstance(expr, Axis) or not free_axes(expr):
            return free_axes(expr)
        if expr not in self.done:
            parts = expr.operands
            if isinstance(expr, Take) and expr.value in self.needed:
                parts = tuple(expr.coords[k] for k in self.needed[expr.value])
            found = frozenset[Axis]().union(*map(self, parts))
            self.done[expr] = found.difference(expr.axes) if isinstance(expr, Fold | Tile) else found
        return self.done[expr]
