"""Caps on sizes, which are all that a `safe` verdict assumes. Under them, machine integers do not wrap."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tilex.ir import build, clauses, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Expr, For
from tilex.ir.poly import Poly, order
from tilex.ir.types import INDEX
from tilex.safety.extremes import SIZE_CAP, largest

#: A cap is not worth assuming if it has a size multiplied by more than this: such arithmetic is meant to wrap.
_LARGEST_CAPPED_FACTOR = 1 << 16


@dataclass(frozen=True)
class Unproved:
    """A polynomial that ought to be at most `limit`."""

    value: Poly
    limit: int
    #: Whether it is worth a cap of its own.
    is_needed: bool = True


def capped(kernel: Kernel, caps: list[Expr]) -> Kernel:
    """With those of `caps` that a launch file can hold, that say something new and that the clauses do not rule out."""
    facts = Facts(replace(kernel, body=()))
    for cap in caps:
        if clauses.can_be_written(cap) and build.constant_of(facts.simplify(cap)) is None:
            kernel, facts = replace(kernel, caps=(*kernel.caps, cap)), facts.assuming(cap)
    return kernel


def size_caps(kernel: Kernel) -> list[Expr]:
    sizes = [size for buffer in walk.used_buffers(kernel) for size in buffer.shape or ()]
    sizes += [*(kernel.grid or ()), *(stmt.stop for stmt in walk.statements(kernel.body) if isinstance(stmt, For))]
    return [build.le(size, SIZE_CAP) for size in walk.symbols(sizes) if size.dtype is INDEX]


def span_caps(kernel: Kernel, facts: Facts) -> list[Expr]:
    spans = [buffer.span for buffer in walk.used_buffers(kernel, Space.GLOBAL) if buffer.shape]
    polys = sorted(map(facts.poly, spans), key=lambda poly: -max(map(len, poly.terms), default=0))
    return [build.le(facts.expr(poly), SIZE_CAP) for poly in polys]


def caps_wanted(unproved: Iterable[Unproved], facts: Facts) -> list[Expr]:
    """For each value that may not fit, the cap on sizes under which it would."""
    caps: dict[Poly, int] = {}
    for item in unproved:
        most = largest(item.value, facts.ranges) if item.is_needed else None
        if (
            most is not None
            and most.constant is None
            and max(map(abs, (most - most.offset).terms.values())) <= _LARGEST_CAPPED_FACTOR
        ):
            sizes = most - most.offset
            caps[sizes] = min(caps.get(sizes, item.limit), item.limit - most.offset)
    ordered = sorted(caps, key=lambda poly: sorted(([order(atom) for atom in m], c) for m, c in poly.terms.items()))
    ordered = [sizes for sizes in ordered if caps[sizes] >= SIZE_CAP // 2]
    for sizes in ordered.copy():  # unrolled copies of an access ask for a cap each, and the last serves all
        rooms = (other - sizes + caps[sizes] - caps[other] for other in ordered if other is not sizes)
        if any(facts.ranges.bounds(room)[0] >= 0 for room in rooms):
            ordered.remove(sizes)
    return [build.le(facts.expr(sizes), caps[sizes]) for sizes in ordered]
