"""Rewrites an Ascend kernel so that each statement works on one tensor of a queue, the same on every trip."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Body, Expr, For, Load, Stmt, Store, Sync, Var
from tilex.safety.pipes.cases import Cases
from tilex.safety.pipes.paths import Origin, is_even
from tilex.safety.prover import Prover
from tilex.safety.sites import Site

_MOST_TRIPS = 8


def copied(body: Body, replacements: Mapping[Expr, Expr]) -> Body:
    """Straight-line statements, with new variables for their results."""
    fresh: dict[Expr, Expr] = {var: build.var_like(var) for stmt in body for var in walk.results(stmt)}
    rewrite = walk.Rewriter(replacements={**fresh, **replacements})
    copies = (walk.map_inputs(stmt, rewrite) for stmt in body)
    return tuple(
        replace(stmt, result=cast(Var, fresh[stmt.result])) if walk.results(stmt) else stmt  # type: ignore[attr-defined, call-arg]
        for stmt in copies
    )


def reads_an_input(kernel: Kernel, load: Load) -> bool:
    name = load.access.buffer
    is_written = any(kernel.may_overlap(name, other) for other in walk.written_buffers(kernel.body))
    return kernel.buffers[name].space is Space.GLOBAL and not is_written


def with_bursts_unrolled(kernel: Kernel) -> Kernel:
    """A short loop that fills or empties a queue has a different tensor on each trip."""

    def unrolled(loop: Stmt) -> list[Stmt]:
        if not isinstance(loop, For) or loop.carried or any(map(walk.bodies, loop.body)) or is_even(loop.body):
            return [loop]
        trips = build.int_of(build.cdiv(build.sub(loop.stop, loop.start), loop.step))
        if trips is None or trips > _MOST_TRIPS:
            return [loop]
        counters = (build.add(loop.start, build.mul(loop.step, trip)) for trip in range(trips))
        return [stmt for counter in counters for stmt in copied(loop.body, {loop.counter: counter})]

    return replace(kernel, body=walk.map_statements(kernel.body, unrolled))


@dataclass(frozen=True)
class _Fetch:
    """A tensor's way from `alloc` to `enqueue`, if all that it gets is copies of buffers that nothing writes."""

    site: Site
    handle: Expr
    copies: Body
    enqueue: Stmt

    def at(self, handle: Expr, trip: Mapping[Expr, Expr]) -> Body:
        return copied(self.copies, {self.handle: handle, **trip})


def _fetch(prover: Prover, site: Site) -> _Fetch | None:
    kernel, alloc = prover.kernel, site.stmt
    if not isinstance(alloc, Sync) or not alloc.result:
        return None
    handle = alloc.result
    users = [other for other in prover.program.sites if handle in walk.leaves(*walk.inputs(other.stmt))]
    if not users or any(other.frames != site.frames for other in users):
        return None
    *stores, last = (other.stmt for other in users)
    if not (isinstance(last, Sync) and last.op == "enqueue" and all(isinstance(stmt, Store) for stmt in stores)):
        return None
    loads = [
        other.stmt
        for other in prover.program.sites
        if isinstance(load := other.stmt, Load)
        and other.frames == site.frames
        and load.result in walk.leaves(*walk.all_inputs(stores))
        and reads_an_input(kernel, load)
    ]
    return _Fetch(site, handle, (*loads, *stores), last)


def are_same(first: Body, second: Body, cases: Cases) -> bool:
    def same(a: Expr, b: Expr) -> bool:
        a, b = cases.facts.simplify(a), cases.facts.simplify(b)
        return a == b or (a.dtype is b.dtype is build.TRUE.dtype and cases.never(build.ne(a, b)))

    if [type(stmt) for stmt in first] != [type(stmt) for stmt in second]:
        return False
    names = {b: a for x, y in zip(first, second, strict=True) for a, b in zip(*map(walk.results, (x, y)), strict=True)}
    for x, y in zip(first, second, strict=True):
        assert isinstance(x, Load | Store) and isinstance(y, Load | Store)
        forms = [(op.access.buffer, op.access.dtype, op.access.shape, op.access.flat) for op in (x, y)]
        inputs = zip(walk.inputs(x), walk.inputs(y), strict=True)
        if forms[0] != forms[1] or not all(same(a, walk.substitute(b, dict(names))) for a, b in inputs):
            return False
    return True


def _refetched(prover: Prover, site: Site, origins: set[Origin], fetches: Mapping[Site, _Fetch]) -> Body | None:
    """The copies that filled the tensor which `site` dequeues: the loop's, as of the trip that made them."""
    loops = {loop for _, tests in origins for loop in tests}
    if len(loops) != 1 or not isinstance(loop := (owner := loops.pop()).stmt, For):
        return None
    inside = prover.program.inside[owner][0]
    steady = [(start, tests) for start, tests in origins if start.loops[-1:] == (inside,)]
    if len(steady) != 1 or not all(tests for _, tests in origins):
        return None
    fetch, lag = fetches[steady[0][0]], len(steady[0][1])
    varying = walk.defined_in([loop]) - walk.defined_in(fetch.copies) - {loop.counter, fetch.handle}
    in_reach = inside in site.frames or site.frames[: len(owner.frames)] == owner.frames
    if not in_reach or varying.intersection(walk.leaves(*walk.all_inputs(fetch.copies))):
        return None

    def trip(number: Expr | int) -> dict[Expr, Expr]:
        return {loop.counter: build.add(loop.start, build.mul(loop.step, number))}

    cases = Cases(prover.kernel)
    for start, tests in origins - set(steady):  # one that was fetched before the loop must fit the pattern
        expected = fetch.at(build.ZERO, trip(len(tests) - 1 - lag))
        if start.loops != owner.loops or not are_same(fetches[start].at(build.ZERO, {}), expected, cases):
            return None
    (handle,) = walk.results(site.stmt)
    if inside in site.frames:
        return fetch.at(handle, {loop.counter: build.sub(loop.counter, build.mul(loop.step, lag))})
    trips = build.cdiv(build.maximum(build.sub(loop.stop, loop.start), 0), loop.step)
    return fetch.at(handle, trip(build.sub(trips, lag))) if site.loops == owner.loops else None


def without_prefetch(prover: Prover, origins: Mapping[Site, set[Origin]]) -> Kernel | None:
    """Where a tensor is fetched some trips before it is used, drop it, and fetch it again when it is dequeued."""
    dequeues = {site: cast(Sync, site.stmt) for site in origins}
    queues = {sync.queue for site, sync in dequeues.items() if any(tests for _, tests in origins[site])}
    dequeues = {site: sync for site, sync in dequeues.items() if sync.queue in queues}
    starts = {start for site in dequeues for start, _ in origins[site]}
    fetches = {start: fetch for start in starts if (fetch := _fetch(prover, start))}
    if not queues or len(fetches) < len(starts):
        return None
    edits: dict[int, Body] = {id(f.enqueue): (replace(cast(Sync, f.enqueue), op="free"),) for f in fetches.values()}
    for site, sync in dequeues.items():
        if (copies := _refetched(prover, site, origins[site], fetches)) is None:
            return None
        edits[id(sync)] = (replace(sync, op="alloc"), *walk.map_expressions(copies, prover.facts.simplify))

    def visit(body: Body) -> Body:
        return tuple(new for stmt in body for new in edits.get(id(stmt)) or [walk.map_bodies(stmt, visit)])

    return replace(prover.kernel, body=visit(prover.kernel.body))
