"""Calls to the standard library's functions that one thread computes alone. Each gives None if it does not apply."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tilex.ir import build, types
from tilex.ir.ops import Expr
from tilex.lift.cpp import conversions, objects
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import BOOL, FLOAT, INT, CType, PointerTo, Scalar, bare
from tilex.lift.cpp.operands import NOTHING, Operand, TemplateArgument, Value, number, scalar
from tilex.lift.msl import macros, maths, vectors
from tilex.lift.msl.typeset import Matrix, Vector, element_of
from tilex.lift.threads import bits
from tilex.lift.threads.values import choose

Builtin = Callable[[Context, Sequence[TemplateArgument], Sequence[Operand]], Operand | None]


def are_numbers(arguments: Sequence[Operand], count: int) -> bool:
    """Whether there are `count` scalars or vectors, the vectors all of one length."""
    lengths = {item.type.count for item in arguments if isinstance(item.type, Vector)}
    return len(arguments) == count and len(lengths) < 2 and all(element_of(item.type) for item in arguments)


def each(cx: Context, function: maths.Function, arguments: Sequence[Operand], dtypes: Sequence[types.DType]) -> Value:
    """Apply a function of scalars to every component."""
    count = max(len(item.type.slots) for item in arguments)
    pairs = zip(arguments, dtypes, strict=True)
    columns = [vectors.components(objects.load(cx, item), count, dtype) for item, dtype in pairs]
    results = [cx.b.located(function(*row)) for row in zip(*columns, strict=True)]
    return vectors.vector(results) if any(isinstance(item.type, Vector) for item in arguments) else scalar(results[0])


def _float_type(dtype: types.DType) -> types.DType:
    """The library has half and float overloads only."""
    return dtype if dtype is types.F16 else types.F32


def _in_f32(function: maths.Function, *values: Expr) -> Expr:
    result = function(*(build.cast(value, types.F32) if value.dtype.is_float else value for value in values))
    return build.cast(result, values[0].dtype) if result.dtype.is_float else result


def _maths(name: str, cx: Context, explicit: Sequence[TemplateArgument], arguments: Sequence[Operand]) -> Value | None:
    table = next(t for t in (maths.ON_NUMBERS, maths.ON_FLOATS, maths.IN_F32, maths.ON_INTEGERS) if name in t)
    count, function = table[name]
    if not are_numbers(arguments, count):
        return None
    dtype = vectors.common_dtype(arguments[:1] if name in maths.TYPED_BY_FIRST else arguments)
    if explicit and isinstance(explicit[0], CType) and (stated := element_of(bare(explicit[0]))):
        dtype = stated.dtype
    if table is maths.ON_INTEGERS and dtype.is_float:
        return None
    if dtype.is_float or table is maths.ON_FLOATS or table is maths.IN_F32:
        dtype = _float_type(dtype)
    dtype = types.I32 if dtype is types.BOOL else dtype
    return each(cx, partial(_in_f32, function) if table is maths.IN_F32 else function, arguments, [dtype] * count)


def _ldexp(cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    if not are_numbers(arguments, 2):
        return None
    dtypes = [_float_type(vectors.common_dtype(arguments[:1])), types.I32]
    return each(cx, partial(_in_f32, maths.ldexp), arguments, dtypes)


def _select(cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    if not are_numbers(arguments, 3):
        return None
    dtype = vectors.common_dtype(arguments[:2])
    return each(cx, lambda no, yes, test: choose(test, yes, no), arguments, [dtype, dtype, types.BOOL])


def _vote(op: str, cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    if not are_numbers(arguments, 1):
        return None
    return scalar(reduce(partial(build.binary, op), vectors.components(objects.load(cx, arguments[0]), 1, types.BOOL)))


def _dot(cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    if not are_numbers(arguments, 2) or not any(isinstance(item.type, Vector) for item in arguments):
        return None
    count, dtype = max(len(item.type.slots) for item in arguments), _float_type(vectors.common_dtype(arguments))
    return scalar(vectors.dot(cx, *(vectors.components(objects.load(cx, item), count, dtype) for item in arguments)))


def _transpose(cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    is_matrix = len(arguments) == 1 and isinstance(arguments[0].type, Matrix)
    return vectors.transposed(objects.load(cx, arguments[0])) if is_matrix else None


def _as_type(cx: Context, explicit: Sequence[TemplateArgument], arguments: Sequence[Operand]) -> Value | None:
    if len(explicit) != 1 or len(arguments) != 1 or not isinstance(explicit[0], CType):
        return None
    target, source = bare(explicit[0]), arguments[0].type
    if target.size != source.size:
        raise cx.error(f"as_type cannot read the {source.size} bytes of {source} as the {target.size} of {target}")
    if not all(slot.dtype for slot in (*source.slots, *target.slots)):
        raise cx.unsupported("the bits of a pointer", "keep an offset from the buffer's start")
    value = objects.contents(cx, arguments[0])
    pieces = [(slot.position, expr) for slot, expr in zip(source.slots, value.exprs, strict=True)]
    leaves = [cx.b.located(bits.assemble(pieces, slot.position, slot.dtype)) for slot in target.slots if slot.dtype]
    return Value(target, tuple(leaves))


def _trait(test: Callable[..., bool], cx: Context, explicit: Sequence[TemplateArgument], _: object) -> Value | None:
    given = [bare(item) for item in explicit if isinstance(item, CType)]
    return number(test(cx, *given), BOOL) if given else None


def _has_dtype(test: Callable[[types.DType], bool], _: Context, ctype: CType) -> bool:
    return isinstance(ctype, Scalar) and ctype.scope is None and test(ctype.dtype)


def _converts(cx: Context, source: CType, target: CType) -> bool:
    return conversions.cost(cx, objects.blank(source), target) is not None


def _limit(name: str, cx: Context, explicit: Sequence[TemplateArgument], _: object) -> Value | None:
    ctype = bare(explicit[0]) if explicit and isinstance(explicit[0], CType) else None
    if not isinstance(ctype, Scalar):
        raise cx.unsupported(f"the numeric limits of {ctype}", "specialise numeric_limits for it")
    values: dict[str, float]
    if ctype.dtype.is_float:
        values = macros.float_limits(ctype.dtype)
    else:
        low, high = ctype.dtype.limits
        values = {"min": low, "max": high, "lowest": low, "digits": high.bit_length()}
    return number(values.get(name, 0), INT if name == "digits" else ctype)


FUNCTIONS: dict[str, Builtin] = {
    **{
        name: partial(_maths, name) for name in (*maths.ON_NUMBERS, *maths.ON_FLOATS, *maths.IN_F32, *maths.ON_INTEGERS)
    },
    **{f"__limit_{name}": partial(_limit, name) for name in ("min", "max", "lowest", "epsilon", "denormal", "digits")},
    **{f"__builtin_{name}": partial(_maths, name) for name in ("clz", "ctz", "popcount")},
    "ldexp": _ldexp,
    "select": _select,
    "all": partial(_vote, "and"),
    "any": partial(_vote, "or"),
    "dot": _dot,
    "transpose": _transpose,
    "as_type": _as_type,
    "__is_float": partial(_trait, partial(_has_dtype, lambda dtype: dtype.is_float)),
    "__is_integer": partial(_trait, partial(_has_dtype, lambda dtype: not dtype.is_float)),
    "__is_signed": partial(_trait, partial(_has_dtype, lambda dtype: dtype.is_float or dtype.is_signed)),
    "__is_address": partial(_trait, lambda _, ctype: isinstance(ctype, PointerTo)),
    "__converts": partial(_trait, _converts),
    "__builtin_inff": lambda *_: number(math.inf, FLOAT),
    "__builtin_nanf": lambda *_: number(math.nan, FLOAT),
    "__builtin_assume": lambda *_: NOTHING,
    "__builtin_expect": lambda _, __, arguments: arguments[0] if arguments else None,
}
