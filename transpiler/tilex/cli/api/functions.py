"""`lift`, `check`, `lower` and `verify`. They print nothing, and a kernel's failure ends in its answer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, Unpack

from tilex.cli import pipeline
from tilex.cli.answers import Answer, answer_of
from tilex.cli.api.collected import Answers, Lifted, Lowered
from tilex.cli.api.inputs import Batch, Common, SourceLike, options_of, path_of, require_known
from tilex.cli.batch.library import Library, Member, Settings
from tilex.cli.batch.pool import Done
from tilex.cli.command import target_names
from tilex.cli.results import Result
from tilex.cli.sources import Options
from tilex.cli.stack import deep_stack
from tilex.ir.devices import DEVICES, Device
from tilex.ir.errors import InputError, Loc
from tilex.ir.printer import format_kernels
from tilex.lower.hosts import HOSTS
from tilex.lower.targets import TARGETS
from tilex.safety.verdict import Finding, Verdict

_Answers = TypeVar("_Answers", bound=Answers)
Devices = Mapping[str, Device]
#: A worker's job for one kernel. It yields all the answers that it has so far.
Work = Callable[[pipeline.Unit, str, Options, Devices], Iterator[tuple[Answer, ...]]]


def lift(source: SourceLike, **options: Unpack[Common]) -> Lifted:
    """Lift each kernel, check it on its own device and raise it to a tile program."""
    return _collect(Lifted, "lifting", _lift, [source], (), options, Common)


def check(*sources: SourceLike, target: str | Iterable[str] = (), **options: Unpack[Batch]) -> Answers:
    """Give each kernel's verdict: as written, or as fitted to each `target`."""
    return _collect(Answers, "checking", _check, sources, target, options, Batch)


def lower(source: SourceLike, target: str | Iterable[str] = (), **options: Unpack[Batch]) -> Lowered:
    """Write each kernel in the language of each `target`, which may be `"all"`. A `host` may imply the target."""
    possible = ("msl",) if options.get("keep_abi") else HOSTS.get(options.get("host") or "", tuple(TARGETS))
    if target == "all" or (not target and len(possible) == 1):
        target = possible
    if not target:
        raise InputError("lower needs a target", remedy=f"give one of {', '.join(possible)}")
    return _collect(Lowered, "lowering", _lower, [source], target, options, Batch)


def verify(
    source: SourceLike,
    target: str | Iterable[str] = "all",
    *,
    gpu: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Unpack[Common],
) -> Answers:
    """Run each kernel's source, IR and outputs, and compare them. This runs the source's code."""
    from tilex.cli import running

    if options.get("host"):
        raise InputError("only lower takes a host", remedy="verify the kernel without it")
    asked = [target] if isinstance(target, str) else list(target)
    asked = ["msl"] if options.get("keep_abi") and asked == ["all"] else asked
    [path], chosen, _, devices = _request([source], asked, options, Common)
    answers, named = [], "all" not in asked or gpu
    with deep_stack():
        unit = pipeline.open_unit(path, chosen)
        kernels = [(unit, name) for name in unit.names]
        for item in running.verify_kernels(kernels, devices, chosen, named=named, gpu=gpu, rtol=rtol, atol=atol):
            conversions = tuple(answer_of(result, source_verdict=item.lifted.verdict) for result in item.lowered)
            answer = answer_of(item.lifted, conversions=conversions, verification=item.verification)
            answers.append(replace(answer, exit_status=item.exit_status, error=answer.error or item.error))
            options.get("on_answer", id)(answers[-1])
    return Answers(tuple(answers))


def _lift(unit: pipeline.Unit, name: str, options: Options, _: Devices) -> Iterator[tuple[Answer, ...]]:
    result = pipeline.lift_kernel(unit, name, options, DEVICES.get(options.device or ""))
    yield (answer_of(result, tile=format_kernels([result.kernel]) if result.checked and result.kernel else ""),)


def _lower(unit: pipeline.Unit, name: str, options: Options, devices: Devices) -> Iterator[tuple[Answer, ...]]:
    lifted, answers = pipeline.lift_kernel(unit, name, options), list[Answer]()
    yield ()
    for target, device in devices.items():
        result = pipeline.lower_kernel(lifted, target, device, options)
        answers.append(answer_of(result, source_verdict=lifted.verdict))
        yield tuple(answers)


def _check(unit: pipeline.Unit, name: str, options: Options, devices: Devices) -> Iterator[tuple[Answer, ...]]:
    if not devices:
        yield (answer_of(pipeline.check_kernel(unit, name, options, DEVICES.get(options.device or ""))),)
        return
    for answers in _lower(unit, name, options, devices):
        yield tuple(replace(answer, emitted=None) for answer in answers)


def _request(
    sources: Sequence[SourceLike], target: str | Iterable[str], given: Mapping[str, Any], kind: type
) -> tuple[list[Path], Options, Settings, Devices]:
    options, settings = options_of(given, kind)
    targets = target_names([target] if isinstance(target, str) else target)
    for name in targets:
        require_known("target", name, TARGETS)
        if options.host and name not in HOSTS[options.host]:
            remedy = f"use {' or '.join(HOSTS[options.host])}"
            raise InputError(f"the host {options.host} does not take {name}", remedy=remedy)
    paths, functions = zip(*map(path_of, sources), strict=True) if sources else ((), ())
    if not paths or (any(functions) and len(paths) > 1):
        raise InputError("give one function, or one or more other sources")
    if functions[0]:
        options = replace(options, kernels=options.kernels or (functions[0],), language="triton")
    return list(paths), options, settings, pipeline.target_devices(targets, options) if targets else {}


def _collect(
    form: type[_Answers],
    title: str,
    work: Work,
    sources: Sequence[SourceLike],
    target: str | Iterable[str],
    given: Mapping[str, Any],
    kind: type,
) -> _Answers:
    paths, options, settings, devices = _request(sources, target, given, kind)
    if form is Lifted and paths[0].is_dir():
        raise InputError("the source is a folder", Loc(str(paths[0])), "check and lower take folders")
    answers, targets = [], list[str | None](devices) or [None]
    with deep_stack(), Library(paths, options, settings) as library:
        for error in library.errors:
            if "on_error" not in given:
                raise error
            given["on_error"](error)
        members = library.shard(library.members)
        for member, done in zip(members, library.map(title, work, members, devices), strict=True):
            reached: tuple[Answer, ...] = done.value or ()
            left = [_cut_short(member, each, done, library) for each in targets[len(reached) :]]
            for answer in (*reached, *left):
                answers.append(replace(answer, definition=member.definition.name))
                given.get("on_answer", id)(answers[-1])
        by_name = {(member.file, member.name): member for member in library.members}
        return form(tuple(answers), tuple(library.errors), frozenset(library.inputs), by_name)


def _cut_short(member: Member, target: str | None, done: Done, library: Library) -> Answer:
    """The answer of a kernel whose worker met a limit or died."""
    result, loc = Result(member.name, member.file, target=target), Loc(member.definition.file, member.definition.line)
    if done.error:
        done.error.loc = done.error.loc or loc
        return answer_of(result.stopped_by(done.error))
    doubt = Finding("unsupported", "unknown", loc, f"{member.name} {library.overrun(done)}")
    return answer_of(replace(result, verdict=Verdict.UNKNOWN, findings=(doubt,)))
