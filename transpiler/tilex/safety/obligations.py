"""The obligations that concern one statement or the launch: claims, barriers, capacity and precision."""

import math
from collections.abc import Iterator
from functools import partial
from typing import cast

from tilex.ir import build, walk
from tilex.ir.devices import Device
from tilex.ir.kernel import SIMD_WIDTH, Buffer, Kernel, Model, Space
from tilex.ir.ops import Barrier, Claim, Expr, For
from tilex.safety import smt
from tilex.safety.encoding import Encoder
from tilex.safety.prover import FIRST, Prover, Suspect, block_of
from tilex.safety.sites import Site
from tilex.safety.smt import Term
from tilex.safety.verdict import Finding, Kind


def check_claims(prover: Prover, severity: str = "error") -> Iterator[Suspect]:
    for site in prover.program.sites:
        claim = site.stmt
        if not isinstance(claim, Claim) or claim.severity != severity:
            continue
        if doubt := prover.doubt(site.frames, claim.condition):
            yield Suspect(cast(Kind, claim.kind), site, claim.message, doubt)


def check_steps(prover: Prover) -> Iterator[Suspect]:
    for site in prover.program.sites:
        if not isinstance(loop := site.stmt, For):
            continue
        if doubt := prover.doubt(site.frames, build.ge(loop.step, 1), build.lt(loop.start, loop.stop)):
            yield Suspect("bounds", site, "the loop's step is not positive", doubt)


def waits_for_returned(device: Device) -> bool:
    return device.family != "apple"


def check_barriers(prover: Prover, device: Device) -> Iterator[Suspect]:
    for site in prover.program.sites:
        barrier = site.stmt
        if not isinstance(barrier, Barrier) or not barrier.mask.shape:
            continue
        excused = barrier.mask if waits_for_returned(device) else build.or_(barrier.mask, barrier.gone)
        if prover.plainly_holds(site.frames, prover.facts.pointwise(excused)):
            continue
        if doubt := prover.ask(partial(_divergence, site, barrier, excused)):
            fault = "only some threads reach the barrier"
            yield Suspect("divergence", site, fault, doubt)


def _divergence(site: Site, barrier: Barrier, excused: Expr, encoder: Encoder) -> dict[str, list[Term]]:
    arriving, missing = encoder.element(excused.shape), encoder.element(excused.shape)
    require = encoder.formula.require
    require(encoder.reached(site.frames, FIRST))
    require(encoder.term(barrier.mask, arriving, FIRST))
    require(smt.negated(encoder.term(excused, missing, FIRST)))
    if barrier.scope == "simd":
        require(smt.equal(f"(div {arriving[0]} {SIMD_WIDTH})", f"(div {missing[0]} {SIMD_WIDTH})"))
    return {"block": block_of(encoder, FIRST), "threads": [arriving[0], missing[0]]}


def scratch_buffers(kernel: Kernel) -> list[Buffer]:
    """What a block holds on the chip: the scratch that it uses, and any that the host sizes."""
    used = [buffer for buffer in walk.used_buffers(kernel, Space.SCRATCH) if not buffer.private]
    sized = (b for b in kernel.params if isinstance(b, Buffer) and b.space is Space.SCRATCH and b.shape)
    return [*used, *(buffer for buffer in sized if buffer not in used)]


def scratch_bytes(kernel: Kernel) -> Expr:
    return build.total(build.mul(buffer.span, buffer.dtype.size) for buffer in scratch_buffers(kernel))


def check_threads(kernel: Kernel, device: Device) -> Iterator[Finding]:
    count = math.prod(kernel.threads)
    if kernel.model is Model.THREADS and 0 < device.max_threads < count:
        message = f"a block has {count:,} threads, but {device.name} allows {device.max_threads:,}"
        witness = {"threads": count, "limit": device.max_threads}
        yield Finding("capacity", "error", kernel.loc, message, "launch fewer threads in a block", witness)
