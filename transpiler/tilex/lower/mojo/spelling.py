"""Expressions and declarations as Mojo spells them."""

import math

from tilex.ir import build, walk
from tilex.ir.ops import FLOAT_UNARY, Binary, Bitcast, BlockIndex, Cast, Compare, Const, Expr, Select, Symbol, Unary
from tilex.ir.types import BF16, BOOL, F16, F32, I32, INDEX, DType
from tilex.lower.threads import plan
from tilex.lower.threads.launcher import Product
from tilex.lower.threads.plan import Declare, Element, Home, Loop, Program, Set, Shuffle, SimdReduce, ThreadIndex
from tilex.lower.threads.spelling import (
    AND,
    ATOM,
    CHOICE,
    INFIX,
    OR,
    PREFIX,
    PRODUCT,
    Spelled,
    Speller,
    decimal,
)

TYPES = {dtype: f"{'' if dtype.is_signed else 'U'}Int{dtype.bits}" for dtype in DType if dtype.is_int}
TYPES |= {BOOL: "Bool", F16: "Float16", BF16: "BFloat16", F32: "Float32", INDEX: "Int"}
# On GPUs the library lacks some of these, and has others only to three digits or for small arguments.
_OWN = ("sin", "cos", "tanh", "round", "pow", "atan2")
FUNCTIONS = {op: op for op in (*FLOAT_UNARY, "abs", "min", "max")} | {op: f"tx_{op}" for op in _OWN}
FUNCTIONS |= {"rint": "round", "popcount": "pop_count", "clz": "count_leading_zeros", "cdiv": "ceildiv"}
FUNCTIONS |= {"next_pow2": "tx_next_pow2"}
WARP_REDUCTIONS = {"add": "warp.sum", "min": "warp.min", "max": "warp.max"}
_SHUFFLES = {"index": "warp.shuffle_idx", "xor": "warp.shuffle_xor", "up": "warp.shuffle_up"}


class MojoSpeller(Speller):
    """The counters of unrolled loops are compile-time `Int`s, and become `Int32` where they meet other values."""

    types = TYPES
    infix = INFIX | {"floordiv": ("//", PRODUCT), "mod": ("%", PRODUCT)}
    logical = ("and", "or")

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        #: The counters of the unrolled loops round the statement being spelled.
        self._counters: list[Expr] = []
        self._as_int = False
        sets = (stmt.target for stmt in plan.statements(program.body) if isinstance(stmt, Set))
        self._set_by_element = {target.array for target in sets if isinstance(target, Element)}

    def type(self, dtype: DType) -> str:
        return TYPES[dtype]

    def stored_type(self, dtype: DType) -> str:
        """The type of an element of memory, or of a kernel's argument."""
        return "Scalar[DType.bool]" if dtype is BOOL else TYPES[dtype]

    @staticmethod
    def dtype(dtype: DType) -> str:
        return f"DType.{TYPES[dtype].lower()}"

    def _is_comptime(self, expr: Expr) -> bool:
        parts = list(walk.postorder([expr])) if expr.dtype is I32 else []
        return any(part in self._counters for part in parts) and all(
            part in self._counters or isinstance(part, Const) or (isinstance(part, Binary) and part.op in self.infix)
            for part in parts
        )

    def integer(self, expr: Expr) -> str:
        """An `Int`."""
        if not (isinstance(expr, Const) or self._is_comptime(expr)):
            return f"Int({self(expr)})"
        self._as_int = True
        text = self.operand(expr)
        self._as_int = False
        return text

    def spelled(self, expr: Expr) -> Spelled:
        if not self._as_int and self._is_comptime(expr):
            return f"Int32({self.integer(expr)})", ATOM
        return super().spelled(expr)

    def joined(self, symbol: str, expr: Expr, binding: int, *least: int) -> Spelled:
        left, right = expr.operands
        if isinstance(left, Const) and not self._as_int and (isinstance(expr, Compare) or symbol in ("<<", ">>")):
            return f"{self(left, least[0])} {symbol} {self.operand(right, least[1])}", binding
        return super().joined(symbol, expr, binding, *least)

    def literal(self, constant: Const) -> str | None:
        if constant.dtype.is_float:
            return decimal(constant.value) if math.isfinite(constant.value) else None
        return str(constant.value)

    def special(self, expr: Expr) -> Spelled:
        match expr:
            case Const(value) if self.literal(expr) is None:
                name = f"{'nan' if math.isnan(value) else 'inf'}[{self.dtype(expr.dtype)}]()"
                return (f"-{name}", PREFIX) if value < 0 else (name, ATOM)
            case Const():
                text = self.literal(expr)
                return f"{text}" if expr.dtype in (BOOL, INDEX) else f"{self.type(expr.dtype)}({text})", ATOM
            case Symbol(key):
                return key, ATOM
            case ThreadIndex():
                return "thread_idx.x", ATOM
            case BlockIndex(axis):
                return f"block_idx.{'xyz'[axis]}", ATOM
            case Element(array):
                is_stored = expr.dtype is BOOL and (array.home is not Home.REGISTERS or array not in self.declared)
                return f"Bool({self.place(expr)})" if is_stored else self.place(expr), ATOM
            case Shuffle(kind, value, lane):
                where = (
                    lane.value
                    if isinstance(lane, Const)
                    else f"UInt32({self.integer(lane) if self._is_comptime(lane) else self(lane)})"
                )
                return f"{_SHUFFLES[kind]}({self(value)}, {where})", ATOM
            case SimdReduce(op, value):
                return self.call(WARP_REDUCTIONS[op], value)
            case Select(condition, if_true, if_false):
                return f"{self(if_true, OR)} if {self(condition, OR)} else {self(if_false, OR)}", CHOICE
            case Unary("not", value):
                return f"not {self(value, ATOM)}", AND
            case Cast(value) if value.dtype is BOOL and expr.dtype.is_float:
                return self.special(Cast(Cast(value, dtype=I32), dtype=expr.dtype))
            case Cast(value):
                return self.call(self.type(expr.dtype), value)
            case Bitcast(value):
                return self.call(f"bitcast[{self.dtype(expr.dtype)}]", value)
            case Product():
                return self.call("tx_product", *expr.operands)
            case Binary("rem"):
                return self.call("tx_fmod" if expr.dtype.is_float else "tx_rem", *expr.operands)
            case Unary(op) | Binary(op):
                return self.call(FUNCTIONS[op], *expr.operands)
        raise TypeError(expr)

    def place(self, element: Element) -> str:
        """An element, or a whole vector if its last index is missing."""
        array, indices = element.array, element.indices
        if array.home is not Home.REGISTERS:
            if element.dtype is not array.dtype:
                return f"{self.pointer(element)}[]"
            return f"{array.name}[unsafe_offset={self._offset(indices[0])}]"
        return array.name + "".join(f"[{self.integer(index)}]" for index in indices)

    def _offset(self, index: Expr) -> str:
        return self.integer(index) if self._is_comptime(index) else self.operand(index)

    def pointer(self, element: Element) -> str:
        address = f"{element.array.name}.unsafe_offset({self._offset(element.indices[0])})"
        is_retyped = element.dtype is not element.array.dtype
        return f"{address}.unsafe_bitcast[{self.stored_type(element.dtype)}]()" if is_retyped else address

    def assignment(self, stmt: Set) -> str:
        assert isinstance(stmt.target, Element)
        if stmt.target.dtype is BOOL and stmt.target.array.home is not Home.REGISTERS:
            return f"{self.place(stmt.target)} = {self.stored_type(BOOL)}({self(stmt.value)})"
        return super().assignment(stmt)

    def vector_copy(self, target: Element, value: Element) -> str:
        held, other = (target, value) if target.array.home is Home.REGISTERS else (value, target)
        lanes = held.array.extents[-1]
        is_retyped = other.dtype is not other.array.dtype
        base, offset = (self.pointer(other), []) if is_retyped else (other.array.name, [self._offset(other.indices[0])])
        alignment = f"alignment={lanes * held.dtype.size}"
        if held is target:
            return f"{self(held)} = {base}.unsafe_load[width={lanes}, {alignment}]({''.join(offset)})"
        return f"{base}.unsafe_store[{alignment}]({', '.join([*offset, self(held)])})"

    def declaration(self, stmt: Declare) -> str:
        array = stmt.array
        if stmt.value is not None:
            return f"var {array.name} = {self(stmt.value)}"
        outer = array.extents[: len(array.extents) - array.is_vector]
        item = f"SIMD[{self.dtype(array.dtype)}, {array.extents[-1]}]" if array.is_vector else self.type(array.dtype)
        zero = "False" if array.dtype is BOOL else "0"
        if outer:
            for extent in reversed(outer):
                item = f"Array[{item}, {extent}]"
                zero = f"{item}(fill={zero})"
            return f"var {array.name} = {zero if stmt.zeroed else f'{item}(uninitialized=True)'}"
        if stmt.zeroed or (array.is_vector and array in self._set_by_element):
            return f"var {array.name} = {item}({zero})"
        return f"var {array.name}: {item}"

    def enter(self, loop: Loop) -> str:
        """A loop's head. `leave` follows its body."""
        name = self(loop.counter)
        start, stop, step = (build.int_of(limit) or 0 for limit in (loop.start, loop.stop, loop.step))
        self._counters.append(loop.counter if loop.unrolled else build.TRUE)
        if loop.geometric:
            return f"comptime for {name} in {[start * step**k for k in range(round(math.log(stop // start, step)))]}:"
        if loop.unrolled:
            return f"comptime for {name} in range({stop}):"
        limits = [loop.stop] if (build.int_of(loop.start), step) == (0, 1) else [loop.start, loop.stop, loop.step]
        return f"for {name} in range({', '.join(map(self, limits))}):"

    def leave(self) -> str:
        self._counters.pop()
        return ""
