"""The side of a GPU run that stays in tilex's own process."""

from dataclasses import replace
from typing import Any, ClassVar

from tilex.ir.errors import TilexError
from tilex.run import workers
from tilex.run.gpu.programs import Program
from tilex.run.job import Job, Outcome
from tilex.run.native import BUILD_SECONDS

_SERVICE = workers.Service("the GPU's process", "tilex.run.gpu.worker", (("TRITON_INTERPRET", "0"),))


class Session:
    """Programs that share the buffers of the first one's job."""

    #: The session whose buffers the process has; None once a fault has ended that process.
    _holder: ClassVar["Session | None"] = None

    def __init__(self) -> None:
        self._first: Job | None = None
        self._requests: dict[str, tuple[Any, ...]] = {}
        self._held: set[str] = set()

    def run(self, label: str, program: Program, job: Job) -> Outcome:
        """Launch once, from the buffers' first contents. The program can then be timed under `label`."""
        self._first = self._first or job
        self._requests[label] = ("run", label, program, replace(job, buffers={}), list(job.buffers))
        outcome = self._load(label)
        return Outcome(job.buffers | outcome.buffers, outcome.route)

    def seconds(self, label: str) -> float:
        if Session._holder is not self or label not in self._held:
            self._load(label)
        return float(self._ask("seconds", label))

    def _load(self, label: str) -> Outcome:
        assert self._first
        if Session._holder is not self:
            self._ask("fill", self._first.buffers)
            Session._holder, self._held = self, set()
        outcome: Outcome = self._ask(*self._requests[label])
        self._held.add(label)
        return outcome

    def _ask(self, *request: Any) -> Any:
        assert self._first
        try:
            return workers.ask(_SERVICE, request, self._first, BUILD_SECONDS)
        except TilexError as error:
            Session._holder, error.loc = None, error.loc or self._first.loc
            raise
