"""From what an .npz holds to a launch."""

from pathlib import Path

import numpy as np
import pytest

from tilex.ir.errors import InputError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run.resolve import Resolution

X = np.arange(24, dtype=np.float32).reshape(3, 8)


def resolved(values, **table):
    return Resolution(Source(Path("k.metal"), "msl"), "k", Launch(**table), values)


def test_sizes_follow_from_shapes_bindings_and_equalities():
    job = resolved(
        {"x": X.ravel(), "args_rows": 3},
        grid=["cdiv(n, 3)", "rows"],
        buffers={"x": "f32[rows, 2 * n]", "scratch": "f16[n]"},
        bind={"args.rows": "rows", "args.nb[1]": "8 * n"},
        requires=["2 * half == n"],
        constants={"BLOCK": "next_pow2(n + 1)", "T": "f16"},
        contents={"dims": ["n", "half"]},
    ).job
    assert (job.grid, job.constants, job.unfilled) == ((2, 3, 1), {"BLOCK": 8, "T": "f16"}, {"scratch": 4})
    assert (job.scalar("args_nb_1"), job.buffer("dims").tolist()) == (32, [4, 2])


def test_strided_buffers_are_spread_out_and_come_back_in_shape():
    resolution = resolved({"x": X, "pitch": 10}, buffers={"x": "f32[rows, n]"}, strides={"x": ["pitch", 1]})
    flat = resolution.job.buffers["x"]
    assert (flat.size, flat[10]) == (28, 8)
    np.testing.assert_array_equal(resolution.restore({"x": flat + 1})["x"], X + 1)


def test_names_for_one_memory_share_it():
    buffers = resolved(
        dict.fromkeys(["x", "y", "z", "mask", "bias"], X), same=[["mask", "x"], ["bias", "x"]], aliases=[["x", "y"]]
    ).job.buffers
    assert buffers["x"] is buffers["y"] is buffers["mask"] is buffers["bias"] is not buffers["z"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"x": X.astype(np.float64)}, "holds float64, but the launch file says f32"),
        ({"x": X, "n": 4}, r"has the shape \[3, 8\], but n = 4"),
        ({"x": X[:, :6]}, 'requires "n % 4 == 0", but n = 6'),
    ],
)
def test_inputs_that_break_the_launch_file_are_refused(values, words):
    with pytest.raises(InputError, match=words):
        resolved(values, buffers={"x": "f32[rows, n]"}, requires=["n % 4 == 0"])
