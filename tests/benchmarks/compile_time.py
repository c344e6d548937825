"""The time and peak memory of `tilex lower`, start-up included: for ggml's two kernels, and over the corpus."""

import os
import runpy
import statistics
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path

from tilex.lower.targets import TARGETS

CORPUS = Path(__file__).parents[2] / "corpus"
GGML = {"norm.metal": "kernel_rms_norm_f32_4", "mul_mv.metal": "kernel_mul_mv_f16_f32_4"}


def lower(*arguments: object) -> tuple[float, float]:
    """Seconds on the clock, and megabytes."""
    start, command = time.perf_counter(), [sys.executable, "-m", "tilex", "lower", "--no-cache", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    folder = runpy.run_path(str(CORPUS / "ggml" / "fetch.py"))["kernels_folder"]()
    for file, name in GGML.items():
        common = folder / file, "-k", name, "--launch", CORPUS / "ggml" / f"{file}.toml"
        runs = [lower(*common, "-t", target) for target in ("triton", "ascendc", "msl", "cuda")]
        print(f"{name}, worst of four targets: {max(runs)[0]:.2f} s, {max(run[1] for run in runs):.0f} MB")
    sources = [
        p.with_suffix("")
        for name in ("msl", "mojo", "triton", "ascendc")
        for p in sorted(CORPUS.glob(f"{name}/*.toml"))
    ]
    results = {source: lower(source, "-t", target) for source, target in zip(sources, cycle(TARGETS))}
    seconds, megabytes = zip(*results.values(), strict=True)
    print(f"{len(sources)} corpus sources, each to one target, by turns:")
    print(f"  median {statistics.median(seconds):.2f} s, {statistics.median(megabytes):.0f} MB")
    print(
        f"  worst {max(seconds):.2f} s ({max(results, key=results.get).relative_to(CORPUS)}), {max(megabytes):.0f} MB"
    )


if __name__ == "__main__":
    main()
