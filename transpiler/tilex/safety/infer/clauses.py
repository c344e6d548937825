"""Choosing which hoped-for clauses to assume, and which of them deserve a warning."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.clauses import can_be_written
from tilex.ir.devices import ASCEND_910B2, DEVICES
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel, Model, Space
from tilex.ir.ops import Binary, Compare, Const, Expr, Select, Symbol
from tilex.ir.poly import Poly
from tilex.ir.spelling import format_expression
from tilex.ir.types import INDEX
from tilex.safety.infer.bounds import Bounds
from tilex.safety.infer.layout import names_a_stride
from tilex.safety.infer.survey import REMAINDERS, Survey, coefficients, exact_quotient, is_op, varying_atoms
from tilex.safety.verdict import Finding

_LONGEST_TILE = 1024


def _divisibility(test: Expr) -> tuple[Expr, int] | None:
    """`x` and `k`, if the test is `x % k == 0`."""
    if isinstance(test, Compare) and test.op == "eq" and build.int_of(test.right) == 0:
        left = test.left
        if isinstance(left, Binary) and left.op in REMAINDERS and left.dtype is INDEX:
            return (left.left, size) if (size := build.int_of(left.right)) else None
    return None


def divisibilities(clauses: Iterable[Expr]) -> list[Expr]:
    return [clause for clause in clauses if _divisibility(clause)]


def alignment_clauses(survey: Survey) -> Iterator[Expr]:
    """What makes each claim of the form `offset % k == 0` true: that the sizes in the offset are multiples."""
    for claim in survey.claims:
        for offset, size in filter(None, map(_divisibility, walk.postorder([claim.condition]))):
            for factor in coefficients(survey.poly(offset)).values():
                for monomial, c in factor.terms.items():
                    term = Poly({monomial: c})
                    if monomial and survey.facts.ranges.divisor(term) % size:
                        atom = next((atom for atom in monomial if names_a_stride(Poly.of(atom))), None)
                        atom = atom or max(monomial, key=lambda item: _position(survey.kernel, item))
                        yield build.located(build.eq(build.mod(atom, size // math.gcd(c, size)), 0), claim.loc)


def _position(kernel: Kernel, atom: Expr) -> int:
    """Sizes are listed outermost first, so the last in a product is the length of a row."""
    order = list(kernel.scalars)
    return max((order.index(symbol.key) for symbol in walk.symbols([atom]) if symbol.key in order), default=-1)


def sign_clauses(kernel: Kernel, survey: Survey) -> Iterator[Expr]:
    """Divisors of indices are positive, and the arguments in the launch's sizes are not negative."""
    addressing = [atom for site in survey.sites for poly in site.indices + site.guards for atom in poly.atoms]
    reached = set(walk.symbols(addressing))
    for divisor in map(survey.poly, survey.divisors):
        symbols = walk.symbols(divisor.atoms)
        if reached.issuperset(symbols):
            yield from (build.ge(symbol, 1) for symbol in symbols)
            if not varying_atoms(divisor):
                yield build.ge(survey.facts.expr(divisor), 1)
    sizes = [size for buffer in kernel.buffers.values() for size in (*(buffer.shape or ()), *(buffer.strides or ()))]
    yield from (build.ge(symbol, 0) for symbol in walk.symbols([*kernel.blocks, *sizes]))


def least_size_clauses(bounds: Bounds) -> Iterator[Expr]:
    """A last tile that is moved back to end at `n`, or a loop that each thread must enter, needs so large an `n`."""
    survey = bounds.survey
    wanted = [(index, site.guards) for site in survey.sites for index in site.indices if _moves_back(index)]
    for claim in (claim for claim in survey.claims if claim.kind == "overflow"):
        wanted += [(guard, ()) for guard in survey.guards_of(claim.condition)[0]]
    for poly, guards in dict.fromkeys(wanted):
        least = bounds.lower(poly, guards)
        for case in _cases(least, survey) if least else ():
            for monomial, c in case.terms.items():
                size = monomial[-1] if monomial else None
                scale, rest = case.divide((size,)) if isinstance(size, Symbol) else (Poly(0), case)
                ratio = exact_quotient(rest, scale) if scale and c > 0 else None
                if size and ratio and ratio.constant and -_LONGEST_TILE <= ratio.offset < -1:
                    yield build.ge(size, -ratio.offset)


def _moves_back(index: Poly) -> bool:
    return any(isinstance(atom, Select) or is_op(atom, "min") for atom in index.atoms)


def _cases(least: Poly, survey: Survey) -> list[Poly]:
    """`least` for each operand of the maxima that it falls with."""
    for atom in least.atoms:
        factor, rest = least.divide((atom,))
        if is_op(atom, "max") and survey.nonnegative(-factor):
            return [case for side in atom.operands for case in _cases(rest + factor * survey.poly(side), survey)]
    return [least]


def scratch_clauses(kernel: Kernel, facts: Facts) -> Iterator[Expr]:
    """Scratch that grows with a size fits the smallest device."""
    used = walk.used_buffers(kernel, Space.SCRATCH)
    total = facts.poly(build.total(build.mul(buffer.span, buffer.dtype.size) for buffer in used))
    if total.constant is None:
        room = min(device.scratch_bytes for device in DEVICES.values()) - total.offset
        step = math.gcd(*(total - total.offset).terms.values())
        yield build.le(facts.expr((total - total.offset).divide((), step)[0]), room // step)


def capacity_clauses(survey: Survey) -> Iterator[Expr]:
    """Buffers that a source sizes as it runs fit the chip. A claim counts those before it, so the last go first."""
    for claim in reversed(survey.claims):
        if claim.kind == "capacity":
            clause = survey.facts.simplify(with_grid_named(claim.condition, survey.kernel))
            if all(isinstance(leaf, Symbol | Const) for leaf in walk.leaves(clause)) and can_be_written(clause):
                yield clause


def without_rooms(hopes: Iterable[Expr], kernel: Kernel) -> list[Expr]:
    """A buffer that is sized as the kernel runs is given the whole chip. No stride should be made to span that."""
    rooms = {
        length
        for buffer in kernel.locals
        if kernel.model is Model.PIPES
        and (build.int_of(buffer.span) or 0) * buffer.dtype.size > 0.99 * ASCEND_910B2.scratch_bytes
        and (length := build.int_of(buffer.extents[-1]))
    }

    def spans_a_room(hope: Expr) -> bool:
        least = [hope.right] if isinstance(hope, Compare) and hope.op in ("ge", "gt") else []
        return not rooms.isdisjoint(map(build.int_of, walk.leaves(*least)))

    return [hope for hope in hopes if not spans_a_room(hope)]


def with_grid_named(clause: Expr, kernel: Kernel) -> Expr:
    """A launch file has no word for the number of blocks but the grid's own expression."""
    counts = {build.grid_size(axis): count for axis, count in enumerate(kernel.grid or ())}
    return walk.substitute(clause, counts)


def _priority(clause: Expr) -> tuple[int, int]:
    """Stronger clauses first, so that what follows from them is left out."""
    if multiple := _divisibility(clause):
        return 0, -multiple[1]
    least = build.int_of(clause.operands[1]) if isinstance(clause.operands[0], Symbol) else None
    return (1, 0) if least is None else (2, -least)


def with_assumptions(kernel: Kernel, hopes: Iterable[Expr]) -> Kernel:
    """Assume each hope that is news, unless it is plainly false or would leave the kernel a single block."""
    clauses = sorted((hope for hope in dict.fromkeys(hopes) if hope.operands), key=_priority)
    facts = Facts(replace(kernel, body=()))
    assumed = []
    for clause in clauses:
        if facts.proves(clause) or facts.proves(build.not_(clause)):
            continue
        narrowed = facts.assuming(clause)
        singles = [build.le(count, 1) for count in kernel.grid or ()]
        if not any(narrowed.proves(single) and not facts.proves(single) for single in singles):
            facts = narrowed
            assumed.append(clause)
    return replace(kernel, assumes=(*kernel.assumes, *assumed))


def warnings(kernel: Kernel) -> list[Finding]:
    """One for each assumed divisibility of a size, since a forgotten mask looks just the same."""
    extents = [extent for buffer in kernel.buffers.values() for extent in buffer.shape or ()]
    sizes = set(walk.symbols([*extents, *(kernel.grid or ())]))
    return [
        Finding(
            "bounds",
            "warning",
            clause.loc or kernel.loc,
            f"proved only where {format_expression(clause)}, an assumption that may hide a missing mask",
            "mask the access, or promise the clause under requires in the launch file",
        )
        for clause in kernel.assumes
        if _divisibility(clause) and sizes.intersection(walk.symbols([clause]))
    ]
