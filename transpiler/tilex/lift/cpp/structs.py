"""Definitions of structs, unions and enumerations."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tilex.ir.errors import TilexError
from tilex.lift.cpp import expressions, overloads, templates, typenames
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import INT, LONG, UINT, CType, Member, Scalar, Struct, bare, split
from tilex.lift.cpp.operands import TemplateArgument, number
from tilex.lift.cpp.scopes import RECORDS, Declared, Field, Scope, declare, declared_name, function_declarator
from tilex.lift.cpp.syntax import Node

Origin = tuple[Declared, tuple[TemplateArgument, ...]]
UNNAMED = "an unnamed struct"


def define(cx: Context, node: Node, scope: Scope, origin: Origin | None) -> Struct:
    def build() -> Struct:
        name = node.get("name")
        text = UNNAMED if name is None else (name.get("name") or name).text
        if node.get("body") is None:
            raise cx.error(f"{text} is not defined for these template arguments")
        struct = Struct(text, Scope(scope), node.kind == "union_specifier", origin)
        struct.scope.owner = struct.scope.names[text] = struct
        keys = [(node, scope), *([origin] if origin else [])]
        for key in keys:
            cx.remember(key, struct)
        try:
            _Layout(cx, struct, node).fill(scope)
        except TilexError:
            for key in keys:
                cx.forget(key)
            raise
        return struct

    return cx.once((node, scope), build)


def _rounded(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


class _Layout:
    def __init__(self, cx: Context, struct: Struct, node: Node) -> None:
        self.cx, self.struct, self.node = cx, struct, node
        self.attributes = node.attributes(outside=[node["body"]])
        self.end = 0

    def fill(self, scope: Scope) -> None:
        cx, struct = self.cx, self.struct
        for clause in self.node.of_kind("base_class_clause"):
            if "virtual" in clause.words:
                raise cx.unsupported("a virtual base class")
            for name in clause.children:
                if name.kind != "access_specifier":
                    self._add_base(bare(typenames.specified(cx, name, scope)))
        fields = [item for item in self.node["body"].children if not self._declare(item)]
        self._add_outside_members(scope)
        for item in fields:
            self._add_fields(item)
        struct.alignment = max(struct.alignment, self._stated_alignment(self.node, [self.node["body"]]))
        struct.extent = _rounded(max(self.end, 1), struct.alignment)

    def _declare(self, item: Node) -> bool:
        """Index a member, unless it holds data."""
        scope, declarator = self.struct.scope, item.get("declarator")
        name = declared_name(declarator)
        if item.words[:1] == ["virtual"] or (name and name.kind == "destructor_name" and _has_statements(item)):
            self.cx.at(item)
            raise self.cx.unsupported("a destructor or virtual function", "call a plain method")
        if item.kind != "field_declaration" or "static" in item.specifiers or function_declarator(declarator):
            declare(scope, item)
            return True
        if item["type"].kind in (*RECORDS, "enum_specifier"):
            declare(scope, item["type"])
        return False

    def _add_outside_members(self, scope: Scope) -> None:
        home: Scope | None = scope
        while home is not None and not home.is_namespace:
            home = home.parent
        origin = self.struct.origin
        for declared in home.outside.get(self.struct.name, ()) if home else ():
            inner = Scope(self.struct.scope, owner=self.struct)
            if origin and declared.template:
                if not declared.parameters and not self._specializes(declared, origin):
                    continue
                for parameter, argument in zip(declared.parameters, origin[1], strict=False):
                    inner.names[templates.parameter_name(parameter)] = argument  # type: ignore[assignment]
            self.struct.scope.add(replace(declared, scope=inner, template=None if origin else declared.template))

    def _specializes(self, member: Declared, origin: tuple[Any, tuple[Any, ...]]) -> bool:
        """Whether a member is written for just this instance. If so, it displaces the template's own."""
        cx = self.cx
        stated = templates.arguments_of(cx, member.owner_arguments, member.scope) if member.owner_arguments else ()
        if not all(map(templates.same_argument, templates.completed(cx, [origin[0]], stated), origin[1])):
            return False
        known, count = self.struct.scope.names.get(member.name), len(overloads.parameter_nodes(cx, member))
        known = known if isinstance(known, list) else []
        rivals = [item for item in known if len(overloads.parameter_nodes(cx, item)) == count]
        if len(rivals) > 1:
            raise cx.unsupported(f"a specialisation of the overloaded member {member.name}", "specialise the struct")
        self.struct.scope.names[member.name] = [item for item in known if item not in rivals]
        return True

    def _place(self, ctype: CType, alignment: int) -> int:
        alignment = max(1 if "packed" in self.attributes else ctype.align, alignment)
        position = 0 if self.struct.is_union else _rounded(self.end, alignment)
        self.end = max(self.end, position + ctype.size)
        self.struct.alignment = max(self.struct.alignment, alignment)
        return position

    def _add_base(self, base: CType) -> None:
        if not isinstance(base, Struct):
            raise self.cx.error(f"{base} cannot be a base class")
        self.struct.bases.append(Member(self._place(base, 1) if base.slots else 0, base, ""))
        self.struct.scope.used.append(base.scope)

    def _stated_alignment(self, node: Node, outside: list[Node]) -> int:
        attributes = node.attributes(outside=outside)
        stated = attributes.get("alignas") or attributes.get("aligned")
        if stated is None:
            return 1
        return max(1, expressions.constant_integer(self.cx, node.tree.argument(stated), self.struct.scope, "alignas"))

    def _add_fields(self, item: Node) -> None:
        cx, struct = self.cx, self.struct
        cx.at(item)
        if item.of_kind("bitfield_clause"):
            raise cx.unsupported("a bit-field", "use shifts and masks on a whole integer")
        declarators, specifier = item.all("declarator"), item["type"]
        if not declarators and specifier.kind in RECORDS and not specifier.get("name"):
            inner = define(cx, specifier, struct.scope, None)
            position = self._place(inner, 1)
            struct.fields.append(Member(position, inner, ""))
            for name, entry in inner.scope.names.items():
                if isinstance(entry, Field):
                    struct.scope.names[name] = replace(entry, owner=struct, position=position + entry.position)
        for declarator in declarators:
            ctype, qualifiers = split(typenames.declared_type(cx, item, declarator, struct.scope))
            name = (declared_name(declarator) or declarator).text
            position = self._place(ctype, self._stated_alignment(item, [specifier]))
            struct.fields.append(Member(position, ctype, f".{name}", default_value(item, declarator)))
            struct.scope.names[name] = Field(struct, position, ctype, qualifiers)


def default_value(item: Node, declarator: Node) -> Node | None:
    """The initialiser that follows one declarator of a member declaration."""
    following = item.children[item.children.index(declarator) + 1 :]
    return following[0] if following and following[0] in item.all("default_value") else None


def _has_statements(function: Node) -> bool:
    body = function.get("body")
    return body is not None and bool(body.children)


def enumeration(cx: Context, node: Node, scope: Scope) -> Scalar:
    def build() -> Scalar:
        stated = node.get("base")
        base = bare(typenames.specified(cx, stated, scope)) if stated else INT
        if not isinstance(base, Scalar) or base.dtype.is_float:
            raise cx.error(f"an enumeration cannot be based on {base}")
        inner, values, value = Scope(scope), {}, -1
        for item in node["body"].children:
            given = item.get("value")
            value = expressions.constant_integer(cx, given, inner, "an enumerator") if given else value + 1
            values[item["name"].text] = value
            inner.names[item["name"].text] = number(value, base if base.dtype.wrap(value) == value else LONG)
        if not stated:
            fitting = (t for t in (INT, UINT) if all(t.dtype.wrap(value) == value for value in values.values()))
            base = next(fitting, LONG)
        ctype = Scalar(base.dtype, inner)
        inner.names |= {name: number(value, ctype) for name, value in values.items()}
        return ctype

    return cx.once((node, scope), build)
