"""Processes that run a user's code. Importing PyTorch or opening a GPU takes seconds, so each serves many requests."""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from multiprocessing.connection import Pipe
from typing import Any

from tilex.ir.errors import Loc, RunError, TilexError, ToolchainError, UnsupportedError
from tilex.run.job import Job
from tilex.run.native import failure, run_seconds

_START_SECONDS = 300


@dataclass(frozen=True)
class Service:
    """`module` takes a connection's descriptor, sends None once it is ready, and then answers each request.

    A tuple is a failure: its kind, message and place.
    """

    title: str
    module: str
    environment: tuple[tuple[str, str], ...] = ()


def described(error: TilexError) -> tuple[str, str]:
    """The kind and the message with which a worker reports one of our own errors."""
    kinds = {ToolchainError: "toolchain", UnsupportedError: "unsupported"}
    kind = error.kind if isinstance(error, RunError) else kinds.get(type(error), "input")
    return kind, error.message + (f"; {error.remedy}" if error.remedy else "")


class _Worker:
    def __init__(self, service: Service) -> None:
        self._title = service.title
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the worker)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-B", "-m", service.module, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[theirs.fileno()],
            env={**os.environ, **dict(service.environment)},
        )
        theirs.close()
        self._started = False

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()

    def ask(self, request: object, loc: Loc, seconds: float) -> Any:
        try:
            if not self._started:
                self._receive(_START_SECONDS, loc)
                self._started = True
            self._connection.send(request)
            return self._receive(seconds, loc)
        except (EOFError, OSError) as error:
            self._log.seek(0)
            last_words = " ".join(self._log.read().decode(errors="replace").strip().split("\n")[-1:])[-400:]
            if not self._started:
                raise ToolchainError(f"{self._title} does not start: {last_words}", loc) from error
            raise RunError("crash", f"the kernel's process ended early {last_words}".strip(), loc) from error

    def _receive(self, seconds: float, loc: Loc) -> Any:
        if not self._connection.poll(seconds):
            raise RunError("timeout", f"the kernel ran past the limit of {seconds:g} s, which TILEX_TIMEOUT sets", loc)
        return self._connection.recv()


_workers: dict[Service, _Worker] = {}
_turn = threading.Lock()
os.register_at_fork(after_in_child=_workers.clear)  # they are the parent's


@atexit.register
def stop_workers() -> None:
    while _workers:
        _workers.popitem()[1].stop()


def ask(service: Service, request: object, job: Job, extra_seconds: float = 0) -> Any:
    """The answer to a request about `job`. Raises if it is a failure."""
    with _turn:
        worker = _workers.pop(service, None) or _Worker(service)
        try:
            reply = worker.ask(request, job.loc, run_seconds() + extra_seconds)
        except BaseException:
            worker.stop()
            raise
        # A fault on a GPU leaves its context unusable.
        if job.gpu and isinstance(reply, tuple):
            worker.stop()
        else:
            _workers[service] = worker
    if not isinstance(reply, tuple):
        return reply
    raise failure(*reply)
