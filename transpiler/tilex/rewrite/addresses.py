"""Turns flat offsets into one index an axis, wherever each index provably stays within its extent."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.kernel import Buffer
from tilex.ir.ops import Body, Compare, Expr, If, Select, Stmt
from tilex.ir.types import INDEX
from tilex.rewrite import nest
from tilex.rewrite.nest import Fold, NestFacts, Read, Sweep


def in_bounds(read: Read, buffer: Buffer) -> Expr:
    """Whether the element lies in the buffer."""
    extents = buffer.extents
    if read.flat:
        extents = (build.sub(buffer.span, max(read.dtype.size // buffer.dtype.size, 1) - 1),)
    tests = ((build.ge(index, 0), build.lt(index, extent)) for index, extent in zip(read.index, extents, strict=True))
    return build.all_of(test for pair in tests for test in pair)


def _is_flat(expr: Expr) -> bool:
    found: bool | None = expr.__dict__.get("_has_flat_read")
    if found is None:
        found = (isinstance(expr, Read) and expr.flat) or any(map(_is_flat, expr.operands))
        expr.__dict__["_has_flat_read"] = found
    return found


def _compares_indices(test: Expr) -> bool:
    return isinstance(test, Compare) and test.left.dtype is INDEX


class Splitter:
    """Rewrites values that matter only where `condition` holds."""

    def __init__(self, facts: NestFacts) -> None:
        self.facts = facts
        self._done: dict[tuple[Expr, Expr], Expr] = {}

    def value(self, expr: Expr, condition: Expr) -> Expr:
        if not _is_flat(expr):
            return expr
        if (expr, condition) not in self._done:
            conditions = [condition] * len(expr.operands)
            if isinstance(expr, Fold | Select):
                known = [part for part in build.conjuncts(expr.operands[0]) if _compares_indices(part)]
                conditions[1] = build.all_of([condition, *known])
            new = build.rebuild(expr, list(map(self.value, expr.operands, conditions)))
            self._done[expr, condition] = self._split(new, condition) if isinstance(new, Read) else new
        return self._done[expr, condition]

    def _split(self, read: Read, condition: Expr) -> Read:
        buffer = self.facts.kernel.buffers[read.buffer]
        if not read.flat or read.dtype is not buffer.dtype:
            return read
        if len(buffer.extents) == 1 and buffer.strides is None:
            return replace(read, flat=False)
        inside = self.facts.given(condition)
        index = self.facts.split(read.index[0], buffer)
        if index is None:
            return read
        split = replace(read, index=self._carried(list(index), buffer, inside), flat=False)
        return split if inside.proves(in_bounds(split, buffer)) else read

    def _carried(self, index: list[Expr], buffer: Buffer, inside: NestFacts) -> tuple[Expr, ...]:
        """Where one number counts several outer axes of a dense buffer, such as batch and head, its digits."""
        for k in reversed(range(1, len(index) if buffer.strides is None else 0)):
            is_outermost = all(item == build.ZERO for item in index[:k]) and not nest.free_axes(index[k])
            if is_outermost and not inside.proves(build.lt(index[k], buffer.extents[k])):
                digits = build.floordiv(index[k], buffer.extents[k]), build.mod(index[k], buffer.extents[k])
                index[k - 1 : k + 1] = map(self.facts.simplify, digits)
        return tuple(index)

    def sweep(self, sweep: Sweep, condition: Expr) -> Sweep:
        inside = build.and_(condition, sweep.guard)
        values = [self.value(value, inside) for value in sweep.values]
        return replace(sweep.with_values(values), guard=self.value(sweep.guard, condition))

    def body(self, body: Body, condition: Expr = build.TRUE) -> Body:
        return tuple(self._statement(stmt, condition) for stmt in body)

    def _statement(self, stmt: Stmt, condition: Expr) -> Stmt:
        if isinstance(stmt, Sweep):
            return self.sweep(stmt, condition)
        if isinstance(stmt, nest.Changed):
            return stmt
        if isinstance(stmt, If):
            sides = (build.and_(condition, test) for test in (stmt.condition, build.not_(stmt.condition)))
            then, otherwise = map(self.body, (stmt.then, stmt.otherwise), sides)
            stmt = replace(stmt, then=then, otherwise=otherwise)
        else:
            stmt = walk.map_bodies(stmt, lambda inner: self.body(inner, condition))
        return walk.map_inputs(stmt, lambda expr: self.value(expr, condition))
