"""Running a source, its IR and its outputs on the same inputs, and comparing what they leave."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tilex.ir.errors import RunError, TilexError, ToolchainError, UnsupportedError
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.ops import Number
from tilex.lower.interface import launch_of
from tilex.run import routes, tile
from tilex.run.cases import WORK, Case, case_values, choose_cases
from tilex.run.compare import Agreement, Expectation, Tolerance
from tilex.run.inputs import Inputs
from tilex.run.job import Outcome

Runner = Callable[[Mapping[str, Any]], Outcome]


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


def source_launch(written: Kernel, given: Launch) -> Launch:
    """The user's table, with what the checker inferred."""
    return replace(launch_of(written), constants=given.constants, loc=given.loc)


def verify(
    written: Kernel,
    source: Source,
    launch: Launch,
    raised: Kernel | None,
    outputs: Sequence[Output],
    *,
    gpu: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    work: int = WORK,
    compile_checks: bool = True,
) -> Verification:
    """`written` is the checked kernel of `source`. Raises if the source itself cannot be run."""
    forms = {"lifted": written} | ({"raised": raised} if raised else {})
    runners: dict[str, Runner] = {label: partial(tile.run_kernel, form, source) for label, form in forms.items()}
    original = Output("source", source, source_launch(written, launch))
    if source.language == "tile":
        reference = runners.pop("lifted")
    else:
        reference = _runner(original, written.name, gpu)
    runners |= {output.label: _runner(output, written.name, gpu) for output in outputs}
    on_gpu = {output.label for output in outputs if gpu and "gpu" in routes.runs_on(output.source)}

    result, wrote = Verification(), False
    inputs, tolerance = Inputs(written), Tolerance(written, rtol, atol, gpu)
    cases = choose_cases(written, work, gpu=bool(on_gpu) and source.language != "tile")
    if shared := [file for file in (original, *outputs) if routes.shares_builds(file.source)]:
        samples = [inputs.raw(case.sizes) for case in cases if not case.heavy]
        routes.prepare([(f.source, written.name, f.launch, values) for f in shared for values in samples], gpu=gpu)
    for seed, case in enumerate(cases):
        try:
            result.reference, expected = _expected(reference, inputs, tolerance, case, seed)
        except RunError as error:
            sizes = ", ".join(f"{name} = {value}" for name, value in case.sizes.items())
            result.problem = f"the source fails at {sizes or 'its one size'}: {error.kind}: {error}"
            return result
        wrote |= bool(expected.written)
        for label, runner in list(runners.items()):
            if (label in on_gpu or not case.heavy) and not _compare(result, label, runner, case, expected):
                del runners[label]
    if not wrote:
        result.problem = "the source wrote nothing in any run, so there was nothing to compare"
    if compile_checks:
        values = case_values(inputs, next(case for case in cases[::-1] if not case.heavy))
        for output in outputs:
            if output.label not in on_gpu:
                result.compilations += _compilations(output, written.name, values)
    return result


def _runner(output: Output, name: str, gpu: bool) -> Runner:
    return partial(routes.run, output.source, name, output.launch, gpu=gpu and "gpu" in routes.runs_on(output.source))


def _expected(
    reference: Runner, inputs: Inputs, tolerance: Tolerance, case: Case, seed: int
) -> tuple[str, Expectation]:
    """The source's results. Where it meets a NaN or overflows, as at the root of a negative, it gets milder inputs."""
    rerun = None if case.inputs == "ties" or case.heavy else lambda values: reference(values).buffers
    for positive in (False, True):
        values = case_values(inputs, case, seed, positive=positive)
        outcome = reference(values)
        expected = Expectation(tolerance, values, outcome.buffers, rerun)
        if expected.is_finite:
            break
    return outcome.route, expected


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
