"""The names that files and blocks define, each evaluated when first used."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.reads import is_file
from tilex.lift.mojo import library
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.syntax import File, Node
from tilex.lift.mojo.values import Function, Items, Lazy, Name, Scope, Template

#: The key, in a scope, of the modules that `from ... import *` names.
_WILDCARDS = "*"
_PACKAGE_LEVELS = 6


class Files:
    """The user's files that have been read. A module is looked for above its importer, then in `-I` folders."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._read: dict[Path, File] = {}

    def read(self, path: Path) -> File:
        if (key := path.resolve()) not in self._read:
            self._read[key] = File(path)
        return self._read[key]

    def find(self, module: str, importer: str) -> Path | None:
        parts = [part for part in module.split(".") if part]
        above = list(Path(importer).absolute().parents)[:_PACKAGE_LEVELS]
        dots = len(module) - len(module.lstrip("."))
        for folder in above[dots - 1 : dots] if dots else [*above, *self.source.include_dirs]:
            stem = folder.joinpath(*parts)
            for path in (stem.parent / f"{stem.name}.mojo", stem / "__init__.mojo"):
                if is_file(path):
                    return path
        return None


class Names:
    def __init__(self, c: Context, files: Files) -> None:
        self.c, self.files = c, files
        self._scopes: dict[File, Scope] = {}

    def of_file(self, file: File) -> Scope:
        if file not in self._scopes:
            scope = self._scopes[file] = Scope()
            for node in file.statements:
                self.define(node, scope)
            scope.names |= {name: Lazy(node.require_valid) for name, node in file.broken.items()}
        return self._scopes[file]

    def look_up(self, name: str, scope: Scope) -> object:
        if holder := scope.holder(name):
            return self.forced(holder, name)
        modules = holder.names[_WILDCARDS] if (holder := scope.holder(_WILDCARDS)) else ()
        assert isinstance(modules, tuple)
        for node in modules:
            module = self._module(_dotted(node), node)
            if isinstance(module, Scope) and name in module.names:
                return self.forced(module, name)
            if isinstance(module, Name) and f"{module.last}.{name}" in library.NAMES:
                return library.find((module.last, name))
        return library.find((name,))

    def forced(self, scope: Scope, name: str) -> object:
        value = scope.names[name]
        if not isinstance(value, Lazy):
            return value
        if value.busy:
            raise InputError(f"{name} is defined by itself")
        value.busy = True
        try:
            scope.names[name] = value.compute()
        finally:
            value.busy = False
        return scope.names[name]

    def define(self, node: Node, scope: Scope, outer: Scope | None = None) -> None:
        """Enter what a statement defines, if it is a definition. Its own names are looked up in `outer`."""
        outer = outer or scope
        match node.kind:
            case "function":
                earlier = scope.names.get(name := node.word("name"))
                overloads = earlier.overloads if isinstance(earlier, Function) else ()
                new = Function((node,), outer)
                scope.names[name] = replace(new, overloads=(*(old for old in overloads if old is not node), node))
            case "struct" if node.word("kind") == "struct":
                template = Template(node, outer)
                plain = Lazy(partial(self.c.subscript, template, Items()))
                scope.names[node.word("name")] = template if node.get("parameters") else plain
            case "alias" if node.get("parameters"):
                scope.names[node.word("target")] = Template(node, outer)
            case "alias" if node.get("value"):
                self.define_value(node, scope, outer)
            case "import_from":
                self._import_from(node, scope)
            case "import":
                for item in node.children:
                    path = _dotted(item["name"]) if item.get("alias") else _dotted(item["name"]).split(".")[0]
                    scope.names[item.word("alias") or path] = Lazy(partial(self._module, path, item))

    def define_value(self, node: Node, scope: Scope, outer: Scope) -> None:
        def compute(position: int | None) -> object:
            value = self.c.constant(node["value"], outer)
            if node.get("type"):
                value = self.c.convert(value, self.c.constant(node["type"], outer))
            return value if position is None else self.c.load(self.c.subscript(value, Items((position,))))

        target = node["target"]
        for position, name in enumerate(target.children) if target.kind == "tuple" else [(None, target)]:
            scope.names[name.text] = Lazy(partial(compute, position))

    def _import_from(self, node: Node, scope: Scope) -> None:
        module = node["module"]
        for item in node.children[1:]:
            if item.kind == "wildcard":
                earlier = scope.names.get(_WILDCARDS, ())
                scope.names[_WILDCARDS] = (module, *earlier) if isinstance(earlier, tuple) else (module,)
            else:
                name = item.word("name")
                scope.names[item.word("alias") or name] = Lazy(partial(self._imported, module, name))

    def _imported(self, module: Node, name: str) -> object:
        path = _dotted(module)
        if _is_library(path, module):
            return library.find((*path.split("."), name))
        inner = self.files.find(f"{path.removesuffix('.')}.{name}", module.file)
        own = self.files.find(path, module.file)
        scope = self.of_file(self.files.read(own)) if own else Scope()
        held = scope.names.get(name)
        if held is not None and not (inner and isinstance(held, Lazy) and held.busy):
            return self.forced(scope, name)
        return self.of_file(self.files.read(inner)) if inner else self.look_up(name, self._scope(path, module))

    def _module(self, path: str, node: Node) -> Scope | Name:
        if _is_library(path, node):
            return Name(tuple(path.split(".")))
        found = self.files.find(path, node.file)
        return self.of_file(self.files.read(found)) if found else Name((path, "Missing"))

    def _scope(self, path: str, node: Node) -> Scope:
        module = self._module(path, node)
        if not isinstance(module, Scope):
            raise UnsupportedError(f"the module {path}, which was not found", remedy="name its folder with -I")
        return module


def _is_library(path: str, importer: Node) -> bool:
    """A file beside the importer comes before a library module of the same name."""
    root = path.split(".")[0]
    beside = Path(importer.file).with_name(f"{root}.mojo")
    return root in library.PACKAGES and not (is_file(beside) and beside != Path(importer.file))


def _dotted(path: Node) -> str:
    return "".join(path.text.split())
