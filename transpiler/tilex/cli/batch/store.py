"""Finished tasks on disk. One is used again while its files, its options and tilex's own code are as they were."""

import hashlib
import io
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import tilex
from tilex.cli import files
from tilex.cli.batch.pool import Done, text_digest
from tilex.cli.results import shows_tracebacks
from tilex.ir import reads
from tilex.ir.cache import cache_folder
from tilex.ir.errors import TilexError, read_text

#: The only classes that an entry may hold. All are plain data, so a cache from elsewhere can run no code.
_PLAIN = {
    "tilex.cli.answers": {"Answer"},
    "tilex.cli.batch.library": {"Definition"},
    "tilex.cli.batch.pool": {"Done"},
    "tilex.cli.drafts": {"Draft"},
    "tilex.cli.coverage.measure": {"Blocker", "Row"},
    "tilex.ir.errors": {"CapacityError", "InputError", "Loc", "TilexError", "UnsupportedError"},
    "tilex.ir.launch": {"Launch"},
    "tilex.lower.output": {"Call", "Emitted", "Parameter", "Traits"},
    "tilex.safety.verdict": {"Finding", "Repair", "Verdict"},
}
_CHECKSUM_BYTES = 32


class _PlainReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _PLAIN.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return super().find_class(module, name)


@cache
def code_digest() -> str:
    """Of every file in the package, and of the Python that runs it."""
    digest, package = hashlib.sha256(sys.version.encode()), os.path.dirname(tilex.__file__)
    for parent, folders, names in os.walk(package, followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__", "node_modules"})
        for name in sorted(names):
            with suppress(OSError):
                digest.update(os.fsencode(parent[len(package) :] + name) + Path(parent, name).read_bytes())
    return digest.hexdigest()


class Store:
    """A cache that cannot be read or written only costs time."""

    def __init__(self, enabled: bool) -> None:
        self._folder: Path | None = None
        self._state = cache(_state)
        with suppress(TilexError):
            self._folder = cache_folder() / "results" if enabled and not shows_tracebacks() else None
        self._code = code_digest() if self._folder else ""

    def _path(self, key: str) -> Path:
        assert self._folder
        return self._folder / hashlib.sha256(ascii(key).encode()).hexdigest()[:40]

    def get(self, key: str, outlives_code: Callable[[Done], bool]) -> tuple[Done, bool] | None:
        """The entry, and whether other code of tilex made it."""
        if self._folder is None:
            return None
        try:
            data = self._path(key).read_bytes()
            if hashlib.sha256(data[_CHECKSUM_BYTES:]).digest() != data[:_CHECKSUM_BYTES]:
                return None
            code, done = _PlainReader(io.BytesIO(data[_CHECKSUM_BYTES:])).load()
            is_fresh = all(self._state(path, state in reads.KINDS) == state for path, state in done.reads.items())
            return (done, code != self._code) if is_fresh and (code == self._code or outlives_code(done)) else None
        except Exception:  # missing, or written by another version
            return None

    def put(self, key: str, done: Done) -> None:
        if self._folder is not None:
            data = pickle.dumps((self._code, done))
            with suppress(TilexError):
                files.write_all({self._path(key): hashlib.sha256(data).digest() + data})

    def digest_of(self, path: Path) -> str:
        return self._state(os.fspath(path.absolute()), False)


def _state(path: str, only_kind: bool) -> str:
    kind = reads.kind_of(Path(path))
    try:
        return kind if only_kind or kind != reads.FILE else text_digest(read_text(Path(path)))
    except TilexError:
        return kind
