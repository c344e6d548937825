"""Operations across the lanes of a SIMD group, as shape ops and reductions."""

from tilex.ir import arith, build
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr
from tilex.ir.types import INDEX
from tilex.lift.threads.builder import Builder


def lane(b: Builder, width: int = SIMD_WIDTH) -> Expr:
    return b.thread if b.size <= width else build.mod(b.thread, width)


def group(b: Builder, width: int = SIMD_WIDTH) -> Expr:
    return build.ZERO if b.size <= width else build.floordiv(b.thread, width)


def group_count(b: Builder, width: int = SIMD_WIDTH) -> int:
    return -(-b.size // width)


def _by_group(b: Builder, op: str, value: Expr, width: int) -> Expr:
    """One row a group, with the op's identity in the lanes that are idle or missing."""
    identity = build.const(arith.identity(op, value.dtype), value.dtype)
    lanes = build.broadcast(build.select(b.mask, value, identity), (b.size,))
    groups = group_count(b, width)
    if groups * width != b.size:
        padded = build.iota(groups * width)
        lanes = build.select(build.lt(padded, b.size), build.take(lanes, [padded]), identity)
    return build.reshape(lanes, (groups, width))


def combine(b: Builder, op: str, value: Expr, width: int = SIMD_WIDTH) -> Expr:
    """The reduction of a group's running lanes, in each of them."""
    totals = build.located(build.reduce(op, _by_group(b, op, value, width), 1), b.loc)
    return build.take(totals, [group(b, width)])


def prefix(b: Builder, op: str, value: Expr, *, inclusive: bool, width: int = SIMD_WIDTH) -> Expr:
    running = build.located(build.scan(op, _by_group(b, op, value, width), 1), b.loc)
    flat = build.reshape(running, (group_count(b, width) * width,))
    if inclusive:
        return build.take(flat, [build.iota(b.size)])
    earlier = build.take(flat, [build.sub(build.iota(b.size), 1)])
    return build.select(build.gt(lane(b, width), 0), earlier, build.const(arith.identity(op, value.dtype), value.dtype))


def shuffle(b: Builder, value: Expr, source: Expr, width: int = SIMD_WIDTH) -> Expr:
    """The value in lane `source` of each thread's group: undefined if that lane is idle or missing."""
    lanes = build.broadcast(build.select(b.mask, value, build.undef(value.dtype)), (b.size,))
    return build.take(lanes, [build.add(build.mul(group(b, width), width), build.cast(source, INDEX))])


def require_whole_groups(b: Builder, what: str, width: int = SIMD_WIDTH) -> None:
    """Claim that each group runs the current code with all its lanes, or not at all."""
    if b.mask.shape or b.size % width:
        running = _by_group(b, "or", build.TRUE, width)
        whole = build.take(build.reduce("and", running, 1), [group(b, width)])
        b.claim(whole, "divergence", f"{what} needs every lane of the SIMD group")
