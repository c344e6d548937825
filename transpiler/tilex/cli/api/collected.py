"""The answers of one call, and the text and files that they make."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from tilex.cli import files
from tilex.cli.answers import Answer
from tilex.cli.batch.library import Member
from tilex.cli.results import overall_status
from tilex.ir.errors import InputError, TilexError
from tilex.ir.languages import LANGUAGES
from tilex.ir.launch import format_launches, launch_path, suggestion
from tilex.ir.printer import joined_texts
from tilex.lower.output import Emitted
from tilex.lower.targets import assemble
from tilex.lower.variants import dispatcher


@dataclass(frozen=True)
class Answers:
    """In the order of the files, their kernels and the targets. Index it by position or by a kernel's name."""

    answers: tuple[Answer, ...]
    #: The faults of whole files, which were given to `on_error`.
    errors: tuple[TilexError, ...] = ()
    #: Every file that was read. None of them is ever written over.
    inputs: frozenset[Path] = field(default=frozenset(), repr=False)
    _members: Mapping[tuple[str, str], Member] = field(default_factory=dict, repr=False, compare=False)

    def __iter__(self) -> Iterator[Answer]:
        return iter(self.answers)

    def __len__(self) -> int:
        return len(self.answers)

    def __getitem__(self, key: int | str) -> Answer:
        if isinstance(key, int):
            return self.answers[key]
        found = [answer for answer in self if answer.name == key]
        if len(found) != 1:
            hint = "" if found else suggestion(key, (answer.name for answer in self))
            raise InputError(f"{len(found)} answers have the name {key}", remedy=hint)
        return found[0]

    @property
    def exit_status(self) -> int:
        """What the command of the same name would exit with."""
        return overall_status([*(answer.exit_status for answer in self), *(error.exit_status for error in self.errors)])

    @property
    def ok(self) -> bool:
        return not self.exit_status

    def require(self) -> Self:
        """These answers, if all are good. Otherwise raises the first failure."""
        for failure in filter(None, (*self.errors, *(answer.failure() for answer in self))):
            raise failure
        return self

    def passing(self) -> Self:
        """Without the kernels and files that failed."""
        return replace(self, answers=tuple(answer for answer in self if not answer.exit_status), errors=())

    def _write(self, contents: Mapping[Path, str]) -> list[Path]:
        files.require_writable(contents, self.inputs)
        files.write_all({path: text.encode() for path, text in contents.items()})
        return list(contents)


class Lifted(Answers):
    """`text` and `save` raise if a kernel failed; `passing()` leaves those out."""

    @property
    def text(self) -> str:
        """The kernels as `.tile` text."""
        return joined_texts(answer.tile for answer in self.require())

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        return self._write({Path(path): self.text})


class Lowered(Answers):
    """`text`, `launch_text` and both ways to save raise if a kernel failed; `passing()` leaves those out."""

    def for_target(self, target: str) -> Self:
        return replace(self, answers=tuple(answer for answer in self if answer.target == target))

    def _emitted(self) -> dict[str, Emitted]:
        """By name, with a launcher before each kernel's variants."""
        if len({(answer.file, answer.target) for answer in self.require()}) > 1:
            raise InputError("these answers make several files", remedy="use save_all, or pick with for_target")
        emitted = {answer.name: answer.emitted for answer in self if answer.emitted}
        if emitted:
            unit, target = self._members[self[0].file, self[0].name].unit, self[0].target or ""
            variants = [(unit.variants[name], item) for name, item in emitted.items() if name in unit.variants]
            for kernel in dict.fromkeys(variant.kernel for variant, _ in variants):
                own = [pair for pair in variants if pair[0].kernel == kernel]
                if own[0][1].branches:
                    from tilex.lower.msl.abi import joined

                    emitted[kernel] = joined([emitted.pop(variant.name) for variant, _ in own], unit.launches[kernel])
                else:
                    emitted[kernel] = dispatcher(kernel, unit.launches[kernel], own, target)
        replacing = [item.name for item in emitted.values() if item.branches]
        for name in (name for name in replacing if replacing.count(name) > 1):
            raise InputError(f"several kernels replace {name}", remedy="pick one with -k")
        return {item.name if item.branches else name: item for name, item in emitted.items()}

    @property
    def text(self) -> str:
        """The code of the kernels and their launchers, as one file."""
        return assemble([item for item in self._emitted().values() if item.text])

    @property
    def launch_text(self) -> str:
        """The launch file of that code."""
        return format_launches({name: item.launch for name, item in self._emitted().items()})

    @property
    def _host(self) -> str:
        return next((answer.emitted.host for answer in self if answer.emitted), "")

    def _project(self, folder: Path) -> dict[Path, str]:
        from tilex.lower.hosts.torch_npu import KERNELS_FILE, project

        bound = [item for item in self._emitted().values() if item.binding]
        glue = project(Path(os.path.abspath(folder)).name, bound)
        texts = {KERNELS_FILE: self.text, f"{KERNELS_FILE}.toml": self.launch_text, **glue}
        return {folder / name: text for name, text in texts.items()}

    def _contents(self, path: Path) -> dict[Path, str]:
        if self._host == "torch-npu":
            return self._project(path)
        if self._host and self[0].target == "msl":  # a Python file that no route runs
            return {path: self.text}
        return {path: self.text} | ({} if files.is_stream(path) else {launch_path(path): self.launch_text})

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the code to `path` and its launch file beside it, and name the files. `torch-npu` fills a folder."""
        return self._write(self._contents(Path(path)))

    def save_all(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write `FOLDER/TARGET/KERNEL.ENDING`. Kernels found in a folder get their file's path below `TARGET`."""
        places, groups = _places(list(self._members.values())), dict[Path, list[Answer]]()
        for answer in self.require():
            assert answer.target
            ending = {"": LANGUAGES[answer.target].endings[0], "torch-npu": ""}.get(self._host, ".py")
            name = f"{places[answer.file, answer.name]}{ending}"
            groups.setdefault(Path(folder, answer.target, name), []).append(answer)
        parts = (replace(self, answers=tuple(group))._contents(path) for path, group in groups.items())
        return self._write({path: text for part in parts for path, text in part.items()})


def _places(members: Sequence[Member]) -> dict[tuple[str, str], Path]:
    """Where each kernel's output goes, but for its ending. A kernel's variants share a file."""
    by_file: dict[Path | None, list[Member]] = {}
    for member in members:
        by_file.setdefault(member.relative, []).append(member)
    places, taken = dict[tuple[str, str], Path](), set[str]()
    for relative, group in by_file.items():
        folder = relative.with_suffix("") if relative else Path()
        while relative and str(folder).casefold() in taken:
            folder = folder.with_name(f"{folder.name}_{relative.suffix[1:]}")
        taken.add(str(folder).casefold())
        stems = files.file_stems(dict.fromkeys(member.unit.source_name(member.name) for member in group))
        places |= {(item.file, item.name): folder / stems[item.unit.source_name(item.name)] for item in group}
    return places
