"""What the corpus's GPU benchmarks share: inputs, the check of values, and compiling in many processes at once."""

import inspect
import json
import multiprocessing
import os
from abc import ABC, abstractmethod
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from workloads import WORKLOADS

from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import Launch, launch_path, read_launches
from tilex.run import doctor, routes
from tilex.run.gpu import driver
from tilex.run.gpu.programs import Work
from tilex.run.gpu.resident import Resident

ROOT = Path(__file__).parents[2]
#: The most that the norm of the error may be, over the norm of the right values.
TOLERANCE = 1e-4
_BUILT, _ENDED = "built", "ended"


def launch_of(source: Source, name: str) -> Launch:
    return read_launches(launch_path(source.path))[name]


class Problem(ABC):
    """One kernel of the corpus at one size, in several forms. Its buffers exist only between `fill` and `release`."""

    labels: Sequence[str]

    def __init__(self, language: str, name: str, is_token: bool = False) -> None:
        self.language, self.name, self.is_token, self.workload = language, name, is_token, WORKLOADS[name]
        self.source = Source(ROOT / "corpus" / language / (name + LANGUAGES[language].endings[0]), language)
        launch = launch_of(self.source, name)
        self.sizes = launch.example if is_token else launch.example | self.workload.sizes
        self.inputs = list(inspect.signature(self.workload.pytorch).parameters)
        self.buffers = [key for key in launch.buffers if key in (*self.inputs, self.workload.output)]
        self._shapes = Resident(self.source, name, launch, self.sizes, self.buffers).job
        self.tensors: dict[str, torch.Tensor] = {}

    @abstractmethod
    def requests(self) -> list[routes.Request]:
        """What must be built."""

    @abstractmethod
    def work(self, label: str) -> Work:
        """A form, bound to `tensors`."""

    @abstractmethod
    def rows(self) -> list[dict]:
        """Check and time every form."""

    def fill(self) -> None:
        for key in self.buffers:
            shape, dtype = self._shapes.layouts[key].shape, self._shapes.dtypes[key]
            if dtype.is_float:
                self.tensors[key] = torch.randn(shape, device="cuda", dtype=getattr(torch, f"float{dtype.bits}"))
            else:
                self.tensors[key] = torch.randint(self.sizes.get("context", 1), shape, device="cuda", dtype=torch.int32)

    def release(self) -> None:
        self.tensors.clear()
        torch.cuda.empty_cache()

    def pytorch(self, types: dict[str, torch.dtype]) -> Callable[[], torch.Tensor]:
        given = self.sizes | {key: tensor.to(types.get(key, tensor.dtype)) for key, tensor in self.tensors.items()}
        return partial(self.workload.pytorch, *(given[key] for key in self.inputs))

    def checked(self, rows: dict[str, dict]) -> dict[str, Work]:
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


def _serve(share: list[Callable[[], Problem]], go, turn, messages) -> None:
    """Compile, wait for `go`, and then take a turn on the GPU."""
    try:
        try:
            driver.start()
            problems = [make() for make in share]
            routes.prepare([request for problem in problems for request in problem.requests()], gpu=True)
            for problem in problems:
                problem.fill()
                for label in problem.labels:
                    with suppress(Exception):  # the check will report it
                        problem.work(label)()
                driver.synchronize()
                problem.release()
        finally:
            messages.put(_BUILT)
        go.wait()
        with turn:
            for problem in problems:
                problem.fill()
                for row in problem.rows():
                    messages.put(row)
                problem.release()
    finally:
        messages.put(_ENDED)


def measured(problems: list[Callable[[], Problem]], jobs: int, stragglers: int = 0) -> Iterator[dict]:
    """Each row as soon as it is timed. Timing starts when all processes have compiled, but for `stragglers`."""
    count, context = min(jobs, len(problems)), multiprocessing.get_context("spawn")
    go, turn, messages = context.Event(), context.Lock(), context.Queue()
    for k in range(count):
        context.Process(target=_serve, args=(problems[k::count], go, turn, messages)).start()
    building = running = count
    while running:
        message = messages.get()
        building, running = building - (message == _BUILT), running - (message == _ENDED)
        if building <= stragglers:
            go.set()
        if isinstance(message, dict):
            yield message


def add_shared_options(parser: ArgumentParser, jobs_a_core: int = 1) -> None:
    jobs = min(os.cpu_count() or 1, 16) * jobs_a_core
    parser.add_argument("--json", type=Path, help="write every figure here")
    parser.add_argument("-j", "--jobs", type=int, default=jobs, help="each takes up to 3 GB")


def report(rows: list[dict], summary: Iterable[str], json_path: Path | None) -> None:
    machine = {item.name: item.found for item in doctor.toolchains() if item.found}
    print(*(f"{name}: {found}" for name, found in machine.items()), *summary, sep="\n")
    if json_path:
        json_path.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
