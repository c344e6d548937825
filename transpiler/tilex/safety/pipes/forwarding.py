"""Forwards stores to the loads from scratch that read them, so that values no longer pass through memory.

Every statement stays, so a load that cannot be traced is still right. What a loop or branch changes becomes a
carried value or a merge, in the shape that its stores have, when some load first needs it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from tilex.ir import build, walk
from tilex.ir.elements import iotas
from tilex.ir.facts import Facts
from tilex.ir.kernel import Space
from tilex.ir.ops import Access, Atomic, Body, Carried, Expr, For, If, Load, Merge, Select, Stmt, Undef, While
from tilex.ir.types import BOOL
from tilex.lift.threads import bits
from tilex.safety.pipes.cases import Cases, within
from tilex.safety.pipes.layouts import Layout, Reindexer, layout_of


class _UntracedError(Exception):
    pass


@dataclass(eq=False)
class _Layer:
    """Elements that were written, over the layer `below`. With no `value`, what they hold is not known."""

    access: Access
    #: What holds of the elements written.
    facts: Facts
    value: Callable[[], Expr] | None
    below: _Layer | None
    #: The buffer's elements in one of the access's.
    width: int

    @cached_property
    def layout(self) -> Layout | None:
        offset = self.facts.poly(build.floordiv(self.access.index[0], self.width))
        return layout_of(offset, self.access.shape, self.facts) if self.value else None

    @cached_property
    def reach(self) -> tuple[float, float]:
        low, high = self.facts.bounds(self.access.index[0])
        return low, high + self.width - 1


_State = dict[str, _Layer | None]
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
        self._cases, self._buffers, self._facts = cases, cases.kernel.buffers, cases.facts
        self._known = walk.Rewriter()

    def forwarded(self, body: Body, *, blank: bool = True, context: Expr = build.TRUE) -> Body:
        """Unless `blank`, scratch starts with contents that are not known."""
        point = _Point({}, context)
        for name, buffer in self._buffers.items():
            if buffer.space is Space.SCRATCH:
                anywhere = build.access(name, buffer.dtype, [build.var(build.ZERO.dtype)], flat=True)
                point.state[name] = None if blank else _Layer(anywhere, self._facts, None, None, 1)
        self._visit(body, point)
        return point.body()

    def _layer(self, access: Access, context: Expr, value: Callable[[], Expr] | None, below: _Layer | None) -> _Layer:
        width = access.dtype.size // self._buffers[access.buffer].dtype.size
        return _Layer(access, self._cases.facts_for(context, access.mask), value, below, width)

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

    def _memory_op(self, op: walk.MemoryOp, point: _Point) -> None:
        access, name = self._cases.flat(op.access), op.access.buffer
        if isinstance(op, Load):
            if (value := self._traced(access, point.state[name], point.context)) is not None:
                value = value if isinstance(op.fill, Undef) else build.select(op.access.mask, value, op.fill)
                self._known.done[op.result] = build.named(build.broadcast(value, access.shape), op.result.name)
        elif isinstance(op.value, Undef) and access.mask == build.TRUE and self._is_whole(access):
            point.state[name] = None
        else:
            stored = None if isinstance(op, Atomic) else lambda: op.value
            point.state[name] = self._layer(access, point.context, stored, point.state[name])

    def _is_whole(self, access: Access) -> bool:
        size = build.int_of(self._buffers[access.buffer].span)
        return size is not None and access.shape == (size,) and access.index == iotas(access.shape)

    def _traced(self, access: Access, top: _Layer | None, context: Expr) -> Expr | None:
        try:
            return self._read(access, top, build.and_(context, access.mask))
        except _UntracedError:
            return None

    def _read(self, access: Access, layer: _Layer | None, given: Expr) -> Expr:
        """What an access finds, at the elements where `given` holds."""
        facts = self._cases.facts_for(given)
        offset = facts.simplify(access.index[0])
        for atom in facts.poly(offset).atoms:
            if isinstance(atom, Select) and atom.shape and not (test := atom.condition).shape:
                arms = ((test, atom.if_true), (build.not_(test), atom.if_false))
                reads = [(replace(access, index=(walk.substitute(offset, {atom: arm}),)), when) for when, arm in arms]
                return build.select(test, *(self._read(read, layer, build.and_(given, when)) for read, when in reads))
        unit = self._buffers[access.buffer].dtype.size
        low, high = facts.bounds(offset)
        high += access.dtype.size // unit - 1
        indexer = Reindexer(facts, access.shape)
        choices: list[tuple[Expr, Expr]] = []
        rest, missed, never = build.undef(access.dtype), given, self._cases.never
        while layer is not None:
            if layer.reach[0] <= high and low <= layer.reach[1]:
                if layer.layout is None or layer.value is None:
                    raise _UntracedError
                if layer.access.dtype.size < access.dtype.size:
                    rest = self._assembled(access, layer, missed)
                    break
                inside, coords = layer.layout.inverse(build.floordiv(offset, layer.width), facts)
                hit = facts.simplify(build.and_(inside, indexer.element(layer.access.mask, coords)))
                if build.constant_of(hit) or not never(missed, hit):
                    value = indexer.element(layer.value(), coords)
                    value = _part(value, facts.simplify(build.mul(build.mod(offset, layer.width), unit)), access)
                    if (isinstance(value, Undef) and layer.below is None) or never(missed, build.not_(hit)):
                        rest = value
                        break
                    choices.append((hit, value))
                    missed = build.and_(missed, build.not_(hit))
            layer = layer.below
        result, kept = rest, list[Expr]()
        for hit, value in reversed(choices):  # padding that is written in pieces needs no test of its own
            if value != rest or not all(never(given, hit, other) for other in kept):
                result = build.select(hit, value, result)
                kept.append(hit)
        return result

    def _assembled(self, access: Access, layer: _Layer, given: Expr) -> Expr:
        """A value that is wider than those of a layer, from its pieces."""
        piece, size = bits.UNSIGNED[layer.access.dtype.size], layer.access.dtype.size
        starts = [build.add(access.index[0], k * layer.width) for k in range(access.dtype.size // size)]
        parts = [self._read(replace(access, dtype=piece, index=(start,)), layer, given) for start in starts]
        if any(isinstance(part, Undef) for part in parts):
            return build.undef(access.dtype)
        return bits.assemble([(k * size, part) for k, part in enumerate(parts)], 0, access.dtype)

    def _held(self, access: Access, point: _Point) -> Expr:
        """What scratch holds at a point, by a load there if need be."""
        value = self._traced(access, point.state[access.buffer], point.context)
        if value is None:
            point.steps.append(Load(value := build.var(access.dtype, access.shape), access, build.undef(access.dtype)))
        return build.broadcast(value, access.shape)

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
            state[key.buffer] = self._layer(access, point.context, partial(snapshot, access), state[key.buffer])
        for access in moving:
            state[access.buffer] = self._layer(self._cases.flat(access), point.context, None, state[access.buffer])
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


def _part(value: Expr, byte: Expr, access: Access) -> Expr:
    """The value of the access's type that starts at `byte` of a value at least as wide."""
    if value.dtype.size == access.dtype.size or isinstance(value, Undef) or BOOL in (value.dtype, access.dtype):
        return bits.reinterpret(value, access.dtype)
    word = bits.to_bits(value)
    shifted = build.binary("shr", word, build.cast(build.mul(byte, 8), word.dtype))
    return bits.reinterpret(build.cast(shifted, bits.UNSIGNED[access.dtype.size]), access.dtype)


def _value_name(buffer: str) -> str:
    """`sumBuf` holds `sum`."""
    return re.sub(r"(?i)(?<=.)_?(buffer|buf|queue|que)(?=_\d+$|$)", "", buffer)
