"""Places arrays in shared memory.

Those that are never live together may have the same bytes. That costs barriers, so it is done only where it fits
more blocks on a core.
"""

from itertools import accumulate

from tilex.lower.threads import plan
from tilex.lower.threads.block import Step
from tilex.lower.threads.plan import MOST_STATIC_BYTES, VECTOR_BYTES, Array, Code, Home, Loop, Repeat, SharedMemory

#: Below this, threads and registers limit the blocks on a core, and shared memory does not.
_SMALL_BYTES = 8 << 10


def allocate(code: Code, scratch: set[Array], pool: str, capacity: int) -> SharedMemory:
    """`scratch` are the kernel's own buffers, whose contents may outlive a loop's trip."""
    lives = _lifetimes(code, scratch)
    plans = [_packed(lives, least) for least in (capacity, _SMALL_BYTES // 8, 0)]
    sizes = [max((offset + _rounded(array) for array, offset in offsets.items()), default=0) for offsets in plans]
    blocks = [capacity // max(size, _SMALL_BYTES) for size in sizes]
    best = blocks.index(max(blocks)) if max(blocks) else -1
    retyped = any(e.array.home is Home.SHARED and e.dtype is not e.array.dtype for e in plan.elements(code))
    if not retyped and sizes[best] == sum(map(_rounded, lives)) <= MOST_STATIC_BYTES:
        return SharedMemory(tuple(lives), sizes[best], {})
    return SharedMemory(tuple(lives), sizes[best], {array.name: offset for array, offset in plans[best].items()}, pool)


def _packed(lives: dict[Array, tuple[int, int]], least: int) -> dict[Array, int]:
    """Offsets at which only arrays of more than `least` bytes may meet."""
    offsets: dict[Array, int] = {}
    for array in sorted(lives, key=lambda array: -array.size):
        first, last = lives[array]
        offset = 0
        for other in sorted(offsets, key=offsets.__getitem__):
            is_rival = array.size <= least or (lives[other][0] <= last and first <= lives[other][1])
            if is_rival and offsets[other] < offset + _rounded(array):
                offset = max(offset, offsets[other] + _rounded(other))
        offsets[array] = offset
    return offsets


def either(first: SharedMemory, second: SharedMemory, pool: str) -> SharedMemory:
    """Memory for two programs, of which a block runs one."""
    arrays = first.arrays + second.arrays
    if not (first.offsets or second.offsets) and first.size + second.size <= _SMALL_BYTES:
        return SharedMemory(arrays, first.size + second.size, {})
    offsets: dict[str, int] = {}
    for memory in (first, second):
        starts = accumulate(map(_rounded, memory.arrays), initial=0)
        offsets |= memory.offsets or {array.name: start for array, start in zip(memory.arrays, starts, strict=False)}
    return SharedMemory(arrays, max(first.size, second.size), offsets, pool)


def _rounded(array: Array) -> int:
    return -(-array.size // VECTOR_BYTES) * VECTOR_BYTES


def _lifetimes(code: Code, scratch: set[Array]) -> dict[Array, tuple[int, int]]:
    """The first and last statement, in the order written, at which each array may hold something needed."""
    order = list(plan.statements(code))
    lives: dict[Array, tuple[int, int]] = {}
    for position, stmt in enumerate(order):
        for touch in stmt.touches if isinstance(stmt, Step) else ():
            if touch.array.home is Home.SHARED:
                lives[touch.array] = lives.get(touch.array, (position,))[0], position
    for start, stmt in reversed(list(enumerate(order))):
        if isinstance(stmt, Loop | Repeat):
            end = start + len(list(plan.statements(stmt.body)))
            for array, (first, last) in lives.items():
                if first < start <= last or (array in scratch and first <= end and start <= last):
                    lives[array] = min(first, start), max(last, end)
    return lives


def overlap(memory: SharedMemory, first: Array, second: Array) -> bool:
    if not memory.offsets:
        return first == second
    a, b = memory.offsets[first.name], memory.offsets[second.name]
    return a < b + second.size and b < a + first.size
