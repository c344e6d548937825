"""Watches a run of the interpreter for races, divergent barriers and false claims."""

import math
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from tilex.ir import build, walk, work
from tilex.ir.arith import Array
from tilex.ir.devices import Device
from tilex.ir.interpret import Block, Observer
from tilex.ir.kernel import SIMD_WIDTH, Kernel, Model, Space
from tilex.ir.ops import Barrier, Claim, Load, Stmt, Store
from tilex.safety.conflicts import Conflicts, role_of
from tilex.safety.lanes import positions
from tilex.safety.obligations import waits_for_returned
from tilex.safety.ordering import fences
from tilex.safety.verdict import Kind

#: Statements, and comparisons of two accesses, that one replay may take.
_MAX_STEPS = 20_000
_MAX_COMPARISONS = 1_000_000


class TooLongError(Exception):
    """The run passed its limit on steps."""


@dataclass(frozen=True)
class Fault:
    kind: Kind
    stmt: Stmt
    message: str
    #: Blocks, threads and indices, for the witness.
    details: dict[str, Any] = field(default_factory=dict)
    other: Stmt | None = None


@dataclass
class _Event:
    """One access, as granules of memory in ascending order."""

    op: walk.MemoryOp
    block: Block
    places: Array
    agents: Array
    values: Array | None
    #: The elements that a barrier has since ordered within their SIMD group.
    settled: Array

    def __post_init__(self) -> None:
        self.low, self.high = int(self.places[0]), int(self.places[-1])


class Watcher(Observer):
    def __init__(self, kernel: Kernel, device: Device) -> None:
        self.faults: dict[tuple[Kind, int], Fault] = {}
        self._kernel, self._device, self._conflicts = kernel, device, Conflicts(kernel)
        self._threads = math.prod(kernel.threads) if kernel.model is Model.THREADS else 0
        written = walk.written_buffers(kernel.body)
        self._shared = {name for name in kernel.buffers if any(kernel.may_overlap(name, w) for w in written)}
        accesses = [op.access for op in walk.memory_ops(kernel.body) if op.access.buffer in self._shared]
        sizes = (size for a in accesses for size in (a.dtype.size, kernel.buffers[a.buffer].dtype.size))
        self._granule = min(sizes, default=1)
        self._block: Block = ()
        #: This block's accesses that no barrier has ordered yet, and all accesses to global memory.
        self._unordered: list[_Event] = []
        self._global: list[_Event] = []
        self._earlier_blocks = 0
        self._steps = self._comparisons = 0

    def _report(self, fault: Fault) -> None:
        self.faults.setdefault((fault.kind, id(fault.stmt)), fault)

    def _step(self) -> None:
        work.spend(50)
        self._steps += 1
        if self._steps > _MAX_STEPS or self._comparisons > _MAX_COMPARISONS:
            raise TooLongError

    def block(self, position: Block) -> None:
        self._step()
        self._block, self._unordered, self._earlier_blocks = position, [], len(self._global)

    def position(self, block: Block | None = None) -> list[int]:
        return list((block or self._block)[: len(self._kernel.blocks)])

    def where(self, element: tuple[int, ...]) -> dict[str, Any]:
        """The running block, and the thread or the position in a tile."""
        found: dict[str, Any] = {"block": self.position()}
        if element:
            found |= {"thread": element[0]} if self._threads else {"element": list(element)}
        return found

    def claim(self, claim: Claim, holds: Array) -> None:
        self._step()
        if claim.severity == "error" and not holds.all():
            element = tuple(np.argwhere(~holds)[0].tolist()) if holds.ndim else ()
            self._report(Fault(cast(Kind, claim.kind), claim, claim.message, self.where(element)))

    def barrier(self, barrier: Barrier, arrived: Array, gone: Array) -> None:
        self._step()
        count = self._threads or 1
        arrived = np.broadcast_to(arrived, (count,))
        missing = ~arrived if waits_for_returned(self._device) else ~arrived & ~gone
        groups = np.arange(count) // (SIMD_WIDTH if barrier.scope == "simd" else count)
        waiting = np.isin(groups, groups[arrived])
        if (waiting & missing).any():
            absent = int(np.argmax(waiting & missing))
            present = int(np.argmax(arrived & (groups == groups[absent])))
            message = f"thread {present} waits at a barrier that thread {absent} does not reach"
            self._report(
                Fault("divergence", barrier, message, {"block": self.position(), "threads": [present, absent]})
            )
        kept = []
        for event in self._unordered:
            space = self._kernel.buffers[event.op.access.buffer].space
            if arrived.any() and (isinstance(event.op, Load) or fences(barrier, space)):
                if barrier.scope == "block" or not self._threads:
                    continue
                event.settled |= waiting[event.agents]
            kept.append(event)
        self._unordered = kept

    def access(self, op: walk.MemoryOp, offsets: Array, mask: Array, stored: Array | None) -> None:
        self._step()
        work.spend(200 + offsets.size // 8)
        if op.access.buffer not in self._shared:
            return
        event = self._event(op, offsets, mask, stored if isinstance(op, Store) else None)
        if event.values is not None:
            clash = (event.places[1:] == event.places[:-1]) & (event.values[1:] != event.values[:-1])
            if clash.any():
                self._race(event, int(np.argmax(clash)), event, int(np.argmax(clash)) + 1)
        is_global = self._kernel.buffers[op.access.buffer].space is Space.GLOBAL
        for earlier in (*self._unordered, *(self._global[: self._earlier_blocks] if is_global else ())):
            self._compare(earlier, event)
        if self._kernel.model not in (Model.SEQUENTIAL, Model.PIPES):
            self._unordered.append(event)
        if is_global:
            self._global.append(event)

    def _event(self, op: walk.MemoryOp, offsets: Array, mask: Array, stored: Array | None) -> _Event:
        shape = (self._threads, *mask.shape[1:]) if self._threads else mask.shape
        active = np.broadcast_to(mask, shape)
        agents = (positions(shape) // (math.prod(shape[1:]) if self._threads else 1)).reshape(shape)[active]
        width = op.access.dtype.size // self._granule
        scale = self._kernel.buffers[op.access.buffer].dtype.size // self._granule
        places = (np.broadcast_to(offsets, shape)[active][:, None] * scale + np.arange(width)).ravel()
        order = np.argsort(places, kind="stable")
        values = None if stored is None else np.broadcast_to(stored, shape)[active].view(f"u{self._granule}")[order]
        return _Event(
            op, self._block, places[order], np.repeat(agents, width)[order], values, np.zeros(len(order), bool)
        )

    def _compare(self, first: _Event, second: _Event) -> None:
        self._comparisons += 1
        if first.high < second.low or second.high < first.low:
            return
        a, b = first.op, second.op
        if not (self._conflicts.between(a, b) and self._kernel.may_overlap(a.access.buffer, b.access.buffer)):
            return
        if self._kernel.model is Model.PROGRAM and first.block == second.block and isinstance(b, Store):
            return
        self._comparisons += 30
        starts = np.searchsorted(first.places, second.places, "left")
        stops = np.searchsorted(first.places, second.places, "right")
        met = np.flatnonzero(starts < stops)
        same_tile = bool(self._threads) or build.squeezed(a.access.shape) == build.squeezed(b.access.shape)
        # Agents ascend within a place, so its first and last stand for all.
        for picks in (starts[met], stops[met] - 1):
            racing = np.ones(len(met), bool)
            if first.block == second.block and same_tile:
                one, other = first.agents[picks], second.agents[met]
                racing = (one != other) & ~(first.settled[picks] & (one // SIMD_WIDTH == other // SIMD_WIDTH))
            if first.values is not None and second.values is not None:
                racing &= first.values[picks] != second.values[met]
            if racing.any():
                self._race(first, picks[np.argmax(racing)], second, met[np.argmax(racing)])
                return

    def _race(self, first: _Event, one: int, second: _Event, other: int) -> None:
        buffer = self._kernel.buffers[second.op.access.buffer]
        offset = int(second.places[other]) * self._granule // buffer.dtype.size
        agents = [int(first.agents[one]), int(second.agents[other])]
        details: dict[str, Any] = {"buffer": buffer.name, "index": offset}
        noun = "thread" if self._threads else "element"
        who = [f"{noun} {agent}" for agent in agents]
        if first.block == second.block:
            details["block"] = self.position()
            ending = "with a different value" if first is second else "with no barrier between that orders them"
        else:
            details["blocks"] = [self.position(first.block), self.position()]
            who = [f"block {block}" for block in details["blocks"]]
            ending = "and nothing orders blocks"
        details[f"{noun}s"] = agents
        line = f" on line {first.op.loc.line}" if first.op.loc and first.op.loc != second.op.loc else ""
        alias = f" as {first.op.access.buffer}" if first.op.access.buffer != buffer.name else ""
        rival = f"{who[0]} {_verb(first.op)}{alias}{line}"
        message = f"{who[1]} {_verb(second.op)} {buffer.name}[{offset}], which {rival}, {ending}"
        self._report(Fault("race", second.op, message, details, first.op))


def _verb(op: walk.MemoryOp) -> str:
    return {"load": "reads", "store": "writes", "update": "updates"}[role_of(op)]
