"""Values that an output once got wrong. Each answer is worked out here, without the IR."""

import numpy as np
import pytest

from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir.languages import LANGUAGES
from tilex.run import routes

NAN, INF = np.nan, np.inf


@pytest.fixture
def converted(tmp_path):
    def run(text, target, **values):
        """The buffers after the output has run, and its text."""
        (path := tmp_path / "kernel.tile").write_text(text)
        unit = pipeline.open_unit(path, Options())
        lifted = pipeline.lift_kernel(unit, unit.names[0], Options())
        output = running.saved_output(pipeline.lower_kernel(lifted, target, LANGUAGES[target].device, Options()))
        return routes.run(output.source, unit.names[0], output.launch, values).buffers, output.source.path.read_text()

    return run


def test_triton_finds_the_largest_number_among_nans(converted):
    text = "@kernel(grid=3)\ndef f(x: f32[3, 4], y: Out[i32[3]]):\n    y[block(0)] = i32(argmax(x[block(0), 0:4]))\n"
    x = np.array([[1, 5, NAN, 2], [NAN, -INF, NAN, -INF], [NAN] * 4], np.float32)
    got, code = converted(text, "triton", x=x, y=np.full(3, 9, np.int32))
    assert got["y"].tolist() == [1, 1, 0]
    assert "tl.argmax" not in code  # which ignores a NaN only when interpreted


@pytest.mark.parametrize("target", ["pto", "ascendc"])
def test_float_remainders_on_ascend_are_exact_and_leave_padding_alone(converted, target):
    text = "@kernel(grid=1, requires=[n <= 128])\ndef f(x: f32[n], y: Out[f32[n]]):\n"
    numbers = np.array([4, -7.3, 1.5, 0, 3e38, 3e-45, 1e-38, INF, NAN], np.float32)
    x, y = (item.ravel() for item in np.meshgrid(numbers, numbers))
    got, _ = converted(text + "    y[0:128] = rem(x[0:128], y[0:128])\n", target, x=x, y=y)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got["y"], np.fmod(x, y))


def test_the_low_bits_of_a_u64_past_the_largest_i64(converted):
    text = "@kernel(grid=1)\ndef f(x: f32[4], y: Out[i32[4]]):\n    y[0:4] = i32(u64(x[0:4]))\n"
    got, _ = converted(text, "pto", x=np.array([7.5, 2**32 + 512, 2**63, 1.8e19], np.float32), y=np.ones(4, np.int32))
    assert got["y"].tolist() == [7, 512, 0, 0]
