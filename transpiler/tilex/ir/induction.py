"""Closed forms for integers that a counted loop advances by the same amount on every trip."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.ops import Binary, Body, Carried, Expr, For, Stmt


def close_forms(body: Body) -> Body:
    """Replace each such carried integer by a function of the loop's counter."""
    closed = walk.Rewriter()

    def visit(stmts: Body) -> Body:
        return tuple(close(walk.map_bodies(stmt, visit)) for stmt in stmts)

    def close(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, For):
            return stmt
        varying = walk.defined_in([stmt])
        done = build.floordiv(build.sub(stmt.counter, stmt.start), stmt.step)
        trips = build.maximum(build.cdiv(build.sub(stmt.stop, stmt.start), stmt.step), 0)
        kept = []
        for item in stmt.carried:
            following = walk.substitute(item.next, {var: form for var, form in forms.items() if var != item.var})
            stride = stride_of(replace(item, next=following), varying)
            if stride is None:
                kept.append(item)
                continue
            for var, count in ((item.var, done), (item.result, trips)):
                value = build.add(item.init, build.mul(build.cast(count, var.dtype), stride))
                forms[var] = build.named(build.broadcast(value, var.shape), var.name)
        return replace(stmt, carried=tuple(kept))

    forms: dict[Expr, Expr] = {}
    body = visit(body)
    closed.rule = lambda expr: closed(forms[expr]) if expr in forms else expr
    return walk.map_expressions(body, closed) if forms else body


def stride_of(item: Carried, varying: set[Expr]) -> Expr | None:
    """What each trip adds, if that is the same on all."""
    value = item.next
    stride: Expr = build.const(0, value.dtype)
    while value.dtype.is_int and isinstance(value, Binary) and value.op in ("add", "sub"):
        chain, other = value.left, value.right
        if value.op == "add" and walk.depends_on(other, varying):
            chain, other = other, chain
        if walk.depends_on(other, varying):
            return None
        stride, value = build.binary(value.op, stride, other), chain
    return stride if value == item.var and value.dtype.is_int else None
