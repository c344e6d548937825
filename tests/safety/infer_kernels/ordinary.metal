// Kernels as people write them, with no launch file.
#include <metal_stdlib>
using namespace metal;

kernel void guarded_map(device const float *x, device float *y, constant uint &n,
                        uint gid [[thread_position_in_grid]]) {
    if (gid >= n) return;
    y[gid] = 2.0f * x[gid] + 1.0f;
}

kernel void unguarded_map(device const float *a, device const float *b, device float *out,
                          uint i [[thread_position_in_grid]]) {
    out[i] = a[i] + b[i];
}

kernel void signed_map(device const half *x, device half *y, constant int &n, constant int &offset,
                       uint gid [[thread_position_in_grid]]) {
    int i = gid;
    if (i < n) y[i] = x[offset + i];
}

kernel void vector_map(device const float4 *x, device float4 *y, constant uint &count,
                       uint gid [[thread_position_in_grid]]) {
    if (gid < count) y[gid] = max(x[gid], 0.0f);
}

kernel void vector_cast(device const float *x, device float *y, constant uint &n,
                        uint gid [[thread_position_in_grid]]) {
    uint i = gid * 4;
    if (i >= n) return;
    *(device float4 *)(y + i) = *(device const float4 *)(x + i) * 0.5f;
}

kernel void vector_with_tail(device const float *x, device float *y, constant uint &n,
                             uint gid [[thread_position_in_grid]]) {
    uint i = gid * 4;
    if (i + 3 < n) {
        ((device float4 *)y)[gid] = ((device const float4 *)x)[gid] + 1.0f;
    } else {
        for (uint j = i; j < n; ++j) y[j] = x[j] + 1.0f;
    }
}

kernel void grid_stride(device const float *x, device float *y, constant uint &n,
                        uint gid [[thread_position_in_grid]], uint total [[threads_per_grid]]) {
    for (uint i = gid; i < n; i += total) y[i] += x[i];
}

kernel void add_bias(device float *x, device const float *bias, constant uint &rows, constant uint &cols,
                     uint gid [[thread_position_in_grid]]) {
    if (gid < rows * cols) x[gid] += bias[gid % cols];
}

kernel void flat_transpose(device const float *x, device float *y, constant uint &rows, constant uint &cols,
                           uint gid [[thread_position_in_grid]]) {
    uint r = gid / cols, c = gid % cols;
    if (r < rows) y[c * rows + r] = x[r * cols + c];
}

kernel void group_scales(device const char *q, device const float *scales, device float *y, constant uint &n,
                         uint gid [[thread_position_in_grid]]) {
    if (gid < n) y[gid] = float(q[gid]) * scales[gid / 32];
}

kernel void reversed(device const float *x, device float *y, constant uint &n,
                     uint gid [[thread_position_in_grid]]) {
    if (gid < n) y[n - 1 - gid] = x[gid];
}

kernel void row_sum(device const float *x, device float *y, constant uint &n,
                    uint row [[threadgroup_position_in_grid]], uint tid [[thread_position_in_threadgroup]]) {
    threadgroup float part[256];
    float sum = 0.0f;
    for (uint i = tid; i < n; i += 256) sum += x[row * n + i];
    part[tid] = sum;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint s = 128; s > 0; s >>= 1) {
        if (tid < s) part[tid] += part[tid + s];
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (tid == 0) y[row] = part[0];
}

kernel void block_sums(device const float *x, device float *sums, constant uint &n,
                       threadgroup float *part [[threadgroup(0)]], uint gid [[thread_position_in_grid]],
                       uint tid [[thread_position_in_threadgroup]], uint group [[threadgroup_position_in_grid]],
                       uint width [[threads_per_threadgroup]]) {
    part[tid] = gid < n ? x[gid] : 0.0f;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint s = width / 2; s > 0; s /= 2) {
        if (tid < s) part[tid] += part[tid + s];
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (tid == 0) sums[group] = part[0];
}

struct NormArgs { int dim; int stride; float eps; };

kernel void strided_norm(device const float *x, device const float *w, device float *y, constant NormArgs &p,
                         uint token [[threadgroup_position_in_grid]], uint lane [[thread_index_in_simdgroup]]) {
    device const float *in = x + token * p.stride;
    device float *out = y + token * p.stride;
    float sum = 0.0f;
    for (int i = lane; i < p.dim; i += 32) sum += in[i] * in[i];
    float scale = rsqrt(simd_sum(sum) / p.dim + p.eps);
    for (int i = lane; i < p.dim; i += 32) out[i] = in[i] * scale * w[i];
}

kernel void byte_strides(device const char *src, device char *dst, constant int &n, constant ulong &nb1,
                         uint row [[threadgroup_position_in_grid]], uint tid [[thread_position_in_threadgroup]],
                         uint width [[threads_per_threadgroup]]) {
    device const float *x = (device const float *)(src + row * nb1);
    device float *y = (device float *)(dst + row * nb1);
    for (int i = tid; i < n; i += width) y[i] = -x[i];
}

kernel void vector_rows(device const float *x, device float *y, constant uint &n,
                        uint row [[threadgroup_position_in_grid]], uint lane [[thread_index_in_simdgroup]]) {
    device const float4 *line = (device const float4 *)(x + row * n);
    float sum = 0.0f;
    for (uint i = lane; i < n / 4; i += 32) sum += dot(line[i], line[i]);
    sum = simd_sum(sum);
    if (lane == 0) y[row] = sum;
}

kernel void cached_row(device const float *x, device float *y, constant uint &n,
                       uint row [[threadgroup_position_in_grid]], uint tid [[thread_position_in_threadgroup]],
                       uint width [[threads_per_threadgroup]]) {
    threadgroup float cache[1024];
    for (uint i = tid; i < n; i += width) cache[i] = x[row * n + i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint i = tid; i < n; i += width) y[row * n + i] = cache[n - 1 - i];
}

kernel void sized_cache(device const float *x, device float *y, constant uint &n,
                        threadgroup float *cache [[threadgroup(0)]], uint row [[threadgroup_position_in_grid]],
                        uint tid [[thread_position_in_threadgroup]], uint width [[threads_per_threadgroup]]) {
    for (uint i = tid; i < n; i += width) cache[i] = x[row * n + i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint i = tid; i < n; i += width) y[row * n + i] = cache[n - 1 - i];
}

kernel void tiled_transpose(device const float *in, device float *out, constant uint &height, constant uint &width,
                            uint2 group [[threadgroup_position_in_grid]], uint2 t [[thread_position_in_threadgroup]]) {
    threadgroup float tile[16][17];
    uint x = group.x * 16 + t.x, y = group.y * 16 + t.y;
    if (x < width && y < height) tile[t.y][t.x] = in[y * width + x];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    x = group.y * 16 + t.x;
    y = group.x * 16 + t.y;
    if (x < height && y < width) out[y * height + x] = tile[t.x][t.y];
}

kernel void unguarded_image(device const float *in, device float *out, constant uint &width,
                            uint2 gid [[thread_position_in_grid]]) {
    out[gid.y * width + gid.x] = 1.0f - in[gid.y * width + gid.x];
}

kernel void stencil(device const float *in, device float *out, constant uint2 &size,
                    uint2 gid [[thread_position_in_grid]]) {
    if (gid.x < 1 || gid.y < 1 || gid.x + 1 >= size.x || gid.y + 1 >= size.y) return;
    uint at = gid.y * size.x + gid.x;
    out[at] = in[at - 1] + in[at + 1] + in[at - size.x] + in[at + size.x];
}

kernel void window(device const float *x, device const float *taps, device float *y, constant uint &n,
                   constant uint &k, uint gid [[thread_position_in_grid]]) {
    if (gid >= n) return;
    float sum = 0.0f;
    for (uint j = 0; j < k; ++j) sum += x[gid + j] * taps[j];
    y[gid] = sum;
}

kernel void matvec(device const half *a, device const float *v, device float *y, constant uint &m, constant uint &k,
                   uint row [[thread_position_in_grid]]) {
    if (row >= m) return;
    float sum = 0.0f;
    for (uint j = 0; j < k; ++j) sum += a[row * k + j] * v[j];
    y[row] = sum;
}

kernel void tiled_matmul(device const float *a, device const float *b, device float *c, constant uint &M,
                         constant uint &N, constant uint &K, uint2 group [[threadgroup_position_in_grid]],
                         uint2 t [[thread_position_in_threadgroup]]) {
    threadgroup float as[16][16], bs[16][16];
    uint row = group.y * 16 + t.y, col = group.x * 16 + t.x;
    float sum = 0.0f;
    for (uint s = 0; s < (K + 15) / 16; ++s) {
        as[t.y][t.x] = row < M && s * 16 + t.x < K ? a[row * K + s * 16 + t.x] : 0.0f;
        bs[t.y][t.x] = col < N && s * 16 + t.y < K ? b[(s * 16 + t.y) * N + col] : 0.0f;
        threadgroup_barrier(mem_flags::mem_threadgroup);
        for (uint j = 0; j < 16; ++j) sum += as[t.y][j] * bs[j][t.x];
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (row < M && col < N) c[row * N + col] = sum;
}

kernel void embedding(device const int *ids, device const float *table, device float *out, constant uint &dim,
                      uint token [[threadgroup_position_in_grid]], uint tid [[thread_position_in_threadgroup]],
                      uint width [[threads_per_threadgroup]]) {
    for (uint i = tid; i < dim; i += width) out[token * dim + i] = table[ids[token] * dim + i];
}

kernel void scatter(device const uint *slots, device const float *x, device float *y, constant uint &n,
                    uint gid [[thread_position_in_grid]]) {
    if (gid < n) y[slots[gid]] = x[gid];
}

kernel void sparse_rows(device const uint *starts, device const uint *columns, device const float *weights,
                        device const float *x, device float *y, constant uint &rows,
                        uint row [[thread_position_in_grid]]) {
    if (row >= rows) return;
    float sum = 0.0f;
    for (uint j = starts[row]; j < starts[row + 1]; ++j) sum += weights[j] * x[columns[j]];
    y[row] = sum;
}

kernel void byte_table(device const uchar *codes, device const float *table, device float *y, constant uint &n,
                       uint gid [[thread_position_in_grid]]) {
    if (gid < n) y[gid] = table[codes[gid]];
}

kernel void sizes_in_a_buffer(device const float *x, device float *y, constant uint *dims,
                              uint2 gid [[thread_position_in_grid]]) {
    if (gid.y < dims[0] && gid.x < dims[1]) y[gid.y * dims[1] + gid.x] = x[gid.y * dims[1] + gid.x] * 3.0f;
}
