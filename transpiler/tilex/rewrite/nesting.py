"""Puts a sequential kernel in the nest form. Loads become reads, stores become sweeps, and loops become axes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, groupby
from typing import TypeGuard

from tilex.ir import build, ops, walk
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Atomic, Binary, Body, Carried, Expr, For, If, Load, Select, Stmt, Store, Undef, Var, While
from tilex.ir.poly import BLOCK, level
from tilex.rewrite import nest
from tilex.rewrite.addresses import Splitter
from tilex.rewrite.carried import moved_to, relaid
from tilex.rewrite.domains import Domain, solved
from tilex.rewrite.extrema import Numbers
from tilex.rewrite.folds import Normaliser
from tilex.rewrite.nest import Fold, NestFacts, Read, Sweep, Tile, Write
from tilex.rewrite.pointwise import Pointwise
from tilex.rewrite.prefetching import prefetched
from tilex.rewrite.rescaling import Finder
from tilex.rewrite.sweeps import Joiner, changing_reads, over

_DIVISIONS = ("div", "rem", "floordiv", "mod", "cdiv")


def changing_buffers(kernel: Kernel) -> set[str]:
    written = walk.written_buffers(kernel.body)
    return {name for name in kernel.buffers if any(kernel.may_overlap(name, other) for other in written)}


def lone_loads(buffer: str) -> str:
    """Stands, among pinned buffers, for just those loads from one that read a single element."""
    return f"one of {buffer}"


def to_nest(kernel: Kernel, facts: NestFacts, pinned: Collection[str] = (), *, rescales: bool = False) -> Body:
    """Loads from the `pinned` buffers stay statements, with their own masks and their place in the order.

    If `rescales`, sums that follow a running maximum become folds too.
    """
    nester = _Nester(kernel, facts, pinned, rescales)
    return nester.splitter.body(nester.block(kernel.body, build.TRUE))


@dataclass(frozen=True)
class _Fresh(Stmt):
    """One store of the source, whose axes are still those of its tile."""

    sweep: Sweep


class _Nester:
    def __init__(self, kernel: Kernel, facts: NestFacts, pinned: Collection[str], rescales: bool) -> None:
        self.kernel, self.facts, self.pinned, self.rescales = kernel, facts, pinned, rescales
        self.normal, self.splitter = Normaliser(facts), Splitter(facts)
        self.points = Pointwise(facts, self.normal)
        self.joiner = Joiner(facts, self.normal)
        self.used = set(walk.postorder(walk.all_inputs(kernel.body)))
        self.counters = {stmt.counter for stmt in walk.statements(kernel.body) if isinstance(stmt, For)}
        self.numbers = Numbers(kernel.body)
        self.clock = 0
        self.epochs = dict.fromkeys(changing_buffers(kernel), 0)

    def whole(self, expr: Expr) -> Expr:
        return self.normal(self.facts.simplify(self.points.whole(expr)))

    def note_writes(self, buffers: Collection[str]) -> int:
        self.clock += 2
        for name in self.epochs:
            if any(self.kernel.may_overlap(name, other) for other in buffers):
                self.epochs[name] = self.clock
        return self.clock

    def block(self, body: Body, path: Expr) -> Body:
        result: list[Stmt] = []
        for _, group in groupby([new for stmt in body for new in self.statement(stmt, path)], type):
            run = list(group)
            fresh = [stmt.sweep for stmt in run if isinstance(stmt, _Fresh)]
            result += self.joiner.settled(fresh, lambda sweep: self.splitter.sweep(sweep, path)) if fresh else run
        return self.joiner.joined(result)

    def statement(self, stmt: Stmt, path: Expr) -> list[Stmt]:
        match stmt:
            case Load() if self._can_move(stmt):
                access = stmt.access
                epoch = self.epochs.get(access.buffer)
                read = Read(access.buffer, access.index, access.flat, epoch, dtype=access.dtype, shape=access.shape)
                read = replace(read, name=stmt.result.name, loc=stmt.loc)
                self.points.defined[stmt.result] = build.select(access.mask, read, stmt.fill)
                return []
            case Store():
                return self.sweep(stmt)
            case Atomic(expected=None) if stmt.result not in self.used:
                return self.sweep(stmt)
            case If():
                return self.branch(stmt, path)
            case For() | While():
                return self.loop(stmt, path)
        kept = walk.map_inputs(stmt, self.whole)
        return [kept, *self.changes(stmt)]

    def changes(self, stmt: Stmt) -> list[Stmt]:
        buffers = frozenset(walk.written_buffers([stmt]))
        return [nest.Changed(buffers, self.note_writes(buffers))] if buffers else []

    def _can_move(self, load: Load) -> bool:
        """Whether its address has a value everywhere, even where the source masks it off."""
        buffer = load.access.buffer
        if buffer in self.pinned or (not load.access.shape and lone_loads(buffer) in self.pinned):
            return False

        def is_plain(node: Expr) -> bool:
            if isinstance(node, Binary) and node.op in _DIVISIONS and node.dtype.is_int:
                divisor = self.facts.poly(build.cast(node.right, load.access.index[0].dtype))
                return max(map(level, divisor.terms), default=9) <= BLOCK and self.facts.ranges.nonnegative(divisor - 1)
            return not isinstance(node, Undef) and not (isinstance(node, Read) and node.epoch is not None)

        nodes = list(walk.postorder(load.access.index))
        if any(isinstance(node, Var) and node not in self.counters for node in nodes):
            nodes = list(walk.postorder(map(self.points.whole, load.access.index)))
        return all(map(is_plain, nodes))

    def sweep(self, op: Store | Atomic) -> list[Stmt]:
        access, at = op.access, self.points.at
        axes = nest.axes_of(access.shape)
        points = solved(Domain(axes, at(access.mask, axes), axes), self.facts)
        coords = tuple(map(self.facts.simplify, points.values))
        place = Read(access.buffer, tuple(at(index, coords) for index in access.index), access.flat, dtype=access.dtype)
        value = at(op.value, coords)
        if points.guard == build.FALSE or (
            isinstance(value, Undef) and self.kernel.buffers[access.buffer].space is Space.SCRATCH
        ):
            return []
        time = self.note_writes([access.buffer])
        write = Write(place, value, op.op if isinstance(op, Atomic) else "")
        sweep = Sweep(points.axes, points.guard, (write,), time, time, loc=op.loc)
        return [_Fresh(sweep.with_values([self.facts.simplify(part) for part in sweep.values]))]

    def branch(self, branch: If, path: Expr) -> list[Stmt]:
        test = self.whole(branch.condition)
        tests = test, self.facts.simplify(build.not_(test))
        arms = [self.block(body, build.and_(path, own)) for body, own in zip(walk.bodies(branch), tests, strict=True)]
        sides = [merge.if_true for merge in branch.merges], [merge.if_false for merge in branch.merges]
        ends = [[self.points.whole(value) for value in side] for side in sides]
        loops = [{node.axes for node in walk.postorder(values) if _is_long(node)} for values in ends]
        is_heavy = bool(loops[0] - loops[1] and loops[1] - loops[0])
        if is_heavy or not all(isinstance(stmt, Sweep) for arm in arms for stmt in arm):
            merges = tuple(
                replace(m, if_true=self.whole(m.if_true), if_false=self.whole(m.if_false)) for m in branch.merges
            )
            return [If(test, arms[0], arms[1], merges, loc=branch.loc)]
        for merge in branch.merges:
            self.points.defined[merge.result] = build.select(branch.condition, merge.if_true, merge.if_false)
        return [
            self.joiner.tidied(replace(sweep, guard=build.and_(own, sweep.guard)))
            for arm, own in zip(arms, tests, strict=True)
            for sweep in arm
            if isinstance(sweep, Sweep)
        ]

    def loop(self, loop: For | While, path: Expr) -> list[Stmt]:
        source, earlier_trips = loop, self.changes(loop)
        entry = self.clock
        if isinstance(loop, For):
            loop = replace(loop, start=self.whole(loop.start), stop=self.whole(loop.stop), step=self.whole(loop.step))
            self.facts.learn_loop(replace(loop, body=(), carried=()))
        loop = replace(loop, body=self.block(loop.body, path))
        if isinstance(loop, For) and isinstance(source, For):
            loop = self._without_prefetching(loop)
            sweeps = self._dissolved(loop, entry, has_own_end=not self._lanes_end_it(source))
            if sweeps is not None:
                return [self.splitter.sweep(sweep, path) for sweep in sweeps]
        carried = tuple(replace(item, init=self.whole(item.init), next=self.whole(item.next)) for item in loop.carried)
        loop = replace(loop, carried=carried)
        if isinstance(loop, While):
            loop = replace(loop, condition=self.whole(loop.condition))
        loop, results = relaid(loop, self.facts, self.normal)
        self.points.defined |= results
        return [replace(loop, body=(*earlier_trips, *loop.body)), *self.changes(source)]

    def _without_prefetching(self, loop: For) -> For:
        """A value that one trip reads for the next is read by the trip that uses it."""
        while found := next(prefetched(loop, self.facts, self._element, self.used, self.points.defined), None):
            item, during, after = found
            self.points.redefine({item.var: during, item.result: after})
            body = nest.map_nest(loop.body, self._settling(item.var, during))
            loop = replace(loop, body=body, carried=tuple(other for other in loop.carried if other is not item))
        return loop

    def _settling(self, var: Expr, value: Expr) -> walk.Mapper:
        move = moved_to(var, value)
        return lambda expr: self.normal(self.facts.simplify(move(expr))) if walk.depends_on(expr, {var}) else expr

    def _lanes_end_it(self, loop: For) -> bool:
        """Whether the loop runs as long as its longest lane, and each lane's mask says when that lane ends."""
        if not (isinstance(loop.stop, ops.Reduce) and loop.stop.op == "max" and loop.start == build.ZERO):
            return False
        ends, running = loop.stop.value, build.as_expr(build.TRUE)
        if isinstance(ends, Select):
            running, ends = ends.condition, ends.if_true
        masks = [op.access.mask for op in walk.memory_ops(loop.body) if not isinstance(op, Load)]
        for item in loop.carried:
            stays = isinstance(item.next, Select) and item.next.if_false == item.var
            masks.append(item.next.operands[0] if stays else build.TRUE)
        within = build.lt(loop.counter, ends)
        return all(
            mask.shape == ends.shape
            and self.facts.assuming(mask).proves(within)
            and (self.facts.assuming(mask).proves(running) or not walk.written_buffers(loop.body))
            for mask in masks
        ) and (running == build.TRUE or not loop.carried)

    def _dissolved(self, loop: For, entry: int, has_own_end: bool) -> list[Sweep] | None:
        """Sweeps with one more axis, and a fold for each carried value, if the trips depend on one another no more."""
        sweeps = [stmt for stmt in loop.body if isinstance(stmt, Sweep)]
        variables = {item.var for item in loop.carried}
        if len(sweeps) < len(loop.body) or any(walk.depends_on(e, variables) for e in nest.nest_inputs(sweeps)):
            return None
        updates = {item: found for item in loop.carried if (found := self._update(item, variables))}
        finder = Finder(loop, self.facts, self._element)
        others = [item for item in loop.carried if item not in updates and self.rescales]
        sums = {item: one_trip for item in others if (one_trip := finder.trip(item))}
        steps = [*(update.value for _, update in updates.values()), *(one_trip.fold for one_trip in sums.values())]
        if len(steps) < len(loop.carried) or is_opaque_in([*nest.nest_inputs(sweeps), *steps], loop.counter):
            return None
        written = nest.written_buffers(sweeps)
        folded_reads = [r for r in nest.reads(steps) if (r.epoch or 0) >= entry]
        # A fold may read what the loop overwrites only where a sweep does: tiling then gives them one loop.
        rewritten = [r for r in folded_reads if any(self.kernel.may_overlap(r.buffer, name) for name in written)]
        shared = {(read.buffer, read.epoch) for read in nest.reads(nest.nest_inputs(sweeps)) if read.epoch == entry}
        if not shared.issuperset((read.buffer, read.epoch) for read in rewritten) or (rewritten and len(sweeps) > 1):
            return None
        trips = build.int_of(self.facts.simplify(build.cdiv(build.sub(loop.stop, loop.start), loop.step)))
        trip = nest.axis(trips if trips and trips > 0 else None, 1)
        counter = build.add(loop.start, build.mul(trip, loop.step))
        in_trip = walk.Rewriter(replacements={loop.counter: counter})
        guard = build.lt(counter, loop.stop) if has_own_end and trip.extent is None else build.TRUE
        wider = []
        for sweep in sweeps:
            domain = Domain(
                (trip, *sweep.axes), build.and_(guard, in_trip(sweep.guard)), tuple(map(in_trip, sweep.values))
            )
            wider.append(self.joiner.tidied(over(sweep, domain)))
        dependences = self.joiner.dependences
        for sweep in wider:
            inside = [read for read in changing_reads(sweep) if (read.epoch or 0) >= entry]
            if not dependences.has_independent_points(sweep, inside):
                return None
        if not all(dependences.commute(a, b) and dependences.commute(b, a) for a, b in combinations(wider, 2)):
            return None
        for item, (op, update) in updates.items():
            total = nest.fold(op, (trip,), guard, in_trip(update.value))
            result = build.binary(op, item.init, nest.tile(update.axes, build.named(total, item.var.name)))
            self.points.defined[item.result] = build.named(result, item.var.name)

        def widen(fold: Fold) -> Fold:
            inner = build.and_(guard, in_trip(fold.guard))
            return replace(fold, axes=(trip, *fold.axes), guard=inner, value=in_trip(fold.value))

        self.points.defined |= {item.result: one_trip.total(widen) for item, one_trip in sums.items()}
        return wider

    def _element(self, tile: Expr, coords: Sequence[Expr]) -> Expr:
        return self.facts.simplify(self.normal(self.facts.simplify(self.points.at(tile, coords))))

    def _update(self, item: Carried, variables: Collection[Expr]) -> tuple[str, Tile] | None:
        """The op and the operand that each trip combines into a carried value."""
        axes = nest.axes_of(item.var.shape)
        own, following = self.points.at(item.var, axes), self.facts.simplify(self.points.at(item.next, axes))
        chain = [node for node in walk.postorder([following]) if isinstance(node, Binary) and own in node.operands]
        op = "add" if not chain or chain[0].op == "sub" else chain[0].op
        if op not in ops.ASSOCIATIVE or (op == "add" and not (own.dtype.is_float or own.dtype.is_int)):
            return None
        if op in ("min", "max") and not self.numbers.holds(item.init):
            return None
        step = _Increments(op, own, variables).of(following)
        return None if step is None else (op, nest.tile(axes, step))


class _Increments:
    def __init__(self, op: str, own: Expr, variables: Collection[Expr]) -> None:
        self.op, self.own, self.variables = op, own, variables
        self.carries: dict[Expr, bool] = {}
        self.done: dict[Expr, Expr | None] = {}

    def is_carried(self, expr: Expr) -> bool:
        for node in walk.postorder([expr], self.carries):
            self.carries[node] = node in self.variables or any(self.carries[part] for part in node.operands)
        return self.carries[expr]

    def of(self, expr: Expr) -> Expr | None:
        """`step`, where `expr` is `own` combined with it."""
        if expr not in self.done:
            self.done[expr] = self._found(expr)
        return self.done[expr]

    def _found(self, expr: Expr) -> Expr | None:
        neutral = nest.identity(self.op, expr.dtype)
        if expr == self.own:
            return neutral
        if isinstance(expr, Select) and not self.is_carried(expr.condition):
            return self._chosen(expr.condition, expr.if_true, expr.if_false)
        if isinstance(expr, Binary) and expr.op in (self.op, "sub" if self.op == "add" else ""):
            chain, other = expr.operands
            if expr.op != "sub" and self.is_carried(other):
                chain, other = other, chain
            step = None if self.is_carried(other) else self.of(chain)
            other = build.unary("neg", other) if expr.op == "sub" else other
            return None if step is None else other if step == neutral else build.binary(self.op, step, other)
        return None

    def _chosen(self, test: Expr, if_true: Expr, if_false: Expr) -> Expr | None:
        """`if (test) total += x` adds `x` or nothing to what `total` was, however that came about."""
        neutral = nest.identity(self.op, if_true.dtype)
        if if_false != self.own and (extra := _Increments(self.op, if_false, {if_false, *self.variables}).of(if_true)):
            before = self.of(if_false)
            return None if before is None else build.binary(self.op, before, build.select(test, extra, neutral))
        first, second = self.of(if_true), self.of(if_false)
        return None if first is None or second is None else build.select(test, first, second)


def _is_long(node: Expr) -> TypeGuard[Fold]:
    return isinstance(node, Fold) and not nest.is_static(node.axes)


def is_opaque_in(roots: Collection[Expr], leaf: Expr) -> bool:
    """Whether `leaf` feeds a whole tile, such as that of a scan, which cannot take another axis."""
    tiles = [node for node in walk.postorder(roots) if node.shape and not isinstance(node, nest.Stack)]
    return any(node == leaf for node in walk.postorder(tiles))
