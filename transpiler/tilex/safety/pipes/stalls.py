"""Whether the cores of a block wait for each other for ever.

A kernel lists their statements in one order. A wait that comes too early in that order is a fault only if it is so in
every other order too.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace

from tilex.ir import walk
from tilex.ir.arith import Array
from tilex.ir.cleanup import prune
from tilex.ir.devices import Device
from tilex.ir.interpret import Block, Trap, interpret
from tilex.ir.kernel import Kernel
from tilex.ir.ops import CROSS_CORE_OPS, Load, Number, Stmt, Sync, split_pipe
from tilex.safety.pipes.order import Flag, flag_of
from tilex.safety.watcher import Fault, TooLongError, Watcher


class StallError(Exception):
    """A replay came to a wait for another core's flag that is not set yet."""

    def __init__(self, block: Block) -> None:
        self.block = block


class _Recorder(Watcher):
    def __init__(self, kernel: Kernel, device: Device) -> None:
        super().__init__(kernel, device)
        self.events: dict[str, deque[tuple[Sync, int]]] = defaultdict(deque)

    def sync(self, sync: Sync, value: int) -> None:
        self._step()
        self.events[split_pipe(sync.source if sync.op == "signal" else sync.target)[0]].append((sync, value))


def _only_flags(stmt: Stmt) -> list[Stmt]:
    is_kept = stmt.op in CROSS_CORE_OPS if isinstance(stmt, Sync) else isinstance(stmt, Load) or bool(walk.bodies(stmt))
    return [stmt] * is_kept


def endless_waits(kernel: Kernel, device: Device, values: Mapping[str, Array | Number], block: Block) -> list[Fault]:
    """Each core runs as far as the flags let it."""
    skeleton = replace(kernel, body=prune(walk.map_statements(kernel.body, _only_flags), keep_loads=False))
    if walk.read_buffers(skeleton.body) & walk.written_buffers(kernel.body):
        return []
    try:
        interpret(skeleton, dict(values), recorder := _Recorder(skeleton, device), [block])
    except (Trap, TooLongError):
        return []
    flags, cores = Counter[Flag](), list(recorder.events.values())
    while ready := [own for own in cores if own and (own[0][0].op == "signal" or flags[flag_of(*own[0])])]:
        sync, value = ready[0].popleft()
        flags[flag_of(sync, value)] += 1 if sync.op == "signal" else -1
    where = {"block": recorder.position(block)}
    message = "the wait for flag {} never ends: the other core does not set it first"
    return [Fault("sync", own[0][0], message.format(own[0][1]), where) for own in cores if own]
