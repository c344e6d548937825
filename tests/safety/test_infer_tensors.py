"""The guesses for kernels of tensor libraries, and that under them the IR computes what the source does."""

from pathlib import Path

import pytest

import tilex
from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir.spelling import format_expression
from tilex.safety.verdict import Verdict

FILE = Path(__file__).parent / "infer_kernels/tensors.metal"
STRIDED = "x is f32[extents_0, extents_1, extents_2, extents_3] with strides [steps_0, steps_1, steps_2, steps_3]"
#: For each kernel, one of its guesses and all of its assumed clauses.
GUESSES = {
    "any_rank": (STRIDED, ["rank == 4"]),
    "first_of_batch": (STRIDED, ["rank == 4"]),
    "whole_or_tail": ("x is f32[rows, n]", ["n <= 1024"]),
    "moved_back": ("x is f32[n]", ["n >= 4"]),
    "counted_down": ("x is f32[rows, n]", ["n >= 32"]),
    "own_step": ("x is f32[n]", []),
    "marked": ("the elements of ids are in 0..x_size", []),
    "ignored_axes": ("threads = [64]", []),
    "two_groups": ("threads = [64]", []),
}


@pytest.mark.parametrize("name", GUESSES)
def test_guesses(name):
    result = pipeline.check_kernel(pipeline.open_unit(FILE, Options()), name, Options())
    assert result.verdict is Verdict.CONDITIONAL, result.findings
    assert GUESSES[name][0] in result.assumed
    assert [format_expression(clause) for clause in result.kernel.assumes] == GUESSES[name][1]


@pytest.mark.parametrize("name", ["any_rank", "first_of_batch", "counted_down", "own_step"])
def test_an_output_agrees_with_the_source(name):
    assert tilex.verify(FILE, "msl", kernels=[name]).ok


def test_a_rank_in_the_launch_file_is_kept(tmp_path):
    launch = tmp_path / "launch.toml"
    launch.write_text("[any_rank]\nbind = { rank = 2 }\n")
    options = Options(launch=launch)
    result = pipeline.check_kernel(pipeline.open_unit(FILE, options), "any_rank", options)
    assert "extents holds [extents_0, extents_1]" in result.assumed
    assert not result.kernel.assumes
