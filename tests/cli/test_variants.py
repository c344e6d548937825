"""A launch file's variants: one checked kernel a value."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

SOURCE = """import triton
import triton.language as tl

@triton.jit
def row_sum(x, y, n, BLOCK: tl.constexpr, NEGATE: tl.constexpr):
    i = tl.arange(0, BLOCK)
    total = tl.sum(tl.load(x + tl.program_id(0) * n + i, i < n, 0).to(tl.float32))
    tl.store(y + tl.program_id(0), -total if NEGATE else total)
"""
TABLE = """[row_sum]
grid = ["rows"]
buffers = { x = "T[rows, n]", y = "f32[rows]" }
scalars = { n = "i32" }
constants = { BLOCK = "next_pow2(n)" }
variants = { T = ["f16", "f32"], BLOCK = [32, 64], NEGATE = [false, true] }
"""
X = np.arange(3 * 40, dtype=np.float16).reshape(3, 40)


@pytest.fixture(autouse=True)
def files(tilex):
    Path("k.py").write_text(SOURCE)
    Path("k.py.toml").write_text(TABLE)


def test_each_variant_is_checked_under_its_own_name(tilex):
    kernels = tilex("check", "k.py", "-k", "row_sum", "--json").json["kernels"]
    assert (len(kernels), {kernel["verdict"] for kernel in kernels}) == (8, {"safe"})
    kernels = tilex("check", "k.py", "-k", "*f16_64*", "--json").json["kernels"]
    assert [kernel["name"] for kernel in kernels] == ["row_sum_f16_64_false", "row_sum_f16_64_true"]


def test_run_picks_the_variant_that_admits_the_inputs(tilex):
    assert tilex("lower", "k.py", "--target", "cuda", "-o", "k.cu").status == 0
    np.savez("in.npz", x=X, y=np.zeros(3, np.float32), NEGATE=True)
    done = tilex("run", "k.cu", "--inputs", "in.npz", "-o", "out.npz")
    assert done.err.startswith("row_sum_f16_64_true: ran")
    np.testing.assert_array_equal(np.load("out.npz")["y"], -X.sum(1, dtype=float))
    np.savez("in.npz", x=X[:, :5], y=np.zeros(3, np.float32))
    done = tilex("run", "k.py", "--inputs", "in.npz", "-o", "out.npz")
    assert (done.status, "no variant admits" in done.err) == (2, True)


@pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs triton and torch")
def test_one_launcher_stands_before_the_variants(tilex):
    assert tilex("lower", "k.py", "--target", "triton", "-o", "out.py").status == 0
    script = """import torch, out
y = torch.zeros(1)
for x, negate in ((torch.ones(1, 20), False), (torch.ones(1, 64).half(), True), (torch.ones(1, 65), False)):
    out.row_sum(x, y, NEGATE=negate)
    print(y.item())
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["20.0", "-64.0"]
    assert "no variant of row_sum admits" in done.stderr
