"""The spelling of 2025 and `elementwise`: the lifter and the real compiler give NumPy's values from the same text."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from mojo_support import best_report, interpreted
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import routes
from tilex.run.mojo.spelling import modernised

OLDER, LOOPS = (Source(Path(__file__).parent / f"kernels/{name}.mojo", "mojo") for name in ("older", "grid_loop"))
X = np.arange(64, dtype=np.float32)
SQUARE, ROWS = X.reshape(8, 8), X[:63].reshape(7, 9)
PAIRS = 2 * (X[:32].sum() + X[::2] + X[1::2])[:, None] + X[:2]


def launch(constants=None, **buffers):
    return Launch(grid=[1], threads=[32], buffers=buffers, constants=constants or {})


#: The file, the launch, the inputs, the output's name and its value.
CASES = {
    "pairs": (OLDER, launch(out="f32[64]", x="f32[64]"), {"x": X, "n": 20}, "out", PAIRS.ravel() * (X < 40)),
    "staged": (
        OLDER,
        launch(y="f32[8, 8]", x="f32[8, 8]"),
        {"x": SQUARE},
        "y",
        (SQUARE[::-1] + np.array([4, 4, 4, 4, 1, 1, 0, 0])) * (np.arange(8) < 6),
    ),
    "ramp": (OLDER, launch({"size": 63}, y="f32[63]", x="f32[63]"), {"x": X[:63]}, "y", X[:63] + 1 + 3 * (X[:63] < 60)),
    "tallied": (
        OLDER,
        launch({"dtype": "f32"}, y="f32[2]", x="f32[4, 8]"),
        {"x": X[:32].reshape(4, 8) % 3},
        "y",
        (2 ** (X[:32] % 3)).reshape(16, 2).sum(0),
    ),
    "widths": (LOOPS, launch(y="f32[7, 9]", x="f32[7, 9]"), {"x": ROWS}, "y", ROWS + np.array([2] * 8 + [1])),
}


def request(name):
    source, table, values, output, expected = CASES[name]
    return source, name, table, values | {output: np.zeros(expected.shape, np.float32)}


@pytest.mark.parametrize("name", CASES)
def test_it_is_proved_safe_and_the_ir_gives_numpys_values(name):
    source, _, table, values = request(name)
    report = best_report(source, name, table)
    assert report.verdict.value == "safe"
    np.testing.assert_array_equal(interpreted(report.kernel, values)[CASES[name][3]], CASES[name][4])


@pytest.fixture(scope="module")
def one_build():
    if not find_spec("mojo"):
        pytest.skip("needs max-core")
    routes.prepare(map(request, CASES))


@pytest.mark.parametrize("name", CASES)
def test_the_real_compiler_gives_the_same(one_build, name):
    outcome = routes.run(*request(name))
    np.testing.assert_array_equal(outcome.buffers[CASES[name][3]], CASES[name][4])
    assert ("own loop for elementwise" in outcome.route) == (name in ("ramp", "widths"))


def test_a_caller_of_elementwise_is_a_kernel():
    assert routes.kernel_names(OLDER) == ["pairs", "staged", "ramp", "tallied"]


@pytest.mark.parametrize(
    "text",
    [
        "def f(mut a: Int, out b: Int):\n    a = 1\n    b = a\n",
        "def f():\n    var a, b = 1, 2\n    if a:\n        a, b = b, a\n    else: b = 1\n",
        "def f():\n    for ref item in items:\n        item = 0\n",
        "def f():\n    var n = 0\n    def g() {mut n}:\n        n = 1\n    h(\n        key=n,\n    )\n",
        'def f():\n    """\n    fn g():\n    a = 1\n    """\n    _ = h()  # alias b\n',
    ],
)
def test_todays_spelling_is_left_alone(text):
    assert modernised(text) == text
