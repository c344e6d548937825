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
