"""A ring of slots in scratch, as one buffer a slot: the accesses stand still, and each trip moves the contents on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tilex.ir import build, views, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import Access, Body, Expr, For, Load, Stmt, Store
from tilex.ir.poly import Poly
from tilex.ir.types import INDEX, DType

_MOST_SLOTS = 8


@dataclass(frozen=True)
class _Ring:
    """Slot `k` is the `size` elements from `starts[k]` on. What a trip does to one, the next does to the following."""

    starts: tuple[int, ...]
    size: int
    dtype: DType


@dataclass(frozen=True)
class Still:
    """A kernel whose accesses stand still in the slots of `rings`. It lacks the turns of the loop at `position`."""

    kernel: Kernel
    position: int
    rings: list[list[Buffer]]

    def with_turns(self, kernel: Kernel) -> Kernel:
        body = list(kernel.body)
        turns = [stmt for slots in self.rings for stmt in _turn([kernel.buffers[slot.name] for slot in slots])]
        body[self.position] = walk.map_bodies(body[self.position], lambda inner: (*inner, *turns))
        return replace(kernel, body=tuple(body))


def with_accesses(body: Body, moved: Mapping[Access, Access]) -> Body:
    def move(stmt: Stmt) -> list[Stmt]:
        return [replace(stmt, access=moved.get(stmt.access, stmt.access)) if isinstance(stmt, Load | Store) else stmt]

    return walk.map_statements(body, move)


def standing_still(kernel: Kernel, buffer: Buffer, facts: Facts) -> Still | None:
    """Uses of the buffer for something else, after the loop, find an unbound variable in it."""
    for position, loop in enumerate(kernel.body):
        if isinstance(loop, For) and build.int_of(loop.step) and _accesses(loop.body, buffer):
            turner = _Turner(buffer, loop, facts)
            rings = next((found for slots in range(2, _MOST_SLOTS + 1) if (found := turner.rings(slots))), None)
            if rings:
                return turner.rewritten(kernel, position, rings)
    return None


def _accesses(body: Sequence[Stmt], buffer: Buffer) -> list[Access]:
    return [op.access for op in walk.memory_ops(body) if op.access.buffer == buffer.name]


class _Turner:
    def __init__(self, buffer: Buffer, loop: For, facts: Facts) -> None:
        self.buffer, self.loop, self.facts = buffer, loop, facts
        self.turns = build.var(INDEX)
        facts.learn((For(self.turns, build.ZERO, build.const(1 << 62), build.ONE, ()),))
        self.trips = facts.poly(build.maximum(build.cdiv(build.sub(loop.stop, loop.start), loop.step), 0))

    def offset(self, access: Access) -> Expr:
        return views.flat_offset(access, self.buffer, self.facts)

    def during(self, access: Access, slots: int, phase: int) -> Expr:
        """The offset in the trips whose number is `phase` more than a multiple of `slots`."""
        trip = build.add(build.mul(self.turns, slots), phase)
        counter = build.add(self.loop.start, build.mul(trip, self.loop.step))
        return self.facts.simplify(walk.substitute(self.offset(access), {self.loop.counter: counter}))

    def after(self, access: Access, slots: int, phase: int) -> Expr:
        """The offset after the loop, if it made such a number of trips."""
        for atom in self.trips.atoms:
            if (linear := self.trips.linear_in(atom)) and linear[0] == 1:
                value = self.facts.expr(Poly.of(self.turns) * slots + phase - linear[1])
                return self.facts.simplify(walk.substitute(self.offset(access), {atom: value}))
        return self.offset(access)

    def moves(self, offsets: Sequence[Expr]) -> tuple[int, ...] | None:
        """How far each offset lies from the first, if that is all that sets them apart."""
        steps = [(self.facts.poly(offset) - self.facts.poly(offsets[0])).constant for offset in offsets]
        is_still = not walk.depends_on(offsets[0], {self.turns})
        return tuple(step for step in steps if step is not None) if is_still and None not in steps else None

    def rings(self, slots: int) -> list[_Ring] | None:
        spans = []
        for access in _accesses(self.loop.body, self.buffer):
            offsets = [self.during(access, slots, phase) for phase in range(slots)]
            moves, (low, high) = self.moves(offsets), self.facts.bounds(offsets[0])
            if moves is None or len(set(moves)) < slots or not 0 <= low <= high < 1 << 20:
                return None
            first = moves.index(min(moves))
            steps = tuple(move - moves[first] for move in moves[first:] + moves[:first])
            width = max(access.dtype.size // self.buffer.dtype.size, 1)
            spans.append((int(low) + moves[first], int(high) + moves[first] + width, steps, access.dtype))
        rings: list[_Ring] = []
        for low, end, steps, dtype in sorted(spans, key=lambda span: span[0]):
            last = rings[-1] if rings else None
            if last and low <= last.starts[0] + last.size and last.starts == _from(last.starts[0], steps):
                if last.dtype is not dtype:
                    return None
                rings[-1] = replace(last, size=max(last.size, end - last.starts[0]))
            else:
                rings.append(_Ring(_from(low, steps), end - low, dtype))
        places = sorted((start, start + ring.size) for ring in rings for start in ring.starts)
        return rings if all(a[1] <= b[0] for a, b in pairwise(places)) else None

    def rewritten(self, kernel: Kernel, position: int, rings: list[_Ring]) -> Still | None:
        slots, facts = len(rings[0].starts), self.facts
        groups = [[self.slot(ring, start) for start in ring.starts] for ring in rings]

        def placed(access: Access, offsets: Sequence[Expr]) -> Access | None:
            """In its slot, if it has these offsets in turn, and so follows a ring."""
            moves, (low, high) = self.moves(offsets), facts.bounds(offsets[0])
            for ring, group in zip(rings, groups, strict=True):
                for k, start in enumerate(ring.starts):
                    own = tuple(other - start for other in (ring.starts[k:] + ring.starts[:k])[: len(offsets)])
                    if moves == own and start <= low and high < start + ring.size and access.dtype is ring.dtype:
                        index, width = build.sub(offsets[0], start), self.width(ring)
                        index = build.spread(facts.simplify(build.floordiv(index, width)), access.shape)
                        is_whole = facts.divisor(build.sub(offsets[0], start)) % width == 0
                        return replace(access, buffer=group[k].name, index=(index,), flat=False) if is_whole else None
            return None

        def later(access: Access) -> Access | None:
            return placed(access, [self.after(access, slots, phase) for phase in range(slots)])

        rest = kernel.body[position + 1 :]
        reuse = next((k for k, stmt in enumerate(rest) if self.moved((stmt,), later) is None), len(rest))
        before = self.moved(kernel.body[:position], lambda access: placed(access, [self.offset(access)]))
        inside = self.moved(self.loop.body, lambda a: placed(a, [self.during(a, slots, k) for k in range(slots)]))
        after = self.moved(rest[:reuse], later)
        if before is None or inside is None or after is None:
            return None
        dtypes = dict.fromkeys(access.dtype for access in _accesses(rest[reuse:], self.buffer))
        lost = [_unknown(self.buffer, dtype, facts) for dtype in dtypes]
        body = (*before, replace(self.loop, body=inside), *after, *lost, *rest[reuse:])
        new = (buffer for group in groups for buffer in group)
        kernel = replace(kernel, body=body, locals=(*kernel.locals, *new), stages=max(kernel.stages, slots))
        return Still(kernel, position, groups)

    def width(self, ring: _Ring) -> int:
        return max(ring.dtype.size // self.buffer.dtype.size, 1)

    def slot(self, ring: _Ring, start: int) -> Buffer:
        shape = (build.const(ring.size // self.width(ring)),)
        return Buffer(f"{self.buffer.name}_at_{start}", ring.dtype, shape, Space.SCRATCH, loc=self.buffer.loc)

    def moved(self, body: Body, place: Callable[[Access], Access | None]) -> Body | None:
        accesses = set(_accesses(body, self.buffer))
        places = {access: new for access in accesses if (new := place(access))}
        return with_accesses(body, places) if len(places) == len(accesses) else None


def _from(start: int, steps: Sequence[int]) -> tuple[int, ...]:
    return tuple(start + step for step in steps)


def _whole(slot: Buffer) -> Access:
    return build.access(slot.name, slot.dtype, [build.iota(build.int_of(slot.extents[0]) or 1)])


def _turn(slots: Sequence[Buffer]) -> Iterator[Stmt]:
    """Each slot takes the contents of the next."""
    contents = [build.var(slot.dtype, _whole(slot).shape) for slot in slots]
    yield from (Load(var, _whole(slot), build.undef(slot.dtype)) for var, slot in zip(contents, slots, strict=True))
    yield from (Store(_whole(slot), var) for slot, var in zip(slots, [*contents[1:], contents[0]], strict=True))


def _unknown(buffer: Buffer, dtype: DType, facts: Facts) -> Store:
    width = max(dtype.size // buffer.dtype.size, 1)
    offsets = build.mul(build.iota(int(facts.bounds(buffer.span)[1]) // width), width)
    return Store(build.access(buffer.name, dtype, [offsets], flat=True), build.var(dtype, offsets.shape))
