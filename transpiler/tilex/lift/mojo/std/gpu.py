"""A thread's position, barriers, and operations across a warp or a block."""

from dataclasses import dataclass
from functools import partial

from tilex.ir import build
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr
from tilex.ir.types import BOOL, I64, U32, U64
from tilex.lift.mojo import numbers
from tilex.lift.mojo.context import Context, RetryError
from tilex.lift.mojo.library import NAMES, Call, attribute, function
from tilex.lift.mojo.std.core import limit
from tilex.lift.mojo.std.vectors import reduced
from tilex.lift.mojo.values import Items, Vector, as_int, dtype_of, integer, scalar
from tilex.lift.threads import simd
from tilex.lift.threads.values import within

POSITIONS = ("thread_idx", "block_idx", "block_dim", "grid_dim", "global_idx")
_WHOLE_WARP = (1 << SIMD_WIDTH) - 1
_OPS = {"sum": "add", "max": "max", "min": "min"}


@dataclass(frozen=True)
class _Position:
    name: str


def _typed(c: Context, name: str, value: Expr) -> Vector:
    is_unsigned = name.endswith("_uint") or (c.dated and not name.endswith("_int"))
    return scalar(build.cast(value, U64 if is_unsigned else I64))


def position(c: Context, name: str, axis: int) -> Expr:
    threads = build.const((*c.b.threads, 1, 1)[axis])
    own, block = c.b.position(axis), build.block_index(axis)
    values = own, block, threads, build.grid_size(axis), build.add(build.mul(block, threads), own)
    return values[POSITIONS.index(name.removesuffix("_uint").removesuffix("_int"))]


NAMES |= {name + ending: _Position(name + ending) for name in POSITIONS for ending in ("", "_int", "_uint")}
NAMES["WARP_SIZE"] = as_int(SIMD_WIDTH)
for _axis, _letter in enumerate("xyz"):
    attribute(_Position, _letter)(partial(lambda k, p, c: _typed(c, p.name, position(c, p.name, k)), _axis))
function("lane_id lane_id_int lane_id_uint")(lambda call: _typed(call.c, call.name, simd.lane(call.b)))


@function("warp_id warp_id_int warp_id_uint")
def _warp_id(call: Call) -> Vector:
    """The library counts along the first axis only."""
    across = call.b.threads[0] > SIMD_WIDTH
    return _typed(call.c, call.name, build.floordiv(call.b.position(0), SIMD_WIDTH) if across else build.ZERO)


function("barrier")(lambda call: call.args() or call.b.barrier("block", scratch=True, device=True))


def _require_full_mask(call: Call, mask: object) -> None:
    if mask is not None and integer(mask, "a mask of lanes") & _WHOLE_WARP != _WHOLE_WARP:
        raise UnsupportedError(f"{call.name} among only some lanes of a warp")


@function("syncwarp")
def _sync_warp(call: Call) -> None:
    _require_full_mask(call, call.arg("mask?"))
    call.b.barrier("simd", scratch=True, device=True)


def _shuffled(call: Call, kind: str, value: Vector, amount: Expr) -> Vector:
    """A lane whose partner would lie outside the warp keeps its own value."""
    lane = simd.lane(call.b)
    amount = amount if within(amount, 0, SIMD_WIDTH - 1) else build.mod(amount, SIMD_WIDTH)
    source = {
        "idx": amount,
        "xor": build.binary("xor", lane, amount),
        "down": build.select(build.lt(build.add(lane, amount), SIMD_WIDTH), build.add(lane, amount), lane),
        "up": build.select(build.ge(lane, amount), build.sub(lane, amount), lane),
    }[kind]
    return value.map(lambda part: simd.shuffle(call.b, part, source))


@function("shuffle_idx shuffle_up shuffle_down shuffle_xor")
def _shuffle(call: Call) -> Vector:
    has_mask = len(call.given.positional) + len(call.given.named) == 3
    mask, value, amount = call.args("mask val offset") if has_mask else (None, *call.args("val offset"))
    _require_full_mask(call, mask)
    return _shuffled(call, call.name.removeprefix("shuffle_"), numbers.vector(value), numbers.offset(amount))


function("warp.broadcast")(lambda call: _shuffled(call, "idx", numbers.vector(call.arg("val")), build.ZERO))


@function("warp.sum warp.max warp.min")
def _warp_reduce(call: Call) -> Vector:
    op = _OPS[call.name.removeprefix("warp.")]
    call.params()
    simd.require_whole_groups(call.b, call.name)
    return scalar(simd.combine(call.b, op, reduced(op, numbers.vector(call.arg("val"))).scalar))


def _group(lanes: object, stride: object) -> tuple[int, int]:
    count, step = integer(lanes, "num_lanes", least=1), integer(stride or 1, "stride", least=1)
    if SIMD_WIDTH % (count * step):
        raise InputError("num_lanes and stride are powers of two that fit a warp together")
    return count, step


@function(" ".join(f"lane_group_{name}{ending}" for name in _OPS for ending in ("", "_and_broadcast")))
def _group_reduce(call: Call) -> Vector:
    op, value = _OPS[call.name.split("_")[2]], numbers.vector(call.arg("val"))
    count, step = _group(*call.params("num_lanes|nthreads stride?"))
    if step == 1:
        simd.require_whole_groups(call.b, call.name, count)
        return value.map(lambda part: simd.combine(call.b, op, part, count))
    while count := count // 2:
        value = numbers.lanewise(
            partial(build.binary, op), value, _shuffled(call, "xor", value, build.const(count * step))
        )
    return value


@function("warp.reduce lane_group_reduce")
def _custom_reduce(call: Call) -> object:
    value, *given = call.all_args()
    spec = "shuffle" + ("" if given else " func") + (" num_lanes stride?" if call.name != "warp.reduce" else "")
    shuffle, *rest = call.params(spec)
    combine, *group = *given, *rest
    count, step = _group(*group) if group else (SIMD_WIDTH, 1)
    while count := count // 2:
        other = call.c.call(shuffle, Items((value, scalar(build.const(count * step, U32)))))
        value = call.c.call(combine, Items((value, other)))
    return value


@function("warp.prefix_sum")
def _warp_prefix(call: Call) -> Vector:
    inner, outer, exclusive = call.params("intermediate_type? output_type? exclusive?")
    value = numbers.vector(call.arg("x|val"))
    simd.require_whole_groups(call.b, call.name)
    lane = numbers.vector(value, dtype_of(inner or value.dtype)).scalar
    sums = simd.prefix(call.b, "add", lane, inclusive=not numbers.literal(exclusive))
    return numbers.vector(scalar(sums), dtype_of(outer or value.dtype))


@function("vote")
def _vote(call: Call) -> Vector:
    chosen = numbers.vector(call.arg("val"), BOOL).scalar
    bit = build.select(chosen, build.binary("shl", 1, build.cast(simd.lane(call.b), U32)), 0)
    return numbers.vector(scalar(simd.combine(call.b, "or", bit)), dtype_of(call.param("ret_type")))


def _whole_block(call: Call, option: str) -> object:
    """Check the stated size of the block, wait as the library does, and give the value of one more parameter."""
    b = call.b
    *given, chosen, _, _ = call.params(f"block_size|block_dim_x block_dim_y? block_dim_z? {option}? dtype? width?")
    stated = 1
    for extent in given:
        stated *= integer(extent or 1, "the size of a block", least=1)
    if stated != b.size:
        if call.c.launching.threads_guessed:
            raise RetryError("threads", stated)
        remedy = "make threads in the launch file agree with it"
        raise InputError(f"{call.name} is told of {stated} threads, but the block has {b.size}", remedy=remedy)
    b.claim(build.reduce_all("and", b.mask), "divergence", f"{call.name} needs every thread of the block")
    if b.size > SIMD_WIDTH:
        b.barrier("block", scratch=True, device=True)
    return chosen


@function("block.sum block.max block.min")
def _block_reduce(call: Call) -> Vector:
    b, op = call.b, _OPS[call.name.removeprefix("block.")]
    value = numbers.vector(call.arg("val"))
    to_all = _whole_block(call, "broadcast")
    total = b.located(build.reduce(op, build.broadcast(reduced(op, value).scalar, (b.size,)), 0))
    if op != "add" and total.dtype.is_float and 1 < b.size // SIMD_WIDTH < SIMD_WIDTH:
        # The lanes that stand for no warp hold the last finite number, not an infinity.
        total = build.binary(op, total, limit(total.dtype, "min_finite" if op == "max" else "max_finite").scalar)
    if to_all is not None and not numbers.literal(to_all):
        total = build.select(build.lt(b.thread, SIMD_WIDTH), total, build.undef(total.dtype))
    return numbers.vector(scalar(total), width=len(value.lanes))


@function("block.broadcast")
def _block_broadcast(call: Call) -> Vector:
    value, source = call.args("val src_thread?")
    _whole_block(call, "unused")
    thread = numbers.offset(source or 0)
    return numbers.vector(value).map(lambda part: build.take(build.broadcast(part, (call.b.size,)), [thread]))


@function("block.prefix_sum")
def _block_prefix(call: Call) -> Vector:
    value = numbers.vector(call.arg("val")).scalar
    exclusive = numbers.literal(_whole_block(call, "exclusive"))
    return scalar(simd.prefix(call.b, "add", value, inclusive=not exclusive, width=call.b.size))
