"""Element-wise functions of `tl`, `tl.math` and libdevice."""

import math
from collections.abc import Callable
from functools import partial

from tilex.ir import build, ops
from tilex.ir.build import add, div, mul, select, sub
from tilex.ir.errors import UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import F32, I32, I64, U32, U64, DType
from tilex.lift.triton import arithmetic
from tilex.lift.triton.arithmetic import integer, promoted, tensor, tensor_binary, widened_bf16
from tilex.lift.triton.trace import LIBRARY, Trace, library
from tilex.lift.triton.values import External, Value, WrongTypeError

_exp, _log, _abs, _neg, _sqrt = (partial(build.unary, op) for op in ("exp", "log", "abs", "neg", "sqrt"))


def _real(value: Value) -> Expr:
    result = tensor(value)
    if not result.dtype.is_float:
        raise WrongTypeError(f"this function takes floats, not {result.dtype}", result, F32)
    return result


def _is_nan(x: Expr) -> Expr:
    return build.ne(x, x)


def _is_negative(x: Expr) -> Expr:
    return build.lt(build.bitcast(x, I32), 0)


def _copysign(x: Expr, y: Expr) -> Expr:
    return select(_is_negative(y), _neg(_abs(x)), _abs(x))


def _log1p(x: Expr) -> Expr:
    """Kahan's form, which cancels the rounding of 1 + x."""
    u = add(x, 1.0)
    return select(build.or_(build.eq(u, 1.0), build.eq(u, math.inf)), x, mul(_log(u), div(x, sub(u, 1.0))))


def _expm1(x: Expr) -> Expr:
    half = build.unary("tanh", mul(x, 0.5))
    return select(build.lt(_abs(x), 0.5), div(mul(half, 2.0), sub(1.0, half)), sub(_exp(x), 1.0))


def _cosh(x: Expr) -> Expr:
    root = _exp(mul(_abs(x), 0.5))
    return add(mul(mul(root, 0.5), root), div(div(0.5, root), root))


def _cosine_of(x: Expr) -> Expr:
    return _sqrt(mul(sub(1.0, x), add(1.0, x)))


#: Functions of f32 tiles, by their name in libdevice. Those that the IR lacks are spelled with those that it has.
_UNARY: dict[str, Callable[[Expr], Expr]] = {
    **{op: partial(build.unary, op) for op in ops.FLOAT_UNARY},
    "sqrt_rn": _sqrt,
    "rsqrt_rn": partial(build.unary, "rsqrt"),
    "nearbyint": partial(build.unary, "rint"),
    "llrint": lambda x: build.cast(build.unary("rint", x), I64),
    "llround": lambda x: build.cast(build.unary("round", x), I64),
    "float2int_rn": lambda x: build.cast(build.unary("rint", x), I32),
    "rcp_rn": lambda x: div(1.0, x),
    "saturatef": lambda x: build.minimum(build.maximum(x, 0.0), 1.0),
    "log10": lambda x: mul(_log(x), 1 / math.log(10)),
    "exp10": lambda x: build.binary("pow", 10.0, x),
    "log1p": _log1p,
    "expm1": _expm1,
    "tan": lambda x: div(build.unary("sin", x), build.unary("cos", x)),
    "atan": lambda x: build.binary("atan2", x, 1.0),
    "asin": lambda x: build.binary("atan2", x, _cosine_of(x)),
    "acos": lambda x: build.binary("atan2", _cosine_of(x), x),
    "cosh": _cosh,
    "sinh": lambda x: mul(build.unary("tanh", x), _cosh(x)),
    "atanh": lambda x: mul(sub(_log1p(x), _log1p(_neg(x))), 0.5),
    "isnan": _is_nan,
    "isinf": lambda x: build.eq(_abs(x), math.inf),
    "finitef": lambda x: build.lt(_abs(x), math.inf),
    "signbit": lambda x: build.cast(_is_negative(x), I32),
    "float_as_int": lambda x: build.bitcast(x, I32),
    "float_as_uint": lambda x: build.bitcast(x, U32),
}
_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    **{op: partial(build.binary, op) for op in ops.FLOAT_BINARY},
    **{f"{op}_rn": partial(build.binary, op) for op in ("add", "sub", "mul", "div")},
    "fast_dividef": div,
    "fmod": build.rem,
    "copysign": _copysign,
}


def _apply_unary(function: Callable[[Expr], Expr], trace: Trace, x: Value) -> Expr:
    operand = _real(x)
    result = function(build.cast(operand, F32))
    return build.cast(result, operand.dtype) if result.dtype is F32 else result


def _apply_binary(function: Callable[[Expr, Expr], Expr], trace: Trace, x: Value, y: Value) -> Expr:
    return function(build.cast(tensor(x), F32), build.cast(tensor(y), F32))


_CALLS: dict[str, Callable[..., Expr]] = {name: partial(_apply_unary, function) for name, function in _UNARY.items()}
_CALLS |= {name: partial(_apply_binary, function) for name, function in _BINARY.items()}
for _name, _call in _CALLS.items():
    LIBRARY.update(dict.fromkeys((f"tl.{_name}", f"libdevice.{_name}", f"libdevice.fast_{_name}f"), _call))


@library("tl.abs", "libdevice.abs", "abs")
def _absolute(trace: Trace, x: Value) -> Value:
    return arithmetic.unary("abs", x)


@library("tl.sigmoid")
def _sigmoid(trace: Trace, x: Value) -> Expr:
    return div(1.0, add(1.0, _exp(_neg(build.cast(_real(x), F32)))))


@library("tl.fdiv")
def _fdiv(trace: Trace, x: Value, y: Value, ieee_rounding: Value = False) -> Expr:
    return div(*promoted(_real(x), _real(y)))


@library("tl.fma", "libdevice.fma", "libdevice.fma_rn")
def _fma(trace: Trace, x: Value, y: Value, z: Value) -> Expr:
    a, b = promoted(tensor(x), tensor(y))
    dtype = promoted(a, tensor(z))[0].dtype
    wide = F32 if dtype.is_float else dtype
    return build.cast(add(mul(build.cast(a, wide), build.cast(b, wide)), build.cast(tensor(z), wide)), dtype)


def _bound(op: str, trace: Trace, x: Value, y: Value, propagate_nan: Value = None) -> Expr:
    result = tensor_binary(op, x, y)
    if propagate_nan == External("tl.PropagateNan.ALL") and result.dtype.is_float:
        return select(build.or_(_is_nan(tensor(x)), _is_nan(tensor(y))), math.nan, result)
    return result


@library("tl.clamp")
def _clamp(trace: Trace, x: Value, min: Value, max: Value, propagate_nan: Value = None) -> Expr:
    return _bound("min", trace, _bound("max", trace, widened_bf16(tensor(x)), min, propagate_nan), max, propagate_nan)


def _operator(op: str, trace: Trace, x: Value, y: Value, sanitize_overflow: Value = True) -> Value:
    return arithmetic.binary(op, x, y)


for _op in ("min", "max"):
    LIBRARY[f"tl.{_op}imum"] = LIBRARY[f"libdevice.{_op}"] = partial(_bound, _op)
for _op in ("add", "sub", "mul"):
    LIBRARY[f"tl.{_op}"] = partial(_operator, _op)
for _op in ("and", "or"):
    LIBRARY[f"tl.logical_{_op}"] = partial(_operator, _op)


@library("tl.cdiv", "triton.cdiv")
def _cdiv(trace: Trace, x: Value, div: Value) -> Value:
    return arithmetic.binary("floordiv", arithmetic.binary("add", x, arithmetic.binary("sub", div, 1)), div)


@library("tl.umulhi")
def _umulhi(trace: Trace, x: Value, y: Value) -> Expr:
    a, b = promoted(integer(x, "an operand of umulhi"), integer(y, "an operand of umulhi"))
    if a.dtype.bits != 32:
        raise UnsupportedError("tl.umulhi on integers that are not of 32 bits")
    return build.cast(high_product(a, b), a.dtype)


def high_product(a: Expr, b: Expr) -> Expr:
    """The upper half of the unsigned product of two 32-bit integers."""
    wide_a, wide_b = (build.cast(build.cast(item, U32), U64) for item in (a, b))
    return build.cast(build.binary("shr", mul(wide_a, wide_b), 32), U32)


def _count_bits(op: str, trace: Trace, x: Value) -> Expr:
    return build.cast(build.unary(op, integer(x, "the operand of a bit count")), I32)


def _reinterpret(dtype: DType, trace: Trace, x: Value) -> Expr:
    return build.bitcast(tensor(x), dtype)


LIBRARY["libdevice.popc"], LIBRARY["libdevice.clz"] = partial(_count_bits, "popcount"), partial(_count_bits, "clz")
LIBRARY["libdevice.int_as_float"] = LIBRARY["libdevice.uint_as_float"] = partial(_reinterpret, F32)
