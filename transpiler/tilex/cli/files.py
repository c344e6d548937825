"""Reading standard input and writing outputs: whole or not at all, and never over an input."""

import os
import re
import secrets
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tilex.ir.errors import MAX_FILE_BYTES, InputError, Loc

STDIN_NAME = "<stdin>"


@contextmanager
def spooled_stdin(ending: str) -> Iterator[Path]:
    """Standard input as a file, since lifters and diagnostics read sources by path."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("no FILE was given, and standard input is not a pipe", remedy="name a file, or pipe one in")
    data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    if not data.strip():
        remedy = "if a command feeds this one, see what it reported"
        raise InputError("standard input is empty", Loc(STDIN_NAME), remedy)
    with TemporaryDirectory(prefix="tilex-") as folder:
        path = Path(folder, f"stdin{ending}")
        path.write_bytes(data)
        yield path


def is_stream(path: Path) -> bool:
    """Whether `path` is a device or a pipe, which is written in place and gets no launch file beside it."""
    named_stream = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))
    return named_stream or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))


def _identity(path: Path) -> object:
    """Equal for all the names of one file, be it there or not."""
    with suppress(OSError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return os.path.realpath(path)


def require_writable(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    kept = {_identity(path): path for path in inputs}
    for output in outputs:
        if os.path.isdir(output):
            raise InputError("the output is a folder", Loc(str(output)), "give -o a file's name")
        if not is_stream(output) and (path := kept.get(_identity(output))):
            raise InputError(f"the output would overwrite the input {path}", Loc(str(output)), "name another file")


def write_all(contents: Mapping[Path, bytes]) -> None:
    """Write every file under a temporary name, and only then move each into place."""
    staged: dict[Path, Path] = {}
    path = Path()
    try:
        for path, data in contents.items():
            if is_stream(path):
                with path.open("ab") as stream:
                    stream.write(data)
                continue
            final = Path(os.path.realpath(path))
            final.parent.mkdir(parents=True, exist_ok=True)
            staged[final] = final.with_name(f".tilex-{secrets.token_hex(8)}")
            staged[final].write_bytes(data)
            with suppress(FileNotFoundError):
                staged[final].chmod(final.stat().st_mode)
        for path, temporary in staged.items():
            temporary.replace(path)
    except OSError as error:
        raise InputError(f"cannot write the file: {error.strerror}", Loc(str(path))) from error
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                temporary.unlink()


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """A file name for each kernel that stays in its folder, and is distinct even where case is ignored."""
    stems: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        stem = re.sub(r"\W", "_", name)[:120] or "_"
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        stems[name] = stem
    return stems
