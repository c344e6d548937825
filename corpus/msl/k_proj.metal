// y = weight @ x + bias. A SIMD group takes one row, and each lane eight weights at a time.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint SIMDS = 4;

kernel void k_proj(device const float  *x      [[buffer(0)]],
                   device const half   *weight [[buffer(1)]],
                   device const half   *bias   [[buffer(2)]],
                   device float        *y      [[buffer(3)]],
                   constant uint       &rows   [[buffer(4)]],
                   constant uint       &n      [[buffer(5)]],
                   uint   group [[threadgroup_position_in_grid]],
                   ushort lane  [[thread_index_in_simdgroup]],
                   ushort simd  [[simdgroup_index_in_threadgroup]]) {
    const uint row = group * SIMDS + simd;
    if (row >= rows) return;
    device const half *line = weight + size_t(row) * n;

    float4 sums = 0.0f;
    for (uint i = 8 * lane; i < n; i += 8 * 32) {
        device const half4 *w = (device const half4 *)(line + i);
        device const float4 *v = (device const float4 *)(x + i);
        sums += float4(w[0]) * v[0] + float4(w[1]) * v[1];
    }
    const float total = simd_sum(sums.x + sums.y + sums.z + sums.w);
    if (lane == 0) y[row] = total + bias[row];
}
