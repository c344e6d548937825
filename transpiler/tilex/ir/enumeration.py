"""Bounds of a scalar that is a function of a few small integers, found by trying them all.

This sees through the many spellings of rounding up, such as `n + (8 - n % 8) % 8`, where `Facts` does not.
"""

import math

import numpy as np

from tilex.ir import walk
from tilex.ir.evaluate import static_value
from tilex.ir.facts import Facts
from tilex.ir.ops import Const, Expr
from tilex.ir.ranges import Interval
from tilex.ir.types import INDEX

_MAX_CASES = 1 << 16


def tight_bounds(expr: Expr, facts: Facts, floor: float = -math.inf) -> Interval:
    """With a `floor`, the integers that `expr` is made of are taken to be no less, which makes this an estimate."""
    low, high = facts.bounds(expr := facts.simplify(expr))
    if low == high or expr.shape:
        return low, high
    small: dict[Expr, range] = {}
    computable: set[Expr] = set()
    for node in walk.postorder([expr]):
        if isinstance(node, Const) or (node.operands and computable.issuperset(node.operands)):
            computable.add(node)
        elif node.dtype is INDEX and not node.shape:
            least, most = facts.bounds(node)
            if 0 <= most - max(least, floor) < _MAX_CASES:
                small[node] = range(int(max(least, floor)), int(most) + 1)
                computable.add(node)
    used = [node for node in small if any(node in user.operands for user in walk.postorder([expr], small))]
    if expr not in computable or not used or math.prod(len(small[node]) for node in used) > _MAX_CASES:
        return low, high
    table = static_value(expr, dict(zip(used, np.ix_(*(np.array(small[node]) for node in used)), strict=True)))
    return (low, high) if table is None else (max(low, int(table.min())), min(high, int(table.max())))
