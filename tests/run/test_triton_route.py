"""Triton's interpreter as we patch it, and Triton's compiler with no GPU."""

from importlib.util import find_spec

import numpy as np
import pytest

from run_support import Kernels, bf16_bits, floats, from_bf16
from tilex.ir.errors import InputError
from tilex.run import routes

pytestmark = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs triton and torch")

TRITON = Kernels(
    "triton",
    """import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 64})], key=["n"])
@triton.jit
def affine(x, y, n, pitch, gain, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i * pitch, i < n)
    tl.store(y + i, libdevice.tanh((v * v + v).to(tl.float32)) * gain, i < n)

@triton.jit
def unmasked(x, y):
    i = tl.arange(0, 8)
    tl.store(y + i, tl.load(x + i))

@triton.jit
def counted(y, n):
    for k in range(n):
        tl.store(y + k, (k - 3) // 2)

@triton.jit
def interpreted_only(y):
    for k in range(3):
        if k == 1:
            continue
        tl.store(y + k, 1.0)
""",
)
AFFINE = {"grid": ["cdiv(n, BLOCK)"], "buffers": {"x": "bf16[n]", "y": "f32[n]"}, "strides": {"x": ["pitch"]}}
X = bf16_bits(floats(37))
VALUES = {"x": X, "y": floats(37), "pitch": 3, "gain": 0.5}


def test_bf16_libdevice_strides_and_autotune():
    x = from_bf16(X)
    rounded = from_bf16(bf16_bits(from_bf16(bf16_bits(x * x)) + x))
    np.testing.assert_allclose(TRITON.run("affine", VALUES, **AFFINE)["y"], np.tanh(rounded) / 2, rtol=1e-6)


def test_a_config_may_have_the_options_of_a_fork():
    forked = Kernels("triton", TRITON.text.replace('{"BLOCK": 16}', '{"BLOCK": 16}, num_vendor_threads=2'))
    np.testing.assert_array_equal(
        forked.run("affine", VALUES, **AFFINE)["y"], TRITON.run("affine", VALUES, **AFFINE)["y"]
    )


def test_a_loop_counter_divides_as_compiled_code_does():
    assert TRITON.run("counted", {"y": np.zeros(4, np.int32), "n": 4})["y"].tolist() == [-1, -1, 0, 0]


def test_a_stray_load_is_caught_at_its_line():
    assert TRITON.fault("unmasked", {"x": floats(7), "y": floats(8)}) == ("bounds", "tl.store(y + i, tl.load(x + i))")


def test_a_scalar_that_matters_needs_a_value():
    with pytest.raises(InputError, match="no value for gain"):
        TRITON.run("affine", {name: value for name, value in VALUES.items() if name != "gain"}, **AFFINE)


def test_the_compiler_takes_or_rejects_what_the_interpreter_runs():
    [compiled] = routes.compile_check(*TRITON.request("affine", VALUES, **AFFINE))
    assert "sm_90" in compiled.route
    assert TRITON.run("interpreted_only", {"y": np.zeros(3, np.float32)})["y"].tolist() == [1, 0, 1]
    with pytest.raises(InputError, match="Continue"):
        routes.compile_check(*TRITON.request("interpreted_only", {"y": floats(3)}))
