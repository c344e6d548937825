"""Emitted TileLang: lowered by TileLang, its CUDA run on the CPU fibers, and compiled for sm_90."""

import os
import shutil
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

import programs
from lower.tile_kernels import KERNELS, assert_agree, inputs, interpreted
from tilex.ir.devices import SM_90
from tilex.ir.errors import CapacityError, InputError
from tilex.ir.languages import Source
from tilex.lower.targets import assemble
from tilex.lower.tilelang import emit
from tilex.run import native, routes
from tilex.safety.verdict import Report, Verdict

needs_tilelang = pytest.mark.skipif(not find_spec("tilelang"), reason="needs tilelang")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

#: Each of these is something that TileLang's simplifier gets wrong when it is spelled plainly.
TRAPS = programs.kernel("""
@kernel(grid=1)
def random_traps(x: f32[2, 64], u: u32[64], y: Out[f32[6, 64]], z: Out[i32[4, 64]]):
    a = x[0, 0:64]
    b = x[1, 0:64]
    w = u[0:64]
    y[0, 0:64] = a - a
    y[1, 0:64] = (a + 16777216.0) - 16777216.0
    y[2, 0:64] = a * 0.0
    y[3, 0:64] = where(~((a < b) & (b < 2.0)), 1.0, 2.0)
    y[4, 0:64] = where(a != a, -3.4028234663852886e38, 0.0)
    y[5, 0:64] = a / 3.0
    z[0, 0:64] = i32(w) % 5
    z[1, 0:64] = i32(i8(w & 255) < 0)
    z[2, 0:64] = (i32(w) * 65536) // 65536
    z[3, 0:64] = i32(u8(i32(arange(64)) + 224) < 100)
""")
EVERY = "TILEX_SEEDS" in os.environ
RUN = ["shifted", "converted_product", "online", "matvec", "turned", "staged", "control", "tally", "blocks_of_bytes"]
RUN += ["dot_f32_3", "dot_bf16_8", "dot_i8_32", "shapes_0", "ops_f16"]
SEEDS = range(int(os.environ.get("TILEX_SEEDS", 2)))


def emitted(kernel):
    return emit(Report(kernel, SM_90, Verdict.SAFE).checked())


def arguments(kernel):
    output = emitted(kernel)
    return Source(native.kept_file(f"{kernel.name}.py", assemble([output])), "tilelang"), kernel.name, output.launch


@needs_tilelang
@pytest.mark.parametrize("name", KERNELS if EVERY else RUN)
def test_runs_as_the_ir_does(name):
    kernel, values = KERNELS[name], inputs(KERNELS[name])
    assert_agree(kernel, routes.run(*arguments(kernel), values).buffers, interpreted(kernel, values))


@needs_tilelang
@pytest.mark.parametrize("seed", ["traps", *SEEDS])
def test_exact_programs_give_exactly_the_same(seed):
    kernel = TRAPS if seed == "traps" else programs.kernel(programs.program(seed))
    values = programs.inputs(kernel)
    programs.assert_agree(kernel, routes.run(*arguments(kernel), values).buffers, programs.interpreted(kernel, values))


@needs_tilelang
@needs_nvcc
@pytest.mark.parametrize("name", KERNELS if EVERY else ["ordered_product"])
def test_compiles_for_sm_90(name):
    [compiled] = routes.compile_check(*arguments(KERNELS[name]), inputs(KERNELS[name]))
    assert "sm_90" in compiled.route


@needs_tilelang
def test_the_route_runs_the_text_that_it_is_given():
    kernel = KERNELS["wide_rows"]
    source, name, launch = arguments(kernel)
    changed = native.kept_file("changed.py", source.path.read_text().replace("+ 1.0", "+ 3.0"))
    values = inputs(kernel)
    got = routes.run(Source(changed, "tilelang"), name, launch, values).buffers["y"]
    np.testing.assert_allclose(got.reshape(-1), interpreted(kernel, values)["y"] + 2, atol=1e-5)


@needs_tilelang
def test_a_product_whose_blocks_run_in_groups_gives_every_tile():
    kernel = programs.kernel("""
@kernel(grid=[2, 2], stages=2, threads=[128])
def grouped(a: f16[128, 64], b: f16[64, 128], c: Out[f32[128, 128]]):
    r = block(1) * 64
    col = block(0) * 64
    acc = zeros(f32[64, 64])
    for j in range(0, 64, 32):
        acc += dot(a[r:r + 64, j:j + 32], b[j:j + 32, col:col + 64])
    c[r:r + 64, col:col + 64] = acc
""")
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-4, 5, shape).astype(np.float16) for shape in ((128, 64), (64, 128)))
    got = routes.run(*arguments(kernel), {"a": a, "b": b, "c": np.zeros((128, 128), np.float32)}).buffers["c"]
    assert "T.use_swizzle" in emitted(kernel).text
    np.testing.assert_array_equal(got, a.astype(np.float32) @ b)


@needs_tilelang
def test_launcher_checks_the_clauses():
    source, name, launch = arguments(KERNELS["scaled_rows"])
    values = {"x": np.zeros((2, 6), np.float32), "w": np.zeros(6, np.float16), "y": np.zeros((2, 6), np.float32)}
    with pytest.raises(InputError, match="this kernel needs n % 4 == 0"):
        routes.run(source, name, replace(launch, requires=[]), values | {"eps": 1.0})


def test_a_tile_program_keeps_its_form():
    text = emitted(KERNELS["online"]).text
    assert text.count("T.gemm(") == 2
    assert "T.Pipelined(T.ceildiv(n, 64), num_stages=2)" in text
    assert "T.reduce_max(scores" in text
    assert text.count("T.alloc_shared") == 3, "only the three loaded operands leave the registers"


def test_only_a_plain_pipeline_on_warp_groups_uses_the_tensor_memory_accelerator():
    using = [name for name in KERNELS if "product" in name and "_suit_tma" in emitted(KERNELS[name]).text]
    assert using == ["converted_product", "ordered_product"]


@pytest.mark.parametrize(("rows", "step", "stages"), [(16, 128, 1), (16, 64, 2), (64, 64, 3)])
def test_thin_products_take_only_the_stages_that_keep_memory_busy(rows, step, stages):
    kernel = programs.kernel(f"""
@kernel(grid=1, threads=[128], stages=3)
def chained(x: f16[{rows}, 128], a: f16[128, n], b: f16[n, 128], y: Out[f32[{rows}, 128]]):
    left = x[0:{rows}, 0:128]
    acc = zeros(f32[{rows}, 128])
    for j in range(0, n, {step}):
        acc += dot(f16(dot(left, a[0:128, j:j + {step}])), b[j:j + {step}, 0:128])
    y[0:{rows}, 0:128] = acc
""")
    assert f"num_stages={stages})" in emitted(kernel).text


def test_an_f32_product_is_not_cut_to_tf32():
    assert "T.gemm" not in emitted(KERNELS["dot_f32_16"]).text


def test_stages_shrink_to_fit_and_then_the_kernel_is_refused():
    assert "num_stages=150" in emitted(replace(KERNELS["product"], stages=200)).text
    with pytest.raises(CapacityError, match="bytes of shared memory"):
        emit(Report(KERNELS["online"], replace(SM_90, scratch_bytes=8192), Verdict.SAFE).checked())
