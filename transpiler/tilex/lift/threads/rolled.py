"""A loop kept as a loop: a `For` if it counts, else a `While` that runs until no thread is left in it.

The body is run on trial, with a variable in each cell that it was seen to set, until that set and the variables'
shapes stop changing. Closed forms and the loop's own mask are then substituted into the last run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from tilex.ir import build, walk
from tilex.ir.ops import Body, Carried, Claim, Expr, For, If, Load, Merge, Stmt, Var, While
from tilex.ir.poly import Poly
from tilex.ir.types import BOOL
from tilex.lift.threads.builder import Action, Builder, Cell, Trace
from tilex.lift.threads.counting import (
    Count,
    Range,
    block_range,
    count_tested_last,
    displaced,
    distance_from,
    find_count,
)
from tilex.lift.threads.fragments import widened, widest
from tilex.lift.threads.pointers import Leaf, Pointer, as_poly, granule, in_units
from tilex.lift.threads.values import any_thread, choose, negate, truth


@dataclass(frozen=True)
class Loop:
    """`for (; test; update) body`. `may_overlap` says whether two buffers may be the same memory."""

    test: Callable[[], Expr]
    body: Action
    update: Action = lambda: None
    may_overlap: Callable[[str, str], bool] = str.__eq__

    def trip(self, b: Builder) -> None:
        with b.region("continue"):
            self.body()

    def tested_last(self, b: Builder, first: Expr) -> Loop:
        """The same loop with its test made at the end of each trip, where it may have effects."""
        going = b.cell(first, "going")

        def update() -> None:
            self.update()
            b.set(going, self.test())

        return replace(self, test=lambda: going.expr, update=update)


class _Slot:
    """A cell that the loop sets, as one expression; or a pointer, as its distance from `base` and its target."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.first = self.base = cell.value
        self.unit = 0
        self.shape = cell.value.shape if isinstance(cell.value, Expr) else ()
        self.vars: list[Var] = []

    def admit(self, value: Leaf) -> bool:
        """Widen to hold `value` too, and say whether that changed anything."""
        before = self.base, self.unit, self.shape
        if isinstance(value, Pointer) and isinstance(self.base, Pointer):
            targets = tuple(dict.fromkeys(self.base.targets + value.targets))
            window = value.window if value.window == self.base.window or not self.base.targets else None
            self.base = Pointer(targets, self.base.offset, None, window)
            self.unit = math.gcd(self.unit, granule(value.offset - self.base.offset))
        self.shape = max(self.shape, widest(*self.parts(self.first), *self.parts(value)), key=len)
        return before != (self.base, self.unit, self.shape)

    def parts(self, value: Leaf) -> list[Expr]:
        if isinstance(value, Expr):
            return [value]
        assert isinstance(self.base, Pointer)
        distance = in_units(value.offset - self.base.offset, self.unit or 1)
        return [distance, value.number] if len(self.base.targets) > 1 else [distance]

    def leaf(self, parts: Iterable[Expr]) -> Leaf:
        value, *which = parts
        if isinstance(self.base, Expr):
            return value
        moved = as_poly(value) * self.unit if self.unit else Poly()
        return replace(self.base.moved(moved), which=which[0] if which else None)


@dataclass
class _Run:
    """One trial of the test and the body. `active` stands for the threads that take the trip."""

    header: Trace[Expr]
    active: Var
    #: For each jump out of the loop, whether an earlier trip made it.
    jumped: dict[Cell, Var]
    body: Trace[None] = field(init=False)
    #: The cells after the update, in the threads that go on, and whether only some threads do.
    onward: dict[Cell, Leaf] = field(default_factory=dict)
    parting: bool = False
    #: Whether every thread jumps out of the loop in its first trip.
    once: bool = False


def roll(b: Builder, loop: Loop) -> None:
    if not _Roller(b, loop).emit():
        _Roller(b, loop.tested_last(b, loop.test())).emit()


class _Roller:
    def __init__(self, b: Builder, loop: Loop) -> None:
        self.b, self.loop = b, loop
        self.slots: dict[Cell, _Slot] = {}
        #: The flags of the jumps that leave the loop, and whether threads may differ in them.
        self.jumps: dict[Cell, bool] = {}
        self.first_var = build.var(BOOL).id
        self.hoisted: set[Expr] = set()

    def emit(self) -> bool:
        """False, with nothing done, if the test has effects that cannot move before the loop."""
        self._admit(self.b.trial(self.loop.update).writes)
        while True:
            run = self.b.trial(self._run).result
            if run is None:
                return False
            if run.once:
                self.b.branch(self.loop.test(), lambda: self.loop.trip(self.b))
                return True
            if not self._admit(self._running(run), run.body.writes):
                break
        written = walk.written_buffers(run.body.body)
        if any(self.loop.may_overlap(read, other) for read in walk.read_buffers(run.header.body) for other in written):
            return False
        self.b.body += run.header.body
        self._close(run)
        return True

    def _running(self, run: _Run) -> dict[Cell, Leaf]:
        """What the next trip sees in each cell."""
        if not run.parting:
            return run.body.writes
        flags = [flag for _, flag in self.b.exits]
        return {cell: new if cell in flags else run.onward.get(cell, new) for cell, new in run.body.writes.items()}

    def _admit(self, *states: dict[Cell, Leaf]) -> bool:
        """Learn from the cells as the next trip sees them; further states may only widen pointers."""
        flags = [flag for _, flag in self.b.exits]
        changed = False
        for cell, value in states[0].items():
            if cell in flags:
                assert isinstance(value, Expr)
                if truth(value) is not False and self.jumps.get(cell) not in (True, bool(value.shape)):
                    self.jumps[cell], changed = bool(value.shape), True
            elif cell in self.slots:
                changed |= self.slots[cell].admit(value)
            elif any(state[cell] != cell.value for state in states):
                self.slots[cell], changed = _Slot(cell), True
                self.slots[cell].admit(value)
        for cell, value in states[-1].items():
            if isinstance(value, Pointer) and cell in self.slots:
                changed |= self.slots[cell].admit(value)
        return changed

    def _shape(self, varies: bool) -> tuple[int, ...]:
        return (self.b.size,) if varies else ()

    def _run(self) -> _Run | None:
        b = self.b
        for cell, slot in self.slots.items():
            slot.vars = [build.var(part.dtype, slot.shape, cell.name, b.loc) for part in slot.parts(slot.first)]
            b.set(cell, slot.leaf(slot.vars))
        header = b.trial(self.loop.test)
        self.hoisted = walk.defined_in(header.body)
        if header.writes or not all(self._can_hoist(stmt) for stmt in header.body):
            return None
        jumped = {flag: build.var(BOOL, self._shape(varies), "left", b.loc) for flag, varies in self.jumps.items()}
        for flag, var in jumped.items():
            b.note_gone(flag, var)
        run = _Run(header, build.var(BOOL, self._shape(bool(header.result.shape) or any(self.jumps.values()))), jumped)

        def update() -> None:
            with b.mode("stepping"):
                self.loop.update()
            run.onward = {cell: cell.value for cell in self.slots}

        def trip() -> None:
            self.loop.trip(b)
            run.once = bool(truth(b.left))
            run.parting = bool(b.left.shape)
            b.unless_left(update)

        run.body = b.trial(trip, run.active)
        for cell in self.slots:
            run.body.writes.setdefault(cell, cell.value)
        return run

    def _is_invariant(self, value: Expr) -> bool:
        return not any(
            isinstance(leaf, Var) and leaf.id > self.first_var and leaf not in self.hoisted
            for leaf in walk.leaves(value)
        )

    def _can_hoist(self, stmt: Stmt) -> bool:
        return isinstance(stmt, Load | Claim) and all(map(self._is_invariant, walk.inputs(stmt)))

    def _steps(self, run: _Run) -> dict[Var, tuple[Expr, Expr]]:
        steps = {}
        for cell, value in run.onward.items():
            slot = self.slots[cell]
            for var, first, new in zip(slot.vars, slot.parts(slot.first), slot.parts(value), strict=True):
                step = distance_from(new, var, self._is_invariant)
                if step is not None and first != build.undef(first.dtype):
                    steps[var] = first, step
        return steps

    def _count_of_flag(self, run: _Run, steps: dict[Var, tuple[Expr, Expr]]) -> Count | None:
        """Where the loop's test only reads a flag, which starts true and which each trip sets."""
        for cell, slot in self.slots.items():
            if slot.vars == [run.header.result] and slot.first == build.TRUE:
                test = run.onward.get(cell)
                return count_tested_last(test, steps, self._is_invariant) if isinstance(test, Expr) else None
        return None

    def _close(self, run: _Run) -> None:
        b = self.b
        tests, steps = build.conjuncts(run.header.result), self._steps(run)
        count = next((found for test in tests if (found := find_count(test, steps, self._is_invariant))), None)
        used = count.test if count else run.header.result
        count = count or self._count_of_flag(run, steps)
        if count and count.test.op == "ne" and (len(tests) > 1 or run.jumped):  # it need never meet its limit
            count = None
        block = block_range(b, count) if count else None
        closed: dict[Expr, Expr] = {}
        if count and block:
            tests.remove(used)
            for var, (first, step) in steps.items():
                value = block.value if var is count.var else displaced(first, block.moved(step))
                closed[var] = build.named(build.broadcast(value, var.shape), var.name)
        rewrite = walk.Rewriter(replacements=closed)
        carried: list[Carried] = []
        going = build.all_of([*map(negate, run.jumped.values()), *map(rewrite, tests)])
        if tests and (block or going.shape):
            alive = build.var(BOOL, run.active.shape, "going", b.loc)
            going = build.and_(alive, going)
            carried.append(_carry(alive, build.TRUE, going))
        active = build.and_(rewrite(block.inside), going) if block else going
        rewrite.done[run.active] = build.broadcast(active, run.active.shape)
        body = walk.map_expressions(tuple(run.body.body), rewrite)
        merges: list[Merge] = []

        def if_active(new: Expr, old: Expr) -> Expr:
            if active.shape:
                return choose(active, new, old)
            if not block or truth(active):
                return new
            merges.append(Merge(build.var_like(old), widened(new, old.shape), old))
            return merges[-1].result

        exact = count if count and not tests and not run.jumped else None
        self._carry_cells(run, rewrite, if_active, carried, {var: steps[var] for var in steps if var in closed}, exact)
        self._emit_loop(block, active, body, merges, carried)

    def _carry_cells(
        self,
        run: _Run,
        rewrite: walk.Rewriter,
        if_active: Callable[[Expr, Expr], Expr],
        carried: list[Carried],
        closed: dict[Var, tuple[Expr, Expr]],
        exact: Count | None,
    ) -> None:
        """Add what the loop carries, and leave each cell with its value after the loop."""
        for flag, var in run.jumped.items():
            new = run.body.writes.get(flag, build.FALSE)
            assert isinstance(new, Expr)
            if var.shape == run.active.shape:
                carried.append(_carry(var, build.FALSE, if_active(rewrite(new), var)))
            else:  # a uniform jump, made only by the threads that are still in the loop
                each = build.var(BOOL, run.active.shape, var.name, var.loc)
                carried.append(_carry(var, build.FALSE, build.or_(var, rewrite(new))))
                carried.append(_carry(each, build.FALSE, if_active(rewrite(new), each)))
            self.b.set(flag, carried[-1].result)
        running = self._running(run)
        for cell, slot in self.slots.items():
            results = []
            states = (slot.parts(value) for value in (slot.first, running[cell], run.body.writes[cell]))
            for var, first, onward, last in zip(slot.vars, *states, strict=True):
                if exact and var in closed:
                    results.append(displaced(first, build.mul(exact.trips, closed[var][1])))
                    continue
                kept = var
                if var in closed or (run.active.shape and not var.shape):
                    if var not in closed:
                        carried.append(_carry(var, first, rewrite(onward)))
                    kept = build.var(var.dtype, var.shape or run.active.shape, var.name, var.loc)
                carried.append(_carry(kept, first, if_active(rewrite(last), kept)))
                results.append(carried[-1].result)
            self.b.set(cell, slot.leaf(results))

    def _emit_loop(
        self, block: Range | None, active: Expr, body: Body, merges: list[Merge], carried: list[Carried]
    ) -> None:
        b = self.b
        if block is None:
            b.emit(While(any_thread(build.and_(b.mask, active)), body, tuple(carried), loc=b.loc))
            return
        if not active.shape and not truth(active):
            body = (If(active, body, (), tuple(merges), loc=b.loc),)
        b.emit(For(block.counter, block.start, block.stop, block.step, body, tuple(carried), loc=b.loc))


def _carry(var: Var, first: Expr, new: Expr) -> Carried:
    return Carried(var, widened(first, var.shape), widened(new, var.shape), build.var_like(var))
