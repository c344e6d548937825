"""What a name means: lookup, then the evaluation of its declaration on first use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilex.ir.errors import UnsupportedError
from tilex.lift.cpp import initial, objects, structs, templates, typenames
from tilex.lift.cpp.context import Context, global_scope
from tilex.lift.cpp.ctype import CType, Pattern, Placeholder, Reference, Scalar, Struct, bare
from tilex.lift.cpp.operands import Overloads, Place, TemplateArgument, Value
from tilex.lift.cpp.scopes import Declared, Entry, Field, Scope, is_functions
from tilex.lift.cpp.syntax import Node

Meaning = CType | Value | Place | Scope


class DependentError(Exception):
    """A type or value needs a template parameter that is still being deduced."""


def resolve(cx: Context, node: Node, scope: Scope, inside: Scope | None = None) -> Meaning:
    """A plain, qualified or templated name, written in `scope`. `inside` is the scope that its qualifier names."""
    match node.kind:
        case "qualified_identifier":
            outer = node.get("scope")
            home = members_of(cx, resolve(cx, outer, scope, inside)) if outer else global_scope(scope)
            return resolve(cx, node["name"], scope, home)
        case "dependent_name" | "dependent_type":
            return resolve(cx, node.children[-1], scope, inside)
        case "decltype":
            return typenames.specified(cx, node, scope)
    arguments = None
    if node.kind in ("template_type", "template_function", "template_method"):
        node, arguments = node["name"], templates.arguments_of(cx, node["arguments"], scope)
    entry = inside.own(node.text) if inside else scope.lookup(node.text)
    if isinstance(entry, Place) and arguments is None:
        return entry
    if node.kind == "type_identifier" and isinstance(entry, list):
        entry = [item for item in entry if item.kind != "function"] or entry
    return meaning(cx, node, entry, arguments, scope, inside)


def members_of(cx: Context, owner: Meaning) -> Scope:
    owner = bare(owner) if isinstance(owner, CType) else owner
    if isinstance(owner, Placeholder | Pattern):
        raise DependentError
    found = owner.scope if isinstance(owner, Struct | Scalar) else owner
    if not isinstance(found, Scope):
        raise cx.error("what stands before :: has no members")
    return found


def meaning(
    cx: Context,
    node: Node,
    entry: Entry | None,
    arguments: tuple[TemplateArgument, ...] | None,
    scope: Scope,
    inside: Scope | None,
    name: str = "",
) -> Meaning:
    name = name or node.text
    if isinstance(entry, Field):
        return objects.field_of(cx, this(cx, scope), entry)
    if isinstance(entry, Struct) and arguments is not None and entry.origin and isinstance(entry.origin[0], Declared):
        entry = entry.origin[0].scope.own(name)
    if entry is None or is_functions(entry):
        declared = tuple(item for item in entry if item.kind == "function") if isinstance(entry, list) else ()
        home = declared[0].scope if declared else inside
        in_library = home is None or (home.is_namespace and (inside is None or _is_library(inside)))
        if in_library and not declared and (ctype := _library_type(cx, name, arguments)):
            return ctype
        in_library = in_library and cx.dialect.has_function(name)
        if not declared and not in_library:
            cx.at(node)
            if inside and not inside.is_namespace:
                raise cx.error(f"{inside.owner or 'this type'} has no member {name}")
            raise unknown(cx, name)
        return Value(Overloads(name, declared, in_library, arguments))
    if isinstance(entry, list):
        return _evaluated(cx, entry, arguments)
    if isinstance(entry, Value) and isinstance(entry.type, Overloads) and arguments is not None:
        return Value(replace(entry.type, arguments=arguments))
    if arguments is not None:
        cx.at(node)
        raise cx.unsupported(f"{name} used as a template", "put parentheses around a comparison")
    assert not isinstance(entry, Field)
    return entry


def _is_library(scope: Scope) -> bool:
    return scope.has_builtins or scope.parent is None or scope.parent.parent is None


def unknown(cx: Context, name: str) -> UnsupportedError:
    if refusal := cx.dialect.refusal(name):
        return cx.unsupported(*refusal)
    remedy = "check its spelling, or define it in the file or with -D"
    return cx.unsupported(f"{name}, which is neither declared nor a built-in that tilex knows", remedy)


def _library_type(cx: Context, name: str, arguments: Sequence[TemplateArgument] | None) -> CType | None:
    if arguments is None:
        return cx.dialect.type_named(name)
    if not cx.dialect.has_template(name):
        return None
    if any(map(templates.is_open, arguments)):
        return Pattern(name, tuple(arguments))
    return cx.dialect.instantiate(cx, name, arguments)


def this(cx: Context, scope: Scope) -> Place:
    found = scope.lookup("this")
    if not isinstance(found, Place):
        raise cx.error("a member is used without an object")
    return found


def _evaluated(cx: Context, entry: list[Declared], arguments: tuple[TemplateArgument, ...] | None) -> Meaning:
    declared = entry[0]
    if declared.template is None:
        declared = next((item for item in entry if item.kind == "variable" and initial.initializer_of(item)), declared)
        return cx.once(declared, lambda: _instance(cx, declared, declared.scope, None))
    if arguments is None:
        raise cx.unsupported(f"the template {declared.name} without arguments", "write its template arguments out")
    if declared.kind == "struct" and any(map(templates.is_open, arguments)):
        return Pattern(declared, arguments)
    complete = templates.completed(cx, entry, arguments)

    def instantiate() -> Meaning:
        chosen, scope = templates.specialization(cx, entry, complete)
        return _instance(cx, chosen, scope, (declared, complete))

    return cx.once((declared, complete), instantiate)


def _instance(cx: Context, declared: Declared, scope: Scope, origin: structs.Origin | None) -> Meaning:
    node = declared.node
    node.require_valid()
    cx.at(node)
    match declared.kind:
        case "struct":
            return structs.define(cx, node, scope, origin)
        case "enum":
            return structs.enumeration(cx, node, scope)
        case "enumerator":
            found = members_of(cx, structs.enumeration(cx, node, scope)).names[declared.name]
            assert isinstance(found, Value)
            return found
        case "alias" if declared.declarator is None:
            return typenames.described(cx, node["type"], scope)
        case "alias":
            ctype = typenames.declared_type(cx, node, declared.declarator, scope)
            if isinstance(ctype, Struct) and ctype.name == structs.UNNAMED:
                ctype.name = declared.name
            return ctype
    ctype = typenames.declared_type(cx, node, declared.declarator, scope)
    if not isinstance(ctype, Reference) and (value := cx.dialect.supplied(cx, declared, bare(ctype))):
        return value
    return initial.global_constant(cx, declared, ctype, scope)
