"""Launching a PTX entry on a block of packed arguments, in emulation."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tilex.ir.devices import SM_90
from tilex.ir.errors import Loc, RunError
from tilex.ir.types import U8
from tilex.run.job import Array, Job, flat_name
from tilex.run.ptx.operands import parts
from tilex.run.ptx.syntax import Function, Instruction, Module, Variable, bits_of
from tilex.run.ptx.translate import translate
from tilex.run.threads import program


@dataclass(frozen=True)
class Arguments:
    """Every parameter's bytes at its offset, and the offsets that take the address of a buffer."""

    block: bytes
    pointers: Mapping[int, str]

    @property
    def memory(self) -> dict[str, Array]:
        listing = "".join(f"{offset} {flat_name(name)}\n" for offset, name in self.pointers.items())
        return {"@arguments": _bytes(self.block), "@pointers": _bytes(listing.encode())}


def _bytes(data: bytes) -> Array:
    return np.frombuffer(data + b"\0", np.uint8)


def bytes_read(entry: Function, parameter: Variable) -> set[int]:
    """The offsets in a parameter that the code may read."""
    found: set[int] = set()
    for item in entry.body or ():
        if isinstance(item, Instruction) and parameter.name in (last := item.operands[-1] if item.operands else ""):
            if load := re.fullmatch(rf"\[{re.escape(parameter.name)}(?:\+(\d+))?\]", last):
                size = len(parts(item.operands[0])) * bits_of(item.words[-1]) // 8
                found.update(range(int(load[1] or 0), int(load[1] or 0) + size))
            elif last == parameter.name:
                return set(range(parameter.size))
    return found


def shared_variables(module: Module) -> list[Variable]:
    declared = [*module.variables, *(item for function in module.functions for item in function.body or ())]
    return [item for item in declared if isinstance(item, Variable) and item.space == "shared"]


def emulate(module: Module, arguments: Arguments, job: Job, dynamic_bytes: int) -> dict[str, Array]:
    job.required_grid(), job.required_threads()
    if (needed := dynamic_bytes + sum(variable.size for variable in shared_variables(module))) > SM_90.scratch_bytes:
        message = f"a block needs {needed} bytes of shared memory; the limit is {SM_90.scratch_bytes}"
        raise RunError("capacity", message, job.loc)
    built = program.build(_translated(module, str(job.source.path.absolute())), "ptx.h", job)
    memory = arguments.memory
    packed = replace(job, buffers=job.buffers | memory, dtypes=job.dtypes | dict.fromkeys(memory, U8))
    after = program.run_checked(built, packed, {"dynamic_bytes": dynamic_bytes})
    return {name: after[name] for name in job.buffers}


@cache
def _translated(module: Module, path: str) -> str:
    return translate(module, Loc(path))
