"""`std.random.philox.Random`: Philox 4x32 with ten rounds. A generator is an array of its key and its counter."""

from tilex.ir import build
from tilex.ir.errors import UnsupportedError
from tilex.ir.ops import Expr
from tilex.ir.types import F32, U32, U64
from tilex.lift.mojo import numbers
from tilex.lift.mojo.library import Call, function, method
from tilex.lift.mojo.std.core import array, parts_of
from tilex.lift.mojo.values import ArrayType, Place, Record, SimdType, Vector, integer, misfit

_STATE = ArrayType(SimdType(U64), 3)
_ROUNDS = 10
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
#: The largest f32 that keeps every 31-bit integer's product under 1.
_UNIT = (1 - 2.0**-24) * 2.0**-31


@function("philox.Random random.Random")
def _generator(call: Call) -> Record:
    if integer(call.param("rounds?") or _ROUNDS, "a number of rounds") != _ROUNDS:
        raise UnsupportedError(f"a generator with other than {_ROUNDS} rounds")
    return array(call.c, [numbers.vector(word or 0, U64) for word in call.args("seed? offset? subsequence?")])


def _halves(word: Expr) -> list[Expr]:
    return [build.cast(word, U32), build.cast(build.binary("shr", word, 32), U32)]


def _mixed(key: list[Expr], words: list[Expr]) -> Vector:
    def xor(a: Expr, b: Expr, c: Expr) -> Expr:
        return build.binary("xor", build.binary("xor", a, b), c)

    for _ in range(_ROUNDS):
        (low0, high0), (low2, high2) = (
            _halves(build.mul(build.cast(word, U64), factor))
            for word, factor in zip(words[::2], _MULTIPLIERS, strict=True)
        )
        words = [xor(high2, words[1], key[0]), low2, xor(high0, words[3], key[1]), low0]
        key = list(map(build.add, key, _KEY_STEPS))
    return Vector(tuple(words))


@method(Place, "step step_uniform")
def _step(state: Place, call: Call) -> Vector:
    call.args()
    if state.type != _STATE:
        raise misfit(state, "a random generator")
    seed, offset, subsequence = (numbers.vector(word).scalar for word in parts_of(call.c.load(state)))
    following = build.add(offset, 1)
    carried = build.add(subsequence, build.cast(build.eq(following, 0), U64))
    call.c.assign(state, array(call.c, [Vector((word,)) for word in (seed, following, carried)]))
    words = _mixed(_halves(seed), _halves(offset) + _halves(subsequence))
    if call.name == "step":
        return words
    return words.map(lambda word: build.mul(build.cast(build.and_(word, 0x7FFFFFFF), F32), _UNIT))
