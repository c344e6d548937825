"""Each case is the body of a function of one thread's inputs. All run as one kernel, as IR and in emulation."""

import numpy as np
import pytest

import metal

THREADS = 64
_random = np.random.default_rng(7)
A = np.concatenate([[0, -1, 1, -7, 7, 255, -128, 40000], _random.integers(-50, 50, THREADS - 8)]).astype(np.int32)
B = np.concatenate([[1, -1, 3, 2, -2, 33, 5, -9], _random.integers(1, 12, THREADS - 8)]).astype(np.int32)
X = np.concatenate([[0, -0.5, 0.5, 2.5, -2.5, 1], _random.normal(0, 3, THREADS - 6)]).astype(np.float32)
T = np.arange(THREADS)
WIDE_A, WIDE_B = A.astype(np.int64), B.astype(np.int64)
QUOTIENT = np.trunc(WIDE_A / WIDE_B).astype(np.int64)


def per_thread(function):
    return np.array([function(int(a), int(b)) for a, b in zip(A, B, strict=True)])


PRELUDE = """
struct Pair { int low, high; int span() const { return high - low; } void widen(int by) { low -= by; high += by; } };
struct Counter { int n = 5; Counter() {} Counter(int start) : n(start * 2) {} int next() { return n++; } };
struct Derived : Pair { int extra; };
struct Wrapped { int v; operator int() const { return v; } };
Pair operator+(Pair p, Pair q) { return {p.low + q.low, p.high + q.high}; }
struct Less { template <typename U> bool operator()(U p, U q) const { return p < q; } };
union Bits { uint word; uchar bytes[4]; ushort halves[2]; };
struct Mixed { char c; int i; short s[3]; };
enum Mode { PLAIN, TWICE = 4, NEXT };
enum class Level : uchar { low = 1, high = 200 };
template <typename U, int N> struct Buffer {
    U items[N];
    U total() const { U s = 0; for (int i = 0; i < N; ++i) s += items[i]; return s; }
};
template <int N> struct Power { static constexpr constant int value = 2 * Power<N - 1>::value; };
template <> struct Power<0> { static constexpr constant int value = 1; };
template <typename U> int kind(U) { return 1; }
template <typename U> int kind(thread U *) { return 2; }
template <> int kind<short>(short) { return 3; }
int kind(float) { return 4; }
template <typename U, enable_if_t<sizeof(U) < 4, bool> = true> int width(U) { return 1; }
template <typename U, enable_if_t<sizeof(U) >= 4, bool> = true> int width(U) { return 2; }
template <typename U> U total(U last) { return last; }
template <typename U, typename... Rest> U total(U first, Rest... rest) { return first + total(rest...) * 2; }
template <int... N> int folded(int base) { return (base - ... - N) * int(sizeof...(N)); }
template <typename F> int twice(F f, int v) { return f(f(v)); }
template <int (*F)(int)> int through(int v) { return F(v) + 1; }
int triple(int v) { return 3 * v; }
int sign_of(int v) { if (v < 0) return -1; if (v == 0) return 0; return 1; }
int first_divisor(int v) { for (int d = 2; d * d <= v; ++d) if (v % d == 0) return d; return v; }
void split(int v, thread int &high, thread int *low) { high = v >> 2; *low = v & 3; }
int with_default(int v, int by = 3, Pair p = {}) { return v * by + p.high; }
constexpr int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
constant int TABLE[12] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8};
namespace outer { namespace inner { constant int K = 6; int f(int v) { return v + K; } } }
#define SQUARE(v) ((v) * (v))
"""

#: A body that returns a long, and what it should give, where NumPy says that more plainly than the emulation.
INTEGERS = {
    "division rounds to zero": ("return a / b;", QUOTIENT),
    "remainder takes the dividend's sign": ("return a % b;", WIDE_A - QUOTIENT * WIDE_B),
    "small types promote": ("uchar p = a, q = 200; return p + q;", (WIDE_A & 255) + 200),
    "small types wrap when assigned": ("short s = a; s *= 1000; return s;", (WIDE_A * 1000).astype(np.int16)),
    "signed meets unsigned": ("return a < uint(b);", A.view(np.uint32) < B.view(np.uint32)),
    "unsigned wraps": ("return uint(a) - 3u;", (WIDE_A - 3) % 2**32),
    "long meets unsigned": ("return long(a) + uint(b);", WIDE_A + WIDE_B % 2**32),
    "unsigned division": ("return uint(a) / 7;", WIDE_A % 2**32 // 7),
    "right shifts keep the sign": ("return (a >> 3) + long(uint(a) >> 3);", (WIDE_A >> 3) + (WIDE_A % 2**32 >> 3)),
    "left shifts promote": ("return uchar(a) << 12;", (WIDE_A & 255) << 12),
    "not promotes": ("return ~uchar(a);", ~(WIDE_A & 255)),
    "floats truncate": ("return int(x * 3);", np.trunc(X * 3)),
    "bool is 0 or 1": ("bool p = a; bool q = x; return p + q + !b;", (A != 0).astype(int) + (X != 0)),
    "char is signed": ("return char(a) + 'a';", A.astype(np.int8).astype(int) + 97),
    "literal types": ("return sizeof(1l) + (0xffffffff > 0) + (-1 < 0u) + 010 + 0b11;", np.full(THREADS, 20)),
    "bit casts": ("return as_type<int>(x);", X.view(np.int32)),
    "bit casts of vectors": ("return as_type<uchar4>(a).z;", (WIDE_A >> 16) & 255),
    "conditional converts": ("return a > 0 ? a : 1u - 2;", np.where(A > 0, WIDE_A, 2**32 - 1)),
    "increments": ("int i = a; int j = i++; j += ++i; return j * 100 + i--;", (2 * WIDE_A + 2) * 100 + WIDE_A + 2),
    "short circuits": (
        "int n = 0; if (a > 0 && ++n) n += 2; if (b > 3 || ++n) n *= 5; return n;",
        5 * (3 * (A > 0) + (B <= 3)),
    ),
    "guarded division": ("return a != 0 ? 100 / a : 7;", per_thread(lambda a, _: int(100 / a) if a else 7)),
    "early returns": ("return sign_of(a);", np.sign(A)),
    "return from a loop": (
        "return first_divisor(abs(a));",
        per_thread(lambda a, _: next((d for d in range(2, abs(a)) if a % d == 0), abs(a))),
    ),
    "break and continue": (
        "int s = 0; for (int i = 0; i < 100; ++i) { if (i % 3 == 1) continue; if (i > b) break; s += i; } return s;",
        per_thread(lambda _, b: sum(i for i in range(b + 1) if i % 3 != 1)),
    ),
    "counter after a loop": (
        "int i = t; for (; i < a % 90; i += 7) {} return i;",
        [next(i for i in range(t, 999, 7) if i >= np.fmod(a, 90)) for t, a in enumerate(A)],
    ),
    "falling loop": (
        "int s = 0; for (int i = b; i >= 0; i -= 2) s += i; return s;",
        per_thread(lambda _, b: sum(range(b, -1, -2))),
    ),
    "while": ("uint v = a; int n = 0; while (v) { v &= v - 1; ++n; } return n;", np.bitwise_count(A.view(np.uint32))),
    "do while": (
        "int v = abs(a), n = 0; do { v /= 10; ++n; } while (v); return n;",
        per_thread(lambda a, _: len(str(abs(a)))),
    ),
    "switch": (
        "int r = 0; switch (b) { case 1: r = 5; case 2: r += 1; break; default: r = 9; case 7: r *= 2; } return r;",
        per_thread(lambda _, b: {1: 6, 2: 1, 7: 0}.get(b, 18)),
    ),
    "switch in a loop": (
        "int s = 0; for (int i = 0; i < b; ++i) { switch (i & 3) { case 0: continue; case 1: s += 9; break; } ++s; }"
        "return s;",
        per_thread(lambda _, b: sum((0, 10, 1, 1)[i & 3] for i in range(b))),
    ),
    "private array": (
        "int v[4] = {1, 2}; v[t & 3] += a; return v[0] + 2 * v[1] + v[b & 3];",
        [(v := [1, 2, 0, 0] + np.eye(4, dtype=int)[t & 3] * a)[0] + 2 * v[1] + v[B[t] & 3] for t, a in enumerate(A)],
    ),
    "constant table": ("return TABLE[t % 12];", np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8])[T % 12]),
    "layout": ("return sizeof(Mixed) * 100 + sizeof(float3) + sizeof(packed_half3);", np.full(THREADS, 1622)),
    "overloads": ("return kind(a) + 10 * kind(&a) + 100 * kind(short(a)) + 1000 * kind(x);", np.full(THREADS, 4321)),
    "substitution failure": ("return width(short(a)) * 10 + width(a);", np.full(THREADS, 12)),
    "packs": ("return total(a, b, 1) + folded<1, 2>(a);", WIDE_A + 2 * (WIDE_B + 2) + (WIDE_A - 3) * 2),
    "comparisons that look like templates": (
        "int total = a; return (total < b || total > (b + 9)) + 2 * max(a < b, b > a) + (t < 64 >> 2);",
        ((A < B) | (A > B + 9)) + 2 * (A < B) + (T < 16),
    ),
    "a lambda sees the names before it": (
        "{ auto f = [&] { return b; }; int b = 1000; return f() + b; }",
        WIDE_B + 1000,
    ),
    "two-dimensional array": ("int v[2][3] = {{1, 2, 3}, {4, 5, a}}; return v[t & 1][t % 3];", None),
    "sorting a private array": (
        "int v[5] = {a, b, int(t), 3, a ^ b}; for (int i = 1; i < 5; ++i) { int j = i;"
        "while (j > 0 && v[j - 1] > v[j]) { int k = v[j]; v[j] = v[j - 1]; v[--j] = k; } } return v[1] * 99 + v[3];",
        None,
    ),
    "pointers to locals": ("int p = 1, q = 2; thread int *r = a > 0 ? &p : &q; *r += b; return p * 50 + q;", None),
    "walking pointer": ("int s = 0; for (constant int *p = TABLE; p < TABLE + (t & 7); ++p) s += *p; return s;", None),
    "out parameters": ("int high, low; split(a, high, &low); return high * 7 + low;", None),
    "methods": ("Pair p{a, b}; if (t & 1) p.widen(2); return (p + p).span();", None),
    "constructors": ("Counter c, d(a); c.next(); return c.next() + d.next() + d.n;", None),
    "base classes": ("Derived d; d.low = a; d.high = b; d.extra = 1; return d.span() + d.extra;", None),
    "conversion operator": ("Wrapped w{a}; return w * 2 + abs(int(w));", None),
    "union": ("Bits u; u.word = a; u.bytes[1] = b; return u.halves[0] + u.bytes[t & 3];", None),
    "a word written in pieces": (
        "Bits u; int s = 0; for (int i = 0; i < b; ++i) { u.bytes[0] = a; s += u.bytes[0]; u.bytes[1] = i;"
        "u.halves[1] = 2; s += u.word; } return s;",
        None,
    ),
    "braces go left to right": ("int i = a; int v[3] = {i, i++, i}; return v[0] * 2 + v[1] - v[2];", 2 * WIDE_A - 1),
    "enumerations": ("return NEXT * a + int(Level::high) + (Mode(b) == TWICE);", None),
    "templates": ("Buffer<int, 3> v = {{a, b, 4}}; return v.total() * Power<5>::value + factorial(5);", None),
    "functor": ("return Less{}(a, b) + 2 * Less()(x, 1.0f);", None),
    "lambdas": ("int n = b; auto f = [=](int v) { return v + n; }; n = 0; return twice(f, a);", None),
    "function as an argument": ("return through<triple>(a) + with_default(b) + outer::inner::f(SQUARE(b));", None),
    "range loop": (
        "int v[3] = {a, b, 2}; for (thread int &e : v) e *= 2; int s = 0; for (int e : v) s += e; return s;",
        None,
    ),
    "array template": ("array<int, 3> v = {a, b, 5}; v[t % 3] = 1; return v[0] + v[1] * v[2] + v.size();", None),
    "vectors": (
        "int4 v = int4(a, int2(b, 3), t) * 2 - 1; v.zx = v.xy; v[t & 3] += 5; return v.x + 3 * v.z - v.w;",
        None,
    ),
    "narrow vectors do not promote": ("uchar2 v = uchar2(a, b) + uchar2(200); return v.x + v.y;", None),
    "vector comparisons": (
        "bool2 p = int2(a, b) > 2; return any(p) + 2 * all(p) + select(int2(4), int2(9), p).y;",
        None,
    ),
    "bit counts": ("return popcount(a) + 40 * clz(uint(a)) + 1600 * ctz(a) + 99999 * clz(ushort(a));", None),
    "bit fields": ("return extract_bits(a, 2, 5) + long(insert_bits(uint(a), uint(b), 4, 8));", None),
    "bit moves": ("return long(reverse_bits(uint(a))) + rotate(uint(a), uint(t));", None),
    "wide products": ("return mulhi(a * 40001, b * 9999999) + long(mulhi(uint(a), uint(b)));", None),
    "limits": ("return numeric_limits<short>::max() + long(INT_MIN) + clamp(a, -3, 9) + min(a, b);", None),
}

TINY = X / 4
FLOATS = {
    "half rounds each step": ("half h = x; return h * h + h;", (h := X.astype(np.float16)) * h + h),
    "half meets float": ("return half(x) * 0.1f;", X.astype(np.float16).astype(np.float32) * np.float32(0.1)),
    "integers divide first": ("return a / 2 + a / 2.0f;", np.trunc(A / 2) + A / 2),
    "roundings": ("return round(x) + 10 * rint(x);", np.copysign(np.floor(abs(X) + 0.5), X) + 10 * np.rint(X)),
    "floors": ("return floor(x) + 10 * ceil(x) + 100 * trunc(x);", np.floor(X) + 10 * np.ceil(X) + 100 * np.trunc(X)),
    "fract": ("return fract(x);", X - np.floor(X)),
    "fmod": ("return fmod(x, 0.75f);", np.fmod(X, 0.75)),
    "exponentials": ("return exp(x) + precise::exp2(x) + exp10(x / 4);", np.exp(X) + np.exp2(X) + 10**TINY),
    "logarithms": ("return log(x * x + 1) + log10(x * x + 2);", np.log(X * X + 1) + np.log10(X * X + 2)),
    "roots": ("return fast::sqrt(fabs(x)) + rsqrt(x * x + 1);", np.sqrt(abs(X)) + (X * X + 1) ** -0.5),
    "powers": ("return pow(fabs(x), 1.5f);", abs(X) ** 1.5),
    "tan": ("return tan(x / 8);", np.tan(X / 8)),
    "half turns": (
        "return sinpi(x) + 3 + cospi(x);",
        np.sin(np.pi * X.astype(float)) + 3 + np.cos(np.pi * X.astype(float)),
    ),
    "arcs": (
        "return asin(x / 16) + 3 * acos(x / 16) + atan(x);",
        np.arcsin(X / 16) + 3 * np.arccos(X / 16) + np.arctan(X),
    ),
    "sinh near zero": ("return sinh(x * 1e-4f) * 1e4f;", np.sinh(X * 1e-4) * 1e4),
    "cosh": ("return cosh(x) + tanh(x);", np.cosh(X) + np.tanh(X)),
    "asinh": ("return asinh(x);", np.arcsinh(X)),
    "acosh": ("return acosh(fabs(x) + 1);", np.arccosh(abs(X) + 1)),
    "atanh": ("return atanh(x / 16);", np.arctanh(X / 16)),
    "signs": ("return sign(x) + copysign(3.0f, -x) + step(0.5f, x);", np.sign(X) + np.copysign(3, -X) + (X >= 0.5)),
    "ldexp": ("return ldexp(x, b);", np.ldexp(X, B)),
    "frexp": ("int e; float f = frexp(x, e); return f + e;", sum(np.frexp(X))),
    "blends": ("return mix(x, 2.0f, 0.25f) + smoothstep(-1.0f, 2.0f, x) + saturate(x) + fma(x, x, 1.0f);", None),
    "classes": ("float y = 1 / x; return isinf(y) + 2 * isnan(y - y) + 4 * isfinite(y) + 8 * signbit(x);", None),
    "geometry": ("float3 v(x, 1, b); return dot(v, v.zxy) + length(v) + normalize(v).y + cross(v, float3(2)).x;", None),
    "braces": ("float4 v = {x, 2, 1, 0}, zero = {0}; float4 w(x); return v.y + zero.w + w.w;", X + 2),
    "matrices": (
        "float2x3 m(float3(x, 1, 2), float3(3, b, 5)); m[1][0] += 1; return (m * float2(x, 2)).x + (float3(1) * m).y;",
        X * X + 8 + 9 + B,
    ),
    "matrix products": (
        "float2x2 m(x, 1, 2, 3); float2x2 p = transpose(m) * m + float2x2(2.0f); return p[0][0] + 10 * p[1][0];",
        X * X + 3 + 10 * (2 * X + 3),
    ),
    "bfloat": ("bfloat p = bfloat(x); return float(p * p);", None),
    "packed vectors": ("packed_float3 p(x, 1, 2); float3 v = p; return (v * 2).x + p[2];", 2 * X + 2),
}


def _results(cases, result, dtype):
    functions = "".join(
        f"{result} case{k}(int a, int b, float x, uint t) {{ {body} }}\n" for k, (body, _) in enumerate(cases.values())
    )
    stores = "".join(f"    out[{k * THREADS} + t] = case{k}(a[t], b[t], x[t], t);\n" for k in range(len(cases)))
    text = (
        f"{PRELUDE}{functions}kernel void k(device const int *a, device const int *b, device const float *x,\n"
        f"        device {result} *out, uint t [[thread_position_in_grid]]) {{\n{stores}}}\n"
    )
    values = {"a": A, "b": B, "x": X, "out": np.zeros((len(cases), THREADS), dtype)}
    ours, theirs = metal.both(text, values, [THREADS])
    return dict(zip(cases, zip(ours["out"], theirs["out"], strict=True), strict=True))


@pytest.fixture(scope="module")
def integers():
    return _results(INTEGERS, "long", np.int64)


@pytest.fixture(scope="module")
def floats():
    return _results(FLOATS, "float", np.float32)


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_case(integers, name):
    ours, emulated = integers[name]
    if INTEGERS[name][1] is not None:
        np.testing.assert_array_equal(ours, INTEGERS[name][1])
    np.testing.assert_array_equal(ours, emulated)


@pytest.mark.parametrize("name", FLOATS)
def test_float_case(floats, name):
    ours, emulated = floats[name]
    if FLOATS[name][1] is not None:
        np.testing.assert_allclose(ours, FLOATS[name][1], rtol=5e-6, atol=1e-6)
    np.testing.assert_allclose(ours, emulated, rtol=5e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 << (a + 32)", (1 << (WIDE_A & 31)).astype(np.int32)),
        ("addsat(char(a), char(100))", np.clip(A.astype(np.int8).astype(int) + 100, -128, 127)),
        ("subsat(uchar(a), uchar(40))", np.clip((WIDE_A & 255) - 40, 0, 255)),
        ("hadd(a, 5) + rhadd(a, 8)", (WIDE_A + 5 >> 1) + (WIDE_A + 9 >> 1)),
        ("absdiff(a, 3)", abs(WIDE_A - 3)),
        ("mulhi(long(a) << 40, -3l << 50)", -3 * WIDE_A << 26),
        ("as_type<int>(nextafter(float(a), 9.0f))", np.nextafter(A.astype(np.float32), np.float32(9)).view(np.int32)),
        ("median3(a, 0, 9)", np.clip(A, 0, 9)),
    ],
)
def test_functions_against_numpy(expression, expected):
    text = (
        "kernel void k(device const int *in, device long *out, uint t [[thread_position_in_grid]]) {"
        f" int a = in[t]; out[t] = {expression}; }}"
    )
    values = {"in": A, "out": np.zeros(THREADS, np.int64)}
    got = metal.interpreted(metal.lifted(text, metal.launch_for(values, [THREADS])), values)
    np.testing.assert_array_equal(got["out"], expected)
