"""Emitted CUDA, MSL and Mojo: run by their own routes, read, and lifted again.

TILEX_SEEDS=N runs N random programs, and everything on every target.
"""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import programs
from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir import build
from tilex.ir.errors import CapacityError, InputError, ToolchainError, UnsupportedError
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.parser import parse_kernels
from tilex.lift.module import open_module
from tilex.lower.targets import assemble, emit
from tilex.run import native, routes
from tilex.run.mojo.compiler import executable
from tilex.safety.check import check
from tilex.safety.verdict import Report, Verdict

HERE = Path(__file__).parent
THOROUGH = "TILEX_SEEDS" in os.environ
WRITTEN = {kernel.name: kernel for kernel in parse_kernels((HERE / "threads.tile").read_text())}
SIZES = programs.SIZES | {"rows": 5, "m": 70, "n": 136, "k": 200, "eps": 1e-5, "pitch": 280, "step": 1, "span": 67}
SIZES |= {"args.p": 5, "args.nb[0]": 7, "args.nb[1]": 2**40, "tid": -3, "flag": False, "half": 0.333251953125}
RAGGED = SIZES | {"n": 37, "k": 45, "step": 3}
TOLERANCES = {"product": 1e-3, "short_ring": 1e-3, "cast_product": 1e-3, "row_sums": 1e-4, "chained": 2e-3}
OPERATIONS = [
    f"ops_{dtype}" for dtype in (*programs.FLOATS, *(programs.INTEGERS if THOROUGH else ("i8", "i32", "u64")))
]
RANDOM = [f"random_{seed}" for seed in range(int(os.environ.get("TILEX_SEEDS", 6)))]
ON_MOJO = [*WRITTEN, *OPERATIONS, *RANDOM] if THOROUGH else ["chained", "exp", "tally", "ops_f32"]
ON_CPP = [(name, target) for name in (*WRITTEN, "ops_f32") for target in ("cuda", "msl")]
ON_CPP += [
    (name, target)
    for k, name in enumerate([*OPERATIONS[1:], *RANDOM])
    for target in (("cuda", "msl") if THOROUGH else [("cuda", "msl")[k % 2]])
]


@cache
def kernel_of(name):
    kind, _, detail = name.partition("_")
    return WRITTEN.get(name) or programs.kernel(
        programs.operations(detail) if kind == "ops" else programs.program(int(detail))
    )


def emitted_for(kernel, target):
    return emit(Report(kernel, LANGUAGES[target].device, Verdict.SAFE).checked(), target)


@cache
def emitted(name, target):
    return emitted_for(kernel_of(name), target)


def source_of(output, target):
    return Source(native.kept_file(output.name + LANGUAGES[target].endings[0], assemble([output])), target)


def job(name, target, sizes=SIZES):
    output = emitted(name, target)
    values = programs.inputs(kernel_of(name), programs.SIZES if name.startswith("random") else sizes)
    return source_of(output, target), output.name, output.launch, values


def assert_runs_right(name, target, sizes=SIZES):
    kernel, arguments = kernel_of(name), job(name, target, sizes)
    got = routes.run(*arguments).buffers
    programs.assert_agree(kernel, got, programs.interpreted(kernel, arguments[-1]), TOLERANCES.get(name))


@pytest.mark.parametrize(("name", "target"), ON_CPP)
def test_runs_as_the_ir_does(name, target):
    assert_runs_right(name, target)


@pytest.mark.parametrize("target", ["cuda", "msl"])
@pytest.mark.parametrize("name", ["scaled_rows", "streamed", "strided", "flipped", "cast_product", "chained"])
def test_runs_at_sizes_that_no_vector_divides(name, target):
    assert_runs_right(name, target, RAGGED)


@pytest.fixture(scope="module")
def mojo():
    try:
        executable()
    except ToolchainError:
        pytest.skip("needs the Mojo compiler")
    routes.prepare([job(name, "mojo") for name in ON_MOJO], compile_checks=THOROUGH)


@pytest.mark.parametrize("name", ON_MOJO)
def test_mojo_runs_as_the_ir_does(name, mojo):
    assert_runs_right(name, "mojo")


@pytest.mark.parametrize("name", ON_MOJO if THOROUGH else ["chained"])
def test_mojo_builds_for_nvidia_and_apple_without_warnings(name, mojo):
    assert [compiled.warnings for compiled in routes.compile_check(*job(name, "mojo"))] == [(), ()]


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    path = tmp_path_factory.mktemp("nvcc") / "all.cu"
    path.write_text(assemble([emitted(name, "cuda") for name in (*WRITTEN, "ops_bf16", "ops_u64")]))
    # PyTorch's extensions are built with these macros.
    flags = ["-arch=sm_90", "-ptx", "-Werror=all-warnings", "-D__CUDA_NO_HALF_CONVERSIONS__"]
    subprocess.run(["nvcc", *flags, path.name], cwd=path.parent, check=True)
    text = path.with_suffix(".ptx").read_text()
    return {body.split("(")[0]: body for body in text.split(".entry ")[1:]}


def test_rows_are_read_16_bytes_at_a_time_and_stay_in_registers(ptx):
    assert {re.sub(r"\.[fub]32", "", load) for load in re.findall(r"ld\.global\S*", ptx["row_sums"])} == {
        "ld.global.nc.v4"
    }
    assert not any(".local" in ptx[name] for name in ("row_sums", "streamed", "product", "chained"))


def test_products_use_tensor_cores_fed_by_asynchronous_copies(ptx):
    for instruction in ("mma.sync.aligned.m16n8k16", "ldmatrix", "cp.async.cg", "cp.async.wait_group 1"):
        assert instruction in ptx["product"]
    assert "ld.global" not in ptx["product"]


@pytest.mark.parametrize("rows", [6, 8])
def test_a_product_of_few_rows_is_padded_onto_the_tensor_cores(rows):
    kernel = programs.kernel(f"""
@kernel(grid=1)
def few(a: f16[{rows}, 32], b: f16[32, 16], y: Out[f32[{rows}, 16]], total: Out[f32[16]]):
    product = dot(a[0:{rows}, 0:32], b[0:32, 0:16])
    y[0:{rows}, 0:16] = product
    total[0:16] = sum(product, axis=0)
""")
    output = emitted_for(kernel, "cuda")
    a, b = (np.arange(m * n).reshape(m, n).astype(np.float16) % 7 for m, n in ((rows, 32), (32, 16)))
    values = {"a": a, "b": b, "y": np.zeros((rows, 16), np.float32), "total": np.zeros(16, np.float32)}
    got, wanted = routes.run(source_of(output, "cuda"), "few", output.launch, values).buffers, a.astype(float) @ b
    assert "tx_mma_f16(" in output.text
    assert (got["y"].tolist(), got["total"].tolist()) == (wanted.tolist(), wanted.sum(axis=0).tolist())


def test_only_a_loop_of_several_loads_asks_for_more_registers():
    text = (HERE / "threads.tile").read_text().replace("256", "512")
    [wide] = [kernel for kernel in parse_kernels(text) if kernel.name == "row_sums"]
    assert "__launch_bounds__(128, 1)" in emitted_for(wide, "cuda").text
    assert "nvvm.minctasm" in emitted_for(wide, "mojo").text
    assert "__launch_bounds__(32)" in emitted("streamed", "cuda").text


def test_f32_is_cut_to_tf32_only_where_that_was_allowed():
    assert emitted("other_products", "cuda").text.count("tx_mma_tf32(") == 1


def test_simd_matrices_are_fed_straight_from_device_memory():
    for name in ("product", "cast_product"):
        text = emitted(name, "msl").text
        assert "tx_multiply(" in text
        assert not re.search(r"threadgroup(_barrier| half| float| bfloat| uint4)", text)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("streamed", 0),
        ("row_sums", 0),
        ("in_place", 0),
        ("two_halves", 0),
        ("own_columns", 0),
        ("product", 1),
        ("chained", 1),
        ("shifted", 2),
    ],
)
def test_barriers_stand_only_where_threads_exchange_data(name, count):
    assert emitted(name, "cuda").text.count("__syncthreads()") == count


def test_a_barrier_fences_device_memory_only_if_that_carries_the_dependence():
    assert "mem_device" in emitted("shifted", "msl").text
    assert "mem_device" not in emitted("flipped", "msl").text


def test_a_size_that_only_the_host_knows_stays_out_of_the_kernel():
    unit = pipeline.open_unit(Path(__file__).parents[2] / "corpus/tile/attn_gqa.tile", Options())
    lifted = pipeline.lift_kernel(unit, "attn_gqa", Options())
    result = pipeline.lower_kernel(lifted, "mojo", LANGUAGES["mojo"].device, Options())
    assert result.emitted, result.error


def test_a_clause_saves_the_second_version():
    kernel = WRITTEN["scaled_rows"]
    aligned = replace(kernel, requires=(build.eq(build.mod(build.symbol("n"), 8), 0),))
    assert "tx_mod(n, 8) == 0 ? scaled_rows<true> : scaled_rows<false>" in emitted("scaled_rows", "cuda").text
    assert "if n % 8 == 0:" in emitted("scaled_rows", "mojo").text
    assert "else" not in emitted_for(aligned, "cuda").text


@pytest.mark.parametrize("name", ["scaled_rows", "row_sums", "streamed"])
def test_capped_sizes_keep_the_kernel_in_32_bits(name):
    assert "int64_t" not in emitted(name, "cuda").text.partition("cudaError_t launch_")[0]


def test_stages_give_way_before_shared_memory_runs_out():
    deep = replace(WRITTEN["product"], stages=6)
    small = Report(deep, replace(LANGUAGES["cuda"].device, scratch_bytes=60_000), Verdict.SAFE).checked()
    assert '"n"(4)' in emitted_for(deep, "cuda").text
    assert '"n"(0)' in emit(small, "cuda").text


def test_a_tile_past_threadgroup_memory_is_refused():
    text = "@kernel(grid=1)\ndef f(x: f32[128, 128], y: Out[f32[128, 128]]):\n"
    with pytest.raises(CapacityError, match="65,536 bytes of shared memory"):
        emitted_for(programs.kernel(text + "    y[0:128, 0:128] = transpose(x[0:128, 0:128])"), "msl")


def test_metal_refuses_64_bit_atomics():
    with pytest.raises(UnsupportedError, match="no atomic add of i64"):
        emitted_for(programs.kernel("@kernel(grid=1)\ndef f(y: Out[i64[1]]):\n    atomic_add(y[0], i64(1))"), "msl")


def test_numbers_past_metals_slots_travel_in_a_struct():
    names = [f"s{k}" for k in range(32)]
    head = f"@kernel(grid=1)\ndef f(y: Out[i32[1]], {', '.join(f'{name}: i32' for name in names)}):"
    kernel = programs.kernel(f"{head}\n    y[0] = {' + '.join(f'{k} * {name}' for k, name in enumerate(names, 1))}")
    output, values = emitted_for(kernel, "msl"), programs.inputs(kernel, {name: k for k, name in enumerate(names)})
    assert "buffer(2)" not in output.text
    got = routes.run(source_of(output, "msl"), "f", output.launch, values).buffers
    assert got["y"][0] == sum(k * (k + 1) for k in range(32))


def test_the_cuda_launcher_refuses_sizes_that_break_a_clause():
    source, name, launch, values = job("row_sums", "cuda", RAGGED)
    with pytest.raises(InputError, match="refuses these arguments"):
        routes.run(source, name, replace(launch, requires=[]), values)


METAL_HOST = """
int main() {
    MTL::ComputeCommandEncoder encoder;
    MTL::ComputePipelineState pipeline{1024}, narrow{64};
    MTL::Buffer big{1L << 40}, small{16};
    auto show = [](const char* lacking) { printf("%s\\n", lacking ? lacking : "done"); };
    show(launch_row_sums(&encoder, &pipeline, &big, {&big, 32}, &big, 9, 16));
    show(launch_row_sums(&encoder, &pipeline, &big, &big, &big, 0, 16));
    show(launch_row_sums(&encoder, &pipeline, &big, &big, &big, 9, 12));
    show(launch_row_sums(&encoder, &pipeline, &big, &big, &big, 1L << 20, 1L << 20));
    show(launch_row_sums(&encoder, &pipeline, &big, &big, &big, 1L << 32, 16));
    show(launch_row_sums(&encoder, &pipeline, &big, &big, &small, 9, 16));
    show(launch_row_sums(&encoder, &pipeline, &big, {&big, 4}, &big, 9, 16));
    show(launch_row_sums(&encoder, &narrow, &big, &big, &big, 9, 16));
    show(launch_in_place(&encoder, &pipeline, &big, 1L << 31, 1L << 40));
}
"""


def test_the_metal_launcher_binds_dispatches_and_refuses(tmp_path):
    (tmp_path / "host.cpp").write_text(assemble([emitted(name, "msl") for name in WRITTEN]) + METAL_HOST)
    options = ["-std=c++17", "-Wall", "-Werror", f"-I{HERE / 'mock_metal'}", "host.cpp", "-o", "host"]
    subprocess.run([*native.compiler(), *options], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "host"], capture_output=True, text=True, check=True).stdout.splitlines() == [
        "0:+0 1:+32 2:+0 3:9/4 4:10/4 3x128 done",
        "done",
        "n % 8 == 0",
        "rows * n <= 1073741824",
        "rows to fit in i32",
        "all of y, aligned to 4 bytes",
        "all of x, aligned to 16 bytes",
        "128 threads in a threadgroup",
        "all of x, aligned to 4 bytes",
    ]


@pytest.mark.parametrize("target", ["msl", "mojo"])
@pytest.mark.parametrize("name", ["scaled_rows", "streamed", "row_sums", "shifted", "flipped", *["chained"] * THOROUGH])
def test_output_lifts_again_as_safe_and_to_the_same_values(name, target):
    kernel, (source, entry, launch, values) = WRITTEN[name], job(name, target)
    report = check(next(open_module(source).lift(entry, launch)), LANGUAGES[target].device)
    assert report.verdict is Verdict.SAFE, report.findings
    got, expected = (programs.interpreted(each, values) for each in (report.kernel, kernel))
    programs.assert_agree(kernel, got, expected, TOLERANCES.get(name))
