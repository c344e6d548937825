"""`--keep-abi`."""

import re
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tilex
from tilex.cli.main import invoke
from tilex.ir.languages import Source
from tilex.ir.launch import read_launches
from tilex.ir.variants import variants_of
from tilex.run import routes

EXAMPLE = Path(__file__).parents[2] / "corpus" / "hosts"
ORIGINAL = """#include <metal_stdlib>
using namespace metal;
struct Shape { short unused; ulong bytes[2]; float gain; };
constant bool NEGATE [[function_constant(3 + 4)]];
template <class T>
kernel void scale(device T *out [[buffer(2)]], constant Shape &shape [[buffer(0)]],
                  device const char *src [[buffer(5)]], uint3 at [[thread_position_in_grid]]) {
    const ulong n = shape.bytes[1] / 4, i = at.y * n + at.x;
    if (at.x < n) out[i] = (NEGATE ? -shape.gain : shape.gain) * ((device const float *)src)[i];
}
template [[host_name("scale.f32")]] kernel decltype(scale<float>) scale<float>;
"""
HOST = """["scale.f32"]
grid = ["cdiv(n, 96)", "rows"]
threads = [96]
buffers = { src = "f32[rows, n]", out = "f32[rows, n]" }
bind = { "shape.bytes[1]" = "4 * n" }
"""
BODY = """
import triton
import triton.language as tl

@triton.jit
def times(x, y, size, by):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(y + i, tl.load(x + i, mask=i < size) * by, mask=i < size)
"""
TABLE = {
    "grid": ["cdiv(size, 32)"],
    "buffers": {"x": "f32[size]", "y": "f32[size]"},
    "scalars": {"size": "i32", "by": "f32"},
    "replaces": {"file": "scale.metal", "kernel": "scale.f32"},
    "takes": {"x": "src[block.y]", "y": "out[block.y]", "by": "shape.gain"},
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scale.metal").write_text(ORIGINAL)
    (tmp_path / "scale.metal.toml").write_text(HOST + "constants = { NEGATE = false }\n")
    (tmp_path / "times.py").write_text(BODY)
    return tmp_path


def replacing(folder, function=tilex.lower, **changes):
    return function(folder / "times.py", keep_abi=True, launch={"times": TABLE | changes})


def scaled(lowered, folder, variant=0):
    """What the saved output does to some rows under its saved launch file, and those rows."""
    file, table = lowered.save(folder / "new.metal")
    launch = variants_of("scale.f32", read_launches(table)["scale.f32"])[variant].launch
    x = np.arange(3 * 1001, dtype="f4").reshape(3, 1001)
    return routes.run(Source(file, "msl"), "scale.f32", launch, {"src": x, "out": 0 * x, "shape.gain": 2}).buffers[
        "out"
    ], x


def test_another_languages_body_runs_under_the_originals_signature_and_launch(folder):
    lowered = replacing(folder)
    for kept in (
        "struct Shape {\n    short unused;\n    ulong bytes[2];\n    float gain;\n};",
        "constant bool NEGATE [[function_constant(7)]];",
        "device float* out [[buffer(2)]],\n    constant Shape& shape [[buffer(0)]]",
        "device const char* src [[buffer(5)]]",
    ):
        assert kept in lowered.text
    y, x = scaled(lowered, folder)
    np.testing.assert_array_equal(y, 2 * x)


def test_a_kernels_own_variants_become_branches_on_its_function_constants(folder):
    (folder / "scale.metal.toml").write_text(HOST + "variants = { NEGATE = [false, true] }\n")
    lowered = tilex.lower(folder / "scale.metal", keep_abi=True)
    assert lowered.text.count("kernel void") == 1
    for variant, gain in enumerate((2, -2)):
        y, x = scaled(lowered, folder, variant)
        np.testing.assert_array_equal(y, gain * x)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"requires": ["size % 32 == 0"]}, "needs size % 32 == 0, which the launches of scale.f32 do not promise"),
        ({"buffers": {"x": "f16[size]", "y": "f32[size]"}}, "x holds f16, but src holds f32"),
        ({"takes": {"x": "src[block.y]", "y": "out[block.y]"}}, "nothing of scale.f32 stands for by"),
        ({"takes": TABLE["takes"] | {"size": "n - 1"}}, "needs axis 0 of x to be size long"),
        ({"takes": TABLE["takes"] | {"x": "out[block.y]"}}, "y and x may be the same memory"),
        (
            {"takes": TABLE["takes"] | {"x": "out[block.y]", "y": "src[block.y]"}},
            "writes src, which scale.f32 only reads",
        ),
        ({"takes": TABLE["takes"] | {"y": "out[0]"}}, "race"),
        ({"takes": TABLE["takes"] | {"x": "src[block.y + 1]"}}, "bounds"),
        ({"replaces": {"file": "absent.metal"}}, "cannot find absent.metal"),
        ({"replaces": {}}, "names none that it replaces"),
    ],
)
def test_a_binding_that_does_not_hold_is_refused(folder, changes, message):
    with pytest.raises(tilex.TilexError, match=re.escape(message)):
        replacing(folder, **changes).require()


def test_verify_sets_the_new_body_against_the_original(folder):
    [answer] = replacing(folder, tilex.verify, takes=TABLE["takes"] | {"by": 0.125})
    assert isinstance(answer.failure(), tilex.RunError)
    assert [run.passed for run in answer.verification.comparisons if run.label == "msl"].count(False) > 0


def test_explain_says_what_the_geometry_ruled_out(folder, capsys):
    assert invoke(["explain", str(folder / "scale.metal"), "--keep-abi"]) == 0
    said = capsys.readouterr().out
    assert re.search(r"ruled out by the kept geometry: \d+ threads a block\n +lost +msl: the host launches 96", said)


def test_a_triton_matvec_stands_in_for_ggmls(ggml_kernels, tmp_path):
    """At two of the host's four thread counts. `tilex verify --keep-abi` takes all."""
    name, table = "kernel_mul_mv_f16_f32_4", tomllib.loads((EXAMPLE / "matvec.py.toml").read_text())
    (tmp_path / "host.toml").write_text((EXAMPLE / "mul_mv.metal.toml").read_text().replace("[1, 2, 3, 4]", "[3, 4]"))
    table["matvec"]["replaces"]["launch"] = str(tmp_path / "host.toml")
    lowered = tilex.lower(EXAMPLE / "matvec.py", keep_abi=True, launch=table, include_dirs=[ggml_kernels])
    file, launches = lowered.save(tmp_path / "new.metal")
    assert '#include "common.h"' in lowered.text
    assert "struct" not in lowered.text
    new, random = Source(file, "msl", (ggml_kernels, *ggml_kernels.parents[:2])), np.random.default_rng(0)
    for variant, n in zip(variants_of(name, read_launches(launches)[name]), (324, 1156), strict=True):
        weights, x = random.normal(size=(2, 2, 6, n)).astype("f2"), random.normal(size=(4, 6, 2, n)).astype("f4")
        values = {"src0": weights, "src1": x, "dst": np.zeros((4, 6, 2, 6), "f4"), "r2": 3, "r3": 2}
        ours, theirs = (
            routes.run(source, name, variant.launch, values).buffers["dst"]
            for source in (new, replace(new, path=ggml_kernels / "mul_mv.metal"))
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        np.testing.assert_allclose(ours, x @ weights.repeat(2, 0).repeat(3, 1).swapaxes(2, 3).astype("f8"), atol=1e-3)
