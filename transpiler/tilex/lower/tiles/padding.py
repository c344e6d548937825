"""Pads every tile to powers of two. The padding follows the elements on each axis, and may hold anything."""

import math
from collections.abc import Mapping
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


class _Padder:
    def __init__(self, least: Mapping[int, int]) -> None:
        self.least = least
        self.done: dict[Expr, Expr] = {}

    def extent(self, extent: int) -> int:
        return max(next_pow2(extent), self.least.get(extent, 1))

    def padded(self, shape: Shape) -> Shape:
        return tuple(map(self.extent, shape))

    def real(self, shape: Shape, axis: int) -> Expr:
        """Which elements are no padding on one axis."""
        extent = self.extent(shape[axis])
        return build.TRUE if extent == shape[axis] else build.lt(build.iota(extent, axis, len(shape)), shape[axis])

    def filled(self, tile: Expr, shape: Shape, axis: int, number: Number) -> Expr:
        return build.select(self.real(shape, axis), tile, build.const(number, tile.dtype))

    def runs(self, shape: Shape) -> list[tuple[int, int]]:
        """Sizes before and after padding. An axis with padding starts a run, which those without any then join.

        A reshape between shapes with the same runs leaves every element where padding its result would put it.
        """
        sizes = [(1, 1)]
        for extent in shape:
            sizes += [(1, 1)] if extent != self.extent(extent) else []
            sizes[-1] = sizes[-1][0] * extent, sizes[-1][1] * self.extent(extent)
        return sizes

    def __call__(self, root: Expr) -> Expr:
        for expr in walk.postorder([root], self.done):
            self.done[expr] = build.inherit(self.node(expr, [self.done[item] for item in expr.operands]), expr)
        return self.done[root]

    def node(self, expr: Expr, operands: list[Expr]) -> Expr:
        shape = self.padded(expr.shape)
        match expr:
            case Var() | Iota():
                return expr if shape == expr.shape else replace(expr, shape=shape)
            case Broadcast():
                return build.broadcast(operands[0], shape)
            case Reshape(value) if self.runs(value.shape) == self.runs(expr.shape):
                return build.reshape(operands[0], shape)
            case Reshape(value):
                position = elements.flatten(elements.iotas(shape), expr.shape)
                source = elements.flatten(elements.unflatten(position, value.shape), operands[0].shape)
                return build.broadcast(
                    build.take(build.reshape(operands[0], (math.prod(operands[0].shape),)), [source]), shape
                )
            case Reduce(op, value, axis):
                identity = arith.identity(op.removeprefix("arg"), value.dtype)
                return build.reduce(op, self.filled(operands[0], value.shape, axis, identity), axis)
            case Dot(left, right):
                rank = len(shape)
                operands = [
                    self.filled(operands[0], left.shape, rank - 1, 0),
                    self.filled(operands[1], right.shape, rank - 2, 0),
                ]
        return build.rebuild(expr, operands)

    def var(self, var: Var) -> Var:
        return replace(var, shape=self.padded(var.shape))

    def access(self, access: Access) -> Access:
        inside = [self.real(access.shape, axis) for axis in range(len(access.shape))]
        return replace(access, shape=self.padded(access.shape), mask=build.all_of([access.mask, *inside]))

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


def pad(body: Body, least: Mapping[int, int] | None = None) -> Body:
    """`least` gives the extents that must be padded further than to the next power of two."""
    return walk.map_statements(body, _Padder(least or {}).statement)
