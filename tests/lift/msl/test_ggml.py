"""llama.cpp's own Metal kernels, unmodified."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import metal
from tilex.ir.devices import APPLE7
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, read_launches
from tilex.ir.validate import validate
from tilex.lift.module import open_module
from tilex.run import routes
from tilex.safety.check import check
from tilex.safety.verdict import Verdict

EXAMPLES = Path(__file__).parents[3] / "corpus/ggml"
_random = np.random.default_rng(5)
_module = cache(lambda path: open_module(Source(path, "msl")))


def normal(*shape, dtype=np.float32):
    return _random.normal(size=shape).astype(dtype)


def _norm():
    x = normal(3, 1100)
    return {"src0": x, "rows": 3, "n": 1100, "args.eps": 1e-5}, x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)


def _softmax():
    x = normal(3, 300)
    return {"src0": x, "rows": 3, "n": 300, "args.scale": 0.5}, np.exp(x / 2) / np.exp(x / 2).sum(1, keepdims=True)


def _rope():
    x, positions = normal(2, 3, 64), np.array([3, 17], np.int32)
    turned = (x[..., :32] + 1j * x[..., 32:]) * np.exp(1j * positions[:, None, None] * 1e4 ** (-np.arange(32) / 32))
    values = {"src0": x, "src1": positions, "tokens": 2, "heads": 3, "n": 64, "args.freq_base": 1e4}
    values |= {"args.freq_scale": 1.0, "args.attn_factor": 1.0}
    return values, np.concatenate([turned.real, turned.imag], -1).astype(np.float32)


def _argmax():
    x = normal(3, 300)
    return {"src0": x, "rows": 3, "n": 300}, x.argmax(1).astype(np.int32)


def _matmul():
    w, x = normal(70, 64, dtype=np.float16), normal(35, 64)
    values = {"src0": w, "src1": x, "rows": 70, "tokens": 35, "k": 64}
    return values, x.astype(np.float16).astype(np.float32) @ w.T.astype(np.float32)


def _matvec():
    w, x = normal(4, 2100, dtype=np.float16), normal(2100)
    return {"src0": w, "src1": x, "rows": 4, "n": 2100}, w.astype(np.float32) @ x


def _quantised(blocks, scales, size, weights):
    """`weights` decodes a block's f16 scales and its other bytes."""
    d, q = normal(8, blocks, scales, dtype=np.float16) / 64, _random.integers(0, 256, (8, blocks, size), np.uint8)
    w = weights(d.astype(np.float32), q).reshape(8, -1)
    values = {"src0": np.concatenate([d.view(np.uint8), q], -1), "src1": normal(w.shape[1]), "rows": 8}
    return values | {"blocks": blocks}, (w @ values["src1"]).astype(np.float32)


def _q4_k(d, q):
    a, b, c = q[..., :4], q[..., 4:8], q[..., 8:12]
    scales = np.concatenate([a & 63, c & 15 | a >> 6 << 4], -1)
    minima = np.concatenate([b & 63, c >> 4 | b >> 6 << 4], -1)
    pairs = q[..., 12:].reshape(8, -1, 4, 1, 32)
    nibbles = np.concatenate([pairs & 15, pairs >> 4], -2).reshape(8, -1, 8, 32)
    return (d[..., :1] * scales)[..., None] * nibbles - (d[..., 1:] * minima)[..., None]


CASES = {
    "kernel_rms_norm_f32_4": ("norm", _norm),
    "kernel_soft_max_f32": ("softmax", _softmax),
    "kernel_rope_neox_f32": ("rope", _rope),
    "kernel_argmax_f32": ("misc", _argmax),
    "kernel_mul_mm_f16_f32": ("mul_mm", _matmul),
    "kernel_mul_mv_f16_f32_4": ("mul_mv", _matvec),
    "kernel_mul_mv_q8_0_f32": ("mul_mv", lambda: _quantised(37, 1, 32, lambda d, q: d * q.view(np.int8))),
    "kernel_mul_mv_q4_0_f32": (
        "mul_mv",
        lambda: _quantised(19, 1, 16, lambda d, q: d * (np.concatenate([q & 15, q >> 4], -1) - 8.0)),
    ),
    "kernel_mul_mv_q4_K_f32": ("mul_mv", lambda: _quantised(5, 2, 140, _q4_k)),
}


@pytest.mark.parametrize("name", CASES)
def test_kernel_is_safe_and_right(ggml_kernels, name):
    stem, make = CASES[name]
    path, launch = ggml_kernels / f"{stem}.metal", read_launches(EXAMPLES / f"{stem}.metal.toml")[name]
    kernel = next(_module(path).lift(name, launch))
    values, expected = make()
    values["dst"] = np.zeros_like(expected)
    ours = metal.interpreted(kernel, dict.fromkeys(kernel.scalars, 1) | values)["dst"]
    emulated = routes.run(Source(path, "msl"), name, launch, values).buffers["dst"]
    np.testing.assert_allclose(ours, expected, rtol=0, atol=2e-5 * abs(expected).max())
    np.testing.assert_allclose(ours, emulated, rtol=0, atol=2e-5 * abs(expected).max())
    assert check(kernel, APPLE7).verdict is Verdict.SAFE


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("fa_f16", "kernel_flash_attn_ext_f16_dk64_dv64"),
        ("mul_mm", "kernel_mul_mm_q4_K_f32"),
        ("mul_mv", "kernel_mul_mv_id_f16_f32"),
        ("mul_mv", "kernel_mul_mv_iq2_xxs_f32"),
        ("quantize", "kernel_cpy_f32_iq4_nl"),
        ("argsort", "kernel_argsort_f32_i32_asc"),
    ],
)
def test_kernel_lifts_with_only_a_thread_count(ggml_kernels, stem, name):
    kernel = next(_module(ggml_kernels / f"{stem}.metal").lift(name, Launch(threads=[32, 4])))
    validate(kernel)
    assert kernel.body
