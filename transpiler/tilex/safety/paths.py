"""Kernels that choose one of two whole paths by the launch's sizes, such as a path for aligned rows.

Each path is studied as a kernel of its own, with the choice among its clauses, so that what follows from the choice
holds everywhere in it: under `n % 8 == 0`, `cdiv(n // 8, 32)` is the grid's `cdiv(n, 256)`.
"""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Expr, If, Merge, Stmt
from tilex.ir.poly import LAUNCH, level


def is_fork(stmt: Stmt, condition: Expr, kernel: Kernel) -> bool:
    """Whether a statement at the top of the body is such a choice, and holds most of the accesses."""
    if level((condition,)) > LAUNCH or not walk.symbols([condition]):
        return False
    inside, everywhere = (sum(1 for _ in walk.memory_ops(body)) for body in ((stmt,), kernel.body))
    return 2 * inside > everywhere


def where(kernel: Kernel, condition: Expr) -> Kernel:
    return replace(kernel, requires=(*kernel.requires, *build.conjuncts(condition)))


def paths(kernel: Kernel) -> list[Kernel]:
    """The kernel for the launches that take each side of its fork; nothing if it has none."""
    for position, stmt in enumerate(kernel.body):
        if isinstance(stmt, If) and is_fork(stmt, stmt.condition, kernel):
            before, after = kernel.body[:position], kernel.body[position + 1 :]
            return [
                replace(where(kernel, holds), body=(*before, _only(stmt, taken), *after))
                for taken, holds in ((True, stmt.condition), (False, build.not_(stmt.condition)))
            ]
    return []


def _only(fork: If, taken: bool) -> If:
    values = [merge.if_true if taken else merge.if_false for merge in fork.merges]
    merges = tuple(Merge(merge.result, value, value) for merge, value in zip(fork.merges, values, strict=True))
    return If(build.TRUE, fork.then if taken else fork.otherwise, (), merges, loc=fork.loc)
