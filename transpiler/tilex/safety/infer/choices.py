"""Branches that did nothing but read sizes from a table, as plain values once those sizes have names."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Binary, Compare, Expr, If, Select, Stmt


def without_empty_branches(kernel: Kernel) -> Kernel:
    chosen = walk.Rewriter(_without_exit_at_zero)

    def flattened(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, If) or stmt.then or stmt.otherwise:
            return [stmt]
        for merge in stmt.merges:
            value = chosen(build.select(stmt.condition, merge.if_true, merge.if_false))
            chosen.done[merge.result] = build.broadcast(value, merge.result.shape)
        return []

    body = walk.map_statements(kernel.body, flattened)
    return replace(kernel, body=walk.map_expressions(body, chosen))


def _without_exit_at_zero(value: Expr) -> Expr:
    """`f(i) if i > 0 else f(0)` as `f(max(i, 0))`: a loop over digits may stop once none are left."""
    match value:
        case Select(Compare("gt", count, zero), rest, so_far) if build.int_of(zero) == 0 and value.dtype.is_int:
            if walk.Rewriter(_with_zeros_folded, replacements={count: zero})(rest) == so_far:
                return walk.substitute(rest, {count: build.maximum(count, zero)})
    return value


def _with_zeros_folded(value: Expr) -> Expr:
    if isinstance(value, Binary) and value.dtype.is_int:
        is_left, is_right = (build.int_of(operand) == 0 for operand in value.operands)
        if (is_left and value.op in ("div", "rem", "mul")) or (is_right and value.op == "mul"):
            return build.broadcast(build.const(0, value.dtype), value.shape)
    return value
