"""The reference interpreter. It runs one block after another, and traps stray accesses and undefined values."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from tilex.ir import arith, build, walk, work
from tilex.ir.arith import NUMPY_DTYPES, Array
from tilex.ir.errors import InputError, RunError
from tilex.ir.evaluate import Value, apply, number, spread
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import Atomic, Barrier, Body, Claim, Expr, For, If, Load, Number, Stmt, Store, Symbol, Sync, While
from tilex.ir.queues import QueueError, QueueState
from tilex.ir.types import INDEX

#: Trips of all `while` loops in one block, past which the kernel is taken not to end.
MAX_WHILE_TRIPS = 1_000_000
_NODE_WORK = 40
Block = tuple[int, ...]


class Observer:
    """Hooks for watching a run. Each may raise to stop it."""

    def block(self, position: Block) -> None:
        """A block starts; `position` has three coordinates."""

    def access(self, op: walk.MemoryOp, offsets: Array, mask: Array, stored: Array | None) -> None:
        """An access is about to be checked and made. The arrays have its shape; offsets are in buffer elements."""

    def barrier(self, barrier: Barrier, arrived: Array, gone: Array) -> None:
        """A barrier is reached."""

    def claim(self, claim: Claim, holds: Array) -> None:
        """A claim is reached; an undefined element counts as holding."""

    def sync(self, sync: Sync, value: int) -> None:
        """A flag or queue operation has been made, on the flag or the queue's row `value`."""

    def finish(self) -> None:
        """A block ends."""


class Trap(RunError):
    """A fault at `stmt`, in one `block`, at one `element` of its tile."""

    def __init__(self, kind: str, message: str, stmt: Stmt, block: Block, element: tuple[int, ...]) -> None:
        super().__init__(kind, message, stmt.loc)
        self.stmt, self.block, self.element = stmt, block, element


def interpret(
    kernel: Kernel,
    values: Mapping[str, Array | Number],
    observer: Observer | None = None,
    blocks: Iterable[Block] | None = None,
) -> None:
    """Run `blocks`, or the whole grid. `values` has the symbols, and the buffers as arrays, changed in place."""
    machine = _Machine(kernel, values, observer or Observer())
    grid = [int(machine.value(size).data) for size in kernel.blocks] + [1] * (3 - len(kernel.blocks))
    for axis, size in enumerate(grid):
        machine.bind(build.grid_size(axis), number(size, INDEX))
    everything = (position[::-1] for position in itertools.product(*map(range, grid[::-1])))
    for block in everything if blocks is None else blocks:
        machine.run_block((*block, 0, 0)[:3])


class _Memory:
    """A buffer's bytes; scratch also knows which of them hold a defined value."""

    def __init__(self, data: Array, extents: list[int], strides: list[int], tracked: bool) -> None:
        self.bytes = data.reshape(-1).view(np.uint8)
        self.extents, self.strides = extents, strides
        self.undefined = np.ones(self.bytes.size, bool) if tracked else None


class _Machine:
    def __init__(self, kernel: Kernel, values: Mapping[str, Array | Number], observer: Observer) -> None:
        self.kernel, self.values, self.observer = kernel, values, observer
        self.memories: dict[str, _Memory] = {}
        self.block: Block = ()
        self.trips = 0
        self.queues: dict[str, QueueState] = {}
        # A value is kept until the innermost scope that it depends on ends.
        self.known: dict[Expr, tuple[Value, int]] = {}
        self.scopes: list[list[Expr]] = [[]]

    def bind(self, expr: Expr, value: Value, depth: int | None = None) -> None:
        depth = len(self.scopes) - 1 if depth is None else depth
        self.known[expr] = value, depth
        self.scopes[depth].append(expr)

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.scopes.append([])
        yield
        for expr in self.scopes.pop():
            self.known.pop(expr, None)

    def value(self, root: Expr) -> Value:
        if known := self.known.get(root):
            return known[0]
        for expr in walk.postorder([root], self.known):
            if isinstance(expr, Symbol):
                self.bind(expr, number(np.asarray(self.given(expr.key)).item(), expr.dtype), 0)
            else:
                operands = [self.known[operand] for operand in expr.operands]
                depth = max((depth for _, depth in operands), default=0)
                self.bind(expr, result := apply(expr, [value for value, _ in operands]), depth)
                work.spend(_NODE_WORK + result.data.size // 64)
        return self.known[root][0]

    def given(self, name: str) -> Array | Number:
        if name not in self.values:
            raise InputError(f"no value is given for {name}", self.kernel.loc)
        return self.values[name]

    def memory(self, buffer: Buffer) -> _Memory:
        if buffer.name not in self.memories:
            extents, strides = (
                [int(self.value(e).data) for e in exprs] for exprs in (buffer.extents, buffer.element_strides)
            )
            span, dtype = int(self.value(buffer.span).data), NUMPY_DTYPES[buffer.dtype]
            if buffer.space is Space.GLOBAL:
                data = np.asarray(self.given(buffer.name))
                if data.nbytes < span * dtype.itemsize or not data.flags.c_contiguous:
                    raise InputError(
                        f"{buffer.name} must be {span} contiguous {buffer.dtype} elements", self.kernel.loc
                    )
                data = data.reshape(-1).view(np.uint8)[: span * dtype.itemsize]
            else:
                data = np.array(buffer.data, dtype) if buffer.space is Space.CONSTANT else np.zeros(span, dtype)
            self.memories[buffer.name] = _Memory(data, extents, strides, buffer.space is Space.SCRATCH)
        return self.memories[buffer.name]

    def run_block(self, block: Block) -> None:
        self.block, self.trips, self.queues = block, 0, {}
        self.observer.block(block)
        for memory in self.memories.values():
            if memory.undefined is not None:
                memory.undefined[:] = True
        with self.scope():
            for axis, position in enumerate(block):
                self.bind(build.block_index(axis), number(position, INDEX))
            self.run(self.kernel.body)
        self.observer.finish()

    def trap_where(self, faulty: Array | None, kind: str, message: str, stmt: Stmt) -> None:
        if faulty is not None and faulty.any():
            raise Trap(kind, message, stmt, self.block, tuple(np.argwhere(faulty)[0].tolist()))

    def defined(self, expr: Expr, stmt: Stmt, what: str) -> Array:
        value = self.value(expr)
        self.trap_where(value.undefined, "uninit", f"{what} depends on an undefined value", stmt)
        return value.data

    def run(self, body: Body) -> None:
        for stmt in body:
            match stmt:
                case Load() | Store() | Atomic():
                    self.memory_op(stmt)
                case Barrier(mask, gone):
                    self.observer.barrier(stmt, self.defined(mask, stmt, "a branch"), self.value(gone).data)
                case Claim(condition):
                    self.observer.claim(stmt, self.value(condition).data | self.value(condition).holes)
                case If(condition, then, otherwise, merges):
                    taken = bool(self.defined(condition, stmt, "a branch"))
                    with self.scope():
                        self.run(then if taken else otherwise)
                        ends = [self.value(merge.if_true if taken else merge.if_false) for merge in merges]
                    for merge, end in zip(merges, ends, strict=True):
                        self.bind(merge.result, end)
                case For() | While():
                    self.loop(stmt)
                case Sync():
                    self.sync(stmt)

    def sync(self, sync: Sync) -> None:
        value = int(self.defined(sync.value, sync, "a flag or tensor"))
        if sync.queue:
            buffer = self.kernel.buffers[sync.queue]
            state = self.queues.get(sync.queue) or QueueState.of(buffer)
            try:
                self.queues[sync.queue], value = state.after(sync, value)
            except QueueError as error:
                raise Trap("sync", str(error), sync, self.block, ()) from None
            if sync.op == "alloc" and (undefined := self.memory(buffer).undefined) is not None:
                undefined.reshape(state.slots, -1)[value] = True
        if sync.result:
            self.bind(sync.result, number(value, INDEX))
        self.observer.sync(sync, value)

    def loop(self, loop: For | While) -> None:
        counts: Iterable[int] = itertools.count()
        if isinstance(loop, For):
            start, stop, step = (
                int(self.defined(e, loop, "a loop's range")) for e in (loop.start, loop.stop, loop.step)
            )
            self.trap_where(np.asarray(step < 1 and start < stop), "bounds", "the loop's step is not positive", loop)
            counts = range(start, stop, max(step, 1))
        current = [self.value(item.init) for item in loop.carried]
        for count in counts:
            with self.scope():
                for item, value in zip(loop.carried, current, strict=True):
                    self.bind(item.var, value)
                if isinstance(loop, For):
                    self.bind(loop.counter, number(count, INDEX))
                elif self.defined(loop.condition, loop, "a branch"):
                    self.trips += 1
                    self.trap_where(
                        np.asarray(self.trips > MAX_WHILE_TRIPS), "divergence", "the loop does not end", loop
                    )
                else:
                    break
                self.run(loop.body)
                current = [self.value(item.next) for item in loop.carried]
        for item, value in zip(loop.carried, current, strict=True):
            self.bind(item.result, value)

    def memory_op(self, op: walk.MemoryOp) -> None:
        access, shape = op.access, op.access.shape
        buffer = self.kernel.buffers[access.buffer]
        mask = spread(self.defined(access.mask, op, f"whether {buffer.name} is accessed"), shape)
        operand = self.value(op.fill if isinstance(op, Load) else op.value)
        data, holes = np.full(shape, operand.data), np.full(shape, operand.holes)
        if mask.any():
            self.trap_where(mask if buffer.absent else None, "bounds", f"{buffer.name} is a null pointer", op)
            memory = self.memory(buffer)
            places = self.places(op, buffer, memory, mask, None if isinstance(op, Load) else data)
            if memory.undefined is None and not isinstance(op, Load):
                self.trap_where(mask & holes, "uninit", f"an undefined value is stored to {buffer.name}", op)
            if isinstance(op, Store):
                _write(memory, places, data[mask], holes[mask])
            elif isinstance(op, Load):
                data[mask], holes[mask] = _read(memory, places, data)
            else:
                expected = None if op.expected is None else np.broadcast_to(self.value(op.expected).data, shape)[mask]
                data[mask], holes[mask] = _update(op, memory, places, data[mask], holes[mask], expected)
        if not isinstance(op, Store):
            self.bind(op.result, Value.of(data, holes | ~mask if isinstance(op, Atomic) else holes))

    def places(self, op: walk.MemoryOp, buffer: Buffer, memory: _Memory, mask: Array, stored: Array | None) -> Array:
        """The positions of the bytes of each active element, one row an element."""
        offsets, outside = np.zeros(mask.shape, np.int64), np.zeros(mask.shape, bool)
        for axis, expr in enumerate(op.access.index):
            index = self.value(expr)
            if index.undefined is not None:
                self.trap_where(mask & index.undefined, "uninit", f"an index into {buffer.name} is undefined", op)
            offsets = offsets + index.data * (1 if op.access.flat else memory.strides[axis])
            if not op.access.flat:
                outside = outside | (index.data < 0) | (index.data >= memory.extents[axis])
        self.observer.access(op, np.asarray(offsets), mask, stored)
        last = (memory.bytes.size - op.access.dtype.size) // buffer.dtype.size
        faulty = mask & (outside | (offsets < 0) | (offsets > last))
        if faulty.any():
            index_text = [int(np.broadcast_to(self.value(e).data, mask.shape)[faulty][0]) for e in op.access.index]
            what = f"offset {index_text[0]}" if op.access.flat else f"index {index_text}"
            self.trap_where(faulty, "bounds", f"{what} is outside {buffer.name}: {buffer.dtype}{memory.extents}", op)
        return np.asarray(np.asarray(offsets)[mask][:, None] * buffer.dtype.size + np.arange(op.access.dtype.size))


def _read(memory: _Memory, places: Array, like: Array) -> tuple[Array, Array]:
    holes = np.zeros(len(places), bool) if memory.undefined is None else memory.undefined[places].any(1)
    return memory.bytes[places].view(like.dtype)[:, 0], np.asarray(holes)


def _write(memory: _Memory, places: Array, data: Array, holes: Array) -> None:
    memory.bytes[places] = data[:, None].view(np.uint8)
    if memory.undefined is not None:
        memory.undefined[places] = holes[:, None]


def _update(
    op: Atomic, memory: _Memory, places: Array, data: Array, holes: Array, expected: Array | None
) -> tuple[Array, Array]:
    """Apply an atomic in rounds, each to distinct addresses, and give what every element found there."""
    found, found_holes = data.copy(), holes.copy()
    waiting = np.arange(len(places))
    while waiting.size:
        firsts = np.unique(places[waiting, 0], return_index=True)[1]
        now, waiting = waiting[firsts], np.delete(waiting, firsts)
        found[now], found_holes[now] = _read(memory, places[now], data)
        if expected is not None:
            now = now[found[now].view(f"u{data.itemsize}") == expected[now].view(f"u{data.itemsize}")]
        if op.op == "exchange":
            _write(memory, places[now], data[now], holes[now])
        else:
            new = arith.binary(op.op, found[now], data[now], op.access.dtype)
            _write(memory, places[now], new, holes[now] | found_holes[now])
    return found, found_holes
