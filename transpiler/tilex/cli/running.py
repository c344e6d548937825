"""Running and verifying, as functions that return results and print nothing."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilex.cli import pipeline
from tilex.cli.results import Result, as_tilex_error, overall_status
from tilex.cli.sources import Options, launches_of, require_known_tables, require_matches, selected, source_of
from tilex.ir.devices import Device
from tilex.ir.errors import InputError, Loc, TilexError, ToolchainError
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import Launch
from tilex.lower.targets import assemble
from tilex.run import native, routes
from tilex.run.job import Outcome
from tilex.run.verify import Output, Verification, verify

Arrays = dict[str, np.ndarray[Any, Any]]


def read_arrays(path: Path) -> Arrays:
    """The arrays of an `.npz` file. Pickled objects are refused, since loading one runs code."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror or error}", Loc(str(path))) from error
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        remedy = "write it with numpy.savez, from arrays of numbers"
        raise InputError(f"this is no .npz file of numbers: {error}", Loc(str(path)), remedy) from error
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise InputError(f"the entry {name} is no NumPy array", Loc(str(path)), "write the file with numpy.savez")
    return arrays


def format_arrays(arrays: Arrays) -> bytes:
    """An `.npz` file. Unlike `numpy.savez`, this takes any name, `file` too."""
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
    return contents.getvalue()


def run_file(path: Path, values: Arrays, options: Options, gpu: bool = False) -> tuple[str, Outcome]:
    """The name of the one kernel that the options pick, and what it left in its buffers."""
    source, loc = source_of(path, options), Loc(str(path))
    launches, names = launches_of(source, options), routes.kernel_names(source)
    if not names:
        raise InputError("the file holds no kernel", loc, f"it was read as {source.language}")
    require_known_tables(launches, names, path.name)
    require_matches(options.kernels, names, loc)
    chosen = selected(names, options.kernels)
    if not options.kernels and len(launches) == 1:
        chosen = list(launches)
    if len(chosen) > 1:
        remedy = f"pick one with -k: {', '.join(chosen[:20])}"
        raise InputError(f"run takes one kernel, but {len(chosen)} are selected", loc, remedy)
    return chosen[0], routes.run(source, chosen[0], launches.get(chosen[0], Launch()), values, gpu=gpu)


@dataclass(frozen=True)
class Verified:
    """One kernel's conversions, and how the runs of those that succeeded compare."""

    lifted: Result
    lowered: tuple[Result, ...] = ()
    verification: Verification | None = None
    #: What kept the comparison from being made.
    error: TilexError | None = None
    #: Whether the targets were asked for by name, so that a missing toolchain is a failure.
    named: bool = False

    @property
    def exit_status(self) -> int:
        statuses = [result.exit_status for result in (self.lifted, *self.lowered)]
        if verification := self.verification:
            compiled = {item.label for item in verification.compilations}
            for label, error in verification.skipped.items():
                is_excused = isinstance(error, ToolchainError) and (label in compiled or not self.named)
                statuses.append(0 if is_excused else error.exit_status)
            statuses.append(int(not verification.passed))
        return overall_status([*statuses, self.error.exit_status if self.error else 0])


def saved_output(result: Result) -> Output:
    """An emitted kernel as a file that a route can run."""
    assert result.emitted and result.target
    path = native.kept_file(result.target + LANGUAGES[result.target].endings[0], assemble([result.emitted]))
    return Output(result.target, Source(path, result.target), result.emitted.launch)


def verify_kernel(
    unit: pipeline.Unit,
    name: str,
    devices: Mapping[str, Device],
    options: Options,
    *,
    named: bool = False,
    **settings: Any,
) -> Verified:
    """Convert a kernel and verify it. `settings` are those of `run.verify.verify`."""
    lifted = pipeline.lift_kernel(unit, name, options)
    if lifted.checked is None:
        return Verified(lifted)
    lowered = tuple(pipeline.lower_kernel(lifted, target, device, options) for target, device in devices.items())
    written, launch = lifted.checked.kernel, unit.launch(name)
    try:
        # A lifter that guesses constants can say which it took.
        launch = unit.module.completed(name, launch) if hasattr(unit.module, "completed") else launch
        outputs = [saved_output(result) for result in lowered if result.emitted]
        verification = verify(written, unit.source, launch, lifted.kernel, outputs, **settings)
    except Exception as error:
        return Verified(lifted, lowered, error=as_tilex_error(error, written.loc))
    return Verified(lifted, lowered, verification, named=named)
