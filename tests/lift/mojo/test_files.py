"""Whole files: older spellings, host code, imports, faults and refusals."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest

import programs
from mojo_support import HEADER, ROOT, best_report, interpreted, lifted, line_of, written
from tilex.ir.devices import SM_90
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, read_launches
from tilex.lift.module import open_module
from tilex.lower.targets import assemble, emit
from tilex.safety.check import check

CASES = ROOT / "tests/cases/mojo"
EXPECTED = tomllib.loads((CASES / "expected.toml").read_text())
ONE_WARP = Launch(grid=[1], threads=[32], buffers={"y": "f32[32]"})
X = np.arange(64, dtype=np.float32)


@pytest.mark.parametrize("name", EXPECTED)
def test_seeded_faults(name):
    launch = read_launches(CASES / f"{name}.toml")[name]
    good, bad = (best_report(Source(CASES / f"{name}_{k}.mojo", "mojo"), name, launch) for k in ("good", "bad"))
    assert (good.verdict.value, bad.verdict.value) == ("safe", "unsafe")
    assert bad.findings[0].kind in EXPECTED[name]["kinds"]
    assert bad.findings[0].loc.line in EXPECTED[name]["lines"]


DATED = """
    from gpu import barrier, block_dim, block_idx, thread_idx
    from gpu.host import DeviceContext
    from layout import Layout, LayoutTensor
    from layout.tensor_builder import LayoutTensorBuild as tb

    alias TPB = 8
    alias layout = Layout.row_major(8, 8)

    fn window[layout: Layout, width: Int](
        out: LayoutTensor[mut=True, DType.float32, layout], a: LayoutTensor[mut=False, DType.float32, layout]
    ):
        row = tb[DType.float32]().row_major[TPB]().shared().alloc()
        row[thread_idx.x] = a[block_idx.x, thread_idx.x]
        barrier()
        var total: out.element_type = 0

        @parameter
        for k in range(width):
            if thread_idx.x - k < TPB:  # unsigned, so false to the left of the row
                last = row[thread_idx.x - k]
                total += last
        if thread_idx.x % 2:
            sign = Float32(-1)
        else:
            sign = Float32(1)
        out[block_idx.x, thread_idx.x] = sign * total + block_idx.x

    def main():
        with DeviceContext() as ctx:
            alias kernel = window[layout, 3]
            ctx.enqueue_function[kernel](out, a, grid_dim=8, block_dim=(TPB, 1))
"""


def test_the_spelling_of_2025_lifts_with_the_files_own_launch(tmp_path):
    source = written(tmp_path, DATED, "")
    assert open_module(source).kernel_names() == ["window"]
    report = best_report(source, "window")
    assert report.verdict.value == "conditional"
    assert report.kernel.inferred == ("threads = [8]", "width = 3", "grid = [8]")
    a = X.reshape(8, 8)
    sums = np.array([np.convolve(row, np.ones(3))[:8] for row in a])
    got = interpreted(report.kernel, {"a": a, "out": np.zeros_like(a)})["out"]
    np.testing.assert_array_equal(got, sums * np.tile([1, -1], 4) + np.arange(8)[:, None])


def test_the_launch_file_comes_before_the_files_own_launch(tmp_path):
    kernel = lifted(written(tmp_path, DATED, ""), "window", Launch(grid=[8], threads=[8], constants={"width": 1}))
    assert not kernel.inferred
    assert interpreted(kernel, {"a": X, "out": np.zeros_like(X)})["out"][2] == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("    ", "\t"),
        lambda text: text.replace(":\n", ":  # 注释 \"'\n#def x(\n"),
        lambda text: text + "def broken(:\n    x = [1, $\n",
        lambda text: text.replace("alias TPB", "def broken():\n    f(1, [\n  ?\nalias TPB"),
    ],
    ids=["BOM and CRLF", "tabs", "comments", "an error after", "an error before"],
)
def test_form_and_errors_elsewhere_change_nothing(tmp_path, change):
    source = written(tmp_path, DATED, "")
    source.path.write_bytes(change(source.path.read_text()).encode())
    assert interpreted(lifted(source, "window"), {"a": X, "out": np.zeros_like(X)})["out"][10] == 28


def test_a_syntax_error_in_a_kernel_has_its_line(tmp_path):
    source = written(tmp_path, "def k(y: Floats):\n    var t = thread_idx.x\n    y[t] = 1 + * 2\n    y[t] += 1\n")
    with pytest.raises(InputError, match="syntax error") as caught:
        lifted(source, "k")
    assert caught.value.loc.line == line_of(source, "1 + * 2")


def test_an_elementwise_closure_is_a_kernel(tmp_path):
    text = """
        def scale[L: TensorLayout](y: TileTensor[.float32, L, MutAnyOrigin], by: Float32, ctx: DeviceContext) raises:
            def step[width: Int, alignment: Int = 1](at: Coord) {var}:
                y.store(at, y.load[width](at) * by)

            elementwise[simd_width=4, target="gpu"](step, Coord(y.dim[0](), y.dim[1]()), ctx)
    """
    for grid in (None, [2]):
        launch = Launch(grid=grid, threads=[4], buffers={"y": "f32[rows, n]"})
        kernel = lifted(written(tmp_path, text), "scale", launch)
        got = interpreted(kernel, {"y": X[:63], "by": 2.0, "rows": 7, "n": 9})["y"]
        np.testing.assert_array_equal(got, 2 * X[:63])


def test_a_nested_kernel_takes_what_it_captures_as_arguments(tmp_path):
    text = """
        struct Shift[BY: Int]:
            comptime TWICE = 2 * Self.BY

            @staticmethod
            def execute(y: OutputTensor[dtype=DType.float32, rank=1], unused: Int, ctx: DeviceContext) raises:
                var flat = y.to_layout_tensor()

                def shift(n: Int):
                    if global_idx.x < n:
                        flat[global_idx.x] += Float32(Self.TWICE)

                ctx.enqueue_function[shift](y.size(), grid_dim=1, block_dim=64)
    """
    report = best_report(written(tmp_path, text), "shift", Launch(constants={"BY": 5}))
    assert [item.name for item in report.kernel.params] == ["n", "y"]
    np.testing.assert_array_equal(interpreted(report.kernel, {"y": X, "n": 64})["y"], X + 10)


def test_a_tensor_of_any_layout_needs_no_launch_file(tmp_path):
    text = """
        def fill[L: Layout](y: LayoutTensor[DType.float32, L, MutAnyOrigin], columns: Int):
            if thread_idx.x < columns:
                y[block_idx.x, thread_idx.x] = 1
    """
    report = best_report(written(tmp_path, text), "fill")
    assert report.verdict.value == "conditional"
    assert len(report.kernel.buffers["y"].shape) == 2


def test_a_helper_is_a_kernel_only_if_the_launch_file_names_it(tmp_path):
    text = "def inner(y: Floats):\n    y[thread_idx.x] = 1\ndef outer[IDLE: Int](y: Floats):\n    inner(y)\n"
    source = written(tmp_path, text)
    assert open_module(source).kernel_names() == ["outer"]
    assert [item.name for item in lifted(source, "outer").params] == ["y"]
    (tmp_path / "kernels.mojo.toml").write_text("[inner]\n")
    assert open_module(source).kernel_names() == ["inner", "outer"]


def test_imports_and_defines(tmp_path):
    (tmp_path / "utils.mojo").write_text("comptime BIAS = 3\ndef lift(v: Float32) -> Float32:\n    return v + BIAS\n")
    text = """
        from utils import lift as raised
        def k(y: Floats):
            y[thread_idx.x] = raised(Float32(get_defined_int["N", 1]()))
    """
    source = replace(written(tmp_path, text), defines=(("N", "40"),))
    assert interpreted(lifted(source, "k", ONE_WARP), {"y": X[:32]})["y"][5] == 43


def test_struct_arguments_tables_and_pools(tmp_path):
    text = """
        struct Options:
            var scale: Float32
            var sizes: IndexList[2]

        comptime SQUARES: Array[Float32, 10] = [0, 1, 4, 9, 16, 25, 36, 49, 64, 81]

        def k(y: Floats, options: Options):
            var pool = external_memory[UInt8, address_space=.SHARED, alignment=16]()
            var floats = pool.unsafe_offset(64).unsafe_bitcast[Float32]()
            var halves = pool.unsafe_bitcast[Float16]()
            floats[thread_idx.x] = SQUARES[thread_idx.x % 10] * options.scale
            halves[thread_idx.x] = Float16(options.sizes[1])
            barrier()
            y[thread_idx.x] = floats[31 - thread_idx.x] + Float32(halves[0])
    """
    report = best_report(written(tmp_path, text), "k", replace(ONE_WARP, buffers={"y": "f32[32]", "pool": "u8[192]"}))
    assert report.verdict.value == "safe"
    got = interpreted(report.kernel, {"y": X[:32], "options.scale": 2.0, "options.sizes[1]": 7})["y"]
    np.testing.assert_array_equal(got, 2 * ((31 - X[:32]) % 10) ** 2 + 7)


def test_an_array_of_run_time_length_is_kept_in_a_buffer(tmp_path):
    text = """
        def k(y: Floats, n: Int32):
            var kept = Array[Float32, 100](uninitialized=True)
            for i in range(Int(n)):
                kept[i] = y[thread_idx.x] * Float32(i)
            for i in range(Int(n)):
                y[thread_idx.x] += kept[Int(n) - 1 - i]
    """
    report = best_report(written(tmp_path, text), "k", replace(ONE_WARP, requires=["0 <= n <= 100"]))
    assert report.verdict.value == "safe"
    assert report.kernel.buffers["kept"].private
    np.testing.assert_array_equal(interpreted(report.kernel, {"y": X[:32], "n": 5})["y"], 11 * X[:32])


@pytest.mark.parametrize(("count", "verdict"), [("kept", "safe"), ("kept * 256", "unsafe")])
def test_a_compaction_may_narrow_its_counts_if_they_fit(tmp_path, count, verdict):
    text = f"""
        def k(y: Floats):
            var kept = 1 if y[thread_idx.x] > 0 else 0
            var place = block.prefix_sum[block_size=32, exclusive=True](UInt8({count}))
            barrier()
            if kept == 1:
                y[Int(place)] = Float32(thread_idx.x)
    """
    assert best_report(written(tmp_path, text), "k", ONE_WARP).verdict.value == verdict


COPYING = """
    def k(y: Floats):
        var stages = stack_allocation[64, Float32, address_space=.SHARED]()
        var total = Float32(0)
        async_copy[4](y + thread_idx.x, stages + thread_idx.x)
        async_copy_commit_group()
        for step in range(100):
            async_copy[4](y + thread_idx.x, stages + (step + 1) % 2 * 32 + thread_idx.x)
            async_copy_commit_group()
            async_copy_wait_group(1)
            barrier()  # publishes
            total += stages[step % 2 * 32 + 31 - thread_idx.x]
            barrier()
        y[thread_idx.x] = total
"""


def test_a_copy_must_be_waited_for(tmp_path):
    assert best_report(written(tmp_path, COPYING), "k", ONE_WARP).verdict.value == "safe"
    source = written(tmp_path, COPYING.replace("async_copy_wait_group(1)", "pass"))
    fault = best_report(source, "k", ONE_WARP).findings[0]
    assert (fault.kind, fault.severity, fault.loc.line) == ("race", "error", line_of(source, "total +="))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("wait_group(1)", "wait_group(2)"),
        ("async_copy_wait_group(1)", "barrier(); async_copy_wait_group(1); total += stages[step % 2 * 32]"),
        ("async_copy_wait_group(1)", "if thread_idx.x < 8: async_copy_wait_group(1)"),
    ],
    ids=["too few groups", "the barrier comes first", "only some threads"],
)
def test_a_wait_that_may_not_cover_a_read_is_refused(tmp_path, old, new):
    with pytest.raises(UnsupportedError, match="may be in flight"):
        lifted(written(tmp_path, COPYING.replace(old, new)), "k", ONE_WARP)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("y[t] = y.load[width=2, alignment=8](t % 16)[0]", "align"),
        ("if t < 16: y[t] = warp.sum(Float32(t))", "divergence"),
        ("var a = Array[Float32, 4](fill=0); y[t] = a[t % 5]", "bounds"),
        ("var a = Array[Float32, 4](uninitialized=True); a[0] = 1; y[t] = a[t % 2]", "uninit"),
    ],
)
def test_faults(tmp_path, line, kind):
    source = written(tmp_path, f"def k(y: Floats):\n    var t = thread_idx.x\n    {line}\n")
    report = best_report(source, "k", ONE_WARP)
    assert report.verdict.value == "unsafe"
    assert (kind, line_of(source, line)) in [(fault.kind, fault.loc.line) for fault in report.findings]


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("print(t)", UnsupportedError, "print"),
        ("y[t] = Float32(Float64(t) * 0.1)", UnsupportedError, "Float64"),
        ("y[t] = Float32(0.1 * t)", UnsupportedError, "Float64"),
        ("var s = 0.5; s += y[t]", UnsupportedError, "Float64"),
        ("y[t] = mystery(t)", UnsupportedError, "mystery"),
        ("y[t] = y.load[width=1, novel=True](t)", UnsupportedError, "novel"),
        ("y[t] = warp.shuffle_down(0xFF, y[t], 1)", UnsupportedError, "only some lanes"),
        ("y[Int(y) % 4] = 1", UnsupportedError, "address"),
        ("var a = Array[Float32, t](fill=0)", UnsupportedError, "run time"),
        ("var a = Array[Float32, 1 << 40](fill=0)", UnsupportedError, "4,096"),
        ("k(y)", UnsupportedError, "recursion"),
        ("raise Error()", UnsupportedError, "raise"),
        ("y[t] = y[t] + Float16(1)", InputError, "f32 and f16"),
        ("y[t] = Float32(2 ** 2 ** 40)", InputError, "no value"),
        ("comptime assert 1 > 2", InputError, "1 > 2"),
        ("y[t] = block.sum[block_size=64](y[t])", InputError, "64 threads"),
    ],
)
def test_refusals_name_the_construct_and_its_line(tmp_path, line, error, words):
    host = "def main():\n    ctx.enqueue_function[k]()\n"
    source = written(tmp_path, f"def k(y: Floats):\n    var t = thread_idx.x\n    {line}\n{host}")
    with pytest.raises(error, match=words) as caught:
        lifted(source, "k", ONE_WARP)
    assert caught.value.loc.line == HEADER.count("\n") + 3


def test_dividing_integers_is_refused_where_it_meant_float64(tmp_path):
    source = written(tmp_path, "fn k(y: Floats):\n    y[thread_idx.x] = Float32(thread_idx.x / 2)\n")
    with pytest.raises(UnsupportedError, match="Float64"):
        lifted(source, "k", ONE_WARP)


@pytest.mark.parametrize("seed", ["f16", 2, 4, 15])
def test_emitted_mojo_lifts_to_the_same_values(tmp_path, seed):
    kernel = programs.kernel(programs.operations(seed) if isinstance(seed, str) else programs.program(seed))
    emitted = emit(check(kernel, SM_90).checked(False), "mojo")
    again = lifted(written(tmp_path, assemble([emitted]), ""), emitted.name, emitted.launch)
    values = programs.inputs(kernel)
    results = (programs.interpreted(item, values) for item in (again, kernel))
    programs.assert_agree(kernel, *results, 2e-3 if isinstance(seed, str) else None)
