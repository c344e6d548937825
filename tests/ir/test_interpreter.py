"""What the interpreter computes, and what it traps."""

import numpy as np
import pytest

import programs
from tilex.ir.errors import RunError


def run(body, x, dtype="f32"):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    kernel = programs.kernel(f"@kernel(grid=[1])\ndef k(x: {dtype}[n], y: Out[{dtype}[n]]):\n{lines}")
    return programs.interpreted(kernel, {"n": len(x), "x": x, "y": np.zeros_like(x)})["y"].tolist()


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ("v // 2", [-4, 3, -64]),
        ("v % 2", [1, 1, 0]),
        ("div(v, 2)", [-3, 3, -64]),
        ("rem(v, 2)", [-1, 1, 0]),
        ("v >> 1", [-4, 3, -64]),
        ("v * 20", [116, -116, 0]),
        ("-v", [7, -7, -128]),
    ],
)
def test_narrow_integers(value, wanted):
    assert run(f"v = x[0:3]\ny[0:3] = {value}", np.array([-7, 7, -128], np.int8), "i8") == wanted


def test_edges_read_zero_and_are_not_stored():
    assert run("y[0:8] = x[1:9] + 1.0", np.array([5, 6, 7], np.float32)) == [7, 8, 1]


def test_extrema_ignore_nan_and_ties_go_to_the_first():
    x = np.array([np.nan, 3, 3], np.float32)
    assert run("y[0] = max(x[0:3])\ny[1] = f32(argmax(x[0:3]))", x) == [3, 1, 0]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("y[0:3] = x[arange(3) + 1]", "bounds"),
        ("y[-1] = 1.0", "bounds"),
        ("y[0:3] = load(x[1:4], fill=None)", "uninit"),
        ("s = scratch(f32[4])\ns[0] = 1.0\ny[0] = sum(s[0:2])", "uninit"),
    ],
)
def test_faults_are_trapped(body, kind):
    with pytest.raises(RunError) as caught:
        run(body, np.ones(3, np.float32))
    assert caught.value.kind == kind
