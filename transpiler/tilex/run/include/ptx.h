// What PTX instructions need beyond C++'s own operators, on the fiber runtime. Approximate instructions are exact here.
#pragma once
#include "fibers.h"

namespace ptx {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using tilex::bits_as;

inline u64 discarded;
constexpr u64 unwritten = ~0ull;

// Floats.

inline float f16(u16 bits) { return bits_as<_Float16>(bits); }
inline float bf16(u16 bits) { return tilex::from_bf16(bits); }
inline float f32(u32 bits) { return bits_as<float>(bits); }
inline float tf32(u32 bits) { return f32(bits & ~0x1fffu); }
inline double f64(u64 bits) { return bits_as<double>(bits); }

struct Format { int digits, least_exponent; };
constexpr Format f16_format{11, -24}, bf16_format{8, -133}, tf32_format{11, -136}, f32_format{24, -149}, f64_format{53, -1074};
enum Rounding { rn, rna, rz, rm, rp };

inline double rounded(long double x, Format format, Rounding mode) {
    int exponent;
    if (!__builtin_isfinite(x)) return x;
    __builtin_frexpl(x, &exponent);
    exponent = exponent - format.digits < format.least_exponent ? format.least_exponent : exponent - format.digits;
    x = __builtin_ldexpl(x, -exponent);
    x = mode == rn ? __builtin_rintl(x) : mode == rna ? __builtin_roundl(x) : mode == rz ? __builtin_truncl(x)
      : mode == rm ? __builtin_floorl(x) : __builtin_ceill(x);
    return __builtin_ldexpl(x, exponent);
}

template <class T> u16 of_f16(T x) { return bits_as<u16>(_Float16(x)); }
template <class T> u16 of_bf16(T x) { return tilex::to_bf16(float(x) == x ? float(x) : rounded(x, bf16_format, rn)); }
inline u32 of_f32(float x) { return bits_as<u32>(x); }
inline u32 of_tf32(float x) { return bits_as<u32>(x); }
inline u64 of_f64(double x) { return bits_as<u64>(x); }

inline float flush(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }
inline float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }
template <class T> T relu(T x) { return x < 0 ? 0 : x; }
template <class T> T sat(T x) { return x > 1 ? 1 : x > 0 ? x : 0; }
template <class T> T min(T a, T b) { return a != a || b < a ? b : a; }
template <class T> T max(T a, T b) { return a != a || b > a ? b : a; }
template <class T> T min(T a, T b, T c) { return min(min(a, b), c); }
template <class T> T max(T a, T b, T c) { return max(max(a, b), c); }
template <class T> T min_or_nan(T a, T b) { return a != a || b != b ? a + b : min(a, b); }
template <class T> T max_or_nan(T a, T b) { return a != a || b != b ? a + b : max(a, b); }

// Integers.

template <class T> constexpr u32 width = sizeof(T) * 8;
template <class T> constexpr bool is_signed = T(-1) < 0;
template <class T> u64 zero_extended(T x) { return u64(x) << (64 - width<T>) >> (64 - width<T>); }

template <class T>
T clamped(long double x) {
    T high = zero_extended(T(-1)) >> is_signed<T>, low = ~high;
    return x != x ? 0 : x >= high ? high : x <= low ? low : T(x);
}

template <class T> T mul_lo(T a, T b) { return u64(a) * u64(b); }
template <class T> u64 mul_wide(T a, T b) { return u64(a) * u64(b); }
template <class T> T mul_hi(T a, T b) { return (unsigned __int128)a * (unsigned __int128)b >> width<T>; }
template <class T> T shl(T x, u32 n) { return n < width<T> ? u64(x) << n : 0; }
template <class T> T shr(T x, u32 n) { return n < width<T> ? x >> n : x < 0 ? -1 : 0; }
template <class T> u32 popc(T x) { return __builtin_popcountll(x); }
template <class T> u32 clz(T x) { return x ? __builtin_clzll(zero_extended(x)) - (64 - width<T>) : width<T>; }
template <class T> u32 bfind(T x) { return width<T> - 1 - clz(x < 0 ? T(~x) : x); }
template <class T> u32 bfind_shiftamt(T x) { return bfind(x) == ~0u ? ~0u : width<T> - 1 - bfind(x); }
inline u32 bmsk(u32 first, u32 count) { return shl(shl(1u, count) - 1, first); }
inline u32 bmsk_wrap(u32 first, u32 count) { return bmsk(first & 31, count & 31); }

template <class T>
T brev(T x) {
    T result = 0;
    for (u32 k = 0; k < width<T>; k++) result = result << 1 | (x >> k & 1);
    return result;
}

template <class T> T szext(T x, u32 n) { return n >= width<T> ? x : n ? shr(shl(x, width<T> - n), width<T> - n) : 0; }
template <class T> T szext_wrap(T x, u32 n) { return szext(x, n & 31); }
template <class T> T bfe(T x, u32 first, u32 count) { return szext(shr(x, first & 255), count & 255); }

template <class T>
T bfi(T field, T base, u32 first, u32 count) {
    T mask = shl(T(shl(T(1), count & 255) - 1), first & 255);
    return (base & ~mask) | (shl(field, first & 255) & mask);
}

inline u32 lop3(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int k = 0; k < 8; k++)
        if (table >> k & 1) result |= (k & 4 ? a : ~a) & (k & 2 ? b : ~b) & (k & 1 ? c : ~c);
    return result;
}

inline u32 prmt(u32 a, u32 b, u32 picks) {
    u32 result = 0;
    for (int k = 0; k < 4; k++, picks >>= 4) {
        s8 byte = (u64(b) << 32 | a) >> (picks & 7) * 8;
        result |= u32(u8(picks & 8 ? byte >> 7 : byte)) << 8 * k;
    }
    return result;
}

template <class A, class B>
u32 dp4a(u32 a, u32 b, u32 sum) {
    for (int k = 0; k < 32; k += 8) sum += A(a >> k) * B(b >> k);
    return sum;
}

// Memory. Local and constant addresses may be cut to 32 bits; they lie near the stack and the program's data.

inline char* in_global(u64 address, u32 size) {
    if (size && address % size) tilex::fail("align", "an access is not aligned to its size");
    return (char*)address;
}
inline char* in_param(u64 address, u32) { return (char*)address; }
inline char* in_shared(u32 address, u32 size) { return in_global(address, size), tilex::shared_pointer(address, size); }
inline u64 near(const void* anchor, u32 address) { return u64(anchor) + s32(address - u32(u64(anchor))); }
inline char* in_local(u32 address, u32 size) { return in_global(near(__builtin_frame_address(0), address), size); }
inline char* in_const(u32 address, u32 size) { return in_global(near(&discarded, address), size); }

inline void* dynamic_shared() {
    static void* memory = tilex::shared("dynamic shared memory", tilex::setting("dynamic_bytes"));
    return memory;
}

// A copy lands only when its thread waits for it. Until then its destination holds poison.
struct Copy { char* to; u32 size, group; char bytes[16]; };
struct Copies { Copy* pending; u32 count, room, group; tilex::Triple block; };

inline Copies& own_copies() {
    static Copies all[1024];
    Copies& own = all[tilex::self->index];
    if (__builtin_memcmp(&own.block, &tilex::block_position, sizeof own.block)) own.count = 0, own.block = tilex::block_position;
    return own;
}

inline void start_copy(char* to, const char* from, u32 size, u32 taken) {
    Copies& own = own_copies();
    if (own.count == own.room) own.pending = (Copy*)__builtin_realloc(own.pending, (own.room = 2 * own.room + 8) * sizeof(Copy));
    Copy& copy = own.pending[own.count++] = {to, size, own.group, {}};
    if (taken > size) tilex::fail("bounds", "an asynchronous copy takes more bytes than it moves");
    if (taken) in_global(u64(from), size);
    for (u32 k = 0; k < taken; k++) copy.bytes[k] = ((const volatile char*)from)[k];
    tilex::poison_bytes(to, size);
}
inline void start_copy(char* to, const char* from, u32 size, u64 taken) { start_copy(to, from, size, u32(taken)); }
inline void start_copy(char* to, const char* from, u32 size, bool skip) { start_copy(to, from, size, skip ? 0 : size); }

inline void commit_copies() { own_copies().group++; }

// Lands all but the latest `left` groups; with -1, the uncommitted copies too.
inline void await_copies(int left) {
    Copies& own = own_copies();
    u32 kept = 0;
    for (u32 k = 0; k < own.count; k++) {
        Copy& copy = own.pending[k];
        if (s32(own.group - copy.group) > left) __builtin_memcpy(copy.to, copy.bytes, copy.size);
        else own.pending[kept++] = copy;
    }
    own.count = kept;
}

// The operands of inline assembly, to and from registers.

template <class T>
u64 operand(T value) {
    u64 bits = 0;
    if constexpr (tilex::Integer<T> || __is_enum(T)) bits = value;
    else __builtin_memcpy(&bits, &value, sizeof value);
    return bits;
}
template <class T> void assign(T& place, u64 bits) { __builtin_memcpy((void*)&place, &bits, sizeof place); }

// Blocks.

inline void barrier(u32 site, u32 threads) {
    if (threads && threads < tilex::block_size.x * tilex::block_size.y * tilex::block_size.z)
        tilex::fail("unsupported", "the CPU emulation has no barrier for part of a block");
    tilex::Scope scope(site);
    tilex::block_barrier();
}

inline u32 block_count(u32 site, bool vote) {
    static u32 count;
    barrier(site, 0), count = 0;
    barrier(site, 0), count += vote;
    barrier(site, 0);
    return count;
}

// Warps. Lanes meet by their masks, the smallest first, wherever in the code they are.

template <class Slot, class Combine>
void meet(u32 mask, Slot& given, Combine) {
    struct Whole : Slot { u32 mask; bool met; } slot{given, mask};
    {
        tilex::Scope scope(0xF0000000 + popc(mask));
        scope.step.trip = mask;
        tilex::collective(slot, [](tilex::Meeting<Whole> all) {
            u32 mask = all[all.first()].mask;
            if ((mask & all.lanes.alive) != all.lanes.active) return;
            Combine{}(all);
            all.each([&](int k) { all[k].met = true; });
        });
    }
    if (!slot.met) tilex::fail("divergence", "a warp operation is not reached by exactly the lanes that its mask names");
    given = slot;
}

inline u32 active_mask(u32 site) {
    tilex::Scope scope(site);
    return tilex::ballot(true);
}

template <class Op>
u32 reduce(u32 mask, u32 value, Op) {
    struct Slot { u32 value; } slot{value};
    meet(mask, slot, [](auto all) {
        u32 total = all[all.first()].value;
        all.each([&](int k) { total = k == all.first() ? total : Op{}(total, all[k].value); });
        all.each([&](int k) { all[k].value = total; });
    });
    return slot.value;
}

inline u32 ballot(u32 mask, bool vote) { return reduce(mask, u32(vote) << tilex::lane(), [](u32 a, u32 b) { return a | b; }); }

enum Shuffle { up, down, bfly, idx };
struct Shuffled { u32 value; bool valid; };

inline Shuffled shuffle(Shuffle mode, u32 value, u32 n, u32 limits, u32 mask) {
    int lane = tilex::lane(), step = n & 31, segment = limits >> 8 & 31;
    int first = lane & segment, last = first | (limits & 31 & ~segment);
    int from = mode == up ? lane - step : mode == down ? lane + step : mode == bfly ? lane ^ step : first | (step & ~segment);
    bool valid = mode == up ? from >= last : from <= last;
    struct Slot { u32 in, out, from; } slot{value, 0, u32(valid ? from : lane)};
    meet(mask, slot, [](auto all) {
        all.each([&](int k) {
            if (all.has(all[k].from)) all[k].out = all[all[k].from].in;
            else tilex::poison_bytes(&all[k].out, 4);
        });
    });
    return {slot.out, valid};
}

// Matrices. Lane 4g + t holds parts of rows g and g + 8.

struct Fragment { u32 r[4]; };
enum class Kind { f16, bf16, tf32, f32, s8, u8, s32 };
struct Product { int depth; Kind d, a, b, c; };

inline void require_whole_warp(u32 lanes) {
    if (lanes != ~0u) tilex::fail("divergence", "a matrix operation is reached by only some of 32 lanes");
}

inline int per_register(Kind kind) { return kind == Kind::f16 || kind == Kind::bf16 ? 2 : kind == Kind::s8 || kind == Kind::u8 ? 4 : 1; }

inline double element(const Fragment& fragment, int k, Kind kind) {
    int per = per_register(kind);
    u32 bits = fragment.r[k / per] >> k % per * (32 / per);
    switch (kind) {
        case Kind::f16: return f16(bits);
        case Kind::bf16: return bf16(bits);
        case Kind::tf32: return tf32(bits);
        case Kind::f32: return f32(bits);
        case Kind::s8: return s8(bits);
        case Kind::u8: return u8(bits);
        default: return s32(bits);
    }
}

// 16 x depth times depth x 8. The sum is exact, and rounded once.
inline Fragment mma(Product product, Fragment a, Fragment b, Fragment c) {
    struct Slot { Product product; Fragment a, b, c, d; } slot{product, a, b, c, {}};
    meet(~0u, slot, [](auto all) {
        require_whole_warp(all.lanes.active);
        Product p = all[0].product;
        int per = per_register(p.a);
        double left[16][32], right[8][32];
        all.each([&](int lane) {
            int g = lane / 4, first = lane % 4 * per;
            for (int k = 0; k < p.depth / 2; k++)
                left[g + k / per % 2 * 8][first + k % per + k / per / 2 * 4 * per] = element(all[lane].a, k, p.a);
            for (int k = 0; k < p.depth / 4; k++) right[g][first + k % per + k / per * 4 * per] = element(all[lane].b, k, p.b);
        });
        all.each([&](int lane) {
            for (int k = 0; k < 4; k++) {
                double sum = element(all[lane].c, k, p.c);
                for (int j = 0; j < p.depth; j++) sum += left[lane / 4 + k / 2 * 8][j] * right[lane % 4 * 2 + k % 2][j];
                if (p.d == Kind::f16) all[lane].d.r[k / 2] |= u32(of_f16(sum)) << k % 2 * 16;
                else all[lane].d.r[k] = p.d == Kind::f32 ? of_f32(sum) : u32(s64(sum));
            }
        });
    });
    return slot.d;
}

// Loads or stores `count` 8 x 8 matrices of 16-bit elements. Lane 8m + r gives the address of row r of matrix m.
inline Fragment matrices(char* row, Fragment held, int count, bool transposed, bool stores) {
    struct Slot { u16* row; Fragment held; int count; bool transposed, stores; } slot{(u16*)row, held, count, transposed, stores};
    meet(~0u, slot, [](auto all) {
        require_whole_warp(all.lanes.active);
        all.each([&](int lane) {
            auto& own = all[lane];
            for (int k = 0; k < 2 * own.count; k++) {
                int across = lane / 4, along = lane % 4 * 2 + k % 2;
                u16& cell = all[k / 2 * 8 + (own.transposed ? along : across)].row[own.transposed ? across : along];
                if (own.stores) cell = ((u16*)own.held.r)[k];
                else ((u16*)own.held.r)[k] = cell;
            }
        });
    });
    return slot.held;
}

// Launches by the run's settings. Compiled code does not say which exits are early, so a barrier waits for none.
template <class Kernel>
void launch(Kernel) {
    auto thread = [](void* block) { Kernel{}(block), tilex::self->returned_early = true; };
    tilex::run_grid(tilex::triple("grid"), tilex::triple("threads"), thread, tilex::packed_arguments());
}

}  // namespace ptx
