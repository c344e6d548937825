"""Asynchronous copies.

A copy is lifted as a store at the point where it starts, which is right if nothing touches its target until it has
been waited for. Marks in the body record the starts, commits and waits; `settled` follows each copy through them.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.ops import Barrier, Binary, Body, Claim, Expr, For, If, Load, Stmt, Store, Var, While
from tilex.ir.ranges import Interval
from tilex.ir.types import INDEX
from tilex.lift.mojo.numbers import unbounded
from tilex.lift.threads.builder import Builder

#: The marks. Any other is the number of groups that a wait leaves in flight.
BEGIN, END, COMMIT, WAIT_ALL = "begin", "end", "commit", "all"
_KIND = "async"
_MAX_AGE, _MAX_PERIOD, _MAX_TRIPS = 16, 60, 150


def mark(b: Builder, what: str) -> None:
    b.emit(Claim(b.mask, _KIND, what, loc=b.loc))


def _is_mark(stmt: Stmt) -> bool:
    return isinstance(stmt, Claim) and stmt.kind == _KIND


@dataclass(frozen=True)
class _Copy:
    buffer: str
    low: float
    high: float
    #: The conditions on the threads that made it.
    guards: frozenset[Expr]
    #: The commits since it started; None once it has been waited for.
    age: int | None = 0
    #: Whether a barrier has passed since it started. The race check takes that one to publish it, so another must.
    crossed: bool = False


_State = frozenset[_Copy]
_Values = dict[Expr, Expr]


class _Follower:
    def __init__(self, body: Body) -> None:
        self.facts = Facts()
        for stmt in walk.statements(body):
            if isinstance(stmt, For):
                start, stop, step = map(unbounded, (stmt.start, stmt.stop, stmt.step))
                self.facts.learn((For(stmt.counter, start, stop, step, ()),))
        self._offsets: dict[int, tuple[Expr, Interval]] = {}
        self._masked: dict[Expr, Facts] = {}
        self._stages: dict[object, Interval] = {}
        self.copying = False
        self.early: dict[int, walk.MemoryOp] = {}

    def block(self, body: Body, state: _State, values: _Values) -> _State:
        for stmt in body:
            state = self.statement(stmt, state, values)
        return state

    def statement(self, stmt: Stmt, state: _State, values: _Values) -> _State:
        match stmt:
            case Claim(mask, _, what) if _is_mark(stmt):
                self.copying = what == BEGIN
                running = set(build.conjuncts(mask))
                return _kept(_after(what, copy) if running <= copy.guards else copy for copy in state)
            case Barrier(scope="block"):
                return frozenset(replace(copy, crossed=True) for copy in state if copy.age is not None)
            case If(condition, then, otherwise):
                known = build.constant_of(self.value(condition, values))
                arms = [then, otherwise] if known is None else [then if known else otherwise]
                return frozenset().union(*(self.block(arm, state, values) for arm in arms))
            case For() | While():
                return self.loop(stmt, state, values)
        return self.access(stmt, state, values) if isinstance(stmt, walk.MemoryOp) else state

    def value(self, expr: Expr, values: _Values) -> Expr:
        return self.facts.simplify(unbounded(walk.substitute(expr, values)))

    def _split(self, op: walk.MemoryOp) -> tuple[Expr, Interval]:
        """The part of an offset that a loop's variables decide, and the bounds of the rest."""
        if id(op) not in self._offsets:
            stage, rest = self.facts.poly(unbounded(op.access.index[0])).partition(_is_staged)
            mask = build.all_of(part for part in build.conjuncts(op.access.mask) if not _is_staged((part,)))
            if mask not in self._masked:
                self._masked[mask] = self.facts.assuming(unbounded(mask))
            self._offsets[id(op)] = self.facts.expr(stage), self._masked[mask].bounds(self.facts.expr(rest))
        return self._offsets[id(op)]

    def access(self, op: walk.MemoryOp, state: _State, values: _Values) -> _State:
        access, starts = op.access, self.copying and isinstance(op, Store)
        rivals = [copy for copy in state if copy.buffer == access.buffer and not (starts and not copy.age)]
        if not rivals and not starts:
            return state
        stage, (low, high) = self._split(op)
        if (key := (stage, *values.items())) not in self._stages:
            self._stages[key] = self.facts.bounds(self.value(stage, values))
        low, high = low + self._stages[key][0], high + self._stages[key][1]
        if any(copy.low <= high and low <= copy.high for copy in rivals):
            self.early[id(op)] = op
        return state | {_Copy(access.buffer, low, high, frozenset(build.conjuncts(access.mask)))} if starts else state

    def loop(self, loop: For | While, state: _State, values: _Values) -> _State:
        """Follow trips until they repeat. A counter is known only up to a multiple of the period of the addresses."""
        if not any(map(_is_mark, walk.statements(loop.body))):
            return state | self.block(loop.body, state, values)
        period, laps = _period(loop.body), build.var(INDEX)
        self.facts.learn((For(laps, build.ZERO, build.const(1 << 31), build.ONE, ()),))
        carried = {item.var: self._constant(item.init, values) for item in loop.carried}
        seen: dict[object, None] = {}
        exits = state
        for trip in range(_MAX_TRIPS):
            if (key := (trip % period, state, *carried.values())) in seen:
                return exits
            seen[key] = None
            inner = values | {var: value for var, value in carried.items() if value is not None}
            if isinstance(loop, For):
                done = build.add(build.mul(laps, period), trip % period)
                inner[loop.counter] = walk.substitute(build.add(loop.start, build.mul(done, loop.step)), values)
            state = self.block(loop.body, state, inner)
            exits |= state
            # Only small values that cycle, such as a stage's number, are worth following.
            carried = {item.var: self._constant(item.next, inner) for item in loop.carried}
        raise UnsupportedError("asynchronous copies whose stages do not repeat", loop.loc)

    def _constant(self, expr: Expr, values: _Values) -> Expr | None:
        number = None if expr.dtype.is_float or expr.shape else build.int_of(self.value(expr, values))
        return build.const(number, expr.dtype) if number is not None and abs(number) <= _MAX_AGE else None


def _is_staged(factors: Iterable[Expr]) -> bool:
    return any(isinstance(leaf, Var) and not leaf.shape for leaf in walk.leaves(*factors))


def _period(body: Body) -> int:
    period = 2
    for expr in walk.postorder(op.access.index[0] for op in walk.memory_ops(body)):
        if isinstance(expr, Binary) and not expr.shape and (number := build.int_of(expr.right) or 0) > 0:
            cycle = {"mod": number, "rem": number, "and": number + 1}.get(expr.op, 1)
            period = math.lcm(period, cycle) if math.lcm(period, cycle) <= _MAX_PERIOD else period
    return period


def _after(what: str, copy: _Copy) -> _Copy:
    if copy.age is None or what in (BEGIN, END):
        return copy
    if what == COMMIT:
        return replace(copy, age=min(copy.age + 1, _MAX_AGE))
    return replace(copy, age=None) if what == WAIT_ALL or copy.age > int(what) else copy


def _kept(copies: Iterable[_Copy]) -> _State:
    return frozenset(copy for copy in copies if copy.age is not None or copy.crossed)


def settled(body: Body) -> Body:
    """The body without its marks. An access that may meet a copy in flight is a race, or is refused."""
    marks = {stmt.message for stmt in walk.statements(body) if isinstance(stmt, Claim) and _is_mark(stmt)}
    if not marks:
        return body
    follower = _Follower(body)
    follower.block(body, frozenset(), {})
    never_waits = marks <= {BEGIN, END, COMMIT} and any(isinstance(op, Load) for op in follower.early.values())

    def plain(stmt: Stmt) -> list[Stmt]:
        if (op := follower.early.get(id(stmt))) is None:
            return [] if _is_mark(stmt) else [stmt]
        if never_waits:
            message = f"{op.access.buffer} is read while an asynchronous copy to it is in flight"
            fault = Claim(build.not_(op.access.mask), "race", message, loc=op.loc)
            return [fault, op] if isinstance(op, Load) else [op]
        problem = f"an access to {op.access.buffer} while an asynchronous copy to it may be in flight"
        raise UnsupportedError(problem, op.loc, "wait for the copy, then call barrier()")

    return walk.map_statements(body, plain)
