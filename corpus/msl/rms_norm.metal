// One threadgroup a row: a SIMD sum of squares, then a sum over the SIMD groups.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint THREADS = 128;
constant constexpr uint SIMDS = THREADS / 32;

kernel void rms_norm(device const float *x      [[buffer(0)]],
                     device const half4 *weight [[buffer(1)]],
                     device float       *y      [[buffer(2)]],
                     constant uint      &rows   [[buffer(3)]],
                     constant uint      &n      [[buffer(4)]],
                     constant float     &eps    [[buffer(5)]],
                     uint   row  [[threadgroup_position_in_grid]],
                     ushort tid  [[thread_position_in_threadgroup]],
                     ushort lane [[thread_index_in_simdgroup]],
                     ushort simd [[simdgroup_index_in_threadgroup]]) {
    threadgroup float partial[SIMDS];
    device const float4 *in = (device const float4 *)(x + size_t(row) * n);
    device float4 *out = (device float4 *)(y + size_t(row) * n);

    float squares = 0.0f;
    for (uint i = tid; i < n / 4; i += THREADS) {
        const float4 v = in[i];
        squares += dot(v, v);
    }
    squares = simd_sum(squares);
    if (lane == 0) partial[simd] = squares;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    squares = simd_sum(lane < SIMDS ? partial[lane] : 0.0f);

    const float scale = rsqrt(squares / n + eps);
    for (uint i = tid; i < n / 4; i += THREADS) out[i] = in[i] * scale * float4(weight[i]);
}
