// Metal's barriers, atomics, SIMD functions and SIMD matrices, on the fiber runtime.
#pragma once
#include "metal_math.h"
#include "metal_traits.h"

namespace metal {

enum class mem_flags { mem_none = 0, mem_device = 1, mem_threadgroup = 2, mem_texture = 4 };
constexpr mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }
inline void threadgroup_barrier(mem_flags) { tilex::block_barrier(); }
inline void simdgroup_barrier(mem_flags) { tilex::meet(nullptr, [](const tilex::Lanes&) {}); }

// Messages go nowhere.
struct os_log {
    constexpr os_log(const char* = "", const char* = "") {}
#define TILEX_LOG(name) template <class... A> void name(const char*, A...) const {}
    TILEX_LOG(log) TILEX_LOG(log_debug) TILEX_LOG(log_info) TILEX_LOG(log_error) TILEX_LOG(log_fault)
};
constexpr os_log os_log_default;

enum memory_order { memory_order_relaxed, memory_order_seq_cst };
enum thread_scope { thread_scope_thread, thread_scope_simdgroup, thread_scope_threadgroup, thread_scope_device };
inline void atomic_thread_fence(mem_flags, memory_order, thread_scope = thread_scope_device) {}

template <tilex::OneOf<bool, int, uint, ulong, float> T>
struct atomic {
    using Element = T;
    T held;
};
typedef atomic<bool> atomic_bool;
typedef atomic<int> atomic_int;
typedef atomic<uint> atomic_uint;
typedef atomic<ulong> atomic_ulong;
typedef atomic<float> atomic_float;

#define TILEX_ATOMIC(name, ...)                                                                      \
    template <class T>                                                                               \
    T name(volatile atomic<T>* place, tilex::bare<T> value, memory_order) {                          \
        return tilex::atomic_update((T*)place, [&](T old) { return __VA_ARGS__; });                  \
    }
TILEX_ATOMIC(atomic_store_explicit, value)
TILEX_ATOMIC(atomic_exchange_explicit, value)
TILEX_ATOMIC(atomic_fetch_add_explicit, old + value)
TILEX_ATOMIC(atomic_fetch_sub_explicit, old - value)
TILEX_ATOMIC(atomic_fetch_and_explicit, old & value)
TILEX_ATOMIC(atomic_fetch_or_explicit, old | value)
TILEX_ATOMIC(atomic_fetch_xor_explicit, old ^ value)
TILEX_ATOMIC(atomic_fetch_min_explicit, min(old | 0, value))
TILEX_ATOMIC(atomic_fetch_max_explicit, max(old | 0, value))
TILEX_ATOMIC(atomic_min_explicit, min(old | 0, value))
TILEX_ATOMIC(atomic_max_explicit, max(old | 0, value))

template <class T> T atomic_load_explicit(const volatile atomic<T>* place, memory_order) { return place->held; }

template <class T>
bool atomic_compare_exchange_weak_explicit(volatile atomic<T>* place, T* expected, tilex::bare<T> value, memory_order, memory_order) {
    bool matches = !__builtin_memcmp((T*)place, expected, sizeof(T));
    *expected = tilex::atomic_update((T*)place, [&](T old) { return matches ? value : old; });
    return matches;
}

// The types that SIMD functions take: Metal leaves out bool, bfloat and 64-bit integers.
template <class T> constexpr bool crosses_lanes = tilex::OneOf<T, char, int8_t, uchar, short, ushort, int, uint, half, float>;
template <class T, int N, bool Packed> constexpr bool crosses_lanes<vec<T, N, Packed>> = crosses_lanes<T>;
template <class T> concept LaneValue = crosses_lanes<T>;
template <class T> struct __is_valid_simdgroup_type : bool_constant<crosses_lanes<T>> {};

#define TILEX_REDUCTION(name, ...)                                                                   \
    template <LaneValue T> T simd_##name(T x) { return tilex::reduce(x, [](T a, T b) { return T(__VA_ARGS__); }); }
TILEX_REDUCTION(sum, a + b) TILEX_REDUCTION(product, a * b) TILEX_REDUCTION(min, min(a, b))
TILEX_REDUCTION(max, max(a, b)) TILEX_REDUCTION(and, a & b) TILEX_REDUCTION(or, a | b) TILEX_REDUCTION(xor, a ^ b)

#define TILEX_PREFIX(name, identity, op, result)                                                     \
    template <LaneValue T>                                                                           \
    T simd_prefix_##name(T x) {                                                                      \
        tilex::collective(x, [](tilex::Meeting<T> all) {                                             \
            T before = T(identity);                                                                  \
            all.each([&](int k) {                                                                    \
                T after = T(before op all[k]);                                                       \
                all[k] = result, before = after;                                                     \
            });                                                                                      \
        });                                                                                          \
        return x;                                                                                    \
    }
TILEX_PREFIX(inclusive_sum, 0, +, after) TILEX_PREFIX(exclusive_sum, 0, +, before)
TILEX_PREFIX(inclusive_product, 1, *, after) TILEX_PREFIX(exclusive_product, 1, *, before)

// Shuffles within groups of `size` lanes; `at` is this lane's place in its group.
#define TILEX_SHUFFLE(name, size, ...)                                                               \
    template <LaneValue T>                                                                           \
    T name(T x, ushort n) {                                                                          \
        uint at = tilex::lane() % size, from = __VA_ARGS__;                                          \
        return tilex::shuffle(x, from < size ? tilex::lane() - at + from : -1);                      \
    }
#define TILEX_SHUFFLES(prefix, size)                                                                 \
    TILEX_SHUFFLE(prefix##_shuffle, size, n)                                                         \
    TILEX_SHUFFLE(prefix##_broadcast, size, n)                                                       \
    TILEX_SHUFFLE(prefix##_shuffle_xor, size, at ^ n)                                                \
    TILEX_SHUFFLE(prefix##_shuffle_up, size, at >= n ? at - n : at)                                  \
    TILEX_SHUFFLE(prefix##_shuffle_down, size, at + n < size ? at + n : at)                          \
    TILEX_SHUFFLE(prefix##_shuffle_rotate_up, size, (at - n) % size)                                 \
    TILEX_SHUFFLE(prefix##_shuffle_rotate_down, size, (at + n) % size)
TILEX_SHUFFLES(simd, 32) TILEX_SHUFFLES(quad, 4)

#define TILEX_QUAD(name, ...)                                                                        \
    template <LaneValue T>                                                                           \
    T quad_##name(T a) {                                                                             \
        uint active = tilex::ballot(true) >> (tilex::lane() & ~3) & 15;                              \
        T parts[4];                                                                                  \
        for (int k = 0; k < 4; k++) parts[k] = quad_shuffle(a, k);                                   \
        for (a = parts[ctz(active)]; active &= active - 1;) {                                        \
            T b = parts[ctz(active)];                                                                \
            a = T(__VA_ARGS__);                                                                      \
        }                                                                                            \
        return a;                                                                                    \
    }
TILEX_QUAD(sum, a + b) TILEX_QUAD(product, a * b) TILEX_QUAD(min, min(a, b)) TILEX_QUAD(max, max(a, b))

template <LaneValue T>
T simd_shuffle_and_fill_down(T x, T filling, ushort n, ushort size = 32) {
    uint at = tilex::lane() % size, from = tilex::lane() - at + (at + n) % size;
    T moved = tilex::shuffle(x, from), filled = tilex::shuffle(filling, from);
    return at + n < size ? moved : filled;
}
template <LaneValue T>
T simd_shuffle_and_fill_up(T x, T filling, ushort n, ushort size = 32) {
    uint at = tilex::lane() % size, from = tilex::lane() - at + (at - n) % size;
    T moved = tilex::shuffle(x, from), filled = tilex::shuffle(filling, from);
    return at >= n ? moved : filled;
}

struct simd_vote {
    using vote_t = ulong;
    vote_t bits;
    constexpr explicit simd_vote(vote_t bits = 0) : bits(bits) {}
    constexpr explicit operator vote_t() const { return bits; }
    bool all() const { return uint(bits) == ~0u; }
    bool any() const { return bits; }
};
inline simd_vote simd_ballot(bool x) { return simd_vote(tilex::ballot(x)); }
inline simd_vote simd_active_threads_mask() { return simd_ballot(true); }
inline ushort get_simdgroup_size(ushort) { return tilex::simd_width; }
inline ushort get_thread_index_in_simdgroup(ushort) { return tilex::lane(); }
inline bool simd_any(bool x) { return tilex::ballot(x); }
inline bool simd_all(bool x) { return !tilex::ballot(!x); }
inline bool simd_is_first() { return ctz(tilex::ballot(true)) == tilex::lane(); }
template <LaneValue T> T simd_broadcast_first(T x) { return tilex::shuffle(x, ctz(tilex::ballot(true))); }

// Each lane holds two neighbours in a row, in the layout that Apple's GPUs are known to use.
template <class T, int Columns, int Rows = Columns>
struct simdgroup_matrix {
    static_assert(Columns == 8 && Rows == 8 && tilex::OneOf<T, half, bfloat, float>, "SIMD matrices are 8x8 floats");
    vec<T, 2> held;

    static int row(int lane) { return (lane >> 2 & 4) + (lane >> 1 & 3); }
    static int column(int lane) { return (lane >> 1 & 4) + (lane & 1) * 2; }
    simdgroup_matrix() = default;
    template <tilex::Scalar S>
    explicit simdgroup_matrix(S diagonal) {
        for (int k = 0; k < 2; k++) held[k] = row(tilex::lane()) == column(tilex::lane()) + k ? T(diagonal) : T(0);
    }
    vec<T, 2>& thread_elements() { return held; }
    const vec<T, 2>& thread_elements() const { return held; }
};
typedef simdgroup_matrix<half, 8> simdgroup_half8x8;
typedef simdgroup_matrix<bfloat, 8> simdgroup_bfloat8x8;
typedef simdgroup_matrix<float, 8> simdgroup_float8x8;

template <class T, int Columns, int Rows = Columns, class S>
simdgroup_matrix<T, Columns, Rows> make_filled_simdgroup_matrix(S value) {
    simdgroup_matrix<T, Columns, Rows> result;
    result.held = T(value);
    return result;
}

inline void require_whole_group() {
    uint active;
    tilex::collective(active, [](tilex::Meeting<uint> all) { all.each([&](int k) { all[k] = all.lanes.active; }); });
    if (active != ~0u) tilex::fail("divergence", "a SIMD matrix operation is reached by only some of 32 lanes");
}

template <class T>
T& matrix_element(T* base, int k, ulong stride, ulong2 origin, bool transposed) {
    using Layout = simdgroup_matrix<tilex::bare<T>, 8>;
    ulong row = Layout::row(tilex::lane()), column = Layout::column(tilex::lane()) + k;
    return base[(origin.y + (transposed ? column : row)) * stride + origin.x + (transposed ? row : column)];
}

template <class T>
void simdgroup_load(simdgroup_matrix<T, 8>& m, const T* from, ulong stride = 8, ulong2 origin = 0, bool transposed = false) {
    for (int k = 0; k < 2; k++) m.held[k] = matrix_element(from, k, stride, origin, transposed);
    require_whole_group();
}

template <class T>
void simdgroup_store(simdgroup_matrix<T, 8> m, T* to, ulong stride = 8, ulong2 origin = 0, bool transposed = false) {
    for (int k = 0; k < 2; k++) matrix_element(to, k, stride, origin, transposed) = m.held[k];
    require_whole_group();
}

// The operands are summed in single precision, and rounded once to the result's type.
inline float2 matrix_product(float2 a, float2 b, float2 c) {
    struct Slot { float2 a, b, c; bool whole; } slot{a, b, c};
    tilex::collective(slot, [](tilex::Meeting<Slot> all) {
        if (all.lanes.active != ~0u) return;
        tilex::tally.matrix_instructions++;
        float left[8][8], right[8][8];
        all.each([&](int lane) {
            int row = simdgroup_float8x8::row(lane), column = simdgroup_float8x8::column(lane);
            for (int k = 0; k < 2; k++) left[row][column + k] = all[lane].a[k], right[row][column + k] = all[lane].b[k];
        });
        all.each([&](int lane) {
            int row = simdgroup_float8x8::row(lane), column = simdgroup_float8x8::column(lane);
            float2 sum = all[lane].c;
            for (int k = 0; k < 8; k++) sum.x += left[row][k] * right[k][column], sum.y += left[row][k] * right[k][column + 1];
            all[lane].c = sum, all[lane].whole = true;
        });
    });
    if (!slot.whole) require_whole_group();
    return slot.c;
}

template <class D, class A, class B, class C>
void simdgroup_multiply_accumulate(simdgroup_matrix<D, 8>& d, simdgroup_matrix<A, 8> a, simdgroup_matrix<B, 8> b, simdgroup_matrix<C, 8> c) {
    d.held = vec<D, 2>(matrix_product(float2(a.held), float2(b.held), float2(c.held)));
}
template <class D, class A, class B>
void simdgroup_multiply(simdgroup_matrix<D, 8>& d, simdgroup_matrix<A, 8> a, simdgroup_matrix<B, 8> b) {
    simdgroup_multiply_accumulate(d, a, b, simdgroup_float8x8(0));
}
template <class T>
simdgroup_matrix<T, 8> operator*(simdgroup_matrix<T, 8> a, simdgroup_matrix<T, 8> b) { return simdgroup_multiply(a, a, b), a; }

}  // namespace metal

// What a kernel's attributed arguments receive.
namespace tilex::attribute {

inline uint3 axes(Triple value) { return {value.x, value.y, value.z}; }
inline uint3 thread_position_in_threadgroup() { return axes(self->position); }
inline uint3 threadgroup_position_in_grid() { return axes(block_position); }
inline uint3 threads_per_threadgroup() { return axes(block_size); }
inline uint3 threadgroups_per_grid() { return axes(grid_size); }
inline uint3 dispatch_threads_per_threadgroup() { return axes(block_size); }
inline uint3 threads_per_grid() { return axes(grid_size) * axes(block_size); }
inline uint3 grid_size() { return threads_per_grid(); }
inline uint3 grid_origin() { return 0; }
inline uint3 thread_position_in_grid() { return axes(block_position) * axes(block_size) + axes(self->position); }
inline uint3 thread_index_in_threadgroup() { return self->index; }
inline uint3 thread_index_in_simdgroup() { return lane(); }
inline uint3 simdgroup_index_in_threadgroup() { return self->index / simd_width; }
inline uint3 threads_per_simdgroup() { return simd_width; }
inline uint3 thread_execution_width() { return simd_width; }
inline uint3 simdgroups_per_threadgroup() { return (block_size.x * block_size.y * block_size.z + simd_width - 1) / simd_width; }
inline uint3 dispatch_simdgroups_per_threadgroup() { return simdgroups_per_threadgroup(); }
inline uint3 thread_index_in_quadgroup() { return self->index % 4; }
inline uint3 quadgroup_index_in_threadgroup() { return self->index / 4; }
inline uint3 quadgroups_per_threadgroup() { return (block_size.x * block_size.y * block_size.z + 3) / 4; }

template <class T>
T as(uint3 value) {
    if constexpr (width<T> == 3) return T(value);
    else if constexpr (width<T> == 2) return T(value.x, value.y);
    else return T(value.x);
}

}  // namespace tilex::attribute
