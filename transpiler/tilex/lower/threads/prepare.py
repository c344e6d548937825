"""Puts a kernel's body in the form that the planner walks: each value that needs storage has a variable."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from tilex.ir import build, ops, walk
from tilex.ir.arith import DIVISIONS
from tilex.ir.cleanup import prune
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Atomic, Body, Dot, Expr, For, Load, Reduce, Reshape, Scan, Stmt, Take, Var, While
from tilex.ir.ranges import Interval
from tilex.ir.schedule import Assign, Define, Schedule, schedule, unnamed
from tilex.ir.types import F32, I32, I64, INDEX, U32, U64, DType
from tilex.lower.threads.machine import needs_u64
from tilex.lower.threads.scalars import Scalars
from tilex.lower.threads.units import BLOCK, MatrixUnit
from tilex.lower.tiles.padding import pad

_SHAPE_OPS = (ops.Broadcast, Reshape, ops.Transpose)
_COMBINING = (Reduce, Scan, Dot)


@dataclass(frozen=True)
class Compute(Stmt):
    """`target = value`. A reduction, scan or product is always a whole `value`; a product is added to `addend`."""

    target: Var
    value: Expr
    declares: bool = True
    addend: Expr | None = None


def operands_of(stmt: Stmt) -> tuple[Expr, ...]:
    if isinstance(stmt, Compute):
        return (stmt.value,) if stmt.addend is None else (stmt.value, stmt.addend)
    return walk.inputs(stmt)


def with_rows_for(unit: MatrixUnit, body: Body) -> Body:
    """Padded, if a product has too few rows for the unit and lacks nothing else."""
    if not unit.is_tensor_core:
        return body
    height = BLOCK * unit.height

    def taller(dot: Dot) -> Dot:
        return replace(dot, shape=(*dot.shape[:-2], height, dot.shape[-1]))

    products = (expr for expr in walk.postorder(walk.all_inputs(body)) if isinstance(expr, Dot))
    short = {dot.shape[-2] for dot in products if 1 < dot.shape[-2] < height and unit.takes(taller(dot))}
    return pad(body, dict.fromkeys(short, height)) if short else body


def prepare(kernel: Kernel, facts: Facts, scalars: Scalars, unit: MatrixUnit) -> Body:
    body = prune(kernel.body, keep_loads=False)
    body = walk.map_statements(body, lambda stmt: [] if isinstance(stmt, ops.Claim | ops.Barrier) else [stmt])
    body = walk.map_expressions(body, walk.Rewriter(lambda expr: _basic(expr, facts)))
    storage = _Storage(body, unit)
    scheduled = schedule(body, scalars.namer, always=storage.always, never=storage.never)
    body = _Variables(scheduled, facts, scalars).body(scheduled.body, in_loop=False)
    uses = Counter(leaf for stmt in walk.statements(body) for leaf in walk.leaves(*operands_of(stmt)))
    return _with_sums_in_place(body, uses)


def _basic(expr: Expr, facts: Facts) -> Expr:
    """Reductions and scans with an associative op, on a type that SIMD lanes can exchange."""
    match expr:
        case Reduce("argmin" | "argmax" as op, value, axis):
            best = build.expand_dims(_basic(build.reduce(op[3:], value, axis), facts), axis)
            wins = build.eq(value, best)
            if value.dtype.is_float:  # all NaN
                wins = build.or_(wins, build.ne(best, best))
            extent = value.shape[axis]
            position = build.cast(build.iota(extent, axis, len(value.shape)), I32)
            return build.cast(build.reduce("min", build.select(wins, position, extent - 1), axis), INDEX)
        case Reduce(op, value) | Scan(op, value) if (wide := _combining_type(op, value, facts)) is not expr.dtype:
            combined = build.rebuild(expr, [build.cast(value, wide)])
            return build.cast(replace(combined, name=""), expr.dtype)
        case Dot(left, right) if (narrow := _narrow_type(left)) and narrow is _narrow_type(right):
            return build.dot(_narrowed(left), _narrowed(right))
        case ops.Select(_, value, ops.Undef()) | ops.Select(_, ops.Undef(), value):
            return build.broadcast(value, expr.shape)
    return expr


def _narrow_type(operand: Expr) -> DType | None:
    """The 16-bit float type that an operand was widened from. Products of two such numbers are exact in f32."""
    while isinstance(operand, _SHAPE_OPS):
        operand = operand.value
    return (
        operand.value.dtype
        if isinstance(operand, ops.Cast) and operand.dtype is F32 and operand.value.dtype.is_float
        else None
    )


def _narrowed(operand: Expr) -> Expr:
    inner = operand.operands[0]
    return build.rebuild(operand, [_narrowed(inner)]) if isinstance(operand, _SHAPE_OPS) else inner


def _combining_type(op: str, value: Expr, facts: Facts) -> DType:
    dtype = value.dtype
    if dtype.is_float:
        return F32
    if dtype is INDEX and op in ("min", "max"):
        return U64 if needs_u64([value], facts) else facts.machine_type(value)
    if op in ("add", "mul") or not dtype.is_signed:
        return U64 if dtype.bits == 64 else U32
    return I64 if dtype.bits == 64 else I32


def _is_cast_late(dot: Dot, operand: Expr, unit: MatrixUnit) -> bool:
    """Whether a product casts this operand as it takes each element, which saves a copy in shared memory."""
    if not (isinstance(operand, ops.Cast) and isinstance(operand.value, Var)):
        return False
    return operand.value.dtype.size < operand.dtype.size if not unit.takes(dot) else not unit.is_tensor_core


class _Storage:
    """Which expressions get a variable. Index tiles and masks get none: they follow from the coordinates."""

    def __init__(self, body: Body, unit: MatrixUnit) -> None:
        self._holds_data: dict[Expr, bool] = {}
        #: What other threads read, which is better computed once.
        self._exchanged: set[Expr] = set()
        self._cast_late: set[Expr] = set()
        for expr in walk.postorder(walk.all_inputs(body)):
            if isinstance(expr, Dot) or (isinstance(expr, Take) and self._has_data(expr.value)):
                for operand in expr.operands[: 1 + isinstance(expr, Dot)]:
                    while isinstance(operand, _SHAPE_OPS):
                        operand = operand.value
                    if isinstance(expr, Dot) and _is_cast_late(expr, operand, unit):
                        self._cast_late.add(operand)
                    elif operand.operands:
                        self._exchanged.add(operand)

    def _has_data(self, root: Expr) -> bool:
        known = self._holds_data
        for expr in walk.postorder([root], known):
            opaque = isinstance(expr, (Var, *_COMBINING))
            known[expr] = bool(expr.shape) and (opaque or any(known[operand] for operand in expr.operands))
        return known[root]

    def always(self, expr: Expr) -> bool:
        to_scalar = isinstance(expr, Reshape) and not expr.shape
        divides = isinstance(expr, ops.Binary) and expr.op in DIVISIONS and expr.dtype is INDEX and not expr.shape
        if divides and not isinstance(expr.operands[1], ops.Const):
            return True
        return isinstance(expr, (Take, *_COMBINING)) or to_scalar or expr in self._exchanged

    def never(self, expr: Expr) -> bool:
        if not expr.shape or isinstance(expr, _COMBINING):
            return isinstance(expr, ops.BlockIndex)
        if expr in self._cast_late and expr not in self._exchanged:
            return True
        if isinstance(expr, _SHAPE_OPS) or (expr.dtype is INDEX and not isinstance(expr, Take)):
            return True
        return not expr.dtype.is_float and not self._has_data(expr)


class _Variables:
    """Gives each identifier of a schedule one `Var` of a machine type."""

    def __init__(self, scheduled: Schedule, facts: Facts, scalars: Scalars) -> None:
        self.facts, self.scalars = facts, scalars
        self.plain = walk.Rewriter(self._scalar_from_tile)
        self.names = scheduled.names
        self.namesakes: dict[str, list[Expr]] = {}
        for var, name in scheduled.names.items():
            self.namesakes.setdefault(name, []).append(var)
        self.variables: dict[str, Var] = {}

    def _scalar_from_tile(self, expr: Expr) -> Expr:
        if expr.shape or not isinstance(expr, Take | Reshape):
            return expr
        coords = expr.coords if isinstance(expr, Take) else (build.ZERO,) * len(expr.value.shape)
        return self.scalars.element(expr.value, coords)

    def _interval(self, value: Expr) -> Interval:
        """What is known of a value from its whole expression, which a variable for each part would hide."""
        facts, (low, high) = self.facts, self.facts.bounds(value)
        if low < 1:
            low = max(low, next((k for k in (1, 0) if facts.ranges.nonnegative(facts.poly(value) - k)), low))
        return (max(low, I32.limits[0]), min(high, I32.limits[1])) if facts.machine_type(value) is I32 else (low, high)

    def bind(self, olds: list[Expr], var: Var, changes: bool) -> Var:
        self.variables[var.name] = var
        self.plain.done |= {old: build.cast(var, old.dtype) for old in olds}
        if changes:
            self.scalars.changing.add(var)
        return var

    def variable(self, old: Var, changes: bool) -> Var:
        name = self.names[old]
        var = build.var(I64 if old.dtype is INDEX else old.dtype, old.shape, name)
        return self.bind(self.namesakes[name], var, changes)

    def body(self, body: Body, in_loop: bool) -> Body:
        return tuple(self.statement(stmt, in_loop) for stmt in body)

    def statement(self, stmt: Stmt, in_loop: bool) -> Stmt:
        match stmt:
            case Define(named):
                value = self.plain(named.value)
                if value.dtype is not INDEX:
                    var = build.var(value.dtype, value.shape, named.label)
                elif value.shape:
                    var = build.var(self.facts.machine_type(unnamed(named)), value.shape, named.label)
                else:
                    var = self.scalars.named_index(named.label, value, self._interval(unnamed(named)), in_loop)
                return Compute(self.bind([named], var, in_loop), build.cast(value, var.dtype), loc=stmt.loc)
            case Assign(target, value, declares):
                var = self.variable(target, True) if declares else self.variables[self.names[target]]
                self.scalars.mutable.add(var)
                return Compute(var, build.cast(self.plain(value), var.dtype), declares, loc=stmt.loc)
        stmt = walk.map_inputs(stmt, self.plain)
        if isinstance(stmt, Load | Atomic):
            return replace(stmt, result=self.variable(stmt.result, in_loop))
        if isinstance(stmt, For):
            counter = self.scalars.loop_counter(self.names[stmt.counter], stmt.start, stmt.stop, stmt.step)
            stmt = replace(stmt, counter=self.bind([stmt.counter], counter, True))
        repeats = in_loop or isinstance(stmt, For | While)
        return walk.map_bodies(stmt, lambda inner: self.body(inner, repeats))


def _with_sums_in_place(body: Body, uses: Counter[Expr]) -> Body:
    """`p = dot(a, b); acc = x + p` as one statement, which needs no registers for `p`."""
    result: list[Stmt] = []
    #: The products whose one use may still take them over: nothing that they read has changed since.
    waiting: dict[Expr, Compute] = {}
    for stmt in body:
        if isinstance(stmt, Compute) and isinstance(total := stmt.value, ops.Binary) and total.op == "add":
            for product, other in (total.operands, total.operands[::-1]):
                alike = (product.dtype, product.shape) == (stmt.target.dtype, total.shape)
                if product in waiting and alike and not walk.depends_on(other, {product}):
                    result.remove(waiting[product])
                    stmt = replace(stmt, value=waiting[product].value, addend=other)
                    break
        if walk.bodies(stmt):
            waiting.clear()
        elif isinstance(stmt, Compute) and not stmt.declares:
            waiting = {key: each for key, each in waiting.items() if not walk.depends_on(each.value, {stmt.target})}
        elif isinstance(stmt, Compute) and isinstance(stmt.value, Dot) and not stmt.addend and uses[stmt.target] == 1:
            waiting[stmt.target] = stmt
        result.append(walk.map_bodies(stmt, lambda inner: _with_sums_in_place(inner, uses)))
    return tuple(result)


def largest_tile(kernel: Kernel) -> int:
    shapes = [op.access.shape for op in walk.memory_ops(kernel.body)]
    shapes += [expr.shape for expr in walk.postorder(walk.all_inputs(kernel.body))]
    return max(map(math.prod, shapes), default=1)
