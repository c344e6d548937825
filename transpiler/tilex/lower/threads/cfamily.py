"""The spelling that CUDA and MSL have in common, both being C++."""

import math
from collections.abc import Mapping
from typing import ClassVar

from tilex.ir import build
from tilex.ir.ops import Binary, Cast, Const, Expr, Select, Symbol, Unary
from tilex.ir.types import BOOL, F32, I32, I64, INDEX, U32, DType
from tilex.lower.threads.launcher import Product
from tilex.lower.threads.plan import Array, Element, Home, Loop
from tilex.lower.threads.spelling import ATOM, CHOICE, INFIX, OR, PREFIX, PRODUCT, SUM, Spelled, Speller, decimal

RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile
    wchar_t while xor xor_eq int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t uintptr_t size_t std
    main min max errno assert stdin stdout stderr linux unix EOF NULL INFINITY NAN HUGE_VAL HUGE_VALF MAXFLOAT BUFSIZ
    INT_MIN INT_MAX UINT_MAX LONG_MIN LONG_MAX FLT_MIN FLT_MAX FLT_EPSILON RAND_MAX CHAR_BIT INT32_MIN INT32_MAX
    INT64_MIN INT64_MAX UINT32_MAX M_E M_PI M_LN2 M_LOG2E M_SQRT2 M_SQRT1_2 grid""".split()  # noqa: SIM905
)
#: The types of a launcher's numbers.
HOST_TYPES = {dtype: f"{'' if dtype.is_signed else 'u'}int{dtype.bits}_t" for dtype in DType if dtype.is_int}
HOST_TYPES |= {BOOL: "bool", F32: "float", I32: "int"}
#: A loop of at most this many trips round a few statements is unrolled without being asked.
_SURELY_UNROLLED = 8


class CSpeller(Speller):
    infix = INFIX | dict.fromkeys(("rem", "mod"), ("%", PRODUCT)) | {"floordiv": ("/", PRODUCT)}
    logical = ("&&", "||")
    float_functions: ClassVar[Mapping[str, str]]

    def operator(self, expr: Binary) -> tuple[str, int] | None:
        is_call = expr.op == "rem" if expr.dtype.is_float else expr.dtype is INDEX and expr.op not in INFIX
        return None if is_call else super().operator(expr)

    def special(self, expr: Expr) -> Spelled:
        match expr:
            case Const():
                return self._constant(expr)
            case Symbol(key):
                return key, ATOM
            case Element(array, indices) if expr.dtype is array.dtype:
                return array.name + "".join(f"[{self.operand(index)}]" for index in indices), ATOM
            case Element():
                return f"*{self.pointer(expr, self.type(expr.dtype))}", PREFIX
            case Select(condition, if_true, if_false):
                return f"{self(condition, OR)} ? {self(if_true, OR)} : {self(if_false, OR)}", CHOICE
            case Unary("not", value):
                return f"!{self(value, ATOM)}", PREFIX
            case Cast(value):
                return f"{self.type(expr.dtype)}({self(value)})", ATOM
            case Product():
                return self.call("tx_product", *expr.operands)
            case Unary(op) | Binary(op):
                name = f"tx_{op}" if expr.dtype is INDEX else self.float_functions[op] if expr.dtype.is_float else op
                return self.call(name, *expr.operands)
        raise TypeError(expr)

    def _constant(self, constant: Const) -> Spelled:
        value, dtype = constant.value, constant.dtype
        binding = PREFIX if self.is_negative(constant) else ATOM
        if dtype is BOOL:
            return str(value).lower(), ATOM
        if dtype is F32:
            infinite = "-INFINITY" if value < 0 else "INFINITY"
            return "NAN" if math.isnan(value) else infinite if math.isinf(value) else f"{decimal(value)}f", binding
        if dtype.is_float:
            return self.special(Cast(build.const(value, F32), dtype=dtype))
        if value == dtype.limits[0] < I32.limits[0] + 1:
            return f"{self(build.const(value + 1, dtype))} - 1", SUM
        if dtype in (I32, INDEX, U32):
            return f"{value}{'u' * (dtype is U32)}", binding
        return f"{self.type(dtype)}({value}{'u' * (value > I64.limits[1])})", ATOM

    def operand(self, expr: Expr, least: int = CHOICE) -> str:
        return self(expr, least) if expr.dtype is U32 else super().operand(expr, least)

    def joined(self, symbol: str, expr: Expr, binding: int, *least: int) -> Spelled:
        if symbol in ("<<", ">>"):  # the left operand alone gives the type
            return f"{self(expr.operands[0], least[0])} {symbol} {self.operand(expr.operands[1], least[1])}", binding
        left, right = expr.operands
        if left.dtype is I64 and isinstance(right, Cast) and right.value.dtype is I32 and not isinstance(left, Const):
            return f"{self(left, least[0])} {symbol} {self(right.value, least[1])}", binding  # it widens by itself
        return super().joined(symbol, expr, binding, *least)

    def space(self, array: Array) -> str:
        """What qualifies a pointer into an array."""
        return "" if array in self.assigned or array.home is Home.SHARED else "const "

    def pointer(self, element: Element, pointee: str = "") -> str:
        address = f"&{self(element.array.at(*element.indices))}"
        return f"reinterpret_cast<{self.space(element.array)}{pointee}*>({address})" if pointee else address

    def vector_type(self, dtype: DType, lanes: int) -> str:
        raise NotImplementedError

    def declaration(self, array: Array) -> str:
        if not array.is_vector:
            return f"{self.type(array.dtype)} {array.name}{''.join(f'[{n}]' for n in array.extents)}"
        *outer, lanes = array.extents
        return f"{self.vector_type(array.dtype, lanes)} {array.name}{''.join(f'[{n}]' for n in outer)}"

    def vector_copy(self, target: Element, value: Element) -> str:
        held = target if target.array.home is Home.REGISTERS else value
        kind = self.vector_type(held.dtype, held.array.extents[-1])
        return " = ".join(self(side) if side is held else f"*{self.pointer(side, kind)}" for side in (target, value))

    def loop_head(self, loop: Loop) -> str:
        name, step = self(loop.counter), self.operand(loop.step)
        advance = f"{name} *= {step}" if loop.geometric else f"{name}++" if step == "1" else f"{name} += {step}"
        start, stop = self.operand(loop.start), self.operand(loop.stop, SUM)
        return f"for ({self.type(loop.counter.dtype)} {name} = {start}; {name} < {stop}; {advance})"

    @staticmethod
    def unrolling(loop: Loop) -> str | None:
        """What follows `#pragma unroll`, if a loop needs that. Left alone, a long one may take every register."""
        is_short = (build.int_of(loop.stop) or 0) <= _SURELY_UNROLLED
        is_plain = not any(hasattr(stmt, "body") for stmt in loop.body)
        if not loop.unrolled:
            return f" {_SURELY_UNROLLED}" if is_plain and not is_short and build.int_of(loop.step) == 1 else None
        return None if is_short and is_plain and len(loop.body) == 1 else ""
