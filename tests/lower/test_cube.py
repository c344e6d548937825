"""Products on an Ascend chip's cube unit, in Ascend C and PTO, and the flags between its cores."""

import re
from functools import cache

import numpy as np
import pytest

import ascend_support as ascend
import cube_programs as cube
import pipes_programs as tiles
import programs
from tilex.ir.errors import RunError, UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.launch import launch_path, read_launches
from tilex.lower.targets import assemble, emit
from tilex.rewrite.bands import in_bands
from tilex.run import routes
from tilex.run.ascend import measure
from tilex.run.native import kept_file

PAIRS = ascend.TESTS / "lift" / "ascendc" / "kernels" / "pairs.cpp"
FLAG = re.compile(r"CrossCore\w+Flag.*;")
FEW = {"rows": 3, "n": 70, "k": 40}


@cache
def output(name, target="ascendc"):
    return emit(tiles.checked(cube.KERNELS[name]), target)


def source(name, target="ascendc", edit=str):
    return Source(
        kept_file(f"{name}.{'pto' if target == 'pto' else 'cpp'}", edit(assemble([output(name, target)]))), target
    )


def report(name, edit=str):
    return ascend.checked(source(name, edit=edit).path, name, output(name).launch)


@pytest.mark.parametrize("name", cube.KERNELS)
def test_runs_on_the_cube_as_the_ir_does(name):
    values = cube.inputs(name)
    outcome, counts = measure(source(name), name, output(name).launch, values | {"cores": 2})
    cube.assert_agree(name, outcome.buffers, values)
    assert counts.matrix_instructions
    assert counts.scalar_accesses == 2 * (name == "picked")


@pytest.mark.parametrize("name", cube.KERNELS)
def test_runs_in_pto_as_the_ir_does(name):
    values = cube.inputs(name)
    cube.assert_agree(name, routes.run(source(name, "pto"), name, output(name, "pto").launch, values).buffers, values)
    assert ("pto.tmatmul" in output(name, "pto").text) == (name != "singles")  # whose depth is 20


def test_a_sum_stays_on_the_cube_until_its_loop_ends():
    values = cube.inputs("with_epilogue", {"rows": 32, "n": 64, "k": 320})
    _, counts = measure(source("with_epilogue"), "with_epilogue", output("with_epilogue").launch, values)
    assert counts.bytes_written == 32 * 64 * (4 + 2)
    assert counts.bytes_read == (32 + 64) * 320 * 2 + 32 * 64 * 4 + 64 * 4


@pytest.mark.parametrize("name", ["with_epilogue", "attention", "dequantising"])
def test_output_lifts_again_as_safe_and_leaves_no_workspace(name):
    kernel, values = ascend.raised(report(name)), cube.inputs(name, FEW)
    assert not kernel.locals
    cube.assert_agree(name, programs.interpreted(kernel, values), values)


def test_the_model_misses_each_flag_between_cores_that_is_taken_out():
    numbers = iter(range(100, 200))
    edited = source(
        "in_place", edit=lambda text: FLAG.sub(lambda flag: f"if (rows != {next(numbers)}) {flag[0]}", text)
    )
    run = routes.repeated(edited, "in_place", output("in_place").launch)
    last = next(numbers)
    assert last == 112
    run(cube.inputs("in_place", {"rows": last}))
    for rows in range(100, last):
        with pytest.raises(RunError) as caught:
            run(cube.inputs("in_place", {"rows": rows}))
        assert caught.value.kind in ("sync", "race", "uninit")


MUTANTS = {
    "no wait": (r"CrossCoreWaitFlag\(4\);", "", "with no CrossCoreSetFlag from PIPE_FIX"),
    "no signal": (r"CrossCoreSetFlag<2, PIPE_MTE3>\(0\);", "", "never ends"),
    "wrong pipe": (r"PIPE_MTE3>\(0\)", "PIPE_V>(0)", "with no CrossCoreSetFlag from PIPE_MTE3"),
    "too early": (r"(Fixpipe.*;)(\s.*\s*)(CrossCoreSetFlag.*;)", r"\3\1\2", "with no CrossCoreSetFlag from PIPE_FIX"),
    "left set": (r"(\n {8})CrossCoreWaitFlag\(5\);", "", "still set when the kernel ends"),
}


@pytest.mark.parametrize("mutant", MUTANTS)
def test_the_checker_refutes_a_flag_that_is_missing_or_misplaced(mutant):
    pattern, new, message = MUTANTS[mutant]
    found = report("in_place", lambda text: re.sub(pattern, new, text))
    assert found.verdict.value == "unsafe"
    assert any(finding.kind == "sync" and message in finding.message for finding in found.findings), found.findings


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("pto.sync.wait <PIPE_MTE2>, 4", "", "race"),
        ("pto.sync.set <PIPE_FIX>, 4", "", "sync"),
        ("<PIPE_FIX>", "<PIPE_M>", "race"),
    ],
)
def test_the_pto_interpreter_misses_a_flag_between_cores(old, new, kind):
    edited = source("in_place", "pto", lambda text: text.replace(old, new))
    with pytest.raises(RunError) as caught:
        routes.run(edited, "in_place", output("in_place", "pto").launch, cube.inputs("in_place", FEW))
    assert caught.value.kind == kind


def pairs_report(folder, *edits):
    text = PAIRS.read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return ascend.checked(ascend.written(folder, text), "doubled", read_launches(launch_path(PAIRS))["doubled"])


def test_a_source_with_two_vector_cores_raises_to_its_product(tmp_path):
    kernel = ascend.raised(pairs_report(tmp_path))
    values = programs.inputs(kernel, {"count": 3})
    expected = 2 * values["a"].astype(float).reshape(-1, 16) @ values["b"].astype(float).reshape(16, 16)
    assert not kernel.locals
    np.testing.assert_allclose(programs.interpreted(kernel, values)["y"].reshape(-1, 16), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([("i % 2 * AREA", "0")], "with no CrossCoreSetFlag from PIPE_MTE2"),
        ([("CrossCoreWaitFlag(FREE);", ""), ("CrossCoreSetFlag<2, PIPE_MTE2>(FREE);", "")], "CrossCoreSetFlag"),
        (
            [
                (
                    "CrossCoreSetFlag<2, PIPE_MTE2>(FREE);\n    for",
                    "for (int k = 0; k < 15; k++) CrossCoreSetFlag<2, PIPE_MTE2>(FREE);\n    for",
                )
            ],
            "more than 15",
        ),
    ],
)
def test_slots_and_counters_between_cores_are_followed(tmp_path, edits, message):
    found = pairs_report(tmp_path, *edits)
    assert found.verdict.value == "unsafe"
    assert any(finding.kind == "sync" and message in finding.message for finding in found.findings), found.findings


def test_cores_whose_loops_differ_are_refused(tmp_path):
    loop = "i < count; i++) {\n        LocalTensor<float> in"
    with pytest.raises(UnsupportedError, match="do not run alike"):
        pairs_report(tmp_path, (loop, loop.replace("count", "count - 1")))


@pytest.mark.parametrize(
    ("body", "needs"),
    [
        ("c[0:8, 0:8] = dot(a[0:8, 0:16], a[0:16, 0:8])", "at least 4,096 multiplications"),
        ("if max(a[0, 0:16]) > 0.0:\n        c[0:16, 0:16] = dot(a[0:16, 0:16], a[0:16, 0:16])", "tile's values"),
    ],
)
def test_says_why_a_product_stays_on_the_vector_unit(body, needs):
    kernel = programs.kernel(f"@kernel(grid=1)\ndef f(a: f16[16, 16], c: Out[f32[16, 16]]):\n    {body}")
    traits = emit(tiles.checked(kernel), "ascendc").traits
    assert not traits.matrix_unit
    assert needs in traits.matrix_needs


def test_rows_that_a_loop_carries_are_shared_among_blocks():
    tall = programs.kernel(re.sub(r"\b16\b", "64", cube.TEXT.split("\n\n")[1]))
    values, forms = programs.inputs(tall, cube.SIZES), list(in_bands(tall))
    assert [form.body[-1].access.shape for form in forms] == [(64, 32), (32, 32), (16, 32)]
    assert ascend.check(forms[-1], ascend.ASCEND_910B2).checked()
    programs.assert_agree(tall, programs.interpreted(forms[-1], values), programs.interpreted(tall, values))
    mixing = programs.kernel("""
@kernel(grid=1)
def f(x: Out[f32[64, 64]]):
    v = x[0:64, 0:64]
    x[0:64, 0:64] = v - sum(v, axis=0)[None, :]
""")
    assert len(list(in_bands(mixing))) == 1
