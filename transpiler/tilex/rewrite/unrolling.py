"""Unrolls the short loops that fill a scratch buffer piece by piece, so that every store has a fixed place."""

from dataclasses import replace
from typing import cast

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Body, Expr, For, Load, Stmt, Store, Var

_MOST_TRIPS = 128


def unroll_fills(kernel: Kernel, facts: Facts) -> Body:
    def unrolled(loop: Stmt) -> list[Stmt]:
        if not isinstance(loop, For) or loop.carried or not all(isinstance(stmt, Load | Store) for stmt in loop.body):
            return [loop]
        fills = [
            s.access
            for s in loop.body
            if isinstance(s, Store) and kernel.buffers[s.access.buffer].space is Space.SCRATCH
        ]
        trips = build.int_of(facts.simplify(build.cdiv(build.sub(loop.stop, loop.start), loop.step)))
        if (
            trips is None
            or trips > _MOST_TRIPS
            or not any(walk.depends_on(i, {loop.counter}) for a in fills for i in a.index)
        ):
            return [loop]
        copies: list[Stmt] = []
        for trip in range(trips):
            fresh: dict[Expr, Expr] = {
                stmt.result: build.var_like(stmt.result) for stmt in loop.body if isinstance(stmt, Load)
            }
            rewrite = walk.Rewriter(
                replacements={**fresh, loop.counter: build.add(loop.start, build.mul(loop.step, trip))}
            )
            for stmt in loop.body:
                copy = walk.map_inputs(stmt, lambda expr, rewrite=rewrite: facts.simplify(rewrite(expr)))  # type: ignore[misc]
                copies.append(replace(copy, result=cast(Var, fresh[copy.result])) if isinstance(copy, Load) else copy)
        return copies

    return walk.map_statements(kernel.body, unrolled)
