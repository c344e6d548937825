"""Sums that follow a running maximum take new steps, share operands and reach matrix units, and keep their values."""

from pathlib import Path

import numpy as np
import pytest

from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir import ops, walk
from tilex.ir.devices import ASCEND_910B2, SM_90
from tilex.ir.languages import Source
from tilex.ir.parser import parse_kernels
from tilex.ir.types import F16
from tilex.rewrite.fitting import fit
from tilex.run.tile import run_kernel
from tilex.safety.check import check

CORPUS = Path(__file__).parents[2] / "corpus"
ROW = """# tilex 1
@kernel(grid=[rows])
def k(x: f32[rows, n], y: Out[f32[rows]], n: i32):
    row = block(0)
    peak = {floor}
    mass = {start}
    for t in range(0, n, 4096):
        v = where(t + arange(4096) < n, x[row, t:t + 4096], -inf)
        higher = max(peak, max(v))
        mass = {update}
        peak = higher
    y[row] = peak + log(mass)
"""
RESCALED = "mass * exp(peak - higher) + sum(exp(v - higher))"
PRODUCT = """# tilex 1
@kernel(grid=[1])
def k(a: f32[16, 32], b: {narrow}[32, 16], y: Out[f32[16, 16]]):
    y[0:16, 0:16] = dot(a[0:16, 0:32], f32(b[0:32, 0:16]))
"""


def parsed(text):
    return check(parse_kernels(text, "k.tile")[0], SM_90).kernel


def result(kernel, values):
    return run_kernel(kernel, Source(Path("k.tile"), "tile"), values).buffers["y"]


def steps(kernel):
    return [stmt.step.value for stmt in kernel.body if isinstance(stmt, ops.For)]


def products(kernel):
    return [node for node in walk.postorder(walk.all_inputs(kernel.body)) if isinstance(node, ops.Dot)]


@pytest.mark.parametrize(
    ("floor", "start", "update"),
    [
        ("-inf", "0.0", RESCALED),
        ("-inf", "1.0", "sum(exp(v + -higher)) + exp(peak - higher) * mass"),
        ("2.5", "3.0", RESCALED),
        ("-1e30", "0.0", RESCALED.replace("exp", "exp2")),
    ],
)
def test_a_shorter_step_gives_the_same_sum(floor, start, update):
    kernel = parsed(ROW.format(floor=floor, start=start, update=update))
    shorter = next(form for form in fit(kernel, ASCEND_910B2) if steps(form) == [256])
    x = np.random.default_rng(0).normal(size=(4, 5000)).astype(np.float32)
    x[1, :700], x[2, 300], x[3, 4500] = -np.inf, np.nan, 90  # whole steps of -inf are new to the shorter form
    values = {"x": x, "y": np.zeros(4, np.float32), "n": 5000}
    np.testing.assert_allclose(result(shorter, values), result(kernel, values), rtol=1e-5)
    assert len(list(walk.memory_ops(shorter.body))) == 2


@pytest.mark.parametrize(
    "update",
    [
        "mass * exp(peak - higher) + sum(exp(v - peak))",
        "mass * exp(higher - peak) + sum(exp(v - higher))",
        "mass * exp2(peak - higher) + sum(exp(v - higher))",
        "mass * exp(peak - higher) + sum(exp(v * 2.0 - higher))",
        "mass * exp(peak - higher) + sum(exp(v - higher) * mass)",
        "mass * exp(peak - higher) + sum(exp(v - higher)) + 1.0",
        "mass * exp(peak - higher) + sum(where(arange(4096) < 9, exp(v - higher), 0.0))",
        "where(t < 9000, mass * exp(peak - higher) + sum(exp(v - higher)), mass)",
    ],
)
def test_a_sum_that_depends_on_the_step_keeps_it(update):
    kernel = parsed(ROW.format(floor="-1e30", start="0.0", update=update))
    assert {step for form in fit(kernel, ASCEND_910B2) for step in steps(form)} == {4096}


@pytest.mark.parametrize("path", ["tile/attn_gqa.tile", "msl/attn_gqa.metal", "ascendc/attn_gqa.cpp"])
def test_blocks_that_read_the_same_rows_become_one_product(path):
    raised = pipeline.lift_kernel(pipeline.open_unit(CORPUS / path, Options()), "attn_gqa", Options()).kernel
    fitted = next(fit(raised, SM_90))
    assert check(fitted, SM_90).checked()
    assert {(node.left.dtype, node.shape) for node in products(fitted)} == {(F16, (16, 128))}
    assert len(fitted.grid) == len(raised.grid)
    normal = np.random.default_rng(1).normal
    values = {"batch": 2, "kv_heads": 2, "group": 19, "length": 150, "dim": 48, "scale": 0.2}
    values |= {name: normal(size=(2, 38, 48)).astype(np.float32) for name in ("q", "y")}
    values |= {name: normal(size=(2, 2, 150, 48)).astype(np.float16) for name in ("keys", "values")}
    np.testing.assert_allclose(result(fitted, values), result(raised, values), atol=3e-6)


@pytest.mark.parametrize("narrow", ["f16", "bf16"])
def test_a_split_operand_keeps_its_range_and_its_bits(narrow):
    kernel = parsed(PRODUCT.format(narrow=narrow))
    fitted = next(fit(kernel, SM_90))
    assert {node.left.dtype.value for node in products(fitted)} == {narrow}
    a = np.random.default_rng(2).uniform(1, 2, (16, 32)) * 2.0 ** np.linspace(-100, 120, 16)[:, None]
    a[3], a[4, 0], a[5, 1] = 0, np.inf, np.nan
    b = np.eye(32, 16, dtype=np.float32)
    b[20, 7] = -np.inf
    bits = b.astype(np.float16) if narrow == "f16" else (b.view(np.uint32) >> 16).astype(np.uint16)
    values = {"a": a.astype(np.float32), "b": bits, "y": np.zeros((16, 16), np.float32)}
    np.testing.assert_array_equal(result(fitted, values), result(kernel, values))
