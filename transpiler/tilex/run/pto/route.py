"""Running a `.pto` function, in the interpreter and then on whatever real tools are installed."""

import math
from copy import deepcopy
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from tilex.ir.errors import InputError, RunError, read_text
from tilex.ir.languages import Source
from tilex.run import native
from tilex.run.job import Compiled, Job, Outcome, find_name
from tilex.run.pto import scalars, syntax, toolchain
from tilex.run.pto.instruction import Core
from tilex.run.pto.memory import Buffer, View
from tilex.run.pto.pairs import CORES, Block
from tilex.run.pto.program import Program, blamed
from tilex.run.pto.types import DTYPES, FLAGS_TYPE, GlobalType, Type, is_float
from tilex.run.threads.program import choose

ROUTE = "PTO emulation (NumPy interpreter)"
SIMULATION = "ptoas and pto-isa's CPU simulation"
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
    if FLAGS_TYPE.fullmatch(kind):
        return View(Buffer(name, np.zeros(1, np.int64)), "i64")
    value = job.scalar(name)
    if value is not None and not is_float(kind):
        bits = scalars.bits_of(kind)
        if value % 1 or not -(1 << (bits - 1)) <= value < 1 << (bits - (kind == "index")):
            raise InputError(f"{name} is {value}, which {kind} cannot hold", job.loc)
    return None if value is None else scalars.fitted(value, kind)


def _arguments(job: Job, program: Program) -> dict[str, Any]:
    buffers: dict[int, Buffer] = {}
    return {name: _argument(job, name[1:], kind, buffers) for name, kind in program.arguments.items()}


def _interpret(job: Job, function: syntax.Op, blocks: int) -> Program:
    deadline, sections = monotonic() + native.run_seconds(), {op.name for op in function.regions[0]}
    peers = Block() if sections >= {"pto.section.cube", "pto.section.vector"} else None
    programs = [Program(function, deadline, Core(peers=peers, number=k)) for k in range(CORES if peers else 1)]
    arguments = _arguments(job, program := programs[0])
    try:
        for block in range(blocks):
            bodies = [partial(each.run, arguments, block, blocks) for each in programs]
            with blamed(function):
                peers.run(bodies) if peers else bodies[0]()
    except RunError as error:
        if error.kind == "uninit" and (missing := [name[1:] for name, value in arguments.items() if value is None]):
            raise InputError(f"the inputs have no value for {', '.join(missing)}", error.loc) from None
        raise
    return program


def run(job: Job) -> Outcome:
    """The interpreter runs first even where the real simulation is at hand, since that finds few faults."""
    functions = _functions(job.source)
    name = choose(job.name, functions, job)
    grid = job.required_grid()
    blocks = math.prod(grid)
    if blocks and (blocks != grid[0] or blocks > MAX_BLOCKS):
        raise InputError(f"a PTO grid has one axis, of at most {MAX_BLOCKS} blocks", job.launch.loc or job.loc)
    untouched = replace(job, buffers=deepcopy(job.buffers)) if toolchain.has_simulator() else None
    with np.errstate(all="ignore"):
        program = _interpret(job, functions[name], blocks)
        if untouched:
            return Outcome(toolchain.simulate(untouched, name, _arguments(untouched, program), blocks), SIMULATION)
    accepted = f", accepted by {toolchain.assemble(job)[1].route}" if toolchain.has_assembler() else ""
    return Outcome(job.buffers, ROUTE + accepted)


def compile_check(job: Job) -> list[Compiled]:
    return [toolchain.assemble(job)[1]]
