"""How a tile lies over a block's threads and their registers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from tilex.ir import build
from tilex.ir.elements import Coords
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr
from tilex.ir.types import Shape, next_pow2
from tilex.lower.threads.plan import Code, Loop, Statement
from tilex.lower.threads.scalars import THREAD_PLACES, Counter, Scalars

#: A nest with more trips than this is left rolled: its arrays would not fit in registers anyway.
_LONGEST_UNROLLED = 256


class Digit(NamedTuple):
    """`thread // stride % size`."""

    size: int
    stride: int

    def of(self, thread: Expr) -> Expr:
        return build.mod(build.floordiv(thread, self.stride), self.size)


@dataclass(frozen=True)
class Axis:
    """Coordinate `(repeat * threads + digit) * run + element`, where `digit` joins `digits` of the thread's number.

    The least significant comes first, and those that pick lanes come before those that pick SIMD groups.
    Coordinates from `extent` up are padding: they have registers, but no meaning.
    """

    extent: int
    run: int = 1
    digits: tuple[Digit, ...] = ()

    @property
    def threads(self) -> int:
        return math.prod(digit.size for digit in self.digits)

    @property
    def repeats(self) -> int:
        return -(-self.extent // (self.run * self.threads))

    @property
    def padded(self) -> int:
        return self.repeats * self.threads * self.run

    @property
    def lane_digits(self) -> list[Digit]:
        """The parts of its digits that differ within a SIMD group."""
        return [Digit(min(size, SIMD_WIDTH // stride), stride) for size, stride in self.digits if stride < SIMD_WIDTH]

    @property
    def lanes(self) -> int:
        """How many of its threads are in one SIMD group."""
        return math.prod(digit.size for digit in self.lane_digits)

    def _places(self) -> Iterable[tuple[Digit, int]]:
        return zip(self.digits, accumulate((digit.size for digit in self.digits), mul, initial=1), strict=False)

    def digit(self, thread: Expr) -> Expr:
        return build.total(build.mul(digit.of(thread), place) for digit, place in self._places())

    def distance_to(self, coord: Expr, thread: Expr) -> Expr:
        """What to add to a thread's number to reach one that holds a coordinate."""
        moves = ((Digit(d.size, place * self.run).of(coord), d) for d, place in self._places())
        return build.total(build.mul(build.sub(wanted, digit.of(thread)), digit.stride) for wanted, digit in moves)


#: At most one axis has a run. Threads that differ only in digits that no axis uses hold copies.
Layout = tuple[Axis, ...]


def spread(shape: Shape, threads: int, fastest: int, run: int, widest: int) -> Layout:
    """Neighbouring threads take neighbouring runs of axis `fastest`, up to `widest` of them; then the other axes."""
    order = [fastest, *(k for k in reversed(range(len(shape))) if k != fastest and shape[k] > 1)]
    axes = [Axis(extent) for extent in shape]
    stride = 1
    for k in order:
        left, length = threads // stride, run if k == fastest else 1
        wanted = -(-shape[k] // length)
        share = left if wanted >= left else math.gcd(next_pow2(wanted), left)
        if k != order[-1]:
            if wanted % share:  # fewer threads, if that saves padding
                share = max(math.gcd(wanted, share), math.gcd(share, SIMD_WIDTH))
            share = math.gcd(share, widest) if k == fastest and widest < share else share
        axes[k] = Axis(shape[k], length, (Digit(share, stride),) if share > 1 else ())
        stride *= share
    return tuple(axes)


def run_of(layout: Layout) -> int:
    return max((axis.run for axis in layout), default=1)


def register_extents(layout: Layout, lanes: int = 1) -> Shape:
    """The array that holds one thread's share, in vectors of `lanes`."""
    return build.squeezed((*(axis.repeats for axis in layout), run_of(layout) // lanes, lanes))


def register_indices(layout: Layout, coords: Sequence[Expr], lanes: int = 1) -> list[Expr]:
    pairs = list(zip(layout, coords, strict=True))
    indices = [build.floordiv(coord, axis.run * axis.threads) for axis, coord in pairs if axis.repeats > 1]
    for axis, coord in pairs:
        if axis.run > lanes:
            indices.append(build.floordiv(build.mod(coord, axis.run), lanes))
        if axis.run > 1 and lanes > 1:
            indices.append(build.mod(coord, lanes))
    return indices


def first_copy(layout: Layout, scalars: Scalars) -> Expr:
    """Whether this thread is the first of those that hold the same elements."""
    thread, tests, covered = scalars.thread.index, [], 1
    for size, stride in sorted((digit for axis in layout for digit in axis.digits), key=lambda digit: digit.stride):
        tests.append(build.lt(build.mod(thread, stride), covered) if covered > 1 else _is_zero(thread, stride))
        covered = stride * size
    tests.append(build.lt(thread, covered) if covered > 1 else build.eq(thread, 0))
    return scalars.simplify(build.all_of(tests))


def _is_zero(thread: Expr, modulus: int) -> Expr:
    return build.eq(build.mod(thread, modulus), 0)


@dataclass(frozen=True)
class Nest:
    """Loops over one thread's share of a tile, outermost first, and the element that they are at."""

    layout: Layout
    counters: tuple[Counter, ...]
    coords: Coords

    def inside(self, axes: Iterable[int] | None = None) -> Expr:
        """Whether the element is no padding."""
        chosen = range(len(self.layout)) if axes is None else axes
        padded = (k for k in chosen if self.layout[k].padded > self.layout[k].extent)
        return build.all_of(build.lt(self.coords[k], self.layout[k].extent) for k in padded)

    def around(self, *body: Statement) -> Code:
        return loops(self.counters, body)


def nest(layout: Layout, scalars: Scalars, lanes: int = 1) -> Nest:
    """With `lanes` above 1, the last counter runs over one vector."""
    counters: list[Counter] = []

    def counted(role: str, extent: int) -> Expr:
        if extent == 1:
            return build.ZERO
        counters.append(scalars.counter(role, extent))
        return counters[-1].index

    repeats = [counted(f"r{len(counters) or ''}", axis.repeats) for axis in layout]
    run = run_of(layout)
    lanes = run if lanes == 1 else lanes
    within = build.add(build.mul(counted("part", run // lanes), lanes), counted("e", lanes))
    coords = []
    for axis, name in zip(layout[::-1], THREAD_PLACES, strict=False):
        scalars.places.setdefault(scalars.poly(build.mul(axis.digit(scalars.thread.index), axis.run)), name)
    for axis, repeat in zip(layout, repeats, strict=True):
        start = build.mul(build.add(build.mul(repeat, axis.threads), axis.digit(scalars.thread.index)), axis.run)
        coords.append(scalars.simplify(build.add(start, within) if axis.run > 1 else start))
    return Nest(layout, tuple(counters), tuple(coords))


def loops(counters: Sequence[Counter], body: Sequence[Statement]) -> Code:
    code, trips = tuple(body), 1
    for counter in reversed(counters):
        trips *= counter.extent
        stop = build.const(counter.extent)
        code = (Loop(counter.var, build.ZERO, stop, build.ONE, code, unrolled=trips <= _LONGEST_UNROLLED),)
    return code
