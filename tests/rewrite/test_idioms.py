"""Each of `idioms.metal` is fitted as the plain tile program that it computes, with the values that it had."""

from pathlib import Path

import numpy as np
import pytest

from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir import ops, walk
from tilex.ir.devices import SM_90
from tilex.rewrite.fitting import fit
from tilex.run.tile import run_kernel
from tilex.safety.check import check

HALF, SINGLE = np.float16, np.float32
PRODUCT = {"m": 96, "n": 64, "k": 96, "a": (HALF, 96, 96), "b": (HALF, 96, 64), "c": (SINGLE, 96, 64)}
PACKED = {**PRODUCT, "groups": 3, "b": (np.uint8, 64, 48), "scales": (HALF, 64, 3)}
ROWS = {"rows": 2, "n": 300, "x": (SINGLE, 2, 300), "y": (SINGLE, 2, 300)}
HEADS = {"heads": 1, "n": 96, "o": (SINGLE, 1, 96, 32), **dict.fromkeys("qkv", (HALF, 1, 96, 32))}


@pytest.fixture(scope="module")
def unit():
    return pipeline.open_unit(Path(__file__).with_name("idioms.metal"), Options())


def filled(dtype, *shape):
    random = np.random.default_rng(len(shape) + sum(shape))
    return (random.integers(0, 256, shape) if dtype is np.uint8 else random.integers(-4, 5, shape) / 4).astype(dtype)


@pytest.mark.parametrize(
    ("name", "given", "op", "tiles"),
    [
        ("gemm_ring", PRODUCT, ops.Dot, [(128, 64), (64, 128), (128, 128)]),
        ("gemm_order", PRODUCT, ops.Dot, [(128, 64), (64, 128), (128, 128)]),
        ("gemm_nibbles", PACKED, ops.Dot, [(128, 64), (128, 2), (128, 2, 16), (128, 128)]),
        ("row_scan", ROWS, ops.Scan, [(128,), (128,)]),
        ("flash", HEADS, ops.Dot, [(64, 32)] * 4),
    ],
)
def test_idiom(unit, name, given, op, tiles):
    lifted = pipeline.lift_kernel(unit, name, Options())
    fitted = next(fit(lifted.kernel, SM_90))
    assert check(fitted, SM_90).checked()
    assert [each.access.shape for each in walk.memory_ops(fitted.body)] == tiles
    kinds = {type(node) for node in walk.postorder(walk.all_inputs(fitted.body))}
    assert op in kinds
    assert ops.Take not in kinds
    values = {key: filled(*value) if isinstance(value, tuple) else value for key, value in given.items()}
    wanted, got = (run_kernel(form, unit.source, values).buffers for form in (lifted.checked.kernel, fitted))
    for key in wanted:
        np.testing.assert_allclose(got[key], wanted[key], atol=1e-5)
