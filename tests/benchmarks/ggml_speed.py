"""Convert three of llama.cpp's Metal kernels as they stand, and time them against cuBLAS and PyTorch on a GPU."""

import argparse
import runpy
from collections.abc import Callable
from pathlib import Path

import torch
import triton
from outside import compare, converted, require_close
from problems import ROOT

from tilex.cli.tunings import GPU_TARGETS
from tilex.run.gpu import driver
from tilex.run.gpu.programs import Work

LAUNCHES = ROOT / "corpus" / "ggml"
#: Takes a file's stem, a kernel's name, its sizes and its tensors.
Converter = Callable[[str, str, dict, dict], Work]


def matvec(convert: Converter, rows: int = 151_936, n: int = 1536) -> None:
    weight, x = torch.randn(rows, n, device="cuda").half(), torch.randn(n, device="cuda")
    y, half_x, half_y = torch.empty(rows, device="cuda"), x.half(), torch.empty(rows, device="cuda").half()
    work = convert("mul_mv", "kernel_mul_mv_f16_f32_4", {"rows": rows, "n": n}, {"src0": weight, "src1": x, "dst": y})
    require_close(work, y, weight.double() @ x.double())
    compare(f"matvec {rows} x {n}, cuBLAS in f16", work, lambda: torch.mv(weight, half_x, out=half_y))


def norm(convert: Converter, rows: int = 16_384, n: int = 1536, eps: float = 1e-5) -> None:
    x, y = torch.randn(2, rows, n, device="cuda")
    work = convert("norm", "kernel_rms_norm_f32_4", {"rows": rows, "n": n, "args_eps": eps}, {"src0": x, "dst": y})
    require_close(work, y, torch.nn.functional.rms_norm(x.double(), (n,), eps=eps))
    compare(f"RMS norm {rows} x {n}, PyTorch", work, lambda: torch.nn.functional.rms_norm(x, (n,), eps=eps))


def matmul(convert: Converter, n: int = 4096) -> None:
    """The kernel rounds its f32 operand to f16. It writes f32, where cuBLAS writes f16."""
    weight, (x, y) = torch.randn(n, n, device="cuda").half(), torch.randn(2, n, n, device="cuda")
    sizes = dict.fromkeys(("rows", "tokens", "k"), n)
    work = convert("mul_mm", "kernel_mul_mm_f16_f32", sizes, {"src0": weight, "src1": x, "dst": y})
    require_close(work, y, x.half().double() @ weight.double().T, tolerance=1e-4)
    compare(f"matmul {n} x {n} x {n}, a cast and then cuBLAS", work, lambda: torch.mm(x.half(), weight.T))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="ggml-metal/kernels; default: the pinned release's")
    parser.add_argument("-t", "--target", choices=GPU_TARGETS, default="triton")
    arguments = parser.parse_args()
    folder = arguments.folder or runpy.run_path(str(LAUNCHES / "fetch.py"))["kernels_folder"]()

    def convert(stem: str, name: str, sizes: dict, tensors: dict) -> Work:
        launch = LAUNCHES / f"{stem}.metal.toml"
        return converted(folder / f"{stem}.metal", name, launch, arguments.target, sizes, tensors)

    print(f"{driver.start()}, PyTorch {torch.__version__}, Triton {triton.__version__}")
    for measure in (matvec, norm, matmul):
        measure(convert)


if __name__ == "__main__":
    main()
