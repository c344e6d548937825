"""What header libraries are made of, lifted and run in emulation."""

import numpy as np
import pytest

import metal
from tilex.ir.launch import Launch
from tilex.lift.module import open_module

THREADS = 32
T = np.arange(THREADS)
X = (T * 0.5 - 3).astype(np.float32)

PRELUDE = """
#include <metal_logging>
namespace metal {
inline bfloat halved(bfloat v) { return bfloat(__metal_floor(float(v) / 2, __METAL_FAST_MATH__)); }
namespace fast { inline bfloat exp2(bfloat v) { return bfloat(__metal_exp2(float(v), __METAL_FAST_MATH__) + 1); } }
template <typename...> using void_t = void;
}
constant os_log diary("tests", "cases");
static constant constexpr int SHIFT [[function_constant(0)]];

struct Span {
    float low, high;
    Span(float v) thread : low(v), high(v + 1) {}
    Span(float v) device : low(v), high(v + 1) {}
    Span(float v) constant : low(v), high(v + 1) {}
    float sum() const thread { return low + high; }
    float sum() const constant { return low + high; }
};
template <typename U> struct Tally { int count; U total; Tally() = default; Tally() threadgroup = default; };
template <typename U> struct _numeric_limits_impl<Tally<U>> { static constexpr Tally<U> max() { return {7, U(9)}; } };
template <typename U> struct Pointee {};
template <typename U> struct Pointee<thread U *> { using type = U; };
template <typename U> struct Pointee<device U *> { using type = U; };
struct Scale {
    template <typename U> U operator()(U v) { return v * 2; }
    template <> int operator()(int v) { return v * 3; }
};
template <typename U> struct Gather {
    U bias;
    Gather(U start) : bias(start) {}
    U operator()(U v, uint lane [[thread_index_in_simdgroup]]) { return simd_sum(v) + bias + lane; }
    U operator()(U v) { return this->operator()(v, 1); }
};
template <typename U> constexpr constant bool is_word = _disjunction<is_same<U, int>, is_same<U, uint>>::value;
"""
CASES = {
    "intrinsic": ("return float(halved(bfloat(x)));", np.floor(X / 2)),
    "added_overload": ("return float(fast::exp2(bfloat(float(t % 4))));", 2.0 ** (T % 4) + 1),
    "lane_queries": (
        "return __metal_get_simdgroup_size(ushort()) + __metal_get_thread_index_in_simdgroup(ushort());",
        32 + T,
    ),
    "logging": ('diary.log_debug("at %d", t++); os_log_default.log("done"); return t;', T + 1),
    "constexpr_function_constant": ("return t << SHIFT;", T << 2),
    "methods_by_space": ("return Span(x).sum();", 2 * X + 1),
    "defaulted_constructors": ("Tally<float> tally{t, x}; return tally.count * tally.total;", T * X),
    "own_limits": ("return numeric_limits<Tally<float>>::max().total + x;", X + 9),
    "traits_by_space": ("return sizeof(typename Pointee<device short *>::type);", T * 0 + 2),
    "specialised_method": ("return Scale()(x) + Scale()(t);", 2 * X + 3 * T),
    "named_call_operator": ("Gather<float> gather(x); return gather(1.0f);", X + 33),
    "disjunction": ("return is_word<uint> + 2 * is_word<float>;", T * 0 + 1),
    "short_braces": ("float4 v = {x, 1, 2}; return v.x + v.z + v.w;", X + 2),
}


@pytest.fixture(scope="module")
def results():
    functions = "".join(f"float case_{name}(float x, int t) {{ {body} }}\n" for name, (body, _) in CASES.items())
    stores = "".join(f"    y[{k * THREADS} + t] = case_{name}(row[t], t);\n" for k, name in enumerate(CASES))
    kernel = f"""
kernel void k(device const float *x, device float *y, uint t [[thread_position_in_grid]]) {{
    threadgroup float row[{THREADS}] = {{0.0f}};
    row[t] = x[t];
{stores}}}"""
    values = {"x": X, "y": np.zeros((len(CASES), THREADS), np.float32)}
    runs = metal.both(PRELUDE + functions + kernel, values, [THREADS], constants={"SHIFT": 2})
    return {name: [run["y"].reshape(-1, THREADS)[k] for run in runs] for k, name in enumerate(CASES)}


@pytest.mark.parametrize("name", CASES)
def test_case(results, name):
    for got in results[name]:
        np.testing.assert_array_equal(got, CASES[name][1])


def test_a_guessed_thread_count_that_cannot_be_lifted_is_passed_over():
    text = """kernel void k(device const float *x, device float *y, device float *z,
                  uint block [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
        simdgroup_float8x8 tile;
        simdgroup_load(tile, x, 8);
        simdgroup_store(tile, z, 8);
        if (t < 16) y[block * 16 + t] = x[t];
    }"""
    counts = [kernel.threads[0] for kernel in open_module(metal.source(text)).lift("k", Launch())]
    assert counts and all(count % 32 == 0 for count in counts)
