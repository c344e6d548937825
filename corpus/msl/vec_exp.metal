// y = exp(x). Whole float4s first; the first threads of the grid then take what is left.
#include <metal_stdlib>
using namespace metal;

kernel void vec_exp(device const float *x [[buffer(0)]],
                    device float       *y [[buffer(1)]],
                    constant uint      &n [[buffer(2)]],
                    uint gid [[thread_position_in_grid]]) {
    const uint vectors = n / 4;
    if (gid < vectors) {
        reinterpret_cast<device float4 *>(y)[gid] = precise::exp(reinterpret_cast<device const float4 *>(x)[gid]);
    }
    if (gid < n % 4) {
        y[4 * vectors + gid] = precise::exp(x[4 * vectors + gid]);
    }
}
