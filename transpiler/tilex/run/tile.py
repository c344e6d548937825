"""The route for `.tile` text and for kernels in memory: the IR interpreter."""

from collections.abc import Mapping
from typing import Any

from tilex.ir import walk
from tilex.ir.arith import NUMPY_DTYPES
from tilex.ir.errors import InputError, Loc, read_text
from tilex.ir.interpret import interpret
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import suggestion
from tilex.ir.ops import Number
from tilex.ir.parser import parse_kernels
from tilex.lower.interface import launch_of
from tilex.run.job import Array, Outcome
from tilex.run.resolve import Resolution

ROUTE = "IR interpreter"


def _kernels(source: Source) -> dict[str, Kernel]:
    return {kernel.name: kernel for kernel in parse_kernels(read_text(source.path), str(source.path))}


def kernel_names(source: Source) -> list[str]:
    return list(_kernels(source))


def run_file(source: Source, name: str, values: Mapping[str, Any]) -> Outcome:
    kernels = _kernels(source)
    if name not in kernels:
        raise InputError(f"the file has no kernel {name}", Loc(str(source.path)), suggestion(name, kernels))
    return run_kernel(kernels[name], source, values)


def run_kernel(kernel: Kernel, source: Source, values: Mapping[str, Any]) -> Outcome:
    resolution = Resolution(source, kernel.name, launch_of(kernel), values)
    job = resolution.job
    job.required_grid()
    given: dict[str, Array | Number] = {}
    for name, buffer in kernel.buffers.items():
        if (array := job.buffer(name)) is not None and buffer in kernel.params:
            given[name] = array.view(NUMPY_DTYPES[buffer.dtype])
    for name in (*kernel.scalars, *(size.key for size in walk.host_sizes(kernel))):
        if (value := job.scalar(name)) is not None:
            given[name] = value
            dtype = kernel.scalars[name].dtype if name in kernel.scalars else None
            if dtype and dtype.is_int and not (float(value).is_integer() and dtype.wrap(int(value)) == value):
                raise InputError(f"{name} is {value}, which no {dtype} can be", job.loc)
    interpret(kernel, given)
    return Outcome(resolution.restore(job.buffers), ROUTE)
