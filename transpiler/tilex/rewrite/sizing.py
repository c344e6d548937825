"""How much of each axis one tile takes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tilex.ir import walk
from tilex.ir.ops import Binary, Expr
from tilex.ir.types import F32, I32, next_pow2
from tilex.rewrite.nest import RESCALED, Axes, Axis, Fold, Read, free_axes, varying

#: The least side at which a sum of products is worth a matrix unit, and the least step of a loop worth keeping.
_LEAST_SIDE, _LEAST_STEP = 16, 32
#: A source that steps no further than this along a row expects short rows, so a tile takes several.
_SHORT_ROW = 128
_MOST_SPLIT_SUMS = 64 * 128


@dataclass(frozen=True)
class Sizing:
    #: The elements of a tile that a loop steps by.
    elements: int
    #: A nest with no more points than this is one tile, with no loop.
    whole: int
    #: What a long fold is given, when an outer axis shares the tile with it.
    run: int = 256
    #: The rows, columns and depth of a matrix product.
    matrix: tuple[int, int, int] = (256, 256, 32)
    #: Whether a loop steps as far as the source's did, where that was a useful length.
    keeps_steps: bool = False
    #: Whether a sum is kept element by element until its loop ends, as suits threads.
    defers_sums: bool = False
    #: Whether the matrix units are much faster on 16-bit floats, so that it pays to split an f32 operand into some.
    splits_products: bool = False

    def halved(self) -> Sizing:
        sides = list(self.matrix)
        sides[sides.index(max(sides))] = max(max(sides) // 2, _LEAST_SIDE)
        elements = self.elements // 2
        matrix = sides[0], sides[1], sides[2]
        return replace(self, elements=elements, whole=self.whole // 2, run=min(self.run, elements), matrix=matrix)

    def splits(self, sums: int) -> bool:
        """Whether to split a product with this many sums, which are then held once for each part."""
        return self.splits_products and sums <= _MOST_SPLIT_SUMS

    def sizes(self, axes: Axes, outer: Axes, roots: Iterable[Expr]) -> dict[Axis, int]:
        """Each axis's share of a tile that already has the axes `outer`. The innermost is served first."""
        nodes = list(walk.postorder(roots))
        folds = [node for node in nodes if isinstance(node, Fold) and free_axes(node).intersection(axes)]
        for fold in folds:
            if (sides := matrix_sides(fold)) and (sizes := self._matrix_sizes(axes, sides)):
                return sizes
        # Each tile in play: its axes, and the elements that it has for every point of them.
        tiles = [(frozenset(outer + axes), 1), *((free_axes(f), self._demand(f)) for f in folds if not matrix_sides(f))]
        fixed = {item: item.size for item in outer}

        def largest(sizes: Mapping[Axis, float], along: Axis | None = None) -> float:
            chosen = ((own, need) for own, need in tiles if along is None or along in own)
            return max(need * math.prod(n for a, n in {**fixed, **sizes}.items() if a in own) for own, need in chosen)

        if largest({item: item.extent or math.inf for item in axes}) <= self.whole:
            return {item: item.size for item in axes}
        steps = {item: min(item.step, item.extent or item.step) for item in axes}
        if self.keeps_steps and math.prod(steps.values()) >= _LEAST_STEP and largest(steps) <= self.whole:
            return steps
        contiguous = {item for node in nodes if isinstance(node, Read) for item in _fastest(node, axes)}
        tiles = [(own, min(need, _LEAST_SIDE) if own & contiguous else need) for own, need in tiles]
        side = next_pow2(math.isqrt(self.elements)) if len(contiguous) > 1 else self.elements
        sizes = {}
        for item in reversed(axes):
            room = self.elements // int(largest(sizes, item))
            if item == axes[-1] != axes[0] and not (item.extent or folds) and _LEAST_STEP <= item.step <= _SHORT_ROW:
                room = min(room, max(next_pow2(item.step), _SHORT_ROW // 2))
            elif item.extent is None and sizes and not contiguous - {axes[-1]}:  # rows may be few, as heads are
                room = max(room // 2, min(room, _LEAST_SIDE))
            sizes[item] = _share(item, min(room, side) if item in contiguous else room)
        return sizes

    def _matrix_sizes(self, axes: Axes, sides: tuple[Expr, Expr]) -> dict[Axis, int] | None:
        left, right = (
            [item for item in axes if item in free_axes(a) and item not in free_axes(b)]
            for a, b in (sides, sides[::-1])
        )
        if not (left and right):
            return None
        if math.prod(item.extent or math.inf for item in axes) <= 2 * self.matrix[0] * self.matrix[1]:
            return {item: item.size for item in axes}
        sizes = dict.fromkeys(axes, 1)
        rows, columns = sorted((left, right), key=lambda side: axes.index(side[-1]))
        for side, room in ((rows, self.matrix[0]), (columns, self.matrix[1])):
            for item in reversed(side):
                sizes[item] = _share(item, room)
                room //= sizes[item]
        room = self.matrix[0] * self.matrix[1] // math.prod(sizes.values())
        for item in reversed(axes):
            if item not in (*rows, *columns) and item.extent and item.extent <= room:
                sizes[item], room = item.extent, room // item.extent
        return sizes

    def matrix_depths(self, fold: Fold) -> dict[Axis, int]:
        """A factor that is itself a sum is taken whole, as the other folds that use it take it."""
        axes, inner = fold.axes, (node for node in walk.postorder([fold.value]) if isinstance(node, Fold))
        is_short = math.prod(item.extent or math.inf for item in axes) <= 2 * self.matrix[1]
        if is_short and any(free_axes(node).intersection(axes) for node in inner):
            return {item: item.size for item in axes}
        steps = {item: min(item.step, item.extent or item.step) for item in axes}
        if self.keeps_steps and math.prod(steps.values()) >= _LEAST_SIDE:
            return steps
        return Sizing(self.matrix[2], 2 * self.matrix[2]).sizes(axes, (), ())

    def rescaled_steps(self, fold: Fold, outer: Axes) -> dict[Axis, int]:
        """Every trip reduces its exponents and scales its sums, so a product with few rows takes longer ones."""
        if not (sides := matrix_sides(fold)):
            return self.sizes(fold.axes, outer, [fold.value])
        rows = math.prod(item.size for item in outer if item in free_axes(sides[0]))
        depth = self.matrix[2] * (2 if rows <= _LEAST_SIDE else 1)
        return Sizing(depth, depth).sizes(fold.axes, (), ())

    def _demand(self, fold: Fold) -> int:
        """The elements that a fold needs for each point outside it."""
        inner = [node for node in varying([fold.value], fold.axes) if isinstance(node, Fold)]
        own = math.prod(item.extent or self.run for item in fold.axes) * max(map(self._demand, inner), default=1)
        return own if own <= self.elements else self.run


def _fastest(read: Read, axes: Axes) -> list[Axis]:
    """The axis along which a read of several axes is contiguous, if it is one of `axes`."""
    if len(free_axes(read)) < 2 or read.flat:
        return []
    return [item for item in axes if free_axes(read.index[-1]) == {item}]


def _share(item: Axis, room: int) -> int:
    """All of the axis, or a power of two within `room`: one that divides it, if that is not much smaller."""
    if item.extent and item.extent <= room:
        return item.extent
    size = next_pow2(max(room, 1) + 1) // 2
    even = math.gcd(size, item.extent or size)
    return even if even * 4 >= size else size


def matrix_sides(fold: Fold) -> tuple[Expr, Expr] | None:
    """The two factors, if the fold is a matrix product."""
    value = fold.value
    is_product = fold.op == RESCALED or (fold.op == "add" and isinstance(value, Binary) and value.op == "mul")
    if not is_product or value.dtype not in (F32, I32):
        return None
    first, second = value.operands
    left, right = free_axes(first), free_axes(second)
    if not (left & right).issuperset(fold.axes) or not free_axes(fold.guard) <= left | right:
        return None
    sides = [math.prod(item.extent or _LEAST_SIDE for item in own) for own in (left - right, right - left, fold.axes)]
    least, middle, _ = sorted(sides)
    is_worth_it = least >= 2 if fold.unit else value.dtype is F32 and least >= 4 and middle >= _LEAST_SIDE
    return (first, second) if is_worth_it else None
