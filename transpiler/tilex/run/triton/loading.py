"""Imports a Triton file only as far as one kernel needs, so that the tests and benchmarks after it do not run."""

import ast
import hashlib
import importlib.machinery
import linecache
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tilex.ir.languages import Source

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class _Import:
    module: ModuleType
    statements: list[ast.stmt]
    done: int = 0


_imports: dict[str, _Import] = {}
#: The user's modules that earlier files imported, each with its file and time of change; and where they were sought.
_neighbours: dict[str, tuple[str, int]] = {}
_searched: list[str] = []


def bound_names(node: ast.AST) -> Iterator[str]:
    """The globals that a top-level statement may define."""
    if isinstance(node, _FUNCTIONS | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.comprehension | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)


def read_when_called(statement: ast.stmt) -> Iterator[str]:
    """The globals that a statement's functions read, or that it passes on to the names that it defines."""
    if not isinstance(statement, _FUNCTIONS):
        yield from (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
        return
    names = [node for part in statement.body for node in ast.walk(part) if isinstance(node, ast.Name)]
    own = {node.arg for node in ast.walk(statement.args) if isinstance(node, ast.arg)}
    own |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    yield from (name.id for name in names if name.id not in own)


def _needed_count(statements: list[ast.stmt], name: str) -> int:
    """How many statements must run to define all that a jit function reaches; for anything else, all of them."""
    definitions: dict[str, list[int]] = {}
    for position, statement in enumerate(statements):
        for bound in bound_names(statement):
            definitions.setdefault(bound, []).append(position)
    own = [statements[position] for position in definitions.get(name, ())]
    if not any(isinstance(node, _FUNCTIONS) and node.decorator_list for item in own for node in ast.walk(item)):
        return len(statements)
    pending, reached = [name, "*"], set[int]()
    while pending:
        for position in set(definitions.get(pending.pop(), ())) - reached:
            reached.add(position)
            pending += read_when_called(statements[position])
    return max(reached) + 1


def package_of(path: Path) -> tuple[Path, str]:
    """The folder that holds a file's outermost package, and the dotted name of the file's own package."""
    inner = next((folder for folder in path.parents[:3] if (folder / "__init__.py").is_file()), None)
    root = next(folder for folder in inner.parents if not (folder / "__init__.py").is_file()) if inner else path.parent
    return root, ".".join(path.parent.relative_to(root).parts)


def _changed_at(file: str) -> int:
    return os.stat(file).st_mtime_ns if os.path.exists(file) else 0


def _forget_other_neighbours(folders: list[str]) -> None:
    """Another file may have neighbours of the same names, and the same ones may have been edited."""
    if folders != _searched or any(_changed_at(file) != time for file, time in _neighbours.values()):
        for name in _neighbours:
            sys.modules.pop(name, None)
        _neighbours.clear()
        importlib.invalidate_caches()
    _searched[:] = folders


def _note_neighbours(names: set[str], folders: list[str]) -> None:
    for name in names:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
        if any(file.startswith(os.path.join(folder, name.partition(".")[0])) for folder in folders):
            _neighbours[name] = file, _changed_at(file)


def load(source: Source, kernel_name: str) -> ModuleType:
    path = source.path.absolute()
    text = path.read_bytes()
    name = "tilex_kernel_" + hashlib.sha256(os.fsencode(path) + text).hexdigest()[:16]
    root, package = package_of(path)
    if (state := _imports.pop(name, None)) is None:
        linecache.clearcache()
        state = _Import(ModuleType(name), ast.parse(text, str(path)).body)
        state.module.__file__, state.module.__package__ = str(path), package
        state.module.__loader__ = importlib.machinery.SourceFileLoader(name, str(path))
        sys.modules[name] = state.module
    count = _needed_count(state.statements, kernel_name)
    if count > state.done:
        shared = [str(folder.absolute()) for folder in (root, *source.include_dirs)]
        folders = list(dict.fromkeys([str(path.parent), *shared]))
        _forget_other_neighbours(shared)
        futures = [s for s in state.statements[: state.done] if getattr(s, "module", "") == "__future__"]
        code = compile(ast.Module([*futures, *state.statements[state.done : count]], []), str(path), "exec")
        before, known, sys.path = sys.path, set(sys.modules), [*sys.path, *folders]
        try:
            exec(code, vars(state.module))
        finally:
            sys.path = before
            _note_neighbours(sys.modules.keys() - known, [folder for folder in folders if folder not in before])
        state.done = count
    _imports[name] = state  # an import that failed starts afresh
    return state.module
