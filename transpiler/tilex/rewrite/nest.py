"""The nest form, in which raising and fitting work.

Every value is a scalar function of named axes, so a layout is only a choice of axes, and changing it is a
substitution. Threads, vector lanes, unrolled copies and loop trips are all axes. The nodes here never leave `rewrite`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tilex.ir import arith, build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Binary, Body, Cast, Compare, Expr, Select, Stmt, Symbol, Var
from tilex.ir.poly import Poly
from tilex.ir.ranges import Interval
from tilex.ir.types import BOOL, INDEX, DType, Shape

#: The nodes that one rewrite may simplify. A count, not a clock, so that outputs repeat.
_MOST_WORK = 120_000


class NotRewrittenError(Exception):
    """The kernel has no form of the kind that was tried. The caller keeps a plainer one."""


@dataclass(frozen=True, eq=False, repr=False)
class Axis(Var):
    """A coordinate from 0 up to `extent`. Without one, the guard of whatever binds the axis ends it."""

    extent: int | None = None
    #: How much of it the source covers in one trip of a loop.
    step: int = 1

    @property
    def per_element(self) -> bool:
        return True

    @property
    def size(self) -> int:
        assert self.extent is not None
        return self.extent


Axes = tuple[Axis, ...]


def axis(extent: int | None, step: int | None = None) -> Axis:
    return Axis(extent=extent, step=max(step or extent or 1, 1), dtype=INDEX)


def axes_of(shape: Shape) -> Axes:
    return tuple(map(axis, shape))


def shape_of(axes: Iterable[Axis]) -> Shape:
    return tuple(item.size for item in axes)


def is_static(axes: Iterable[Axis]) -> bool:
    return all(item.extent is not None for item in axes)


@dataclass(frozen=True, eq=False, repr=False)
class Read(Expr):
    """An element of a buffer, or any value outside it. A buffer that changes is read as it was after write `epoch`."""

    ATTRIBUTES, OPERANDS = ("buffer", "flat", "epoch"), ("index",)
    buffer: str
    index: tuple[Expr, ...]
    flat: bool
    epoch: int | None = None

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, index=operands)


@dataclass(frozen=True, eq=False, repr=False)
class Fold(Expr):
    """`value` combined over the points of `axes` where `guard` holds. `unit` marks a source's own matrix product."""

    ATTRIBUTES, OPERANDS = ("op", "axes", "unit"), ("guard", "value")
    op: str
    axes: Axes
    guard: Expr
    value: Expr
    unit: str = ""

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, guard=operands[0], value=operands[1])


#: The op of a fold whose value is `Weighted`.
RESCALED = "rescaled"


@dataclass(frozen=True, eq=False, repr=False)
class Weighted(Expr):
    """A term `op(exponent - peak) * factor` of a sum. The peak is the largest of its exponents and `floor`."""

    ATTRIBUTES, OPERANDS = ("op", "floor"), ("exponent", "factor")
    op: str
    floor: float
    exponent: Expr
    factor: Expr

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, exponent=operands[0], factor=operands[1])


@dataclass(frozen=True, eq=False, repr=False)
class Tile(Expr):
    """The tile whose element at `axes` is `value`."""

    ATTRIBUTES, OPERANDS = ("axes",), ("value",)
    axes: Axes
    value: Expr

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, value=operands[0])


@dataclass(frozen=True, eq=False, repr=False)
class Stack(Expr):
    """Tiles of one shape, along a new first axis."""

    OPERANDS = ("options",)
    options: tuple[Expr, ...]

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return stack(operands)


def fold(op: str, axes: Axes, guard: Expr, value: Expr, unit: str = "") -> Expr:
    if not axes or guard == build.FALSE:
        return build.select(guard, value, identity(op, value.dtype))
    return Fold(op, axes, guard, value, unit, dtype=value.dtype, loc=value.loc)


def tile(axes: Axes, value: Expr) -> Tile:
    return Tile(axes, value, dtype=value.dtype, shape=shape_of(axes), loc=value.loc)


def options_of(chain: Expr) -> tuple[Expr, list[Expr]]:
    """The index and the options of selects that pick option `k` where the index is `k`, and else the last."""
    test = chain.condition if isinstance(chain, Select) else None
    which = test.left if isinstance(test, Compare) and test.left.dtype is INDEX else build.ZERO
    options: list[Expr] = []
    while isinstance(chain, Select) and chain.condition == build.eq(which, len(options)):
        options.append(chain.if_true)
        chain = chain.if_false
    return which, [*options, chain]


def stack(options: Sequence[Expr]) -> Expr:
    return Stack(tuple(options), dtype=options[0].dtype, shape=(len(options), *options[0].shape))


def identity(op: str, dtype: DType) -> Expr:
    return build.const(arith.identity(op, dtype), dtype)


@dataclass(frozen=True)
class Write:
    """`place = value`, or an atomic `op` whose result nothing uses."""

    place: Read
    value: Expr
    op: str = ""


@dataclass(frozen=True)
class Sweep(Stmt):
    """`writes` at every point of `axes` where `guard` holds, with all values read before any is written."""

    axes: Axes
    guard: Expr
    writes: tuple[Write, ...]
    #: The numbers of the first and the last of the kernel's writes that it stands for.
    first: int
    last: int

    @property
    def values(self) -> tuple[Expr, ...]:
        return (*(write.place for write in self.writes), *(write.value for write in self.writes))

    def with_values(self, values: Sequence[Expr]) -> Sweep:
        places, written = values[: len(self.writes)], values[len(self.writes) :]
        triples = zip(places, written, self.writes, strict=True)
        return replace(self, writes=tuple(Write(p, v, old.op) for p, v, old in triples if isinstance(p, Read)))


@dataclass(frozen=True)
class Changed(Stmt):
    """Marks where the kernel's write number `time` takes effect, if no sweep stands for it."""

    buffers: frozenset[str]
    time: int


def map_nest(body: Body, function: walk.Mapper) -> Body:
    """`walk.map_expressions`, for a body with sweeps."""

    def mapped(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Sweep):
            return [replace(stmt.with_values([function(value) for value in stmt.values]), guard=function(stmt.guard))]
        return [stmt if isinstance(stmt, Changed) else walk.map_inputs(stmt, function)]

    return walk.map_statements(body, mapped)


def nest_inputs(body: Iterable[Stmt]) -> Iterator[Expr]:
    """Every expression that the statements evaluate. A write's place counts only for its indices."""
    for stmt in walk.statements(body):
        if isinstance(stmt, Sweep):
            yield stmt.guard
            yield from (part for write in stmt.writes for part in (*write.place.index, write.value))
        elif not isinstance(stmt, Changed):
            yield from walk.inputs(stmt)


def written_buffers(body: Iterable[Stmt]) -> set[str]:
    sweeps = [stmt for stmt in walk.statements(body) if isinstance(stmt, Sweep)]
    return walk.written_buffers(body) | {write.place.buffer for sweep in sweeps for write in sweep.writes}


def reads(roots: Iterable[Expr]) -> list[Read]:
    return [node for node in walk.postorder(roots) if isinstance(node, Read)]


def has_reads(expr: Expr) -> bool:
    return any(isinstance(node, Read) for node in walk.postorder([expr]))


_NO_AXES: frozenset[Axis] = frozenset()


def free_axes(expr: Expr) -> frozenset[Axis]:
    found: frozenset[Axis] | None = expr.__dict__.get("_free_axes")
    if found is None:
        found = frozenset([expr]) if isinstance(expr, Axis) else _NO_AXES
        for operand in expr.operands:
            inner = free_axes(operand)
            found = found if inner <= found else found | inner
        if isinstance(expr, Fold | Tile):
            found = found.difference(expr.axes)
        expr.__dict__["_free_axes"] = found
    return found


def substitute(expr: Expr, values: Mapping[Axis, Expr]) -> Expr:
    return substitution(values)(expr)


def substitution(values: Mapping[Axis, Expr]) -> Callable[[Expr], Expr]:
    """A function that replaces free axes. Indices lose their names, which were those of another layout."""
    incoming = frozenset[Axis]().union(*map(free_axes, values.values()))
    replaced = frozenset(values)
    done: dict[Expr, Expr] = dict(values.items())

    def visit(expr: Expr) -> Expr:
        if replaced.isdisjoint(free_axes(expr)):
            return expr
        if expr not in done:
            if isinstance(expr, Fold | Tile) and not (incoming | replaced).isdisjoint(expr.axes):
                done[expr] = visit(rebound(expr, tuple(axis(item.extent, item.step) for item in expr.axes)))
            else:
                done[expr] = remade(expr, [visit(operand) for operand in expr.operands])
        return done[expr]

    return visit


def remade(expr: Expr, operands: Sequence[Expr]) -> Expr:
    new = build.rebuild(expr, operands)
    return replace(new, name="") if new.name and new.operands and new.dtype in (INDEX, BOOL) else new


def rebound(binder: Fold | Tile, axes: Axes) -> Expr:
    """The same value, over other axes of the same extents."""
    rename = substitution(dict(zip(binder.axes, axes, strict=True)))
    return replace(binder, axes=axes).with_operands(tuple(map(rename, binder.operands)))


@cache
def placeholder(key: object, extent: int | None) -> Axis:
    """The one axis that stands for any other in this place, so that expressions can be compared."""
    return axis(extent)


def canonical(expr: Expr) -> Expr:
    """Equal for expressions that differ only in the names of their bound axes. It serves for nothing else."""
    return canonicaliser()(expr)


def canonicaliser() -> walk.Mapper:
    """`canonical`, for many expressions that share their parts."""
    depths: dict[Expr, int] = {}

    def rule(node: Expr) -> Expr:
        depth = max((depths.get(operand, 0) for operand in node.operands), default=0)
        if isinstance(node, Fold | Tile):
            depth += 1
            node = rebound(node, tuple(placeholder((depth, k), item.extent) for k, item in enumerate(node.axes)))
        depths[node] = depth
        return node

    return walk.Rewriter(rule)


def terms_of(op: str, expr: Expr) -> list[Expr]:
    """The operands of a tree of one associative op, left to right. A subtree that occurs twice stays whole."""
    found, pending, seen = [], [expr], set()
    while pending:
        item = pending.pop()
        if isinstance(item, Binary) and item.op == op and item not in seen:
            seen.add(item)
            pending += (item.right, item.left)
        else:
            found.append(item)
    return found


def is_positional(expr: Expr) -> bool:
    """Whether it follows from sizes and positions, and from data that is the same at every point."""
    return not any(
        node.dtype not in (INDEX, BOOL) and free_axes(node) for node in walk.postorder([expr], _Closed())
    ) and not any(isinstance(node, Fold) or node.shape for node in walk.postorder([expr], _Closed()))


class _Closed:
    """The expressions with no free axis, as a container."""

    def __contains__(self, expr: object) -> bool:
        return isinstance(expr, Expr) and not expr.shape and not free_axes(expr)


@dataclass(frozen=True)
class _Without:
    """The expressions in which none of `axes` is free, as a container."""

    axes: frozenset[Axis]

    def __contains__(self, expr: object) -> bool:
        return isinstance(expr, Expr) and self.axes.isdisjoint(free_axes(expr))


def varying(roots: Iterable[Expr], axes: Iterable[Axis]) -> Iterator[Expr]:
    """The nodes that vary with one of `axes`, operands first. A long kernel has far more of the others."""
    return walk.postorder(roots, _Without(frozenset(axes)))


def index_roots(roots: Iterable[Expr], along: Axes | None = None) -> list[Expr]:
    """The `index` expressions that vary with an axis and that no other is a polynomial in; addresses first.

    Those that vary with none of `along` may be left out.
    """
    roots = list(roots)
    nodes = list(walk.postorder(roots) if along is None else varying(roots, along))
    users: list[Expr] = [node for node in nodes if isinstance(node, Read)]
    users.sort(key=lambda node: node not in roots)
    users += [node for node in nodes if not isinstance(node, Read) and not _is_polynomial(node)]
    operands = (*(operand for user in users for operand in user.operands), *roots)
    return [item for item in dict.fromkeys(operands) if item.dtype is INDEX and not item.shape and free_axes(item)]


def _is_polynomial(expr: Expr) -> bool:
    return (
        expr.dtype is INDEX and getattr(expr, "op", "") in ("add", "sub", "mul", "neg") and not isinstance(expr, Fold)
    )


class NestFacts(Facts):
    """Facts that know the range of an axis, and of an integer that is read from a buffer."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self._work = kernel, itertools.count()
        super().__init__(kernel)

    def _forget(self) -> None:
        super()._forget()
        self._given: dict[Expr, NestFacts] = {}

    def given(self, condition: Expr) -> NestFacts:
        if condition not in self._given:
            narrowed = self.assuming(condition)
            assert isinstance(narrowed, NestFacts)
            self._given[condition] = narrowed
        return self._given[condition]

    def _atom(self, atom: Expr) -> Poly:
        """A size stays itself even where a guard leaves it one value, so that unrolled copies stay alike."""
        known = super()._atom(atom)
        return Poly.of(atom) if isinstance(atom, Symbol) and atom not in self._equal else known

    def _simplified_node(self, expr: Expr) -> Expr:
        if next(self._work) > _MOST_WORK:
            raise NotRewrittenError
        return super()._simplified_node(expr)

    def _comparison(self, test: Compare) -> Expr:
        """A bound by a minimum is a bound by each side, and a bound by a choice may come down to its condition."""
        difference = self.poly(test.left) - self.poly(test.right)
        choices = [
            atom for atom in difference.atoms if isinstance(atom, Select) or getattr(atom, "op", "") in ("min", "max")
        ]
        if choices and test.op in ("eq", "ne"):
            for side in (difference, -difference):
                if self.ranges.nonnegative(side):
                    return self.simplify(build.compare("le" if test.op == "eq" else "gt", self.expr(side), 0))
        for atom in choices if test.op not in ("eq", "ne") else ():
            linear = (
                None
                if isinstance(atom, Fold) or atom.shape or len(atom.operands) < 2
                else self.slack(test).linear_in(atom)
            )
            if linear is None:
                continue
            arms = [
                self.simplify(build.ge(self.expr(self.poly(arm) * linear[0] + linear[1]), 0))
                for arm in atom.operands[-2:]
            ]
            if isinstance(atom, Binary) and (linear[0] > 0) == (atom.op == "min"):
                return build.all_of(arms)
            if build.FALSE in arms:
                either = build.select(atom.condition, *arms) if isinstance(atom, Select) else build.or_(*arms)
                return self.simplify(
                    build.and_(build.not_(either.condition), arms[1]) if isinstance(either, Select) else either
                )
        return super()._comparison(test)

    def learn_loop(self, loop: Stmt) -> None:
        self.learn((loop,))
        self._given = {}

    def _described(self, atom: Expr) -> tuple[Interval, list[Poly], int]:
        if isinstance(atom, Axis):
            return (0, math.inf if atom.extent is None else atom.extent - 1), [], 1
        if isinstance(atom, Fold) and atom.op == "max":  # such as the most trips that any lane makes
            return (-math.inf, self.bounds(atom.value)[1]), [], 1
        if isinstance(atom, Cast) and (known := self._stored_range(atom.value)):
            low, high = known
            return (low, self.ranges.bounds(high)[1] - 1), [high - 1 - Poly.of(atom)], 1
        return super()._described(atom)

    def _stored_range(self, value: Expr) -> tuple[float, Poly] | None:
        others = [0]
        while isinstance(value, Select) and (fill := build.int_of(value.if_false)) is not None:
            value, others = value.if_true, [*others, fill]
        if not isinstance(value, Read) or value.epoch is not None:
            return None
        buffer = self.kernel.buffers[value.buffer]
        if buffer.values is None or buffer.dtype is not value.dtype:
            return None
        others += buffer.values.skips
        high = self.poly(buffer.values.high)
        if not self.ranges.nonnegative(high - 1 - max(others)):
            return None
        return min(self.bounds(buffer.values.low)[0], *others), high

    def stride(self, index: Expr, along: Axis) -> Poly:
        """How far an index moves for one step along an axis, leaving out what it does inside a division."""
        return self.poly(index).divide((along,))[0]

    def ordered(self, axes: Iterable[Axis], roots: Iterable[Expr]) -> Axes:
        """Outermost first, as the access that has most of them lays them out."""
        axes, roots = tuple(axes), list(roots)
        if len(axes) < 2:
            return axes
        accesses = sorted(
            (node for node in walk.postorder(roots) if _coordinates(node)),
            key=lambda node: (-len(free_axes(node).intersection(axes)), node not in roots),
        )

        def key(item: Axis) -> tuple[int, int, int, int]:
            for rank, access in enumerate(accesses):
                for position, index in reversed(list(enumerate(_coordinates(access)))):
                    if item in free_axes(index):
                        terms = self.stride(index, item).terms.items()
                        degree, size = max(((len(monomial), abs(c)) for monomial, c in terms), default=(9, 0))
                        return -rank, position, -degree, -size
            return -len(accesses), 0, 0, 0

        return tuple(sorted(axes, key=key))


def _coordinates(node: Expr) -> tuple[Expr, ...]:
    return node.index if isinstance(node, Read) else getattr(node, "coords", ())
