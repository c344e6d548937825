"""Which of the user's files a result rests on: those that were read, and those that were only looked for."""

import os
from collections.abc import Callable
from pathlib import Path

KINDS = FILE, FOLDER, ABSENT = "file", "folder", "absent"
#: Each is told a path, and its text or else its kind.
text_watchers: list[Callable[[Path, str], None]] = []
kind_watchers: list[Callable[[Path, str], None]] = []


def kind_of(path: Path) -> str:
    kind = FILE if os.path.isfile(path) else FOLDER if os.path.isdir(path) else ABSENT
    for watcher in kind_watchers:
        watcher(path, kind)
    return kind


def is_file(path: Path) -> bool:
    """Lifters ask this way, so that a cached result ends when a header or module appears."""
    return kind_of(path) == FILE


def is_folder(path: Path) -> bool:
    return kind_of(path) == FOLDER
