// Metal's mathematical, integer and relational functions. `fast::` and `precise::` are both the C library's.
#pragma once
#include "metal_types.h"

namespace metal {

// The same function on vectors, component by component.
#define TILEX_ON_VECTORS(name)                                                                       \
    template <class... A> requires tilex::SomeVector<A...>                                           \
    constexpr auto name(const A&... operands) { return tilex::map([](auto... x) { return name(x...); }, operands...); }
#define TILEX_REAL1(name, ...)                                                                       \
    inline float name(float x) { return __VA_ARGS__; }                                               \
    inline half name(half x) { return half(name(float(x))); }                                        \
    TILEX_ON_VECTORS(name)
#define TILEX_REAL2(name, ...)                                                                       \
    inline float name(float x, float y) { return __VA_ARGS__; }                                      \
    inline half name(half x, half y) { return half(name(float(x), float(y))); }                      \
    TILEX_ON_VECTORS(name)
#define TILEX_REAL3(name, ...)                                                                       \
    inline float name(float x, float y, float z) { return __VA_ARGS__; }                             \
    inline half name(half x, half y, half z) { return half(name(float(x), float(y), float(z))); }    \
    TILEX_ON_VECTORS(name)
#define TILEX_LIBM1(name) TILEX_REAL1(name, __builtin_##name##f(x))
#define TILEX_LIBM2(name) TILEX_REAL2(name, __builtin_##name##f(x, y))
#define TILEX_TEST(name, ...)                                                                        \
    inline bool name(float x) { return __VA_ARGS__; }                                                \
    TILEX_ON_VECTORS(name)

#define TILEX_INTEGER(T, Unsigned)                                                                   \
    constexpr T abs(T x) { return x < 0 ? T(-x) : x; }                                               \
    constexpr T min(T x, T y) { return y < x ? y : x; }                                              \
    constexpr T max(T x, T y) { return x < y ? y : x; }                                              \
    constexpr T min3(T x, T y, T z) { return min(min(x, y), z); }                                    \
    constexpr T max3(T x, T y, T z) { return max(max(x, y), z); }                                    \
    constexpr T clamp(T x, T low, T high) { return min(max(x, low), high); }                         \
    constexpr T median3(T x, T y, T z) { return clamp(z, min(x, y), max(x, y)); }                    \
    constexpr Unsigned absdiff(T x, T y) { return x < y ? y - x : x - y; }                           \
    constexpr T popcount(T x) { return __builtin_popcountl(Unsigned(x)); }                           \
    constexpr T clz(T x) { return sizeof x * 8 - (x ? 64 - __builtin_clzl(Unsigned(x)) : 0); }       \
    constexpr T ctz(T x) { return x ? __builtin_ctzl(x) : sizeof x * 8; }                            \
    constexpr T mulhi(T x, T y) { return (T(-1) < 0 ? __int128(x) * y : (unsigned __int128)x * y) >> sizeof x * 8; } \
    constexpr T madhi(T x, T y, T z) { return mulhi(x, y) + z; }                                     \
    constexpr T hadd(T x, T y) { return (__int128(x) + y) >> 1; }                                    \
    constexpr T rhadd(T x, T y) { return (__int128(x) + y + 1) >> 1; }                               \
    constexpr T addsat(T x, T y) { return saturated<T>(__int128(x) + y); }                           \
    constexpr T subsat(T x, T y) { return saturated<T>(__int128(x) - y); }                           \
    constexpr T rotate(T x, T n) { return Unsigned(x) << (n & (sizeof x * 8 - 1)) | Unsigned(x) >> (-n & (sizeof x * 8 - 1)); } \
    constexpr T reverse_bits(T x) {                                                                  \
        Unsigned result = 0;                                                                         \
        for (uint k = 0; k < sizeof x * 8; k++) result = result << 1 | (x >> k & 1);                 \
        return result;                                                                               \
    }                                                                                                \
    constexpr T extract_bits(T x, uint offset, uint bits) {                                          \
        return bits ? T(Unsigned(x) << (sizeof x * 8 - offset - bits)) >> (sizeof x * 8 - bits) : 0; \
    }                                                                                                \
    constexpr T insert_bits(T base, T insert, uint offset, uint bits) {                              \
        Unsigned mask = (((unsigned __int128)1 << bits) - 1) << offset;                              \
        return (base & ~mask) | (Unsigned(insert) << offset & mask);                                 \
    }                                                                                                \
    constexpr T select(T a, T b, bool c) { return c ? b : a; }

template <class T>
constexpr T saturated(__int128 value) {
    __int128 high = (__int128(1) << (sizeof(T) * 8 - (T(-1) < 0))) - 1, low = T(-1) < 0 ? -high - 1 : 0;
    return value < low ? low : value > high ? high : value;
}

TILEX_INTEGER(char, uchar) TILEX_INTEGER(int8_t, uchar) TILEX_INTEGER(uchar, uchar) TILEX_INTEGER(short, ushort)
TILEX_INTEGER(ushort, ushort) TILEX_INTEGER(int, uint) TILEX_INTEGER(uint, uint) TILEX_INTEGER(long, ulong)
TILEX_INTEGER(ulong, ulong)
constexpr int mul24(int x, int y) { return x * y; }
constexpr uint mul24(uint x, uint y) { return x * y; }
constexpr int mad24(int x, int y, int z) { return x * y + z; }
constexpr uint mad24(uint x, uint y, uint z) { return x * y + z; }
TILEX_ON_VECTORS(absdiff) TILEX_ON_VECTORS(popcount) TILEX_ON_VECTORS(clz) TILEX_ON_VECTORS(ctz)
TILEX_ON_VECTORS(mulhi) TILEX_ON_VECTORS(madhi) TILEX_ON_VECTORS(hadd) TILEX_ON_VECTORS(rhadd)
TILEX_ON_VECTORS(addsat) TILEX_ON_VECTORS(subsat) TILEX_ON_VECTORS(rotate) TILEX_ON_VECTORS(reverse_bits)
TILEX_ON_VECTORS(extract_bits) TILEX_ON_VECTORS(insert_bits) TILEX_ON_VECTORS(mul24) TILEX_ON_VECTORS(mad24)

constexpr bool select(bool a, bool b, bool c) { return c ? b : a; }
constexpr half select(half a, half b, bool c) { return c ? b : a; }
constexpr float select(float a, float b, bool c) { return c ? b : a; }
template <tilex::OneOf<bfloat> T> constexpr T select(T a, T b, bool c) { return c ? b : a; }
template <class A, class B, class C> requires tilex::SomeVector<A, B, C>
constexpr auto select(const A& a, const B& b, const C& c) {
    if constexpr (tilex::SomeVector<A, B>) return tilex::map([](auto x, auto y, auto z) { return z != decltype(z)(0) ? y : x; }, a, b, c);
    else return select(vec<A, tilex::width<C>>(a), b, c);
}

TILEX_LIBM1(acos) TILEX_LIBM1(acosh) TILEX_LIBM1(asin) TILEX_LIBM1(asinh) TILEX_LIBM1(atan) TILEX_LIBM1(atanh)
TILEX_LIBM1(ceil) TILEX_LIBM1(cos) TILEX_LIBM1(cosh) TILEX_LIBM1(exp) TILEX_LIBM1(exp2) TILEX_LIBM1(fabs)
TILEX_LIBM1(floor) TILEX_LIBM1(log) TILEX_LIBM1(log2) TILEX_LIBM1(log10) TILEX_LIBM1(rint) TILEX_LIBM1(round)
TILEX_LIBM1(sin) TILEX_LIBM1(sinh) TILEX_LIBM1(sqrt) TILEX_LIBM1(tan) TILEX_LIBM1(tanh) TILEX_LIBM1(trunc)
TILEX_LIBM2(atan2) TILEX_LIBM2(copysign) TILEX_LIBM2(fdim) TILEX_LIBM2(fmod) TILEX_LIBM2(pow)
TILEX_REAL2(fmax, x != x || x < y ? y : x)
TILEX_REAL2(fmin, x != x || y < x ? y : x)
TILEX_REAL2(max, fmax(x, y))
TILEX_REAL2(min, fmin(x, y))
TILEX_REAL1(abs, fabs(x))
TILEX_REAL1(exp10, pow(10.0f, x))
TILEX_REAL1(rsqrt, float(1.0 / __builtin_sqrt(x)))
TILEX_REAL1(fract, x != x ? x : fmin(x - floor(x), 0x1.fffffep-1f))
TILEX_REAL1(sign, x > 0 ? 1.0f : x < 0 ? -1.0f : x == x ? x : 0.0f)
TILEX_REAL1(saturate, fmin(fmax(x, 0.0f), 1.0f))
TILEX_REAL1(sinpi, float(__builtin_sin(3.14159265358979323846 * x)))
TILEX_REAL1(cospi, float(__builtin_cos(3.14159265358979323846 * x)))
TILEX_REAL1(tanpi, float(__builtin_tan(3.14159265358979323846 * x)))
TILEX_REAL2(powr, x < 0 ? __builtin_nanf("") : pow(x, y))
TILEX_REAL2(divide, x / y)
TILEX_REAL2(step, y < x ? 0.0f : 1.0f)
TILEX_REAL3(fma, __builtin_fmaf(x, y, z))
TILEX_REAL3(clamp, fmin(fmax(x, y), z))
TILEX_REAL3(mix, x + (y - x) * z)
TILEX_REAL3(fmax3, fmax(fmax(x, y), z))
TILEX_REAL3(fmin3, fmin(fmin(x, y), z))
TILEX_REAL3(fmedian3, clamp(z, fmin(x, y), fmax(x, y)))
TILEX_REAL3(max3, fmax3(x, y, z))
TILEX_REAL3(min3, fmin3(x, y, z))
TILEX_REAL3(median3, fmedian3(x, y, z))
TILEX_REAL3(smoothstep, [](float t) { return t * t * (3 - 2 * t); }(saturate((z - x) / (y - x))))
TILEX_TEST(isnan, x != x)
TILEX_TEST(isinf, __builtin_isinf(x))
TILEX_TEST(isfinite, __builtin_isfinite(x))
TILEX_TEST(signbit, __builtin_signbit(x))

inline float nextafter(float x, float y) { return __builtin_nextafterf(x, y); }
inline float ldexp(float x, int power) { return __builtin_ldexpf(x, power); }
inline half ldexp(half x, int power) { return half(ldexp(float(x), power)); }
inline float frexp(float x, int& power) { return __builtin_frexpf(x, &power); }
inline int ilogb(float x) { return __builtin_ilogbf(x); }
TILEX_ON_VECTORS(ldexp)
template <class T> T sincos(T x, T& cosine) { return cosine = cos(x), sin(x); }
template <class T> T modf(T x, T& whole) { return whole = trunc(x), x - whole; }

constexpr bool all(bool x) { return x; }
constexpr bool any(bool x) { return x; }
template <int N> constexpr bool any(vec<bool, N> x) { return x[0] || x[1] || x[N - 2] || x[N - 1]; }
template <int N> constexpr bool all(vec<bool, N> x) { return !any(!x); }

template <tilex::Vector A, tilex::Vector B>
constexpr auto dot(const A& a, const B& b) {
    auto products = a * b;
    auto sum = products[0];
    for (int k = 1; k < tilex::width<A>; k++) sum += products[k];
    return sum;
}
template <tilex::Vector V> auto length_squared(const V& v) { return dot(v, v); }
template <tilex::Vector V> auto length(const V& v) { return sqrt(dot(v, v)); }
template <tilex::Vector V> auto distance_squared(const V& a, const V& b) { return length_squared(a - b); }
template <tilex::Vector V> auto distance(const V& a, const V& b) { return length(a - b); }
template <tilex::Vector V> auto normalize(const V& v) { return v * rsqrt(dot(v, v)); }
template <class T>
vec<T, 3> cross(vec<T, 3> a, vec<T, 3> b) { return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x}; }

// These namespaces hold single precision only, so a half argument is widened.
#define TILEX_SINGLE(name)                                                                           \
    template <class... A> requires((tilex::width<A> > 0) && ...)                                     \
    auto name(const A&... operands) { return metal::name(single(operands)...); }
template <tilex::Scalar T> constexpr float single(T x) { return float(x); }
template <class T, int N, bool Packed> constexpr vec<float, N> single(const vec<T, N, Packed>& x) { return vec<float, N>(x); }

#define TILEX_SINGLES \
    TILEX_SINGLE(acos) TILEX_SINGLE(acosh) TILEX_SINGLE(asin) TILEX_SINGLE(asinh) TILEX_SINGLE(atan) TILEX_SINGLE(atan2) \
    TILEX_SINGLE(atanh) TILEX_SINGLE(ceil) TILEX_SINGLE(clamp) TILEX_SINGLE(copysign) TILEX_SINGLE(cos) TILEX_SINGLE(cosh) \
    TILEX_SINGLE(cospi) TILEX_SINGLE(divide) TILEX_SINGLE(exp) TILEX_SINGLE(exp2) TILEX_SINGLE(exp10) TILEX_SINGLE(fabs) \
    TILEX_SINGLE(abs) TILEX_SINGLE(fdim) TILEX_SINGLE(floor) TILEX_SINGLE(fma) TILEX_SINGLE(fmax) TILEX_SINGLE(fmin) \
    TILEX_SINGLE(max) TILEX_SINGLE(min) TILEX_SINGLE(fmod) TILEX_SINGLE(fract) TILEX_SINGLE(log) TILEX_SINGLE(log2) \
    TILEX_SINGLE(log10) TILEX_SINGLE(pow) TILEX_SINGLE(powr) TILEX_SINGLE(rint) TILEX_SINGLE(round) TILEX_SINGLE(rsqrt) \
    TILEX_SINGLE(saturate) TILEX_SINGLE(sin) TILEX_SINGLE(sinh) TILEX_SINGLE(sinpi) TILEX_SINGLE(sqrt) TILEX_SINGLE(tan) \
    TILEX_SINGLE(tanh) TILEX_SINGLE(tanpi) TILEX_SINGLE(trunc) TILEX_SINGLE(length) TILEX_SINGLE(distance) \
    TILEX_SINGLE(normalize) TILEX_SINGLE(fmax3) TILEX_SINGLE(fmin3) TILEX_SINGLE(max3) TILEX_SINGLE(min3) TILEX_SINGLE(fmedian3) TILEX_SINGLE(median3) \
    using metal::frexp, metal::ldexp, metal::modf, metal::nextafter, metal::sincos;
namespace precise { TILEX_SINGLES }
namespace fast { TILEX_SINGLES }

template <class T, class = void>
struct _numeric_limits_impl {
    static constexpr bool is_integer = true, is_signed = T(-1) < 0, has_infinity = false, has_quiet_NaN = false;
    static constexpr int digits = __is_same(T, bool) ? 1 : sizeof(T) * 8 - is_signed;
    static constexpr T max() { return saturated<T>(__int128(1) << 100); }
    static constexpr T min() { return saturated<T>(-(__int128(1) << 100)); }
    static constexpr T lowest() { return min(); }
    static constexpr T infinity() { return 0; }
    static constexpr T quiet_NaN() { return 0; }
    static constexpr T epsilon() { return 0; }
};
#define TILEX_LIMITS(T, precision, least, greatest)                                                  \
    template <>                                                                                      \
    struct _numeric_limits_impl<T> {                                                                 \
        static constexpr bool is_integer = false, is_signed = true, has_infinity = true, has_quiet_NaN = true; \
        static constexpr int digits = precision;                                                     \
        static constexpr T max() { return T(greatest); }                                             \
        static constexpr T min() { return T(least); }                                                \
        static constexpr T lowest() { return T(-greatest); }                                         \
        static constexpr T infinity() { return T(__builtin_inff()); }                                \
        static constexpr T quiet_NaN() { return T(__builtin_nanf("")); }                             \
        static constexpr T epsilon() { return T(2.0f / (1 << precision)); }                          \
        static constexpr T denorm_min() { return T(least * (2.0f / (1 << precision))); }             \
    };
TILEX_LIMITS(float, 24, 0x1p-126f, 0x1.fffffep127f)
TILEX_LIMITS(half, 11, 0x1p-14f, 65504.0f)
TILEX_LIMITS(bfloat, 8, 0x1p-126f, 0x1.fep127f)
template <class T> struct numeric_limits : _numeric_limits_impl<tilex::bare<T>> {};

}  // namespace metal
