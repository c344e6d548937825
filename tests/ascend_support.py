"""Lifts, checks and interprets Ascend C."""

from functools import cache
from pathlib import Path

import numpy as np

from tilex.ir.devices import ASCEND_910B2
from tilex.ir.interpret import interpret
from tilex.ir.languages import Source
from tilex.lift.module import open_module
from tilex.rewrite.raising import raise_kernel
from tilex.safety.check import check

TESTS = Path(__file__).parent
#: The kernels on which the CPU model is tested. It shares no code with the lifter or the checker.
MODEL_KERNELS = TESTS / "run" / "ascend_kernels"
STYLES = TESTS / "lift" / "ascendc" / "kernels" / "styles.cpp"
HEAD = '#include "kernel_operator.h"\nusing namespace AscendC;\n'


@cache
def _module(path):
    return open_module(Source(path, "ascendc"))


def lifted(path, name, launch):
    return next(_module(path).lift(name, launch))


def checked(path, name, launch):
    return check(lifted(path, name, launch), ASCEND_910B2)


def raised(report):
    assert report.verdict.value == "safe", report.findings
    return raise_kernel(report.checked())


def interpreted(kernel, values):
    copies = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in values.items()}
    interpret(kernel, copies)
    return copies


def written(folder, text):
    path = folder / f"kernel{len(list(folder.iterdir()))}.cpp"
    path.write_text(text)
    return path


def line_of(path, text):
    return next(number for number, line in enumerate(path.read_text().splitlines(), 1) if text in line)
