"""Finding a source's language, its launch file and the kernels asked for."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from tilex.ir.errors import InputError, Loc, read_text
from tilex.ir.languages import LANGUAGES, Source
from tilex.ir.launch import Launch, launch_path, read_launches, suggestion
from tilex.ir.variants import variants_of

ENDINGS = {ending: language.name for language in reversed(LANGUAGES.values()) for ending in language.endings}


@dataclass(frozen=True)
class Options:
    """The options that the commands share."""

    #: Names or globs; none means every kernel.
    kernels: tuple[str, ...] = ()
    launch: Path | None = None
    language: str | None = None
    include_dirs: tuple[Path, ...] = ()
    defines: tuple[tuple[str, str], ...] = ()
    device: str | None = None
    allow_unproved: bool = False
    repair: bool = False
    #: The program that `lower` writes for.
    host: str | None = None
    #: Whether MSL outputs take the place of an existing kernel.
    keep_abi: bool = False

    @property
    def shares_launch(self) -> bool:
        """Whether one launch file serves all the sources."""
        return self.launch is not None and not self.launch.is_dir()


def _is_tilelang(text: str) -> bool:
    """Triton and TileLang share their ending."""
    return set(re.findall(r"^(?:import|from) (tilelang|triton)\b", text, re.MULTILINE)) == {"tilelang"}


def _launch_file(path: Path, launch: Path | None, least_depth: int) -> Path | None:
    """`launch`, or if that is a folder, the file in it that mirrors the longest end of `path`."""
    if launch is None or not launch.is_dir():
        return launch
    parts = Path(os.path.abspath(launch_path(path))).parts
    mirrored = (launch.joinpath(*parts[-depth:]) for depth in range(len(parts) - 1, least_depth - 1, -1))
    return next(filter(os.path.isfile, mirrored), None)


def source_of(path: Path, options: Options, depth: int = 1) -> Source:
    """`depth` counts the parts of `path` below the folder that it was found in."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"the source {problem}", Loc(str(path)))
    language = options.language or ENDINGS.get(path.suffix.lower())
    if language is None:
        remedy = f"use one of {' '.join(ENDINGS)}, or name the language with --from"
        raise InputError("the file's ending names no language", Loc(str(path)), remedy)
    if not options.language and language == "triton" and _is_tilelang(read_text(path)):
        language = "tilelang"
    return Source(path, language, options.include_dirs, options.defines, _launch_file(path, options.launch, depth))


def launches_of(source: Source) -> dict[str, Launch]:
    """The tables of `--launch`, else of the launch file beside the source, if there is one."""
    beside = launch_path(source.path)
    return read_launches(source.launch or beside) if source.launch or beside.exists() else {}


def require_known_tables(launches: dict[str, Launch], names: Sequence[str], where: str) -> None:
    for name, launch in launches.items():
        if name not in names and not any(variant.name in names for variant in variants_of(name, launch)):
            raise InputError(f"the table [{name}] names no kernel of {where}", launch.loc, suggestion(name, names))


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def selected(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if not patterns or any(_matches(name, pattern) for pattern in patterns)]


def require_matches(patterns: Sequence[str], names: Sequence[str], loc: Loc | None) -> None:
    for pattern in patterns:
        if not selected(names, [pattern]):
            raise InputError(f"no kernel matches {pattern}", loc, suggestion(pattern, names))
