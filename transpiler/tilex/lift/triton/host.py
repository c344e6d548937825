"""The Python builtins and host-side helpers that constexprs, decorators and heuristics use."""

import itertools
import math
from functools import partial, reduce

import ml_dtypes

from tilex.ir import build
from tilex.ir.arith import NUMPY_DTYPES
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, F32, INDEX, DType, next_pow2
from tilex.lift.triton import arithmetic
from tilex.lift.triton.arithmetic import MAX_CONSTANT_SIZE
from tilex.lift.triton.guesses import TILE_SIDE
from tilex.lift.triton.trace import LIBRARY, Trace, library
from tilex.lift.triton.values import (
    TL_DTYPES,
    Config,
    Either,
    External,
    Float8,
    Pointer,
    PointerType,
    Range,
    Record,
    TorchType,
    Value,
    Weak,
    Window,
    describe,
)

CONSTANTS = {
    "math.pi": math.pi,
    "math.e": math.e,
    "math.inf": math.inf,
    "math.nan": math.nan,
    **{f"torch.{'bool' if dtype is BOOL else name}": TorchType(dtype) for name, dtype in TL_DTYPES.items()},
    "typing.TYPE_CHECKING": False,
    "triton.knobs.runtime.interpret": False,
}
_OTHER_MACHINES = {"AMD", "HIP", "ROCM", "INTEL", "XPU", "NPU", "ASCEND", "ARM", "MPS", "BLACKWELL", "SM100", "SM120"}
_THIS_MACHINE = {"NVIDIA", "CUDA", "HOPPER", "SM90", "TF32", "BF16X3"}


def machine_flag(name: str) -> bool | None:
    """What a global such as `IS_AMD` or `IS_TF32_SUPPORTED` would be on sm_90, going by its name."""
    first, *words = name.strip("_").split("_")
    subjects = set(words) - {"SUPPORTED", "AVAILABLE"}
    if first not in ("IS", "HAS") or not subjects or subjects - _OTHER_MACHINES - _THIS_MACHINE:
        return None
    return subjects <= _THIS_MACHINE


@library("tl.constexpr")
def _constexpr(trace: Trace, value: Value) -> Value:
    return value


@library("tl.pointer_type")
def _pointer_type(trace: Trace, element_ty: Value, address_space: Value = 1, const: Value = False) -> PointerType:
    return PointerType(trace.dtype(element_ty))


def _range(
    unrolled: bool,
    trace: Trace,
    arg1: Value,
    arg2: Value = None,
    step: Value = None,
    num_stages: Value = None,
    **hints: Value,
) -> Range:
    if num_stages is not None:
        trace.stages = max(trace.stages, trace.whole(num_stages, "num_stages", 2))
    start, stop = (0, arg1) if arg2 is None else (arg1, arg2)
    return Range(start, stop, 1 if step is None else step, unrolled)


LIBRARY["range"] = LIBRARY["tl.range"] = partial(_range, False)
LIBRARY["tl.static_range"] = partial(_range, True)


def items_of(trace: Trace, value: Value) -> tuple[Value, ...]:
    """What iterating over a value gives."""
    if isinstance(value, Range):
        start, stop, step = trace.wholes((value.start, value.stop, value.step), "the range of an unrolled loop")
        if not step or (stop - start) // step > MAX_CONSTANT_SIZE:
            raise InputError(f"an unrolled loop needs a step, and has a limit of {MAX_CONSTANT_SIZE} trips")
        trace.guesses.unrolled = max(trace.guesses.unrolled, (stop - start) // step)
        return tuple(range(start, stop, step))
    if not isinstance(value, tuple | dict):
        raise UnsupportedError(f"iteration over {describe(value)}")
    return tuple(value)


@library("tuple", "list", "tl.tuple")
def _tuple(trace: Trace, items: Value = ()) -> tuple[Value, ...]:
    return items_of(trace, items)


@library("len")
def _len(trace: Trace, items: Value) -> int:
    return len(items_of(trace, items))


@library("dict")
def _dict(trace: Trace, **items: Value) -> dict[str, Value]:
    return items


@library("itertools.product")
def _product(trace: Trace, *factors: Value) -> tuple[Value, ...]:
    lists = [items_of(trace, factor) for factor in factors]
    if math.prod(map(len, lists)) > MAX_CONSTANT_SIZE:
        raise InputError(f"a product has more than the limit of {MAX_CONSTANT_SIZE} items")
    return tuple(itertools.product(*lists))


def _extreme(op: str, trace: Trace, first: Value, *others: Value) -> Value:
    values = (first, *others) if others else items_of(trace, first)
    if not values:
        raise InputError(f"{op} of nothing")
    return reduce(partial(arithmetic.binary, op), values)


LIBRARY["min"], LIBRARY["max"] = partial(_extreme, "min"), partial(_extreme, "max")


def _evaluated(name: str, trace: Trace, *args: Value) -> Value:
    """One of a fixed few pure functions of Python's, on constants."""
    if len(args) == 1 and isinstance(args[0], Weak):
        if dtype := {"float": F32, "int": INDEX, "bool": BOOL}.get(name):
            return Weak(build.cast(args[0].expr, dtype))
        if name in ("math.sqrt", "math.log", "math.exp"):
            return Weak(build.unary(name.removeprefix("math."), build.cast(args[0].expr, F32)))
    values = [trace.constant(item, f"the argument of {name}") for item in args]
    function = {"float": float, "int": int, "bool": bool}.get(name) or getattr(math, name.removeprefix("math."))
    try:
        if not all(isinstance(item, int | float | str | tuple | None) for item in values):
            raise TypeError("it takes numbers")
        return function(*values)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise InputError(f"{name} fails: {error}") from error


for _name in (
    "float",
    "int",
    "bool",
    *(f"math.{f}" for f in ("sqrt", "log", "log2", "exp", "ceil", "floor", "pow", "gcd")),
):
    LIBRARY[_name] = partial(_evaluated, _name)


@library("triton.next_power_of_2")
def _next_power_of_2(trace: Trace, n: Value) -> Value:
    if isinstance(n, Weak) and n.expr.dtype is INDEX:
        return Weak(build.unary("next_pow2", n.expr))
    number = trace.whole(n, "the argument of next_power_of_2")
    return next_pow2(number) if number else 0


@library("tl._log2")
def _log2(trace: Trace, n: Value) -> int:
    return max(trace.whole(n, "the argument of _log2", TILE_SIDE), 1).bit_length() - 1


@library("tl.get_int_dtype")
def _int_dtype(trace: Trace, bitwidth: Value, signed: Value) -> DType:
    bits = trace.whole(bitwidth, "a width")
    name = "int1" if bits == 1 else f"{'' if trace.flag(signed) else 'u'}int{bits}"
    if name not in TL_DTYPES:
        raise InputError(f"there is no integer of {bits} bits")
    return TL_DTYPES[name]


@library("isinstance")
def _isinstance(trace: Trace, value: Value, kind: Value) -> bool:
    if isinstance(kind, tuple):
        return any(_isinstance(trace, value, item) for item in kind)
    if kind == External("tl.tensor_descriptor"):
        return isinstance(value, Window) and value.offsets is None
    if kind == External("tl.tensor"):
        return isinstance(value, Expr | Pointer | Either | Float8)
    if kind == External("torch.Tensor"):
        return isinstance(value, Pointer)
    raise UnsupportedError(f"isinstance with {describe(kind)}")


@library("hasattr")
def _hasattr(trace: Trace, value: Value, name: Value) -> bool:
    """Libraries ask this of Triton itself, to learn its version. They get the answer of a recent one."""
    if value == External("tl") and (f"tl.{name}" in LIBRARY or str(name).startswith("_experimental")):
        return not name.startswith("_")
    raise UnsupportedError(f"hasattr of {describe(value)}")


@library("torch.finfo", "torch.iinfo")
def _limits(trace: Trace, type: Value) -> Record:
    if not isinstance(type, TorchType) or type.element is BOOL:
        raise UnsupportedError(f"the limits of {describe(type)}")
    dtype = type.element
    if not dtype.is_float:
        return Record({"bits": dtype.bits, "min": dtype.limits[0], "max": dtype.limits[1]})
    info = ml_dtypes.finfo(NUMPY_DTYPES[dtype])  # type: ignore[no-untyped-call]
    numbers = {name: float(getattr(info, name)) for name in ("min", "max", "eps", "tiny", "smallest_normal")}
    return Record({"bits": dtype.bits, **numbers})


@library("triton.Config")
def _config(
    trace: Trace, kwargs: Value, num_warps: Value = 4, num_stages: Value = 3, *more: Value, **hints: Value
) -> Config:
    if not isinstance(kwargs, dict):
        raise InputError("triton.Config takes a dict")
    return Config({"num_warps": num_warps, "num_stages": num_stages, **kwargs})


@library("os.getenv", "os.environ.get")
def _getenv(trace: Trace, key: Value, default: Value = None) -> Value:
    trace.notes[f"the environment variable {describe(key)} is not set"] = None
    return default
