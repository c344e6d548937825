"""Proves an inequality on each side of the choices in it, as for a window that is clipped at an image's edges.

The solver does the same well where everything is linear, so this is for products alone.
"""

from collections.abc import Sequence

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, Compare, Expr, Select
from tilex.ir.poly import LAUNCH, level
from tilex.ir.types import INDEX

_MAX_DEPTH = 5


def has_moving_product(facts: Facts, test: Compare) -> bool:
    difference = facts.poly(test.left) - facts.poly(test.right)
    return any(len(monomial) > 1 and level(monomial) > LAUNCH for monomial in difference.terms)


def holds_by_cases(facts: Facts, known: Sequence[Compare], goal: Compare) -> bool:
    """Whether the pointwise tests in `known` imply `goal`."""
    moving = {atom for side in goal.operands for atom in facts.poly(side).atoms if level((atom,)) > LAUNCH}
    near = [test for test in known if not moving.isdisjoint(walk.postorder(test.operands))]
    return _first_choice([goal, *near]) is not None and _holds(facts, near, goal, _MAX_DEPTH)


def _holds(facts: Facts, known: Sequence[Expr], goal: Expr, depth: int) -> bool:
    narrowed = facts
    for test in known:
        if narrowed.proves(build.not_(test)):
            return True
        narrowed = narrowed.assuming(test)
    if narrowed.proves(goal):
        return True
    if not depth or (choice := _first_choice([goal, *known])) is None:
        return False
    for condition, value in _sides(choice):
        chosen = walk.Rewriter(replacements={choice: build.broadcast(value, choice.shape)})
        if not _holds(facts, [condition, *map(chosen, known)], chosen(goal), depth - 1):
            return False
    return True


def _first_choice(tests: Sequence[Expr]) -> Expr | None:
    """An outermost choice that is reached by arithmetic alone."""
    pending = list(tests)
    for expr in pending:
        if expr.dtype is INDEX and _sides(expr):
            return expr
        if isinstance(expr, Compare | Binary):
            pending += [operand for operand in expr.operands if operand not in pending]
    return None


def _sides(expr: Expr) -> list[tuple[Expr, Expr]]:
    """Each value that a choice may have, after the condition for it."""
    match expr:
        case Select(Compare() as test, if_true, if_false):
            return [(test, if_true), (build.not_(test), if_false)]
        case Binary("min" | "max" as op, a, b):
            return [(build.le(a, b), a if op == "min" else b), (build.gt(a, b), b if op == "min" else a)]
    return []
