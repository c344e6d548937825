"""What thread-level idioms are raised to, and how tiles are fitted. Each result is also run against its source."""

import re

import pytest

from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir import walk
from tilex.ir.devices import ASCEND_910B2, SM_90
from tilex.ir.printer import format_kernels
from tilex.rewrite.fitting import fit
from tilex.run.verify import Settings, Trial

SYNC = "threadgroup_barrier(mem_flags::mem_threadgroup);"
ROW_SUM = "threadgroup float s[64]; float v = 0; for (uint i = t; i < n; i += 64) v += x[b * n + i];"
ROWS = 'grid = ["rows"]\nbuffers = { x = "f32[rows, n]", y = "f32[rows]" }'
FLAT = 'grid = ["{}"]\nbuffers = {{ x = "f32[n]", y = "f32[n]" }}'


@pytest.fixture
def raised(tmp_path):
    def lift(body, table):
        (path := tmp_path / "k.metal").write_text(
            "#include <metal_stdlib>\nusing namespace metal;\n"
            "kernel void k(device const float *x, device float *y, constant uint &n,\n"
            "    uint b [[threadgroup_position_in_grid]], uint blocks [[threadgroups_per_grid]],\n"
            f"    uint t [[thread_index_in_threadgroup]]) {{\n{body}\n}}\n"
        )
        (tmp_path / "k.metal.toml").write_text(f"[k]\nthreads = [64]\n{table}\n")
        unit = pipeline.open_unit(path, Options())
        lifted = pipeline.lift_kernel(unit, "k", Options())
        assert lifted.checked, lifted.findings
        assert Trial(running.subject_of(unit, lifted, ()), Settings(work=2000)).run().passed
        return lifted.kernel

    return lift


def text(kernel):
    return re.split(r"\):\n", format_kernels([kernel]), maxsplit=1)[1]


def shapes(kernel):
    return [op.access.shape for op in walk.memory_ops(kernel.body)]


@pytest.mark.parametrize(
    "combining",
    [
        f"s[t] = v; {SYNC} for (uint d = 32; d; d /= 2) {{ if (t < d) s[t] += s[t + d]; {SYNC} }} v = s[0];",
        f"s[t] = v; {SYNC} for (uint d = 1; d < 64; d *= 2) {{ if (t % (2 * d) == 0) s[t] += s[t + d]; {SYNC} }} v = s[0];",
        f"for (uint d = 16; d; d /= 2) v += simd_shuffle_down(v, d); if (t % 32 == 0) s[t / 32] = v; {SYNC} v = s[0] + s[1];",
        f"for (uint d = 1; d < 32; d *= 2) v += simd_shuffle_xor(v, d); s[t] = v; {SYNC} v = s[5] + s[63];",
        f"s[63 - t] = v; {SYNC} v = 0; for (uint i = 0; i < 64; ++i) v += s[i];",
    ],
)  # fmt: skip
def test_any_tree_is_one_sum(raised, combining):
    body = text(raised(f"{ROW_SUM} {combining} if (t == 0) y[b] = v;", ROWS))
    assert body.count("sum(") == 1
    assert not re.search("arange|scratch|where", body)


def test_a_tree_that_skips_a_step_sums_only_what_it_did(raised):
    steps = f"s[t] = v; {SYNC} for (uint d = 32; d > 1; d /= 2) {{ if (t < d) s[t] += s[t + d]; {SYNC} }}"
    assert "* 2" in text(raised(f"{ROW_SUM} {steps} if (t == 0) y[b] = s[0];", ROWS))


@pytest.mark.parametrize(
    ("body", "grid"),
    [
        ("for (uint c = 0, i = (b * 64 + t) * 4; c < 4; ++c) if (i + c < n) y[i + c] = -x[i + c];", "cdiv(n, 256)"),
        ("uint i = (b * 64 + t) * 4; if (i + 4 <= n) *(device float4 *)(y + i) = -*(device const float4 *)(x + i); "
         "else for (; i < n; ++i) y[i] = -x[i];", "cdiv(n, 256)"),
        ("for (uint i = b * 64 + t; i < n; i += 64 * blocks) y[i] = -x[i];", "7"),
        ("uint each = (n + 6) / 7; for (uint i = b * each + t; i < min(n, b * each + each); i += 64) y[i] = -x[i];", "7"),
    ],
)  # fmt: skip
def test_any_sharing_of_a_map_fits_to_the_same_tiles(raised, body, grid):
    kernel = raised(body, FLAT.format(grid))
    assert "for " not in text(kernel)
    assert shapes(next(fit(kernel, SM_90))) == [(2048,), (2048,)]
    assert shapes(next(fit(kernel, ASCEND_910B2))) == [(8192,), (8192,)]


def test_a_padded_tile_is_a_transpose(raised):
    fill = "s[t / 8][t % 8] = x[(b * 8 + t / 8) * 8 + t % 8];"
    body = f"threadgroup float s[8][9]; {fill} {SYNC} y[t / 8 * 8 * n + b * 8 + t % 8] = s[t % 8][t / 8];"
    kernel = raised(body, 'grid = ["n"]\nbuffers = { x = "f32[8 * n, 8]", y = "f32[8, 8 * n]" }')
    assert "transpose(x[" in text(kernel)


def test_a_loop_whose_trips_depend_on_one_another_stays(raised):
    body = "for (uint i = t; i + 64 < n; i += 64) y[i + 64] = y[i] + x[i];"
    kernel = next(fit(raised(body, FLAT.format(1)), SM_90))
    assert set(shapes(kernel)) == {(64,)}


def test_passes_over_a_row_in_place_keep_their_order(raised):
    each = "for (uint i = t; i < n; i += 64)"
    total = f"s[t] = v; {SYNC} v = 0; for (uint i = 0; i < 64; ++i) v += s[i];"
    body = f"threadgroup float s[64]; float v = 0; y += b * n; {each} {{ y[i] *= y[i]; v += x[b * n + i]; }}"
    kernel = raised(f"{body} {total} {each} y[i] -= v;", ROWS.replace('y = "f32[rows]"', 'y = "f32[rows, n]"'))
    assert set(shapes(next(fit(kernel, SM_90)))) == {(2048,)}


def test_a_comparison_is_a_maximum_only_where_nan_allows(raised):
    loop = (
        "float v = -INFINITY; for (uint i = t; i < n; i += 64) {{ float e = x[b * n + i]; v = {}; }} y[b * 64 + t] = v;"
    )
    table = 'grid = ["rows"]\nbuffers = { x = "f32[rows, n]", y = "f32[rows, 64]" }'
    assert "max(" in text(raised(loop.format("e > v ? e : v"), table))
    assert "max(" not in text(raised(loop.format("v > e ? v : e"), table))


def test_later_forms_are_smaller_and_the_last_is_as_raised(raised):
    kernel = raised("if (b * 64 + t < n) y[b * 64 + t] = -x[b * 64 + t];", FLAT.format("cdiv(n, 64)"))
    sizes = [shapes(form)[0][0] for form in fit(kernel, SM_90)]
    assert sizes[:4] == [2048, 1024, 512, 256]
    assert sizes[-1] == 64
    assert {form.grid for form in fit(kernel, SM_90, may_regrid=False)} == {kernel.grid}
