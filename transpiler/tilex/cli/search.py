"""The search behind `tilex tune`: one parameter at a time, keeping a change only if it is right and clearly faster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from tilex.cli import pipeline, running
from tilex.cli.results import Result
from tilex.cli.sources import Options
from tilex.cli.tunings import Tuning
from tilex.ir import walk
from tilex.ir.devices import Device
from tilex.ir.errors import TilexError
from tilex.ir.ops import Dot, Reduce
from tilex.run.bench import Contest, Form
from tilex.run.timing import FASTER, Ratio

Changes = list[dict[str, int]]


def _each(name: str, *values: int) -> Changes:
    return [{name: value} for value in values]


_SIDES = ((64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 128))
_MATRIX = (
    [{"rows": rows, "columns": columns} for rows, columns in _SIDES],
    _each("depth", 32, 64, 128),
    _each("stages", 2, 3, 4, 5),
    _each("threads", 128, 256),
)
_ELEMENTS, _RUN = _each("elements", 512, 1024, 2048, 4096, 8192), _each("run", 128, 256, 512, 1024, 2048)
_THREADS = _each("threads", 64, 128, 256, 512, 1024)
#: A smaller gain is not worth a file that someone must keep.
_LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Attempt:
    tuning: Tuning
    #: Its time over that of the best so far; None if it was not timed, and `problem` then says why.
    ratio: Ratio | None = None
    problem: str = ""
    is_kept: bool = False


@dataclass
class Search:
    lifted: Result
    target: str
    device: Device
    options: Options
    contest: Contest
    #: Told of each attempt as it ends.
    progress: Callable[[Attempt], None]
    attempts: list[Attempt] = field(default_factory=list)
    _texts: set[str] = field(default_factory=set)

    def run(self, budget: int) -> tuple[Tuning, Ratio]:
        """The best of at most `budget` other schedules, and its time over the default's. Raises if that is wrong."""
        tuning = Tuning(self.device.name)
        lowered = self._lowered(tuning)
        default = best = self._form(lowered)
        source = [self.contest.source] if self.contest.source else []
        for error in self.contest.admit([*source, default]).values():
            raise error
        tried, before = {tuning}, None
        while tuning != before:
            before = tuning
            for changes in _groups(lowered):
                others = [other for change in changes if (other := replace(tuning, **change)) not in tried]  # type: ignore[arg-type]
                tried.update(others)
                for other, form in self._admitted(others, budget):
                    attempt = self._timed(other, form, best)
                    self._note(attempt)
                    tuning, best = (other, form) if attempt.is_kept else (tuning, best)
        # The winner of many comparisons may have been lucky, so it must win a fresh one.
        final = self.contest.compare(best, default)
        return tuning if _wins(final) else Tuning(self.device.name), final

    def _lowered(self, tuning: Tuning) -> Result:
        tuned = replace(self.lifted, tunings={self.target: tuning})
        return pipeline.lower_kernel(tuned, self.target, self.device, self.options)

    def _form(self, lowered: Result) -> Form:
        assert lowered.emitted
        self._texts.add(lowered.emitted.text)
        label = f"candidate {len(self._texts) - 1}" if len(self._texts) > 1 else "the default schedule"
        return Form(replace(running.saved_output(lowered), label=label), lowered.name)

    def _admitted(self, tunings: list[Tuning], budget: int) -> Iterator[tuple[Tuning, Form]]:
        """Those that give new code, which is proved and gives the right values."""
        forms: dict[Tuning, Form] = {}
        for tuning in tunings:
            if len(self.attempts) + len(forms) < budget:
                lowered = self._lowered(tuning)
                if lowered.emitted is None or lowered.verdict is not self.lifted.verdict:
                    self._note(Attempt(tuning, problem="does not fit, or is not proved"))
                elif lowered.emitted.text not in self._texts:
                    forms[tuning] = self._form(lowered)
        refusals = self.contest.admit(list(forms.values())) if forms else {}
        for tuning, form in forms.items():
            if form.label in refusals:
                self._note(Attempt(tuning, problem=refusals[form.label].message))
            else:
                yield tuning, form

    def _timed(self, tuning: Tuning, form: Form, best: Form) -> Attempt:
        try:
            ratio = self.contest.compare(form, best)
        except TilexError as error:
            return Attempt(tuning, problem=error.message)
        return Attempt(tuning, ratio, is_kept=_wins(ratio))

    def _note(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self.progress(attempt)


def _wins(ratio: Ratio) -> bool:
    return ratio.outcome == FASTER and ratio.median <= 1 - _LEAST_GAIN


def _groups(lowered: Result) -> tuple[Changes, ...]:
    """The parameters that can matter to this kernel."""
    assert lowered.kernel
    kinds = {type(node) for node in walk.postorder(walk.all_inputs(lowered.kernel.body))}
    return _MATRIX if Dot in kinds else (_ELEMENTS, _RUN, _THREADS) if Reduce in kinds else (_ELEMENTS, _THREADS)
