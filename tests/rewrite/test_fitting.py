"""What fitting makes of tile programs, and that it keeps their values."""

from pathlib import Path

import numpy as np

from tilex.ir import ops, walk
from tilex.ir.devices import SM_90
from tilex.ir.languages import Source
from tilex.ir.parser import parse_kernels
from tilex.rewrite.fitting import fit
from tilex.run.tile import run_kernel
from tilex.safety.check import check

NORMED_PRODUCT = """# tilex 1
@kernel(grid=[cdiv(m, 32)])
def k(a: f16[m, n], b: f16[n, 32], y: Out[f32[m, 32]], m: i32, n: i32):
    r = block(0) * 32
    acc = zeros(f32[32, 32])
    squares = zeros(f32[32])
    for p in range(0, n, 32):
        x = a[r:r + 32, p:p + 32]
        acc = dot(x, b[p:p + 32, 0:32]) + (dot(x + x, b[p:p + 32, 0:32]) + acc)
        squares += sum(f32(x) * f32(x), axis=1)
    y[r:r + 32, 0:32] = acc * squares[:, None]
"""
TOTAL = """# tilex 1
@kernel(grid=[cdiv(n, 256)])
def k(a: f32[n], y: Out[f32[1]], n: i32):
    atomic_add(y[0], sum(a[block(0) * 256:block(0) * 256 + 256]))
"""


def fitted(text, sizes, **shapes):
    kernel = check(parse_kernels(text, "k.tile")[0], SM_90).kernel
    form = next(fit(kernel, SM_90))
    assert check(form, SM_90).checked()
    integers = np.random.default_rng(0).integers
    values = {name: integers(-3, 4, shape).astype(dtype) for name, (dtype, *shape) in shapes.items()} | sizes
    wanted, got = (run_kernel(each, Source(Path("k.tile"), "tile"), values).buffers["y"] for each in (kernel, form))
    np.testing.assert_array_equal(got, wanted)
    return form


def test_sums_that_shared_a_loop_still_do_and_one_total_stays_one():
    shapes = {"a": (np.float16, 150, 70), "b": (np.float16, 70, 32), "y": (np.float32, 150, 32)}
    [loop] = [stmt for stmt in fitted(NORMED_PRODUCT, {"m": 150, "n": 70}, **shapes).body if isinstance(stmt, ops.For)]
    assert sorted(item.var.shape for item in loop.carried) == [(128,), (128, 32)]


def test_blocks_that_become_one_make_one_atomic():
    form = fitted(TOTAL, {"n": 4500}, a=(np.float32, 4500), y=(np.float32, 1))
    assert [op.access.shape for op in walk.memory_ops(form.body)] == [(2048,), ()]
