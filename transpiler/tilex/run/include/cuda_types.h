// CUDA's scalar and vector types and its mathematical functions, for a C++ compiler.
#pragma once
#include "fibers.h"

namespace std {
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, ptrdiff_t, intptr_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long uint64_t, size_t, uintptr_t;
}  // namespace std
using std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::ptrdiff_t, std::intptr_t;
using std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, std::size_t, std::uintptr_t;
typedef unsigned uint;
typedef unsigned short ushort;

inline void* memcpy(void* to, const void* from, size_t bytes) { return __builtin_memcpy(to, from, bytes); }

#define TILEX_VECTORS(name, T)                                                                       \
    struct name##1 { using Element = T; T x; };                                                      \
    struct alignas(2 * sizeof(T)) name##2 { using Element = T; T x, y; };                            \
    struct name##3 { using Element = T; T x, y, z; };                                                \
    struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { using Element = T; T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                       \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                               \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
TILEX_VECTORS(char, signed char) TILEX_VECTORS(uchar, unsigned char) TILEX_VECTORS(short, short)
TILEX_VECTORS(ushort, unsigned short) TILEX_VECTORS(int, int) TILEX_VECTORS(uint, unsigned) TILEX_VECTORS(long, long)
TILEX_VECTORS(ulong, unsigned long) TILEX_VECTORS(longlong, long long) TILEX_VECTORS(ulonglong, unsigned long long)
TILEX_VECTORS(float, float) TILEX_VECTORS(double, double)

#define TILEX_LIBM1(name)                                                                            \
    inline float name##f(float x) { return __builtin_##name##f(x); }                                 \
    inline float name(float x) { return __builtin_##name##f(x); }                                    \
    inline double name(double x) { return __builtin_##name(x); }
#define TILEX_LIBM2(name)                                                                            \
    inline float name##f(float x, float y) { return __builtin_##name##f(x, y); }                     \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); }                        \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
// In a namespace, so that their symbols are not the C library's.
inline namespace cuda_math {
TILEX_LIBM1(acos) TILEX_LIBM1(acosh) TILEX_LIBM1(asin) TILEX_LIBM1(asinh) TILEX_LIBM1(atan) TILEX_LIBM1(atanh)
TILEX_LIBM1(cbrt) TILEX_LIBM1(ceil) TILEX_LIBM1(cos) TILEX_LIBM1(cosh) TILEX_LIBM1(erf) TILEX_LIBM1(erfc)
TILEX_LIBM1(exp) TILEX_LIBM1(exp2) TILEX_LIBM1(expm1) TILEX_LIBM1(fabs) TILEX_LIBM1(floor) TILEX_LIBM1(lgamma)
TILEX_LIBM1(log) TILEX_LIBM1(log2) TILEX_LIBM1(log10) TILEX_LIBM1(log1p) TILEX_LIBM1(nearbyint) TILEX_LIBM1(rint)
TILEX_LIBM1(round) TILEX_LIBM1(sin) TILEX_LIBM1(sinh) TILEX_LIBM1(sqrt) TILEX_LIBM1(tan) TILEX_LIBM1(tanh)
TILEX_LIBM1(trunc) TILEX_LIBM2(atan2) TILEX_LIBM2(copysign) TILEX_LIBM2(fdim) TILEX_LIBM2(fmax) TILEX_LIBM2(fmin)
TILEX_LIBM2(fmod) TILEX_LIBM2(hypot) TILEX_LIBM2(pow) TILEX_LIBM2(remainder)
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float rsqrtf(float x) { return 1.0 / __builtin_sqrt(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline float exp10f(float x) { return powf(10, x); }
inline float ldexpf(float x, int power) { return __builtin_ldexpf(x, power); }
inline void sincosf(float x, float* sine, float* cosine) { *sine = sinf(x), *cosine = cosf(x); }
inline bool isnan(double x) { return x != x; }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline bool signbit(double x) { return __builtin_signbit(x); }
template <tilex::Builtin T> constexpr auto abs(T x) { if constexpr (tilex::Real<T>) return fabs(x); else return x < 0 ? -x : +x; }
constexpr long labs(long x) { return abs(x); }
constexpr long long llabs(long long x) { return abs(x); }
template <tilex::Builtin A, tilex::Builtin B> constexpr auto min(A a, B b) -> decltype(a + b) { return a != a || b < a ? b : a; }
template <tilex::Builtin A, tilex::Builtin B> constexpr auto max(A a, B b) -> decltype(a + b) { return a != a || a < b ? b : a; }
}  // namespace cuda_math
namespace std { using namespace cuda_math; using ::memcpy; }

#define TILEX_FAST(name) inline float __##name##f(float x) { return name##f(x); }
TILEX_FAST(exp) TILEX_FAST(exp10) TILEX_FAST(log) TILEX_FAST(log2) TILEX_FAST(log10) TILEX_FAST(sin) TILEX_FAST(cos)
TILEX_FAST(tan) TILEX_FAST(tanh)
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline int __float2int_rz(float x) { return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : int(fmaxf(x, -0x1p31f)); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }
inline float __int2float_rn(int x) { return x; }
constexpr int __popc(unsigned x) { return __builtin_popcount(x); }
constexpr int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
constexpr int __clz(int x) { return x ? __builtin_clz(x) : 32; }
constexpr int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
constexpr int __ffs(int x) { return __builtin_ffs(x); }
constexpr int __ffsll(long long x) { return __builtin_ffsll(x); }
constexpr int __mulhi(int x, int y) { return int64_t(x) * y >> 32; }
constexpr unsigned __umulhi(unsigned x, unsigned y) { return uint64_t(x) * y >> 32; }
constexpr long long __mul64hi(long long x, long long y) { return __int128(x) * y >> 64; }
constexpr unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return (unsigned __int128)x * y >> 64; }

namespace tilex {

// A 16-bit float. As in CUDA, it converts to and from the other arithmetic types, and mixes with none in one operation.
template <bool IsBrain>
struct Narrow {
    static constexpr bool is_narrow_float = true;
    unsigned short bits;
    Narrow() = default;
    template <Builtin T> Narrow(T value) : bits(IsBrain ? to_bf16(value) : bits_as<unsigned short>(_Float16(value))) {}
    explicit Narrow(Narrow<!IsBrain> other) : Narrow(float(other)) {}
    operator float() const { return IsBrain ? from_bf16(bits) : float(bits_as<_Float16>(bits)); }
    Narrow operator-() const { return -float(*this); }
#define TILEX_NARROW(op)                                                                             \
    friend Narrow operator op(Narrow a, Narrow b) { return float(a) op float(b); }                   \
    Narrow& operator op##=(Narrow b) { return *this = *this op b; }
    TILEX_NARROW(+) TILEX_NARROW(-) TILEX_NARROW(*) TILEX_NARROW(/)
};

template <class T>
struct alignas(4) Pair {
    T x, y;
#define TILEX_PAIR(op)                                                                               \
    friend Pair operator op(Pair a, Pair b) { return {a.x op b.x, a.y op b.y}; }                     \
    Pair& operator op##=(Pair b) { return *this = *this op b; }
    TILEX_PAIR(+) TILEX_PAIR(-) TILEX_PAIR(*) TILEX_PAIR(/)
};

}  // namespace tilex

typedef tilex::Narrow<false> __half, half;
typedef tilex::Narrow<true> __nv_bfloat16, nv_bfloat16;
typedef tilex::Pair<__half> __half2, half2;
typedef tilex::Pair<__nv_bfloat16> __nv_bfloat162, nv_bfloat162;

#define TILEX_BITS(name, To, From) inline To name(From x) { return tilex::bits_as<To>(x); }
TILEX_BITS(__float_as_int, int, float) TILEX_BITS(__float_as_uint, unsigned, float)
TILEX_BITS(__int_as_float, float, int) TILEX_BITS(__uint_as_float, float, unsigned)

#define TILEX_NARROW_FUNCTIONS(name, T, T2)                                                          \
    TILEX_BITS(__##name##_as_ushort, ushort, T) TILEX_BITS(__##name##_as_short, short, T)            \
    TILEX_BITS(__ushort_as_##name, T, ushort) TILEX_BITS(__short_as_##name, T, short)                \
    inline T __float2##name(float x) { return x; }                                                   \
    inline T __float2##name##_rn(float x) { return x; }                                              \
    inline T __int2##name##_rn(int x) { return x; }                                                  \
    inline float __##name##2float(T x) { return x; }                                                 \
    inline T2 make_##name##2(T x, T y) { return {x, y}; }                                            \
    inline T2 __halves2##name##2(T x, T y) { return {x, y}; }                                        \
    inline T2 __floats2##name##2_rn(float x, float y) { return {x, y}; }                             \
    inline T2 __float2##name##2_rn(float x) { return {x, x}; }                                       \
    inline T2 __float22##name##2_rn(float2 v) { return {v.x, v.y}; }                                 \
    inline float2 __##name##22float2(T2 v) { return {v.x, v.y}; }                                    \
    inline T __low2##name(T2 v) { return v.x; }                                                      \
    inline T __high2##name(T2 v) { return v.y; }                                                     \
    inline float __low2float(T2 v) { return v.x; }                                                   \
    inline float __high2float(T2 v) { return v.y; }                                                  \
    inline T __hadd(T a, T b) { return a + b; }                                                      \
    inline T __hsub(T a, T b) { return a - b; }                                                      \
    inline T __hmul(T a, T b) { return a * b; }                                                      \
    inline T __hdiv(T a, T b) { return a / b; }                                                      \
    inline T __hneg(T a) { return -a; }                                                              \
    inline T __habs(T a) { return fabsf(a); }                                                        \
    inline T __hmax(T a, T b) { return fmaxf(a, b); }                                                \
    inline T __hmin(T a, T b) { return fminf(a, b); }                                                \
    inline T __hfma(T a, T b, T c) { return fmaf(a, b, c); }                                         \
    inline bool __hisnan(T a) { return isnan(float(a)); }                                            \
    inline T hexp(T a) { return expf(a); }                                                           \
    inline T hlog(T a) { return logf(a); }                                                           \
    inline T hsqrt(T a) { return sqrtf(a); }                                                         \
    inline T hrsqrt(T a) { return rsqrtf(a); }                                                       \
    inline T2 __hadd2(T2 a, T2 b) { return a + b; }                                                  \
    inline T2 __hsub2(T2 a, T2 b) { return a - b; }                                                  \
    inline T2 __hmul2(T2 a, T2 b) { return a * b; }                                                  \
    inline T2 __hfma2(T2 a, T2 b, T2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }
TILEX_NARROW_FUNCTIONS(half, __half, __half2)
TILEX_NARROW_FUNCTIONS(bfloat16, __nv_bfloat16, __nv_bfloat162)
