"""A compiler, not a catalogue: change one thing in a source, and every output computes the changed kernel."""

from pathlib import Path

import numpy as np
import pytest

from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir.languages import LANGUAGES
from tilex.ir.launch import launch_path
from tilex.lower.targets import TARGETS
from tilex.run import routes

CORPUS = Path(__file__).parent.parent / "corpus"
RANDOM = np.random.default_rng(0)
X, WEIGHT = RANDOM.normal(size=(3, 40)).astype("f4"), RANDOM.normal(size=40).astype("f2")
NORM = {"x": X, "weight": WEIGHT, "y": np.zeros_like(X), "rows": 3, "n": 40, "eps": 0.5}
PAIR = {"a": X[0], "b": X[1], "y": np.zeros(40, "f4"), "n": 40}
GGML = {"src0": X, "dst": np.zeros_like(X), "args.eps": 0.5}
SQUARES = (X * X).mean(axis=1, keepdims=True)
SCALE = 1 / np.sqrt(SQUARES + 0.5)
#: A source, its inputs, the text to change, what it becomes, and the changed kernel's result.
CHANGES = {
    "msl constant": ("msl/rms_norm.metal", NORM, "partial[lane] : 0.0f", "partial[lane] : 1.0f", X * WEIGHT / np.sqrt(SQUARES + 28 / 40 + 0.5)),
    "msl index": ("msl/rms_norm.metal", NORM, "float4(weight[i])", "float4(weight[0])", X * SCALE * np.tile(WEIGHT[:4], 10)),
    "triton operator": ("triton/rms_norm.py", NORM, "squares += v * v", "squares += tl.abs(v)", X * WEIGHT / np.sqrt(abs(X).mean(axis=1, keepdims=True) + 0.5)),
    "triton index": ("triton/rms_norm.py", NORM, "weight + cols", "weight + n - 1 - cols", X * SCALE * WEIGHT[::-1]),
    "mojo operator": ("mojo/vec_mul.mojo", PAIR, "i] * b[", "i] / b[", X[0] / X[1]),
    "ascendc operator": ("ascendc/rms_norm.cpp", NORM, "Mul(y, y, gain", "Sub(y, y, gain", X * SCALE - WEIGHT),
    "ggml constant": ("norm.metal", GGML, "1.0f/sqrt(mean + args.eps)", "3.0f/sqrt(mean + args.eps)", 3 * X * SCALE),
}  # fmt: skip


@pytest.mark.parametrize("change", CHANGES)
def test_every_output_follows(change, tmp_path, request):
    for package in ("triton", "mojo", "tilelang"):
        pytest.importorskip(package)
    file, values, old, new, wanted = CHANGES[change]
    source, name, options = CORPUS / file, Path(file).stem, Options(launch=launch_path(CORPUS / file))
    if values is GGML:
        folder, name = request.getfixturevalue("ggml_kernels"), "kernel_rms_norm_f32_4"
        includes = (folder, folder.parent, folder.parent.parent)
        source, options = folder / file, Options(launch=launch_path(CORPUS / "ggml" / file), include_dirs=includes)
    assert old in source.read_text()
    (path := tmp_path / source.name).write_text(source.read_text().replace(old, new))
    lifted = pipeline.lift_kernel(pipeline.open_unit(path, options), name, options)
    for target in TARGETS:
        output = running.saved_output(pipeline.lower_kernel(lifted, target, LANGUAGES[target].device, options))
        got = routes.run(output.source, name, output.launch, values).buffers["dst" if values is GGML else "y"]
        np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-6, err_msg=target)
