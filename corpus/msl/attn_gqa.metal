// One decoding step of grouped-query attention, with an online softmax. One threadgroup a query head.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint SIMDS = 8;

kernel void attn_gqa(device const float4 *q        [[buffer(0)]],
                     device const half4  *keys     [[buffer(1)]],
                     device const half4  *values   [[buffer(2)]],
                     device float4       *y        [[buffer(3)]],
                     constant uint       &batch    [[buffer(4)]],
                     constant uint       &kv_heads [[buffer(5)]],
                     constant uint       &group    [[buffer(6)]],
                     constant uint       &length   [[buffer(7)]],
                     constant uint       &dim      [[buffer(8)]],
                     constant float      &scale    [[buffer(9)]],
                     uint2  block [[threadgroup_position_in_grid]],
                     ushort lane  [[thread_index_in_simdgroup]],
                     ushort simd  [[simdgroup_index_in_threadgroup]]) {
    threadgroup float peaks[SIMDS], masses[SIMDS];
    threadgroup float4 outputs[SIMDS][32];

    // A lane holds four of a head's dimensions.
    const uint vectors = dim / 4, head = block.x;
    const bool active = lane < vectors;
    const size_t mine = (size_t(block.y) * kv_heads * group + head) * vectors + lane;
    const size_t cache = (size_t(block.y) * kv_heads + head / group) * length * vectors + lane;
    const float4 query = active ? q[mine] * scale : 0.0f;

    // Each SIMD group attends to every eighth token.
    float peak = -FLT_MAX, mass = 0.0f;
    float4 acc = 0.0f;
    for (uint t = simd; t < length; t += SIMDS) {
        const size_t at = cache + size_t(t) * vectors;
        const float score = simd_sum(active ? dot(query, float4(keys[at])) : 0.0f);
        const float higher = max(peak, score);
        const float fade = exp(peak - higher), weight = exp(score - higher);
        mass = mass * fade + weight;
        if (active) acc = acc * fade + weight * float4(values[at]);
        peak = higher;
    }
    if (lane == 0) {
        peaks[simd] = peak;
        masses[simd] = mass;
    }
    outputs[simd][lane] = acc;
    threadgroup_barrier(mem_flags::mem_threadgroup);

    if (simd == 0 && active) {
        for (uint s = 1; s < SIMDS; ++s) peak = max(peak, peaks[s]);
        mass = 0.0f;
        acc = 0.0f;
        for (uint s = 0; s < SIMDS; ++s) {
            const float share = exp(peaks[s] - peak);
            mass += masses[s] * share;
            acc += outputs[s][lane] * share;
        }
        y[mine] = acc / mass;
    }
}
