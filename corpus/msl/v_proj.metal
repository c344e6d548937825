// y = weight @ x + bias. There are few rows, so a whole threadgroup takes each, and sums it in a tree.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint THREADS = 128;

kernel void v_proj(device const float2 *x      [[buffer(0)]],
                   device const half2  *weight [[buffer(1)]],
                   device const half   *bias   [[buffer(2)]],
                   device float        *y      [[buffer(3)]],
                   constant uint       &rows   [[buffer(4)]],
                   constant uint       &n      [[buffer(5)]],
                   uint row [[threadgroup_position_in_grid]],
                   uint tid [[thread_position_in_threadgroup]]) {
    threadgroup float partial[THREADS];
    weight += size_t(row) * (n / 2);

    float sum = 0.0f;
    for (uint i = tid; i < n / 2; i += THREADS) sum += dot(float2(weight[i]), x[i]);
    partial[tid] = sum;
    threadgroup_barrier(mem_flags::mem_threadgroup);

    for (uint span = THREADS / 2; span > 0; span /= 2) {
        if (tid < span) partial[tid] += partial[tid + span];
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (tid == 0) y[row] = partial[0] + bias[row];
}
