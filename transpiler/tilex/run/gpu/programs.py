"""What a route hands to the GPU's process: a kernel that is built, and needs only its buffers' addresses."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Protocol

from tilex.ir.errors import InputError, Loc
from tilex.ir.ops import Number
from tilex.run.gpu import driver
from tilex.run.gpu.driver import Memory
from tilex.run.job import Job
from tilex.run.native import failure, integer_bits

Work = Callable[[], object]
_MOST_DYNAMIC_SHARED_BYTES = 8


class Program(Protocol):
    @property
    def route(self) -> str:
        """In words, with `{}` for the GPU's name."""

    def bind(self, job: Job, memory: Mapping[str, Memory]) -> Work:
        """A function that queues one launch. `memory` has the names of the job's buffers."""

    def failure(self, error: BaseException, job: Job) -> tuple[str, str, Loc | None] | None:
        """The kind, message and place of an error from the user's own code, if any of that ran."""


@dataclass(frozen=True)
class Script:
    """A Python file. `module` has the functions `bind` and `failure`, and is imported only in the GPU's process."""

    route: str
    module: str

    def bind(self, job: Job, memory: Mapping[str, Memory]) -> Work:
        work: Work = import_module(self.module).bind(job, memory)
        return work

    def failure(self, error: BaseException, job: Job) -> tuple[str, str, Loc | None] | None:
        found: tuple[str, str, Loc | None] = import_module(self.module).failure(error, job)
        return found


@dataclass(frozen=True)
class Library:
    """A shared library built on `cuda_device.h`."""

    route: str
    path: Path
    #: A buffer's name or a number for each parameter, and then the sizes of a launch if it needs them.
    arguments: tuple[str | Number, ...]

    def bind(self, job: Job, memory: Mapping[str, Memory]) -> Work:
        numbers = [memory[item].address if isinstance(item, str) else item for item in self.arguments]
        integers = (ctypes.c_uint64 * len(numbers))(*map(integer_bits, numbers))
        floats = (ctypes.c_double * len(numbers))(*numbers)
        launch = ctypes.CDLL(str(self.path)).tilex_launch
        launch.restype = ctypes.c_char_p

        def work() -> None:
            if problem := launch(integers, floats):
                raise failure("input", f"CUDA reports: {problem.decode()}", job.loc)

        return work

    def failure(self, error: BaseException, job: Job) -> None:
        return None


@dataclass(frozen=True)
class Ptx:
    route: str
    text: str
    entry: str
    #: All parameters' bytes, where each parameter starts, and the offsets that take the address of a buffer.
    block: bytes
    offsets: tuple[int, ...]
    pointers: Mapping[int, str]
    dynamic_bytes: int

    def bind(self, job: Job, memory: Mapping[str, Memory]) -> Work:
        if lacking := [name for name in self.pointers.values() if name not in memory]:
            raise InputError(f"the inputs have no buffer {', '.join(lacking)}", job.loc)
        function, sizes = _function(self.text, self.entry), (*job.required_grid(), *job.required_threads())
        driver.call("cuFuncSetAttribute", function, _MOST_DYNAMIC_SHARED_BYTES, self.dynamic_bytes, kind="capacity")
        block = ctypes.create_string_buffer(self.block)
        for offset, name in self.pointers.items():
            ctypes.c_uint64.from_buffer(block, offset).value = memory[name].address

        def work() -> None:
            places = (ctypes.c_void_p * len(self.offsets))(*(ctypes.addressof(block) + at for at in self.offsets))
            if min(sizes):
                driver.call("cuLaunchKernel", function, *sizes, self.dynamic_bytes, None, places, None, kind="capacity")

        return work

    def failure(self, error: BaseException, job: Job) -> None:
        return None


@cache
def _function(text: str, entry: str) -> ctypes.c_void_p:
    return driver.handle("cuModuleGetFunction", driver.handle("cuModuleLoadData", text.encode()), entry.encode())
