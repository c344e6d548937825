"""The README's commands and its example."""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import indent

import pytest

from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir.printer import format_kernels

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text()


@pytest.mark.parametrize("command", re.findall(r"(?m)^tilex \w+ corpus/.*", README))
def test_a_command_succeeds(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    arguments = ["bash", "-o", "pipefail", "-c", command]
    done = subprocess.run(arguments, cwd=ROOT, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr


def test_the_lifted_text_is_what_tilex_prints(ggml_kernels):
    options = Options(launch=ROOT / "corpus/ggml/mul_mv.metal.toml")
    unit = pipeline.open_unit(ggml_kernels / "mul_mv.metal", options)
    [shown] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    assert format_kernels([pipeline.lift_kernel(unit, "kernel_mul_mv_f16_f32_4", options).kernel]).endswith(
        indent(shown, "    ")
    )
