// The position of each row's greatest logit; ties go to the first. One threadgroup a row.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint THREADS = 1024;

struct Best {
    float value;
    int id;
};

inline Best simd_best(Best mine) {
    const float top = simd_max(mine.value);
    return {top, simd_min(mine.value == top ? mine.id : INT_MAX)};
}

kernel void argmax(device const float *logits [[buffer(0)]],
                   device int         *ids    [[buffer(1)]],
                   constant int       &rows   [[buffer(2)]],
                   constant int       &vocab  [[buffer(3)]],
                   uint   row  [[threadgroup_position_in_grid]],
                   ushort tid  [[thread_position_in_threadgroup]],
                   ushort lane [[thread_index_in_simdgroup]],
                   ushort simd [[simdgroup_index_in_threadgroup]]) {
    threadgroup float values[THREADS / 32];
    threadgroup int places[THREADS / 32];
    logits += size_t(row) * vocab;

    Best best = {-INFINITY, 0};
    for (int i = tid; i < vocab; i += THREADS) {
        const float v = logits[i];
        if (v > best.value) best = {v, i};
    }
    best = simd_best(best);
    if (lane == 0) {
        values[simd] = best.value;
        places[simd] = best.id;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    if (simd == 0) {
        best = simd_best({values[lane], places[lane]});
        if (lane == 0) ids[row] = best.id;
    }
}
