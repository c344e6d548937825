"""Guesses at what stays true of a loop's running integers. The prover keeps those that induction confirms."""

from tilex.ir import build, walk
from tilex.ir.ops import Binary, Carried, Compare, Expr, For, While
from tilex.ir.types import BOOL, INDEX

_MAX_CANDIDATES = 48


def candidate_invariants(loop: For | While) -> list[tuple[Expr, Expr]]:
    """Pairs of a running variable and a condition that broadcasts to its shape."""
    local = walk.defined_in([loop])
    found: dict[tuple[Expr, Expr], None] = {}
    for item in loop.carried:
        if item.var.dtype is BOOL:
            facts = [build.implies(item.var, item.init), build.implies(item.init, item.var)]
        else:
            facts = _integer_facts(loop, item, local) if item.var.dtype.is_int else []
        found.update({(item.var, fact): None for fact in facts})
    return list(found)[:_MAX_CANDIDATES]


def _integer_facts(loop: For | While, item: Carried, local: set[Expr]) -> list[Expr]:
    def usable(expr: Expr) -> bool:
        return expr.dtype.is_int and expr.shape in ((), item.var.shape)

    value, start = build.cast(item.var, INDEX), build.cast(item.init, INDEX)
    facts = [build.ge(value, start), build.le(value, start), build.ge(value, 0)]
    limits: list[Expr] = [loop.stop] if isinstance(loop, For) else []
    # A `do` loop, or one with a `break`, goes on for as long as a running flag holds.
    flags = [
        other
        for other in loop.carried
        if isinstance(loop, While) and other.var.dtype is BOOL and other.var in walk.leaves(loop.condition)
    ]
    tests = [loop.condition, *(flag.next for flag in flags)] if isinstance(loop, While) else []
    for node in walk.postorder([item.next, *tests]):
        if isinstance(node, Compare) and usable(node.left) and usable(node.right):
            limits += [side for side in node.operands if not walk.depends_on(side, local)]
        elif isinstance(node, Binary) and node.op in ("add", "sub") and node.dtype.is_int:
            steps = [abs(step) for side in node.operands if (step := build.int_of(side)) and abs(step) > 1]
            facts += [build.eq(build.mod(build.sub(value, start), step), 0) for step in steps]
    for other in loop.carried:
        if other is not item and usable(other.var):
            limits += [other.init]
            facts += [compare(value, build.cast(other.var, INDEX)) for compare in (build.le, build.ge)]
    for limit in dict.fromkeys(limits):
        facts += [compare(value, build.cast(limit, INDEX)) for compare in (build.lt, build.le, build.ge)]
        live = (flag.var for flag in flags if flag.var.shape in ((), item.var.shape))
        facts += [build.implies(flag, build.lt(value, build.cast(limit, INDEX))) for flag in live]
    return facts
