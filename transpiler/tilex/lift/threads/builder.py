"""The builder: mutable variables, branches and jumps of one thread, recorded for all threads in lock step.

A value's shape says whether it is uniform: a scalar is, a tile of one element a thread may not be. A lifter passes
nested code as functions, which the builder may run several times, undoing all but the last run.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Generic, Literal, TypeVar

from tilex.ir import build
from tilex.ir.errors import Loc, UnsupportedError
from tilex.ir.ops import Barrier, Claim, Const, Expr, If, Merge, Stmt, Undef, Var
from tilex.lift.threads.fragments import widened, widest
from tilex.lift.threads.pointers import Leaf, Pointer, merged
from tilex.lift.threads.values import any_thread, choose, negate, span, truth

_R = TypeVar("_R")
Action = Callable[[], object]
Meeting = Literal["block", "simd"]
Jump = Literal["break", "continue", "return"]
#: Assignments and statements that one kernel may take to lift, counting runs that are undone.
MAX_WORK = 300_000


@dataclass(eq=False, slots=True)
class Cell:
    """One mutable scalar or pointer. A `lenient` one is read only by threads that have set it."""

    value: Leaf
    name: str
    born: int
    lenient: bool = False

    @property
    def expr(self) -> Expr:
        assert isinstance(self.value, Expr)
        return self.value


@dataclass
class Trace(Generic[_R]):
    """What some code would do: its statements, and the last value of each older cell that it sets."""

    body: list[Stmt]
    writes: dict[Cell, Leaf]
    result: _R


class Builder:
    def __init__(self, threads: Sequence[int], loc: Loc) -> None:
        self.threads = tuple(threads)
        self.size = math.prod(threads)
        self.thread = build.iota(self.size) if self.size > 1 else build.ZERO
        self.loc = loc
        self.body: list[Stmt] = []
        #: The threads that run the current code, and those that have returned from the kernel.
        self.mask: Expr = build.TRUE
        self.gone: Expr = build.FALSE
        #: A flag for each construct of the current function that a jump can leave, outermost first.
        self.exits: list[tuple[Jump, Cell]] = []
        self.kernel_exit: Cell | None = None
        #: Whether the code is run only to learn its types, must fold to a constant, or steps a loop.
        self.unevaluated = self.folding = self.stepping = False
        self.work = 0
        #: How many times a private array has been indexed by a computed value.
        self.computed_indices = 0
        #: How many instructions on whole tiles have been lifted. A counted loop that has any stays a loop.
        self.tile_operations = 0
        self.tick = itertools.count(1).__next__
        self._undo: dict[Cell, Leaf] = {}
        self._since = 0

    def cell(self, value: Leaf, name: str = "") -> Cell:
        return Cell(_named(value, name), name, self.tick())

    def set(self, cell: Cell, value: Leaf) -> None:
        self.spend()
        if cell.born < self._since and cell not in self._undo:
            self._undo[cell] = cell.value
        cell.value = _named(value, cell.name)

    def spend(self, amount: int = 1) -> None:
        self.work += amount
        if self.work > MAX_WORK:
            remedy = "use smaller per-thread arrays, or fewer nested loops and calls"
            raise UnsupportedError(f"a kernel that takes over {MAX_WORK:,} steps to unfold", self.loc, remedy)

    def emit(self, stmt: Stmt) -> None:
        self.spend()
        self.body.append(stmt)

    def located(self, value: Expr) -> Expr:
        """`value`, just computed on the current line."""
        old = value.loc
        if not value.operands or value.name or (old and old.line == self.loc.line and old.file == self.loc.file):
            return value
        return replace(value, loc=self.loc)

    @contextmanager
    def mode(self, name: Literal["unevaluated", "folding", "stepping"], on: bool = True) -> Iterator[None]:
        before = getattr(self, name)
        setattr(self, name, on)
        try:
            yield
        finally:
            setattr(self, name, before)

    def trial(self, action: Callable[[], _R], condition: Expr = build.TRUE) -> Trace[_R]:
        """Run code where `condition` holds, and undo it."""
        saved = self.body, self.mask, self.gone, self.loc, self._undo, self._since
        self.body, self._undo, self._since = [], {}, self.tick()
        if condition.shape:
            self.mask = build.and_(self.mask, condition)
        try:
            result = action()
            return Trace(self.body, {cell: cell.value for cell in self._undo}, result)
        finally:
            for cell, value in self._undo.items():
                cell.value = value
            self.body, self.mask, self.gone, self.loc, self._undo, self._since = saved

    def commit(self, trace: Trace[_R]) -> _R:
        self.body += trace.body
        for cell, value in trace.writes.items():
            self.set(cell, value)
        return trace.result

    def branch(self, condition: Expr, then: Action, otherwise: Action = lambda: None) -> None:
        known = truth(condition)
        if known is None:
            self.join(condition, self.trial(then, condition), self.trial(otherwise, negate(condition)))
        else:
            (then if known else otherwise)()

    def join(
        self,
        condition: Expr,
        then: Trace[_R],
        otherwise: Trace[_R],
        results: Sequence[tuple[Leaf, Leaf]] = (),
    ) -> list[Leaf]:
        """Commit the two arms of a branch, and merge each pair of `results`."""
        is_statement = not condition.shape and bool(then.body or otherwise.body)
        merges: list[Merge] = []

        def pick(cell: Cell | None, a: Expr, b: Expr) -> Expr:
            if a == b and not is_statement:
                return a
            if not is_statement:
                if cell and cell.lenient and (isinstance(a, Undef) or isinstance(b, Undef)):
                    return b if isinstance(a, Undef) else a
                return self.located(choose(condition, a, b))
            if not a.operands and a == b:
                return a
            if isinstance(a, Const) and isinstance(b, Const):
                return choose(condition, a, b)
            shape = widest(a, b)
            result = build.var(a.dtype, shape, cell.name if cell else "", self.loc)
            merges.append(Merge(result, widened(a, shape), widened(b, shape)))
            return result

        for cell in then.writes | otherwise.writes:
            a, b = then.writes.get(cell, cell.value), otherwise.writes.get(cell, cell.value)
            self.set(cell, a if a == b else merged(a, b, partial(pick, cell)))
        values = [a if a == b else merged(a, b, partial(pick, None)) for a, b in results]
        if is_statement:
            self.emit(If(condition, tuple(then.body), tuple(otherwise.body), tuple(merges), loc=self.loc))
        else:
            self.body += then.body + otherwise.body
        return values

    def either(self, condition: Expr, then: Callable[[], Leaf], otherwise: Callable[[], Leaf]) -> Leaf:
        """The value of one of two pieces of code, running only that one."""
        known = truth(condition)
        if known is not None:
            return then() if known else otherwise()
        first, second = self.trial(then, condition), self.trial(otherwise, negate(condition))
        return self.join(condition, first, second, [(first.result, second.result)])[0]

    @contextmanager
    def region(self, jump: Jump) -> Iterator[None]:
        """Code that `leave(jump)` goes to the end of."""
        outer = self.exits
        flag = self.cell(build.FALSE)
        self.exits = [(jump, flag)] if jump == "return" else [*outer, (jump, flag)]
        self.kernel_exit = self.kernel_exit or flag
        try:
            yield
        finally:
            self.exits = outer

    def leave(self, jump: Jump) -> bool:
        """Jump, if there is a region to leave."""
        flag = next((flag for kind, flag in reversed(self.exits) if kind == jump), None)
        if flag:
            self.set(flag, build.TRUE)
        return flag is not None

    @property
    def left(self) -> Expr:
        """The threads that have jumped past the current point."""
        flags = [flag.expr for _, flag in self.exits if flag.value is not build.FALSE]
        return reduce(build.or_, flags) if flags else build.FALSE

    def unless_left(self, action: Action) -> None:
        """Run code on the threads that have not jumped past it."""
        left = self.left
        if truth(left) is not None:
            if not truth(left):
                action()
            return
        earlier = {flag: flag.expr for _, flag in self.exits}
        gone = self.gone
        for flag, value in earlier.items():
            self.note_gone(flag, value)
            self.set(flag, build.FALSE)
        self.branch(negate(left), action)
        self.gone = gone
        for flag, value in earlier.items():
            self.set(flag, build.or_(value, flag.expr))

    def note_gone(self, flag: Cell, threads: Expr) -> None:
        if flag is self.kernel_exit and threads.shape:
            self.gone = build.or_(self.gone, build.and_(self.mask, threads))

    def sequence(self, actions: Sequence[Action]) -> None:
        """Run statements in turn, each on the threads that the earlier ones let through."""
        for position, action in enumerate(actions, 1):
            action()
            if position < len(actions) and truth(self.left) is not False:
                self.unless_left(partial(self.sequence, actions[position:]))
                return

    def claim(self, condition: Expr, kind: str, message: str, severity: Literal["error", "warning"] = "error") -> None:
        """Record what the running threads rely on."""
        if not truth(condition):
            mask = build.expand_dims(self.mask, 1) if len(condition.shape) == 2 and self.mask.shape else self.mask
            claim = Claim(build.implies(mask, condition), kind, message, severity, loc=self.loc)
            if claim not in self.body[-40:]:
                self.emit(claim)

    def barrier(self, scope: Meeting, *, scratch: bool, device: bool) -> None:
        self.emit(Barrier(self.mask, self.gone, scope, scratch, device, loc=self.loc))

    def divisor(self, value: Expr) -> Expr:
        """An integer divisor, made 1 where it is 0 and no running thread divides by it."""
        low, high = span(value)
        if not self.mask.shape or low > 0 or high < 0 or (self.stepping and not value.shape):
            return value
        running = self.mask if value.shape else any_thread(self.mask)
        return build.select(build.or_(build.ne(value, 0), running), value, 1)

    def position(self, axis: int) -> Expr:
        """The thread's place in its block on one axis."""
        if axis >= len(self.threads) or self.threads[axis] == 1:
            return build.ZERO
        place = build.floordiv(self.thread, math.prod(self.threads[:axis]))
        return build.mod(place, self.threads[axis]) if math.prod(self.threads[axis + 1 :]) > 1 else place


def _named(value: Leaf, name: str) -> Leaf:
    if not name or isinstance(value, Pointer) or value.name:
        return value
    if isinstance(value, Var):  # in place, so that the statement that defines it has the name too
        object.__setattr__(value, "name", name)
    return build.named(value, name) if value.operands else value
