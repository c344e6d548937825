"""Source locations, and the one family of errors that tilex raises."""

from dataclasses import dataclass
from pathlib import Path

from tilex.ir import reads

MAX_FILE_BYTES = 8 << 20


@dataclass(frozen=True)
class Loc:
    """A place in a source file. `caller` is the call that inlined or instantiated it."""

    file: str
    line: int = 0
    column: int = 0
    caller: "Loc | None" = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column or 1}" if self.line else self.file


class TilexError(Exception):
    """A failure with a cause that the user can act on."""

    exit_status = 2

    def __init__(self, message: str, loc: Loc | None = None, remedy: str = "") -> None:
        super().__init__(f"{loc}: {message}" if loc else message)
        self.message = message
        self.loc = loc
        self.remedy = remedy

    def portable(self) -> "TilexError":
        """The same error as one of the classes here, which another process can rebuild."""
        kinds = (InputError, ToolchainError, UnsupportedError, CapacityError, TilexError)
        error = next(kind for kind in kinds if isinstance(self, kind))(self.message, self.loc, self.remedy)
        error.exit_status = self.exit_status
        return error


class InputError(TilexError):
    """A file or option is malformed, missing or past a stated limit."""


class ToolchainError(TilexError):
    """A compiler, package or device that the command needs is missing."""


class UnsupportedError(TilexError):
    """A valid construct that tilex cannot translate exactly."""

    exit_status = 3


class CapacityError(TilexError):
    """A kernel needs more on-chip memory or threads than the device has."""

    exit_status = 1


class UnsafeError(TilexError):
    """A kernel was refuted, or was not proved."""

    exit_status = 1


class RunError(TilexError):
    """A kernel misbehaved as it ran. `kind` is a finding kind, such as `bounds`."""

    exit_status = 1

    def __init__(self, kind: str, message: str, loc: Loc | None = None) -> None:
        super().__init__(message, loc)
        self.kind = kind


def read_text(path: Path) -> str:
    """Read a user's file as UTF-8, with any BOM dropped and line ends made uniform."""
    loc = Loc(str(path))
    reads.kind_of(path)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB", loc)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", loc) from error
    except UnicodeDecodeError as error:
        raise InputError(f"the file is not UTF-8 text (byte {error.start})", loc, "save it as UTF-8") from error
    if "\0" in text:
        raise InputError("the file is not UTF-8 text: it holds NUL bytes", loc, "save it as UTF-8")
    for watcher in reads.text_watchers:
        watcher(path, text)
    return text
