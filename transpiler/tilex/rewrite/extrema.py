"""Reads `a > b ? a : b` as a maximum, where the two are the same even for NaN."""

from tilex.ir import build, ops, walk
from tilex.ir.ops import Binary, Body, Compare, Expr, For, If, Select, While
from tilex.ir.types import BOOL, INDEX
from tilex.rewrite.nest import Stack

_MOVES = (ops.Broadcast, ops.Reshape, ops.Transpose, ops.Take)
_PICKS = {"gt": "max", "ge": "max", "lt": "min", "le": "min"}


def with_extrema(body: Body) -> Body:
    numbers = Numbers(body)

    def rule(expr: Expr) -> Expr:
        found = _extremum(expr) if isinstance(expr, Select) and expr.dtype not in (BOOL, INDEX) else None
        if found is None or not isinstance(expr, Select) or not numbers.holds(expr.if_false):
            return expr
        return build.select(found[1], build.binary(found[0], expr.if_false, expr.if_true), expr.if_false)

    return walk.map_expressions(body, walk.Rewriter(rule))


def _extremum(choice: Select) -> tuple[str, Expr] | None:
    """`min` or `max`, and what else the condition asks."""
    parts = build.conjuncts(choice.condition)
    for part in parts:
        if op := direction(part, choice.if_true, choice.if_false):
            return op, build.all_of(other for other in parts if other is not part)
    return None


def direction(test: Expr, new: Expr, old: Expr) -> str:
    """`max` if `test` holds where `new > old`, fails where `new < old` and for NaN; `min` if the other way round."""
    if isinstance(test, Binary) and test.op == "or":
        for order, tie in (test.operands, test.operands[::-1]):
            equal = {build.eq(new, old), build.eq(old, new)}
            if not equal.isdisjoint(build.conjuncts(tie)) and (op := direction(order, new, old)):
                return op
    if not isinstance(test, Compare) or test.op not in _PICKS:
        return ""
    if test.operands == (new, old):
        return _PICKS[test.op]
    return {"max": "min", "min": "max"}[_PICKS[test.op]] if test.operands == (old, new) else ""


class Numbers:
    """Which values are never NaN."""

    def __init__(self, body: Body) -> None:
        sources: dict[Expr, tuple[Expr, ...]] = {}
        for stmt in walk.statements(body):
            if isinstance(stmt, For | While):
                sources |= {var: (item.init, item.next) for item in stmt.carried for var in (item.var, item.result)}
            elif isinstance(stmt, If):
                sources |= {merge.result: (merge.if_true, merge.if_false) for merge in stmt.merges}
        self._variables, self._known = set(sources), dict[Expr, bool]()
        while doubtful := [var for var in self._variables if not all(map(self.holds, sources[var]))]:
            self._variables.difference_update(doubtful)
            self._known = {}

    def holds(self, value: Expr) -> bool:
        if not value.dtype.is_float:
            return True
        if value not in self._known:
            self._known[value] = self._decided(value)
        return self._known[value]

    def _decided(self, value: Expr) -> bool:
        match value:
            case ops.Const(number):
                return number == number
            case Binary("min" | "max") | ops.Reduce("min" | "max"):
                return any(map(self.holds, value.operands))
            case Select(_, if_true, if_false):
                return self.holds(if_false) and (_extremum(value) is not None or self.holds(if_true))
            case Stack(options):
                return all(map(self.holds, options))
            case ops.Cast(inner) | ops.Unary("abs" | "neg", inner):
                return self.holds(inner)
        return (
            self.holds(value.operands[0])
            if isinstance(value, _MOVES)
            else isinstance(value, ops.Undef) or value in self._variables
        )
