"""The GPU's process, on a stand-in for NVIDIA's driver whose kernels count their launches."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tilex.ir.errors import RunError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import native, workers
from tilex.run.gpu.programs import Ptx
from tilex.run.gpu.session import Session
from tilex.run.resolve import Resolution

# A kernel's text is the milliseconds that it takes; one that takes none faults. Clearing the cache takes 100.
DRIVER = """#include <stdlib.h>
#include <string.h>
static float now;
static int status;
extern "C" {
#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuInit) SUCCEEDS(cuDeviceGet) SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuDeviceGetName) SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuGetErrorString)
int cuCtxSynchronize() { return status; }
int cuModuleLoadData(long* module, const char* text) { *module = atoi(text); return 0; }
int cuModuleGetFunction(long* function, long module) { *function = module; return 0; }
int cuMemAlloc_v2(void** place, size_t bytes) { return !(*place = malloc(bytes)); }
int cuMemcpyHtoD_v2(void* to, void* from, size_t bytes) { return !memcpy(to, from, bytes); }
int cuMemcpyDtoH_v2(void* to, void* from, size_t bytes) { return !memcpy(to, from, bytes); }
int cuMemsetD32Async() { now += 100; return 0; }
int cuEventCreate(float** event) { return !(*event = new float); }
int cuEventRecord(float* event) { *event = now; return 0; }
int cuEventElapsedTime(float* time, float* before, float* after) { *time = *after - *before; return 0; }
int cuLaunchKernel(long time, int, int, int, int, int, int, int, void*, void** given) {
    now += time, status = time ? status : 700, **(float**)given[0] += 1;
    return 0;
}
}
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    command = [*native.compiler(), "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    workers.stop_workers()
    launch = Launch(grid=[1], threads=[1], buffers={"y": "f32[1]"})
    yield Resolution(Source(Path("k.mojo"), "mojo"), "k", launch, {"y": np.array([5], np.float32)}, gpu=True).job
    workers.stop_workers()


def kernel(milliseconds):
    return Ptx("a mock", str(milliseconds), "k", bytes(8), (0,), {0: "y"}, 0)


def test_programs_start_from_the_same_buffers_and_outlive_anothers_fault(job):
    session = Session()
    assert session.run("quick", kernel(2), job).buffers["y"].tolist() == [6]
    assert session.seconds("quick") == pytest.approx(0.002)
    assert session.run("slow", kernel(3), job).buffers["y"].tolist() == [6]
    with pytest.raises(RunError) as fault:
        session.run("stray", kernel(0), job)
    assert fault.value.kind == "bounds"
    assert session.seconds("slow") == pytest.approx(0.003)
    Session().run("slow", kernel(9), job)
    assert session.seconds("slow") == pytest.approx(0.003)
    assert job.buffers["y"].tolist() == [5]
