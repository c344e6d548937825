"""Initialisation: variables, braced lists and constructors."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from tilex.ir import build
from tilex.lift.cpp import calls, conversions, expressions, objects, overloads, structs, templates
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import CONST, FUNCTION, Array, CType, Member, Reference, Scalar, Struct, split
from tilex.lift.cpp.operands import Braces, Operand, Place, Value
from tilex.lift.cpp.scopes import CONSTRUCTOR, Declared, Scope
from tilex.lift.cpp.syntax import Node

#: A braced list, arguments in parentheses, or nothing.
Initializer = Braces | Sequence[Operand] | None


def initializer_of(declared: Declared) -> Node | None:
    assert declared.declarator is not None
    if declared.node.kind == "field_declaration":
        return structs.default_value(declared.node, declared.declarator)
    return declared.declarator.get("value")


def evaluate_initializer(cx: Context, node: Node | None, scope: Scope) -> Initializer:
    if node is None:
        return None
    if node.kind == "argument_list":
        return expressions.evaluate_all(cx, node.children, scope)
    operand = expressions.evaluate(cx, node, scope)
    cx.at(node)
    return operand if isinstance(operand, Braces) else [operand]


def variable(cx: Context, name: str, declared: CType, given: Initializer) -> Value | Place:
    """A new private variable, or the object that a reference names."""
    items = given.items if isinstance(given, Braces) else given or ()
    if templates.is_open(declared):
        if len(items) != 1:
            raise cx.error(f"{name} is declared auto, so it needs one initial value")
        declared, given = templates.with_auto(cx, declared, items[0]), items
    ctype, qualifiers = split(declared)
    if isinstance(ctype, Reference):
        if len(items) != 1 and not isinstance(given, Braces):
            raise cx.error(f"the reference {name} needs one initial value")
        return conversions.bind_reference(cx, given if isinstance(given, Braces) else items[0], ctype)
    if ctype == FUNCTION and items:
        return objects.contents(cx, items[0])
    if isinstance(ctype, Array) and ctype.count is None and isinstance(given, Braces):
        ctype = Array(ctype.element, _length(ctype.element, given))
    if len(items) == 1 and not isinstance(given, Braces) and not isinstance(ctype, Struct):
        return objects.new_object(cx, conversions.convert(cx, items[0], ctype), name, qualifiers)
    place = objects.new_object(cx, objects.blank(ctype), name)
    initialize(cx, place, given)
    return replace(place, qualifiers=qualifiers)


def _length(element: CType, given: Braces) -> int:
    if all(isinstance(item, Braces) or item.type == element for item in given.items) or not element.members:
        return len(given.items)
    return -(-len(given.items) // len(element.slots))


def global_constant(cx: Context, declared: Declared, ctype: CType, scope: Scope) -> Value | Place:
    node = declared.node
    if not (split(ctype)[1] or node.specifiers & {"constexpr", "const"} or isinstance(ctype, Reference)):
        raise cx.unsupported(f"the mutable global variable {declared.name}", "make it constant, or pass it in")

    def evaluate() -> Value:
        with cx.b.mode("folding"), cx.b.mode("unevaluated", False):
            given = evaluate_initializer(cx, initializer_of(declared), scope)
            return objects.contents(cx, variable(cx, declared.name, ctype, [] if given is None else given))

    trace = cx.b.trial(evaluate)
    if trace.body:
        raise cx.unsupported(f"the initial value of {declared.name}, which is computed at run time")
    return objects.freeze(cx, objects.new_object(cx, trace.result, declared.name, split(ctype)[1] | CONST))


def constructed(cx: Context, ctype: CType, given: Initializer) -> Value:
    place = objects.new_object(cx, objects.blank(ctype))
    initialize(cx, place, given)
    return objects.contents(cx, place)


def initialize(cx: Context, place: Place, given: Initializer) -> None:
    ctype = place.type
    items = given.items if isinstance(given, Braces) else given or ()
    if isinstance(ctype, Reference) and items:
        objects.store(cx, place, Value(ctype, (conversions.bind_reference(cx, items[0], ctype).pointer,)))
    elif isinstance(ctype, Struct) and _construct(cx, place, ctype, items):
        pass
    elif len(items) == 1 and items[0].type == ctype:
        objects.store(cx, place, objects.contents(cx, items[0]))
    elif not items:
        if given is not None:
            objects.store(cx, place, objects.zero(ctype))
        default_members(cx, place, {})
    elif isinstance(given, Braces) and ctype.members and not _concatenates(ctype, items):
        _require_one_reading(cx, ctype, items)
        objects.store(cx, place, objects.zero(ctype))
        _fill_all(cx, place, given)
    elif len(items) == 1 and not (isinstance(ctype, Struct) and ctype.scope.names.get(CONSTRUCTOR)):
        objects.store(cx, place, conversions.convert(cx, items[0], ctype))
    elif value := cx.dialect.construct(cx, ctype, [conversions.arithmetic(cx, item) for item in items]):
        objects.store(cx, place, value)
    else:
        raise cx.error(f"{ctype} cannot be made from ({', '.join(str(item.type) for item in items)})")


def _require_one_reading(cx: Context, ctype: CType, items: Sequence[Operand]) -> None:
    """One number in braces may fill a vector, or only its first component."""
    if (
        len(items) == 1 < len(ctype.members)
        and isinstance(items[0].type, Scalar)
        and not isinstance(ctype, Struct | Array)
    ):
        value = cx.b.trial(lambda: objects.load(cx, items[0])).result
        if build.constant_of(value.expr) != 0:
            raise cx.unsupported(f"one number in braces for a {ctype}", f"write {ctype}(value), or every component")


def _concatenates(ctype: CType, items: Sequence[Operand]) -> bool:
    """Whether braces hold pieces of one of the dialect's types, such as two halves of a vector."""
    element = ctype.members[0].type
    return not isinstance(ctype, Struct | Array) and any(
        item.type != element and len(item.type.slots) > 1 for item in items
    )


def _construct(cx: Context, place: Place, struct: Struct, items: Sequence[Operand]) -> bool:
    constructors = overloads.members(struct, CONSTRUCTOR)
    choice = overloads.best(cx, constructors, items) if constructors else None
    is_copy = len(items) == 1 and items[0].type == struct
    if choice and is_copy and not isinstance(items[0], Place):
        return False
    if choice and choice.definition.node.get("body") and not (is_copy and not choice.is_exact_for(struct)):
        calls.invoke(cx, choice, items, place)
        return True
    if constructors and not choice and not is_copy and any(item.node.get("body") for item in constructors.declared):
        raise cx.error(f"{struct} has no constructor for ({', '.join(str(item.type) for item in items)})")
    return False


def _has_defaults(ctype: CType) -> bool:
    if isinstance(ctype, Array):
        return _has_defaults(ctype.element)
    return isinstance(ctype, Struct) and (
        CONSTRUCTOR in ctype.scope.names or any(item.default or _has_defaults(item.type) for item in ctype.members)
    )


def default_members(cx: Context, place: Place, given: dict[Member, Initializer]) -> None:
    """Initialise each member in turn, from `given` or by its own default."""
    ctype = place.type
    if given or _has_defaults(ctype):
        is_union = isinstance(ctype, Struct) and ctype.is_union
        for member in given if is_union and given else ctype.members:
            if member in given:
                initialize(cx, place.part(member.position, member.type), given[member])
            else:
                default_member(cx, place, member)


def default_member(cx: Context, owner: Place, member: Member) -> None:
    given = None
    if member.default and isinstance(owner.type, Struct):
        given = evaluate_initializer(cx, member.default, Scope(owner.type.scope, {"this": owner}))
    initialize(cx, owner.part(member.position, member.type), given)


def _fill_all(cx: Context, place: Place, given: Braces) -> None:
    if any(given.names):
        fields = {item.path[1:]: item for item in place.type.fields} if isinstance(place.type, Struct) else {}
        if missing := [name for name in given.names if name not in fields]:
            raise cx.error(f"{place.type} has no member {missing[0] or 'for an item without a name'}")
        pairs = zip(given.names, given.items, strict=True)
        default_members(cx, place, {fields[name]: as_initializer(item) for name, item in pairs})
        return
    pending = deque(given.items)
    _fill(cx, place, pending)
    if pending:
        raise cx.error(f"there are too many initial values for {place.type}")


def as_initializer(item: Operand) -> Initializer:
    return item if isinstance(item, Braces) else [item]


def _fill(cx: Context, place: Place, pending: deque[Operand]) -> None:
    """Initialise members from the front of `pending`, where a member's own braces may be left out."""
    for member in place.type.members:
        part = place.part(member.position, member.type)
        if not pending:
            default_member(cx, place, member)
        elif _takes_whole(member.type, pending[0]):
            initialize(cx, part, as_initializer(pending.popleft()))
        else:
            _fill(cx, part, pending)


def _takes_whole(ctype: CType, item: Operand) -> bool:
    if isinstance(item, Braces) or item.type == ctype or not ctype.members:
        return True
    if isinstance(ctype, Struct | Array):
        return isinstance(ctype, Struct) and CONSTRUCTOR in ctype.scope.names
    return len(item.type.slots) == len(ctype.slots)
