"""Thread counts to try where the launch file gives none, read off the kernel itself."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from tilex.ir import build, walk
from tilex.ir.devices import APPLE7
from tilex.ir.errors import Loc, TilexError
from tilex.ir.kernel import SIMD_WIDTH, Kernel, Space
from tilex.ir.ops import Binary, BlockIndex, Broadcast, Cast, Const, Expr, For, Load
from tilex.ir.poly import Poly
from tilex.ir.types import INDEX
from tilex.lift.threads import simd
from tilex.lift.threads.builder import Builder

Threads = tuple[int, ...]
_DEFAULTS: dict[int, list[Threads]] = {
    1: [(256,), (128,), (32,), (1024,)],
    2: [(16, 16), (32, 8), (8, 8), (32, 1)],
    3: [(8, 8, 4), (32, 4, 2), (32, 1, 1)],
}
#: Its axes cannot be mistaken for a SIMD group's number.
_ODD_SHAPE = (SIMD_WIDTH, 3, 3)
_MAX_GUESSES = 4
_MAX_TERMS = 40
_LEAST_STRIP = 4


@dataclass(frozen=True)
class Hints:
    """`rank` is how many axes of threads the kernel tells apart; it `adapts` if it reads how many there are."""

    rank: int = 1
    adapts: bool = False
    required: Threads | None = None
    most: int | None = None


def readings(hints: Hints, lift: Callable[[Threads], Kernel]) -> Iterator[Kernel]:
    """The kernel at each guess, best first."""
    lift = cache(lift)
    if hints.required:
        yield lift(hints.required)
        return
    rank, adapts = hints.rank, hints.adapts
    most = hints.most or APPLE7.max_threads
    defaults = [threads for threads in _DEFAULTS[rank] if math.prod(threads) <= most]
    if not defaults or (rank == 1 and most < _DEFAULTS[1][0][0]):
        defaults.insert(0, (most,))
    wide = _ODD_SHAPE[:rank] if 1 in defaults[0] else defaults[0]
    if len(wide) > 1 and (told_apart := _rank_of(lift(wide))) < rank:
        yield from readings(replace(hints, rank=told_apart), lift)
        return
    guesses = [*_suggested(lift(defaults[0]), adapts, most), *defaults]
    if hints.most and not adapts and rank == 1:
        guesses.insert(0, (most,))
    for threads in list(dict.fromkeys(item for item in guesses if math.prod(item) <= most))[:_MAX_GUESSES]:
        try:
            kernel = lift(threads)
        except TilexError:  # the default lifted, so it is this count that the kernel cannot have
            continue
        yield kernel


def _rank_of(probe: Kernel) -> int:
    """How many axes of threads the lifted code tells apart: a position may be passed on whole, and then ignored."""
    b = Builder(probe.threads, probe.loc or Loc(""))
    nodes = set(walk.postorder(walk.all_inputs(probe.body)))
    used = (axis for axis, count in enumerate(probe.threads) if count == 1 or b.position(axis) in nodes)
    return 1 + max(used, default=0)


def _suggested(probe: Kernel, adapts: bool, most: int) -> list[Threads]:
    """Counts at which the threads just fill a block's or a loop's step, or a threadgroup array."""
    b = Builder(probe.threads, probe.loc or Loc(""))
    rank = len(probe.threads)
    # For each value that counts threads: its axis (None for all of them together), and the threads that one step is.
    counters: dict[Expr, tuple[int | None, int]] = {b.position(axis): (axis, 1) for axis in range(rank)}
    counters |= {b.thread: (0 if rank == 1 else None, 1), simd.group(b): (0 if rank == 1 else None, SIMD_WIDTH)}
    steps = {loop.counter: build.int_of(loop.step) for loop in walk.statements(probe.body) if isinstance(loop, For)}
    exact: dict[int | None, Counter[int]] = {axis: Counter() for axis in (*range(rank), None)}
    limits: dict[int | None, int] = {}
    #: Where the last of a store's unrolled copies started, in steps of a thread.
    starts: dict[tuple[object, ...], int] = {}
    expand = cache(lambda expr: _terms(expr, expand))
    for op in walk.memory_ops(probe.body):
        terms, buffer = expand(op.access.index[0]).terms, probe.buffers[op.access.buffer]
        for monomial, weight in terms.items():
            atom = next((atom for atom in monomial if atom in counters), None)
            if atom is None or weight <= 0:
                continue
            (axis, unit), factors = counters[atom], [other for other in monomial if other != atom]
            spans = [
                c * (steps.get(other[0]) or 1 if other else 1)  # type: ignore[call-overload]
                for term, c in terms.items()
                if len(other := [x for x in term if x not in factors]) == 1 == len(term) - len(factors)
                and (isinstance(other[0], BlockIndex) or other[0] in steps)
            ]
            if rank > 1 and not isinstance(op, Load):  # `y[(ty + k) * n + tx]` for k = 0, 8, 16 has 8 rows of threads
                start, key = terms.get(tuple(factors), 0), (op.loc, monomial)
                spans += [step] if (step := start - starts.get(key, start)) >= _LEAST_STRIP * weight else []
                starts[key] = start
            if counts := [span // weight * unit for span in spans if span > weight and span % weight == 0]:
                exact[axis][min(counts)] += 1
            if buffer.space is Space.SCRATCH and buffer.shape and not factors and not buffer.private:
                strides = [build.int_of(size) or 0 for size in (*buffer.element_strides, buffer.span)]
                if room := min((stride for stride in strides if stride > weight), default=0):
                    limits[axis] = min(limits.get(axis, most), _unpadded(room // weight) * unit)

    def best(axis: int | None, current: int) -> int:
        votes = [n for n, _ in exact[axis].most_common() if n <= most and (n != current or not adapts)]
        if votes and (not adapts or rank > 1 or votes[0] >= SIMD_WIDTH):
            return votes[0]
        if axis in limits:
            return min(limits[axis], current) if adapts else limits[axis]
        return current

    first = tuple(best(axis, count) for axis, count in enumerate(probe.threads))
    if rank > 1 and (total := best(None, 0)) and total % first[0] == 0 and not exact[1] and 1 not in limits:
        first = (first[0], total // first[0], *(1,) * (rank - 2))
    return [first, tuple(limits.get(axis, count) for axis, count in enumerate(first))]


def _unpadded(extent: int) -> int:
    """An extent without the few elements that are added to avoid bank conflicts."""
    return extent - extent % 8 or 1 << extent.bit_length() - 1


def _terms(expr: Expr, expand: Callable[[Expr], Poly]) -> Poly:
    """An index as a polynomial, as if nothing wrapped."""
    match expr:
        case Const(value) if expr.dtype.is_int:
            return Poly(int(value))
        case Cast(inner) | Broadcast(inner) if inner.dtype.is_int:
            return expand(inner)
        case Binary("add", left, right):
            return expand(left) + expand(right)
        case Binary("sub", left, right):
            return expand(left) - expand(right)
        case Binary("mul", left, right) if len(expand(left).terms) * len(expand(right).terms) <= _MAX_TERMS:
            return expand(left) * expand(right)
        case Binary("shl", left, Const(count)):
            return expand(left) * (1 << int(count))
        case Binary("div" | "shr" as op, left, Const(count)) if len(atoms := expand(left).atoms) == 1:
            return Poly.of(build.floordiv(atoms[0], count if op == "div" else 1 << int(count)))
    return Poly.of(build.cast(expr, INDEX))
