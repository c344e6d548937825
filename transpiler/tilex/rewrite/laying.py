"""Lays the values of the nest form over tiles. A read becomes a masked load."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from tilex.ir import build, ops, walk
from tilex.ir.elements import flatten
from tilex.ir.ops import Cast, Const, Expr, Load, Select, Take
from tilex.ir.types import BOOL, INDEX, Shape
from tilex.rewrite import nest
from tilex.rewrite.addresses import in_bounds
from tilex.rewrite.nest import (
    Axes,
    Axis,
    Fold,
    NestFacts,
    NotRewrittenError,
    Read,
    Tile,
    free_axes,
    shape_of,
)
from tilex.rewrite.scopes import Scopes
from tilex.rewrite.sizing import Sizing

#: Conditions on the tile's axes, outside which a value does not matter.
Guards = tuple[Expr, ...]


def arranged(value: Expr, own: Axes, dims: Axes) -> Expr:
    """A tile over `own`, as one over `dims`."""
    if not value.shape or own == dims:
        return value
    value = build.transpose(value, tuple(own.index(item) for item in dims if item in own))
    extents = iter(value.shape)
    return build.reshape(value, tuple(next(extents) if item in own else 1 for item in dims))


def guards_for(expr: Expr, guards: Guards) -> Guards:
    return tuple(guard for guard in guards if free_axes(guard) <= free_axes(expr))


def with_guard(guards: Guards, condition: Expr) -> Guards:
    parts = (part for part in build.conjuncts(condition) if free_axes(part) and nest.is_positional(part))
    return tuple(dict.fromkeys((*guards, *parts)))


def _is_one_read(value: Expr) -> bool:
    """Whether it is simple enough that a narrower mask on its load cannot make much be computed twice."""
    sources = [node for node in walk.postorder([value]) if isinstance(node, Read | Fold | Take)]
    return len(sources) == 1 and isinstance(sources[0], Read)


class Layer(Scopes, ABC):
    def __init__(self, facts: NestFacts, sizing: Sizing) -> None:
        self.facts, self.sizing, self.kernel = facts, sizing, facts.kernel
        super().__init__()
        #: The last write to each buffer so far.
        self.written: dict[str, int] = {}
        #: Expressions that will be needed soon, whose folds may share a loop with one that is needed now.
        self.upcoming: list[tuple[bool, Sequence[Expr]]] = []
        #: Values that are known to lie between 0 and 1.
        self.fractions: set[Expr] = set()
        #: The mask and the fill of each load.
        self.loads: dict[Expr, tuple[Expr, Expr]] = {}

    @abstractmethod
    def fold(self, fold: Fold, dims: Axes, guards: Guards) -> Expr: ...

    def whole(self, expr: Expr) -> Expr:
        """A scalar with no free axis, or a whole tile."""
        if isinstance(expr, Tile):
            return build.broadcast(self.lay(expr.value, expr.axes, ()), expr.shape)
        if not expr.shape:
            return self.lay(expr, (), ())
        return build.rebuild(expr, [self.whole(operand) for operand in expr.operands])

    def lay(self, expr: Expr, dims: Axes, guards: Guards) -> Expr:
        """`expr` at every point of `dims`: a scalar, or a tile of that rank which broadcasts to their extents."""
        if isinstance(expr, Axis):
            return build.iota(expr.size, dims.index(expr), len(dims))
        if not expr.operands and not isinstance(expr, Read):
            return expr
        own = tuple(item for item in dims if item in free_axes(expr))
        if own != dims and not (own and expr.dtype in (INDEX, BOOL) and nest.is_positional(expr)):
            return arranged(self.lay(expr, own, guards), own, dims)
        key = expr, dims, (guards := guards_for(expr, guards))
        if (value := self.recall(key)) is None:
            value = self.remember(key, build.inherit(self.computed(expr, dims, guards), expr))
        return value

    def computed(self, expr: Expr, dims: Axes, guards: Guards) -> Expr:
        match expr:
            case Read():
                return self.load(expr, dims, guards, build.TRUE, build.const(0, expr.dtype))
            case Select(test, Read() as read, Const() | ops.Undef() as fill) if free_axes(test) <= free_axes(read):
                return self.load(
                    read, dims, guards, test, fill if isinstance(fill, Const) else build.const(0, fill.dtype)
                )
            case Select(test, Cast(Read() as read), Const() as fill) if (
                build.cast(build.cast(fill, read.dtype), fill.dtype) == fill
            ):
                return build.cast(
                    self.lay(build.select(test, read, build.cast(fill, read.dtype)), dims, guards), fill.dtype
                )
            case Select(test, if_true, Const() as fill) if _is_one_read(if_true):
                value = self.lay(if_true, dims, with_guard(guards, test))
                return build.select(self.lay(test, dims, guards), value, fill)
            case Fold():
                return self.fold(expr, dims, guards)
            case Take(value, coords) if order := self.digit_order(flatten(coords, value.shape), dims, value.shape):
                return arranged(build.reshape(self.whole(value), shape_of(order)), order, dims)
            case Take(value, coords):
                return build.take(self.whole(value), [self.lay(coord, dims, guards) for coord in coords])
        return build.rebuild(
            expr, [self.whole(item) if item.shape else self.lay(item, dims, guards) for item in expr.operands]
        )

    def digit_order(self, position: Expr, dims: Axes, shape: Shape) -> Axes | None:
        """The axes in the order in which they are the digits of `position`, if it counts through a whole tile."""
        order = tuple(sorted(dims, key=lambda item: -self.facts.stride(position, item).offset))
        is_plain = self.facts.poly(position) == self.facts.poly(flatten(order, shape_of(order)))
        return order if is_plain and math.prod(shape_of(order)) == math.prod(shape) else None

    def load(self, read: Read, dims: Axes, guards: Guards, test: Expr, fill: Expr) -> Expr:
        own = self.facts.ordered(dims, [read])
        wanted = build.all_of([*guards, test])
        inside = self.facts.given(wanted)
        edges = build.conjuncts(self.facts.simplify(in_bounds(read, self.kernel.buffers[read.buffer])))
        mask = self.lay(
            self.facts.simplify(build.all_of([*guards, *(e for e in edges if not inside.proves(e))])), own, ()
        )
        mask = build.and_(mask, self.lay(test, own, guards))
        index = [self.lay(item, own, guards) for item in read.index]
        access = build.access(read.buffer, read.dtype, index, mask, flat=read.flat, shape=shape_of(own))
        key = replace(access, mask=build.TRUE), read.epoch
        if (result := self.reloaded(key, access.mask, fill)) is None:
            if read.epoch is not None and self.written.get(read.buffer, 0) > read.epoch:
                raise NotRewrittenError
            result = build.var(read.dtype, access.shape, read.name, read.loc)
            with self.hoisted([*index, mask, replace(read, index=())]):
                self.emit(Load(result, access, fill, loc=read.loc))
                self.remember(key, result)
                self.loads[result] = access.mask, fill
        return arranged(result, own, dims)

    def reloaded(self, key: object, mask: Expr, fill: Expr) -> Expr | None:
        """The value of an earlier load of the same elements, if it has all that are wanted."""
        if (earlier := self.recall(key)) is None or self.loads[earlier] == (mask, fill):
            return earlier
        its_mask, its_fill = self.loads[earlier]
        if not self.facts.assuming(mask).proves(its_mask):
            return None
        return (
            earlier
            if fill == its_fill and self.facts.assuming(its_mask).proves(mask)
            else build.select(mask, earlier, fill)
        )
