"""Common ways to compute an address, each proved as written and caught when broken."""

import numpy as np
import pytest

from safety.checking import lowered, result_of, run_output, written
from tilex.cli.sources import Options
from tilex.safety.verdict import Verdict

HEAD = "#include <metal_stdlib>\nusing namespace metal;\n"
WINDOW = (
    """kernel void k(device const float *x, device float *y, constant int &n, constant int &m, constant int &taps,
              constant int &step, constant int &gap, constant int &pad, uint gid [[thread_position_in_grid]]) {
    if (gid >= m) return;
    int base = gid * step - pad, first = 0, last = taps;
    if (base < 0) first = (gap - 1 - base) / gap;
    if (base > n - 1) return;
    if (base + (taps - 1) * gap >= n) last = (n - 1 - base) / gap + 1;
    float sum = 0;
    for (int tap = first; tap < last; tap++) sum += x[base + tap * gap];
    y[gid] = sum;
}""",
    """grid = ["cdiv(m, 32)"]
threads = [32]
buffers = { x = "f32[n]", y = "f32[m]" }
requires = ["taps >= 1", "step >= 1", "gap >= 1", "pad >= 0"]""",
)
UNFLATTEN = (
    """kernel void k(device float *y, constant long &a, constant long &b, constant long &c,
              uint3 block [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
    long flat = block.z * b * c * 32 + block.y * c * 32 + block.x * 32;
    int i = flat / (b * c * 32), j = (flat - i * b * c * 32) / (c * 32);
    int l = (flat - i * b * c * 32 - j * c * 32) / 32;
    y[((i * b + j) * c + l) * 32 + t] = i;
}""",
    'grid = ["c", "b", "a"]\nthreads = [32]\nbuffers = { y = "f32[a, b, c, 32]" }',
)
SCATTER = (
    """kernel void k(device const int *rows, device float *y, uint gid [[thread_position_in_grid]]) {
    device float *row = y + long(rows[gid]) * 12;
    for (int i = 0; i < 12; i++) row[i] = gid;
}""",
    """grid = ["n"]
threads = [32]
buffers = { rows = "i32[32 * n]", y = "f32[m + 1, 12]" }
values = { rows = "0..m" }
unique = ["rows"]""",
)
BY_HEAD = (
    """kernel void k(device float *y, constant uint &heads, constant uint &tokens,
              uint block [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
    uint width = heads * 32, start = block / heads * tokens * width + block % heads * 32 + t;
    for (uint i = start; i < start + tokens * width; i += width) y[i] = block;
}""",
    'grid = ["batch * heads"]\nthreads = [32]\nbuffers = { y = "f32[batch, tokens, heads, 32]" }',
)
CHUNKS = (
    """kernel void k(device float *y, constant int &rows, constant int &width, constant int &groups,
              uint block [[threadgroup_position_in_grid]], uint t [[thread_index_in_threadgroup]]) {
    int chunk = width * ((rows + groups - 1) / groups), start = block * chunk, end = min(start + chunk, rows * width);
    for (int i = start + t; i < end; i += 32) y[i] = block;
}""",
    'grid = ["groups"]\nthreads = [32]\nbuffers = { y = "f32[rows, width]" }',
)
FIRST_ROW = (
    """kernel void k(device const float *x, device float *y, constant int &rows, constant int &n, constant int &pitch,
              uint row [[thread_position_in_grid]]) {
    device const float *from = row < rows ? x + row * pitch : x;
    float sum = 0;
    for (int i = 0; 4 * i < n; i++) sum += from[4 * i + 3];
    if (row < rows) y[row] = sum;
}""",
    """grid = ["cdiv(rows, 32)"]
threads = [32]
buffers = { x = "f32[rows, n]", y = "f32[rows]" }
strides = { x = ["pitch", 1] }
requires = ["n % 4 == 0"]""",
)
STAGED = (
    """kernel void k(device const float *x, device float *y, constant int &n, constant int &mode,
              uint t [[thread_index_in_threadgroup]]) {
    threadgroup float tile[32], extra[32];
    float sum = 0;
    for (int turn = 0;; turn++) {
        int start = turn * 32;
        if (start >= n) break;
        if (start + t < n) tile[t] = x[start + t]; else tile[t] = 0;
        if (mode == 1) extra[t] = t;
        threadgroup_barrier(mem_flags::mem_threadgroup);
        sum += tile[31 - t];
        if (mode != 0) sum += extra[31 - t];
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    y[t] = sum;
}""",
    'grid = [1]\nthreads = [32]\nbuffers = { x = "f32[n]", y = "f32[32]" }\nrequires = ["0 <= mode", "mode <= 1"]',
)
SOUND = {"window": WINDOW, "flat": UNFLATTEN, "scatter": SCATTER, "heads": BY_HEAD, "chunks": CHUNKS}
SOUND |= {"first row": FIRST_ROW, "staged": STAGED}


def files(case, old="", new=""):
    text, launch = case
    assert old in text + launch
    table = written("k.toml", f"[k]\n{launch.replace(old, new)}\n")
    return written("k.metal", HEAD + text.replace(old, new)), Options(launch=table)


def faults(result):
    return {finding.kind for finding in result.findings if finding.severity == "error"}


@pytest.mark.parametrize("case", SOUND.values(), ids=SOUND)
def test_it_is_safe(case):
    result = result_of(*files(case))
    assert result.verdict is Verdict.SAFE, result.findings


@pytest.mark.parametrize(
    ("case", "old", "new", "kind"),
    [
        (WINDOW, "(gap - 1 - base) / gap", "-base / gap", "bounds"),
        (WINDOW, ">= n) last", "> n) last", "bounds"),
        (UNFLATTEN, "+ block.x * 32;", "+ block.x * 32 + 32;", "bounds"),
        (SCATTER, "i < 12", "i < 13", "race"),
        (BY_HEAD, "i < start", "i <= start", "bounds"),
        (CHUNKS, "min(start + chunk,", "min(start + chunk + 1,", "race"),
        (FIRST_ROW, "4 * i < n", "4 * i <= n", "bounds"),
        (FIRST_ROW, "row < rows ? x", "row <= rows ? x", "bounds"),
        (STAGED, "else tile[t] = 0;", "else if (t > 3) tile[t] = 0;", "uninit"),
        (STAGED, "mode <= 1", "mode <= 2", "uninit"),
    ],
    ids=["start", "end", "flat", "overlap", "heads", "chunks", "scaled", "row", "one arm", "mode"],
)
def test_a_broken_copy_is_unsafe(case, old, new, kind):
    assert kind in faults(result_of(*files(case, old, new)))


def test_a_loop_counted_by_trips_keeps_its_values():
    path, options = files(BY_HEAD)
    values = {"y": np.zeros((2, 3, 5, 32), np.float32), "batch": 2, "tokens": 3, "heads": 5}
    wanted = np.broadcast_to(np.arange(10).reshape(2, 1, 5, 1), (2, 3, 5, 32))
    np.testing.assert_array_equal(run_output(lowered(path, "msl", options), values)["y"].reshape(2, 3, 5, 32), wanted)


@pytest.mark.parametrize(("test", "trips"), [("4 * i < n", 3), ("n >= i * 4", 4), ("i * 5 < n", 3)])
def test_a_loop_on_a_multiple_of_its_counter_takes_every_trip(test, trips):
    text = f"""kernel void k(device int *y, constant int &n, uint t [[thread_index_in_threadgroup]]) {{
    int i = t, sum = 0;
    for (; {test}; i += 2) sum += 1;
    y[t] = 100 * i + sum;
}}"""
    path, options = files((text, 'grid = [1]\nthreads = [2]\nbuffers = { y = "i32[2]" }\nrequires = ["n >= 0"]'))
    taken = [len(range(first, trips, 2)) for first in (0, 1)]
    found = run_output(lowered(path, "msl", options), {"y": np.zeros(2, np.int32), "n": 12})["y"]
    assert found.tolist() == [100 * (first + 2 * count) + count for first, count in enumerate(taken)]


@pytest.mark.parametrize(
    "index", ["tl.max(i, 0)", "tl.max(tl.where(i < 10, 0, 31), 0)", "tl.sum(tl.where(i < 10, 0, 1), 0)"]
)
def test_a_mask_says_nothing_of_the_elements_in_a_reduction(index):
    text = f"""import triton
import triton.language as tl

@triton.jit
def k(x, y):
    i = tl.arange(0, 32)
    tl.store(y + i, tl.load(x + {index} + i % 1, mask=i < 10, other=0.0))
"""
    launch = written("k.toml", '[k]\ngrid = [1]\nbuffers = { x = "f32[10]", y = "f32[32]" }\n')
    assert faults(result_of(written("k.py", text), Options(launch=launch))) == {"bounds"}


def test_a_long_chain_of_shuffles_is_checked():
    text = """kernel void k(device const float *x, device int *y, uint t [[thread_index_in_threadgroup]]) {
    float value = x[t];
    int place = t;
    for (int turn = 0; turn < 4; turn++) {
        for (int gap = 16; gap > 0; gap /= 2) {
            float other = simd_shuffle_xor(value, gap);
            int its = simd_shuffle_xor(place, gap);
            if (other > value || (other == value && its < place)) { value = other; place = its; }
        }
        value += x[t];
    }
    y[t] = place;
}"""
    launch = 'grid = [1]\nthreads = [32]\nbuffers = { x = "f32[32]", y = "i32[32]" }'
    assert result_of(*files((text, launch))).verdict is Verdict.SAFE


def test_one_side_of_a_choice_is_not_taken_for_the_other_elements():
    text = """import triton
import triton.language as tl

@triton.jit
def k(x, y, n):
    i, row = tl.arange(0, 8), tl.program_id(0)
    own = tl.where(i < 4, row, 0)
    tl.store(y + row * 8 + i, tl.load(x + (tl.max(own, 0) - own) * n))
"""
    launch = (
        '[k]\ngrid = [9]\nscalars = { n = "i32" }\nbuffers = { x = "f32[n]", y = "f32[9, 8]" }\nrequires = ["n < 99"]\n'
    )
    assert faults(result_of(written("k.py", text), Options(launch=written("k.toml", launch)))) == {"bounds"}


def test_an_addend_that_may_wrap_keeps_its_wrapped_value_where_it_is_compared():
    text = """# tilex 1
@kernel(grid=3)
def k(x: f32[4], y: Out[f32[3]]):
    far = index(i64(block(0)) * 4611686018427387904)
    y[block(0)] = x.flat[far - block(0) * 4611686018427387904 + where(far < 0, 1000, 0)]
"""
    assert faults(result_of(written("k.tile", text), Options())) == {"overflow"}


@pytest.mark.parametrize(
    "loop",
    [
        "for (int i = 0; i != stop && i < n; i++) sum += x[i];",
        "for (int i = 0; i != stop; i++) { if (i >= n) break; sum += x[i]; }",
        "for (uint i = n - 1; i != ~0u; i--) sum += x[i];",
        "int i = -1; do { sum += x[i + 1]; i++; } while (i < n - 1);",
    ],
)
def test_a_loop_that_ends_without_harm_is_no_overflow(loop):
    text = f"""kernel void k(device const float *x, device float *y, constant uint &n, constant int &stop) {{
    float sum = 0;
    {loop}
    y[0] = sum;
}}"""
    result = result_of(*files((text, 'grid = [1]\nthreads = [1]\nbuffers = { x = "f32[n]", y = "f32[1]" }')))
    assert result.verdict in (Verdict.SAFE, Verdict.UNKNOWN)
