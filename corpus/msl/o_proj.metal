// y = weight @ x. Sixteen lanes take a row, and sum it with a butterfly of shuffles.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint LANES = 16;

kernel void o_proj(device const float4 *x      [[buffer(0)]],
                   device const half4  *weight [[buffer(1)]],
                   device float        *y      [[buffer(2)]],
                   constant uint       &rows   [[buffer(3)]],
                   constant uint       &n      [[buffer(4)]],
                   uint gid [[thread_position_in_grid]]) {
    const uint row = gid / LANES, part = gid % LANES;
    // Threads past the last row read it again, so that every lane takes part in the shuffles.
    device const half4 *line = weight + size_t(min(row, rows - 1)) * (n / 4);

    float sum = 0.0f;
    for (uint i = part; i < n / 4; i += LANES) sum += dot(float4(line[i]), x[i]);
    for (ushort distance = LANES / 2; distance > 0; distance >>= 1) sum += simd_shuffle_xor(sum, distance);
    if (part == 0 && row < rows) y[row] = sum;
}
