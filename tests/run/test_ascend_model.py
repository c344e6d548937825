"""The Ascend model: its rules, its instructions against NumPy, and the ways of launching a kernel."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tilex.ir.errors import InputError, RunError, UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import ascend, native, routes

KERNELS = Path(__file__).parent / "ascend_kernels"
RULES = (KERNELS / "rules.cpp").read_text()
RANDOM = np.random.default_rng(0)


def run(text, name, values, **launch):
    source = Source(native.kept_file("kernel.cpp", text), "ascendc")
    return routes.run(source, name, Launch(**{"grid": [1]} | launch), values).buffers


def rule_cases():
    for number, line in enumerate(RULES.splitlines(), 1):
        if kernel := re.search(r"void (\w+_rules)", line):
            name = kernel[1]
        elif case := re.match(r" +case (\d+):.*?(?:// (explicit )?(\w+))?$", line):
            yield pytest.param(name, int(case[1]), number, case[3], bool(case[2]), id=f"{name}-{case[1]}")


def fault(name, rule, explicit):
    values = {"x": np.arange(1, 1025, dtype=np.float32), "y": np.zeros(1024, np.float32), "rule": rule}
    try:
        run(RULES + "// tilex: explicit-sync\n" * explicit, name, values, grid=[2])
    except RunError as error:
        return error.kind, error.loc.line
    return None


@pytest.mark.parametrize(("name", "rule", "line", "kind", "only_explicit"), list(rule_cases()))
def test_rule(name, rule, line, kind, only_explicit):
    assert fault(name, rule, explicit=True) == (kind and (kind, line))
    if only_explicit or kind == "sync":
        assert fault(name, rule, explicit=False) == (None if only_explicit else (kind, line))


def instruction(which, a, b=None, before=None, mode=0, dtype=None):
    """What a case leaves in y, which starts as `before` or as zeros."""

    def words(array):
        return np.frombuffer((b"" if array is None else array.tobytes()).ljust(4096, b"\0"), np.float32)

    values = {"p": words(a), "q": words(b), "y": words(before), "which": which, "mode": mode}
    return run((KERNELS / "instructions.cpp").read_text(), "instruction", values)["y"].view(dtype or a.dtype)


def padded(*pieces, size=1024):
    flat = np.concatenate([np.ravel(piece) for piece in pieces])
    return np.pad(flat, (0, size - flat.size))


A, B = RANDOM.standard_normal((2, 1024)).astype(np.float32)
AH, BH = RANDOM.standard_normal((2, 2048)).astype(np.float16)
AI, BI = RANDOM.integers(-(2**31), 2**31, (2, 1024), np.int32)
LANE = np.arange(40)
ROWS = A[:256].reshape(4, 64)[:, :50]
STRIDED = [padded(A[r * 128 + LANE // 8 * 16 + LANE % 8] + B[r * 8 + LANE % 8], size=64) for r in range(3)]
EXACT = {
    0: (A, B, (A - B)[:100]),
    1: (AH, BH, (AH / BH)[:200]),
    2: (AI, BI, (AI * BI)[:70]),
    3: (A, B, STRIDED),
    4: (A, B, (A * 3 * (1 - np.arange(1024) % 2).astype(np.float32))[:128]),
    5: (A, B, np.maximum(A, B)[:130]),
    8: (AI, BI, AI[:100] >> 3),
    9: (AI, BI, (AI & BI)[:100]),
    11: (A, B, np.where(A < B, A, 7)[:200]),
    12: (A, B, np.where(np.tile((A < B)[:64], 2), A[:128], B[:128])),
    13: (A, B, A[:16].repeat(8)),
    14: (A, B, A[101 - 3 * np.arange(30)]),
    15: (A, B, [*A[1:128:2], 64]),
    16: (AH, BH, AH[:256].reshape(16, 16).T),
    17: (A, B, np.tile(A[:16].reshape(2, 8), 8)),
    19: (A, B, np.stack([ROWS.max(1), ROWS.argmax(1).astype(np.int32).view(np.float32)], 1)),
    21: (A, B, A[:128].reshape(16, 8).min(1)),
    22: (A, B, A[:128:2] + A[1:128:2]),
    24: (A, B, A[:48].reshape(3, 16).cumsum(1)),
    25: (A, B, [A[:5].repeat(24), np.tile(A[:24], 5)]),
    26: (A, B, [*A[:72].reshape(3, 24)[:, :16].ravel(), *A[:8]]),
    27: (A, B, [9, 9, *A[1:4], 9, 9, 9, *[0] * 8, 9, 9, *A[6:9], 9, 9, 9]),
    28: (A, B, [0, 0, 0, *A[:9], 0, *A[24:33], 0, *A[48:57]]),
    36: (A, B, A[:128].reshape(16, 8).T),
    37: (A, B, A[:120].reshape(5, 24).max(0)),
}


@pytest.mark.parametrize("which", EXACT)
def test_instruction_gives_exactly_its_values_and_writes_nothing_else(which):
    a, b, wanted = EXACT[which]
    np.testing.assert_array_equal(instruction(which, a, b), padded(wanted, size=a.size))


def test_instructions_that_read_their_destination():
    np.testing.assert_array_equal(instruction(6, AH, None, B, dtype=np.float32)[:100], B[:100] + 2 * AH[:100])
    np.testing.assert_array_equal(instruction(7, A, B, -B)[:100], (A * -B + B)[:100])
    np.testing.assert_array_equal(instruction(29, A, None, B), [*(A + B)[:8], *np.maximum(A[:8], B[8:16]), *B[16:]])


def test_sums_and_library_routines():
    total, _, least, index = instruction(18, A)[:4]
    assert total == pytest.approx(A[:1000].sum(), abs=1e-4)
    assert (least, index.view(np.int32)) == (A[:1000].min(), A[:1000].argmin())
    assert instruction(18, np.ones(1024, np.float32))[3].view(np.int32) == 0
    np.testing.assert_allclose(instruction(20, A)[:10:2], A[:120].reshape(5, 24).sum(1), atol=1e-5)
    wanted = [np.tanh(A[:100]), 1 / (1 + np.exp(-A[:100])), 2 ** A[:100]]
    np.testing.assert_allclose(instruction(23, A)[:312].reshape(3, 104)[:, :100], wanted, rtol=1e-6)


@pytest.mark.parametrize("mode", range(6))
def test_compare_packs_bits(mode):
    name = ["less", "greater", "equal", "less_equal", "greater_equal", "not_equal"][mode]
    a, b = RANDOM.choice(np.array([0, 1, np.nan], np.float32), (2, 128))
    wanted = np.packbits(getattr(np, name)(a, b), bitorder="little")
    np.testing.assert_array_equal(instruction(10, a, b, mode=mode, dtype=np.uint8), padded(wanted, size=4096))


WHOLE = {1: np.rint, 2: np.floor, 3: np.ceil, 4: lambda x: np.trunc(x + np.copysign(0.5, x)), 5: np.trunc}


@pytest.mark.parametrize("mode", WHOLE)
def test_casts_round_as_told(mode):
    halves = padded(np.arange(-40, 40) / 4, [1e3, -1e3], size=256)
    wide = padded(halves[:100], [3e9, -3e9], size=256).astype(np.float32)
    got = instruction(30, wide, mode=mode, dtype=np.int32)[:256]
    np.testing.assert_array_equal(got, WHOLE[mode](wide.astype(float)).clip(-(2**31), 2**31 - 1))
    got = instruction(33, halves.astype(np.float16), mode=mode, dtype=np.int8)[:256]
    np.testing.assert_array_equal(got, WHOLE[mode](halves).clip(-128, 127))
    # From here the target's numbers are 4 apart, so a quarter of these are ties.
    steps = np.arange(256) * (-1) ** (np.arange(256) // 8)
    for which, source, target, start in (
        (31, np.float32, np.float16, 2**12),
        (32, np.float32, ml_dtypes.bfloat16, 2**9),
        (35, np.int32, np.float32, 2**25),
    ):
        exact = steps + np.where(steps < 0, -start, start)
        got = instruction(which, exact.astype(source), mode=mode, dtype=target)[:256]
        np.testing.assert_array_equal(got.astype(float), WHOLE[mode](exact / 4) * 4)


def test_cast_edges():
    large = np.array([1e5, -1e5, 2049, 1e-7], np.float32)
    for mode, wanted in {0: [np.inf, -np.inf, 2048], 2: [65504, -np.inf, 2048], 6: [65504, -65504, 2050]}.items():
        assert list(instruction(31, large, mode=mode, dtype=np.float16)[:3]) == wanted
    assert instruction(31, large, mode=2, dtype=np.float16)[3] == 2.0**-24
    assert list(instruction(34, np.array([0x76, 0x8F], np.uint8), dtype=np.float16)[:4]) == [6, 7, -1, -8]


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k", "turns"),
    [
        ("f16", 30, 40, 70, False),
        ("f16", 30, 40, 70, True),
        ("f16", 1, 50, 96, False),
        ("f32", 17, 33, 21, False),
        ("i8", 33, 17, 70, False),
    ],
)
def test_cube_multiplies_through_fractals(dtype, m, n, k, turns):
    element, total = {"f16": (np.float16, np.float32), "f32": (np.float32, np.float32), "i8": (np.int8, np.int32)}[
        dtype
    ]
    a, b = (RANDOM.integers(-9, 9, (rows, k)).astype(element) for rows in (m, n))
    values = {"a": a, "b": b.T.copy() if turns else b, "y": np.zeros((m, n), total), "m": m, "n": n, "k": k}
    constants = {"T": dtype, "Sum": "i32" if dtype == "i8" else "f32"}
    got = run((KERNELS / "instructions.cpp").read_text(), "product", values | {"turns": turns}, constants=constants)
    np.testing.assert_array_equal(got["y"], a.astype(total) @ b.astype(total).T)


FILL = """#include "kernel_operator.h"
%s
extern "C" __global__ __aicore__ void fill(GM_ADDR y, GM_ADDR workspace, GM_ADDR tiling) {
    %s
    AscendC::GlobalTensor<DTYPE_Y> out;
    out.SetGlobalBuffer((__gm__ DTYPE_Y *)y);
    for (uint32_t k = 0; k < data.n; k++) out.SetValue(k, data.steps[k %% 2] * data.scale);
}
"""
PLAN = "struct Other { int n; };\nnamespace ops { struct Plan { float scale; uint32_t n, steps[2]; }; }"


@pytest.mark.parametrize(
    ("declarations", "unpacking"),
    [
        (PLAN, "REGISTER_TILING_DEFAULT(ops::Plan); GET_TILING_DATA(data, tiling);"),
        (PLAN, "GET_TILING_DATA_WITH_STRUCT(ops::Plan, data, tiling);"),
        (PLAN, "auto &data = *reinterpret_cast<__gm__ ops::Plan *>(tiling);"),
        ("", "GET_TILING_DATA(data, tiling);"),
    ],
)
def test_tiling_struct_behind_a_pointer(declarations, unpacking):
    values = {"tiling.n": 3, "tiling.scale": 0.5, "tiling.steps[0]": 2, "tiling.steps[1]": 5}
    got = run(FILL % (declarations, unpacking), "fill", values | {"y": np.zeros(4, np.float32)})
    assert list(got["y"]) == [1, 2.5, 1, 0]


LAUNCHED = """#include "kernel_operator.h"
using namespace AscendC;
extern "C" __global__ __aicore__ void count(GM_ADDR y, GM_ADDR spare, int64_t n) {
    GlobalTensor<int32_t> out, kept;
    out.SetGlobalBuffer((__gm__ int32_t *)y), kept.SetGlobalBuffer((__gm__ int32_t *)spare);
    LocalTensor<int32_t> one(TPosition::VECOUT, 0, 8);
    n ? Duplicate(one, int32_t(n), 8) : DataCopy(one, kept, 8);
    PipeBarrier<PIPE_ALL>();
    SetAtomicAdd<int32_t>();
    DataCopy(out, one, 8);
}
extern "C" int launch_count(uint8_t *y, uint8_t *spare, int64_t n, uint32_t cores, void *stream) {
    if (n < 0) return 3;
    count<<<cores, nullptr, stream>>>(y, spare, n);
    return 0;
}
"""


def test_launcher_is_run():
    def launch(**values):
        return run(LAUNCHED, "count", values | {"y": np.zeros(8, np.int32)}, buffers={"spare": "i32[8]"})["y"]

    assert list(launch(n=2)) == [96] * 8
    assert list(launch(n=2, cores=5)) == [10] * 8
    with pytest.raises(InputError, match="status 3"):
        launch(n=-1)
    with pytest.raises(RunError, match="garbage") as caught:
        launch(n=0)
    assert "spare" in caught.value.remedy


def test_kernel_names():
    names = ascend.kernel_names(Source(KERNELS / "rules.cpp", "ascendc"))
    assert names == ["vector_rules", "cube_rules", "mixed_rules"]


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("Adds(AscendC::LocalTensor<half>(), AscendC::LocalTensor<half>(), 1.0f, 8);", InputError),
        ("REGIST_MATMUL_OBJ(pipe, workspace, mm);", UnsupportedError),
        ("#ifdef __DAV_C220_CUBE__\n#endif", UnsupportedError),
    ],
)
def test_refusal_names_the_line(body, error):
    with pytest.raises(error) as caught:
        run(f'#include "kernel_operator.h"\n__global__ __aicore__ void f() {{\n{body}\n}}\n', "f", {})
    assert caught.value.loc.line == 3
