"""A class template's arguments, deduced from those that a variable gives its constructor."""

from __future__ import annotations

from tilex.lift.cpp import expressions, names, templates, typenames
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import CType, Struct, qualified
from tilex.lift.cpp.scopes import Declared, Scope
from tilex.lift.cpp.syntax import Node


def _class_template(cx: Context, node: Node, scope: Scope) -> list[Declared] | None:
    home = None
    while node.kind == "qualified_identifier" and node.get("scope"):
        home, node = names.members_of(cx, names.resolve(cx, node["scope"], scope, home)), node["name"]
    entry = (home.own(node.text) if home else scope.lookup(node.text)) if node.kind == "type_identifier" else None
    return entry if isinstance(entry, list) and entry[0].kind == "struct" and entry[0].template else None


def class_type(cx: Context, declaration: Node, given: Node | None, scope: Scope) -> CType | None:
    """None unless the declaration names a bare template, whose constructors agree on one instance."""
    entry = _class_template(cx, declaration["type"], scope)
    primary = next((item for item in entry or () if item.arguments is None and item.node.get("body")), None)
    if not entry or not primary or given is None or given.kind not in ("argument_list", "initializer_list"):
        return None
    operands = [expressions.unevaluated(cx, node, scope) for node in given.children]
    opened = templates.open_scope(cx, primary)
    instances = set()
    for member in primary.node["body"].children:
        function = member.get("declarator")
        if member.get("type") or function is None or function.kind != "function_declarator":
            continue
        formals, found = function["parameters"].children, templates.Bindings()
        patterns = (typenames.declared_type(cx, node, node.get("declarator"), opened) for node in formals)
        fits = len(formals) == len(operands) and all(
            templates.deduce(pattern, operand, found) for pattern, operand in zip(patterns, operands, strict=True)
        )
        if fits and found:
            instances.add(templates.bind(cx, primary, (), found)[1])
    if len(instances) != 1:
        return None
    ctype = names.meaning(cx, declaration["type"], entry, instances.pop(), scope, None)
    assert isinstance(ctype, Struct)
    return qualified(ctype, typenames.qualifiers_in(cx, declaration))
