"""Finds the loads whose masked-off elements can reach nothing that is kept, and so need no fill."""

from dataclasses import replace

from tilex.ir import arith, build, walk
from tilex.ir.facts import Facts
from tilex.ir.ops import (
    ELEMENTWISE,
    Atomic,
    Binary,
    Body,
    Broadcast,
    Expr,
    Load,
    Reduce,
    Reshape,
    Select,
    Stmt,
    Store,
    Undef,
)
from tilex.lower.pipes.native import Knowledge, size_of

Conditions = frozenset[Expr]
_ALWAYS: Conditions = frozenset()


def _conditions(mask: Expr, facts: Facts) -> Conditions:
    return frozenset(build.conjuncts(facts.simplify(facts.pointwise(mask))))


def _through_reshape(conditions: Conditions, expr: Reshape, facts: Facts) -> Conditions:
    inner = expr.value.shape
    if build.squeezed(inner) != build.squeezed(expr.shape):
        return _ALWAYS
    kept = [item for item in conditions if build.common_shape(item.shape, expr.shape) == expr.shape]
    return _conditions(build.reshape(build.broadcast(build.all_of(kept), expr.shape), inner), facts)


def with_masked_reductions(body: Body, known: Knowledge) -> Body:
    """Where the fills of loads make a reduction's identity, say so with a select, which a count can stand for."""
    loads: dict[Expr, Load] = {op.result: op for op in walk.memory_ops(body) if isinstance(op, Load)}

    def masked(expr: Expr) -> Expr:
        if not (isinstance(expr, Reduce) and expr.op in ("add", "min", "max") and size_of(expr) == 1):
            return expr
        value = expr.value
        tiles = [node for node in walk.postorder([value]) if node.shape]
        sources = [loads[node] for node in tiles if node in loads and node.shape == value.shape]
        if (
            len(sources) != sum(not isinstance(node, ELEMENTWISE) for node in tiles)
            or len({op.access.mask for op in sources}) != 1
        ):
            return expr
        outside = walk.substitute(value, {op.result: build.broadcast(op.fill, value.shape) for op in sources})
        identity = arith.identity(expr.op, value.dtype)
        if build.constant_of(outside) != identity:
            return expr
        return build.reduce(expr.op, build.select(sources[0].access.mask, value, identity), expr.axis)

    return body if known.dialect.has_tile_types else walk.map_expressions(body, walk.Rewriter(masked))


def _divides_integers(expr: Expr) -> bool:
    return isinstance(expr, Binary) and expr.dtype.is_int and expr.op in arith.DIVISIONS and bool(expr.right.shape)


def _filled(stmt: Stmt) -> list[Stmt]:
    if isinstance(stmt, Load) and isinstance(stmt.fill, Undef):
        return [replace(stmt, fill=build.const(0, stmt.fill.dtype))]
    return [stmt]


def without_needless_fills(body: Body, facts: Facts) -> Body:
    nodes = list(walk.postorder(walk.all_inputs(body)))
    if any(isinstance(node, Binary) and node.op == "rem" and node.dtype.is_float for node in nodes):
        return walk.map_statements(body, _filled)  # the scalar unit loops on the value of every element
    #: For each tile, tests that hold of every element that matters.
    needed: dict[Expr, Conditions] = {}

    def need(expr: Expr, conditions: Conditions) -> None:
        needed[expr] = needed.get(expr, conditions) & conditions

    for stmt in walk.statements(body):
        inputs = walk.inputs(stmt)
        if isinstance(stmt, Store | Atomic):
            need(stmt.value, _conditions(stmt.access.mask, facts))
            inputs = inputs[:-1]
        for expr in inputs:
            need(expr, _ALWAYS)
    for expr in reversed(nodes):
        conditions = needed[expr] if expr.shape else _ALWAYS
        if isinstance(expr, Reshape) and conditions:
            conditions = _through_reshape(conditions, expr, facts)
        elif not isinstance(expr, (*ELEMENTWISE, Broadcast)) or _divides_integers(expr):
            conditions = _ALWAYS
        for k, operand in enumerate(expr.operands):
            chosen = isinstance(expr, Select) and k == 1 and operand.shape
            need(operand, conditions | _conditions(expr.operands[0], facts) if chosen else conditions)

    def visit(stmt: Stmt) -> list[Stmt]:
        if (
            isinstance(stmt, Load)
            and stmt.result.shape
            and _conditions(stmt.access.mask, facts) <= needed.get(stmt.result, _ALWAYS)
        ):
            return [replace(stmt, fill=build.undef(stmt.fill.dtype))]
        return [stmt]

    return walk.map_statements(body, visit)
