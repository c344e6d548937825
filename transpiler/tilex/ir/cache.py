"""The folder for what tilex builds once and keeps."""

import os
import sys
from pathlib import Path

from tilex.ir.errors import ToolchainError


def cache_folder() -> Path:
    """Where builds are kept: TILEX_CACHE, else the user's cache folder."""
    home = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    folder = Path(os.environ.get("TILEX_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or home) / "tilex").absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(13, "Permission denied")
    except OSError as error:
        raise ToolchainError(f"cannot write to {folder}: {error.strerror}", remedy="set TILEX_CACHE") from error
    return folder
