"""8 x 8 matrices that a SIMD group holds together. One tile, of shape (groups, 8, 8), holds every group's."""

from functools import cache

from tilex.ir import build
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr
from tilex.ir.types import Shape

SIDE = 8
#: How many elements of a matrix each lane holds.
PER_LANE = SIDE * SIDE // SIMD_WIDTH


def shape_for(threads: int) -> Shape:
    return threads // SIMD_WIDTH, SIDE, SIDE


@cache
def lane_position(thread: Expr) -> tuple[Expr, Expr]:
    """The row and first column of the two neighbouring elements that a lane holds, as on Apple GPUs."""

    def digit(weight: int, base: int) -> Expr:
        return build.mod(build.floordiv(thread, weight), base)

    row = build.add(build.mul(digit(16, 2), 4), digit(2, 4))
    return row, build.add(build.mul(digit(8, 2), 4), build.mul(digit(1, 2), 2))


def by_element(value: Expr, shape: Shape) -> Expr:
    """A value that each thread has, at the elements which that thread holds. Other values stay as they are."""
    if len(value.shape) != 1 or len(shape) != 3:
        return value
    return build.take(value, [_holders(shape)])


@cache
def _holders(shape: Shape) -> Expr:
    group, row, column = (build.iota(extent, axis, 3) for axis, extent in enumerate(shape))
    weights = [
        (group, SIMD_WIDTH),
        (build.floordiv(row, 4), 16),
        (build.floordiv(column, 4), 8),
        (build.mod(row, 4), 2),
        (build.mod(build.floordiv(column, 2), 2), 1),
    ]
    return build.total(build.mul(digit, weight) for digit, weight in weights)


def widest(*values: Expr) -> Shape:
    """The shape that holds each of some uniform values, per-thread values and matrices."""
    return max((value.shape for value in values), key=len)


def widened(value: Expr, shape: Shape) -> Expr:
    return build.broadcast(by_element(value, shape), shape)
