"""MSL on CPU fibers: right values, and each kind of fault caught."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from metal import source
from run_support import Kernels, bf16_bits, floats, from_bf16
from tilex.ir.errors import InputError, RunError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, read_launches
from tilex.run import native, routes

EXAMPLES = Path(__file__).parents[2] / "corpus/ggml"
MSL = Kernels(
    "msl",
    """#include <metal_stdlib>
using namespace metal;
#define IO device const float *x, device float *y, uint t [[thread_position_in_threadgroup]]
struct Args { int n; float gain; ulong nb[2]; };
constant int MODE [[function_constant(0)]];

kernel void fields(constant Args &args, device const bfloat *x, device float4 *y, uint t [[thread_position_in_grid]]) {
    if (int(t) >= args.n) return;
    float4 v = float4(float2(x[t], args.nb[1]), MODE, 1.0 / 3.0);
    v.xz = v.zx * args.gain;
    y[t] = v;
}
kernel void branches(IO) {
    float v = x[t];
    if (t % 2) v = simd_sum(v); else v = simd_max(v);
    y[t] = v + simd_prefix_exclusive_sum(1.0f);
}
kernel void product(device const half *a, device const half *b, device float *c) {
    simdgroup_half8x8 left, right;
    simdgroup_float8x8 sum = make_filled_simdgroup_matrix<float, 8>(1.0f);
    simdgroup_load(left, a, 8);
    simdgroup_load(right, b, 8, ulong2(0, 0), true);
    simdgroup_multiply_accumulate(sum, left, right, sum);
    simdgroup_store(sum, c, 8);
}
kernel void counts(device const int *x, device atomic_int *y, uint t [[thread_position_in_grid]]) {
    atomic_fetch_add_explicit(y + x[t], 1, memory_order_relaxed);
}
kernel void stray(IO) {
    y[t] = x[t + 1];
}
kernel void racy(IO) {
    threadgroup float tile[64];
    tile[t] = x[t];
    y[t] = tile[63 - t];
}
kernel void unwritten(IO) {
    threadgroup float tile[128];
    tile[t] = x[t];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    y[t] = max(tile[t], tile[t + 64]);
}
kernel void divergent(IO) {
    if (t < 9) threadgroup_barrier(mem_flags::mem_threadgroup);
    y[t] = x[t];
}
kernel void hoard(IO) {
    threadgroup float tile[9000];
    y[t] = tile[t] = x[t];
}
kernel void endless(IO) {
    while (*(device volatile const float *)x < 100.0f) y[t] += 1;
}
""",
)
XY = {"x": floats(64), "y": floats(64, seed=1)}


def test_ggml_kernels_agree_with_numpy_as_they_stand(ggml_kernels):
    def run(file, name, values):
        launch = read_launches(EXAMPLES / f"{file}.toml")[name]
        return routes.run(Source(ggml_kernels / file, "msl"), name, launch, values).buffers["dst"]

    x, w = floats(3, 1540), floats(6, 1540, dtype=np.float16)
    normed = run("norm.metal", "kernel_rms_norm_f32_4", {"src0": x, "dst": 0 * x, "args.eps": 0.25})
    np.testing.assert_allclose(normed, x / np.sqrt((x * x).mean(1, keepdims=True) + 0.25), rtol=1e-5)
    product = run("mul_mv.metal", "kernel_mul_mv_f16_f32_4", {"src0": w, "src1": x[0], "dst": floats(6)})
    np.testing.assert_allclose(product, w.astype(float) @ x[0], atol=1e-4)


def test_structs_constants_swizzles_and_bfloat():
    x = bf16_bits(floats(5))
    values = {"x": x, "y": floats(5, 4), "args.n": 5, "args.gain": 2.0, "args.nb[1]": 7}
    y = MSL.run("fields", values, buffers={"x": "bf16[5]"}, constants={"MODE": 3})["y"]
    np.testing.assert_array_equal(y, np.float32([[6, 7, 2 * item, 1 / 3] for item in from_bf16(x)]))
    del values["args.gain"]
    with pytest.raises(InputError, match="args_gain, which has no value"):
        MSL.run("fields", values, buffers={"x": "bf16[5]"}, constants={"MODE": 3})


def test_simd_functions_see_the_active_lanes_and_lanes_join_again():
    x = XY["x"][:32]
    expected = np.where(np.arange(32) % 2, x[1::2].sum(), x[::2].max()) + np.arange(32)
    np.testing.assert_allclose(MSL.run("branches", {"x": x, "y": x})["y"], expected, atol=1e-5)


def test_a_kernel_may_have_the_name_of_a_library_function():
    text = "kernel void transpose(device float *y) { y[0] = 7; }"
    after = routes.run(source(text), "transpose", Launch([1], [1], {"y": "f32[1]"}), {"y": np.zeros(1, "f4")})
    assert after.buffers["y"] == 7


def test_simd_matrices_and_atomics():
    a, b = floats(8, 8, dtype=np.float16), floats(8, 8, dtype=np.float16, seed=1)
    c = MSL.run("product", {"a": a, "b": b, "c": floats(8, 8)})["c"]
    np.testing.assert_allclose(c, a.astype(float) @ b.T.astype(float) + 1, atol=1e-5)
    x = np.arange(96, dtype=np.int32) ** 2 % 5
    y = MSL.run("counts", {"x": x, "y": np.zeros(5, np.int32)}, grid=[3])["y"]
    np.testing.assert_array_equal(y, np.bincount(x))


@pytest.mark.parametrize(
    ("name", "kind", "line"),
    [
        ("stray", "bounds", "y[t] = x[t + 1];"),
        ("racy", "race", ""),
        ("unwritten", "uninit", ""),
        ("divergent", "divergence", "if (t < 9) threadgroup_barrier(mem_flags::mem_threadgroup);"),
        ("hoard", "capacity", "threadgroup float tile[9000];"),
    ],
)
def test_faults_are_caught(name, kind, line):
    assert MSL.fault(name, XY, threads=[64]) == (kind, line if shutil.which("addr2line") else "")


def test_a_run_has_a_time_limit(monkeypatch):
    monkeypatch.setenv("TILEX_TIMEOUT", "0.2")
    with pytest.raises(RunError, match="TILEX_TIMEOUT"):
        MSL.run("endless", XY)


def test_a_compile_error_names_the_users_line():
    broken = Kernels("msl", MSL.text.replace("x[t + 1]", "x[u]"))
    with pytest.raises(InputError, match="rejects the kernel") as caught:
        broken.run("stray", XY)
    assert broken.text.split("\n")[caught.value.loc.line - 1].strip() == "y[t] = x[u];"


def test_builds_follow_included_files_and_may_overlap(tmp_path):
    (tmp_path / "k.metal").write_text(
        MSL.text.replace("x[t + 1]", "GAIN * x[t]").replace("struct", '#include "g.h"\nstruct')
    )
    _, *request = MSL.request("stray", XY, threads=[64])
    for gain in (2, 3):
        (tmp_path / "g.h").write_text(f"#define GAIN {gain}\n")
        with ThreadPoolExecutor(2) as pool:
            outcomes = [pool.submit(routes.run, Source(tmp_path / "k.metal", "msl"), *request) for _ in range(2)]
        for outcome in outcomes:
            np.testing.assert_array_equal(outcome.result().buffers["y"], gain * XY["x"])


def test_a_build_that_does_not_end_is_stopped(monkeypatch):
    monkeypatch.setenv("TILEX_BUILD_TIMEOUT", "0.1")
    with pytest.raises(InputError, match=r"sleep ran past the limit of 0\.1 s"):
        native.invoke(["sleep", "30"], "", None)
