"""Proves an inequality on each side of the choices in it, as for a window that is clipped at an image's edges.

The solver does the same well where everything is linear, so this is for products alone.
"""

from collections.abc import Sequence

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.ops import READS_OTHER_ELEMENTS, Binary, Compare, Expr, Select
from tilex.ir.poly import LAUNCH, level
from tilex.ir.types import INDEX

_MAX_DEPTH = 5


class Choices:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        #: The facts under some tests, or None where those contradict each other.
        self._under: dict[tuple[Expr, ...], Facts | None] = {(): facts}

    def suit(self, goal: Compare) -> bool:
        """Whether it has a product that varies within a launch."""
        difference = self._facts.poly(goal.left) - self._facts.poly(goal.right)
        return any(len(monomial) > 1 and level(monomial) > LAUNCH for monomial in difference.terms)

    def prove(self, known: Sequence[Compare], goal: Compare) -> bool:
        """Whether the pointwise tests in `known` imply `goal`."""
        moving = {atom for side in goal.operands for atom in self._facts.poly(side).atoms if level((atom,)) > LAUNCH}
        near = tuple(test for test in known if not moving.isdisjoint(walk.postorder(test.operands)))
        return self._holds_on_each_side(near, goal, _MAX_DEPTH)

    def _holds_on_each_side(self, known: tuple[Expr, ...], goal: Expr, depth: int) -> bool:
        if not depth or (choice := _first_choice([goal, *known])) is None:
            return False
        for condition, value in _sides(choice):
            chosen = _taking(choice, value, [goal, *known])
            # Plain tests come first: they give the others their signs, and deeper cases share them.
            tests = tuple(sorted((*map(chosen, known), condition), key=lambda test: _first_choice([test]) is not None))
            facts = self._assuming(tests)
            if facts and not (facts.proves(chosen(goal)) or self._holds_on_each_side(tests, chosen(goal), depth - 1)):
                return False
        return True

    def _assuming(self, tests: tuple[Expr, ...]) -> Facts | None:
        if tests not in self._under:
            facts = self._assuming(tests[:-1])
            self._under[tests] = (
                facts.assuming(tests[-1]) if facts and not facts.proves(build.not_(tests[-1])) else None
            )
        return self._under[tests]


def alternatives(value: Expr) -> list[tuple[Expr, Expr]]:
    """`value` on each side of its outermost choice, after the condition for that side; nothing if it has none."""
    choice = _first_choice([value])
    return [(test, _taking(choice, side, [value])(value)) for test, side in _sides(choice)] if choice else []


def _taking(choice: Expr, side: Expr, roots: Sequence[Expr]) -> walk.Rewriter:
    """Rewrites `roots` for an element that takes this side. The other elements may take the other."""
    nodes = walk.postorder(roots) if choice.shape else ()
    kept: dict[Expr, Expr] = {node: node for node in nodes if isinstance(node, READS_OTHER_ELEMENTS)}
    return walk.Rewriter(replacements={**kept, choice: build.broadcast(side, choice.shape)})


def _first_choice(tests: Sequence[Expr]) -> Expr | None:
    """An outermost choice that is reached by arithmetic alone."""
    pending, seen = list(tests), set(tests)
    for expr in pending:
        if expr.dtype is INDEX and _sides(expr):
            return expr
        if isinstance(expr, Compare | Binary):
            pending += [operand for operand in expr.operands if operand not in seen]
            seen.update(expr.operands)
    return None


def _sides(expr: Expr) -> list[tuple[Expr, Expr]]:
    """Each value that a choice may have, after the condition for it."""
    match expr:
        case Select(Compare() as test, if_true, if_false):
            return [(test, if_true), (build.not_(test), if_false)]
        case Binary("min" | "max" as op, a, b):
            return [(build.le(a, b), a if op == "min" else b), (build.gt(a, b), b if op == "min" else a)]
    return []
