"""Check and time the outputs of `make corpus` on an NVIDIA GPU, against a copy, PyTorch and their own sources."""

import argparse
import inspect
import json
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np
import torch
from workloads import WORKLOADS

from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import launch_path, read_launches
from tilex.run import doctor, routes, timing
from tilex.run.gpu import driver
from tilex.run.job import Job, find_name, storage_dtype
from tilex.run.resolve import Resolution

ROOT = Path(__file__).parents[2]
SOURCES, TARGETS = ("msl", "mojo", "triton", "ascendc"), ("triton", "tilelang", "cuda", "mojo")
#: The most that the norm of the error may be, over the norm of the right values.
TOLERANCE = 1e-4


class Problem:
    """One kernel from one source, at one size. Its buffers exist only between `fill` and `release`."""

    def __init__(self, language: str, name: str, is_token: bool, outputs: Path) -> None:
        self.language, self.name, self.is_token, self.workload = language, name, is_token, WORKLOADS[name]
        source = Source(ROOT / "corpus" / language / (name + LANGUAGES[language].endings[0]), language)
        example = read_launches(launch_path(source.path))[name].example
        self.sizes = example if is_token else example | self.workload.sizes
        self.shapes = self._job(source)
        files = {t: Source(outputs / language / t / (name + LANGUAGES[t].endings[0]), t) for t in TARGETS}
        self.files = files | ({"source": source} if language in TARGETS else {})
        self.tensors: dict[str, torch.Tensor] = {}
        self._built = {}

    def _job(self, source: Source) -> Job:
        """Its buffers on the host are never touched, so they cost nothing."""
        job = Resolution(source, self.name, read_launches(launch_path(source.path))[self.name], self.sizes, True).job
        named = {*inspect.signature(self.workload.pytorch).parameters, self.workload.output}
        kept = {key: count for key, count in job.unfilled.items() if find_name(key, named)}
        buffers = {key: np.empty(count, storage_dtype(job.dtypes[key])) for key, count in kept.items()}
        return replace(job, buffers=buffers, unfilled={k: n for k, n in job.unfilled.items() if k not in kept})

    def fill(self) -> None:
        for key in self.shapes.buffers:
            shape, dtype = self.shapes.layouts[key].shape, self.shapes.dtypes[key]
            if dtype.is_float:
                self.tensors[key] = torch.randn(shape, device="cuda", dtype=getattr(torch, f"float{dtype.bits}"))
            else:
                self.tensors[key] = torch.randint(self.sizes.get("context", 1), shape, device="cuda", dtype=torch.int32)

    def release(self) -> None:
        self.tensors.clear()
        torch.cuda.empty_cache()

    def work(self, label: str) -> Callable[[], object]:
        if label not in self._built:
            job = self._job(self.files[label])
            self._built[label] = job, routes.gpu_program(job)
        job, program = self._built[label]
        tensors = {key: self.tensors[find_name(key, self.tensors)] for key in job.buffers}
        return program.bind(job, {key: driver.Memory(t.data_ptr(), t.nbytes) for key, t in tensors.items()})

    def requests(self) -> list[routes.Request]:
        files = [file for file in self.files.values() if file.path.exists()]
        return [(file, self.name, read_launches(launch_path(file.path))[self.name], self.sizes) for file in files]

    def pytorch(self, types: dict[str, torch.dtype]) -> Callable[[], torch.Tensor]:
        given = self.sizes | {key: tensor.to(types.get(key, tensor.dtype)) for key, tensor in self.tensors.items()}
        return partial(self.workload.pytorch, *(given[key] for key in self._inputs))

    @property
    def _inputs(self) -> list[str]:
        return list(inspect.signature(self.workload.pytorch).parameters)

    def checked(self, rows: dict[str, dict]) -> dict[str, Callable[[], object]]:
        """The forms that give the right values. Each form's error, or what stopped it, goes into its row."""
        wanted = self.pytorch({key: torch.float64 for key, t in self.tensors.items() if t.is_floating_point()})()
        output, works = self.tensors[self.workload.output], {}
        before = output.clone()
        for label, row in rows.items():
            try:
                work = self.work(label)
                output.copy_(before)
                work()
                row["error"] = float((output.double() - wanted).norm() / wanted.double().norm())
                works |= {label: work} if row["error"] < TOLERANCE else {}
            except Exception as error:
                row["problem"] = f"{type(error).__name__}: {error}"[-400:]
        return works

    def copy(self) -> Callable[[], object]:
        """Moves as many bytes as the kernel must."""
        moved = sum(self.tensors[key].nbytes for key in (*self._inputs, self.workload.output) if key in self.tensors)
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


def serve(share: list[tuple], barrier, turn, results) -> None:
    """All processes compile at once, and then each has the GPU to itself in turn."""
    rows = []
    try:
        try:
            driver.start()
            problems = [Problem(*item) for item in share]
            routes.prepare([request for problem in problems for request in problem.requests()], gpu=True)
            for problem in problems:
                problem.fill()
                for label in problem.files:
                    with suppress(Exception):  # the check will report it
                        problem.work(label)()
                driver.synchronize()
                problem.release()
        finally:
            barrier.wait()
        with turn:
            for problem in problems:
                problem.fill()
                rows += problem.rows()
                problem.release()
    finally:
        results.put(rows)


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
    parser.add_argument("--json", type=Path, help="write every figure here")
    parser.add_argument("-j", "--jobs", type=int, default=min(os.cpu_count() or 1, 16), help="each takes up to 3 GB")
    arguments = parser.parse_args()
    names = [name for name in WORKLOADS if any(fnmatch(name, pattern) for pattern in arguments.kernel or "*")]
    sources = arguments.source or SOURCES
    items = [(source, name, False, arguments.outputs) for name in names for source in sources]
    items += [(source, name, True, arguments.outputs) for name in names for source in arguments.token]
    count, context = min(arguments.jobs, len(items)), multiprocessing.get_context("spawn")
    shared = context.Barrier(count), context.Lock(), context.Queue()
    for k in range(count):
        context.Process(target=serve, args=(items[k::count], *shared)).start()
    rows = [row for _ in range(count) for row in shared[2].get()]
    rows.sort(key=lambda row: (names.index(row["kernel"]), SOURCES.index(row["source"])))
    machine = {item.name: item.found for item in doctor.toolchains() if item.found}
    print(*(f"{name}: {found}" for name, found in machine.items()), *summary(rows), sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
    done = {(row["source"], row["kernel"], row["token"]) for row in rows}
    return int(len(done) < len(items) or any("us" not in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
