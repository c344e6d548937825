"""Turns the nest form back into a tile program: long axes become loops, and the rest become the axes of tiles."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tilex.ir import build, ops, walk
from tilex.ir.elements import flatten
from tilex.ir.ops import Atomic, Body, Carried, Cast, Const, Expr, For, If, Load, Select, Stmt, Store, Take, Var, While
from tilex.ir.types import BOOL, INDEX, Shape
from tilex.rewrite import nest
from tilex.rewrite.addresses import in_bounds
from tilex.rewrite.domains import Domain
from tilex.rewrite.limits import axis_range
from tilex.rewrite.nest import (
    Axes,
    Axis,
    Changed,
    Fold,
    NestFacts,
    NotRewrittenError,
    Read,
    Sweep,
    Tile,
    free_axes,
    shape_of,
)
from tilex.rewrite.scopes import Scopes
from tilex.rewrite.sizing import Sizing, matrix_sides
from tilex.rewrite.sweeps import Dependences, changing_reads, domain_of, over

#: Conditions on the tile's axes, outside which a value does not matter.
Guards = tuple[Expr, ...]
_NAMES = {"max": "largest", "min": "smallest"}


def to_tiles(body: Body, facts: NestFacts, sizing: Sizing) -> Body:
    return _Tiler(facts, sizing).block(body, is_loop=False)[0]


def _arranged(value: Expr, own: Axes, dims: Axes) -> Expr:
    """A tile over `own`, as one over `dims`."""
    if not value.shape or own == dims:
        return value
    value = build.transpose(value, tuple(own.index(item) for item in dims if item in own))
    extents = iter(value.shape)
    return build.reshape(value, tuple(next(extents) if item in own else 1 for item in dims))


def _guards_for(expr: Expr, guards: Guards) -> Guards:
    return tuple(guard for guard in guards if free_axes(guard) <= free_axes(expr))


def _with(guards: Guards, condition: Expr) -> Guards:
    parts = (part for part in build.conjuncts(condition) if free_axes(part) and nest.is_positional(part))
    return tuple(dict.fromkeys((*guards, *parts)))


def _is_one_read(value: Expr) -> bool:
    """Whether it is simple enough that a narrower mask on its load cannot make much be computed twice."""
    sources = [node for node in walk.postorder([value]) if isinstance(node, Read | Fold | Take)]
    return len(sources) == 1 and isinstance(sources[0], Read)


def _read_in_each_trip(sweep: Sweep, looped: set[Axis]) -> list[Read]:
    """The others move out in front of the sweep's loops."""
    nodes = walk.postorder(nest.nest_inputs([sweep]))
    return nest.reads(node for node in nodes if isinstance(node, Fold) and looped & free_axes(node)) + [
        read for read in changing_reads(sweep) if looped & free_axes(read)
    ]


class _Tiler(Scopes):
    def __init__(self, facts: NestFacts, sizing: Sizing) -> None:
        self.facts, self.sizing, self.kernel = facts, sizing, facts.kernel
        super().__init__()
        #: The last write to each buffer so far.
        self.written: dict[str, int] = {}
        #: Expressions that will be needed soon, whose folds may share a loop with one that is needed now.
        self.upcoming: list[tuple[bool, Sequence[Expr]]] = []
        #: The mask and the fill of each load.
        self.loads: dict[Expr, tuple[Expr, Expr]] = {}

    # Statements

    def block(
        self, body: Body, variables: Sequence[Var] = (), ends: Sequence[Expr] = (), *, is_loop: bool
    ) -> tuple[Body, list[Expr]]:
        outer = self.statement_depth, self.upcoming
        with self.scope(variables, is_loop=is_loop) as scope:
            for position, stmt in enumerate(body):
                later = [
                    expr
                    for other in body[position + 1 :]
                    if isinstance(other, Sweep)
                    for expr in nest.nest_inputs([other])
                ]
                self.statement_depth, self.upcoming = len(self.scopes) - 1, [(False, [*later, *ends])]
                self.statement(stmt)
            self.statement_depth, self.upcoming = len(self.scopes) - 1, [(True, ends)]
            values = [self.whole(end) for end in ends]
        self.statement_depth, self.upcoming = outer
        return tuple(scope.steps), values

    def note_writes(self, buffers: Collection[str], time: int) -> None:
        for name in self.kernel.buffers:
            if any(self.kernel.may_overlap(name, other) for other in buffers):
                self.written[name] = max(time, self.written.get(name, 0))

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, Sweep):
            self.sweep(stmt)
        elif isinstance(stmt, If):
            test = self.whole(stmt.condition)
            then, firsts = self.block(stmt.then, (), [merge.if_true for merge in stmt.merges], is_loop=False)
            otherwise, seconds = self.block(
                stmt.otherwise, (), [merge.if_false for merge in stmt.merges], is_loop=False
            )
            merges = (replace(m, if_true=a, if_false=b) for m, a, b in zip(stmt.merges, firsts, seconds, strict=True))
            self.emit(If(test, then, otherwise, tuple(merges), loc=stmt.loc))
        elif isinstance(stmt, For | While):
            self.loop(stmt)
        elif isinstance(stmt, Changed):
            self.note_writes(stmt.buffers, stmt.time)
        else:
            assert isinstance(stmt, walk.MemoryOp)
            self.emit(walk.map_inputs(stmt, lambda expr: build.spread(self.whole(expr), stmt.access.shape)))

    def loop(self, loop: For | While) -> None:
        inits = [self.whole(item.init) for item in loop.carried]
        if loop.body and isinstance(entry := loop.body[0], Changed):
            self.read_ahead(nest.nest_inputs([loop]), entry.time)
        if isinstance(loop, For):
            self.facts.learn_loop(replace(loop, body=(), carried=()))
            loop = replace(loop, start=self.whole(loop.start), stop=self.whole(loop.stop), step=self.whole(loop.step))
        else:
            with self.scope(walk.loop_variables(loop), is_loop=True) as header:
                loop = replace(loop, condition=self.whole(loop.condition))
            if header.steps:
                raise NotRewrittenError
        body, nexts = self.block(
            loop.body, walk.loop_variables(loop), [item.next for item in loop.carried], is_loop=True
        )
        carried = (replace(item, init=a, next=b) for item, a, b in zip(loop.carried, inits, nexts, strict=True))
        self.emit(replace(loop, body=body, carried=tuple(carried)))

    def read_ahead(self, roots: Iterable[Expr], time: int) -> None:
        """Compute the scalars that were read from memory before write `time`, which is about to happen."""
        for node in walk.postorder(roots):
            if isinstance(node, Fold | Read) and not free_axes(node) and self.home([node]) is not None:
                epochs = [read.epoch for read in nest.reads([node]) if read.epoch is not None]
                if epochs and max(epochs) < time:
                    self.lay(node, (), ())

    def sweep(self, sweep: Sweep) -> None:
        sizes = self.sizing.sizes(sweep.axes, (), (sweep.guard, *sweep.values))
        looped = {item for item in sweep.axes if sizes[item] != item.extent}
        repeated = [read for read in _read_in_each_trip(sweep, looped) if read.epoch is not None]
        if repeated and not Dependences(self.facts).has_independent_points(sweep, repeated):
            raise NotRewrittenError
        uniform = [part for part in build.conjuncts(sweep.guard) if not free_axes(part)]
        folds = (node for node in walk.postorder(sweep.values) if isinstance(node, Fold))
        if uniform and (looped or changing_reads(sweep) or not all(nest.is_static(fold.axes) for fold in folds)):
            test = self.lay(build.all_of(uniform), (), ())
            rest = build.all_of(part for part in build.conjuncts(sweep.guard) if free_axes(part))
            self.emit(If(test, self.block((replace(sweep, guard=rest),), is_loop=False)[0], loc=sweep.loc))
            return
        domain = domain_of(sweep)
        others = self.companions(domain, frozenset(), list(nest.nest_inputs([sweep])), ()) if looped else []
        self.run(domain, sizes, others, (), (), lambda part: self.stores(over(sweep, part)))
        self.note_writes({write.place.buffer for write in sweep.writes}, sweep.last)

    def stores(self, sweep: Sweep) -> None:
        dims, shape, guards = sweep.axes, shape_of(sweep.axes), _with((), sweep.guard)
        self.upcoming.append((True, sweep.values))
        mask = self.lay(sweep.guard, dims, ())
        laid = [
            ([self.lay(index, dims, guards) for index in w.place.index], self.lay(w.value, dims, guards))
            for w in sweep.writes
        ]
        self.upcoming.pop()
        for write, (index, value) in zip(sweep.writes, laid, strict=True):
            access = build.access(
                write.place.buffer, write.place.dtype, index, mask, flat=write.place.flat, shape=shape
            )
            value = build.spread(value, shape)
            result = build.var(value.dtype, shape)
            self.emit(
                Atomic(write.op, result, access, value, loc=sweep.loc)
                if write.op
                else Store(access, value, loc=sweep.loc)
            )

    # Values

    def whole(self, expr: Expr) -> Expr:
        """A scalar with no free axis, or a whole tile."""
        if isinstance(expr, Tile):
            return build.broadcast(self.lay(expr.value, expr.axes, ()), expr.shape)
        if not expr.shape:
            return self.lay(expr, (), ())
        return build.rebuild(expr, [self.whole(operand) for operand in expr.operands])

    def lay(self, expr: Expr, dims: Axes, guards: Guards) -> Expr:
        """`expr` at every point of `dims`: a scalar, or a tile of that rank which broadcasts to their extents."""
        if isinstance(expr, Axis):
            return build.iota(expr.size, dims.index(expr), len(dims))
        if not expr.operands and not isinstance(expr, Read):
            return expr
        own = tuple(item for item in dims if item in free_axes(expr))
        if own != dims and not (own and expr.dtype in (INDEX, BOOL) and nest.is_positional(expr)):
            return _arranged(self.lay(expr, own, guards), own, dims)
        key = expr, dims, (guards := _guards_for(expr, guards))
        if (value := self.recall(key)) is None:
            value = self.remember(key, build.inherit(self.computed(expr, dims, guards), expr))
        return value

    def computed(self, expr: Expr, dims: Axes, guards: Guards) -> Expr:
        match expr:
            case Read():
                return self.load(expr, dims, guards, build.TRUE, build.const(0, expr.dtype))
            case Select(test, Read() as read, Const() | ops.Undef() as fill) if free_axes(test) <= free_axes(read):
                return self.load(
                    read, dims, guards, test, fill if isinstance(fill, Const) else build.const(0, fill.dtype)
                )
            case Select(test, Cast(Read() as read), Const() as fill) if (
                build.cast(build.cast(fill, read.dtype), fill.dtype) == fill
            ):
                return build.cast(
                    self.lay(build.select(test, read, build.cast(fill, read.dtype)), dims, guards), fill.dtype
                )
            case Select(test, if_true, Const() as fill) if _is_one_read(if_true):
                value = self.lay(if_true, dims, _with(guards, test))
                return build.select(self.lay(test, dims, guards), value, fill)
            case Fold():
                return self.fold(expr, dims, guards)
            case Take(value, coords) if order := self.digit_order(flatten(coords, value.shape), dims, value.shape):
                return _arranged(build.reshape(self.whole(value), shape_of(order)), order, dims)
            case Take(value, coords):
                return build.take(self.whole(value), [self.lay(coord, dims, guards) for coord in coords])
        return build.rebuild(
            expr, [self.whole(item) if item.shape else self.lay(item, dims, guards) for item in expr.operands]
        )

    def digit_order(self, position: Expr, dims: Axes, shape: Shape) -> Axes | None:
        """The axes in the order in which they are the digits of `position`, if it counts through a whole tile."""
        order = tuple(sorted(dims, key=lambda item: -self.facts.stride(position, item).offset))
        is_plain = self.facts.poly(position) == self.facts.poly(flatten(order, shape_of(order)))
        return order if is_plain and math.prod(shape_of(order)) == math.prod(shape) else None

    def load(self, read: Read, dims: Axes, guards: Guards, test: Expr, fill: Expr) -> Expr:
        own = self.facts.ordered(dims, [read])
        wanted = build.all_of([*guards, test])
        inside = self.facts.given(wanted)
        edges = build.conjuncts(self.facts.simplify(in_bounds(read, self.kernel.buffers[read.buffer])))
        mask = self.lay(
            self.facts.simplify(build.all_of([*guards, *(e for e in edges if not inside.proves(e))])), own, ()
        )
        mask = build.and_(mask, self.lay(test, own, guards))
        index = [self.lay(item, own, guards) for item in read.index]
        access = build.access(read.buffer, read.dtype, index, mask, flat=read.flat, shape=shape_of(own))
        key = replace(access, mask=build.TRUE), read.epoch
        if (result := self.reloaded(key, access.mask, fill)) is None:
            if read.epoch is not None and self.written.get(read.buffer, 0) > read.epoch:
                raise NotRewrittenError
            result = build.var(read.dtype, access.shape, read.name, read.loc)
            with self.hoisted([*index, mask, replace(read, index=())]):
                self.emit(Load(result, access, fill, loc=read.loc))
                self.remember(key, result)
                self.loads[result] = access.mask, fill
        return _arranged(result, own, dims)

    def reloaded(self, key: object, mask: Expr, fill: Expr) -> Expr | None:
        """The value of an earlier load of the same elements, if it has all that are wanted."""
        if (earlier := self.recall(key)) is None or self.loads[earlier] == (mask, fill):
            return earlier
        its_mask, its_fill = self.loads[earlier]
        if not self.facts.assuming(mask).proves(its_mask):
            return None
        return (
            earlier
            if fill == its_fill and self.facts.assuming(its_mask).proves(mask)
            else build.select(mask, earlier, fill)
        )

    # Folds

    def canonical(self, expr: Expr, dims: Axes, guards: Guards) -> object:
        """A key that is equal for folds that differ only in the names of their axes."""
        rename = nest.substitution({item: nest.placeholder(k, item.extent) for k, item in enumerate(dims)})
        return self.facts.simplify(nest.canonical(rename(expr))), frozenset(map(rename, guards))

    def fold(self, fold: Fold, dims: Axes, guards: Guards) -> Expr:
        key = self.canonical(fold, dims, guards)
        if (known := self.recall(key)) is not None:
            return known
        if matrix_sides(fold):
            sizes = self.sizing.matrix_depths(fold)
        else:
            sizes = self.sizing.sizes(fold.axes, dims, [fold.value])
        domain = Domain(fold.axes, fold.guard, ())
        if all(sizes[item] == item.extent for item in fold.axes):
            return self.reduced(fold, *self.operand(fold, dims, guards), dims)
        with self.hoisted([fold, *guards]):
            self.run(
                domain,
                sizes,
                [(fold, fold), *self.companions(domain, free_axes(fold), [fold], dims, guards)],
                dims,
                guards,
            )
            result = self.recall(key)
        assert result is not None
        return result

    def companions(
        self, domain: Domain, free: frozenset[Axis], roots: list[Expr], dims: Axes, guards: Guards = ()
    ) -> list[tuple[Fold, Fold]]:
        """Upcoming folds over the same points that share a read with `roots`: as they are, and over these axes."""
        own = set(walk.postorder(roots))
        shared = {node for node in own if isinstance(node, Read) and free_axes(node).intersection(domain.axes)}
        extents, guard = [item.extent for item in domain.axes], self.facts.simplify(domain.guard)
        found: dict[Fold, Fold] = {}
        for is_now, other in [(now, node) for now, exprs in self.upcoming for node in walk.postorder(exprs)]:
            if not isinstance(other, Fold) or other in own or other in found or free_axes(other) != free:
                continue
            if [item.extent for item in other.axes] != extents or self.home([other]) is None:
                continue
            renamed = self.facts.simplify(nest.rebound(other, domain.axes))
            its_reads = set(nest.reads([renamed]))
            if not isinstance(renamed, Fold) or renamed.guard != guard or its_reads.isdisjoint(shared):
                continue
            partners = {node for node in (*roots, *found) if isinstance(node, Fold)}
            waits = walk.depends_on(other, partners) or any(walk.depends_on(f, {other}) for f in found)
            is_early = not is_now and any(read.epoch is not None for read in its_reads - own)
            if not (waits or is_early):
                found[other] = renamed
        return [pair for pair in found.items() if self.recall(self.canonical(pair[0], dims, guards)) is None]

    def run(
        self,
        domain: Domain,
        sizes: Mapping[Axis, int],
        folds: Sequence[tuple[Fold, Fold]],
        dims: Axes,
        guards: Guards,
        effect: Callable[[Domain], None] | None = None,
    ) -> None:
        """Loop over a domain once, for its own `effect` and for some folds, whose results are then known."""
        parts = {item: item if sizes[item] == item.extent else nest.axis(sizes[item]) for item in domain.axes}
        axes = tuple(part for part in parts.values() if part.size > 1)
        count = len(domain.values)
        frames = [self.frame(fold, dims, tuple(i for i in domain.axes if sizes[i] > 1), parts) for _, fold in folds]

        def trip(part: Domain, totals: list[Expr]) -> list[Expr]:
            self.upcoming.append((True, part.values))
            result = []
            for (_, fold), value, total, frame in zip(folds, part.values[count:], totals, frames, strict=True):
                step = replace(fold, axes=axes, guard=part.guard, value=value)
                if frame == dims:
                    laid = self.reduced(step, *self.operand(step, dims, guards), dims)
                else:
                    laid = _arranged(*self.operand(step, dims, guards), frame)
                result.append(build.binary(fold.op, total, laid))
            if effect:  # last, since the folds may read what it overwrites
                effect(Domain(axes, part.guard, part.values[:count]))
            self.upcoming.pop()
            return result

        inits = [
            build.broadcast(build.named(nest.identity(fold.op, fold.dtype), fold.name), shape_of(frame))
            for (_, fold), frame in zip(folds, frames, strict=True)
        ]
        whole = replace(domain, values=(*domain.values, *(fold.value for _, fold in folds)))
        names = [old.name or _NAMES.get(old.op, "total") for old, _ in folds]
        totals = self.strips(
            whole, {item: part for item, part in parts.items() if item is not part}, inits, names, dims, trip
        )
        for (old, _), total, frame in zip(folds, totals, frames, strict=True):
            self.remember(self.canonical(old, dims, guards), self.reduced(old, total, frame, dims))

    def frame(self, fold: Fold, dims: Axes, axes: Axes, parts: Mapping[Axis, Axis]) -> Axes:
        """The axes of a fold's running total."""
        if not self.sizing.defers_sums or matrix_sides(fold):
            return dims
        return tuple(parts.get(item, item) for item in self.interleaved(dims, axes, fold.value))

    def interleaved(self, dims: Axes, axes: Axes, value: Expr) -> Axes:
        """The axes in the order of a read that has them all, so that it needs no transpose."""
        accesses = (node for node in walk.postorder([value]) if isinstance(node, Read | Take))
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
        return build.broadcast(self.lay(value, frame, _with(guards, fold.guard)), shape_of(frame)), frame

    def masked(self, value: Expr, guard: Expr, neutral: Expr) -> Expr:
        """`value` where `guard` holds, else `neutral`. Loads give 0 outside the guard, which may be enough."""
        needed = []
        for part in build.conjuncts(guard):
            hidden = [read for read in nest.reads([value]) if part in _guards_for(read, _with((), part))]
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
            frame = (*batch, *first, *second)
            laid = self.lay(self.masked(side, summed, build.const(0, side.dtype)), frame, _with(guards, fold.guard))
            matrix = math.prod(shape_of(first)), math.prod(shape_of(second))
            operands.append(build.reshape(build.broadcast(laid, shape_of(frame)), (*shape_of(batch), *matrix)))
        own = (*batch, *rows, *columns)
        result = build.reshape(
            build.located(build.dot(operands[0], operands[1], fold.unit == "tf32"), fold.loc), shape_of(own)
        )
        rest = build.all_of(part for part in parts if not free_axes(part).intersection(fold.axes))
        return build.select(self.lay(rest, dims, guards), _arranged(result, own, dims), 0)
