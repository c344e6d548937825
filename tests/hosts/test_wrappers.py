"""`--host`. What PyTorch and MLX would hand to Metal runs on the MSL emulation."""

import re

import numpy as np
import pytest

import tilex
from host_support import emulated_mlx, module_of, mps_module
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import routes

SCALE = """# tilex 1
@kernel(grid=[rows], requires=[n % 4 == 0])
def scale(x: f32[rows, n], y: Out[f32[rows, n]], factor: f32, rows: i32, n: i32):
    for j in range(0, n, 256):
        y[block(0), j:j + 256] = x[block(0), j:j + 256] * factor
"""
# It leaves some of `odd` alone, reads back what it stored in `state`, and has names that MLX looks for.
UPDATE = """# tilex 1
@kernel(grid=[1])
def update(state: Out[f32[4]], odd: Out[i32[6]], total: Out[f32[2]], state_shape: f32, grid_size: i32):
    i = arange(2)
    state[2 * i] = state[2 * i] + state_shape
    odd[2 * i + 1] = i32(state[i]) + i32(grid_size)
    atomic_add(total[0], sum(state[0:4]))
"""
VARIED = """
import triton
import triton.language as tl

@triton.jit
def shift(x, y, NEGATE: tl.constexpr):
    i = tl.arange(0, 8)
    tl.store(y + i, -tl.load(x + i) if NEGATE else tl.load(x + i) + 1)
"""
VARIANTS = {
    "grid": [1],
    "buffers": {"x": "T[8]", "y": "T[8]"},
    "variants": {"T": ["f32", "i32"], "NEGATE": [False, True]},
}


def hosted(text, host, target=()):
    return tilex.lower(tilex.SourceText(text), target, host=host)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def on_mps(torch):
    return mps_module(hosted(SCALE, "torch", "msl").text, "scaling")


def test_an_mps_op_is_traced_and_gives_the_right_values(torch, on_mps):
    def model(x):
        y = torch.empty_like(x)
        torch.ops.tilex_scaling.scale(x + 1, y, 3.0)
        return y - 2

    x = torch.arange(3 * 300.0).reshape(3, 300)
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), 3 * x + 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x.half(), y), "x must be a tensor of torch.float32"),
        (lambda x, y: (x.T.contiguous().T, y), "x must have shape .* and be contiguous"),
        (lambda x, y: (x[:, :6].contiguous(), y[:, :6].contiguous()), "needs n % 4 == 0"),
        (lambda x, y: (x[:3], x[1:]), "x and y must not overlap"),
        (lambda x, y: (x.ravel()[1:9].view(1, 8), y[:1]), "x must start on a multiple of 16 bytes"),
    ],
)
def test_an_op_refuses_what_the_proof_did_not_cover(torch, on_mps, change, message):
    with pytest.raises(ValueError, match=message):
        on_mps.scale_op(*change(torch.ones(4, 8), torch.ones(4, 8)), 2.0)


def test_one_op_stands_before_all_variants(torch):
    lowered = tilex.lower(tilex.SourceText(VARIED, "triton"), "msl", host="torch", launch={"shift": VARIANTS})
    x, y = torch.arange(8, dtype=torch.int32), torch.zeros(8, dtype=torch.int32)
    mps_module(lowered.text, "varied").shift_op(x, y, NEGATE=True)
    assert y.tolist() == (-x).tolist()


def test_a_triton_op_gives_the_right_values(tmp_path):
    pytest.importorskip("triton")
    caller = "\n\ndef call(x, y):\n    getattr(torch.ops, _LIBRARY).scale(x, y, 3.0)\n"
    (tmp_path / "op.py").write_text(hosted(SCALE, "torch", "triton").text + caller)
    x, launch = np.arange(24, dtype="f4").reshape(2, 12), Launch(buffers=dict.fromkeys("xy", "f32[2, 12]"))
    after = routes.run(Source(tmp_path / "op.py", "triton"), "call", launch, {"x": x, "y": 0 * x}).buffers
    np.testing.assert_array_equal(after["y"], 3 * x)


def test_the_kernel_that_mlx_writes_gives_the_right_values():
    mx = pytest.importorskip("mlx.core")
    with emulated_mlx() as texts:
        scale = module_of(hosted(SCALE, "mlx").text).scale
        x = mx.arange(1200.0).reshape(300, 4).T
        assert mx.array_equal(scale(x, factor=2.0), 2 * x)
        assert "packed_float4" in texts[0]
        with pytest.raises(ValueError, match="needs n % 4 == 0"):
            scale(x[:, :6], factor=2.0)
        with pytest.raises(ValueError, match="x must be an array of"):
            scale(x.astype(mx.float16), factor=2.0)


def test_mlx_gets_new_arrays_with_all_that_the_kernel_left_alone():
    mx = pytest.importorskip("mlx.core")
    with emulated_mlx() as texts:
        update = module_of(hosted(UPDATE, "mlx").text).update
        state = mx.array([1.0, 2.0, 3.0, 4.0])
        results = update(state, mx.full(6, 9), mx.array([100.0, 7.0]), 10.0, 1000)
        assert [item.tolist() for item in results] == [[11, 2, 13, 4], [9, 1011, 9, 1002, 9, 9], [130, 7]]
        assert update(state, state_shape=10.0, grid_size=0)[1].tolist() == [0, 11, 0, 2, 0, 0]
    assert not re.search(r"constant \w+\* state|\[\[grid_size", texts[0])


def test_mlx_refuses_an_atomic_that_needs_the_old_contents():
    [answer] = hosted(UPDATE.replace("atomic_add", "atomic_max"), "mlx")
    assert (answer.exit_status, answer.findings[-1].loc.line) == (3, 7)


def test_the_npu_binding_declares_the_stub_as_it_is_defined(tmp_path):
    saved = hosted(SCALE, "torch-npu").save(tmp_path / "my ops")
    assert [path.name for path in saved] == ["kernels.cpp", "kernels.cpp.toml", "binding.cpp", "CMakeLists.txt"]
    kernels, _, binding, cmake = (path.read_text() for path in saved)
    defined, declared = (re.search(r"int launch_scale\(([^)]*)\)", text)[1].split(",") for text in (kernels, binding))
    assert [re.sub(r"\s|\w+$", "", item) for item in defined] == [re.sub(r"\s", "", item) for item in declared]
    assert "scale(Tensor x, Tensor(a1!) y, float factor, SymInt? rows=None, SymInt? n=None) -> ()" in binding
    assert '"this kernel needs n % 4 == 0"' in binding
    assert "TILEX_LIBRARY tilex_my_ops" in binding
    assert "add_library(tilex_my_ops SHARED binding.cpp)" in cmake


def test_a_host_takes_only_its_own_targets():
    with pytest.raises(tilex.InputError, match="the host mlx does not take triton"):
        hosted(SCALE, "mlx", "triton")
