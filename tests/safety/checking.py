"""Lifts and checks the kernels that the safety tests share."""

from functools import cache
from pathlib import Path

from tilex.cli import pipeline, running
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import Launch, read_launches
from tilex.lift.module import open_module
from tilex.run import routes
from tilex.run.native import kept_file
from tilex.safety.check import check

KERNELS = Path(__file__).parent / "kernels"
CASES = Path(__file__).parent.parent / "cases"


def language_of(path):
    return next(language for language in LANGUAGES.values() if path.suffix in language.endings)


@cache
def _module(path, include_dirs):
    return open_module(Source(path, language_of(path).name, include_dirs))


def lifted(path, name, launch_file=None, include_dirs=()):
    launch = read_launches(launch_file)[name] if launch_file else Launch()
    return next(_module(path, include_dirs).lift(name, launch))


def checked(path, name, launch_file=None, include_dirs=(), device=None):
    return check(lifted(path, name, launch_file, include_dirs), device or language_of(path).device)


def written(name, text):
    """A file with this text, at a path that keeps its builds cached."""
    return kept_file(name, text)


def result_of(path, options):
    """The verdict on a file's first kernel, as the commands give it."""
    unit = pipeline.open_unit(path, options)
    return pipeline.check_kernel(unit, unit.names[0], options)


def lowered(path, target, options):
    unit = pipeline.open_unit(path, options)
    [device] = pipeline.target_devices([target], options).values()
    return pipeline.lower_kernel(pipeline.lift_kernel(unit, unit.names[0], options), target, device, options)


def run_output(result, values):
    """The buffers after the emitted text has run on its route, which traps any access outside them."""
    output = running.saved_output(result)
    return routes.run(output.source, result.name, output.launch, values).buffers


def edited(path, folder, old, new, count=1):
    """A copy of a file with the first `count` of `old` replaced."""
    text = path.read_text()
    assert old in text
    copy = folder / path.name
    copy.write_text(text.replace(old, new, count))
    return copy


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]
