"""Places tiles on the chip by when they are alive: streamed ones in queues, the others in slots that they share."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from tilex.ir.devices import Device
from tilex.ir.errors import CapacityError
from tilex.ir.kernel import Kernel
from tilex.lower.pipes.plan import REPEAT, Branch, Step, Steps, Storage, Touch, Vector, blocks_of, touches

#: A position has eight queue buffers, and each queue takes two.
MOST_QUEUES = 4
#: For each position: the pipe that fills a tile there, and the pipe that uses it.
_PIPES = {
    **dict.fromkeys(("A1", "B1"), ("MTE2", "MTE1")),
    **dict.fromkeys(("A2", "B2"), ("MTE1", "M")),
    **{"CO1": ("M", "FIX"), "VECIN": ("MTE2", "V"), "VECOUT": ("V", "MTE3"), "VECCALC": ("V", "MTE3")},
}
#: For each memory of a cube core: its positions, and its most queue buffers, each of which holds one of eight events.
_CUBE_MEMORIES = {"L1": (("A1", "B1"), 8), "L0A": (("A2",), 2), "L0B": (("B2",), 2), "L0C": (("CO1",), 8)}


class CubeFullError(CapacityError):
    pass


@dataclass(frozen=True)
class Sharing:
    #: Buffers in each queue; with 0 there are no queues.
    buffers: int
    #: Whether only tiles of one type share a slot.
    by_type: bool
    #: Whether tiles that different pipes use have different slots.
    keeps_apart: bool
    queues: int = MOST_QUEUES


@dataclass
class Life:
    """When a storage is in use, in ticks, and by what."""

    first: int
    last: int
    #: The innermost list of steps that holds every use, and the places in it of the steps that hold one.
    block: Steps
    uses: list[tuple[int, Touch]]
    is_mask: bool = False

    @property
    def position(self) -> str:
        pipes = {touch.pipe for _, touch in self.uses}
        in_ub = "VECIN" if "MTE2" in pipes else "VECOUT" if "MTE3" in pipes else "VECCALC"
        return self.uses[0][1].tile.storage.position or in_ub

    @property
    def handover(self) -> int | None:
        """The place after which a second pipe takes over, if just the two pipes of its position take turns."""
        producer, consumer = _PIPES[self.position]
        made, used = ([k for k, touch in self.uses if touch.pipe == pipe] for pipe in (producer, consumer))
        takes_turns = made and used and len(made) + len(used) == len(self.uses) and max(made) < min(used)
        return max(made) if takes_turns else None


@dataclass(eq=False)
class Slot:
    """Room that storages take in turn. A queue has `buffers` of this size; a plain slot has 0."""

    position: str
    size: int
    buffers: int
    storages: list[Storage] = field(default_factory=list)

    @property
    def total(self) -> int:
        return self.size * max(self.buffers, 1)


@dataclass(frozen=True)
class Memory:
    slots: list[Slot]
    lives: dict[Storage, Life]
    slot_of: dict[Storage, Slot]

    @property
    def size(self) -> int:
        return sum(slot.total for slot in self.slots)

    @property
    def largest(self) -> Storage:
        return max(self.lives, key=lambda storage: storage.size)

    @property
    def summary(self) -> str:
        """What takes the most room."""
        slots = sorted(self.slots, key=lambda slot: -slot.total)
        parts = []
        for slot in slots[:5]:
            storage = next((item for item in slot.storages if item.label), slot.storages[0])
            line = f" (line {storage.loc.line})" if storage.loc and storage.loc.line else ""
            parts.append(f"{slot.total:,} for {storage.label or f'a tile of {storage.dtype}'}{line}")
        rest = sum(slot.total for slot in slots[5:])
        return ", ".join(parts) + (f" and {rest:,} for {len(slots) - 5} more" if rest else "")


#: Each list of steps round a step, outermost first, with the place in it.
_Path = tuple[tuple[Steps, int], ...]


class _Timeline:
    def __init__(self, steps: Steps) -> None:
        self.tick = 0
        self.loops: list[tuple[int, int]] = []
        self.events: dict[Storage, list[tuple[int, _Path, Touch]]] = defaultdict(list)
        self.masks: set[Storage] = set()
        self._visit(steps, ())

    def _visit(self, steps: Steps, outer: _Path) -> None:
        for k, step in enumerate(steps):
            start, path = self.tick, (*outer, (steps, k))
            for touch in touches(step):
                self.events[touch.tile.storage] += [(start + tick, path, touch) for tick in _ticks(step, touch)]
            if isinstance(step, Vector) and step.op == "compare":
                self.masks.add(step.result.storage)
            self.tick += 2
            for block in blocks_of(step):
                self._visit(block, path)
            if blocks_of(step) and not isinstance(step, Branch):
                self.loops.append((start, self.tick - 1))

    def life(self, storage: Storage) -> Life:
        events = self.events[storage]
        first, last = min(event[0] for event in events), max(event[0] for event in events)
        for start, end in self.loops:
            if (start <= first <= end) != (start <= last <= end):
                first, last = min(first, start), max(last, end)
        head, tail = events[0][1], events[-1][1]
        depth = 0 if storage.pinned else sum(a[0] is b[0] for a, b in zip(head, tail, strict=False)) - 1
        uses = [(path[depth][1], touch) for _, path, touch in events]
        span = (0, self.tick) if storage.pinned else (first, last)
        return Life(*span, head[depth][0], uses, storage in self.masks)


def _ticks(step: Step, touch: Touch) -> tuple[int, ...]:
    """A step has two ticks. A source that its result may lie on takes the first, and that result the second."""
    if isinstance(step, Vector) and touch.tile != step.work:
        if touch.writes:
            return (1,)
        if step.may_overwrite(touch.tile):
            return (0,)
    return 0, 1


def _overlap(a: Life, b: Life) -> bool:
    return a.first <= b.last and b.first <= a.last


def _held_together(a: Storage, b: Storage, lives: dict[Storage, Life]) -> bool:
    """Whether two streamed tiles might be out of a queue at once: each is held through whole steps of its block."""
    x, y = lives[a], lives[b]
    if x.block is y.block:
        return x.uses[0][0] <= y.uses[-1][0] and y.uses[0][0] <= x.uses[-1][0]
    return any(_encloses(outer, inner) for outer, inner in ((x, y), (y, x)))


def _encloses(outer: Life, inner: Life) -> bool:
    pending = [block for step in outer.block[outer.uses[0][0] : outer.uses[-1][0] + 1] for block in blocks_of(step)]
    while pending:
        if (block := pending.pop()) is inner.block:
            return True
        pending += [nested for step in block for nested in blocks_of(step)]
    return False


def _queue_for(storage: Storage, slots: list[Slot], lives: dict[Storage, Life], sharing: Sharing) -> Slot | None:
    life = lives[storage]
    queues = [slot for slot in slots if slot.buffers and slot.position == life.position]
    free = [slot for slot in queues if not any(_held_together(storage, other, lives) for other in slot.storages)]
    if sharing.by_type:
        free = [
            slot for slot in free if (slot.storages[0].dtype, slot.storages[0].count) == (storage.dtype, storage.count)
        ]
    # Tiles of one loop overlap their copies best from queues of their own.
    apart = [slot for slot in free if all(lives[other].block is not life.block for other in slot.storages)]
    if not apart and len(queues) < sharing.queues:
        return Slot(life.position, storage.size, sharing.buffers)
    return min(apart or free, key=lambda slot: (slot.size, len(slot.storages)), default=None)


def _slot_for(storage: Storage, slots: list[Slot], lives: dict[Storage, Life], sharing: Sharing) -> Slot:
    life = lives[storage]

    def kind(item: Storage) -> tuple[object, ...]:
        if not sharing.keeps_apart:
            return (lives[item].is_mask,)
        return (
            lives[item].position,
            lives[item].is_mask,
            (item.dtype, item.count) if sharing.by_type else item.size == REPEAT,
        )

    free = [
        slot
        for slot in slots
        if not slot.buffers
        and kind(slot.storages[0]) == kind(storage)
        and not any(_overlap(life, lives[other]) for other in slot.storages)
    ]
    closest = min(free, key=lambda slot: (slot.size, slot.storages[0].dtype is not storage.dtype), default=None)
    return closest or Slot(life.position if sharing.keeps_apart else "VECIN", storage.size, 0)


def _lives(steps: Steps) -> dict[Storage, Life]:
    timeline = _Timeline(steps)
    return {storage: timeline.life(storage) for storage in timeline.events}


def allocate_on_cube(steps: Steps, device: Device, kernel: Kernel) -> Memory:
    """Every tile is in a queue. Those that are refilled soonest get a second buffer, while there is room."""
    lives, slots, slot_of = _lives(steps), list[Slot](), dict[Storage, Slot]()
    for storage, life in lives.items():
        alike = (slot for slot in slots if slot.position == life.position)
        free = (slot for slot in alike if not any(_held_together(storage, other, lives) for other in slot.storages))
        slot = slot_of[storage] = next(free, None) or Slot(life.position, 0, 1)
        slots += [] if slot.storages else [slot]
        slot.storages.append(storage)
        slot.size = max(slot.size, storage.size)
    for name, room in device.cube_memories:
        positions, most = _CUBE_MEMORIES[name]
        own = Memory([slot for slot in slots if slot.position in positions], {}, {})
        if own.size > room or len(own.slots) > most:
            need = f"{own.size:,} bytes of {name} in {len(own.slots)} buffers"
            message = f"{kernel.name} needs {need}, and {device.name} has {room:,} in {most}: {own.summary}"
            raise CubeFullError(message, own.slots[0].storages[0].loc or kernel.loc, "use smaller tiles")
        for slot in sorted(own.slots, key=lambda slot: min(lives[s].last - lives[s].first for s in slot.storages)):
            slot.buffers += own.size + slot.size <= room and sum(item.buffers for item in own.slots) < most
    return Memory(slots, lives, slot_of)


def allocate(steps: Steps, sharing: Sharing) -> Memory:
    lives = _lives(steps)
    memory = _placed(lives, sharing)
    # Each queue buffer holds one of a pipe's eight events, and copies outside the queues need one too.
    queues = Counter(slot.position for slot in memory.slots if slot.buffers)
    is_short = any(queues[slot.position] == MOST_QUEUES for slot in memory.slots if not slot.buffers)
    return _placed(lives, replace(sharing, queues=MOST_QUEUES - 1)) if is_short else memory


def _placed(lives: dict[Storage, Life], sharing: Sharing) -> Memory:
    slots: list[Slot] = []
    slot_of = {}
    for storage in sorted(lives, key=lambda item: (-item.size, lives[item].first)):
        is_streamed = sharing.buffers and lives[storage].handover is not None
        queue = _queue_for(storage, slots, lives, sharing) if is_streamed else None
        slot = queue or _slot_for(storage, slots, lives, sharing)
        slots += [] if slot.storages else [slot]
        slot.storages.append(storage)
        slot_of[storage] = slot
    return Memory(slots, lives, slot_of)
