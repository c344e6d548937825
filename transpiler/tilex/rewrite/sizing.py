"""How much of each axis one tile takes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilex.ir import walk
from tilex.ir.ops import Binary, Expr
from tilex.ir.types import F32, I32
from tilex.rewrite.nest import Axes, Axis, Fold, free_axes

#: What an axis with no end is given at least, when an outer one shares the tile with it.
_LEAST_RUN = 256
#: The least side at which a sum of products is worth a matrix unit.
_LEAST_SIDE = 16


@dataclass(frozen=True)
class Sizing:
    #: The elements of a tile that a loop steps by.
    elements: int
    #: A nest with no more points than this is one tile, with no loop.
    whole: int
    #: The elements of the result of a matrix product, and the length that it sums in one step.
    matrix: int = 1 << 16
    depth: int = 0
    #: Whether a loop steps as far as the source's did, where that was a useful length.
    keeps_steps: bool = False
    #: Whether a sum is kept element by element until its loop ends, as suits threads.
    defers_sums: bool = False

    def sizes(self, axes: Axes, outer: int, roots: Iterable[Expr]) -> dict[Axis, int]:
        """Each axis's share of a tile that has `outer` elements for every point. The innermost is served first."""
        roots = list(roots)
        inner = self._demand(axes, roots)
        whole, elements = self.whole, self.elements
        if any(
            isinstance(node, Fold) and matrix_sides(node) and free_axes(node) & set(axes)
            for node in walk.postorder(roots)
        ):
            whole = elements = self.matrix
        if math.prod(item.extent or math.inf for item in axes) * outer * inner <= whole:
            return {item: item.size for item in axes}
        steps = {item: min(item.step, item.extent or item.step) for item in axes}
        if (
            self.keeps_steps
            and _LEAST_RUN // 8 <= math.prod(steps.values())
            and math.prod(steps.values()) * outer * inner <= whole
        ):
            return steps
        room, sizes = max(elements // (outer * inner), 1), {}
        for item in reversed(axes):
            sizes[item] = item.size if (item.extent or math.inf) <= room else _share(item, room)
            room = max(room // sizes[item], 1)
        return sizes

    def matrix_depths(self, axes: Axes) -> dict[Axis, int]:
        steps = {item: min(item.step, item.extent or item.step) for item in axes}
        if not self.depth and math.prod(steps.values()) >= _LEAST_SIDE:
            return steps
        return Sizing(self.depth or 32, self.depth or 32).sizes(axes, 1, ())

    def _demand(self, axes: Iterable[Axis], roots: list[Expr]) -> int:
        """The elements that the folds inside need for each point of `axes`."""
        most = 1
        for node in walk.postorder(roots):
            if isinstance(node, Fold) and not free_axes(node).isdisjoint(axes) and not matrix_sides(node):
                own = math.prod(item.extent or _LEAST_RUN for item in node.axes)
                most = max(most, min(own * self._demand(node.axes, [node.value]), max(self.elements, _LEAST_RUN)))
        return most


def _share(item: Axis, room: int) -> int:
    """A power of two within `room`; one that divides the axis, if that is not much smaller."""
    size = 1 << room.bit_length() - 1
    even = math.gcd(size, item.extent or size)
    return even if even * 4 >= size else size


def matrix_sides(fold: Fold) -> tuple[Expr, Expr] | None:
    """The two factors, if the fold is a matrix product."""
    value = fold.value
    if fold.op != "add" or not (isinstance(value, Binary) and value.op == "mul") or value.dtype not in (F32, I32):
        return None
    left, right = free_axes(value.left), free_axes(value.right)
    if not (left & right).issuperset(fold.axes) or any(not free_axes(fold.guard) <= side for side in [left | right]):
        return None
    sides = [math.prod(item.extent or _LEAST_SIDE for item in own) for own in (left - right, right - left, fold.axes)]
    least = 2 if fold.unit else _LEAST_SIDE if value.dtype is F32 else math.inf
    return (value.left, value.right) if min(sides) >= least else None
