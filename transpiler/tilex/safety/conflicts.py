"""Which two accesses to one element must be ordered.

Atomic updates may come in any order. But cells that are only ever touched atomically are also cleared and read that
way, and a clearing or a reading that may fall among the updates lacks a barrier as much as a plain one would.
"""

from functools import cached_property
from typing import Literal

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Atomic, Load
from tilex.safety.addends import steering

Role = Literal["load", "store", "update"]


def role_of(op: walk.MemoryOp) -> Role:
    if not isinstance(op, Atomic):
        return "load" if isinstance(op, Load) else "store"
    if op.op == "exchange" and op.expected is None:
        return "store"
    return "load" if op.op in ("or", "add") and build.constant_of(op.value) == 0 else "update"


class Conflicts:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def between(self, first: walk.MemoryOp, second: walk.MemoryOp) -> bool:
        if not (isinstance(first, Atomic) and isinstance(second, Atomic)):
            return not (isinstance(first, Load) and isinstance(second, Load))
        roles = {role_of(first), role_of(second)}
        if self._kernel.buffers[first.access.buffer].space is Space.SCRATCH:
            return len(roles) > 1
        return roles == {"store", "update"} and not self._has_protocol

    @cached_property
    def _has_protocol(self) -> bool:
        """Whether what an atomic finds decides anything, as where the last block to finish clears a counter."""
        found = {op.result for op in walk.memory_ops(self._kernel.body) if isinstance(op, Atomic)}
        return not found.isdisjoint(walk.leaves(*steering(self._kernel.body)))
