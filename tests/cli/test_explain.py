"""`explain` finds what a kernel does, on the right lines, and finds nothing in a kernel that does not do it."""

from pathlib import Path

import pytest

from tilex.cli.explain.entries import lines_text
from tilex.ir.errors import Loc

CORPUS = Path(__file__).parents[2] / "corpus"
ROW = '[k]\ngrid = ["rows"]\nthreads = [64]\nbuffers = { x = "f32[rows, 256]", y = "f32[rows, 64]" }\n'


def explained(tilex, path, *targets):
    done = tilex("explain", path, "--json", *(part for target in targets for part in ("-t", target)))
    assert done.status == 0, done.err
    return {item["kind"]: item for item in done.json["kernels"][0]["optimisations"]}


def text_of(item):
    """The source lines that an optimisation was found on."""
    return "\n".join(Path(place["file"]).read_text().split("\n")[place["line"] - 1] for place in item["lines"])


def outcomes(item):
    return {target: fate["outcome"] for target, fate in item["targets"].items()}


def metal(body):
    Path("k.metal.toml").write_text(ROW)
    Path("k.metal").write_text(
        "#include <metal_stdlib>\nusing namespace metal;\n"
        "kernel void k(device const float *x, device float *y, uint row [[threadgroup_position_in_grid]],\n"
        f"              uint i [[thread_position_in_threadgroup]]) {{\n{body}\n}}\n"
    )
    return "k.metal"


def test_names_are_no_evidence(tilex):
    body = "float simd_sum_online_softmax = x[row * 256 + i];\ny[row * 64 + i] = simd_sum_online_softmax;"
    assert explained(tilex, metal(body), "cuda") == {}
    assert "no optimisation found" in tilex("explain", "k.metal", "-t", "cuda").out


@pytest.mark.parametrize(
    ("body", "kind", "what", "line"),
    [
        (
            "float4 v = ((device const float4 *)x)[row * 64 + i];\ny[row * 64 + i] = v.x + v.y + v.z + v.w;",
            *("vector accesses", "16 bytes a thread", "float4 v"),
        ),
        (
            "float v = x[row * 256 + i];\ny[row * 64 + i] = simd_sum(v);",
            *("parallel reduction", "by SIMD-group operations", "simd_sum"),
        ),
        (
            "float v = x[row * 256 + i];\nfor (int d = 16; d; d /= 2)\n"
            "v += simd_shuffle_xor(v, d);\ny[row * 64 + i] = v;",
            *("parallel reduction", "by shuffles", "simd_shuffle_xor"),
        ),
        (
            "threadgroup float s[64];\ns[i] = x[row * 256 + i];\nfor (uint d = 32; d; d /= 2) {\n"
            "threadgroup_barrier(mem_flags::mem_threadgroup);\nif (i < d) s[i] += s[i + d];\n}\n"
            "threadgroup_barrier(mem_flags::mem_threadgroup);\ny[row * 64 + i] = s[0];",
            *("parallel reduction", "through shared memory", "s[i] += s[i + d]"),
        ),
        (
            "threadgroup float s[64];\ns[i] = x[row * 256 + i];\nthreadgroup_barrier(mem_flags::mem_threadgroup);\n"
            "y[row * 64 + i] = s[63 - i];",
            *("staging", "256 bytes", "s[i] = x"),
        ),
        (
            "threadgroup float s[2][64];\nfloat t = 0;\nfor (uint j = 0; j < row % 5; j++) {\n"
            "s[j % 2][i] = x[row * 256 + j * 64 + i];\nthreadgroup_barrier(mem_flags::mem_threadgroup);\n"
            "t += s[j % 2][63 - i];\n}\ny[row * 64 + i] = t;",
            *("double buffering", "one part of scratch", "s[j % 2][i] = x"),
        ),
        (
            "threadgroup float s[64];\ns[i] = 0;\nfor (uint j = 0; j < row; j++) {\n"
            "threadgroup_barrier(mem_flags::mem_threadgroup);\nif (i == 0) s[j * j % 64] = x[row * 256 + j % 256];\n}\n"
            "threadgroup_barrier(mem_flags::mem_threadgroup);\ny[row * 64 + i] = s[i];",
            *("left unraised", "scratch memory (s)", "s[j * j % 64]"),
        ),
    ],
    ids=["vector", "simd", "shuffles", "tree", "staging", "rotation", "unraised"],
)
def test_a_thread_kernel_shows_how_it_is_written(tilex, body, kind, what, line):
    found = explained(tilex, metal(body), "triton")
    assert what in found[kind]["what"]
    assert line in text_of(found[kind])
    assert ("left unraised" in found) == (kind == "left unraised") or kind == "double buffering"
    assert ("vector accesses" in found) == (kind == "vector accesses")
    assert ("parallel reduction" in found) == (kind == "parallel reduction")


def test_fates_come_from_each_targets_plan(tilex):
    found = explained(tilex, CORPUS / "triton/matmul.py", "triton", "cuda", "msl")
    assert "tl.dot" in text_of(found["matrix units"])
    assert outcomes(found["matrix units"])["msl"] == "refitted"
    assert "mma.sync" in found["matrix units"]["targets"]["cuda"]["why"]
    assert outcomes(found["double buffering"]) == {"triton": "kept", "cuda": "kept", "msl": "lost"}
    assert "block order" in found
    assert "fusion" not in found


def test_an_exact_f32_product_loses_the_tensor_cores(tilex):
    Path("k.tile").write_text(
        "# tilex 1\n@kernel(grid=[1])\ndef k(a: f32[32, 32], b: f32[32, 32], c: Out[f32[32, 32]]):\n"
        "    c[0:32, 0:32] = dot(a[0:32, 0:32], b[0:32, 0:32])\n"
    )
    found = explained(tilex, "k.tile", "cuda", "triton", "msl")
    assert outcomes(found["matrix units"]) == {"cuda": "lost", "triton": "lost", "msl": "kept"}
    assert "block order" not in found


def test_online_rescaling_needs_the_rescaling(tilex):
    source = CORPUS / "tile/attn_gqa.tile"
    found = explained(tilex, source, "triton")
    assert outcomes(found["online rescaling"]) == {"triton": "kept"}
    assert "fusion" in found
    Path("plain.tile").write_text(source.read_text().replace("exp(", "tanh("))
    assert "online rescaling" not in explained(tilex, "plain.tile", "triton")


def test_an_ascend_kernel_shows_its_queues_rows_and_cores(tilex):
    found = explained(tilex, CORPUS / "ascendc/q_proj.cpp", "ascendc", "cuda")
    assert "AllocTensor" in text_of(found["double buffering"])
    assert outcomes(found["double buffering"]) == {"ascendc": "kept", "cuda": "refitted"}
    assert outcomes(found["long-running blocks"]) == {"ascendc": "kept", "cuda": "refitted"}
    assert "share one load" in found["several rows a block"]["what"]


def test_an_unsafe_kernel_is_not_explained(tilex, source):
    done = tilex("explain", source("racy"), "-t", "cuda")
    assert (done.status, done.out, "race" in done.err) == (1, "", True)


def test_lines_are_listed_as_ranges():
    places = [Loc("a.h", 7), *(Loc("k.metal", line) for line in (3, 4, 5, 9))]
    assert lines_text(places, "k.metal") == "lines 3-5, 9; a.h line 7"
