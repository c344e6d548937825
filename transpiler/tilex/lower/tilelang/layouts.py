"""How the threads of a block share a fragment that no product lays out."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tilex.ir import build, elements, views, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Body, Expr
from tilex.ir.types import Shape
from tilex.lower.tilelang.tensors import VECTOR_BYTES, View, offset_of

_MOST_LANES = 8


@dataclass(frozen=True)
class Layout:
    """Element `coords` is with thread `sum(coord // run % count * stride)`, and with `copies - 1` later ones."""

    #: For each axis: the elements in a row that one thread holds, the threads along it, and their stride.
    axes: tuple[tuple[int, int, int], ...]
    copies: int

    def thread(self, shape: Shape, names: Sequence[str]) -> str:
        terms = []
        for name, extent, (run, count, stride) in zip(names, shape, self.axes, strict=True):
            parts = [f" // {run}" * (run > 1), f" % {count}" * (extent > run * count), f" * {stride}" * (stride > 1)]
            terms += [name + "".join(parts)] * (count > 1)
        spread = math.prod(count for _, count, _ in self.axes)
        return " + ".join([*terms, *[f"{names[-1]}_copy * {spread}"] * (self.copies > 1)])

    def held(self, shape: Shape) -> Shape:
        """The extents of the part that one thread holds."""
        return tuple(extent // count for extent, (_, count, _) in zip(shape, self.axes, strict=True))

    def slot(self, shape: Shape, coords: Sequence[Expr]) -> Expr:
        """An element's place in its thread's part."""
        places = [
            build.add(build.mul(build.floordiv(coord, run * count), run), build.mod(coord, run))
            for coord, (run, count, _) in zip(coords, self.axes, strict=True)
        ]
        return elements.flatten(places, self.held(shape))

    def coords(self, shape: Shape, thread: Expr, slot: Expr) -> list[Expr]:
        """The element in one place of one thread's part."""
        return [
            build.total(
                (
                    build.mul(build.floordiv(place, run), run * count),
                    build.mul(build.mod(build.floordiv(thread, stride), count), run),
                    build.mod(place, run),
                )
            )
            for place, (run, count, stride) in zip(elements.unflatten(slot, self.held(shape)), self.axes, strict=True)
        ]


class Layouts:
    """Tiles of one shape have one layout, which suits the loads and stores of that shape."""

    def __init__(self, body: Body, tensors: dict[str, View], facts: Facts, threads: int) -> None:
        self.threads = threads
        #: For each shape, the bytes of an element that its accesses move, by the longest vector of their type.
        self._lanes: dict[Shape, Counter[int]] = {}
        self._contiguous: dict[Shape, Counter[int]] = {}
        for op in walk.memory_ops(body):
            view, shape = tensors[op.access.buffer], build.squeezed(op.access.shape)
            line = views.affine(offset_of(op.access, view, facts), op.access.shape, facts)
            if shape and line and not view.is_scratch:
                steps = [step for step, extent in zip(line.steps, op.access.shape, strict=True) if extent > 1]
                self._contiguous.setdefault(shape, Counter()).update(
                    k for k, step in enumerate(steps) if step == build.ONE
                )
                lanes = min(VECTOR_BYTES // view.dtype.size, _MOST_LANES)
                self._lanes.setdefault(shape, Counter())[lanes] += view.dtype.size

    def of(self, shape: Shape) -> Layout:
        """A warp runs along the axis that is contiguous in memory; further warps take other rows, if any."""
        votes = self._contiguous.get(shape, Counter())
        fast = max(range(len(shape)), key=lambda axis: (votes[axis], axis))
        traffic = self._lanes.get(shape, Counter())
        lanes = max(traffic, key=lambda count: (traffic[count], count), default=1)
        run = min(lanes, shape[fast], max(math.prod(shape) // self.threads, 1))
        run = run if fast == len(shape) - 1 else 1
        rows = math.prod(shape) // shape[fast]
        used = min(shape[fast] // run, max(SIMD_WIDTH, self.threads // rows))
        axes = {fast: (run, used, 1)}
        for axis in reversed(range(len(shape))):
            if axis != fast:
                count = min(shape[axis], self.threads // used)
                axes[axis] = 1, count, used
                used *= count
        return Layout(tuple(axes[axis] for axis in range(len(shape))), self.threads // used)
