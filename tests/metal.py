"""Lifts Metal text, and runs it both as IR and by the emulation."""

import numpy as np

from tilex.ir.interpret import Observer, interpret
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.validate import validate
from tilex.lift.module import open_module
from tilex.run import native, routes

HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"
_DTYPES = {"bool": "bool", "float16": "f16", "float32": "f32", "bfloat16": "bf16"}
_DTYPES |= {f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def source(text):
    """The text's first line is line 3."""
    return Source(native.kept_file("kernel.metal", HEADER + text), "msl")


def lifted(text, launch=None, name=None):
    module = open_module(source(text))
    kernel = next(module.lift(name or module.kernel_names()[0], launch or Launch(threads=[32])))
    validate(kernel)
    return kernel


def launch_for(values, threads, grid=(1,), **more):
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    buffers = {name: f"{_DTYPES[array.dtype.name]}{list(array.shape)}" for name, array in arrays.items()}
    return Launch(grid=list(grid), threads=list(threads), buffers=buffers | more.pop("buffers", {}), **more)


class _Claims(Observer):
    def claim(self, claim, holds):
        assert claim.severity == "warning" or holds.all(), f"{claim.loc}: {claim.message}"


def interpreted(kernel, values):
    copies = {name: np.copy(value) if isinstance(value, np.ndarray) else value for name, value in values.items()}
    interpret(kernel, copies, _Claims())
    return copies


def both(text, values, threads, grid=(1,), name="k", **more):
    """The buffers after the lifted IR has run, and after the text itself has."""
    launch = launch_for(values, threads, grid, **more)
    ours = interpreted(lifted(text, launch, name), values)
    return ours, routes.run(source(text), name, launch, values).buffers
