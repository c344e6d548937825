"""Finds the common case of sizes, in which a kernel can move whole vectors though its clauses do not promise that.

The kernel gets a version for that case, and one for all others, and picks between them as it starts.
"""

import math
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.elements import iotas
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel
from tilex.ir.ops import Access, Atomic, BlockIndex, Compare, Dot, Expr, Symbol
from tilex.ir.poly import LAUNCH, Poly, level
from tilex.ir.types import INDEX
from tilex.ir.views import flat_offset
from tilex.lower.threads import vectors
from tilex.lower.threads.plan import Abilities

#: Accesses to fewer elements than this do not repay a second version.
_SMALLEST = 256


def fast_case(kernel: Kernel, abilities: Abilities) -> tuple[Expr, ...]:
    """Clauses under which more accesses are aligned vectors; none if there are no such accesses."""
    unit = abilities.matrix_unit
    products = (expr for expr in walk.postorder(walk.all_inputs(kernel.body)) if isinstance(expr, Dot))
    if not unit.is_tensor_core and any(map(unit.takes, products)):
        return ()  # its lanes load no more than pairs
    facts, clauses = Facts(kernel), list[Expr]()
    accesses = [op.access for op in walk.memory_ops(kernel.body) if not isinstance(op, Atomic)]
    large = [access for access in accesses if math.prod(access.shape) >= _SMALLEST]
    for access in sorted(large, key=lambda access: (-math.prod(access.shape), access.dtype.size)):
        wanted = _wanted(access, kernel.buffers[access.buffer], abilities.max_lanes, facts)
        if wanted and not any(facts.proves(build.not_(clause)) for clause in wanted):
            clauses += wanted
            facts = Facts(replace(kernel, requires=(*kernel.requires, *clauses)))
    # A later clause on the same size asks for a multiple of what an earlier one did.
    return tuple({_subject(clause): clause for clause in clauses}.values())


def _subject(clause: Expr) -> tuple[Expr, bool]:
    side = clause.operands[0]
    return (side.operands[0], True) if clause.operands[1] == build.ZERO else (side, False)


def _wanted(access: Access, buffer: Buffer, most: int, facts: Facts) -> list[Expr]:
    offset = facts.poly(facts.pointwise(flat_offset(access, buffer, facts)))
    steps = {axis: offset.divide((iota,))[0] for axis, iota in enumerate(iotas(access.shape)) if iota.shape}
    unit = Poly(access.dtype.size // buffer.dtype.size)
    last = None if access.flat and not buffer.strides else facts.poly(buffer.element_strides[-1])
    clauses = []
    axis = next((axis for axis, step in steps.items() if step == unit), None)
    if axis is None and last and last.atoms and isinstance(last.atoms[0], Symbol) and last == Poly.of(last.atoms[0]):
        axis = next((axis for axis, step in steps.items() if step == last), None)
        clauses.append(build.eq(last.atoms[0], 1))
        offset = facts.poly(walk.substitute(facts.expr(offset), {last.atoms[0]: build.ONE}))
    if axis is None or not (
        widths := vectors.widths(access, buffer, min(most, access.shape[axis] & -access.shape[axis]))
    ):
        return []
    along, lanes = iotas(access.shape)[axis], widths[0]
    start = offset.divide((along,))[1]
    if walk.depends_on(facts.expr(start), {along}):
        return []
    preferred = [atom for size in (*buffer.element_strides, *buffer.extents[::-1]) for atom in facts.poly(size).atoms]
    aligning = _to_divide(start, lanes * unit.offset, preferred, facts)
    if aligning is None:
        return []
    for test in build.conjuncts(facts.pointwise(access.mask)):
        if isinstance(test, Compare) and test.left.dtype is INDEX and test.op not in ("eq", "ne"):
            step, limit = facts.slack(test).divide((along,))
            # An edge that only the last block meets costs nothing.
            is_rare = any(isinstance(leaf, BlockIndex) for leaf in walk.leaves(facts.expr(limit)))
            if step == -1 and (clauses or aligning or not is_rare):
                aligning += _to_divide(limit + 1, lanes, preferred, facts) or []
    return clauses + aligning


def _to_divide(poly: Poly, divisor: int, preferred: list[Expr], facts: Facts) -> list[Expr] | None:
    """Clauses on the sizes under which `divisor` divides every term."""
    chosen: dict[Expr, int] = {}
    for monomial, c in sorted(poly.terms.items(), key=lambda term: len(term[0])):
        known = c * math.prod(math.lcm(facts.divisor(atom), chosen.get(atom, 1)) for atom in monomial)
        if (lacking := divisor // math.gcd(known, divisor)) == 1:
            continue
        sizes = [atom for atom in (*chosen, *preferred, *monomial) if atom in monomial and level((atom,)) == LAUNCH]
        if not sizes:
            return None
        chosen[sizes[0]] = math.lcm(facts.divisor(sizes[0]), chosen.get(sizes[0], 1)) * lacking
    return [build.eq(build.mod(size, multiple), 0) for size, multiple in chosen.items()]
