"""Turns suspects into findings: errors where a witness is confirmed, and unknowns elsewhere."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilex.ir import build, walk, work
from tilex.ir.devices import Device
from tilex.ir.kernel import Kernel, Model, Space
from tilex.ir.ops import Atomic, Load, Stmt, Store, Undef
from tilex.safety.guesses import Guesses
from tilex.safety.prover import Prover, Scenario, Suspect
from tilex.safety.replay import replay, thresholds
from tilex.safety.verdict import Finding, Kind
from tilex.safety.watcher import Fault

_REMEDIES: dict[Kind, str] = {
    "bounds": "mask the access, or state under requires or values what keeps it in range",
    "race": "put a barrier that fences this memory between the two accesses",
    "divergence": "move the barrier to where every thread passes, and mask the work around it",
    "uninit": "give masked loads a fill, write memory before it is read, and keep divisors from zero",
    "overflow": "compute the index in 64 bits",
    "sync": "pass the tensor through a queue, or pair a SetFlag with a WaitFlag on every path",
    "capacity": "make the buffers smaller, or bound their sizes under requires",
    "align": "state the divisibility under requires, if the caller keeps it",
}
_APART = "give each its own elements, or use an atomic"
_UNPROVED = "state more of the launch (requires, values, unique), or pass --allow-unproved"
#: Sizes at which to look for a fault when no model of the solver's shows one.
_SEARCH_SCALES = (1, 3, 33, 70, 257, 1030)
_MAX_SEARCHES = 18
_FLOAT_RETRIES = 9
#: The work that finding and replaying one witness may take.
_WITNESS_WORK = 16_000_000


def judge(prover: Prover, device: Device, suspects: Sequence[Suspect]) -> list[Finding]:
    guesses = Guesses(prover.kernel)
    errors: dict[object, Finding] = {}
    unknowns: dict[object, Finding] = {}

    def record(fault: Fault, scenario: Scenario) -> None:
        finding = _finding(prover, fault, scenario)
        if guess := guesses.behind(fault):
            message = f"{finding.message}, if the guess {guess} is right"
            finding = replace(finding, severity="unknown", message=message, remedy="state it in the launch file")
        elif fault.kind == "race" and "blocks" in fault.details and (swaps := walk.swaps(prover.kernel.body)):
            message = f"{finding.message}, unless the lock in {swaps[0].access.buffer} does"
            finding = replace(finding, severity="unknown", message=message, remedy="use an atomic in place of the lock")
        (errors if finding.severity == "error" else unknowns).setdefault((finding.kind, finding.loc), finding)

    for suspect in suspects:
        if (suspect.kind, suspect.site.stmt.loc) in errors:
            continue
        with work.allowance(_WITNESS_WORK // (1 if suspect is suspects[0] else 8 if errors else 4)):
            for fault in _confirmed(prover, device, suspect):
                assert suspect.doubt.scenario
                record(fault, suspect.doubt.scenario)
    if suspects and not errors and not unknowns:
        with work.allowance(_WITNESS_WORK // 2):
            for fault, scenario in search(prover, device):
                record(fault, scenario)
    if not errors and not unknowns:
        for suspect in suspects:
            message = f"could not rule out that {suspect.fault}"
            finding = Finding(suspect.kind, "unknown", suspect.site.stmt.loc, message, _UNPROVED, other=suspect.other)
            unknowns.setdefault((finding.kind, finding.loc), finding)
    return list((errors or unknowns).values())


def search(prover: Prover, device: Device) -> Iterator[tuple[Fault, Scenario]]:
    """The faults of the first small launch that has any."""
    examples = prover.launches.examples(_SEARCH_SCALES, tries=3)
    for seed, sizes in zip(range(_MAX_SEARCHES), examples, strict=False):
        if faults := replay(prover.kernel, device, Scenario(sizes), seed):
            yield from ((fault, Scenario(sizes)) for fault in faults)
            return


def _confirmed(prover: Prover, device: Device, suspect: Suspect) -> list[Fault]:
    doubt, stmt = suspect.doubt, suspect.site.stmt
    scenario = doubt.scenario
    if scenario is None or not prover.launches.admits(scenario.sizes):
        return []
    faults = replay(prover.kernel, device, scenario)
    if faults == [] and (around := thresholds(prover.kernel)):
        retries = (replay(prover.kernel, device, scenario, seed, around) for seed in range(_FLOAT_RETRIES))
        if faults := next(filter(None, retries), []):
            shown = {"floats that are NaN, or at and around": around}
            faults = [replace(fault, details=fault.details | shown) for fault in faults]
    if faults is None and doubt.encoder.exact:
        faults = [_evaluated(prover.kernel, suspect, scenario)]
    return [
        replace(fault, kind="overflow", message=f"{fault.message}, because an index wraps around")
        if fault.kind in ("bounds", "race") and fault.stmt is stmt and doubt.needs_wrap
        else fault
        for fault in faults or ()
    ]


def _evaluated(kernel: Kernel, suspect: Suspect, scenario: Scenario) -> Fault:
    """The fault as the solver computed it, for a scenario too large to run and a formula that left nothing out."""
    blocks = [list(block[: len(kernel.blocks)]) for block in scenario.blocks]
    details: dict[str, Any] = {"blocks": blocks} if len(blocks) > 1 else {"block": blocks[0]}
    details |= {key: values[0] if key == "index" else values for key, values in scenario.details.items() if values}
    if kernel.model is Model.THREADS and "element" in details:
        details["thread"] = details.pop("element")[0]
    return Fault(suspect.kind, suspect.site.stmt, suspect.fault, details)


def shown_sizes(kernel: Kernel, scenario: Scenario) -> dict[str, Any]:
    """The sizes and integer inputs of a witness."""
    shown: dict[str, Any] = {key: value for key, value in scenario.sizes.items() if not isinstance(value, float)}
    for name, elements in scenario.inputs.items():
        if kernel.buffers[name].space is Space.GLOBAL:
            shown |= {f"{name}[{offset}]": value for offset, value in sorted(elements.items())[:4] if offset >= 0}
    return shown


def _finding(prover: Prover, fault: Fault, scenario: Scenario) -> Finding:
    witness = shown_sizes(prover.kernel, scenario)
    witness |= {f"at {key}" if key in witness else key: value for key, value in fault.details.items()}
    message, remedy, other = fault.message, _REMEDIES.get(fault.kind, ""), fault.other
    if fault.kind == "race" and ("blocks" in fault.details or other is fault.stmt):
        strided = isinstance(other, walk.MemoryOp) and prover.kernel.buffers[other.access.buffer].strides
        remedy = _APART + ("; state under requires that the strides do not overlap" if strided else "")
    if fault.kind == "uninit" and (other := _source_of_holes(prover, fault.stmt)) and other.loc:
        message += f"; it may come from the load from {other.access.buffer} on line {other.loc.line}"
    stmts = (fault.stmt, other) if other else (fault.stmt,)
    return Finding(fault.kind, "error", fault.stmt.loc, message, remedy, witness, other.loc if other else None, stmts)


def _source_of_holes(prover: Prover, stmt: Stmt) -> Load | None:
    """The nearest load that `stmt` depends on and that can give undefined values."""
    pending, seen = [stmt], {id(stmt)}
    for user in pending:
        for leaf in walk.leaves(*(walk.inputs(user)[::-1] if isinstance(user, Store | Atomic) else walk.inputs(user))):
            if (site := prover.program.definitions.get(leaf)) and id(source := site.stmt) not in seen:
                seen.add(id(source))
                pending.append(source)
    loads = [source for source in pending[1:] if isinstance(source, Load)]
    scratch = [load for load in loads if prover.kernel.buffers[load.access.buffer].space is Space.SCRATCH]
    unfilled = [
        load
        for load in loads
        if load.access.mask != build.TRUE and any(isinstance(leaf, Undef) for leaf in walk.leaves(load.fill))
    ]
    return next(iter([*scratch, *unfilled]), None)
