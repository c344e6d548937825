"""Building a kernel against the model, running it, and counting what it did."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tilex.ir.errors import InputError, Loc, RunError, TilexError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.types import U64
from tilex.run import native
from tilex.run.ascend.translation import INCLUDE, File
from tilex.run.job import Array, Job, Outcome
from tilex.run.resolve import Resolution
from tilex.run.threads import program

ROUTE = "Ascend 910B2 emulation (C++ on a CPU model)"
_MACHINE = Path(__file__).parent / "machine"
#: The model starts each message with the kernel's file and line.
_LOCATED = re.compile(r"(.*)\x1f(\d+)\x1f(.*)", re.S)


@dataclass(frozen=True)
class Counts:
    """Totals over all cores, in the order of the machine's own struct."""

    #: Of global memory.
    bytes_read: int
    bytes_written: int
    copies: int
    vector_instructions: int
    vector_lanes: int
    matrix_instructions: int
    #: Calls of GetValue and SetValue.
    scalar_accesses: int
    #: On one pipe, and on all of them.
    barriers: int
    full_barriers: int
    #: Flags set, the queues' included.
    flags: int
    cores: int
    #: The most that any one core reserved.
    ub_bytes: int


@cache
def _machine(compiler: tuple[str, ...]) -> Path:
    """The model as an object file. Its name stands for the headers too."""
    files = sorted([*INCLUDE.glob("*.h"), *_MACHINE.iterdir()])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    folders = [f"-I{folder}" for folder in (_MACHINE, INCLUDE, native.INCLUDE)]
    command = [*compiler, *native.FLAGS, *folders, "-Wno-narrowing", "-fno-exceptions", "-O2", "-g0", "-c"]
    key = native.version(compiler) + digest + program.headers_digest()
    return native.cached(command, '#include "machine.cpp"\n', key, None)


def _located(error: TilexError, job: Job) -> TilexError:
    """The error at the line that the model names."""
    match = _LOCATED.fullmatch(error.message)
    if match is None:
        return error
    loc = Loc(match[1], int(match[2])) if Path(match[1]).is_file() else job.loc
    if not isinstance(error, RunError):
        return type(error)(match[3], loc, error.remedy)
    located = RunError(error.kind, match[3], loc)
    if error.kind == "uninit" and job.unfilled:
        located.remedy = f"the inputs hold no values for {', '.join(job.unfilled)}"
    return located


class _Built:
    """A kernel for every job that has the first one's constants, and the names and types of its arguments."""

    def __init__(self, job: Job) -> None:
        file = File(job.source)
        self._text, self._first = file.translate(job), job
        self.is_explicit, self.has_launcher = file.is_explicit, file.has_launcher(job)

    @cached_property
    def path(self) -> Path:
        flags = ["-O0", str(_machine(native.compiler()))]
        return program.build(self._text, str(INCLUDE / "kernel_operator.h"), self._first, flags)


def _execute(job: Job, kernel: _Built | None = None) -> dict[str, Array]:
    kernel = kernel or _Built(job)
    settings = {"auto_sync": int(not kernel.is_explicit)}
    if not kernel.has_launcher:
        blocks, *others = job.required_grid()
        if math.prod(others) * blocks == 0:
            return job.buffers
        if math.prod(others) != 1:
            raise InputError("an Ascend grid has one axis", job.launch.loc or job.loc)
        settings["blocks"] = blocks
    built = kernel.path
    try:
        try:
            return program.run_checked(built, job, settings)
        except RunError as error:
            if error.kind == "uninit" and not _LOCATED.fullmatch(error.message):
                # Garbage went through the scalar unit. This run stops where it was first read.
                program.run_checked(built, job, settings | {"no_scalar_garbage": 1})
            raise
    except (RunError, InputError) as error:
        raise _located(error, job) from None


def kernel_names(source: Source) -> list[str]:
    return list(File(source).kernels)


def run(job: Job) -> Outcome:
    return Outcome(_execute(job), ROUTE)


def runner(first: Job) -> Callable[[Job], Outcome]:
    kernel = _Built(first)
    return lambda job: Outcome(_execute(job, kernel), ROUTE)


def measure(source: Source, name: str, launch: Launch, values: Mapping[str, Any]) -> tuple[Outcome, Counts]:
    """Run a kernel as `routes.run` does, and count its work."""
    resolution = Resolution(source, name, launch, values)
    job, totals = resolution.job, np.zeros(len(fields(Counts)), np.uint64)
    buffers = dict(
        _execute(replace(job, buffers=job.buffers | {"@counts": totals}, dtypes=job.dtypes | {"@counts": U64}))
    )
    counts = Counts(*map(int, buffers.pop("@counts")))
    return Outcome(resolution.restore(buffers), ROUTE), counts
