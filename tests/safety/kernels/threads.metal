// Thread-level kernels that are safe under threads.metal.toml.
#include <metal_stdlib>
using namespace metal;

kernel void tree_sum(device const float *x, device float *y, constant uint &n,
                     uint group [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
    threadgroup float part[64];
    const uint i = group * 64 + t;
    part[t] = i < n ? x[i] : 0.0f;
    threadgroup_barrier(mem_flags::mem_threadgroup); // filled
    for (uint s = 32; s > 0; s >>= 1) {
        if (t < s) part[t] += part[t + s];
        threadgroup_barrier(mem_flags::mem_threadgroup); // halved
    }
    if (t == 0) y[group] = part[0];
}

kernel void tiled_product(device const float *a, device const float *b, device float *c,
                          constant uint &m, constant uint &n, constant uint &k,
                          uint2 at [[thread_position_in_grid]], uint2 t [[thread_position_in_threadgroup]]) {
    threadgroup float left[8][8];
    threadgroup float right[8][8];
    float sum = 0.0f;
    for (uint base = 0; base < k; base += 8) {
        left[t.y][t.x] = at.y < m && base + t.x < k ? a[at.y * k + base + t.x] : 0.0f;
        right[t.y][t.x] = base + t.y < k && at.x < n ? b[(base + t.y) * n + at.x] : 0.0f;
        threadgroup_barrier(mem_flags::mem_threadgroup); // staged
        for (uint j = 0; j < 8; ++j) sum += left[t.y][j] * right[j][t.x];
        threadgroup_barrier(mem_flags::mem_threadgroup); // consumed
    }
    if (at.y < m && at.x < n) c[at.y * n + at.x] = sum;
}

kernel void double_buffered(device const float *x, device float *y, constant uint &steps,
                            uint row [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
    threadgroup float stage[2][64];
    float sum = 0.0f;
    stage[0][t] = x[row * steps * 64 + t];
    for (uint s = 0; s < steps; ++s) {
        threadgroup_barrier(mem_flags::mem_threadgroup); // swapped
        if (s + 1 < steps) stage[(s + 1) % 2][t] = x[(row * steps + s + 1) * 64 + t];
        sum += stage[s % 2][63 - t];
    }
    y[row * 64 + t] = sum;
}

kernel void ragged_transpose(device const float *x, device float *y, constant uint &rows, constant uint &cols,
                             uint2 group [[threadgroup_position_in_grid]], uint2 t [[thread_position_in_threadgroup]]) {
    threadgroup float tile[8][9];
    if (group.y * 8 + t.y < rows && group.x * 8 + t.x < cols)
        tile[t.y][t.x] = x[(group.y * 8 + t.y) * cols + group.x * 8 + t.x];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (group.x * 8 + t.y < cols && group.y * 8 + t.x < rows) // written
        y[(group.x * 8 + t.y) * rows + group.y * 8 + t.x] = tile[t.x][t.y];
}

kernel void cached_reverse(device const float *x, device float *y, constant int &n, threadgroup float *cache,
                           uint row [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
    for (int i = t; i < n; i += 64) cache[i] = x[row * n + i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (int i = t; i < n; i += 64) y[row * n + i] = cache[n - 1 - i];
}

kernel void early_return(device const float *x, device float *y, constant uint &n,
                         uint i [[thread_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
    threadgroup float copy[64];
    if (i >= n) return;
    copy[t] = x[i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    y[i] = copy[t] - copy[0];
}

kernel void lane_swap(device const float *x, device float *y,
                      uint i [[thread_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
    threadgroup float copy[64];
    copy[t] = x[i];
    simdgroup_barrier(mem_flags::mem_threadgroup);
    y[i] = copy[t ^ 1];
}

kernel void grid_stride(device float *x, constant uint &n,
                        uint first [[thread_position_in_grid]], uint total [[threads_per_grid]]) {
    for (uint i = first; i < n; i += total) x[i] *= 2.0f;
}

kernel void sparse_rows(device const int *starts, device const int *columns, device const float *weights,
                        device const float *x, device float *y, constant uint &rows,
                        uint row [[thread_position_in_grid]]) {
    if (row < rows) {
        float sum = 0.0f;
        for (int j = starts[row]; j < starts[row + 1]; ++j) sum += weights[j] * x[columns[j]];
        y[row] = sum;
    }
}

kernel void first_negative(device const float *x, device float *y, constant int &n, constant uint &rows,
                           uint row [[thread_position_in_grid]]) {
    if (row >= rows) return;
    int found = 0;
    for (int j = 0; j < n; ++j) {
        if (x[row * n + j] < 0.0f) { found = j; break; }
    }
    y[row] = x[row * n + found];
}

kernel void shuffled_sum(device const float *x, device float *y, constant uint &n,
                         uint row [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
    float sum = 0.0f;
    for (uint i = t; i < n; i += 32) sum += x[row * n + i];
    for (ushort d = 16; d > 0; d /= 2) sum += simd_shuffle_down(sum, d);
    if (t == 0) y[row] = sum;
}

kernel void zero_trips(device float *y, constant int &count, uint t [[thread_index_in_threadgroup]]) {
    threadgroup float copy[64];
    copy[t] = y[t];
    for (int i = 0; i < count; ++i) threadgroup_barrier(mem_flags::mem_threadgroup);
    y[t] = copy[63 - t];
}
