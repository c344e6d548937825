"""Forwards stores to the loads from scratch that read them, so that values no longer pass through memory.

Every statement stays, so a load that cannot be traced is still right. What a loop or branch changes becomes a
carried value or a merge, in the shape that its stores have, when some load first needs it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

from tilex.ir import build, walk
from tilex.ir.elements import iotas
from tilex.ir.kernel import Space
from tilex.ir.ops import Access, Atomic, Body, Carried, Expr, For, If, Load, Merge, Stmt, Undef, While
from tilex.safety.pipes.cases import Cases, within
from tilex.safety.pipes.layers import Layer, Reader

_State = dict[str, Layer | None]
#: A statement, or what makes some once every load has been seen.
_Step = Stmt | Callable[[], list[Stmt]]


@dataclass
class _Point:
    """A place in the program: what scratch holds there, and the statements to put there."""

    state: _State
    context: Expr
    steps: list[_Step] = field(default_factory=list)

    def body(self) -> Body:
        return tuple(new for step in self.steps for new in ([step] if isinstance(step, Stmt) else step()))


class Forwarder:
    def __init__(self, cases: Cases) -> None:
        self._cases, self._buffers, self._reader = cases, cases.kernel.buffers, Reader(cases)
        self._known = walk.Rewriter()

    def forwarded(self, body: Body, *, blank: bool = True, context: Expr = build.TRUE) -> Body:
        """Unless `blank`, scratch starts with contents that are not known."""
        point = _Point({}, context)
        for name, buffer in self._buffers.items():
            if buffer.space is Space.SCRATCH:
                anywhere = build.access(name, buffer.dtype, [build.var(build.ZERO.dtype)], flat=True)
                point.state[name] = None if blank else Layer(self._cases, anywhere, context, None, None)
        self._visit(body, point)
        fills = self._reader.fills

        def filled(stmt: Stmt) -> list[Stmt]:
            return [replace(stmt, fill=fills.get(stmt.result, stmt.fill)) if isinstance(stmt, Load) else stmt]

        return walk.map_statements(point.body(), filled)

    def _visit(self, body: Body, point: _Point) -> None:
        for written in body:
            if isinstance(written, If):
                self._branch(written, point)
            elif isinstance(written, For | While):
                self._loop(written, point)
            else:
                point.steps.append(stmt := walk.map_inputs(written, self._known))
                if isinstance(stmt, walk.MemoryOp) and stmt.access.buffer in point.state:
                    self._memory_op(stmt, point)
                elif isinstance(stmt, Load) and isinstance(stmt.fill, Undef):
                    self._reader.unfilled[stmt.result] = self._cases.flat(stmt.access).mask

    def _memory_op(self, op: walk.MemoryOp, point: _Point) -> None:
        access, name = self._cases.flat(op.access), op.access.buffer
        if isinstance(op, Load):
            value = self._read(access, point, lambda: op.result)
            if value is not op.result:
                value = value if isinstance(op.fill, Undef) else build.select(op.access.mask, value, op.fill)
                self._known.done[op.result] = build.named(build.broadcast(value, access.shape), op.result.name)
        elif isinstance(op.value, Undef) and access.mask == build.TRUE and self._is_whole(access):
            point.state[name] = None
        else:
            stored = None if isinstance(op, Atomic) else lambda: op.value
            point.state[name] = Layer(self._cases, access, point.context, stored, point.state[name])

    def _is_whole(self, access: Access) -> bool:
        size = build.int_of(self._buffers[access.buffer].span)
        return size is not None and access.shape == (size,) and access.index == iotas(access.shape)

    def _read(self, access: Access, point: _Point, loaded: Callable[[], Expr]) -> Expr:
        return self._reader.read(access, point.state[access.buffer], build.and_(point.context, access.mask), loaded)

    def _held(self, access: Access, point: _Point) -> Expr:
        """What scratch holds at a point, by a load there if need be."""

        @cache
        def loaded() -> Expr:
            point.steps.append(Load(value := build.var(access.dtype, access.shape), access, build.undef(access.dtype)))
            return value

        return build.broadcast(self._read(access, point, loaded), access.shape)

    def _changed(self, stmt: Stmt, point: _Point, snapshot: Callable[[Access], Expr]) -> _State:
        """The state with a layer for each set of places that a loop or branch writes."""
        inner, state = walk.defined_in([stmt]), dict(point.state)
        masks: dict[Access, list[Expr]] = {}
        moving, garbage = [], set()
        for op in walk.memory_ops([stmt]):
            if not isinstance(op, Load) and op.access.buffer in state:
                if any(walk.depends_on(index, inner) for index in op.access.index):
                    moving.append(op.access)
                    continue
                parts = [part for part in build.conjuncts(op.access.mask) if not walk.depends_on(part, inner)]
                access = self._cases.flat(walk.map_access(replace(op.access, mask=build.all_of(parts)), self._known))
                parts, key = build.conjuncts(access.mask), replace(access, mask=build.TRUE)
                garbage |= {key} if isinstance(op.value, Undef) and key not in masks else set()
                garbage -= set() if isinstance(op.value, Undef) else {key}
                masks[key] = [part for part in masks.get(key, parts) if part in parts]
        for key in sorted(masks, key=lambda key: key not in garbage):
            access = replace(key, mask=build.all_of(masks[key]))
            state[key.buffer] = Layer(self._cases, access, point.context, partial(snapshot, access), state[key.buffer])
        for access in moving:
            state[access.buffer] = Layer(
                self._cases, self._cases.flat(access), point.context, None, state[access.buffer]
            )
        return state

    def _branch(self, branch: If, point: _Point) -> None:
        condition = self._known(branch.condition)
        sides = [
            _Point(dict(point.state), build.and_(point.context, test)) for test in (condition, build.not_(condition))
        ]
        for side, body in zip(sides, (branch.then, branch.otherwise), strict=True):
            self._visit(body, side)
        mapped = walk.map_inputs(branch, self._known)
        assert isinstance(mapped, If)
        merges: dict[Access, Merge] = {}

        def snapshot(access: Access) -> Expr:
            if access not in merges:
                result = build.var(access.dtype, access.shape, _value_name(access.buffer), branch.loc)
                merges[access] = Merge(result, *(self._held(access, side) for side in sides))
            return merges[access].result

        point.state = self._changed(branch, point, snapshot)
        point.steps.append(
            lambda: [
                replace(
                    mapped, then=sides[0].body(), otherwise=sides[1].body(), merges=(*mapped.merges, *merges.values())
                )
            ]
        )

    def _loop(self, loop: For | While, point: _Point) -> None:
        before = _Point(dict(point.state), point.context)
        carried: dict[Access, Carried] = {}
        waiting: list[Access] = []
        is_open = True

        def close() -> None:
            while waiting:
                access = waiting.pop()
                carried[access] = replace(carried[access], next=self._held(access, inside))

        def carry(access: Access) -> Carried:
            if access not in carried:
                var = build.var(access.dtype, access.shape, _value_name(access.buffer), loop.loc)
                carried[access] = Carried(var, self._held(access, before), var, build.var_like(var))
                waiting.append(access)
                if not is_open:
                    close()
            return carried[access]

        inside = _Point(self._changed(loop, point, lambda access: carry(access).var), within(loop, point.context))
        self._visit(loop.body, inside)
        is_open = False
        close()
        mapped = walk.map_inputs(loop, self._known)
        assert isinstance(mapped, For | While)
        point.state = self._changed(loop, point, lambda access: carry(access).result)
        point.steps.append(
            lambda: [*before.body(), replace(mapped, body=inside.body(), carried=(*mapped.carried, *carried.values()))]
        )


def _value_name(buffer: str) -> str:
    """`sumBuf` holds `sum`."""
    return re.sub(r"(?i)(?<=.)_?(buffer|buf|queue|que)(?=_\d+$|$)", "", buffer)
