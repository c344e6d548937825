"""Compare-and-swap loops, as the one atomic update that they make.

A lifter takes each swap to succeed at once, as it does when nothing comes between the thread's read and its swap.
`resolve` then joins the two into one atomic, or refuses the kernel.
"""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.ops import ATOMIC, Atomic, Barrier, Binary, Bitcast, Body, Cast, Compare, Expr, Load, Select, Stmt
from tilex.lift.threads import bits, memory
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.pointers import Pointer

_REMEDY = "use an atomic add, min or max, or a loop that reads the value and swaps in its sum, minimum or maximum"


def attempt(b: Builder, pointer: Pointer, expected: Expr, desired: Expr) -> Expr:
    """Swap in `desired` where memory holds `expected`, and say whether it did."""
    memory.atomic(b, pointer, memory.EXPECT, expected)
    memory.atomic(b, pointer, memory.SWAP, desired)
    return build.TRUE


def _bare(value: Expr) -> Expr:
    """The same bits, under the type that they were first given."""
    while isinstance(value, Bitcast) or (
        isinstance(value, Cast) and value.dtype.is_int and value.value.dtype.is_int and _same_size(value)
    ):
        value = value.value
    return value


def _same_size(cast: Cast) -> bool:
    return cast.dtype.size == cast.value.dtype.size


def _extreme(test: Expr, old: Expr, new: Expr) -> tuple[str, Expr] | None:
    """The update that takes `new` in place of `old` where `test` holds, if that is a minimum or maximum."""
    if isinstance(test, Compare) and test.op in ("lt", "le", "gt", "ge"):
        for mine, theirs, rising in ((test.left, test.right, "g"), (test.right, test.left, "l")):
            if (_bare(mine), _bare(theirs)) == (_bare(new), old):
                return "max" if test.op[0] == rising else "min", mine
    return None


def _tests_for_change(guard: Expr, old: Expr, desired: Expr) -> bool:
    """Whether a guard only skips a swap that would leave the same bits."""
    is_unequal = isinstance(guard, Compare) and guard.op == "ne" and guard.left.dtype.is_int
    return is_unequal and set(map(_bare, guard.operands)) == {old, desired}


def _update(old: Expr, desired: Expr, guards: list[Expr]) -> tuple[str, Expr] | None:
    """The atomic op and its operand. `guards` are the conditions between the read and the swap."""
    desired = _bare(desired)
    guards = [guard for guard in guards if not _tests_for_change(guard, old, desired)]
    if guards:
        found = _extreme(guards[0], old, desired) if len(guards) == 1 else None
    elif isinstance(desired, Select):
        keeps_first = _bare(desired.if_true) == old
        test, new = desired.condition, desired.if_false if keeps_first else desired.if_true
        found = _extreme(test, old, new) if keeps_first or _bare(desired.if_false) == old else None
        found = ("min" if found[0] == "max" else "max", found[1]) if found and keeps_first else found
    elif isinstance(desired, Binary) and desired.op == "sub" and _bare(desired.left) == old:
        found = "add", build.unary("neg", desired.right)
    elif isinstance(desired, Binary) and desired.op in ATOMIC and old in map(_bare, desired.operands):
        found = desired.op, desired.right if _bare(desired.left) == old else desired.left
    else:
        found = "exchange", desired
    return None if found is None or walk.depends_on(found[1], {old}) else found


def _is_read(stmt: Stmt, result: Expr) -> bool:
    is_atomic_read = (
        isinstance(stmt, Atomic) and stmt.op in ("add", "or") and stmt.value == memory.neutral(stmt.access.dtype)[1]
    )
    return (is_atomic_read or isinstance(stmt, Load)) and walk.results(stmt) == (result,)


def _joined(done: list[Stmt], expect: Atomic, swap: Atomic) -> tuple[int, Atomic] | None:
    """The position of the read that a swap follows, and the update that the two make."""
    old = _bare(expect.value)
    at = next((at for at in reversed(range(len(done))) if _is_read(done[at], old)), None)
    if at is None or not isinstance(read := done[at], Load | Atomic):
        return None
    if replace(read.access, mask=swap.access.mask, dtype=swap.access.dtype) != swap.access:
        return None
    between = list(walk.statements(done[at + 1 :]))
    if any(
        not isinstance(stmt, Barrier) and any(walk.depends_on(e, {old}) for e in walk.inputs(stmt)) for stmt in between
    ):
        return None
    if any(isinstance(stmt, Barrier) or swap.access.buffer in walk.written_buffers([stmt]) for stmt in between):
        return None
    before, after = build.conjuncts(read.access.mask), build.conjuncts(swap.access.mask)
    found = _update(old, swap.value, [item for item in after if item not in before])
    if found is None or not set(before) <= set(after):
        return None
    op, operand = found
    access = replace(read.access, dtype=operand.dtype)
    return at, Atomic(op, build.var(operand.dtype, access.shape, old.name, read.loc), access, operand, loc=swap.loc)


def resolve(body: Body) -> Body:
    if not any(isinstance(stmt, Atomic) and stmt.op == memory.SWAP for stmt in walk.statements(body)):
        return body
    replacements: dict[Expr, Expr] = {}

    def visit(stmts: Body) -> Body:
        done: list[Stmt] = []
        for stmt in stmts:
            if not isinstance(stmt, Atomic) or stmt.op != memory.SWAP:
                done.append(walk.map_bodies(stmt, visit))
                continue
            expect = done.pop()
            found = _joined(done, expect, stmt) if isinstance(expect, Atomic) else None
            if found is None:
                raise UnsupportedError("a compare-and-swap that is not one of the usual updates", stmt.loc, _REMEDY)
            (old,) = walk.results(done.pop(found[0]))
            replacements[old] = bits.reinterpret(found[1].result, old.dtype)
            done.append(found[1])
        return tuple(done)

    return walk.map_expressions(visit(body), walk.Rewriter(replacements=replacements))
