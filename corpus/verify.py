"""Run the corpus's sources, their IR and the outputs that `make corpus` wrote, against the NumPy references."""

import argparse
import inspect
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from tilex.cli import pipeline, running
from tilex.cli.sources import Options
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import launch_path, read_launches
from tilex.lower.targets import TARGETS
from tilex.run.job import Outcome
from tilex.run.verify import Output, Settings, Trial, Verification, prepare

CORPUS = Path(__file__).parent
BUILD = CORPUS.parent / "build"
REFERENCES = runpy.run_path(str(CORPUS / "reference.py"))


def numpy_route(reference: Callable[..., Mapping[str, Any]]) -> Callable[[Mapping[str, Any]], Outcome]:
    """A route that gives `reference` its inputs in float64. Struct fields lose their dot."""

    def run(values: Mapping[str, Any]) -> Outcome:
        given = {name.replace(".", "_"): np.asarray(value) for name, value in values.items()}
        inputs = (given[name] for name in inspect.signature(reference).parameters)
        results = reference(*(value.astype(np.float64) if value.dtype.kind == "f" else value for value in inputs))
        buffers = {name: value for name, value in values.items() if np.ndim(value)}
        return Outcome(buffers | {name: value.astype(given[name].dtype) for name, value in results.items()}, "NumPy")

    return run


def written_outputs(folder: Path, name: str, targets: Iterable[str]) -> list[Output]:
    paths = {target: folder / target / (name + LANGUAGES[target].endings[0]) for target in targets}
    return [Output(key, Source(path, key), read_launches(launch_path(path))[name]) for key, path in paths.items()]


def trial_of(
    path: Path,
    name: str,
    reference: Callable[..., Any],
    outputs: Sequence[Output],
    settings: Settings,
    options: Options,
) -> Trial:
    unit = pipeline.open_unit(path, options)
    lifted = pipeline.lift_kernel(unit, name, options)
    if lifted.exit_status or lifted.verdict is None or lifted.verdict.value != "safe":
        raise SystemExit(f"{path}: {name} is not safe")
    subject = running.subject_of(unit, lifted, ())
    return Trial(replace(subject, outputs=outputs, reference=numpy_route(reference)), settings)


def report(title: str, result: Verification) -> bool:
    """Print a line for each form of the kernel, and tell whether all ran and agreed."""
    print(f"{title}{f': FAILED: {result.problem}' if result.problem else ''}")
    for label in dict.fromkeys(item.label for item in result.comparisons):
        runs = [item for item in result.comparisons if item.label == label]
        faults = [f"FAILED at {item.sizes}: {item.problem}" for item in runs if not item.passed]
        outcome = faults[0] if faults else f"{len(runs)} launches agree, error {max(item.error for item in runs):.1e}"
        print(f"  {label:9}{outcome}; {runs[0].route}")
    for built in result.compilations:
        print(f"  {built.label:9}{'compiles' if built.passed else 'FAILED'}; {built.route}", *built.messages)
    for label, error in result.skipped.items():
        print(f"  {label:9}NOT RUN: {error.message}")
    sys.stdout.flush()
    return result.passed and not result.skipped and not any(built.messages for built in result.compilations)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("language", choices=[path.name for path in CORPUS.iterdir() if path.name in LANGUAGES])
    parser.add_argument("-k", "--kernel", default="*", help="a glob of kernel names")
    parser.add_argument("-t", "--target", action="append", choices=list(TARGETS), help="default: all")
    parser.add_argument("--gpu", action="store_true", help="run on an NVIDIA GPU what can, at the model's sizes too")
    arguments = parser.parse_args()
    language, settings = arguments.language, Settings(gpu=arguments.gpu, work=4000)
    targets = [] if language == "tile" else arguments.target or TARGETS
    trials = {}
    for path in sorted((CORPUS / language).glob(f"*{LANGUAGES[language].endings[0]}")):
        if fnmatch(name := path.stem, arguments.kernel):
            outputs = written_outputs(BUILD / "corpus" / language, name, targets)
            trials[f"{language}/{name}"] = trial_of(path, name, REFERENCES[name], outputs, settings, Options())
    prepare(list(trials.values()))
    failed = [title for title, trial in trials.items() if not report(title, trial.run())]
    print(f"{language}: {len(trials) - len(failed)} of {len(trials)} kernels agree with NumPy in every form", *failed)
    return int(bool(failed) or not trials)


if __name__ == "__main__":
    sys.exit(main())
