"""Whole kernels on the Ascend model: each good one gives NumPy's values, and its bad twin fails at the right line."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from tilex.ir.errors import RunError
from tilex.ir.languages import Source
from tilex.ir.launch import read_launches
from tilex.run import ascend, routes

CASES = Path(__file__).parent.parent / "cases" / "ascendc"
EXPECTED = tomllib.loads((CASES / "expected.toml").read_text())


def case(name):
    """The inputs, the output's name and its value."""
    random = np.random.default_rng(0)
    x, y, rows = (random.standard_normal(shape).astype(np.float32) for shape in (70001, 70001, (19, 136)))
    halves = rows[:11, :100].astype(np.float16)
    values, output, wanted = {
        "add_relu": ({"a": x, "b": y}, "y", np.maximum(x + y, 0)),
        "gain_rows": ({"x": rows, "gain": x[:136]}, "y", rows * (1 + x[:136])),
        "row_totals": ({"x": rows}, "totals", rows.sum(1)),
        "scale_shift": ({"x": x[:3072], "scale": 1.5, "shift": -0.25}, "y", x[:3072] * 1.5 - 0.25),
        "split_product": ({"x": halves}, "y", halves[:, :50] * halves[:, 50:]),
        "square_tail": ({"x": x[:5003]}, "y", x[:5003] ** 2),
    }[name]
    return values | {output: np.zeros_like(wanted)}, output, wanted


def arguments(name, variant):
    source = Source(CASES / f"{name}_{variant}.cpp", "ascendc")
    return source, name, read_launches(CASES / f"{name}.toml")[name], case(name)[0]


@pytest.mark.parametrize("name", EXPECTED)
def test_good_kernel_gives_the_right_values(name):
    _, output, wanted = case(name)
    outcome = routes.run(*arguments(name, "good"))
    np.testing.assert_allclose(outcome.buffers[output], wanted, rtol=1e-5, atol=1e-5)
    assert "emulation" in outcome.route


@pytest.mark.parametrize("name", EXPECTED)
def test_bad_kernel_fails_at_its_line(name):
    with pytest.raises(RunError) as caught:
        routes.run(*arguments(name, "bad"))
    assert caught.value.kind in EXPECTED[name]["kinds"]
    assert caught.value.loc.line in EXPECTED[name]["lines"]
    assert caught.value.loc.file.endswith(f"{name}_bad.cpp")


def test_counts_describe_the_work():
    _, counts = ascend.measure(*arguments("add_relu", "good"))
    tiles = -(-70001 // 7680)
    assert (counts.bytes_read, counts.bytes_written) == (2 * 4 * 70001, 4 * 70001)
    assert (counts.copies, counts.vector_instructions, counts.barriers) == (3 * tiles, 2 * tiles, tiles)
    assert (counts.scalar_accesses, counts.matrix_instructions, counts.full_barriers) == (0, 0, 0)
    assert (counts.vector_lanes, counts.cores, counts.ub_bytes) == (2 * 70001, 8, 6 * 4 * 7680)
