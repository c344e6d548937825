"""Expressions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from tilex.ir import build, types
from tilex.ir.errors import TilexError
from tilex.ir.ops import Const, Expr
from tilex.lift.cpp import calls, conversions, initial, literals, names, objects, operators, packs, templates, typenames
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import (
    INT,
    MAX_SCALARS,
    STRING,
    ULONG,
    Array,
    CType,
    Placeholder,
    PointerTo,
    Reference,
    Scalar,
    Struct,
    bare,
)
from tilex.lift.cpp.operands import NOTHING, Braces, Operand, Overloads, Place, Value, number, scalar
from tilex.lift.cpp.scopes import Scope
from tilex.lift.cpp.syntax import Node
from tilex.lift.threads.pointers import NULL
from tilex.lift.threads.values import negate, truth

_EFFECTS = ("update_expression", "assignment_expression", "call_expression")
_SPELLED_OUT = {"and": "&&", "or": "||", "not": "!", "xor": "^", "bitand": "&", "bitor": "|", "compl": "~"}


def evaluate(cx: Context, node: Node, scope: Scope) -> Operand:
    handler = _HANDLERS.get(node.kind)
    if handler is None:
        cx.at(node)
        raise cx.unsupported(f"this {node.kind.replace('_', ' ')}")
    return handler(cx, node, scope)


def evaluate_all(cx: Context, nodes: list[Node], scope: Scope) -> list[Operand]:
    return [evaluate(cx, node, inner) for node, inner in packs.expanded(cx, nodes, scope)]


def rvalue(cx: Context, node: Node, scope: Scope) -> Operand:
    """An operand that is read now, unless an overloaded operator may want the object."""
    operand = evaluate(cx, node, scope)
    if isinstance(operand, Place) and not isinstance(operand.type, Struct):
        cx.at(node)
        return objects.load(cx, operand)
    return operand


def test(cx: Context, node: Node, scope: Scope) -> Expr:
    operand = evaluate(cx, node, scope)
    cx.at(node)
    return conversions.condition(cx, operand)


def unevaluated(cx: Context, node: Node, scope: Scope) -> Operand:
    """An operand of which only the type means anything."""
    with cx.b.mode("unevaluated"):
        return cx.b.trial(partial(evaluate, cx, node, scope)).result


def require_constant(cx: Context, value: Value, what: str) -> Value:
    if not all(isinstance(leaf, Const) for leaf in value.leaves):
        raise cx.unsupported(f"{what} that is not a constant", "give what it depends on a number in the launch file")
    return value


def constant(cx: Context, node: Node, scope: Scope, what: str) -> Value:
    with cx.b.mode("folding"), cx.b.mode("unevaluated", False):
        value = cx.b.trial(lambda: conversions.arithmetic(cx, evaluate(cx, node, scope))).result
    if not all(isinstance(leaf, Const) for leaf in value.leaves):
        cx.at(node)
    return require_constant(cx, value, what)


def constant_integer(cx: Context, node: Node, scope: Scope, what: str) -> int:
    return build.int_of(conversions.integer(cx, constant(cx, node, scope, what))) or 0


def misread_suffix(cx: Context, operand: Operand, layer: Node, scope: Scope) -> Operand:
    """`[i]` after a name in a template argument, which the parser took for part of a type."""
    if layer.kind == "abstract_array_declarator":
        return subscript(cx, operand, evaluate(cx, layer["size"], scope), scope)
    raise cx.unsupported("this template argument", "put parentheses around it")


def as_operand(cx: Context, found: names.Meaning, node: Node) -> Operand:
    if isinstance(found, Value | Place):
        return found
    if isinstance(found, Placeholder):
        raise names.DependentError
    cx.at(node)
    raise cx.error(f"{node.text} is not a value")


def _name(cx: Context, node: Node, scope: Scope) -> Operand:
    return as_operand(cx, names.resolve(cx, node, scope), node)


def _number(cx: Context, node: Node, scope: Scope) -> Operand:
    cx.at(node)
    return literals.number_literal(cx, node.text)


def _this(cx: Context, node: Node, scope: Scope) -> Operand:
    this = names.this(cx, scope)
    return Value(PointerTo(this.type, this.qualifiers), (this.pointer,))


def _operator(node: Node) -> str:
    text = node["operator"].text
    return _SPELLED_OUT.get(text, text)


def _unary(cx: Context, node: Node, scope: Scope) -> Operand:
    operand = rvalue(cx, node["argument"], scope)
    cx.at(node)
    return operators.apply(cx, _operator(node), [operand], scope)


def _short_circuit(cx: Context, op: str, first: Expr, second: Callable[[], Expr]) -> Expr:
    arms = (second, lambda: build.FALSE) if op == "&&" else (lambda: build.TRUE, second)
    result = cx.b.either(first, *arms)
    assert isinstance(result, Expr)
    return result


def _binary(cx: Context, node: Node, scope: Scope) -> Operand:
    op, left = _operator(node), rvalue(cx, node["left"], scope)
    if op in ("&&", "||") and isinstance(left.type, Scalar | PointerTo | Struct):
        first, second = conversions.condition(cx, left), partial(test, cx, node["right"], scope)
        return scalar(_short_circuit(cx, op, first, second))
    right = rvalue(cx, node["right"], scope)
    cx.at(node["operator"])
    return operators.apply(cx, op, [left, right], scope)


def _conditional(cx: Context, node: Node, scope: Scope) -> Operand:
    b, arms = cx.b, (node["consequence"], node["alternative"])
    chooser = rvalue(cx, node["condition"], scope)
    if not isinstance(chooser.type, Scalar | PointerTo | Struct):
        values = [objects.load(cx, operand) for operand in (chooser, *(rvalue(cx, arm, scope) for arm in arms))]
        if result := cx.dialect.operate(cx, "?:", values):
            return result
    condition = conversions.condition(cx, chooser)
    if (known := truth(condition)) is not None:
        taken = evaluate(cx, arms[not known], scope)
        try:
            ctype = operators.common_type(cx, taken, unevaluated(cx, arms[known], scope))
        except TilexError:  # the arm that is never taken need not lift
            return taken
        return taken if ctype == taken.type else conversions.convert(cx, taken, ctype)
    first, second = (
        b.trial(lambda arm=arm: objects.load(cx, rvalue(cx, arm, scope)), when)  # type: ignore[misc]
        for arm, when in zip(arms, (condition, negate(condition)), strict=True)
    )
    cx.at(node)
    ctype = operators.common_type(cx, first.result, second.result)
    leaves = [conversions.convert(cx, trace.result, ctype).leaves for trace in (first, second)]
    return Value(ctype, tuple(b.join(condition, first, second, list(zip(*leaves, strict=True)))))


def _assignable(cx: Context, operand: Operand) -> Place:
    if not isinstance(operand, Place):
        raise cx.unsupported("an assignment to something that is not a variable or memory", "use if and else")
    if "const" in operand.qualifiers:
        raise cx.error(f"this {operand.type} is const, but is assigned to")
    return operand


def _assignment(cx: Context, node: Node, scope: Scope) -> Operand:
    op, right = node["operator"].text, rvalue(cx, node["right"], scope)
    left = evaluate(cx, node["left"], scope)
    cx.at(node)
    if isinstance(left.type, Struct) and (result := calls.user_operator(cx, op, [left, right], scope)):
        return result
    place = _assignable(cx, left)
    if op != "=":
        right = operators.apply(cx, op[:-1], [place, right], scope)
    objects.store(cx, place, conversions.convert(cx, right, place.type))
    return place


def _update(cx: Context, node: Node, scope: Scope) -> Operand:
    op, operand = node["operator"].text, evaluate(cx, node["argument"], scope)
    is_prefix = node["operator"].first_word < node["argument"].first_word
    cx.at(node)
    operands = [operand] if is_prefix else [operand, number(0, INT)]
    if isinstance(operand.type, Struct) and (result := calls.user_operator(cx, op, operands, scope)):
        return result
    place = _assignable(cx, operand)
    old = objects.load(cx, place)
    objects.store(
        cx, place, conversions.convert(cx, operators.apply(cx, op[0], [old, number(1, INT)], scope), place.type)
    )
    return place if is_prefix else old


def dereference(cx: Context, operand: Operand, scope: Scope, op: str = "*") -> Operand:
    if isinstance(operand.type, Struct) and (result := calls.user_operator(cx, op, [operand], scope)):
        return result if op == "*" else dereference(cx, result, scope, op)
    value = conversions.arithmetic(cx, operand)
    if isinstance(value.type, Overloads):
        return value
    if not isinstance(value.type, PointerTo):
        raise cx.error(f"{value.type} is not a pointer")
    return objects.referent(value)


def _pointer(cx: Context, node: Node, scope: Scope) -> Operand:
    operand = evaluate(cx, node["argument"], scope)
    cx.at(node)
    if node["operator"].text == "*":
        return dereference(cx, operand, scope)
    if isinstance(operand.type, Overloads):
        return operand
    if isinstance(operand, Value) and operand.leaves:
        operand = objects.place_of(cx, operand)
    if not isinstance(operand, Place) or operand.positions is not None:
        raise cx.error("this has no address")
    return Value(PointerTo(operand.type, operand.qualifiers), (operand.pointer,))


def subscript(cx: Context, owner: Operand, index: Operand, scope: Scope) -> Operand:
    if isinstance(owner.type, Struct) and (result := calls.user_operator(cx, "[]", [owner, index], scope)):
        return result
    position = conversions.integer(cx, index)
    if isinstance(owner.type, Array | PointerTo | Struct):
        first = dereference(cx, conversions.arithmetic(cx, owner), scope)
        assert isinstance(first, Place)
        return Place(first.type, first.pointer.advanced(position, first.type.size), first.qualifiers)
    found = None if isinstance(owner, Braces) else cx.dialect.subscript(cx, owner, position)
    if found is None:
        raise cx.error(f"{owner.type} cannot be indexed")
    return found


def _subscript(cx: Context, node: Node, scope: Scope) -> Operand:
    owner, indices = evaluate(cx, node["argument"], scope), node["indices"].children
    if len(indices) != 1:
        raise cx.error("brackets take one index")
    index = rvalue(cx, indices[0], scope)
    cx.at(node)
    return subscript(cx, owner, index, scope)


def owner_of(cx: Context, node: Node, scope: Scope) -> Operand:
    """The object whose member an `a.b` or `a->b` names."""
    owner = evaluate(cx, node["argument"], scope)
    cx.at(node)
    return dereference(cx, owner, scope, "->") if node["operator"].text == "->" else owner


def _member(cx: Context, node: Node, scope: Scope) -> Operand:
    owner, name = owner_of(cx, node, scope), node["field"]
    if isinstance(owner.type, Struct):
        inner = Scope(scope, {"this": objects.place_of(cx, owner)})
        return as_operand(cx, names.resolve(cx, name, inner, owner.type.scope), name)
    found = None if isinstance(owner, Braces) else cx.dialect.member(cx, owner, name.text)
    if found is None:
        raise cx.error(f"{owner.type} has no member {name.text}")
    return found


def _cast(cx: Context, node: Node, scope: Scope) -> Operand:
    target, operand = typenames.described(cx, node["type"], scope), evaluate(cx, node["value"], scope)
    cx.at(node)
    return conversions.cast(cx, operand, target)


def _literal_of_type(cx: Context, node: Node, scope: Scope) -> Operand:
    target, items = typenames.described(cx, node["type"], scope), _braces(cx, node["value"], scope)
    cx.at(node)
    return initial.variable(cx, "", target, items)


def _braces(cx: Context, node: Node, scope: Scope) -> Braces:
    items: list[Operand] = []
    labels: list[str] = []
    for child in node.children:
        if any(inner.kind in _EFFECTS for inner in child.descendants()):  # the items so far are read before it
            items = [objects.load(cx, item) if isinstance(item.type, Scalar) else item for item in items]
        is_pair = child.kind == "initializer_pair"
        if is_pair and len(child.all("designator")) == 1 and child["designator"].kind.startswith("subscript"):
            ends = [constant_integer(cx, end, scope, "a designator") for end in child["designator"].children]
            if ends[0] != len(items) or ends[-1] - ends[0] > MAX_SCALARS:
                raise cx.unsupported("array designators that are out of order", "list the elements in order")
            items += [evaluate(cx, child["value"], scope)] * (ends[-1] + 1 - ends[0])
            labels += [""] * (len(items) - len(labels))
            continue
        if is_pair and [item.kind for item in child.all("designator")] != ["field_designator"]:
            raise cx.unsupported("this designator", "name one member at a time")
        items += evaluate_all(cx, [child["value"] if is_pair else child], scope)
        labels += [child["designator"].text[1:] if is_pair else ""] * (len(items) - len(labels))
    return Braces(tuple(items), tuple(labels))


def _size(cx: Context, node: Node, scope: Scope) -> Operand:
    inner = node.get("type") or node["value"]
    if node.words[1] == "...":
        return number(len(packs.expansions(cx, inner, scope)), ULONG)
    while inner.kind == "parenthesized_expression":
        inner = inner.children[0]
    found: object
    if inner.kind == "type_descriptor" and not inner.get("declarator") and inner["type"].kind.endswith("identifier"):
        inner = inner["type"]
    if inner.kind == "type_descriptor":
        found = typenames.described(cx, inner, scope)
    elif inner.kind.endswith("identifier") or inner.kind == "template_function":
        found = names.resolve(cx, inner, scope)
    else:
        found = unevaluated(cx, inner, scope)
    ctype = bare(found) if isinstance(found, CType) else as_operand(cx, found, inner).type  # type: ignore[arg-type]
    if templates.is_open(ctype):
        raise names.DependentError
    ctype = ctype.to if isinstance(ctype, Reference) else ctype
    cx.at(node)
    return number(ctype.size if node.kind == "sizeof_expression" else ctype.align, ULONG)


def _fold(cx: Context, node: Node, scope: Scope) -> Operand:
    op, sides = _operator(node), [side for side in (node.get("left"), node.get("right")) if side and side.text != "..."]
    items = [
        (side, inner)
        for side in sides
        for inner in (packs.expansions(cx, side, scope) if packs.packs_in(side, scope) else [scope])
    ]
    if op in ("&&", "||"):
        result: Expr = build.const(op == "&&", types.BOOL)
        for side, inner in items:
            result = _short_circuit(cx, op, result, partial(test, cx, side, inner))
        return scalar(result)
    operands = [rvalue(cx, side, inner) for side, inner in items]
    if op == "," or not operands:
        return operands[-1] if operands else NOTHING
    if sides[0].first_word == node.first_word + 1 and packs.packs_in(sides[0], scope):
        return reduce(lambda right, left: operators.apply(cx, op, [left, right], scope), reversed(operands))
    return reduce(lambda left, right: operators.apply(cx, op, [left, right], scope), operands)


def _comma(cx: Context, node: Node, scope: Scope) -> Operand:
    evaluate(cx, node["left"], scope)
    return evaluate(cx, node["right"], scope)


_HANDLERS: dict[str, Callable[[Context, Node, Scope], Operand]] = {
    **dict.fromkeys(("identifier", "qualified_identifier", "template_function"), _name),
    **dict.fromkeys(("sizeof_expression", "alignof_expression"), _size),
    "number_literal": _number,
    "char_literal": lambda cx, node, _: literals.character_literal(cx, node.text),
    **dict.fromkeys(("string_literal", "concatenated_string"), lambda *_: Value(STRING)),
    "true": lambda *_: scalar(build.TRUE),
    "false": lambda *_: scalar(build.FALSE),
    "null": lambda *_: Value(conversions.NULL_TYPE, (NULL,)),
    "this": _this,
    "parenthesized_expression": lambda cx, node, scope: evaluate(cx, node.children[0], scope),
    "unary_expression": _unary,
    "binary_expression": _binary,
    "conditional_expression": _conditional,
    "assignment_expression": _assignment,
    "update_expression": _update,
    "pointer_expression": _pointer,
    "subscript_expression": _subscript,
    "field_expression": _member,
    "cast_expression": _cast,
    "compound_literal_expression": _literal_of_type,
    "initializer_list": _braces,
    "fold_expression": _fold,
    "comma_expression": _comma,
    "call_expression": lambda cx, node, scope: calls.call(cx, node, scope),
    "lambda_expression": lambda cx, node, scope: calls.make_lambda(cx, node, scope),
}
