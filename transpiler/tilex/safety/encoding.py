"""One element of a tile, in one run of a statement, as a term for the solver.

What has no exact spelling becomes an uninterpreted function of the element and of the blocks and trips that it
may vary with. So every real execution is a model, but a model is sure to be real only while `exact` holds.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tilex.ir import arith, build, ops, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer
from tilex.ir.ops import Expr
from tilex.ir.ranges import Interval
from tilex.ir.types import BOOL, INDEX, DType, Shape
from tilex.safety import integers, smt
from tilex.safety.cells import Limit, holds_stored_integers
from tilex.safety.counts import RunningCounts
from tilex.safety.sites import GRID_AXES, Frames, Program, Site
from tilex.safety.smt import Formula, Term
from tilex.safety.tickets import Ticket, Tickets

Coords = tuple[Term, ...]
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=", "ne": "distinct"}
#: Anything deeper in an expression is left uninterpreted.
_MAX_DEPTH = 120
_MAX_SPELLED_TABLE = 256
_MAX_SPELLED_REDUCTION = 4


@dataclass(frozen=True)
class Instance:
    """A block and a trip of each loop. An axis that `fixed` leaves out is an unknown of this `side`."""

    side: str
    fixed: Mapping[int, Term] = field(default_factory=dict)

    def moved(self, changes: Mapping[int, Term]) -> "Instance":
        return Instance(self.side, {**self.fixed, **changes})


@dataclass(frozen=True)
class Read:
    """An element of an integer input that the formula mentions. `counts` holds if it is loaded, and in bounds."""

    buffer: Buffer
    offset: Term
    value: Term
    counts: Term


def offset_of(access: ops.Access, buffer: Buffer) -> Expr:
    if access.flat:
        return access.index[0]
    return build.total(map(build.mul, access.index, buffer.element_strides))


def _sort(dtype: DType) -> str:
    return "Bool" if dtype is BOOL else "Int"


class Encoder:
    def __init__(
        self,
        program: Program,
        facts: Facts,
        invariants: Mapping[Expr, Sequence[Expr]],
        limits: Mapping[str, Sequence[Limit]],
        wraps: bool = True,
    ) -> None:
        self.formula = Formula()
        self.program = program
        self.exact = True
        #: Whether machine arithmetic was met. With `wraps` off, it is read as if it never wrapped.
        self.may_wrap = False
        self.symbols: dict[str, Term] = {}
        self.reads: list[Read] = []
        #: The loops whose running integers were met.
        self.loops: dict[Site, None] = {}
        #: The scratch buffers whose integers were met.
        self.cells: dict[str, None] = {}
        #: The blocks, trips and coordinates that a witness should keep small.
        self.positions: dict[Term, None] = {}
        self._facts, self._invariants, self._wraps = facts, invariants, wraps
        self._limits = limits
        self._counts = RunningCounts(self.formula, facts)
        self._tickets = Tickets(self.formula, program, facts)
        self._focus: list[tuple[Term, int]] = []
        self._terms: dict[tuple[Expr, Coords, Coords], Term] = {}
        self._described: set[Term] = set()
        self._depth = 0

    def element(self, shape: Shape) -> Coords:
        """The coordinates of some element of a tile."""
        coords = []
        for extent in shape:
            coord = self.formula.unknown(("coordinate", len(self._focus))) if extent > 1 else "0"
            if extent > 1:
                self.formula.require(smt.within(coord, 0, extent - 1))
                self._focus.append((coord, extent))
                self.positions[coord] = None
            coords.append(coord)
        return tuple(coords)

    def position(self, instance: Instance, axis: int) -> Term:
        """The block's index on an axis of the grid, or the number of a loop's trip."""
        if axis in instance.fixed:
            return instance.fixed[axis]
        grid = self.program.kernel.blocks
        if axis in GRID_AXES and (axis >= len(grid) or grid[axis] == build.ONE):
            return "0"
        name = self.formula.unknown((instance.side, axis))
        if name not in self.positions:
            self.positions[name] = None
            self.formula.require(f"(>= {name} 0)")
            if axis in GRID_AXES:
                self.formula.require(f"(< {name} {self.term(grid[axis], (), instance)})")
        return name

    def reached(self, frames: Frames, instance: Instance) -> Term:
        parts = []
        for frame in frames:
            stmt = frame.owner.stmt
            holds = build.lt(stmt.counter, stmt.stop) if isinstance(stmt, ops.For) else frame.condition
            parts += [self.term(holds, (), instance)]
            if frame.is_loop:
                parts += [f"(>= {self.position(instance, frame.axis)} 0)"]
            self.exact &= not isinstance(stmt, ops.While)
        return self.formula.named(smt.all_of(*parts), "Bool")

    def term(self, expr: Expr, coords: Coords, instance: Instance) -> Term:
        """`expr[coords]`, broadcasting."""
        coords = tuple(coord if n > 1 else "0" for coord, n in zip(coords, expr.shape, strict=bool(expr.shape)))
        when = tuple(self.position(instance, axis) for axis in sorted(self.program.axes(expr)))
        key = expr, coords, when
        if key not in self._terms:
            self._depth += 1
            spelled = self._spelled(expr, coords, instance) if self._depth < _MAX_DEPTH or not expr.operands else None
            self._terms[key] = self.formula.named(spelled or self._opaque(expr, (*coords, *when)), _sort(expr.dtype))
            if isinstance(expr, ops.Var) and expr in self.program.definitions and not expr.dtype.is_float:
                self._describe_carried(expr, self._terms[key], coords, instance)
            self._depth -= 1
        return self._terms[key]

    def _opaque(self, expr: Expr, arguments: Sequence[Term], key: object = None) -> Term:
        self.exact = False
        return self._typed(self.formula.unknown(key or expr, arguments, _sort(expr.dtype)), expr.dtype)

    def _typed(self, term: Term, dtype: DType) -> Term:
        if dtype.is_int and dtype is not INDEX:
            self.formula.require(smt.within(term, *dtype.limits))
        return term

    def _wrapped(self, term: Term | None, dtype: DType) -> Term | None:
        if term is None or dtype is INDEX:
            return term
        self.may_wrap = True
        return integers.wrapped(self.formula.named(term), dtype) if self._wraps else term

    def _bounds(self, expr: Expr) -> Interval:
        if (known := build.int_of(expr)) is not None:
            return known, known
        if expr.dtype is not INDEX:
            return expr.dtype.limits if self._wraps else (-math.inf, math.inf)
        return self._facts.bounds(expr)

    def _spelled(self, expr: Expr, coords: Coords, instance: Instance) -> Term | None:
        match expr:
            case ops.Const(value) if expr.dtype.is_float:
                return self.formula.unknown(expr)
            case ops.Const(value):
                return str(value).lower() if expr.dtype is BOOL else smt.number(int(value))
            case ops.Symbol(key):
                name = self.formula.unknown(expr, sort=_sort(expr.dtype))
                if not expr.dtype.is_float and key not in self.symbols:
                    self.symbols[key] = name if expr.dtype is INDEX else self.formula.watched(f"(ite {name} 1 0)")
                return name
            case ops.BlockIndex(axis):
                return self.position(instance, axis)
            case ops.Iota(axis):
                return coords[axis]
            case ops.Var() if expr in self.program.definitions:
                return self._variable(expr, coords, instance)
            case ops.Broadcast(inner):
                return self.term(inner, coords, instance)
            case ops.Reshape(inner):
                return self.term(inner, self._reshaped(coords, expr.shape, inner.shape), instance)
            case ops.Transpose(inner, order):
                return self.term(inner, tuple(coords[order.index(axis)] for axis in range(len(order))), instance)
            case ops.Take(inner, picks) if not self._facts.is_opaque(expr):
                return self.term(inner, tuple(self.term(pick, coords, instance) for pick in picks), instance)
            case ops.Reduce() | ops.Scan() if not expr.value.dtype.is_float:
                return self._combination(expr, coords, instance)
        if not isinstance(expr, ops.ELEMENTWISE):
            return None
        operands = [self.term(operand, coords, instance) for operand in expr.operands]
        if isinstance(expr, ops.Select):
            return smt.choose(*operands)
        source = expr.operands[0].dtype
        if not (source.is_float or expr.dtype.is_float) and (result := self._integer_op(expr, operands)):
            return result
        numbers = [smt.choose(operand, "1", "0") if source is BOOL else operand for operand in operands]
        return self._opaque(expr, numbers, (type(expr), expr.attributes, expr.dtype, source))

    def flattened(self, coords: Coords, shape: Shape) -> Term:
        terms = (f"(* {coord} {math.prod(shape[axis + 1 :])})" for axis, coord in enumerate(coords))
        return self.formula.named(smt.apply("+", "0", *terms)) if coords else "0"

    def _reshaped(self, coords: Coords, shape: Shape, inner: Shape) -> Coords:
        if build.squeezed(shape) == build.squeezed(inner):
            moving = (coord for coord, n in zip(coords, shape, strict=True) if n > 1)
            return tuple(next(moving) if n > 1 else "0" for n in inner)
        flat = self.flattened(coords, shape)
        return tuple(
            self.formula.named(f"(mod (div {flat} {math.prod(inner[axis + 1 :])}) {n})") for axis, n in enumerate(inner)
        )

    def _integer_op(self, expr: Expr, operands: list[Term]) -> Term | None:
        source = expr.operands[0].dtype
        match expr:
            case ops.Compare(op):
                sides = (smt.choose(side, "1", "0") if source is BOOL else side for side in operands)
                return smt.apply(_RELATIONS[op], *sides)
            case ops.Cast() if source is BOOL:
                return smt.choose(operands[0], "1", "0")
            case ops.Cast(inner) if expr.dtype is not BOOL:
                (low, high), (least, most) = self._bounds(inner), expr.dtype.limits
                return operands[0] if least <= low and high <= most else self._wrapped(operands[0], expr.dtype)
            case ops.Unary(op) | ops.Binary(op) if source is BOOL:
                return smt.apply(op, *operands)
            case ops.Unary(op):
                return self._wrapped(integers.unary(op, operands[0]), source)
            case ops.Binary(op, left, right):
                a, b = operands
                if build.int_of(right) is None and (
                    op in arith.DIVISIONS or (op == "mul" and build.int_of(left) is None)
                ):
                    self.formula.is_linear = False
                result = integers.binary(op, a, b, self._bounds(left), self._bounds(right))
                if result is None and op in ("and", "or", "xor"):
                    return self._bitwise(expr, op, a, b)
                return self._wrapped(result, source) if op in ("add", "sub", "mul", "shl", "div") else result
        return None

    def _bitwise(self, expr: Expr, op: str, a: Term, b: Term) -> Term:
        both = self._opaque(expr, (a, b), ("and", expr.dtype))
        for side in (a, b):
            self.formula.require(smt.implies(f"(>= {side} 0)", f"(<= 0 {both} {side})"))
        return both if op == "and" else f"(- (+ {a} {b}) (* {1 if op == 'or' else 2} {both}))"

    def _combination(self, expr: ops.Reduce | ops.Scan, coords: Coords, instance: Instance) -> Term | None:
        """An extreme is one of its elements and bounds the others; a sum lies between multiples of two elements."""
        axis, extent = expr.axis, expr.value.shape[expr.axis]
        is_scan = isinstance(expr, ops.Scan)
        when = (*coords, *(self.position(instance, k) for k in sorted(self.program.axes(expr))))

        def item(position: Term) -> Term:
            return self.term(expr.value, (*coords[:axis], position, *coords[axis + is_scan :]), instance)

        def some(role: str) -> Term:
            self.exact = False
            position = self.formula.unknown((expr, role), when)
            self.formula.require(smt.within(position, 0, extent - 1))
            if is_scan:  # a coordinate may lie outside the tile, where its element is not used
                self.formula.require(smt.any_of(f"(<= {position} {coords[axis]})", smt.equal(position, "0")))
            return position

        if expr.op in ("argmin", "argmax"):
            return some("extreme")
        if expr.op == "add" and extent <= _MAX_SPELLED_REDUCTION and not is_scan:
            return self._wrapped(smt.apply("+", "0", *(item(str(k)) for k in range(extent))), expr.dtype)
        if expr.op == "add":
            total, least, most = self.formula.unknown((expr, "sum"), when), item(some("least")), item(some("most"))
            for relation, end in ((">=", least), ("<=", most)):
                ends = [f"(* {extent} {end})", *([end] if is_scan else [])]
                self.formula.require(smt.any_of(*(smt.apply(relation, total, bound) for bound in ends)))
            if isinstance(expr, ops.Scan):
                self._counts.describe(expr, when, total, item)
            return self._wrapped(total, expr.dtype)
        relations = {"and": "=>", "or": "=>"} if expr.dtype is BOOL else {"min": "<=", "max": ">="}
        if expr.op not in relations:
            return None
        result = item(some("extreme"))
        others = [str(k) for k in range(extent)] if extent <= _MAX_SPELLED_REDUCTION else []
        for other in [] if is_scan else others or [coord for coord, n in self._focus if n == extent]:
            pair = (item(other), result) if expr.op == "or" else (result, item(other))
            self.formula.require(smt.apply(relations[expr.op], *pair))
        return result

    def _variable(self, var: ops.Var, coords: Coords, instance: Instance) -> Term | None:
        site = self.program.definitions[var]
        match site.stmt:
            case ops.For(counter, start, _, step) if counter == var:
                trip = self.position(instance, self.program.inside[site][0].axis)
                return f"(+ {self.term(start, (), instance)} (* {self.term(step, (), instance)} {trip}))"
            case ops.If(condition, _, _, merges):
                merge = next(merge for merge in merges if merge.result == var)
                sides = (condition, merge.if_true, merge.if_false)
                return smt.choose(*(self.term(side, coords, instance) for side in sides))
            case ops.Load(_, access, fill):
                buffer = self.program.kernel.buffers[access.buffer]
                offset = self.term(offset_of(access, buffer), coords, instance)
                mask = self.term(access.mask, coords, instance)
                if self.program.reads_input(site):
                    loaded = self._input(buffer, access.dtype, offset, mask)
                else:
                    when = (self.position(instance, axis) for axis in sorted(self.program.axes(var)))
                    loaded = self._opaque(var, (offset, *when), self.program.memory_at(site))
                    loaded = self._limited(site.stmt, loaded)
                return loaded if mask == "true" else smt.choose(mask, loaded, self.term(fill, coords, instance))
            case ops.Atomic("add", _, access, value) if self._tickets.are_drawn_at(site):
                moment = tuple(self.position(instance, axis) for axis in sorted(self.program.axes(var)))
                first = self._opaque(var, (*coords, *moment))
                counter_at = offset_of(access, self.program.kernel.buffers[access.buffer])
                mask, place, length = (self.term(part, coords, instance) for part in (access.mask, counter_at, value))
                inside = (smt.within(coord, 0, n - 1) for coord, n in zip(coords, var.shape, strict=True))
                is_drawn = smt.all_of(self.reached(site.frames, instance), mask, *inside)
                self._tickets.describe(Ticket(site, coords, moment, is_drawn, place, first, length))
                return first
        return None

    def _limited(self, load: ops.Load, value: Term) -> Term:
        """Clamped, not constrained: limits that leave no value, of a buffer never written, then rule out no launch."""
        if holds_stored_integers(self.program.kernel, load):
            self.cells[load.access.buffer] = None
            for limit in self._limits.get(load.access.buffer, ()):
                end = self.term(limit.value, (), Instance("launch"))
                value = self.formula.named(smt.choose(f"({'>' if limit.is_upper else '<'} {value} {end})", end, value))
        return value

    def _input(self, buffer: Buffer, dtype: DType, offset: Term, mask: Term) -> Term:
        value = self._typed(self.formula.unknown(("input", buffer.name, dtype), [offset], _sort(dtype)), dtype)
        if dtype.is_float or dtype is not buffer.dtype:
            self.exact = False
            return value
        number = smt.choose(value, "1", "0") if dtype is BOOL else value
        launch = Instance("launch")
        counts = smt.all_of(mask, f"(<= 0 {offset})", f"(< {offset} {self.term(buffer.span, (), launch)})")
        table = [self.term(size, (), launch) for size in buffer.contents or ()]
        table = table or [smt.number(int(entry)) for entry in buffer.data[: _MAX_SPELLED_TABLE + 1]]
        if buffer.data:
            self.formula.require(smt.within(number, int(min(buffer.data)), int(max(buffer.data))))
        for position, entry in enumerate(table):
            self.formula.require(smt.implies(smt.equal(offset, str(position)), smt.equal(number, entry)))
        self.exact &= len(buffer.data) <= len(table)
        ranged = "true"
        if buffer.values:
            low, high = (self.term(end, (), launch) for end in (buffer.values.low, buffer.values.high))
            ranged = f"(and (<= {low} {number}) (< {number} {high}))"
            self.formula.require(smt.any_of(ranged, *(smt.equal(number, smt.number(k)) for k in buffer.values.skips)))
        read = Read(buffer, self.formula.watched(offset), self.formula.watched(number), smt.all_of(counts, ranged))
        if buffer.unique:
            place = self.formula.unknown(("place", buffer.name), [number])
            self.formula.require(smt.implies(read.counts, smt.equal(place, offset)))
        for other in self.reads if buffer.sorted else ():
            for a, b in ((read, other), (other, read)) if other.buffer is buffer else ():
                before = smt.all_of(a.counts, b.counts, f"(<= {a.offset} {b.offset})")
                self.formula.require(smt.implies(before, f"(<= {a.value} {b.value})"))
        self.exact &= not (buffer.unique or buffer.sorted)
        self.reads.append(read)
        return value

    def _describe_carried(self, var: Expr, term: Term, coords: Coords, instance: Instance) -> None:
        """State a running integer's first value, and its loop's invariants."""
        item = self.program.carried(var)
        if item is None or term in self._described:
            return
        self._described.add(term)
        site = self.program.definitions[var]
        self.loops[site] = None
        inside = (smt.within(coord, 0, n - 1) for coord, n in zip(coords, var.shape, strict=True))
        valid = smt.all_of(self.reached(site.frames, instance), *inside)
        loop = site.stmt
        assert isinstance(loop, ops.For | ops.While)
        ends: dict[Expr, Expr] = {other.var: other.result for other in loop.carried} if var == item.result else {}
        if ends and isinstance(loop, ops.For):
            trips = build.maximum(build.cdiv(build.sub(loop.stop, loop.start), loop.step), 0)
            ends[loop.counter] = build.add(loop.start, build.mul(loop.step, trips))
        facts = [walk.substitute(fact, ends) for fact in self._invariants.get(item.var, ())]
        if var == item.var:
            fresh = smt.equal(self.position(instance, self.program.inside[site][0].axis), "0")
        elif isinstance(loop, ops.For):
            fresh = self.term(build.ge(loop.start, loop.stop), (), instance)
        else:
            fresh = "false"
            facts.append(build.not_(walk.substitute(loop.condition, ends)))
        self.formula.require(
            smt.implies(smt.all_of(valid, fresh), smt.equal(term, self.term(item.init, coords, instance)))
        )
        for fact in facts:
            self.formula.require(smt.implies(valid, self.term(fact, coords, instance)))
