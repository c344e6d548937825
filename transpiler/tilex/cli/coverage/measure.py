"""Taking one kernel as far as it goes."""

import hashlib
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import Any

from tilex.cli import pipeline, running
from tilex.cli.console import assignments
from tilex.cli.results import Result, as_tilex_error
from tilex.cli.sources import Options
from tilex.ir.errors import Loc, TilexError, ToolchainError
from tilex.ir.kernel import Kernel
from tilex.run.admitted import Admitted
from tilex.run.cases import ELEMENTS, Case, elements_of
from tilex.run.job import Outcome
from tilex.run.verify import Runner, Settings, Subject, Trial, Verification, prepare
from tilex.safety.infer import infer
from tilex.safety.verdict import Verdict

#: How far a report may go: verdicts alone, running the IR too, or everything.
STAGES = ("check", "lift", "convert")
_REQUIRED = "ascendc"
#: Tried in turn until enough agree. The cheapest to run come first.
_OTHERS = ("msl", "cuda", "triton", "mojo")
_NEEDED, _ROUND = 2, 32
DIFFERS, NO_TOOLCHAIN = "results differ", "a toolchain is missing"


@dataclass(frozen=True)
class Blocker:
    #: `lift`, `check`, `run` or a target; and what went wrong there, in words that many kernels can share.
    stage: str
    construct: str
    message: str
    loc: Loc | None = None


@dataclass(frozen=True)
class Row:
    verdict: str | None = None
    #: Whether the verdict is that of the kernel as `--repair` left it.
    repaired: bool = False
    lifted: bool = False
    converted: bool = False
    #: The targets whose outputs agree with the source.
    verified: tuple[str, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    #: The stage under way; empty once the row is whole.
    stage: str = "check"

    def blocked(self, *blockers: Blocker | None) -> "Row":
        return replace(self, blockers=(*self.blockers, *filter(None, blockers)))


def error_blocker(stage: str, error: TilexError) -> Blocker:
    construct = NO_TOOLCHAIN if isinstance(error, ToolchainError) else error.message.split("\n")[0]
    return Blocker(stage, construct, error.message, error.loc)


def _refusal(stage: str, result: Result) -> Blocker:
    if result.error:
        return error_blocker(stage, result.error)
    faults = [finding for finding in result.findings if finding.severity != "warning"]
    fault = min(faults, key=lambda finding: (finding.kind != "unsupported", finding.severity != "error"))
    assert result.verdict
    construct = fault.message if fault.kind == "unsupported" else f"{result.verdict.value} ({fault.kind})"
    return Blocker(stage, construct, fault.message, fault.loc)


def _disagreement(stage: str, verification: Verification, labels: Sequence[str]) -> Blocker | None:
    """Why the forms with these labels cannot be said to agree with the source."""
    for run in verification.comparisons:
        if run.label in labels and not run.passed:
            return Blocker(stage, DIFFERS, f"{run.label}, at {assignments(run.sizes)}: {run.problem}")
    for build in verification.compilations:
        if build.label in labels and not build.passed:
            return Blocker(stage, "the vendor's compiler rejects the output", " ".join(build.messages))
    for label in verification.skipped.keys() & labels:
        return error_blocker(stage, verification.skipped[label])
    if problem := verification.problem:
        return Blocker(stage, "the source wrote nothing" if "wrote nothing" in problem else "the source fails", problem)
    return None


class _SharingTrial(Trial):
    """Trials of one kernel have the same launches, so its source and its IR need run only once on each."""

    def __init__(self, subject: Subject, shared: dict[tuple[str, bytes], Outcome]) -> None:
        super().__init__(subject, Settings())
        self._shared = shared

    def _runners(self) -> dict[str, Runner]:
        def sharing(label: str, runner: Runner) -> Runner:
            def run(values: Mapping[str, Any]) -> Outcome:
                key = label, hashlib.sha256(pickle.dumps(dict(values))).digest()
                if key not in self._shared:
                    self._shared[key] = runner(values)
                return self._shared[key]

            return run

        return {label: sharing(label, runner) for label, runner in super()._runners().items()}


class _Runs:
    def __init__(self, unit: pipeline.Unit) -> None:
        self._unit = unit
        self._shared: dict[tuple[str, bytes], Outcome] = {}

    def _trial(self, subject: Subject) -> Trial:
        trial = _SharingTrial(subject, self._shared)
        prepare([trial])
        return trial

    def as_written(self, result: Result) -> Blocker | None:
        """Set the IR against the source. One that is not proved may fault, and is judged where it does not."""
        subject = replace(running.subject_of(self._unit, result, ()), source=self._unit.source, raised=None)
        subject = replace(subject, may_stand_in=False)
        trial = self._trial(subject)
        if result.checked and not result.repairs:
            return _disagreement("run", trial.run(), ["lifted"])
        faults = tuple(f"{finding.kind}:" for finding in result.findings if finding.severity == "error")
        is_racy = any(fault.startswith(("race", "sync", "uninit")) for fault in faults)
        blockers: list[Blocker | None] = []
        rounder = takewhile(lambda _: all(blockers), _round_on_one_axis(subject.written))
        for case in chain(list(trial.cases), rounder):
            trial.cases = [case]
            verification = trial.run()
            blockers.append(blocker := _disagreement("run", verification, ["lifted"]))
            is_foreseen = is_racy or any(run.problem.startswith(faults) for run in verification.comparisons)
            if blocker and blocker.construct == DIFFERS and not is_foreseen:
                return blocker
        self._shared.clear()
        if all(blockers):
            message = f"no launch runs alike in the source and the IR: {blockers[-1] and blockers[-1].message}"
            return Blocker("run", "the source's own fault shows at every size", message)
        return None

    def converted(self, lifted: Result, lowered: Result) -> Blocker | None:
        assert lowered.target
        verification = self._trial(running.subject_of(self._unit, lifted, [lowered])).run()
        return _disagreement(lowered.target, verification, ["lifted", "raised", lowered.target])


def _round_on_one_axis(kernel: Kernel) -> Iterator[Case]:
    """Small launches that may keep clear of a fault at a ragged edge."""
    admitted = Admitted(kernel)
    for axis in admitted.extents:
        sizes = admitted.near({other.key: _ROUND if other == axis else 1 for other in admitted.extents})
        if sizes and elements_of(kernel, sizes) <= ELEMENTS:
            yield Case(sizes)


def _attempt(stage: str, result: Result, step: Any, *arguments: Result) -> Blocker | None:
    try:
        blocker: Blocker | None = step(*arguments)
    except Exception as error:
        return error_blocker(stage, as_tilex_error(error, result.loc))
    return blocker


def _checked(unit: pipeline.Unit, name: str, options: Options) -> Result:
    """As written if that passes or cannot be mended, and else as repaired."""
    result = pipeline.check_kernel(unit, name, replace(options, repair=True, allow_unproved=False))
    if not result.repairs or (result.checked and any(repair.kind != "precision" for repair in result.repairs)):
        return result
    return pipeline.check_kernel(unit, name, replace(options, repair=False, allow_unproved=False))


def measure(unit: pipeline.Unit, name: str, options: Options, last_stage: str, asked: Sequence[str]) -> Iterator[Row]:
    """The row so far, before each stage and at the end. With `asked`, all those targets must agree."""
    result, runs = _checked(unit, name, options), _Runs(unit)
    row = Row(result.verdict and result.verdict.value, bool(result.repairs))
    is_judged = row.verdict not in (None, "unsupported")
    row = row.blocked(None if result.checked else _refusal("check" if result.kernel else "lift", result))
    if is_judged and result.kernel and last_stage != "check":
        yield replace(row, stage="run")
        blocker = _attempt("run", result, runs.as_written, result)
        row = replace(row.blocked(blocker), lifted=blocker is None)
    if row.lifted and result.checked and last_stage == "convert":
        yield replace(row, stage="raise")
        lifted, own = pipeline.with_kernel_raised(result), unit.source.language
        targets = asked or [target for target in (_REQUIRED, *_OTHERS) if target != own][: _NEEDED + 1]
        required = set(asked or {_REQUIRED} - {own})
        needed = len(asked) or _NEEDED
        for target, device in pipeline.target_devices(targets, options).items():
            if target in required or len(set(row.verified) - required) < needed - len(required):
                yield replace(row, stage=target)
                lowered = pipeline.lower_kernel(lifted, target, device, replace(options, allow_unproved=False))
                blocker = (
                    _attempt(target, result, runs.converted, lifted, lowered)
                    if lowered.emitted
                    else _refusal(target, lowered)
                )
                row = replace(row.blocked(blocker), verified=(*row.verified, *[target] * (blocker is None)))
        row = replace(row, converted=required <= set(row.verified) and len(row.verified) >= needed)
    yield replace(row, stage="")


def measure_unchecked(unit: pipeline.Unit, name: str, _: Options) -> Iterator[Row]:
    """Whether a kernel lifts whose check met a limit, and took its worker with it."""
    yield Row(stage="lift")
    result = Result(name, str(unit.source.path), kernel=infer(next(unit.lift(name))))
    yield Row(Verdict.UNKNOWN.value, stage="run")
    blocker = _attempt("run", result, _Runs(unit).as_written, result)
    yield Row(Verdict.UNKNOWN.value, lifted=blocker is None, stage="").blocked(blocker)
