"""A ring of scratch slots is read only where an earlier trip, or the code before the loop, has filled it."""

import pytest

from tilex.cli import pipeline
from tilex.cli.sources import Options

KERNEL = """#include <metal_stdlib>
using namespace metal;
kernel void ring(device const float *x, device float *y, constant uint &n, uint t [[thread_index_in_threadgroup]]) {
    threadgroup float slots[3][2][40];
    for (uint s = 0; s < 2; ++s)
        if (s < n) { slots[s][0][t] = x[s * 32 + t]; slots[s][1][t] = 1.0f; }
    float total = 0.0f;
    for (uint s = 0; s < n; ++s) {
        threadgroup_barrier(mem_flags::mem_threadgroup);
        if (s + 2 < n) { slots[(s + 2) % 3][0][t] = x[(s + 2) * 32 + t]; slots[(s + 2) % 3][1][t] = 2.0f; }
        total += slots[s % 3][0][31 - t] * slots[s % 3][1][t];
    }
    y[t] = total;
}
"""
LAUNCH = '[ring]\ngrid = [1]\nthreads = [32]\nbuffers = { x = "f32[n, 32]", y = "f32[32]" }\nrequires = ["n <= 4096"]\n'


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("", "", "safe"),
        ("s < 2; ++s", "s < 1; ++s", "unsafe"),
        ("if (s + 2 < n)", "if (s + 3 < n)", "unsafe"),
        ("[0][31 - t]", "[0][32 - t]", "unsafe"),
        ("slots[(s + 2) % 3][1][t] = 2.0f;", "", "unsafe"),
        ("if (s < n) {", "if (s < n && t > 0) {", "unsafe"),
    ],
)
def test_a_slot_is_filled_before_it_is_read(tmp_path, old, new, verdict):
    assert old in KERNEL
    (path := tmp_path / "ring.metal").write_text(KERNEL.replace(old, new))
    (tmp_path / "ring.metal.toml").write_text(LAUNCH)
    result = pipeline.check_kernel(pipeline.open_unit(path, Options()), "ring", Options())
    assert result.verdict.value == verdict
    assert {finding.kind for finding in result.findings} == ({"uninit"} if old else set())


#: A ring of two slots shares an array with a row that is read whole, in a loop too long to unroll.
POOLED = """#include <metal_stdlib>
using namespace metal;
kernel void ring(device const float *x, device float *y, constant uint &n, uint t [[thread_index_in_threadgroup]]) {
    threadgroup float pool[3 * 256];
    for (uint j = 0; j < 8; ++j) pool[j * 32 + t] = x[t];
    float total = 0.0f;
    for (uint s = 0; s < n; ++s) {
        threadgroup_barrier(mem_flags::mem_threadgroup);
        if (s + 1 < n) for (uint j = 0; j < 8; ++j) pool[(s + 1) % 2 * 256 + j * 32 + t] = x[(s + 1) * 32 + t];
        for (uint j = 0; j < 256; ++j) total += pool[s % 2 * 256 + j];
        for (uint j = 0; j < 8; ++j) pool[512 + j * 32 + t] = total;
    }
    y[t] = total;
}
"""


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        ("", "", set()),
        ("j < 256", "j < 257", {"race", "uninit"}),
        ("pool[512 + j", "pool[511 + j", {"race"}),
        ("j < 8; ++j) pool[j", "j < 7; ++j) pool[j", {"uninit"}),
    ],
)
def test_a_slot_is_read_in_a_loop_of_its_own(tmp_path, old, new, kinds):
    assert old in POOLED
    (path := tmp_path / "ring.metal").write_text(POOLED.replace(old, new))
    (tmp_path / "ring.metal.toml").write_text(LAUNCH)
    result = pipeline.check_kernel(pipeline.open_unit(path, Options()), "ring", Options())
    assert result.verdict.value == ("unsafe" if old else "safe")
    assert {finding.kind for finding in result.findings} <= kinds
