"""A missing barrier or pipe flag: the accesses are made to happen in the order written."""

from collections.abc import Callable
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel, Model
from tilex.ir.ops import Barrier, Body, Load, Stmt, Store, Sync
from tilex.safety.lanes import Lanes
from tilex.safety.repair.change import Change
from tilex.safety.verdict import Finding, Repair


def with_barrier(kernel: Kernel, race: Finding) -> Change | None:
    """Not between blocks, within one store, or in an update of one cell by many threads, which wants an atomic."""
    if kernel.model not in (Model.THREADS, Model.PROGRAM) or "blocks" in race.witness or len(race.stmts) < 2:
        return None
    later, earlier = race.stmts
    if not isinstance(later, walk.MemoryOp) or _updates_in_place(earlier, later):
        return None
    name = later.access.buffer

    def is_twin(stmt: Stmt) -> bool:
        """Unrolling makes many statements of one in the source."""
        return isinstance(stmt, type(later)) and (stmt.loc, stmt.access.buffer) == (later.loc, name)

    barrier = Barrier(build.TRUE, build.FALSE, loc=later.loc)
    body = walk.map_statements(kernel.body, lambda stmt: [barrier, stmt] if is_twin(stmt) else [stmt])
    message = f"added a barrier before this {'load from' if isinstance(later, Load) else 'write to'} {name}"
    return Change(replace(kernel, body=body), (Repair("race", later.loc, message),))


def _updates_in_place(load: Stmt, store: Stmt) -> bool:
    if not (isinstance(load, Load) and isinstance(store, Store)):
        return False
    writers = Lanes().possible(store.access.mask)
    has_one_writer = writers.size > 1 and writers.sum() == 1
    return (load.access.buffer, load.access.index) == (store.access.buffer, store.access.index) and not has_one_writer


def with_pipes_ordered(kernel: Kernel, fault: Finding) -> Change | None:
    """Wait for the other pipes before an access, or in place of flags that are not paired."""
    stmt = fault.stmts[0]
    drain = Sync("drain", "ALL", "ALL", build.ZERO, loc=stmt.loc)
    if isinstance(stmt, Sync) and stmt.op in ("set", "wait"):
        pipes = stmt.source, stmt.target

        def replaced(other: Stmt) -> list[Stmt]:
            if isinstance(other, Sync) and other.op in ("set", "wait") and (other.source, other.target) == pipes:
                return [replace(drain, loc=other.loc)] if other.op == "wait" else []
            return [other]

        body = walk.map_statements(kernel.body, replaced)
        message = f"the {'_'.join(pipes)} flags are not paired; each wait for one now waits for the pipe"
    elif isinstance(stmt, walk.MemoryOp) and isinstance(earlier := fault.stmts[-1], walk.MemoryOp) and fault.other:
        body = _before_instruction(kernel.body, drain, lambda op: op.access.instruction == stmt.access.instruction)
        message = f"pipe {stmt.access.pipe} now waits for pipe {earlier.access.pipe} before this instruction"
    else:
        return None
    return Change(replace(kernel, body=body), (Repair("sync", stmt.loc, message),))


def _before_instruction(body: Body, new: Stmt, belongs: Callable[[walk.MemoryOp], bool]) -> Body:
    """With `new` before the first access of each run of accesses that belong, at its own place in the source."""
    result: list[Stmt] = []
    inside = False
    for stmt in body:
        if isinstance(stmt, walk.MemoryOp):
            was_inside, inside = inside, belongs(stmt) and stmt.loc == new.loc
            result += [new] if inside and not was_inside else []
        result.append(walk.map_bodies(stmt, lambda inner: _before_instruction(inner, new, belongs)))
    return tuple(result)
