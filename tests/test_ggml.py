"""What becomes of two of ggml's kernels. `make ggml` runs their outputs against NumPy."""

import re
from pathlib import Path

import numpy as np
import pytest

from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir import ops, walk
from tilex.ir.devices import ASCEND_910B2
from tilex.ir.printer import format_kernels
from tilex.run.ascend import measure

LAUNCHES = Path(__file__).parent.parent / "corpus" / "ggml"
NORM, MATVEC = ("norm.metal", "kernel_rms_norm_f32_4"), ("mul_mv.metal", "kernel_mul_mv_f16_f32_4")


def lift(folder, file, name):
    options = Options(launch=LAUNCHES / f"{file}.toml")
    return pipeline.lift_kernel(pipeline.open_unit(folder / file, options), name, options)


@pytest.mark.parametrize(("kernel", "loops", "most_lines"), [(NORM, 2, 10), (MATVEC, 1, 8)])
def test_the_lifted_text_is_a_plain_tile_program(ggml_kernels, kernel, loops, most_lines):
    header, body = format_kernels([lift(ggml_kernels, *kernel).kernel]).split("\n):\n")
    assert not re.search(r"arange|barrier|flat|[sS]cratch|model=|where|reshape", header + body)
    assert body.count("in range(0, n, ") == loops
    assert len(body.splitlines()) <= most_lines


@pytest.mark.parametrize("kernel", [NORM, MATVEC])
def test_the_ascend_c_has_no_scalar_work_for_each_element(ggml_kernels, kernel):
    output = running.saved_output(
        pipeline.lower_kernel(lift(ggml_kernels, *kernel), "ascendc", ASCEND_910B2, Options())
    )
    rows, n = 8, 4100
    values = {"src0": np.ones((rows, n), "f4"), "dst": np.zeros((rows, n), "f4"), "args.eps": 0.0}
    if kernel is MATVEC:
        values = {"src0": np.ones((rows, n), "f2"), "src1": np.ones(n, "f4"), "dst": np.zeros(rows, "f4")}
    outcome, counts = measure(output.source, kernel[1], output.launch, values)
    np.testing.assert_allclose(outcome.buffers["dst"], n if kernel is MATVEC else 1, rtol=1e-6)
    assert counts.vector_instructions > 0
    assert counts.scalar_accesses <= 8 * rows


def test_the_staged_matrix_product_is_one_dot(ggml_kernels):
    raised = lift(ggml_kernels, "mul_mm.metal", "kernel_mul_mm_f16_f32").kernel
    [product] = [node for node in walk.postorder(walk.all_inputs(raised.body)) if isinstance(node, ops.Dot)]
    assert (product.left.shape, product.right.shape) == ((32, 32), (32, 64))
    assert [op.access.buffer for op in walk.memory_ops(raised.body)].count("dst") == 1
