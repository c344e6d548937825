"""Finds the carried values that are only read ahead: each is a function of the trip that uses it."""

from collections.abc import Callable, Container, Iterator, Sequence

from tilex.ir import build, walk
from tilex.ir.ops import Carried, Expr, For
from tilex.rewrite import nest
from tilex.rewrite.nest import NestFacts

Element = Callable[[Expr, Sequence[Expr]], Expr]


def prefetched(loop: For, facts: NestFacts, at: Element, used: Container[Expr]) -> Iterator[tuple[Carried, Expr, Expr]]:
    """Each such value, with what it is during a trip and after the loop. `at` gives a tile's element in normal form."""
    own = {*(item.var for item in loop.carried), *walk.defined_in(s for s in loop.body if not _is_nested(s))}
    goes_on = build.lt(build.add(loop.counter, loop.step), loop.stop)
    for item in loop.carried:
        axes = nest.axes_of(item.var.shape)
        init = at(item.init, axes)
        if not nest.reads([init]):
            continue
        # The last trip's read matters only if something uses it after the loop.
        ahead = at(item.next, axes) if item.result in used else facts.given(goes_on).simplify(at(item.next, axes))
        if walk.depends_on(ahead, own) or any(read.epoch is not None for read in nest.reads([ahead])):
            continue
        trips = facts.simplify(build.maximum(build.cdiv(build.sub(loop.stop, loop.start), loop.step), 0))
        first, during, after = (
            walk.substitute(ahead, {loop.counter: build.sub(counter, loop.step)})
            for counter in (loop.start, loop.counter, build.add(loop.start, build.mul(trips, loop.step)))
        )
        runs = facts if item.result in used else facts.given(build.lt(loop.start, loop.stop))
        if nest.canonical(runs.simplify(first)) == nest.canonical(runs.simplify(init)):
            yield item, *(nest.tile(axes, value) if axes else value for value in map(facts.simplify, (during, after)))


def _is_nested(stmt: object) -> bool:
    return isinstance(stmt, nest.Sweep | nest.Changed)
