// Optimised kernels in spellings that raising must see through.
#include <metal_stdlib>
using namespace metal;
#define SYNC threadgroup_barrier(mem_flags::mem_threadgroup)
#define GEMM device const half *a, device const half *b, device float *c, constant uint &m, constant uint &n, constant uint &k, \
    uint3 g [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]], uint sg [[simdgroup_index_in_threadgroup]]
#define ROW device const float *x, device float *y, constant uint &n, uint b [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]], \
    uint lane [[thread_index_in_simdgroup]], uint sg [[simdgroup_index_in_threadgroup]]
inline void stage(threadgroup half *sa, threadgroup half *sb, device const half *a, device const half *b, uint t, uint k, uint n) {
    *(threadgroup half4 *)(sa + t / 4 * 20 + t % 4 * 4) = *(device const half4 *)(a + t / 4 * k + t % 4 * 4);
    *(threadgroup half4 *)(sb + t / 8 * 36 + t % 8 * 4) = *(device const half4 *)(b + t / 8 * n + t % 8 * 4);
}

kernel void gemm_ring(GEMM) {
    threadgroup half sa[2][32 * 20], sb[2][16 * 36];
    simdgroup_float8x8 acc[2][2];
    for (uint u = 0; u < 2; ++u) for (uint v = 0; v < 2; ++v) acc[u][v] = make_filled_simdgroup_matrix<float, 8>(0.0f);
    uint r = sg / 2 * 16, col = sg % 2 * 16;
    a += g.y * 32 * k; b += g.x * 32;
    stage(sa[0], sb[0], a, b, t, k, n);
    int buf = 0;
    for (uint p = 0; p < k; p += 16) {
        SYNC;
        a += 16; b += 16 * n;
        if (p + 16 < k) stage(sa[1 - buf], sb[1 - buf], a, b, t, k, n);
        for (uint i = 0; i < 16; i += 8) {
            simdgroup_half8x8 x[2], y[2];
            for (uint u = 0; u < 2; ++u) { simdgroup_load(x[u], sa[buf] + (r + u * 8) * 20 + i, 20); simdgroup_load(y[u], sb[buf] + i * 36 + col + u * 8, 36); }
            for (uint u = 0; u < 2; ++u) for (uint v = 0; v < 2; ++v) simdgroup_multiply_accumulate(acc[u][v], x[u], y[v], acc[u][v]);
        }
        buf = 1 - buf;
    }
    for (uint u = 0; u < 2; ++u) for (uint v = 0; v < 2; ++v) simdgroup_store(acc[u][v], c + (g.y * 32 + r + u * 8) * n + g.x * 32 + col + v * 8, n);
}

kernel void gemm_order(GEMM) {
    uint by = g.y * 2 + (g.x & 1), bx = g.x >> 1;
    if (by * 32 >= m) return;
    simdgroup_float8x8 acc[2][2];
    for (uint u = 0; u < 2; ++u) for (uint v = 0; v < 2; ++v) acc[u][v] = make_filled_simdgroup_matrix<float, 8>(0.0f);
    uint r = sg / 2 * 16, col = sg % 2 * 16;
    for (uint p = 0; p < k; p += 8) {
        simdgroup_half8x8 x[2], y[2];
        for (uint u = 0; u < 2; ++u) { simdgroup_load(x[u], a + (by * 32 + r + u * 8) * k + p, k); simdgroup_load(y[u], b + p * n + bx * 32 + col + u * 8, n); }
        for (uint u = 0; u < 2; ++u) for (uint v = 0; v < 2; ++v) simdgroup_multiply_accumulate(acc[u][v], x[u], y[v], acc[u][v]);
    }
    for (uint u = 0; u < 2; ++u) for (uint v = 0; v < 2; ++v) simdgroup_store(acc[u][v], c + (by * 32 + r + u * 8) * n + bx * 32 + col + v * 8, n);
}

kernel void gemm_nibbles(device const half *a, device const uchar *b, device const half *scales, device float *c, constant uint &m, constant uint &n, constant uint &groups,
    uint3 g [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]], uint sg [[simdgroup_index_in_threadgroup]]) {
    threadgroup half sb[32][32];
    simdgroup_float8x8 acc[2][2];
    for (uint u = 0; u < 2; ++u) for (uint v = 0; v < 2; ++v) acc[u][v] = make_filled_simdgroup_matrix<float, 8>(0.0f);
    uint r = sg / 2 * 16, col = sg % 2 * 16, k = groups * 32;
    for (uint p = 0; p < groups; ++p) {
        uint w = g.x * 32 + t / 4;
        half d = scales[w * groups + p];
        for (uint e = 0; e < 4; ++e) {
            uchar q = b[(w * groups + p) * 16 + t % 4 * 4 + e];
            sb[t % 4 * 8 + 2 * e][t / 4] = d * half(int(q & 15) - 8);
            sb[t % 4 * 8 + 2 * e + 1][t / 4] = d * half(int(q >> 4) - 8);
        }
        SYNC;
        for (uint i = 0; i < 32; i += 8) {
            simdgroup_half8x8 x[2], y[2];
            for (uint u = 0; u < 2; ++u) { simdgroup_load(x[u], a + (g.y * 32 + r + u * 8) * k + p * 32 + i, k); simdgroup_load(y[u], &sb[i][col + u * 8], 32); }
            for (uint u = 0; u < 2; ++u) for (uint v = 0; v < 2; ++v) simdgroup_multiply_accumulate(acc[u][v], x[u], y[v], acc[u][v]);
        }
        SYNC;
    }
    for (uint u = 0; u < 2; ++u) for (uint v = 0; v < 2; ++v) simdgroup_store(acc[u][v], c + (g.y * 32 + r + u * 8) * n + g.x * 32 + col + v * 8, n);
}

kernel void row_scan(ROW) {
    threadgroup float s[4];
    float carry = 0;
    for (uint p = 0; p < n; p += 128) {
        float v = p + t < n ? x[b * n + p + t] : 0.0f;
        for (uint d = 1; d < 32; d *= 2) { float o = simd_shuffle_up(v, d); if (lane >= d) v += o; }
        if (lane == 31) s[sg] = v;
        SYNC;
        float before = 0, all = 0;
        for (uint i = 0; i < 4; ++i) { if (i < sg) before += s[i]; all += s[i]; }
        if (p + t < n) y[b * n + p + t] = carry + before + v;
        carry += all;
        SYNC;
    }
}

kernel void flash(device const half *q, device const half *k, device const half *v, device float *o, constant uint &n,
    uint2 g [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
    threadgroup half sk[16][32], sv[16][32];
    uint row = g.x * 32 + t, base = g.y * n * 32;
    float qr[32], acc[32], mx = -INFINITY, l = 0;
    for (uint d = 0; d < 32; ++d) { qr[d] = q[base + row * 32 + d]; acc[d] = 0; }
    for (uint p = 0; p < n; p += 16) {
        for (uint j = 0; j < 16; ++j) { sk[j][t] = k[base + (p + j) * 32 + t]; sv[j][t] = v[base + (p + j) * 32 + t]; }
        SYNC;
        for (uint j = 0; j < 16; ++j) {
            float s = 0;
            for (uint d = 0; d < 32; ++d) s += qr[d] * float(sk[j][d]);
            float h = max(mx, s), f = exp(mx - h), w = exp(s - h);
            l = l * f + w;
            for (uint d = 0; d < 32; ++d) acc[d] = acc[d] * f + w * float(sv[j][d]);
            mx = h;
        }
        SYNC;
    }
    for (uint d = 0; d < 32; ++d) o[base + row * 32 + d] = acc[d] / l;
}
