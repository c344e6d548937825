"""Chooses layouts, so that accesses coalesce and values stay in the threads that use them.

Any choice is correct: a value that another thread holds is fetched by a shuffle or through shared memory.
"""

import math
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Access, Atomic, Body, Dot, Expr, Load, Reduce, Scan, Stmt, Store, Transpose
from tilex.ir.types import Shape, next_pow2
from tilex.lower.threads import vectors
from tilex.lower.threads.layout import Axis, Layout, run_of, spread
from tilex.lower.threads.plan import Abilities
from tilex.lower.threads.prepare import Compute
from tilex.lower.threads.scalars import Read, Scalars
from tilex.lower.threads.units import MatrixUnit

#: For each axis of one space, the axis of another that it follows, or None if it has extent 1.
_AxisMap = tuple[int | None, ...]
#: A shorter contiguous axis is not worth a trip through shared memory.
_SHORTEST_COALESCED = 8
_PRODUCT_RUN, _PRODUCT_COLUMNS = 4, 16


def space_of(stmt: Stmt) -> Hashable:
    """The key of the layout that a statement's loops follow."""
    if isinstance(stmt, Load | Atomic):
        return stmt.result
    return stmt.target if isinstance(stmt, Compute) and not isinstance(stmt.value, Reduce) else id(stmt)


@dataclass(eq=False)
class _Space:
    """A tile variable, or the elements that a store or reduction runs over."""

    shape: Shape
    #: The axis along which its access is contiguous, and the longest vector there.
    contiguous: tuple[int, int] | None = None
    #: The bytes that its access moves.
    traffic: int = 0
    #: For a product, the run that reads its right operand without bank conflicts; else 0.
    product_run: int = 0
    is_scan: bool = False
    #: The layout that a matrix unit gives its sums.
    imposed: Layout | None = None
    #: A reduction's result, whose layout only that reduction decides.
    source: "_Space | None" = None
    #: Spaces that should follow this one, and how.
    followers: list[tuple["_Space", _AxisMap]] = field(default_factory=list)
    reshaped: list["_Space"] = field(default_factory=list)
    layout: Layout | None = None


def choose_layouts(body: Body, kernel: Kernel, scalars: Scalars, abilities: Abilities) -> dict[Hashable, Layout]:
    graph = _Graph(kernel, scalars, abilities.max_lanes)
    for stmt in walk.statements(body):
        graph.add(stmt)
    for target, layout in _sums(body, abilities.matrix_unit, scalars.threads):
        graph.spaces[target].imposed = layout
    for seed in graph.spaces.values():
        if seed.imposed and seed.layout is None:
            _impose(seed, seed.imposed)
    for seed in sorted(graph.spaces.values(), key=lambda space: (-math.prod(space.shape), space.source is not None)):
        if seed.layout is None:
            _lay_out(seed, scalars.threads)
    return {key: space.layout or () for key, space in graph.spaces.items()}


def _sums(body: Body, unit: MatrixUnit, threads: int) -> list[tuple[Expr, Layout]]:
    """The layouts of the products that a matrix unit takes."""
    products: list[tuple[Expr, Dot]] = []
    derived: set[Expr] = set()
    is_chained = False
    for stmt in walk.statements(body):
        if isinstance(stmt, Compute) and isinstance(stmt.value, Dot) and unit.takes(stmt.value):
            is_chained |= walk.depends_on(stmt.value.left, derived)
            products.append((stmt.target, stmt.value))
            derived.add(stmt.target)
        elif isinstance(stmt, Compute) and walk.depends_on(stmt.value, derived):
            derived.add(stmt.target)
    return [(target, unit.sums(dot, threads, is_chained)) for target, dot in products]


class _Graph:
    def __init__(self, kernel: Kernel, scalars: Scalars, max_lanes: int) -> None:
        self.kernel, self.scalars, self.max_lanes = kernel, scalars, max_lanes
        self.spaces: dict[Hashable, _Space] = {}

    def space(self, key: Hashable, shape: Shape) -> _Space:
        return self.spaces.setdefault(key, _Space(shape))

    def add(self, stmt: Stmt) -> None:
        match stmt:
            case Load() | Store() | Atomic():
                space = self.space(space_of(stmt), stmt.access.shape)
                space.contiguous = self.contiguous(stmt.access, 1 if isinstance(stmt, Atomic) else self.max_lanes)
                space.traffic = math.prod(space.shape) * stmt.access.dtype.size
                self.link(space, *walk.inputs(stmt))
            case Compute(target, Reduce(_, value, axis)):
                space, result = self.space(space_of(stmt), value.shape), self.space(target, target.shape)
                result.source = space
                space.followers.append((result, tuple(k for k in range(len(value.shape)) if k != axis)))
                self.link(space, value)
            case Compute(target, Dot(_, right), _, addend):
                space = self.space(target, target.shape)
                space.product_run = (
                    1 if any(isinstance(e, Transpose) for e in (right, *right.operands)) else _PRODUCT_RUN
                )
                self.link(space, *([] if addend is None else [addend]))
            case Compute(target, value):
                space = self.space(target, target.shape)
                space.is_scan |= isinstance(value, Scan)
                self.link(space, value.value if isinstance(value, Scan) else value)

    def coords(self, shape: Shape) -> list[Expr]:
        return [self.scalars.counter(f"axis{k}", n).index if n > 1 else build.ZERO for k, n in enumerate(shape)]

    def link(self, space: _Space, *values: Expr) -> None:
        coords = self.coords(space.shape)
        for read in walk.postorder(self.scalars.element(value, coords) for value in values):
            if not isinstance(read, Read):
                continue
            other = self.spaces[read.tile]
            axes = tuple(coords.index(c) if c in coords and c != build.ZERO else None for c in read.coords)
            moving = [k for k in axes if k is not None]
            if other.shape != tuple(1 if k is None else space.shape[k] for k in axes) or len(set(moving)) < len(moving):
                space.reshaped += [other] if math.prod(other.shape) == math.prod(space.shape) else []
                continue
            if other.source is None:
                space.followers.append((other, axes))
            if math.prod(other.shape) == math.prod(space.shape):
                other.followers.append((space, tuple(axes.index(k) if k in axes else None for k in range(len(coords)))))

    def contiguous(self, access: Access, most: int) -> tuple[int, int] | None:
        buffer, scalars = self.kernel.buffers[access.buffer], self.scalars
        for axis, extent in reversed(list(enumerate(access.shape))):
            for lanes in [*vectors.widths(access, buffer, min(most, extent)), 1] if extent > 1 else []:
                lane, runs = scalars.counter("e", max(lanes, 2)), -(-extent // max(lanes, 2))
                coords = self.coords((*access.shape[:axis], runs, *access.shape[axis + 1 :]))
                coords[axis] = build.add(build.mul(coords[axis], lane.extent), lane.index)
                offset = vectors.offset_at(access, buffer, coords, scalars)
                if lanes == 1:
                    found: object = vectors.start_of_run(offset, lane, access, buffer, scalars)
                else:
                    mask = scalars.element(access.mask, coords)
                    found = vectors.as_vector(offset, mask, lane, access, buffer, scalars)
                if found is not None:
                    return axis, lanes
        return None


def _followers(seed: _Space, fastest: int | None) -> tuple[dict[_Space, _AxisMap], int | None]:
    """The spaces that can follow `seed` and still coalesce, and the axis along which they do."""
    shape, size = seed.shape, math.prod(seed.shape)
    group: dict[_Space, _AxisMap] = {}
    pending: deque[tuple[_Space, _AxisMap]] = deque([(seed, tuple(range(len(shape))))])
    while pending:
        space, axes = pending.popleft()
        if space in group or space.layout is not None:
            continue
        if seed.imposed and space is not seed and (space.is_scan or space.imposed):
            continue
        if space.contiguous and math.prod(space.shape) == size and (along := axes[space.contiguous[0]]) is not None:
            fastest = along if fastest is None else fastest
            if along != fastest and shape[along] >= _SHORTEST_COALESCED:
                continue
        group[space] = axes
        pending += [(other, tuple(None if k is None else axes[k] for k in by)) for other, by in space.followers]
    return group, fastest


def _settle(group: dict[_Space, _AxisMap], layout: Layout) -> None:
    for space, axes in group.items():
        space.layout = tuple(Axis(1) if k is None else layout[k] for k in axes)


def _impose(seed: _Space, layout: Layout) -> None:
    _settle(_followers(seed, len(layout) - 1)[0], layout)


def _lay_out(seed: _Space, threads: int) -> None:
    """Choose one layout for `seed` and for all that can follow it. Its run suits the most bytes."""
    shape, size = seed.shape, math.prod(seed.shape)
    group, fastest = _followers(seed, None)
    votes = Counter({1: 0})
    for space, axes in group.items():
        if space.contiguous and axes[space.contiguous[0]] == fastest:
            votes[space.contiguous[1]] += space.traffic
    run = max(votes, key=lambda lanes: (votes[lanes], lanes))
    product_runs = [space.product_run for space in group if space.product_run]
    is_product = bool(product_runs)
    if fastest is None and shape[:1] == (threads,) and not is_product:
        fastest = 0
    elif fastest is None:
        fastest = max((k for k, extent in enumerate(shape) if extent > 1), default=0)
        run = max((run_of(other.layout) for space in group for other in space.reshaped if other.layout), default=1)
    if shape:
        run = min(product_runs, default=run)
        run = min(run, _floor_pow2(shape[fastest]), next_pow2(-(-size // threads)))
    layout = spread(shape, threads, fastest, run, _PRODUCT_COLUMNS if is_product else threads) if shape else ()
    _settle(group, layout)


def _floor_pow2(value: int) -> int:
    return 1 << value.bit_length() - 1
