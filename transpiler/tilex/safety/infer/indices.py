"""What is assumed of integer buffers whose elements become addresses."""

from collections.abc import Iterator
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space, Values
from tilex.ir.ops import Broadcast, Cast, Expr, For, If, Load, Store, Var, While
from tilex.ir.poly import Poly
from tilex.safety.infer.bounds import Bounds
from tilex.safety.infer.survey import QUOTIENTS, REMAINDERS, Site, Survey, is_op, varies, varying_atoms

_MAX_SIZES = 32


def steering_loads(kernel: Kernel) -> list[Load]:
    """The loads of read-only global integers that an index, a mask or a loop's range depends on."""
    roots: list[Expr] = []
    for stmt in walk.statements(kernel.body):
        if isinstance(stmt, walk.MemoryOp):
            roots += [*stmt.access.index, stmt.access.mask]
        elif isinstance(stmt, For):
            roots += [stmt.start, stmt.stop, stmt.step]
        elif isinstance(stmt, While):
            roots += [stmt.condition, *(item.init for item in stmt.carried)]
    steering, written = set(walk.leaves(*roots)), walk.written_buffers(kernel.body)
    return [
        op
        for op in walk.memory_ops(kernel.body)
        if isinstance(op, Load)
        and op.result in steering
        and op.result.dtype.is_int
        and op.access.buffer not in written
        and kernel.buffers[op.access.buffer].space is Space.GLOBAL
    ]


def _through_branches(roots: list[Expr], kernel: Kernel) -> list[Expr]:
    """`roots`, and whatever a branch or a loop may have set one of their variables to."""
    sources: dict[Expr, tuple[Expr, ...]] = {}
    for stmt in walk.statements(kernel.body):
        if isinstance(stmt, If):
            sources |= {merge.result: (merge.if_true, merge.if_false) for merge in stmt.merges}
        elif isinstance(stmt, For | While):
            sources |= {var: (item.init, item.next) for item in stmt.carried for var in (item.var, item.result)}
    found: dict[Expr, None] = {}
    while roots:
        found |= dict.fromkeys(nodes := list(walk.postorder(roots, found)))
        roots = [source for node in nodes for source in sources.get(node, ())]
    return list(found)


def size_tables(kernel: Kernel) -> dict[str, int]:
    """The length of each buffer that is read only at fixed positions, for values that scale or divide an index."""
    accesses = list(walk.memory_ops(kernel.body))
    loads: dict[Expr, str] = {
        op.result: op.access.buffer for op in accesses if isinstance(op, Load) and op.result.dtype.is_int
    }
    positions: dict[str, list[int | None]] = {}
    facts = Facts()
    for op in accesses:
        is_size = isinstance(op, Load) and op.result in loads
        is_whole = op.access.dtype is kernel.buffers[op.access.buffer].dtype
        position = facts.poly(op.access.index[0]).constant if is_size and is_whole else None
        positions.setdefault(op.access.buffer, []).append(position)
    lengths = {
        name: max(position or 0 for position in found) + 1
        for name, found in positions.items()
        if _is_undescribed(kernel.buffers[name]) and all(position in range(_MAX_SIZES) for position in found)
    }
    addressing = [expr for op in accesses for expr in (*op.access.index, op.access.mask)] if lengths else []
    factors = [factor for node in _through_branches(addressing, kernel) for factor in _scaling(node)]
    return {loads[leaf]: lengths[loads[leaf]] for leaf in walk.leaves(*factors) if loads.get(leaf) in lengths}


def _is_undescribed(buffer: Buffer) -> bool:
    return buffer.space is Space.GLOBAL and buffer.shape is None and buffer.values is None


def _scaling(node: Expr) -> list[Expr]:
    """The divisor of a quotient or remainder; or each factor of a product whose other factor is not a launch's size."""
    if is_op(node, *QUOTIENTS, *REMAINDERS):
        return [node.operands[1]]
    pairs = (node.operands, node.operands[::-1]) if is_op(node, "mul") else ()
    return [factor for factor, other in pairs if any(map(varies, walk.leaves(other))) and _is_a_load(factor)]


def _is_a_load(value: Expr) -> bool:
    while isinstance(value, Cast | Broadcast):
        value = value.value
    return isinstance(value, Var)


def _uses(buffer: Buffer, survey: Survey) -> Iterator[tuple[Site, Expr]]:
    """Each access whose index holds one of the buffer's elements, and that element."""
    for site in survey.sites:
        for atom in dict.fromkeys(atom for index in site.indices for atom in varying_atoms(index)):
            if (source := survey.source_of(atom)) and source.name == buffer.name:
                yield site, atom


def _skips(site: Site, atom: Expr) -> set[int]:
    """The negative values that the site's own tests turn away."""
    unequal = [linear for test in site.exclusions if (linear := test.linear_in(atom)) and abs(linear[0]) == 1]
    skips = {-c * rest.offset for c, rest in unequal if rest.constant is not None}
    at_least_zero = Poly.of(atom) in site.guards
    return {skip for skip in skips if skip < 0} | ({-1} if at_least_zero else set())


def values_up_to(high: Expr, buffer: Buffer, survey: Survey) -> Values:
    skips = [_skips(site, atom) for site, atom in _uses(buffer, survey)]
    return Values(build.ZERO, high, tuple(sorted(set.intersection(*skips))) if skips and buffer.dtype.is_signed else ())


def guarded_limit(buffer: Buffer, bounds: Bounds) -> Expr | None:
    """The end of a buffer's range where guards stop large values, but not negative ones."""
    survey = bounds.survey
    most = bounds.greatest(bounds.upper(bounds.facts.poly(atom), site.guards) for site, atom in _uses(buffer, survey))
    return None if most is None else bounds.facts.expr(most + 1)


def with_order(buffer: Buffer, survey: Survey) -> Buffer:
    """Indices that say where to store are distinct, or ascend if they are the ends of ranges.

    A cell that is also read is being updated. Its indices may well repeat, and then the race is real.
    """
    read = walk.read_buffers(survey.kernel.body)
    uses = [(s, atom) for s, atom in _uses(buffer, survey) if isinstance(s.op, Store) and s.is_global]
    for site, atom in uses:
        if site.buffer.name in read or buffer.unique or buffer.sorted:
            continue
        ends = [other for guard in site.guards if atom in guard.atoms for other in guard.atoms if other != atom]
        if any((source := survey.source_of(other)) and source.name == buffer.name for other in ends):
            return replace(buffer, sorted=True)
        if _places_alone(site, atom, buffer, survey):
            return replace(buffer, unique=True)
    return buffer


def _places_alone(site: Site, atom: Expr, buffer: Buffer, survey: Survey) -> bool:
    """Whether the store's position along the index buffer is lost from its address, as `y[row, ids[row]]`'s is not."""
    loads = [s for s in survey.sites_of(buffer) if isinstance(s.op, Load) and s.op.result in walk.leaves(atom)]
    position = {leaf for load in loads for index in load.indices for leaf in walk.leaves(*varying_atoms(index))}
    kept = {leaf for index in site.indices for leaf in walk.leaves(*varying_atoms(index))}
    return bool(position - kept)
