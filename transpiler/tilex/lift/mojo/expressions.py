"""Expressions."""

import ast
from collections.abc import Callable
from functools import reduce

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, DType
from tilex.lift.mojo import library, numbers, objects, storage
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.syntax import Node
from tilex.lift.mojo.values import (
    Address,
    Function,
    Items,
    Layout,
    Name,
    Record,
    StructType,
    Type,
    Vector,
    describe,
    scalar,
)
from tilex.lift.threads import memory
from tilex.lift.threads.values import negate

_DUNDERS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow", "@": "matmul"},
    **{"&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"},
    **numbers.COMPARISONS,
}
_MAX_DIGITS = 400


def dunder(op: str, prefix: str = "") -> str:
    return f"__{prefix}{_DUNDERS[op]}__"


def _number(c: Context, node: Node) -> object:
    text = node.text.replace("_", "")
    if len(text) > _MAX_DIGITS or text[-1] in "xXoO":
        raise InputError(f"a number has 1 to {_MAX_DIGITS} digits")
    return float(text) if node.kind == "float" else int(text) if text.isdigit() else int(text, 0)


def _string(c: Context, node: Node) -> object:
    try:
        return ast.literal_eval(f"({node.text})")
    except (SyntaxError, ValueError):
        return node.text


def items_of(c: Context, node: Node, evaluate: Callable[[Node], object]) -> Items:
    positional: list[object] = []
    named = {}
    for item in node.children:
        if item.kind == "keyword":
            named[item.word("name")] = evaluate(item["value"])
        elif item.kind != "splat":
            positional.append(evaluate(item))
        elif isinstance(spread := c.value(item["value"]), tuple):
            positional += spread
        elif item.word("value") != "_":
            raise UnsupportedError(f"{describe(spread)} spread over arguments", item.loc)
    return Items(tuple(positional), named)


def _call(c: Context, node: Node) -> object:
    callee = c.evaluate(node["value"])
    arguments = items_of(c, node["items"], c.evaluate)
    c.mark(node)
    result = c.call(callee, arguments)
    return result.map(c.b.located) if isinstance(result, Vector) else result


def _subscript(c: Context, node: Node) -> object:
    value = c.evaluate(node["value"])
    if isinstance(value, Name):  # its parameters need have no meaning either
        optional = value.last in ("Optional", "OptionalReg") and node["items"].children[0].kind != "function_type"
        return c.value(node["items"].children[0]) if optional else value
    items = items_of(c, node["items"], c.value)
    c.mark(node)
    return c.subscript(value, items)


def operate(c: Context, op: str, left: object, right: object) -> object:
    """A binary operator, on any values."""
    for receiver, other, prefix in ((left, right, ""), (right, left, "r")):
        name = dunder(op, prefix)
        if objects.defines(receiver, name) or (type(receiver), name) in library.METHODS:
            return objects.call_method(c, receiver, name, other)
    if isinstance(left, str) and isinstance(right, str) and op == "+":
        return left + right
    return numbers.binary(c, op, left, right)


def _binary(c: Context, node: Node) -> object:
    left, right = c.value(node["left"]), c.value(node["right"])
    c.mark(node["operator"])
    if node.word("operator") == "&" and isinstance(left, Name):
        return left  # a composition of traits
    return operate(c, node.word("operator"), left, right)


def _same(c: Context, left: object, right: object) -> Expr:
    """Equality of whole values."""
    if isinstance(left, Address) and isinstance(right, Address):
        return memory.same_address(c.b, left.pointer, right.pointer)
    if isinstance(left, Address) and right is None:
        return negate(objects.truth(c, left))
    if objects.defines(left, "__eq__"):
        return objects.truth(c, objects.call_method(c, left, "__eq__", right))
    if isinstance(left, tuple | Record) and isinstance(right, tuple | Record):
        sides = [side.items if isinstance(side, Record) else side for side in (left, right)]
        return build.all_of(_same(c, a, b) for a, b in zip(*sides, strict=True))
    if isinstance(left, Name) or isinstance(right, Name):
        names = [side.last for side in (left, right) if isinstance(side, Name)]
        if all(name.isupper() or name.startswith(("float", "int", "uint")) for name in names):
            return build.const(len(names) == 2 and names[0] == names[1], BOOL)
    elif left is None or right is None or isinstance(left, str | DType | Layout | Type):
        return build.const(left == right, BOOL)
    equal = numbers.vector(numbers.binary(c, "==", left, right))
    if len(equal.lanes) > 1 and c.dated:
        raise UnsupportedError("== or != on vectors, whose meaning changed in 2025", remedy="use .eq() or .ne()")
    return reduce(build.and_, equal.lanes)


def _compare(c: Context, op: str, left: object, right: object) -> object:
    if op in ("in", "not in"):
        options = right.positional if isinstance(right, Items) else right.items if isinstance(right, Record) else right
        if not isinstance(options, tuple):
            raise UnsupportedError(f"a search in {describe(right)}")
        found = reduce(build.or_, (_same(c, left, option) for option in options), build.as_expr(build.FALSE))
        return scalar(found if op == "in" else negate(found))
    if op in ("==", "is"):
        return scalar(_same(c, left, right))
    if op in ("!=", "is not") and not objects.defines(left, "__ne__"):
        return scalar(negate(_same(c, left, right)))
    return operate(c, op if op != "is not" else "!=", left, right)


def _chain(c: Context, node: Node) -> tuple[object, object]:
    """A comparison's result and its last operand, which the next link of a chain compares in turn."""
    op = " ".join(node["operator"].text.split())
    earlier, left = _chain(c, node["left"]) if node["left"].kind == "comparison" else (True, c.value(node["left"]))

    def link() -> tuple[object, object]:
        right = c.value(node["right"])
        c.mark(node["operator"])
        return _compare(c, op, left, right), right

    if earlier is True:
        return link()
    if node.parent is not None and node.parent.kind == "comparison":
        result, right = link()
        return scalar(build.and_(objects.truth(c, earlier), objects.truth(c, result))), right
    return objects.choose(c, objects.truth(c, earlier), lambda: link()[0], lambda: False), None


def _logical(c: Context, node: Node) -> object:
    left = c.value(node["left"])
    c.mark(node)
    test, is_bool = objects.truth(c, left), storage.type_of(left) == storage.type_of(True)

    def right() -> object:
        value = c.value(node["right"])
        same_type = not is_bool and storage.type_of(value) == storage.type_of(left)
        return value if same_type else scalar(objects.truth(c, value))

    def decided(outcome: bool) -> object:
        is_number = isinstance(left, Vector | int) and not is_bool
        return left if is_number and storage.type_of(c.b.trial(right).result) == storage.type_of(left) else outcome

    if node.word("operator") == "and":
        return objects.choose(c, test, right, lambda: decided(False))
    return objects.choose(c, test, lambda: decided(True), right)


def _conditional(c: Context, node: Node) -> object:
    test = objects.truth(c, c.value(node["condition"]))
    c.mark(node)
    return objects.choose(c, test, lambda: c.value(node["then"]), lambda: c.value(node["otherwise"]))


def _unary(c: Context, node: Node) -> object:
    value, op = c.value(node["value"]), node.word("operator")
    if isinstance(storage.type_of(value), StructType):
        return objects.call_method(c, value, {"-": "__neg__", "+": "__pos__"}.get(op, "__invert__"))
    return numbers.unary(op, value)


def _member(c: Context, node: Node) -> object:
    """`.name`, whose type follows from where it stands."""
    name = node.word("name")
    return library.NAMES.get(f"DType.{name}") or Name((name,))


RULES: dict[str, Callable[[Context, Node], object]] = {
    "identifier": lambda c, node: c.look_up(node.text, c.scope),
    "integer": _number,
    "float": _number,
    "string": _string,
    "ellipsis": lambda c, node: Name(("_",)),
    "function_type": lambda c, node: Name(("a function type",)),
    "member": _member,
    "parenthesized": lambda c, node: c.evaluate(node.children[0]),
    "transfer": lambda c, node: c.value(node["value"]),
    "comptime_value": lambda c, node: c.constant(node["value"], c.scope),
    "tuple": lambda c, node: tuple(map(c.value, node.children)),
    "list": lambda c, node: items_of(c, node, c.value),
    "braces": lambda c, node: items_of(c, node, c.value),
    "attribute": lambda c, node: c.attribute(c.evaluate(node["value"]), node.word("name")),
    "call": _call,
    "subscript": _subscript,
    "unary": _unary,
    "not": lambda c, node: scalar(negate(objects.truth(c, c.value(node["value"])))),
    "binary": _binary,
    "comparison": lambda c, node: _chain(c, node)[0],
    "logical": _logical,
    "conditional": _conditional,
    "lambda": lambda c, node: Function((node,), c.scope),
}
