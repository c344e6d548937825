"""Runs the program, drafts a table for each kernel that it launched, and writes the launch files."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tilex.cli import files
from tilex.cli.capture.draft import Draft
from tilex.cli.command import Command
from tilex.ir.errors import InputError, Loc, TilexError, UnsupportedError, read_text
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, format_launches, launch_path, read_launches
from tilex.ir.types import STORED_DTYPES
from tilex.ir.variants import MAX_VARIANTS, variants_of
from tilex.lift.triton.module import TritonModule
from tilex.lower.interface import launch_of
from tilex.run.capture import capture
from tilex.run.capture.records import Mode, Record, Tensor
from tilex.run.triton.loading import package_of
from tilex.safety.infer import infer


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    """With its leading axes merged, if they lie one after another."""
    count = len(tensor.shape) - rank + 1
    steps = zip(tensor.strides[: count - 1], tensor.shape[1:], tensor.strides[1:], strict=False)
    if tensor.block or any(outer != n * inner for outer, n, inner in steps):
        return tensor
    shape = [math.prod(tensor.shape[:count]), *tensor.shape[count:]]
    return replace(tensor, shape=shape, strides=tensor.strides[count - 1 :])


def _alike(records: Sequence[Record]) -> list[Record]:
    """The largest group of launches that one table can hold: those that pass the same kinds of argument."""
    ranks: dict[str, int] = {}
    for name, tensor in (pair for record in records for pair in record.tensors.items()):
        ranks[name] = min(ranks.get(name, len(tensor.shape)), len(tensor.shape))
    groups: dict[object, list[Record]] = {}
    for record in records:
        tensors = {name: _with_rank(tensor, ranks[name]) for name, tensor in record.tensors.items()}
        kinds = tuple((name, len(tensor.shape), bool(tensor.block)) for name, tensor in tensors.items())
        absent = tuple(name for name, value in record.values.items() if value is None)
        # An empty tensor stands for one that the kernel does not reach.
        tensors = {name: replace(t, shape=[max(n, 1) for n in t.shape]) for name, t in tensors.items()}
        groups.setdefault((kinds, absent), []).append(replace(record, tensors=tensors))
    return max(groups.values(), key=len)


def _problem(record: Record) -> str:
    foreign = (f"{name} holds {t.dtype}" for name, t in record.tensors.items() if t.dtype not in STORED_DTYPES)
    return record.problem or next(foreign, "")


def _inferred(module: TritonModule, name: str, launch: Launch) -> Launch:
    """What tilex would take `launch` to leave unsaid; nothing, for a kernel that it cannot read."""
    with suppress(TilexError):
        return launch_of(infer(next(module.lift(name, variants_of(name, launch)[0].launch))))
    return Launch()


def _fixed_constexprs(module: TritonModule, records: Sequence[Record]) -> set[str]:
    """The arguments that get a value: all constexprs but the numbers that lifting can leave symbolic."""
    first = records[0]
    numbers = {name for name in first.values if all(type(r.values[name]) in (int, float) for r in records)}
    words = {name for name, value in first.values.items() if isinstance(value, str)}
    fixed = words | {name for name in first.constexprs if name in first.values and name not in numbers}
    draft = Draft(records[:1], fixed, Launch()).launch
    try:
        typed = {name: dtype for name, dtype in draft.scalars.items() if dtype == "f32" or name not in first.constexprs}
        pointers = {name: f"{tensor.dtype}[tilex_size]" for name, tensor in first.tensors.items() if not tensor.block}
        table = replace(draft, grid=None, scalars=typed, bind={}, requires=[], strides={}, example={})
        table = table if draft.descriptors else replace(table, buffers=pointers)
        pinned = module.completed(first.kernel, table).constants.keys()
    except TilexError:
        return fixed | (set(first.constexprs) & first.values.keys())
    # A constexpr that never changed, and is no extent or stride, is a setting such as a mode.
    sizes = {n for tensor in first.tensors.values() for n in (*tensor.shape, *tensor.strides)}
    steady = {name for name in numbers if len({record.values[name] for record in records}) == 1}
    settings = {name for name in steady if first.values[name] not in sizes or first.values[name] == 1}
    return fixed | ((pinned | settings) & numbers & set(first.constexprs))


def drafted(module: TritonModule, records: Sequence[Record]) -> tuple[Launch, int]:
    """A kernel's table, and how many of the launches it admits."""
    usable = [record for record in records if not _problem(record)]
    if not usable:
        raise UnsupportedError(f"a launch of {records[0].kernel} in which {_problem(records[0])}", Loc(records[0].file))
    kept, name = _alike(usable), records[0].kernel
    fixed = _fixed_constexprs(module, kept)
    plain = Draft(kept[:1], fixed, Launch()).launch
    scalars = {key: plain.scalars.get(key, "i32") for key in (*plain.scalars, *plain.bind)}
    guess = _inferred(module, name, Launch(scalars=scalars, constants=plain.constants, absent=plain.absent))
    draft = Draft(kept, fixed, guess)
    while math.prod(map(len, draft.launch.variants.values())) > MAX_VARIANTS:
        kept = kept[: len(kept) * 3 // 4]
        draft = Draft(kept, fixed, guess)
    draft.adopt_index_facts(_inferred(module, name, draft.launch))
    return draft.launch, len(kept)


class CaptureCommand(Command):
    def body(self, command: Sequence[str], folder: Path | None, mode: Mode, force: bool) -> None:
        seen = capture(command, mode)
        if seen.exit_status:
            remedy = "launches before the failure are kept" if seen.launches else ""
            self.fail(InputError(f"{command[0]} ended with status {seen.exit_status}", remedy=remedy))
        elif not seen.launches:
            raise InputError(
                "the program launched no Triton kernel", remedy="its Python must not run with -I, -E or -S"
            )
        for source in dict.fromkeys(file for file, _ in seen.launches):
            kernels = {name: records for (file, name), records in seen.launches.items() if file == source}
            try:
                self._write(source, kernels, folder, force)
            except TilexError as error:
                self.fail(error)

    def _write(self, source: Path, kernels: dict[str, list[Record]], folder: Path | None, force: bool) -> None:
        if not folder and {"site-packages", "dist-packages"} & set(source.parts):
            self.console.answer([f"{source}: left out, since it is installed; name a folder with -o"])
            return
        path = launch_path(folder / source.relative_to(package_of(source)[0]) if folder else source)
        module = TritonModule(Source(source, "triton"))
        # An emitted file's kernels go by the names of their launchers, and have a launch file already.
        names = module.kernel_names()
        existing = read_launches(path) if path.exists() and not force else {}
        text = read_text(path).rstrip("\n") + "\n\n" if path.exists() and not force else ""
        parts, lines = [], []
        for name, records in kernels.items():
            if name in existing or name not in names:
                reason = "has a table, which --force replaces" if name in existing else "is no top-level kernel there"
                lines.append(f"{path}: {name} {reason}")
                continue
            try:
                launch, count = drafted(module, records)
            except TilexError as error:
                self.fail(error, name)
                continue
            share = f"{count} of {len(records)}" if count < len(records) else str(count)
            basis = f"{share} {'launch' if len(records) == 1 else 'distinct launches'}"
            parts.append(f"# Drafted by tilex capture from {basis}.\n{format_launches({name: launch})}")
            lines.append(f"{path}: {name}, from {basis}")
        if parts:
            files.write_all({path: (text + "\n".join(parts)).encode()})
        self.console.answer(lines)
