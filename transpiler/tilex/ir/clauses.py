"""The expressions of a launch file: parsing them, and evaluating them for given sizes."""

import ast
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any

from tilex.ir import build, walk
from tilex.ir.arith import INT_OPS
from tilex.ir.errors import InputError, Loc, TilexError
from tilex.ir.ops import Binary, Compare, Const, Expr, Number, Symbol
from tilex.ir.types import BOOL, F32, INDEX, STORED_DTYPES, DType

MAX_CLAUSE_LENGTH = 2000
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv", ast.Mod: "mod"}
COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_GRAMMAR = "use names, numbers, + - * // %, comparisons, min, max, cdiv, next_pow2 and where"

_PLAIN: dict[str, Callable[[Any, Any], Number]] = {
    **{op: INT_OPS[op] for op in (*_OPERATORS.values(), "cdiv", "min", "max", "and", "or")},
    **{op: getattr(operator, op) for op in COMPARISONS.values()},
}

Resolver = Callable[[str], Expr]
_Function = Callable[[Mapping[str, Number]], Number]


def dotted_name(node: ast.expr) -> str | None:
    """`args.nb[0]` as text, if the node is such a name."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(base, attribute) if prefix := dotted_name(base):
            return f"{prefix}.{attribute}"
        case ast.Subscript(base, ast.Constant(int(position))) if prefix := dotted_name(base):
            return f"{prefix}[{position}]"
    return None


def _tree(text: str, loc: Loc | None) -> ast.expr:
    if len(text) > MAX_CLAUSE_LENGTH:
        raise InputError(f"an expression is longer than the limit of {MAX_CLAUSE_LENGTH} characters", loc)
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f'cannot read the expression "{text}"', loc, _GRAMMAR) from error


def parse_expression(term: Number | str, resolve: Resolver = build.symbol, loc: Loc | None = None) -> Expr:
    """A size, a bound value or a clause. `resolve` gives each name its meaning."""
    text = term if isinstance(term, str) else repr(term)
    return _checked(_tree(text, loc), text, resolve, loc)


def parse_buffer(text: str, resolve: Resolver = build.symbol, loc: Loc | None = None) -> tuple[DType, tuple[Expr, ...]]:
    """The dtype and extents of `"f32[rows, n]"`."""
    match _tree(text, loc):
        case ast.Subscript(ast.Name(name), inner) if name in STORED_DTYPES:
            extents = tuple(_checked(item, text, resolve, loc) for item in getattr(inner, "elts", [inner]))
            if extents and all(extent.dtype is INDEX for extent in extents):
                return STORED_DTYPES[name], extents
    raise InputError(
        f'"{text}" is no buffer type', loc, f"write it like f32[rows, n]; dtypes: {' '.join(STORED_DTYPES)}"
    )


def buffer_terms(text: str) -> list[str]:
    """The extents of a well-formed buffer type, as text."""
    tree = _tree(text, None)
    assert isinstance(tree, ast.Subscript)
    return [ast.unparse(item) for item in getattr(tree.slice, "elts", [tree.slice])]


def _checked(node: ast.expr, text: str, resolve: Resolver, loc: Loc | None) -> Expr:
    try:
        return _expression(node, resolve)
    except TilexError as error:
        raise InputError(f'in "{text}": {error.message}', loc, error.remedy) from error


def _alike(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Both as floats if either is one, else as integers."""
    dtype = F32 if left.dtype.is_float or right.dtype.is_float else INDEX
    return build.cast(left, dtype), build.cast(right, dtype)


def _expression(node: ast.expr, resolve: Resolver) -> Expr:
    if name := dotted_name(node):
        return build.const(name == "true", BOOL) if name in ("true", "false") else resolve(name)
    match node:
        case ast.Constant(bool() | int() | float() as value):
            return build.const(value, BOOL if isinstance(value, bool) else F32 if isinstance(value, float) else INDEX)
        case ast.UnaryOp(ast.USub() | ast.Not() as op, operand):
            inner = _expression(operand, resolve)
            return build.not_(build.cast(inner, BOOL)) if isinstance(op, ast.Not) else build.unary("neg", inner)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            a, b = _alike(_expression(left, resolve), _expression(right, resolve))
            if b == build.ZERO and isinstance(op, ast.FloorDiv | ast.Mod):
                raise InputError("division by zero")
            return build.binary(_OPERATORS[type(op)], a, b)
        case ast.BinOp(ast.Constant(2), ast.Pow(), ast.Constant(int(power))) if 0 <= power <= 64:
            return build.const(1 << power)
        case ast.Compare(left, tests, rights) if all(type(test) in COMPARISONS for test in tests):
            sides = [_expression(side, resolve) for side in (left, *rights)]
            pairs = zip(tests, sides, sides[1:], strict=False)
            return build.all_of(build.compare(COMPARISONS[type(test)], *_alike(a, b)) for test, a, b in pairs)
        case ast.BoolOp(op, values):
            parts = [build.cast(_expression(value, resolve), BOOL) for value in values]
            return reduce(build.and_ if isinstance(op, ast.And) else build.or_, parts)
        case ast.Call(ast.Name("next_pow2"), [argument], []):
            return build.unary("next_pow2", _expression(argument, resolve))
        case ast.Call(ast.Name("where"), [test, *sides], []) if len(sides) == 2:
            choices = _alike(*(_expression(side, resolve) for side in sides))
            return build.select(build.cast(_expression(test, resolve), BOOL), *choices)
        case ast.Call(ast.Name("min" | "max" | "cdiv" as op), [_, _, *more], []) if op != "cdiv" or not more:
            return reduce(lambda a, b: build.binary(op, a, b), [_expression(item, resolve) for item in node.args])
    raise InputError(f"{ast.unparse(node)} is not allowed here", remedy=_GRAMMAR)


def can_be_written(clause: Expr) -> bool:
    """Whether a launch file has words for every operation in a clause over integers."""
    nodes = (node for node in walk.postorder([clause]) if node.operands)
    bitwise = ("and", "or", "not")
    return all(
        (op := getattr(node, "op", "")) in (*_PLAIN, "neg", "next_pow2", "not")
        and not (op in bitwise and node.dtype.is_int)
        for node in nodes
    )


def evaluate(expr: Expr, values: Mapping[str, Number]) -> Number | None:
    """The value of a launch expression, or None if it needs a symbol that `values` lacks or divides by zero."""
    if function := _compiled(expr):
        with suppress(KeyError, ZeroDivisionError):
            return function(values)
    known: dict[Expr, Expr] = {s: build.const(values[s.key], s.dtype) for s in walk.symbols([expr]) if s.key in values}
    result = walk.substitute(expr, known)
    return result.value if isinstance(result, Const) else None


@lru_cache(maxsize=1 << 12)
def _compiled(expr: Expr) -> _Function | None:
    """Plain integer arithmetic as a Python function, since a search for sizes evaluates one clause many times."""
    match expr:
        case Const(value) if expr.dtype in (INDEX, BOOL):
            return lambda _: value
        case Symbol() if expr.dtype is INDEX:
            key = expr.key
            return lambda values: int(values[key])
        case Binary(op, left, right) | Compare(op, left, right) if left.dtype in (INDEX, BOOL) and op in _PLAIN:
            apply, first, second = _PLAIN[op], _compiled(left), _compiled(right)
            if first and second:
                return lambda values: apply(first(values), second(values))
    return None


def missing_symbols(expr: Expr, values: Mapping[str, Number]) -> list[Symbol]:
    return [symbol for symbol in walk.symbols([expr]) if symbol.key not in values]
