"""Tiles that are too large for a chip are fitted to it, or refused with `capacity`."""

import numpy as np
import pytest

from safety.checking import checked, errors, lowered, run_output, written
from tilex.cli.sources import Options
from tilex.ir.devices import ASCEND_910B2, SM_80, SM_90
from tilex.lower.targets import TARGETS
from tilex.safety.capacity import check_tiles
from tilex.safety.verdict import Verdict

#: Rows of half a megabyte, which may be cut up.
WIDE_ROWS = """# tilex 1
@kernel(grid=[rows])
def centred(x: f32[rows, n], y: Out[f32[rows, n]], rows: i32, n: i32):
    row = block(0)
    total = 0.0
    for j in range(0, n, 131072):
        total += sum(x[row, j:j + 131072])
    for j in range(0, n, 131072):
        y[row, j:j + 131072] = x[row, j:j + 131072] - total / f32(n)
"""
#: A table of 400,000 bytes that is filled and read at loaded places, so that no rewrite can shrink it.
WIDE_TABLE = """# tilex 1
@kernel(grid=[1], values={ids: [0, 100000]})
def counted(ids: i32[256], y: Out[i32[256]]):
    counts = scratch(i32[100000])
    for j in range(0, 100000, 250):
        counts[j:j + 250] = zeros(i32[250])
    at = index(ids[0:256])
    atomic_add(counts[at], 1)
    y[0:256] = counts[at]
"""
PRODUCT = """import triton
import triton.language as tl


@triton.jit
def product(a, b, c, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, cols = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    acc = tl.zeros((M, N), tl.float32)
    for p in range(0, k, K):
        depth = p + tl.arange(0, K)
        acc += tl.dot(tl.load(a + rows * k + depth[None, :]), tl.load(b + depth[:, None] * N + cols))
    tl.store(c + rows * N + cols, acc)


@triton.jit
def add(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)
"""
PRODUCT_LAUNCH = """[product]
grid = [1]
buffers = {{ a = "f16[M, k]", b = "f16[k, N]", c = "f32[M, N]" }}
scalars = {{ k = "i32" }}
constants = {{ M = {}, N = {}, K = {}, num_stages = {} }}
requires = ["k % K == 0"]
"""
ADD_LAUNCH = """[add]
grid = ["cdiv(n, BLOCK)"]
buffers = {{ x = "f32[n]", y = "f32[n]" }}
scalars = {{ n = "i32" }}
constants = {{ BLOCK = {} }}
"""
FORMS = [*((target, None) for target in TARGETS), ("triton", "910b2"), ("tilelang", "910b2")]


@pytest.mark.parametrize(("target", "device"), FORMS)
def test_an_oversized_tile_is_fitted_and_right(target, device):
    result = lowered(written("centred.tile", WIDE_ROWS), target, Options(device=device))
    assert result.verdict is Verdict.SAFE
    assert "131072" not in result.emitted.text
    x = np.random.default_rng(0).standard_normal((2, 9001)).astype(np.float32) + 3
    y = run_output(result, {"x": x, "y": np.zeros_like(x), "rows": 2, "n": 9001})["y"]
    np.testing.assert_allclose(y, x - x.mean(axis=1, keepdims=True), atol=1e-4)


@pytest.mark.parametrize(("target", "device"), FORMS)
def test_a_table_that_cannot_shrink_is_refused(target, device):
    result = lowered(written("counted.tile", WIDE_TABLE), target, Options(device=device))
    assert (result.verdict, result.emitted) == (Verdict.UNSAFE, None)
    [finding] = errors(result)
    assert finding.kind == "capacity"
    assert "400,000 bytes" in finding.message


@pytest.mark.parametrize(
    ("device", "launch", "memories"),
    [
        (SM_90, PRODUCT_LAUNCH.format(128, 256, 64, 4), []),
        (SM_90, PRODUCT_LAUNCH.format(128, 256, 128, 4), ["shared memory"]),
        (SM_90, PRODUCT_LAUNCH.format(128, 256, 128, 2), []),
        (SM_80, PRODUCT_LAUNCH.format(128, 256, 64, 5), ["shared memory"]),
        (ASCEND_910B2, PRODUCT_LAUNCH.format(128, 256, 128, 2), []),
        (ASCEND_910B2, PRODUCT_LAUNCH.format(128, 256, 128, 6), ["L1"]),
        (ASCEND_910B2, PRODUCT_LAUNCH.format(256, 64, 256, 2), ["L0A"]),
        (ASCEND_910B2, PRODUCT_LAUNCH.format(64, 256, 256, 2), ["L0B"]),
        (ASCEND_910B2, PRODUCT_LAUNCH.format(256, 256, 32, 2), ["L0C", "UB"]),
        (ASCEND_910B2, ADD_LAUNCH.format(16384), []),
        (ASCEND_910B2, ADD_LAUNCH.format(32768), ["UB"]),
        (SM_90, ADD_LAUNCH.format(32768), []),
    ],
)
def test_a_triton_source_is_held_to_each_memory_of_its_device(device, launch, memories):
    name = launch[1 : launch.index("]")]
    report = checked(written("tiles.py", PRODUCT), name, written("tiles.toml", launch), device=device)
    assert report.verdict is (Verdict.UNSAFE if memories else Verdict.SAFE)
    assert [finding.message.split(" bytes of ")[1].split(",")[0] for finding in errors(report)] == memories
    assert all(finding.witness["bytes"] > finding.witness["limit"] for finding in errors(report))


@pytest.mark.parametrize("target", ["triton", "tilelang"])
def test_a_gpu_sized_product_is_retiled_for_an_ascend_chip(target):
    source, launch = written("tiles.py", PRODUCT), written("tiles.toml", PRODUCT_LAUNCH.format(256, 256, 32, 2))
    result = lowered(source, target, Options(("product",), launch, device="910b2"))
    assert result.verdict is Verdict.SAFE
    assert "for 910b2" in result.emitted.text
    assert not list(check_tiles(result.checked.kernel, ASCEND_910B2))
