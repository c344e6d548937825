"""A block of a cube core and two vector cores, which run in turn, each until it waits for a flag that is not set."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Condition

import numpy as np

from tilex.run.job import Array
from tilex.run.pto.memory import Buffer, View
from tilex.run.pto.types import Fault, require

CUBE, CORES = 0, 3
_FLAGS, _MOST_SETTINGS = 16, 15
_READS, _WRITES = range(2)
#: The pipes that write global memory. A signal from any other vouches only for the core's reads.
_STORING_PIPES = ("PIPE_MTE3", "PIPE_FIX")


class _AbandonedError(Exception):
    """Another core of the block has met a fault."""


class Block:
    """Accesses are numbered in order. A core knows, of each core's reads and writes, the last that is complete."""

    def __init__(self) -> None:
        self._now = 0
        self._stamps: dict[Buffer, Array] = {}
        self._known = np.zeros((CORES, CORES, 2), np.int64)
        #: What each setting of a flag tells, by sender, receiver and flag.
        self._flags: dict[tuple[int, int, int], deque[Array]] = defaultdict(deque)
        self._turn = Condition()
        self._running, self._has_failed = CUBE, False
        #: The cores that have not ended, each with the flag that it waits for.
        self._waiting: dict[int, tuple[int, int, int] | None] = {}

    @staticmethod
    def _partners(core: int) -> range:
        return range(1, CORES) if core == CUBE else range(1)

    def access(self, core: int, view: View, writes: bool) -> None:
        buffer, self._now = view.buffer, self._now + 1
        assert buffer.array is not None
        if buffer not in self._stamps:
            self._stamps[buffer] = np.zeros((CORES, 2, buffer.array.size), np.int32)
        for other in set(range(CORES)) - {core}:
            for kind in (_READS, _WRITES) if writes else (_WRITES,):
                is_ordered = view.part_of(self._stamps[buffer][other, kind]).max() <= self._known[core, other, kind]
                past = "wrote" if kind == _WRITES else "read"
                require(
                    is_ordered, "race", f"uses elements of {buffer.name} that another core {past}, with no flag between"
                )
        view.part_of(self._stamps[buffer][core, int(writes)])[...] = self._now

    def signal(self, core: int, pipe: str, flag: int) -> None:
        require(0 <= flag < _FLAGS and pipe not in ("PIPE_S", "PIPE_ALL"), "sync", "takes flags 0 to 15, on one pipe")
        known = self._known[core].copy()
        known[core, : 2 if pipe in _STORING_PIPES else 1] = self._now
        for other in self._partners(core):
            self._flags[core, other, flag].append(known)
            require(len(self._flags[core, other, flag]) <= _MOST_SETTINGS, "sync", f"can raise flag {flag} past 15")

    def wait(self, core: int, flag: int) -> None:
        for other in self._partners(core):
            if not self._flags[key := (other, core, flag)]:
                self._waiting[core] = key
                self._pass_on()
                self._await_turn(core)
                require(self._flags[key], "sync", "never returns: not every core that it waits for sets the flag")
            self._known[core] = np.maximum(self._known[core], self._flags[key].popleft())

    def _pass_on(self) -> None:
        """To a core that can go on, else to one that will find that it cannot."""
        ready = [core for core, key in self._waiting.items() if key is None or self._flags[key]]
        self._running = next(iter(ready or self._waiting), CUBE)
        self._turn.notify_all()

    def _await_turn(self, core: int) -> None:
        self._turn.wait_for(lambda: self._running == core or self._has_failed)
        if self._has_failed:
            raise _AbandonedError

    def _run_core(self, core: int, body: Callable[[], object]) -> None:
        with self._turn, np.errstate(all="ignore"):
            try:
                self._await_turn(core)
                body()
            except _AbandonedError:
                pass
            except BaseException:
                self._has_failed = True
                raise
            finally:
                del self._waiting[core]
                self._pass_on()

    def run(self, bodies: Sequence[Callable[[], object]]) -> None:
        """One block, the cube core's part first. Earlier blocks are for their buffers to judge."""
        self._known[...], self._running, self._waiting = self._now, CUBE, dict.fromkeys(range(CORES))
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(self._run_core, range(CORES), bodies))
        if any(self._flags.values()):
            raise Fault("sync", "ends with a flag between cores still set")
