"""The side of a GPU run that stays in tilex's own process."""

from dataclasses import replace
from typing import Any

from tilex.ir.errors import TilexError
from tilex.run import workers
from tilex.run.gpu.programs import Program
from tilex.run.job import Job, Outcome
from tilex.run.native import BUILD_SECONDS

_SERVICE = workers.Service("the GPU's process", "tilex.run.gpu.worker", (("TRITON_INTERPRET", "0"),))


class Session:
    """Programs that share the buffers of the first one's job. A new session ends the one before."""

    def __init__(self) -> None:
        self._first: Job | None = None
        self._requests: dict[str, tuple[Any, ...]] = {}
        #: The programs that the process holds; None until it has the buffers, and again once a fault has ended it.
        self._held: set[str] | None = None

    def run(self, label: str, program: Program, job: Job) -> Outcome:
        """Launch once, from the buffers' first contents. The program can then be timed under `label`."""
        self._first = self._first or job
        self._requests[label] = ("run", label, program, replace(job, buffers={}), list(job.buffers))
        outcome = self._load(label)
        return Outcome(job.buffers | outcome.buffers, outcome.route)

    def seconds(self, label: str) -> float:
        if label not in (self._held or ()):
            self._load(label)
        return float(self._ask("seconds", label))

    def _load(self, label: str) -> Outcome:
        assert self._first
        if self._held is None:
            self._ask("fill", self._first.buffers)
        outcome: Outcome = self._ask(*self._requests[label])
        self._held = {*(self._held or ()), label}
        return outcome

    def _ask(self, *request: Any) -> Any:
        assert self._first
        try:
            return workers.ask(_SERVICE, request, self._first, BUILD_SECONDS)
        except TilexError as error:
            self._held, error.loc = None, error.loc or self._first.loc
            raise
