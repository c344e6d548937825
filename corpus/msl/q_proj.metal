// y = weight @ x + bias. A SIMD group takes four rows, so that each load of x serves four sums.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint ROWS = 4, SIMDS = 2;

kernel void q_proj(device const float4 *x      [[buffer(0)]],
                   device const half4  *weight [[buffer(1)]],
                   device const half   *bias   [[buffer(2)]],
                   device float        *y      [[buffer(3)]],
                   constant uint       &rows   [[buffer(4)]],
                   constant uint       &n      [[buffer(5)]],
                   uint   group [[threadgroup_position_in_grid]],
                   ushort lane  [[thread_index_in_simdgroup]],
                   ushort simd  [[simdgroup_index_in_threadgroup]]) {
    const uint first = (group * SIMDS + simd) * ROWS;
    const uint vectors = n / 4;

    float sums[ROWS] = {0.0f};
    for (uint i = lane; i < vectors; i += 32) {
        const float4 v = x[i];
        for (uint r = 0; r < ROWS; ++r) {
            if (first + r < rows) sums[r] += dot(float4(weight[size_t(first + r) * vectors + i]), v);
        }
    }
    for (uint r = 0; r < ROWS; ++r) {
        const float total = simd_sum(sums[r]);
        if (lane == 0 && first + r < rows) y[first + r] = total + bias[first + r];
    }
}
