"""The address normaliser, shared by checking, raising, fitting and the emitters.

It turns `index` expressions into polynomials, simplifies them with what a kernel's launch facts and loops say,
and proves the easy inequalities. Everything that it answers is true; it may fail to see a truth.
"""

from __future__ import annotations

import copy
import math

from tilex.ir import build, walk
from tilex.ir.kernel import Buffer, Kernel
from tilex.ir.normal import Normaliser
from tilex.ir.ops import (
    Binary,
    Body,
    Compare,
    Const,
    Expr,
    For,
    If,
    Load,
    Symbol,
)
from tilex.ir.poly import LAUNCH, Poly, level
from tilex.ir.types import I32, INDEX


class Facts(Normaliser):
    """What holds at every point of one kernel."""

    def __init__(self, kernel: Kernel | None = None) -> None:
        super().__init__()
        if kernel is not None:
            self._learn_launch(kernel)
            self.learn(kernel.body, kernel.buffers)

    def _learn_launch(self, kernel: Kernel) -> None:
        for scalar in kernel.scalars.values():
            if scalar.dtype.is_int:
                self.ranges.define(build.symbol(scalar.name), scalar.dtype.limits, [])
        conditions = []
        for buffer in kernel.buffers.values():
            conditions += [build.ge(extent, 1) for extent in buffer.shape or ()]
            conditions += [build.ge(stride, 0) for stride in buffer.strides or ()]
        conditions += [*kernel.clauses, *(build.ge(size, 1) for size in kernel.grid or ())]
        for scalar in kernel.scalars.values():
            if scalar.bound is not None and scalar.dtype.is_int:
                conditions.append(build.le(scalar.bound, scalar.dtype.limits[1]))
        conditions = list(dict.fromkeys(conditions))
        for condition in conditions:
            self._assume(condition)
        for stride in (stride for buffer in kernel.buffers.values() for stride in buffer.strides or ()):
            self._count_in_elements(stride)
        for condition in conditions:  # again, since each can narrow the atoms of those before it
            self._assume(condition)
        for axis in range(3):
            if kernel.grid is None:
                size = self.poly(build.grid_size(axis))
                self.ranges.define(build.grid_size(axis), (1, I32.limits[1]), [])
            else:
                size = self.poly(kernel.grid[axis]) if axis < len(kernel.grid) else Poly(1)
                self._equal[build.grid_size(axis)] = size
            self._define_range(build.block_index(axis), Poly(0), size)
        self._forget()

    def _count_in_elements(self, stride: Expr) -> None:
        """Where a stride is `nb // 4` exactly, write `nb` as 4 such strides, so that offsets split by it."""
        match stride:
            case Binary("floordiv", Symbol() as pitch, Const(int(size))) if size > 1 and pitch not in self._equal:
                if self.ranges.divisors.get(pitch, 1) % size == 0:
                    elements = self._division_atom("floordiv", Poly.of(pitch), Poly(size))
                    self._byte_strides[Poly.of(pitch)], self._equal[pitch] = (size, elements), elements * size
                    self._forget()

    def learn(self, body: Body, buffers: dict[str, Buffer] | None = None) -> None:
        """Note the range of each loop counter in `body`, and of each value loaded from a buffer that has one."""
        written = walk.written_buffers(body)
        for stmt in walk.statements(body):
            if isinstance(stmt, For):
                start, step = self.poly(stmt.start), self.poly(stmt.step)
                divisor = math.gcd(self.ranges.divisor(start), self.ranges.divisor(step))
                stop = self.poly(stmt.stop)
                # A step that is a size, and goes into the range evenly, ends a whole step short of the stop.
                is_even = step.constant is None and len(step.terms) == 1 and not self._multiples(stop - start, step)[1]
                is_even = is_even and self.ranges.nonnegative(step - 1)
                self._define_range(stmt.counter, start, stop - step + 1 if is_even else stop, divisor)
            elif isinstance(stmt, Load) and buffers and stmt.access.buffer not in written:
                self._learn_load(stmt, buffers[stmt.access.buffer], stmt.result)
            elif isinstance(stmt, If) and buffers and stmt.merges:
                self._learn_choices(stmt, {name: buffer for name, buffer in buffers.items() if name not in written})

    def _learn_choices(self, branch: If, inputs: dict[str, Buffer]) -> None:
        """`found ? ids[i] : -1` has the range of `ids`, with one more skip value."""
        loads: dict[Expr, Load] = {op.result: op for op in (*branch.then, *branch.otherwise) if isinstance(op, Load)}
        for merge in branch.merges:
            for one, other in ((merge.if_true, merge.if_false), (merge.if_false, merge.if_true)):
                if one in loads and loads[one].access.buffer in inputs and (skip := build.int_of(other)) is not None:
                    self._learn_load(loads[one], inputs[loads[one].access.buffer], merge.result, skip)

    def _learn_load(self, load: Load, buffer: Buffer, result: Expr, *skips: int) -> None:
        fill = 0 if build.constant_of(load.access.mask) else build.int_of(load.fill)
        if buffer.values is None or fill is None or load.access.dtype is not buffer.dtype:
            return
        others = [*buffer.values.skips, *skips, *([] if build.constant_of(load.access.mask) else [fill])]
        low, high = self.poly(buffer.values.low), self.poly(buffer.values.high)
        least = min([self.ranges.bounds(low)[0], *others])
        if math.isfinite(least) and all(self.ranges.nonnegative(high - 1 - other) for other in others):
            self._define_range(build.cast(result, INDEX), Poly(int(least)) if others else low, high)

    def _define_range(self, atom: Expr, start: Poly, stop: Poly, divisor: int = 1) -> None:
        value = Poly.of(atom)
        interval = self.ranges.bounds(start)[0], self.ranges.bounds(stop)[1] - 1
        self.ranges.define(atom, interval, [value - start, stop - 1 - value], divisor)
        self._polys.pop(atom, None)
        self._quotients.clear()

    def assuming(self, condition: Expr) -> Facts:
        """These facts, for the elements where `condition` holds. Its tiles must have the rank of those asked about."""
        parts = build.conjuncts(condition)
        scalars, tiles = (build.all_of(p for p in parts if bool(p.shape) == is_tile) for is_tile in (False, True))
        everywhere = self._narrowed(scalars, self._everywhere)
        return everywhere._narrowed(tiles, self._everywhere or everywhere)

    def _narrowed(self, condition: Expr, everywhere: Normaliser | None) -> Facts:
        if not build.conjuncts(condition):
            return self
        other = copy.copy(self)
        other._everywhere = everywhere
        other.ranges, other._equal, other._true = self.ranges.copy(), dict(self._equal), set(self._true)
        other._forget()
        other._assume(condition)
        return other

    def _assume(self, condition: Expr) -> None:
        for part in build.conjuncts(self.pointwise(condition)):
            if not (isinstance(part, Compare) and part.left.dtype is INDEX):
                self._true |= {part, self.simplify(part)}
            elif part.op in ("eq", "ne"):
                self._assume_equality(part)
            else:
                self.ranges.assume(self.slack(part))
            self._forget()

    def _assume_equality(self, test: Compare) -> None:
        difference = self.poly(test.left) - self.poly(test.right)
        if test.op == "ne":
            self._true.add(self._comparison(test))
            for side in (difference, -difference):
                if self.ranges.nonnegative(side):
                    self.ranges.assume(side - 1)
            return
        self.ranges.assume(difference)
        self.ranges.assume(-difference)
        for atom in difference.atoms:
            linear = difference.linear_in(atom)
            if not linear or abs(linear[0]) != 1 or (atom.operands and linear[1].constant is None):
                continue
            value = linear[1] * -linear[0]
            if isinstance(atom, Binary) and atom.op in ("mod", "rem") and not value:
                self._assume_divisible(self.poly(atom.left), self.poly(atom.right).constant)
            if value.constant is not None:
                self._equal[atom] = value
            elif level((atom,)) == LAUNCH:
                self.ranges.add_divisor(atom, self.ranges.divisor(value))

    def _assume_divisible(self, value: Poly, divisor: int | None) -> None:
        if divisor and len(value.terms) == 1:
            [(monomial, c)] = value.terms.items()
            if len(monomial) == 1:
                self.ranges.add_divisor(monomial[0], abs(divisor) // math.gcd(c, divisor))

    def split(self, offset: Expr | Poly, buffer: Buffer) -> tuple[Expr, ...] | None:
        """One index an axis whose sum by the strides is `offset`. Whether each is within its extent is left open."""
        rest = offset if isinstance(offset, Poly) else self.poly(offset)
        strides = [self.poly(stride) for stride in buffer.element_strides]
        for atom in dict.fromkeys(atom for stride in strides for atom in stride.atoms):
            rest, *strides = (self._in_units(poly, atom) for poly in (rest, *strides))
        indices = [Poly(0)] * len(strides)

        def size(axis: int) -> tuple[int, int]:
            return max(((len(monomial), c) for monomial, c in strides[axis].terms.items()), default=(-1, 0))

        for axis in sorted(range(len(strides)), key=size, reverse=True):
            if self.poly(buffer.extents[axis]) != 1 and strides[axis]:
                indices[axis], rest = self._quotient_by(rest, strides[axis])
        return None if rest else tuple(self.expr(index) for index in indices)

    def _in_units(self, poly: Poly, unit: Expr) -> Poly:
        """`16 * k` as `32 * (k // 2)`, where `unit` is that quotient and is exact."""
        match unit:
            case Binary("floordiv", Symbol() as whole, Const(int(size))) if self.divisor(whole) % size == 0:
                factor, rest = poly.divide((whole,))
                return factor * Poly.of(unit) * size + rest
        return poly

    def _quotient_by(self, poly: Poly, stride: Poly) -> tuple[Poly, Poly]:
        if stride.constant:
            return self._multiples(poly, stride)
        if len(stride.terms) == 1:
            [(factors, c)] = stride.terms.items()
            quotient, rest = poly.divide(factors, c)
            whole = max(rest.terms.get(factors, 0) // c, 0) if c > 0 else 0  # 17 * n is 8 rows of 2 * n, and n
            return quotient + whole, rest - stride * whole
        lead = max(stride.terms, key=len)
        quotient = poly.divide(lead, stride.terms[lead])[0]
        return quotient, poly - quotient * stride
