// The scalar, vector and matrix types of the Metal Shading Language, for a C++ compiler.
#pragma once
#include "fibers.h"

typedef _Float16 half;
typedef unsigned char uchar, uint8_t;
typedef unsigned short ushort, uint16_t;
typedef unsigned int uint, uint32_t;
typedef unsigned long ulong, uint64_t, size_t, uintptr_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, ptrdiff_t, intptr_t;

// As in Metal, it widens to float implicitly, and narrows from float only when asked to.
struct bfloat {
    static constexpr bool is_narrow_float = true;
    ushort bits;
    bfloat() = default;
    template <tilex::Builtin T> constexpr explicit(tilex::Real<T>) bfloat(T value) : bits(tilex::to_bf16(float(value))) {}
    template <tilex::Builtin T> constexpr bfloat& operator=(T value) { return *this = bfloat(value); }
    template <tilex::Builtin T> constexpr explicit(!__is_same(T, float)) operator T() const { return T(tilex::from_bf16(bits)); }
    constexpr bfloat operator-() const { return bfloat(-tilex::from_bf16(bits)); }
    constexpr bfloat operator+() const { return *this; }
};

namespace tilex {
template <class T> concept Scalar = Builtin<T> || __is_same(T, bfloat);
template <class A, class B> concept WithBfloat = Scalar<A> && Scalar<B> && OneOf<bfloat, A, B>;
template <class A, class B> using BfloatResult = typename Choose<Real<A> || Real<B>, float, bfloat>::type;
template <class Result, class T> constexpr float widened(T value) { return float(Result(value)); }
}  // namespace tilex

#define TILEX_BFLOAT(op, Result)                                                                     \
    template <class A, class B> requires tilex::WithBfloat<A, B>                                     \
    constexpr auto operator op(A a, B b) {                                                           \
        using Common = tilex::BfloatResult<A, B>;                                                    \
        return Result(tilex::widened<Common>(a) op tilex::widened<Common>(b));                       \
    }
#define TILEX_BFLOAT_ARITHMETIC(op)                                                                  \
    TILEX_BFLOAT(op, Common)                                                                         \
    template <class A, class B> requires tilex::WithBfloat<A, B>                                     \
    constexpr A& operator op##=(A& a, B b) { return a = A(a op b); }
TILEX_BFLOAT_ARITHMETIC(+) TILEX_BFLOAT_ARITHMETIC(-) TILEX_BFLOAT_ARITHMETIC(*) TILEX_BFLOAT_ARITHMETIC(/)
TILEX_BFLOAT(==, bool) TILEX_BFLOAT(!=, bool) TILEX_BFLOAT(<, bool) TILEX_BFLOAT(<=, bool)
TILEX_BFLOAT(>, bool) TILEX_BFLOAT(>=, bool)

namespace metal {
template <class T, int N, bool Packed = false> struct vec;
}

namespace tilex {

template <class T> constexpr int width = Scalar<T> ? 1 : 0;
template <class T, int N, bool Packed> constexpr int width<metal::vec<T, N, Packed>> = N;
template <class T> concept Vector = width<T> > 1;
template <class... A> concept SomeVector = (Vector<A> || ...) && ((width<A> > 0) && ...);

template <class T, int N> struct Components;
template <class T> struct Components<T, 2> { T x, y; };
template <class T> struct Components<T, 3> { T x, y, z; };
template <class T> struct Components<T, 4> { T x, y, z, w; };

// A swizzle that is being assigned to.
template <class V, int... K>
struct Picked {
    using Value = metal::vec<typename V::Element, sizeof...(K)>;
    V& whole;
    Value operator=(Value value) const {
        int next = 0;
        ((whole[K] = value[next++]), ...);
        return value;
    }
#define TILEX_PICKED(op) Value operator op##=(Value value) const { return *this = Value(whole[K]...) op value; }
    TILEX_PICKED(+) TILEX_PICKED(-) TILEX_PICKED(*) TILEX_PICKED(/) TILEX_PICKED(%)
    TILEX_PICKED(&) TILEX_PICKED(|) TILEX_PICKED(^) TILEX_PICKED(<<) TILEX_PICKED(>>)
};

template <class T>
constexpr auto component(const T& value, int k) {
    if constexpr (Vector<T>) return value[k];
    else return value;
}

template <class First, class... Rest> struct FirstVector : FirstVector<Rest...> {};
template <Vector First, class... Rest> struct FirstVector<First, Rest...> { using type = First; };

// Applies a function to each component. A scalar operand first takes the vector's element type.
template <class Function, class... A>
constexpr auto map(Function function, const A&... operands) {
    using V = typename FirstVector<A...>::type;
    static_assert(((width<A> == 1 || width<A> == width<V>) && ...), "the vectors differ in length");
    auto at = []<class T>(const T& operand, int k) {
        if constexpr (Vector<T>) return operand[k];
        else return typename V::Element(operand);
    };
    metal::vec<decltype(function(at(operands, 0)...)), width<V>> result{};
    for (int k = 0; k < width<V>; k++) result[k] = function(at(operands, k)...);
    return result;
}

}  // namespace tilex

namespace metal {

template <class T, int N, bool Packed>
struct alignas(Packed ? sizeof(T) : sizeof(T) * (N == 3 ? 4 : N)) vec : tilex::Components<T, N> {
    using Element = T;
    static constexpr int component_count = N;

    vec() = default;
    template <tilex::Scalar S>
    constexpr vec(S value) : tilex::Components<T, N>{} {
        for (int k = 0; k < N; k++) (*this)[k] = T(value);
    }
    template <class U, bool Other>
    constexpr explicit(!__is_same(T, U)) vec(const vec<U, N, Other>& other) : tilex::Components<T, N>{} {
        for (int k = 0; k < N; k++) (*this)[k] = T(other[k]);
    }
    template <class... A> requires(sizeof...(A) > 1 && (tilex::width<A> + ...) == N)
    constexpr vec(const A&... parts) : tilex::Components<T, N>{} {
        int next = 0;
        auto append = [&]<class Part>(const Part& part) {
            for (int k = 0; k < tilex::width<Part>; k++) (*this)[next++] = T(tilex::component(part, k));
        };
        (append(parts), ...);
    }
    // Braces may leave out the last components, which are then zero.
    template <tilex::Scalar... A> requires(sizeof...(A) > 1 && sizeof...(A) < N)
    constexpr vec(A... first) : tilex::Components<T, N>{T(first)...} {}

    constexpr T& operator[](int k) {
        if (!__builtin_is_constant_evaluated()) return ((T*)this)[k];
        if constexpr (N > 3) if (k == 3) return this->w;
        if constexpr (N > 2) if (k == 2) return this->z;
        return k ? this->y : this->x;
    }
    constexpr const T& operator[](int k) const { return const_cast<vec&>(*this)[k]; }
    template <int... K> constexpr const vec<T, sizeof...(K)> swizzle() const { return {(*this)[K]...}; }
    template <int... K> tilex::Picked<vec, K...> pick() { return {*this}; }
};

template <class T, int N> using packed_vec = vec<T, N, true>;

#define TILEX_VECTOR(op, ...)                                                                        \
    template <class A, class B> requires tilex::SomeVector<A, B>                                     \
    constexpr auto operator op(const A& a, const B& b) {                                             \
        return tilex::map([]<class T, class U>(T x, U y) { __VA_ARGS__; }, a, b);                    \
    }
#define TILEX_VECTOR_ARITHMETIC(op, ...)                                                             \
    TILEX_VECTOR(op, __VA_ARGS__)                                                                    \
    template <tilex::Vector A, class B> requires tilex::SomeVector<A, B>                             \
    constexpr A& operator op##=(A& a, const B& b) { return a = a op b; }
#define TILEX_ALIKE static_assert(sizeof(T) == sizeof(U) && tilex::Integer<T> == tilex::Integer<U>, "the vectors differ in type")
#define TILEX_PLAIN(op) TILEX_VECTOR_ARITHMETIC(op, TILEX_ALIKE; return T(x op y))
#define TILEX_DIVIDING(op) TILEX_VECTOR_ARITHMETIC(op, TILEX_ALIKE; return T(tilex::Dividend<T>{x} op y))
#define TILEX_SHIFTING(op) TILEX_VECTOR_ARITHMETIC(op, return T(x op (y & (sizeof(T) * 8 - 1))))
#define TILEX_TESTING(op) TILEX_VECTOR(op, return bool(x op y))
TILEX_PLAIN(+) TILEX_PLAIN(-) TILEX_PLAIN(*) TILEX_PLAIN(&) TILEX_PLAIN(|) TILEX_PLAIN(^)
TILEX_DIVIDING(/) TILEX_DIVIDING(%) TILEX_SHIFTING(<<) TILEX_SHIFTING(>>)
TILEX_TESTING(==) TILEX_TESTING(!=) TILEX_TESTING(<) TILEX_TESTING(<=) TILEX_TESTING(>) TILEX_TESTING(>=)
TILEX_TESTING(&&) TILEX_TESTING(||)

template <tilex::Vector V> constexpr V operator+(const V& v) { return v; }
template <tilex::Vector V> constexpr auto operator-(const V& v) { return tilex::map([]<class T>(T x) { return T(-x); }, v); }
template <tilex::Vector V> constexpr auto operator~(const V& v) { return tilex::map([]<class T>(T x) { return T(~x); }, v); }
template <tilex::Vector V> constexpr auto operator!(const V& v) { return tilex::map([](auto x) { return !x; }, v); }
template <tilex::Vector V> constexpr V& operator++(V& v) { return v += 1; }
template <tilex::Vector V> constexpr V& operator--(V& v) { return v -= 1; }
template <tilex::Vector V> constexpr V operator++(V& v, int) { V old = v; v += 1; return old; }
template <tilex::Vector V> constexpr V operator--(V& v, int) { V old = v; v -= 1; return old; }

template <class T, int Columns, int Rows = Columns>
struct matrix {
    using Element = T;
    using Column = vec<T, Rows>;
    static constexpr int component_count = Columns;
    Column columns[Columns];

    matrix() = default;
    template <tilex::Scalar S>
    constexpr explicit matrix(S diagonal) : columns{} {
        for (int k = 0; k < Columns && k < Rows; k++) columns[k][k] = T(diagonal);
    }
    template <class U>
    constexpr explicit matrix(const matrix<U, Columns, Rows>& other) : columns{} {
        for (int k = 0; k < Columns; k++) columns[k] = Column(other[k]);
    }
    constexpr matrix(Column a, Column b) requires(Columns == 2) : columns{a, b} {}
    constexpr matrix(Column a, Column b, Column c) requires(Columns == 3) : columns{a, b, c} {}
    constexpr matrix(Column a, Column b, Column c, Column d) requires(Columns == 4) : columns{a, b, c, d} {}
    template <tilex::Scalar... S> requires(sizeof...(S) == Columns * Rows)
    constexpr matrix(S... elements) : columns{} {
        int next = 0;
        ((columns[next / Rows][next % Rows] = T(elements), next++), ...);
    }

    constexpr Column& operator[](int k) { return columns[k]; }
    constexpr const Column& operator[](int k) const { return columns[k]; }
#define TILEX_COLUMNS(op, Other, part)                                                               \
    constexpr matrix& operator op##=(const Other& other) {                                           \
        for (int k = 0; k < Columns; k++) columns[k] op##= part;                                     \
        return *this;                                                                                \
    }                                                                                                \
    constexpr matrix operator op(const Other& other) const { return matrix(*this) op##= other; }
    TILEX_COLUMNS(+, matrix, other[k]) TILEX_COLUMNS(-, matrix, other[k])
    TILEX_COLUMNS(*, T, other) TILEX_COLUMNS(/, T, other)
    friend constexpr matrix operator*(T scale, const matrix& m) { return m * scale; }
};

template <class T, int C, int R>
constexpr matrix<T, R, C> transpose(const matrix<T, C, R>& m) {
    matrix<T, R, C> result(0);
    for (int k = 0; k < C * R; k++) result[k % R][k / R] = m[k / R][k % R];
    return result;
}
template <class T, int C, int R>
constexpr vec<T, R> operator*(const matrix<T, C, R>& m, const vec<T, C>& v) {
    vec<T, R> sum = m[0] * v[0];
    for (int k = 1; k < C; k++) sum += m[k] * v[k];
    return sum;
}
template <class T, int C, int R>
constexpr vec<T, C> operator*(const vec<T, R>& v, const matrix<T, C, R>& m) { return transpose(m) * v; }
template <class T, int C, int R, int K>
constexpr matrix<T, C, R> operator*(const matrix<T, K, R>& a, const matrix<T, C, K>& b) {
    matrix<T, C, R> result(0);
    for (int k = 0; k < C; k++) result[k] = a * b[k];
    return result;
}

#define TILEX_MATRICES(T, C) typedef matrix<T, C, 2> T##C##x2; typedef matrix<T, C, 3> T##C##x3; typedef matrix<T, C, 4> T##C##x4;
TILEX_MATRICES(float, 2) TILEX_MATRICES(float, 3) TILEX_MATRICES(float, 4)
TILEX_MATRICES(half, 2) TILEX_MATRICES(half, 3) TILEX_MATRICES(half, 4)

template <class T, size_t N>
struct array {
    T elements[N];
    constexpr T& operator[](size_t k) { return elements[k]; }
    constexpr const T& operator[](size_t k) const { return elements[k]; }
    constexpr size_t size() const { return N; }
    constexpr T* data() { return elements; }
    constexpr const T* data() const { return elements; }
};

}  // namespace metal

#define TILEX_VECTOR_NAME(name, T, N) typedef metal::vec<T, N> name##N; typedef metal::packed_vec<T, N> packed_##name##N;
#define TILEX_VECTOR_NAMES(name, T) TILEX_VECTOR_NAME(name, T, 2) TILEX_VECTOR_NAME(name, T, 3) TILEX_VECTOR_NAME(name, T, 4)
TILEX_VECTOR_NAMES(bool, bool) TILEX_VECTOR_NAMES(char, char) TILEX_VECTOR_NAMES(uchar, uchar)
TILEX_VECTOR_NAMES(short, short) TILEX_VECTOR_NAMES(ushort, ushort) TILEX_VECTOR_NAMES(int, int)
TILEX_VECTOR_NAMES(uint, uint) TILEX_VECTOR_NAMES(long, long) TILEX_VECTOR_NAMES(ulong, ulong)
TILEX_VECTOR_NAMES(half, half) TILEX_VECTOR_NAMES(bfloat, bfloat) TILEX_VECTOR_NAMES(float, float)

template <class To, class From>
constexpr To as_type(From from) { return tilex::bits_as<To>(from); }
