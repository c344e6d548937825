"""What one path through a kernel knows of the integers that steer its flags and queues."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Space
from tilex.ir.ops import Binary, Body, Expr, For, If, Select, Sync, Var
from tilex.ir.poly import order
from tilex.ir.queues import QueueState
from tilex.safety.pipes.order import Order, flag_of
from tilex.safety.prover import Prover
from tilex.safety.sites import Site
from tilex.safety.touches import Touch

#: A flag's number is tried at up to this many values, and buffers are followed that take turns this often.
_MAX_CASES, _MAX_PERIOD = 8, 4
#: Where a tensor was allocated, and the tests of loops that it has since waited through in its queue.
#: One that has waited through more than its queue has buffers has the loop in place of its allocation.
Origin = tuple[Site, tuple[Site, ...]]


@dataclass
class Path:
    """Stands for all runs that have these flags set, these queues and these `values`, and meet `conditions`."""

    order: Order = field(default_factory=Order)
    queues: dict[str, QueueState] = field(default_factory=dict)
    #: For each allocated buffer of a queue, the least number that no other had when it was allocated.
    rows: dict[tuple[str, int], int] = field(default_factory=dict)
    origins: dict[tuple[str, int], Origin] = field(default_factory=dict)
    values: dict[Expr, Expr] = field(default_factory=dict)
    conditions: frozenset[Expr] = frozenset()

    def copy(self) -> Path:
        tables = dict(self.queues), dict(self.rows), dict(self.origins), dict(self.values)
        return Path(Order(dict(self.order.unsure), self.order.receipts.copy()), *tables, self.conditions)

    @property
    def key(self) -> object:
        tables = self.queues, self.rows, self.origins, self.values
        return self.order.flags, *(frozenset(table.items()) for table in tables)

    def absorb(self, other: Path) -> bool:
        """Stand for a path with the same key too, and say whether that was news."""
        unsure = {key: bits | other.order.unsure[key] for key, bits in self.order.unsure.items()}
        changed = unsure != self.order.unsure or not self.conditions <= other.conditions
        changed = changed or not other.order.receipts <= self.order.receipts
        self.order.receipts |= other.order.receipts
        self.order.unsure, self.conditions = unsure, self.conditions & other.conditions
        return changed


def merged(paths: list[Path]) -> list[Path]:
    found: dict[object, Path] = {}
    for path in paths:
        if (known := found.setdefault(path.key, path)) is not path:
            known.absorb(path)
    return list(found.values())


class Steering:
    """The variables worth following, and their values on a path. A `thorough` one counts trips and asks z3."""

    def __init__(self, prover: Prover, touches: list[Touch], thorough: bool) -> None:
        self._prover, self._facts, self.thorough = prover, prover.facts, thorough
        self._resolved: dict[object, Expr] = {}
        self._assuming: dict[frozenset[Expr], Facts] = {}
        self._decisions: dict[tuple[Expr, frozenset[Expr], Site], bool | None] = {}
        self._leaves: dict[Expr, list[Expr]] = {}
        syncs = [(site, site.stmt) for site in prover.program.sites if isinstance(site.stmt, Sync)]
        #: The loops and branches whose conditions are kept. Unless `thorough`, only those that leave a flag changed.
        self.holders = {frame.owner for site, _ in syncs for frame in site.frames}
        uneven = {
            site for site in self.holders if isinstance(site.stmt, If) and not all(map(is_even, walk.bodies(site.stmt)))
        }
        if not thorough:
            self.holders = (
                {site for site in self.holders if not isinstance(site.stmt, If)} | uneven if uneven else set()
            )
        tests = [site.stmt.condition for site in self.holders if isinstance(site.stmt, If)]
        on_chip = [touch for touch in touches if touch.buffer.space is Space.SCRATCH]
        choices = [part for touch in on_chip for part in build.conjuncts(touch.mask) if not part.shape]
        numbers = [sync.value for _, sync in syncs if not sync.queue]
        turns = [
            (node, period)
            for node in walk.postorder([*tests, *numbers, *choices, *(touch.offset for touch in on_chip)])
            if (period := _period(node))
        ]
        #: For each variable that holds a tensor's row, its queue.
        self.handles: dict[Expr, set[str]] = {}
        for _, sync in syncs:
            for var in (*self._sources([sync.value]), *walk.results(sync)) if sync.queue else ():
                self.handles.setdefault(var, set()).add(sync.queue)
        self.tested = self._sources(tests)
        self.periods = {var: period for node, period in turns for var in self._sources([node])}
        placed = self._sources([*choices, *(touch.offset for touch in on_chip)])
        self.followed = {*self.handles, *self.tested, *self.periods, *self._sources(numbers), *placed}

    def _sources(self, roots: list[Expr]) -> set[Expr]:
        """The scalar variables that some values come from."""
        found: set[Expr] = set()
        program = self._prover.program
        while roots:
            for var in walk.leaves(roots.pop()):
                if isinstance(var, Var) and not var.shape and not var.dtype.is_float and var not in found:
                    found.add(var)
                    stmt = program.definitions[var].stmt
                    if item := program.carried(var):
                        roots += [item.var, item.init, item.next]
                    elif isinstance(stmt, If):
                        roots += [x for m in stmt.merges if m.result == var for x in (m.if_true, m.if_false)]
        return found

    def variables(self, expr: Expr) -> list[Expr]:
        if expr not in self._leaves:
            self._leaves[expr] = [leaf for leaf in walk.leaves(expr) if isinstance(leaf, Var)]
        return self._leaves[expr]

    def resolved(self, expr: Expr, path: Path) -> Expr:
        if not expr.operands:
            return path.values.get(expr, expr)
        values = {leaf: path.values[leaf] for leaf in self.variables(expr) if leaf in path.values}
        cases = {atom: value for atom, value in path.values.items() if atom.operands or atom not in self.followed}
        key = expr, tuple(values.items()), tuple(cases.items())
        if key not in self._resolved:
            result = self._facts.simplify(walk.substitute(expr, values)) if values else expr
            self._resolved[key] = self._facts.simplify(walk.substitute(result, cases)) if cases else result
        return self._resolved[key]

    def _decided(self, condition: Expr, conditions: frozenset[Expr], site: Site) -> bool | None:
        if (known := build.constant_of(self._facts.simplify(condition))) is not None:
            return bool(known)
        given = build.all_of(sorted(conditions, key=order))
        if conditions not in self._assuming:
            self._assuming[conditions] = self._facts.assuming(given)
        for answer, goal in ((True, condition), (False, build.not_(condition))):
            if goal in conditions or self._assuming[conditions].proves(goal):
                return answer
            if self.thorough and not self._prover.doubt(site.frames, goal, given):
                return answer
        return None

    def split(self, condition: Expr, path: Path, site: Site) -> tuple[list[Path], list[Path]]:
        """The paths on which a resolved condition holds, and those on which it does not."""
        matters = self.thorough or site in self.holders or isinstance(site.stmt, Sync)
        if (key := (condition, path.conditions if matters else frozenset[Expr](), site)) not in self._decisions:
            self._decisions[key] = self._decided(*key)
        if (known := self._decisions[key]) is not None:
            return ([path], []) if known else ([], [path])
        other = path.copy()
        if matters:
            path.conditions |= set(build.conjuncts(condition))
            other.conditions |= set(build.conjuncts(build.not_(condition)))
        return [path], [other]

    def cases(self, number: Expr, path: Path, site: Site, depth: int = 3) -> Iterator[tuple[Path, int | None]]:
        """Paths on each of which `number` has one value; None where it has too many."""
        value = self.resolved(number, path)
        if (known := build.int_of(value)) is not None or not depth:
            yield path, known
            return
        atom = self._facts.poly(value).atoms[0]
        choice = next((node for node in walk.postorder([atom]) if isinstance(node, Select)), None)
        low, high = self._facts.bounds(atom)
        if choice:
            atom, options = choice.condition, [build.TRUE, build.FALSE]
        else:
            options = [build.const(k) for k in range(int(max(low, 0)), int(min(high + 1, _MAX_CASES)))]
        for option in options:
            test = build.eq(atom, option) if not choice else atom if option == build.TRUE else build.not_(atom)
            for case in self.split(self._facts.simplify(test), path.copy(), site)[0]:
                case.values[atom] = option
                yield from self.cases(number, case, site, depth - 1)
        if not choice and self._prover.doubt(site.frames, build.and_(build.ge(atom, 0), build.lt(atom, _MAX_CASES))):
            yield path, None

    def trip_classes(self, site: Site) -> tuple[int, int]:
        """How many first trips of a loop to tell apart, and how many kinds of trip take turns after them."""
        loop = site.stmt
        if not isinstance(loop, For):
            return 0, 1
        counted = loop.counter in self.tested or (self.thorough and site in self.holders)
        period = self.periods.get(loop.counter, 1)
        trips = self._facts.bounds(build.cdiv(build.sub(loop.stop, loop.start), loop.step))[1]
        if (counted or period > 1 or (site in self.holders and loop.counter in self.followed)) and trips <= _MAX_CASES:
            return max(int(trips), 0), 1
        return _MAX_PERIOD - 1 if counted else 0, period


def is_even(body: Body) -> bool:
    """Whether each flag and queue is taken as often as it is given."""
    balance = Counter[object]()
    for sync in (
        stmt for stmt in walk.statements(body) if isinstance(stmt, Sync) and stmt.op not in ("drain", "flush")
    ):
        what = sync.queue or sync.value, flag_of(sync, 0), sync.op in ("alloc", "free")
        balance[what] += 1 if sync.op in ("set", "signal", "enqueue", "free") else -1
    return not any(balance.values())


def _period(node: Expr) -> int:
    """`k`, if this is a scalar's remainder by a small `k`."""
    if isinstance(node, Binary) and not node.shape and (number := build.int_of(node.right)) is not None:
        period = number + 1 if node.op == "and" else number if node.op in ("mod", "rem") else 0
        return math.lcm(period, 2) if 1 < period <= _MAX_PERIOD else 0
    return 0
