"""Entry points, their arguments, and what is guessed without a launch file."""

from pathlib import Path

import numpy as np
import pytest

import metal
from tilex.ir.devices import APPLE7
from tilex.ir.kernel import Buffer, Space
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.ops import Store
from tilex.ir.parser import parse_kernels
from tilex.ir.printer import format_kernels
from tilex.lift.module import open_module
from tilex.safety.check import check
from tilex.safety.verdict import Verdict

TESTS = Path(__file__).parents[2]
ID = "uint t [[thread_position_in_grid]]"
FILL = f"template <typename T, int N = 2> kernel void fill(device T *y, {ID}) {{ y[t] = T(N) / 4; }}\n"


def test_instantiations_go_by_their_host_names():
    text = (
        f"{FILL}typedef decltype(fill<float>) fill_t;\n"
        'template [[host_name("fill_" "a")]] kernel fill_t fill<float, 1>;\n'
        'template [[host_name("fill_b")]] [[kernel]] void fill(device half *, uint);\n'
        f"namespace more {{ [[kernel]] void plain(device float *y, {ID}) {{ y[t] = 3; }} }}\n"
    )
    assert open_module(metal.source(text)).kernel_names() == ["fill_a", "fill_b", "plain"]
    for name, dtype, expected in (("fill_a", np.float32, 0.25), ("fill_b", np.float16, 0.5), ("plain", np.float32, 3)):
        values = {"y": np.zeros(4, dtype)}
        assert metal.interpreted(metal.lifted(text, metal.launch_for(values, [4]), name), values)["y"][3] == expected


def test_the_launch_file_instantiates_a_template():
    values = {"y": np.zeros(4, np.int16)}
    kernel = metal.lifted(FILL, metal.launch_for(values, [4], constants={"T": "i16", "N": 9}))
    assert metal.interpreted(kernel, values)["y"].tolist() == [2] * 4


def test_struct_fields_become_scalars_and_arrays_of_structs_buffers():
    kernel = metal.lifted(
        "struct P { uint n; float scale[2]; int2 at; };\n"
        f"kernel void k(constant P &p, constant P *one, device const P *many, device float *y, {ID}) {{\n"
        "    y[t] = p.scale[1] + one->n + many[t].n; }"
    )
    fields = ["n", "scale[0]", "scale[1]", "at.x", "at.y"]
    assert list(kernel.scalars) == [f"{name}.{field}" for name in ("p", "one") for field in fields]
    assert [param.name for param in kernel.params if isinstance(param, Buffer)] == ["many", "y"]


def test_a_function_constant_with_no_value_is_an_argument():
    text = (
        "constant int GAIN [[function_constant(0)]]; constant int UNUSED [[function_constant(1)]];\n"
        f"kernel void k(device int *y, {ID}) {{ y[t] = GAIN + 10 * is_function_constant_defined(GAIN); }}"
    )
    values = {"y": np.zeros(1, np.int32), "GAIN": 4}
    fixed, free = (metal.lifted(text, metal.launch_for(values, [1], constants=given)) for given in ({"GAIN": 3}, {}))
    assert (list(fixed.scalars), metal.interpreted(fixed, values)["y"]) == ([], 13)
    assert (list(free.scalars), metal.interpreted(free, values)["y"]) == (["GAIN"], 4)


def test_an_inlined_store_has_its_own_line_and_its_caller():
    kernel = metal.lifted(
        f"void put(device float *p) {{\n *p = 1; }}\nkernel void k(device float *y, {ID}) {{\n put(y + t); }}"
    )
    (store,) = [stmt for stmt in kernel.body if isinstance(stmt, Store)]
    assert (store.loc.line, store.loc.caller.line) == (4, 6)


def test_marks_line_ends_and_comments_change_nothing(tmp_path):
    text = (TESTS / "cases/msl/mean_center_good.metal").read_text()
    printed = []
    for variant in (
        text,
        "\ufeff" + text.replace("    ", "\t").replace(";\n", "; /* 平均 */ // \\ é\n").replace("\n", "\r\n"),
    ):
        (path := tmp_path / "k.metal").write_bytes(variant.encode())
        printed.append(format_kernels([next(open_module(Source(path, "msl")).lift("mean_center", Launch()))]))
    assert printed[0] == printed[1]


@pytest.mark.parametrize(
    ("name", "threads"),
    [
        ("tree_sum", (64,)),
        ("tiled_product", (8, 8)),
        ("double_buffered", (64,)),
        ("ragged_transpose", (8, 8)),
        ("cached_reverse", (64,)),
        ("early_return", (64,)),
        ("shuffled_sum", (32,)),
        ("grid_stride", (256,)),
    ],
)
def test_the_first_guess_is_the_count_that_the_kernel_was_written_for(name, threads):
    kernel = next(open_module(Source(TESTS / "safety/kernels/threads.metal", "msl")).lift(name, Launch()))
    assert (kernel.threads, kernel.inferred) == (threads, (f"threads = {list(threads)}",))


def test_guesses_keep_to_a_stated_limit():
    module = open_module(
        metal.source(f"[[max_total_threads_per_threadgroup(64)]] kernel void k(device int *y, {ID}) {{ y[t] = 1; }}")
    )
    assert [kernel.threads for kernel in module.lift("k", Launch())] == [(64,), (32,)]


@pytest.mark.parametrize("name", ["byte_strides", "sizes_in_a_buffer", "row_sum", "tiled_transpose"])
def test_the_first_guess_can_be_proved(name):
    kernel = next(open_module(Source(TESTS / "safety/infer_kernels/ordinary.metal", "msl")).lift(name, Launch()))
    assert check(kernel, APPLE7).verdict is Verdict.CONDITIONAL


CACHED_ROW = f"""
kernel void k(device const float *x, device float *y, constant uint &n, {ID}) {{
    float row[SIZE];
    for (uint i = 0; i < n; ++i) row[i] = x[t * n + i];
    for (uint i = 0; i < n; ++i) y[t * n + i] = row[n - 1 - i + SLIP];
}}"""


def _cached_row(size, slip, longest):
    text = CACHED_ROW.replace("SIZE", str(size)).replace("SLIP", str(slip))
    buffers = {"x": "f32[64, n]", "y": "f32[64, n]"}
    return metal.lifted(text, Launch(grid=[1], threads=[64], buffers=buffers, requires=[f"n <= {longest}"]))


@pytest.mark.parametrize("size", [8, 1024])
def test_an_array_with_run_time_indices_is_a_private_buffer(size):
    kernel, x = _cached_row(size, 0, size), np.arange(64 * 7, dtype=np.float32).reshape(64, 7)
    np.testing.assert_array_equal(metal.interpreted(kernel, {"x": x, "y": 0 * x, "n": 7})["y"], x[:, ::-1])
    assert check(kernel, APPLE7).verdict is Verdict.SAFE
    (again,) = parse_kernels(format_kernels([kernel]), "k.tile")
    assert [(buffer.space, buffer.private) for buffer in again.locals] == [(Space.SCRATCH, True)]


@pytest.mark.parametrize(("slip", "longest", "kind"), [(0, 9, "bounds"), (1, 7, "uninit")])
def test_faults_in_a_private_array_are_found(slip, longest, kind):
    report = check(_cached_row(8, slip, longest), APPLE7)
    assert report.verdict is Verdict.UNSAFE and kind in {finding.kind for finding in report.findings}
