"""With no launch file, inference guesses what a kernel's author meant, and the checker proves it under the guesses."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from safety.checking import lowered, run_output, written
from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir.languages import Source
from tilex.ir.printer import format_kernels
from tilex.run import tile
from tilex.safety.verdict import Verdict

KERNELS = Path(__file__).parent / "infer_kernels"
X = np.random.default_rng(0).standard_normal((37, 301)).astype(np.float32)
RESULTS = {"map": 2 * X + 1, "sum": X.sum(axis=1), "transpose": X.T}


@cache
def unit_of(file):
    return pipeline.open_unit(KERNELS / file, Options())


@pytest.mark.parametrize(
    ("file", "name"), [(file, name) for file in ("ordinary.metal", "ordinary.py") for name in unit_of(file).names]
)
def test_an_ordinary_kernel_is_proved_under_guesses_that_are_reported(file, name):
    result = pipeline.check_kernel(unit_of(file), name, Options())
    assert result.verdict is Verdict.CONDITIONAL, result.findings
    assert any(text.startswith("grid = ") for text in result.assumed)


@pytest.mark.parametrize("name", unit_of("spellings.metal").names)
def test_any_usual_spelling_goes_through_tile_text_to_ascend_c(name):
    lifted = pipeline.lift_kernel(unit_of("spellings.metal"), name, Options())
    assert lifted.verdict is Verdict.CONDITIONAL, lifted.findings
    text = written("lifted.tile", format_kernels([lifted.kernel]))
    result = lowered(text, "ascendc", Options())
    assert result.emitted, result.findings

    expected = RESULTS[name.split("_")[0]]
    values = {"x": X, "y": np.zeros(expected.shape, np.float32), "rows": X.shape[0], "cols": X.shape[1]}
    fitted = tile.run_kernel(result.checked.kernel, Source(text, "tile"), values)
    np.testing.assert_allclose(fitted.buffers["y"].reshape(expected.shape), expected, rtol=1e-4, atol=1e-4)


def test_a_divisibility_that_may_hide_a_missing_mask_is_warned_of():
    result = pipeline.check_kernel(unit_of("ordinary.metal"), "vector_cast", Options())
    assert "n % 4 == 0" in result.assumed
    assert [(finding.kind, finding.severity) for finding in result.findings] == [("bounds", "warning")]


@pytest.mark.parametrize("target", ["triton", "msl", "ascendc"])
def test_a_loaded_index_whose_range_is_a_guess_is_guarded(target):
    text = """kernel void pick(device const float *x, device const int *ids, device float *y, constant int &n,
                 uint row [[threadgroup_position_in_grid]], uint t [[thread_position_in_threadgroup]]) {
    for (int i = t; i < n; i += 64) y[row * n + i] = x[ids[row] * n + i];
}"""
    result = lowered(written("pick.metal", text), target, Options())
    assert result.verdict is Verdict.CONDITIONAL
    ids = np.array([5, -1, 36, 37, 1 << 20], np.int32)
    y = run_output(result, {"x": X, "ids": ids, "y": np.ones((5, 301), np.float32), "n": 301})["y"]
    np.testing.assert_array_equal(y, np.where((ids[:, None] >= 0) & (ids[:, None] < 37), X[ids % 37], 0))
