"""Convert a plain and an optimised source for each optimisation, and time the two on each target, on an NVIDIA GPU."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from problems import Problem, add_shared_options, measured, report

from tilex.cli import running
from tilex.cli.tunings import GPU_TARGETS
from tilex.run import routes, timing
from tilex.run.gpu import driver
from tilex.run.gpu.programs import Work
from tilex.run.gpu.resident import Resident

sys.path.append(str(Path(__file__).parents[2] / "corpus" / "plain"))
from pairs import PAIRS, Call

_WORDS = {timing.FASTER: "faster", timing.SLOWER: "SLOWER", timing.INCONCLUSIVE: "closed"}


class Transfer(Problem):
    labels = ("optimised", "plain")

    def __init__(self, index: int, target: str) -> None:
        self._index, self._pair, self._target = index, PAIRS[index], target
        super().__init__(self._pair.language, self._pair.kernel)
        self._forms = {
            label: [(call, self._built(call)) for call in getattr(self._pair, label)] for label in self.labels
        }

    def _built(self, call: Call) -> Resident | None:
        lowered = call.lowered(self._target)
        if lowered.emitted is None:
            return None
        output, held = running.saved_output(lowered), [*self.buffers, *self._pair.intermediates, *call.buffers]
        return Resident(output.source, call.kernel, output.launch, self.sizes, held)

    def requests(self) -> list[routes.Request]:
        jobs = [kernel.job for steps in self._forms.values() for _, kernel in steps if kernel]
        return [(job.source, job.name, job.launch, self.sizes) for job in jobs]

    def fill(self) -> None:
        super().fill()
        self.tensors |= {
            name: torch.randn_like(self.tensors[self.workload.output]) for name in self._pair.intermediates
        }

    def work(self, label: str) -> Work:
        launches = []
        for call, kernel in self._forms[label]:
            if kernel is None:
                raise ValueError(f"{call.file} does not convert")
            launches.append(kernel.bind(self.tensors | {key: self.tensors[name] for key, name in call.buffers.items()}))
        return lambda: [launch() for launch in launches]

    def rows(self) -> list[dict]:
        checks: dict[str, dict] = {label: {} for label in self.labels}
        works = self.checked(checks)
        row = {"pair": self._index, "title": title(self._index), "target": self._target, "checks": checks}
        if len(works) == len(checks):
            ratio = timing.paired(*(partial(driver.seconds, works[label]) for label in self.labels))
            row |= {"optimised_us": ratio.seconds * 1e6, "plain_us": ratio.baseline_seconds * 1e6}
            row |= {"ratio": ratio.median, "spread": ratio.spread, "outcome": ratio.outcome}
        return [row]


class Prebuild(Transfer):
    """Fills the compiler's cache with a pair's second form while another process builds the first."""

    labels = ("plain",)

    def rows(self) -> list[dict]:
        return []


def title(index: int) -> str:
    return f"{PAIRS[index].optimisation} ({PAIRS[index].language}/{PAIRS[index].kernel})"


def cell(row: dict) -> str:
    if "outcome" not in row:
        return "FAILED"
    times = f"{row['plain_us']:.0f} / {row['optimised_us']:.0f}"
    return f"{times}, {row['ratio']:.3f} ({row['spread']:.3f}) {_WORDS[row['outcome']]}"


def summary(rows: list[dict]) -> Iterator[str]:
    targets = list(dict.fromkeys(row["target"] for row in rows))
    yield "\nMicroseconds, plain / optimised, then the optimised one's share of the time and its spread."
    yield "closed: the difference is within the spread, so after fitting the optimisation gains nothing.\n"
    yield f"| Optimisation | {' | '.join(targets)} |\n|---{'|--:' * len(targets)}|"
    for name in dict.fromkeys(row["title"] for row in rows):
        cells = {row["target"]: cell(row) for row in rows if row["title"] == name}
        yield f"| {name} | {' | '.join(cells.get(target, 'FAILED') for target in targets)} |"
    yield ""
    for target in targets:
        wins = (row for row in rows if (row["target"], row.get("outcome")) == (target, timing.FASTER))
        faster = sorted({PAIRS[row["pair"]].optimisation for row in wins})
        yield f"{target}: faster with {', '.join(faster) or 'none'}"
    for row in (row for row in rows if "outcome" not in row):
        yield f"FAILED {row['title']} as {row['target']}: {row['checks']}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-t", "--target", action="append", choices=GPU_TARGETS, help="default: all")
    parser.add_argument("-k", "--optimisation", default="", help="only those with this in their name")
    add_shared_options(parser, jobs_a_core=2)  # so that no slow build waits behind another
    arguments = parser.parse_args()
    chosen = [index for index, pair in enumerate(PAIRS) if arguments.optimisation in pair.optimisation]
    if not chosen:
        parser.error(f"no optimisation has {arguments.optimisation} in its name")
    items = [(index, target) for target in arguments.target or GPU_TARGETS for index in chosen]
    # TileLang takes up to 45 s over each form of attention.
    slow = [(index, target) for index, target in items if (PAIRS[index].kernel, target) == ("attn_gqa", "tilelang")]
    problems, rows = [*(partial(Transfer, *item) for item in items), *(partial(Prebuild, *item) for item in slow)], []
    # A straggler has two launches left, which cannot move a median, and it needs only one core.
    for row in measured(problems, arguments.jobs, arguments.jobs // 4 if arguments.jobs >= len(problems) else 0):
        print(f"{row['title']} as {row['target']}: {cell(row)}", file=sys.stderr, flush=True)
        rows.append(row)
    rows.sort(key=lambda row: (row["pair"], GPU_TARGETS.index(row["target"])))
    report(rows, summary(rows), arguments.json)
    return int(len(rows) < len(items) or any("outcome" not in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
