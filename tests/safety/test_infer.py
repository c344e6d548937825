"""Inference guesses what each kernel's author meant, and the checker proves the kernel under the guesses."""

from functools import cache
from pathlib import Path

import pytest

from tilex.ir.devices import APPLE7
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.spelling import format_expression
from tilex.lift.module import open_module
from tilex.safety.check import check
from tilex.safety.infer import infer, warnings
from tilex.safety.verdict import Verdict

KERNELS = Path(__file__).parent / "infer_kernels"
