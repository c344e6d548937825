// y = silu(gate @ x) * (up @ x). A SIMD group takes one row of both matrices in one pass over x.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint SIMDS = 4;

inline float silu(float v) { return v / (1.0f + precise::exp(-v)); }

kernel void gate_up_silu(device const float4 *x      [[buffer(0)]],
                         device const half4  *gate   [[buffer(1)]],
                         device const half4  *up     [[buffer(2)]],
                         device float        *y      [[buffer(3)]],
                         constant uint       &rows   [[buffer(4)]],
                         constant uint       &n      [[buffer(5)]],
                         uint   group [[threadgroup_position_in_grid]],
                         ushort lane  [[thread_index_in_simdgroup]],
                         ushort simd  [[simdgroup_index_in_threadgroup]]) {
    const uint row = group * SIMDS + simd;
    if (row >= rows) return;
    const size_t start = size_t(row) * (n / 4);

    float g = 0.0f, u = 0.0f;
    for (uint i = lane; i < n / 4; i += 32) {
        const float4 v = x[i];
        g += dot(float4(gate[start + i]), v);
        u += dot(float4(up[start + i]), v);
    }
    g = simd_sum(g);
    u = simd_sum(u);
    if (lane == 0) y[row] = silu(g) * u;
}
