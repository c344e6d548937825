"""Arguments, tiling data, and what is refused."""

import numpy as np
import pytest

from ascend_support import HEAD, checked, interpreted, lifted, line_of, raised, written
from tilex.ir.clauses import evaluate
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.lift.module import open_module

SCALE = """
    TPipe pipe;
    TBuf<> buffer;
    pipe.InitBuffer(buffer, 256);
    GlobalTensor<float> in, out;
    in.SetGlobalBuffer((__gm__ float *)x);
    out.SetGlobalBuffer((__gm__ float *)y);
    LocalTensor<float> a = buffer.Get<float>();
    DataCopy(a, in, count);
    PipeBarrier<PIPE_ALL>();
    Muls(a, a, 2.0f, count);
    PipeBarrier<PIPE_ALL>();
    DataCopy(out, a, count);
"""
STRUCT = "struct Sizes { uint16_t other; uint32_t n; };"
HOST_STRUCT = "BEGIN_TILING_DATA_DEF(Sizes) TILING_DATA_FIELD_DEF(uint32_t, n); END_TILING_DATA_DEF;"


def source(folder, declarations, argument, start):
    entry = f'extern "C" __global__ __aicore__ void scale(GM_ADDR x, GM_ADDR y, {argument}) {{\n{start}{SCALE}}}\n'
    return written(folder, f"{HEAD}{declarations}\n{entry}")


def launch(size, **more):
    buffers = dict.fromkeys("xy", f"f32[{size}]") | more.pop("buffers", {})
    return Launch(grid=[1], buffers=buffers, requires=[f"{size} % 8 == 0", f"{size} <= 64"], **more)


def assert_doubles(kernel, sizes):
    x = np.arange(24, dtype=np.float32)
    np.testing.assert_array_equal(interpreted(kernel, {"x": x, "y": np.zeros_like(x), **sizes})["y"], 2 * x)


@pytest.mark.parametrize(
    ("declarations", "argument", "start"),
    [
        (STRUCT, "Sizes tiling", "uint32_t count = tiling.n;"),
        (STRUCT, "GM_ADDR tiling", "uint32_t count = reinterpret_cast<__gm__ Sizes *>(tiling)->n;"),
        (STRUCT, "GM_ADDR tiling", "GET_TILING_DATA_WITH_STRUCT(Sizes, data, tiling); uint32_t count = data.n;"),
        (HOST_STRUCT, "GM_ADDR tiling", "GET_TILING_DATA(data, tiling); uint32_t count = data.n;"),
        ("", "GM_ADDR tiling", "GET_TILING_DATA(data, tiling); uint32_t count = data.n;"),
    ],
)
def test_tiling_fields_are_scalars(tmp_path, declarations, argument, start):
    path = source(tmp_path, declarations, argument, start)
    kernel = raised(checked(path, "scale", launch("tiling.n", scalars={"tiling.n": "u32"})))
    assert_doubles(kernel, {"tiling.n": 24, "tiling.other": 0})


def test_a_guessed_field_type_is_declared(tmp_path):
    path = source(tmp_path, "", "GM_ADDR tiling", "GET_TILING_DATA(data, tiling); uint32_t count = data.n;")
    report = checked(path, "scale", launch("tiling.n"))
    assert (report.verdict.value, report.kernel.inferred) == ("conditional", ("tiling.n is u32",))


def test_sizes_copied_byte_by_byte_from_a_table(tmp_path):
    start = "int64_t sizes[2]; for (int k = 0; k < 16; k++) ((uint8_t *)sizes)[k] = ne[k]; uint32_t count = sizes[1];"
    given = launch("n", buffers={"ne": "i64[2]"}, contents={"ne": [1, "n"]})
    assert_doubles(
        raised(checked(source(tmp_path, "", "GM_ADDR ne", start), "scale", given)), {"ne": np.array([1, 24]), "n": 24}
    )


def test_without_a_launch_file_the_verdict_is_conditional(tmp_path):
    path = source(tmp_path, "", "uint32_t unused", "uint32_t count = 24; if (GetBlockIdx()) return;")
    assert checked(path, "scale", Launch()).verdict.value == "conditional"


def test_a_fault_that_needs_a_strange_tile_length_is_unsafe_only_under_a_declared_launch(tmp_path):
    text = source(tmp_path, "", "uint32_t count", "").read_text().replace("buffer, 256", "buffer, 4 * count")
    path = written(tmp_path, text.replace("2.0f, count", "2.0f, 16"))
    guessed = checked(path, "scale", Launch())
    assert guessed.verdict.value == "unknown"
    assert "the host may pass any count" in guessed.findings[0].message
    assert checked(path, "scale", launch("count")).verdict.value == "unsafe"


def test_equal_shares_of_a_length_need_no_launch_file(tmp_path):
    start = "uint32_t count = n / GetBlockNum(); x += 4ul * count * GetBlockIdx(); y += 4ul * count * GetBlockIdx();"
    text = source(tmp_path, "", "uint32_t n", start).read_text().replace("buffer, 256", "buffer, 4 * count")
    report = checked(written(tmp_path, text), "scale", Launch())
    assert report.verdict.value == "conditional"
    (blocks,) = report.kernel.grid
    assert_doubles(report.kernel, {"n": 24, blocks.key: 3})


def test_a_stride_is_not_assumed_to_span_all_the_room_that_a_tile_could_have(tmp_path):
    start = "uint32_t count = ((__gm__ uint32_t *)lengths)[GetBlockIdx()]; y += 4ul * n * GetBlockIdx();"
    text = (
        source(tmp_path, "", "GM_ADDR lengths, uint32_t n", start).read_text().replace("buffer, 256", "buffer, 4 * n")
    )
    report = checked(written(tmp_path, text), "scale", Launch())
    assert report.verdict.value == "unknown"
    assert all(evaluate(clause, {"n": 24}) for clause in report.kernel.assumes)


def test_code_for_one_kind_of_core_is_never_dropped(tmp_path):
    text = source(tmp_path, "", "uint32_t count", "KIND").read_text()
    text = text.replace("    Muls(a, a, 2.0f, count);", "#ifdef __DAV_C220_VEC__\nMuls(a, a, 2.0f, count);\n#endif")
    vectors_only = written(tmp_path, text.replace("KIND", "KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);"))
    assert_doubles(lifted(vectors_only, "scale", launch("count")), {"count": 24})
    either = written(tmp_path, text.replace("KIND", ""))
    with pytest.raises(UnsupportedError, match="built differently") as caught:
        lifted(either, "scale", launch("count"))
    assert caught.value.loc.line == line_of(either, "#ifdef")


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("SyncAll();", UnsupportedError, "SyncAll"),
        ("CrossCoreWaitFlag(1);", UnsupportedError, "CrossCoreWaitFlag"),
        ("Sort32(a, a, a, 1);", UnsupportedError, "Sort32"),
        ("TransDataTo5HD(a, a, 1);", UnsupportedError, "TransDataTo5HD"),
        ("Mc2InitTiling plan;", UnsupportedError, "communication between devices"),
        ("Matmul<MatmulType<TPosition::GM, CubeFormat::ND, half>, half> m;", UnsupportedError, "the Matmul object"),
        ("pipe.Reset();", UnsupportedError, "reset"),
        ("Add(a, a);", UnsupportedError, "Add"),
        ("Exp(buffer.Get<int32_t>(), buffer.Get<int32_t>(), 8);", InputError, "Exp"),
        ("Add(a, a, buffer.Get<half>(), 8);", InputError, "Add"),
    ],
)
def test_refusals_name_their_line(tmp_path, statement, error, words):
    text = source(tmp_path, "", "uint32_t count", "").read_text()
    path = written(tmp_path, text.replace("Muls(a, a, 2.0f, count);", statement))
    with pytest.raises(error, match=words) as caught:
        lifted(path, "scale", launch("count"))
    assert caught.value.loc.line == line_of(path, statement)


def test_a_ragged_count_is_exact_on_a_flattened_grid(tmp_path):
    start = "int64_t at = GetBlockIdx() / rows * 16; uint32_t count = at + 16 > 24 ? 24 - at : 16;"
    path = source(tmp_path, "", "uint32_t rows", f"{start} if (GetBlockIdx() % rows) return; x += 4 * at; y += 4 * at;")
    kernel = raised(checked(path, "scale", Launch(grid=["rows * 2"], buffers=dict.fromkeys("xy", "f32[24]"))))
    assert_doubles(kernel, {"rows": 3})


def test_the_tiling_key_picks_a_path(tmp_path):
    path = source(tmp_path, "", "uint32_t n", "uint32_t count = TILING_KEY_IS(7) ? n : 8;")
    assert_doubles(raised(checked(path, "scale", launch("n", constants={"tiling_key": 7}))), {"n": 24})
    defined = open_module(Source(path, "ascendc", defines=(("TILING_KEY_VAR", "7"),)))
    assert_doubles(next(defined.lift("scale", launch("n"))), {"n": 24})
    guessed = checked(path, "scale", launch("n"))
    assert (guessed.verdict.value, guessed.kernel.inferred) == ("conditional", ("tiling_key = 7",))
    assert_doubles(guessed.kernel, {"n": 24})
    with pytest.raises(UnsupportedError, match="tiling key"):
        checked(source(tmp_path, "", "uint32_t n", "uint32_t count = TILING_KEY_VAR;"), "scale", launch("n"))


def test_integers_become_halves_only_under_a_scale_of_one(tmp_path):
    casts = """
    Cast(buffer.Get<int32_t>(), a, RoundMode::CAST_RINT, count);
    SetDeqScale(half(SCALE));
    Cast(buffer.Get<half>()[64], buffer.Get<int32_t>(), RoundMode::CAST_NONE, count);
    Cast(a, buffer.Get<half>()[64], RoundMode::CAST_NONE, count);
    Muls("""
    text = source(tmp_path, "", "uint32_t n", "uint32_t count = n;").read_text()
    one, other = (written(tmp_path, text.replace("Muls(", casts.replace("SCALE", scale))) for scale in "13")
    assert_doubles(lifted(one, "scale", launch("n")), {"n": 24})
    with pytest.raises(UnsupportedError, match="scale that may not be 1"):
        lifted(other, "scale", launch("n"))
