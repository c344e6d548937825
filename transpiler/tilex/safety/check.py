"""The checker's entry point."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from tilex.ir import build, walk, work
from tilex.ir.devices import Device
from tilex.ir.errors import InputError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel, Model, Space
from tilex.ir.ops import Expr
from tilex.ir.validate import validate
from tilex.safety.bounds import check_bounds
from tilex.safety.capacity import check_tiles
from tilex.safety.definedness import check_definedness
from tilex.safety.exact import make_exact
from tilex.safety.extremes import SIZE_CAP
from tilex.safety.findings import judge, shown_sizes
from tilex.safety.infer import infer
from tilex.safety.obligations import (
    check_barriers,
    check_claims,
    check_steps,
    check_threads,
    scratch_buffers,
    scratch_bytes,
)
from tilex.safety.paths import paths
from tilex.safety.precision import check_precision
from tilex.safety.prover import Prover, Suspect
from tilex.safety.races import check_overwrites, check_races
from tilex.safety.replay import size_of
from tilex.safety.sites import GRID_AXES
from tilex.safety.touches import all_touches
from tilex.safety.verdict import Finding, Report, Verdict

#: Checking stops after this many obligations have failed.
_MAX_SUSPECTS = 6
_HASTE = 10
#: The work that a check may take in all, and that it may give to further faults once one obligation has failed.
MAX_WORK, _FURTHER_WORK = 300_000_000, 5_000_000


def check(kernel: Kernel, device: Device) -> Report:
    """Prove `kernel` safe on `device` for every launch that it admits, or find a fault."""
    validate(kernel)
    with work.allowance(MAX_WORK):
        return _check_filled(kernel, device)
    message = f"the check stopped at its limit of {MAX_WORK:,} steps"
    remedy = "unroll less, give sizes as constants, or split the kernel"
    finding = Finding("unsupported", "unknown", kernel.loc, message, remedy)
    return Report(kernel, device, Verdict.UNKNOWN, (finding,), is_finished=False)


def _check_filled(kernel: Kernel, device: Device) -> Report:
    filled = infer(kernel)
    shapes = [buffer.shape for space in Space for buffer in walk.used_buffers(kernel, space)]
    # With the whole launch declared, only facts about loaded indices were guessed, and the proof may need none.
    is_declared = filled is not kernel and kernel.grid is not None and None not in shapes
    if is_declared and (report := _check(kernel, device)).checked():
        return report
    return _check(filled, device)


def _check(kernel: Kernel, device: Device) -> Report:
    prover = _exact_prover(kernel)
    suspects = _suspects(prover, device)
    if any(suspect.kind == "overflow" or suspect.doubt.needs_wrap for suspect in suspects):
        spans = [buffer.span for buffer in walk.used_buffers(kernel) if not buffer.absent]
        capped = _capped_prover(kernel, spans)
        if capped.kernel.caps != prover.kernel.caps and _has_a_launch(capped):
            prover, suspects = capped, _suspects(capped, device)
    if any(suspect.doubt.encoder.loops and suspect.doubt.encoder.may_wrap for suspect in suspects):
        prover, suspects = _with_room_for_sums(prover, device) or (prover, suspects)
    findings = [
        *check_threads(prover.kernel, device),
        *_check_scratch(prover, device),
        *(check_tiles(prover.kernel, device) if kernel.model is Model.PROGRAM else ()),
        *judge(prover, device, suspects),
    ]
    findings += [*_warnings(prover), *check_precision(prover)]
    return Report(prover.kernel, device, _verdict(prover.kernel, findings), tuple(findings))


def _with_room_for_sums(prover: Prover, device: Device) -> tuple[Prover, list[Suspect]] | None:
    """A proof under caps half as large, where two running indices may be added, as for the middle of a range."""
    sizes = [size for cap in prover.kernel.caps for size in walk.symbols([cap])]
    with work.allowance(_FURTHER_WORK):
        halved = _capped_prover(prover.kernel, [build.mul(size, 2) for size in sizes])
        if halved.kernel.caps != prover.kernel.caps and _has_a_launch(halved):
            return None if _suspects(halved, device, most=1) else (halved, [])
    return None


def _verdict(kernel: Kernel, findings: list[Finding]) -> Verdict:
    severities = {finding.severity for finding in findings}
    if severities & {"error", "unknown"}:
        return Verdict.UNSAFE if "error" in severities else Verdict.UNKNOWN
    return Verdict.CONDITIONAL if kernel.assumes or kernel.inferred else Verdict.SAFE


def _suspects(prover: Prover, device: Device, most: int = _MAX_SUSPECTS) -> list[Suspect]:
    if prover.kernel.model is Model.PIPES:
        from tilex.safety.pipes.rules import check_pipes

        return check_pipes(prover, device, lambda sequential: _suspects(sequential, device, most))
    if sides := [prover.narrowed(path) for path in paths(prover.kernel)]:
        return [suspect for side in sides if _has_a_launch(side) for suspect in _suspects(side, device, most)]
    touches = all_touches(prover)
    found = chain(
        check_steps(prover),
        check_claims(prover),
        check_bounds(prover, touches),
        check_barriers(prover, device),
        check_races(prover, touches),
        check_definedness(prover, touches),
    )
    suspects = list(islice(found, 1))
    # The kernel is past being proved, so the other obligations are only searched for faults that are easy to find.
    prover.steps //= _HASTE if suspects else 1
    with work.allowance(_FURTHER_WORK):
        for suspect in islice(found, most - 1):
            suspects.append(suspect)
    return suspects


def _capped_prover(kernel: Kernel, sizes: list[Expr]) -> Prover:
    """A prover for the kernel with exact indices, where `sizes` and any product in the grid are capped too."""
    facts = Facts(replace(kernel, body=()))
    products = [size for size in kernel.blocks if any(len(monomial) > 1 for monomial in facts.poly(size).terms)]
    wanted = (build.le(size, SIZE_CAP) for size in (*products, *sizes))
    caps = [cap for cap in dict.fromkeys(wanted) if build.constant_of(facts.simplify(cap)) is None]
    return Prover(make_exact(replace(kernel, caps=(*kernel.caps, *caps))))


def _exact_prover(kernel: Kernel) -> Prover:
    """A prover whose caps leave some launch: if none were left, anything could be proved."""
    prover = _capped_prover(kernel, [])
    if _has_a_launch(prover):
        return prover
    bare = Prover(replace(kernel, body=(), caps=()))
    if not _has_a_launch(bare):
        remedy = "every extent and the grid must be at least 1, and each argument must fit its type"
        raise InputError("the clauses contradict each other: no launch satisfies them", kernel.loc, remedy)
    # The clauses force some size past its cap. Left as the source wrote it, the arithmetic shows whether that matters.
    sizes = (*kernel.blocks, build.ONE, build.ONE)
    grid = walk.Rewriter(replacements={build.grid_size(axis): sizes[axis] for axis in GRID_AXES})
    return Prover(replace(kernel, body=walk.map_expressions(kernel.body, grid), caps=()))


def _has_a_launch(prover: Prover) -> bool:
    example = next(prover.launches.examples((1, 2, 64), tries=2), None)
    return example is not None or prover.ask(lambda encoder: {}) is not None


def _check_scratch(prover: Prover, device: Device) -> Iterator[Finding]:
    kernel, limit = prover.kernel, device.scratch_bytes
    needed = scratch_bytes(kernel)
    # An Ascend kernel has several memories, and claims that each is large enough.
    if kernel.model is Model.PIPES or not (doubt := prover.doubt((), build.le(needed, limit))):
        return
    buffers, scenario = scratch_buffers(kernel), doubt.scenario
    sizes = scenario.sizes if scenario else {}
    largest = max(buffers, key=lambda buffer: size_of(buffer.span, sizes) * buffer.dtype.size)
    finding = Finding("capacity", "unknown", largest.loc or kernel.loc, f"on-chip memory may pass {limit:,} bytes")
    if scenario and (total := size_of(needed, sizes)) > limit:
        parts = ", ".join(f"{b.name} {size_of(b.span, sizes) * b.dtype.size:,}" for b in buffers)
        message = f"a block needs {total:,} bytes of on-chip memory ({parts}), but {device.name} has {limit:,}"
        witness = {**shown_sizes(kernel, scenario), "bytes": total, "limit": limit}
        finding = replace(finding, severity="error", message=message, witness=witness)
    yield replace(finding, remedy=f"make {largest.name} smaller, or bound its size under requires")


def _warnings(prover: Prover) -> Iterator[Finding]:
    """One for each message among the claims that only warn."""
    found: dict[str, Finding] = {}
    for suspect in islice(check_claims(prover, "warning"), _MAX_SUSPECTS):
        found.setdefault(suspect.fault, Finding(suspect.kind, "warning", suspect.site.stmt.loc, suspect.fault))
    yield from found.values()
    for suspect in check_overwrites(prover, all_touches(prover)) if prover.kernel.model is Model.PROGRAM else ():
        line = f" on line {suspect.other.line}" if suspect.other else ""
        message = f"on a GPU this store may overtake the access{line}, which has another index tile"
        remedy = "put tl.debug_barrier() between them; outputs keep the order written"
        yield Finding("race", "warning", suspect.site.stmt.loc, message, remedy, other=suspect.other)
