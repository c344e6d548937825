"""Lifts and checks the kernels that the safety tests share."""

from functools import cache
from pathlib import Path

from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import Launch, read_launches
from tilex.lift.module import open_module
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


def checked(path, name, launch_file=None, include_dirs=()):
    return check(lifted(path, name, launch_file, include_dirs), language_of(path).device)


def edited(path, folder, old, new, count=1):
    """A copy of a file with the first `count` of `old` replaced."""
    text = path.read_text()
    assert old in text
    copy = folder / path.name
    copy.write_text(text.replace(old, new, count))
    return copy


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def sound_kernels():
    """The file, name and launch file of every kernel here that should be safe."""
    for path in (KERNELS / "tiles.py", KERNELS / "threads.metal"):
        launch_file = path.with_name(f"{path.name}.toml")
        yield from ((path, name, launch_file) for name in read_launches(launch_file))
    for path in sorted([*CASES.glob("msl/*_good.*"), *CASES.glob("triton/*_good.*")]):
        name = path.stem.removesuffix("_good")
        yield path, name, path.with_name(f"{name}.toml")
