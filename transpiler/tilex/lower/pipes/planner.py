"""From a kernel's statements to the steps of one core, which takes its share of the blocks in a loop."""

import math
from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.cleanup import prune
from tilex.ir.elements import flatten
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import (
    COMPARE,
    Atomic,
    Binary,
    Body,
    Carried,
    Expr,
    For,
    If,
    Load,
    Merge,
    Reduce,
    Stmt,
    Store,
    Undef,
    Var,
    While,
)
from tilex.ir.schedule import Namer
from tilex.ir.types import BOOL, INDEX, U8
from tilex.lower.pipes.fills import with_masked_reductions, without_needless_fills
from tilex.lower.pipes.interleaving import with_interleaving
from tilex.lower.pipes.native import Knowledge, size_of
from tilex.lower.pipes.plan import (
    CORE,
    CORES,
    Assign,
    Branch,
    Dialect,
    Let,
    Loop,
    Put,
    Repeat,
    Tile,
)
from tilex.lower.pipes.scratch import Scratch
from tilex.lower.pipes.shapes import without_nans
from tilex.lower.pipes.storage import MOST_QUEUES
from tilex.lower.pipes.transfers import Transfers, is_copied_atomic
from tilex.lower.pipes.values import Values


@dataclass(frozen=True)
class Thrift:
    """What to give up for room in UB."""

    #: Whether tiles that no loop changes are made once, and kept.
    hoists: bool
    #: Buffers in each queue; with 0 there are no queues.
    buffers: int
    #: Whether loaded, stored and computed tiles have room of their own, so that the pipes seldom wait for each other.
    keeps_apart: bool = True
    #: Whether scattered elements may each take a block of their own, to be copied without the scalar unit.
    stages_sparsely: bool = True


def _with_bytes_for_bools(stmt: Stmt, results: walk.Rewriter) -> list[Stmt]:
    if not isinstance(stmt, walk.MemoryOp) or stmt.access.dtype is not BOOL:
        return [stmt]
    access = replace(stmt.access, dtype=U8)
    if isinstance(stmt, Store):
        return [replace(stmt, access=access, value=build.cast(stmt.value, U8))]
    byte = build.var(U8, stmt.result.shape, stmt.result.name)
    results.done[stmt.result] = build.ne(byte, 0)
    if isinstance(stmt, Load):
        return [replace(stmt, result=byte, access=access, fill=build.cast(stmt.fill, U8))]
    return [replace(stmt, result=byte, access=access, value=build.cast(stmt.value, U8))]


def _with_cheaper_extreme(expr: Expr, known: Knowledge) -> Expr:
    """Beside a number, it makes no difference whether a reduction of nothing but NaNs gives a NaN."""
    match expr:
        case Binary("min" | "max" as op, a, Reduce() as b) | Binary("min" | "max" as op, Reduce() as b, a):
            if b.op == op and known.is_number(a) and not known.is_number(b):
                return build.binary(op, a, without_nans(b))
    return expr


def prepared(kernel: Kernel, dialect: Dialect) -> tuple[Kernel, Knowledge]:
    results = walk.Rewriter()
    body = walk.map_statements(prune(kernel.body, keep_loads=False), lambda stmt: _with_bytes_for_bools(stmt, results))
    kernel = replace(kernel, body=walk.map_expressions(body, results))
    known = Knowledge(kernel, dialect)
    body = prune(walk.map_expressions(kernel.body, known.simplify), keep_loads=False)
    body = with_masked_reductions(with_interleaving(replace(kernel, body=body), known), known)
    body = walk.map_expressions(body, walk.Rewriter(lambda expr: _with_cheaper_extreme(expr, known)))
    return replace(kernel, body=without_needless_fills(body, known)), known


class Planner(Values):
    """Once made, its outermost scope holds the kernel's steps."""

    def __init__(self, kernel: Kernel, known: Knowledge, namer: Namer, thrift: Thrift) -> None:
        super().__init__(known, namer, thrift.hoists)
        self.kernel, self.loc = kernel, kernel.loc
        self.transfers = Transfers(self, kernel, thrift.stages_sparsely)
        on_chip = (*walk.used_buffers(kernel, Space.SCRATCH), *walk.used_buffers(kernel, Space.CONSTANT))
        self.scratch = {buffer.name: Scratch(self, buffer) for buffer in on_chip}
        self.used = set(walk.postorder(walk.all_inputs(kernel.body)))
        self.needs_one_core = False
        self._grid()

    def _grid(self) -> None:
        sizes = [
            self.scalar(self.known.simplify(size), f"blocks_{'xyz'[k]}") for k, size in enumerate(self.kernel.blocks)
        ]
        axes = [axis for axis, size in enumerate(sizes) if size != build.ONE]
        names = {node: node.name for node in self.used if node.name}
        hints = {axis: names.get(build.block_index(axis), f"block_{'xyz'[axis]}") for axis in axes}
        counter = self.variable(hints[axes[0]] if len(axes) == 1 else "block", INDEX)
        with self.scope("loop") as body:
            for axis, size in enumerate(sizes):
                position = build.div(counter, build.product(sizes[:axis])) if axis in axes else build.ZERO
                if axis in axes and len(axes) > 1:
                    value = position if axis == axes[-1] else build.rem(position, size)
                    self.emit(Let(position := self.variable(hints[axis], INDEX), value))
                self.bind(build.block_index(axis), position)
            self.statements(self.kernel.body)
        blocks = build.product(sizes)
        start, step = (build.select(build.eq(CORE, 0), 0, blocks), build.ONE) if self.needs_one_core else (CORE, CORES)
        self.emit(Loop(counter, start, blocks, step, body, is_grid=True))

    def statements(self, body: Body) -> None:
        loads = [stmt for stmt in body if isinstance(stmt, Load) and stmt.result.shape]
        for stmt in body:
            self.loc = stmt.loc or self.loc
            is_crowded = len(loads) > MOST_QUEUES and isinstance(stmt, Load) and stmt.result.shape
            if is_crowded and isinstance(stmt, Load) and stmt.access.buffer in self.transfers.constant:
                self.postpone(stmt)
            else:
                self.statement(stmt)

    def postpone(self, load: Load) -> None:
        self.place(load.result)
        self.postponed[load.result] = load

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case Load(result, access):
                self.bind(result, self.scratch.get(access.buffer, self.transfers).load(stmt))
            case Store(access):
                self.scratch.get(access.buffer, self.transfers).store(stmt)
            case Atomic():
                self._atomic(stmt)
            case For() | While():
                self._loop(stmt)
            case If():
                self._branch(stmt)

    def _atomic(self, op: Atomic) -> None:
        access = op.access
        if access.buffer not in self.scratch:
            if is_copied_atomic(op, self.kernel, self.known.dialect.atomics, self.used):
                self.transfers.store(op)
                return
            self.needs_one_core = True
        found = self.fresh(access.dtype, math.prod(access.shape), op.result.name)
        with self.each(access.shape) as coords:
            index = tuple(self.element(item, coords) for item in access.index)
            single, value = replace(access, shape=(), index=index, mask=build.TRUE), self.element(op.value, coords)
            old, result, nothing = (
                build.var(access.dtype, name="old"),
                build.var(access.dtype),
                build.undef(access.dtype),
            )
            update = (
                Load(old, single, nothing),
                Store(single, value if op.op == "exchange" else build.binary(op.op, old, value)),
            )
            merges = (Merge(result, old, nothing),) if op.result in self.used else ()
            self._branch(If(self.element(access.mask, coords), update, (), merges))
            if merges and access.shape:
                self.emit(Put(found, self.scalar(flatten(coords, access.shape)), self.scalar(result)))
        if merges:
            self.bind(op.result, found if access.shape else self.scalar(result))

    def _mutable(self, var: Var, start: Expr | None) -> Tile | Var:
        if not var.shape:
            variable = self.variable(var.name or "acc", var.dtype)
            self.emit(Let(variable, self.scalar(start or build.undef(var.dtype)), mutable=True))
            return variable
        tile = self.fresh(self.known.held(var).dtype, size_of(var), var.name)
        self._assign([(tile, build.broadcast(start, var.shape))] if start else [])
        return tile

    def _assign(self, pairs: list[tuple[Tile | Var, Expr]]) -> None:
        """Set the variables as if at once."""
        ready: list[tuple[Tile | Var, Tile | Expr]] = []
        for target, value in pairs:
            earlier = [item for item, _ in ready]
            if isinstance(target, Tile):
                source = self.tile(build.cast(value, target.dtype))
                if source.storage in [item.storage for item in (*earlier, target) if isinstance(item, Tile)]:
                    self.move(copy := self.fresh(source.dtype, source.count), source)
                    source = copy
                ready.append((target, source))
            else:
                ready.append((target, self.scalar(value)))
        for k, (target, result) in enumerate(ready):
            changed = [item for item, _ in ready[:k] if isinstance(item, Var)]
            if isinstance(result, Expr) and walk.depends_on(result, changed):
                self.emit(Let(variable := self.variable("next", result.dtype), result))
                ready[k] = target, variable
        for target, result in sorted(ready, key=lambda pair: not isinstance(pair[0], Tile)):
            if isinstance(target, Tile) and isinstance(result, Tile):
                self.move(target, result)
            elif isinstance(target, Var) and isinstance(result, Expr):
                self.emit(Assign(target, result))

    def _loop(self, loop: For | While) -> None:
        if isinstance(loop, While) and not _is_plain(loop.condition):
            loop = _with_carried_condition(loop)
        if isinstance(loop, For) and self.known.dialect.counts_unsigned:
            loop = self._without_negative_limits(loop)
            self.indices |= dict.fromkeys([build.add(loop.stop, build.mul(loop.step, 2))])
        variables = [self._mutable(item.var, item.init) for item in loop.carried]
        limits = [self.scalar(item) for item in (loop.start, loop.stop, loop.step)] if isinstance(loop, For) else []
        counter = self.variable(loop.counter.name or "i", INDEX) if isinstance(loop, For) else None
        with self.scope("loop") as body:
            for item, variable in zip(loop.carried, variables, strict=True):
                self.bind(item.var, variable)
            if isinstance(loop, For) and counter:
                self.bind(loop.counter, counter)
            elif isinstance(loop, While):
                limits = [
                    walk.substitute(loop.condition, {leaf: self.scalar(leaf) for leaf in walk.leaves(loop.condition)})
                ]
            self.statements(loop.body)
            ends = [build.broadcast(item.next, item.var.shape) for item in loop.carried]
            # A variable that other ends read is computed last, so that it can change in place.
            readers = [sum(walk.depends_on(end, [item.var]) for end in ends) for item in loop.carried]
            self._assign([(variables[k], ends[k]) for k in sorted(range(len(ends)), key=readers.__getitem__)])
        self.emit(Loop(counter, limits[0], limits[1], limits[2], body) if counter else Repeat(limits[0], body))
        for item, variable in zip(loop.carried, variables, strict=True):
            self.bind(item.result, variable)

    def _without_negative_limits(self, loop: For) -> For:
        def at_least_zero(value: Expr) -> Expr:
            return self.known.simplify(build.maximum(value, 0))

        if self.known.proves(build.ge(loop.start, 0)):
            return replace(loop, stop=at_least_zero(loop.stop))
        counter, stop = build.var_like(loop.counter), at_least_zero(build.sub(loop.stop, loop.start))
        shifted = walk.Rewriter(replacements={loop.counter: build.add(counter, loop.start)})
        carried = tuple(replace(item, next=shifted(item.next)) for item in loop.carried)
        loop = For(counter, build.ZERO, stop, loop.step, walk.map_expressions(loop.body, shifted), carried)
        self.known.learn((loop,))
        return loop

    def _branch(self, branch: If) -> None:
        condition = self.scalar(branch.condition)
        variables = [self._mutable(merge.result, None) for merge in branch.merges]
        sides = []
        for side, ends in (
            (branch.then, [m.if_true for m in branch.merges]),
            (branch.otherwise, [m.if_false for m in branch.merges]),
        ):
            with self.scope("branch") as body:
                self.statements(side)
                pairs = zip(variables, ends, branch.merges, strict=True)
                self._assign(
                    [(v, build.broadcast(end, m.result.shape)) for v, end, m in pairs if not isinstance(end, Undef)]
                )
            sides.append(body)
        for step in sides[0] if condition == build.TRUE else [Branch(condition, sides[0], sides[1])]:
            self.emit(step)
        for merge, variable in zip(branch.merges, variables, strict=True):
            self.bind(merge.result, variable)


def _is_plain(condition: Expr) -> bool:
    """Whether a loop's head can hold it as it stands."""
    return all(
        not node.shape and node.dtype.size != 2 and getattr(node, "op", "add") in _PLAIN_OPS
        for node in walk.postorder([condition])
    )


_PLAIN_OPS = COMPARE | {"add", "sub", "mul", "and", "or", "not"}


def _with_carried_condition(loop: While) -> While:
    first = walk.substitute(
        loop.condition, {item.var: build.broadcast(item.init, item.var.shape) for item in loop.carried}
    )
    again = walk.substitute(
        loop.condition, {item.var: build.broadcast(item.next, item.var.shape) for item in loop.carried}
    )
    going = build.var(BOOL, name="going")
    return replace(loop, condition=going, carried=(*loop.carried, Carried(going, first, again, build.var_like(going))))
