"""Attributes and subscripts of tensors, pointers, types and constants."""

import math
from collections.abc import Callable

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BF16, BOOL, F16, F32, DType
from tilex.lift.triton.tiles import rearranged, shape_of, transposed
from tilex.lift.triton.trace import LIBRARY, Trace
from tilex.lift.triton.values import (
    TL_DTYPES,
    BlockType,
    Config,
    Either,
    Float8,
    Method,
    Pointer,
    PointerType,
    Record,
    Value,
    Weak,
    Window,
    describe,
)

#: The questions that a type answers, such as `x.dtype.is_floating()`.
TYPE_TESTS: dict[str, Callable[[DType], bool]] = {
    **{f"is_{name}": {dtype}.__contains__ for name, dtype in TL_DTYPES.items()},
    **{
        f"is_{name}": {dtype}.__contains__
        for name, dtype in (("fp16", F16), ("bf16", BF16), ("fp32", F32), ("bool", BOOL))
    },
    **dict.fromkeys(("is_floating", "is_standard_floating"), lambda dtype: dtype.is_float),
    **dict.fromkeys(("is_fp64", "is_fp8", "is_fp8e4nv", "is_fp8e5", "is_ptr", "is_block"), lambda dtype: False),
    "is_int": lambda dtype: not dtype.is_float,
    "is_int_signed": lambda dtype: dtype.is_signed,
    "is_int_unsigned": lambda dtype: not dtype.is_float and not dtype.is_signed,
}


def _of_tensor(trace: Trace, value: Expr | Pointer | Either | Float8, name: str) -> Value:
    if isinstance(value, Float8):
        element: Value = value.kind
    else:
        element = value.dtype if isinstance(value, Expr) else PointerType(value.dtype)
    shape = shape_of(value)
    if name == "T":
        return transposed(trace, value)
    known = {
        "dtype": element,
        "type": BlockType(element, shape) if shape else element,
        "shape": shape,
        "numel": math.prod(shape),
    }
    return known.get(name, Method(value, name))


def attribute(trace: Trace, value: Value, name: str) -> Value:
    match value, name:
        case ((Expr() | Pointer() | Either() | Float8()), _):
            return _of_tensor(trace, value, name)
        case (Window(base, _, _, _, offsets), "dtype" | "type"):
            return base.dtype if offsets is None else PointerType(base.dtype)
        case (Window(), "block_shape" | "shape" | "strides"):
            return {"block_shape": value.block, "shape": value.sizes, "strides": value.strides}[name]
        case (PointerType(element) | BlockType(element), "element_ty") | (BlockType(element), "scalar"):
            return element
        case (BlockType(_, shape), "shape"):
            return shape
        case (DType() | PointerType(), "scalar") | (
            int() | float() | str() | tuple() | Weak() | DType() | None,
            "value",
        ):
            return value
        case (DType(), "primitive_bitwidth" | "int_bitwidth"):
            return 1 if value is BOOL else value.bits
        case (DType(), "itemsize"):
            return value.size
        case (Record(members), _) if name in members:
            return members[name]
        case (Config(values), "kwargs"):
            return values
        case (Window() | DType() | PointerType() | dict() | int() | float() | Weak(), _):
            return Method(value, name)
    raise UnsupportedError(f"the attribute {name} of {describe(value)}")


def pointer_in_disguise(trace: Trace, value: Value) -> bool:
    """Whether `value`, which is asked for its element type, is an argument that can still be taken as a pointer."""
    return isinstance(value, Expr) and trace.guesses.pointer_in(value) is not None


def call_method(trace: Trace, method: Method, args: list[Value]) -> tuple[str | None, Value]:
    """The library function that a method is, or None and the call's result."""
    receiver, name = method.receiver, method.name
    if isinstance(receiver, DType) and name in TYPE_TESTS:
        return None, TYPE_TESTS[name](receiver)
    if isinstance(receiver, DType) and name in ("get_int_min_value", "get_int_max_value") and not receiver.is_float:
        return None, receiver.limits["max" in name]
    if isinstance(receiver, PointerType) and name in TYPE_TESTS:
        return None, name == "is_ptr"
    if isinstance(receiver, dict) and name == "get" and len(args) in (1, 2) and isinstance(args[0], str):
        return None, receiver.get(*args)
    is_descriptor = isinstance(receiver, Window) and receiver.offsets is None
    takes_offsets = bool(args) and isinstance(args[0], tuple) and f"descriptor.{name}" in LIBRARY
    return f"{'descriptor' if is_descriptor or takes_offsets else 'tl'}.{name}", None


def subscript(trace: Trace, value: Value, keys: list[Value]) -> Value:
    if isinstance(value, Expr | Pointer | Either | Float8):
        shape = list(shape_of(value))
        for position, key in enumerate(keys):
            if key is None:
                shape.insert(position, 1)
            elif isinstance(key, int | Weak) and not shape:
                raise UnsupportedError("a tuple that is passed to the kernel", remedy="pass each item as an argument")
            elif key != slice(None):
                raise InputError("a Triton tensor takes only : and None as subscripts")
        return rearranged(value, lambda tile: build.reshape(tile, tuple(shape)))
    if not isinstance(value, tuple | dict) or len(keys) != 1:
        raise UnsupportedError(f"a subscript of {describe(value)}")
    key = keys[0] if isinstance(keys[0], slice) else trace.constant(keys[0], "a subscript", 0)
    try:
        return value[key]
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"there is no item {describe(key)} here") from error
