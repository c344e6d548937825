"""The user's other modules that a Mojo file imports, respelt like the file itself."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tilex.ir.errors import read_text
from tilex.ir.languages import Source
from tilex.run.mojo.outline import blanked
from tilex.run.mojo.spelling import modernised

_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +import +(\([^)]*\)|.*)|import +([\w.]+))", re.M)
_RELATIVE = re.compile(r"^([ \t]*from +)(\.+)([\w.]*)", re.M)
#: Only a module beside the file or in a `-I` folder may hide one of these.
_LIBRARIES = frozenset({"std", "max", "layout", "nn", "linalg", "tensor", "buffer", "runtime", "extensibility"})
_LEVELS = 6
_respelt = cache(modernised)


@dataclass(frozen=True)
class Module:
    path: Path
    #: The folder that its dotted name starts from.
    root: Path
    text: str


def _package_root(path: Path, text: str) -> Path:
    """The folder above the outermost package that holds a file, or that its relative imports reach."""
    parents = list(path.absolute().parents)
    depth = max((len(match[2]) for match in _RELATIVE.finditer(blanked(text))), default=0)
    while depth < len(parents) - 1 and (parents[depth] / "__init__.mojo").is_file():
        depth += 1
    return parents[min(depth, len(parents) - 1)]


def with_absolute_imports(path: Path, text: str) -> str:
    """The text of a file that is built outside its package."""
    package = path.absolute().parent.relative_to(_package_root(path, text)).parts

    def absolute(match: re.Match[str]) -> str:
        return match[1] + ".".join(filter(None, (*package[: len(package) + 1 - len(match[2])], match[3])))

    return _RELATIVE.sub(absolute, text)


def _imported(text: str) -> Iterator[str]:
    """Every dotted name that may be a module."""
    for module, names, whole in _IMPORT.findall(blanked(text)):
        yield module or whole
        yield from (f"{module.removesuffix('.')}.{name}" for name in re.findall(r"\w+", names))


def _files(folder: Path, parts: list[str]) -> Iterator[Path]:
    """The modules and packages on the way to a name."""
    for part in parts:
        folder /= part
        yield from (path for path in (folder.with_name(f"{part}.mojo"), folder / "__init__.mojo") if path.is_file())


def reached(source: Source, text: str) -> list[Module]:
    """Modules are looked for beside the file, in the `-I` folders, and then above it."""
    start = source.path.absolute()
    near = [start.parent, *(folder.absolute() for folder in source.include_dirs)]
    above = [_package_root(start, read_text(start)), *start.parents[1:_LEVELS]]
    found: dict[tuple[Path, Path], Module] = {}
    pending = [Module(start, start.parent, text)]
    while pending:
        importer = pending.pop()
        for name in _imported(importer.text):
            parts, dots = list(filter(None, name.split("."))), len(name) - len(name.lstrip("."))
            if dots:
                package = importer.path.parent.relative_to(importer.root).parts
                parts = [*package[: len(package) + 1 - dots], *parts]
            roots = [importer.root] if dots else near if parts[0] in _LIBRARIES else near + above
            root = next((root for root in roots if any(_files(root, parts))), None)
            for path in _files(root, parts) if root else ():
                if root and (root, path) not in found:
                    found[root, path] = Module(path, root, _respelt(read_text(path)))
                    pending.append(found[root, path])
    return list(found.values())
