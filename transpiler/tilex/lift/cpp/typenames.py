"""Types, from specifiers and declarators."""

from __future__ import annotations

from dataclasses import replace

from tilex.ir.types import DType
from tilex.lift.cpp import expressions, names, structs
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import (
    AUTO,
    BOOL,
    CONST,
    FLOAT,
    FUNCTION,
    NO_QUALIFIERS,
    SCALARS,
    VOID,
    Array,
    CType,
    Placeholder,
    PointerTo,
    Qualifiers,
    Reference,
    qualified,
    split,
)
from tilex.lift.cpp.operands import Overloads, Place
from tilex.lift.cpp.scopes import RECORDS, Scope, declarator_chain
from tilex.lift.cpp.syntax import Node

_INTEGERS = {"char": "i8", "short": "i16", "int": "i32", "long": "i64", "unsigned": "u32", "signed": "i32"}
_INTEGERS |= {f"{sign}int{bits}_t": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_INTEGERS |= dict.fromkeys(("size_t", "uintptr_t"), "u64") | dict.fromkeys(("ptrdiff_t", "intptr_t"), "i64")
STANDARD_TYPES: dict[str, CType] = {name: SCALARS[DType(text)] for name, text in _INTEGERS.items()}
STANDARD_TYPES |= {"void": VOID, "bool": BOOL, "float": FLOAT}


def qualifiers_in(cx: Context, node: Node) -> Qualifiers:
    words = node.specifiers
    if not words:
        return NO_QUALIFIERS
    return (words & cx.dialect.spaces) | (CONST if "const" in words else NO_QUALIFIERS)


def specified(cx: Context, node: Node, scope: Scope) -> CType:
    """The type that a specifier names."""
    match node.kind:
        case "placeholder_type_specifier":
            if node.text != "auto":
                raise cx.unsupported(node.text, "write the type out")
            return AUTO
        case "sized_type_specifier":
            return _sized(cx, node)
        case "decltype":
            return _type_of(cx, node.children[0], scope)
        case kind if kind in RECORDS and node.get("body"):
            return structs.define(cx, node, scope, None)
        case "enum_specifier" if node.get("body"):
            return structs.enumeration(cx, node, scope)
        case kind if kind in (*RECORDS, "enum_specifier"):
            node = node["name"]
    found = names.resolve(cx, node, scope)
    if not isinstance(found, CType):
        cx.at(node)
        raise cx.error(f"{node.text} is not a type")
    return found


def _sized(cx: Context, node: Node) -> CType:
    words = [word for word in node.words if word not in ("const", "volatile", *cx.dialect.spaces)]
    if not set(words) <= set(_INTEGERS):
        raise cx.unsupported(f"the type {' '.join(words)}", "use float, or an integer of up to 64 bits")
    bits = 8 if "char" in words else 16 if "short" in words else 64 if "long" in words else 32
    return qualified(SCALARS[DType(f"{'u' if 'unsigned' in words else 'i'}{bits}")], qualifiers_in(cx, node))


def _type_of(cx: Context, node: Node, scope: Scope) -> CType:
    operand = expressions.unevaluated(cx, node, scope)
    if isinstance(operand.type, Overloads):
        return FUNCTION
    if not isinstance(operand, Place):
        return operand.type
    if node.kind in ("identifier", "field_expression", "qualified_identifier"):
        return qualified(operand.type, operand.qualifiers & CONST)
    return Reference(operand.type, operand.qualifiers)


def described(cx: Context, node: Node, scope: Scope) -> CType:
    """The type in a cast, template argument or alias."""
    if node.kind != "type_descriptor":
        return specified(cx, node, scope)
    return declared_type(cx, node, node.get("declarator"), scope)


def declared_type(cx: Context, node: Node, declarator: Node | None, scope: Scope) -> CType:
    """The type that a declaration gives one of its declarators."""
    base = qualified(specified(cx, node["type"], scope), qualifiers_in(cx, node))
    return derived(cx, base, declarator_chain(declarator), scope)


def derived(cx: Context, ctype: CType, layers: list[Node], scope: Scope) -> CType:
    for layer in layers:
        inner, qualifiers = split(ctype)
        match layer.kind.removeprefix("abstract_"):
            case "pointer_declarator" | "reference_declarator" if inner == FUNCTION:
                pass
            case "pointer_declarator":
                ctype = qualified(PointerTo(inner, qualifiers), qualifiers_in(cx, layer))
            case "reference_declarator" if not isinstance(inner, Reference):
                ctype = Reference(inner, qualifiers | (CONST if layer.words[0] == "&&" else NO_QUALIFIERS))
            case "array_declarator":
                ctype = qualified(Array(inner, _length(cx, layer.get("size"), scope)), qualifiers)
            case "function_declarator":
                count = sum(item.text != "void" for item in layer["parameters"].children)
                ctype = replace(FUNCTION, arity=count)
    return ctype


def _length(cx: Context, node: Node | None, scope: Scope) -> int | Placeholder | None:
    if node is None:
        return None
    if node.kind == "identifier" and isinstance(found := scope.lookup(node.text), Placeholder):
        return found
    length = expressions.constant_integer(cx, node, scope, "an array's length")
    if length < 0:
        raise cx.error(f"an array cannot have {length} elements")
    return length
