"""Pads every tile to powers of two. The padding follows the elements on each axis, and may hold anything."""

import math
from dataclasses import replace

from tilex.ir import arith, build, elements, walk
from tilex.ir.ops import (
    Access,
    Atomic,
    Body,
    Broadcast,
    Dot,
    Expr,
    For,
    If,
    Iota,
    Load,
    Number,
    Reduce,
    Reshape,
    Stmt,
    Store,
    Var,
    While,
)
from tilex.ir.types import Shape, next_pow2


def padded(shape: Shape) -> Shape:
    return tuple(map(next_pow2, shape))


def _real(shape: Shape, axis: int) -> Expr:
    """Which elements are no padding on one axis."""
    extent = next_pow2(shape[axis])
    return build.TRUE if extent == shape[axis] else build.lt(build.iota(extent, axis, len(shape)), shape[axis])


def _filled(tile: Expr, shape: Shape, axis: int, number: Number) -> Expr:
    return build.select(_real(shape, axis), tile, build.const(number, tile.dtype))


def _keeps_places(before: Shape, after: Shape) -> bool:
    """Whether reshaping a padded tile leaves every element where padding the reshaped tile would put it."""

    def runs(shape: Shape) -> list[int]:
        """An axis with padding starts a run, and the axes without any that follow it join that run."""
        sizes = [1]
        for extent in shape:
            sizes += [1] if extent != next_pow2(extent) else []
            sizes[-1] *= extent
        return sizes

    return runs(before) == runs(after)


class _Padder:
    def __init__(self) -> None:
        self.done: dict[Expr, Expr] = {}

    def __call__(self, root: Expr) -> Expr:
        for expr in walk.postorder([root], self.done):
            self.done[expr] = build.inherit(self.node(expr, [self.done[item] for item in expr.operands]), expr)
        return self.done[root]

    def node(self, expr: Expr, operands: list[Expr]) -> Expr:
        shape = padded(expr.shape)
        match expr:
            case Var() | Iota():
                return expr if shape == expr.shape else replace(expr, shape=shape)
            case Broadcast():
                return build.broadcast(operands[0], shape)
            case Reshape(value) if _keeps_places(value.shape, expr.shape):
                return build.reshape(operands[0], shape)
            case Reshape(value):
                position = elements.flatten(elements.iotas(shape), expr.shape)
                source = elements.flatten(elements.unflatten(position, value.shape), operands[0].shape)
                return build.broadcast(
                    build.take(build.reshape(operands[0], (math.prod(operands[0].shape),)), [source]), shape
                )
            case Reduce(op, value, axis):
                identity = arith.identity(op.removeprefix("arg"), value.dtype)
                return build.reduce(op, _filled(operands[0], value.shape, axis, identity), axis)
            case Dot(left, right):
                rank = len(shape)
                operands = [
                    _filled(operands[0], left.shape, rank - 1, 0),
                    _filled(operands[1], right.shape, rank - 2, 0),
                ]
        return build.rebuild(expr, operands)

    def var(self, var: Var) -> Var:
        return replace(var, shape=padded(var.shape))

    def access(self, access: Access) -> Access:
        inside = [_real(access.shape, axis) for axis in range(len(access.shape))]
        return replace(access, shape=padded(access.shape), mask=build.all_of([access.mask, *inside]))

    def statement(self, original: Stmt) -> list[Stmt]:
        stmt = walk.map_inputs(original, self)
        if isinstance(stmt, Load | Store | Atomic):
            stmt = replace(stmt, access=self.access(stmt.access))
        if isinstance(stmt, Load | Atomic):
            stmt = replace(stmt, result=self.var(stmt.result))
        elif isinstance(stmt, For | While):
            carried = [replace(item, var=self.var(item.var), result=self.var(item.result)) for item in stmt.carried]
            stmt = replace(stmt, carried=tuple(carried))
        elif isinstance(stmt, If):
            stmt = replace(stmt, merges=tuple(replace(item, result=self.var(item.result)) for item in stmt.merges))
        return [stmt]


def pad(body: Body) -> Body:
    return walk.map_statements(body, _Padder().statement)
