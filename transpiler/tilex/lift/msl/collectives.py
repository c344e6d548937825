"""Calls in which threads meet: barriers, SIMD and quad functions, and atomics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tilex.ir import build, types
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr
from tilex.lift.cpp import conversions, expressions, objects
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import PointerTo, Scalar
from tilex.lift.cpp.operands import NOTHING, Operand, Value, scalar
from tilex.lift.cpp.scopes import Scope
from tilex.lift.msl import vectors
from tilex.lift.msl.functions import Builtin, are_numbers, each
from tilex.lift.msl.typeset import Atomic
from tilex.lift.threads import memory, simd, swaps
from tilex.lift.threads.builder import Builder, Meeting

_DEVICE_FLAG, _THREADGROUP_FLAG = 1, 2
_GROUPS = {"simd": SIMD_WIDTH, "quad": 4}
_REDUCTIONS = {"sum": "add", "product": "mul", "min": "min", "max": "max", "and": "and", "or": "or", "xor": "xor"}


def _barrier(scope: Meeting, cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    if not arguments or not isinstance(arguments[0].type, Scalar):
        return None
    flags = build.int_of(conversions.integer(cx, arguments[0]))
    if flags is None:
        raise cx.unsupported("a barrier whose flags are not constant", "name the flags in the call")
    cx.b.barrier(scope, scratch=bool(flags & _THREADGROUP_FLAG), device=bool(flags & _DEVICE_FLAG))
    return NOTHING


def _across(
    function: Callable[[Builder, Expr], Expr], cx: Context, _: object, arguments: Sequence[Operand]
) -> Value | None:
    if not are_numbers(arguments, 1):
        return None
    dtype = vectors.common_dtype(arguments)
    dtype = {types.BOOL: types.I32, types.BF16: types.F32}.get(dtype, dtype)
    return each(cx, partial(function, cx.b), arguments, [dtype])


def _vote(op: str, width: int, cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    if len(arguments) != 1 or not isinstance(arguments[0].type, Scalar):
        return None
    return scalar(simd.combine(cx.b, op, conversions.condition(cx, arguments[0]), width))


def _ballot(cx: Context, _: object, arguments: Sequence[Operand]) -> Value:
    bit = build.binary("shl", build.const(1, types.U32), build.cast(simd.lane(cx.b), types.U32))
    return scalar(simd.combine(cx.b, "or", build.select(conversions.condition(cx, arguments[0]), bit, 0)))


def _first_lane(b: Builder, width: int) -> Expr:
    if not b.mask.shape:
        return build.ZERO
    return simd.combine(b, "min", build.cast(simd.lane(b, width), types.I32), width)


def _is_first(width: int, cx: Context, _: object, arguments: Sequence[Operand]) -> Value:
    return scalar(build.eq(simd.lane(cx.b, width), build.cast(_first_lane(cx.b, width), types.INDEX)))


def _source_lane(kind: str, lane: Expr, amount: Expr, width: int) -> Expr:
    """A lane keeps its own value if the one that it would read lies outside the group."""
    match kind:
        case "shuffle_xor":
            return build.binary("xor", lane, amount)
        case "shuffle_down":
            return build.select(build.lt(build.add(lane, amount), width), build.add(lane, amount), lane)
        case "shuffle_up":
            return build.select(build.ge(lane, amount), build.sub(lane, amount), lane)
        case "shuffle_rotate_down" | "shuffle_rotate_up":
            return build.mod((build.add if kind.endswith("down") else build.sub)(lane, amount), width)
    return amount


def _lane_number(cx: Context, operand: Operand) -> Expr:
    return build.cast(build.cast(conversions.integer(cx, operand), types.U16), types.INDEX)


def _shuffle(kind: str, width: int, cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    if not are_numbers(arguments, 2):
        return None
    source = _source_lane(kind, simd.lane(cx.b, width), _lane_number(cx, arguments[1]), width)
    dtype = vectors.common_dtype(arguments[:1])
    return each(cx, lambda value: simd.shuffle(cx.b, value, source, width), arguments[:1], [dtype])


def _shuffle_and_fill(sign: int, width: int, cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    """Lanes shift within runs of `modulo`, and those left empty take the filling's."""
    if len(arguments) not in (3, 4) or not are_numbers(arguments, len(arguments)):
        return None
    delta, *rest = (_lane_number(cx, item) for item in arguments[2:])
    modulo, lane = rest[0] if rest else build.const(width), simd.lane(cx.b, width)
    place = build.mod(lane, modulo)
    wanted = build.add(place, build.mul(delta, sign))
    source = build.add(build.sub(lane, place), build.mod(wanted, modulo))
    inside = build.and_(build.ge(wanted, 0), build.lt(wanted, modulo))

    def pick(*values: Expr) -> Expr:
        return build.select(inside, *(simd.shuffle(cx.b, value, source, width) for value in values))

    return each(cx, pick, arguments[:2], [vectors.common_dtype(arguments[:2])] * 2)


def _group_functions(width: int) -> dict[str, Builtin]:
    def combine(op: str, b: Builder, value: Expr) -> Expr:
        return simd.combine(b, op, value, width)

    def prefix(op: str, inclusive: bool, b: Builder, value: Expr) -> Expr:
        return simd.prefix(b, op, value, inclusive=inclusive, width=width)

    shuffles = [
        "broadcast",
        "shuffle",
        *(f"shuffle_{way}" for way in ("xor", "up", "down", "rotate_up", "rotate_down")),
    ]
    return {
        **{name: partial(_across, partial(combine, op)) for name, op in _REDUCTIONS.items()},
        **{
            f"prefix_{kind}_{name}": partial(_across, partial(prefix, _REDUCTIONS[name], kind == "inclusive"))
            for kind in ("inclusive", "exclusive")
            for name in ("sum", "product")
        },
        **{name: partial(_shuffle, name, width) for name in shuffles},
        "shuffle_and_fill_down": partial(_shuffle_and_fill, 1, width),
        "shuffle_and_fill_up": partial(_shuffle_and_fill, -1, width),
        "broadcast_first": partial(_across, lambda b, value: simd.shuffle(b, value, _first_lane(b, width), width)),
        "all": partial(_vote, "and", width),
        "any": partial(_vote, "or", width),
        "is_first": partial(_is_first, width),
    }


def _atomic(name: str, cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    """A load is an update that changes nothing, and a store an exchange: neither races with other atomics."""
    address = objects.decayed(arguments[0]) if len(arguments) > {"load": 0, "swap": 2}.get(name, 1) else None
    if not isinstance(address, PointerTo) or not isinstance(address.to, Atomic):
        return None
    element = address.to.element
    pointer = objects.load(cx, arguments[0]).pointer
    if name == "load":
        return scalar(memory.atomic(cx.b, pointer, memory.READ, build.undef(element.dtype)))
    if name == "swap":
        expected = conversions.convert(cx, expressions.dereference(cx, arguments[1], Scope()), element).expr
        return scalar(swaps.attempt(cx.b, pointer, expected, conversions.convert(cx, arguments[2], element).expr))
    op, value = {"store": "exchange", "sub": "add"}.get(name, name), conversions.convert(cx, arguments[1], element).expr
    old = memory.atomic(cx.b, pointer, op, build.unary("neg", value) if name == "sub" else value)
    return NOTHING if name == "store" else scalar(old)


def _refuse(construct: str, remedy: str, cx: Context, *_: object) -> None:
    raise cx.unsupported(construct, remedy)


FUNCTIONS: dict[str, Builtin] = {
    "threadgroup_barrier": partial(_barrier, "block"),
    "simdgroup_barrier": partial(_barrier, "simd"),
    "__ballot": _ballot,
    "get_simdgroup_size": lambda *_: scalar(build.const(SIMD_WIDTH, types.U16)),
    "get_thread_index_in_simdgroup": lambda cx, *_: scalar(build.cast(simd.lane(cx.b), types.U16)),
    **{f"{group}_{name}": call for group, width in _GROUPS.items() for name, call in _group_functions(width).items()},
    **{f"atomic_{name}_explicit": partial(_atomic, name) for name in ("load", "store", "exchange", "min", "max")},
    **{
        f"atomic_fetch_{name}_explicit": partial(_atomic, name)
        for name in ["add", "sub", "min", "max", "and", "or", "xor"]
    },
    "atomic_compare_exchange_weak_explicit": partial(_atomic, "swap"),
    "atomic_thread_fence": partial(_refuse, "a memory fence", "order threadgroups by launching two kernels"),
}
