"""What each pipe of a block knows to have finished. The proof and the replay both keep this record.

Accesses are bits. Each pipe, and each flag that is set, has those that it cannot yet be sure of: setting a flag
copies a pipe's knowledge, and waiting for it passes that on.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

from tilex.ir import walk
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import CROSS_CORE_OPS, CUBE_CORE, PIPES, Atomic, Load, Sync, split_pipe

#: A scalar store to global memory writes back this many bytes. Buffers are taken to start on such a line.
LINE_BYTES = 64
#: Mmads into one result keep their order if it has at least this many fractals of this many rows and columns.
ORDERED_FRACTALS, FRACTAL_SIDE = 10, 16
#: A flag: the pipe that sets it, the pipe that waits, and its number; or a queue's, by the queue and the buffer.
Flag = tuple[str, str, int] | tuple[str, int]
_CACHED, _STALE = "cached", "stale"
#: The flags between two cores, and how often one may be set before it is taken. The k-th setting that waits to be
#: taken is a flag of its own, whose number is greater by k times the first of these.
_CROSS_IDS, _MOST_SETTINGS = 16, 15
#: Stands for the flag that will tell a core of something, until there is one.
_UNSENT: Flag = ("", 0)


def flag_of(sync: Sync, value: int) -> Flag:
    if sync.op in CROSS_CORE_OPS:
        return f"{split_pipe(sync.source)[0]}S", sync.target, value
    return (sync.queue, value) if sync.queue else (sync.source, sync.target, value)


def commute(first: walk.MemoryOp, second: walk.MemoryOp) -> bool:
    """Whether they are atomics of one kind on two cores."""
    are_apart = split_pipe(first.access.pipe)[0] != split_pipe(second.access.pipe)[0]
    return are_apart and isinstance(first, Atomic) and isinstance(second, Atomic) and first.op == second.op


def _between(earlier: str, later: str) -> str:
    """What orders two pipes."""
    (core, first), (other, second) = split_pipe(earlier), split_pipe(later)
    if core != other:
        return f"CrossCoreSetFlag from PIPE_{first}"
    return f"PipeBarrier<PIPE_{first}>" if first == second else f"{first}_{second} flag"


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
        named = [op.access.pipe for op in walk.memory_ops(kernel.body)]
        named += [
            p for stmt in walk.statements(kernel.body) if isinstance(stmt, Sync) for p in (stmt.source, stmt.target)
        ]
        #: The pipes of each core.
        self.cores = {core: [core + pipe for pipe in PIPES] for core in {"", *(split_pipe(pipe)[0] for pipe in named)}}

    def enter(self, op: walk.MemoryOp, bits: int) -> None:
        self.pipes[op.access.pipe] |= bits
        self.writes |= 0 if isinstance(op, Load) else bits
        for name in self.kernel.buffers:
            self._buffers[name] |= bits if self.kernel.may_overlap(name, op.access.buffer) else 0

    def rivals(self, op: walk.MemoryOp) -> int:
        return self._buffers[op.access.buffer] & (self.writes if isinstance(op, Load) else -1)

    def compiler_orders(self, earlier: str, later: str) -> bool:
        (core, first), (other, second) = split_pipe(earlier), split_pipe(later)
        covered = core == other != CUBE_CORE and ("S" in (first, second) or first == second == "V")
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
    unsure: dict[Flag | str, int] = field(default_factory=dict)
    #: The settings of each flag between cores that have been taken, but not as far as their sender knows; each with
    #: the flag by which it will come to know.
    receipts: Counter[tuple[Flag, Flag]] = field(default_factory=Counter)

    @staticmethod
    def of(ledger: Ledger) -> Order:
        pipes = [pipe for own in ledger.cores.values() for pipe in own]
        return Order(dict.fromkeys((*pipes, _CACHED, _STALE), 0))

    @property
    def flags(self) -> frozenset[Flag]:
        return frozenset(key for key in self.unsure if not isinstance(key, str))

    def _known_by(self, pipe: str, ledger: Ledger) -> int:
        """What is still unsure once `pipe` is idle."""
        return self.unsure[pipe] & ~ledger.pipes[pipe]

    def _learn(self, pipe: str, unsure: int, ledger: Ledger) -> None:
        self.unsure[pipe] &= unsure
        core, name = split_pipe(pipe)
        for other in ledger.cores[core] if name == "S" else ():  # the scalar unit issues every later instruction
            self.unsure[other] &= unsure | ledger.pipes[pipe]

    def _cross(self, sync: Sync, value: int, ledger: Ledger) -> str | None:
        turns = [flag_of(sync, value + k * _CROSS_IDS) for k in range(_MOST_SETTINGS + 1)]
        flag, waiting = turns[0], sum(turn in self.unsure for turn in turns)
        if sync.op == "signal":
            if waiting + sum(count for (taken, _), count in self.receipts.items() if taken == flag) >= _MOST_SETTINGS:
                return f"flag {value} may be set more than {_MOST_SETTINGS} times before the other core takes it"
            self.unsure[turns[waiting]] = self._known_by(sync.source, ledger)
            for key in [key for key in self.receipts if key[1] == _UNSENT and key[0][:2] == flag[1::-1]]:
                self.receipts[key[0], turns[waiting]] += self.receipts.pop(key)
            return None
        if not waiting:
            return f"flag {value} of another core is waited for, but is not set"
        self._learn(sync.target, self.unsure.pop(flag), ledger)
        sooner = dict(zip(turns[1:waiting], turns, strict=False))
        self.unsure |= {new: self.unsure.pop(old) for old, new in sooner.items()}
        kept = {(taken, sooner.get(by, by)): count for (taken, by), count in self.receipts.items() if by != flag}
        self.receipts = Counter(kept) + Counter([(flag, _UNSENT)])
        return None

    def synchronise(self, sync: Sync, value: int, ledger: Ledger) -> str | None:
        """Says what is wrong, if anything is. A queue's own state has been checked."""
        if sync.op in CROSS_CORE_OPS:
            return self._cross(sync, value, ledger)
        source, target = (sync.target, sync.source) if sync.op in ("alloc", "free") else (sync.source, sync.target)
        flag, (core, name) = flag_of(sync, value), split_pipe(source)
        if sync.op == "flush":
            if not core and (not value or ledger.in_order):  # flushing one line neither proves a kernel nor refutes it
                self.unsure[_CACHED] = self.unsure[_STALE] = 0
        elif name == "ALL":
            unsure = reduce(and_, (self._known_by(pipe, ledger) for pipe in ledger.cores[core]))
            self.unsure |= dict.fromkeys(ledger.cores[core], unsure)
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
            if (other == "S" and is_global) or (other == pipe and (interlocked or split_pipe(pipe)[1] == "S")):
                continue
            earlier = next((k for k in bits_of(self.unsure[pipe] & rivals & theirs) if meets(k, False)), None)
            if earlier is not None and ledger.compiler_orders(other, pipe):
                done = (2 << earlier) - 1 if ledger.in_order else -1 if other == pipe else rivals
                self._learn(pipe, ~(theirs & done), ledger)
            elif earlier is not None:
                hazard = Hazard(earlier, _between(other, pipe))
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
    name = f"flag {flag[-1]} of another core" if sync.op == "signal" else f"the flag {flag[0]}_{flag[1]} {flag[-1]}"
    return f"{name} is still set when the kernel ends, which harms the next one"
