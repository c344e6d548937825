"""Which accesses can move whole vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilex.ir import build, walk
from tilex.ir.kernel import Buffer, Space
from tilex.ir.ops import Access, Compare, Expr
from tilex.ir.poly import Poly
from tilex.ir.types import BOOL, INDEX
from tilex.lower.threads.plan import VECTOR_BYTES
from tilex.lower.threads.scalars import Counter, Scalars


@dataclass(frozen=True)
class VectorAccess:
    #: Where this holds, every lane is active.
    guard: Expr
    #: Whether some lanes may be active where the guard fails.
    has_edge: bool


def offset_at(access: Access, buffer: Buffer, coords: Sequence[Expr], scalars: Scalars) -> Expr:
    """Where one element of an access lies, in the buffer's elements."""
    strides = (build.ONE,) if access.flat else buffer.element_strides
    terms = zip(access.index, strides, strict=True)
    return scalars.simplify(build.total(build.mul(scalars.element(index, coords), stride) for index, stride in terms))


def widths(access: Access, buffer: Buffer, most: int) -> list[int]:
    """The vector lengths to try, longest first."""
    if buffer.space is not Space.GLOBAL or access.dtype is BOOL:
        return []
    return [lanes for lanes in (16, 8, 4, 2) if lanes <= most and lanes * access.dtype.size <= VECTOR_BYTES]


def start_of_run(offset: Expr, lane: Counter, access: Access, buffer: Buffer, scalars: Scalars) -> Expr | None:
    """The offset in lane 0, if the other lanes follow it in memory."""
    step, narrower = divmod(access.dtype.size, buffer.dtype.size)
    start = scalars.simplify(build.sub(offset, build.mul(lane.index, step)))
    return None if narrower or walk.depends_on(start, {lane.var}) else start


def as_vector(
    offset: Expr, mask: Expr, lane: Counter, access: Access, buffer: Buffer, scalars: Scalars
) -> VectorAccess | None:
    """The elements that `lane` runs over as one access, if they are contiguous and aligned."""
    start = start_of_run(offset, lane, access, buffer, scalars)
    if start is None or scalars.divisor(start) * buffer.dtype.size % (lane.extent * access.dtype.size):
        return None
    guards, has_edge = [], False
    for test in build.conjuncts(mask):
        if walk.depends_on(test, {lane.var}):
            if (found := _deciding_lane(test, lane, scalars)) is None:
                return None
            test = walk.substitute(test, {lane.index: build.const(found[0])})
            has_edge |= not found[1]
        guards.append(test)
    return VectorAccess(scalars.simplify(build.all_of(guards)), has_edge)


def _deciding_lane(test: Expr, lane: Counter, scalars: Scalars) -> tuple[int, bool] | None:
    """A lane in which the test holds only if it does in all, and whether the lanes always agree."""
    if not (isinstance(test, Compare) and test.left.dtype is INDEX and test.op not in ("eq", "ne")):
        return None
    linear = scalars.slack(test).linear_in(lane.index)
    if linear is None or walk.depends_on(scalars.expr(linear[1]), {lane.var}):
        return None
    step, rest = linear
    last = lane.extent - 1
    least: Poly = rest + min(step * last, 0)
    grain = scalars.ranges.divisor(least - least.offset)
    if grain and least.offset % grain + abs(step) * last < grain:
        return 0, True
    return (0 if step > 0 else last), False
