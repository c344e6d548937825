// One matrix product, staged in the ways that authors speed it up. Those named odd_* compute something else.
#include <metal_stdlib>
using namespace metal;

#define KERNEL(name) kernel void name(device const half *a, device const half *b, device float *c, \
    constant uint &m, constant uint &n, constant uint &k, \
    uint2 g [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]])
#define START const uint ty = t / 8, tx = t % 8, r = g.y * 8 + ty, col = g.x * 8 + tx, tiles = (k + 7) / 8; float s = 0
#define A(p) (r < m && (p) + tx < k ? a[r * k + (p) + tx] : 0.0h)
#define B(p) (col < n && (p) + ty < k ? b[((p) + ty) * n + col] : 0.0h)
#define ADD(left, right) for (uint i = 0; i < 8; ++i) s += float(left) * float(right)
#define SYNC threadgroup_barrier(mem_flags::mem_threadgroup)
#define END if (r < m && col < n) c[r * n + col] = s

KERNEL(swizzled) {
    threadgroup half sa[8][8], sb[8][8];
    START;
    for (uint p = 0; p < k; p += 8) {
        sa[ty][tx ^ ty] = A(p); sb[ty][(tx + ty) % 8] = B(p);
        SYNC;
        ADD(sa[ty][i ^ ty], sb[i][(tx + i) % 8]);
        SYNC;
    }
    END;
}

#define TOGGLED(first) \
    threadgroup half sa[2][8][8], sb[2][8][8]; \
    START; \
    sa[0][ty][tx] = A(first); sb[0][ty][tx] = B(0); \
    SYNC; \
    for (uint p = 0, now = 0; p < k; p += 8, now ^= 1) { \
        if (p + 8 < k) { sa[now ^ 1][ty][tx] = A(p + 8); sb[now ^ 1][ty][tx] = B(p + 8); } \
        ADD(sa[now][ty][i], sb[now][i][tx]); \
        SYNC; \
    } \
    END
KERNEL(toggled) { TOGGLED(0); }
KERNEL(odd_start) { TOGGLED(1); }

#define DRAINED(last) \
    threadgroup half both[2][2][8][8]; \
    START; \
    both[0][0][ty][tx] = A(0); both[0][1][ty][tx] = B(0); \
    both[1][0][ty][tx] = 1; both[1][1][ty][tx] = 2; \
    SYNC; \
    for (uint p = 1; p < tiles; ++p) { \
        both[p % 2][0][ty][tx] = A(p * 8); both[p % 2][1][ty][tx] = B(p * 8); \
        ADD(both[(p - 1) % 2][0][ty][i], both[(p - 1) % 2][1][i][tx]); \
        SYNC; \
    } \
    ADD(both[last][0][ty][i], both[last][1][i][tx])
KERNEL(drained) { DRAINED((tiles - 1) % 2); END; }
KERNEL(odd_drain) { DRAINED(tiles % 2); END; }
KERNEL(odd_slot) { DRAINED(1); END; }

KERNEL(three_swizzled_slots) {
    threadgroup half sa[3][8][8], sb[3][8][8];
    START;
    for (uint p = 0; p < 2; ++p) { sa[p][ty][tx ^ ty] = A(p * 8); sb[p][ty][tx] = B(p * 8); }
    for (uint p = 0; p < tiles; ++p) {
        SYNC;
        if (p + 2 < tiles) { sa[(p + 2) % 3][ty][tx ^ ty] = A(p * 8 + 16); sb[(p + 2) % 3][ty][tx] = B(p * 8 + 16); }
        ADD(sa[p % 3][ty][i ^ ty], sb[p % 3][i][tx]);
    }
    END;
}

KERNEL(reused) {
    threadgroup float pool[4][8][8];
    START;
    pool[0][ty][tx] = A(0); pool[2][ty][tx] = B(0);
    SYNC;
    for (uint p = 0; p < tiles; ++p) {
        pool[(p + 1) & 1][ty][tx] = A(p * 8 + 8); pool[2 + ((p + 1) & 1)][ty][tx] = B(p * 8 + 8);
        ADD(pool[p & 1][ty][i], pool[2 + (p & 1)][i][tx]);
        SYNC;
    }
    pool[1][tx][ty] = s;
    SYNC;
    s = pool[1][tx][ty];
    END;
}

#define AHEAD(goes_on) \
    threadgroup half sa[8][8], sb[8][8]; \
    START; \
    half next_a = A(0), next_b = B(0); \
    for (uint p = 0; p < k; p += 8) { \
        sa[ty][tx] = next_a; sb[ty][tx] = next_b; \
        SYNC; \
        if (goes_on) { next_a = A(p + 8); next_b = B(p + 8); } \
        ADD(sa[ty][i], sb[i][tx]); \
        SYNC; \
    }
KERNEL(in_registers) { AHEAD(p + 8 < k) END; }
KERNEL(odd_stop) { AHEAD(p + 16 < k) END; }
KERNEL(odd_leftover) { AHEAD(p + 8 < k) s += float(next_a); END; }
