"""Removal of what a kernel never uses."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.ops import Atomic, Body, Claim, Expr, For, If, Load, Stmt, Store, Var, While


def prune(body: Body, *, keep_loads: bool = True) -> Body:
    """Drop decided branches, and variables and statements that nothing needs.

    A load whose value is unused can still fault, so it stays unless the kernel has been checked.
    """
    return _kept(folded := _folded(body), _needed(folded, keep_loads), keep_loads)


def _folded(body: Body) -> Body:
    known = walk.Rewriter()

    def visit(stmts: Body) -> Body:
        out: list[Stmt] = []
        for stmt in stmts:
            if isinstance(stmt, If) and (taken := build.constant_of(known(stmt.condition))) is not None:
                out += visit(stmt.then if taken else stmt.otherwise)
                for merge in stmt.merges:
                    _settle(known, merge.result, merge.if_true if taken else merge.if_false)
                continue
            if isinstance(stmt, For | While):
                runs = _may_run(stmt, known)
                for item in stmt.carried:
                    if not runs or item.next in (item.var, item.init):
                        _settle(known, item.var, item.init)
                        _settle(known, item.result, item.init)
                if not runs:
                    continue
                stmt = replace(stmt, carried=tuple(item for item in stmt.carried if item.var not in known.done))
            stmt = walk.map_inputs(walk.map_bodies(stmt, visit), known)
            if isinstance(stmt, If):
                for merge in stmt.merges:
                    if merge.if_true == merge.if_false:
                        _settle(known, merge.result, merge.if_true)
            if isinstance(stmt, Load) and build.constant_of(stmt.access.mask) is False:
                _settle(known, stmt.result, stmt.fill)
            elif not _does_nothing(stmt):
                out.append(stmt)
        return tuple(out)

    return visit(body)


def _settle(known: walk.Rewriter, var: Var, value: Expr) -> None:
    known.done[var] = build.named(build.broadcast(known(value), var.shape), var.name)


def _may_run(loop: For | While, known: walk.Rewriter) -> bool:
    test = build.lt(loop.start, loop.stop) if isinstance(loop, For) else loop.condition
    return isinstance(loop, While) or build.constant_of(known(test)) is not False


def _does_nothing(stmt: Stmt) -> bool:
    if isinstance(stmt, Claim):
        return build.constant_of(stmt.condition) is True
    return isinstance(stmt, Store) and build.constant_of(stmt.access.mask) is False


def _has_effect(stmt: Stmt, keep_loads: bool) -> bool:
    if isinstance(stmt, For | If):
        return any(_has_effect(inner, keep_loads) for body in walk.bodies(stmt) for inner in body)
    return keep_loads or not isinstance(stmt, Load)


def _controls(stmt: Stmt) -> tuple[Expr, ...]:
    if isinstance(stmt, For):
        return stmt.start, stmt.stop, stmt.step
    return (stmt.condition,) if isinstance(stmt, While | If) else walk.inputs(stmt)


def _needed(body: Body, keep_loads: bool) -> set[Expr]:
    sources: dict[Expr, tuple[Expr, ...]] = {}
    pending: list[Expr] = []
    for stmt in walk.statements(body):
        controls = _controls(stmt)
        if _has_effect(stmt, keep_loads):
            pending += controls
        if isinstance(stmt, Load | Atomic):
            sources[stmt.result] = controls
        elif isinstance(stmt, If):
            sources |= {merge.result: (merge.if_true, merge.if_false, *controls) for merge in stmt.merges}
        elif isinstance(stmt, For | While):
            for item in stmt.carried:
                sources |= {item.result: (item.var,), item.var: (item.init, item.next, *controls)}
    needed: set[Expr] = set()
    while pending:
        if (expr := pending.pop()) not in needed:
            needed.add(expr)
            pending += (*expr.operands, *sources.get(expr, ()))
    return needed


def _kept(body: Body, needed: set[Expr], keep_loads: bool) -> Body:
    def keep(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, If):
            stmt = replace(stmt, merges=tuple(merge for merge in stmt.merges if merge.result in needed))
            return [stmt] if stmt.then or stmt.otherwise or stmt.merges else []
        if isinstance(stmt, For | While):
            stmt = replace(stmt, carried=tuple(item for item in stmt.carried if item.var in needed))
            return [stmt] if stmt.body or stmt.carried or isinstance(stmt, While) else []
        return [stmt] if keep_loads or not isinstance(stmt, Load) or stmt.result in needed else []

    return walk.map_statements(body, keep)
