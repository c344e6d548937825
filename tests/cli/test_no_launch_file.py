"""`tilex lift k.metal | tilex lower --target ascendc`, as two processes, on kernels that have no launch file."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ORDINARY = Path(__file__).parents[1] / "safety/infer_kernels/ordinary.metal"
TILEX = [sys.executable, "-m", "tilex"]
X = np.random.default_rng(0).standard_normal((37, 301)).astype(np.float32)
#: For each kernel: its inputs, and the name and value of its result.
CASES = {
    "guarded_map": ({"x": X.ravel(), "n": X.size}, "y", 2 * X.ravel() + 1),
    "row_sum": ({"x": X, "n": X.shape[1]}, "y", X.sum(axis=1)),
    "tiled_transpose": ({"in": X, "height": X.shape[0], "width": X.shape[1]}, "out", X.T),
}


@pytest.mark.parametrize("name", CASES)
def test_msl_pipes_to_ascend_c_that_computes_the_same(tilex, name):
    with subprocess.Popen([*TILEX, "lift", ORDINARY, "-k", name], stdout=subprocess.PIPE) as lift:
        lower = subprocess.run([*TILEX, "lower", "--target", "ascendc"], stdin=lift.stdout, capture_output=True)
    assert (lift.returncode, lower.returncode) == (0, 0), lower.stderr.decode()
    assert f"{name}: conditional" in lower.stderr.decode()

    assert (
        tilex("lower", "--target", "ascendc", "-o", "k.cpp", stdin=tilex("lift", ORDINARY, "-k", name).out).status == 0
    )
    assert Path("k.cpp").read_bytes() == lower.stdout
    inputs, result, expected = CASES[name]
    np.savez("in.npz", **inputs, **{result: np.zeros(expected.shape, np.float32)})
    ran = tilex("run", "k.cpp", "--inputs", "in.npz", "-o", "out.npz")
    assert ran.status == 0, ran.err
    with np.load("out.npz") as outputs:
        np.testing.assert_allclose(outputs[result], expected, rtol=1e-4, atol=1e-4)
