// Rotates each pair (i, i + pairs) of a head by its token's angle. One threadgroup a head.
#include <metal_stdlib>
using namespace metal;

kernel void rope(device const float *x         [[buffer(0)]],
                 device const float *cos_table [[buffer(1)]],
                 device const float *sin_table [[buffer(2)]],
                 device const int   *positions [[buffer(3)]],
                 device float       *y         [[buffer(4)]],
                 constant uint      &tokens    [[buffer(5)]],
                 constant uint      &heads     [[buffer(6)]],
                 constant uint      &pairs     [[buffer(7)]],
                 uint2 group [[threadgroup_position_in_grid]],
                 uint2 tid   [[thread_position_in_threadgroup]],
                 uint2 size  [[threads_per_threadgroup]]) {
    const uint head = group.x, token = group.y;
    const size_t start = (size_t(token) * heads + head) * 2 * pairs;
    const size_t angles = size_t(positions[token]) * pairs;
    x += start;
    y += start;

    for (uint i = tid.x; i < pairs; i += size.x) {
        const float c = cos_table[angles + i], s = sin_table[angles + i];
        const float low = x[i], high = x[pairs + i];
        y[i] = low * c - high * s;
        y[pairs + i] = high * c + low * s;
    }
}
