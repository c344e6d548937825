"""Instruction selection: one step from a tile expression towards `Native` ones."""

import math

from tilex.ir import build, ops
from tilex.ir.build import binary
from tilex.ir.ops import Binary, Bitcast, Broadcast, Cast, Dot, Expr, Reduce, Reshape, Scan, Select, Unary
from tilex.ir.types import BF16, F16, F32, I32, U32
from tilex.lower.pipes import casts, choices, maths, scalars, shapes
from tilex.lower.pipes.native import (
    EXACT_IN_F32,
    VECTOR_TYPES,
    ByRows,
    Knowledge,
    computed_in,
    filled,
    native,
    size_of,
    view,
)

_ROUNDINGS = frozenset({"floor", "ceil", "trunc", "round", "rint"})
#: What the chip computes in f16 exactly as if it had rounded an f32 result.
_IN_HALF = frozenset({"add", "sub", "mul", "div", "min", "max", "neg", "abs"})
_WITH_SCALAR = frozenset({"add", "mul", "min", "max", "shl", "shr"})


def _unary(expr: Unary, known: Knowledge) -> Expr:
    op, value = expr.op, expr.value
    if op == "neg":
        return build.mul(value, -1)
    if expr.dtype is I32:
        if op == "abs":
            return build.maximum(value, build.mul(value, -1))
        return build.sub(-1, value) if op == "not" else scalars.counted_bits(op, value)
    if op in _ROUNDINGS and known.dialect.has_tile_types:
        # pto-isa's simulator leaves f32 as it is in a conversion to f32, so round through i32.
        whole = build.cast(native("convert", expr, value, mode=op, dtype=I32), F32)
        signed = build.select(build.eq(whole, 0), build.mul(value, 0), whole)
        return build.select(build.lt(build.unary("abs", value), EXACT_IN_F32), signed, value)
    if op in _ROUNDINGS:
        return native("convert", expr, value, mode=op)
    return maths.FUNCTIONS[op](value) if op in maths.FUNCTIONS else native(op, expr, value)


def _instruction(op: str, expr: Expr, a: Expr, b: Expr, known: Knowledge) -> Expr:
    """Arithmetic that the chip has, with a scalar or a smaller tile second where it takes one."""
    shape = expr.shape
    if op in ops.ASSOCIATIVE and (size_of(a), len(a.shape)) < (size_of(b), len(b.shape)):
        a, b = b, a
    if b.shape and size_of(b) > 1 and expr.dtype.is_float and (way := shapes.spreading(b, shape)):
        return native(op, expr, build.broadcast(a, shape), b, mode=way[0], rows=way[1])
    a, b = choices.operand(a, shape), choices.operand(b, shape)
    if op == "sub" and not (a.shape and b.shape):
        return build.broadcast(build.add(a, build.unary("neg", b)), shape)
    divisor = build.constant_of(b)
    if op == "div" and divisor and abs(math.frexp(divisor)[0]) == 0.5 and 2**-14 <= abs(divisor) <= 2**14:
        return build.mul(a, 1 / divisor)
    # ptoas limits integer tiles only by tiles.
    is_refused = known.dialect.has_tile_types and expr.dtype is I32 and op in ("min", "max")
    return native(
        op, expr, build.broadcast(a, shape), b if op in _WITH_SCALAR and not is_refused else build.broadcast(b, shape)
    )


def _binary(expr: Binary, known: Knowledge) -> Expr | None:
    op, a, b = expr.op, expr.left, expr.right
    if expr.dtype is I32:
        if op in ("div", "rem", "floordiv", "mod", "cdiv"):
            return casts.divided(op, a, b, known)
        if op == "xor":
            return build.sub(binary("or", a, b), binary("and", a, b))
        if op in ("shl", "shr") and b.shape:
            for bit in (1, 2, 4, 8, 16):
                a = build.select(build.eq(binary("and", b, bit), 0), a, binary(op, a, bit))
            return build.broadcast(a, expr.shape)
    elif op in ("min", "max") and not (known.is_number(a) and known.is_number(b)):
        a, b = (b, a) if known.is_number(b) else (a, b)
        if not a.shape and known.is_number(a):
            return build.select(build.compare("gt" if op == "max" else "lt", b, a), b, a)
        return scalars.extreme(op, a, b, known.is_number(a))
    elif op in ("pow", "atan2"):
        return build.broadcast((maths.power if op == "pow" else maths.atan2)(a, b), expr.shape)
    return None if op == "rem" else _instruction(op, expr, a, b, known)


def lowered(expr: Expr, known: Knowledge) -> Expr | ByRows | None:
    """An equal tile that is nearer to the chip's instructions, or None if the scalar unit must compute it."""
    dtype = expr.dtype
    match expr:
        case Reshape(value) | Bitcast(value):
            return view(value, expr.shape, dtype=dtype)
        case Cast():
            return casts.cast_tile(expr, known)
        case Broadcast(value) if dtype not in VECTOR_TYPES and size_of(expr) == 1:
            return None
    if dtype in (*casts.SMALL, U32):
        return casts.narrowed(expr)
    in_f32 = isinstance(expr, Reduce | Scan) or (isinstance(expr, Unary | Binary) and expr.op not in _IN_HALF)
    if dtype is BF16 or (dtype is F16 and in_f32):
        return casts.converted(computed_in(expr, F32), dtype)
    if isinstance(expr, Scan) or (isinstance(expr, Reduce) and dtype not in VECTOR_TYPES):
        return shapes.stepwise(expr)
    if dtype not in VECTOR_TYPES:
        return None
    match expr:
        case Unary():
            return _unary(expr, known)
        case Binary():
            return _binary(expr, known)
        case Select():
            return choices.select_tile(expr, known)
        case Reduce():
            return shapes.reduced_tile(expr, known)
        case Dot():
            return shapes.product_tile(expr)
    assert isinstance(expr, Broadcast | ops.Transpose | ops.Take)
    return shapes.moved_tile(expr, known)


def as_tile(expr: Expr) -> Expr | None:
    """A tile of one element that holds this scalar, if only the vector unit can compute it."""
    match expr:
        case Reduce(op, value):
            return build.reduce(op, build.reshape(value, (1, *value.shape)), 1)
        case Unary(op, value) if op in ops.FLOAT_UNARY:
            return build.unary(op, filled(value))
        case Binary("pow" | "atan2" as op, a, b):
            return binary(op, filled(a), b) if build.constant_of(a) is None else binary(op, a, filled(b))
    return None
