"""Drops the fill of a load whose masked-off elements can reach nothing that is kept."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.ops import ELEMENTWISE, Atomic, Body, Broadcast, Expr, Load, Reshape, Select, Stmt, Store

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


def without_needless_fills(body: Body, facts: Facts) -> Body:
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
    for expr in reversed(list(walk.postorder(walk.all_inputs(body)))):
        conditions = needed[expr] if expr.shape else _ALWAYS
        if isinstance(expr, Reshape) and conditions:
            conditions = _through_reshape(conditions, expr, facts)
        elif not isinstance(expr, (*ELEMENTWISE, Broadcast)):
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
