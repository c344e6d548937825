"""Barriers round shared memory, outside pipelined loops.

TileLang adds its own, but takes two accesses with the same index to be one thread's, which is untrue of a tile that
several threads hold. It also lets arrays share memory, so any two of them may meet.
"""

from collections.abc import Collection
from dataclasses import replace

from tilex.lower.tilelang.steps import Branch, Loop, Reduction, Step, Sync, Update, all_steps, arrays, written

_NOTHING, _READ, _WRITTEN = range(3)


def with_syncs(steps: list[Step], shared: Collection[str]) -> list[Step]:
    def effect(steps: list[Step]) -> int:
        """The strongest thing that these steps do to shared memory."""
        return max(map(own_effect, all_steps(steps)), default=_NOTHING)

    def own_effect(step: Step) -> int:
        if written(step) in shared or (isinstance(step, Update) and step.target.array in shared):
            return _WRITTEN
        return _READ if isinstance(step, Reduction) or any(name in shared for name in arrays(step)) else _NOTHING

    def block(steps: list[Step], pending: int) -> tuple[list[Step], int]:
        placed: list[Step] = []
        for step in steps:
            does = effect([step])
            if isinstance(step, Sync):
                pending = _NOTHING
            elif does and pending and _WRITTEN in (does, pending) and not isinstance(step, Reduction):
                placed.append(Sync())
                pending = _NOTHING
            if isinstance(step, Branch | Loop) and not (isinstance(step, Loop) and step.pipelined):
                repeats = isinstance(step, Loop) or step.repeats
                body, last = block(step.body, pending)
                step = replace(step, body=block(step.body, max(last, pending))[0] if repeats else body)
                if isinstance(step, Branch):
                    step = replace(step, otherwise=block(step.otherwise, pending)[0])
            placed.append(step)
            pending = max(pending, does)
        return placed, pending

    return block(steps, _NOTHING)[0]
