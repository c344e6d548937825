"""What a Python name can stand for while a kernel is lifted.

A tensor is an `Expr`, and a constexpr is the Python value itself, with a tuple for a list and a `DType` for a type.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import libcst as cst

from tilex.ir.errors import InputError, TilexError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, STORED_DTYPES, DType, Shape
from tilex.lift.triton.files import PythonFile

Value = Any

_PREFIXES = {"i": "int", "u": "uint", "f": "float", "b": "bfloat"}
TL_DTYPES = {
    "int1" if dtype is BOOL else f"{_PREFIXES[name[0]]}{dtype.bits}": dtype for name, dtype in STORED_DTYPES.items()
}


@dataclass(frozen=True)
class Weak:
    """A constexpr that stays symbolic: an `index`, f32 or bool scalar with Python's arithmetic."""

    expr: Expr


@dataclass(frozen=True)
class Pointer:
    """A tensor of pointers to `dtype`. `offset` counts the buffer's own elements, which are of type `stored`."""

    buffer: str
    dtype: DType
    stored: DType
    offset: Expr


@dataclass(frozen=True)
class Either:
    """A tensor of pointers into more than one buffer: `first` where `condition` holds. All three have one shape."""

    condition: Expr
    first: Pointer | Either
    second: Pointer | Either

    @property
    def dtype(self) -> DType:
        return self.first.dtype


@dataclass(frozen=True)
class Window:
    """A block pointer or, with no offsets, a tensor descriptor. Sizes, strides and offsets are `index` scalars."""

    base: Pointer
    sizes: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    block: Shape
    offsets: tuple[Expr, ...] | None
    padding: str = ""


@dataclass(frozen=True)
class PointerType:
    element: DType


@dataclass(frozen=True)
class BlockType:
    element: DType | PointerType
    shape: Shape


@dataclass(frozen=True)
class TorchType:
    """PyTorch's name for a type, which equals none of Triton's."""

    element: DType


@dataclass(frozen=True)
class Record:
    """A host object of which only these attributes are known."""

    members: dict[str, Value]


@dataclass(frozen=True)
class External:
    """Something from a module that is not read: `tl.load`, `libdevice.tanh`, `math.pi`, or the builtin `min`."""

    name: str


@dataclass(frozen=True)
class Float8:
    """A tensor of 8-bit floats, as `u8`. It can only be rearranged, converted and stored."""

    bits: Expr
    kind: External


@dataclass(frozen=True)
class Namespace:
    """A module of the user's project: its file, or its folder if it is a package."""

    path: Path


@dataclass(frozen=True)
class Definition:
    """A function, lambda or class."""

    file: PythonFile
    node: cst.FunctionDef | cst.Lambda | cst.ClassDef
    jit: bool = False
    closure: dict[str, Value] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Method:
    receiver: Value
    name: str


@dataclass(frozen=True)
class Config:
    """A `triton.Config`, with `num_warps` and `num_stages` among its values."""

    values: dict[str, Value]


@dataclass(frozen=True)
class Range:
    start: Value
    stop: Value
    step: Value
    unrolled: bool


@dataclass(frozen=True, eq=False)
class Clash:
    """A variable that the sides of `branch` leave with values that cannot be merged. Only reading it is a fault."""

    error: TilexError
    branch: cst.CSTNode
    condition: Value


class WrongTypeError(InputError):
    """`value` should be of a type like `wanted`. Where its type was only a guess, the guess is changed."""

    def __init__(self, message: str, value: Expr, wanted: DType, remedy: str = "", instead: Expr | None = None) -> None:
        super().__init__(message, remedy=remedy)
        self.value = value
        self.wanted = wanted
        #: A value that could take the type of `value` in its place.
        self.instead = instead


def describe(value: Value) -> str:
    match value:
        case Expr():
            return f"a {'tensor' if value.shape else 'scalar'} of type {value.dtype}"
        case External(name):
            return name
        case Weak():
            return "a constexpr that has no value"
        case Pointer(buffer):
            return f"a pointer into {buffer}"
        case Float8(_, kind):
            return f"a tensor of {kind.name}"
        case Either():
            return "a pointer into one of several buffers"
        case bool() | int() | float() | str() | None | DType():
            return repr(value)
    return f"a {type(value).__name__.lower()}"


def map_tensors(value: Value, function: Callable[[Expr], Expr]) -> Value:
    """`value` with `function` applied to each tensor in it that can change as a kernel runs."""
    match value:
        case Expr():
            return function(value)
        case Pointer():
            return replace(value, offset=function(value.offset))
        case Float8(bits, kind):
            return Float8(function(bits), kind)
        case Either(condition, first, second):
            return Either(*map_tensors((condition, first, second), function))
        case Window(base, sizes, strides, block, offsets, padding):
            parts = map_tensors((base, sizes, strides, offsets), function)
            return Window(parts[0], parts[1], parts[2], block, parts[3], padding)
        case tuple():
            return tuple(map_tensors(item, function) for item in value)
    return value


def tensors_of(value: Value) -> list[Expr]:
    found: list[Expr] = []

    def note(tensor: Expr) -> Expr:
        found.append(tensor)
        return tensor

    map_tensors(value, note)
    return found


def require_alike(name: str, first: Value, second: Value) -> None:
    """Refuse two values of one variable that differ in more than the elements of their tensors."""
    if isinstance(first, Pointer) and isinstance(second, Pointer) and first.buffer != second.buffer:
        message = f"{name} points into {first.buffer} or {second.buffer}, as decided at run time"
        raise UnsupportedError(message, remedy="load or store under each branch, through one pointer each")

    def blank(tensor: Expr) -> Expr:
        return Expr(dtype=tensor.dtype, shape=tensor.shape)

    if map_tensors(first, blank) == map_tensors(second, blank):
        return
    if isinstance(first, Expr) and isinstance(second, Expr):
        message = (
            f"{name} is {first.dtype}{list(first.shape)} on one path and {second.dtype}{list(second.shape)} on another"
        )
        guessed, other = (second, first) if second.operands or not first.operands else (first, second)
        raise WrongTypeError(message, guessed, other.dtype, instead=other)
    raise InputError(f"{name} is {describe(first)} on one path, and differs in type or shape on another")
