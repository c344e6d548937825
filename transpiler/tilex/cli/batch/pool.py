"""Worker processes, so that kernels are worked on in parallel and one's crash or time-out stops nothing else."""

import hashlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Literal

from tilex.cli.results import InternalError, as_tilex_error, shows_tracebacks
from tilex.ir import reads
from tilex.ir.errors import Loc, TilexError
from tilex.ir.languages import Source
from tilex.lift.module import Module, open_module

#: A worker is replaced between tasks once it has grown by the first, and stopped at the second.
_TIRED_BYTES, MAX_BYTES = 500 << 20, 4 << 30
#: Time is counted on the processor, so that a busy machine gives the same results. The clock only ends a deadlock.
_CLOCK_FACTOR = 30
_OUT_OF_MEMORY = 99

#: By absolute path: a digest of the file's text, or else its `reads.kind_of`.
Reads = dict[str, str]


@dataclass(frozen=True)
class Task:
    """`function` takes the parsed source and `arguments`. It yields its answer so far after each step."""

    source: Source
    function: Callable[..., Iterable[Any]]
    arguments: tuple[Any, ...] = ()


@dataclass
class Done:
    """A task's last answer, if it gave any, and what kept it from going on."""

    value: Any = None
    error: TilexError | None = None
    limit: Literal["time", "memory", "clock"] | None = None
    reads: Reads = field(default_factory=dict)


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _peak_bytes() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class _Performer:
    """Does tasks, and keeps the last source parsed. It sends `(field, value)` for each change to their `Done`."""

    def __init__(self, send: Callable[[tuple[str, Any]], None]) -> None:
        self._send = send
        self._source: Source | None = None
        self._module: Callable[[], Module]
        self._reads: Reads = {}

    def _note(self, path: Path, state: str) -> None:
        key = os.fspath(path.absolute())
        if self._reads.get(key) in (None, reads.FILE) and self._reads.get(key) != state:
            self._reads[key] = state
            self._send(("reads", {key: state}))

    def perform(self, task: Task, before_step: Callable[[], None] = lambda: None) -> None:
        if task.source != self._source:
            self._source, self._module, self._reads = task.source, cache(partial(open_module, task.source)), {}
        self._send(("reads", self._reads))
        reads.kind_watchers.append(self._note)
        reads.text_watchers.append(lambda path, text: self._note(path, text_digest(text)))
        try:
            before_step()
            for value in task.function(self._module(), *task.arguments):
                self._send(("value", value))
                before_step()
        except Exception as error:
            self._send(("error", as_tilex_error(error, Loc(str(task.source.path))).portable()))
        finally:
            reads.kind_watchers.pop()
            reads.text_watchers.pop()


def _absorb(done: Done, message: tuple[str, Any]) -> None:
    name, value = message
    setattr(done, name, done.reads | value if name == "reads" else value)


def _serve(connection: Connection, parent: int, seconds: float) -> None:
    """A worker's life. It leads its own group of processes, so that its compilers can be stopped with it."""
    os.setsid()
    start = _peak_bytes()

    def guard() -> None:
        while os.getppid() == parent:
            if _peak_bytes() - start > MAX_BYTES:
                os._exit(_OUT_OF_MEMORY)
            time.sleep(0.2)
        os.killpg(0, signal.SIGKILL)

    def set_timers(limit: float) -> None:
        signal.setitimer(signal.ITIMER_PROF, limit)
        signal.setitimer(signal.ITIMER_REAL, limit * _CLOCK_FACTOR)

    for number in (signal.SIGPROF, signal.SIGALRM):  # by default they end the process, even inside the solver
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=guard, daemon=True).start()
    performer = _Performer(connection.send)
    with suppress(EOFError, OSError):
        while True:
            performer.perform(connection.recv(), partial(set_timers, seconds))
            set_timers(0)
            connection.send(("finished", _peak_bytes() - start > _TIRED_BYTES))


class _Worker:
    def __init__(self, seconds: float) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(target=_serve, args=(theirs, os.getpid(), seconds))
        self._process.start()
        theirs.close()
        self.source: Source | None = None
        #: The place of its task, if it has one, and what has come of that.
        self.busy: tuple[int, Done] | None = None

    def give(self, place: int, task: Task) -> None:
        self.source, self.busy = task.source, (place, Done())
        with suppress(OSError):  # reading finds that it has died
            self.connection.send(task)

    def stop(self) -> int:
        assert self._process.pid
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.connection.close()
        return self._process.exitcode or 0


class Pool:
    """With no `jobs`, tasks are done in this process, and no limit applies."""

    def __init__(self, jobs: int, seconds: float) -> None:
        self._jobs = jobs if hasattr(os, "fork") and not shows_tracebacks() else 0
        self._seconds = seconds
        self._workers: list[_Worker] = []
        self._inbox: list[tuple[str, Any]] = []
        self._performer = _Performer(self._inbox.append)

    def close(self) -> None:
        while self._workers:
            self._workers.pop().stop()

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Done]]:
        """Each task's place and end, as they finish."""
        if not self._jobs:
            yield from ((place, self._done_here(task)) for place, task in enumerate(tasks))
            return
        waiting: dict[Source, deque[int]] = {}
        for place, task in enumerate(tasks):
            waiting.setdefault(task.source, deque()).append(place)
        while True:
            self._assign(waiting, tasks)
            busy = {worker.connection: worker for worker in self._workers if worker.busy}
            if not busy:
                return
            ready = wait(list(busy))
            yield from filter(None, (self._heard(worker) for key, worker in busy.items() if key in ready))

    def _done_here(self, task: Task) -> Done:
        done = Done()
        self._inbox.clear()
        self._performer.perform(task)
        for message in self._inbox:
            _absorb(done, message)
        return done

    def _assign(self, waiting: dict[Source, deque[int]], tasks: Sequence[Task]) -> None:
        """A worker stays with the file that it has parsed, and else takes one that no other has."""
        while waiting:
            idle = [worker for worker in self._workers if not worker.busy]
            if not idle and len(self._workers) == self._jobs:
                return
            if not idle:
                self._workers.append(_Worker(self._seconds))
            worker = max(idle or self._workers[-1:], key=lambda each: each.source in waiting)
            held = {other.source for other in self._workers}
            free = next((source for source in waiting if source not in held), next(iter(waiting)))
            source = worker.source if worker.source and worker.source in waiting else free
            place = waiting[source].popleft()
            if not waiting[source]:
                del waiting[source]
            worker.give(place, tasks[place])

    def _heard(self, worker: _Worker) -> tuple[int, Done] | None:
        """Take one message, and give the worker's task if that ends it."""
        ended = worker.busy
        assert ended
        try:
            message = worker.connection.recv()
        except (EOFError, OSError):
            self._workers.remove(worker)
            _explain_death(ended[1], worker.stop())
            return ended
        if message[0] != "finished":
            _absorb(ended[1], message)
            return None
        worker.busy = None
        if message[1]:
            self._workers.remove(worker)
            worker.stop()
        return ended


def _explain_death(done: Done, status: int) -> None:
    if status in (-signal.SIGPROF, -signal.SIGALRM, _OUT_OF_MEMORY):
        done.limit = "memory" if status == _OUT_OF_MEMORY else "time" if status == -signal.SIGPROF else "clock"
    else:
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        done.error = InternalError(f"internal error: the kernel's process ended early ({how})")
