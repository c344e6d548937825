"""Lift two of llama.cpp's Metal kernels as they stand, lower them to four languages, and run them all."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

from tilex.cli.sources import Options
from tilex.ir.languages import LANGUAGES
from tilex.run.verify import Settings

HERE = Path(__file__).parent
OUT = HERE.parent.parent / "build" / "ggml"
TARGETS = ("triton", "ascendc", "msl", "cuda")


def normalised(src0, args_eps):
    return {"dst": src0 / np.sqrt(np.mean(src0 * src0, axis=-1, keepdims=True) + args_eps)}


def product(src0, src1):
    return {"dst": src0 @ src1}


KERNELS = {"kernel_rms_norm_f32_4": ("norm.metal", normalised), "kernel_mul_mv_f16_f32_4": ("mul_mv.metal", product)}


def tilex(*arguments: object) -> None:
    print("$ tilex", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "tilex", *map(str, arguments)], check=True)


def main() -> int:
    folder = runpy.run_path(str(HERE / "fetch.py"))["kernels_folder"]()
    checks = runpy.run_path(str(HERE.parent / "verify.py"))
    agreed = []
    for name, (file, reference) in KERNELS.items():
        launch, lifted = HERE / f"{file}.toml", OUT / f"{name}.tile"
        OUT.mkdir(parents=True, exist_ok=True)
        tilex("lift", folder / file, "-k", name, "--launch", launch, "-o", lifted)
        print(lifted.read_text())
        for target in TARGETS:
            (OUT / target).mkdir(exist_ok=True)
            tilex("lower", lifted, "--target", target, "-o", OUT / target / (name + LANGUAGES[target].endings[0]))
        outputs = checks["written_outputs"](OUT, name, TARGETS)
        trial = checks["trial_of"](folder / file, name, reference, outputs, Settings(), Options(launch=launch))
        agreed.append(checks["report"](f"\n{name}, against NumPy", trial.run()))
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
