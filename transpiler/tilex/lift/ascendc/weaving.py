"""Makes one program of the cores of a block, which wait for each other: a cube core and one or two vector cores.

Their statements are interleaved so that a wait follows the flag that it takes, and their loops and branches that hold
flags become one where they run alike. That is one of the orders in which the chip may run them. The checker then proves
that the flags leave no other order a different result.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import CUBE_CORE, Access, Body, Carried, Const, Expr, For, If, Load, Stmt, Sync, While, split_pipe

#: Keeps the instructions of different cores apart.
_INSTRUCTIONS = 1 << 24
#: Flags that are set, by sender, receiver and number. The number is None where it is not a constant.
_Flags = Counter[tuple[str, str, object]]


def crossings(body: Body) -> list[Sync]:
    return [stmt for stmt in walk.statements(body) if isinstance(stmt, Sync) and stmt.op in ("signal", "await")]


def _on_core(body: Body, core: str, cores: list[str]) -> Body:
    """With the core's own pipes. A cube core signals to each of its vector cores, and waits for each."""
    partners = [other for other in cores if (other == CUBE_CORE) != (core == CUBE_CORE)]

    def moved(stmt: Stmt) -> list[Stmt]:
        match stmt:
            case Sync("signal", source):
                return [replace(stmt, source=core + source, target=f"{other}S") for other in partners]
            case Sync("await"):
                return [replace(stmt, source=f"{other}S", target=f"{core}S") for other in partners]
            case Sync(_, source, target):
                return [replace(stmt, source=core + source, target=core + target)]
        if not isinstance(stmt, walk.MemoryOp):
            return [stmt]
        number = stmt.access.instruction and stmt.access.instruction + cores.index(core) * _INSTRUCTIONS
        return [replace(stmt, access=replace(stmt.access, pipe=core + stmt.access.pipe, instruction=number))]

    return walk.map_statements(body, moved)


def _flag(sync: Sync) -> tuple[str, str, object]:
    number = sync.value.value if isinstance(sync.value, Const) else None
    return split_pipe(sync.source)[0], split_pipe(sync.target)[0], number


def _available(wait: Sync, flags: _Flags) -> tuple[str, str, object] | None:
    *ends, number = _flag(wait)
    return next((key for key in +flags if [*key[:2]] == ends and (number == key[2] or None in (number, key[2]))), None)


class _Weaver:
    def __init__(self, constant: set[str]) -> None:
        self._constant = constant
        #: Takes a core's variables to those of another core that are known to be equal.
        self._same = walk.Rewriter()

    def woven(self, bodies: list[Body], flags: _Flags, loads: dict[Access, Expr]) -> Body:
        """`loads` are the scalars that some core has read by now. Both tables are updated."""
        out: list[Stmt] = []
        rests = [deque(body) for body in bodies]
        while rests := [rest for rest in rests if rest]:
            count = sum(map(len, rests))
            for rest in rests:
                while rest and self._is_ready(rest[0], flags):
                    out.append(self._plain(rest.popleft(), flags, loads))
            if sum(map(len, rests)) == count:
                out.append(self._unblocked(rests, flags, loads))
        return tuple(out)

    def _is_ready(self, stmt: Stmt, flags: _Flags) -> bool:
        if isinstance(stmt, Sync):
            return stmt.op != "await" or _available(stmt, flags) is not None
        return not crossings((stmt,))

    def _plain(self, stmt: Stmt, flags: _Flags, loads: dict[Access, Expr]) -> Stmt:
        [stmt] = walk.map_expressions((stmt,), self._same)
        match stmt:
            case Sync("signal"):
                flags[_flag(stmt)] += 1
            case Sync("await") if taken := _available(stmt, flags):
                flags[taken] -= 1
            case Load(result, access) if (
                not result.shape and access.buffer in self._constant and access.mask == build.TRUE
            ):
                self._same.done[result] = loads.setdefault(replace(access, pipe="S"), result)
        return stmt

    def _unblocked(self, rests: list[deque[Stmt]], flags: _Flags, loads: dict[Access, Expr]) -> Stmt:
        """The next statement, when each core has come to a wait, or to a loop or branch with flags in it."""
        groups: dict[object, list[deque[Stmt]]] = {}
        for rest in rests:
            if isinstance(head := rest[0], For | If):
                tests = (head.start, head.stop, head.step) if isinstance(head, For) else (head.condition,)
                groups.setdefault(tuple(map(self._same, tests)), []).append(rest)

        def urgency(group: list[deque[Stmt]]) -> tuple[int, bool, bool]:
            head = group[0][0]
            return len(group), isinstance(head, If), all(sync.op == "signal" for sync in crossings((head,)))

        chosen = max(groups.values(), key=urgency, default=rests[:1])
        heads = [rest.popleft() for rest in chosen]
        others = [rest[0] for rest in rests if not any(rest is item for item in chosen)]
        if isinstance(heads[0], For | While) and any(isinstance(other, For | While) for other in others):
            remedy = "give the loops that hold flags the same start, end and step on every core"
            raise UnsupportedError("cores whose loops wait for each other, but do not run alike", heads[0].loc, remedy)
        if isinstance(heads[0], If):
            return self._branch([head for head in heads if isinstance(head, If)], flags, loads)
        if isinstance(heads[0], For):
            return self._loop([head for head in heads if isinstance(head, For)], flags, loads)
        return self._plain(heads[0], flags, loads)

    def _inside(self, bodies: list[Body], flags: _Flags, loads: dict[Access, Expr]) -> tuple[Body, _Flags]:
        return self.woven(bodies, after := flags.copy(), dict(loads)), after

    def _branch(self, branches: list[If], flags: _Flags, loads: dict[Access, Expr]) -> Stmt:
        then, taken = self._inside([branch.then for branch in branches], flags, loads)
        otherwise, not_taken = self._inside([branch.otherwise for branch in branches], flags, loads)
        flags |= taken | not_taken
        merges = tuple(merge for branch in branches for merge in branch.merges)
        return walk.map_inputs(replace(branches[0], then=then, otherwise=otherwise, merges=merges), self._same)

    def _loop(self, loops: list[For], flags: _Flags, loads: dict[Access, Expr]) -> Stmt:
        first, carried = loops[0], list[Carried]()
        self._same.done |= {loop.counter: first.counter for loop in loops}
        for loop in loops:
            counters: dict[Expr, Expr] = {loop.counter: first.counter}
            for item in loop.carried:
                twins = (twin for twin in carried if self._same(twin.init) == self._same(item.init))
                steps = ((twin, walk.substitute(item.next, counters | {item.var: twin.var})) for twin in twins)
                if twin := next((twin for twin, step in steps if not item.var.shape and step == twin.next), None):
                    self._same.done |= {item.var: twin.var, item.result: twin.result}
                else:
                    carried.append(item)
        body, after = self._inside([loop.body for loop in loops], flags, loads)
        flags |= after
        return walk.map_inputs(replace(first, body=body, carried=tuple(carried)), self._same)


def _require_own_scalars(kernel: Kernel, constant: set[str]) -> None:
    """Each core's scalar unit has a cache of its own, and the checker follows only the first vector core's."""
    ops = [op for op in walk.memory_ops(kernel.body) if kernel.buffers[op.access.buffer].space is Space.GLOBAL]
    for op in ops:
        name = op.access.buffer
        cores = (split_pipe(other.access.pipe)[0] for other in ops if kernel.may_overlap(name, other.access.buffer))
        if split_pipe(op.access.pipe)[1] == "S" and name not in constant and any(cores):
            construct = f"a scalar access to {name}, which a kernel for cube and vector cores writes"
            raise UnsupportedError(construct, op.loc, "move it with DataCopyPad")


def woven(sides: Mapping[str, Kernel]) -> Kernel:
    """`sides` are the kernel as each core runs it, by the prefix of that core's pipes."""
    cores = list(sides)
    bodies = [_on_core(side.body, core, cores) for core, side in sides.items()]
    whole = replace(
        sides[cores[-1]],
        locals=tuple({buffer.name: buffer for side in sides.values() for buffer in side.locals}.values()),
        stages=max(side.stages for side in sides.values()),
    )
    written = walk.written_buffers(stmt for body in bodies for stmt in body)
    constant = {name for name in whole.buffers if not any(whole.may_overlap(name, other) for other in written)}
    whole = replace(whole, body=_Weaver(constant).woven(bodies, Counter(), {}))
    _require_own_scalars(whole, constant)
    return whole
