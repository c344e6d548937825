// A map (y = 2x + 1), a row sum and a transpose of a rows x cols matrix, each as several people would write it.
#include <metal_stdlib>
using namespace metal;

#define SYNC threadgroup_barrier(mem_flags::mem_threadgroup)
#define MATRIX device const float *x, device float *y, constant uint &rows, constant uint &cols
#define SIGNED_MATRIX device const float *x, device float *y, constant int &rows, constant int &cols
#define GROUP(T) T group [[threadgroup_position_in_grid]], T tid [[thread_position_in_threadgroup]]
#define WIDTH(T) T width [[threads_per_threadgroup]]
#define SIMD uint lane [[thread_index_in_simdgroup]], uint simd [[simdgroup_index_in_threadgroup]]

kernel void map_by_hand(MATRIX, GROUP(uint), WIDTH(uint)) {
    const size_t i = size_t(group) * width + tid;
    if (i < size_t(rows) * cols) y[i] = fma(x[i], 2.0f, 1.0f);
}

kernel void map_2d(SIGNED_MATRIX, uint2 gid [[thread_position_in_grid]]) {
    if (int(gid.x) >= cols || int(gid.y) >= rows) return;
    const int i = gid.y * cols + gid.x;
    y[i] = 2 * x[i] + 1;
}

kernel void map_chunks(MATRIX, uint gid [[thread_position_in_grid]]) {
    const uint end = min(gid * 8 + 8, rows * cols);
    for (uint i = gid * 8; i < end; ++i) y[i] = 2 * x[i] + 1;
}

kernel void map_unrolled(MATRIX, GROUP(uint)) {
    for (uint k = 0; k < 4; ++k) {
        const uint i = group * 1024 + k * 256 + tid;
        if (i >= rows * cols) break;
        y[i] = 2 * x[i] + 1;
    }
}

kernel void map_rows(SIGNED_MATRIX, GROUP(uint3), WIDTH(uint3)) {
    x += group.x * cols;
    y += group.x * cols;
    for (int i = tid.x; i < cols; i += width.x) y[i] = 2 * x[i] + 1;
}

kernel void sum_by_one_thread(MATRIX, uint row [[thread_position_in_grid]]) {
    if (row >= rows) return;
    float sum = 0;
    for (device const float *p = x + row * cols, *end = p + cols; p < end; ++p) sum += *p;
    y[row] = sum;
}

kernel void sum_by_one_simd_group(MATRIX, GROUP(uint)) {
    float sum = 0;
    for (uint i = tid; i < cols; i += 32) sum += x[group * cols + i];
    sum = simd_sum(sum);
    if (tid == 0) y[group] = sum;
}

kernel void sum_by_shuffles(SIGNED_MATRIX, uint gid [[thread_position_in_grid]], SIMD) {
    const int row = gid / 32;
    if (row >= rows) return;
    float sum = 0;
    for (int i = lane; i < cols; i += 32) sum += x[row * cols + i];
    for (ushort d = 16; d > 0; d >>= 1) sum += simd_shuffle_down(sum, d);
    if (lane == 0) y[row] = sum;
}

kernel void sum_in_two_stages(MATRIX, GROUP(uint), WIDTH(uint), SIMD) {
    threadgroup float part[32];
    float sum = 0;
    for (uint i = tid; i < cols; i += width) sum += x[ulong(group) * cols + i];
    sum = simd_sum(sum);
    if (lane == 0) part[simd] = sum;
    SYNC;
    if (simd == 0) {
        sum = simd_sum(lane < (width + 31) / 32 ? part[lane] : 0.0f);
        if (lane == 0) y[group] = sum;
    }
}

kernel void sum_by_a_host_sized_tree(SIGNED_MATRIX, threadgroup float *part [[threadgroup(0)]], GROUP(uint), WIDTH(uint)) {
    if (int(group) >= rows) return;
    part[tid] = 0;
    int i = tid;
    while (i < cols) {
        part[tid] += x[group * cols + i];
        i += width;
    }
    for (uint s = 1; s < width; s *= 2) {
        SYNC;
        if (tid % (2 * s) == 0) part[tid] += part[tid + s];
    }
    if (tid == 0) y[group] = part[0];
}

kernel void sum_on_the_second_axis(MATRIX, GROUP(uint2), WIDTH(uint2), SIMD, uint simds [[simdgroups_per_threadgroup]]) {
    threadgroup float part[32];
    float sum = 0;
    for (uint i = tid.x; i < cols; i += width.x) sum += x[group.y * cols + i];
    sum = simd_sum(sum);
    if (simd_is_first()) part[simd] = sum;
    SYNC;
    if (tid.x == 0) {
        for (uint s = 1; s < simds; ++s) sum += part[s];
        y[group.y] = sum;
    }
}

kernel void sum_of_shares(MATRIX, GROUP(uint)) {
    threadgroup float part[128];
    const uint share = (cols + 127) / 128, start = tid * share, end = min(start + share, cols);
    float sum = 0;
    for (uint i = start; i < end; ++i) sum += x[group * cols + i];
    part[tid] = sum;
    SYNC;
    for (uint s = 64; s > 0; s /= 2) {
        if (tid < s) part[tid] += part[tid + s];
        SYNC;
    }
    if (tid == 0) y[group] = part[0];
}

kernel void transpose_directly(MATRIX, uint2 gid [[thread_position_in_grid]]) {
    if (all(gid < uint2(cols, rows))) y[gid.x * rows + gid.y] = x[gid.y * cols + gid.x];
}

kernel void transpose_in_strips(SIGNED_MATRIX, GROUP(uint2)) {
    threadgroup float tile[32][33];
    int i = group.x * 32 + tid.x, j = group.y * 32 + tid.y;
    for (int k = 0; k < 32; k += 8)
        if (i < cols && j + k < rows) tile[tid.y + k][tid.x] = x[(j + k) * cols + i];
    SYNC;
    i = group.y * 32 + tid.x;
    j = group.x * 32 + tid.y;
    for (int k = 0; k < 32; k += 8)
        if (i < rows && j + k < cols) y[(j + k) * rows + i] = tile[tid.x][tid.y + k];
}

kernel void transpose_by_grid_position(MATRIX, GROUP(uint2), uint2 gid [[thread_position_in_grid]]) {
    threadgroup float tile[16 * 17];
    tile[tid.y * 17 + tid.x] = gid.x < cols && gid.y < rows ? x[gid.y * cols + gid.x] : 0.0f;
    SYNC;
    const uint2 to = group.yx * 16 + tid;
    if (to.x < rows && to.y < cols) y[to.y * rows + to.x] = tile[tid.x * 17 + tid.y];
}

kernel void transpose_with_flat_threads(MATRIX, uint2 group [[threadgroup_position_in_grid]],
                                        uint tid [[thread_index_in_threadgroup]]) {
    threadgroup float tile[32][32];
    for (uint i = tid; i < 1024; i += 256) {
        const uint r = group.y * 32 + i / 32, c = group.x * 32 + i % 32;
        if (r < rows && c < cols) tile[i / 32][i % 32] = x[r * cols + c];
    }
    SYNC;
    for (uint i = tid; i < 1024; i += 256) {
        const uint c = group.x * 32 + (i >> 5), r = group.y * 32 + (i & 31);
        if (r < rows && c < cols) y[c * rows + r] = tile[i & 31][i >> 5];
    }
}

kernel void transpose_on_one_axis(MATRIX, GROUP(uint)) {
    threadgroup float tile[16][16];
    const uint across = (cols + 15) / 16, r0 = group / across * 16, c0 = group % across * 16;
    const uint a = tid / 16, b = tid % 16;
    if (r0 + a < rows && c0 + b < cols) tile[a][b] = x[(r0 + a) * cols + c0 + b];
    SYNC;
    if (c0 + a < cols && r0 + b < rows) y[(c0 + a) * rows + r0 + b] = tile[b][a];
}
