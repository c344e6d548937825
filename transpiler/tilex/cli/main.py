"""The commands and their options. Each imports the compiler only once it runs, so that `--help` is quick."""

import gc
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from tilex.cli.stack import deep_stack
from tilex.ir.devices import DEVICES
from tilex.ir.languages import LANGUAGES
from tilex.lower.hosts import HOSTS

_F = TypeVar("_F", bound=Callable[..., Any])
_PATH = click.Path(path_type=Path, readable=False)
_TARGETS = click.Choice([*(name for name in LANGUAGES if name != "tile"), "all"])
_GPU_TARGETS = click.Choice(["triton", "tilelang", "cuda", "mojo"])
_BENCH_TARGETS = click.Choice([*_GPU_TARGETS.choices, "msl", "ascendc"])
_LEVELS = click.Choice(["never", "unsafe", "unknown", "unsupported", "warning", "conditional"])
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def _macros(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    macros = []
    for text in texts:
        name, equals, value = text.partition("=")
        if not re.fullmatch(r"[^\W\d]\w*(\([\w\s,.]*\))?", name) or "\n" in value:
            raise click.BadParameter(f"write NAME=VALUE on one line, not {text!r}")
        macros.append((name, value if equals else "1"))
    return tuple(macros)


def _tolerance(_context: click.Context, _option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < float("inf"):
        raise click.BadParameter("a tolerance is a finite number, zero or more")
    return value


def _sizes(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, float]:
    sizes: dict[str, float] = {}
    for text in texts:
        found = re.fullmatch(r"([^=]+)=(?:(-?\d{1,18})|(-?\d{0,18}\.?\d{1,18}(?:e-?\d{1,2})?))", text, re.ASCII)
        if found is None:
            raise click.BadParameter(f"write NAME=NUMBER, not {text!r}")
        sizes[found[1]] = int(found[2]) if found[2] else float(found[3])
    return sizes


def _common_options(command: _F) -> _F:
    folder = click.Path(path_type=Path, exists=True, file_okay=False)
    options = [
        click.option("-k", "--kernel", "kernels", multiple=True, metavar="NAME", help="A name or glob; repeatable."),
        click.option("--launch", type=_PATH, help="The launch file, if not FILE.toml; or a folder of them."),
        click.option("--from", "language", type=click.Choice(list(LANGUAGES)), help="Overrides the file's ending."),
        click.option("-I", "include_dirs", multiple=True, type=folder, metavar="DIR", help="A folder of headers."),
        click.option("-D", "defines", multiple=True, callback=_macros, metavar="NAME=VALUE", help="A macro."),
        click.option("--device", type=click.Choice(list(DEVICES)), help="Overrides the language's default device."),
        click.option("--repair", is_flag=True, help="Mend faults that have one evident reading, and check again."),
        click.option("--allow-unproved", is_flag=True, help="Go on with kernels whose verdict is unknown."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _shard(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text or "", re.ASCII)
    if text is not None and not (found and 1 <= int(found[1]) <= int(found[2])):
        raise click.BadParameter(f"write I/N, where I is from 1 to N, not {text!r}")
    return found and (int(found[1]), int(found[2]))


def _seconds(_context: click.Context, _option: click.Parameter, value: float) -> float:
    if not 0 < value <= 1e6:
        raise click.BadParameter("a time is over 0 and at most a million seconds")
    return value


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _worker_options(command: _F) -> _F:
    jobs: dict[str, Any] = {"type": click.IntRange(0), "default": _cores, "envvar": "TILEX_JOBS", "metavar": "N"}
    seconds: dict[str, Any] = {"type": float, "default": 300, "callback": _seconds, "metavar": "SECONDS"}
    options = [
        click.option("-j", "--jobs", **jobs, help="Worker processes; one a core by default."),
        click.option("--timeout", **seconds, help="Processor time for one step of a kernel; 300 by default."),
        click.option("--cache/--no-cache", default=True, envvar="TILEX_RESULT_CACHE", help="Use and keep results."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _batch_options(command: _F) -> _F:
    exclude = click.option("--exclude", multiple=True, metavar="GLOB", help="What to pass over in folders; repeatable.")
    shard = click.option("--shard", callback=_shard, metavar="I/N", help="Take only part I of N of the kernels.")
    return exclude(shard(_worker_options(command)))


_list_option = click.option("--list", "only_list", is_flag=True, help="Name the kernels, and do nothing else.")
_gpu_option = click.option(
    "--gpu", is_flag=True, help="Run Triton, CUDA, Mojo and TileLang on an NVIDIA GPU, or MSL on a Mac's."
)
_size_option = click.option(
    "--size", "sizes", multiple=True, callback=_sizes, metavar="NAME=VALUE", help="Overrides the example; repeatable."
)
_rounds_option = click.option(
    "--rounds", type=click.IntRange(5, 1000), default=7, help="Of each comparison; 7 by default."
)
_abi_option = click.option("--keep-abi", is_flag=True, help="Write MSL that takes an existing Metal kernel's place.")
_json_option = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tilex", prog_name="tilex", message="%(prog)s %(version)s")
def tilex() -> None:
    """Lift accelerator kernels into a typed tile IR, prove them safe, and lower them to other chips.

    \b
      tilex lift kernel.metal | tilex lower --target ascendc

    Exit status: 0 success; 1 unsafe, unknown or results differ; 2 bad input; 3 unsupported.
    """


@tilex.command()
@click.argument("file", type=_PATH)
@click.option("-o", "--output", type=_PATH, metavar="OUT.tile", help="Write here, not to standard output.")
@_common_options
def lift(file: Path, output: Path | None, **common: Any) -> int:
    """Lift and check a source, and print it as .tile text."""
    from tilex.cli.convert import LiftCommand

    return LiftCommand(common).execute(file, output)


@tilex.command()
@click.argument("file", type=_PATH, default="-")
@click.option("-t", "--target", type=_TARGETS, help="The language to write.  [required]")
@click.option("-o", "--output", type=_PATH, metavar="OUT", help="Write OUT and OUT.toml; a folder with --target all.")
@click.option("--host", type=click.Choice(list(HOSTS)), help="Write it as an op of this program.")
@_abi_option
@_list_option
@_json_option
@_batch_options
@_common_options
def lower(file: Path, target: str | None, output: Path | None, only_list: bool, as_json: bool, **common: Any) -> int:
    """Write .tile text, or any source, in a target language.

    FILE may be a folder of sources. With no FILE, reads .tile text from standard input.
    """
    if not target and len(possible := ("msl",) if common["keep_abi"] else HOSTS.get(common["host"], ())) == 1:
        target = possible[0]
    if not target and not only_list:
        raise click.UsageError(f"Missing option '-t' / '--target'. Choose from {', '.join(_TARGETS.choices)}.")
    from tilex.cli.convert import ListCommand, LowerCommand

    if only_list:
        return ListCommand(common, as_json).execute([file])
    return LowerCommand(common, as_json).execute(file, target, output)


@tilex.command()
@click.argument("files", type=_PATH, nargs=-1, required=True, metavar="FILE...")
@click.option("-t", "--target", type=_TARGETS, help="Check each kernel as fitted to this target too.")
@click.option("--fail-on", type=_LEVELS, default="unsupported", help="The least that fails; unsupported by default.")
@click.option("--sarif", type=_PATH, metavar="OUT.sarif", help="Also write the findings as SARIF.")
@click.option("--baseline", type=_PATH, metavar="FILE", help="Known findings, which do not fail.")
@click.option("--write-baseline", "new_baseline", type=_PATH, metavar="FILE", help="Record the findings as known.")
@_list_option
@_json_option
@_batch_options
@_common_options
def check(files: tuple[Path, ...], target: str | None, only_list: bool, as_json: bool, **common: Any) -> int:
    """Give each kernel's safety verdict.

    A FILE may be a folder of sources.
    """
    from tilex.cli.convert import ListCommand
    from tilex.cli.lint.command import CheckCommand, Policy

    policy = Policy(*(common.pop(key) for key in ("fail_on", "sarif", "baseline", "new_baseline")))
    if only_list:
        return ListCommand(common, as_json).execute(files)
    return CheckCommand(common, as_json).execute(files, target, policy)


@tilex.command()
@click.argument("file", type=_PATH)
@click.option("-o", "--output", type=_PATH, metavar="OUT.toml", help="Write here, not to FILE.toml.")
@_worker_options
@_common_options
def init(file: Path, output: Path | None, **common: Any) -> int:
    """Draft a launch file to edit. Tables that are there already are kept."""
    from tilex.cli.drafts import InitCommand

    return InitCommand(common).execute(file, output)


@tilex.command()
@click.argument("file", type=_PATH)
@click.option("--inputs", type=_PATH, required=True, metavar="IN.npz", help="Every buffer, scalar and size, by name.")
@click.option("-o", "--output", type=_PATH, required=True, metavar="OUT.npz", help="Gets every buffer afterwards.")
@_gpu_option
@_common_options
def run(file: Path, inputs: Path, output: Path, gpu: bool, **common: Any) -> int:
    """Run one kernel as it stands, without lifting it."""
    from tilex.cli.execute import RunCommand

    return RunCommand(common).execute(file, inputs, output, gpu)


@tilex.command()
@click.argument("file", type=_PATH)
@click.option("-t", "--target", "targets", type=_TARGETS, multiple=True, help="Repeatable; every target by default.")
@click.option("--rtol", type=float, callback=_tolerance, help="The relative tolerance, if not the dtype's.")
@click.option("--atol", type=float, callback=_tolerance, help="The absolute tolerance, if not the dtype's.")
@_gpu_option
@_abi_option
@_json_option
@_common_options
def verify(
    file: Path,
    targets: tuple[str, ...],
    rtol: float | None,
    atol: float | None,
    gpu: bool,
    as_json: bool,
    **common: Any,
) -> int:
    """Run source, IR and outputs at several sizes, and compare them."""
    from tilex.cli.execute import VerifyCommand

    return VerifyCommand(common, as_json).execute(file, targets or ("all",), gpu, rtol, atol)


@tilex.command()
@click.argument("file", type=_PATH)
@click.option("-t", "--target", "targets", type=_TARGETS, multiple=True, help="Repeatable; every target by default.")
@click.option("--html", "page", type=_PATH, metavar="OUT.html", help="Also write a page of source, IR and outputs.")
@_abi_option
@_json_option
@_common_options
def explain(file: Path, targets: tuple[str, ...], page: Path | None, as_json: bool, **common: Any) -> int:
    """List a source's optimisations, and what became of each on each target."""
    from tilex.cli.explain.command import ExplainCommand

    return ExplainCommand(common, as_json).execute(file, targets or ("msl" if common["keep_abi"] else "all",), page)


@tilex.command()
@click.argument("file", type=_PATH)
@click.option("-t", "--target", "targets", type=_BENCH_TARGETS, multiple=True, help="Repeatable; the GPU's by default.")
@_size_option
@_rounds_option
@click.option("--plot", type=_PATH, metavar="OUT.svg", help="Also draw the times.")
@click.option("--gpu", is_flag=True, help="Time every target; on a Mac that is MSL, on its own GPU.")
@_json_option
@_common_options
def bench(
    file: Path,
    targets: tuple[str, ...],
    sizes: dict[str, float],
    rounds: int,
    plot: Path | None,
    gpu: bool,
    as_json: bool,
    **common: Any,
) -> int:
    """Check and time the targets on an NVIDIA GPU, or count their work in the Apple and Ascend models."""
    from tilex.cli.measure import BenchCommand

    return BenchCommand(common, as_json).execute(file, targets, sizes, rounds, plot, gpu)


@tilex.command()
@click.argument("file", type=_PATH)
@click.option("-t", "--target", type=_GPU_TARGETS, required=True, help="The language to tune for.")
@_size_option
@_rounds_option
@click.option("--budget", type=click.IntRange(1), default=40, help="The most schedules to try; 40 by default.")
@_json_option
@_common_options
def tune(
    file: Path, target: str, sizes: dict[str, float], rounds: int, budget: int, as_json: bool, **common: Any
) -> int:
    """Search for a faster schedule on an NVIDIA GPU, and save it for lower to use."""
    from tilex.cli.measure import TuneCommand

    return TuneCommand(common, as_json).execute(file, target, sizes, rounds, budget)


@tilex.command()
@click.argument("paths", type=_PATH, nargs=-1, required=True, metavar="PATH...")
@click.option("-t", "--target", "targets", type=_TARGETS, multiple=True, help="Those that must agree; repeatable.")
@click.option("--up-to", type=click.Choice(["check", "lift", "convert"]), default="convert", help="Where to stop.")
@click.option("--keep", type=click.Choice(["passes", "all"]), help="Use these results of an earlier tilex too.")
@_json_option
@_batch_options
@_common_options
def coverage(
    paths: tuple[Path, ...], targets: tuple[str, ...], up_to: str, keep: str | None, as_json: bool, **common: Any
) -> int:
    """Report which of a library's kernels lift and convert, and what blocks the rest."""
    from tilex.cli.coverage.command import CoverageCommand

    return CoverageCommand(common, as_json).execute(paths, targets, up_to, keep)


@tilex.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("-o", "--output", type=_PATH, metavar="DIR", help="Write here, not beside each source.")
@click.option("--no-run", "mode", flag_value="skip", help="Record the launches, but run no kernel.")
@click.option("--gpu", "mode", flag_value="gpu", help="Run the kernels on the GPU, not in Triton's interpreter.")
@click.option("--force", is_flag=True, help="Replace launch files, where otherwise only new tables are added.")
def capture(command: tuple[str, ...], output: Path | None, mode: str | None, force: bool) -> int:
    """Run a Python program, with no GPU needed, and draft launch files from its Triton launches."""
    from tilex.cli.capture.command import CaptureCommand

    return CaptureCommand({}).execute(command, output, mode or "interpret", force)


@tilex.command()
@_json_option
def doctor(as_json: bool) -> int:
    """Say which toolchains were found, and how to get the others."""
    from tilex.cli.execute import report_toolchains

    return report_toolchains(as_json)


def _prepare_interpreter() -> None:
    """Fewer collections of the IR's many small, acyclic objects. A request to stop ends a run as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread a core, for small arrays


def invoke(arguments: list[str]) -> int:
    """Run one command line, and give its exit status."""
    try:
        with deep_stack(), tilex.make_context("tilex", arguments) as context:
            return int(tilex.invoke(context))
    except click.exceptions.Exit as request:
        return request.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except KeyboardInterrupt:
        click.echo("tilex: interrupted", err=True)
        return _INTERRUPTED
    except BrokenPipeError:
        return _BROKEN_PIPE


def main() -> None:
    _prepare_interpreter()
    status = invoke(sys.argv[1:])
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # or Python would try again as it exits, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # so that exiting does not walk the IR
    sys.exit(status)
