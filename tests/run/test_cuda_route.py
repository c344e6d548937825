"""CUDA on CPU fibers, with its launchers and its inline PTX."""

import shutil

import numpy as np
import pytest

from run_support import Kernels, floats
from tilex.ir.errors import InputError
from tilex.run import routes

CUDA = Kernels(
    "cuda",
    r"""#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdint.h>

template <int LANES>
__global__ void total(const float* x, float* y, int n) {
    float v = 0;
    for (int j = blockIdx.x * 32 + threadIdx.x; j < n; j += gridDim.x * 32) v += x[j];
    for (int gap = LANES / 2; gap; gap /= 2) v += __shfl_xor_sync(0xffffffff, v, gap);
    if (threadIdx.x == 0) atomicAdd(y, v);
}
cudaError_t launch_total(const float* x, float* y, int64_t n, cudaStream_t stream) {
    if (n % 2) return cudaErrorInvalidValue;
    total<32><<<3, 32, 0, stream>>>(x, y, n);
    return cudaGetLastError();
}

__device__ void copy(__half* to, const __half* from, int bytes) {
    unsigned address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(16), "r"(bytes));
}
// c[16, 8] = a[16, 16] @ b[16, 8], with the last row of b taken as zero.
__global__ void product(const __half* a, const __half* b, float* c, int waits) {
    __shared__ alignas(16) __half left[16][16], right[16][8];
    int t = threadIdx.x;
    copy(&left[t / 2][t % 2 * 8], a + t * 8, 16);
    if (t < 16) copy(right[t], b + t * 8, t < 15 ? 16 : 0);
    asm volatile("cp.async.commit_group;");
    if (waits) asm volatile("cp.async.wait_group %0;" ::"n"(0) : "memory");
    __syncthreads();
    unsigned p[4], q[2];
    float d[4] = {};
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(p[0]), "=r"(p[1]), "=r"(p[2]), "=r"(p[3])
                 : "r"(unsigned(__cvta_generic_to_shared(&left[t % 16][t / 16 * 8]))));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
                 : "=r"(q[0]), "=r"(q[1]) : "r"(unsigned(__cvta_generic_to_shared(right[t % 16]))));
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "r"(q[0]), "r"(q[1]));
    for (int k = 0; k < 4; k++) c[(t / 4 + k / 2 * 8) * 8 + t % 4 * 2 + k % 2] = d[k];
}

__global__ void misaligned(const float* x, float* y) {
    *(float4*)y = *(const float4*)(x + 1);
}
__global__ void lonely(const float* x, float* y) {
    int unused;
    if (threadIdx.x < 5) y[threadIdx.x] = __shfl_xor_sync(0xffffffff, x[0], 1);
    __syncthreads();
}
""",
)
XY = {"x": floats(200), "y": np.zeros(8, np.float32)}
ABC = {"a": floats(16, 16, dtype=np.float16), "b": floats(16, 8, dtype=np.float16), "c": floats(16, 8)}


def test_a_kernel_runs_through_its_launcher():
    assert CUDA.run("total", XY | {"n": 198})["y"][0] == pytest.approx(XY["x"][:198].sum(), abs=1e-4)
    with pytest.raises(InputError, match="refuses these arguments"):
        CUDA.run("total", XY | {"n": 199})


def test_inline_ptx_multiplies_matrices():
    expected = ABC["a"][:, :15].astype(float) @ ABC["b"][:15].astype(float)
    np.testing.assert_allclose(CUDA.run("product", ABC | {"waits": 1})["c"], expected, atol=1e-5)


def test_an_asynchronous_copy_lands_only_when_awaited():
    assert CUDA.fault("product", ABC | {"waits": 0})[0] == "uninit"


@pytest.mark.parametrize(("name", "kind"), [("misaligned", "align"), ("lonely", "divergence")])
def test_faults_are_caught(name, kind):
    assert CUDA.fault(name, XY)[0] == kind


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc, which pip cannot install")
def test_nvcc_reports_its_warnings():
    [compiled] = routes.compile_check(*CUDA.request("total", XY | {"n": 2}))
    assert "sm_90" in compiled.route
    assert ["unused" in warning for warning in compiled.warnings] == [True]
