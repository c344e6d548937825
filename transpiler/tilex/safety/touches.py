"""Accesses in one form: pointwise, with a thread axis where there are threads, and one element of the buffer each."""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from itertools import permutations

from tilex.ir import build
from tilex.ir.elements import Indexer, ShallowIndexer, iotas
from tilex.ir.kernel import Buffer, Model, Space
from tilex.ir.ops import Atomic, Broadcast, Expr, Load, Store
from tilex.ir.types import MAX_TILE_ELEMENTS
from tilex.ir.walk import MemoryOp
from tilex.safety.conflicts import role_of
from tilex.safety.encoding import offset_of
from tilex.safety.prover import Prover, comparisons
from tilex.safety.reshaping import suggested_shape
from tilex.safety.sites import Site

_MAX_ORDERED_AXES = 6
_VERBS = {"load": "load from", "store": "store to", "update": "update of"}


class Touch:
    def __init__(self, prover: Prover, site: Site, stmt: MemoryOp, indexer: Indexer, buffer: Buffer) -> None:
        self.site, self.stmt, self.access = site, stmt, stmt.access
        self.buffer = buffer
        self._prover, self._indexer = prover, indexer
        #: The buffer's elements that one value covers. More than one add a last axis to `shape`.
        self.width = -(-self.access.dtype.size // self.buffer.dtype.size)
        shape = self.access.shape
        if prover.kernel.model is Model.THREADS:
            shape = (math.prod(prover.kernel.threads), *shape[1:])
        self.shape = (*shape, self.width) if self.width > 1 else shape
        self.mask = self.pointwise(self.access.mask)

    @property
    def writes(self) -> bool:
        return not isinstance(self.stmt, Load)

    @property
    def verb(self) -> str:
        return ("atomic " if isinstance(self.stmt, Atomic) else "") + _VERBS[role_of(self.stmt)]

    @property
    def value(self) -> Expr | None:
        """What a plain store writes."""
        return self.stmt.value if isinstance(self.stmt, Store) else None

    def conflicts_with(self, other: "Touch") -> bool:
        return self._prover.conflicts.between(self.stmt, other.stmt)

    def pointwise(self, operand: Expr) -> Expr:
        result = self._indexer.at(operand, iotas(self.shape)[: len(operand.shape)])
        return result.value if isinstance(result, Broadcast) else result

    @cached_property
    def offset(self) -> Expr:
        start = self.pointwise(offset_of(self.access, self.buffer))
        return build.add(start, iotas(self.shape)[-1]) if self.width > 1 else start

    @cached_property
    def family(self) -> Hashable:
        """Equal for accesses that differ by a constant alone, as the copies in an unrolled loop do."""
        offset = self._prover.facts.poly(self.offset)
        moved = self.verb, self.buffer.name, self.access.dtype, self.access.shape
        return moved, self.site.frames, self.mask, offset - offset.offset

    @cached_property
    def split(self) -> tuple[Expr, ...] | None:
        """One index an axis that gives the offset. Those of a flat access may leave their extents."""
        if not self.access.flat:
            return tuple(map(self.pointwise, self.access.index))
        prover, whole = self._prover, self._prover.facts.poly(self.offset)
        plain = prover.facts.split(whole, self.buffer)
        # Normal forms join `i // d` and `i % d`, though each may index an axis, and the mask may test one.
        parted = prover.in_digits(whole, comparisons(self.site.frames, self.mask)) if len(plain or ()) > 1 else whole
        if parted != whole and not self.plainly_fits(plain):
            return other if self.plainly_fits(other := prover.facts.split(parted, self.buffer)) else plain
        return plain

    @cached_property
    def indices(self) -> tuple[Expr, ...] | None:
        """`split`, if two accesses meet only where theirs are equal."""
        if len(self.buffer.extents) < 2 or self.split is None or not has_distinct_elements(self._prover, self.buffer):
            return None
        if not self.access.flat:
            return self.split
        prover, fits = self._prover, build.all_of(map(in_range, self.split, self.buffer.extents))
        if self.family not in prover.unsplit and prover.doubt(self.site.frames, fits, self.mask):
            prover.unsplit.add(self.family)
        return None if self.family in prover.unsplit and not self.plainly_inside else self.split

    @cached_property
    def plainly_inside(self) -> bool:
        """Whether each index of `split` is within its extent, as far as can be seen without the solver."""
        return self.plainly_fits(self.split)

    def plainly_fits(self, indices: tuple[Expr, ...] | None, given: Expr = build.TRUE) -> bool:
        fits = build.all_of(map(in_range, indices, self.buffer.extents)) if indices else build.FALSE
        return self._prover.plainly_holds(self.site.frames, fits, build.and_(self.mask, given))

    def in_buffer(self, buffer: Buffer) -> "Touch":
        return Touch(self._prover, self.site, self.stmt, self._indexer, buffer)


class Family(Touch):
    """Stands at `site` for the flat accesses of one family. A last axis runs over their places, and perhaps more."""

    def __init__(self, prover: Prover, members: list[Touch], site: Site) -> None:
        starts = {prover.facts.poly(member.offset).offset: member for member in members}
        lowest = starts[min(starts)]
        super().__init__(prover, site, lowest.stmt, lowest._indexer, lowest.buffer)
        self._step = 1 if self.width > 1 else math.gcd(*(start - min(starts) for start in starts)) or 1
        count = (max(starts) - min(starts)) // self._step + self.width
        self.shape = (*(self.shape[:-1] if self.width > 1 else self.shape), count)
        self.mask = self.pointwise(self.access.mask)

    @property
    def value(self) -> None:
        return None

    @cached_property
    def offset(self) -> Expr:
        start = self.pointwise(offset_of(self.access, self.buffer))
        return build.add(start, build.mul(iotas(self.shape)[-1], self._step))

    @staticmethod
    def can_hold(prover: Prover, members: list[Touch]) -> bool:
        starts = [prover.facts.poly(member.offset).offset for member in members]
        size = (max(starts) - min(starts) + 1) * math.prod(members[0].shape)
        return size <= MAX_TILE_ELEMENTS and all(member.access.flat for member in members)


def in_range(index: Expr, extent: Expr) -> Expr:
    return build.and_(build.ge(index, 0), build.lt(index, extent))


def nesting(buffer: Buffer, order: tuple[int, ...]) -> list[Expr]:
    """Conditions under which each stride steps over all the axes before it in `order`."""
    conditions, last = [], build.as_expr(0)
    for axis in order:
        stride, extent = buffer.element_strides[axis], buffer.extents[axis]
        if extent != build.ONE:
            conditions.append(build.gt(stride, last))
            last = build.add(last, build.mul(build.sub(extent, 1), stride))
    return conditions


def has_distinct_elements(prover: Prover, buffer: Buffer) -> bool:
    if buffer.strides is None:
        return True
    if buffer.name not in prover.distinct_layouts:
        axes = tuple(reversed(range(len(buffer.extents))))
        orders = permutations(axes) if len(axes) <= _MAX_ORDERED_AXES else [axes]
        prover.distinct_layouts[buffer.name] = any(
            prover.plainly_holds((), build.all_of(nesting(buffer, order))) for order in orders
        ) or not prover.doubt((), build.all_of(nesting(buffer, axes)))
    return prover.distinct_layouts[buffer.name]


def all_touches(prover: Prover) -> list[Touch]:
    indexer, buffers = ShallowIndexer(), prover.kernel.buffers
    by_buffer: dict[str, list[Touch]] = {}
    for site in prover.program.sites:
        if isinstance(op := site.stmt, MemoryOp):
            name = op.access.buffer
            by_buffer.setdefault(name, []).append(Touch(prover, site, op, indexer, buffers[name]))
    touches = (touch for group in by_buffer.values() for touch in _in_the_best_shape(prover, group))
    return sorted(touches, key=lambda touch: touch.site.position)


def _in_the_best_shape(prover: Prover, touches: list[Touch]) -> list[Touch]:
    """One buffer's touches, in the shape that their offsets suggest if that suits them better than its own."""
    buffer = touches[0].buffer
    if buffer.space is not Space.GLOBAL or buffer.absent or not all(touch.access.flat for touch in touches):
        return touches
    shape = suggested_shape(prover.facts, buffer, [touch.offset for touch in touches])
    if shape is None or shape == buffer.shape:
        return touches
    reshaped = replace(buffer, shape=shape)
    others = [touch.in_buffer(reshaped) for touch in touches]
    own, suggested = (group[0].plainly_inside + group[-1].plainly_inside for group in (touches, others))
    return others if suggested > own or len(buffer.extents) == 1 else touches
