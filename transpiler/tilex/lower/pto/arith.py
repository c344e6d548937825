"""Scalars as ops of MLIR's arith dialect, each computed once in a region."""

import math
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from tilex.ir import build
from tilex.ir.ops import Binary, Bitcast, Cast, Compare, Const, Expr, Select, Symbol, Unary
from tilex.ir.origins import Traced
from tilex.ir.schedule import Namer
from tilex.ir.types import BOOL, F32, I32, I64, INDEX, DType
from tilex.lower.interface import Argument
from tilex.lower.pipes.plan import BLOCK, CORE, CORES
from tilex.lower.pto.nesting import Nesting

_SIGNLESS = frozenset({"add", "sub", "mul", "and", "or", "xor", "shl"})


@dataclass(frozen=True)
class Op(Traced):
    """`results = text`, then its regions, each after the words that lead to it."""

    results: tuple[str, ...]
    text: str
    regions: list[tuple[str, list["Op"]]] = field(default_factory=list)


@dataclass(frozen=True)
class Typed:
    name: str
    type: str


def element_type(dtype: DType) -> str:
    """MLIR's integers have no sign; its ops do. A bool in memory is a byte."""
    return str(dtype) if dtype.is_float else f"i{dtype.bits}"


class Arith:
    def __init__(self, arguments: tuple[Argument, ...], namer: Namer, is_wide: bool, on_cube: bool) -> None:
        """`is_wide` keeps `index` values in i64, as ptoas gives MLIR's index only 32 bits."""
        self.namer, self._index_type = namer, "i64" if is_wide else "index"
        self._on_cube = on_cube
        #: What opens the function, and the region being written.
        self.head: list[Op] = []
        self.ops: list[Op] = []
        #: The current value of each of the plan's variables.
        self.names: dict[Expr, str] = {}
        self._arguments = {argument.key: argument for argument in arguments}
        self._done: ChainMap[str, str] = ChainMap()
        self._temporaries = 0
        self._nesting = Nesting()
        self._types: dict[str, str] = {}
        self._sinks: dict[str, str] = {}

    def type_of(self, dtype: DType) -> str:
        return "i1" if dtype is BOOL else self._index_type if dtype is INDEX else element_type(dtype)

    def fresh(self, hint: str = "") -> str:
        self._temporaries += not hint
        return f"%{self.namer.fresh(hint) if hint else self._temporaries - 1}"

    @contextmanager
    def region(self) -> Iterator[list[Op]]:
        outer, self.ops, self._done = self.ops, [], self._done.new_child()
        yield self.ops
        self.ops, self._done = outer, self._done.parents

    def effect(self, text: str, result: str = "") -> None:
        self.ops.append(Op((result,) if result else (), text))

    def apply(self, name: str, sources: list[Typed], result: Typed, inside: str = "", after: str = "") -> None:
        """An op on tiles."""
        names, types = (", ".join(parts) for parts in zip(*((item.name, item.type) for item in sources), strict=True))
        self.effect(f"pto.{name} ins({names}{inside} : {types}) outs({result.name} : {result.type}){after}")

    def pure(self, text: str, name: str = "", *, in_head: bool = False) -> str:
        """The result of an op that has no effect. `name` is an identifier that nothing else has."""
        if text not in self._done:
            result = self._done.maps[-1 if in_head else 0][text] = f"%{name}" if name else self.fresh()
            ops = self.head if in_head else self.ops
            self._types[result] = "i1" if text.startswith("arith.cmp") else text.split()[-1]
            for value in self._nesting.note(result, text):
                self._use_again(value, ops)
            ops.append(Op((result,), text))
        return self._done[text]

    def _use_again(self, value: str, ops: list[Op]) -> None:
        """Write the value to a tile that nothing reads, which keeps ptoas from folding it into a longer expression."""
        kind = self._types[value]
        if self._on_cube:
            return self._use_as_extent(value, kind, ops)
        if kind in ("index", "i1"):
            ops.append(
                Op((self.fresh(),), f"arith.{'extui' if kind == 'i1' else 'index_cast'} {value} : {kind} to i16")
            )
            value, kind = ops[-1].results[0], "i16"
        tile, origin = f"!pto.tile_buf<vec, 1x{BLOCK * 8 // int(kind.lstrip('bfi'))}x{kind}>", self.index(0)
        if kind not in self._sinks:
            self._sinks[kind] = self.fresh("unread")
            self.head.append(Op((self._sinks[kind],), f"pto.alloc_tile : {tile}"))
        ops.append(Op((), f"pto.tsetval ins({origin}, {value} : index, {kind}) outs({self._sinks[kind]} : {tile})"))

    def _use_as_extent(self, value: str, kind: str, ops: list[Op]) -> None:
        """A cube core's scalar unit reaches no tile, so there the value decides how much of one is valid."""
        tile = "!pto.tile_buf<mat, 16x16xf16, valid=?x?, blayout=col_major, slayout=row_major>"
        one, side = self.index(1), self.index(16)
        if not self._sinks:
            self._sinks[tile] = self.fresh("unread")
            self.head.append(Op((self._sinks[tile],), f"pto.alloc_tile valid_row = {side} valid_col = {side} : {tile}"))
        if kind != "i1":
            test = (
                f"cmpf oeq, {value}, {value}" if "f" in kind else f"cmpi eq, {value}, {self._constant(build.ONE, kind)}"
            )
            ops.append(Op((value := self.fresh(),), f"arith.{test} : {kind}"))
        ops.append(Op((rows := self.fresh(),), f"arith.select {value}, {one}, {side} : index"))
        ops.append(Op((), f"pto.set_validshape {self._sinks[tile]}, {rows}, {side} : {tile}"))

    def settled(self, value: str) -> str:
        """A value for an op that may cast it."""
        if self._nesting.is_at_risk(value):
            self._use_again(value, self.ops)
        return value

    def _constant(self, expr: Const, kind: str) -> str:
        value, dtype = expr.value, expr.dtype
        if dtype is BOOL:
            text = hint = str(value).lower()
        elif dtype.is_float:
            digits = np.format_float_scientific(np.float32(value), trim="0")
            text, hint = f"{digits} : {kind}", "cst"
        else:
            number = int(value) - (1 << dtype.bits) * (not dtype.is_signed and value >= 1 << dtype.bits - 1)
            text, hint = (
                f"{number} : {kind}",
                f"c{str(number).replace('-', 'm')}{'' if kind == 'index' else '_' + kind}",
            )
        text = f"arith.constant {text}"
        return self._done.get(text) or self.pure(text, self.namer.fresh(hint), in_head=True)

    def _not_finite(self, expr: Const) -> str:
        """ptoas prints such a constant as a word that C++ lacks, so its bits are made in a way that it cannot fold."""
        bits = int(np.float32(expr.value).view(np.int32))
        cores = self.resized(self.pure("pto.get_block_num", in_head=True), "i64", "i32", True, in_head=True)
        zero = self.pure(f"arith.andi {cores}, {self.value(build.const(1 << 30, I32))} : i32", in_head=True)
        word = self.pure(f"arith.ori {zero}, {self.value(build.const(bits, I32))} : i32", in_head=True)
        text = f"arith.bitcast {word} : i32 to f32"
        name = self._done.get(text) or self.pure(
            text, self.namer.fresh(str(expr.value).replace("-", "minus_")), in_head=True
        )
        return self._cast(name, F32, expr.dtype)

    def index(self, expr: Expr | int) -> str:
        """As MLIR's index, which loops, views and positions take."""
        expr = build.as_expr(expr)
        if isinstance(expr, Const):
            return self._constant(expr, "index")
        return self.settled(self.resized(self.value(expr), self._index_type, "index", True))

    def resized(
        self, value: str, source: str, kind: str, is_signed: bool, name: str = "", in_head: bool = False
    ) -> str:
        if source == kind:
            return value
        if "index" in (source, kind):
            # ptoas cannot print a cast between index and i32 that stands alone, unless it is of an argument.
            if not is_signed or ("i32" in (source, kind) and not in_head):
                value = self.resized(value, source, "i64", is_signed, in_head=in_head)
                if kind != "index":
                    return self.resized(value, "i64", kind, True, name, in_head)
                source = "i64"
            op = "index_cast"
        else:
            op = "trunci" if int(kind[1:]) < int(source[1:]) else "extsi" if is_signed else "extui"
        return self.pure(f"arith.{op} {value} : {source} to {kind}", name, in_head=in_head)

    def value(self, expr: Expr, name: str = "") -> str:
        dtype, kind = expr.dtype, self.type_of(expr.dtype)
        match expr:
            case Const(number) if not math.isfinite(number):
                return self._not_finite(expr)
            case Const():
                return self._constant(expr, kind)
            case Symbol(key) if dtype is INDEX:
                given = self._arguments[key]
                return self.resized(
                    f"%{given.name}", element_type(given.dtype), kind, given.dtype.is_signed, in_head=True
                )
            case Symbol(key):
                return f"%{self._arguments[key].name}"
            case Cast(value):
                return self._cast(self.value(value), value.dtype, dtype, name)
            case Bitcast(value):
                return self.pure(f"arith.bitcast {self.value(value)} : {self.type_of(value.dtype)} to {kind}", name)
            case Unary("neg", value) if dtype.is_float:
                return self.pure(f"arith.negf {self.value(value)} : {kind}", name)
            case Unary(op, value):
                other = build.sub(0, value) if op == "neg" else build.binary("xor", value, -1)
                return self.value(other, name)
            case Select():
                return self.pure(f"arith.select {', '.join(map(self.value, expr.operands))} : {kind}", name)
            case Compare(op, a, b):
                if a.dtype.is_float:
                    test = f"cmpf {'u' if op == 'ne' else 'o'}{op}"
                else:
                    test = f"cmpi {'' if op in ('eq', 'ne') else 's' if a.dtype.is_signed else 'u'}{op}"
                return self.pure(f"arith.{test}, {self.value(a)}, {self.value(b)} : {self.type_of(a.dtype)}", name)
            case Binary("add", a, b) if dtype.is_float:  # ptoas does not lower arith.addf
                return self.value(build.sub(a, build.unary("neg", b)), name)
            case Binary(op, a, b):
                suffix = "f" if dtype.is_float else "i" if op in _SIGNLESS else "si" if dtype.is_signed else "ui"
                return self.pure(f"arith.{op}{suffix} {self.value(a)}, {self.value(b)} : {kind}", name)
        if expr in (CORE, CORES):
            return self._cast(
                self.pure(f"pto.get_block_{'idx' if expr == CORE else 'num'}", in_head=True), I64, INDEX, name
            )
        return self.names[expr]

    def _cast(self, value: str, source: DType, dtype: DType, name: str = "") -> str:
        have, want = self.type_of(source), self.type_of(dtype)
        if not (source.is_float or dtype.is_float) or have == want:
            return self.resized(value, have, want, source.is_signed, name)
        if F32 not in (source, dtype):
            return self._cast(self._cast(value, source, F32), F32, dtype, name)
        integer = dtype if source.is_float else source
        if not integer.is_float and self.type_of(integer) != "i64" and str(integer) != "i32":
            return self._cast(self._cast(value, source, I64), I64, dtype, name)
        if source.is_float and dtype.is_float:
            op = "extf" if dtype is F32 else "truncf"
        else:
            op = "fptosi" if source.is_float else "sitofp"
        return self.pure(f"arith.{op} {value} : {have} to {want}", name)
