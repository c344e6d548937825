// y = a * b. A threadgroup covers 1,024 elements in four coalesced passes.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint THREADS = 256;
constant constexpr uint PASSES = 4;

kernel void vec_mul(device const float *a [[buffer(0)]],
                    device const float *b [[buffer(1)]],
                    device float       *y [[buffer(2)]],
                    constant uint      &n [[buffer(3)]],
                    uint group [[threadgroup_position_in_grid]],
                    uint tid   [[thread_position_in_threadgroup]]) {
    const uint first = group * THREADS * PASSES + tid;
    #pragma unroll
    for (uint pass = 0; pass < PASSES; ++pass) {
        const uint i = first + pass * THREADS;
        if (i < n) y[i] = a[i] * b[i];
    }
}
