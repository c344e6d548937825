"""A source as one text: Metal compiles a string, and has no folder to look for headers in."""

import hashlib
import re
from pathlib import Path

from tilex.ir.errors import InputError, Loc, read_text
from tilex.ir.languages import Source
from tilex.run.native import quoted

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>)(.*)')
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_MAX_INCLUDES = 2_000


def whole_text(source: Source) -> str:
    """With the macros of the command line, and each header that is found in the place of its `#include`."""
    includes = 0

    def expanded(path: Path, inside: tuple[Path, ...]) -> str:
        nonlocal includes
        includes += 1
        if includes > _MAX_INCLUDES:
            raise InputError(f"includes number over {_MAX_INCLUDES:,}", Loc(str(path)))
        text = _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), read_text(path))
        lines = [f"#line 1 {quoted(str(path))}"]
        for number, line in enumerate(_ONCE.sub("", text).split("\n"), 1):
            found = _INCLUDE.match(line)
            header = found and _find(found[1] or found[2], path.parent if found[1] else None, source)
            if header:
                # A header that includes itself stops at its own guard.
                inner = "" if header in (path, *inside) else expanded(header, (path, *inside))
                line = f"{inner}\n#line {number + 1} {quoted(str(path))}"
            lines.append(line)
        if _ONCE.search(text):
            guard = "TILEX_ONCE_" + hashlib.sha256(bytes(path)).hexdigest()[:16]
            lines = [f"#ifndef {guard}", f"#define {guard}", *lines, "#endif"]
        return "\n".join(lines)

    macros = "".join(f"#define {name} {value}\n" for name, value in source.defines)
    return f"{macros}{expanded(source.path.resolve(), ())}\n"


def _find(name: str, beside: Path | None, source: Source) -> Path | None:
    folders = [beside, *source.include_dirs, *beside.parents[:2]] if beside else source.include_dirs
    return next((path.resolve() for folder in folders if (path := folder / name).is_file()), None)
