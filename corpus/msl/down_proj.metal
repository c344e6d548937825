// y = weight @ x. The rows are long, so eight SIMD groups split each pair of them.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint ROWS = 2, SIMDS = 8;

kernel void down_proj(device const float4 *x      [[buffer(0)]],
                      device const half4  *weight [[buffer(1)]],
                      device float        *y      [[buffer(2)]],
                      constant uint       &rows   [[buffer(3)]],
                      constant uint       &n      [[buffer(4)]],
                      uint   group [[threadgroup_position_in_grid]],
                      ushort tid   [[thread_position_in_threadgroup]],
                      ushort lane  [[thread_index_in_simdgroup]],
                      ushort simd  [[simdgroup_index_in_threadgroup]]) {
    threadgroup float2 partial[SIMDS];
    const uint row = group * ROWS, vectors = n / 4;
    const bool has_second = row + 1 < rows;
    device const half4 *first = weight + size_t(row) * vectors;
    device const half4 *second = first + vectors;

    float2 sums = 0.0f;
    for (uint i = tid; i < vectors; i += 32 * SIMDS) {
        const float4 v = x[i];
        sums.x += dot(float4(first[i]), v);
        if (has_second) sums.y += dot(float4(second[i]), v);
    }
    sums = simd_sum(sums);
    if (lane == 0) partial[simd] = sums;
    threadgroup_barrier(mem_flags::mem_threadgroup);

    if (tid == 0) {
        for (uint s = 1; s < SIMDS; ++s) sums += partial[s];
        y[row] = sums.x;
        if (has_second) y[row + 1] = sums.y;
    }
}
