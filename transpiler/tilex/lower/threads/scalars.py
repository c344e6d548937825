"""Tiles as functions of scalar coordinates, and what is known of those: the thread, loop counters, named values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilex.ir import arith, build, walk
from tilex.ir.elements import Coords, Indexer
from tilex.ir.evaluate import static_value
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import ELEMENTWISE, BlockIndex, Const, Expr, Symbol, Var
from tilex.ir.poly import Monomial, Poly, order
from tilex.ir.ranges import Interval
from tilex.ir.schedule import Namer
from tilex.ir.types import I32, I64, INDEX
from tilex.lower.threads.plan import Element

#: Names for where a thread's share starts: on a tile's last axis, on the one before, and anywhere else.
THREAD_PLACES = ("tid_column", "tid_row", "tid_offset")


@dataclass(frozen=True, eq=False, repr=False)
class Read(Expr):
    """`tile[coords]`, before it is known which thread holds that element."""

    ATTRIBUTES, OPERANDS = ("label",), ("coords",)
    tile: Var
    coords: Coords

    @property
    def label(self) -> str:
        return self.tile.name

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, coords=operands)


class _Reader(Indexer):
    def opaque(self, tile: Expr, coords: Coords) -> Expr:
        assert isinstance(tile, Var)
        return Read(tile, coords, dtype=tile.dtype)


@dataclass(frozen=True)
class Counter:
    """A variable that takes the values 0 to `extent - 1`, all known when planning."""

    var: Var
    extent: int

    @property
    def index(self) -> Expr:
        return build.cast(self.var, INDEX)


class Scalars(Facts):
    """Every variable has a machine type and its identifier for a name; facts are about its cast to `index`."""

    def __init__(self, kernel: Kernel, threads: int, namer: Namer) -> None:
        #: The thread index and the counters of registers, with their extents.
        self._static: dict[Expr, int] = {}
        #: Which of `THREAD_PLACES` each function of the thread's number is.
        self.places: dict[Poly, str] = {}
        self._held: dict[Monomial, set[Expr]] = {}
        self._sums: dict[Poly, Expr] = {}
        super().__init__(replace(kernel, body=()))
        self.threads, self.namer = threads, namer
        #: Variables whose value may differ from one time to another, and the definitions of those that have one.
        self.changing: set[Expr] = set()
        self.definitions: dict[Expr, Expr] = {}
        self.mutable: set[Expr] = set()
        self._roles: dict[str, str] = {}
        self._counters: dict[tuple[str, int], Counter] = {}
        self._reader = _Reader()

    @property
    def thread(self) -> Counter:
        return self.counter("tid", self.threads)

    def identifier(self, role: str) -> str:
        """One name for all the variables that play a role, whose scopes never overlap."""
        if role not in self._roles:
            self._roles[role] = self.namer.fresh(role)
        return self._roles[role]

    def counter(self, role: str, extent: int) -> Counter:
        if (role, extent) not in self._counters:
            counter = self._counters[role, extent] = Counter(build.var(I32, name=self.identifier(role)), extent)
            self.ranges.define(counter.index, (0, extent - 1), [])
            self._static[counter.var] = extent
        return self._counters[role, extent]

    def element(self, tile: Expr, coords: Sequence[Expr]) -> Expr:
        """One element of a tile, or of a scalar taken as a tile, with a `Read` of each variable."""
        return self.simplify(self._reader.at(tile, coords))

    def named_index(self, name: str, value: Expr, known: Interval, in_loop: bool) -> Var:
        """A constant that holds an `index` scalar, which is `known` to lie in an interval."""
        low, high = max(known[0], self.bounds(value)[0]), min(known[1], self.bounds(value)[1])
        var = build.var(I32 if I32.limits[0] <= low and high <= I32.limits[1] else self.machine_type(value), name=name)
        atom, poly = build.cast(var, INDEX), self.poly(value)
        ties = [Poly.of(atom) - poly, poly - Poly.of(atom)] if self._is_steady(value) else []
        self._define(var, (low, high), ties, self.divisor(value))
        if in_loop:
            self.definitions[atom] = value
        return var

    def ranged(self, name: str, extent: int) -> Var:
        """A variable that is 0 to `extent - 1`, the same in every thread."""
        var = build.var(I32, name=name)
        self._define(var, (0, extent - 1), [], 1)
        self.changing.add(var)
        return var

    def loop_counter(self, name: str, start: Expr, stop: Expr, step: Expr) -> Var:
        last = build.add(build.sub(stop, 1), step)
        fits = all(self.within(limit, *I32.limits) for limit in (start, last, step))
        var = build.var(I32 if fits else I64, name=name)
        value = self.poly_of(var)
        ties = [value - self.poly(start)] if self._is_steady(start) else []
        ties += [self.poly(stop) - 1 - value] if self._is_steady(stop) else []
        interval = self.bounds(start)[0], self.bounds(stop)[1] - 1
        self._define(var, interval, ties, math.gcd(self.divisor(start), self.divisor(step)))
        return var

    @staticmethod
    def poly_of(var: Var) -> Poly:
        return Poly.of(build.cast(var, INDEX))

    def _define(self, var: Var, interval: tuple[float, float], ties: list[Poly], divisor: int) -> None:
        low, high = var.dtype.limits
        self.ranges.define(build.cast(var, INDEX), (max(interval[0], low), min(interval[1], high)), ties, divisor)

    def _is_steady(self, value: Expr) -> bool:
        """Whether no assignment can change it, so that facts about it stay true."""
        return not any(node in self.mutable or isinstance(node, Read) for node in walk.postorder([value]))

    def is_static(self, expr: Expr) -> bool:
        """Whether it depends on the thread and on counters of registers, and on nothing else."""
        return all(
            not isinstance(node, Read | Element) and (node.operands or isinstance(node, Const) or node in self._static)
            for node in walk.postorder([expr])
        )

    def is_uniform(self, expr: Expr) -> bool:
        """Whether all threads agree on it."""
        return all(
            node != self.thread.var and isinstance(node, (*ELEMENTWISE, Const, Symbol, BlockIndex, Var))
            for node in walk.postorder([expr])
        )

    def is_settled(self, expr: Expr) -> bool:
        """Whether all threads agree on it, whatever element they are at."""
        return self.is_uniform(expr) and not any(leaf in self._static for leaf in walk.leaves(expr))

    def is_invariant(self, expr: Expr) -> bool:
        """Whether it has one value for the whole of a block's run."""
        return not any(
            isinstance(node, Read) or node in self._static or node in self.changing for node in walk.postorder([expr])
        )

    def tabulate(self, exprs: Sequence[Expr]) -> list[arith.Array] | None:
        """Static expressions, each with a row for every thread and a column for every setting of their counters."""
        if not all(map(self.is_static, exprs)):
            return None
        variables = dict.fromkeys([self.thread.var, *(leaf for leaf in walk.leaves(*exprs) if leaf in self._static)])
        shape = [self._static[var] for var in variables]
        known = dict(zip(variables, np.indices(shape, np.int32, sparse=True), strict=True))
        values = [static_value(expr, known) for expr in exprs]
        tables = [np.broadcast_to(value, shape).reshape(self.threads, -1) for value in values if value is not None]
        return tables if len(tables) == len(exprs) else None

    def equal(self, left: Expr, right: Expr) -> bool:
        difference = build.sub(left, right)
        tables = self.tabulate([difference]) or self.tabulate([self.simplify(difference)])
        return tables is not None and not tables[0].any()

    def expr(self, poly: Poly) -> Expr:
        """The sum as people write an address: what the block shares, then ever finer steps."""
        if poly not in self._sums:
            self._sums[poly] = self._sum(poly)
        result = self._sums[poly]
        is_renamed = result.name in THREAD_PLACES and result.name != self.places.get(poly, result.name)
        return replace(result, name=self.places[poly]) if is_renamed else result

    def _sum(self, poly: Poly) -> Expr:
        def key(term: tuple[Monomial, int]) -> tuple[object, ...]:
            monomial, c = term
            is_fine = not self._variables(monomial).isdisjoint(self._static)
            size = -abs(c) if is_fine else 0
            return c < 0, not monomial, -len(monomial), is_fine, size, [order(atom) for atom in monomial]

        own, rest = poly.partition(self._is_of_thread)
        if len(own.terms) < 2 or not rest:
            own, rest = Poly(0), poly
        terms = sorted(rest.terms.items(), key=key)
        parts = [(build.mul(build.product(monomial), abs(c)), c > 0) for monomial, c in terms]
        if own:  # one addend, which can then have a name
            finer = (k for k, (m, c) in enumerate(terms) if c < 0 or (c == 1 and all(map(self.is_static, m))) or not m)
            parts.insert(next(finer, len(parts)), (self.expr(own), True))
        result: Expr = build.ZERO
        for size, is_added in parts:
            if result == build.ZERO:
                result = size if is_added else build.unary("neg", size)
            else:
                result = build.add(result, size) if is_added else build.sub(result, size)
        is_place = result.operands and all(map(self._is_of_thread, poly.terms))
        return replace(result, name=THREAD_PLACES[-1]) if is_place else result

    def _variables(self, monomial: Monomial) -> set[Expr]:
        if monomial not in self._held:
            nodes = walk.postorder(monomial)
            self._held[monomial] = {node for node in nodes if not isinstance(node, (Const, *ELEMENTWISE))}
        return self._held[monomial]

    def _is_of_thread(self, monomial: Monomial) -> bool:
        return bool(self._static) and self._variables(monomial) == {self.thread.var}
