"""Evaluating Python expressions to constants and tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial, reduce

import libcst as cst

from tilex.ir import build
from tilex.ir.errors import InputError, TilexError, UnsupportedError
from tilex.ir.launch import suggestion
from tilex.ir.ops import Const, Expr
from tilex.ir.types import BOOL, F32, DType
from tilex.lift.triton import arithmetic, attributes, combining, maths, random
from tilex.lift.triton.files import definitions, statements_of
from tilex.lift.triton.host import items_of
from tilex.lift.triton.names import MISSING, Frame, Names, external
from tilex.lift.triton.trace import LIBRARY
from tilex.lift.triton.values import (
    Clash,
    Definition,
    External,
    Method,
    Namespace,
    Pointer,
    TorchType,
    Value,
    Weak,
    describe,
    map_tensors,
)

#: Importing these fills `LIBRARY`.
_LIBRARIES = (combining, maths, random)
MAX_STEPS = 400_000
OPERATORS = {
    **{"Add": "add", "Subtract": "sub", "Multiply": "mul", "Divide": "truediv", "FloorDivide": "floordiv"},
    **{"Modulo": "mod", "Power": "pow", "LeftShift": "shl", "RightShift": "shr"},
    **{"BitAnd": "and", "BitOr": "or", "BitXor": "xor", "Equal": "eq", "NotEqual": "ne"},
    **{"LessThan": "lt", "LessThanEqual": "le", "GreaterThan": "gt", "GreaterThanEqual": "ge"},
}
_KEYWORDS = {"True": True, "False": False, "None": None}
_REMEDIES = {
    "tl.device_print": "remove it",
    "print": "remove it",
    "tl.inline_asm_elementwise": "write the operation with tl functions",
}
_signature = cache(inspect.signature)


def kind_of(node: cst.CSTNode) -> str:
    """The name of a kind of syntax, in words."""
    return "".join(f" {letter.lower()}" if letter.isupper() else letter for letter in type(node).__name__).strip()


class Expressions(Names):
    def branch(
        self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value], node: cst.If | None = None
    ) -> Value:
        raise NotImplementedError

    def inline(self, function: Definition, args: list[Value], keywords: dict[str, Value]) -> Value:
        raise NotImplementedError

    def assign(self, target: cst.BaseExpression, value: Value, frame: Frame) -> None:
        raise NotImplementedError

    def place(self, node: cst.CSTNode, frame: Frame) -> None:
        """Blame `node` for what is made or refused next. Host code is blamed on the kernel's line that needs it."""
        if not frame.host:
            self.loc = frame.file.loc(node, frame.caller)
        self.latest = id(node)
        self.visited.add(self.latest)
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise InputError(f"unrolled and inlined, the kernel is past the limit of {MAX_STEPS:,} operations")

    def _made(self, value: Value) -> Value:
        return map_tensors(value, lambda tile: build.located(tile, self.loc) if tile.operands else tile)

    def operate(self, operator: cst.CSTNode, left: Value, right: Value) -> Value:
        op = OPERATORS.get(type(operator).__name__.removesuffix("Assign"))
        if op is None:
            raise UnsupportedError(f"the operator {kind_of(operator)}", remedy="use tl.dot for a matrix product")
        if op == "pow" and isinstance(left, int) and isinstance(right, Weak) and right.expr.dtype.is_int:
            right = self.constant(right, "an exponent")
        return self._made(arithmetic.binary(op, left, right))

    def evaluate(self, node: cst.BaseExpression, frame: Frame) -> Value:
        self.place(node, frame)
        match node:
            case cst.Name(value=name):
                return self.evaluate_name(name, frame)
            case cst.Integer() | cst.Float() | cst.SimpleString() | cst.ConcatenatedString():
                return node.evaluated_value
            case cst.FormattedString():
                return External("an f-string")
            case cst.Tuple() | cst.List():
                return tuple(self._elements(node.elements, frame))
            case cst.Attribute():
                return self._attribute(node, frame)
            case cst.Call():
                return self._call(node, frame)
            case cst.BinaryOperation():
                left, right = self.evaluate(node.left, frame), self.evaluate(node.right, frame)
                self.place(node, frame)
                return self.operate(node.operator, left, right)
            case cst.UnaryOperation():
                return self._unary(node, frame)
            case cst.Comparison():
                return self._comparison(node, frame)
            case cst.BooleanOperation():
                return self._boolean(node, frame)
            case cst.Subscript():
                value, keys = self.evaluate(node.value, frame), [self._key(item.slice, frame) for item in node.slice]
                self.place(node, frame)
                return attributes.subscript(self, value, keys)
            case cst.IfExp():
                return self._conditional(node, frame)
            case cst.Lambda():
                return Definition(frame.file, node, closure=frame.variables)
            case cst.ListComp() | cst.GeneratorExp():
                return tuple(self.evaluate(node.elt, inner) for inner in self.scopes(node.for_in, frame))
            case cst.Dict():
                return self._dict(node, frame)
        raise UnsupportedError(f"this kind of expression ({kind_of(node)})")

    def settled_otherwise(self, condition: Value, outcome: bool) -> bool:
        """After a fault under a symbolic condition: whether the next pass will differ, if need be by deciding it."""
        decided = (
            not self.guesses.changed and isinstance(condition, Weak) and self.guesses.decide(condition.expr, outcome)
        )
        return decided or self.guesses.changed

    def evaluate_name(self, name: str, frame: Frame) -> Value:
        value = _KEYWORDS[name] if name in _KEYWORDS else self.lookup(name, frame)
        if isinstance(value, Clash):
            if not self.settled_otherwise(value.condition, False) and id(value.branch) not in self.guesses.split:
                self.guesses.split.add(id(value.branch))
                self.guesses.changed = True
            raise value.error
        if value is not MISSING:
            return value
        if name in LIBRARY or name in _REMEDIES:
            return External(name)
        raise InputError(f"{name} is not defined here", remedy=suggestion(name, frame.variables))

    def _elements(self, elements: Sequence[cst.BaseElement], frame: Frame) -> Iterator[Value]:
        for element in elements:
            value = self.evaluate(element.value, frame)
            yield from items_of(self, value) if isinstance(element, cst.StarredElement) else [value]

    def _dict(self, node: cst.Dict, frame: Frame) -> dict[str, Value]:
        result: dict[str, Value] = {}
        for element in node.elements:
            value = self.evaluate(element.value, frame)
            key = self.evaluate(element.key, frame) if isinstance(element, cst.DictElement) else None
            if not (isinstance(key, str) or (key is None and isinstance(value, dict))):
                raise UnsupportedError("a dict whose keys are not strings")
            result |= value if key is None else {key: value}
        return result

    def scopes(self, clause: cst.CompFor | None, frame: Frame) -> Iterator[Frame]:
        """A frame for each item of a comprehension."""
        if clause is None:
            yield frame
            return
        for item in items_of(self, self.evaluate(clause.iter, frame)):
            inner = replace(frame, variables=dict(frame.variables), host=True)
            self.assign(clause.target, item, inner)
            inner.host = frame.host
            if all(self.flag(self.truth(self.evaluate(test.test, inner))) for test in clause.ifs):
                yield from self.scopes(clause.inner_for_in, inner)

    def _key(self, key: cst.BaseSlice, frame: Frame) -> Value:
        if isinstance(key, cst.Index):
            return self.evaluate(key.value, frame)
        assert isinstance(key, cst.Slice)
        parts = (key.lower, key.upper, key.step)
        return slice(*(self.whole(self.evaluate(part, frame), "a slice") if part else None for part in parts))

    def _attribute(self, node: cst.Attribute, frame: Frame) -> Value:
        name, inner = node.attr.value, node.value
        value = self.evaluate(inner, frame)
        if name == "element_ty" and isinstance(value, DType) and isinstance(inner, cst.Attribute):
            if attributes.pointer_in_disguise(self, self.evaluate(inner.value, frame)):
                return F32
            raise InputError(f"{value} is no pointer type", remedy="declare the argument under buffers")
        self.place(node, frame)
        if isinstance(value, External):
            return external(value.name, name)
        if isinstance(value, Pointer) and name == "dtype" and self.on_host:
            return TorchType(value.dtype)
        if isinstance(value, Namespace):
            found = self.member(value, name)
        elif isinstance(value, Definition) and isinstance(value.node, cst.ClassDef):
            members = dict(pair for stmt in statements_of(value.node.body) for pair in definitions(stmt))
            member = members.get(name)
            found = self.attempt(member, Frame(value.file)) if isinstance(member, cst.BaseExpression) else MISSING
            if isinstance(member, cst.FunctionDef) and External("triton.jit") in self.decorators(
                member, Frame(value.file)
            ):
                found = Definition(value.file, member, jit=True)
        else:
            return attributes.attribute(self, value, name)
        if found is MISSING:
            raise UnsupportedError(f"the attribute {name}, which only running Python would give")
        return found

    def truth(self, value: Value) -> Value:
        """A bool where it is known now, else a symbolic constexpr or a tensor of bools."""
        value = self.refreshed(value)
        if isinstance(value, Weak):
            return arithmetic.weak(build.cast(value.expr, BOOL))
        if isinstance(value, Expr):
            condition = build.cast(value, BOOL)
            return condition.value if isinstance(condition, Const) else condition
        if isinstance(value, External) and not value.name.startswith("tl."):
            raise UnsupportedError(f"the truth of {value.name}, which only running Python would give")
        return bool(value)

    def _not(self, value: Value) -> Value:
        condition = self.truth(value)
        if isinstance(condition, Weak):
            return Weak(build.not_(condition.expr))
        return build.not_(condition) if isinstance(condition, Expr) else not condition

    def _unary(self, node: cst.UnaryOperation, frame: Frame) -> Value:
        value = self.evaluate(node.expression, frame)
        self.place(node, frame)
        if isinstance(node.operator, cst.Plus):
            return value
        if isinstance(node.operator, cst.Not):
            return self._made(self._not(value))
        return self._made(arithmetic.unary("neg" if isinstance(node.operator, cst.Minus) else "invert", value))

    def _comparison(self, node: cst.Comparison, frame: Frame) -> Value:
        sides = [self.evaluate(side, frame) for side in (node.left, *(item.comparator for item in node.comparisons))]
        self.place(node, frame)
        tests = zip(node.comparisons, sides, sides[1:], strict=False)
        return reduce(partial(arithmetic.binary, "and"), [self._test(item.operator, a, b) for item, a, b in tests])

    def _test(self, operator: cst.BaseCompOp, left: Value, right: Value) -> Value:
        if isinstance(operator, cst.In | cst.NotIn):
            tests = [self._test(cst.Equal(), left, item) for item in items_of(self, right)]
            found = reduce(partial(arithmetic.binary, "or"), tests, False)
            return found if isinstance(operator, cst.In) else self._not(found)
        if isinstance(operator, cst.Equal | cst.NotEqual | cst.Is | cst.IsNot):
            for this, other in ((left, right), (right, left)):
                if (name := self.open_name(this)) and isinstance(other, str | DType):
                    self.guesses.pin(name, other)
            left, right = self.refreshed(left), self.refreshed(right)
        if isinstance(operator, cst.Is | cst.IsNot):
            return (type(left) is type(right) and left == right) == isinstance(operator, cst.Is)
        return self.operate(operator, left, right)

    def _boolean(self, node: cst.BooleanOperation, frame: Frame) -> Value:
        """Constants cut the evaluation short, as in Python; between tensors both sides are evaluated."""
        decisive = isinstance(node.operator, cst.Or)
        left = self.evaluate(node.left, frame)
        first = self.truth(left)
        if first is decisive:
            return self.refreshed(left)
        right = self.evaluate(node.right, frame)
        if isinstance(first, bool):
            return right
        second = self.truth(right)
        if isinstance(second, bool):
            return self.refreshed(right) if second is decisive else left
        self.place(node, frame)
        return self._made(arithmetic.binary("or" if decisive else "and", first, second))

    def _conditional(self, node: cst.IfExp, frame: Frame) -> Value:
        condition = self.truth(self.evaluate(node.test, frame))
        if isinstance(condition, bool):
            return self.evaluate(node.body if condition else node.orelse, frame)

        def side(part: cst.BaseExpression) -> dict[str, Value]:
            value = self.evaluate(part, frame)
            return {
                "": arithmetic.tensor(value) if isinstance(condition, Expr) and arithmetic.is_scalar(value) else value
            }

        self.place(node, frame)
        return self.branch(condition, partial(side, node.body), partial(side, node.orelse))[""]

    def arguments(self, node: cst.Call, frame: Frame) -> tuple[list[Value], dict[str, Value]]:
        args: list[Value] = []
        keywords: dict[str, Value] = {}
        for arg in node.args:
            value = self.evaluate(arg.value, frame)
            if arg.keyword:
                keywords[arg.keyword.value] = value
            elif arg.star == "**" and isinstance(value, dict):
                keywords |= value
            else:
                args += items_of(self, value) if arg.star else [value]
        return args, keywords

    def _call(self, node: cst.Call, frame: Frame) -> Value:
        function = self.evaluate(node.func, frame)
        if isinstance(function, External) and function.name not in LIBRARY:
            self.place(node, frame)
            raise _not_lifted(function.name)
        args, keywords = self.arguments(node, frame)
        self.place(node, frame)
        result = self.call(function, args, keywords)
        self.place(node, frame)
        return result if isinstance(function, Definition) else self._made(result)

    def call(self, function: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
        if isinstance(function, Definition):
            return self.inline(function, args, keywords)
        if isinstance(function, Method):
            name, result = attributes.call_method(self, function, args)
            return self.call(External(name), [function.receiver, *args], keywords) if name else result
        if not isinstance(function, External):
            raise InputError(f"{describe(function)} is not a function")
        if function.name not in LIBRARY:
            raise _not_lifted(function.name)
        try:
            _signature(LIBRARY[function.name]).bind(self, *args, **keywords)
        except TypeError as error:
            raise InputError(f"the arguments do not suit {function.name}: {error}") from error
        return LIBRARY[function.name](self, *args, **keywords)


def _not_lifted(name: str) -> TilexError:
    known = name.startswith(("tl.", "libdevice.", "triton."))
    usual = "docs/triton.md lists the functions that are lifted" if known else "name its module's folder with -I"
    return UnsupportedError(f"a call of {name}", remedy=_REMEDIES.get(name, usual))
