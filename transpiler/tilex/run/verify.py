"""Running a source, its IR and its outputs on the same inputs, and comparing what they leave."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tilex.ir.errors import RunError, TilexError, ToolchainError, UnsupportedError
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.ops import Number
from tilex.lower.interface import launch_of
from tilex.run import routes, tile
from tilex.run.cases import ELEMENTS, WORK, Case, case_values, choose_cases
from tilex.run.compare import Agreement, Expectation, Tolerance
from tilex.run.inputs import Inputs
from tilex.run.job import Outcome

Runner = Callable[[Mapping[str, Any]], Outcome]
_SOURCE = "source"
#: How many times its own length a source may read past a buffer, where that was repaired.
_ROOM = 64
_ASSUMED_CONSTANT = re.compile(r"(\w+) = (-?\d+(?:\.\d+)?|True|False|(bool|b?f\d+|[iu]\d+))")


@dataclass(frozen=True)
class Output:
    """An emitted file, and the launch file's table that goes with it."""

    label: str
    source: Source
    launch: Launch


@dataclass(frozen=True)
class Comparison:
    """One run of one form of the kernel, set against the source's."""

    label: str
    route: str
    sizes: dict[str, Number]
    inputs: str
    error: float
    rtol: float
    atol: float
    passed: bool
    problem: str = ""


@dataclass(frozen=True)
class Compilation:
    """What a vendor's compiler said of an output."""

    label: str
    route: str
    passed: bool
    messages: tuple[str, ...] = ()


@dataclass
class Verification:
    #: The route that the source ran on.
    reference: str = ""
    comparisons: list[Comparison] = field(default_factory=list)
    compilations: list[Compilation] = field(default_factory=list)
    #: Why an output was not run, by its label. Such an output is neither passed nor failed.
    skipped: dict[str, TilexError] = field(default_factory=dict)
    #: What went wrong with the source's own runs.
    problem: str = ""

    @property
    def passed(self) -> bool:
        checks = [item.passed for item in self.comparisons] + [item.passed for item in self.compilations]
        return not self.problem and all(checks)


@dataclass(frozen=True)
class Subject:
    """A kernel in all its forms. `written` is the checked kernel of `source`, and `launch` the user's table."""

    written: Kernel
    source: Source
    launch: Launch
    raised: Kernel | None = None
    outputs: Sequence[Output] = ()
    #: What the source calls the kernel, if not what `written` does.
    source_name: str = ""
    #: What all forms must agree with, the source too, if that is not the source.
    reference: Runner | None = None
    #: The buffers that the source reads past, to no effect; `written` has those loads masked.
    overreads: Sequence[str] = ()
    #: Whether `written` stands in for the source where that faults even with room after those buffers.
    may_stand_in: bool = True


@dataclass(frozen=True)
class Settings:
    gpu: bool = False
    rtol: float | None = None
    atol: float | None = None
    work: int = WORK
    compile_checks: bool = True


def source_launch(written: Kernel, given: Launch) -> Launch:
    """The user's table, with what the lifter and the checker inferred."""
    notes = filter(None, map(_ASSUMED_CONSTANT.fullmatch, written.inferred))
    assumed = {note[1]: note[3] or ast.literal_eval(note[2]) for note in notes}
    constants = assumed | given.constants
    launch = replace(launch_of(written), descriptors=given.descriptors, workspace=given.workspace, loc=given.loc)
    host_sized = {item.name: given.buffers[item.name] for item in written.locals if item.name in given.buffers}
    return replace(launch, constants=constants, buffers={**host_sized, **launch.buffers})


class Trial:
    """The runs that verify one kernel."""

    def __init__(self, subject: Subject, settings: Settings) -> None:
        self.subject, self.settings = subject, settings
        written, source = subject.written, subject.source
        #: The files that a route runs, each with its name for the kernel.
        self._files = dict[str, tuple[Output, str]]()
        if source.language != "tile":
            original = Output(_SOURCE, source, source_launch(written, subject.launch))
            self._files[_SOURCE] = original, subject.source_name or written.name
        self._files |= {output.label: (output, written.name) for output in subject.outputs}
        capable = {label for label, (file, _) in self._files.items() if routes.runs_on_gpu(file.source)}
        self._on_gpu = capable if settings.gpu else set()
        self._inputs = Inputs(written)
        self._tolerance = Tolerance(written, settings.rtol, settings.atol, settings.gpu)
        has_quick_reference = source.language != "tile" or subject.reference is not None
        self.cases = choose_cases(written, settings.work, gpu=bool(self._on_gpu) and has_quick_reference)

    def requests(self) -> list[routes.Request]:
        """The runs to come on routes that can share builds."""
        shared = [(file, name) for file, name in self._files.values() if routes.shares_builds(file.source)]
        samples = [self._inputs.raw(case.sizes) for case in self.cases if shared and not case.heavy]
        return [(file.source, name, file.launch, values) for file, name in shared for values in samples]

    def _runners(self) -> dict[str, Runner]:
        subject = self.subject
        forms = {_SOURCE if subject.source.language == "tile" else "lifted": subject.written}
        forms |= {"raised": subject.raised} if subject.raised else {}
        runners: dict[str, Runner] = {
            key: partial(tile.run_kernel, form, subject.source) for key, form in forms.items()
        }
        for label, (file, name) in self._files.items():
            if label in self._on_gpu:
                runners[label] = partial(routes.run, file.source, name, file.launch, gpu=True)
            elif label == _SOURCE and subject.overreads:
                runners[label] = _with_room(file, name, subject, runners["lifted"])
            else:
                runners[label] = routes.repeated(file.source, name, file.launch)
        return runners

    def run(self) -> Verification:
        """Raises if the reference cannot be run at all."""
        runners, result, wrote = self._runners(), Verification(), False
        reference = self.subject.reference or runners.pop(_SOURCE)
        for seed, case in enumerate(self.cases):
            try:
                result.reference, expected = expectation(self._inputs, self._tolerance, reference, case, seed)
            except RunError as error:
                sizes = ", ".join(f"{name} = {value}" for name, value in case.sizes.items())
                result.problem = f"the source fails at {sizes or 'its one size'}: {error.kind}: {error}"
                return result
            wrote |= bool(expected.written)
            for label, runner in list(runners.items()):
                if (label in self._on_gpu or not case.heavy) and not _compare(result, label, runner, case, expected):
                    del runners[label]
        if not wrote:
            result.problem = "the source wrote nothing in any run, so there was nothing to compare"
        if self.settings.compile_checks:
            values = self._inputs.raw(next(case for case in self.cases[::-1] if not case.heavy).sizes)
            for output in (output for output in self.subject.outputs if output.label not in self._on_gpu):
                result.compilations += _compilations(output, self.subject.written.name, values)
        return result


def _with_room(file: Output, name: str, subject: Subject, stand_in: Runner) -> Runner:
    """Runs the source with zeros after the buffers that it reads past."""
    launch, roomy = file.launch, subject.overreads
    flat = {key: f"{subject.written.buffers[key].dtype}[elements_with_room_{k}]" for k, key in enumerate(roomy)}
    strides = {key: terms for key, terms in launch.strides.items() if key not in roomy}
    run = routes.repeated(file.source, name, replace(launch, buffers=launch.buffers | flat, strides=strides))

    def padded(values: Mapping[str, Any]) -> Outcome:
        room = {key: min(_ROOM * values[key].size, ELEMENTS) + _ROOM**2 for key in roomy}
        try:
            outcome = run({**values, **{key: np.pad(values[key].ravel(), (0, room[key])) for key in roomy}})
        except RunError as error:
            if error.kind != "bounds" or not subject.may_stand_in:
                raise
            return stand_in(values)
        trimmed = {key: outcome.buffers[key][: values[key].size].reshape(values[key].shape) for key in roomy}
        return Outcome(outcome.buffers | trimmed, f"{outcome.route}, with room after {', '.join(roomy)}")

    return padded


def expectation(
    inputs: Inputs, tolerance: Tolerance, reference: Runner, case: Case, seed: int
) -> tuple[str, Expectation]:
    """Where the reference meets a NaN or overflows, as at the root of a negative, it gets milder inputs."""
    rerun = None if case.inputs == "ties" or case.heavy else lambda values: reference(values).buffers
    for positive in (False, True):
        values = case_values(inputs, case, seed, positive=positive)
        outcome = reference(values)
        expected = Expectation(tolerance, values, outcome.buffers, rerun)
        if expected.is_finite:
            break
    return outcome.route, expected


def prepare(trials: Sequence[Trial]) -> None:
    """Make the builds that these trials can share. They must have the same settings."""
    if trials:
        requests, settings = [request for trial in trials for request in trial.requests()], trials[0].settings
        routes.prepare(requests, gpu=settings.gpu, compile_checks=settings.compile_checks)


def verify(
    written: Kernel, source: Source, launch: Launch, raised: Kernel | None, outputs: Sequence[Output], **settings: Any
) -> Verification:
    trial = Trial(Subject(written, source, launch, raised, outputs), Settings(**settings))
    prepare([trial])
    return trial.run()


def _compare(result: Verification, label: str, runner: Runner, case: Case, expected: Expectation) -> bool:
    """Add one run to the result, and tell whether more runs are of any use."""
    route = next((item.route for item in result.comparisons if item.label == label), "")
    try:
        outcome = runner(expected.before)
        route, agreement, goes_on = outcome.route, expected.check(outcome.buffers), True
    except (ToolchainError, UnsupportedError) as error:
        result.skipped[label] = error
        return False
    except TilexError as error:
        kind = error.kind if isinstance(error, RunError) else "refused"
        line = f" (line {error.loc.line})" if error.loc and error.loc.line else ""
        agreement, goes_on = Agreement(float("inf"), problem=f"{kind}: {error.message}{line}"), False
    inputs = case.inputs + ", aliased" * case.aliased
    measured = agreement.error, agreement.rtol, agreement.atol, not agreement.problem, agreement.problem
    result.comparisons.append(Comparison(label, route, case.sizes, inputs, *measured))
    return goes_on


def _compilations(output: Output, name: str, values: Mapping[str, Any]) -> Iterator[Compilation]:
    try:
        for compiled in routes.compile_check(output.source, name, output.launch, values):
            yield Compilation(output.label, compiled.route, True, compiled.warnings)
    except ToolchainError:
        return
    except TilexError as error:
        yield Compilation(output.label, "the vendor's compiler", False, (str(error),))
