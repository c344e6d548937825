"""`--keep-abi`: a kernel as MSL that takes the place of an existing Metal kernel, or of itself."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from tilex.cli.results import Abi, Result, Seat, worst
from tilex.cli.sources import launches_of
from tilex.ir import reads, walk
from tilex.ir.devices import Device
from tilex.ir.errors import CapacityError, InputError, UnsupportedError
from tilex.ir.kernel import Kernel, Model, Space
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, launch_path
from tilex.ir.spelling import format_expression
from tilex.ir.variants import variants_of
from tilex.lift.msl.signature import Original
from tilex.lower.msl import abi as emitter
from tilex.rewrite.binding import Binding, with_arguments_of
from tilex.rewrite.fitting import fit
from tilex.rewrite.geometry import Placed, placements, tilings
from tilex.safety.check import check
from tilex.safety.guards import with_guarded_indices
from tilex.safety.verdict import Verdict

_KEYS = ("file", "kernel", "launch")
#: The most forms that the checker is asked about, for one geometry.
_MOST_CHECKS = 8


def abi_of(source: Source, name: str, own: Launch, written: Kernel, is_variant: bool) -> Abi:
    """`written` is the checked kernel that the source calls `name`, and `own` its table."""
    if not own.replaces:
        if source.language != "msl":
            remedy = 'add replaces = { file = "FILE.metal", kernel = "NAME" } to its table in the launch file'
            raise InputError(f"{name} is no Metal kernel, and names none that it replaces", written.loc, remedy)
        original = Original(source)
        host = replace(written, body=(), locals=(), model=Model.SEQUENTIAL)
        signature = original.reading(name, own).signature(original)
        return Abi(source, own, own, (Seat(signature, own, host),))
    if "file" not in own.replaces or own.replaces.keys() - set(_KEYS):
        raise InputError("replaces takes a file, and may take a kernel and a launch", own.loc)
    if is_variant:
        raise InputError(f"{name} has variants, so it cannot replace one kernel", own.loc, "give one value of each")
    folders = [Path(own.loc.file).parent if own.loc else source.path.parent, source.path.parent, *source.include_dirs]
    path, table_path = (_found(own.replaces.get(key), folders, own) for key in ("file", "launch"))
    assert path
    other = Source(path, "msl", source.include_dirs, source.defines, table_path)
    name = own.replaces.get("kernel", name)
    reads.kind_of(launch_path(path))
    original, table, seats = Original(other), launches_of(other).get(name, Launch()), []
    for variant in variants_of(name, table):
        reading = original.reading(name, variant.launch)
        host = replace(reading.frame(), name=variant.name)
        if not host.grid or not host.threads:
            remedy = f"write them under [{name}] in {(table_path or launch_path(path)).name}"
            raise InputError(f"replacing {name} needs its grid and threads", table.loc or own.loc, remedy)
        seats.append(Seat(reading.signature(original), variant.launch, host))
    return Abi(other, table, own, tuple(seats))


def _found(name: str | None, folders: list[Path], own: Launch) -> Path | None:
    path = next((folder / name for folder in folders if name and reads.is_file(folder / name)), None)
    if name is not None and path is None:
        raise InputError(f"cannot find {name}, which replaces names", own.loc, "name its folder with -I")
    return path


@dataclass(frozen=True)
class _Choice:
    #: The body with a grid of its own, and under the host's.
    form: Kernel
    placed: Placed


def _choices(body: Kernel, seat: Seat, own: Launch, device: Device, may_regrid: bool) -> Iterator[_Choice]:
    """First the forms that have the host's own grid, then those that leave no block idle."""
    host, later = seat.kernel, list[_Choice]()
    binding = Binding(body, host, seat.launch, own) if own.replaces else None
    for form in chain(tilings(body, host, device, may_regrid), fit(body, device) if may_regrid else ()):
        bound, positions = binding.bound(form) if binding else (with_arguments_of(form, host), {})
        for placed in placements(bound, host, binding.pinned if binding else (), positions):
            if placed.loops or placed.idles:
                later.append(_Choice(form, placed))
            else:
                yield _Choice(form, placed)
    yield from sorted(later, key=lambda choice: choice.placed.idles)


def lower(lifted: Result, device: Device, allow_unproved: bool) -> Result:
    """A result of `lift_kernel` that has an `abi`, with one branch for each of its geometries."""
    assert lifted.abi and lifted.kernel
    abi, body, results = lifted.abi, with_guarded_indices(lifted.kernel, device), []
    for seat in abi.seats:
        results.append(_seated(lifted, body, seat, device, allow_unproved))
        if not results[-1].emitted:
            return results[-1]
    return replace(
        results[-1],
        verdict=worst(*(result.verdict for result in results if result.verdict)),
        emitted=emitter.joined([result.emitted for result in results if result.emitted], abi.table),
        seated=tuple(kernel for result in results for kernel in result.seated),
        ruled_out=tuple(dict.fromkeys(note for result in results for note in result.ruled_out)),
    )


def _seated(lifted: Result, body: Kernel, seat: Seat, device: Device, allow_unproved: bool) -> Result:
    assert lifted.abi
    is_proved, failure = lifted.verdict is not Verdict.UNKNOWN, None
    choices = _choices(body, seat, lifted.abi.own, device, is_proved)
    for _, choice in zip(range(_MOST_CHECKS), choices, strict=False):
        # Tiles that take turns in one block cannot race there, so their own grid must be proved too.
        if is_proved and choice.placed.loops and not check(choice.form, device).checked():
            continue
        report = check(choice.placed.kernel, device)
        verdict = worst(report.verdict, lifted.verdict or Verdict.SAFE)
        context = f"in the place of {seat.signature.name}"
        faults = [replace(f, message=f"{context}: {f.message}") for f in report.findings if f.severity != "warning"]
        checked = replace(report, verdict=verdict).checked(allow_unproved and not is_proved)
        result = replace(lifted, verdict=verdict, findings=(*lifted.findings, *faults), checked=checked)
        try:
            if checked:
                emitted = emitter.emit(checked, seat.signature, seat.launch, seat.kernel.threads)
                notes = tuple(_ruled_out(next(fit(body, device, may_regrid=is_proved)), choice, seat.kernel))
                return replace(result, kernel=report.kernel, emitted=emitted, seated=(report.kernel,), ruled_out=notes)
        except (CapacityError, UnsupportedError) as error:
            result = lifted.stopped_by(error)
        failure = failure or result
    message = f"no form of {lifted.name} is proved under the grid of {seat.signature.name}"
    return failure or lifted.stopped_by(UnsupportedError(message))


def _tile(kernel: Kernel) -> str:
    outer = [op.access for op in walk.memory_ops(kernel.body) if kernel.buffers[op.access.buffer].space is Space.GLOBAL]
    shape = max((access.shape for access in outer), key=math.prod, default=())
    return " x ".join(str(n) for n in shape if n > 1) or "1"


def _ruled_out(free: Kernel, choice: _Choice, host: Kernel) -> Iterator[tuple[str, str]]:
    """What fitting would have done, each with what the host's geometry left instead."""
    form, placed, threads = choice.form, choice.placed, math.prod(host.threads)
    own, theirs = (f"[{', '.join(map(format_expression, kernel.blocks))}]" for kernel in (free, host))
    if free.grid != form.grid:
        yield f"the grid {own}", f"the host launches {theirs}"
    if _tile(free) != _tile(form):
        yield f"tiles of {_tile(free)}", f"{_tile(form)} with {threads} threads"
    if math.prod(free.threads) != threads:
        yield f"{math.prod(free.threads)} threads a block", f"the host launches {threads}"
    if placed.loops:
        yield "a block for each tile", "no tile has the share that the host gives a block, so blocks take turns"
    if placed.idles:
        yield "work for every block", "the host may launch more blocks than there are tiles"
    if 0 < (unused := emitter.host_bytes(host)) < math.inf:
        yield "all threadgroup memory", f"the host sets aside {int(unused):,} bytes, which the new body does not use"
