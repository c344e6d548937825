"""Triton's counter-based random numbers: Philox 4x32, from Salmon, Moraes, Dror and Shaw (2011)."""

import math
from functools import partial

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import F32, I32, U32, U64
from tilex.lift.triton.arithmetic import convert, integer
from tilex.lift.triton.maths import high_product
from tilex.lift.triton.trace import LIBRARY, Trace, library
from tilex.lift.triton.values import Value

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_MAX_ROUNDS = 64
#: The greatest f32 whose product with every i32 is below 1.
_UNIT = 4.6566127342e-10
_xor = partial(build.binary, "xor")


def _halves(value: Expr) -> list[Expr]:
    wide = build.cast(value, U64)
    return [build.cast(wide, U32), build.cast(build.binary("shr", wide, 32), U32)]


def _integers(trace: Trace, seed: Value, offset: Value, n_rounds: Value = 10) -> tuple[Expr, ...]:
    position, zero = integer(offset, "an offset"), build.as_expr(0, U32)
    low, high = _halves(position) if position.dtype.bits > 32 else (build.cast(position, U32), zero)
    return _philox(trace, seed, low, high, zero, zero, n_rounds)


@library("tl.philox")
def _philox(
    trace: Trace, seed: Value, c0: Value, c1: Value, c2: Value, c3: Value, n_rounds: Value = 10
) -> tuple[Expr, ...]:
    words = [integer(word, "a counter") for word in (c0, c1, c2, c3)]
    if any(word.dtype.bits != 32 for word in words):
        raise UnsupportedError("tl.philox on counters that are not of 32 bits")
    key, counter = _halves(integer(seed, "a seed")), [build.cast(word, U32) for word in words]
    shape = build.common_shape(*(item.shape for item in (*key, *counter)))
    first, second = (build.const(multiplier, U32) for multiplier in _MULTIPLIERS)
    rounds = trace.whole(n_rounds, "n_rounds", 10)
    if rounds > _MAX_ROUNDS:
        raise InputError(f"n_rounds is past the limit of {_MAX_ROUNDS}")
    for _ in range(rounds):
        counter = [
            _xor(_xor(high_product(second, counter[2]), counter[1]), key[0]),
            build.mul(second, counter[2]),
            _xor(_xor(high_product(first, counter[0]), counter[3]), key[1]),
            build.mul(first, counter[0]),
        ]
        key = [build.add(part, step) for part, step in zip(key, _KEY_STEPS, strict=True)]
    return tuple(build.broadcast(word, shape) for word in counter)


@library("tl.uint_to_uniform_float")
def _unit_float(trace: Trace, x: Value) -> Expr:
    word = integer(x, "random bits")
    if word.dtype.bits != 32:
        raise UnsupportedError("random bits that are not 32")
    word = build.cast(word, I32)
    return build.mul(build.cast(build.select(build.lt(word, 0), build.not_(word), word), F32), _UNIT)


def _uniform(trace: Trace, seed: Value, offset: Value, n_rounds: Value = 10) -> tuple[Expr, ...]:
    return tuple(_unit_float(trace, word) for word in _integers(trace, seed, offset, n_rounds))


@library("tl.pair_uniform_to_normal")
def _normal_pair(trace: Trace, u1: Value, u2: Value) -> tuple[Expr, ...]:
    """The Box-Muller transform."""
    radius = build.unary("sqrt", build.mul(-2.0, build.unary("log", build.maximum(1e-7, convert(u1, F32)))))
    return tuple(build.mul(radius, build.unary(op, build.mul(math.tau, convert(u2, F32)))) for op in ("cos", "sin"))


def _normal(trace: Trace, seed: Value, offset: Value, n_rounds: Value = 10) -> tuple[Expr, ...]:
    uniform = _uniform(trace, seed, offset, n_rounds)
    return _normal_pair(trace, *uniform[:2]) + _normal_pair(trace, *uniform[2:])


def _first(name: str, trace: Trace, seed: Value, offset: Value, n_rounds: Value = 10) -> Value:
    return LIBRARY[name](trace, seed, offset, n_rounds)[0]


for _name, _function in (("tl.randint", _integers), ("tl.rand", _uniform), ("tl.randn", _normal)):
    LIBRARY[f"{_name}4x"], LIBRARY[_name] = _function, partial(_first, f"{_name}4x")
