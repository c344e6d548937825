"""The process that imports a TileLang file and calls its launchers. Its argument is a connection's descriptor."""

import contextlib
import hashlib
import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import cache, partial
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

import numpy as np
import tilelang
import torch

from tilex.ir.errors import InputError, Loc, RunError, TilexError, ToolchainError, UnsupportedError
from tilex.ir.launch import suggestion
from tilex.ir.types import BOOL, DType
from tilex.run.gpu.driver import Memory
from tilex.run.gpu.programs import Work
from tilex.run.job import Compiled, Job, Layout, Outcome, find_name
from tilex.run.tilelang import emulation

_KINDS = {"i": "int", "u": "uint", "f": "float", "b": "bfloat"}
_TARGET = {"kind": "cuda", "arch": "sm_90a"}
_modules: dict[str, ModuleType] = {}


class _WithoutGpu:
    """Stands in for `tilelang.jit`. A launch is then emulated, or only compiled."""

    compiling = False

    def __init__(self, build: Callable[..., Any] | None = None, pass_configs: dict[str, Any] | None = None) -> None:
        self._build, self._configs = build, pass_configs or {}
        self._lowered = cache(lambda *args: emulation.lowered(self._function(args), self._configs))

    def _function(self, args: tuple[Any, ...]) -> Any:
        assert self._build is not None
        return self._build(*args)

    def __call__(self, *args: Any) -> Any:
        if self._build is None:
            return _WithoutGpu(args[0], self._configs)
        return partial(self._launch, args)

    def _launch(self, args: tuple[Any, ...], *arguments: Any) -> None:
        if self.compiling:
            tilelang.compile(self._function(args), target=_TARGET, pass_configs=self._configs)
        else:
            emulation.launch(self._lowered(*args), arguments)


def _launcher(job: Job) -> Callable[..., Any]:
    path = job.source.path.absolute()
    name = "tilex_kernel_" + hashlib.sha256(os.fsencode(path) + path.read_bytes()).hexdigest()[:16]
    if name not in _modules:
        linecache.clearcache()
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        exec(compile(path.read_bytes(), str(path), "exec"), module.__dict__)
        _modules[name] = module
    functions = {key: item for key, item in vars(_modules[name]).items() if inspect.isfunction(item)}
    found = find_name(job.name, functions)
    if found is None:
        raise InputError(f"the file has no kernel {job.name}", remedy=suggestion(job.name, functions))
    return functions[found]


def _torch_type(dtype: DType) -> Any:
    return torch.bool if dtype is BOOL else getattr(torch, f"{_KINDS[dtype.value[0]]}{dtype.bits}")


def _bound(job: Job, memory: Mapping[str, Any]) -> Work:
    """`memory` holds each buffer as a tensor of bytes."""
    launcher, numbers = _launcher(job), {**job.scalars, **job.constants}
    values: dict[str, Any] = {}
    for name, parameter in inspect.signature(launcher).parameters.items():
        key = find_name(name, [*job.launch.absent, *numbers, *job.buffers])
        if key is None and parameter.default is parameter.empty:
            raise InputError(f"the inputs have no value for {name}")
        if key in numbers:
            values[name] = numbers[key or name]
        elif key and key not in job.launch.absent:
            layout = job.layouts.get(key) or Layout.dense(job.buffers[key].shape)
            values[name] = memory[key].view(_torch_type(job.dtypes[key])).as_strided(layout.shape, layout.strides)
    return partial(launcher, **values)


def bind(job: Job, memory: Mapping[str, Memory]) -> Work:
    if not torch.cuda.is_available():
        raise ToolchainError("this needs a build of PyTorch that can use the GPU")
    return _bound(job, {name: torch.as_tensor(block, device="cuda") for name, block in memory.items()})


def _call(job: Job) -> Outcome:
    _bound(job, {name: torch.from_numpy(array.view(np.uint8)) for name, array in job.buffers.items()})()
    return Outcome(job.buffers, emulation.ROUTE)


def failure(error: BaseException, job: Job) -> tuple[str, str, Loc | None]:
    """An error, at the innermost line of the user's file."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno or 0 for frame in frames if frame.filename == str(job.source.path.absolute())]
    loc = Loc(str(job.source.path), lines[-1] if lines else 0)
    if isinstance(error, TilexError):
        kinds = {ToolchainError: "toolchain", UnsupportedError: "unsupported"}
        kind = error.kind if isinstance(error, RunError) else kinds.get(type(error), "input")
        return kind, error.message + (f"; {error.remedy}" if error.remedy else ""), loc
    text = str(error).strip()
    faults = [line for line in text.split("\n") if " error" in line and ".cu" in line]
    message = f"{type(error).__name__}: {(faults[0] if faults else text)[:800]}"
    return "toolchain" if isinstance(error, ImportError) else "crash" if "CUDA error" in text else "input", message, loc


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    torch.set_num_threads(1)
    tilelang.jit = _WithoutGpu
    with contextlib.suppress(EOFError):
        connection.send(None)
        while True:
            action, job = connection.recv()
            _WithoutGpu.compiling = action == "compile"
            try:
                outcome = _call(job)
                compiled = Compiled(f"TileLang {tilelang.__version__} and nvcc, for sm_90")
                connection.send(compiled if action == "compile" else outcome)
            except (Exception, SystemExit) as error:
                connection.send(failure(error, job))


if __name__ == "__main__":
    main()
