"""Fits tables of integers to sums of digits times strides, so that a lane map is known by its values alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilex.ir import build, walk
from tilex.ir.arith import Array
from tilex.ir.evaluate import static_value
from tilex.ir.ops import Expr
from tilex.rewrite.nest import Axis, free_axes, shape_of

#: Tables with more entries than this are not evaluated.
MAX_TABLE = 1 << 16


@dataclass(frozen=True)
class Digits:
    """Entry `p` of a table is `base` plus each digit of `p` times its stride. The least digit comes first."""

    base: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, digits: Sequence[Expr]) -> Expr:
        return build.add(build.total(map(build.mul, digits, self.strides)), self.base)

    def at(self, position: Expr) -> Expr:
        digits = []
        for count, extent in enumerate(self.extents, 1):
            digits.append(position if count == len(self.extents) else build.mod(position, extent))
            position = build.floordiv(position, extent)
        return self.of(digits)


def fit(table: Array | Sequence[int]) -> Digits | None:
    rest = np.asarray(table, np.int64)
    base, extents, strides = int(rest[0]), [], []
    rest = rest - base
    while len(rest) > 1:
        even = rest == rest[1] * np.arange(len(rest))
        run = len(rest) if even.all() else int(even.argmin())
        sizes = (size for size in range(run, 1, -1) if len(rest) % size == 0)
        extent = next((size for size in sizes if (rest.reshape(-1, size) == rest[::size, None] + rest[:size]).all()), 0)
        if not extent:
            return None
        extents.append(extent)
        strides.append(int(rest[1]))
        rest = rest[::extent]
    return Digits(base, tuple(extents), tuple(strides))


def fit_axes(table: Array) -> tuple[int, list[Digits]] | None:
    """A base, and digits for each axis of a table that is their sum."""
    base = int(table.flat[0])
    lines = [np.moveaxis(table, k, 0).reshape(extent, -1)[:, 0] - base for k, extent in enumerate(table.shape)]
    fitted = [digits for line in lines if (digits := fit(line))]
    if len(fitted) < len(lines) or not np.array_equal(sum(np.ix_(*lines), base), table):
        return None
    return base, fitted


def fit_expression(table: Array, axes: Sequence[Expr]) -> Expr | None:
    fitted = fit_axes(table)
    return fitted and build.add(build.total(map(Digits.at, fitted[1], axes)), fitted[0])


def tabulate(expr: Expr, axes: Sequence[Axis]) -> Array | None:
    """The value at every point of `axes`, if it depends on nothing else."""
    if any(item.extent is None for item in axes) or np.prod(shape_of(axes), dtype=float) > MAX_TABLE:
        return None
    table = static_value(expr, dict(zip(axes, np.ix_(*map(np.arange, shape_of(axes))), strict=True)))
    return None if table is None else np.broadcast_to(table, shape_of(axes))


def refitted(index: Expr) -> Expr:
    """An index that follows from its axes alone, as a sum of their digits if it is one."""
    axes = sorted(free_axes(index), key=lambda item: item.id)
    is_plain = all(getattr(node, "op", "add") in ("add", "sub", "mul") for node in walk.postorder([index]))
    table = None if is_plain or not axes else tabulate(index, axes)
    return (None if table is None else fit_expression(table, axes)) or index


def as_product(chosen: Array) -> list[Array] | None:
    """The positions on each axis, if the true entries are all their combinations."""
    positions = [np.unique(coordinates) for coordinates in np.nonzero(chosen)]
    return positions if chosen.any() and chosen[np.ix_(*positions)].all() else None
