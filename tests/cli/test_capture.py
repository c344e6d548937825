"""`tilex capture`, on a program that was written for CUDA."""

import sys
import tomllib
from importlib.util import find_spec

import pytest

from tilex.cli import pipeline
from tilex.cli.main import invoke
from tilex.cli.sources import Options
from tilex.safety.verdict import Verdict

pytestmark = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs triton and torch")

KERNELS = """import triton
import triton.language as tl

@triton.jit
def scale(x, y, n, gain, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, i < n) * gain, i < n)

@triton.jit
def centre(x, x_stride, y, y_stride, bias, n: tl.constexpr, BLOCK: tl.constexpr):
    row, j = tl.program_id(0), tl.arange(0, BLOCK)
    v = tl.load(x + row * x_stride + j, j < n, 0).to(tl.float32)
    if bias is not None:
        v += tl.load(bias + j, j < n, 0)
    tl.store(y + row * y_stride + j, v - tl.sum(v) / n, j < n)

@triton.autotune([triton.Config({"BM": 16, "BN": 32}), triton.Config({"BM": 32, "BN": 32})], key=["M"])
@triton.jit
def outer(a, b, c, M, N, BM: tl.constexpr, BN: tl.constexpr):
    i, j = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    value = tl.load(a + i, i < M)[:, None] * tl.load(b + j, j < N)[None, :]
    tl.store(c + i[:, None] * N + j[None, :], value, (i[:, None] < M) & (j[None, :] < N))

@triton.jit
def pick(x, labels, y, n):
    row = tl.program_id(0)
    label = tl.load(labels + row)
    if label != -100:
        tl.store(y + row, tl.load(x + row * n + label))
"""
PROGRAM = """import torch, triton
from kernels import *

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        dx = torch.empty(dy.shape, device="cuda")
        scale[(triton.cdiv(dy.numel(), 64),)](dy.contiguous(), dx, dy.numel(), 2.0, BLOCK=64)
        return dx

for n in (100, 300):
    x = torch.ones(n, device="cuda:0", requires_grad=True)
    Scale.apply(x).sum().backward()
    assert x.is_cuda and x.grad.tolist() == [2.0] * n

for rows, n, dtype in ((3, 20, torch.float32), (5, 100, torch.bfloat16)):
    x = torch.randn(rows, n + 8, dtype=dtype).cuda()[:, :n]
    y = torch.empty(rows, n, dtype=dtype).to("cuda")
    centre[(rows,)](x, x.stride(0), y, y.stride(0), None, n, triton.next_power_of_2(n), num_warps=2)

a, b, c = torch.ones(40), torch.ones(40), torch.empty(40, 40)
outer[lambda meta: (triton.cdiv(40, meta["BM"]), triton.cdiv(40, meta["BN"]))](a, b, c, 40, 40)
pick[(3,)](torch.ones(3, 7), torch.tensor([6, -100, 0]), torch.empty(3), 7)
torch.cuda.synchronize()
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "program.py").write_text(PROGRAM)
    (folder / "kernels.py.toml").write_text("# Kept.\n")
    assert invoke(["capture", "--", sys.executable, str(folder / "program.py")]) == 0
    return folder / "kernels.py"


@pytest.fixture(scope="module")
def tables(source):
    return tomllib.loads(source.with_name("kernels.py.toml").read_text())


def test_sizes_stay_symbolic(tables):
    assert tables["scale"]["grid"] == ["cdiv(n, BLOCK)"]
    assert tables["scale"]["buffers"] == {"x": "f32[n]", "y": "f32[n]"}
    assert tables["scale"]["scalars"] == {"n": "i32", "gain": "f32"}


def test_what_varies_becomes_variants_and_strides(tables):
    table = tables["centre"]
    assert table["buffers"] == {"x": "TYPE[rows, n]", "y": "TYPE[rows, n]"}
    assert table["variants"] == {"TYPE": ["f32", "bf16"], "BLOCK": [32, 128, 64]}
    assert table["constants"] == {"BLOCK": "next_pow2(n)", "num_warps": 2}
    assert (table["strides"], table["bind"], table["absent"]) == ({"x": ["x_stride", 1]}, {"y_stride": "n"}, ["bias"])


def test_the_source_tells_apart_sizes_that_chanced_to_be_equal(tables):
    assert tables["outer"]["buffers"] == {"a": "f32[M]", "b": "f32[N]", "c": "f32[M, N]"}
    assert tables["outer"]["grid"] == ["cdiv(M, BM)", "cdiv(N, BN)"]


def test_a_skip_value_is_kept(tables):
    assert tables["pick"]["values"] == {"labels": ["0..n", -100]}


def test_the_drafts_prove_their_kernels(source):
    unit = pipeline.open_unit(source, Options())
    assert {pipeline.check_kernel(unit, name, Options()).verdict for name in unit.names} == {Verdict.SAFE}
    assert source.with_name("kernels.py.toml").read_text().startswith("# Kept.\n")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ([sys.executable, "-c", "pass"], "launched no Triton kernel"),
        ([sys.executable, "-c", "raise SystemExit(7)"], "status 7"),
        (["./no such program"], "cannot run"),
    ],
)
def test_a_program_that_gives_nothing_is_bad_input(command, said, capfd):
    assert invoke(["capture", *command]) == 2
    assert said in capfd.readouterr().err
