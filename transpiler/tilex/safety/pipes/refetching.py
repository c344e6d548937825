"""Where a trip fetches into scratch for the next, the next repeats that fetch, and so needs nothing from before."""

from collections.abc import Iterator

from tilex.ir import build, views, walk
from tilex.ir.kernel import Space
from tilex.ir.ops import Access, Body, Claim, Expr, For, If, Load, Stmt, Store
from tilex.safety.pipes.cases import Cases
from tilex.safety.pipes.unstaging import are_same, copied, reads_an_input


def with_fetches_repeated(cases: Cases, body: Body) -> Body:
    """Each repeated store writes what is already there."""
    out: list[Stmt] = []
    for stmt in body:
        stmt = walk.map_bodies(stmt, lambda inner: with_fetches_repeated(cases, inner))
        if isinstance(stmt, For) and (again := tuple(_repeated(cases, stmt, tuple(out)))):
            stmt = walk.map_bodies(stmt, again.__add__)
        out.append(stmt)
    return tuple(out)


def _repeated(cases: Cases, loop: For, before: Body) -> Iterator[Stmt]:
    varying = walk.defined_in([loop]) - {loop.counter}
    for position, branch in enumerate(loop.body):
        if not isinstance(branch, If) or not (fetch := _as_fetch(cases, branch.then)):
            continue
        if (varying - walk.defined_in(fetch)).intersection(walk.leaves(branch.condition, *walk.all_inputs(fetch))):
            continue
        last_trip: dict[Expr, Expr] = {loop.counter: build.sub(loop.counter, loop.step)}
        if not cases.facts.proves(walk.substitute(branch.condition, last_trip)):
            continue
        first = copied(fetch, {loop.counter: build.sub(loop.start, loop.step)})
        if _precedes(cases, first, before, loop) and not _is_overwritten(cases, fetch, loop.body[position + 1 :]):
            yield from walk.map_expressions(copied(fetch, last_trip), cases.facts.simplify)


def _as_fetch(cases: Cases, body: Body) -> Body:
    """Its loads and then its stores, if it only copies inputs to scratch."""
    loads = [stmt for stmt in body if isinstance(stmt, Load) and reads_an_input(cases.kernel, stmt)]
    stores = [s for s in body if isinstance(s, Store) and cases.kernel.buffers[s.access.buffer].space is Space.SCRATCH]
    claims = sum(isinstance(stmt, Claim) for stmt in body)
    return (*loads, *stores) if loads and stores and len(loads) + len(stores) + claims == len(body) else ()


def _precedes(cases: Cases, fetch: Body, before: Body, loop: For) -> bool:
    """Whether `fetch` is the last thing done to its buffers before the loop's first trip."""
    idle = [s for s in fetch if isinstance(s, Store) and build.constant_of(cases.facts.simplify(s.access.mask)) == 0]
    fetch = tuple(stmt for stmt in fetch if stmt not in idle)
    buffers, entered = walk.written_buffers(fetch), cases.facts_for(build.lt(loop.start, loop.stop))
    run = [
        s for stmt in before for s in (stmt.then if isinstance(stmt, If) and entered.proves(stmt.condition) else [stmt])
    ]
    count = sum(isinstance(stmt, Store) for stmt in fetch)
    stores = [stmt for stmt in run if buffers & walk.written_buffers([stmt])][-count:]
    used = walk.leaves(*walk.all_inputs(stores))
    return are_same((*(s for s in run if isinstance(s, Load) and s.result in used), *stores), fetch, cases)


def _is_overwritten(cases: Cases, fetch: Body, rest: Body) -> bool:
    later = [op.access for op in walk.memory_ops(rest) if not isinstance(op, Load)]
    stored = [stmt.access for stmt in fetch if isinstance(stmt, Store)]
    return any(a.buffer == b.buffer and _may_meet(cases, a, b) for a in stored for b in later)


def _may_meet(cases: Cases, first: Access, second: Access) -> bool:
    tests, ends = [], []
    for access in map(cases.flat, (first, second)):
        base, spread = views.scalar_and_tile_parts(access.index[0], cases.facts)
        low, high = cases.facts.bounds(spread)
        if high - low > 1 << 31:
            return True
        width = access.dtype.size // cases.kernel.buffers[access.buffer].dtype.size
        ends.append((build.add(base, int(low)), build.add(base, int(high) + width)))
        tests += [part for part in build.conjuncts(access.mask) if not part.shape]
    return not cases.never(build.lt(ends[0][0], ends[1][1]), build.lt(ends[1][0], ends[0][1]), *tests)
