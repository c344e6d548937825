"""The Triton lifter: its IR in the interpreter against the source in Triton's, what it infers, and what it refuses."""

import textwrap
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tilex.ir import walk
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.interpret import interpret
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.ops import Dot, If
from tilex.ir.types import F16, F32, I32
from tilex.ir.validate import validate
from tilex.lift.triton import open_module
from tilex.run import routes

needs_triton = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs triton and torch")

SOURCE = Source(Path(__file__).parent / "triton_kernels" / "constructs.py", "triton")
NAMES = ["integers", "functions", "combining", "shapes", "control", "atomics", "windows", "tuned"]
BUFFERS = {"x": "f32[64]", "k": "i32[64]", "y": "f32[8, 64]", "z": "i32[8, 64]"}
LAUNCH = Launch(grid=[1], buffers=BUFFERS, scalars={"n": "i32"})
HEAD = "import triton\nimport triton.language as tl\n\n@triton.jit\n"


@pytest.fixture(scope="module")
def module():
    return open_module(SOURCE)


@pytest.fixture
def lifted(tmp_path):
    def lift(text, head=HEAD, **launch):
        path = tmp_path / "kernel.py"
        path.write_bytes((head + textwrap.dedent(text).lstrip("\n")).encode())
        return next(open_module(Source(path, "triton")).lift("kernel", Launch(**launch)))

    return lift


def test_helpers_are_no_kernels(module):
    assert module.kernel_names() == NAMES


@needs_triton
@pytest.mark.parametrize("n", [2, 7])
@pytest.mark.parametrize("name", NAMES)
def test_ir_computes_what_triton_does(name, n, module):
    generator = np.random.default_rng(n)
    before = {
        "x": generator.uniform(-3, 3, 64).astype(np.float32),
        "k": generator.integers(-(2**20), 2**20, 64, np.int32),
        "y": generator.uniform(-1, 1, 512).astype(np.float32),
        "z": generator.integers(-9, 9, 512, np.int32),
    }
    kernel, ours = next(module.lift(name, LAUNCH)), {key: value.copy() for key, value in before.items()}
    validate(kernel)
    interpret(kernel, ours | {"n": n})
    theirs = routes.run(SOURCE, name, LAUNCH, before | {"n": n}).buffers
    assert any((ours[key] != before[key]).any() for key in "yz")
    np.testing.assert_array_equal(ours["z"], theirs["z"].reshape(-1))
    np.testing.assert_allclose(ours["y"], theirs["y"].reshape(-1), rtol=2e-5, atol=2e-5)


def test_the_first_config_gives_the_hints(module):
    kernel = next(module.lift("tuned", LAUNCH))
    assert (kernel.threads, kernel.stages) == ((64,), 5)


def test_types_follow_from_use(lifted):
    kernel = lifted("""
        def kernel(table, ids, out, gain, width, BLOCK: tl.constexpr):
            cols = tl.arange(0, BLOCK)
            row = tl.load(table + tl.load(ids + tl.program_id(0)) * width + cols, mask=cols < width)
            tl.store(out + tl.program_id(0) * width + cols, (row * gain).to(tl.float16), mask=cols < width)
    """)
    assert [item.dtype for item in kernel.params] == [F32, I32, F16, F32, I32]
    assert "BLOCK = 1024, a default" in kernel.inferred


def test_a_flag_stays_an_argument_unless_one_side_cannot_be_lifted(lifted):
    kernel = lifted("""
        def kernel(x_ptr, TWICE: tl.constexpr, TINY: tl.constexpr):
            value = tl.load(x_ptr)
            if TINY:
                value = value.to(tl.float8e4b15).to(tl.float32)
            if TWICE:
                tl.store(x_ptr + 1, value)
            tl.store(x_ptr, value + 1)
    """)
    assert list(kernel.scalars) == ["TWICE"]
    assert "TINY = 0, a default" in kernel.inferred
    assert sum(isinstance(stmt, If) for stmt in kernel.body) == 1


@pytest.mark.parametrize(
    ("option", "tf32"), [("", True), (", input_precision='ieee'", False), (", allow_tf32=False", False)]
)
def test_a_product_is_cut_to_tf32_only_where_triton_would(option, tf32, lifted):
    kernel = lifted(f"""
        def kernel(x_ptr):
            cells = x_ptr + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
            tl.store(cells, tl.dot(tl.load(cells), tl.load(cells){option}))
    """)
    assert [node.tf32 for node in walk.postorder(walk.all_inputs(kernel.body)) if isinstance(node, Dot)] == [tf32]


def test_the_file_is_never_run_and_its_encoding_changes_nothing(lifted, tmp_path):
    body = "def kernel(x_ptr):\n\ttl.store(x_ptr, 1.5)  # größer\n"
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    odd = lifted(body.replace("\n", "\r\n"), head="\ufeff" + trap + HEAD)
    assert odd.body == lifted(body).body
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("tl.store(x_ptr, tl.load(x_ptr).to(tl.float64))", UnsupportedError, "tl.float64"),
        ("tl.store(x_ptr, tl.load(x_ptr, volatile=True))", UnsupportedError, "volatile"),
        ("tl.inline_asm_elementwise('', '', [], tl.int32, True, 1)", UnsupportedError, "inline_asm"),
        ("tl.store(x_ptr + tl.arange(0, 12), 0)", InputError, "powers of two"),
        ("tl.store(x_ptr, missing)", InputError, "missing is not defined"),
        ("for i in tl.static_range(10**9): pass", InputError, "limit"),
        ("kernel(x_ptr)", InputError, "nest deeper"),
    ],
)
def test_refusals_name_the_line(line, error, message, lifted):
    with pytest.raises(error, match=message) as raised:
        lifted(f"def kernel(x_ptr):\n    {line}\n")
    assert raised.value.loc.line == 6


def test_flags_for_the_machine_are_those_of_sm_90_unless_given(lifted):
    head = (
        "import probe, torch\nIS_AMD, IS_TF32_SUPPORTED = probe.amd(), probe.tf32()\n"
        "try:\n    maths = probe.maths()\n"
        "except ImportError:\n    import triton.language.extra.libdevice as maths\n"
        "STEP = 1 if IS_AMD else 2 if IS_TF32_SUPPORTED else 3\n"
    )
    rule = "@triton.heuristics({'PLAIN': lambda args: isinstance(args['x_ptr'], torch.Tensor)})\n@triton.jit"
    head += HEAD.replace("@triton.jit", rule)
    body = "def kernel(x_ptr, PLAIN: tl.constexpr):\n    tl.store(x_ptr + STEP * PLAIN, maths.tanh(tl.load(x_ptr)))\n"
    kernel = lifted(body, head=head)
    assert kernel.body[-1].access.index[0].value == 2
    assert {"IS_AMD is False, as on sm_90", "maths is Triton's libdevice"} <= set(kernel.inferred)
    assert lifted(body, head=head, constants={"IS_AMD": True}).body[-1].access.index[0].value == 1


def test_a_guessed_tile_is_short_where_the_source_forbids_a_long_one(lifted):
    text = """
        def kernel(y, BLOCK: tl.constexpr):
            tl.static_assert(BLOCK <= {})
            tl.store(y + tl.arange(0, BLOCK), 1.0)
        """
    assert "BLOCK = 1024, a default" in lifted(text.format(2048)).inferred
    assert "BLOCK = 64, a default" in lifted(text.format(512)).inferred


def test_a_global_that_a_function_changes_is_not_guessed(lifted):
    head = "GAIN = 1\ndef set_up():\n    global GAIN\n    GAIN = 2\nset_up()\n" + HEAD
    with pytest.raises(UnsupportedError, match="GAIN"):
        lifted("def kernel(x_ptr):\n    tl.store(x_ptr, GAIN)\n", head=head)
