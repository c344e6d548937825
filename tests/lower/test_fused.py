"""Epilogues, dequantising loads and an online softmax keep the matrix units on every GPU target."""

import importlib.util
import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir import walk
from tilex.ir.languages import LANGUAGES
from tilex.ir.ops import Dot
from tilex.run import routes

UNITS = {"triton": "tl.dot(", "tilelang": "T.gemm(", "cuda": "tx_mma_f16(", "mojo": "tx_mma(", "msl": "tx_multiply("}
PRODUCTS = {"causal": 4, "gated": 2, "dequantised": 1}
RUNS = [(name, target) for name in PRODUCTS for target in UNITS]
if "TILEX_SEEDS" not in os.environ:
    RUNS = [("causal", "cuda"), ("causal", "msl"), ("causal", "tilelang"), ("gated", "msl"), ("dequantised", "cuda")]


@cache
def lifted(name):
    return pipeline.lift_kernel(pipeline.open_unit(Path(__file__).with_name("fused.py"), Options()), name, Options())


@cache
def lowered(name, target):
    return pipeline.lower_kernel(lifted(name), target, LANGUAGES[target].device, Options())


def case(name, m=70, n=136, k=96):
    """Inputs, and the right output."""
    generator = np.random.default_rng(0)

    def normal(*shape, scale=1.0):
        return (generator.standard_normal(shape) * scale).astype(np.float16)

    if name == "causal":
        q, keys, values = normal(3, 256, 32, scale=3.0)
        weights = np.tril(np.exp2(q.astype(float) @ keys.T * 0.02))
        return {"q": q, "keys": keys, "values": values}, weights @ values / weights.sum(axis=1, keepdims=True)
    x = normal(m, k, scale=0.1)
    if name == "gated":
        (gate, up), bias = normal(2, k, n), normal(n).astype(np.float32)
        gates, ups = x.astype(float) @ gate + bias, x.astype(float) @ up
        return {"x": x, "gate": gate, "up": up, "bias": bias}, gates / (1 + np.exp(-gates)) * ups
    weights, scales = generator.integers(-128, 128, (n, k), np.int8), normal(n, scale=0.01)
    return {"x": x, "weights": weights, "scales": scales}, np.maximum(x.astype(float) @ (weights.T * scales), 0)


@pytest.mark.parametrize(("name", "target"), RUNS)
def test_gives_the_right_values(name, target):
    if target == "tilelang" and not importlib.util.find_spec("tilelang"):
        pytest.skip("needs TileLang")
    output, (values, wanted) = running.saved_output(lowered(name, target)), case(name)
    values["out"] = np.full(wanted.shape, np.nan, np.float16)
    got = routes.run(output.source, name, output.launch, values).buffers["out"]
    np.testing.assert_allclose(got.reshape(wanted.shape), wanted, rtol=2e-3, atol=4e-3)


@pytest.mark.parametrize("target", UNITS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_every_product_is_on_the_matrix_unit(name, target):
    result = lowered(name, target)
    assert result.emitted.text.count(UNITS[target]) >= PRODUCTS[name]
    assert len(result.emitted.launch.buffers) == len(case(name)[0]) + 1, "nothing else is in global memory"


def test_an_operand_of_two_products_comes_straight_from_device_memory_in_msl():
    assert "threadgroup_barrier" not in lowered("gated", "msl").emitted.text


def test_only_a_lone_product_on_warp_groups_gets_the_wide_tile():
    def shapes(name, target):
        nodes = walk.postorder(walk.all_inputs(lowered(name, target).kernel.body))
        return [node.shape for node in nodes if isinstance(node, Dot)]

    assert shapes("dequantised", "triton") == shapes("dequantised", "tilelang") == [(128, 256)]
    assert shapes("dequantised", "cuda") == [(128, 128)]
    assert shapes("gated", "triton") == [(128, 128)] * 2
    assert lowered("gated", "cuda").kernel.threads == (256,)


def test_a_short_second_loop_leaves_the_pipeline_to_the_first():
    text = lowered("causal", "tilelang").emitted.text
    assert re.findall(r"T\.(Pipelined|serial)", text) == ["Pipelined", "serial"]


def test_rings_that_feed_tensor_cores_have_no_padding():
    assert f"{3 * 3 * 128 * 64 * 2:,} bytes" in lowered("gated", "cuda").emitted.traits.staging
