"""Redraws the grid. A block's index is one more axis, so it merges with loops and tiles, and can be cut anew.

The points of the kernel stay the same, and so does the order of its statements. Points that shared a block may no
longer do so: the checker, which every result goes through, finds any race that this opens.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel
from tilex.ir.ops import BlockIndex, Body, Const, Expr, For, If, Stmt, Symbol
from tilex.rewrite import nest
from tilex.rewrite.domains import Domain, merge_candidates, merged, solved, without_implied
from tilex.rewrite.folds import Normaliser
from tilex.rewrite.limits import axis_range
from tilex.rewrite.nest import Axis, NestFacts, NotRewrittenError, Sweep, free_axes
from tilex.rewrite.nesting import is_opaque_in
from tilex.rewrite.sizing import Sizing, matrix_sides
from tilex.rewrite.sweeps import Joiner, domain_of, over


@dataclass(frozen=True)
class _Part:
    """A statement of the kernel, over all its blocks: a sweep, or a body whose expressions are the domain's values."""

    domain: Domain
    source: Sweep | Body
    #: The axis that each freed axis of the grid has become part of.
    spans: dict[int, Axis]

    def statement(self, domain: Domain) -> Stmt:
        if isinstance(self.source, Sweep):
            return over(self.source, domain)
        values = iter(domain.values)
        return If(domain.guard, nest.map_nest(self.source, lambda _: next(values)))


def _expressions(body: Body) -> tuple[Expr, ...]:
    found: list[Expr] = []
    nest.map_nest(body, lambda expr: found.append(expr) or expr)  # type: ignore[func-returns-value]
    return tuple(found)


def _parts(body: Body) -> list[_Part] | None:
    """One for each sweep; or one for a lone loop, with its counter as an axis."""
    sweeps = [stmt for stmt in body if isinstance(stmt, Sweep)]
    if len(sweeps) == len(body):
        return [_Part(domain_of(sweep), sweep, {}) for sweep in sweeps] or None
    guard: Expr = build.TRUE
    while len(own := [stmt for stmt in body if not isinstance(stmt, nest.Changed)]) == 1:
        if isinstance(stmt := own[0], For) and not stmt.carried:
            trip = nest.axis(None)
            counter = build.add(stmt.start, build.mul(trip, stmt.step))
            values = map(walk.Rewriter(replacements={stmt.counter: counter}), _expressions(stmt.body))
            return [
                _Part(Domain((trip,), build.and_(guard, build.lt(counter, stmt.stop)), tuple(values)), stmt.body, {})
            ]
        if not isinstance(stmt, If) or stmt.otherwise:
            break
        guard, body = build.and_(guard, stmt.condition), stmt.then
    return None


class _Grid:
    def __init__(self, kernel: Kernel, parts: list[_Part], *, for_loops: bool = False) -> None:
        self.kernel, self.parts, self.for_loops = kernel, parts, for_loops
        self.facts = NestFacts(replace(kernel, body=()))
        self.took_a_loop = False

    def free(self, number: int) -> bool:
        """Make an axis of the grid's axis `number`, and merge it with every axis that all statements allow."""
        size, block = self.kernel.blocks[number], build.block_index(number)
        parts = []
        for part in self.parts:
            domain, item = part.domain, nest.axis(None)
            if isinstance(part.source, Sweep) and is_opaque_in((domain.guard, *domain.values), block):
                return False
            rewrite = walk.Rewriter(replacements={block: item})
            guard = build.and_(rewrite(domain.guard), build.lt(item, size))
            domain = Domain((item, *domain.axes), guard, tuple(map(rewrite, domain.values))).simplified(self.facts)
            parts.append(replace(part, domain=domain, spans={**part.spans, number: item}))
        took_a_loop = False
        while wider := self._widened(parts, number):
            took_a_loop |= sum(a.extent is None for a in wider[0].domain.axes) < sum(
                a.extent is None for a in parts[0].domain.axes
            )
            parts = wider
        parts = [replace(p, domain=replace(p.domain, guard=without_implied(p.domain.guard, self.facts))) for p in parts]
        if (
            not all(self._is_regular(part, number, took_a_loop) for part in parts)
            or self._extent(parts, number) is None
        ):
            return False
        self.parts, self.took_a_loop = parts, self.took_a_loop or took_a_loop
        return True

    def _widened(self, parts: list[_Part], number: int) -> list[_Part] | None:
        options: list[dict[object, _Part]] = []
        for part in parts:
            domain, own = part.domain, part.spans[number]
            options.append({})
            for low, high, ratio in merge_candidates(domain.axes, (*domain.values, domain.guard), self.facts):
                other = high if own == low else low
                applies = own in (low, high) and other not in part.spans.values()
                if applies and (wider := merged(domain, low, high, ratio, self.facts)):
                    spans = {**part.spans, number: wider.axes[-1]}
                    options[-1].setdefault((own == low, ratio), replace(part, domain=wider, spans=spans))
        common = next((key for key in options[0] if all(key in own for own in options)), None)
        return None if common is None else [own[common] for own in options]

    def _is_regular(self, part: _Part, number: int, took_a_loop: bool) -> bool:
        """Whether neighbouring points lie a fixed distance apart in every buffer, and loop equally far."""
        item, domain = part.spans[number], part.domain
        if not isinstance(part.source, Sweep):
            return len(domain.axes) == len(part.spans)
        guards = [node.guard for node in walk.postorder(domain.values) if isinstance(node, nest.Fold)]
        indices = [index for read in nest.reads(domain.values) for index in read.index]
        tests = [
            test for guard in (domain.guard, *guards) for test in build.conjuncts(guard) if nest.is_positional(test)
        ]
        atoms = [atom for index in nest.index_roots([*indices, *tests]) for atom in self.facts.poly(index).atoms]
        return (
            item.step > 1
            or (took_a_loop and self.for_loops)
            or not any(atom != item and item in free_axes(atom) for atom in atoms)
        )

    def _extent(self, parts: Sequence[_Part], number: int) -> Expr | None:
        """Where the freed axis ends, if the host can compute that."""
        stops = []
        for part in parts:
            tests = [test for test in build.conjuncts(part.domain.guard) if _is_for_host(test)]
            try:
                stops.append(axis_range(part.spans[number], build.all_of(tests), self.facts)[1])
            except NotRewrittenError:
                return None
        return self.facts.simplify(reduce(build.maximum, stops))

    def cut(self, sizes: dict[int, int]) -> Kernel:
        """The kernel in which a block takes `sizes[k]` points of each freed axis."""
        grid = list(self.kernel.blocks)
        for number, size in sizes.items():
            grid[number] = self.facts.simplify(build.cdiv(self._extent(self.parts, number) or build.ZERO, size))
        kernel = replace(self.kernel, grid=tuple(grid), body=())
        facts = NestFacts(kernel)
        joiner, body = Joiner(facts, Normaliser(facts)), []
        for part in self.parts:
            domain = part.domain
            for number, item in part.spans.items():
                inner = nest.axis(sizes[number])
                position = build.add(build.mul(build.block_index(number), sizes[number]), inner)
                within = build.lt(position, item.extent) if item.extent else build.TRUE
                domain = domain.changed({item: position}, (inner,), within)
            stmt = part.statement(solved(domain, facts).simplified(facts))
            body.append(joiner.tidied(_combined(stmt, facts)) if isinstance(stmt, Sweep) else stmt)
        used = set(walk.symbols([*grid, *nest.nest_inputs(body)]))
        lost = [size for size in self.kernel.blocks if used.intersection(walk.symbols([size]))]
        caps = [test for size in lost if not facts.proves(test := build.ge(size, 1))]
        return _without_unused_sizes(replace(kernel, body=tuple(body), caps=(*kernel.caps, *caps)))


def _combined(sweep: Sweep, facts: NestFacts) -> Sweep:
    """Atomics that blocks made on one element, and that one block now makes, as one."""
    [write, *others] = sweep.writes
    idle = tuple(item for item in sweep.axes if item not in free_axes(write.place))
    is_exact = write.op == "add" if write.value.dtype.is_float else write.op in ("add", "min", "max")
    if others or not (idle and is_exact and nest.is_static(idle)) or write.value.dtype.size < 4:
        return sweep
    first = nest.substitute(sweep.guard, dict.fromkeys(idle, build.ZERO))
    if not facts.given(sweep.guard).proves(first):
        return sweep
    total = replace(write, value=nest.fold(write.op, idle, sweep.guard, write.value))
    return replace(sweep, axes=tuple(item for item in sweep.axes if item not in idle), guard=first, writes=(total,))


def _is_for_host(test: Expr) -> bool:
    return not any(isinstance(node, nest.Read) for node in walk.postorder([test])) and all(
        isinstance(leaf, Axis | Symbol | Const) for leaf in walk.leaves(test)
    )


def _without_unused_sizes(kernel: Kernel) -> Kernel:
    """A size that only said how many blocks there were is no longer the host's to give."""
    bare = replace(kernel, requires=(), assumes=(), caps=(), body=())
    needed = {*walk.symbols([*walk.launch_expressions(bare), *nest.nest_inputs(kernel.body)])}
    needed |= {build.symbol(name) for name in kernel.scalars}
    for clause in kernel.clauses:
        if len(own := set(walk.symbols([clause]))) > 1:
            needed |= own

    def kept(clauses: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(clause for clause in clauses if needed.issuperset(walk.symbols([clause])))

    return replace(kernel, requires=kept(kernel.requires), assumes=kept(kernel.assumes), caps=kept(kernel.caps))


def _uses(kernel: Kernel, number: int) -> bool:
    sweeps = [stmt for stmt in walk.statements(kernel.body) if isinstance(stmt, Sweep)]
    roots = [*nest.nest_inputs(kernel.body), *(value for sweep in sweeps for value in sweep.values)]
    return any(isinstance(node, BlockIndex) and node.axis == number for node in walk.postorder(roots))


def _as_one_range(kernel: Kernel, parts: list[_Part]) -> Kernel | None:
    """One sweep in place of a body and a tail that are shared out among the blocks in different ways."""
    grids = [_Grid(kernel, [part]) for part in parts]
    if not all(grid.free(0) and len(grid.parts[0].domain.axes) == 1 for grid in grids):
        return None
    grid = grids[0]
    sweeps = [each.parts[0].statement(each.parts[0].domain) for each in grids]
    match Joiner(grid.facts, Normaliser(grid.facts)).joined(sweeps):
        case [Sweep(axes=[item]) as sweep]:
            grid.parts = [_Part(domain_of(sweep), sweep, {0: item})]
            return grid.cut({0: item.step})
    return None


def loops_as_blocks(kernel: Kernel) -> Kernel | None:
    """A block for each trip, if the blocks share out one range in a loop: by turns, or a stretch each."""
    parts = _parts(kernel.body)
    if parts and len(parts) > 1 and len(kernel.blocks) == 1 and (whole := _as_one_range(kernel, parts)):
        return whole
    for number in range(len(kernel.blocks)) if parts else ():
        grid = _Grid(kernel, parts or [], for_loops=True)
        if _uses(kernel, number) and grid.free(number) and grid.took_a_loop:
            return grid.cut({number: min(part.spans[number].step for part in grid.parts)})
    return None


def _unflattened(kernel: Kernel) -> Kernel:
    """A matrix product whose one block index counts rows and columns of tiles, with an axis for each."""
    nodes = list(walk.postorder(nest.nest_inputs(kernel.body)))
    block, facts = build.block_index(0), NestFacts(replace(kernel, body=()))
    if len(kernel.blocks) > 1 or not any(isinstance(node, nest.Fold) and matrix_sides(node) for node in nodes):
        return kernel
    users = [node for node in nodes if block in node.operands]
    width = users[0].operands[-1] if users else block
    digits: dict[Expr, Expr] = {build.mod(block, width): block, build.floordiv(block, width): build.block_index(1)}
    height = facts.simplify(build.floordiv(kernel.blocks[0], width))
    if not (
        set(users) == set(digits)
        and _is_for_host(width)
        and facts.proves(build.eq(build.mul(height, width), kernel.blocks[0]))
    ):
        return kernel
    return replace(kernel, grid=(width, height), body=nest.map_nest(kernel.body, walk.Rewriter(replacements=digits)))


class Regridder:
    """Gives a block as much of each parallel axis as a tile has room for."""

    def __init__(self, kernel: Kernel, most: Mapping[int, int] | None = None) -> None:
        """`most` limits how many blocks along an axis of the grid become one."""
        kernel, self.most = _unflattened(kernel), most or {}
        parts = _parts(kernel.body)
        self.grid = _Grid(kernel, parts) if parts and isinstance(parts[0].source, Sweep) else None
        numbers = range(len(kernel.blocks))
        self.freed = [number for number in numbers if self.grid and _uses(kernel, number) and self.grid.free(number)]

    def cut(self, sizing: Sizing) -> Kernel | None:
        if not (self.grid and self.freed):
            return None
        shares = [self.most]
        for part in self.grid.parts:
            axes = self.grid.facts.ordered(part.domain.axes, part.domain.values)
            sizes = sizing.sizes(axes, (), part.domain.values)
            shares.append({number: sizes[item] for number, item in part.spans.items()})
        return self.grid.cut({number: min(own[number] for own in shares if number in own) for number in self.freed})
