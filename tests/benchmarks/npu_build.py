"""Builds --host torch-npu's project with CMake, real PyTorch and mocks of CANN and torch_npu, and calls its ops.

    python tests/benchmarks/npu_build.py

The binding and the host stubs are the emitted ones. No kernel runs: a launch only records its arguments.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import tilex

ROOT = Path(__file__).parents[2]
MOCKS = ROOT / "tests" / "hosts" / "mock_npu"
NPU = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)
STREAM, CUBE_CORES, VECTOR_CORES = 77, 3, 6


def build(folder):
    source = "".join(tilex.lift(ROOT / "corpus" / name).text for name in ("tile/rms_norm.tile", "tile/attn_gqa.tile"))
    tilex.lower(tilex.SourceText(source), host="torch-npu").save(folder / "ops")
    for header, place in (("acl", "cann/include"), ("tools", "cann"), ("torch_npu", "torch_npu/include")):
        shutil.copytree(MOCKS / header, folder / place / header)
    (folder / "torch_npu" / "__init__.py").touch()
    environment = os.environ | {"ASCEND_HOME_PATH": str(folder / "cann"), "PYTHONPATH": str(folder)}
    configure = ["cmake", "-B", "build", f"-DPython3_EXECUTABLE={sys.executable}", "-DCMAKE_BUILD_TYPE=None"]
    for command in (configure, ["cmake", "--build", "build"]):
        subprocess.run(command, cwd=folder / "ops", env=environment, check=True)
    torch.ops.load_library(folder / "ops" / "build" / "libtilex_ops.so")
    stubs = ctypes.CDLL(folder / "ops" / "build" / "libtilex_ops_kernels.so")
    return (ctypes.c_double * 32).in_dll(stubs, "recorded")


def main():
    with tempfile.TemporaryDirectory() as folder:
        recorded = build(Path(folder))
    op = torch.ops.tilex_ops.rms_norm.default
    print(op._schema, torch.ops.tilex_ops.attn_gqa.default._schema, sep="\n")
    x, weight, y = torch.ones(500, 1536), torch.ones(1536).half(), torch.zeros(500, 1536)
    op.redispatch(NPU, x, weight, y, eps=0.25)
    assert recorded[:5] == [VECTOR_CORES, STREAM, x.data_ptr(), weight.data_ptr(), y.data_ptr()], recorded[:9]
    assert {1536, 0.25} <= set(recorded[5:9]), recorded[:9]
    refusals = {
        "weight must be a tensor of Half": (x, weight.float(), y),
        "y must have shape": (x, weight, y[1:]),
        "x must have shape .* and be contiguous": (x.T.contiguous().T, weight, y),
        "x and y must not overlap": (x, weight, x),
    }
    for message, tensors in refusals.items():
        with pytest.raises(ValueError, match=message):
            op.redispatch(NPU, *tensors, eps=0.25)
    with pytest.raises(ValueError, match="needs eps"):
        op.redispatch(NPU, x, weight, y)

    def model(x, weight):
        y = torch.empty_like(x)
        op(x, weight, y, eps=0.25)
        return y + 1

    traced = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")(x.to("meta"), weight.to("meta"))
    assert traced.shape == x.shape
    print("the op passes its arguments on, refuses five bad calls, and is traced by torch.compile")


if __name__ == "__main__":
    main()
