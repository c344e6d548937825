"""The process that imports a Triton file and launches its kernels. Its argument is a connection's descriptor."""

import ast
import contextlib
import inspect
import mmap
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner, Heuristics

from tilex.ir.errors import InputError, Loc, TilexError, ToolchainError
from tilex.ir.languages import Source
from tilex.ir.launch import suggestion
from tilex.ir.types import STORED_DTYPES, DType
from tilex.run.gpu.driver import Memory
from tilex.run.gpu.programs import Work
from tilex.run.job import Array, Job, Layout, Outcome, find_name, lookup
from tilex.run.sizes import Sizes
from tilex.run.triton import excerpt, loading, offline, outline, patches, standin
from tilex.run.workers import described

_GAP_BYTES = 64 << 20
_KINDS = {"i": "int", "u": "uint", "f": "float", "b": "bfloat"}
#: The kernels whose files are not imported again, each with its file's text.
_excerpted: set[tuple[Source, str, bytes]] = set()


def _long_name(dtype: DType) -> str:
    """The name that PyTorch and Triton share."""
    return "bool" if dtype is DType.BOOL else f"{_KINDS[dtype.value[0]]}{dtype.bits}"


class _Arguments:
    """A job's values as one launch takes them. Scalars that the inputs leave out get `stand_in`."""

    def __init__(self, job: Job, stand_in: int, on_gpu: Mapping[str, Memory] | None = None) -> None:
        self.job, self.stand_in, self._on_gpu = job, stand_in, on_gpu
        self.left_out: list[str] = []
        #: Whether the kernel was taken out of a file that could not be imported whole.
        self.is_excerpt = False
        self._memory: dict[int, Any] = {}
        patches.names.clear()

    def _allocate(self, name: str, array: Array) -> Any:
        """A copy as bytes. On a CPU it lies far from any other, so that a stray access cannot land in one."""
        if self._on_gpu is not None:
            return torch.as_tensor(self._on_gpu[name], device="cuda")
        data = torch.from_numpy(array.view(np.uint8).copy())
        block = mmap.mmap(-1, array.nbytes + 2 * _GAP_BYTES, flags=mmap.MAP_PRIVATE)
        memory = torch.frombuffer(block, dtype=torch.uint8, count=array.nbytes or 16, offset=_GAP_BYTES)
        patches.names[memory.data_ptr()] = (name, array.nbytes)
        return memory[: array.nbytes].copy_(data)

    def _tensor(self, key: str) -> Any:
        array = self.job.buffers[key]
        if id(array) not in self._memory:
            self._memory[id(array)] = self._allocate(key, array)
        layout = self.job.layouts.get(key) or Layout.dense(array.shape)
        typed = self._memory[id(array)].view(getattr(torch, _long_name(self.job.dtypes[key])))
        return typed.as_strided(layout.shape, layout.strides)

    def scalar(self, name: str, value: Any) -> Any:
        if isinstance(value, str):
            if value in STORED_DTYPES:
                return getattr(tl, _long_name(STORED_DTYPES[value]).replace("bool", "int1"))
            return None if value == "None" else getattr(tl, value[3:], value) if value.startswith("tl.") else value
        dtype = STORED_DTYPES.get(lookup(self.job.launch.scalars, name) or "")
        if dtype and dtype.is_int and not (float(value).is_integer() and dtype.wrap(int(value)) == value):
            raise InputError(f"{name} is {value}, which no {dtype} can be")
        return (
            value if dtype is None else float(value) if dtype.is_float else int(value) if dtype.is_int else bool(value)
        )

    def given(self, names: list[str]) -> dict[str, Any]:
        job, found = self.job, dict[str, Any]()
        numbers = {**job.scalars, **job.constants}
        for name in names:
            key = find_name(name, [*job.launch.absent, *numbers, *job.buffers])
            if key in job.launch.absent:
                found[name] = None
            elif key in numbers:
                found[name] = self.scalar(name, numbers[key or name])
            elif key and lookup(job.launch.scalars, name) and job.buffers[key].size == 1:
                found[name] = self.scalar(name, job.buffers[key].item())
            elif key:
                found[name] = self._tensor(key)
        return found

    def missing(self, name: str) -> Any:
        """What to pass for an argument that has no value, in case the kernel never reaches it."""
        if self._on_gpu is not None:
            raise InputError(f"the inputs have no value for {name}")
        if key := find_name(name, self.job.launch.buffers):
            return self._allocate(key, np.zeros(0, np.uint8)).view(getattr(torch, _long_name(self.job.dtypes[key])))
        self.left_out.append(name)
        return self.scalar(name, self.stand_in)

    def results(self) -> dict[str, Array]:
        after = {key: memory.numpy().copy() for key, memory in self._memory.items()}
        return {name: after.get(id(array), array).view(array.dtype) for name, array in self.job.buffers.items()}


def _bound_launcher(launcher: Callable[..., Any], arguments: _Arguments) -> Work:
    parameters = inspect.signature(launcher).parameters.values()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    values = arguments.given([p.name for p in named])
    if lacking := [p.name for p in named if p.name not in values and p.default is p.empty]:
        raise InputError(f"the inputs have no value for {', '.join(lacking)}")
    return partial(launcher, **values)


def _descriptor(name: str, tensor: Any, block: tuple[int, ...] | None) -> Any:
    from triton.tools.tensor_descriptor import TensorDescriptor

    if block is None or not isinstance(tensor, torch.Tensor):
        raise InputError(f"the inputs do not settle the descriptor {name}")
    return TensorDescriptor.from_tensor(tensor, list(block))


def _bound_kernel(kernel: Any, arguments: _Arguments) -> Work:
    job, wrappers = arguments.job, []
    while hasattr(kernel, "configs") or hasattr(kernel, "values"):
        wrappers.append(kernel)
        kernel = kernel.fn
    parameters = inspect.signature(kernel.fn).parameters
    values = arguments.given(list(parameters))
    options: dict[str, Any] = {key: job.constants[key] for key in ("num_warps", "num_stages") if key in job.constants}
    for wrapper in wrappers:
        if hasattr(wrapper, "configs"):
            fitting = (c for c in wrapper.configs if all(values.get(key, v) == v for key, v in c.kwargs.items()))
            config = next(fitting, wrapper.configs[0])
            values = config.kwargs | values
            options = {"num_warps": config.num_warps, "num_stages": config.num_stages} | options
        else:
            for key, heuristic in wrapper.values.items():
                if key not in values:
                    values[key] = heuristic(values)
    for name, parameter in parameters.items():
        if name not in values and parameter.default is parameter.empty:
            if "constexpr" in str(parameter.annotation):
                raise InputError(f"the constant {name} has no value", remedy="give it under constants")
            values[name] = arguments.missing(name)
        values.setdefault(name, parameter.default)
    # The grid and the clauses may name a constant that only a config gives.
    tuned = {key: value for key, value in values.items() if isinstance(value, int) and key not in arguments.left_out}
    sizes = Sizes(job.launch, job.scalars | tuned)
    sizes.solve()
    if problem := sizes.broken():
        raise InputError(problem)
    for name, block in job.launch.descriptors.items():
        values[name] = _descriptor(name, values.get(name), sizes.integers(block))
    grid = sizes.integers(job.launch.grid or []) or job.required_grid()
    return partial(kernel[grid], **(options | values)) if min(grid) else lambda: None


def _is_plain_kernel(item: Any) -> bool:
    """Whether Triton's own decorators, and no others, stand round a function."""
    while isinstance(item, Autotuner | Heuristics):
        item = item.fn
    return isinstance(item, triton.KernelInterface) and inspect.isfunction(getattr(item, "fn", None))


def _imported(job: Job) -> Any:
    items = vars(loading.load(job.source, job.name))
    names = [key for key, item in items.items() if inspect.isfunction(item) or isinstance(item, triton.KernelInterface)]
    name = find_name(job.name, names)
    if name is None:
        raise InputError(f"the file has no kernel {job.name}", remedy=suggestion(job.name, names))
    return items[name]


@lru_cache(maxsize=8)
def _jit_names(text: bytes) -> set[str]:
    return {"_".join((*scopes, node.name)) for scopes, node in outline.jit_functions(ast.parse(text))}


def _found(arguments: _Arguments) -> Any:
    """The job's launcher or kernel. A kernel that importing its file does not give is taken out of the file."""
    job, text = arguments.job, arguments.job.source.path.read_bytes()
    if job.name not in _jit_names(text):
        return _imported(job)
    key, failure = (job.source, job.name, text), None
    try:
        if key not in _excerpted and _is_plain_kernel(item := _imported(job)):
            return item
    except Exception as error:
        failure = error
    arguments.is_excerpt = True
    try:
        item = excerpt.kernel(job.source, job.name, {k: arguments.scalar(k, v) for k, v in job.constants.items()})
    except Exception as error:
        raise error if isinstance(failure, InputError | None) else failure from None
    _excerpted.add(key)
    return item


def _bound(arguments: _Arguments) -> Work:
    item = _found(arguments)
    return (_bound_launcher if inspect.isfunction(item) else _bound_kernel)(item, arguments)


def bind(job: Job, memory: Mapping[str, Memory]) -> Work:
    if not torch.cuda.is_available():
        raise ToolchainError("this needs a build of PyTorch that can use the GPU")
    return _bound(_Arguments(job, 0, memory))


def _run_once(arguments: _Arguments) -> dict[str, Array]:
    with np.errstate(all="ignore"):
        _bound(arguments)()
    return arguments.results()


def _run(job: Job) -> Outcome:
    first = _Arguments(job, stand_in=1)
    try:
        buffers = _run_once(first)
        other = _run_once(_Arguments(job, stand_in=0)) if first.left_out else buffers
        matters = any(other[key].tobytes() != array.tobytes() for key, array in buffers.items())
    except Exception:
        if not (matters := bool(first.left_out)):
            raise
    if matters:
        remedy = "add it to the inputs, or to bind or constants in the launch file"
        raise InputError(f"the inputs have no value for {', '.join(first.left_out)}", remedy=remedy)
    return Outcome(buffers, patches.ROUTE + ", on only the definitions that the kernel reaches" * first.is_excerpt)


def failure(error: BaseException, job: Job) -> tuple[str, str, Loc | None]:
    """The first cause of an error, at the innermost line of the user's file."""
    path, loc, in_kernel = str(job.source.path.absolute()), job.loc, False
    while True:
        in_kernel |= type(error).__name__ == "InterpreterError"
        for frame in traceback.extract_tb(error.__traceback__):
            loc = Loc(str(job.source.path), frame.lineno or 0) if frame.filename == path else loc
        if isinstance(error, TilexError) or error.__cause__ is None:
            break
        error = error.__cause__
    if isinstance(error, TilexError):
        return (*described(error), error.loc or loc)
    message = f"{type(error).__name__}: {str(error).strip()[-800:]}"
    if isinstance(error, ImportError):
        return "toolchain", message, loc
    if isinstance(error, NotImplementedError):
        return "unsupported", message, loc
    return ("crash" if in_kernel or "CUDA" in message else "input"), message, loc


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    mode = os.environ["TILEX_TRITON_MODE"]
    if mode == "interpret":
        torch.set_num_threads(1)
        standin.install()
        patches.install()
    elif mode == "compile":
        offline.install()
    with contextlib.suppress(EOFError):
        connection.send(None)
        while True:
            job = connection.recv()
            try:
                connection.send(offline.report(partial(_run, job)) if mode == "compile" else _run(job))
            except (Exception, SystemExit) as error:
                connection.send(failure(error, job))


if __name__ == "__main__":
    main()
