"""Finds the carried values that are only read ahead: each is a function of the trip that uses it."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from tilex.ir import build, walk
from tilex.ir.ops import Binary, Carried, Expr, For
from tilex.ir.types import BOOL
from tilex.rewrite import nest
from tilex.rewrite.domains import Domain, refined
from tilex.rewrite.nest import Axes, NestFacts

Element = Callable[[Expr, Sequence[Expr]], Expr]


def prefetched(
    loop: For, facts: NestFacts, at: Element, used: Container[Expr], defined: Mapping[Expr, Expr]
) -> Iterator[tuple[Carried, Expr, Expr]]:
    """Each such value, with what it is during a trip and after the loop.

    `at` gives a tile's element in normal form, and `defined` what stands for the variables whose statements are gone.
    """
    frames = {item: nest.axes_of(item.var.shape) for item in loop.carried}
    inits = {item: at(item.init, axes) for item, axes in frames.items() if not _is_accumulated(item)}
    inits = {item: init for item, init in inits.items() if nest.reads([init])}
    if not inits:
        return
    # Sums cost most to put in normal form, and only what they use matters here.
    nexts = {item: at(item.next, axes) if item in inits else item.next for item, axes in frames.items()}
    kept = [stmt for stmt in loop.body if not isinstance(stmt, nest.Sweep | nest.Changed)]
    own = {*(item.var for item in loop.carried), *walk.defined_in(kept)}
    trips = facts.simplify(build.maximum(build.cdiv(build.sub(loop.stop, loop.start), loop.step), 0))
    end = build.add(loop.start, build.mul(trips, loop.step))
    for item, lead in _leads(loop, nexts, used, defined).items():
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
        if _agree(inits[item], first, axes := frames[item], matters(loop.start, lead)):
            yield (item, nest.tile(axes, during), nest.tile(axes, after)) if axes else (item, during, after)


def _agree(init: Expr, first: Expr, axes: Axes, facts: NestFacts) -> bool:
    """Unrolled copies do not roll where one's mask is known to hold, so they are then compared one by one."""

    def are_alike(values: Sequence[Expr]) -> bool:
        return len({walk.Rewriter(_in_one_order)(nest.canonical(facts.simplify(value))) for value in values}) == 1

    if are_alike((init, first)):
        return True
    copies = _copies(init, facts)
    return len(copies) > 1 and all(
        are_alike(refined(Domain(axes, condition, (copy, first)), facts).values) for condition, copy in copies
    )


def _in_one_order(node: Expr) -> Expr:
    is_conjunction = isinstance(node, Binary) and node.op == "and" and node.dtype is BOOL
    return build.all_of(sorted(build.conjuncts(node), key=lambda part: part.digest)) if is_conjunction else node


def _copies(value: Expr, facts: NestFacts) -> list[tuple[Expr, Expr]]:
    """The options of a choice by one index, each with its condition."""
    which, options = nest.options_of(value)
    if len(options) < 2 or facts.bounds(which) != (0, len(options) - 1):
        return []
    return [(build.eq(which, number), option) for number, option in enumerate(options)]


def _is_accumulated(item: Carried) -> bool:
    dependent: set[Expr] = {item.var}
    for node in walk.postorder([item.next]):
        if not dependent.isdisjoint(node.operands):
            if isinstance(node, Binary):
                return True
            dependent.add(node)
    return False


def _needed(roots: Sequence[Expr], defined: Mapping[Expr, Expr]) -> set[Expr]:
    needed: set[Expr] = set()
    while roots:
        new = list(walk.postorder(roots, needed))
        needed.update(new)
        roots = [defined[node] for node in new if node in defined]
    return needed


def _leads(
    loop: For, nexts: Mapping[Carried, Expr], used: Container[Expr], defined: Mapping[Expr, Expr]
) -> dict[Carried, int]:
    """For each carried value, how many more trips there must be for it to matter."""
    roots = [*nest.nest_inputs(loop.body), *(value for item, value in nexts.items() if item.result in used)]
    leads: dict[Carried, int] = {}
    for lead in range(len(nexts)):
        needed = _needed(roots, defined)
        found = [item for item in nexts if item.var in needed and item not in leads]
        leads |= dict.fromkeys(found, lead)
        roots = [nexts[item] for item in found]
    return leads
