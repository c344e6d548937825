"""Joins strided loads, or stores, that between them cover a contiguous run, since a copy has no stride of its own."""

from dataclasses import replace

from tilex.ir import build, views, walk
from tilex.ir.elements import at, iotas
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Body, Const, Expr, Load, Stmt, Store, Undef
from tilex.lower.pipes.runs import WIDEST_STEP, run_along


class _Joiner:
    def __init__(self, kernel: Kernel, facts: Facts) -> None:
        self.kernel, self.facts = kernel, facts
        self.results: dict[Expr, Expr] = {}

    def offset(self, op: Load | Store) -> Expr:
        return views.flat_offset(op.access, self.kernel.buffers[op.access.buffer], self.facts)

    def step(self, op: Load | Store) -> int:
        access, buffer = op.access, self.kernel.buffers[op.access.buffer]
        if buffer.space is not Space.GLOBAL or access.dtype is not buffer.dtype or access.shape[-1:] in ((), (1,)):
            return 0
        run = run_along(len(access.shape) - 1, self.offset(op), access.mask, access.shape, self.facts)
        return (run and build.int_of(run.step)) or 0

    def siblings(self, first: Load | Store, later: Body, step: int) -> list[Load | Store] | None:
        """One op for each residue, in the order of their addresses, if nothing between them minds their joining."""
        facts, access, found = self.facts, first.access, {0: first}
        for stmt in later:
            clashes = [
                op
                for op in walk.memory_ops([stmt])
                if self.kernel.may_overlap(op.access.buffer, access.buffer)
                and not (isinstance(op, Load) and isinstance(first, Load))
            ]
            if isinstance(stmt, Load | Store) and type(stmt) is type(first):
                distance = (facts.poly(self.offset(stmt)) - facts.poly(self.offset(first))).constant
                is_alike = replace(stmt.access, index=(), mask=build.TRUE) == replace(access, index=(), mask=build.TRUE)
                boxes = {views.box(op.access.mask, access.shape, facts) for op in (first, stmt)} if is_alike else ()
                if len(boxes) == 1 and distance is not None and abs(distance) < step and distance not in found:
                    found[distance], clashes = stmt, []
            if len(found) == step:
                return [found[key] for key in sorted(found)] if max(found) - min(found) < step else None
            if clashes:
                break
        return None

    def joined(self, ops: list[Load | Store], first: Load | Store) -> Stmt:
        """The address and the mask come from `first`, whose operands are defined the earliest."""
        step, shape = len(ops), first.access.shape
        wide = (*shape[:-1], shape[-1] * step)
        *outer, column = iotas(wide)
        coords = (*outer, build.floordiv(column, step))
        start = build.sub(
            at(self.offset(first), (*outer, build.ZERO)), next(k for k, op in enumerate(ops) if op is first)
        )
        mask = self.facts.simplify(at(first.access.mask, coords))
        access = build.access(
            first.access.buffer, first.access.dtype, [build.add(start, column)], mask, flat=True, shape=wide
        )
        if isinstance(first, Store):
            parts = [build.take(build.broadcast(op.value, shape), coords) for op in ops if isinstance(op, Store)]
            value = parts[-1]
            for k in reversed(range(step - 1)):
                value = build.select(build.eq(build.mod(column, step), k), parts[k], value)
            return Store(access, value, loc=first.loc)
        whole, (*outer, column) = build.var(access.dtype, wide, f"{access.buffer}_in"), iotas(shape)
        for k, op in enumerate(item for item in ops if isinstance(item, Load)):
            part = build.take(whole, (*outer, build.add(build.mul(column, step), k)))
            part = part if isinstance(op.fill, Undef) else build.select(first.access.mask, part, op.fill)
            self.results[op.result] = build.named(build.broadcast(part, shape), op.result.name)
        return Load(whole, access, build.undef(access.dtype), loc=first.loc)

    def visit(self, body: Body) -> Body:
        out: list[Stmt | None] = [walk.map_bodies(stmt, self.visit) for stmt in body]
        for k in range(len(out)):
            first = out[k]
            if isinstance(first, Load | Store) and 1 < (step := self.step(first)) <= WIDEST_STEP:
                ops = self.siblings(first, tuple(filter(None, out[k + 1 :])), step)
                if ops and not any(isinstance(op, Load) and not isinstance(op.fill, Const | Undef) for op in ops):
                    places = [place for place, stmt in enumerate(out) if any(stmt is op for op in ops)]
                    out = [None if place in places else stmt for place, stmt in enumerate(out)]
                    out[places[0 if isinstance(first, Load) else -1]] = self.joined(ops, first)
        return tuple(filter(None, out))


def with_interleaving(kernel: Kernel, facts: Facts) -> Body:
    joiner = _Joiner(kernel, facts)
    body = joiner.visit(kernel.body)
    results = walk.Rewriter()
    # In the order of definition, since one joined load's mask may use another's result.
    for op in walk.memory_ops(kernel.body):
        if isinstance(op, Load) and op.result in joiner.results:
            results.done[op.result] = results(joiner.results[op.result])
    return walk.map_expressions(body, results)
