"""A narrow accumulator, and a narrow index."""

from dataclasses import replace

from tilex.ir import build, ops, walk
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Expr, Stmt
from tilex.ir.types import F32
from tilex.safety.exact import with_unwrapped_addresses
from tilex.safety.precision import NARROW, check_precision, is_sum, summing_variables
from tilex.safety.prover import Prover
from tilex.safety.repair.change import Change
from tilex.safety.verdict import Finding, Repair


def with_wide_index(kernel: Kernel, fault: Finding) -> Change | None:
    """An access or a loop is already on exact indices if it has a claim that they fit. That claim then goes."""
    stmt = fault.stmts[0]
    if isinstance(stmt, ops.Claim):
        if "must fit" not in stmt.message and "wrap around" not in stmt.message:
            return None

        def kept(other: Stmt) -> list[Stmt]:
            is_twin = isinstance(other, ops.Claim) and (other.loc, other.message) == (stmt.loc, stmt.message)
            return [] if is_twin else [other]

        body = walk.map_statements(kernel.body, kept)
        widened = replace(kernel, body=body)
    else:
        widened = with_unwrapped_addresses(kernel, lambda op: op.loc == stmt.loc)
    return Change(widened, (Repair("overflow", stmt.loc, "this index is now computed in 64 bits"),))


def with_wide_sums(kernel: Kernel) -> Change | None:
    """Long sums are kept in f32, and rounded once where they are used as 16-bit values."""
    prover = Prover(kernel)
    if not (variables := summing_variables(prover)):
        return None
    widener = _Widener(variables)
    body = walk.map_statements(kernel.body, lambda stmt: [widener.statement(stmt)])
    warnings = (finding for finding in check_precision(prover) if not isinstance(finding.stmts[0], ops.Store))
    repairs = (Repair("precision", item.loc, f"{item.message}; it is now accumulated in f32") for item in warnings)
    return Change(replace(kernel, body=body), tuple(repairs))


class _Widener:
    def __init__(self, variables: set[Expr]) -> None:
        self._variables = variables
        #: For each 16-bit value that is a sum rounded, the sum; and the f32 values that are sums.
        self._unrounded: dict[Expr, Expr] = {}
        self._sums: set[Expr] = set()
        self._twins: dict[Expr, ops.Var] = {}
        self._rewrite = walk.Rewriter(self._node)

    def statement(self, stmt: Stmt) -> Stmt:
        stmt = walk.map_inputs(stmt, self._rewrite)
        if isinstance(stmt, ops.For | ops.While):
            return replace(stmt, carried=tuple(map(self._carried, stmt.carried)))
        return replace(stmt, merges=tuple(map(self._merge, stmt.merges))) if isinstance(stmt, ops.If) else stmt

    def _carried(self, item: ops.Carried) -> ops.Carried:
        if item.var not in self._variables:
            return item
        self._variables.add(item.result)
        return ops.Carried(self._twin(item.var), self._wide(item.init), self._wide(item.next), self._twin(item.result))

    def _merge(self, merge: ops.Merge) -> ops.Merge:
        if merge.result not in self._variables:
            return merge
        return ops.Merge(self._twin(merge.result), self._wide(merge.if_true), self._wide(merge.if_false))

    def _twin(self, var: Expr) -> ops.Var:
        return self._twins.setdefault(var, build.var(F32, var.shape, var.name, var.loc))

    def _wide(self, value: Expr) -> Expr:
        """A sum or one of its terms, without its last rounding."""
        match value:
            case _ if value in self._unrounded:
                return self._unrounded[value]
            case ops.Cast(inner) if inner.dtype is F32:
                return inner
            case ops.Binary("mul", left, right):
                return build.inherit(build.mul(build.cast(left, F32), build.cast(right, F32)), value)
        return build.cast(value, F32)

    def _rounded(self, total: Expr, like: Expr) -> Expr:
        narrow = build.cast(total, like.dtype)
        self._unrounded[narrow] = total
        self._sums.add(total)
        return narrow

    def _node(self, expr: Expr) -> Expr:
        if expr in self._variables:
            return self._rounded(self._twin(expr), expr)
        if isinstance(expr, ops.Cast) and expr.dtype is F32 and expr.value in self._unrounded:
            return self._unrounded[expr.value]
        carries = _carries_a_sum(expr)
        if any(operand in self._sums for operand in expr.operands):
            if isinstance(expr, ops.Cast) and expr.dtype in NARROW:
                return self._rounded(expr.value, expr)
            self._sums |= {expr} if carries else set()
        elif carries and any(operand in self._unrounded for operand in expr.operands):
            operands = [self._wide(operand) if operand.dtype in NARROW else operand for operand in expr.operands]
            return self._rounded(build.rebuild(expr, operands), expr)
        return expr


def _carries_a_sum(expr: Expr) -> bool:
    moves = isinstance(expr, ops.Select | ops.Broadcast | ops.Reshape | ops.Transpose | ops.Take)
    return moves or is_sum(expr) or (isinstance(expr, ops.Binary | ops.Reduce) and expr.op in ("add", "mul"))
