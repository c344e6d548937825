"""Finds the matrices that the cube cores can copy by themselves: boxes of contiguous rows in global memory."""

from collections.abc import Mapping

from tilex.ir import build, views, walk
from tilex.ir.elements import Coords, Indexer, at, iotas
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Access, Expr, Load, Select, Undef
from tilex.ir.types import I32, Shape
from tilex.lower.pipes.plan import LONGEST_STRIDE, Window
from tilex.lower.pipes.runs import least


class _Reads(Indexer):
    """Stands a variable for each tile that is read, and keeps where it is read."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[Expr, tuple[Expr, Coords]] = {}

    def opaque(self, tile: Expr, coords: Coords) -> Expr:
        var = build.var(tile.dtype, build.common_shape(*(coord.shape for coord in coords)))
        self.found[var] = tile, coords
        return var


def window_of(access: Access, coords: Coords, kept: Expr, shape: Shape, kernel: Kernel, facts: Facts) -> Window | None:
    """The matrix of `shape` whose elements are those of an access at `coords`, where `kept` holds."""
    buffer = kernel.buffers[access.buffer]
    if buffer.space is not Space.GLOBAL or buffer.dtype is not access.dtype:
        return None
    line = views.affine(facts.simplify(at(views.flat_offset(access, buffer, facts), coords)), shape, facts)
    box = views.box(build.and_(kept, at(access.mask, coords)), shape, facts)
    if not line or build.ONE not in line.steps or box.rest != build.TRUE or set(box.starts) != {build.ZERO}:
        return None
    is_turned = line.steps[1] != build.ONE
    order = slice(None, None, -1 if is_turned else 1)
    rows, cols = [least((stop,), extent, facts) for stop, extent in zip(box.stops, shape, strict=True)][order]
    stride = line.steps[order][0]
    if not facts.within(stride, 1, I32.limits[1]):
        return None
    rows, is_near = build.select(box.guard, rows, 0), facts.within(stride, 1, LONGEST_STRIDE)
    return Window(access.buffer, access.dtype, shape[order], line.base, rows, cols, stride, is_turned, is_near)


def loaded_window(matrix: Expr, loads: Mapping[Expr, Load], kernel: Kernel, facts: Facts) -> Window | None:
    """The window that a matrix is, if it is part of one of `loads`, rearranged or not, with zeros round it."""
    reads, tests = _Reads(), []
    value = reads.at(matrix, iotas(matrix.shape))
    while isinstance(value, Select) and build.constant_of(value.if_false) == 0:
        tests.append(value.condition)
        value = value.if_true
    tile, coords = reads.found.get(value, (value, ()))
    if not (load := loads.get(tile)) or any(walk.depends_on(item, reads.found) for item in (*coords, *tests)):
        return None
    is_zeroed = build.constant_of(load.fill) == 0 or isinstance(load.fill, Undef) or load.access.mask == build.TRUE
    if not is_zeroed or not all(facts.within(coord, 0, n - 1) for coord, n in zip(coords, tile.shape, strict=True)):
        return None
    return window_of(load.access, coords, build.all_of(tests), matrix.shape, kernel, facts)
