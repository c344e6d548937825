"""Python files: their syntax trees, the names that they bind, and the files that they import."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import Path

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from tilex.ir.errors import InputError, Loc, read_text
from tilex.ir.reads import is_file, is_folder

MAX_NESTING = 150
_LAYOUT = ("whitespace", "lpar", "rpar", "comma", "leading_lines", "trailing_", "header", "footer", "semicolon")
Scopes = tuple[cst.FunctionDef | cst.ClassDef, ...]


@dataclass(frozen=True)
class Imported:
    """`level` counts a relative import's dots. `member` is None where the module itself is bound."""

    module: str
    level: int = 0
    member: str | None = None


@dataclass(frozen=True)
class Binding:
    """One top-level definition of a name, which holds where each of `guards` has the truth given with it."""

    definition: Imported | cst.BaseExpression | cst.FunctionDef | cst.ClassDef | None
    statement: cst.CSTNode
    #: The place among the file's bindings.
    position: int
    guards: tuple[tuple[cst.BaseExpression, bool], ...] = ()
    #: In an `except` clause, so that it holds only if the definitions before it fail.
    fallback: bool = False


@cache
def _child_fields(kind: type[cst.CSTNode]) -> tuple[str, ...]:
    return tuple(item.name for item in fields(kind) if not item.name.startswith(_LAYOUT))


def descendants(*roots: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """The nodes under `roots`, outermost first and without layout. Many times quicker than a visitor."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        for key in reversed(_child_fields(type(node))):
            child = getattr(node, key)
            if isinstance(child, cst.CSTNode):
                pending.append(child)
            elif isinstance(child, tuple | list):
                pending += reversed(child)


def statements_of(suite: cst.BaseSuite | cst.Module) -> list[cst.CSTNode]:
    """The statements of a block, with those that share a line taken apart."""
    lines = suite.body
    return [stmt for line in lines for stmt in (line.body if isinstance(line, cst.SimpleStatementLine) else [line])]


def assigned_names(root: cst.CSTNode) -> list[str]:
    targets = (n.target for n in descendants(root) if isinstance(n, cst.AssignTarget | cst.AugAssign | cst.AnnAssign))
    return list(dict.fromkeys(name for target in targets for name in _target_names(target)))


def _target_names(target: cst.BaseExpression) -> list[str]:
    if isinstance(target, cst.Tuple | cst.List):
        return [name for element in target.elements for name in _target_names(element.value)]
    if isinstance(target, cst.Subscript):
        return _target_names(target.value)
    return [target.value] if isinstance(target, cst.Name) else []


def _jit_functions(root: cst.CSTNode, scopes: Scopes) -> Iterator[tuple[Scopes, cst.FunctionDef]]:
    for node in root.children:
        if isinstance(node, cst.FunctionDef):
            names = [get_full_name_for_node(item.decorator) or "" for item in node.decorators]
            if any(re.fullmatch(r"(\w+\.)*(triton|gluon)\.jit", name) for name in names):
                yield scopes, node
        if isinstance(node, cst.FunctionDef | cst.ClassDef):
            yield from _jit_functions(node.body, (*scopes, node))
        elif not isinstance(node, cst.SimpleStatementLine | cst.BaseExpression):
            yield from _jit_functions(node, scopes)


def _local_names(scope: cst.FunctionDef | cst.ClassDef, apart_from: cst.CSTNode | None = None) -> set[str]:
    hidden = {id(node) for node in descendants(apart_from)} if apart_from else set()
    names: set[str] = set()
    for node in descendants(scope):
        if node is scope or id(node) in hidden:
            continue
        if isinstance(node, cst.Param):
            names.add(node.name.value)
        elif isinstance(node, cst.AssignTarget | cst.AnnAssign | cst.For | cst.CompFor | cst.NamedExpr):
            names.update(_target_names(node.target))
        elif isinstance(node, cst.AsName):
            names.update(_target_names(node.name))
        elif isinstance(node, cst.FunctionDef | cst.ClassDef | cst.Import | cst.ImportFrom):
            names.update(name for name, _ in definitions(node))
    return names


def _read_names(*roots: cst.CSTNode) -> set[str]:
    nodes = list(descendants(*roots))
    labels = {id(node.attr) for node in nodes if isinstance(node, cst.Attribute)}
    labels |= {id(node.keyword) for node in nodes if isinstance(node, cst.Arg)}
    return {node.value for node in nodes if isinstance(node, cst.Name) and id(node) not in labels}


def captured_names(function: cst.FunctionDef, scopes: Scopes) -> list[str]:
    """What a function reads of the scopes around it. A class's names are seen only by its methods' heads."""
    defaults = [node.default for node in descendants(function.params) if isinstance(node, cst.Param) and node.default]
    head, body = _read_names(*function.decorators, *defaults), _read_names(function.body) - _local_names(function)
    found: set[str] = set()
    for scope in scopes:
        if isinstance(scope, cst.FunctionDef):
            found |= (head | body) & _local_names(scope, function)
        else:
            found |= head & {name for stmt in statements_of(scope.body) for name, _ in definitions(stmt)}
    return sorted(found)


def _parsed(text: str, file: str) -> cst.Module:
    """Python's own parser goes first: its messages are better, and libcst's overflows its stack on deep nesting."""
    too_deep = InputError(f"the code nests deeper than the limit of {MAX_NESTING} levels", Loc(file))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            level: list[ast.AST] = [ast.parse(text)]
        for _ in range(MAX_NESTING):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise too_deep
        return cst.parse_module(text)
    except SyntaxError as error:
        raise InputError(f"invalid Python: {error.msg}", Loc(file, error.lineno or 0, error.offset or 0)) from error
    except cst.ParserSyntaxError as error:
        raise InputError(f"invalid Python: {error.message}", Loc(file, error.raw_line)) from error
    except (RecursionError, MemoryError) as error:
        raise too_deep from error


class PythonFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path)
        self.tree = _parsed(self.text, str(path))
        #: The definitions of each name in order. Those of "*" are the star imports.
        self.bindings: dict[str, list[Binding]] = {}
        self._count = 0
        self._bind_all(statements_of(self.tree), (), False)

    @cached_property
    def reassigned(self) -> set[str]:
        """The globals that functions may change."""
        nodes = descendants(self.tree) if re.search(r"\bglobal\s", self.text) else ()
        return {item.name.value for node in nodes if isinstance(node, cst.Global) for item in node.names}

    @cached_property
    def inner_functions(self) -> list[tuple[Scopes, cst.FunctionDef]]:
        """The functions under `@jit` inside classes and functions, each after what encloses it."""
        found = _jit_functions(self.tree, ()) if re.search(r"^[ \t]+@[\w.]*jit\b", self.text, re.MULTILINE) else ()
        return [(scopes, function) for scopes, function in found if scopes]

    @cached_property
    def _positions(self) -> Mapping[cst.CSTNode, CodeRange]:
        return MetadataWrapper(self.tree, unsafe_skip_copy=True).resolve(PositionProvider)

    def loc(self, node: cst.CSTNode, caller: Loc | None = None) -> Loc:
        start = self._positions[node].start
        return Loc(str(self.path), start.line, start.column + 1, caller)

    def _bind_all(
        self, body: Sequence[cst.CSTNode], guards: tuple[tuple[cst.BaseExpression, bool], ...], fallback: bool
    ) -> None:
        for stmt in body:
            if isinstance(stmt, cst.If):
                self._bind_all(statements_of(stmt.body), (*guards, (stmt.test, True)), fallback)
                if stmt.orelse:
                    rest = [stmt.orelse] if isinstance(stmt.orelse, cst.If) else statements_of(stmt.orelse.body)
                    self._bind_all(rest, (*guards, (stmt.test, False)), fallback)
            elif isinstance(stmt, cst.Try):
                for part in (stmt, *stmt.handlers, stmt.orelse, stmt.finalbody):
                    if part:
                        handles = fallback or isinstance(part, cst.ExceptHandler)
                        self._bind_all(statements_of(part.body), guards, handles)
            else:
                for name, definition in definitions(stmt):
                    self._count += 1
                    self.bindings.setdefault(name, []).append(Binding(definition, stmt, self._count, guards, fallback))


def definitions(
    stmt: cst.CSTNode,
) -> Iterator[tuple[str, Imported | cst.BaseExpression | cst.FunctionDef | cst.ClassDef | None]]:
    """The names that a statement binds; to None where only running it would tell."""
    if isinstance(stmt, cst.FunctionDef | cst.ClassDef):
        yield stmt.name.value, stmt
    elif isinstance(stmt, cst.Import):
        for alias in stmt.names:
            module = alias.evaluated_name if alias.asname else alias.evaluated_name.split(".")[0]
            yield alias.evaluated_alias or module, Imported(module)
    elif isinstance(stmt, cst.ImportFrom):
        module = (get_full_name_for_node(stmt.module) or "") if stmt.module else ""
        if isinstance(stmt.names, cst.ImportStar):
            yield "*", Imported(module, len(stmt.relative))
        else:
            for alias in stmt.names:
                member = alias.evaluated_name
                yield alias.evaluated_alias or member, Imported(module, len(stmt.relative), member)
    elif isinstance(stmt, cst.Assign | cst.AnnAssign):
        for target in [item.target for item in stmt.targets] if isinstance(stmt, cst.Assign) else [stmt.target]:
            if stmt.value:
                yield from _paired(target, stmt.value)
    else:
        yield from ((name, None) for name in assigned_names(stmt))


def _paired(target: cst.BaseExpression, value: cst.BaseExpression) -> Iterator[tuple[str, cst.BaseExpression | None]]:
    if isinstance(target, cst.Name):
        yield target.value, value
    elif isinstance(target, cst.Tuple) and isinstance(value, cst.Tuple) and len(target.elements) == len(value.elements):
        for part, item in zip(target.elements, value.elements, strict=True):
            yield from _paired(part.value, item.value)
    else:
        yield from ((name, None) for name in _target_names(target))


class Project:
    """The files that one source can import: those under `-I` folders, or under any folder above it."""

    def __init__(self, path: Path, include_dirs: Sequence[Path]) -> None:
        self._files: dict[Path, PythonFile] = {}
        above = list(path.absolute().parents)
        packages = [folder for folder in above if is_file(folder / "__init__.py")]
        self._roots = [*include_dirs, *(folder for folder in above if folder not in packages), *packages[:1]]
        self.main = self.file(path)

    def file(self, path: Path) -> PythonFile:
        key = path.resolve()
        if key not in self._files:
            self._files[key] = PythonFile(path)
        return self._files[key]

    def find(self, imported: Imported, importer: Path) -> Path | None:
        """The file or folder of a module."""
        roots = list(importer.absolute().parents)[imported.level - 1 :][:1] if imported.level else self._roots
        found = (submodule(root, imported.module) for root in roots)
        return next((path for path in found if path), None)


def submodule(folder: Path, dotted: str) -> Path | None:
    path = folder.joinpath(*dotted.split("."))
    if dotted and not is_file(path / "__init__.py") and is_file(path.with_suffix(".py")):
        return path.with_suffix(".py")
    return path if is_folder(path) else None
