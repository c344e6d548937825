"""Time the Triton that `make ggml` wrote against cuBLAS and PyTorch, on an NVIDIA GPU."""

import runpy
from functools import partial
from pathlib import Path

import torch
import triton

from tilex.run import timing
from tilex.run.gpu import driver
from tilex.run.gpu.programs import Work

OUTPUTS = Path(__file__).parents[2] / "build" / "ggml" / "triton"


def launcher(name: str):
    return runpy.run_path(str(OUTPUTS / f"{name}.py"))[name]


def compare(title: str, ours: Work, baseline: Work) -> None:
    ratio = timing.paired(partial(driver.seconds, ours), partial(driver.seconds, baseline))
    times = f"{ratio.seconds * 1e6:.1f} us against {ratio.baseline_seconds * 1e6:.1f} us"
    print(f"{title}: {times}, {ratio.median:.3f}x (spread {ratio.spread:.3f}) {ratio.outcome}")


def require_close(got: torch.Tensor, wanted: torch.Tensor) -> None:
    error = float((got.double() - wanted).norm() / wanted.norm())
    if not error < 1e-5:
        raise SystemExit(f"wrong values: relative error {error:.1e}")


def matvec(rows: int = 151_936, n: int = 1536) -> None:
    kernel = launcher("kernel_mul_mv_f16_f32_4")
    weight, x = torch.randn(rows, n, device="cuda").half(), torch.randn(n, device="cuda")
    y, half_x, half_y = torch.full((rows,), torch.nan, device="cuda"), x.half(), torch.empty(rows, device="cuda").half()
    kernel(src0=weight, src1=x, dst=y)
    require_close(y, weight.double() @ x.double())
    title = f"matvec {rows} x {n}, cuBLAS in f16"
    compare(title, lambda: kernel(src0=weight, src1=x, dst=y), lambda: torch.mv(weight, half_x, out=half_y))


def norm(rows: int = 16_384, n: int = 1536, eps: float = 1e-5) -> None:
    kernel, baseline = launcher("kernel_rms_norm_f32_4"), torch.nn.functional.rms_norm
    x = torch.randn(rows, n, device="cuda")
    y = torch.full_like(x, torch.nan)
    kernel(args_eps=eps, src0=x, dst=y)
    require_close(y, baseline(x.double(), (n,), eps=eps))
    title = f"RMS norm {rows} x {n}, PyTorch"
    compare(title, lambda: kernel(args_eps=eps, src0=x, dst=y), lambda: baseline(x, (n,), eps=eps))


if __name__ == "__main__":
    print(f"{driver.start()}, PyTorch {torch.__version__}, Triton {triton.__version__}")
    matvec()
    norm()
