"""Operations across the lanes of a SIMD group, as shape ops and reductions."""

from collections.abc import Sequence

from tilex.ir import arith, build
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr
from tilex.ir.types import F32, INDEX
from tilex.lift.threads.builder import Builder

MATRIX_SIDE = 8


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
    return build.take(totals, [build.floordiv(build.iota(b.size), width)])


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


def matrix_position(b: Builder) -> tuple[Expr, Expr]:
    """The row and first column of the two neighbouring elements that a lane holds of an 8 x 8 matrix."""

    def digit(weight: int, base: int) -> Expr:
        return build.mod(build.floordiv(b.thread, weight), base)

    row = build.add(build.mul(digit(16, 2), 4), digit(2, 4))
    return row, build.add(build.mul(digit(8, 2), 4), build.mul(digit(1, 2), 2))


def _matrices(b: Builder, elements: Sequence[Expr]) -> Expr:
    """Each group's matrix, as one tile."""
    extents = (group_count(b), MATRIX_SIDE, MATRIX_SIDE)
    which, row, column = (build.iota(extent, axis, 3) for axis, extent in enumerate(extents))
    weights = [
        (which, SIMD_WIDTH),
        (build.floordiv(row, 4), 16),
        (build.floordiv(column, 4), 8),
        (build.mod(row, 4), 2),
        (build.mod(build.floordiv(column, 2), 2), 1),
    ]
    holder = build.total(build.mul(digit, weight) for digit, weight in weights)
    even, odd = (build.take(build.broadcast(element, (b.size,)), [holder]) for element in elements)
    return build.broadcast(build.select(build.eq(build.mod(column, 2), 0), even, odd), extents)


def matrix_product(b: Builder, left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
    """A lane's two elements of the product of its group's matrices, in f32."""
    dtype = left[0].dtype if left[0].dtype is right[0].dtype else F32
    operands = (_matrices(b, [build.cast(element, dtype) for element in side]) for side in (left, right))
    product = build.located(build.dot(*operands), b.loc)
    row, column = matrix_position(b)
    return [build.take(product, [group(b), row, build.add(column, k)]) for k in range(2)]


def require_whole_groups(b: Builder, what: str) -> None:
    """Claim that each group runs the current code with all its lanes, or not at all."""
    if b.mask.shape or b.size % SIMD_WIDTH:
        running = _by_group(b, "or", build.TRUE, SIMD_WIDTH)
        whole = build.take(build.reduce("and", running, 1), [group(b)])
        b.claim(whole, "divergence", f"{what} needs every lane of the SIMD group")
