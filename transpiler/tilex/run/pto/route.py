"""Running a `.pto` function, and showing the file to ptoas where that is installed."""

import math
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from tilex.ir.errors import InputError, Loc, RunError, ToolchainError, read_text
from tilex.ir.languages import Source
from tilex.run import native
from tilex.run.job import Compiled, Job, Outcome, find_name
from tilex.run.pto import scalars, syntax
from tilex.run.pto.memory import Buffer, View
from tilex.run.pto.program import Program
from tilex.run.pto.types import DTYPES, GlobalType, Type, is_float
from tilex.run.threads.program import choose

ROUTE = "PTO emulation (NumPy interpreter)"
MAX_BLOCKS = 65535


def _functions(source: Source) -> dict[str, syntax.Op]:
    found = syntax.functions(read_text(source.path), str(source.path))
    return {name: function for name, function in found.items() if "private" not in function.words}


def kernel_names(source: Source) -> list[str]:
    return list(_functions(source))


def _pointer(job: Job, name: str, element: str, buffers: dict[int, Buffer]) -> View:
    array, size = job.buffer(name), DTYPES[element].itemsize
    if array is None:
        key = None if job.is_absent(name) else find_name(name, job.unfilled)
        scratch = None if key is None else np.zeros(job.unfilled[key] * job.dtypes[key].size // size, DTYPES[element])
        return View(Buffer(name, scratch, is_scratch=True), element)
    if array.nbytes % size:
        raise InputError(f"the kernel takes {name} as {element}, but the inputs hold another type", job.loc)
    whole = array.view(f"u{size}")
    buffer = buffers.setdefault(id(array), Buffer(name, whole))
    if buffer.array is not None and buffer.array.itemsize != size:
        raise InputError(f"{name} and {buffer.name} are one buffer with elements of two sizes", job.loc)
    return View(buffer, element)


def _argument(job: Job, name: str, kind: Type, buffers: dict[int, Buffer]) -> Any:
    """A scalar that the inputs leave out counts as garbage, which is a fault only if it matters."""
    if isinstance(kind, GlobalType) and kind.kind == "ptr":
        return _pointer(job, name, kind.element, buffers)
    if not isinstance(kind, str):
        raise InputError(f"the argument {name} is neither a pointer nor a scalar", job.loc)
    value = job.scalar(name)
    if value is not None and not is_float(kind):
        bits = scalars.bits_of(kind)
        if value % 1 or not -(1 << (bits - 1)) <= value < 1 << (bits - (kind == "index")):
            raise InputError(f"{name} is {value}, which {kind} cannot hold", job.loc)
    return None if value is None else scalars.fitted(value, kind)


def run(job: Job) -> Outcome:
    functions = _functions(job.source)
    function = functions[choose(job.name, functions, job)]
    blocks, *others = job.required_grid()
    if blocks * math.prod(others) and (math.prod(others) != 1 or blocks > MAX_BLOCKS):
        raise InputError(f"a PTO grid has one axis, of at most {MAX_BLOCKS} blocks", job.launch.loc or job.loc)
    route = f"{ROUTE}, accepted by {compile_check(job)[0].route}" if shutil.which("ptoas") else ROUTE
    with np.errstate(all="ignore"):
        program, buffers = Program(function, monotonic() + native.run_seconds()), dict[int, Buffer]()
        arguments = {name: _argument(job, name[1:], kind, buffers) for name, kind in program.arguments.items()}
        try:
            program.run(arguments, blocks * math.prod(others))
        except RunError as error:
            if error.kind == "uninit" and (missing := [name[1:] for name, value in arguments.items() if value is None]):
                raise InputError(f"the inputs have no value for {', '.join(missing)}", error.loc) from None
            raise
    return Outcome(job.buffers, route)


def compile_check(job: Job) -> list[Compiled]:
    tool = shutil.which("ptoas")
    if tool is None:
        raise ToolchainError(
            "ptoas was not found", remedy="build it from github.com/hw-native-sys/PTOAS and put it on PATH"
        )
    text = read_text(job.source.path)
    # Only this level takes tiles with addresses, and it takes no others.
    level = ["--pto-level=level3"] if re.search(r"\balloc_tile\s+addr\b", text) else []
    with tempfile.TemporaryDirectory(prefix="tilex-") as folder:
        unit = Path(folder, "kernel.pto")
        unit.write_text(text, encoding="utf-8")
        command = [
            tool,
            str(unit),
            "--pto-arch=a3",
            "--enable-insert-sync",
            *level,
            "-o",
            str(unit.with_suffix(".cpp")),
        ]
        try:
            done = native.call(command, native.BUILD_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise InputError(f"ptoas ran past the limit of {native.BUILD_SECONDS} s", job.loc) from error
    complaint = re.search(r"^(?:.*?:(\d+):\d+\)?: )?error: (.*)$", done.stderr, re.M)
    if done.returncode or complaint:
        cause = complaint[2] if complaint else done.stderr.strip()[-600:]
        raise InputError(
            f"ptoas rejects the kernel: {cause}", Loc(job.loc.file, int(complaint[1] or 0) if complaint else 0)
        )
    return [Compiled("ptoas for a3", tuple(re.findall(r"warning: (.*)", done.stderr)))]
