"""Emitted Ascend C, run in the strict model of the chip and lifted again."""

import re
from dataclasses import replace

import numpy as np
import pytest

import pipes_programs as tiles
import programs
from tilex.ir.devices import ASCEND_910B2
from tilex.ir.errors import CapacityError, InputError, RunError
from tilex.ir.languages import Source
from tilex.lift.module import open_module
from tilex.lower.ascendc import emit
from tilex.lower.targets import assemble
from tilex.run.ascend import measure
from tilex.run.native import kept_file
from tilex.safety.check import check
from tilex.safety.verdict import Verdict

GENERATED = [
    *(programs.kernel(programs.operations(dtype)) for dtype in (*programs.FLOATS, "i8", "u32", "u64")),
    *(programs.kernel(programs.program(seed)) for seed in (1, 2, 36)),
    tiles.scalar_program(0),
]
KERNELS = tiles.KERNELS | {kernel.name: kernel for kernel in GENERATED}


@pytest.fixture(scope="module")
def emitted():
    return tiles.emitted_file("emitted", KERNELS.values(), "ascendc")


def run(emitted, name, values):
    source, outputs = emitted
    return measure(source, outputs[name].name, outputs[name].launch, values)


def emitted_text(text):
    return emit(tiles.checked(programs.kernel(text)))


@pytest.mark.parametrize("name", KERNELS)
def test_runs_as_the_ir_does(name, emitted):
    values = tiles.inputs(KERNELS[name])
    outcome, counts = run(emitted, name, values)
    tiles.assert_agree(KERNELS[name], outcome.buffers, values)
    assert counts.ub_bytes <= ASCEND_910B2.scratch_bytes
    assert not counts.full_barriers
    assert bool(counts.matrix_instructions) == name.startswith("product") or name.startswith("random_")
    if name in tiles.RAISED_KERNELS:
        # The scalar unit reads a reduced value or two a tile, and never the elements.
        assert counts.scalar_accesses * 32 < counts.bytes_read
        assert emitted[1][name].text.count("SetValue") == (name == "first_peak")  # its one i64


@pytest.mark.parametrize(("rows", "n", "cores"), [(1, 1, 48), (3, 128, 2), (100, 33, 48), (9, 320, 1)])
@pytest.mark.parametrize("name", ["scaled_rows", "row_products", "neighbours"])
def test_any_size_on_any_number_of_cores(name, rows, n, cores, emitted):
    values = programs.inputs(KERNELS[name], {"rows": rows, "n": n, "eps": 0.5})
    tiles.assert_agree(KERNELS[name], run(emitted, name, values | {"cores": cores})[0].buffers, values)


def test_cube_takes_rows_too_far_apart_for_one_copy(emitted):
    kernel = KERNELS["product_plain"]
    values = programs.inputs(kernel, {"rows": 1, "n": 65_540, "k": 2})
    got = run(emitted, kernel.name, values)[0].buffers["c"]
    expected = values["a"].astype(float) @ values["b"].astype(float).reshape(2, -1)
    np.testing.assert_allclose(got.reshape(-1), expected, atol=1e-5)


def test_launcher_refuses_sizes_that_break_a_clause(emitted):
    source, outputs = emitted
    values = programs.inputs(KERNELS["shares"], {"rows": 2, "n": 321})
    with pytest.raises(InputError, match="the launcher refuses"):
        measure(source, "shares", replace(outputs["shares"].launch, requires=[]), values)


def test_streamed_tiles_pass_through_double_buffered_queues(emitted):
    text = emitted[1]["row_products"].text
    assert re.findall(r"InitBuffer\((in|out)_queue\w*, (\d),", text) == [("in", "2"), ("in", "2"), ("out", "2")]
    assert "Await" not in text
    assert "// tilex: explicit-sync\n" in emitted[0].path.read_text()


def test_edge_masks_become_counts(emitted):
    text = emitted[1]["scaled_rows"].text + emitted[1]["pairs"].text
    assert not re.search("Compare|Select|CreateVecIndex", text)
    assert re.search(r"Exp\(\w+, \w+, count\)", text)


def test_strided_accesses_that_cover_a_run_are_one_copy(emitted):
    assert emitted[1]["swapped_pairs"].text.count("x_gm[") == 2


def test_atomics_that_the_chip_lacks_take_one_core(emitted):
    assert emitted[1]["tickets"].launch.grid == ["min(rows, 1)"]
    assert "SetAtomicAdd<float>" in emitted[1]["column_totals"].text


@pytest.mark.parametrize("wait", ["Await<HardEvent::MTE3_MTE2>();", "PipeBarrier<PIPE_V>();"])
def test_the_model_misses_a_wait_that_is_taken_out(wait, emitted):
    output = emitted[1]["carried_forward"]
    assert wait in output.text
    source = Source(kept_file("unordered.cpp", assemble([output]).replace(wait, "")), "ascendc")
    with pytest.raises(RunError) as caught:
        measure(source, output.name, output.launch, tiles.inputs(KERNELS[output.name]))
    assert caught.value.kind == "sync"


def doubling(width, stages=0):
    return f"""
@kernel(grid=1, stages={stages})
def twice(x: f32[{width}], y: Out[f32[{width}]]):
    wide = x[0:{width}]
    y[0:{width}] = wide * 2.0
"""


def test_queues_are_given_up_before_a_kernel_is_refused():
    assert "TQue" in emitted_text(doubling(11_000)).text
    assert "TQue" not in emitted_text(doubling(20_000)).text
    with pytest.raises(CapacityError):
        emitted_text(doubling(20_000, stages=2))


def test_capacity_error_says_what_takes_the_room():
    with pytest.raises(CapacityError, match=r"200,192 bytes of UB, and 910b2 has 188,160: 200,192 for wide \(line 4\)"):
        emitted_text(doubling(50_000))


def test_names_that_the_target_has_taken_get_an_underscore():
    output = emitted_text("""
@kernel(grid=1)
def exp(half: f32[8], Add: Out[f32[8]], pipe: f32):
    Mul = half[0:8] * pipe
    Add[0:8] = Mul * Mul
""")
    values = {"half_": np.arange(8, dtype=np.float32), "Add_": np.zeros(8, np.float32), "pipe_": 2.0}
    outcome, _ = measure(Source(kept_file("names.cpp", assemble([output])), "ascendc"), "exp_", output.launch, values)
    assert outcome.buffers["Add_"].tolist() == [4 * k * k for k in range(8)]


@pytest.mark.parametrize("name", ["pairs", "scaled_rows", "shares", "quantised", "product_linear"])
def test_output_lifts_again_as_safe_and_to_the_same_values(name, emitted):
    output = emitted[1][name]
    module = open_module(Source(kept_file(f"{name}.cpp", assemble([output])), "ascendc"))
    report = check(next(module.lift(name, output.launch)), ASCEND_910B2)
    assert report.verdict is Verdict.SAFE, report.findings
    values = programs.inputs(KERNELS[name], {"rows": 3, "n": 70, "k": 40, "eps": 0.5})
    tiles.assert_agree(KERNELS[name], programs.interpreted(report.kernel, values), values)
