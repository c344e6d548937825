"""Kernels of libraries that cannot be imported without a GPU, and guesses that the first try gets wrong."""

import textwrap
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tilex.cli import pipeline
from tilex.cli.sources import Options
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.interpret import interpret
from tilex.ir.spelling import format_expression
from tilex.ir.types import BOOL, F32, I8, I32, I64
from tilex.run import routes
from tilex.run.admitted import Admitted
from tilex.run.verify import verify
from tilex.safety.verdict import Verdict

needs_triton = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs triton and torch")
HEAD = "import triton\nimport triton.language as tl\n\n@triton.jit\n"


@pytest.fixture(scope="module")
def unit():
    return pipeline.open_unit(Path(__file__).parent / "triton_kernels" / "serving.py", Options())


@pytest.fixture
def run(unit):
    """The buffers after a kernel that is proved, and whose IR and source must leave the same."""

    def both(name, **values):
        result = pipeline.check_kernel(unit, name, Options())
        assert result.verdict in (Verdict.SAFE, Verdict.CONDITIONAL)
        outcome = routes.run(unit.source, name, unit.launch(name), values)
        assert "only the definitions" in outcome.route
        interpret(result.kernel, values)
        for key, array in outcome.buffers.items():
            np.testing.assert_array_equal(values[key], array)
        return outcome.buffers

    return both


@pytest.fixture
def written(tmp_path):
    def unit_of(text, head=HEAD):
        (tmp_path / "k.py").write_text(head + textwrap.dedent(text).lstrip("\n"))
        return pipeline.open_unit(tmp_path / "k.py", Options())

    return unit_of


def floats(*numbers):
    return np.array(numbers, np.float32)


@needs_triton
def test_fp8_rounds_ties_to_even_and_saturates(run):
    edges = floats(17, 19, 1e9, -np.inf, np.nan, -0.0, 2**-10, 3 * 2**-10, 2**-17, 464, 61440, 15 * 2**-10)
    random = np.random.default_rng(0)
    rest = random.integers(-64, 64, 244) * 2.0 ** random.integers(-22, 11, 244)
    x, codes = np.concatenate([edges, floats(*rest)]), np.arange(256, dtype=np.uint8)
    after = run("eight_bits", x=x, codes=codes, y=np.zeros(512, np.float32), z=np.zeros(512, np.uint8))
    assert after["z"][:8].tolist() == [0x58, 0x5A, 0x7E, 0xFE, 0x7F, 0x80, 0, 2]
    assert after["y"][[1, 0x7E, 256 + 0x7B, 256 + 0xFC]].tolist() == [2**-9, 448, 57344, -np.inf]


@needs_triton
def test_pointers_may_choose_between_buffers(run):
    outputs = {name: np.zeros(16, np.float32) for name in ("even", "odd")}
    after = run("two_buffers", first=floats(1, 2, 3), second=floats(4, 5, 6, 7, 8), n=5, **outputs)
    assert after["odd"][8:].tolist() == [4, 8, 12, 16, 20, -4, -4, -4]


@needs_triton
def test_pythons_connectives_act_on_each_element(run):
    after = run("connectives", x=floats(-1, 0, 0, 1, 0, 0, 0.125, 0), y=np.full(8, 9, np.float32), n=7)
    assert after["y"].tolist() == [-0.25, 0, 0.5, 0.75, 9, 9, 0.125, 0.5]


@needs_triton
def test_topk_and_pytorchs_types(run):
    after = run("greatest", x=np.array([1, 5, -2], np.float16), y=np.zeros(4, np.float32))
    assert after["y"].tolist() == [10, 2, -4, -2 * 65504]


@needs_triton
def test_a_static_method_is_a_kernel_and_a_remainder_by_hand_keeps_its_sign(run):
    assert run("Rows_kernel", y=np.zeros(9, np.int32), n=3)["y"].tolist() == [-2, -1, 0, -2, -1, 0, 1, 2, 0]


def test_a_closure_and_gluon_are_listed_and_refused(unit, written):
    assert "make_kernel" in unit.names
    with pytest.raises(UnsupportedError, match="takes factor from the code around it"):
        next(unit.lift("make_kernel"))
    gluon = written("def kernel(y):\n    pass\n", head="from triton.experimental import gluon\n@gluon.jit\n")
    with pytest.raises(UnsupportedError, match="Gluon"):
        next(gluon.lift(*gluon.names))


def test_a_refusal_names_the_helpers_own_line(written):
    unit = written("def helper():\n    return missing\n@triton.jit\ndef kernel(y):\n    tl.store(y, helper())\n")
    with pytest.raises(InputError) as raised:
        next(unit.lift("kernel"))
    assert (raised.value.loc.line, raised.value.loc.caller.line) == (6, 9)


def test_defaults_that_contradict_each_other_are_revised(written):
    unit = written("""
        def kernel(x, y, WIDTH: tl.constexpr, GROUPS: tl.constexpr, BITS: tl.constexpr, WINDOW: tl.constexpr):
            i = tl.arange(0, WIDTH)
            groups = tl.reshape(tl.load(x + i, i < WINDOW if WINDOW > 0 else None), [GROUPS, 8])
            tl.store(y + tl.arange(0, GROUPS), tl.sum(groups, 1) * 2**BITS)
    """)
    constants = unit.module.completed("kernel", unit.launch("kernel")).constants
    assert constants["WIDTH"] == constants["GROUPS"] * 8
    assert constants["WINDOW"] == 0


def test_a_use_that_needs_a_type_overrides_a_hint(written):
    unit = written("""
        def kernel(cursor, keys, starts, token_ids, y, is_live):
            slot, start = tl.atomic_add(cursor, 1), 0
            if slot > 3:
                start = tl.load(starts)
            low = tl.load(keys, is_live, 0) & 0xFFFFFFFF
            tl.store(y + slot, (low + start + tl.load(token_ids)).to(tl.float32))
    """)
    assert [item.dtype for item in next(unit.lift("kernel")).params] == [I32, I64, I32, I32, F32, BOOL]


def test_a_loaded_bound_of_positions_is_an_integer_and_a_divisor_of_a_tile_is_small(written):
    unit = written("""
        def kernel(x, ends, y, WIDTH: tl.constexpr, PARTS: tl.constexpr):
            i = tl.arange(0, WIDTH // PARTS)
            tl.store(y + i, 1.0, (i < tl.load(ends) - 1) & (tl.load(x + i) * 0.5 < i))
    """)
    kernel = next(unit.lift("kernel"))
    assert [item.dtype for item in kernel.params] == [F32, I32, F32]
    assert {"WIDTH = 1024, a default", "PARTS = 4, a default"} <= set(kernel.inferred)


def test_sizes_are_found_where_an_outer_one_must_hold_an_inner_one(written, tmp_path):
    launch = '[kernel]\ngrid = [1]\nbuffers = { y = "f32[a, b]" }\nrequires = ["a * b >= 64 * b"]\n'
    (tmp_path / "k.py.toml").write_text(launch)
    kernel = next(written("def kernel(y):\n    tl.store(y, 1.0)\n").lift("kernel"))
    assert Admitted(kernel).near({"a": 1, "b": 1}) == {"a": 64, "b": 1}


def test_no_default_is_revised_so_as_to_pass_over_a_fault(written):
    unit = written("""
        def kernel(y, COUNT: tl.constexpr):
            tl.store(y, 1.0)
            for k in tl.static_range(COUNT):
                tl.store(y + tl.arange(0, 12), 2.0)
    """)
    with pytest.raises(InputError, match="powers of two"):
        next(unit.lift("kernel"))


def test_a_launch_may_give_a_constant_through_a_variable_and_an_integer_product_is_of_bytes(written):
    unit = written("""
        def kernel(a, b, y, SIDE: tl.constexpr, STEPS: tl.constexpr):
            cells = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
            total = tl.zeros([SIDE, SIDE], tl.int32)
            for _ in range(STEPS):
                total += tl.dot(tl.load(a + cells), tl.load(b + cells))
            tl.store(y + cells, total)

        def host(a, b, y):
            side, steps = 32, 1
            steps += len(a)
            kernel[(1,)](a, b, y, side, STEPS=steps)
    """)
    kernel = next(unit.lift("kernel"))
    assert "SIDE = 32, as launched in this file" in kernel.inferred
    assert [item.dtype for item in kernel.params] == [I8, I8, I32, I32]


@needs_triton
def test_an_extent_that_a_flag_chooses_reaches_the_sources_run(written):
    unit = written("""
        def kernel(y, N: tl.constexpr, M: tl.constexpr, LONG: tl.constexpr):
            for k in range(N if LONG else M):
                tl.store(y + k, 1.0 + k)
    """)
    kernel = pipeline.check_kernel(unit, "kernel", Options()).kernel
    assert "where" in format_expression(kernel.buffers["y"].shape[0])
    verification = verify(kernel, unit.source, unit.launch("kernel"), None, [], work=200)
    assert verification.passed
    assert verification.comparisons


def test_a_sum_that_is_split_one_way_has_one_block_on_that_axis(written):
    unit = written("""
        def kernel(x, y, n, SPLIT_K: tl.constexpr):
            i, total = tl.program_id(1) * 64 + tl.arange(0, 64), 0.0
            for k in range(tl.cdiv(n, 64 * SPLIT_K)):
                total += tl.sum(tl.load(x + tl.program_id(0) * n + i + k * 64 * SPLIT_K, i < n - k * 64 * SPLIT_K, 0))
            tl.store(y + tl.program_id(0), total)
    """)
    result = pipeline.check_kernel(unit, "kernel", Options())
    assert (result.verdict, format_expression(result.kernel.grid[1])) == (Verdict.CONDITIONAL, "1")


def test_a_named_stride_nests_round_products_of_sizes_unless_they_span_its_axis(written):
    unit = written("""
        def kernel(y, stride_head, stride_row, CHUNKS: tl.constexpr, K: tl.constexpr, V: tl.constexpr):
            k, v = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
            for chunk in range(CHUNKS):
                place = y + tl.program_id(0) * stride_head + chunk * K * V + k * stride_row + v
                tl.store(place, 1.0, (k < K) & (v < V))
    """)
    strides = pipeline.check_kernel(unit, "kernel", Options()).kernel.buffers["y"].strides
    assert [sorted(format_expression(stride).split(" * ")) for stride in strides] == [
        ["stride_head"],
        ["K", "V"],
        ["stride_row"],
        ["1"],
    ]
