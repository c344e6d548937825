"""Turns the nest form back into a tile program: long axes become loops, and the rest become the axes of tiles."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.ops import Atomic, Body, Expr, For, If, Stmt, Store, Var, While
from tilex.rewrite import nest
from tilex.rewrite.laying import with_guard
from tilex.rewrite.nest import (
    Axis,
    Changed,
    Fold,
    NestFacts,
    NotRewrittenError,
    Read,
    Sweep,
    free_axes,
    shape_of,
)
from tilex.rewrite.online import Rescaler
from tilex.rewrite.sizing import Sizing
from tilex.rewrite.sweeps import Dependences, changing_reads, domain_of, over
from tilex.rewrite.totals import with_joined_totals


def to_tiles(body: Body, facts: NestFacts, sizing: Sizing) -> Body:
    return with_joined_totals(_Tiler(facts, sizing).block(body, is_loop=False)[0])


def _read_in_each_trip(sweep: Sweep, looped: set[Axis]) -> list[Read]:
    """The others move out in front of the sweep's loops."""
    nodes = walk.postorder(nest.nest_inputs([sweep]))
    return nest.reads(node for node in nodes if isinstance(node, Fold) and looped & free_axes(node)) + [
        read for read in changing_reads(sweep) if looped & free_axes(read)
    ]


class _Tiler(Rescaler):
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
        others = self.companions(domain, list(nest.nest_inputs([sweep]))) if looped else []
        self.run(domain, sizes, others, lambda part: self.stores(over(sweep, part)))
        self.note_writes({write.place.buffer for write in sweep.writes}, sweep.last)

    def stores(self, sweep: Sweep) -> None:
        dims, shape, guards = sweep.axes, shape_of(sweep.axes), with_guard((), sweep.guard)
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
