"""An Ascend queue: which of its buffers are free, held or waiting. The interpreter and the checker both run it."""

from dataclasses import dataclass, replace

from tilex.ir import build
from tilex.ir.kernel import Buffer
from tilex.ir.ops import Sync


class QueueError(Exception):
    """An operation that the queue's state does not allow."""


@dataclass(frozen=True)
class QueueState:
    slots: int
    #: The buffers that are allocated, those of them that wait to be dequeued, and the next to try allocating.
    busy: frozenset[int] = frozenset()
    waiting: tuple[int, ...] = ()
    cursor: int = 0

    @staticmethod
    def of(buffer: Buffer) -> "QueueState":
        return QueueState(build.int_of(buffer.extents[0]) or 1)

    def after(self, sync: Sync, slot: int) -> tuple["QueueState", int]:
        """The state after an operation on the buffer `slot`, and the buffer that it gives or takes."""
        name = sync.queue
        if sync.op == "alloc":
            order = ((self.cursor + k) % self.slots for k in range(self.slots))
            if (free := next((k for k in order if k not in self.busy), None)) is None:
                raise QueueError(f"a tensor is allocated from {name}, whose {self.slots} buffer(s) are all in use")
            return replace(self, busy=self.busy | {free}, cursor=(free + 1) % self.slots), free
        if sync.op == "dequeue":
            if not self.waiting:
                raise QueueError(f"a tensor is dequeued from {name}, which is empty")
            return replace(self, waiting=self.waiting[1:]), self.waiting[0]
        verb = "freed" if sync.op == "free" else "enqueued"
        if slot not in self.busy:
            raise QueueError(f"a tensor of {name} is {verb} after it was freed")
        if slot in self.waiting:
            raise QueueError(f"a tensor is {verb} while it still waits in {name}")
        if sync.op == "free":
            return replace(self, busy=self.busy - {slot}), slot
        if len(self.waiting) >= sync.depth:
            raise QueueError(f"a tensor is enqueued in {name}, which already holds its depth of {sync.depth}")
        return replace(self, waiting=(*self.waiting, slot)), slot
