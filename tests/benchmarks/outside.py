"""What the benchmarks of other projects' kernels share: converting one as it stands, checking it and timing it."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch
from problems import ROOT, launch_of

import tilex
from tilex.ir.languages import LANGUAGES, Source
from tilex.run import timing
from tilex.run.gpu import driver
from tilex.run.gpu.programs import Work
from tilex.run.gpu.resident import Resident

OUTPUTS = ROOT / "build" / "outside"


def converted(source: Path, name: str, launch: Path, target: str, sizes: Mapping, tensors: Mapping) -> Work:
    """One launch of the kernel's conversion, on these tensors."""
    output = Source(OUTPUTS / target / (name + LANGUAGES[target].endings[0]), target)
    output.path.parent.mkdir(parents=True, exist_ok=True)
    tilex.lower(source, target, kernels=name, launch=launch).save(output.path)
    return Resident(output, name, launch_of(output, name), sizes, tensors).bind(tensors)


def require_close(work: Work, output: torch.Tensor, wanted: torch.Tensor, tolerance: float = 1e-5) -> None:
    output.fill_(torch.nan)
    work()
    error = float((output.double() - wanted).norm() / wanted.norm())
    if not error < tolerance:
        raise SystemExit(f"wrong values: relative error {error:.1e}")


def compare(title: str, ours: Work, baseline: Work) -> None:
    ratio = timing.paired(partial(driver.seconds, ours), partial(driver.seconds, baseline))
    times = f"{ratio.seconds * 1e6:.1f} us against {ratio.baseline_seconds * 1e6:.1f} us"
    print(f"{title}: {times}, {ratio.median:.3f}x (spread {ratio.spread:.3f}) {ratio.outcome}", flush=True)
