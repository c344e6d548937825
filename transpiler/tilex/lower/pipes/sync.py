"""Orders the pipes: queues hand streamed tiles over, and a wait stands before every other dependence."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

from tilex.ir.kernel import Kernel
from tilex.ir.ops import Const, Expr
from tilex.lower.pipes.plan import (
    Branch,
    Copy,
    Get,
    Handover,
    Loop,
    Repeat,
    Step,
    Steps,
    Vector,
    Wait,
    blocks_of,
    flattened,
    touches,
)
from tilex.lower.pipes.storage import Memory

_PIPES = ("MTE2", "V", "MTE3", "S")
#: Stands for the scalars read from UB, which the vector unit must not take too early.
_REGISTERS = ("registers",)


@dataclass(frozen=True)
class _Use:
    place: Hashable
    pipe: str
    writes: bool


#: Each earlier use, with a pipe that has not waited for it yet.
_Pending = frozenset[tuple[_Use, str]]


def add_handovers(memory: Memory) -> None:
    blocks: dict[int, Steps] = {}
    #: By block, then by the place of the step that they go before.
    added: dict[int, dict[int, list[Handover]]] = defaultdict(lambda: defaultdict(list))
    for storage, life in memory.lives.items():
        if memory.slot_of[storage].buffers and life.handover is not None:
            blocks[id(life.block)] = life.block
            places = {"taken": life.uses[0][0], "passed": life.handover + 1, "freed": life.uses[-1][0] + 1}
            for action, place in places.items():
                added[id(life.block)][place].append(Handover(action, storage))
    for key, block in blocks.items():
        for place, steps in sorted(added[key].items(), reverse=True):
            block[place:place] = sorted(steps, key=lambda step: step.action == "taken")


class _Orderer:
    def __init__(self, memory: Memory, kernel: Kernel, cores: int) -> None:
        self.memory, self.kernel = memory, kernel
        #: Whether one block may read what another wrote: so on one core, where atomics are a load and a store.
        self.shares_memory = cores == 1

    def uses(self, step: Step) -> list[_Use]:
        found = []
        for touch in touches(step):
            slot = self.memory.slot_of[touch.tile.storage]
            if not slot.buffers or touch.pipe == "V":
                found.append(_Use(touch.tile.storage if slot.buffers else slot, touch.pipe, touch.writes))
        if isinstance(step, Copy):
            names = [name for name in self.kernel.buffers if self.kernel.may_overlap(name, step.buffer)]
            found += [_Use(name, "MTE2" if step.is_load else "MTE3", not step.is_load) for name in names]
        elif isinstance(step, Get) and not isinstance(step.source, str):
            found.append(_Use(_REGISTERS, "S", True))
        elif isinstance(step, Vector) and any(isinstance(s, Expr) and not isinstance(s, Const) for s in step.sources):
            found.append(_Use(_REGISTERS, "V", False))
        return found

    def waits(self, uses: list[_Use], pending: _Pending, out: Steps) -> _Pending:
        wanted = {(use.place, use.pipe) for use in uses}
        written = {(use.place, use.pipe) for use in uses if use.writes}
        pairs = {
            (use.pipe, waiter) for use, waiter in pending if (use.place, waiter) in (wanted if use.writes else written)
        }
        out += [Wait(*pair) for pair in sorted(pairs)]
        return frozenset((use, waiter) for use, waiter in pending if (use.pipe, waiter) not in pairs)

    def block(self, steps: Steps, pending: _Pending) -> tuple[Steps, _Pending]:
        out: Steps = []
        for step in steps:
            if isinstance(step, Handover) and step.action == "freed":
                pending = frozenset(item for item in pending if item[0].place is not step.storage)
            elif isinstance(step, Branch):
                (body, taken), (otherwise, not_taken) = (self.block(side, pending) for side in blocks_of(step))
                step, pending = replace(step, body=body, otherwise=otherwise), taken | not_taken
            elif isinstance(step, Loop | Repeat):
                pending = self.waits([use for inner in flattened(step.body) for use in self.uses(inner)], pending, out)
                step, pending = self.loop(step, pending)
            else:
                pending = self.waits(uses := self.uses(step), pending, out)
                pending |= {(use, waiter) for use in uses for waiter in _PIPES if _can_clash(use, waiter, step)}
            out.append(step)
        return out, pending

    def loop(self, loop: Loop | Repeat, pending: _Pending) -> tuple[Step, _Pending]:
        while True:
            body, after = self.block(loop.body, pending)
            if isinstance(loop, Loop) and loop.is_grid and not self.shares_memory:
                after = frozenset(
                    item for item in after if not isinstance(item[0].place, str) or item[0].pipe == item[1]
                )
            if after <= pending:
                return replace(loop, body=body), pending
            pending |= after


def _can_clash(use: _Use, waiter: str, step: Step) -> bool:
    if use.place is _REGISTERS:
        return use.writes and waiter == "V"
    if use.pipe == "S":
        return waiter != "S" and not isinstance(step, Vector)
    return use.writes or waiter != use.pipe or waiter == "V"


def synchronised(steps: Steps, memory: Memory, kernel: Kernel, cores: int) -> Steps:
    add_handovers(memory)
    return _Orderer(memory, kernel, cores).block(steps, frozenset())[0]
