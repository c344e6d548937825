"""Joins a loop over tiles and the loop within each tile into one, where nothing else is left of the tiling."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Carried, Expr, For, Stmt
from tilex.ir.types import INDEX


def with_collapsed_loops(kernel: Kernel) -> Kernel:
    facts = Facts(kernel)
    return replace(kernel, body=walk.map_statements(kernel.body, lambda stmt: [_collapsed(stmt, facts) or stmt]))


def _collapsed(outer: Stmt, facts: Facts) -> For | None:
    if not (isinstance(outer, For) and len(outer.body) == 1 and isinstance(inner := outer.body[0], For)):
        return None
    passed: dict[tuple[Expr, Expr], Carried] = {(item.var, item.next): item for item in outer.carried}
    if inner.start != build.ZERO or set(passed) != {(item.init, item.result) for item in inner.carried}:
        return None
    stop = _stop(outer, inner, facts)
    if stop is None or not facts.proves(build.eq(build.mod(outer.step, inner.step), 0)):
        return None
    carried = tuple(
        replace(item, init=passed[item.init, item.result].init, result=passed[item.init, item.result].result)
        for item in inner.carried
    )
    counter = build.var(INDEX, name=outer.counter.name)
    both = For(counter, outer.start, stop, inner.step, (), loc=outer.loc)
    facts.learn((both,))
    shift = walk.Rewriter(replacements={outer.counter: build.sub(counter, inner.counter)})
    body = walk.map_expressions((replace(both, body=inner.body, carried=carried),), lambda e: facts.simplify(shift(e)))
    lost = {inner.counter, *(item.var for item in outer.carried)}
    is_whole = lost.isdisjoint(walk.postorder(walk.all_inputs(body)))
    return body[0] if is_whole and isinstance(body[0], For) else None


def _stop(outer: For, inner: For, facts: Facts) -> Expr | None:
    if facts.proves(build.eq(inner.stop, outer.step)):
        tiles = build.cdiv(build.sub(outer.stop, outer.start), outer.step)
        return facts.simplify(build.add(outer.start, build.mul(tiles, outer.step)))
    sides = outer.step, build.sub(outer.stop, outer.counter)
    ends = {facts.simplify(build.minimum(*order)) for order in (sides, sides[::-1])}
    return outer.stop if facts.simplify(inner.stop) in ends else None
