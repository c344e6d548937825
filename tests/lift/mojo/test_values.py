"""Each family of constructs gives NumPy's values as IR, the same under the real compiler, and is proved safe."""

from dataclasses import dataclass, field
from math import erf
from pathlib import Path

import numpy as np
import pytest

from mojo_support import best_report, interpreted, lifted
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import routes

SOURCE = Source(Path(__file__).parent / "kernels/today.mojo", "mojo")
RNG = np.random.default_rng(0)
T = np.arange(64)
LANE = T % 32


def quarters(*shape, dtype=np.float32):
    """Numbers whose sums and products are exact, even in tf32."""
    return (RNG.integers(-20, 21, shape) / 4).astype(dtype)


P, Q = RNG.integers(-50, 50, 64).astype(np.int32), (T % 15 - 7).astype(np.int32)
X, X4, MATRIX, OTHER = quarters(64), quarters(64, 4), quarters(16, 16), quarters(16, 16)
WIDE, HALVES, MORE_HALVES = quarters(3, 150), quarters(5, 16, 16, dtype="f2"), quarters(5, 16, 16, dtype="f2")


def integers():
    rows = []
    for p, q in zip(P.tolist(), Q.tolist(), strict=True):
        word = p % 2**32
        row = [p // q if q else 0, p % q if q else 0, p // 4, p % 4, int(p / 4), -(-p // 4), p >> 1, p ^ (q - 1)]
        row += [-(p**2), p * 1_000_000_007 >> 32, p | q & 7, -3 < p <= q, -(-p // 8) * 8, p % 256, word.bit_count()]
        row += [32 - word.bit_length(), (word & -word).bit_length() - 1 if p else 32]
        rows.append([*row, 1 << max(q - 1, 0).bit_length(), -(-p // (q | 1))])
    return np.array(rows, np.int32).T


def reals():
    return [
        *(X // 0.75, X % -0.75, np.rint(X), X.clip(-1, 2), np.exp(X / 8), (abs(X) + 1) ** -0.5, X * X + X, X**3),
        *(np.tanh(X), [erf(v / 8) for v in X], np.copysign(2, X), np.trunc(X), np.where(X > 0, 0.5, -1.5)),
        *(np.log10(abs(X) + 1), np.floor(X), X, 2**0.5 * X),
    ]


def vectors():
    w = X4[:, [3, 0, 2, 1]] * [1, 2, 3, 4]
    w[T, T % 4] = X4.max(1)
    return np.where(X4 > 0, w, X4[:, [0, 3, 1, 2]] + X4)


def control(n=41):
    result = np.zeros((3, 64), np.int32)
    for t in range(60):
        value, steps = t + 1, 0
        while value != 1 and steps < 20:
            value, steps = 3 * value + 1 if value % 2 else value // 2, steps + 1
        terms = [i for i in range(t % 3, n, 3) if i % 5]
        kept = [i for i in terms if i >= t // 2]
        result[:, t] = value if value != 1 else -1, steps, sum(kept) * (-1 if kept == terms else 1)
    return result


def objects():
    bins = abs(X4).astype(int) % 4
    return [3 * (bins == 0).sum(1), 3 * (bins == 3).sum(1), 4 * X4.max(1), 4 * X4.argmax(1) + 1, np.full(64, 100)]


def warps():
    rows, sums = X.reshape(2, 32), X.reshape(2, 32).cumsum(1).ravel()
    return [
        *(rows.sum(1).repeat(32), rows.max(1).repeat(32), X[np.where(LANE < 29, T + 3, T)]),
        *(X[np.where(LANE >= 2, T - 2, T)], X[T ^ 5], X[T - LANE + 7], X[T - LANE], sums, sums - X),
        *(X.reshape(8, 8).sum(1).repeat(8), np.tile(X.reshape(2, 4, 8).max(1), 4).ravel(), T // 32 * 100 + LANE),
    ]


def tiles():
    result = np.zeros((16, 16))
    for t, i, j in np.ndindex(64, 2, 2):
        result[t // 8 + 8 * i, t % 8 + 8 * j] = MATRIX[t % 8 * 2 + j, t // 8 * 2 + i] + 16
    return result


@dataclass
class Case:
    """`y` starts as zeros."""

    wanted: object
    inputs: dict
    shapes: dict = field(default_factory=dict)
    grid: object = 1
    requires: tuple = ()

    @property
    def values(self):
        wanted = np.array(self.wanted)
        return {"y": np.zeros(wanted.shape, "i4" if wanted.dtype == np.int32 else "f4"), **self.inputs}

    @property
    def launch(self):
        arrays = {name: value for name, value in self.values.items() if isinstance(value, np.ndarray)}
        buffers = {name: f"{a.dtype.kind}{8 * a.itemsize}{list(a.shape)}" for name, a in arrays.items()}
        return Launch(grid=[self.grid], threads=[64], buffers=buffers | self.shapes, requires=list(self.requires))


CASES = {
    "integers": Case(integers(), {"a": P, "b": Q}),
    "reals": Case(reals(), {"x": X}),
    "vectors": Case(vectors(), {"x": X4}),
    "control": Case(control(), {"n": 41}, requires=["n >= 0"]),
    "objects": Case(objects(), {"x": X4}),
    "strided": Case([WIDE.ravel().cumsum()[36:100]], {"x": WIDE, "n": 37}, requires=["0 <= n <= 300"]),
    "warps": Case(warps(), {"x": X}),
    "blocks": Case([*(np.full(64, v) for v in (X.sum(), X.min(), X[9])), X.cumsum() - X], {"x": X}),
    "histogram": Case(np.int32([*np.bincount(P % 8), P.max()]), {"a": P, "n": 64}, {"a": "i32[n]"}, grid=2),
    "tiles": Case(tiles(), {"x": MATRIX}),
    "any_layout": Case(WIDE[:, ::-1], {"x": WIDE, "rows": 3, "n": 150}, dict.fromkeys("xy", "f32[rows, n]"), "rows"),
    "tensor_cores": Case(MATRIX @ OTHER, {"a": MATRIX, "b": OTHER}),
    "pipelined": Case(
        (HALVES.astype("f4") @ MORE_HALVES).sum(0),
        {"a": HALVES, "b": MORE_HALVES, "steps": 5},
        dict.fromkeys("ab", "f16[steps, 16, 16]"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_ir_gives_numpys_values(name):
    case = CASES[name]
    got = interpreted(lifted(SOURCE, name, case.launch), case.values)["y"]
    np.testing.assert_allclose(got, case.wanted, rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_it_is_proved_safe(name):
    report = best_report(SOURCE, name, CASES[name].launch)
    assert report.verdict.value == "safe", report.findings


@pytest.fixture(scope="module")
def compiled():
    pytest.importorskip("mojo")
    routes.prepare([(SOURCE, name, case.launch, case.values) for name, case in CASES.items()])


@pytest.mark.parametrize("name", CASES)
def test_the_real_compiler_gives_the_same(compiled, name):
    case = CASES[name]
    got = routes.run(SOURCE, name, case.launch, case.values).buffers["y"]
    np.testing.assert_allclose(got, case.wanted, rtol=1e-4)
