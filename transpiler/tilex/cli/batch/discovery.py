"""The sources under the files and folders that the user named."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from tilex.cli.sources import ENDINGS, Options, source_of
from tilex.ir.errors import InputError, Loc, TilexError, read_text
from tilex.ir.languages import LANGUAGES, Source

#: What a file in a folder must hold to be worth parsing. Most `.py` and `.cpp` files are host code.
_SIGNS = {
    "tile": "",
    "msl": "",
    "mojo": "",
    "triton": r"jit\b|\btriton\b|\btl\.",
    "ascendc": r"__aicore__|\bAscendC\b|kernel_operator",
}


@dataclass(frozen=True)
class Found:
    source: Source
    #: The path below the folder that it was found in; None for a file that was named outright.
    relative: Path | None = None


def discover(paths: Sequence[Path], options: Options, excluded: Sequence[str]) -> tuple[list[Found], list[TilexError]]:
    """Each source once, in the order of `paths` and then by name, and the faults of the files that are not."""
    found: dict[str, Found] = {}
    errors: list[TilexError] = []
    for path in paths:
        is_folder = os.path.isdir(path)
        for file in _files_under(path, excluded, errors) if is_folder else [path]:
            try:
                if item := _in_folder(file, path, options) if is_folder else Found(source_of(file, options)):
                    found.setdefault(os.path.realpath(file), item)
            except TilexError as error:
                errors.append(error)
    return list(found.values()), errors


def _in_folder(file: Path, folder: Path, options: Options) -> Found | None:
    ending = file.suffix.lower()
    language = options.language or ENDINGS.get(ending)
    if language not in _SIGNS or ending not in LANGUAGES[language].endings or not os.path.isfile(file):
        return None
    if _SIGNS[language] and not re.search(_SIGNS[language], read_text(file)):
        return None
    relative = file.relative_to(folder)
    source = source_of(file, options, len(relative.parts))
    return Found(source, relative) if source.language in _SIGNS else None


def _files_under(folder: Path, excluded: Sequence[str], errors: list[TilexError]) -> Iterator[Path]:
    """Hidden names, virtual environments and links to folders are passed over."""

    def is_wanted(path: Path) -> bool:
        below = path.relative_to(folder).as_posix()
        spellings = path.name, below, f"/{below}", path.as_posix()
        is_excluded = any(fnmatchcase(text, pattern.rstrip("/")) for text in spellings for pattern in excluded)
        return not (is_excluded or path.name.startswith(".") or os.path.exists(path / "pyvenv.cfg"))

    def complain(error: OSError) -> None:
        errors.append(InputError(f"cannot read the folder: {error.strerror}", Loc(error.filename)))

    for parent, folders, names in os.walk(folder, onerror=complain):
        folders[:] = sorted(name for name in folders if is_wanted(Path(parent, name)))
        yield from filter(is_wanted, (Path(parent, name) for name in sorted(names)))
