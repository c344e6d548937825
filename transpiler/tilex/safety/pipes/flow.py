"""Follows flags, queues and the order of pipes along every path, round loops until nothing new is learnt.

An access is known by its statement, the addresses that it may touch on a path, and its age: how many of its
loops are still on the trip in which it was made.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from tilex.ir import build, views, walk
from tilex.ir.kernel import Space
from tilex.ir.ops import Expr, For, If, Sync, While, split_pipe
from tilex.ir.queues import QueueError, QueueState
from tilex.ir.ranges import UNBOUNDED, Interval
from tilex.safety.pipes import order, overlap
from tilex.safety.pipes.order import Flag, Ledger, Order
from tilex.safety.pipes.paths import Origin, Path, Steering, merged
from tilex.safety.prover import Doubt, Prover
from tilex.safety.sites import Frame, Site
from tilex.safety.touches import Touch

#: Statements that all the paths together may run, and the troubles after which to stop.
_MAX_STEPS, _MAX_TROUBLES = 200_000, 3
#: Running integers are followed while they are below this. A freed tensor's row is moved past it.
_SMALL, _FREED = 8, 720_720


@dataclass(frozen=True)
class Trouble:
    site: Site
    fault: str
    other: Site | None = None
    #: A launch in which the two accesses meet.
    doubt: Doubt | None = None


class _StopError(Exception):
    pass


class Flow:
    def __init__(self, prover: Prover, touches: list[Touch], *, thorough: bool = False, hazards: bool = True) -> None:
        self._prover, self._kernel, self._hazards = prover, prover.kernel, hazards
        self._touches = {touch.site: touch for touch in touches}
        self._steering, self._ledger = Steering(prover, touches, thorough), Ledger(prover.kernel)
        self._written = walk.written_buffers(prover.kernel.body)
        self._queues = {site.stmt.queue for site in prover.program.sites if isinstance(site.stmt, Sync)}
        self._bodies: dict[Frame | None, list[Site]] = defaultdict(list)
        for site in prover.program.sites:
            self._bodies[site.frames[-1] if site.frames else None].append(site)
        self._ages = 1 + max((len(site.loops) for site in prover.program.sites), default=0)
        self._accesses: list[tuple[Touch, int, Interval]] = []
        self._numbers: dict[tuple[Touch, Interval], int] = {}
        self._reaches: dict[tuple[Touch, Expr], Interval] = {}
        #: For each loop, the lowest bit of each access inside it.
        self._inside: dict[Site, int] = defaultdict(int)
        #: For each buffer, the lowest bit of each access to it. One to a queue has bits for every row.
        self._first_bits: dict[str, int] = defaultdict(int)
        self._meetings: dict[tuple[Touch, Touch, int, bool], Doubt | None] = {}
        self._setters: dict[Flag, Site] = {}
        self._laps: dict[Site, Expr] = {}
        self._steps = 0
        self.troubles: dict[Site, Trouble] = {}
        #: For each allocation and each access to a queue, the `Path.rows` that its tensor can have.
        self.rows: dict[Site, set[int]] = defaultdict(set)
        #: For each dequeue, where its tensor can have come from.
        self.origins: dict[Site, set[Origin]] = defaultdict(set)
        self._filled = {
            (loop.owner, site.stmt.queue)
            for site in prover.program.sites
            if isinstance(site.stmt, Sync) and site.stmt.op == "alloc"
            for loop in site.loops
        }
        try:
            for path in self._run(None, [self._start()]):
                self._finish(path)
        except _StopError:
            pass

    def _start(self) -> Path:
        """Every buffer of a queue has been freed, by a pipe that had done nothing."""
        path = Path(Order.of(self._ledger))
        for name in sorted(self._queues - {""}):
            path.queues[name] = QueueState.of(self._kernel.buffers[name])
            path.order.unsure |= {(name, slot): 0 for slot in range(path.queues[name].slots)}
        return path

    def _report(self, trouble: Trouble) -> None:
        self.troubles.setdefault(trouble.site, trouble)
        if len(self.troubles) >= _MAX_TROUBLES:
            raise _StopError

    def _finish(self, path: Path) -> None:
        for flag in sorted(path.order.flags, key=str):
            if flag in self._setters if len(flag) == 3 else flag[1] in path.queues[flag[0]].waiting:
                site = self._setters[flag if len(flag) == 3 else (flag[0], 0)]
                sync = site.stmt
                assert isinstance(sync, Sync)
                self._report(Trouble(site, order.leftover_text(sync, flag)))

    def _run(self, frame: Frame | None, paths: list[Path]) -> list[Path]:
        for site in self._bodies[frame]:
            self._steps += len(paths)
            if self._steps > _MAX_STEPS:
                self.troubles.setdefault(site, Trouble(site, "the flags go wrong: they have too many states to follow"))
                raise _StopError
            match stmt := site.stmt:
                case If():
                    paths = self._branch(site, stmt, paths)
                case For() | While():
                    paths = self._loop(site, stmt, paths)
                case Sync():
                    cases = [case for path in paths for case in self._steering.cases(stmt.value, path, site)]
                    paths = [path for path, value in cases if self._sync(site, stmt, value, path)]
                case _ if site in self._touches:
                    for path in paths:
                        self._access(self._touches[site], path)
        return paths

    def _sync(self, site: Site, sync: Sync, value: int | None, path: Path) -> bool:
        """Whether the path goes on."""
        fault = None
        if value is None:
            fault = "the wrong flag or tensor is used: its number could not be followed"
        elif sync.queue and value >= _FREED:
            fault = f"a tensor of {sync.queue} is used after it was freed"
        elif sync.queue:
            try:
                value = self._queue(site, sync, value, path)
            except QueueError as error:
                fault = str(error)
        if fault := fault or path.order.synchronise(sync, value or 0, self._ledger):
            self._report(Trouble(site, fault))
        elif sync.op in ("set", "signal", "enqueue"):
            self._setters[order.flag_of(sync, 0 if sync.queue else value or 0)] = site
        elif sync.op == "alloc":
            self._renumber(sync.queue, path)
        return not fault

    def _queue(self, site: Site, sync: Sync, slot: int, path: Path) -> int:
        name, state = sync.queue, path.queues[sync.queue]
        path.queues[name], slot = state.after(sync, slot)
        if sync.result:
            path.values[sync.result] = build.const(slot)
        if sync.op == "alloc":
            taken = {row for (queue, _), row in path.rows.items() if queue == name}
            path.rows[name, slot] = min(set(range(state.slots)) - taken)
            self.rows[site].add(path.rows[name, slot])
            path.origins[name, path.rows[name, slot]] = site, ()
        elif sync.op == "dequeue":
            self.origins[site].add(path.origins[name, path.rows[name, slot]])
        elif sync.op == "free":
            del path.origins[name, path.rows.pop((name, slot))]
            for var, value in path.values.items():
                if self._steering.handles.get(var) == {name} and build.int_of(value) == slot:
                    path.values[var] = build.const(_FREED, var.dtype)
        return slot

    def _renumber(self, name: str, path: Path) -> None:
        """A queue's buffers are alike, so count them from the next to be used: more paths are then the same."""
        state, handles = path.queues[name], self._steering.handles
        if not state.cursor or any(name in queues and len(queues) > 1 for queues in handles.values()):
            return
        new = [(slot - state.cursor) % state.slots for slot in range(state.slots)]
        path.queues[name] = QueueState(
            state.slots, frozenset(new[k] for k in state.busy), tuple(new[k] for k in state.waiting)
        )
        path.rows = {(queue, new[slot] if queue == name else slot): row for (queue, slot), row in path.rows.items()}
        for var, value in path.values.items():
            if name in handles.get(var, ()) and (slot := build.int_of(value)) in range(state.slots):
                path.values[var] = build.const(new[slot or 0], var.dtype)
        firsts, width = self._first_bits[name], state.cursor * self._ages
        low, whole = (firsts * ((1 << bits) - 1) for bits in (width, state.slots * self._ages))
        path.order.unsure = {
            (name, new[key[1]]) if len(key) == 2 and isinstance(key[1], int) and key[0] == name else key: (
                bits & ~whole | (bits & whole & ~low) >> width | (bits & low) << state.slots * self._ages - width
            )
            for key, bits in path.order.unsure.items()
        }

    def _access(self, touch: Touch, path: Path) -> None:
        name, resolved = touch.buffer.name, partial(self._steering.resolved, path=path)
        if not any(self._kernel.may_overlap(name, other) for other in self._written) and name not in self._queues:
            return
        if any(resolved(part) == build.FALSE for part in build.conjuncts(touch.mask) if not part.shape):
            return
        found = (0, UNBOUNDED) if touch.buffer.space is not Space.SCRATCH else self._reach(touch, path)
        if found is None or not self._hazards:
            return
        slot, reach = found
        if (touch, reach) not in self._numbers:
            self._numbers[touch, reach] = len(self._accesses)
            self._first_bits[name] |= 1 << len(self._accesses) * self._ages
            for row in range(path.queues[name].slots if name in self._queues else 1):
                first = len(self._accesses) * self._ages
                self._accesses.append((touch, row, reach))
                self._ledger.enter(touch.stmt, ((1 << self._ages) - 1) << first)
                for loop in touch.site.loops:
                    self._inside[loop.owner] |= 1 << first
        bit = (self._numbers[touch, reach] + slot + 1) * self._ages - 1
        meets = partial(self._meets, touch, slot, reach)
        if hazard := path.order.access(touch.stmt, bit, self._ledger, meets, self._is_interlocked(touch)):
            earlier, age = self._accesses[hazard.earlier // self._ages][0], hazard.earlier % self._ages
            doubt = self._meetings.get((earlier, touch, age, False)) or self._meetings.get((earlier, touch, age, True))
            self._report(
                Trouble(touch.site, order.hazard_text(earlier.stmt, touch.stmt, hazard.lacks), earlier.site, doubt)
            )

    def _reach(self, touch: Touch, path: Path) -> tuple[int, Interval] | None:
        """The row and the places in it that an access to scratch may touch. None if its tensor is not allocated."""
        offset, name = self._steering.resolved(touch.offset, path), touch.buffer.name
        if (touch, offset) not in self._reaches:
            facts = (
                self._prover.facts_at(touch.site.frames, touch.mask) if self._steering.thorough else self._prover.facts
            )
            self._reaches[touch, offset] = facts.bounds(offset)
        low, high = self._reaches[touch, offset]
        if name not in self._queues:
            return 0, (low, high)
        handles = [var for var in self._steering.variables(touch.offset) if name in self._steering.handles.get(var, ())]
        slots = {build.int_of(path.values.get(var, var)) for var in handles} or {0}
        if len(slots) > 1 or None in slots:
            self._report(Trouble(touch.site, f"the wrong tensor of {name} is used: it could not be followed"))
        elif (name, slot := slots.pop() or 0) not in path.rows:
            self._report(Trouble(touch.site, f"a tensor of {name} is used after it was freed"))
        else:
            self.rows[touch.site].add(path.rows[name, slot])
            length = build.int_of(touch.buffer.element_strides[0]) or 1
            return slot, (max(low - slot * length, 0), min(high - slot * length, length - 1))
        return None

    def _is_interlocked(self, touch: Touch) -> bool:
        if split_pipe(touch.access.pipe)[1] != "M":
            return False
        facts = self._prover.facts_at(touch.site.frames)
        box = views.box(touch.access.mask, touch.access.shape, facts)
        sides = (
            build.cdiv(build.minimum(stop, n), order.FRACTAL_SIDE)
            for stop, n in zip(box.stops, touch.shape, strict=False)
        )
        return facts.proves(build.ge(build.product(sides), order.ORDERED_FRACTALS))

    def _meets(self, touch: Touch, slot: int, reach: Interval, bit: int, by_line: bool) -> bool:
        (earlier, row, (low, high)), age = self._accesses[bit // self._ages], bit % self._ages
        if row != slot or high < reach[0] or reach[1] < low or order.commute(earlier.stmt, touch.stmt):
            return False
        if age == self._ages - 1 and earlier.access.instruction == touch.access.instruction != 0:
            return False
        if self._ledger.compiler_orders(earlier.access.pipe, touch.access.pipe) and touch.buffer.space is Space.SCRATCH:
            return True
        if (key := (earlier, touch, age, by_line)) not in self._meetings:
            self._meetings[key] = overlap.in_one_block(self._prover, *key)
        return self._meetings[key] is not None

    def _assign(self, path: Path, values: dict[Expr, Expr]) -> None:
        """Keep those that are worth following, and are small constants."""
        found = {
            var: self._steering.resolved(value, path) for var, value in values.items() if var in self._steering.followed
        }
        for var, value in found.items():
            number = build.int_of(value)
            if number is not None and (abs(number) < _SMALL or var in self._steering.handles):
                path.values[var] = value
            else:
                path.values.pop(var, None)

    def _branch(self, site: Site, branch: If, paths: list[Path]) -> list[Path]:
        sides: tuple[list[Path], list[Path]] = [], []
        for path in paths:
            found = self._steering.split(self._steering.resolved(branch.condition, path), path, site)
            for side, more in zip(sides, found, strict=True):
                side += more
        after = []
        for frame, side, taken in zip(self._prover.program.inside[site], sides, (True, False), strict=True):
            for path in self._run(frame, side):
                self._assign(path, {m.result: m.if_true if taken else m.if_false for m in branch.merges})
                after.append(path)
        return merged(after)

    def _loop(self, site: Site, loop: For | While, paths: list[Path]) -> list[Path]:
        first, period = self._steering.trip_classes(site)
        laps = self._laps.setdefault(site, build.var(build.ZERO.dtype))
        local = walk.defined_in([loop]) | {self._laps[s] for s in self._laps if site in (f.owner for f in s.frames)}
        heads: dict[object, Path] = {}
        pending: dict[object, tuple[int, Path]] = {}
        after: list[Path] = []

        def counter(trip: int) -> Expr:
            assert isinstance(loop, For)
            number = build.add(build.mul(laps, period), trip) if trip >= first else build.const(trip)
            return build.add(loop.start, build.mul(loop.step, number))

        def arrive(path: Path, trip: int, test: Expr, values: list[Expr]) -> None:
            """Before a trip of the class `trip`, which runs if `test` holds."""
            test = self._prover.facts.simplify(self._steering.resolved(test, path))
            self._count_wait(path, site)
            self._assign(path, {item.var: value for item, value in zip(loop.carried, values, strict=True)})
            kept: dict[Expr, Expr] = {
                item.var: path.values[item.var] for item in loop.carried if item.var in path.values
            }
            if isinstance(loop, While):
                test = self._steering.resolved(loop.condition, self._without(path, local, kept))
            enters, leaves = self._steering.split(test, path, site)
            for left in leaves:
                ends: dict[Expr, Expr] = {item.result: kept[item.var] for item in loop.carried if item.var in kept}
                after.append(self._without(left, local, ends))
            for entered in enters:
                head = self._without(entered, {*local, laps}, kept)
                if isinstance(loop, For) and (first, period) != (0, 1):
                    head.values[loop.counter] = position = self._steering.resolved(counter(trip), head)
                    going = self._prover.facts.simplify(build.lt(position, self._steering.resolved(loop.stop, head)))
                    head.conditions |= {build.ge(laps, 0), *build.conjuncts(going)}
                known = heads.setdefault(key := head.key, head)
                if known is head or known.absorb(head):
                    pending[key] = trip, known

        for path in paths:
            entry = build.lt(loop.start, loop.stop) if isinstance(loop, For) else build.TRUE
            arrive(path, 0, entry, [item.init for item in loop.carried])
        again = build.lt(build.add(loop.counter, loop.step), loop.stop) if isinstance(loop, For) else build.TRUE
        while pending:
            trip, head = pending.pop(next(iter(pending)))
            for path in self._run(self._prover.program.inside[site][0], [self._aged(head.copy(), site)]):
                arrive(
                    path, trip + 1 if trip + 1 < first + period else first, again, [item.next for item in loop.carried]
                )
        return merged(after)

    def _count_wait(self, path: Path, loop: Site) -> None:
        for name, state in path.queues.items():
            for slot in state.waiting if (loop, name) in self._filled else ():
                start, tests = path.origins[key := (name, path.rows[name, slot])]
                path.origins[key] = (start, (*tests, loop)) if len(tests) < state.slots else (loop, tests)

    def _without(self, path: Path, local: set[Expr], kept: dict[Expr, Expr]) -> Path:
        """The path, having forgotten all that concerns some variables."""
        variables = self._steering.variables
        path.values = {k: v for k, v in path.values.items() if local.isdisjoint(variables(k) + variables(v))} | kept
        path.conditions = frozenset(part for part in path.conditions if local.isdisjoint(variables(part)))
        return path

    def _aged(self, path: Path, loop: Site) -> Path:
        """At the start of a trip, the loop's own accesses belong to an earlier one."""
        depth, inside = len(loop.loops), self._inside[loop]
        for key, bits in path.order.unsure.items():
            for age in range(depth + 1, self._ages):
                young = bits & inside << age
                bits = bits ^ young | young >> age - depth
            path.order.unsure[key] = bits
        return path
