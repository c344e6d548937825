"""Joins running totals that are only ever added together, so that a loop holds one tile and not two."""

from collections import Counter
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.cleanup import prune
from tilex.ir.ops import Binary, Body, Carried, Expr, For, Stmt


def with_joined_totals(body: Body) -> Body:
    while True:
        roots = list(walk.all_inputs(body))
        nodes = list(walk.postorder(roots))
        uses = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
        totals: dict[Expr, tuple[Expr, Carried]] = {
            item.result: (loop.counter, item)
            for loop in walk.statements(body)
            if isinstance(loop, For)
            for item in loop.carried
            if _is_sum(item) and uses[item.var] == uses[item.result] == uses[item.next] == 1
        }
        sums = (node for node in nodes if isinstance(node, Binary) and node.op == "add")
        pairs = ((node, totals[node.left], totals[node.right]) for node in sums if totals.keys() >= {*node.operands})
        found = next((p for p in pairs if p[1][0] == p[2][0] and p[0].left.shape == p[0].right.shape), None)
        if found is None:
            return body
        body = _joined(body, found[0], found[1][1], found[2][1])


def _is_sum(item: Carried) -> bool:
    return isinstance(item.next, Binary) and item.next.op == "add" and item.next.left == item.var


def _joined(body: Body, both: Expr, first: Carried, second: Carried) -> Body:
    joined = replace(
        first, init=build.add(first.init, second.init), next=build.add(first.next, second.next.operands[1])
    )

    def join(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, For):
            return [replace(stmt, carried=tuple(joined if item == first else item for item in stmt.carried))]
        return [stmt]

    body = walk.map_expressions(walk.map_statements(body, join), walk.Rewriter(replacements={both: first.result}))
    return prune(body, keep_loads=False)
