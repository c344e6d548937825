"""Reads the expressions of `.tile` text that touch no memory."""

import ast
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

from tilex.ir import arith, build, ops
from tilex.ir.clauses import COMPARISONS, dotted_name
from tilex.ir.errors import InputError, Loc, TilexError
from tilex.ir.launch import suggestion
from tilex.ir.ops import Expr, Number
from tilex.ir.spelling import REDUCTIONS, unescaped
from tilex.ir.types import BOOL, F32, INDEX, DType, Shape

#: A bare number, which takes its dtype from what it meets, or a typed value.
Value = Expr | Number
Keywords = dict[str, ast.expr]

DTYPES = {dtype.value: dtype for dtype in DType}
OPERATORS: dict[type[ast.operator], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "shr",
}
_REDUCTIONS = {REDUCTIONS.get(op, op): op for op in sorted(ops.REDUCE)}
_BINARY_CALLS = ("min", "max", "cdiv", "div", "rem", "pow", "atan2")
_OTHER_CALLS = (
    "where",
    "arange",
    "zeros",
    "full",
    "broadcast",
    "reshape",
    "transpose",
    "dot",
    "block",
    "blocks",
    "bitcast",
    "undefined",
)


def typed(value: Value, dtype: DType | None = None) -> Expr:
    """A bare number as `dtype` if it can be one, else as bool, f32 or index."""
    if isinstance(value, Expr):
        return value
    if dtype is None or (isinstance(value, float) and not dtype.is_float):
        dtype = BOOL if isinstance(value, bool) else F32 if isinstance(value, float) else INDEX
    if not dtype.is_float and (dtype.wrap(int(value)) != value or abs(value) >= 1 << 64):
        raise InputError(f"{value} is not a value of type {dtype}")
    return build.const(value, dtype)


def matched(left: Value, right: Value) -> tuple[Expr, Expr]:
    """Both at one dtype, where that loses nothing: a narrow float widens to f32, and an integer to index."""
    floats = isinstance(left, float) or isinstance(right, float)
    a = typed(left, right.dtype if isinstance(right, Expr) else F32 if floats else None)
    b = typed(right, a.dtype)
    for wide, alike in ((F32, a.dtype.is_float and b.dtype.is_float), (INDEX, a.dtype.is_int and b.dtype.is_int)):
        if alike and wide in (a.dtype, b.dtype):
            return build.cast(a, wide), build.cast(b, wide)
    return a, b


def operate(op: str, left: Value, right: Value) -> Value:
    a, b = matched(left, right)
    if op == "div" and not isinstance(left, Expr) and not isinstance(right, Expr):
        a, b = typed(left, F32), typed(right, F32)
    elif op == "div" and not a.dtype.is_float:
        raise InputError(f"/ does not take {a.dtype}", remedy="use //, or cast with f32(...)")
    result = build.binary(op, a, b)
    bare = not isinstance(left, Expr) and not isinstance(right, Expr) and isinstance(result, ops.Const)
    return result.value if bare and isinstance(result, ops.Const) else result


class ExpressionReader:
    """Subclasses say what a name means."""

    def __init__(self, file: str) -> None:
        self.file = file

    def name(self, name: str) -> Value:
        raise NotImplementedError

    def loc(self, node: ast.expr | ast.stmt | ast.arg) -> Loc:
        return Loc(self.file, node.lineno, node.col_offset + 1)

    @contextmanager
    def at(self, node: ast.expr | ast.stmt | ast.arg) -> Iterator[None]:
        """Place any error that has no place of its own yet."""
        try:
            yield
        except TilexError as error:
            if error.loc is not None and not isinstance(error, build.TypeMismatchError):
                raise
            raise InputError(error.message, self.loc(node), error.remedy) from error

    def value(self, node: ast.expr) -> Value:
        with self.at(node):
            value = self.read(node)
        return (
            build.located(value, self.loc(node))
            if isinstance(value, Expr) and not isinstance(node, ast.Name)
            else value
        )

    def expr(self, node: ast.expr, dtype: DType | None = None) -> Expr:
        with self.at(node):
            return typed(self.value(node), dtype)

    def index(self, node: ast.expr) -> Expr:
        value = self.expr(node)
        if not value.dtype.is_int:
            raise InputError(f"an integer is needed here, not {value.dtype}", self.loc(node))
        return build.cast(value, INDEX)

    def integer(self, node: ast.expr) -> int:
        value = self.index(node)
        if not isinstance(value, ops.Const):
            raise InputError(
                "this must be known when the kernel is compiled", self.loc(node), "use a number or a Tune constant"
            )
        return int(value.value)

    def items(self, node: ast.expr) -> list[ast.expr]:
        return node.elts if isinstance(node, ast.List | ast.Tuple) else [node]

    def integers(self, node: ast.expr) -> Shape:
        return tuple(map(self.integer, self.items(node)))

    def text(self, node: ast.expr) -> str:
        if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
            raise InputError("a quoted string is needed here", self.loc(node))
        return node.value

    def dtype(self, node: ast.expr) -> DType:
        if not (isinstance(node, ast.Name) and node.id in DTYPES):
            raise InputError("a dtype is needed here", self.loc(node), f"one of {' '.join(DTYPES)}")
        return DTYPES[node.id]

    def tile_type(self, node: ast.expr) -> tuple[DType, Shape]:
        if isinstance(node, ast.Subscript):
            return self.dtype(node.value), self.integers(node.slice)
        return self.dtype(node), ()

    def keywords(self, call: ast.Call, *allowed: str) -> Keywords:
        for item in call.keywords:
            if item.arg not in allowed:
                raise InputError(
                    f"{item.arg} is no option here", self.loc(item.value), suggestion(item.arg or "", allowed)
                )
        return {item.arg or "": item.value for item in call.keywords}

    def read(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(bool() | int() | float() as number):
                if isinstance(number, int) and number >= 1 << 64:
                    raise InputError("the number is too large")
                return number
            case ast.Name("inf" | "nan" as word):
                return math.inf if word == "inf" else math.nan
            case ast.Name() | ast.Attribute() if name := dotted_name(node):
                return self.name(unescaped(name))
            case ast.UnaryOp(ast.USub(), operand):
                value = self.value(operand)
                return build.unary("neg", value) if isinstance(value, Expr) else -value
            case ast.UnaryOp(ast.Invert() | ast.Not() as op, operand):
                return build.not_(
                    build.cast(self.expr(operand), BOOL) if isinstance(op, ast.Not) else self.expr(operand)
                )
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return operate(OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.BoolOp(op, values):
                return reduce(
                    build.and_ if isinstance(op, ast.And) else build.or_,
                    [build.cast(self.expr(v), BOOL) for v in values],
                )
            case ast.Compare(left, tests, rights) if all(type(test) in COMPARISONS for test in tests):
                sides = [self.value(side) for side in (left, *rights)]
                pairs = zip(tests, sides, sides[1:], strict=False)
                return build.all_of(build.compare(COMPARISONS[type(test)], *matched(a, b)) for test, a, b in pairs)
            case ast.Subscript():
                return self.subscript(node)
            case ast.Call(ast.Name(function)):
                return self.call(function, node)
        raise InputError(f"{type(node).__name__} syntax of this form is not part of .tile text")

    def subscript(self, node: ast.Subscript) -> Value:
        """New axes, as in `v[:, None]`, or elements, as in `v[i, j]`."""
        tile, parts = self.expr(node.value), self.items(node.slice)
        whole = [isinstance(part, ast.Slice) and (part.lower, part.upper, part.step) == (None,) * 3 for part in parts]
        if not all(is_whole or is_none(part) for is_whole, part in zip(whole, parts, strict=True)):
            return build.take(tile, [self.index(part) for part in parts])
        if sum(whole) != len(tile.shape):
            raise InputError(f"the tile has {len(tile.shape)} axes, and needs a colon for each")
        extents = iter(tile.shape)
        return build.reshape(tile, tuple(next(extents) if is_whole else 1 for is_whole in whole))

    def call(self, function: str, node: ast.Call) -> Value:
        arguments = node.args
        if function.removeprefix("running_") in _REDUCTIONS and len(arguments) == 1:
            return self.reduction(function, self.expr(arguments[0]), self.keywords(node, "axis").get("axis"))
        options = self.keywords(node, *(["tf32"] if function == "dot" else []))
        match function, arguments:
            case _, [operand] if function in DTYPES:
                value, dtype = self.value(operand), DTYPES[function]
                return build.cast(
                    value if isinstance(value, Expr) else typed(value, dtype if dtype.is_float else None), dtype
                )
            case _, [operand] if function in ops.UNARY:
                return build.unary(function, self.expr(operand, F32 if function in ops.FLOAT_UNARY else None))
            case _, [left, right] if function in _BINARY_CALLS:
                return build.binary(function, *matched(self.value(left), self.value(right)))
            case "where", [condition, left, right]:
                return build.select(self.expr(condition), *matched(self.value(left), self.value(right)))
            case "block" | "blocks", [axis] if (number := self.integer(axis)) in range(3):
                return build.block_index(number) if function == "block" else build.grid_size(number)
            case "dot", [left, right]:
                tf32 = "tf32" in options and bool(self.integer_or_flag(options["tf32"]))
                return build.dot(*matched(self.value(left), self.value(right)), tf32)
        return self.tile_call(function, arguments)

    def integer_or_flag(self, node: ast.expr) -> int:
        value = self.value(node)
        return int(value) if isinstance(value, bool) else self.integer(node)

    def tile_call(self, function: str, arguments: list[ast.expr]) -> Expr:
        match function, arguments:
            case "arange", [extent]:
                return build.iota(self.integer(extent))
            case "zeros" | "undefined", [kind]:
                dtype, shape = self.tile_type(kind)
                return build.broadcast(build.const(0, dtype) if function == "zeros" else build.undef(dtype), shape)
            case "full", [kind, fill]:
                dtype, shape = self.tile_type(kind)
                return build.broadcast(build.cast(self.expr(fill, dtype), dtype), shape)
            case "bitcast", [operand, kind]:
                return build.bitcast(self.expr(operand), self.dtype(kind))
            case "transpose", [operand]:
                return build.transpose(self.expr(operand), (1, 0))
            case "broadcast" | "reshape" | "transpose", [operand, sizes]:
                makers: dict[str, Callable[[Expr, Shape], Expr]] = {
                    "broadcast": build.broadcast,
                    "reshape": build.reshape,
                }
                return makers.get(function, build.transpose)(self.expr(operand), self.integers(sizes))
        known = [*DTYPES, *sorted(ops.UNARY), *_BINARY_CALLS, *_REDUCTIONS, *_OTHER_CALLS]
        if function in known:
            raise InputError(f"{function} does not take these arguments")
        raise InputError(f"there is no function {function}", remedy=suggestion(function, known))

    def reduction(self, function: str, tile: Expr, axis: ast.expr | None) -> Expr:
        op = _REDUCTIONS[function.removeprefix("running_")]
        if axis is None and function in _REDUCTIONS and op in arith.UFUNCS:
            return build.reduce_all(op, tile)
        if axis is None and len(tile.shape) != 1:
            raise InputError(f"{function} needs axis= here")
        number = 0 if axis is None else self.integer(axis)
        combine = build.reduce if function in _REDUCTIONS else build.scan
        return combine(op, tile, number + len(tile.shape) if number < 0 else number)


def is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None
