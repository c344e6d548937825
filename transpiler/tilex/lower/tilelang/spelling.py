"""Legal scalar expressions as TileLang code."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilex.ir import build, ops
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, Cast, Compare, Const, Expr, Number, Unary
from tilex.ir.types import BF16, BOOL, F16, F32, I32, I64, INDEX, DType
from tilex.lower.tilelang.steps import Cell
from tilex.lower.tiles.python import COMPARISONS, long_name, number_text

# Python's precedence, loosest first.
_OR, _AND, _NOT, COMPARISON, _BITS, SUM, _PRODUCT, _PREFIX, _ATOM = range(9)
_INFIX = {
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", _PRODUCT),
    "floordiv": ("//", _PRODUCT),
    "mod": ("%", _PRODUCT),
}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_FUNCTIONS = {"cdiv": "ceildiv", "div": "truncdiv", "rem": "truncmod", "rint": "nearbyint"}
#: Functions that TileLang lacks, rounds in another way, or rewrites.
_EXTERNAL = {"round": "roundf", "pow": "powf", "rem": "fmodf"}


def type_name(dtype: DType) -> str:
    return f"T.{long_name(dtype)}"


@dataclass(frozen=True)
class Code:
    text: str
    #: The type that TileLang holds it in, which is never `index`.
    dtype: DType
    precedence: int = _ATOM
    #: The value of a plain Python number.
    number: Number | None = None

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def constant(value: Number, dtype: DType) -> Code:
    if dtype is BOOL:
        return Code(f"T.bool({value})", BOOL)
    if dtype in (F16, BF16):
        return converted(constant(value, F32), dtype)
    if isinstance(value, float) and not math.isfinite(value):
        sign = "-" if value < 0 else ""
        text = "T.reinterpret(0x7FC00000, T.float32)" if math.isnan(value) else f"{sign}T.infinity(T.float32)"
        return Code(text, F32, _PREFIX if sign else _ATOM)
    text = number_text(value)
    if dtype is F32 or (dtype is I32 and value > I32.limits[0]):
        return Code(text, dtype, _PREFIX if text[0] == "-" else _ATOM, value)
    if value > I64.limits[1]:
        return Code(f"T.reinterpret(T.int64({I64.wrap(int(value))}), T.uint64)", dtype)
    return Code(f"{type_name(dtype)}({text})", dtype)


def _wrapped(code: Code, dtype: DType) -> Code:
    """An integer cast that may change the value. TileLang takes the range of any cast to lie within its operand's."""
    if dtype.bits < code.dtype.bits:
        low_bits = Code(f"{code.within(_PREFIX)} & {constant(2**dtype.bits - 1, code.dtype).text}", code.dtype, _BITS)
        code = converted(low_bits, DType(f"u{dtype.bits}"), fits=True)
    elif dtype.bits > code.dtype.bits:
        code = converted(code, DType(f"i{dtype.bits}"))
    return code if code.dtype is dtype else Code(f"T.reinterpret({code.text}, {type_name(dtype)})", dtype)


def converted(code: Code, dtype: DType, fits: bool = False) -> Code:
    """`fits` promises that an integer keeps its value."""
    if code.dtype is dtype:
        return code
    if code.number is not None and dtype is I64:
        return constant(code.number, I64)
    if code.dtype is BOOL:
        return converted(Code(f"T.if_then_else({code.text}, 1, 0)", I32), dtype)
    if dtype is BOOL:
        return Code(f"{code.within(SUM)} != 0", BOOL, COMPARISON)
    if {code.dtype, dtype} & {F16, BF16} and F32 not in (code.dtype, dtype):
        code = converted(code, F32)
    if code.dtype is F32 and dtype.is_int and dtype.bits < 32:
        code = converted(code, I32)
    if code.dtype.is_int and dtype.is_int and not fits and any(dtype.wrap(end) != end for end in code.dtype.limits):
        return _wrapped(code, dtype)
    return Code(f"T.cast({code.text}, {type_name(dtype)})", dtype)


def _unfolded(code: Code) -> Code:
    """A zero that TileLang does not see: it would take any product with one to be zero."""
    if code.number != 0:
        return code
    return Code(f"T.reinterpret(T.uint32({'0x80000000' if code.text[0] == '-' else 0}), T.float32)", F32)


def _cancels(left: Expr, right: Expr) -> bool:
    """Whether TileLang would simplify this difference as if floats did not round, and were all finite."""
    return left == right or left in right.operands or right in left.operands


class Speller:
    def __init__(self, facts: Facts, has_fast_exp2: bool) -> None:
        """The fast `exp2` is Triton's: one instruction, which flushes subnormal results."""
        self._facts, self._has_fast_exp2, self.uses_fast_exp2 = facts, has_fast_exp2, False
        #: Symbols, variables and values with a name, by what they are in the code.
        self.known: dict[Expr, Code] = {}

    def held(self, expr: Expr) -> DType:
        return self._facts.machine_type(expr) if expr.dtype is INDEX else expr.dtype

    def __call__(self, expr: Expr) -> Code:
        if expr in self.known:
            return self.known[expr]
        match expr:
            case Const(value):
                return constant(value, self.held(expr))
            case ops.Undef():
                return self(build.const(0, expr.dtype))
            case Cell(array, coords):
                return Code(
                    f"{array}[{', '.join(self(item).text for item in coords)}]" if coords else array, expr.dtype
                )
            case Cast(value):
                code = self(value)
                if expr.dtype is INDEX and code.dtype in (I32, I64):
                    return code
                dtype = I64 if expr.dtype is INDEX and code.dtype.is_float else self.held(expr)
                fits = (
                    value.dtype.is_int and dtype.is_int and self._facts.within(build.cast(value, INDEX), *dtype.limits)
                )
                return converted(code, dtype, fits)
            case ops.Bitcast(value):
                return Code(f"T.reinterpret({self(value).text}, {type_name(expr.dtype)})", expr.dtype)
            case Unary():
                return self._unary(expr)
            case Binary("and" | "or" as op, left, right) if expr.dtype is BOOL:
                precedence = _AND if op == "and" else _OR
                return Code(f"{self(left).within(precedence)} {op} {self(right).within(precedence)}", BOOL, precedence)
            case Binary():
                return self._binary(expr)
            case Compare("eq" | "ne" as op, left, right) if left == right and left.dtype.is_float:
                is_nan = f"T.isnan({self(left).text})"
                return Code(is_nan, BOOL) if op == "ne" else Code(f"not {is_nan}", BOOL, _NOT)
            case Compare(op, left, right):
                a, b = self._pair(expr, left, right)
                return Code(f"{a.within(SUM)} {COMPARISONS[op]} {b.within(SUM)}", BOOL, COMPARISON)
            case ops.Select(condition, if_true, if_false):
                a, b = self._pair(expr, if_true, if_false)
                return Code(f"T.if_then_else({self(condition).text}, {a.text}, {b.text})", a.dtype)
        raise AssertionError(f"{type(expr).__name__} was not legalised")

    def _pair(self, expr: Expr, left: Expr, right: Expr) -> tuple[Code, Code]:
        """Two operands in one type, wide enough for the result."""
        a, b = self(left), self(right)
        if left.dtype is not INDEX or I64 not in (a.dtype, b.dtype, self.held(expr)):
            return a, b
        if b.number is not None and not isinstance(expr, ops.Select):
            return converted(a, I64), b
        return converted(a, I64), converted(b, I64)

    def _negated(self, test: Expr) -> Code:
        """TileLang turns `not a < b` into `a >= b`, which differs for NaN."""
        match test:
            case Binary("and" | "or" as op, left, right):
                dual = "or" if op == "and" else "and"
                return self(build.binary(dual, build.not_(left), build.not_(right)))
            case Compare(op, left, right) if op in ("eq", "ne"):
                return self(build.compare(build.NEGATED[op], left, right))
            case Compare(op, left, right):
                unordered = build.or_(build.ne(left, left), build.ne(right, right))
                return self(build.or_(build.compare(build.NEGATED[op], left, right), unordered))
        return Code(f"not {self(test).within(_NOT)}", BOOL, _NOT)

    def _unary(self, expr: Unary) -> Code:
        if expr.dtype is BOOL:
            return self._negated(expr.value)
        op, code = expr.op, self(expr.value)
        if expr.dtype is INDEX and (self.held(expr) is I64 or op in ("popcount", "clz")):
            code = converted(code, I64)
        dtype = code.dtype
        if op == "neg" and not dtype.is_signed and dtype.is_int:
            return Code(f"{constant(0, dtype).text} - {code.within(_PRODUCT)}", dtype, SUM)
        if op in ("neg", "not"):
            return Code(f"{'-' if op == 'neg' else '~'}{code.within(_ATOM)}", dtype, _PREFIX)
        if op in ("popcount", "clz"):
            function = ("__popc" if op == "popcount" else "__clz") + ("ll" if dtype.bits == 64 else "")
            return converted(Code(f'T.call_pure_extern("int32", "{function}", {code.text})', I32), dtype)
        if op == "exp2" and self._has_fast_exp2:
            self.uses_fast_exp2 = True
            return Code(f'T.call_pure_extern("float32", "tx_exp2", {code.text})', F32)
        return self._call(op, code)

    def _call(self, op: str, *codes: Code) -> Code:
        dtype = codes[0].dtype
        if dtype.is_float and op in _EXTERNAL:
            return Code(f'T.call_pure_extern("float32", "{_EXTERNAL[op]}", {", ".join(c.text for c in codes)})', F32)
        return Code(f"T.{_FUNCTIONS.get(op, op)}({', '.join(code.text for code in codes)})", dtype)

    def _binary(self, expr: Binary) -> Code:
        op, (a, b) = expr.op, self._pair(expr, expr.left, expr.right)
        if a.dtype.is_float and op in ("mul", "div"):
            a, b = _unfolded(a), _unfolded(b)
        if op in _BITWISE:
            return Code(f"{a.within(_PREFIX)} {_BITWISE[op]} {b.within(_PREFIX)}", a.dtype, _BITS)
        if op == "div" and a.dtype.is_float and b.number is not None and abs(math.frexp(b.number)[0]) != 0.5:
            return Code(f"T.ieee_fdiv({a.text}, {b.text})", F32)  # `/` would multiply by a rounded reciprocal
        if op == "sub" and a.dtype.is_float and _cancels(expr.left, expr.right):
            return Code(f"T.ieee_sub({a.text}, {b.text})", F32)
        if op not in _INFIX and not (op == "div" and a.dtype.is_float):
            return self._call(op, a, b)
        symbol, precedence = _INFIX.get(op, ("/", _PRODUCT))
        return Code(f"{a.within(precedence)} {symbol} {b.within(precedence + 1)}", a.dtype, precedence)
