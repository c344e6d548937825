// The ways in which tensor libraries address their operands.
#include <metal_stdlib>
using namespace metal;
#define IO device const float *x, device float *y
#define AXES constant int &rank, constant int *extents, constant long *steps

kernel void any_rank(IO, AXES, constant uint &n, uint i [[thread_position_in_grid]]) {
    if (i >= n) return;
    long at = 0;
    uint left = i;
    for (int axis = rank - 1; axis >= 0; axis--) {
        at += left % extents[axis] * steps[axis];
        left /= extents[axis];
    }
    y[i] = x[at];
}

kernel void first_of_batch(IO, AXES, uint batch [[threadgroup_position_in_grid]]) {
    long at = 0, left = batch;
    for (int axis = rank - 1; axis >= 0 && left > 0; axis--) {
        at += left % extents[axis] * steps[axis];
        left /= extents[axis];
    }
    y[batch] = x[at];
}

kernel void whole_or_tail(IO, constant uint &n, uint row [[threadgroup_position_in_grid]],
                          uint t [[thread_position_in_threadgroup]], uint threads [[threads_per_threadgroup]]) {
    x += row * n + 4 * t;
    y += row * n + 4 * t;
    if (4 * t + 4 <= n) {
        for (int k = 0; k < 4; k++) y[k] = -x[k];
    } else {
        for (int k = 0; k < 4; k++) if (4 * t + k < n) y[k] = -x[k];
    }
}

kernel void moved_back(IO, constant int &n, uint block [[threadgroup_position_in_grid]]) {
    int start = block * 4;
    if (start >= n) return;
    start = start + 4 <= n ? start : n - 4;
    y[block] = x[start] + x[start + 1] + x[start + 2] + x[start + 3];
}

kernel void counted_down(IO, constant uint &n, uint row [[threadgroup_position_in_grid]],
                         uint lane [[thread_index_in_simdgroup]]) {
    x += row * n + lane;
    uint trips = (n - lane + 31) / 32;
    float sum = 0;
    do {
        sum += *x;
        x += 32;
    } while (--trips != 0);
    sum = simd_sum(sum);
    if (lane == 0) y[row] = sum;
}

kernel void own_step(IO, constant uint &n, uint i [[thread_position_in_grid]]) {
    for (uint step = (n + 1) / 2; i < n; i += step) y[i] = 3 * x[i];
}

kernel void marked(IO, device const uint *ids, constant uint &n, uint i [[thread_position_in_grid]]) {
    if (i >= n) return;
    uint id = ids[i];
    y[i] = id < UINT_MAX ? x[id] : 0;
}

uint lane_of(uint3 place, uint index) { return index; }
kernel void ignored_axes(IO, uint3 place [[thread_position_in_threadgroup]], uint t [[thread_index_in_threadgroup]]) {
    threadgroup float row[64];
    row[lane_of(place, t)] = x[t];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    y[t] = row[63 - t];
}

[[max_total_threads_per_threadgroup(64)]]
kernel void two_groups(IO, uint3 place [[thread_position_in_threadgroup]], uint g [[simdgroup_index_in_threadgroup]]) {
    y[lane_of(place, g)] = x[g];
}
