"""Our tree-sitter grammar for Mojo, compiled on first use and kept in the cache folder."""

import ctypes
import hashlib
import os
import platform
from functools import cache
from pathlib import Path

import tree_sitter

from tilex.ir.cache import cache_folder
from tilex.ir.errors import ToolchainError

_SOURCES = Path(__file__).parents[2] / "grammars" / "mojo" / "src"
_UNITS = (_SOURCES / "parser.c", _SOURCES / "scanner.c")
_CAPSULE_NAME = b"tree_sitter.Language"
_BUILD_SECONDS = 300


@cache
def language() -> tree_sitter.Language:
    digest = hashlib.sha256(b"".join(unit.read_bytes() for unit in _UNITS)).hexdigest()[:16]
    library = cache_folder() / f"mojo-grammar-{platform.machine()}-{digest}.so"
    if not library.exists():
        _compile(library)
    try:
        entry = ctypes.CDLL(str(library)).tree_sitter_mojo
    except OSError as error:
        raise ToolchainError(f"cannot load the Mojo grammar: {error}", remedy=f"delete {library}") from error
    entry.restype = ctypes.c_void_p
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return tree_sitter.Language(signature(("PyCapsule_New", ctypes.pythonapi))(entry(), _CAPSULE_NAME, None))


def _compile(library: Path) -> None:
    import shlex
    import subprocess
    import tempfile

    chosen = [shlex.split(os.environ.get(name, "")) for name in ("CC", "CXX")]
    usual = [[name] for name in ("cc", "gcc", "clang", "c++", "g++", "clang++")]
    problem = "no C or C++ compiler was found"
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        output = Path(folder, library.name)
        flags = ["-shared", "-fPIC", "-O0", "-w", f"-I{_SOURCES}", "-x", "c", *map(str, _UNITS), "-o", str(output)]
        for compiler in filter(None, chosen + usual):
            try:
                done = subprocess.run([*compiler, *flags], capture_output=True, text=True, timeout=_BUILD_SECONDS)
            except (OSError, subprocess.TimeoutExpired):
                continue
            if done.returncode == 0:
                output.replace(library)
                return
            problem = f"{compiler[0]} failed: {done.stderr.strip()[:300]}"
    raise ToolchainError(f"cannot build the Mojo grammar: {problem}", remedy="install gcc or clang, or set CC")
