"""The sizes and inputs that verify picks, and what it takes as agreement."""

from pathlib import Path

import numpy as np
import pytest

from tilex.ir.devices import SM_90
from tilex.ir.errors import InputError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.parser import parse_kernels
from tilex.run import native, tile
from tilex.run.admitted import Admitted
from tilex.run.cases import case_values, choose_cases
from tilex.run.compare import Expectation, Tolerance
from tilex.run.inputs import Inputs
from tilex.run.verify import Output, verify
from tilex.safety.check import check

WORK = 400
NORM = """@kernel(grid=rows)
def k(x: f32[rows, n], y: Out[f32[rows, n]]):
    acc = zeros(f32[64])
    for j in range(0, n, 64):
        acc += x[block(0), j:j + 64] * x[block(0), j:j + 64]
    for j in range(0, n, 64):
        y[block(0), j:j + 64] = x[block(0), j:j + 64] * rsqrt(sum(acc) / f32(n) + 1e-5)
"""
PEAK = """@kernel(grid=rows)
def k(x: f32[rows, 16], y: Out[i32[rows]]):
    y[block(0)] = i32(argmax(x[block(0), 0:16]))
"""


def kernel_of(text):
    return check(parse_kernels(text)[0], SM_90).kernel


def verified(text, changed, **settings):
    output = Output("changed", Source(native.kept_file("k.tile", changed), "tile"), Launch())
    return verify(kernel_of(text), Source(Path("k.tile"), "tile"), Launch(), None, [output], work=WORK, **settings)


def test_reordered_sums_agree():
    verification = verified(NORM, NORM.replace("64", "8"))
    assert verification.passed
    assert 0 < max(run.error for run in verification.comparisons) < 1e-5
    assert not verified(NORM, NORM.replace("64", "8"), rtol=0, atol=0).passed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1e-5", "1e-6"),
        ("f32(n)", "f32(n) * 1.001"),
        ("f32(n)", "f32(n + n // 200)"),
        ("acc +=", "acc ="),
        ("range(0, n, 64):\n        y", "range(0, n - n % 2, 64):\n        y"),
        ("= x[block(0), j:j + 64] * r", "= x[0, j:j + 64] * r"),
    ],
)
def test_a_small_change_is_caught(old, new):
    assert old in NORM
    failures = [run for run in verified(NORM, NORM.replace(old, new)).comparisons if not run.passed]
    assert failures
    assert failures[0].problem.startswith("y[")


def test_ties_show_which_of_equal_elements_wins():
    last = PEAK.replace("argmax(x[block(0), 0:16])", "15 - argmax(load(x[block(0), 15 - arange(16)]))")
    assert {run.inputs for run in verified(PEAK, last).comparisons if not run.passed} == {"ties"}


def test_a_kernel_that_writes_nothing_fails():
    idle = PEAK.replace("y[block(0)] = i32(argmax(x[block(0), 0:16]))", "y[block(0)] = y[block(0)]")
    assert "wrote nothing" in verified(idle, idle).problem


def test_a_store_to_an_input_is_caught():
    clobbers = PEAK.replace("x: f32[rows, 16]", "x: Out[f32[rows, 16]]") + "    x[block(0), 3] = 9.0\n"
    assert verified(PEAK, clobbers).comparisons[0].problem.startswith("x[0, 3] is 9")


def test_roots_get_positive_inputs_so_that_nans_hide_nothing():
    text = "@kernel(grid=n)\ndef k(x: f32[n, 32], y: Out[f32[n]]):\n    y[block(0)] = sum(sqrt(x[block(0), 0:32]))\n"
    assert not any(run.passed for run in verified(text, text.replace("= sum", "= 2.0 * sum")).comparisons)


def test_cancellation_is_allowed_for_but_a_wrong_sum_is_not():
    kernel = kernel_of("@kernel(grid=1)\ndef k(x: f32[64], y: Out[f32[1]]):\n    y[0] = sum(x[0:64])\n")
    values = {"x": np.float32([1e-3, 0, *[1, -1] * 31]), "y": np.zeros(1, np.float32)}

    def run(given):
        return tile.run_kernel(kernel, Source(Path("k.tile"), "tile"), given).buffers

    expected = Expectation(Tolerance(kernel), values, run(values), run)
    assert not expected.check({"y": np.float32([1.005e-3])}).problem
    assert expected.check({"y": np.float32([2e-2])}).problem


FACTS = """@kernel(
    grid=[tokens, heads],
    requires=[n % 12 == 0, n <= 600, heads % groups == 0, groups >= 2, pitch % 8 == 0, start < tokens, gain < 0.0],
    strides={x: [pitch, 1]},
    values={slots: [0, room, -100], offsets: [0, n]},
    unique=[slots],
    sorted=[offsets],
    contents={dims: [n, groups]},
    aliases=[[w, y]],
)
def k(x: f32[tokens, n], slots: i32[tokens], offsets: i64[heads], dims: i32[2], w: bf16[room], y: Out[bf16[room]],
      pitch: i32, start: i32, gain: f32):
    y[0] = w[0] + bf16(x[0, 0] * gain)
"""


def test_cases_keep_every_promise_and_cover_small_ragged_and_long():
    [kernel] = parse_kernels(FACTS)
    cases, inputs = choose_cases(kernel, 2000), Inputs(kernel)
    drawn = [case_values(inputs, case, seed) for seed, case in enumerate(cases)]
    assert cases == choose_cases(kernel, 2000)
    for v in drawn:
        assert (v["n"] % 12, v["heads"] % v["groups"], v["pitch"] % 8) == (0, 0, 0)
        assert v["n"] <= min(v["pitch"], 600) and v["start"] < v["tokens"] and v["gain"] < 0
        assert v["x"].size == (v["tokens"] - 1) * v["pitch"] + v["n"]
        slots = v["slots"][v["slots"] != -100].tolist()
        assert len(set(slots)) == len(slots) and set(slots) <= set(range(v["room"]))
        assert (np.diff([0, *v["offsets"], v["n"] - 1]) >= 0).all()
        assert v["dims"].tolist() == [v["n"], v["groups"]]
    assert {12, 600} <= {v["n"] for v in drawn}
    assert {v["y"] is v["w"] for v in drawn} == {True, False}
    assert any(v["tokens"] % 2 and v["tokens"] > 5 for v in drawn)
    assert any(-100 in v["slots"] for v in drawn)


def test_clauses_that_admit_nothing_small_are_reported():
    with pytest.raises(InputError, match="no small sizes"):
        choose_cases(parse_kernels(PEAK.replace("grid=rows", "grid=rows, requires=[rows >= 900000000]"))[0])


def test_an_offset_between_two_extents_leaves_room_for_both():
    (kernel,) = parse_kernels("""
@kernel(grid=1, requires=[n % 16 == 0, at + n <= width])
def place(x: f32[n], y: Out[f32[width]], n: u32, width: u32, at: u32):
    y[at] = x[0]
""")
    sizes = Admitted(kernel).near({"n": 4096, "width": 3, "at": 5})
    assert sizes["n"] == 4096 <= sizes["width"] - sizes["at"]
