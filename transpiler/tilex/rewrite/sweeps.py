"""Joins neighbouring sweeps: unrolled copies, a loop and its tail, and writes that share their points."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, groupby

from tilex.ir import build, walk
from tilex.ir.ops import Body, Expr, Stmt
from tilex.rewrite import nest
from tilex.rewrite.domains import Domain, is_one_to_one, refined, tidy, united
from tilex.rewrite.folds import Normaliser
from tilex.rewrite.nest import NestFacts, Read, Sweep, free_axes
from tilex.rewrite.rolling import roll, signature


def domain_of(sweep: Sweep) -> Domain:
    return Domain(sweep.axes, sweep.guard, sweep.values)


def over(sweep: Sweep, domain: Domain) -> Sweep:
    return replace(sweep.with_values(domain.values), axes=domain.axes, guard=domain.guard)


def changing_reads(sweep: Sweep) -> list[Read]:
    return [read for read in nest.reads(nest.nest_inputs([sweep])) if read.epoch is not None]


class Dependences:
    def __init__(self, facts: NestFacts) -> None:
        self.facts = facts

    def may_meet(self, first: Read, first_guard: Expr, second: Read, second_guard: Expr) -> bool:
        """Whether two accesses may touch one element, at any two points."""
        if not self.facts.kernel.may_overlap(first.buffer, second.buffer):
            return False
        buffers = [self.facts.kernel.buffers[access.buffer] for access in (first, second)]
        layouts = {
            (access.flat, access.dtype, b.dtype, b.shape, b.strides)
            for access, b in zip((first, second), buffers, strict=True)
        }
        if len(layouts) > 1 or first.dtype is not buffers[0].dtype:
            return True
        axes = sorted(free_axes(second) | free_axes(second_guard), key=lambda item: item.id)
        other = nest.substitution({item: nest.axis(item.extent) for item in axes})
        if any(self.facts.given(first_guard).proves(build.not_(part)) for part in build.conjuncts(other(second_guard))):
            return False
        both = self.facts.given(build.and_(first_guard, other(second_guard)))
        return not any(both.proves(build.ne(a, other(b))) for a, b in zip(first.index, second.index, strict=True))

    def _hits(self, writer: Sweep, accesses: Sequence[Read], guard: Expr) -> bool:
        return any(
            self.may_meet(write.place, writer.guard, other, guard) for write in writer.writes for other in accesses
        )

    def follows(self, later: Sweep, earlier: Sweep) -> bool:
        """Whether `later` reads or overwrites what `earlier` wrote."""
        places = [
            write.place for write in later.writes if not (write.op and _only_op(earlier) == write.op != "exchange")
        ]
        fresh = [read for read in changing_reads(later) if (read.epoch or 0) >= earlier.first]
        return self._hits(earlier, [*places, *fresh], later.guard)

    def commute(self, earlier: Sweep, later: Sweep) -> bool:
        return not self.follows(later, earlier) and not self._hits(later, changing_reads(earlier), earlier.guard)

    def has_independent_points(self, sweep: Sweep, reads: Sequence[Read] | None = None) -> bool:
        """Whether its points may run in any order, each making `reads` (by default, all) just before it writes."""
        for write in sweep.writes:
            commutes = write.op and write.op != "exchange"
            if not commutes and not is_one_to_one(write.place, sweep.axes, sweep.guard, self.facts):
                return False
            for read in changing_reads(sweep) if reads is None else reads:
                own = not commutes and replace(read, buffer=write.place.buffer, epoch=None) == write.place
                if not own and self.may_meet(write.place, sweep.guard, read, sweep.guard):
                    return False
        return not any(
            self.may_meet(a.place, sweep.guard, b.place, sweep.guard)
            for a, b in combinations(sweep.writes, 2)
            if not (a.op and a.op == b.op != "exchange")
        )


def _only_op(sweep: Sweep) -> str:
    kinds = {write.op for write in sweep.writes}
    return kinds.pop() if len(kinds) == 1 else ""


def _pattern(sweep: Sweep) -> tuple[object, ...]:
    return *map(signature, sweep.values), *(write.op for write in sweep.writes)


class Joiner:
    def __init__(self, facts: NestFacts, normal: Normaliser) -> None:
        self.facts, self.normal = facts, normal
        self.dependences = Dependences(facts)

    def tidied(self, sweep: Sweep) -> Sweep:
        return over(sweep, tidy(replace(domain_of(sweep), guard=self.normal(sweep.guard)), self.facts, self.normal))

    def settled(self, stores: list[Sweep], finish: Callable[[Sweep], Sweep]) -> list[Sweep]:
        """Neighbouring stores of the source, tidied. Copies are rolled first where they can be, to do that once."""

        def settle(sweep: Sweep) -> Sweep:
            domain = refined(domain_of(sweep), self.facts)
            if not sweep.writes[0].op:  # threads that store to one place store one value
                needed = free_axes(domain.values[0]) | free_axes(domain.guard)
                domain = domain.changed({item: build.ZERO for item in domain.axes if item not in needed})
            return finish(self.tidied(over(sweep, domain)))

        first = stores[0]
        alike = {(*_pattern(sweep), *(item.extent for item in sweep.axes)) for sweep in stores}
        if len(stores) > 1 and len(alike) == 1 and len({sweep.writes[0].place for sweep in stores}) == len(stores):
            rolled = None if any(map(changing_reads, stores)) else self._over_copies(stores)
            moves = rolled and rolled.axes[-1] in free_axes(rolled.writes[0].place)
            if rolled and moves and self._keeps_order(result := settle(rolled)):
                return [replace(result, first=first.first, last=stores[-1].last)]
        return list(map(settle, stores))

    def joined(self, body: Sequence[Stmt]) -> Body:
        result: list[Stmt] = []
        for _, group in groupby(body, lambda stmt: isinstance(stmt, Sweep)):
            run = list(group)
            sweeps = [stmt for stmt in run if isinstance(stmt, Sweep) and stmt.guard != build.FALSE]
            while (fewer := next(self._joins(sweeps), None)) is not None:
                sweeps = fewer
            result += sweeps if isinstance(run[0], Sweep) else run
        return tuple(result)

    def _joins(self, run: list[Sweep]) -> Iterator[list[Sweep]]:
        pairs = [list(pair) for pair in combinations(range(len(run)), 2)] if len(run) <= 24 else []
        for join, choices in ((self._rolled, self._copies(run)), (self._united, pairs), (self._fused, pairs)):
            for chosen in choices:
                joined = join(_restamped([run[k] for k in chosen]))
                if joined is not None and self._can_gather(run, chosen):
                    joined = replace(joined, first=run[chosen[0]].first, last=max(run[k].last for k in chosen))
                    yield [joined if k == chosen[0] else item for k, item in enumerate(run) if k not in chosen[1:]]

    def _can_gather(self, run: list[Sweep], chosen: list[int]) -> bool:
        """Whether the chosen sweeps can all run at once, where the first does."""
        for later in chosen[1:]:
            for earlier in range(chosen[0], later):
                if earlier not in chosen and not self.dependences.commute(run[earlier], run[later]):
                    return False
        several = len(chosen) > 2 and not any(changing_reads(run[k]) for k in chosen)
        return several or not any(self.dependences.follows(run[b], run[a]) for a, b in combinations(chosen, 2))

    def _copies(self, run: list[Sweep]) -> Iterator[list[int]]:
        """Sets of sweeps that may be unrolled copies: all of one pattern, then its stretches of rising addresses."""
        groups: dict[tuple[object, ...], list[int]] = {}
        for position, sweep in enumerate(run):
            groups.setdefault((*_pattern(sweep), *(item.extent for item in sweep.axes)), []).append(position)
        for group in (group for group in groups.values() if len(group) > 1):
            yield group
            stretches = [[group[0]]]
            for position in group[1:]:
                if self._order(run[position]) <= self._order(run[stretches[-1][-1]]):
                    stretches.append([])
                stretches[-1].append(position)
            yield from (stretch for stretch in stretches if 1 < len(stretch) < len(group))

    def _order(self, sweep: Sweep) -> tuple[int, ...]:
        return tuple(self.facts.poly(index).offset for index in sweep.writes[0].place.index)

    def _rolled(self, copies: list[Sweep]) -> Sweep | None:
        rolled = self._over_copies(copies)
        return result if rolled and self._keeps_order(result := self.tidied(rolled)) else None

    def _over_copies(self, copies: list[Sweep]) -> Sweep | None:
        first, which = copies[0], nest.axis(len(copies))
        rows = []
        for sweep in sorted(copies, key=self._order):
            rename = nest.substitution(dict(zip(sweep.axes, first.axes, strict=True)))
            rows.append([self.facts.simplify(rename(part)) for part in (sweep.guard, *sweep.values)])
        if (rolled := roll(rows, which, self.facts)) is None:
            return None
        return over(first, Domain((*first.axes, which), rolled[0], tuple(rolled[1:])))

    def _keeps_order(self, sweep: Sweep) -> bool:
        """Whether no element is written twice, so that the order of the copies cannot matter."""
        place, op = sweep.writes[0].place, sweep.writes[0].op
        if len(sweep.writes) > 1:
            return self.dependences.has_independent_points(sweep)
        return op not in ("", "exchange") or is_one_to_one(place, sweep.axes, sweep.guard, self.facts)

    def _united(self, pair: list[Sweep]) -> Sweep | None:
        if _pattern(pair[0]) != _pattern(pair[1]):
            return None
        for first, second in (pair, pair[::-1]):
            if both := united(domain_of(first), domain_of(second), self.facts, disjoint=True):
                return self.tidied(over(pair[0], both))
        return None

    def _fused(self, pair: list[Sweep]) -> Sweep | None:
        first, second = pair
        if not first.axes or [item.extent for item in first.axes] != [item.extent for item in second.axes]:
            return None
        rename = nest.substitution(dict(zip(second.axes, first.axes, strict=True)))
        guards = [set(build.conjuncts(self.facts.simplify(guard))) for guard in (first.guard, rename(second.guard))]
        renamed = second.with_values([self.facts.simplify(rename(value)) for value in second.values])
        mine, theirs = (
            {read for read in nest.reads(nest.nest_inputs([s])) if free_axes(read)} for s in (first, renamed)
        )
        if guards[0] != guards[1] or mine.isdisjoint(theirs):
            return None
        both = replace(first, writes=first.writes + renamed.writes)
        return both if self.dependences.has_independent_points(both) else None


def _restamped(sweeps: list[Sweep]) -> list[Sweep]:
    """As if all read memory before the first one wrote. That is the same where none follows another."""
    if not any(map(changing_reads, sweeps[1:])):
        return sweeps
    before = sweeps[0].first - 1
    current = {read.buffer: read.epoch for read in changing_reads(sweeps[0])}

    def rule(expr: Expr) -> Expr:
        if isinstance(expr, Read) and expr.epoch is not None and expr.epoch > before:
            return replace(expr, epoch=current.get(expr.buffer, before))
        return expr

    return [sweep for sweep in nest.map_nest(tuple(sweeps), walk.Rewriter(rule)) if isinstance(sweep, Sweep)]
