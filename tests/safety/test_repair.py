"""`--repair` mends what has one evident reading, says so, and leaves the rest unsafe."""

import json

import numpy as np
import pytest

from safety.checking import CASES, edited, errors, lowered, result_of, run_output, written
from safety.test_ggml import MATVEC, matvec
from tilex.cli import pipeline, running
from tilex.cli.main import invoke
from tilex.cli.sources import Options
from tilex.ir.languages import Source
from tilex.ir.launch import read_launches
from tilex.run import routes, tile
from tilex.run.cases import choose_cases
from tilex.run.inputs import Inputs
from tilex.safety.verdict import Verdict

RANDOM = np.random.default_rng(0)
MENDED = {
    "msl/mean_center": "race",
    "msl/log_sum_exp": "race",
    "msl/masked_matvec": "bounds",
    "mojo/row_dot": "race",
    "triton/dequant_columns": "bounds",
    "triton/pool_slots": "bounds",
    "triton/peak_relative": "uninit",
    "triton/norm_rotate": "race",
    "triton/fade_states": "overflow",
    "ascendc/gain_rows": "sync",
    "ascendc/scale_shift": "sync",
}
LEFT = ["msl/energy_delta", "msl/row_absmax", "msl/pair_energy", "mojo/row_abs_sum", "triton/bias_grad"]


def case(name, form):
    [path] = CASES.glob(f"{name}_{form}.*")
    return path, Options(launch=CASES / f"{name}.toml", repair=True)


@pytest.mark.parametrize("name", MENDED)
def test_a_repaired_kernel_computes_what_its_fix_does(name):
    bad, options = case(name, "bad")
    unit = pipeline.open_unit(bad, options)
    repaired, good = pipeline.lift_kernel(unit, unit.names[0], options), result_of(*case(name, "good"))
    assert (repaired.verdict, good.repairs) == (Verdict.SAFE, ())
    assert {repair.kind for repair in repaired.repairs} == {MENDED[name]}
    if MENDED[name] == "overflow":  # no launch is small enough to run
        text = pipeline.lower_kernel(repaired, "triton", repaired.checked.device, options).emitted.text
        assert "tl.int64" in text
        return
    source = Source(bad, "tile")
    for each in choose_cases(good.kernel, 500):
        values = Inputs(good.kernel).values(each.sizes, "random", 0)
        got, wanted = (tile.run_kernel(result.kernel, source, values).buffers for result in (repaired, good))
        for buffer in wanted:
            np.testing.assert_allclose(got[buffer], wanted[buffer], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("name", LEFT)
def test_a_fault_with_no_evident_reading_stays(name):
    result = result_of(*case(name, "bad"))
    assert (result.verdict, result.repairs) == (Verdict.UNSAFE, ())


def metal(body):
    head = "kernel void k(device const float *x, device float *y, uint t [[thread_position_in_threadgroup]])"
    launch = '[k]\ngrid = [1]\nthreads = [64]\nbuffers = { x = "f32[64]", y = "f32[64]" }\n'
    source = written("k.metal", f"#include <metal_stdlib>\nusing namespace metal;\n{head} {{\n{body}\n}}\n")
    return source, Options(launch=written("k.toml", launch), repair=True)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("y[0] += 1.0f;", "race"),
        ("if (y[0] < 1.0f) y[0] = 1.0f;", "race"),
        ("y[t] = x[t + 1];", "bounds"),
        ("y[t] = x[t + 1] > 0.0f ? 1.0f : 2.0f;", "bounds"),
        ("if (x[t + 1] > 0.0f) y[t] = 1.0f;", "bounds"),
        ("y[t] = simd_sum(x[t + 1]);", "bounds"),
        ("y[t + 1] = x[t];", "bounds"),
    ],
)
def test_no_repair_changes_what_a_kernel_would_store(body, kind):
    result = result_of(*metal(body))
    assert (result.verdict, result.repairs, errors(result)[0].kind) == (Verdict.UNSAFE, (), kind)


def test_a_scan_gets_all_the_barriers_that_it_lacks():
    body = """threadgroup float s[64];
    s[t] = x[t];
    for (uint d = 1; d < 64; d *= 2) if (t >= d) s[t] += s[t - d];
    y[t] = s[t];"""
    source, options = metal(body)
    result = lowered(source, "msl", options)
    x = RANDOM.standard_normal(64).astype(np.float32)
    np.testing.assert_allclose(run_output(result, {"x": x, "y": 0 * x})["y"], x.cumsum(), atol=1e-5)


@pytest.mark.parametrize("dropped", ["SetFlag", "WaitFlag"])
def test_half_of_a_pair_of_flags_is_completed(tmp_path, dropped):
    good, options = case("ascendc/gain_rows", "good")
    result = result_of(edited(good, tmp_path, f"    {dropped}", "    //"), options)
    assert result.verdict is Verdict.SAFE
    assert {repair.kind for repair in result.repairs} == {"sync"}


@pytest.mark.parametrize("target", ["triton", "ascendc", "msl", "cuda"])
def test_the_matvec_converts_for_odd_rows_and_reads_nothing_past_them(ggml_kernels, target):
    launch = written("odd.toml", matvec(4, requires=["n % 4 == 0"]))
    result = lowered(ggml_kernels / "mul_mv.metal", target, Options((MATVEC,), launch, repair=True))
    assert result.verdict is Verdict.SAFE
    assert {(repair.kind, repair.loc.line) for repair in result.repairs} == {("bounds", 1112), ("bounds", 1123)}
    for rows, n in ((1, 4), (5, 104), (4, 2088)):
        matrix, x = RANDOM.standard_normal((rows, n)).astype(np.float16), RANDOM.standard_normal(n).astype(np.float32)
        values = {"src0": matrix, "src1": x, "dst": np.zeros(rows, np.float32), "rows": rows, "n": n}
        np.testing.assert_allclose(run_output(result, values)["dst"], matrix.astype(float) @ x, rtol=1e-4, atol=1e-4)


_METAL_GEMM = """#include <metal_stdlib>
using namespace metal;
kernel void gemm(device const half *a, device const half *b, device float *c, constant int &k,
                 uint2 t [[thread_position_in_threadgroup]]) {
    half sum = 0;
    %s
    c[t.y * 16 + t.x] = sum;
}
"""
_TERM = "sum += a[t.y * k + p] * b[p * 16 + t.x];"
GEMMS = {
    "loop.metal": _METAL_GEMM % f"for (int p = 0; p < k; p++) {_TERM}",
    "nest.metal": _METAL_GEMM % f"for (int q = 0; q < k; q += 64) for (int p = q; p < min(q + 64, k); p++) {_TERM}",
    "dot.py": """import triton
import triton.language as tl


@triton.jit
def gemm(a, b, c, k):
    i = tl.arange(0, 16)
    acc = tl.zeros((16, 16), tl.float16)
    for p in range(0, k // 16):
        left = tl.load(a + i[:, None] * k + p * 16 + i[None, :])
        right = tl.load(b + (p * 16 + i[:, None]) * 16 + i[None, :])
        acc += tl.dot(left, right).to(tl.float16)
    tl.store(c + i[:, None] * 16 + i[None, :], acc.to(tl.float32))
""",
}
GEMM_LAUNCH = """[gemm]
grid = [1]
threads = [16, 16]
buffers = { a = "f16[16, k]", b = "f16[k, 16]", c = "f32[16, 16]" }
scalars = { k = "i32" }
requires = ["k % 16 == 0", "k <= 512"]
"""


@pytest.mark.parametrize("name", GEMMS)
def test_a_product_summed_in_f16_is_warned_of_and_then_summed_in_f32(name):
    source, launch = written(name, GEMMS[name]), written("gemm.toml", GEMM_LAUNCH)
    before, after = (lowered(source, "triton", Options(launch=launch, repair=repair)) for repair in (False, True))
    assert before.verdict is after.verdict is Verdict.SAFE
    assert [(finding.kind, finding.severity) for finding in before.findings] == [("precision", "warning")]
    assert (after.findings, [repair.kind for repair in after.repairs]) == ((), ["precision"])

    a, b = RANDOM.random((16, 512)).astype(np.float16), RANDOM.random((512, 16)).astype(np.float16)
    values, exact = {"a": a, "b": b, "c": np.zeros((16, 16), np.float32), "k": 512}, a.astype(float) @ b.astype(float)
    language = "msl" if name.endswith(".metal") else "triton"
    as_written = routes.run(Source(source, language), "gemm", read_launches(launch)["gemm"], values).buffers
    assert np.abs(as_written["c"] / exact - 1).max() > 1e-3
    assert np.abs(run_output(after, values)["c"] / exact - 1).max() < 1e-5


@pytest.mark.parametrize(
    ("body", "warns"),
    [
        ("half s = 0; for (int i = 0; i < 16; i++) s += half(x[i]); y[t] = s;", False),
        ("float s = 0; for (int i = 0; i < 6400; i++) s += half(x[i % 64]); y[t] = s;", False),
        ("half s = 0; for (int i = 0; i < 6400; i++) s = max(s, half(x[i % 64])); y[t] = s;", False),
        ("threadgroup half s[64]; s[t] = 0; for (int i = 0; i < 6400; i++) s[t] += x[i % 64]; y[t] = s[t];", True),
    ],
)
def test_only_long_sums_are_warned_of(body, warns):
    assert [finding.kind for finding in result_of(*metal(body)).findings] == ["precision"] * warns


def test_the_commands_report_each_repair(capsys):
    path, options = case("msl/mean_center", "bad")
    assert invoke(["check", str(path), "--launch", str(options.launch), "--repair", "--json"]) == 0
    out, err = capsys.readouterr()
    [repair] = json.loads(out)["kernels"][0]["repairs"]
    assert (repair["kind"], repair["line"]) == ("race", 36)
    assert "repaired: race: added a barrier" in err

    unit = pipeline.open_unit(path, options)
    devices = pipeline.target_devices(["msl"], options)
    assert running.verify_kernel(unit, "mean_center", devices, options, named=True, work=500).exit_status == 0
