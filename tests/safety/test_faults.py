"""The same faults in other spellings. In each body, `«a¦b»` is `a` in the faulty kernel and `b` in its fix."""

import re
import textwrap

import pytest

from safety.checking import checked, errors, written
from tilex.safety.verdict import Verdict

LAUNCH = """[k]
grid = ["{grid}"]
{threads}
buffers = {{ x = "f32[rows, n]", y = "f32[rows, n]", ids = "i32[rows]" }}
scalars = {{ n = "i32" }}
values = {{ ids = ["0..rows", -1] }}
requires = [{requires}]
"""
FRAMES = {
    "k.metal": """#include <metal_stdlib>
using namespace metal;
#define SYNC threadgroup_barrier(mem_flags::mem_threadgroup)
kernel void k(device const float *x, device float *y, device const int *ids, constant int &n,
              uint row [[threadgroup_position_in_grid]], uint t [[thread_position_in_threadgroup]]) {
    threadgroup float s[64];
    device const float *in = x + row * n;
    device float *out = y + row * n;
BODY
}
""",
    "k.mojo": """from max.gpu import block_idx, thread_idx
from max.gpu.primitives import warp
from max.gpu.sync import barrier
from std.memory import stack_allocation


def k(x: Pointer[Float32, ImmutAnyOrigin], y: Pointer[Float32, MutAnyOrigin],
      ids: Pointer[Int32, ImmutAnyOrigin], n: Int32):
    var s = stack_allocation[64, Float32, address_space=AddressSpace.SHARED]()
    var t = thread_idx.x
    var width = Int(n)
    var src = x.unsafe_offset(block_idx.x * width)
    var dst = y.unsafe_offset(block_idx.x * width)
BODY
""",
    "k.py": """import triton
import triton.language as tl


@triton.jit
def k(x, y, ids, n):
    row = tl.program_id(0)
    i = tl.arange(0, 64)
    src, dst = x + row * n, y + row * n
BODY
""",
    "k.cpp": """#include "kernel_operator.h"
using namespace AscendC;
#define PASS(event) SetFlag<HardEvent::event>(0); WaitFlag<HardEvent::event>(0)
extern "C" __global__ __aicore__ void k(GM_ADDR x, GM_ADDR y, GM_ADDR ids, int32_t n) {
    GlobalTensor<float> src, dst;
    src.SetGlobalBuffer((__gm__ float *)x + GetBlockIdx() * n);
    dst.SetGlobalBuffer((__gm__ float *)y + GetBlockIdx() * n);
    TPipe pipe;
    TBuf<TPosition::VECCALC> first, second;
    pipe.InitBuffer(first, 256);
    pipe.InitBuffer(second, 256);
    LocalTensor<float> a = first.Get<float>(), b = second.Get<float>();
    const DataCopyPadExtParams<float> plain{false, 0, 0, 0};
BODY
}
""",
}
WHOLE, SHORT = '"n % 64 == 0"', '"n <= 64"'
#: The file, the kinds that the finding may have, the launch's clauses, and the body.
FAULTS = {
    "a barrier with no fence": (
        "k.metal race uninit",
        WHOLE,
        "s[t] = in[t]; threadgroup_barrier(mem_flags::«mem_none¦mem_threadgroup»); out[t] = s[63 - t];",
    ),
    "a barrier that fences the other memory": (
        "k.metal race",
        WHOLE,
        "out[t] = in[t]; threadgroup_barrier(mem_flags::«mem_threadgroup¦mem_device»);"
        "float v = out[63 - t]; SYNC; out[t] = v;",
    ),
    "a SIMD barrier between SIMD groups": (
        "k.metal race",
        WHOLE,
        "s[t] = in[t]; simdgroup_barrier(mem_flags::mem_threadgroup); out[t] = s[t ^ «32¦16»];",
    ),
    "no barrier on the back edge": (
        "k.metal race",
        WHOLE,
        "for (int j = 0; j < n; j += 64) { s[t] = in[j + t]; SYNC; out[j + t] = s[63 - t]; «¦SYNC;» }",
    ),
    "no barrier on the back edge of a while": (
        "k.metal race",
        WHOLE,
        "int j = 0; do { s[t] = in[j + t]; SYNC; out[j + t] = s[(t + 1) % 64]; j += 64; «¦SYNC;» } while (j < n);",
    ),
    "a double buffer that does not alternate": (
        "k.metal race",
        WHOLE,
        "threadgroup float d[2][64]; int side = 0;"
        "for (int j = 0; j < n; j += 64) { d[side][t] = in[j + t]; SYNC; out[j + t] = d[side][63 - t];"
        "side ^= «0¦1»; }",
    ),
    "a barrier in a loop that may not run": (
        "k.metal race",
        WHOLE,
        "s[t] = in[t]; for (int j = «64¦0»; j < n; j += 64) SYNC; out[t] = s[63 - t];",
    ),
    "a race that takes a long row": (
        "k.metal race",
        WHOLE,
        "for (int j = 0; j < n; j += 64) { s[t] = in[j + t]; «if (j != 6400)¦» SYNC; out[j + t] = s[63 - t]; SYNC; }",
    ),
    "a scan in place": (
        "k.metal race",
        WHOLE,
        "s[t] = in[t]; SYNC;"
        "for (uint d = 1; d < 64; d <<= 1) { float v = t >= d ? s[t - d] : 0; «¦SYNC;» s[t] += v; SYNC; }"
        "out[t] = s[t];",
    ),
    "a sum into one cell": ("k.metal race", WHOLE, "«y[0] += in[t]¦out[t] += in[t]»;"),
    "a barrier after continue": (
        "k.metal divergence",
        "",
        "for (int j = 0; j < n; j += 64) { «if (j + t >= n) continue;¦» SYNC; if (j + t < n) out[j + t] = 1; }",
    ),
    "a barrier under a test of data": (
        "k.metal divergence",
        WHOLE,
        "if (in[«t¦0»] > 0.0f) SYNC; out[t] = 1;",
    ),
    "a barrier under a rare test of data": (
        "k.metal divergence",
        WHOLE,
        "if (in[«t¦0»] > 1000.0f) SYNC; out[t] = 1;",
    ),
    "a stray load under a rare test of data": (
        "k.metal bounds",
        WHOLE,
        "out[t] = in[t] == -INFINITY ? in[«t + 1¦t»] : 0;",
    ),
    "a load before its test": ("k.metal bounds", SHORT, "float v = in[«t¦min(int(t), n - 1)»]; if (t < n) out[t] = v;"),
    "an unsigned index below zero": ("k.metal bounds overflow", WHOLE, "out[t] = t «- 1 >= 0¦>= 1» ? in[t - 1] : 0;"),
    "a skipped row that is read": (
        "k.metal bounds",
        WHOLE,
        "int id = ids[row]; out[t] = «(id >= 0) * x[id * n + t]¦id >= 0 ? x[id * n + t] : 0»;",
    ),
    "a negative 64-bit addend": (
        "k.metal bounds",
        WHOLE,
        "ulong back = -1; out[t] = *(device const float *)((device const char *)(in + t«¦ + 1») + back * 4);",
    ),
    "a remainder written as a difference": (
        "k.metal bounds",
        WHOLE,
        "int i = row * n + t, r = i / n; out[t] = x[r * n + (i - r * «(n - 1)¦n»)];",
    ),
    "a short counter": ("k.metal overflow", "", "for («short¦int» j = t; j < n; j += 64) out[j] = in[j];"),
    "a short offset": (
        "k.metal overflow bounds race",
        WHOLE,
        "«ushort¦uint» at = row * n; y[at + t] = in[t];",
    ),
    "slots that idle threads leave unwritten": (
        "k.metal uninit",
        SHORT,
        "«if (t < n) s[t] = in[t]¦s[t] = t < n ? in[t] : 0»; SYNC;"
        "if (t == 0) { float sum = 0; for (int j = 0; j < 64; j++) sum += s[j]; out[0] = sum; }",
    ),
    "a sum that is never started": (
        "k.metal uninit",
        "",
        "float sum«¦ = 0»; for (int j = t; j < n; j += 64) sum += in[j];sum = simd_sum(sum); if (t == 0) out[0] = sum;",
    ),
    "arrays that are too large together": (
        "k.metal capacity",
        WHOLE,
        "threadgroup float4 p[1024], q[«1024¦1000»]; p[t] = q[t] = s[t] = in[t]; out[t] = p[t].x + q[t].y + s[t];",
    ),
    "bins that are cleared among the updates": (
        "k.metal race",
        WHOLE,
        "threadgroup atomic_uint h[64]; atomic_store_explicit(&h[t], 0u, memory_order_relaxed); «¦SYNC;»"
        "atomic_fetch_add_explicit(&h[uint(in[t]) & 63], 1u, memory_order_relaxed); SYNC;"
        "out[t] = atomic_load_explicit(&h[t], memory_order_relaxed);",
    ),
    "a bin that a loop never clears": (
        "k.metal uninit",
        '"n == 256"',
        "threadgroup atomic_uint h[256];"
        "for (uint j = t; j < «255¦256»; j += 64) atomic_store_explicit(h + j, 0, memory_order_relaxed); SYNC;"
        "for (uint j = t; j < 256; j += 64) out[j] = atomic_load_explicit(h + j, memory_order_relaxed);",
    ),
    "places from a counter that does not move": (
        "k.metal race",
        WHOLE,
        "threadgroup atomic_uint c; if (t == 0) atomic_store_explicit(&c, 0, memory_order_relaxed); SYNC;"
        "if (in[t] > 0) { uint at = atomic_fetch_add_explicit(&c, «0¦1», memory_order_relaxed);"
        "if (at < 64) out[at] = in[t]; }",
    ),
    "places from a counter that also falls": (
        "k.metal race",
        WHOLE,
        "threadgroup atomic_uint c; if (t == 0) atomic_store_explicit(&c, 0, memory_order_relaxed); SYNC;"
        "for (int j = 0; j < 2; j++) { uint at = atomic_fetch_add_explicit(&c, 1, memory_order_relaxed);"
        "if (at < 64) out[at] = in[(t + j) % 64]; «atomic_fetch_sub_explicit(&c, 1 + t % 2, memory_order_relaxed);¦» }",
    ),
    "a count that is read among the updates": (
        "k.metal race",
        WHOLE,
        "threadgroup atomic_int c; if (t == 0) atomic_store_explicit(&c, 0, memory_order_relaxed); SYNC;"
        "if (in[t] > 0) atomic_fetch_add_explicit(&c, 1, memory_order_relaxed); «¦SYNC;»"
        "out[t] = atomic_load_explicit(&c, memory_order_relaxed);",
    ),
    "an index that passes through scratch": (
        "k.metal bounds",
        WHOLE,
        "threadgroup int at; if (t == 0) at = «ids[row]¦max(ids[row], 0)»; SYNC; out[t] = x[at * n + t];",
    ),
    "an index in scratch that is tested and read again": (
        "k.metal bounds",
        SHORT,
        "threadgroup int w[64]; w[t] = t; SYNC; if (w[«t¦63 - t»] < n) s[t] = in[w[63 - t]];",
    ),
    "a bin from a large float": (
        "k.metal bounds",
        WHOLE,
        "s[t] = in[t]; SYNC; int b = int(fabs(in[t]) * 0.01f); out[t] = s[«max(b, 0)¦clamp(b, 0, 63)»];",
    ),
    "a search that ends past the row": (
        "k.metal bounds",
        "",
        "int lo = 0, hi = n; while (lo < hi) { int mid = (lo + hi) / 2; if (in[mid] < 0) lo = mid + 1; else hi = mid; }"
        "if (t == 0) out[0] = in[«lo¦min(lo, n - 1)»];",
    ),
    "a ring whose reader follows its writer": (
        "k.metal race",
        WHOLE,
        "threadgroup float r[3][64]; r[0][t] = in[t]; int w = 1, c = 0; for (int j = 0; j < n; j += 64) {"
        "if (j + 64 < n) r[w][t] = in[j + 64 + t]; SYNC; out[j + t] = r[c][63 - t]; c = w; w = (w + 1) % «2¦3»; }",
    ),
    "a race on one of two paths": (
        "k.metal race",
        "",
        "if (n % 64 == 0) { s[t] = in[t]; SYNC; out[t] = s[63 - t]; }"
        "else { s[t] = t < n ? in[t] : 0; «¦SYNC;» if (t < n) out[t] = s[63 - t]; }",
    ),
    "Mojo: no barrier on the back edge": (
        "k.mojo race",
        WHOLE,
        "for j in range(0, width, 64):\n    s[unsafe_offset=t] = src[unsafe_offset=j + t]\n    barrier()\n"
        "    dst[unsafe_offset=j + t] = s[unsafe_offset=63 - t]\n    «pass¦barrier()»",
    ),
    "Mojo: a return before the barrier": (
        "k.mojo divergence",
        SHORT,
        "if «t¦0» >= width:\n    return\nbarrier()\nif t < width:\n    dst[unsafe_offset=t] = 1",
    ),
    "Mojo: unwritten slots in the second stage": (
        "k.mojo uninit",
        WHOLE,
        "var v = warp.sum(src[unsafe_offset=t])\nif t % 32 == 0:\n    s[unsafe_offset=t // 32] = v\nbarrier()\n"
        "dst[unsafe_offset=t] = warp.sum(s[unsafe_offset=t % 32] if t % 32 < «32¦2» else 0)",
    ),
    "Mojo: a stated alignment that is false": (
        "k.mojo align",
        '"n >= 4"',
        "if t == 0:\n    dst[unsafe_offset=0] = src.unsafe_load[width=4, alignment=«16¦4»](0).reduce_add()",
    ),
    "Mojo: a vector past the end": (
        "k.mojo bounds",
        "",
        "for j in range(t * 4, width«¦ - 3», 256):\n    dst.unsafe_store(j, src.unsafe_load[width=4](j))",
    ),
    "Mojo: the next block's row": (
        "k.mojo race bounds",
        WHOLE,
        "dst[unsafe_offset=t] = 1\nbarrier()\nif t == 0 and block_idx.x > 0:\n"
        "    dst[unsafe_offset=0] = «dst¦src»[unsafe_offset=-width + 1]",
    ),
    "Triton: a mask without the loop's offset": (
        "k.py bounds",
        "",
        "for j in range(0, n, 64):\n    tl.store(dst + j + i, tl.load(src + j + i, mask=«¦j + »i < n), mask=j + i < n)",
    ),
    "Triton: masks joined with or": (
        "k.py bounds",
        SHORT,
        "id = tl.load(ids + row)\ntl.store(dst + i, tl.load(x + id * n + i, (id >= 0) «|¦&» (i < n), 0.0), i < n)",
    ),
    "Triton: a block pointer with no boundary check": (
        "k.py bounds",
        SHORT,
        "p = tl.make_block_ptr(src, (n,), (1,), (0,), (64,), (0,))\n"
        "tl.store(dst + i, tl.load(p«¦, boundary_check=(0,)»), i < n)",
    ),
    "Triton: holes multiplied by zero": (
        "k.py uninit",
        SHORT,
        "v = tl.load(src + i, i < n)\ntl.store(dst, tl.sum(«v * (i < n)¦tl.where(i < n, v, 0.0)»))",
    ),
    "Triton: holes in a running sum": (
        "k.py uninit",
        "",
        "acc = tl.zeros((64,), tl.float32)\nfor j in range(0, n, 64):\n"
        "    acc += tl.load(src + j + i, j + i < n«¦, 0.0»)\ntl.store(dst, tl.sum(acc))",
    ),
    "Triton: holes in a scan": (
        "k.py uninit",
        SHORT,
        "tl.store(dst + i, tl.cumsum(tl.load(src + i, i < n), 0, reverse=«True¦False»), i < n)",
    ),
    "Triton: sums through repeated indices": (
        "k.py race",
        WHOLE,
        "id = tl.load(ids + row)\nif id >= 0:\n    to, v = y + id * n + i, tl.load(src + i)\n"
        "    «tl.store(to, tl.load(to) + v)¦tl.atomic_add(to, v)»",
    ),
    "Triton: one program zeroes what others add to": (
        "k.py race",
        WHOLE,
        "if row == «0¦-1»:\n    tl.store(y + i, 0.0)\ntl.debug_barrier()\ntl.atomic_add(y + i, tl.load(src + i))",
    ),
    "Triton: a row read back reversed": (
        "k.py race",
        WHOLE,
        "tl.store(dst + i, tl.load(src + i))\n«pass¦tl.debug_barrier()»\nv = tl.load(dst + 63 - i)\n"
        "tl.debug_barrier()\ntl.store(dst + i, v)",
    ),
    "Triton: a cast after the product": (
        "k.py overflow",
        '"rows >= 70000", "n >= 70000", "rows <= 100000", "n <= 100000"',
        "tl.store(y + «(row * n).to(tl.int64)¦row.to(tl.int64) * n» + i, 1.0)",
    ),
    "Triton: a pointer that runs on in a while": (
        "k.py bounds",
        "",
        "p, left = src + i, n\nwhile left > 0:\n    tl.atomic_add(dst, tl.sum(tl.load(p, i < «n¦left», 0.0)))\n"
        "    p += 64\n    left -= 64",
    ),
    "Triton: a compaction that stores what it drops": (
        "k.py race bounds",
        "",
        "base = 0\nfor j in range(0, n, 64):\n    v = tl.load(src + j + i, j + i < n, 0.0)\n"
        "    keep = (v > 0) & (j + i < n)\n"
        "    tl.store(dst + base + tl.cumsum(keep.to(tl.int32), 0) - 1, v, «j + i < n¦keep»)\n"
        "    base += tl.sum(keep.to(tl.int32))",
    ),
    "Triton: a reservation that is too short": (
        "k.py race",
        '"n == 64", "rows <= 1000"',
        "v = tl.load(src + i)\nkeep = (v > 0).to(tl.int32)\n"
        "at = tl.atomic_add(ids, «1¦tl.sum(keep)») + tl.cumsum(keep, 0) - 1\n"
        "tl.store(y + at, v, (keep != 0) & (at >= 0) & (at < 64))",
    ),
    "Triton: one program clears atomically what others add to": (
        "k.py race",
        WHOLE,
        "if row == «0¦-1»:\n    tl.atomic_xchg(y + i, 0.0)\ntl.atomic_add(y + i, tl.load(src + i))",
    ),
    "Ascend: two flags in turn over one buffer": (
        "k.cpp sync",
        WHOLE,
        "constexpr auto FREE = HardEvent::MTE3_MTE2; SetFlag<FREE>(0); SetFlag<FREE>(1); int p = 0;"
        "for (int j = 0; j < n; j += 64) { LocalTensor<float> v = «a¦p ? b : a»; WaitFlag<FREE>(p);"
        "DataCopy(v, src[j], 64); PASS(MTE2_MTE3); DataCopy(dst[j], v, 64); SetFlag<FREE>(p); p ^= 1; }"
        "WaitFlag<FREE>(0); WaitFlag<FREE>(1);",
    ),
    "Ascend: a tensor that a rare continue never frees": (
        "k.cpp sync",
        WHOLE,
        "TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> q; pipe.InitBuffer(q, 1, 256);"
        "for (int j = 0; j < n; j += 64) { auto v = q.AllocTensor<float>(); DataCopy(v, src[j], 64); q.EnQue(v);"
        "v = q.DeQue<float>(); if (n == 448) { «¦q.FreeTensor(v);» continue; } DataCopy(dst[j], v, 64);"
        "q.FreeTensor(v); }",
    ),
    "Ascend: no flag on the back edge": (
        "k.cpp sync",
        WHOLE,
        "for (int j = 0; j < n; j += 64) { DataCopy(a, src[j], 64); PASS(MTE2_V); Abs(a, a, 64); PASS(V_MTE3);"
        "DataCopy(dst[j], a, 64); «¦PASS(MTE3_MTE2);» }",
    ),
    "Ascend: a flag between the wrong pipes": (
        "k.cpp sync",
        WHOLE,
        "DataCopy(a, src, 64); PASS(«V_MTE2¦MTE2_V»); Abs(b, a, 64); PASS(V_MTE3); DataCopy(dst, b, 64);",
    ),
    "Ascend: a barrier of one pipe": (
        "k.cpp sync",
        WHOLE,
        "DataCopy(a, src, 64); PipeBarrier<«PIPE_MTE2¦PIPE_ALL»>(); DataCopy(dst, a, 64);",
    ),
    "Ascend: a flag set too early": (
        "k.cpp sync",
        WHOLE,
        "«SetFlag<HardEvent::MTE2_MTE3>(0);¦» DataCopy(a, src, 64); «¦SetFlag<HardEvent::MTE2_MTE3>(0);»"
        "WaitFlag<HardEvent::MTE2_MTE3>(0); DataCopy(dst, a, 64);",
    ),
    "Ascend: a copy rounded up": (
        "k.cpp bounds race",
        SHORT,
        "DataCopyExtParams span{1, uint32_t(n * 4), 0, 0, 0}; DataCopyPad(a, src, span, plain); PASS(MTE2_MTE3);"
        "«DataCopy(dst, a, (n + 7) / 8 * 8)¦DataCopyPad(dst, a, span)»;",
    ),
    "Ascend: a sum over the unwritten tail": (
        "k.cpp uninit",
        SHORT,
        "DataCopyPad(a, src, DataCopyExtParams{1, uint32_t(n * 4), 0, 0, 0}, plain); PASS(MTE2_V);"
        "ReduceSum(a, a, b, «64¦n»); PASS(V_MTE3); DataCopyPad(dst, a, DataCopyExtParams{1, 4, 0, 0, 0});",
    ),
    "Ascend: an operand off its block": (
        "k.cpp align",
        WHOLE,
        "DataCopy(a, src, 64); PASS(MTE2_V); Add(b, a, a[«4¦8»], 8); PASS(V_MTE3); DataCopy(dst, b, 8);",
    ),
    "Ascend: scalar stores to one cache line": (
        "k.cpp race",
        '"n % 8 == 0", "n % «8¦16» == 0"',
        "dst.SetValue(0, src.GetValue(0));",
    ),
    "Ascend: a buffer that grows with the row": (
        "k.cpp capacity",
        '"n % 8 == 0", "n <= «47000¦46000»"',
        "TBuf<TPosition::VECCALC> whole; pipe.InitBuffer(whole, n * 4); LocalTensor<float> w = whole.Get<float>();"
        "DataCopy(w, src, n); PASS(MTE2_MTE3); DataCopy(dst, w, n);",
    ),
}


def report_of(title, side):
    file, requires, body = (re.sub("«(.*?)¦(.*?)»", rf"\{side}", text) for text in FAULTS[title])
    file = file.split()[0]
    threads = "threads = [64]" if file in ("k.metal", "k.mojo") else ""
    launch = written("k.toml", LAUNCH.format(grid="rows", threads=threads, requires=requires))
    return checked(written(file, FRAMES[file].replace("BODY", textwrap.indent(body, "    "))), "k", launch)


@pytest.mark.parametrize("title", FAULTS)
def test_the_fault_is_unsafe(title):
    report = report_of(title, 1)
    assert report.verdict is Verdict.UNSAFE, report.findings
    assert {finding.kind for finding in errors(report)} & set(FAULTS[title][0].split()), report.findings


@pytest.mark.parametrize("title", FAULTS)
def test_its_fix_is_safe(title):
    report = report_of(title, 2)
    assert report.verdict is Verdict.SAFE, report.findings
