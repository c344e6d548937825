"""Each instruction, as written and raised, against the CPU model."""

import numpy as np
import pytest

from ascend_support import MODEL_KERNELS, checked, interpreted, lifted, raised
from tilex.ir import walk
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.ops import Dot
from tilex.run import routes

FILE = MODEL_KERNELS / "instructions.cpp"
#: Comparisons and rounding modes. Case 36 is TransDataTo5HD, which is refused.
MODES = {10: range(6), 31: range(7), 36: ()} | dict.fromkeys((30, 32, 33, 35), range(1, 6))
DTYPES = dict.fromkeys((1, 6, 16, 33), np.float16) | dict.fromkeys((2, 8, 9, 35), np.int32)
#: Sums and library functions, whose last bits may differ.
ROUNDED = (6, 7, 18, 20, 23, 24)


def words(random, dtype, scale):
    if dtype == np.int32:
        return random.integers(-(2**31), 2**31, 1024, dtype).view(np.float32)
    return (random.standard_normal(4096 // np.dtype(dtype).itemsize) * scale).astype(dtype).view(np.float32)


@pytest.mark.parametrize(("which", "mode"), [(which, mode) for which in range(38) for mode in MODES.get(which, [0])])
def test_instruction(which, mode):
    random, chosen = np.random.default_rng(which), {"which": which, "mode": mode}
    values = {name: words(random, DTYPES.get(which, np.float32), 60 if which >= 30 else 1) for name in "pq"}
    values |= {"y": words(random, np.float32, 1), **chosen}
    wanted = routes.run(Source(FILE, "ascendc"), "instruction", Launch(grid=[1]), values).buffers["y"]
    launch = Launch(grid=[1], buffers=dict.fromkeys("pqy", "f32[1024]"), bind=chosen)
    for kernel in (lifted(FILE, "instruction", launch), raised(checked(FILE, "instruction", launch))):
        got = interpreted(kernel, values)["y"]
        if which in ROUNDED:
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-5)
        else:
            np.testing.assert_array_equal(got.view(np.int32), wanted.view(np.int32))


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k", "turns", "requires"),
    [
        ("f16", 30, 40, 70, False, []),
        ("f16", 30, 40, 70, True, ["m >= 2", "m <= 48", "n <= 64", "k <= 96"]),
        ("f16", 1, 50, 96, False, []),
        ("f32", 17, 33, 21, False, []),
        ("i8", 33, 17, 70, False, []),
    ],
)
def test_fractals_cancel_into_one_dot(dtype, m, n, k, turns, requires):
    element = {"f16": np.float16, "f32": np.float32, "i8": np.int8}[dtype]
    total, total_type = ("i32", np.int32) if dtype == "i8" else ("f32", np.float32)
    a, b = (np.random.default_rng(rows).integers(-9, 9, (rows, k)).astype(element) for rows in (m, n))
    sizes = {"m": m, "n": n, "k": k}
    launch = Launch(
        grid=[1],
        constants={"T": dtype, "Sum": total},
        buffers={"a": f"{dtype}[m, k]", "b": f"{dtype}[k, n]" if turns else f"{dtype}[n, k]", "y": f"{total}[m, n]"},
        bind={"turns": turns} | ({} if requires else sizes),
        requires=requires,
    )
    values = {"a": a, "b": b.T.copy() if turns else b, "y": np.zeros((m, n), total_type), **sizes}
    plain = raised(checked(FILE, "product", launch))
    for kernel in (lifted(FILE, "product", launch), plain):
        np.testing.assert_array_equal(interpreted(kernel, values)["y"], a.astype(total_type) @ b.astype(total_type).T)
    assert not plain.locals
    assert m == 1 or sum(isinstance(node, Dot) for node in walk.postorder(walk.all_inputs(plain.body))) == 1
