"""What the solver is told of a counter that only grows: the ranges that its atomic additions hand out do not meet."""

import math
from dataclasses import dataclass

from tilex.ir.facts import Facts
from tilex.ir.kernel import Space
from tilex.ir.ops import Access, Atomic, For, Store
from tilex.safety import smt
from tilex.safety.conflicts import role_of
from tilex.safety.counts import largest_count
from tilex.safety.sites import GRID_AXES, Program, Site
from tilex.safety.smt import Formula, Term

_Write = tuple[Site, Store | Atomic]


@dataclass(frozen=True)
class Ticket:
    """One element of one run of an addition, which finds `start` at `offset` and adds `length`."""

    site: Site
    coords: tuple[Term, ...]
    #: Its block, and then its trips.
    when: tuple[Term, ...]
    is_drawn: Term
    offset: Term
    start: Term
    length: Term


class Tickets:
    def __init__(self, formula: Formula, program: Program, facts: Facts) -> None:
        self._formula, self._program, self._facts = formula, program, facts
        #: By buffer, and by how many other writes to it come before.
        self._met: dict[tuple[str, int], list[Ticket]] = {}

    def are_drawn_at(self, site: Site) -> bool:
        """Whether nothing lowers the counter between two runs of `site`, and it cannot go all the way round."""
        access = _access(site)
        if not access.dtype.is_int or access.dtype is not self._program.kernel.buffers[access.buffer].dtype:
            return False
        additions, others = self._writes(access)
        total = sum(self._most_added(other, op) for other, op in additions)
        return total <= 1 << access.dtype.bits and all(self._is_apart(other, op, site) for other, op in others)

    def _writes(self, counter: Access) -> tuple[list[_Write], list[_Write]]:
        """The additions to a counter's buffer, and whatever else may change it."""
        additions: list[_Write] = []
        others: list[_Write] = []
        for site in self._program.sites:
            op = site.stmt
            if isinstance(op, Store | Atomic) and self._program.kernel.may_overlap(op.access.buffer, counter.buffer):
                is_alike = (op.access.buffer, op.access.dtype) == (counter.buffer, counter.dtype)
                if isinstance(op, Atomic) and op.op == "add" and is_alike:
                    additions.append((site, op))
                elif role_of(op) != "load":
                    others.append((site, op))
        return additions, others

    def _is_apart(self, other: Site, write: Store | Atomic, site: Site) -> bool:
        """Whether a write comes before all runs of `site`, or after them, or else is reported as a race."""
        is_checked = isinstance(write, Store) or (role_of(write) == "store" and self._is_in_scratch(site))
        return is_checked and not other.shared_loops(site)

    def _is_in_scratch(self, site: Site) -> bool:
        return self._program.kernel.buffers[_access(site).buffer].space is Space.SCRATCH

    def _most_added(self, site: Site, op: Store | Atomic) -> float:
        bounds, top = self._facts.bounds, largest_count(op.value, self._facts)
        counts = [math.inf if top is None else top, math.prod(op.access.shape)]
        counts += [] if self._is_in_scratch(site) else [bounds(size)[1] for size in self._program.kernel.blocks]
        for loop in (frame.owner.stmt for frame in site.loops):
            if not isinstance(loop, For):
                return math.inf
            counts.append((bounds(loop.stop)[1] - bounds(loop.start)[0]) / max(bounds(loop.step)[0], 1) + 1)
        return 0 if top == 0 else math.prod(max(count, 1) for count in counts)

    def describe(self, new: Ticket) -> None:
        access, axes = _access(new.site), len(GRID_AXES) if self._is_in_scratch(new.site) else 0
        resets = sum(other.position < new.site.position for other, _ in self._writes(access)[1])
        met = self._met.setdefault((access.buffer, resets), [])
        for old in met:
            cell = smt.equal(old.offset, new.offset), *map(smt.equal, old.when[:axes], new.when[:axes])
            options = [f"(<= (+ {a.start} {a.length}) {b.start})" for a, b in ((old, new), (new, old))]
            if old.site is new.site:
                options.append(smt.all_of(*map(smt.equal, old.coords + old.when, new.coords + new.when)))
            self._formula.require(smt.implies(smt.all_of(old.is_drawn, new.is_drawn, *cell), smt.any_of(*options)))
        met.append(new)


def _access(site: Site) -> Access:
    assert isinstance(site.stmt, Atomic)
    return site.stmt.access
