"""Estimates of run-time counts, from which an instruction's tile gets its shape. Claims make the estimates safe."""

from tilex.ir import build, walk
from tilex.ir.enumeration import tight_bounds
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, Cast, Compare, Const, Expr, Select
from tilex.ir.ranges import Interval
from tilex.ir.types import INDEX

_OPS = {"div": "floordiv", "rem": "mod"} | {
    op: op for op in ("add", "sub", "mul", "min", "max", "floordiv", "mod", "cdiv", "and", "shl", "shr")
}


class Estimator:
    """Reads integer arithmetic as if it never wrapped, under the launch file's clauses."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._ideal: dict[Expr, Expr] = {}

    def bounds(self, count: Expr) -> Interval:
        return tight_bounds(self.ideal(count), self._facts, floor=0)

    def ideal(self, count: Expr) -> Expr:
        for node in walk.postorder([count], self._ideal):
            self._ideal[node] = self._idealised(node, [self._ideal[operand] for operand in node.operands])
        return self._ideal[count]

    def _idealised(self, node: Expr, operands: list[Expr]) -> Expr:
        if isinstance(node, Compare) and node.left.dtype.is_int:
            return build.rebuild(node, operands)
        if not node.dtype.is_int:
            return node
        match node:
            case Const(value) if node.dtype.bits >= 32 and value >= 1 << node.dtype.bits - 1:
                return build.const(int(value) - (1 << node.dtype.bits))
            case Cast(inner) if inner.dtype.is_int:
                return operands[0]
            case Binary(op) if op in _OPS:
                return build.binary(_OPS[op], *operands)
            case Select():
                return build.select(*operands)
        return build.cast(node, INDEX)
