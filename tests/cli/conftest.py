import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tilex.cli.main import invoke

HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"
KERNELS = {
    "scale": """kernel void scale(device const float *x, device float *y, constant uint &n,
                  uint i [[thread_position_in_grid]]) {
    if (i < n) y[i] = 3.0f * x[i];
}
""",
    "racy": """kernel void racy(device const float *x, device float *y, uint i [[thread_position_in_threadgroup]]) {
    threadgroup float tile[64];
    tile[i] = x[i];
    y[i] = tile[63 - i];
}
""",
    "textured": """kernel void textured(texture2d<float> image, device float *y, uint i [[thread_position_in_grid]]) {
    y[i] = image.read(uint2(i, 0)).x;
}
""",
}
TABLES = {
    "scale": '[scale]\ngrid = ["cdiv(n, 64)"]\nthreads = [64]\nbuffers = { x = "f32[n]", y = "f32[n]" }\n',
    "racy": '[racy]\ngrid = [1]\nthreads = [64]\nbuffers = { x = "f32[64]", y = "f32[64]" }\n',
    "textured": "",
}


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def tilex(capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TILEX_TRACEBACK", raising=False)
    monkeypatch.setenv("TILEX_JOBS", "0")
    monkeypatch.setenv("TILEX_RESULT_CACHE", "0")

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        status = invoke([str(argument) for argument in arguments])
        return Finished(status, *capsys.readouterr())

    return run


@pytest.fixture
def source(tilex):
    """Writes the named kernels to one MSL file, with their launch file."""

    def write(*names, file="k.metal", launch=True):
        Path(file).write_text(HEADER + "".join(KERNELS[name] for name in names))
        if launch:
            Path(f"{file}.toml").write_text("".join(TABLES[name] for name in names))
        return Path(file)

    return write
