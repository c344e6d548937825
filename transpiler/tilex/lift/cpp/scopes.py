"""Scopes, and the index of a file's declarations. Nothing is evaluated until a kernel reaches it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from tilex.ir.errors import UnsupportedError
from tilex.lift.cpp.ctype import CType, Qualifiers, Struct
from tilex.lift.cpp.operands import Place, Value
from tilex.lift.cpp.syntax import Node

Kind = Literal["function", "struct", "enum", "enumerator", "alias", "variable"]
CONSTRUCTOR, CONVERSION = "<constructor>", "<conversion>"
RECORDS = ("struct_specifier", "class_specifier", "union_specifier")
_NAMES = frozenset(
    {"identifier", "field_identifier", "type_identifier", "primitive_type", "operator_name", "destructor_name"}
    | {"qualified_identifier", "template_function", "template_method", "operator_cast", "structured_binding_declarator"}
)


@dataclass(eq=False)
class Declared:
    """One name that `node` declares. `arguments` are those that it specialises a template for."""

    kind: Kind
    name: str
    node: Node
    scope: Scope
    declarator: Node | None = None
    #: The `template <...>` declaration around the node.
    template: Node | None = None
    arguments: Node | None = None
    #: For a member that is defined outside its struct: the struct's template arguments, as written there.
    owner_arguments: Node | None = None

    @property
    def parameters(self) -> list[Node]:
        return self.template["parameters"].children if self.template else []


@dataclass(frozen=True)
class Field:
    """A data member, which means something only with an object."""

    owner: Struct
    position: int
    type: CType
    qualifiers: Qualifiers


@dataclass(eq=False)
class Scope:
    parent: Scope | None = None
    names: dict[str, Entry] = field(default_factory=dict)
    #: Namespaces and base classes whose names are visible here.
    used: list[Scope] = field(default_factory=list)
    owner: Struct | None = None
    is_namespace: bool = False
    #: Whether the dialect's own functions are members of this namespace.
    has_builtins: bool = False
    #: Members defined outside their struct, by the struct's name; and explicit instantiations.
    outside: dict[str, list[Declared]] = field(default_factory=dict)
    instantiations: list[Declared] = field(default_factory=list)
    friends: dict[str, list[Declared]] = field(default_factory=dict)

    def own(self, name: str, seen: tuple[Scope, ...] = ()) -> Entry | None:
        """What a name means in this scope alone. Overloads from the namespaces that it uses are pooled."""
        found = self.names.get(name)
        if self.used and self not in seen and (found is None or (self.is_namespace and is_functions(found))):
            for scope in self.used:
                other = scope.own(name, (*seen, self))
                if found is None:
                    found = other
                elif self.is_namespace and isinstance(found, list) and isinstance(other, list) and is_functions(other):
                    found = list(dict.fromkeys(found + other))
        return found

    def lookup(self, name: str) -> Entry | None:
        scope: Scope | None = self
        while scope is not None:
            if (found := scope.own(name)) is not None:
                return found
            scope = scope.parent
        return None

    def home_of(self, name: str) -> Scope:
        """The scope that declares the template which a specialisation here belongs to."""
        found = self.lookup(name)
        return found[0].scope if isinstance(found, list) and name in found[0].scope.names else self

    def so_far(self) -> Scope:
        """This scope without the names that are yet to be declared in it."""
        return Scope(self.parent, dict(self.names), list(self.used), self.owner)

    def add(self, declared: Declared) -> None:
        known = self.names.get(declared.name)
        self.names[declared.name] = [*known, declared] if isinstance(known, list) else [declared]

    def everything(self) -> Iterator[Declared]:
        """The declarations of this namespace and of those inside it."""
        yield from self.instantiations
        for entry in self.names.values():
            if isinstance(entry, list):
                yield from entry
            elif isinstance(entry, Scope) and entry.parent is self:
                yield from entry.everything()


Entry = list[Declared] | Scope | CType | Value | Place | Field


def is_functions(entry: Entry | None) -> bool:
    return isinstance(entry, list) and entry[-1].kind == "function"


def inner_declarator(node: Node) -> Node | None:
    if node.kind.endswith(("reference_declarator", "parenthesized_declarator", "variadic_declarator")):
        return node.children[-1] if node.children else None
    return node.get("declarator")


def declarator_chain(node: Node | None) -> list[Node]:
    """A declarator's layers, from the outside in to its name, if it has one."""
    chain = []
    while node is not None:
        chain.append(node)
        node = None if node.kind in _NAMES else inner_declarator(node)
    return chain


def declared_name(node: Node | None) -> Node | None:
    chain = declarator_chain(node)
    return chain[-1] if chain and chain[-1].kind in _NAMES else None


def function_declarator(node: Node | None) -> Node | None:
    """The layer that holds the parameters, if the declarator declares a function."""
    chain = declarator_chain(node)
    if chain and chain[-1].kind == "operator_cast":
        return next(layer for layer in declarator_chain(chain[-1]["declarator"]) if "function" in layer.kind)
    if chain and chain[-1].kind == "abstract_function_declarator":
        return chain[-1]
    return chain[-2] if len(chain) > 1 and chain[-2].kind == "function_declarator" else None


def declare(scope: Scope, node: Node, template: Node | None = None) -> None:
    """Index the names that one declaration brings into `scope`."""
    match node.kind:
        case "translation_unit" | "declaration_list":
            for child in node.children:
                declare(scope, child)
        case "linkage_specification":
            declare(scope, node["body"])
        case "namespace_definition":
            declare(_namespace(scope, node), node["body"])
        case "template_declaration":
            declare(scope, node.children[-1], node)
        case "friend_declaration" if node.of_kind("function_definition"):
            function = node.children[-1]
            if declared := _declared("function", Scope(scope), function, function["declarator"], template):
                scope.friends.setdefault(declared.name, []).append(declared)
        case "using_declaration" | "namespace_alias_definition":
            _use(scope, node)
        case "alias_declaration":
            scope.add(Declared("alias", node["name"].text, node, scope, None, template))
        case "template_instantiation":
            declared = _declared("function", scope, node, node["declarator"], None)
            scope.instantiations += [declared] if declared else []
        case "struct_specifier" | "class_specifier" | "union_specifier" | "enum_specifier":
            _declare_type(scope, node, template)
        case "function_definition" | "declaration" | "field_declaration" | "type_definition":
            _declare_names(scope, node, template)
        case "ERROR":
            node.require_valid()


def _namespace(scope: Scope, node: Node) -> Scope:
    name = node.get("name")
    if name is None or node.words[0] == "inline":
        if name:
            scope.names[name.text] = scope
        return scope
    for part in name.text.split("::"):
        inner = scope.own(part)
        if not isinstance(inner, Scope):
            inner = scope.names[part] = Scope(scope, is_namespace=True)
        scope = inner
    return scope


def _use(scope: Scope, node: Node) -> None:
    *path, last = node.children[-1].text.removeprefix("::").split("::")
    if any("<" in part for part in path):
        raise UnsupportedError("a using-declaration of a template's member", node.loc, "name the member in full")
    found: Entry | None = scope
    for position, part in enumerate([*path, last]):
        found = (found.own(part) if position else found.lookup(part)) if isinstance(found, Scope) else None
    if found is None:
        return
    if node.kind == "namespace_alias_definition":
        scope.names[node["name"].text] = found
    elif isinstance(found, Scope):
        scope.used += [found] if found not in scope.used else []
    elif isinstance(found, list):
        for declared in found:
            scope.add(declared)


def _declare_type(scope: Scope, node: Node, template: Node | None) -> None:
    name, body = node.get("name"), node.get("body")
    if name and (body or template):
        kind: Kind = "enum" if node.kind == "enum_specifier" else "struct"
        text, arguments = _name_parts(name)
        home = scope.home_of(text) if arguments else scope
        home.add(Declared(kind, text, node, scope, None, template, arguments))
    if body and node.kind == "enum_specifier" and node.words[1] not in ("class", "struct"):
        for item in body.children:
            scope.add(Declared("enumerator", item["name"].text, node, scope))


def _name_parts(name: Node) -> tuple[str, Node | None]:
    if name.kind.startswith("template_"):
        return name["name"].text, name["arguments"]
    return CONVERSION if name.kind == "operator_cast" else name.text, None


def _declare_names(scope: Scope, node: Node, template: Node | None) -> None:
    specifier = node.get("type")
    if specifier and specifier.kind in (*RECORDS, "enum_specifier"):
        _declare_type(scope, specifier, None)
    for declarator in node.all("declarator"):
        name = declared_name(declarator)
        inner = name["name"] if name and name.kind == "qualified_identifier" else None
        is_function = function_declarator(declarator) or (inner and inner.kind == "operator_cast")
        kind: Kind = "alias" if node.kind == "type_definition" else "function" if is_function else "variable"
        declared = _declared(kind, scope, node, declarator, template)
        if declared is None or name is None:
            continue
        if kind == "function" and specifier is None and declared.name != CONVERSION and declared.name[0] != "~":
            declared.name = CONSTRUCTOR
        if inner is None or not name.get("scope"):
            scope.add(declared)
        elif isinstance(home := scope.lookup(owner := _name_parts(name["scope"])[0]), Scope):
            declared.scope = home
            home.add(declared)
        else:
            declared.owner_arguments = _name_parts(name["scope"])[1]
            scope.outside.setdefault(owner, []).append(declared)


def _declared(kind: Kind, scope: Scope, node: Node, declarator: Node, template: Node | None) -> Declared | None:
    name = declared_name(declarator)
    while name and name.kind == "qualified_identifier":
        name = name["name"]
    if name is None:
        return None
    text, arguments = _name_parts(name)
    return Declared(kind, text, node, scope, declarator, template, arguments)
