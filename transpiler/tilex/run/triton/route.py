"""The side of the Triton route that stays in tilex's own process, and imports neither Triton nor PyTorch."""

import ast
import atexit
import importlib.util
import os
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Pipe

from tilex.ir.errors import InputError, Loc, RunError, ToolchainError, read_text
from tilex.ir.languages import Source
from tilex.run.job import Job, Outcome
from tilex.run.native import failure, run_seconds

RUNS_ON = ("cpu", "gpu")
_START_SECONDS = 300


def kernel_names(source: Source) -> list[str]:
    """The launchers of a file that tilex emitted; in any other, the jit functions that no jit function calls."""
    text = read_text(source.path)
    try:
        tree = ast.parse(text)
    except (SyntaxError, RecursionError, MemoryError) as error:
        loc = Loc(str(source.path), getattr(error, "lineno", 0) or 0)
        raise InputError(
            f"the file is not valid Python: {getattr(error, 'msg', 'it nests too deeply')}", loc
        ) from error
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    jitted = [f for f in functions if any("jit" in ast.unparse(decorator) for decorator in f.decorator_list)]
    inner = {node.id for f in jitted for part in f.body for node in ast.walk(part) if isinstance(node, ast.Name)}
    kernels = [f.name for f in jitted if f.name not in inner]
    launchers = [f.name for f in functions if f not in jitted and _launches(f, kernels)]
    return launchers if launchers and "converted by tilex" in text else kernels


def _launches(function: ast.FunctionDef, kernels: list[str]) -> bool:
    return any(isinstance(node, ast.Subscript) and ast.unparse(node.value) in kernels for node in ast.walk(function))


class _Worker:
    """Importing PyTorch takes seconds, so one process serves many runs."""

    def __init__(self, gpu: bool) -> None:
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the worker)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-B", "-m", "tilex.run.triton.worker", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[theirs.fileno()],
            env={**os.environ, "TRITON_INTERPRET": "0" if gpu else "1"},
        )
        theirs.close()
        self._started = False

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()

    def ask(self, job: Job) -> Outcome | tuple[str, str, Loc | None]:
        """The outcome, or a failure's kind, message and place."""
        try:
            if not self._started:
                self._receive(_START_SECONDS, job)
                self._started = True
            self._connection.send(job)
            return self._receive(run_seconds(), job)
        except (EOFError, OSError) as error:
            self._log.seek(0)
            last_words = " ".join(self._log.read().decode(errors="replace").strip().split("\n")[-1:])[-400:]
            if not self._started:
                raise ToolchainError(f"Triton does not start: {last_words}", job.loc) from error
            raise RunError("crash", f"the kernel's process ended early {last_words}".strip(), job.loc) from error

    def _receive(self, seconds: float, job: Job) -> Outcome | tuple[str, str, Loc | None]:
        if not self._connection.poll(seconds):
            raise RunError(
                "timeout", f"the kernel ran past the limit of {seconds:g} s, which TILEX_TIMEOUT sets", job.loc
            )
        reply: Outcome | tuple[str, str, Loc | None] = self._connection.recv()
        return reply


_workers: dict[bool, _Worker] = {}
_turn = threading.Lock()


@atexit.register
def stop_workers() -> None:
    while _workers:
        _workers.popitem()[1].stop()


def run(job: Job) -> Outcome:
    read_text(job.source.path)
    if missing := [package for package in ("triton", "torch") if importlib.util.find_spec(package) is None]:
        raise ToolchainError(f"running Triton needs {' and '.join(missing)}", job.loc, "pip install 'tilex[triton]'")
    with _turn:
        worker = _workers.pop(job.gpu, None) or _Worker(job.gpu)
        try:
            reply = worker.ask(job)
        except BaseException:
            worker.stop()
            raise
        # A fault on a GPU leaves its context unusable.
        if job.gpu and not isinstance(reply, Outcome):
            worker.stop()
        else:
            _workers[job.gpu] = worker
    if isinstance(reply, Outcome):
        return reply
    raise failure(*reply)
