// y = weight @ x. One thread sums a whole row. Compare msl/o_proj.metal.
#include <metal_stdlib>
using namespace metal;

kernel void o_proj(device const float4 *x      [[buffer(0)]],
                   device const half4  *weight [[buffer(1)]],
                   device float        *y      [[buffer(2)]],
                   constant uint       &rows   [[buffer(3)]],
                   constant uint       &n      [[buffer(4)]],
                   uint row [[thread_position_in_grid]]) {
    if (row >= rows) return;
    device const half4 *line = weight + size_t(row) * (n / 4);
    float sum = 0.0f;
    for (uint i = 0; i < n / 4; ++i) sum += dot(float4(line[i]), x[i]);
    y[row] = sum;
}
