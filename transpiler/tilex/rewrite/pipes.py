"""Reads an Ascend kernel as a program on values, with no pipes, queues or flags."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.cleanup import prune
from tilex.ir.errors import UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Body, Broadcast, Carried, Claim, Expr, For, Select, Stmt, Store, Undef
from tilex.safety.pipes.values import value_form


def without_pipes(kernel: Kernel) -> Kernel:
    values = value_form(kernel)
    if values is None:
        remedy = "dequeue each tensor on the trip that enqueues it"
        raise UnsupportedError("tensors that cannot be followed through their queue", kernel.loc, remedy)
    body = walk.map_statements(values.body, lambda stmt: [] if isinstance(stmt, Claim) else [stmt])
    body = _without_dead_stores(values, walk.map_expressions(body, walk.Rewriter(_defined_arm)))
    body = _started_at_zero(body, Facts(values))
    used = {op.access.buffer for op in walk.memory_ops(body)}
    return replace(values, body=body, locals=tuple(buffer for buffer in values.locals if buffer.name in used))


def _is_undefined(value: Expr) -> bool:
    return isinstance(value.value if isinstance(value, Broadcast) else value, Undef)


def _defined_arm(expr: Expr) -> Expr:
    """No undefined value is used, so any other may stand for one."""
    if isinstance(expr, Select) and (_is_undefined(expr.if_true) or _is_undefined(expr.if_false)):
        return build.broadcast(expr.if_false if _is_undefined(expr.if_true) else expr.if_true, expr.shape)
    return expr


def _without_dead_stores(kernel: Kernel, body: Body) -> Body:
    """A store stays only if a load that something needs may read it."""
    scratch = {name for name, buffer in kernel.buffers.items() if buffer.space is Space.SCRATCH}
    needed: set[str] = set()

    def keep(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Store) and stmt.access.buffer in scratch:
            return [stmt] if stmt.access.buffer in needed and not _is_undefined(stmt.value) else []
        return [stmt]

    while (
        not (read := walk.read_buffers(kept := prune(walk.map_statements(body, keep), keep_loads=False)) & scratch)
        <= needed
    ):
        needed |= read
    return kept


def _started_at_zero(body: Body, facts: Facts) -> Body:
    """A sum that takes zero in place of its running value on the first trip starts from zero."""
    loops: dict[Expr, tuple[For, Carried]] = {
        item.var: (loop, item) for loop in walk.statements(body) if isinstance(loop, For) for item in loop.carried
    }
    zeroed: set[Expr] = set()

    def is_unset(var: Expr, given: Facts) -> bool:
        if var not in loops or not given.proves(build.le(loops[var][0].counter, loops[var][0].start)):
            return False
        init = loops[var][1].init
        zeroed.update([var] if _is_undefined(init) else [])
        return _is_undefined(init) or is_unset(init, given)

    def rule(expr: Expr) -> Expr:
        if not isinstance(expr, Select) or build.constant_of(expr.if_false) != 0 or expr.condition.shape:
            return expr
        given = facts.assuming(facts.simplify(build.not_(expr.condition)))
        return expr.if_true if is_unset(expr.if_true, given) else expr

    def start(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, For):
            return [stmt]
        zeros = {item.var: build.full(item.var.shape, 0, item.var.dtype) for item in stmt.carried if item.var in zeroed}
        return [replace(stmt, carried=tuple(replace(c, init=zeros.get(c.var, c.init)) for c in stmt.carried))]

    return walk.map_statements(walk.map_expressions(body, walk.Rewriter(rule)), start)
