"""The stages in order, as functions that return results and print nothing.

A fault in one kernel ends in its `Result`. Only faults of a whole file or of the options are raised. The stages after
the checker are imported where they are used, so that checking does not wait for them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import tee
from pathlib import Path

from tilex.cli.results import Result, as_tilex_error, worst
from tilex.cli.sources import Options, launches_of, require_known_tables, require_matches, selected, source_of
from tilex.cli.tunings import Tuning, read_tunings
from tilex.ir.devices import DEVICES, Device
from tilex.ir.errors import CapacityError, InputError, Loc, TilexError, UnsupportedError
from tilex.ir.kernel import Kernel
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import Launch
from tilex.ir.variants import Variant, variants_of
from tilex.lift.module import Module, open_module
from tilex.safety import infer
from tilex.safety.check import check
from tilex.safety.verdict import Finding, Report, Verdict

#: Stands among a kernel's assumptions so that `.tile` text never checks better than its source did.
UNPROVED = "the source is safe (not proved: lifted with --allow-unproved)"


@dataclass(frozen=True)
class Unit:
    """A parsed source file, with its launch file."""

    source: Source
    module: Module
    launches: dict[str, Launch]
    #: The kernels asked for. One that has variants is here under each of their names.
    names: list[str]
    variants: Mapping[str, Variant] = field(default_factory=dict)
    #: By kernel and target.
    tunings: Mapping[str, Mapping[str, Tuning]] = field(default_factory=dict)

    def launch(self, name: str) -> Launch:
        return self.variants[name].launch if name in self.variants else self.launches.get(name, Launch())

    def source_name(self, name: str) -> str:
        return self.variants[name].kernel if name in self.variants else name

    def lift(self, name: str) -> Iterator[Kernel]:
        for kernel in self.module.lift(self.source_name(name), self.launch(name)):
            yield replace(kernel, name=name) if name in self.variants else kernel


def unit_of(source: Source, options: Options, module: Module | None = None) -> Unit:
    """With every kernel of the file, which is parsed unless `module` is given."""
    path = source.path
    try:
        launches = launches_of(source)
        module = module or open_module(source)
        names = module.kernel_names()
        varied = [name for name in names if name in launches and launches[name].variants]
        variants = {variant.name: variant for name in varied for variant in variants_of(name, launches[name])}
    except Exception as error:
        raise as_tilex_error(error, Loc(str(path))) from None
    if not names:
        raise InputError("the file holds no kernel", Loc(str(path)), f"it was read as {source.language}")
    if not options.shares_launch:
        require_known_tables(launches, names, path.name)
    for name in variants.keys() & names:
        raise InputError(f"a variant would have the name of the kernel {name}", variants[name].launch.loc)
    return Unit(source, module, launches, names, variants, read_tunings(path))


def _asked_for(unit: Unit, patterns: Sequence[str]) -> list[str]:
    names = []
    for name in unit.names:
        own = [variant.name for variant in unit.variants.values() if variant.kernel == name] or [name]
        names += own if selected([name], patterns) else selected(own, patterns)
    return names


def open_units(paths: Sequence[Path], options: Options) -> tuple[list[Unit], list[TilexError]]:
    """The files that can be read, each with the kernels asked for, and the faults of the rest."""
    units, errors = [], []
    for path in paths:
        try:
            units.append(unit_of(source_of(path, options), options))
        except TilexError as error:
            errors.append(error)
    return narrowed(units, paths, options, are_all=not errors), errors


def narrowed(units: Sequence[Unit], paths: Sequence[Path], options: Options, *, are_all: bool) -> list[Unit]:
    """With only the kernels asked for. A name in `--launch` or `-k` need only be found in one of all the files."""
    if are_all and units:
        names = [name for unit in units for name in unit.names]
        if options.shares_launch:
            require_known_tables(units[0].launches, names, ", ".join(path.name for path in paths))
        names += [name for unit in units for name in unit.variants]
        require_matches(options.kernels, names, Loc(str(paths[0])) if len(paths) == 1 else None)
    return [replace(unit, names=_asked_for(unit, options.kernels)) for unit in units]


def open_unit(path: Path, options: Options) -> Unit:
    units, errors = open_units([path], options)
    if errors:
        raise errors[0]
    return units[0]


def target_devices(names: Sequence[str], options: Options) -> dict[str, Device]:
    """Each target's device. `--device` stands in for the defaults of its own family."""
    if options.keep_abi and (options.host or set(names) != {"msl"}):
        raise InputError("--keep-abi writes plain MSL", remedy="give no other target, and no host")
    devices = {name: LANGUAGES[name].device for name in names}
    if options.device is None:
        return devices
    chosen = DEVICES[options.device]
    families = {device.family for device in devices.values()}
    if chosen.family == "ascend":
        from tilex.lower.targets import PLACED_BY_OTHERS

        devices |= {name: chosen for name in names if name in PLACED_BY_OTHERS}
        families |= {device.family for device in devices.values()}
    if chosen.family not in families:
        fitting = [device.name for device in DEVICES.values() if device.family in families]
        raise InputError(f"{' or '.join(names)} does not run on {chosen.name}", remedy=f"use {' or '.join(fitting)}")
    return {name: chosen if device.family == chosen.family else device for name, device in devices.items()}


def _judged(start: Result, report: Report, findings: Sequence[Finding], options: Options) -> Result:
    """`start` after one more check, whose verdict can only make it worse."""
    verdict = worst(report.verdict, start.verdict or Verdict.SAFE)
    checked = replace(report, verdict=verdict).checked(options.allow_unproved)
    return replace(start, verdict=verdict, findings=(*start.findings, *findings), kernel=report.kernel, checked=checked)


def _readings(unit: Unit, name: str, device: Device, options: Options) -> Iterator[Result]:
    """Each of the lifter's guesses, checked."""
    start = Result(name, str(unit.source.path), tunings=unit.tunings.get(name, {}))
    try:
        for kernel in unit.lift(name):
            yield _checked_source(replace(start, kernel=kernel), kernel, device, options)
    except Exception as error:
        yield start.stopped_by(error)


def _checked_source(start: Result, kernel: Kernel, device: Device, options: Options) -> Result:
    if UNPROVED in kernel.inferred:
        doubt = Finding("unsupported", "unknown", kernel.loc, "this was lifted from a source that was not proved safe")
        start = replace(start, verdict=Verdict.UNKNOWN, findings=(doubt,))
    try:
        report = check(kernel, device)
        if options.repair and report.findings:
            from tilex.safety.repair import repair

            repaired = repair(report)
            report, start = repaired.report, replace(start, repairs=repaired.repairs)
    except Exception as error:
        return start.stopped_by(error)
    return _judged(start, report, [*report.findings, *infer.warnings(report.kernel)], options)


def check_kernel(unit: Unit, name: str, options: Options, device: Device | None = None) -> Result:
    """The kernel as written, checked on `device` or else on its language's own."""
    first = None
    for result in _readings(unit, name, device or LANGUAGES[unit.source.language].device, options):
        if result.verdict in (Verdict.SAFE, Verdict.CONDITIONAL):
            return result
        first = first or result
    return first or Result(name, str(unit.source.path)).stopped_by(UnsupportedError(f"{name} has no reading"))


def lift_kernel(unit: Unit, name: str, options: Options, device: Device | None = None) -> Result:
    """The kernel checked and, if it passed, raised."""
    result = check_kernel(unit, name, options, device)
    if options.keep_abi and result.checked:
        from tilex.cli.abi import abi_of

        try:
            found = abi_of(
                unit.source, unit.source_name(name), unit.launch(name), result.checked.kernel, name in unit.variants
            )
        except Exception as error:
            return result.stopped_by(error)
        result = replace(result, abi=found)
    return with_kernel_raised(result)


def with_kernel_raised(result: Result) -> Result:
    from tilex.rewrite.raising import raise_kernel

    if result.checked is None:
        return result
    try:
        raised = raise_kernel(result.checked)
    except Exception as error:
        return result.stopped_by(error)
    if result.verdict is Verdict.UNKNOWN and UNPROVED not in raised.inferred:
        raised = replace(raised, inferred=(*raised.inferred, UNPROVED))
    return replace(result, kernel=raised)


def _checked_forms(lifted: Result, kernel: Kernel, device: Device, options: Options) -> Iterator[Report]:
    from tilex.lower.hosts import IMMUTABLE
    from tilex.rewrite.fitting import schedule_for
    from tilex.rewrite.fresh import with_fresh_outputs

    target = lifted.target or ""
    tuning, is_immutable = lifted.tunings.get(target, Tuning(device.name)), options.host in IMMUTABLE
    key = kernel, tuning, device, schedule_for(device, target), is_immutable
    if key not in lifted.forms:
        forms = tuning.fit(kernel, device, target, lifted.verdict is not Verdict.UNKNOWN)
        lifted.forms[key] = (check(with_fresh_outputs(form) if is_immutable else form, device) for form in forms)
    lifted.forms[key], reports = tee(lifted.forms[key])
    return reports


def _rechecked(lifted: Result, report: Report, options: Options) -> Result:
    faults = [finding for finding in report.findings if finding.severity != "warning"]
    for fault in faults:
        if fault.kind == "capacity" and fault.severity == "error":
            raise CapacityError(fault.message, fault.loc, fault.remedy)
    context = f"as rewritten for {report.device.name}"
    if lifted.verdict is not Verdict.UNKNOWN:
        context = f"the source was proved, but not its form {context}"
    findings = [replace(fault, message=f"{context}: {fault.message}") for fault in faults]
    return _judged(lifted, report, findings, options)


def lower_kernel(lifted: Result, target: str, device: Device, options: Options) -> Result:
    """A result of `lift_kernel` as code for `target`, in the best form that fits `device`."""
    from tilex.lower.targets import emit
    from tilex.safety.guards import with_guarded_indices

    lifted = replace(lifted, target=target)
    if lifted.checked is None or lifted.kernel is None:
        return lifted
    too_big = CapacityError(f"no form of {lifted.name} fits {device.name}")
    is_proved, unproved = lifted.verdict is not Verdict.UNKNOWN, None
    try:
        if lifted.abi:
            from tilex.cli import abi

            return abi.lower(lifted, device, options.allow_unproved)
        kernel = with_guarded_indices(lifted.kernel, device)
        for report in _checked_forms(lifted, kernel, device, options):
            try:
                result = _rechecked(lifted, report, replace(options, allow_unproved=not is_proved))
                if result.checked:
                    return replace(result, emitted=emit(result.checked, target, options.host))
                unproved = result
            except CapacityError as error:
                too_big, unproved = error, None
        if unproved and options.allow_unproved:  # the last form is the raised one, whose grid is the proved source's
            unproved = _rechecked(lifted, report, options)
            return replace(unproved, emitted=emit(unproved.checked, target, options.host) if unproved.checked else None)
    except Exception as error:
        return lifted.stopped_by(error)
    return unproved or lifted.stopped_by(too_big)
