"""Decides conditions that repeat as one size grows, by trying a whole period of it.

The pieces of a ragged tail, such as `n % 4096 // 512` tiles and `n % 512` elements, are such, and are hard for z3.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, Broadcast, Compare, Const, Expr, Iota, Select, Unary
from tilex.ir.types import BOOL, INDEX
from tilex.safety.lanes import Lanes

_MAX_POINTS = 1 << 22
#: A value grows by `slope * period` whenever the size grows by `period`.
_Growth = tuple[int, Fraction]


def never_in_a_period(parts: Sequence[Expr], facts: Facts) -> bool:
    """True only if no element meets all of `parts`. The last must repeat; others that do not are left out."""
    sizes = walk.symbols(parts[-1:])
    if len(sizes) != 1 or sizes[0].dtype is not INDEX:
        return False
    growths: dict[Expr, _Growth | None] = {sizes[0]: (1, Fraction(1))}
    for node in walk.postorder(parts, growths):
        growths[node] = _growth(node, [growths[operand] for operand in node.operands])
    periods = {part: growth[0] for part in parts if (growth := growths[part])}
    if parts[-1] not in periods:
        return False
    step, shape = facts.divisor(sizes[0]) or 1, build.common_shape(*(part.shape for part in periods))
    period = math.lcm(step, *periods.values())
    if period // step * math.prod(shape) > _MAX_POINTS:
        return False
    lanes = Lanes({sizes[0]: np.arange(0, period, step).reshape(-1, *[1] * len(shape))})
    return not np.any(lanes.possible(build.all_of(periods)))


def _growth(node: Expr, operands: list[_Growth | None]) -> _Growth | None:
    known = [growth for growth in operands if growth]
    if len(known) < len(operands) or node.dtype not in (INDEX, BOOL):
        return None
    period, slopes = math.lcm(*(period for period, _ in known)), [slope for _, slope in known]
    match node:
        case Const() | Iota():
            return 1, Fraction(0)
        case Binary("add" | "sub" as op):
            return period, slopes[0] + slopes[1] * (1 if op == "add" else -1)
        case Binary("mul", _, Const(factor)) | Binary("mul", Const(factor)):
            return period, (slopes[0] + slopes[1]) * int(factor)
        case Binary("floordiv" | "cdiv" | "mod" as op, _, Const(divisor)) if divisor > 0:
            slope = slopes[0] / int(divisor)
            return period * (slope * period).denominator, Fraction(0) if op == "mod" else slope
        case Compare() if slopes[0] == slopes[1]:
            return period, Fraction(0)
        case Binary() | Unary() | Select() | Broadcast() if not any(slopes):
            return period, Fraction(0)
    return None
