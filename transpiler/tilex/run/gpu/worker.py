"""The process that holds the GPU, so that a kernel's fault ends no other. Its argument is a connection's descriptor."""

import contextlib
import sys
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from tilex.ir.errors import Loc, TilexError
from tilex.run.gpu import driver
from tilex.run.gpu.driver import Memory
from tilex.run.gpu.programs import Program, Work
from tilex.run.job import Array, Job, Outcome, find_name
from tilex.run.workers import described


class _Server:
    """Each public method is a request."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self._memory: dict[int, Memory] = {}
        self._loaded: dict[str, Work] = {}
        self._current: tuple[Program, Job] | None = None

    def fill(self, buffers: dict[str, Array]) -> None:
        """Take the buffers that the programs to come will share, and forget the earlier ones."""
        driver.start()
        while self._memory:
            self._memory.popitem()[1].free()
        self._buffers, self._loaded = buffers, {}
        arrays = {id(array): array for array in buffers.values()}
        self._memory = {key: Memory.allocate(array.nbytes) for key, array in arrays.items()}

    def run(self, label: str, program: Program, job: Job, names: list[str]) -> Outcome:
        """Launch once on the buffers as they were filled, and give those that changed. The job calls them `names`."""
        arrays = {name: self._buffers[own] for name in names if (own := find_name(name, self._buffers))}
        distinct = {id(array): array for array in arrays.values()}
        for key, array in distinct.items():
            self._memory[key].write(array)
        job = replace(job, buffers=arrays)
        self._current = program, job
        work = self._loaded[label] = program.bind(job, {name: self._memory[id(a)] for name, a in arrays.items()})
        work()
        driver.synchronize()
        after = {key: self._memory[key].read() for key in distinct}
        changed = {key for key, array in distinct.items() if not np.array_equal(after[key], array.view(np.uint8))}
        buffers = {name: after[id(a)].view(a.dtype) for name, a in arrays.items() if id(a) in changed}
        return Outcome(buffers, program.route.format(driver.start()))

    def seconds(self, label: str) -> float:
        return driver.seconds(self._loaded[label])

    def _answer(self, method: str, *arguments: Any) -> Any:
        self._current = None
        try:
            return getattr(self, method)(*arguments)
        except (Exception, SystemExit) as error:
            return self._failure(error)

    def _failure(self, error: BaseException) -> tuple[str, str, Loc | None]:
        with contextlib.suppress(ImportError):
            if self._current and (found := self._current[0].failure(error, self._current[1])):
                return found
        if isinstance(error, TilexError):
            return (*described(error), error.loc)
        return "toolchain" if isinstance(error, ImportError) else "crash", f"{type(error).__name__}: {error}", None

    def serve(self, connection: Connection) -> None:
        with contextlib.suppress(EOFError):
            connection.send(None)
            while True:
                connection.send(self._answer(*connection.recv()))


if __name__ == "__main__":
    _Server().serve(Connection(int(sys.argv[1])))
