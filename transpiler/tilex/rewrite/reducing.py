"""Lays folds over tiles: as reductions and matrix products, in a loop where they are long."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from tilex.ir import build, walk
from tilex.ir.elements import unflatten
from tilex.ir.ops import Carried, Cast, Expr, For, Take
from tilex.ir.types import BF16, F16, INDEX
from tilex.rewrite import nest
from tilex.rewrite.domains import Domain
from tilex.rewrite.halves import split_product
from tilex.rewrite.laying import Guards, Layer, arranged, guards_for, with_guard
from tilex.rewrite.limits import axis_range
from tilex.rewrite.nest import (
    Axes,
    Axis,
    Fold,
    NestFacts,
    NotRewrittenError,
    Read,
    free_axes,
    shape_of,
)
from tilex.rewrite.sizing import Sizing, matrix_sides

_NAMES = {"max": "largest", "min": "smallest"}


@dataclass(frozen=True)
class Member:
    """A fold over a loop's own axes, how its result is laid, and the key that it is remembered by."""

    fold: Fold
    dims: Axes
    guards: Guards
    key: object


def own_axes(fold: Fold) -> Axes:
    """Its free axes in the order of first use, on which folds that differ only in names agree."""
    free = free_axes(fold)
    uses = (node for node in walk.postorder([fold]) if isinstance(node, Axis) and node in free)
    return tuple(islice(uses, len(free)))


class Reducer(Layer):
    def __init__(self, facts: NestFacts, sizing: Sizing) -> None:
        super().__init__(facts, sizing)
        self._canonical = nest.canonicaliser()
        self._renamings: dict[Axes, walk.Mapper] = {}

    def canonical(self, expr: Expr, dims: Axes, guards: Guards) -> object:
        """A key that is equal for folds that differ only in the names of their axes."""
        if dims not in self._renamings:
            self._renamings[dims] = nest.substitution({a: nest.placeholder(k, a.extent) for k, a in enumerate(dims)})
        rename = self._renamings[dims]
        return self.facts.simplify(self._canonical(rename(expr))), frozenset(map(rename, guards))

    def key(self, fold: Fold, guards: Guards = ()) -> object:
        """What a fold is remembered by if it was computed with another, before its own layout was known."""
        return "early", self.canonical(fold, own_axes(fold), guards)

    def fold(self, fold: Fold, dims: Axes, guards: Guards) -> Expr:
        key = self.canonical(fold, dims, guards)
        if (known := self.recall(key)) is not None:
            return known
        for fewer in dict.fromkeys((guards, *(guards[:k] + guards[k + 1 :] for k in range(len(guards))), ())):
            if (known := self.recall(self.key(fold, fewer))) is not None:
                return arranged(known, own_axes(fold), dims)
        sizes = self.steps(fold, dims)
        if all(sizes[item] == item.extent for item in fold.axes):
            return self.reduced(fold, *self.operand(fold, dims, guards), dims)
        domain = Domain(fold.axes, fold.guard, ())
        with self.hoisted([fold, *guards]):
            members = [Member(fold, dims, guards, key), *self.companions(domain, [fold], dims, guards)]
            widest = max(members, key=lambda member: len(member.dims))
            self.run(domain, self.steps(widest.fold, widest.dims), members)
            result = self.recall(key)
        assert result is not None
        return result

    def steps(self, fold: Fold, dims: Axes) -> dict[Axis, int]:
        if matrix_sides(fold):
            return self.sizing.matrix_depths(fold)
        return self.sizing.sizes(fold.axes, dims, [fold.value])

    def companions(self, domain: Domain, roots: list[Expr], dims: Axes = (), guards: Guards = ()) -> list[Member]:
        """Upcoming folds over the same points that share a read with `roots`."""
        own = set(walk.postorder(roots))
        shared = {node for node in own if isinstance(node, Read) and free_axes(node).intersection(domain.axes)}
        extents, guard = [item.extent for item in domain.axes], self.facts.simplify(domain.guard)
        inner = {self.summary(node) for node in own if isinstance(node, Fold) and free_axes(node) & {*domain.axes}}
        found: dict[Fold, Fold] = {}
        for is_now, other in [(now, node) for now, exprs in self.upcoming for node in walk.postorder(exprs)]:
            if not isinstance(other, Fold) or other in own or other in found or other.op == nest.RESCALED:
                continue
            if not nest.is_static(free_axes(other)):
                continue
            if [item.extent for item in other.axes] != extents or self.home([other]) is None:
                continue
            renamed = self.facts.simplify(nest.rebound(other, domain.axes))
            its_reads = set(nest.reads([renamed]))
            if not isinstance(renamed, Fold) or renamed.guard != guard:
                continue
            its_inner = {self.summary(node) for node in walk.postorder([renamed]) if isinstance(node, Fold)}
            partners = {node for node in (*roots, *found) if isinstance(node, Fold)}
            waits = walk.depends_on(other, partners) or any(walk.depends_on(f, {other}) for f in found)
            is_early = not is_now and any(read.epoch is not None for read in its_reads - own)
            if (inner & its_inner or its_reads & shared) and not (waits or is_early):
                found[other] = renamed
        members = [
            Member(new, dims, guards, self.canonical(old, dims, guards))
            if free_axes(old) == frozenset(dims)
            else Member(new, own_axes(old), guards_for(old, guards), self.key(old, guards_for(old, guards)))
            for old, new in found.items()
        ]
        return [member for member in members if self.recall(member.key) is None]

    def summary(self, fold: Fold) -> Expr:
        return self.facts.simplify(self._canonical(fold))

    def run(
        self,
        domain: Domain,
        sizes: Mapping[Axis, int],
        members: Sequence[Member],
        effect: Callable[[Domain], None] | None = None,
    ) -> None:
        """Loop over a domain once, for its own `effect` and for some folds, whose results are then known."""
        parts = {item: item if sizes[item] == item.extent else nest.axis(sizes[item]) for item in domain.axes}
        axes = tuple(part for part in parts.values() if part.size > 1)
        count, wide = len(domain.values), tuple(item for item in domain.axes if sizes[item] > 1)
        defers = self.sizing.defers_sums and not any(matrix_sides(member.fold) for member in members)
        frames = [
            tuple(parts.get(item, item) for item in self.interleaved(m.dims, wide, m.fold.value)) if defers else m.dims
            for m in members
        ]

        def trip(part: Domain, totals: list[Expr]) -> list[Expr]:
            self.upcoming.append((True, part.values))
            result = []
            for member, value, total, frame in zip(members, part.values[count:], totals, frames, strict=True):
                step = replace(member.fold, axes=axes, guard=part.guard, value=value)
                operand = self.operand(step, member.dims, member.guards)
                laid = self.reduced(step, *operand, frame) if frame == member.dims else arranged(*operand, frame)
                result.append(build.binary(step.op, total, laid))
            if effect:  # last, since the folds may read what it overwrites
                effect(Domain(axes, part.guard, part.values[:count]))
            self.upcoming.pop()
            return result

        folds = [member.fold for member in members]
        inits = [
            build.broadcast(build.named(nest.identity(fold.op, fold.dtype), fold.name), shape_of(frame))
            for fold, frame in zip(folds, frames, strict=True)
        ]
        whole = replace(domain, values=(*domain.values, *(fold.value for fold in folds)))
        names = [fold.name or _NAMES.get(fold.op, "total") for fold in folds]
        looped = {item: part for item, part in parts.items() if item is not part}
        totals = self.strips(whole, looped, inits, names, () if effect else members[0].dims, trip)
        for member, total, frame in zip(members, totals, frames, strict=True):
            self.remember(member.key, self.reduced(member.fold, total, frame, member.dims))

    def interleaved(self, dims: Axes, axes: Axes, value: Expr) -> Axes:
        """The axes in the order of a read that has them all, so that it needs no transpose."""
        accesses = (node for node in nest.varying([value], axes or dims) if isinstance(node, Read | Take))
        whole = [node for node in accesses if free_axes(node).issuperset((*dims, *axes))]
        order = self.facts.ordered((*dims, *axes), whole)
        return order if whole and tuple(item for item in order if item in dims) == dims else (*dims, *axes)

    def strips(
        self,
        domain: Domain,
        parts: Mapping[Axis, Axis],
        inits: list[Expr],
        names: list[str],
        dims: Axes,
        trip: Callable[[Domain, list[Expr]], list[Expr]],
    ) -> list[Expr]:
        """A loop for each axis in `parts`, which steps by that part of it."""
        if not parts:
            return trip(domain, inits)
        (whole, part), *others = parts.items()
        start, stop = axis_range(whole, domain.guard, self.facts)
        counter = build.var(INDEX, name="ij"[part.size > 1] if not dims or part.size == 1 else "k")
        limits = [self.lay(limit, (), ()) for limit in (start, stop)]
        self.facts.learn_loop(For(counter, start, stop, build.const(part.size), ()))
        position = build.add(counter, part) if part.size > 1 else counter
        inner = domain.changed(
            {whole: position}, (part,), build.lt(position, whole.extent) if whole.extent else build.TRUE
        )
        inner = replace(inner, guard=self.facts.simplify(inner.guard))
        variables = [build.var_like(init, name) for init, name in zip(inits, names, strict=True)]
        with self.scope([counter, *variables], is_loop=True) as scope:
            nexts = self.strips(inner, dict(others), list(variables), names, dims, trip)
        carried = tuple(
            Carried(v, init, build.broadcast(new, v.shape), build.var_like(v))
            for v, init, new in zip(variables, inits, nexts, strict=True)
        )
        loc = next((value.loc for value in domain.values if value.loc), None)
        self.emit(For(counter, limits[0], limits[1], build.const(part.size), tuple(scope.steps), carried, loc=loc))
        return [item.result for item in carried]

    def operand(self, fold: Fold, dims: Axes, guards: Guards) -> tuple[Expr, Axes]:
        """The tile that a fold reduces, and its axes."""
        if sides := matrix_sides(fold):
            return self.product(fold, sides, dims, guards), dims
        frame = self.interleaved(dims, fold.axes, fold.value)
        value = self.masked(fold.value, fold.guard, nest.identity(fold.op, fold.dtype))
        return build.broadcast(self.lay(value, frame, with_guard(guards, fold.guard)), shape_of(frame)), frame

    def masked(self, value: Expr, guard: Expr, neutral: Expr) -> Expr:
        """`value` where `guard` holds, else `neutral`. Loads give 0 outside the guard, which may be enough."""
        needed = []
        for part in build.conjuncts(guard):
            hidden = [read for read in nest.reads([value]) if part in guards_for(read, with_guard((), part))]
            left = walk.substitute(value, {read: build.const(0, read.dtype) for read in hidden})
            if build.constant_of(left) is None or build.constant_of(left) != build.constant_of(neutral):
                needed.append(part)
        return build.select(build.all_of(needed), value, neutral)

    def reduced(self, fold: Fold, value: Expr, frame: Axes, dims: Axes) -> Expr:
        for position in reversed(range(len(frame))):
            if frame[position] not in dims:
                value = build.located(build.reduce(fold.op, value, position), fold.loc)
        return value

    def product(self, fold: Fold, sides: tuple[Expr, Expr], dims: Axes, guards: Guards) -> Expr:
        """A sum of products as a `Dot`. The side that has the last axis of the result goes on the right."""
        if dims[-1] in free_axes(sides[0]) and dims[-1] not in free_axes(sides[1]):
            sides = sides[::-1]
        narrow = [side.value if isinstance(side, Cast) else side for side in sides]
        if narrow[0].dtype is narrow[1].dtype and narrow[0].dtype.is_float == fold.dtype.is_float:
            sides = narrow[0], narrow[1]
        halves = [side.dtype in (F16, BF16) for side in narrow]
        is_split = sum(halves) == 1 and fold.unit != "tf32" and self.sizing.splits(math.prod(shape_of(dims)))
        if is_split:
            sides = (narrow[0], sides[1]) if halves[0] else (sides[0], narrow[1])
        batch = tuple(item for item in dims if all(item in free_axes(side) for side in sides))
        rows, columns = (
            tuple(item for item in dims if item in free_axes(side) and item not in batch) for side in sides
        )
        parts = build.conjuncts(fold.guard)
        if any(
            not free_axes(part) <= free_axes(side)
            for part in parts
            for side in sides
            if free_axes(part) & set(fold.axes)
        ):
            raise NotRewrittenError
        summed = build.all_of(part for part in parts if free_axes(part).intersection(fold.axes))
        operands = []
        for side, (first, second) in zip(sides, ((rows, fold.axes), (fold.axes, columns)), strict=True):
            value, inside = self.masked(side, summed, build.const(0, side.dtype)), fold.guard
            matrix = math.prod(shape_of(first)), math.prod(shape_of(second))
            frame = (*batch, *first, *second)
            if plain := self.along_one_axis(fold.axes, (value, inside)):
                depth, (value, inside) = plain
                frame = tuple(dict.fromkeys(depth if item in fold.axes else item for item in frame))
            laid = self.lay(value, frame, with_guard(guards, inside))
            operands.append(build.reshape(build.broadcast(laid, shape_of(frame)), (*shape_of(batch), *matrix)))
        own = (*batch, *rows, *columns)
        if is_split:
            wide, half = operands[::-1] if halves[0] else operands
            result = split_product(wide, half, wide_is_left=halves[1], is_bounded=sides[halves[0]] in self.fractions)
        else:
            result = build.dot(operands[0], operands[1], fold.unit == "tf32")
        result = build.reshape(build.located(result, fold.loc), shape_of(own))
        rest = build.all_of(part for part in parts if not free_axes(part).intersection(fold.axes))
        return build.select(self.lay(rest, dims, guards), arranged(result, own, dims), 0)

    def along_one_axis(self, axes: Axes, values: Sequence[Expr]) -> tuple[Axis, list[Expr]] | None:
        """The values over an axis whose digits are `axes`, if only the other factor needs those apart."""
        if len(axes) < 2:
            return None
        both = nest.axis(math.prod(shape_of(axes)))
        join = nest.substitution(dict(zip(axes, unflatten(both, shape_of(axes)), strict=True)))
        joined = [self.facts.simplify(join(value)) for value in values]
        divisions = (node for node in walk.postorder(joined) if getattr(node, "op", "") in ("floordiv", "mod"))
        return None if any(both in free_axes(node) for node in divisions) else (both, joined)
