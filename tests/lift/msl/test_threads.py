"""Threads that work together: SIMD functions, atomics, matrices and shared memory."""

import numpy as np
import pytest

import metal
from tilex.ir import walk
from tilex.ir.ops import Atomic, Dot, For

POSITIONS = (
    "uint t [[thread_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]],"
    " uint group [[simdgroup_index_in_threadgroup]], uint i [[thread_position_in_grid]]"
)
_random = np.random.default_rng(3)


def integers(shape, dtype=np.int32, low=-9, high=10):
    return _random.integers(low, high, shape).astype(dtype)


def agreed(text, values, threads, grid=(1,), **more):
    ours, emulated = metal.both(text, values, threads, grid, **more)
    for name, array in emulated.items():
        np.testing.assert_array_equal(ours[name], array, err_msg=name)
    return ours


def in_groups(function, values, width=32):
    return np.concatenate([function(values[start : start + width]) for start in range(0, len(values), width)])


@pytest.mark.parametrize("threads", [32, 80])
def test_simd_functions(threads):
    v, odd = integers(threads), np.arange(threads) % 2 == 1

    def spread(function, values=v, width=32):
        return in_groups(lambda lanes: np.full(len(lanes), function(lanes)), values, width)

    cases = {
        "r = simd_sum(v);": spread(np.sum),
        "r = simd_max(v) * 20 + simd_min(v);": spread(np.max) * 20 + spread(np.min),
        "r = simd_xor(v);": spread(np.bitwise_xor.reduce),
        "r = simd_sum(int2(v, 1)).y;": spread(len),
        "if (t & 1) r = simd_sum(v);": spread(np.sum, v * odd) * odd,
        "r = simd_prefix_inclusive_sum(v);": in_groups(np.cumsum, v),
        "r = simd_prefix_exclusive_sum(v);": in_groups(np.cumsum, v) - v,
        "if (t & 1) r = simd_prefix_exclusive_sum(v);": (in_groups(np.cumsum, v * odd) - v) * odd,
        "r = simd_broadcast(v, 5);": spread(lambda lanes: lanes[5]),
        "if (lane > 2) r = simd_broadcast_first(v) + 100 * simd_is_first();": None,
        "r = simd_shuffle_xor(v, 9);": v[np.arange(threads) ^ 9],
        "r = simd_shuffle_up(v, 3);": in_groups(lambda lanes: np.r_[lanes[:3], lanes[:-3]], v),
        "r = simd_shuffle(v, v & 15);": in_groups(lambda lanes: lanes[lanes & 15], v),
        "r = simd_any(v == 9) + 2 * simd_all(v > -9);": spread(np.any, v == 9) + 2 * spread(np.all, v > -9),
        "r = popcount(uint(ulong(simd_ballot(v > 0))));": spread(np.sum, v > 0),
        "r = quad_sum(v);": spread(np.sum, v, 4),
        "for (int k = 0; k < v; ++k) r += simd_sum(1);": None,
    }
    if threads == 32:
        cases["r = simd_shuffle_down(v, 3);"] = np.r_[v[3:], v[-3:]]
        cases["r = simd_shuffle_rotate_down(v, 3);"] = np.roll(v, -3)
        cases["r = simd_shuffle_and_fill_up(v, -v, 2);"] = np.r_[-v[-2:], v[:-2]]
    body = "".join(f"{{ int r = 0; {case} out[{k * threads} + t] = r; }}\n" for k, case in enumerate(cases))
    text = f"kernel void k(device const int *in, device int *out, {POSITIONS}) {{ int v = in[t];\n{body}}}"
    got = agreed(text, {"in": v, "out": np.zeros((len(cases), threads), np.int32)}, [threads])
    for row, (case, expected) in zip(got["out"], cases.items(), strict=True):
        assert expected is None or np.array_equal(row, expected), case


def test_atomics_on_global_and_threadgroup_memory():
    text = f"""
    kernel void k(device const int *in, device atomic_uint *bins, device atomic_int *peak, device atomic<float> *sum,
                  {POSITIONS}) {{
        threadgroup atomic_uint local[8];
        if (t < 8) atomic_store_explicit(&local[t], 0, memory_order_relaxed);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        atomic_fetch_add_explicit(&local[in[i] & 7], 1, memory_order_relaxed);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        if (t < 8)
            atomic_fetch_add_explicit(bins + t, atomic_load_explicit(&local[t], memory_order_relaxed),
                                      memory_order_relaxed);
        atomic_fetch_max_explicit(peak, in[i], memory_order_relaxed);
        atomic_fetch_sub_explicit(sum, float(in[i]), memory_order_relaxed);
    }}"""
    v = integers(192)
    zeros = {"bins": np.zeros(8, np.uint32), "peak": np.zeros(1, np.int32), "sum": np.zeros(1, np.float32)}
    got = agreed(text, {"in": v, **zeros}, [64], [3])
    assert np.array_equal(got["bins"], np.bincount(v & 7)) and got["peak"] == v.max() and got["sum"] == -v.sum()


def test_swap_loops_become_single_atomics():
    text = f"""
    #define LOAD(p) atomic_load_explicit(p, memory_order_relaxed)
    #define SWAP(p, old, new) \\
        atomic_compare_exchange_weak_explicit(p, old, new, memory_order_relaxed, memory_order_relaxed)
    kernel void k(device const float *in, device atomic_uint *out, {POSITIONS}) {{
        float v = in[i];
        uint old = LOAD(out), fresh;
        do {{ fresh = as_type<uint>(as_type<float>(old) + v); }} while (!SWAP(out, &old, fresh));
        old = LOAD(out + 1);
        while (v > as_type<float>(old)) {{ if (SWAP(out + 1, &old, as_type<uint>(v))) break; }}
        if (t % 2) {{
            old = LOAD(out + 2);
            while (as_type<float>(old) > v && !SWAP(out + 2, &old, as_type<uint>(v))) {{}}
        }}
        while (true) {{
            uint seen = LOAD(out + 3);
            float f = as_type<float>(seen);
            if (SWAP(out + 3, &seen, as_type<uint>(f < v ? f : v))) return;
        }}
    }}"""
    values = {"in": integers(128, np.float32, -99, 99), "out": np.zeros(4, np.float32)}
    v = values["in"]
    assert agreed(text, values, [64], [2])["out"].tolist() == [v.sum(), v.max(), v[1::2].min(), v.min()]
    kernel = metal.lifted(text, metal.launch_for(values, [64]))
    assert [op.op for op in walk.memory_ops(kernel.body) if isinstance(op, Atomic)] == ["add", "max", "min", "min"]


MATRIX_PRODUCT = f"""
kernel void k(device const half *a, device const half *b, device float *c, device float *d, constant int &n,
              {POSITIONS}) {{
    simdgroup_float8x8 sum = make_filled_simdgroup_matrix<float, 8>(1.0f);
    for (int at = 0; at < n; at += 8) {{
        simdgroup_half8x8 left, right;
        simdgroup_load(left, a, n, ulong2(at, 8 * group));
        simdgroup_load(right, b + at, n, 0, true);
        simdgroup_multiply_accumulate(sum, left, right, sum);
    }}
    simdgroup_store(sum, c + 64 * group);
    if (group == 1) {{
        sum.thread_elements()[0] *= 2;
        simdgroup_multiply(sum, sum, simdgroup_float8x8(3.0f));
    }}
    simdgroup_store(sum, d + 8 * group, 16, 0, true);
}}"""


def test_simd_group_matrices():
    a, b = integers((16, 24), np.float16), integers((8, 24), np.float16)
    values = {"a": a, "b": b, "c": np.zeros((16, 8), np.float32), "d": np.zeros((8, 16), np.float32), "n": 24}
    got, product = agreed(MATRIX_PRODUCT, values, [64]), a.astype(np.float32) @ b.T + 1
    np.testing.assert_array_equal(got["c"], product)
    np.testing.assert_array_equal(got["d"].T, np.r_[product[:8], product[8:] * [6, 3, 6, 3, 6, 3, 6, 3]])


def test_a_matrix_is_carried_as_one_tile():
    kernel = metal.lifted(MATRIX_PRODUCT, metal.launch_for({}, [64]))
    (loop,) = [stmt for stmt in kernel.body if isinstance(stmt, For)]
    (carried,) = loop.carried
    assert carried.var.shape == (2, 8, 8)
    assert [item.shape for item in walk.postorder([carried.next]) if isinstance(item, Dot)] == [(2, 8, 8)]


def test_mixed_data_and_reinterpreted_pointers():
    text = f"""
    struct Block {{ half scale; char q[6]; }};
    kernel void k(device const Block *blocks, device const uint *words, device float *out, threadgroup char *shared,
                  {POSITIONS}) {{
        threadgroup float staged[32];
        threadgroup half *halves = (threadgroup half *)staged;
        halves[t] = blocks[t].scale;
        ((threadgroup int *)shared)[t] = blocks[t].q[t % 6];
        threadgroup_barrier(mem_flags::mem_threadgroup);
        device const uchar *bytes = (device const uchar *)((ulong)words + 4);
        int aligned = (ulong)(words + t) % 16 == 0;
        out[t] = float(halves[31 - t]) + ((threadgroup int *)shared)[t ^ 1] * 16 + bytes[t] * 1024 + aligned * 0.5f;
    }}"""
    blocks = np.zeros(32, [("scale", np.float16), ("q", np.int8, 6)])
    blocks["scale"], blocks["q"] = integers(32), integers((32, 6))
    words, t = integers(40, np.uint32, 0, 1 << 31), np.arange(32)
    values = {"blocks": blocks.view(np.uint8), "words": words, "out": np.zeros(32, np.float32)}
    got = agreed(text, values, [32], buffers={"shared": "u8[128]"})
    bytes_ = words.view(np.uint8)[4:36].astype(int)
    expected = blocks["scale"][::-1] + blocks["q"][t, t % 6][t ^ 1] * 16.0 + bytes_ * 1024 + (t % 4 == 0) / 2
    np.testing.assert_array_equal(got["out"], expected)


def test_positions_on_three_axes():
    text = """
    kernel void k(device int *out, uint3 at [[thread_position_in_grid]], uint3 size [[threads_per_grid]],
                  ushort3 local [[thread_position_in_threadgroup]], uint3 group [[threadgroup_position_in_grid]],
                  uint t [[thread_index_in_threadgroup]], uint groups [[simdgroups_per_threadgroup]]) {
        out[(at.z * size.y + at.y) * size.x + at.x] = t + 100 * local.y + 1000 * group.z + 10000 * groups;
    }"""
    got = agreed(text, {"out": np.zeros((4, 3, 16), np.int32)}, [8, 3, 2], [2, 1, 2])
    z, y, x = np.indices((4, 3, 16))
    np.testing.assert_array_equal(got["out"], (z % 2 * 3 + y) * 8 + x % 8 + 100 * y + 1000 * (z // 2) + 20000)
