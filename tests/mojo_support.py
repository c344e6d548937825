"""Lifting Mojo text, for the tests of its lifter."""

import textwrap
from pathlib import Path

import numpy as np

from tilex.ir.devices import SM_90
from tilex.ir.interpret import interpret
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.validate import validate
from tilex.lift.module import open_module
from tilex.safety.check import check

ROOT = Path(__file__).parent.parent
HEADER = """\
from max.gpu import block_dim, block_idx, global_idx, thread_idx
from max.gpu.primitives import block, warp
comptime Floats = Pointer[Float32, MutAnyOrigin]
"""


def written(folder, text, header=HEADER):
    path = folder / "kernels.mojo"
    path.write_text(header + textwrap.dedent(text))
    return Source(path, "mojo")


def lifted(source, name, launch=None):
    kernel = next(open_module(source).lift(name, launch or Launch()))
    validate(kernel)
    return kernel


def best_report(source, name, launch=None):
    """The checker's report on the first reading that passes, or else on the first."""
    reports = []
    for kernel in open_module(source).lift(name, launch or Launch()):
        reports.append(check(kernel, SM_90))
        if reports[-1].verdict.value in ("safe", "conditional"):
            return reports[-1]
    return reports[0]


def interpreted(kernel, values):
    values = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in values.items()}
    interpret(kernel, values)
    return values


def line_of(source, text):
    return next(number for number, line in enumerate(source.path.read_text().split("\n"), 1) if text in line)
