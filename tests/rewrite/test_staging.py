"""Rings, swizzles and reads ahead raise to the plain product; their near misses keep their own values."""

from pathlib import Path

import numpy as np
import pytest

from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir import ops, walk
from tilex.ir.devices import SM_90
from tilex.rewrite.fitting import fit
from tilex.run.tile import run_kernel

PLAIN = ["swizzled", "toggled", "drained", "three_swizzled_slots", "reused", "in_registers"]
ODD = ["odd_start", "odd_drain", "odd_slot", "odd_stop", "odd_leftover"]
TABLE = """
grid = ["cdiv(n, 8)", "cdiv(m, 8)"]
threads = [64]
buffers = { a = "f16[m, k]", b = "f16[k, n]", c = "f32[m, n]" }
"""


@pytest.fixture(scope="module")
def unit(tmp_path_factory):
    (launch := tmp_path_factory.mktemp("staged") / "k.toml").write_text("".join(f"[{n}]{TABLE}" for n in PLAIN + ODD))
    return pipeline.open_unit(Path(__file__).with_name("staged.metal"), Options(launch=launch))


def inputs(k):
    a, b = (np.random.default_rng(k).integers(-4, 5, shape).astype(np.float16) for shape in ((11, k), (k, 9)))
    return {"a": a, "b": b, "c": np.zeros((11, 9), np.float32), "m": 11, "n": 9, "k": k}


@pytest.mark.parametrize("name", PLAIN + ODD)
def test_staging(unit, name):
    lifted = pipeline.lift_kernel(unit, name, Options())
    assert lifted.checked, lifted.findings
    fitted = next(fit(lifted.kernel, SM_90))
    for values in map(inputs, (3, 8, 13, 24, 37)):
        written, *others = (
            run_kernel(form, unit.source, values).buffers["c"]
            for form in (lifted.checked.kernel, lifted.kernel, fitted)
        )
        np.testing.assert_array_equal(others, [written, written])
    assert np.array_equal(written, values["a"].astype(np.float32) @ values["b"]) == (name in PLAIN)
    if name in PLAIN:
        products = [node for node in walk.postorder(walk.all_inputs(fitted.body)) if isinstance(node, ops.Dot)]
        assert [node.shape for node in products] == [(128, 128)]
        assert not fitted.locals
