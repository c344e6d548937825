"""Imports only the definitions that one kernel reaches, for libraries that cannot be imported whole without a GPU.

Each module of the project runs a top-level statement when a name that it binds is first read, and no other.
"""

import ast
import builtins
import copy
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import triton
import triton.language as tl

from tilex.ir.languages import Source
from tilex.run.triton.loading import bound_names, package_of, read_when_called
from tilex.run.triton.outline import inner_kernels

#: A project's own wrappers round a kernel serve its launches on a GPU, and are left out.
_KEPT_DECORATORS = (triton.jit, triton.heuristics)
_NEVER_EXCERPTED = {"triton", "torch", "numpy", *sys.stdlib_module_names}


def _names_read(nodes: Iterable[ast.AST]) -> list[str]:
    found = (node for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name))
    return list(dict.fromkeys(node.id for node in found if isinstance(node.ctx, ast.Load)))


def _imports_triton(statement: ast.AST) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return not statement.level and (statement.module or "").partition(".")[0] == "triton"
    return isinstance(statement, ast.Import) and statement.names[0].name.partition(".")[0] == "triton"


@lru_cache(maxsize=64)
def _outlined(text: bytes, file: Path) -> tuple[ast.Module, dict[str, list[ast.stmt]], set[str]]:
    """A file's tree, the top-level statements that bind each name, and the globals that functions may change."""
    tree, binders = ast.parse(text, str(file)), dict[str, list[ast.stmt]]()
    for statement in tree.body:
        for name in dict.fromkeys(bound_names(statement)):
            binders.setdefault(name, []).append(statement)
    return tree, binders, {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}


class _Module(ModuleType):
    """Has the globals that have been asked for."""

    def __init__(self, project: "_Project", name: str, path: Path) -> None:
        super().__init__(name)
        file = path / "__init__.py" if path.is_dir() else path
        self.__file__, self.__package__ = str(file), name if path.is_dir() else name.rpartition(".")[0]
        self.__loader__ = importlib.machinery.SourceFileLoader(name, str(file))
        # Triton's interpreter wants to find its language among a jit function's globals.
        vars(self).update(__builtins__=project.builtins, tilex_language=tl, tilex_runner=_Runner(project, self, file))

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):
            vars(self)["tilex_runner"].define(name)
        if name not in vars(self):
            raise AttributeError(f"the module {self.__name__} has no {name}")
        return vars(self)[name]


class _Runner:
    """Runs the statements of one module."""

    def __init__(self, project: "_Project", module: ModuleType, file: Path) -> None:
        self._project, self._module, self._globals, self._file = project, module, vars(module), file
        self.tree, self._binders, self._changed = _outlined(file.read_bytes() if file.is_file() else b"", file)
        self._futures = [item for item in self.tree.body if getattr(item, "module", "") == "__future__"]
        self._started: set[str] = set()

    def define(self, name: str) -> None:
        if name in self._started:
            return
        self._started.add(name)
        try:
            if name in self._changed:
                raise NameError(f"only importing {self._file.name} whole would give {name}")
            self._run_all(self._real_triton(name) or self._binders.get(name, ()), name)
        except Exception:
            if name not in self._project.constants:
                self._started.remove(name)
                self._globals.pop(name, None)
                raise
            self._globals[name] = tl.constexpr(self._project.constants[name])
        if name not in self._binders:
            self._from_elsewhere(name)

    def _real_triton(self, name: str) -> list[ast.stmt]:
        """The import that a module replaces by a placeholder when it finds no GPU."""
        nodes = [node for statement in self._binders.get(name, ()) for node in ast.walk(statement)]
        imports = [n for n in nodes if isinstance(n, ast.Import | ast.ImportFrom) and name in bound_names(n)]
        made = [n.value for n in nodes if isinstance(n, ast.Assign) and name in bound_names(n)]
        is_guarded = all(isinstance(statement, ast.If) for statement in self._binders.get(name, ()))
        is_placeholder = is_guarded and made and all(isinstance(value, ast.Call) for value in made)
        return [*imports] if is_placeholder and len(imports) == 1 and _imports_triton(imports[0]) else []

    def _from_elsewhere(self, name: str) -> None:
        """A submodule, or a name from a star import."""
        is_package = self._file.name == "__init__.py"
        if is_package and (found := self._project.module(f"{self._module.__name__}.{name}")):
            self._globals[name] = found
            return
        for node in reversed(self._binders.get("*", ())):
            if isinstance(node, ast.ImportFrom) and not name.startswith("_"):
                with suppress(AttributeError, ImportError):
                    origin = self._project.imported(node.module or "", self._globals, None, [name], node.level)
                    self._globals[name] = getattr(origin, name)
                    return

    def _run_all(self, statements: Sequence[ast.stmt], name: str) -> None:
        for statement in statements:
            if name in bound_names(statement):
                self._run(statement, name)

    def _run(self, statement: ast.stmt, name: str) -> None:
        """As much of a statement as binds `name`."""
        match statement:
            case ast.If():
                self._run_all(statement.body if self._value(statement.test) else statement.orelse, name)
            case ast.Try(handlers=[handler, *_]):
                try:
                    self._run_all(statement.body, name)
                except Exception:
                    self._run_all(handler.body, name)
                    if name not in self._globals:
                        raise
                else:
                    self._run_all(statement.orelse, name)
            case ast.Import() | ast.ImportFrom():
                narrowed = copy.copy(statement)
                narrowed.names = [alias for alias in statement.names if name in bound_names(alias)]
                self._execute(narrowed)
            case ast.FunctionDef():
                self.define_function(statement)
            case _:
                self._define_all(_names_read([statement]))
                self._execute(statement)

    def define_function(self, function: ast.FunctionDef) -> Any:
        bare = copy.copy(function)
        kept = [item for item in function.decorator_list if self._is_tritons(item)]
        bare.decorator_list = kept or function.decorator_list
        self._define_all(_names_read([*bare.decorator_list, function.args, *filter(None, [function.returns])]))
        self._execute(bare)
        defined = self._globals[function.name]
        for name in dict.fromkeys(read_when_called(function)):
            with suppress(Exception):  # the run reports a name that it reads and that is missing
                self.define(name)
        return defined

    def _is_tritons(self, decorator: ast.expr) -> bool:
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        is_named_so = ast.unparse(callee).rpartition(".")[2] in ("jit", "heuristics")
        return is_named_so and self._value(callee) in _KEPT_DECORATORS

    def _define_all(self, names: Iterable[str]) -> None:
        for name in names:
            self.define(name)

    def _value(self, node: ast.expr) -> Any:
        self._define_all(_names_read([node]))
        return eval(compile(ast.Expression(node), str(self._file), "eval", dont_inherit=True), self._globals)

    def _execute(self, statement: ast.stmt) -> None:
        tree = ast.Module([*self._futures, statement], [])
        exec(compile(tree, str(self._file), "exec", dont_inherit=True), self._globals)


class _Project:
    def __init__(self, roots: Sequence[Path], constants: Mapping[str, Any]) -> None:
        self._roots, self.constants = roots, constants
        self.builtins = {**vars(builtins), "__import__": self.imported}
        self._modules: dict[str, ModuleType] = {}

    def module(self, name: str) -> ModuleType | None:
        if name not in self._modules and name.partition(".")[0] not in _NEVER_EXCERPTED:
            places = [root.joinpath(*name.split(".")) for root in self._roots]
            for folder in places:
                file = folder.with_suffix(".py")
                if file.is_file() or folder.is_dir():
                    is_plain = file.is_file() and not (folder / "__init__.py").is_file()
                    self._modules[name] = _Module(self, name, file if is_plain else folder)
                    break
        return self._modules.get(name)

    def imported(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        """Stands for `__import__`."""
        full = importlib.util.resolve_name("." * level + name, globals["__package__"]) if level else name
        return self.module(full if fromlist else full.partition(".")[0]) or __import__(full, fromlist=fromlist)


def kernel(source: Source, name: str, constants: Mapping[str, Any]) -> Any:
    """`constants` stand in for the globals that cannot be worked out."""
    path = source.path.absolute()
    root, package = package_of(path)
    project = _Project([root, *(folder.absolute() for folder in source.include_dirs), path.parent], constants)
    module = _Module(project, f"{package}.{path.stem}".lstrip("."), path)
    runner: _Runner = vars(module)["tilex_runner"]
    inner = inner_kernels(runner.tree)
    return runner.define_function(inner[name]) if name in inner else getattr(module, name)
