"""Timing the forms of one kernel against each other on a GPU. A form is timed only once its values are right."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilex.ir.errors import InputError, RunError, TilexError, ToolchainError
from tilex.ir.kernel import Kernel
from tilex.ir.launch import suggestion
from tilex.ir.ops import Number
from tilex.run import routes, tile, timing
from tilex.run.admitted import Admitted, Values
from tilex.run.cases import GPU_ELEMENTS, Case, choose_cases, elements_of
from tilex.run.compare import Expectation, Tolerance
from tilex.run.gpu.session import Session
from tilex.run.inputs import Inputs
from tilex.run.job import Outcome
from tilex.run.metal import device
from tilex.run.resolve import Resolution
from tilex.run.threads import nvcc
from tilex.run.verify import Output, Runner, Subject, expectation, source_launch

SOURCE = "source"
#: Sizes that nothing gives grow until the buffers have this many elements.
_FILLING_ELEMENTS = 1 << 24
_CHECK_WORK = 4000


@dataclass(frozen=True)
class Form:
    """A file that a GPU can run, and its name for the kernel."""

    output: Output
    name: str

    @property
    def label(self) -> str:
        return self.output.label

    def request(self, values: Mapping[str, Any]) -> routes.Request:
        return self.output.source, self.name, self.output.launch, values


class Rig:
    """All that a contest asks of the GPU."""

    def __init__(self) -> None:
        nvcc.local_architecture()
        self._session = Session()

    def build(self, forms: Sequence[Form], values: Mapping[str, Any]) -> None:
        """Compile side by side. Faults are left to the runs."""

        def build(form: Form) -> None:
            with suppress(TilexError):
                routes.gpu_program(Resolution(*form.request(values), gpu=True).job)

        routes.prepare([form.request(values) for form in forms], gpu=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(build, forms))

    def run(self, form: Form, values: Mapping[str, Any]) -> Outcome:
        return routes.run(*form.request(values), gpu=True)

    def load(self, form: Form, values: Mapping[str, Any]) -> Outcome:
        """Run on the values that every form is timed on."""
        resolution = Resolution(*form.request(values), gpu=True)
        outcome = self._session.run(form.label, routes.gpu_program(resolution.job), resolution.job)
        return Outcome(resolution.restore(outcome.buffers), outcome.route)

    def seconds(self, form: Form) -> float:
        return self._session.seconds(form.label)


class MetalRig(Rig):
    def __init__(self) -> None:
        device.gpu()
        self._loaded: dict[str, device.Launched] = {}

    def build(self, forms: Sequence[Form], values: Mapping[str, Any]) -> None:
        """Metal compiles a kernel as it is first launched."""

    def load(self, form: Form, values: Mapping[str, Any]) -> Outcome:
        resolution = Resolution(*form.request(values), gpu=True)
        self._loaded[form.label] = device.Launched(resolution.job)
        outcome = self._loaded[form.label].run()
        return Outcome(resolution.restore(outcome.buffers), outcome.route)

    def seconds(self, form: Form) -> float:
        return self._loaded[form.label].seconds()


def timed_sizes(kernel: Kernel, asked: Mapping[str, Number], filling: int = _FILLING_ELEMENTS) -> Values:
    """Those asked for, else the example's, else large ones."""
    admitted = Admitted(kernel)
    names = [symbol.key for symbol in (*admitted.extents, *admitted.others, *admitted.strides)]
    for name in asked.keys() - names:
        raise InputError(f"{kernel.name} has no size or scalar {name}", kernel.loc, suggestion(name, names))
    given = {symbol.key: 0.5 if symbol.dtype.is_float else 1 for symbol in admitted.others}
    given |= {**dict(kernel.example), **asked}
    found = None
    for power in range(4, 25):
        sizes = admitted.near({symbol.key: 1 << power for symbol in admitted.extents} | given)
        if sizes is None or elements_of(kernel, sizes) > GPU_ELEMENTS:
            break
        found = sizes
        if elements_of(kernel, sizes) >= filling:
            break
    if found is None:
        message = f"tilex finds no sizes for {kernel.name} within its clauses and {GPU_ELEMENTS:,} elements"
        raise InputError(message, kernel.loc, "give them with --size")
    if refused := [name for name, value in asked.items() if found[name] != value]:
        remedy = "the nearest that they admit is " + ", ".join(f"{name} = {found[name]}" for name in refused)
        raise InputError(f"the clauses of {kernel.name} do not admit that --size", kernel.loc, remedy)
    return found


class Contest:
    """Forms must agree with the source at small sizes and, at the timed size, with the first that was admitted."""

    def __init__(self, subject: Subject, asked: Mapping[str, Number], rig: Rig, rounds: int = timing.ROUNDS) -> None:
        written, source = subject.written, subject.source
        self.sizes, self._rig, self._rounds = timed_sizes(written, asked), rig, rounds
        own = Form(Output(SOURCE, source, source_launch(written, subject.launch)), subject.source_name or written.name)
        #: The source as a form, if a GPU can run it.
        self.source = own if routes.runs_on_gpu(source) else None
        reference: Runner = partial(tile.run_kernel, written, source)
        if source.language != "tile":
            reference = partial(rig.run, own) if self.source else lambda values: routes.run(*own.request(values))
        self._inputs, self._tolerance = Inputs(written), Tolerance(written, gpu=True)
        cases = choose_cases(written, _CHECK_WORK)
        ragged = next((case for case in cases if case.inputs == "ties"), cases[0])
        # Round sizes reach the fast paths that ragged ones miss.
        chosen = [Case(ragged.sizes), *(case for case in cases if case.is_round and case.sizes != ragged.sizes)]
        self._small = [expectation(self._inputs, self._tolerance, reference, case, 0)[1] for case in chosen]
        if not any(expected.written for expected in self._small):
            raise RunError("empty", "the source wrote nothing, so no form's values can be checked", written.loc)
        self._values = self._inputs.values(self.sizes)
        self._large: tuple[str, Expectation] | None = None

    def admit(self, forms: Sequence[Form]) -> dict[str, TilexError]:
        """Check each form, and give what is wrong with those that may not be timed."""
        self._rig.build(forms, self._small[0].before)
        refusals: dict[str, TilexError] = {}
        for check in (self._check_small, self._check_large):
            for form in (form for form in forms if form.label not in refusals):
                try:
                    check(form)
                except TilexError as error:
                    refusals[form.label] = error
        return refusals

    def _check_small(self, form: Form) -> None:
        for expected in self._small if form != self.source else ():
            if problem := expected.check(self._rig.run(form, expected.before).buffers).problem:
                raise RunError("differs", f"differs from the source: {problem}")

    def _check_large(self, form: Form) -> None:
        buffers = self._rig.load(form, self._values).buffers
        if self._large is None:
            self._large = form.label, Expectation(self._tolerance, self._values, buffers)
        elif problem := self._large[1].check(buffers).problem:
            raise RunError("differs", f"differs from {self._large[0]} at the timed size: {problem}")

    def compare(self, form: Form, baseline: Form) -> timing.Ratio:
        return timing.paired(partial(self._rig.seconds, form), partial(self._rig.seconds, baseline), self._rounds)


@dataclass(frozen=True)
class Standings:
    sizes: Values
    #: What each time is set against: the source if a GPU runs it, else the first target.
    baseline: str
    #: The baseline is timed against itself too, which shows the noise.
    ratios: dict[str, timing.Ratio]
    refusals: dict[str, TilexError]
    #: The fastest target, and its time over the next one's.
    best: str = ""
    runner_up: str = ""
    margin: timing.Ratio | None = None

    def exit_statuses(self, named: bool) -> list[int]:
        """A missing toolchain is a failure only if its target was asked for by name, or nothing could be timed."""
        excuses = bool(self.best) and not named
        return [e.exit_status for e in self.refusals.values() if not (excuses and isinstance(e, ToolchainError))]


def standings(contest: Contest, targets: Sequence[Form]) -> Standings:
    forms = [contest.source, *targets] if contest.source else list(targets)
    refusals = contest.admit(forms)
    admitted = [form for form in forms if form.label not in refusals]
    ratios = {form.label: contest.compare(form, admitted[0]) for form in admitted}
    ranked = sorted((form for form in admitted if form in targets), key=lambda form: ratios[form.label].median)[:2]
    margin = contest.compare(*ranked) if len(ranked) == 2 else None
    if margin and margin.outcome == timing.SLOWER:
        ranked, margin = ranked[::-1], margin.inverse
    best, runner_up = [*(form.label for form in ranked), "", ""][:2]
    return Standings(contest.sizes, next(iter(ratios), ""), ratios, refusals, best, runner_up, margin)
