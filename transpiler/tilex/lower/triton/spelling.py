"""Legal, scheduled expressions as Triton code."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilex.ir import build, ops, walk
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, Cast, Compare, Const, Dot, Expr, Number, Reduce, Scan, Unary
from tilex.ir.schedule import Named
from tilex.ir.types import BF16, BOOL, F32, I32, I64, INDEX, U32, U64, DType, Shape
from tilex.lower.tiles.orientation import summed_product
from tilex.lower.tiles.python import COMPARISONS, long_name, number_text
from tilex.lower.triton.legalise import Gather

# Python's precedence, loosest first.
_COMPARISON, _OR, _XOR, _AND, _SHIFT, SUM, _PRODUCT, _PREFIX, _ATOM = range(9)
_INFIX = {
    **{"add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", _PRODUCT), "or": ("|", _OR), "xor": ("^", _XOR)},
    **{"div": ("//", _PRODUCT), "floordiv": ("//", _PRODUCT), "rem": ("%", _PRODUCT), "mod": ("%", _PRODUCT)},
    **{"and": ("&", _AND), "shl": ("<<", _SHIFT), "shr": (">>", _SHIFT)},
}
#: Functions that Triton's interpreter lacks. templates/triton/helpers has each under this name.
_HELPERS = {
    **{op: f"_{op}" for op in ("tanh", "trunc", "round", "rint", "pow", "atan2", "popcount", "clz")},
    "rem": "_fmod",
}
#: Up to this many elements, a correctly rounded quotient or root costs no more than one instruction sequence a thread.
_SMALL_TILE = 128
_STEPS = {"floor", "ceil", "trunc", "round", "rint"}


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype is BOOL else f"tl.{long_name(dtype)}"


@dataclass(frozen=True)
class Code:
    text: str
    #: The type that Triton holds it in, which is never `index`.
    dtype: DType
    precedence: int = _ATOM
    #: Whether it may be a Python number: a literal, an argument that is 1, or in the interpreter a float or counter.
    weak: bool = False
    literal: bool = False

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


class Speller:
    def __init__(self, facts: Facts, roots: Iterable[Expr]) -> None:
        self._facts = facts
        self._plain = walk.Rewriter(lambda node: node.value if isinstance(node, Named) else node)
        #: Symbols, variables and named values, by what they are in the code.
        self.known: dict[Expr, Code] = {}
        self.helpers: set[str] = set()
        steps = [node for node in walk.postorder(roots) if _is_step(node)]
        #: Values whose last bit can change a result by much more than that.
        self._sensitive = set(walk.postorder(steps))

    def held(self, expr: Expr) -> DType:
        return self._facts.machine_type(self._plain(expr)) if expr.dtype is INDEX else expr.dtype

    def helper(self, name: str, dtype: DType, *args: str) -> Code:
        self.helpers.add(name)
        return Code(f"{name}({', '.join(args)})", dtype)

    def strong(self, code: Code) -> Code:
        """A tensor of exactly the code's type."""
        if not code.weak:
            return code
        form = "tl.full((), {}, {})" if code.literal else "tl.cast({}, {})"
        return Code(form.format(code.text, type_name(code.dtype)), code.dtype)

    def assignable(self, code: Code) -> Code:
        """Assigning a Python number makes a tensor of one of three types."""
        tiny = code.literal and code.dtype is F32 and "e-" in code.text and abs(float(code.text)) < 2**-126
        return code if code.dtype in (BOOL, I32, F32) and not tiny else self.strong(code)

    def converted(self, code: Code, dtype: DType) -> Code:
        if code.dtype is dtype:
            return code
        if code.literal and code.dtype.is_int and dtype is I64:
            return Code(code.text, dtype, code.precedence, weak=True, literal=True)
        if BF16 in (code.dtype, dtype) and F32 not in (code.dtype, dtype):
            code = self.converted(code, F32)
        if dtype is BF16:
            return self.helper("_to_bf16", BF16, self.strong(code).text)
        if code.weak:
            source = code if code.dtype in (BOOL, I32, I64, F32) else self.strong(code)
            return Code(f"tl.cast({source.text}, {type_name(dtype)})", dtype)
        return Code(f"{code.within(_ATOM)}.to({type_name(dtype)})", dtype)

    def constant(self, value: Number, dtype: DType) -> Code:
        if dtype is BF16:
            return self.converted(self.constant(value, F32), BF16)
        if dtype.is_float and value == 0 and math.copysign(1, value) < 0:  # Triton drops the sign of a literal zero
            bits = f"tl.full((), {-(1 << dtype.bits - 1)}, tl.int{dtype.bits})"
            return Code(f"{bits}.to({type_name(dtype)}, bitcast=True)", dtype)
        text = number_text(value)
        code = Code(text, dtype, _PREFIX if text[0] == "-" else _ATOM, weak=True, literal=True)
        return self.strong(code) if dtype is F32 and 0 < abs(value) < 2**-126 else code

    def __call__(self, expr: Expr) -> Code:
        if expr in self.known:
            return self.known[expr]
        match expr:
            case Const(value):
                return self.constant(value, self.held(expr))
            case ops.Undef():
                return self(build.const(0, expr.dtype))
            case ops.BlockIndex(axis):
                return Code(f"tl.program_id({axis})", I32)
            case ops.GridSize(axis):
                return Code(f"tl.num_programs({axis})", I32)
            case ops.Iota(axis):
                return self._reshaped(Code(f"tl.arange(0, {expr.shape[axis]})", I32), (expr.shape[axis],), expr.shape)
            case Cast(value):
                return self._cast(self(value), expr)
            case ops.Bitcast(value):
                source = self.strong(self(value)).within(_ATOM)
                return Code(f"{source}.to({type_name(expr.dtype)}, bitcast=True)", expr.dtype)
            case Unary():
                return self._unary(expr)
            case Binary():
                return self._binary(expr)
            case Compare(op, left, right):
                a, b = self(left), self(right)
                text = f"{a.within(_OR)} {COMPARISONS[op]} {b.within(_OR)}"
                return Code(text, BOOL, _COMPARISON, a.weak and b.weak)
            case ops.Select(condition, if_true, if_false):
                a, b = self._pair(expr, if_true, if_false)
                a = self.assignable(a) if a.weak and b.weak else a
                return Code(f"tl.where({self(condition).text}, {a.text}, {b.text})", a.dtype)
            case Reduce() | Scan():
                return self._combined(expr)
            case Dot():
                return self._dot(expr)
        return self._rearranged(expr)

    def _cast(self, code: Code, expr: Expr) -> Code:
        if expr.dtype is not INDEX:
            return self.converted(code, expr.dtype)
        return (
            code if code.dtype in (I32, I64) else self.converted(code, I64 if code.dtype.is_float else self.held(expr))
        )

    def _rearranged(self, expr: Expr) -> Code:
        code = self(expr.operands[0])
        match expr:
            case ops.Broadcast(value) if not value.shape:
                if code.literal and float(build.constant_of(value) or 0) == 0:
                    return Code(f"tl.zeros({expr.shape}, {type_name(code.dtype)})", code.dtype)
                return Code(f"tl.full({expr.shape}, {code.text}, {type_name(code.dtype)})", code.dtype)
            case ops.Broadcast():
                return Code(f"tl.broadcast_to({code.text}, {expr.shape})", code.dtype)
            case ops.Reshape(value):
                return self._reshaped(code, value.shape, expr.shape)
            case ops.Transpose(_, order):
                return Code(
                    f"tl.trans({code.text})" if order == (1, 0) else f"tl.permute({code.text}, {order})", code.dtype
                )
            case Gather(_, index, axis):
                return Code(f"tl.gather({code.text}, {self(index).text}, {axis})", code.dtype)
        raise AssertionError(f"{type(expr).__name__} was not legalised")

    def _reshaped(self, code: Code, before: Shape, after: Shape) -> Code:
        if before == after:
            return code
        rest, keys = list(before), []
        for extent in after:
            keys.append(":" if rest[:1] == [extent] and rest.pop(0) else "None" if extent == 1 else "")
        if rest or "" in keys:
            return Code(f"tl.reshape({code.text}, {after})", code.dtype)
        return Code(f"{code.within(_ATOM)}[{', '.join(keys)}]", code.dtype)

    def _pair(self, expr: Expr, left: Expr, right: Expr) -> tuple[Code, Code]:
        """Two operands that Triton will combine in a type wide enough for the result."""
        a, b = self(left), self(right)
        if expr.dtype is not INDEX or I64 not in (a.dtype, b.dtype, self.held(expr)):
            return a, b
        if any(code.dtype is I64 and not code.weak for code in (a, b)):
            return Code(a.text, I64, a.precedence, a.weak, a.literal), b
        widen_right = a.literal or (bool(left.shape) and not right.shape and not b.literal)
        if widen_right:
            return Code(a.text, I64, a.precedence, a.weak, a.literal), self.strong(self.converted(b, I64))
        return self.strong(self.converted(a, I64)), b

    def _precise(self, expr: Expr) -> bool:
        return math.prod(expr.shape) <= _SMALL_TILE or expr in self._sensitive

    def _unary(self, expr: Unary) -> Code:
        op, code = expr.op, self(expr.value)
        if expr.dtype is INDEX and (self.held(expr) is I64 or op in ("popcount", "clz")):
            code = self.converted(code, I64)
        if op == "neg":
            code = code if code.dtype in (I32, F32) else self.strong(code)
            return Code(f"-{code.within(_ATOM)}", code.dtype, _PREFIX, code.weak)
        code = self.strong(code)
        if op == "not":
            return Code(f"~{code.within(_ATOM)}", code.dtype, _PREFIX)
        if op in _HELPERS:
            return self.helper(_HELPERS[op], code.dtype, code.text)
        return Code(f"tl.{'sqrt_rn' if op == 'sqrt' and self._precise(expr) else op}({code.text})", code.dtype)

    def _binary(self, expr: Binary) -> Code:
        op = expr.op
        if summed := summed_product(expr):
            return self._dot(summed[1], self(summed[0]).text)
        a, b = self._pair(expr, expr.left, expr.right)
        dtype = a.dtype
        if op in ("min", "max"):
            if dtype not in (I32, F32, I64, U32, U64) or (a.weak and b.weak):
                a, b = self.assignable(a), self.assignable(b)
            return Code(f"tl.{op}imum({a.text}, {b.text})", dtype)
        if dtype.is_float and op in _HELPERS:
            return self.helper(_HELPERS[op], dtype, self.strong(a).text, self.strong(b).text)
        if dtype.is_float and op == "div":
            by_power = isinstance(expr.right, Const) and abs(math.frexp(expr.right.value)[0]) == 0.5
            if (self._precise(expr) and not by_power) or (a.weak and b.weak):
                return Code(f"tl.div_rn({a.text}, {b.text})", dtype)
        # Python's own arithmetic differs on what wraps round, and on what is divided by truncation.
        exact = op not in ("div", "rem") and (expr.dtype is INDEX or dtype in (F32, BOOL))
        if a.weak and ((b.weak and not exact) or (op == "shr" and not dtype.is_signed)):
            a = self.strong(a)
        symbol, precedence = ("/", _PRODUCT) if dtype.is_float and op == "div" else _INFIX[op]
        # Bitwise operators have their operands bracketed for the reader, unless they are of the same operator.
        least = precedence if precedence >= SUM or a.precedence == precedence else _PREFIX
        text = f"{a.within(least)} {symbol} {b.within(precedence + 1 if precedence >= SUM else _PREFIX)}"
        return Code(text, dtype, precedence, a.weak and b.weak)

    def _combined(self, expr: Reduce | Scan) -> Code:
        op, code = expr.op, self(expr.value)
        if isinstance(expr, Reduce):
            name = {"add": "sum", "xor": "xor_sum", "mul": "", "and": "", "or": ""}.get(op, op)
        else:
            name = {"add": "cumsum", "mul": "cumprod"}.get(op, "")
        if name:
            return Code(f"tl.{name}({code.text}, axis={expr.axis})", I32 if op.startswith("arg") else code.dtype)
        self.helpers.add(f"_combine_{op}")
        general = "reduce" if isinstance(expr, Reduce) else "associative_scan"
        return Code(f"tl.{general}({code.text}, {expr.axis}, _combine_{op})", code.dtype)

    def _dot(self, expr: Dot, total: str = "") -> Code:
        codes = [self(operand) for operand in expr.operands]
        if expr.left.dtype is BF16:
            codes = [self.helper("_dot_operand", BF16, code.text) for code in codes]
        args = [code.text for code in codes] + ([total] if total else [])
        if expr.left.dtype is F32:
            args.append(f'input_precision="{"tf32" if expr.tf32 else "ieee"}"')
        elif not expr.dtype.is_float:
            args.append("out_dtype=tl.int32")
        return Code(f"tl.dot({', '.join(args)})", expr.dtype)


def _is_step(expr: Expr) -> bool:
    """Whether it turns a float into one of a few values."""
    if isinstance(expr, Unary):
        return expr.op in _STEPS
    return isinstance(expr, Cast | Compare) and expr.operands[0].dtype.is_float and not expr.dtype.is_float
