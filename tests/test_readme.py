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
BLOCKS = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)
COMMANDS = [line.partition("#")[0].strip() for block in BLOCKS for line in block.splitlines()]


def test_ci_runs_the_commands_that_install_and_test():
    in_ci = (ROOT / ".ci/run").read_text().replace(" -j2", "").splitlines()
    others = [command for command in COMMANDS if not command.startswith("tilex ") and command not in in_ci]
    assert others == [". .venv/bin/activate"]


@pytest.mark.parametrize("command", [command for command in COMMANDS if command.startswith("tilex ")])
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
