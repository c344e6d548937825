// c = a @ b on SIMD-group matrices. Four SIMD groups share a 64 x 64 tile, and take 32 x 32 each.
#include <metal_stdlib>
using namespace metal;

constant constexpr uint BM = 64, BN = 64, BK = 32, THREADS = 128;

kernel void matmul(device const half *a [[buffer(0)]],
                   device const half *b [[buffer(1)]],
                   device float      *c [[buffer(2)]],
                   constant uint     &m [[buffer(3)]],
                   constant uint     &n [[buffer(4)]],
                   constant uint     &k [[buffer(5)]],
                   uint2 group [[threadgroup_position_in_grid]],
                   uint  tid   [[thread_index_in_threadgroup]],
                   uint  simd  [[simdgroup_index_in_threadgroup]]) {
    threadgroup half a_tile[BM][BK];
    threadgroup half b_tile[BK][BN];
    threadgroup float c_tile[BM][BN];
    const uint row0 = group.y * BM, col0 = group.x * BN;
    const uint my_row = simd / 2 * 32, my_col = simd % 2 * 32;

    simdgroup_float8x8 sums[4][4];
    for (uint i = 0; i < 4; ++i)
        for (uint j = 0; j < 4; ++j) sums[i][j] = make_filled_simdgroup_matrix<float, 8>(0.0f);

    for (uint k0 = 0; k0 < k; k0 += BK) {
        // Elements past an edge are staged as zero.
        for (uint at = 4 * tid; at < BM * BK; at += 4 * THREADS) {
            const uint r = at / BK, p = at % BK;
            *(threadgroup half4 *)&a_tile[r][p] =
                row0 + r < m && k0 + p < k ? *(device const half4 *)(a + size_t(row0 + r) * k + k0 + p) : half4(0);
        }
        for (uint at = 4 * tid; at < BK * BN; at += 4 * THREADS) {
            const uint p = at / BN, j = at % BN;
            *(threadgroup half4 *)&b_tile[p][j] =
                k0 + p < k && col0 + j < n ? *(device const half4 *)(b + size_t(k0 + p) * n + col0 + j) : half4(0);
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);

        for (uint p = 0; p < BK; p += 8) {
            simdgroup_half8x8 left[4], right[4];
            for (uint i = 0; i < 4; ++i) {
                simdgroup_load(left[i], &a_tile[my_row + 8 * i][p], BK);
                simdgroup_load(right[i], &b_tile[p][my_col + 8 * i], BN);
            }
            for (uint i = 0; i < 4; ++i)
                for (uint j = 0; j < 4; ++j) simdgroup_multiply_accumulate(sums[i][j], left[i], right[j], sums[i][j]);
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }

    for (uint i = 0; i < 4; ++i)
        for (uint j = 0; j < 4; ++j) simdgroup_store(sums[i][j], &c_tile[my_row + 8 * i][my_col + 8 * j], BN);
    threadgroup_barrier(mem_flags::mem_threadgroup);

    for (uint at = 4 * tid; at < BM * BN; at += 4 * THREADS) {
        const uint r = at / BN, j = at % BN;
        if (row0 + r < m && col0 + j < n) {
            *(device float4 *)(c + size_t(row0 + r) * n + col0 + j) = *(threadgroup float4 *)&c_tile[r][j];
        }
    }
}
