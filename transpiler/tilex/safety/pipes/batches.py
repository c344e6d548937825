"""Results that gather in scratch under a running count, and are copied out whenever it is full, as one store each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilex.ir import build, walk
from tilex.ir.cleanup import prune
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Body, Carried, Claim, Const, Expr, For, If, Load, Stmt, Store
from tilex.ir.poly import Poly
from tilex.ir.types import INDEX
from tilex.safety.lanes import Lanes
from tilex.safety.ownership import in_separate_regions

#: A running value in each loop of a nest, outermost first.
_Chain = list[Carried]


@dataclass(frozen=True)
class _Copy:
    """A row of scratch that goes to global memory if `condition` holds."""

    condition: Expr
    load: Load
    store: Store


def without_batches(kernel: Kernel) -> Kernel:
    for body in (kernel.body, *(inner for stmt in walk.statements(kernel.body) for inner in walk.bodies(stmt))):
        for position, stmt in enumerate(body):
            for loops in _nests(stmt):
                for copy in _copies(kernel, loops[-1].body):
                    if direct := _Batch(kernel, loops, copy, body[position + 1 :]).undone():
                        return without_batches(direct)
    return kernel


def _nests(stmt: Stmt) -> Iterator[list[For]]:
    """Chains of loops that carry values, whose inner ones make as many trips each time."""
    if isinstance(stmt, For) and stmt.carried and stmt.step == build.ONE:
        yield [stmt]
        for inner in (nest for item in stmt.body for nest in _nests(item)):
            if not any(walk.depends_on(build.sub(loop.stop, loop.start), walk.defined_in([stmt])) for loop in inner):
                yield [stmt, *inner]


def _copies(kernel: Kernel, body: Sequence[Stmt]) -> Iterator[_Copy]:
    groups = [(build.TRUE, body), *((stmt.condition, stmt.then) for stmt in body if isinstance(stmt, If))]
    for condition, group in groups:
        loads: dict[Expr, Load] = {stmt.result: stmt for stmt in group if isinstance(stmt, Load)}
        for store in group:
            if isinstance(store, Store) and (load := loads.get(store.value)) and len(store.access.shape) == 1:
                spaces = [kernel.buffers[op.access.buffer].space for op in (load, store)]
                if spaces == [Space.SCRATCH, Space.GLOBAL] and load.access.flat and store.access.flat:
                    yield _Copy(condition, load, store)


class _Batch:
    """`full` is a copy in the innermost of `loops`; `after` are the statements that follow the outermost."""

    def __init__(self, kernel: Kernel, loops: list[For], full: _Copy, after: Body) -> None:
        self._kernel, self._loops, self._full, self._after = kernel, loops, full, after
        self._size, self._lane = full.store.access.shape[0], build.iota(full.store.access.shape[0])
        self._unit = full.store.access.dtype.size // kernel.buffers[full.store.access.buffer].dtype.size
        merges = [(stmt, merge) for stmt in loops[-1].body if isinstance(stmt, If) for merge in stmt.merges]
        self._merged: dict[Expr, Expr] = {m.result: build.select(s.condition, m.if_true, m.if_false) for s, m in merges}
        #: The innermost trips before this one, and in all.
        self._done: Expr = build.ZERO
        self._total: Expr = build.ONE
        for loop in loops:
            trips = build.sub(loop.stop, loop.start)
            self._done = build.add(build.mul(self._done, trips), build.sub(loop.counter, loop.start))
            self._total = build.mul(self._total, build.maximum(trips, 0))

    def undone(self) -> Kernel | None:
        """The kernel in which each result is stored as it is made, if that can be seen to do the same."""
        chains = [chain for item in self._loops[0].carried if (chain := self._chain(item))]
        count = next((chain for chain in chains if self._counts(chain)), None)
        if count is None or not self._unit or (put := self._put(count[-1].var)) is None:
            return None
        facts, slot, left = Facts(self._kernel), count[-1].var, count[0].result
        sent = [chain for chain in chains if self._advances(chain[-1], slot)]
        start = self._start(facts, self._full, build.sub(self._done, self._size - 1), sent, is_last=False)
        if any(walk.depends_on(atom, walk.defined_in(self._loops[:1])) or atom.shape for atom in start.atoms):
            return None
        rest = next((copy for copy in _copies(self._kernel, self._after) if self._empties(copy, left)), None)
        whole = build.sub(self._total, build.cast(left, INDEX))
        if rest is None or self._start(facts, rest, whole, sent, is_last=True) != start:
            return None
        place = facts.simplify(build.add(facts.expr(start), build.mul(self._done, self._unit)))
        access = replace(self._full.store.access, shape=(), index=(place,), mask=build.TRUE)
        direct = Store(access, put.value, loc=self._full.store.loc)
        return self._rewritten(put, direct, rest, count, sent) if self._is_alone(facts, put, direct, rest) else None

    def _chain(self, item: Carried) -> _Chain | None:
        """A scalar integer that starts from a constant, and that only the innermost loop changes."""
        chain = [item]
        for loop in self._loops[1:]:
            chain += [inner for inner in loop.carried if (inner.init, inner.result) == (chain[-1].var, chain[-1].next)]
        return chain if len(chain) == len(self._loops) and build.int_of(item.init) is not None else None

    def _at(self, value: Expr, slot: Expr, number: int) -> Expr:
        return walk.substitute(walk.substitute(value, self._merged), {slot: build.const(number, slot.dtype)})

    def _counts(self, chain: _Chain) -> bool:
        """Whether it goes round from 0, with the copy on the last trip of each round."""
        slot, size = chain[-1].var, self._size
        return build.int_of(chain[0].init) == 0 and all(
            build.int_of(self._at(chain[-1].next, slot, k)) == (k + 1) % size
            and self._takes(self._full, slot, k, size * (k + 1 == size))
            for k in range(size)
        )

    def _advances(self, item: Carried, slot: Expr) -> bool:
        """Whether it grows by what each copy moves."""
        wanted = [item.var] * (self._size - 1) + [build.add(item.var, self._size)]
        return item.var.dtype.bits >= 32 and all(self._at(item.next, slot, k) == to for k, to in enumerate(wanted))

    def _takes(self, copy: _Copy, slot: Expr, number: int, length: int) -> bool:
        """Whether a copy moves just its first `length` elements when the count is `number`."""
        lanes = np.arange(copy.store.access.shape[0])
        for op in (copy.load, copy.store):
            moved = Lanes().value(self._at(build.and_(copy.condition, op.access.mask), slot, number))
            if moved is None or length > len(lanes) or np.any(moved != (lanes < length)):
                return False
        return True

    def _empties(self, copy: _Copy, left: Expr) -> bool:
        mine, full = copy.load.access, self._full.load.access
        same_row = (mine.buffer, mine.dtype, mine.index) == (full.buffer, full.dtype, (build.iota(mine.shape[0]),))
        same_target = copy.store.access.buffer == self._full.store.access.buffer
        return same_row and same_target and all(self._takes(copy, left, k, k) for k in range(self._size))

    def _put(self, slot: Expr) -> Store | None:
        """The store of one result to its slot, on every trip and before the copy."""
        row, order = self._full.load.access, list(walk.statements(self._loops[-1].body))
        for stmt in self._loops[-1].body:
            if isinstance(stmt, Store) and order.index(stmt) < order.index(self._full.load):
                own = replace(row, shape=(), index=(build.cast(slot, INDEX),), mask=build.TRUE)
                is_plain = row.index == (self._lane,) and row.dtype is self._kernel.buffers[row.buffer].dtype
                if is_plain and replace(stmt.access, pipe=row.pipe, instruction=row.instruction) == own:
                    return stmt
        return None

    def _start(self, facts: Facts, copy: _Copy, before: Expr, sent: list[_Chain], *, is_last: bool) -> Poly:
        """Where the first result of all would go, if a copy follows `before` others without a gap."""
        values = {chain[0].result if is_last else chain[-1].var: chain[0].init for chain in sent}
        known = {build.cast(var, INDEX): build.add(build.cast(init, INDEX), before) for var, init in values.items()}
        access = copy.store.access
        position = build.mul(build.add(before, build.iota(access.shape[0])), self._unit)
        return facts.poly(walk.substitute(access.index[0], known)) - facts.poly(position)

    def _is_alone(self, facts: Facts, put: Store, direct: Store, rest: _Copy) -> bool:
        """Whether nothing else writes the row, or uses the results' places, from the first trip to the last copy."""
        ops = list(walk.memory_ops((self._loops[0], *self._after)))
        own = (put, self._full.store, rest.store)
        for op in ops[: next(k for k, op in enumerate(ops) if op is rest.store)]:
            name = op.access.buffer
            if any(op is other for other in own):
                continue
            if name == put.access.buffer and not isinstance(op, Load):
                return False
            if self._kernel.may_overlap(name, direct.access.buffer):
                if name != direct.access.buffer or not op.access.flat:
                    return False
                unit = self._kernel.buffers[name].dtype.size
                spans = [(facts.poly(a.index[0]), -(-a.dtype.size // unit)) for a in (op.access, direct.access)]
                if not in_separate_regions(facts, *spans):
                    return False
        return True

    def _rewritten(self, put: Store, direct: Store, rest: _Copy, count: _Chain, sent: list[_Chain]) -> Kernel:
        claims = []
        for first in (chain[0].init for chain in sent if chain[0].init.dtype is not INDEX):
            assert isinstance(first, Const)
            fits = build.le(build.add(self._done, int(first.value) + 1), first.dtype.limits[1])
            claims.append(Claim(fits, "overflow", f"the count of results must fit {first.dtype}", loc=direct.loc))

        def visit(stmt: Stmt) -> list[Stmt]:
            if stmt is self._full.store or stmt is rest.store:
                return []
            return [stmt, *claims, direct] if stmt is put else [stmt]

        closed: dict[Expr, Expr] = {}
        during, after = [chain[-1].var for chain in (count, *sent)], [chain[0].result for chain in (count, *sent)]
        for (counted, *places), trips in ((during, self._done), (after, self._total)):
            slot = build.mod(trips, self._size)
            closed[counted] = build.cast(slot, count[0].var.dtype)
            for chain, place in zip(sent, places, strict=True):
                closed[place] = build.add(chain[0].init, build.cast(build.sub(trips, slot), chain[0].var.dtype))
        body = walk.map_statements(self._kernel.body, visit)
        return replace(self._kernel, body=prune(walk.map_expressions(body, walk.Rewriter(replacements=closed))))
