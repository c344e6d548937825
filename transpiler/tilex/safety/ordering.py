"""Which barriers stand between two accesses of one block."""

import math
from collections.abc import Iterator

from tilex.ir import build, work
from tilex.ir.elements import at, iotas
from tilex.ir.kernel import SIMD_WIDTH, Model, Space
from tilex.ir.ops import Barrier, For
from tilex.safety import smt
from tilex.safety.encoding import Encoder, Instance
from tilex.safety.prover import FIRST, Prover
from tilex.safety.sites import Frame, Site
from tilex.safety.smt import Term
from tilex.safety.touches import Touch


def fences(barrier: Barrier, space: Space) -> bool:
    return barrier.fences_scratch if space is Space.SCRATCH else barrier.fences_global


def earlier(encoder: Encoder, first: Site, one: Instance, second: Site, other: Instance) -> Term:
    """Whether one run of a statement comes before a run of another, in lock step."""
    result = "true" if first.position < second.position else "false"
    for loop in reversed(first.shared_loops(second)):
        a, b = encoder.position(one, loop.axis), encoder.position(other, loop.axis)
        result = result if a == b else smt.any_of(f"(< {a} {b})", smt.all_of(smt.equal(a, b), result))
    return result


class Ordering:
    """Takes it that no barrier diverges, which is checked on its own: if one thread arrives, all that remain do."""

    def __init__(self, prover: Prover) -> None:
        self._prover = prover
        self._barriers = [(site, site.stmt) for site in prover.program.sites if isinstance(site.stmt, Barrier)]
        self._one_group = prover.kernel.model is Model.THREADS and math.prod(prover.kernel.threads) <= SIMD_WIDTH
        self._full: dict[Site, bool] = {}
        self._entered: dict[Frame, bool] = {}

    def barriers_before(self, site: Site) -> int:
        return sum(barrier.position < site.position for barrier, _ in self._barriers)

    def _fencing(self, first: Touch) -> list[tuple[Site, Barrier]]:
        return [
            (s, barrier) for s, barrier in self._barriers if not first.writes or fences(barrier, first.buffer.space)
        ]

    def _is_full(self, site: Site, barrier: Barrier) -> bool:
        """Whether every thread that has not returned waits here for all the others."""
        if site not in self._full:
            everyone = self._prover.facts.pointwise(build.or_(barrier.mask, barrier.gone))
            whole = barrier.scope == "block" or self._one_group
            self._full[site] = whole and self._prover.plainly_holds(site.frames, everyone)
        return self._full[site]

    def _always_entered(self, frame: Frame) -> bool:
        if frame not in self._entered:
            loop = frame.owner.stmt
            entry = build.lt(loop.start, loop.stop) if isinstance(loop, For) else frame.condition
            self._entered[frame] = (isinstance(loop, For) or not frame.is_loop) and self._prover.plainly_holds(
                frame.owner.frames, entry
            )
        return self._entered[frame]

    def _runs_with(self, barrier: Site, *accesses: Site) -> bool:
        return all(any(frame in s.frames for s in accesses) or self._always_entered(frame) for frame in barrier.frames)

    def open_ways(self, first: Touch, second: Touch) -> Iterator[Frame | None]:
        """How `second` may follow `first` with no sure barrier between: on a later trip of a loop, or (None) not."""
        a, b = first.site, second.site
        work.spend(10 + len(self._barriers))
        sure = [site for site, barrier in self._fencing(first) if self._is_full(site, barrier)]
        apart = any(x is not y and x.owner is y.owner for x, y in zip(a.frames, b.frames, strict=False))
        between = (site for site in sure if a.position < site.position < b.position)
        if a.position <= b.position and not apart and not any(self._runs_with(site, a, b) for site in between):
            yield None
        for loop in a.shared_loops(b):
            if not any(
                (site.position > a.position and self._runs_with(site, a))
                or (site.position < b.position and self._runs_with(site, b))
                for site in sure
                if loop in site.frames
            ):
                yield loop

    def separated(
        self, encoder: Encoder, first: Touch, second: Touch, threads: tuple[Term, Term], other: Instance
    ) -> Term:
        """Holds only if a barrier orders the `FIRST` run of one access before the `other` run of the second."""
        a, b = first.site, second.site
        same_group = smt.equal(*(f"(div {thread} {SIMD_WIDTH})" for thread in threads))
        options = []
        for site, barrier in self._fencing(first):
            if not (a.position < site.position or site.shared_loops(a)):
                continue
            if not (site.position < b.position or site.shared_loops(b)):
                continue
            arrives = at(barrier.mask, iotas(barrier.mask.shape))
            for run in (*_runs_near(encoder, site, a, FIRST, "+"), *_runs_near(encoder, site, b, other, "-")):
                options.append(
                    smt.all_of(
                        earlier(encoder, a, FIRST, site, run),
                        earlier(encoder, site, run, b, other),
                        encoder.reached(site.frames, run),
                        encoder.term(arrives, threads[1:], run),
                        same_group if barrier.scope == "simd" else "true",
                    )
                )
        return smt.any_of(*options)


def _runs_near(encoder: Encoder, barrier: Site, access: Site, instance: Instance, sign: str) -> Iterator[Instance]:
    """A barrier's runs on the same trips as an access, or one trip away in a loop around both."""
    shared = barrier.shared_loops(access)
    yield instance.moved({loop.axis: "0" for loop in barrier.loops[len(shared) :]})
    for depth, loop in enumerate(shared):
        inner = {deeper.axis: "0" for deeper in barrier.loops[depth + 1 :]}
        yield instance.moved({**inner, loop.axis: f"({sign} {encoder.position(instance, loop.axis)} 1)"})
