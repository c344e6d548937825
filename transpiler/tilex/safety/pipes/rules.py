"""The suspects of an Ascend kernel."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, product

from tilex.ir.devices import Device
from tilex.ir.kernel import Space
from tilex.safety.encoding import Encoder
from tilex.safety.pipes import overlap
from tilex.safety.pipes.cases import with_settled_strides
from tilex.safety.pipes.flow import Flow, Trouble
from tilex.safety.pipes.values import value_form
from tilex.safety.prover import FIRST, Doubt, Prover, Suspect, block_of
from tilex.safety.replay import replay
from tilex.safety.sites import Frame, Site
from tilex.safety.smt import Term
from tilex.safety.touches import Touch, all_touches

#: Witnesses are sought on the first trip of the loops around a trouble, and on these later ones.
_TRIPS = (1, 2, 4, 8)
#: And then on so many sides of branches.
_MOST_SIDES = 12


def check_pipes(prover: Prover, device: Device, sequential: Callable[[Prover], list[Suspect]]) -> list[Suspect]:
    """`sequential` checks the rest, on a kernel that has no pipes."""
    source, prover = prover.kernel, with_settled_strides(prover)
    touches = all_touches(prover)
    flow = Flow(prover, touches)
    if flow.troubles:
        for trouble in flow.troubles.values():
            for doubt in _launches(prover, trouble):
                if doubt.scenario and replay(source, device, doubt.scenario):
                    return [_suspect(trouble, doubt)]
        flow = Flow(prover, touches, thorough=True)
    if flow.troubles:
        return [_suspect(trouble, Doubt(prover, lambda _: {}, prover.steps)) for trouble in flow.troubles.values()]
    values = value_form(source, (prover, flow))
    if values is None:
        site = next(site for site, rows in flow.rows.items() if len(rows) > 1)
        fault = "a tensor holds undefined values: it could not be followed from one trip of the loop to the next"
        return [Suspect("uninit", site, fault, Doubt(prover, partial(_reached, site, None, 0), prover.steps))]
    return [*sequential(Prover(values)), *_shared_lines(prover, touches)]


def _suspect(trouble: Trouble, doubt: Doubt) -> Suspect:
    return Suspect("sync", trouble.site, trouble.fault, doubt, trouble.other.stmt.loc if trouble.other else None)


def _launches(prover: Prover, trouble: Trouble) -> Iterator[Doubt]:
    site = trouble.site
    yield from [trouble.doubt] if trouble.doubt else []
    loops = [loop.owner for loop in site.loops]
    loops = loops or [other for other in prover.program.sites if prover.program.inside[other] and not other.loops]
    for loop, trip in [(None, 0), *((loop, trip) for trip in _TRIPS for loop in loops[-2:])]:
        if doubt := prover.ask(partial(_reached, site, loop, trip)):
            yield doubt
    sides = (frame for frames in prover.program.inside.values() for frame in frames if not frame.is_loop)
    for side in islice(sides, _MOST_SIDES):
        if doubt := prover.ask(partial(_taken_early, side)):
            yield doubt


def _taken_early(side: Frame, encoder: Encoder) -> dict[str, list[Term]]:
    """One side of a branch is taken, and the loop around it has a further trip, on which what it left undone shows."""
    branch = side.owner
    encoder.formula.require(encoder.reached((*branch.frames, side), FIRST))
    for loop in branch.loops[-1:]:
        later = FIRST.moved({loop.axis: f"(+ {encoder.position(FIRST, loop.axis)} {_TRIPS[1]})"})
        encoder.formula.require(encoder.reached((*loop.owner.frames, loop), later))
    return {"block": block_of(encoder, FIRST)}


def _reached(site: Site, loop: Site | None, trip: int, encoder: Encoder) -> dict[str, list[Term]]:
    encoder.formula.require(encoder.reached(site.frames, FIRST))
    for frame in encoder.program.inside[loop][:1] if loop else ():
        encoder.formula.require(encoder.reached((*frame.owner.frames, frame), FIRST))
        if frame.is_loop:
            encoder.formula.require(f"(>= {encoder.position(FIRST, frame.axis)} {trip})")
    return {"block": block_of(encoder, FIRST)}


def _shared_lines(prover: Prover, touches: list[Touch]) -> Iterator[Suspect]:
    """No block writes to a cache line that another makes a scalar store to."""
    writes = [touch for touch in touches if touch.writes and touch.buffer.space is Space.GLOBAL]
    for first, second in product(writes, [touch for touch in writes if touch.access.pipe == "S"]):
        is_shared = prover.kernel.may_overlap(first.buffer.name, second.buffer.name)
        if is_shared and (doubt := overlap.lines_of_two_blocks(prover, first, second)):
            fault = f"blocks write to one cache line of {second.buffer.name}, one of them by a scalar store"
            yield Suspect("race", second.site, fault, doubt, first.stmt.loc)
            return
