"""`--gpu` on a Mac and the vendors' compilers, against mocks."""

import json
import os
import sys

import numpy as np
import pytest

from mock_pyobjc import Metal
from tilex.cli.main import invoke
from tilex.ir.errors import InputError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import doctor, metal, routes
from tilex.run.metal import device

HEADER = "#pragma once\nstruct Args { short n; ulong steps[2]; float gain; };\n"
KERNEL = """#include <metal_stdlib>
#include "args.h"
#include "args.h"
using namespace metal;
constant short SHIFT [[function_constant(9)]];
kernel void flip(device float *y [[buffer(4)]], constant Args &args [[buffer(1)]], device const float *x [[buffer(0)]],
                 threadgroup float *tile [[threadgroup(0)]], uint i [[thread_position_in_threadgroup]],
                 uint row [[threadgroup_position_in_grid]]) {
    tile[i] = x[row * args.steps[1] + i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    y[row * 32 + i] = tile[31 - i] * args.gain + SHIFT + EXTRA;
}
"""
TABLE = """[flip]
grid = ["rows"]
threads = [32]
buffers = { x = "f32[rows, 32]", y = "f32[rows, 32]", tile = "f32[32]" }
constants = { SHIFT = -3 }
bind = { "args.steps[1]" = 32 }
requires = ["rows <= 4"]
"""
X = np.arange(64, dtype="f4").reshape(2, 32)


@pytest.fixture
def tilex(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in {"args.h": HEADER, "k.metal": KERNEL, "k.metal.toml": TABLE}.items():
        (tmp_path / name).write_text(text)
    np.savez("in.npz", x=X, y=0 * X, **{"args.gain": 0.5})
    return lambda command, *more: (invoke([command, "k.metal", "-DEXTRA=100", *more]), *capsys.readouterr())


@pytest.fixture
def mac(monkeypatch):
    mock = Metal()
    monkeypatch.setattr(metal, "is_mac", lambda: True)
    monkeypatch.setitem(sys.modules, "Metal", mock)
    monkeypatch.setitem(sys.modules, "objc", mock.objc)
    yield mock
    device._framework.cache_clear()
    device._library.cache_clear()


def run(tilex):
    return tilex("run", "--gpu", "--inputs", "in.npz", "-o", "out.npz")


def test_run_binds_slots_structs_constants_and_threadgroup_memory(tilex, mac):
    status, _, said = run(tilex)
    assert (status, said) == (0, "flip: ran on Metal on a mock GPU, with 0 for args.n, args.steps[0]\n")
    np.testing.assert_array_equal(np.load("out.npz")["y"], X[:, ::-1] / 2 + 97)


def test_what_metal_reports_reaches_the_user(tilex, mac, tmp_path):
    mac.fault = "a page fault"
    status, _, said = run(tilex)
    assert (status, "Metal reports: a page fault" in said) == (1, True)
    (tmp_path / "args.h").write_text("#error no good\n")
    assert run(tilex)[0] == 2
    (tmp_path / "args.h").write_text(HEADER)
    mac.family = 1005
    status, _, said = run(tilex)
    assert (status, "Apple7" in said) == (2, True)


def test_verify_and_bench_use_the_gpu(tilex, mac, monkeypatch):
    status, out, _ = tilex("verify", "--gpu", "-t", "msl", "--json")
    [kernel] = json.loads(out)["kernels"]
    used = {run["route"] for run in kernel["comparisons"] if run["label"] == "msl"}
    assert (status, used, kernel["reference"]) == (0, {"Metal on a mock GPU"}, "Metal on a mock GPU")
    monkeypatch.setattr(doctor, "toolchains", list)
    status, out, _ = tilex("bench", "--gpu", "--size", "rows=3", "--rounds", "5", "--json")
    [kernel] = json.loads(out)["kernels"]
    assert (status, kernel["baseline"], kernel["times"]["msl"]["microseconds"]) == (0, "source", 250_000)


@pytest.mark.parametrize(
    ("tool", "target", "flag"), [("xcrun", "msl", "-fno-fast-math"), ("bisheng", "ascendc", "-xasc")]
)
def test_a_vendors_compiler_is_asked_where_it_is_found(tmp_path, monkeypatch, tool, target, flag):
    script = f"""#!/bin/sh
case "$*" in
*--version) echo "mock 1.0" ;;
*{flag}*good*) ;;
*) echo "bad:3:1: error: no such type" >&2; exit 1 ;;
esac
"""
    (tmp_path / tool).write_text(script)
    (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    [compiled] = routes.compile_check(Source(tmp_path / "good", target), "k", Launch(), {})
    assert compiled.route.endswith("(mock 1.0)")
    with pytest.raises(InputError, match=f"{tool} rejects the kernel: no such type"):
        routes.compile_check(Source(tmp_path / "bad", target), "k", Launch(), {})
    monkeypatch.setattr(doctor, "_PROBES", [probe for probe in doctor._PROBES if probe[0] == tool])
    assert [item.found for item in doctor.toolchains()] == ["mock 1.0"]
