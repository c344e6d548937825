"""Check and time the outputs of `make corpus` on an NVIDIA GPU, against a copy, PyTorch and their own sources."""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import torch
from problems import ROOT, Problem, add_shared_options, launch_of, measured, report
from workloads import WORKLOADS

from tilex.ir.languages import LANGUAGES, Source
from tilex.run import routes, timing
from tilex.run.gpu import driver
from tilex.run.gpu.resident import Resident

SOURCES, TARGETS = ("msl", "mojo", "triton", "ascendc"), ("triton", "tilelang", "cuda", "mojo")


class Outputs(Problem):
    """One source's conversions, and the source itself if a GPU runs it."""

    def __init__(self, language: str, name: str, is_token: bool, outputs: Path) -> None:
        super().__init__(language, name, is_token)
        files = {t: Source(outputs / language / t / (name + LANGUAGES[t].endings[0]), t) for t in TARGETS}
        self.files = files | ({"source": self.source} if language in TARGETS else {})
        self.labels = list(self.files)
        self._built: dict[str, Resident] = {}

    def work(self, label: str) -> Callable[[], object]:
        if label not in self._built:
            file = self.files[label]
            self._built[label] = Resident(file, self.name, launch_of(file, self.name), self.sizes, self.buffers)
        return self._built[label].bind(self.tensors)

    def requests(self) -> list[routes.Request]:
        return [
            (file, self.name, launch_of(file, self.name), self.sizes)
            for file in self.files.values()
            if file.path.exists()
        ]

    def copy(self) -> Callable[[], object]:
        """Moves as many bytes as the kernel must."""
        moved = sum(self.tensors[key].nbytes for key in (*self.inputs, self.workload.output) if key in self.tensors)
        first, second = torch.randn(2, moved // 8 // 128 * 128, device="cuda")
        return partial(second.copy_, first)

    def rows(self) -> list[dict]:
        head = {"source": self.language, "kernel": self.name, "token": self.is_token}
        rows = {label: {**head, "form": label} for label in self.files}
        works, workload = self.checked(rows), self.workload
        types = dict.fromkeys(workload.halves, torch.float16) | dict.fromkeys(workload.singles, torch.float32)
        pytorch = self.pytorch(types)
        baseline = ("copy", self.copy()) if workload.streams and not self.is_token else ("pytorch", pytorch)
        for label, work in works.items():
            rows[label] |= compared(work, *baseline)
        others = [label for label in works if label not in ("source", self.language)]
        if "source" in works and others and not self.is_token:
            best = min(others, key=lambda label: rows[label][baseline[0]])
            rows[best] |= compared(works[best], "native", works["source"])
            rows["source"] |= compared(works["source"], "pytorch", pytorch) if workload.streams else {}
        return list(rows.values())


def compared(work: Callable[[], object], title: str, baseline: Callable[[], object]) -> dict[str, float]:
    ratio = timing.paired(partial(driver.seconds, work), partial(driver.seconds, baseline), timing.LEAST_ROUNDS)
    times = {"us": ratio.seconds * 1e6, f"{title}_us": ratio.baseline_seconds * 1e6}
    return {title: ratio.median, f"{title}_spread": ratio.spread, **times}


def table(rows: list[dict], title: str, cell: Callable[[dict], str]) -> Iterator[str]:
    forms = (*TARGETS, "source")
    if rows:
        yield f"\n{title}\n{'':22}{''.join(f'{form:>10}' for form in forms)}"
    for kernel, source in dict.fromkeys((row["kernel"], row["source"]) for row in rows):
        own = {row["form"]: cell(row) for row in rows if (row["kernel"], row["source"]) == (kernel, source)}
        yield f"{kernel:14}{source:8}{''.join(own.get(form, '').rjust(10) for form in forms)}"


def summary(rows: list[dict]) -> Iterator[str]:
    large = [row for row in rows if "us" in row and not row["token"]]
    streaming = [row for row in large if "copy" in row]
    yield from table(streaming, "Share of a copy's bandwidth", lambda row: f"{1 / row['copy']:.0%}")
    if shares := [1 / row["copy"] for row in streaming if row["form"] != "source"]:
        yield f"outputs: geometric mean {statistics.geometric_mean(shares):.0%}, least {min(shares):.0%}"
    others = [row for row in large if "copy" not in row]
    yield from table(others, "Time over PyTorch's", lambda row: f"{row['pytorch']:.2f}")
    best = [row for row in large if "native" in row]
    yield from table(best, "Best conversion's time over its source's", lambda row: f"{row['native']:.2f}")
    if ratios := [row["native"] for row in best]:
        yield f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.2f}"
    small = [row for row in rows if "us" in row and row["token"]]
    title = "At the example's sizes: microseconds, ours/PyTorch's"
    yield from table(small, title, lambda row: f"{row['us']:.0f}/{row['pytorch_us']:.0f}")
    for row in (row for row in rows if "us" not in row):
        yield f"FAILED {row['source']}/{row['kernel']} as {row['form']}: {row.get('problem') or row['error']}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--kernel", action="append", help="a glob of kernel names")
    parser.add_argument("-s", "--source", action="append", choices=SOURCES, help="default: all")
    parser.add_argument("--token", action="append", choices=SOURCES, default=[], help="time its example sizes too")
    parser.add_argument("--outputs", type=Path, default=ROOT / "build" / "corpus", help="what make corpus wrote")
    add_shared_options(parser)
    arguments = parser.parse_args()
    names = [name for name in WORKLOADS if any(fnmatch(name, pattern) for pattern in arguments.kernel or "*")]
    sources = arguments.source or SOURCES
    items = [(source, name, False, arguments.outputs) for name in names for source in sources]
    items += [(source, name, True, arguments.outputs) for name in names for source in arguments.token]
    rows = list(measured([partial(Outputs, *item) for item in items], arguments.jobs))
    rows.sort(key=lambda row: (names.index(row["kernel"]), SOURCES.index(row["source"])))
    report(rows, summary(rows), arguments.json)
    done = {(row["source"], row["kernel"], row["token"]) for row in rows}
    return int(len(done) < len(items) or any("us" not in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
