// The high-level routines. Each acts as one vector instruction, with exact results where the chip's are approximate.
#pragma once
#include "instructions.h"

namespace AscendC {

namespace model {
constexpr unsigned floats = 1 << F16 | 1 << F32;
inline double logistic(double x) { return 1 / (1 + __builtin_exp(-x)); }
template <class T> Operand either(const LocalTensor<T>& tensor) { return tensor.operand(); }
template <class T> Operand either(const T& value) { return scalar(value); }
}  // namespace model

#define TILEX_WORK const LocalTensor<uint8_t>& work
#define TILEX_LIST(...) __VA_ARGS__

// One overload: `tail` ends its parameters, and gives `place` and `count`.
#define TILEX_ROUTINE_FORM(Name, types, formula, parameters, a, b, tail, place, count)                             \
    template <class T, bool = false, bool = false>                                                                 \
    void Name(TILEX_IN(T) dst, TILEX_LIST parameters, TILEX_LIST tail) {                                           \
        auto function = [](double x, double y) -> double { return formula; };                                      \
        model::library_map(function, types, dst.operand(), a, b, place, count, {#Name, site});                     \
    }
#define TILEX_ROUTINE(Name, types, formula, parameters, a, b, size)                                                \
    TILEX_ROUTINE_FORM(Name, types, formula, parameters, a, b, (TILEX_WORK, Int n, TILEX_SITE), &work.at, n)       \
    TILEX_ROUTINE_FORM(Name, types, formula, parameters, a, b, (TILEX_WORK, TILEX_SITE), &work.at, size)           \
    TILEX_ROUTINE_FORM(Name, types, formula, parameters, a, b, (Int n, TILEX_SITE), nullptr, n)                    \
    TILEX_ROUTINE_FORM(Name, types, formula, parameters, a, b, (TILEX_SITE), nullptr, size)
#define TILEX_MAP(Name, formula) \
    TILEX_ROUTINE(Name, model::floats, formula, (TILEX_IN(T) src), src.operand(), model::scalar(T()), src.size)
#define TILEX_MAP2(Name, types, formula, A, B, sized) \
    TILEX_ROUTINE(Name, types, formula, (A a, B b), model::either(a), model::either(b), sized.size)

TILEX_MAP(Sin, __builtin_sin(x)) TILEX_MAP(Cos, __builtin_cos(x)) TILEX_MAP(Tan, __builtin_tan(x))
TILEX_MAP(Asin, __builtin_asin(x)) TILEX_MAP(Acos, __builtin_acos(x)) TILEX_MAP(Atan, __builtin_atan(x))
TILEX_MAP(Sinh, __builtin_sinh(x)) TILEX_MAP(Cosh, __builtin_cosh(x)) TILEX_MAP(Tanh, __builtin_tanh(x))
TILEX_MAP(Asinh, __builtin_asinh(x)) TILEX_MAP(Acosh, __builtin_acosh(x)) TILEX_MAP(Atanh, __builtin_atanh(x))
TILEX_MAP(Erf, __builtin_erf(x)) TILEX_MAP(Erfc, __builtin_erfc(x)) TILEX_MAP(Lgamma, __builtin_lgamma(x))
TILEX_MAP(Log, __builtin_log(x)) TILEX_MAP(Log2, __builtin_log2(x)) TILEX_MAP(Log10, __builtin_log10(x))
TILEX_MAP(Floor, __builtin_floor(x)) TILEX_MAP(Ceil, __builtin_ceil(x)) TILEX_MAP(Trunc, __builtin_trunc(x))
TILEX_MAP(Round, __builtin_rint(x)) TILEX_MAP(Frac, x - __builtin_trunc(x)) TILEX_MAP(Sign, (x > 0) - (x < 0))
TILEX_MAP(Sigmoid, model::logistic(x)) TILEX_MAP(Silu, x * model::logistic(x))
TILEX_MAP(Gelu, x * model::logistic(1.5957691216057308 * (x + 0.044715 * x * x * x)))
TILEX_MAP2(Power, model::floats | 1 << model::I32, __builtin_pow(x, y), TILEX_IN(T), TILEX_IN(T), a)
TILEX_MAP2(Power, model::floats | 1 << model::I32, __builtin_pow(x, y), TILEX_IN(T), const T&, a)
TILEX_MAP2(Power, model::floats | 1 << model::I32, __builtin_pow(x, y), const T&, TILEX_IN(T), b)
TILEX_MAP2(Fmod, model::floats, __builtin_fmod(x, y), TILEX_IN(T), TILEX_IN(T), a)
TILEX_MAP2(Xor, 1 << model::I16 | 1 << model::U16, int(x) ^ int(y), TILEX_IN(T), TILEX_IN(T), a)

#define TILEX_MAP_SCALAR(Name, formula, tail, place)                                                                \
    TILEX_ROUTINE_FORM(Name, model::floats, formula, (TILEX_IN(T) src), src.operand(), model::scalar(value), tail, \
                       place, n)
TILEX_MAP_SCALAR(Swish, x * model::logistic(x * y), (Int n, T value, TILEX_SITE), nullptr)
TILEX_MAP_SCALAR(ClampMax, x > y ? y : x, (T value, Int n, TILEX_SITE), nullptr)
TILEX_MAP_SCALAR(ClampMin, x < y ? y : x, (T value, Int n, TILEX_SITE), nullptr)
TILEX_MAP_SCALAR(ClampMax, x > y ? y : x, (TILEX_WORK, T value, Int n, TILEX_SITE), &work.at)
TILEX_MAP_SCALAR(ClampMin, x < y ? y : x, (TILEX_WORK, T value, Int n, TILEX_SITE), &work.at)

#define TILEX_PROGRESSION(Name)                                                                                      \
    template <class T> void Name(TILEX_IN(T) dst, T start, T step, Int count, TILEX_SITE) {                          \
        model::progression(dst.operand(), model::scalar(start), model::scalar(step), model::first(count),            \
                           {#Name, site});                                                                           \
    }
TILEX_PROGRESSION(ArithProgression) TILEX_PROGRESSION(Arange)

struct CumSumConfig { bool isLastAxis = true, isReuseSource = false, outputLastRow = false; };
struct CumSumInfo { uint32_t outter = 0, inner = 0; };
inline constexpr CumSumConfig defaultCumSumConfig{true, false, true};
struct SumParams { uint32_t outter = 1, inner, n; };

namespace Pattern::Reduce {
struct AR { static constexpr bool along_rows = true; };
struct RA { static constexpr bool along_rows = false; };
}  // namespace Pattern::Reduce

#define TILEX_BROADCAST(Name, place, ...)                                                                          \
    template <class T, int32_t rank, int32_t axis, bool = false>                                                   \
    void Name(TILEX_IN(T) dst, TILEX_IN(T) src, const uint32_t* to, const uint32_t* from,                          \
              __VA_ARGS__ __VA_OPT__(, ) TILEX_SITE) {                                                             \
        static_assert(rank <= 2 && axis < rank, "Broadcast takes one or two axes");                                \
        model::library_broadcast(dst.operand(), src.operand(), place, rank == 2 ? to[0] : 1, to[rank - 1],         \
                                 rank == 2 ? from[0] : 1, from[rank - 1], site);                                   \
    }
#define TILEX_REDUCE_AXIS(Name, how, place, ...)                                                                   \
    template <class T, class Axis, bool = false>                                                                   \
    void Name(TILEX_IN(T) dst, TILEX_IN(T) src, __VA_ARGS__ __VA_OPT__(, ) const uint32_t* shape, bool is_padded,  \
              TILEX_SITE) {                                                                                        \
        Int unit = 32 / sizeof(T), pitch = is_padded ? (shape[1] + unit - 1) / unit * unit : shape[1];             \
        model::library_reduce(ReduceType::how, dst.operand(), src.operand(), place, shape[0], shape[1], pitch,     \
                              Axis::along_rows, {#Name, site});                                                    \
    }
#define TILEX_SHAPED_ROUTINES(place, ...)                                                                          \
    TILEX_BROADCAST(Broadcast, place, __VA_ARGS__)                                                                 \
    TILEX_BROADCAST(BroadCast, place, __VA_ARGS__)                                                                 \
    TILEX_REDUCE_AXIS(ReduceSum, SUM, place, __VA_ARGS__)                                                          \
    TILEX_REDUCE_AXIS(ReduceMax, MAX, place, __VA_ARGS__)                                                          \
    TILEX_REDUCE_AXIS(ReduceMin, MIN, place, __VA_ARGS__)                                                          \
    template <class T, const CumSumConfig& config = defaultCumSumConfig>                                           \
    void CumSum(LocalTensor<T>& dst, LocalTensor<T>& last_row, TILEX_IN(T) src,                                    \
                __VA_ARGS__ __VA_OPT__(, ) const CumSumInfo& shape, TILEX_SITE) {                                  \
        model::Operand last = last_row.operand();                                                                  \
        model::library_scan(dst.operand(), config.outputLastRow ? &last : nullptr, src.operand(), place,           \
                            shape.outter, shape.inner, config.isLastAxis, site);                                   \
    }                                                                                                              \
    template <class T, int32_t = -1, bool = false, bool = false>                                                   \
    void Sum(TILEX_IN(T) dst, TILEX_IN(T) src, __VA_ARGS__ __VA_OPT__(, ) const SumParams& p, TILEX_SITE) {        \
        model::library_reduce(ReduceType::SUM, dst.operand(), src.operand(), place, p.outter, p.n, p.inner, true,  \
                              {"Sum", site});                                                                      \
    }
TILEX_SHAPED_ROUTINES(nullptr)
TILEX_SHAPED_ROUTINES(&work.at, TILEX_WORK)

}  // namespace AscendC
