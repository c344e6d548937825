"""Running and verifying, as functions that return results and print nothing."""

import io
import itertools
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tilex.cli import pipeline
from tilex.cli.results import Result, as_tilex_error, overall_status
from tilex.cli.sources import Options, launches_of, require_known_tables, require_matches, selected, source_of
from tilex.ir import walk
from tilex.ir.devices import Device
from tilex.ir.errors import InputError, Loc, TilexError, ToolchainError
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import Launch
from tilex.ir.variants import Variant, variants_of
from tilex.lower.targets import assemble
from tilex.run import native, routes
from tilex.run.inputs import global_buffers
from tilex.run.job import Outcome
from tilex.run.resolve import Resolution
from tilex.run.verify import Output, Settings, Subject, Trial, Verification, prepare, source_launch

Arrays = dict[str, np.ndarray[Any, Any]]
_KERNELS_TOGETHER = 8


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
    launches, names = launches_of(source), routes.kernel_names(source)
    if not names:
        raise InputError("the file holds no kernel", loc, f"it was read as {source.language}")
    require_known_tables(launches, names, path.name)
    families = {name: variants_of(name, launches.get(name, Launch())) for name in (*launches, *names)}
    members = {
        variant.name: variant for family in families.values() for variant in family if variant.name != variant.kernel
    }
    tables = [name for name in launches if name not in members]
    require_matches(options.kernels, [*families, *members], loc)
    whole = [name for name in families if name not in members]
    chosen = tables if not options.kernels and len(tables) == 1 else selected(whole, options.kernels)
    chosen = chosen or selected(members, options.kernels)
    if len(chosen) > 1:
        remedy = f"pick one with -k: {', '.join(chosen[:20])}"
        raise InputError(f"run takes one kernel, but {len(chosen)} are selected", loc, remedy)
    candidates = [members[chosen[0]]] if chosen[0] in members else families[chosen[0]]
    # In an output, each variant is a kernel of its own.
    candidates = [
        replace(item, kernel=item.name, launch=launches.get(item.name, Launch())) if item.name in names else item
        for item in candidates
    ]
    picked = _admitting([item for item in candidates if item.kernel in names], source, values)
    return picked.name, routes.run(source, picked.kernel, picked.launch, values, gpu=gpu)


def _admitting(variants: Sequence[Variant], source: Source, values: Arrays) -> Variant:
    """The one variant whose dtypes and clauses the values meet, and whose choices they do not contradict."""
    if len(variants) == 1:
        return variants[0]
    fitting, refusals = [], []
    for variant in variants:
        try:
            Resolution(source, variant.kernel, variant.launch, values)
        except InputError as error:
            refusals.append(f"\n{variant.name}: {error.message}")
        else:
            given = {key: values[key].tolist() for key in variant.choices if key in values}
            fitting += [variant] if all(variant.choices[key] == value for key, value in given.items()) else []
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        remedy = f"pick one with -k: {', '.join(variant.name for variant in fitting)}"
        raise InputError(f"{len(fitting)} variants admit the inputs", Loc(str(source.path)), remedy)
    raise InputError("no variant admits the inputs" + "".join(refusals), Loc(str(source.path)))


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


def subject_of(unit: pipeline.Unit, lifted: Result, lowered: Iterable[Result]) -> Subject:
    """A kernel that `pipeline.lift_kernel` passed and its conversions, ready for `run.verify`."""
    written = lifted.checked.kernel if lifted.checked else lifted.kernel
    assert written
    name, launch = unit.source_name(lifted.name), unit.launch(lifted.name)
    # A lifter that guesses constants can say which it took.
    launch = unit.module.completed(name, launch) if hasattr(unit.module, "completed") else launch
    outputs = [saved_output(result) for result in lowered if result.emitted]
    source = unit.source
    overreads = list(dict.fromkeys(repair.buffer for repair in lifted.repairs))
    inputs = {buffer.name for buffer in global_buffers(written) if not any(buffer.name in a for a in written.aliases)}
    if not inputs.issuperset(overreads) or any(buffer.same_as in overreads for buffer in written.buffers.values()):
        # The file has faults that spoil its results, so the kernel as repaired stands in for it.
        source, overreads = replace(source, language="tile"), []
    return Subject(written, source, launch, lifted.kernel, outputs, source_name=name, overreads=overreads)


def verify_kernels(
    kernels: Iterable[tuple[pipeline.Unit, str]],
    devices: Mapping[str, Device],
    options: Options,
    *,
    named: bool = False,
    **settings: Any,
) -> Iterator[Verified]:
    """Convert and verify each kernel, a few at a time so that they share builds. `settings` are for `Settings`."""
    pending = iter(kernels)
    while batch := list(itertools.islice(pending, _KERNELS_TOGETHER)):
        converted = [item for kernel in batch for item in _converted(*kernel, devices, options, Settings(**settings))]
        prepare([trial for _, trial in converted if trial])
        for verified, trial in converted:
            try:
                yield replace(verified, verification=trial.run() if trial else None, named=named)
            except Exception as error:
                yield replace(verified, error=as_tilex_error(error, Loc(verified.lifted.file)))


def _converted(
    unit: pipeline.Unit, name: str, devices: Mapping[str, Device], options: Options, settings: Settings
) -> list[tuple[Verified, Trial | None]]:
    """One pair, or under `--keep-abi` one for each launch geometry."""
    lifted = pipeline.lift_kernel(unit, name, options)
    if lifted.checked is None:
        return [(Verified(lifted), None)]
    lowered = tuple(pipeline.lower_kernel(lifted, target, device, options) for target, device in devices.items())
    try:
        if lifted.abi:
            return list(_in_each_seat(lifted, lowered[0], settings))
        return [(Verified(lifted, lowered), Trial(subject_of(unit, lifted, lowered), settings))]
    except Exception as error:
        return [(Verified(lifted, lowered, error=as_tilex_error(error, lifted.checked.kernel.loc)), None)]


def _in_each_seat(lifted: Result, lowered: Result, settings: Settings) -> Iterator[tuple[Verified, Trial | None]]:
    """The replaced kernel is the reference, and its launch serves both."""
    assert lifted.abi
    original = lifted.abi.source
    beside, *above = original.path.absolute().parents[:3]
    folders = (beside, *original.include_dirs, *above)
    if not lowered.emitted:
        yield Verified(lifted, (lowered,)), None
    for seat, form in zip(lifted.abi.seats, lowered.seated, strict=False):
        written = replace(form, name=seat.signature.name, threads=seat.kernel.threads)
        file = replace(original, path=saved_output(lowered).source.path, include_dirs=folders)
        output = Output("msl", file, source_launch(written, seat.launch))
        # Nothing has checked the original, which may read a row too many and drop it.
        read = [item.name for item in walk.used_buffers(written) if item.name not in walk.written_buffers(form.body)]
        roomy = [name for name in read if not any(name in pair for pair in written.aliases)]
        roomy = [name for name in roomy if not written.buffers[name].contents and not written.buffers[name].values]
        subject = Subject(written, original, seat.launch, None, [output], overreads=roomy, may_stand_in=False)
        name = seat.kernel.name
        yield Verified(replace(lifted, name=name), (replace(lowered, name=name),)), Trial(subject, settings)


def verify_kernel(
    unit: pipeline.Unit, name: str, devices: Mapping[str, Device], options: Options, **settings: Any
) -> Verified:
    [verified] = verify_kernels([(unit, name)], devices, options, **settings)
    return verified
