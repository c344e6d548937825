"""Guesses at what stays true of a loop's running integers. The prover keeps those that induction confirms."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.induction import stride_of
from tilex.ir.ops import Binary, Carried, Compare, Expr, For, Select, Take, Var, While
from tilex.ir.types import BOOL, INDEX

_MAX_CANDIDATES = 64
#: A scalar that is updated with constants up to this may be the number of a stage.
_MOST_STAGES = 8
_OVERSHOOT = 1 << 20


def candidate_invariants(loop: For | While) -> list[tuple[Expr, Expr]]:
    """Pairs of a running variable and a condition that broadcasts to its shape."""
    local = walk.defined_in([loop])
    found: dict[tuple[Expr, Expr], None] = {}
    for item in loop.carried:
        if item.var.dtype is BOOL:
            facts = [build.implies(item.var, item.init), build.implies(item.init, item.var)]
        else:
            facts = _integer_facts(loop, item, local) if item.var.dtype.is_int else []
        if _is_exchanged(item):  # only what holds of every element survives, and refuting the rest is very slow
            facts = [fact for fact in facts if all(leaf == item.var or not leaf.shape for leaf in walk.leaves(fact))]
        found.update({(item.var, fact): None for fact in facts})
    return list(found)[:_MAX_CANDIDATES]


def _is_exchanged(item: Carried) -> bool:
    """Whether each element stays or gives way to another of the same tile, as in a sorting network."""
    following = item.next
    return (
        isinstance(following, Select)
        and following.if_false == item.var
        and isinstance(following.if_true, Take)
        and following.if_true.value == item.var
    )


def _step(item: Carried, local: set[Expr]) -> Expr | None:
    """What each trip adds in the threads that take it, if that is the same on all."""
    stride = stride_of(replace(item, next=_updated(item)), local)
    return None if stride is None or stride.shape else build.cast(stride, INDEX)


def _updated(item: Carried) -> Expr:
    following = item.next
    while isinstance(following, Select) and item.var in following.operands[1:]:
        following = following.if_true if following.if_false == item.var else following.if_false
    return following


def _is_a_decrement(expr: Expr) -> bool:
    return isinstance(expr, Binary) and (expr.op, build.int_of(expr.right)) in (("sub", 1), ("add", -1))


def _in_step(item: Carried, other: Carried, local: set[Expr]) -> list[Expr]:
    """How far two integers have moved is in the ratio of their steps, or is the same if one amount moves both."""
    mine, theirs = (build.sub(build.cast(x.var, INDEX), build.cast(x.init, INDEX)) for x in (item, other))
    if (step := _step(item, local)) is not None and (other_step := _step(other, local)) is not None:
        return [build.eq(build.mul(mine, other_step), build.mul(theirs, step))]
    if all(walk.depends_on(x.next, {x.var}) for x in (item, other)) and walk.depends_on(item.next, {other.var}):
        return [build.eq(mine, theirs), build.eq(build.add(mine, theirs), 0)]
    if isinstance(item.next, Var) and item.next != item.var:  # branches move it, perhaps each by one
        return [build.eq(mine, theirs)]
    return []


def _scaled_limits(test: Compare, var: Expr, local: set[Expr]) -> list[Expr]:
    """Where a multiple of `var` is tested, that it gets little past its limit, and so does not wrap."""
    for side, limit in (test.operands, test.operands[::-1]):
        if isinstance(side, Binary) and side.op == "mul" and var in side.operands and not walk.depends_on(limit, local):
            factors = (factor for factor in map(build.int_of, side.operands) if factor)
            most = build.add(build.cast(limit, INDEX), _OVERSHOOT)
            return [build.le(build.mul(build.cast(var, INDEX), factor), most) for factor in factors]
    return []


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
            facts += [] if item.var.shape else _scaled_limits(node, item.var, local)
        elif isinstance(node, Binary) and node.op in ("add", "sub") and node.dtype.is_int:
            steps = [abs(step) for side in node.operands if (step := build.int_of(side)) and abs(step) > 1]
            facts += [build.eq(build.mod(build.sub(value, start), step), 0) for step in steps]
    if isinstance(loop, While) and any(map(_is_a_decrement, walk.postorder([item.next]))):
        facts.append(build.ge(value, -1))
    if not item.var.shape and build.int_of(item.init) is not None and _step(item, local) is None:
        numbers = (build.int_of(leaf) or 0 for leaf in walk.leaves(item.next) if leaf.dtype.is_int)
        facts += [build.le(value, top) for n in numbers if 0 < n <= _MOST_STAGES for top in (n - 1, n)]
    if isinstance(loop, For) and walk.depends_on(item.next, {item.var}):  # as a count of the items kept so far is
        facts.append(build.le(build.sub(value, start), build.sub(loop.counter, loop.start)))
    for other in loop.carried:
        if other is not item and usable(other.var):
            facts[:0] = _in_step(item, other, local)
            limits += [other.init]
            facts += [compare(value, build.cast(other.var, INDEX)) for compare in (build.le, build.ge)]
    live = [flag.var for flag in flags if flag.var.shape in ((), item.var.shape)]
    facts += [build.implies(flag, fact) for flag in live for fact in (build.le(value, start), build.ge(value, 0))]
    for limit in dict.fromkeys(limits):
        facts += [compare(value, build.cast(limit, INDEX)) for compare in (build.lt, build.le, build.ge)]
        facts += [build.implies(flag, build.lt(value, build.cast(limit, INDEX))) for flag in live]
    return facts
