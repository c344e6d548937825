"""Mojo's own compiler, with the PTX that it makes run on CPU fibers. All the kernels share one build."""

import math
import subprocess
from importlib.util import find_spec

import numpy as np
import pytest

from run_support import Kernels, bf16_bits, floats, from_bf16
from tilex.ir.errors import InputError, RunError
from tilex.run import native, routes
from tilex.run.threads import nvcc

pytestmark = pytest.mark.skipif(not find_spec("mojo"), reason="needs max-core")

MOJO = Kernels(
    "mojo",
    """from layout import Layout, LayoutTensor, TileTensor, Idx, UNKNOWN_VALUE
from layout.tile_layout import TensorLayout, row_major
from max.gpu import block_idx, lane_id, thread_idx
from max.gpu.compute.mma import ld_matrix, mma
from max.gpu.memory import async_copy, async_copy_wait_all, external_memory
from max.gpu.primitives import block, warp
from max.gpu.sync import barrier
from std.atomic import Atomic
from std.bit import count_leading_zeros, pop_count
from std.math import cos, erf, exp, floor, log, rsqrt, sqrt, tanh
from std.memory import stack_allocation

comptime Floats = Pointer[Float32, MutAnyOrigin]
comptime Rows = type_of(row_major(Int64(0), Idx[2], Int64(0)))

@fieldwise_init
struct Args(TrivialRegisterPassable):
    var shift: Int16
    var gain: Float32
    var unused: Int64

@no_inline
def twice(v: Float32) -> Float32:
    return 2 * v

def maths[T: DType](x: Pointer[Scalar[T], ImmutAnyOrigin], y: Floats, args: Args, flag: Bool):
    var t = thread_idx.x
    var pair = x.unsafe_load[width=2](t // 2 * 2)
    var v = Float32(x[unsafe_offset=t])
    var results: Array[Float32, 12] = [
        exp(v), log(abs(v)), sqrt(abs(v)), rsqrt(abs(v)), tanh(v), erf(v), cos(v), floor(v * 3), Float32(Int32(v * 9)),
        abs(v) ** 1.5, Float32(max(pair * pair, pair)[t % 2]), twice(v) * args.gain if flag else v,
    ]
    for k in range(12):
        y[unsafe_offset=k * 32 + t] = results[(k + Int(args.shift)) % 12]

def integers(x: Pointer[Int32, ImmutAnyOrigin], y: Pointer[Int64, MutAnyOrigin], d: Int32):
    var v = x[unsafe_offset=thread_idx.x]
    var results: Array[Int64, 8] = [
        Int64(v // d), Int64(v % 7), Int64(v) * Int64(v) // 1000, Int64(v >> 3), Int64(UInt32(v) >> 5 & 0xFF),
        Int64(pop_count(v)), Int64(count_leading_zeros(v)), Int64(Int8(v)),
    ]
    comptime for k in range(8):
        y[unsafe_offset=k * 32 + thread_idx.x] = results[k]

def collectives[THREADS: Int](x: Floats, y: Floats, total: Floats):
    var i = block_idx.x * THREADS + thread_idx.x
    var v = x[unsafe_offset=i]
    var mirror = external_memory[Float32, address_space=AddressSpace.SHARED, alignment=16]()
    mirror[unsafe_offset=thread_idx.x] = warp.prefix_sum(v) + warp.shuffle_down(v, 1) * warp.max(v)
    var sum = block.sum[block_size=THREADS](v)
    y[unsafe_offset=i] = mirror[unsafe_offset=THREADS - 1 - thread_idx.x]
    if thread_idx.x == 0:
        _ = Atomic.fetch_add(total, sum)

def product(a: Pointer[Float16, ImmutAnyOrigin], b: Pointer[Float16, ImmutAnyOrigin], c: Floats):
    var left = stack_allocation[256, Float16, alignment=16, address_space=AddressSpace.SHARED]()
    var t = lane_id()
    async_copy[16](a.unsafe_offset(8 * t).unsafe_address_space_cast[AddressSpace.GLOBAL](), left.unsafe_offset(8 * t))
    async_copy_wait_all()
    barrier()
    var q = b.unsafe_load[width=2](t // 4 * 16 + t % 4 * 2).join(b.unsafe_load[width=2](t // 4 * 16 + t % 4 * 2 + 8))
    var d = SIMD[DType.float32, 4](0)
    mma(d, ld_matrix[8](left.unsafe_offset(t % 16 * 16 + t // 16 * 8)), q, SIMD[DType.float32, 4](1))
    comptime for k in range(4):
        c[unsafe_offset=(t // 4 + k // 2 * 8) * 8 + t % 4 * 2 + k % 2] = d[k]

def tensors[L: TensorLayout](
    y: TileTensor[DType.float32, L, MutAnyOrigin],
    x: TileTensor[DType.float32, Rows, MutAnyOrigin],
    w: LayoutTensor[DType.float32, Layout.row_major(UNKNOWN_VALUE, 2), MutAnyOrigin],
):
    var t = thread_idx.x
    if t < Int(x.dim[2]()) and w.dim[0]() == Int(x.dim[0]()):
        y[block_idx.x, t] = rebind[y.ElementType](x[block_idx.x, 1, t] * rebind[Float32](w[block_idx.x, 1]))

def faulty(x: Floats, y: Floats, reach: Int32, waits: Bool):
    var tile = stack_allocation[64, Float32, address_space=AddressSpace.SHARED]()
    tile[unsafe_offset=thread_idx.x] = x[thread_idx.x]
    if waits:
        barrier()
    y[unsafe_offset=thread_idx.x] = tile[unsafe_offset=Int(reach) - thread_idx.x]

def main():
    print("host code is not run")
""",
)
OLD = Kernels(
    "mojo",
    """from gpu import thread_idx
alias N = 2
fn old(y: UnsafePointer[Float32, MutAnyOrigin]):
    @parameter
    for k in range(N):
        y[thread_idx.x * N + k] = Float32(k)
""",
)
BROKEN = Kernels("mojo", "def broken[N: Int](y: Pointer[Float32, MutAnyOrigin]):\n    y[unsafe_offset=0] = missing\n")

X, BITS = floats(128), bf16_bits(floats(32))
INTEGERS = np.random.default_rng(0).integers(-(2**31), 2**31, 32).astype(np.int32) >> np.arange(32, dtype=np.int32)
ARGS = {"y": floats(12, 32), "args.shift": 12, "args.gain": 1.5, "flag": True}
FAULTY = {"x": X[:64], "y": X[64:], "reach": 63, "waits": True}
REQUESTS = {
    "f32": MOJO.request("maths", {"x": X[:32], **ARGS}),
    "f16": MOJO.request("maths", {"x": X[:32].astype(np.float16), **ARGS}, constants={"T": "f16"}),
    "bf16": MOJO.request("maths", {"x": BITS, **ARGS}, buffers={"x": "bf16[32]"}),
    "integers": MOJO.request("integers", {"x": INTEGERS, "y": np.zeros((8, 32), np.int64), "d": -5}),
    "collectives": MOJO.request(
        "collectives",
        {"x": X, "y": 0 * X, "total": np.zeros(1, np.float32)},
        grid=[2],
        threads=[64],
        constants={"THREADS": 64},
        buffers={"mirror": "f32[64]"},
    ),
    "product": MOJO.request(
        "product", {"a": floats(16, 16, dtype=np.float16), "b": floats(8, 16, dtype=np.float16), "c": floats(16, 8)}
    ),
    "tensors": MOJO.request(
        "tensors",
        {"y": floats(3, 7), "x": floats(3, 2, 7), "w": floats(3, 2)},
        grid=["rows"],
        buffers={"x": "f32[rows, 2, n]"},
    ),
    "faulty": MOJO.request("faulty", FAULTY, threads=[64]),
    "old": OLD.request("old", {"y": floats(64)}),
}


@pytest.fixture(scope="module", autouse=True)
def one_build():
    routes.prepare(REQUESTS.values())


def ran(key):
    return REQUESTS[key][3], routes.run(*REQUESTS[key]).buffers


def test_kernels_are_told_from_helpers_and_host_code():
    assert routes.kernel_names(MOJO.source) == ["maths", "integers", "collectives", "product", "tensors", "faulty"]


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_float_maths_structs_calls_and_local_arrays(dtype):
    given, after = ran(dtype)
    narrow = from_bf16(given["x"]) if dtype == "bf16" else given["x"]
    square = from_bf16(bf16_bits(narrow * narrow)) if dtype == "bf16" else narrow * narrow
    v, size = narrow.astype(float), np.abs(narrow.astype(float))
    expected = [np.exp(v), np.log(size), size**0.5, size**-0.5, np.tanh(v), [math.erf(item) for item in v], np.cos(v)]
    expected += [np.floor(3 * v), np.trunc(9 * v), size**1.5, np.maximum(square, narrow), 3 * v]
    np.testing.assert_allclose(after["y"], np.array(expected, float), rtol=2e-5, atol=1e-6)


def test_integer_arithmetic():
    v, unsigned = INTEGERS.astype(np.int64), INTEGERS.view(np.uint32)
    expected = [v // -5, v % 7, v * v // 1000, v >> 3, unsigned >> 5 & 0xFF, np.bitwise_count(unsigned)]
    expected += [[32 - int(item).bit_length() for item in unsigned], v.astype(np.int8)]
    np.testing.assert_array_equal(ran("integers")[1]["y"], expected)


def test_warp_and_block_operations_atomics_and_dynamic_shared_memory():
    after, warps = ran("collectives")[1], X.reshape(4, 32)
    lanes = warps.cumsum(1) + warps[:, [*range(1, 32), 31]] * warps.max(1, keepdims=True)
    np.testing.assert_allclose(after["y"], lanes.reshape(2, 64)[:, ::-1].ravel(), atol=1e-5)
    assert after["total"][0] == pytest.approx(X.sum(), abs=1e-4)


def test_matrix_instructions():
    given, after = ran("product")
    np.testing.assert_allclose(after["c"], given["a"].astype(float) @ given["b"].T.astype(float) + 1, atol=1e-5)


def test_tensors_get_their_layouts_from_the_buffers():
    given, after = ran("tensors")
    np.testing.assert_array_equal(after["y"], given["x"][:, 1] * given["w"][:, 1:])


def test_faults_are_caught():
    np.testing.assert_array_equal(ran("faulty")[1]["y"], X[63::-1])
    assert MOJO.fault("faulty", FAULTY | {"waits": False}, threads=[64])[0] == "race"
    assert MOJO.fault("faulty", FAULTY | {"reach": 64}, threads=[64])[0] == "bounds"
    with pytest.raises(RunError, match="byte 128 of y"):
        MOJO.run("faulty", FAULTY | {"y": X[:32]}, threads=[64])
    with pytest.raises(InputError, match="no value for reach"):
        MOJO.run("faulty", {"x": X, "y": X, "waits": True})


def test_older_spelling_runs_and_the_route_says_so():
    outcome = routes.run(*REQUESTS["old"])
    assert outcome.buffers["y"].tolist() == [0, 1] * 32
    assert "respelt" in outcome.route


def test_a_compile_error_names_the_users_line():
    requests = [BROKEN.request("broken", {"y": floats(1)}, constants={"N": n}) for n in (1, 2)]
    routes.prepare(requests)
    with pytest.raises(InputError, match="missing") as caught:
        routes.run(*requests[0])
    assert (caught.value.loc.file, caught.value.loc.line) == (str(BROKEN.source.path), 2)


def test_the_compile_check_reports_warnings_for_both_targets():
    nvidia, apple = routes.compile_check(*REQUESTS["faulty"])
    assert ("sm_90" in nvidia.route, "apple-m4" in apple.route) == (True, True)
    assert any("deprecated" in warning for warning in nvidia.warnings)


#: Stands in for NVIDIA's driver. Its one kernel stores what it was launched with in its second buffer.
DRIVER = """#include <stdlib.h>
#include <string.h>
extern "C" {
#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuInit) SUCCEEDS(cuDeviceGet) SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuCtxSynchronize)
int cuDeviceGetName(char* name) { return !strcpy(name, "a mock"); }
int cuModuleLoadData(const char** module, const char* text) { return !(*module = text); }
int cuModuleGetFunction(void*, const char* module, const char* name) { return !strstr(module, name); }
int cuMemAlloc_v2(void** place, size_t bytes) { return !(*place = malloc(bytes)); }
int cuMemcpyHtoD_v2(void* to, void* from, size_t bytes) { return !memcpy(to, from, bytes); }
int cuMemcpyDtoH_v2(void* to, void* from, size_t bytes) { return !memcpy(to, from, bytes); }
int cuLaunchKernel(void*, int gx, int gy, int, int tx, int, int, int bytes, void*, void** given) {
    float *x = *(float**)given[0], seen[] = {1.f * gx, 1.f * gy, 1.f * tx, 1.f * bytes, x[5], 1.f * *(int*)given[2]};
    return !memcpy(*(float**)given[1], seen, sizeof seen);
}
}
"""


def test_a_gpu_launch_hands_the_driver_its_arguments(tmp_path, monkeypatch):
    command = [*native.compiler(), "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setattr(nvcc, "local_architecture", lambda: "sm_90")
    outcome = routes.run(*MOJO.request("faulty", FAULTY, grid=[3, 2], threads=[64]), gpu=True)
    assert outcome.route == "Mojo on a mock"
    assert outcome.buffers["y"].tolist() == [3, 2, 64, 0, X[5], 63, *X[70:]]
