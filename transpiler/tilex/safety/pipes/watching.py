"""Watches a replay of an Ascend kernel for faults of its pipes, flags, queues and scalar cache."""

from dataclasses import dataclass

import numpy as np

from tilex.ir import build, walk
from tilex.ir.arith import Array
from tilex.ir.devices import Device
from tilex.ir.interpret import Block
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Load, Stmt, Sync, split_pipe
from tilex.safety.pipes import order
from tilex.safety.pipes.order import Flag, Ledger, Order
from tilex.safety.pipes.stalls import StallError
from tilex.safety.watcher import Fault, Watcher


@dataclass(frozen=True)
class _Use:
    """An access, with the distinct first bytes of its elements in order."""

    op: walk.MemoryOp
    starts: Array
    #: Counts the instructions that the block has issued.
    issue: int

    def meets(self, other: "_Use", by_line: bool) -> bool:
        unit = order.LINE_BYTES if by_line else max(self.op.access.dtype.size, other.op.access.dtype.size)
        if self.starts[0] // unit > other.starts[-1] // unit or other.starts[0] // unit > self.starts[-1] // unit:
            return False
        return bool(np.isin(self.starts // unit, other.starts // unit).any())


class PipeWatcher(Watcher):
    def __init__(self, kernel: Kernel, device: Device) -> None:
        super().__init__(kernel, device)
        self._sites = {id(op.access): position for position, op in enumerate(walk.memory_ops(kernel.body))}
        self._queues = {stmt.queue for stmt in walk.statements(kernel.body) if isinstance(stmt, Sync)}
        self._scalar_outputs = {
            op.access.buffer
            for op in walk.memory_ops(kernel.body)
            if op.access.pipe == "S"
            and not isinstance(op, Load)
            and kernel.buffers[op.access.buffer].space is Space.GLOBAL
        }
        #: Who has written each cache line of a buffer that takes scalar stores.
        self._lines: dict[tuple[str, int], list[tuple[Block, walk.MemoryOp, bytes]]] = {}
        self._restart()

    def _restart(self) -> None:
        self._ledger = Ledger(self._kernel, in_order=True)
        self._order = Order.of(self._ledger)
        self._uses: list[_Use] = []
        self._setters: dict[Flag, Sync] = {}
        self._held: set[tuple[str, int]] = set()

    def _fault(self, stmt: Stmt, message: str, other: Stmt | None = None) -> None:
        self._report(Fault("sync", stmt, message, {"block": self.position()}, other))

    def finish(self) -> None:
        for flag in sorted(self._order.flags & self._setters.keys(), key=str):
            if (sync := self._setters[flag]).op != "free":
                self._fault(sync, order.leftover_text(sync, flag))
        self._restart()

    def sync(self, sync: Sync, value: int) -> None:
        self._step()
        if message := self._order.synchronise(sync, value, self._ledger):
            if sync.op == "await":
                raise StallError(self._block)
            self._fault(sync, message)
        if sync.op in ("set", "signal", "enqueue", "free"):
            self._setters[order.flag_of(sync, value)] = sync
        if sync.op in ("alloc", "free"):
            self._held ^= {(sync.queue, value)}

    def access(self, op: walk.MemoryOp, offsets: Array, mask: Array, stored: Array | None) -> None:
        super().access(op, offsets, mask, stored)
        access, uses = op.access, self._uses
        buffer = self._kernel.buffers[access.buffer]
        places = np.unique(np.broadcast_to(offsets, mask.shape)[mask])
        if buffer.name in self._queues:
            row = int(places[0]) // int(getattr(buffer.element_strides[0], "value", 1))
            is_inside = 0 <= row < (build.int_of(buffer.extents[0]) or row + 1)  # else the fault is of bounds
            if is_inside and (buffer.name, row) not in self._held:
                self._fault(op, f"a tensor of {buffer.name} is used after it was freed")
        last = uses[-1] if uses else None
        continues = last and last.op.access.instruction == access.instruction != 0
        continues = continues and last and self._sites[id(last.op.access)] < self._sites[id(access)]
        use = _Use(op, places * buffer.dtype.size, (last.issue if last else 0) + (not continues))
        fractals = [-(-int(mask.any(axis).sum()) // order.FRACTAL_SIDE) for axis in range(mask.ndim)]
        interlocked = split_pipe(access.pipe)[1] == "M" and int(np.prod(fractals)) >= order.ORDERED_FRACTALS

        def meets(bit: int, by_line: bool) -> bool:
            self._comparisons += 1
            return (
                uses[bit].issue != use.issue and not order.commute(uses[bit].op, op) and uses[bit].meets(use, by_line)
            )

        self._ledger.enter(op, 1 << len(uses))
        if hazard := self._order.access(op, len(uses), self._ledger, meets, interlocked):
            earlier = uses[hazard.earlier].op
            self._fault(op, order.hazard_text(earlier, op, hazard.lacks), earlier)
        uses.append(use)
        if stored is not None and buffer.name in self._scalar_outputs:
            self._share_lines(use, use.starts.tobytes() + stored[mask].tobytes())

    def _share_lines(self, use: _Use, content: bytes) -> None:
        op, name = use.op, use.op.access.buffer
        for line in np.unique(use.starts // order.LINE_BYTES).tolist():
            writers = self._lines.setdefault((name, line), [])
            for block, other, written in writers:
                if block != self._block and "S" in (op.access.pipe, other.access.pipe) and written != content:
                    blocks = [self.position(block), self.position()]
                    message = (
                        f"blocks {blocks[0]} and {blocks[1]} write to the same {order.LINE_BYTES} bytes of {name}, "
                        "and a scalar store writes back its whole cache line"
                    )
                    self._report(Fault("race", op, message, {"blocks": blocks, "buffer": name, "line": line}, other))
                    return
            writers.append((self._block, op, content))
