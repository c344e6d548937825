"""Triton's operators: promotion between tensors, weak Python scalars, and Python's own rules on constexprs."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace

from tilex.ir import build, ops
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BF16, BOOL, F16, F32, I32, I64, INDEX, U8, U32, U64, DType
from tilex.lift.triton.values import (
    Either,
    External,
    Float8,
    Pointer,
    Value,
    Weak,
    WrongTypeError,
    describe,
    map_tensors,
    tensors_of,
)

MAX_CONSTANT_SIZE = 4096
_PYTHON: dict[str, Callable[[Value, Value], Value]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "xor")},
    **{op: getattr(operator, op) for op in ops.COMPARE},
    **{"and": operator.and_, "or": operator.or_, "shl": operator.lshift, "shr": operator.rshift},
    **{"min": min, "max": max},
}
_ON_TENSORS = {"truediv": "div", "floordiv": "div", "mod": "rem"}
_INTEGER_ONLY = ("floordiv", "and", "or", "xor", "shl", "shr")
#: Triton's int1 wraps around like any other integer.
_ON_BOOLS = {"add": "xor", "sub": "xor", "mul": "and", "min": "and", "max": "or"}


def is_scalar(value: Value) -> bool:
    return isinstance(value, int | float | Weak)


def _scalar_type(value: Value) -> DType:
    if isinstance(value, Weak):
        return I32 if value.expr.dtype is INDEX else value.expr.dtype
    if isinstance(value, bool | float):
        return BOOL if isinstance(value, bool) else F32
    for dtype in (I32, U32, I64, U64):
        if dtype.wrap(value) == value:
            return dtype
    raise InputError("an integer does not fit in 64 bits")


def tensor(value: Value) -> Expr:
    """A value as the tensor that Triton makes of it."""
    if isinstance(value, Expr):
        return value
    if not is_scalar(value):
        error = UnsupportedError if isinstance(value, Pointer | Either | Float8 | External) else InputError
        raise error(f"{describe(value)} is used as a number")
    if isinstance(value, float) and value and math.isfinite(value) and not 2**-126 <= abs(value) <= 2**128 - 2**104:
        raise UnsupportedError(f"{value} is an f64 to Triton here", remedy="write it with tl.full and tl.float32")
    return convert(value, _scalar_type(value))


def convert(value: Value, dtype: DType) -> Expr:
    """A tensor or scalar as a tensor of `dtype`."""
    if isinstance(value, int | float) and (dtype.is_float or not isinstance(value, float)):
        _scalar_type(value)
        return build.const(value, dtype)
    return build.cast(value.expr if isinstance(value, Weak) else tensor(value), dtype)


def integer(value: Value, role: str) -> Expr:
    result = tensor(value)
    if result.dtype.is_float:
        raise WrongTypeError(f"{role} must be an integer, but is {result.dtype}", result, I32)
    return result


def index(value: Value, role: str) -> Expr:
    """An integer as an `index`."""
    checked = integer(value, role)
    return convert(value if is_scalar(value) else checked, INDEX)


def _rank(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype is not BOOL)


def promoted_integer(a: DType, b: DType) -> DType:
    return max(a, b, key=lambda dtype: (dtype is not BOOL, dtype.bits, not dtype.is_signed))


def _computation_type(left: Value, right: Value, divides: bool) -> DType:
    a, b = (_scalar_type(item) if is_scalar(item) else tensor(item).dtype for item in (left, right))
    if is_scalar(left) != is_scalar(right):
        scalar, strong = (a, b) if is_scalar(left) else (b, a)
        if _rank(scalar) <= _rank(strong):
            a = b = strong
    if a.is_float or b.is_float:
        return F32 if divides or F32 in (a, b) else F16 if F16 in (a, b) else BF16 if a is b else F32
    if divides and a.is_signed != b.is_signed:
        raise InputError(f"Triton does not divide {a} and {b}, whose signedness differs", remedy="cast one of them")
    return promoted_integer(a, b)


def promoted(left: Value, right: Value, divides: bool = False) -> tuple[Expr, Expr]:
    dtype = _computation_type(left, right, divides)
    for item in (left, right):
        if isinstance(item, int) and dtype.is_int and dtype.wrap(item) != item:
            other = tensor(right if item is left else left)
            raise WrongTypeError(f"{item} is out of range for {dtype}", other, I64, "cast the other operand")
    return convert(left, dtype), convert(right, dtype)


def binary(op: str, left: Value, right: Value) -> Value:
    """A Python operator, or the builtin `min` or `max`, on any two values."""
    if isinstance(left, Pointer | Either) or isinstance(right, Pointer | Either):
        return _moved(op, left, right)
    if isinstance(left, Expr | Float8) or isinstance(right, Expr | Float8):
        if op in ("eq", "ne") and (left is None or right is None):
            return op == "ne"
        return tensor_binary(op, left, right)
    if is_scalar(left) and is_scalar(right) and (isinstance(left, Weak) or isinstance(right, Weak)):
        return _weak_binary(op, left, right)
    return _constant_binary(op, left, right)


def tensor_binary(op: str, left: Value, right: Value) -> Expr:
    if op == "pow":
        raise InputError("Triton has no ** on tensors", remedy="use libdevice.pow")
    if op in ops.COMPARE:
        a, b = promoted(tensor(left), tensor(right))
        return build.compare(op, *(build.cast(item, U8) if item.dtype is BOOL else item for item in (a, b)))
    if op in ("min", "max"):
        left, right = widened_bf16(tensor(left)), widened_bf16(tensor(right))
    if op in _INTEGER_ONLY:
        for item in (left, right):
            integer(item, "an operand of //, &, |, ^, << or >>")
    a, b = promoted(left, right, op in _ON_TENSORS)
    if op == "sub" and (divisor := _rounded_down_by(a, b)) is not None and build.constant_of(divisor) is None:
        return build.rem(a, divisor)
    if op == "truediv":
        return build.div(build.cast(a, F32), build.cast(b, F32))
    if op == "shr" and a.dtype.is_int and tensor(left).dtype.is_signed != a.dtype.is_signed:
        # The left operand's own type chooses between the arithmetic and the logical shift.
        other = DType(f"{'u' if a.dtype.is_signed else 'i'}{a.dtype.bits}")
        return build.cast(build.binary(op, build.cast(a, other), build.cast(b, other)), a.dtype)
    return build.binary(_ON_BOOLS.get(op, op) if a.dtype is BOOL else _ON_TENSORS.get(op, op), a, b)


def _rounded_down_by(whole: Expr, part: Expr) -> Expr | None:
    """`d`, if `part` is `whole // d * d`. Their difference is a remainder, whose range is plain to see."""
    if isinstance(part, ops.Binary) and part.op == "mul" and part.dtype.is_int:
        for quotient, divisor in (part.operands, part.operands[::-1]):
            if isinstance(quotient, ops.Binary) and quotient.op == "div" and quotient.operands == (whole, divisor):
                return divisor
    return None


def widened_bf16(value: Expr) -> Expr:
    return build.cast(value, F32) if value.dtype is BF16 else value


def _moved(op: str, left: Value, right: Value) -> Value:
    if op in ("eq", "ne") and (left is None or right is None):
        return op == "ne"
    pointer, amount = (right, left) if op == "add" and isinstance(right, Pointer | Either) else (left, right)
    if op not in ("add", "sub") or isinstance(amount, Pointer | Either):
        raise UnsupportedError("arithmetic on a pointer other than adding an offset")
    if isinstance(pointer, Either):
        return either(pointer.condition, _moved(op, pointer.first, amount), _moved(op, pointer.second, amount))
    if pointer.dtype.size < pointer.stored.size:
        remedy = f"declare {pointer.buffer} with the narrower type in the launch file"
        raise UnsupportedError(f"a pointer to {pointer.dtype} moves within elements of {pointer.stored}", remedy=remedy)
    step = index(unary("neg", amount) if op == "sub" else amount, "a pointer's offset")
    return replace(
        pointer, offset=build.add(pointer.offset, build.mul(step, pointer.dtype.size // pointer.stored.size))
    )


def either(condition: Expr, first: Pointer | Either, second: Pointer | Either) -> Pointer | Either:
    """Pointers that are `first` where `condition` holds."""
    if first.dtype is not second.dtype:
        raise InputError(f"a pointer is to {first.dtype} in one case and to {second.dtype} in another")
    if isinstance(first, Pointer) and isinstance(second, Pointer) and first.buffer == second.buffer:
        return replace(first, offset=build.select(condition, first.offset, second.offset))
    choice = Either(condition, first, second)
    shape = build.common_shape(*(tile.shape for tile in tensors_of(choice)))
    spread: Either = map_tensors(choice, lambda tile: build.broadcast(tile, shape))
    return spread


def weak(expr: Expr) -> Value:
    return expr.value if isinstance(expr, ops.Const) else Weak(expr)


def weak_choice(condition: Expr, if_true: Value, if_false: Value) -> Value:
    types = {_scalar_type(if_true), _scalar_type(if_false)}
    dtype = F32 if F32 in types else BOOL if types == {BOOL} else INDEX
    return weak(build.select(condition, convert(if_true, dtype), convert(if_false, dtype)))


def _weak_binary(op: str, left: Value, right: Value) -> Value:
    types = {_scalar_type(left), _scalar_type(right)}
    if op in _INTEGER_ONLY or op == "mod":
        for item in (left, right):
            integer(item, "a symbolic constexpr under //, %, &, |, ^, << or >>")
    logical = types == {BOOL} and op in ("and", "or", "xor")
    dtype = F32 if op in ("truediv", "pow") or F32 in types else BOOL if logical else INDEX
    a, b = convert(left, dtype), convert(right, dtype)
    if op in ops.COMPARE:
        return weak(build.compare(op, a, b))
    if op in ("floordiv", "mod") and not (isinstance(right, int) and right > 0):
        flip = build.select(build.lt(b, 0), -1, 1)
        result = build.binary(op, build.mul(a, flip), build.mul(b, flip))
        return weak(build.mul(result, flip) if op == "mod" else result)
    if op == "pow" and F32 not in types:
        if not isinstance(right, int) or right not in range(9):
            raise UnsupportedError("an integer power of a symbolic constexpr", remedy="give it under constants")
        return weak(build.product([convert(left, INDEX)] * right))
    return weak(build.binary("div" if op == "truediv" else op, a, b))


def _constant_binary(op: str, left: Value, right: Value) -> Value:
    for item in (left, right):
        if isinstance(item, External) and not item.name.startswith("tl."):
            raise UnsupportedError(f"the value of {item.name}, which only running Python would give")
    counts = [abs(item) for item in (left, right) if isinstance(item, int)]
    repeats = op == "mul" and isinstance(left, str | tuple) != isinstance(right, str | tuple)
    too_large = InputError(f"a constant is larger than the limit of {MAX_CONSTANT_SIZE} bits or items")
    if (repeats and max(counts, default=0) > MAX_CONSTANT_SIZE) or (
        op in ("pow", "shl") and len(counts) == 2 and right > MAX_CONSTANT_SIZE
    ):
        raise too_large
    try:
        if isinstance(left, str) and op == "mod":
            raise TypeError("formatting is not evaluated")
        result = _PYTHON[op](left, right)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise InputError(f"cannot {op} {describe(left)} and {describe(right)}: {error}") from error
    size = result.bit_length() if isinstance(result, int) else len(result) if isinstance(result, str | tuple) else 0
    if size > MAX_CONSTANT_SIZE:
        raise too_large
    return result


def unary(op: str, value: Value) -> Value:
    """`neg`, `invert` or `abs`."""
    if isinstance(value, int | float) and not (op == "invert" and isinstance(value, float)):
        return -value if op == "neg" else abs(value) if op == "abs" else ~int(value)
    if isinstance(value, Weak):
        inner = value.expr if value.expr.dtype.is_float else build.cast(value.expr, INDEX)
        return weak(unary(op, inner))
    if op == "invert":
        return build.not_(integer(value, "the operand of ~"))
    operand = tensor(value)
    unchanged = operand.dtype is BOOL or (op == "abs" and operand.dtype.is_int and not operand.dtype.is_signed)
    return operand if unchanged else build.unary(op, operand)


def where(condition: Value, if_true: Value, if_false: Value) -> Expr:
    return build.select(convert(condition, BOOL), *promoted(if_true, if_false))
