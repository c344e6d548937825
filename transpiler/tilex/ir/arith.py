"""What the element-wise ops compute, on NumPy arrays and on Python integers."""

import math
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilex.ir.ops import Number
from tilex.ir.types import BOOL, DType, next_pow2

Array = NDArray[Any]

NUMPY_DTYPES: dict[DType, np.dtype[Any]] = {
    DType.BOOL: np.dtype(np.bool_),
    DType.INDEX: np.dtype(np.int64),
    DType.BF16: np.dtype(ml_dtypes.bfloat16),
    DType.F16: np.dtype(np.float16),
    DType.F32: np.dtype(np.float32),
} | {dtype: np.dtype(f"{dtype.value[0]}{dtype.size}") for dtype in DType if dtype.is_int and dtype is not DType.INDEX}

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")
}

_FLOAT_UNARY: dict[str, Callable[[Array], Array]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "neg": np.negative,
}
_FLOAT_BINARY = {"div": np.divide, "rem": np.fmod, "min": np.fmin, "max": np.fmax, "pow": np.power, "atan2": np.arctan2}
UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "rem": np.fmod,
}
DIVISIONS = frozenset({"div", "rem", "floordiv", "mod", "cdiv"})


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


INT_OPS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncated,
    "rem": lambda a, b: a - b * _truncated(a, b),
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "cdiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
}


def convert(value: Array, dtype: DType) -> Array:
    """The meaning of `Cast`."""
    with np.errstate(all="ignore"):
        if value.dtype == NUMPY_DTYPES[DType.BF16]:
            value = value.astype(np.float32)
        if dtype is BOOL:
            return np.asarray(value != 0)
        if dtype.is_int and value.dtype.kind == "f" and dtype is not DType.U64:
            value = value.astype(np.int64)
        return np.asarray(value.astype(NUMPY_DTYPES[dtype]))


def to_number(value: Array, dtype: DType) -> Number:
    return float(value) if dtype.is_float else bool(value) if dtype is BOOL else int(value)


def unary(op: str, value: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        if dtype.is_float:
            return convert(np.asarray((_FLOAT_UNARY.get(op) or getattr(np, op))(value.astype(np.float64))), dtype)
        if op in ("neg", "abs", "not"):
            return np.asarray({"neg": np.negative, "abs": np.abs, "not": np.invert}[op](value))
    ones = (1 << dtype.bits) - 1
    counters: dict[str, Callable[[int], int]] = {
        "popcount": lambda x: (x & ones).bit_count(),
        "clz": lambda x: dtype.bits - (x & ones).bit_length(),
        "next_pow2": next_pow2,
    }
    return np.array([counters[op](x) for x in value.ravel().tolist()], value.dtype).reshape(value.shape)


def binary(op: str, left: Array, right: Array, dtype: DType) -> Array:
    """The result of a `Binary`; arbitrary where `undefined_where` holds."""
    with np.errstate(all="ignore"):
        if dtype.is_float:
            function = _FLOAT_BINARY.get(op) or UFUNCS[op]
            return convert(np.asarray(function(left.astype(np.float64), right.astype(np.float64))), dtype)
        if op == "div":
            return np.asarray((left - np.fmod(left, right)) // right)
        if op == "cdiv":
            return np.asarray(left // right + (left % right != 0), left.dtype)
        return np.asarray(UFUNCS[op](left, right))


def undefined_where(op: str, right: Any, dtype: DType) -> Any:
    """Where a `Binary`'s right operand, an integer or an array, leaves the result undefined."""
    if dtype.is_int and op in DIVISIONS:
        return right == 0
    return (right < 0) | (right >= dtype.bits) if op in ("shl", "shr") else False


def identity(op: str, dtype: DType) -> Number:
    """The value that an associative op leaves others unchanged by."""
    if op in ("min", "max"):
        low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
        return high if op == "min" else low
    return 1 if op == "mul" else -1 if op == "and" else 0
