"""What a file's host code says of its kernels: which functions they are, and how it launches them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from tilex.ir.errors import TilexError, UnsupportedError
from tilex.ir.launch import launch_path, read_launches
from tilex.lift.mojo import calls
from tilex.lift.mojo.evaluator import Evaluator
from tilex.lift.mojo.std.functional import GRID_LOOPS
from tilex.lift.mojo.std.gpu import POSITIONS
from tilex.lift.mojo.syntax import File, Node
from tilex.lift.mojo.values import Address, Items, Lazy, Scope, Tensor

_LAUNCH = r"(?:enqueue|compile)_function\w*"
_DEVICE_WORDS = frozenset({*POSITIONS, "lane_id", "warp_id"})
_DATED = re.compile(r"^(?:fn|alias) |^(?:from|import) (?:gpu|math|memory|sys)\b", re.M)
_MAX_STEPS, _MAX_CALLERS = 8, 4


@dataclass(frozen=True)
class Site:
    """A place that names a function, with the parameters that it gives and the call that launches it."""

    function: Node
    parameters: Node | None
    call: Node

    def keyword(self, name: str) -> Node | None:
        return next((item["value"] for item in self.call["items"].children if item.word("name") == name), None)


def enclosing(node: Node, kinds: tuple[str, ...] = ("function",)) -> list[Node]:
    """The definitions around a node, outermost first."""
    return [outer for outer in node.ancestors() if outer.kind in kinds][::-1]


def own_names(function: Node) -> set[str]:
    """The arguments and variables that a function declares."""
    declared = re.findall(r"\b(?:var|for|ref) +(\w+)", function["body"].text)
    return {*declared, *(formal.word("name") for formal in function.formals("arguments"))}


def takes_context(formal: Node) -> bool:
    return any(word.startswith(("DeviceContext", "MojoCallContext")) for word in formal.words)


def _defined_name(node: Node) -> str:
    return node.word("name") if node.kind in ("function", "struct") else node.word("target")


def _before(node: Node) -> Iterator[tuple[Node, list[Node]]]:
    """Each node around `node`, innermost first; with a block, its statements up to the one that holds `node`."""
    for outer in node.ancestors():
        is_code = outer.kind == "block" and outer.parent is not None and outer.parent.kind != "struct"
        earlier = outer.children[: outer.children.index(node) + 1] if is_code else []
        yield outer, [statement.undecorated for statement in earlier]
        node = outer


class Host:
    def __init__(self, file: File, launch: Path | None = None) -> None:
        self.file = file
        self._launch_file = launch or launch_path(file.path)
        self._launched: dict[tuple[Node, Evaluator], dict[str, object]] = {}
        self.dated = any(_DATED.match(node.text) for node in file.statements)
        self._functions = [inner for node in file.statements for inner in _functions_in(node)]

    def _definition(self, name: Node) -> Node | None:
        blocks = [statements[::-1] for _, statements in _before(name)] + [self.file.statements]
        holders = set(name.ancestors())
        found = (node for block in blocks for node in block if _defined_name(node) == name.text and node not in holders)
        return next(found, None)

    def _followed(self, node: Node | None, call: Node) -> Site | None:
        """The function that an expression names, through aliases and `compile_function`."""
        parameters = None
        for _ in range(_MAX_STEPS):
            if node is None or node.kind == "function":
                break
            if node.kind == "identifier":
                found = self._definition(node)
                node = found if found is None or found.kind == "function" else found.get("value")
            elif node.kind == "attribute" and node.word("value") == "Self":
                members = [m.undecorated for struct in enclosing(node, ("struct",)) for m in struct["body"].children]
                node = next((member for member in members if member.word("name") == node.word("name")), None)
            elif node.kind == "subscript" and "compile_function" in node["value"].text:
                node = next(iter(node["items"].children), None)
            else:
                parameters = node["items"] if node.kind == "subscript" else parameters
                node = node.get("value")
        return Site(node, parameters, call) if node and node.kind == "function" else None

    def _calls(self, pattern: str) -> Iterator[Node]:
        for statement in self.file.statements:
            for node in statement.named(pattern):
                if node.parent and node.parent.kind == "attribute":
                    node = node.parent
                while node.parent and node.parent.kind in ("subscript", "call") and node.parent["value"] is node:
                    node = node.parent
                if node.kind == "call":
                    yield node

    @cached_property
    def launches(self) -> list[Site]:
        """Those that say how many threads come first."""
        sites = []
        for call in self._calls(_LAUNCH):
            holder = call["value"] if call["value"].kind == "subscript" else call
            sites.append(self._followed(next(iter(holder["items"].children), None), call))
        return sorted(filter(None, sites), key=lambda site: site.keyword("block_dim") is None)

    def parameters_of(self, c: Evaluator, function: Node, depth: int = 0) -> dict[str, object]:
        """The constant parameters of a function's first launch, or else of the call that gives the most."""
        if depth > _MAX_CALLERS or not function.formals("parameters"):
            return {}
        callers = (self._followed(call["value"], call) for call in self._calls(re.escape(function.word("name"))))
        launches = [site for site in self.launches if site.function is function]
        sites = launches[:1] or [site for site in callers if site and site.function is function][:_MAX_CALLERS]
        return max((self._parameters_at(c, site, depth + 1) for site in sites), key=len, default={})

    def reach(self, function: Node) -> set[str]:
        """The words in a function, and in every definition that it leads to."""
        hidden = own_names(function) if function.kind == "function" else set()
        local = [
            node for _, statements in _before(function) for node in statements if _defined_name(node) not in hidden
        ]
        members = [m.undecorated for struct in enclosing(function, ("struct",)) for m in struct["body"].children]
        definitions = [node for node in (*local, *members, *self.file.statements) if _defined_name(node)]
        words, outers = set(function.words), set(function.ancestors())
        while new := [node for node in definitions if _defined_name(node) in words and node not in outers]:
            words.update(word for node in new for word in node.words)
            definitions = [node for node in definitions if node not in new]
        return words

    @cached_property
    def kernels(self) -> dict[str, Node]:
        launched = {site.function for site in self.launches}
        with suppress(TilexError):  # the command reports a launch file's faults
            tables = read_launches(self._launch_file)
            launched |= {node for node in self._functions if node.word("name") in tables and not _is_host(node)}
        named = {word for node in self._functions if not _is_host(node) for word in node["body"].words}
        kernels: dict[str, Node] = {}
        for node in self._functions:
            name = node.word("name")
            stands_alone = node in self.file.statements and name not in named and not _is_host(node)
            if node in launched or self.is_grid_loop(node) or (stands_alone and self._looks_like_kernel(node)):
                owners = [_defined_name(outer) for outer in node.ancestors() if outer.kind in ("function", "struct")]
                if name == "execute" and owners:
                    name = owners[0]
                stem = "_".join([*owners[:1], name])
                names = (name, stem, *(f"{stem}_{k}" for k in range(2, len(kernels) + 2)))
                kernels[next(name for name in names if name not in kernels)] = node
        broken = {name: node for name, node in self.file.broken.items() if name and name != "main"}
        return kernels | {name: node for name, node in broken.items() if _DEVICE_WORDS & set(node.words)}

    def is_grid_loop(self, function: Node) -> bool:
        """Whether a function takes memory, and hands a closure of its own to a library loop over the grid."""
        uses = function["body"].named("|".join(GRID_LOOPS)) if GRID_LOOPS & set(function.words) else ()
        return any(enclosing(node)[-1] is function for node in uses) and any(
            "Tensor" in word or "Pointer" in word for word in self.reach(function["arguments"])
        )

    def _looks_like_kernel(self, node: Node) -> bool:
        raises = any(part.kind == "effect" and part.text == "raises" for part in node.children)
        if raises or node.word("result") not in ("", "None") or not node.formals("arguments"):
            return False
        stems = {word.removesuffix("_uint").removesuffix("_int") for word in self.reach(node)}
        device_only = not any(_is_host(other) and node.word("name") in other.words for other in self._functions)
        imports_gpu = any("gpu" in other.words for other in self.file.statements if other.kind.startswith("import"))
        takes_memory = any("Pointer" in word or "Tensor" in word for word in stems)
        return bool(stems & _DEVICE_WORDS) or (device_only and imports_gpu and takes_memory and not self.launches)

    def scope_at(self, c: Evaluator, node: Node, formals: Callable[[Node], dict[str, object]]) -> Scope:
        """The names around a node. `formals` gives the parameters and arguments of each function around it."""
        scope = c.names.of_file(self.file)
        for outer, statements in reversed(list(_before(node))):
            if outer.kind in ("function", "struct"):
                names = [formal.word("name") for key in ("parameters", "arguments") for formal in outer.formals(key)]
                scope = Scope(scope, {name: _run_time(name) for name in names} | formals(outer))
                if outer.kind == "struct":
                    scope.names["Self"] = members = Scope(None, scope.names)
                    for member in outer["body"].children:
                        c.names.define(member.undecorated, members, scope)
            elif outer.kind in ("for", "with"):
                heads = [part for part in outer.children if part.kind != "block"]
                targets = [outer["target"]] if outer.kind == "for" else filter(None, (h.get("target") for h in heads))
                scope = Scope(scope, {name: _run_time(name) for target in targets for name in target.words})
            for statement in statements[:-1]:
                scope = _with_statement(c, statement, scope)
        return scope

    def _parameters_at(self, c: Evaluator, site: Site, depth: int) -> dict[str, object]:
        nodes = site.parameters.children if site.parameters else []
        named = {node.word("name"): node["value"] for node in nodes if node.kind == "keyword"}
        try:
            items = Items(tuple(node for node in nodes if node.kind != "keyword"), named)
            given = calls.match(site.function.get("parameters"), items)
        except TilexError:
            return {}
        values = {name: self.constant(c, node, depth) for name, node in given.items() if isinstance(node, Node)}
        return {name: value for name, value in values.items() if value is not None}

    def constant(self, c: Evaluator, node: Node | None, depth: int = 0) -> object:
        """The value of an expression in host code; None if it has no plain one."""

        def formals(function: Node) -> dict[str, object]:
            if (function, c) not in self._launched:
                self._launched[function, c] = self.parameters_of(c, function, depth)
            return self._launched[function, c]

        try:
            return node and c.b.trial(lambda: c.constant(node, self.scope_at(c, node, formals))).result
        except TilexError:
            return None


def _functions_in(node: Node) -> Iterator[Node]:
    if node.kind == "function":
        yield node
    if node.kind not in ("alias", "import", "import_from") and {"def", "fn"} & set(
        node.words[node.kind == "function" :]
    ):
        for child in node.children:
            yield from _functions_in(child)


def _is_host(function: Node) -> bool:
    words = function.words
    return function.word("name") == "main" or any(w.startswith(("DeviceContext", "enqueue_")) for w in words)


def _run_time(name: str) -> Lazy:
    def refuse() -> None:
        remedy = "pass it to the kernel as an argument"
        raise UnsupportedError(f"{name}, which the host computes at run time", remedy=remedy)

    return Lazy(refuse)


def _with_statement(c: Evaluator, node: Node, outer: Scope) -> Scope:
    scope = Scope(outer)
    if node.kind not in ("declaration", "assignment"):
        c.names.define(node, scope, outer)
    elif node["target"].kind in ("identifier", "tuple"):
        c.names.define_value(node, scope, outer)
        for name, lazy in list(scope.names.items()):
            assert isinstance(lazy, Lazy)
            scope.names[name] = Lazy(partial(_if_never_changed, node, name, lazy))
    return scope


def _if_never_changed(declaration: Node, name: str, first: Lazy) -> object:
    """A host variable's first value. Storing through a pointer or a tensor does not change it."""
    value = first.compute()
    wrappers = ("tuple",) if isinstance(value, Address | Tensor) else ("tuple", "attribute", "subscript")
    for use in enclosing(declaration)[-1].named(re.escape(name)):
        while use.parent and use.parent.kind in wrappers:
            use = use.parent
        user = use.parent
        if user and user is not declaration and user.kind in ("assignment", "update") and user["target"] is use:
            return _run_time(name).compute()
    return value
