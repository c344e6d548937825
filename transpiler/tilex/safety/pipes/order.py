"""What each pipe of a core knows to have finished. The proof and the replay both keep this record.

Accesses are bits. Each pipe, and each flag that is set, has those that it cannot yet be sure of: setting a flag
copies a pipe's knowledge, and waiting for it passes that on.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tilex.ir import walk
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import PIPES, Atomic, Load, Sync

#: A scalar store to global memory writes back this many bytes. Buffers are taken to start on such a line.
LINE_BYTES = 64
#: Mmads into one result keep their order if it has at least this many fractals of this many rows and columns.
ORDERED_FRACTALS, FRACTAL_SIDE = 10, 16
#: A flag: the pipe that sets it, the pipe that waits, and its number; or a queue's, by the queue and the buffer.
Flag = tuple[str, str, int] | tuple[str, int]
_CACHED, _STALE = "cached", "stale"


def bits_of(mask: int) -> Iterator[int]:
    """The positions of the set bits, highest first."""
    while mask:
        yield (position := mask.bit_length() - 1)
        mask ^= 1 << position


class Ledger:
    """Which bits stand for accesses of each kind. If `in_order`, a higher bit is a later access."""

    def __init__(self, kernel: Kernel, in_order: bool = False) -> None:
        self.kernel, self.in_order = kernel, in_order
        self.pipes: dict[str, int] = defaultdict(int)
        self.writes = 0
        self._buffers: dict[str, int] = defaultdict(int)
        self.is_cube = any(op.access.pipe in ("M", "MTE1", "FIX") for op in walk.memory_ops(kernel.body))

    def enter(self, op: walk.MemoryOp, bits: int) -> None:
        self.pipes[op.access.pipe] |= bits
        self.writes |= 0 if isinstance(op, Load) else bits
        for name in self.kernel.buffers:
            self._buffers[name] |= bits if self.kernel.may_overlap(name, op.access.buffer) else 0

    def rivals(self, op: walk.MemoryOp) -> int:
        return self._buffers[op.access.buffer] & (self.writes if isinstance(op, Load) else -1)

    def compiler_orders(self, earlier: str, later: str) -> bool:
        covered = "S" in (earlier, later) or earlier == later == "V"
        return covered and not self.kernel.explicit_sync and not self.is_cube


@dataclass(frozen=True)
class Hazard:
    """The bit of an earlier access, and what ought to stand between it and a later one."""

    earlier: int
    lacks: str


#: Whether the access at a bit may touch the memory of the one being made; or, if told so, its cache lines.
Meets = Callable[[int, bool], bool]


@dataclass
class Order:
    unsure: dict[Flag | str, int] = field(default_factory=lambda: dict.fromkeys((*PIPES, _CACHED, _STALE), 0))

    @property
    def flags(self) -> frozenset[Flag]:
        return frozenset(key for key in self.unsure if not isinstance(key, str))

    def _known_by(self, pipe: str, ledger: Ledger) -> int:
        """What is still unsure once `pipe` is idle."""
        return self.unsure[pipe] & ~ledger.pipes[pipe]

    def _learn(self, pipe: str, unsure: int, ledger: Ledger) -> None:
        self.unsure[pipe] &= unsure
        for other in PIPES if pipe == "S" else ():  # the scalar unit issues every later instruction
            self.unsure[other] &= unsure | ledger.pipes["S"]

    def synchronise(self, sync: Sync, value: int, ledger: Ledger) -> str | None:
        """Says what is wrong, if anything is. A queue's own state has been checked."""
        source, target = (sync.target, sync.source) if sync.op in ("alloc", "free") else (sync.source, sync.target)
        flag: Flag = (sync.queue, value) if sync.queue else (source, target, value)
        if sync.op == "flush":
            if not value or ledger.in_order:  # flushing one line neither proves a kernel nor refutes it
                self.unsure[_CACHED] = self.unsure[_STALE] = 0
        elif source == "ALL":
            self.unsure |= dict.fromkeys(PIPES, 0)
        elif source == target:
            if sync.queue:
                self.unsure.pop(flag, None)
            else:
                self._learn(source, self._known_by(source, ledger), ledger)
        elif sync.op in ("set", "enqueue", "free"):
            if flag in self.unsure:
                return f"the flag {source}_{target} {value} is set again before anything has waited for it"
            self.unsure[flag] = self._known_by(source, ledger)
        elif flag in self.unsure:
            self._learn(target, self.unsure.pop(flag), ledger)
        elif not sync.queue:
            return f"the flag {source}_{target} {value} is waited for, but is not set"
        return None

    def access(self, op: walk.MemoryOp, bit: int, ledger: Ledger, meets: Meets, interlocked: bool) -> Hazard | None:
        """Make an access. One that is `interlocked` waits by itself for those before it on its pipe."""
        pipe, rivals = op.access.pipe, ledger.rivals(op)
        hazard, is_global = None, ledger.kernel.buffers[op.access.buffer].space is Space.GLOBAL
        for other, theirs in list(ledger.pipes.items()):
            if (other == "S" and (pipe == "S" or is_global)) or (other == pipe and interlocked):
                continue
            earlier = next((k for k in bits_of(self.unsure[pipe] & rivals & theirs) if meets(k, False)), None)
            if earlier is not None and ledger.compiler_orders(other, pipe):
                done = (2 << earlier) - 1 if ledger.in_order else -1 if other == pipe else rivals
                self._learn(pipe, ~(theirs & done), ledger)
            elif earlier is not None:
                hazard = Hazard(earlier, f"PipeBarrier<PIPE_{pipe}>" if other == pipe else f"{other}_{pipe} flag")
        hazard = hazard or (self._through_cache(op, bit, ledger, meets) if is_global else None)
        for key in self.unsure:
            if key not in (_CACHED, _STALE):
                self.unsure[key] |= 1 << bit
        return hazard

    def _through_cache(self, op: walk.MemoryOp, bit: int, ledger: Ledger, meets: Meets) -> Hazard | None:
        """Copies pass the scalar cache by: they miss what it holds, and it misses what they write."""
        is_scalar, writes = op.access.pipe == "S", not isinstance(op, Load)
        for earlier in bits_of(self.unsure[_STALE if is_scalar else _CACHED] & ledger.rivals(op)):
            if meets(earlier, writes or is_scalar):
                if ledger.writes >> earlier & 1:
                    return Hazard(earlier, "DataCacheCleanAndInvalid of the entire cache")
                self.unsure[_STALE] |= 1 << bit
        self.unsure[_CACHED] |= is_scalar << bit
        return None


def hazard_text(earlier: walk.MemoryOp, later: walk.MemoryOp, lacks: str) -> str:
    def verb(op: walk.MemoryOp) -> str:
        return "reads" if isinstance(op, Load) else "updates" if isinstance(op, Atomic) else "writes"

    line = f" on line {earlier.loc.line}" if earlier.loc else ""
    rival = f"pipe {earlier.access.pipe} {verb(earlier)}{line}"
    return f"pipe {later.access.pipe} {verb(later)} {later.access.buffer}, which {rival}, with no {lacks} between"


def leftover_text(sync: Sync, flag: Flag) -> str:
    if sync.queue:
        return f"a tensor is enqueued in {sync.queue} and never dequeued"
    return f"the flag {flag[0]}_{flag[1]} {flag[-1]} is still set when the kernel ends, which harms the next one"
