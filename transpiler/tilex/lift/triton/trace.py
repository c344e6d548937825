"""The state of one pass over a kernel, and the table of library functions that act on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, TypeVar

from tilex.ir import build, walk
from tilex.ir.errors import InputError, Loc, UnsupportedError
from tilex.ir.ops import Binary, Claim, Const, Expr, Stmt, Symbol
from tilex.ir.types import DType, Shape
from tilex.lift.triton.arithmetic import weak
from tilex.lift.triton.guesses import SMALL_COUNT, TILE_SIDE, Guesses, uncast
from tilex.lift.triton.values import External, Value, Weak, describe

_F = TypeVar("_F", bound=Callable[..., Value])

#: By canonical name. Each takes the `Trace`, then its arguments under the names that Triton gives them.
LIBRARY: dict[str, Callable[..., Value]] = {}


def library(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        LIBRARY.update(dict.fromkeys(names, function))
        return function

    return register


class Trace:
    def __init__(self, guesses: Guesses, loc: Loc) -> None:
        self.guesses = guesses
        self.body: list[Stmt] = []
        #: The construct being lifted.
        self.loc = loc
        #: The most pipeline stages that a loop asks for.
        self.stages = 0
        self.notes: dict[str, None] = {}
        #: Whether a heuristic is being run, to which a pointer is a PyTorch tensor.
        self.on_host = False
        #: How many nodes of the source were evaluated, the id of the last one, and those of all.
        self.steps = self.latest = 0
        self.visited: set[int] = set()

    def call(self, function: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
        raise NotImplementedError

    @contextmanager
    def nested(self) -> Iterator[list[Stmt]]:
        """Collect statements in a body of their own."""
        outer, self.body = self.body, []
        try:
            yield self.body
        finally:
            self.body = outer

    def claim(self, condition: Expr, kind: str, message: str, severity: Literal["error", "warning"] = "error") -> None:
        if not build.constant_of(condition):
            self.body.append(Claim(condition, kind, message, severity, loc=self.loc))

    def open_name(self, value: Value) -> str | None:
        """The name of the constexpr that `value` is, if it may be given any value."""
        symbol = uncast(value.expr) if isinstance(value, Weak) else None
        return symbol.key if isinstance(symbol, Symbol) and symbol.key in self.guesses.open else None

    def refreshed(self, value: Value) -> Value:
        """`value`, given the constexprs pinned since it was made."""
        if not isinstance(value, Weak) or not self.guesses.changed:
            return value
        pinned = self.guesses.pinned
        if isinstance(symbol := uncast(value.expr), Symbol) and not isinstance(pinned.get(symbol.key, 0), int):
            return pinned[symbol.key]
        numbers = [s for s in walk.symbols([value.expr]) if isinstance(pinned.get(s.key), int)]
        return weak(walk.substitute(value.expr, {s: build.const(pinned[s.key], s.dtype) for s in numbers}))

    def constant(self, value: Value, role: str, default: Value = SMALL_COUNT) -> Value:
        """A value that must be known now. Constexprs that have none take `default`."""
        value = self.refreshed(value)
        if isinstance(value, Weak | Expr):
            expr = value.expr if isinstance(value, Weak) else value
            symbols = walk.symbols([expr])
            cuts = [node for node in walk.postorder([expr]) if isinstance(node, Binary) and node.op == "floordiv"]
            counts = walk.symbols([cut.right for cut in cuts]) if default == TILE_SIDE else []
            for symbol in symbols:
                if symbol.key in self.guesses.open:
                    self.guesses.pin(symbol.key, SMALL_COUNT if symbol in counts else default)
                    if default == TILE_SIDE and symbol not in counts:
                        self.guesses.sides.add(symbol.key)
            value = expr.value if isinstance(expr, Const) else self.refreshed(Weak(expr))
            if isinstance(value, Weak):
                names = ", ".join(symbol.key for symbol in symbols) or "run-time values"
                remedy = "make it a tl.constexpr, and give it one value under constants in the launch file"
                raise UnsupportedError(f"{role} depends on {names}", remedy=remedy)
        return value

    def flag(self, value: Value) -> bool:
        return bool(self.constant(value, "an option", False))

    def whole(self, value: Value, role: str, default: int = SMALL_COUNT) -> int:
        number = self.constant(value, role, default)
        if not isinstance(number, int):
            raise InputError(f"{role} must be an integer, but is {describe(number)}")
        return int(number)

    def wholes(self, values: Value, role: str, default: int = SMALL_COUNT) -> tuple[int, ...]:
        """Integers given one by one, or as one sequence."""
        items = values if isinstance(values, tuple) else (values,)
        if len(items) == 1 and isinstance(items[0], tuple):
            items = items[0]
        return tuple(self.whole(item, role, default) for item in items)

    def shape(self, values: Value) -> Shape:
        shape = self.wholes(values, "a tile's shape", TILE_SIDE)
        if any(extent < 1 or extent & (extent - 1) for extent in shape):
            raise InputError(f"the extents of a Triton tile are powers of two, but this one is {list(shape)}")
        return shape

    def axis(self, value: Value, rank: int) -> int:
        axis = self.whole(value, "an axis", 0)
        if not -rank <= axis < rank:
            raise InputError(f"there is no axis {axis} among {rank}")
        return axis % rank

    def dtype(self, value: Value) -> DType:
        dtype = self.constant(value, "a type", DType.F32)
        if isinstance(dtype, External):
            raise UnsupportedError(
                f"the type {dtype.name}", remedy="use a float of 16 or 32 bits; fp8 lifts only in casts"
            )
        if not isinstance(dtype, DType):
            raise InputError(f"{describe(dtype)} is not an element type")
        return dtype
