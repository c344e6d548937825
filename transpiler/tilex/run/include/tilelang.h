// What the CUDA source that TileLang generates for sm_80 takes from TileLang's own headers, on the fiber runtime.
#pragma once
#include "cuda_threads.h"

typedef unsigned char uchar;
struct half_t : __half {
    using __half::Narrow;
    half_t(__half value) : __half(value) {}
    __half to_half() const { return *this; }
};
struct bfloat16_t : __nv_bfloat16 {
    using __nv_bfloat16::Narrow;
    bfloat16_t(__nv_bfloat16 value) : __nv_bfloat16(value) {}
    __nv_bfloat16 to_nv_bfloat16() const { return *this; }
};
namespace std {
template <class T>
struct numeric_limits {
    static T infinity() { return __builtin_inff(); }
    static T quiet_NaN() { return __builtin_nanf(""); }
};
}  // namespace std
typedef float tfloat32_t;
#define CUDART_INF_F __builtin_inff()
#define CUDART_NAN_F __builtin_nanf("")

inline unsigned __pack_half2(__half x, __half y) { return x.bits | y.bits << 16; }
inline unsigned __pack_half2(bfloat16_t x, bfloat16_t y) { return x.bits | y.bits << 16; }
inline unsigned __pack_nv_bfloat162(bfloat16_t x, bfloat16_t y) { return __pack_half2(x, y); }
inline uint1 make_uint1(unsigned x) { return {x}; }

// Given more values than it has lanes, a vector packs them as narrower integers.
#define TILEX_PACKING(V, count, Lane)                                                                \
    template <class... T>                                                                            \
        requires(sizeof...(T) == count)                                                              \
    V make_##V(T... values) {                                                                        \
        struct { Lane lanes[count]; } all = {{Lane(values)...}};                                     \
        return tilex::bits_as<V>(all);                                                               \
    }
TILEX_PACKING(int2, 8, char) TILEX_PACKING(int4, 16, char) TILEX_PACKING(int4, 8, short)
TILEX_PACKING(uint2, 8, char) TILEX_PACKING(uint4, 16, char) TILEX_PACKING(uint4, 8, short)

#define TILEX_ATOMIC_PAIR(name, ...)                                                                 \
    template <class T, class V>                                                                      \
    T name##Ret(T* place, V given, int = 0) {                                                        \
        T value = T(given);                                                                          \
        return tilex::atomic_update(place, [&](T old) { return T(__VA_ARGS__); });                   \
    }                                                                                                \
    template <class T, class V> void name(T* place, V value, int = 0) { name##Ret(place, value); }
TILEX_ATOMIC_PAIR(AtomicAdd, old + value)
TILEX_ATOMIC_PAIR(AtomicMax, value > old ? value : old)
TILEX_ATOMIC_PAIR(AtomicMin, value < old ? value : old)

#define TILEX_ATOMIC_LANES(lanes)                                                                    \
    template <class T, class V>                                                                      \
    void AtomicAddx##lanes(T* place, V value, int = 0) {                                             \
        if (tilex::Size(place) % (lanes * sizeof(T))) tilex::fail("align", "a wide atomic is misaligned"); \
        for (int k = 0; k < lanes; k++) AtomicAdd(place + k, ((const T*)&value)[k]);                 \
    }
TILEX_ATOMIC_LANES(2) TILEX_ATOMIC_LANES(4)

namespace tl {

template <class V, class U>
V broadcast(U unit) {
    V whole;
    for (unsigned at = 0; at < sizeof whole; at += sizeof unit) memcpy((char*)&whole + at, &unit, sizeof unit);
    return whole;
}

template <class V, class E, class... Rest>
V make_vec(E first, Rest... rest) {
    struct { E lanes[1 + sizeof...(rest)]; } all = {{first, E(rest)...}};
    return tilex::bits_as<V>(all);
}

// TileLang gives the blocks of a plane other positions, each once. Any such order will do for a kernel with no races.
template <int Panel>
dim3 rasterization2DRow() { return dim3(gridDim.x - 1 - blockIdx.x, blockIdx.y, blockIdx.z); }

inline float2 __tl_cvt_bf16x2_to_f32x2(__nv_bfloat162 pair) { return {pair.x, pair.y}; }

#define TILEX_COMBINER(name, ...) struct name { template <class T> T operator()(T a, T b) const { return __VA_ARGS__; } };
TILEX_COMBINER(SumOp, a + b) TILEX_COMBINER(MaxOp, max(a, b)) TILEX_COMBINER(MinOp, min(a, b))
TILEX_COMBINER(BitAndOp, a & b) TILEX_COMBINER(BitOrOp, a | b) TILEX_COMBINER(BitXorOp, a ^ b)

// Combines every `scale`-th thread's value in each group of `threads`, through shared memory between warps.
template <int threads> struct NamedBarrier {};
template <class Op, int threads, int scale, int offset = 0, class Barrier = void>
struct AllReduce {
    template <class T>
    static T run(T value, T* workspace = nullptr) {
        int own = threadIdx.x - offset;
        for (int gap = threads / 2; gap >= scale; gap /= 2) {
            if (gap < tilex::simd_width) {
                value = Op{}(value, __shfl_xor_sync(~0u, value, gap));
            } else {
                __syncthreads(), workspace[own] = value;
                __syncthreads(), value = Op{}(value, workspace[own ^ gap]);
            }
        }
        return value;
    }
};

// An asynchronous copy poisons its destination, and lands only when it is waited for.
struct Copies {
    struct { void* to; unsigned char data[16]; int bytes, group; } pending[256];
    int first, last, group;
};
inline Copies copies[1024];

template <int N>
void cp_async_gs_conditional(void* to, const void* from, bool inside) {
    Copies& own = copies[tilex::self->index];
    if (tilex::Size(to) % N || (inside && tilex::Size(from) % N)) tilex::fail("align", "cp.async is misaligned");
    if (own.last - own.first == 256) tilex::fail("capacity", "the emulation holds 256 asynchronous copies a thread");
    auto& copy = own.pending[own.last++ % 256] = {to, {}, N, own.group};
    if (inside) memcpy(copy.data, from, N);
    tilex::poison_bytes(to, N);
}
template <int N> void cp_async_gs(void* to, const void* from) { cp_async_gs_conditional<N>(to, from, true); }
inline void cp_async_commit() { copies[tilex::self->index].group++; }
template <int N>
void cp_async_wait() {
    Copies& own = copies[tilex::self->index];
    for (; own.first < own.last && (!N || own.pending[own.first % 256].group < own.group - N); own.first++) {
        auto& copy = own.pending[own.first % 256];
        memcpy(copy.to, copy.data, copy.bytes);
    }
}

// Lanes 8m to 8m + 7 give the rows of matrix m; each lane gets two neighbours in row lane / 4.
template <int Count, bool Transposed>
void load_matrices(const void* row, void* registers) {
    struct Slot { const ushort* row; ushort* out; } slot{(const ushort*)row, (ushort*)registers};
    if (tilex::lane() < 8 * Count && tilex::Size(row) % 16) tilex::fail("align", "ldmatrix is misaligned");
    tilex::collective(slot, [](tilex::Meeting<Slot> all) {
        if (~all.lanes.active) tilex::fail("divergence", "ldmatrix is not reached by a whole warp");
        for (int lane = 0; lane < 32; lane++)
            for (int k = 0; k < 2 * Count; k++) {
                int r = lane / 4, c = lane % 4 * 2 + k % 2;
                all[lane].out[k] = Transposed ? all[k / 2 * 8 + c].row[r] : all[k / 2 * 8 + r].row[c];
            }
    });
}
#define TILEX_LDMATRIX(n)                                                                            \
    inline void ptx_ldmatrix_x##n(const void* row, void* out) { load_matrices<n, false>(row, out); } \
    inline void ptx_ldmatrix_x##n##_trans(const void* row, void* out) { load_matrices<n, true>(row, out); }
TILEX_LDMATRIX(1) TILEX_LDMATRIX(2) TILEX_LDMATRIX(4)

enum class DataType { kInt8, kInt32, kFloat16, kBFloat16, kFloat32, kTensorFloat32 };

// One mma.sync of shape m16n8kK, with the fragments laid out as the PTX manual has them.
template <DataType A, DataType, DataType, int M, int N, int K, bool, bool, class Sum>
void mma_sync(Sum* c, const void* a, const void* b) {
    static_assert(M == 16 && N == 8, "the emulation has only m16n8 products");
    constexpr bool is_float = A != DataType::kInt8;
    using Narrow = typename tilex::Choose<A == DataType::kFloat16, half_t, bfloat16_t>::type;
    using Float = typename tilex::Choose<K == 8, float, Narrow>::type;
    using T = typename tilex::Choose<is_float, Float, signed char>::type;
    using S = typename tilex::Choose<is_float, float, int>::type;
    struct Slot { const T *a, *b; S* c; } slot{(const T*)a, (const T*)b, (S*)c};
    tilex::collective(slot, [](tilex::Meeting<Slot> all) {
        if (~all.lanes.active) tilex::fail("divergence", "mma.sync is not reached by a whole warp");
        constexpr int packed = 4 / sizeof(T);
        auto operand = [](T value) {
            if constexpr (K == 8) return tilex::bits_as<float>(tilex::bits_as<unsigned>(value) & ~0x1fffu);
            else return S(value);
        };
        S left[16][K], right[8][K];
        for (int k = 0; k < K; k++) {
            int lane = k / packed % 4, half = k / (K / 2), part = k % packed;
            for (int r = 0; r < 16; r++) left[r][k] = operand(all[r % 8 * 4 + lane].a[(half * 2 + r / 8) * packed + part]);
            for (int n = 0; n < 8; n++) right[n][k] = operand(all[n * 4 + lane].b[half * packed + part]);
        }
        for (int r = 0; r < 16; r++)
            for (int n = 0; n < 8; n++)
                for (int k = 0; k < K; k++) all[r % 8 * 4 + n / 2].c[r / 8 * 2 + n % 2] += left[r][k] * right[n][k];
    });
}

}  // namespace tl

// A kernel whose blocks run in another order declares a blockIdx of its own, so that cannot stay a macro.
#undef blockIdx
static const auto& blockIdx = tilex::block_position;
