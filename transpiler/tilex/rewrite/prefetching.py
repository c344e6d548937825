"""Finds the carried values that are only read ahead: each is a function of the trip that uses it."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from tilex.ir import build, walk
from tilex.ir.ops import Binary, Carried, Expr, For
from tilex.rewrite import nest
from tilex.rewrite.nest import NestFacts

Element = Callable[[Expr, Sequence[Expr]], Expr]


def prefetched(loop: For, facts: NestFacts, at: Element, used: Container[Expr]) -> Iterator[tuple[Carried, Expr, Expr]]:
    """Each such value, with what it is during a trip and after the loop. `at` gives a tile's element in normal form."""
    frames = {item: nest.axes_of(item.var.shape) for item in loop.carried}
    inits = {item: at(item.init, axes) for item, axes in frames.items() if not _is_accumulated(item)}
    inits = {item: init for item, init in inits.items() if nest.reads([init])}
    if not inits:
        return
    nexts = {item: at(item.next, axes) for item, axes in frames.items()}
    kept = [stmt for stmt in loop.body if not isinstance(stmt, nest.Sweep | nest.Changed)]
    own = {*(item.var for item in loop.carried), *walk.defined_in(kept)}
    trips = facts.simplify(build.maximum(build.cdiv(build.sub(loop.stop, loop.start), loop.step), 0))
    end = build.add(loop.start, build.mul(trips, loop.step))
    for item, lead in _leads(loop, nexts, used).items():
        if item not in inits:
            continue

        def matters(counter: Expr, ahead: int, item: Carried = item) -> NestFacts:
            reaches = build.lt(build.add(counter, build.mul(loop.step, ahead)), loop.stop)
            return facts if item.result in used else facts.given(reaches)

        read = matters(loop.counter, lead + 1).simplify(nexts[item])
        if walk.depends_on(read, own) or any(each.epoch is not None for each in nest.reads([read])):
            continue
        first, during, after = (
            facts.simplify(walk.substitute(read, {loop.counter: build.sub(counter, loop.step)}))
            for counter in (loop.start, loop.counter, end)
        )
        if len({nest.canonical(matters(loop.start, lead).simplify(value)) for value in (first, inits[item])}) == 1:
            axes = frames[item]
            yield (item, nest.tile(axes, during), nest.tile(axes, after)) if axes else (item, during, after)


def _is_accumulated(item: Carried) -> bool:
    dependent: set[Expr] = {item.var}
    for node in walk.postorder([item.next]):
        if not dependent.isdisjoint(node.operands):
            if isinstance(node, Binary):
                return True
            dependent.add(node)
    return False


def _leads(loop: For, nexts: Mapping[Carried, Expr], used: Container[Expr]) -> dict[Carried, int]:
    """For each carried value, how many more trips there must be for it to matter."""
    roots = [*nest.nest_inputs(loop.body), *(value for item, value in nexts.items() if item.result in used)]
    leads: dict[Carried, int] = {}
    for lead in range(len(nexts)):
        needed = set(walk.postorder(roots))
        found = [item for item in nexts if item.var in needed and item not in leads]
        leads |= dict.fromkeys(found, lead)
        roots = [nexts[item] for item in found]
    return leads
