"""Turns expressions into steps: each once, where its operands are ready and as far out of loops as is allowed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tilex.ir import build, walk
from tilex.ir.elements import Coords, Indexer, flatten
from tilex.ir.errors import Loc
from tilex.ir.ops import (
    ELEMENTWISE,
    Binary,
    Body,
    Broadcast,
    Carried,
    Cast,
    Const,
    Expr,
    For,
    Load,
    Reshape,
    Symbol,
    Take,
    Var,
)
from tilex.ir.schedule import Namer, inline_nodes
from tilex.ir.types import I32, INDEX, DType, Shape
from tilex.lower.pipes import rules, scalars
from tilex.lower.pipes.native import SHAPE_OPS, ByRows, Knowledge, Native, size_of
from tilex.lower.pipes.plan import Branch, Get, Let, Loop, Put, Step, Steps, Storage, Tile, Vector

#: A scalar of more nodes than this is given a name.
_LONGEST_INLINE = 14
_F32_FRACTION = 23


@dataclass
class Scope:
    #: A loop of the source's, a `branch`, or a loop over `elements` or rows that the plan added.
    kind: str
    steps: Steps = field(default_factory=list)
    known: dict[Expr, Tile | Expr] = field(default_factory=dict)


class _Elements(Indexer):
    """Leaves float arithmetic to the vector unit, and reads its results."""

    def _needs(self, tile: Expr, coords: Coords) -> list[tuple[Expr, Coords]]:
        return [] if _is_opaque(tile) else super()._needs(tile, coords)

    def _combine(self, tile: Expr, coords: Coords, parts: list[Expr]) -> Expr:
        return self.opaque(tile, coords) if tile.shape and _is_opaque(tile) else super()._combine(tile, coords, parts)


def _is_opaque(tile: Expr) -> bool:
    if isinstance(tile, ELEMENTWISE):
        # Going on through rearranged results would compute each of their elements many times over.
        return tile.dtype.is_float or any(isinstance(item, Take) and item.value.operands for item in tile.operands)
    return isinstance(tile, Var) or (bool(tile.operands) and not isinstance(tile, SHAPE_OPS))


class Values:
    """IR expressions go in; tiles, and scalars over the plan's own variables, come out."""

    def __init__(self, known: Knowledge, namer: Namer, hoists: bool) -> None:
        self.known, self.namer, self.hoists = known, namer, hoists
        self.scopes = [Scope("kernel")]
        self.loc: Loc | None = None
        #: Loads that wait until something uses their result.
        self.postponed: dict[Expr, Load] = {}
        self.indices: dict[Expr, None] = {}
        self._depths: dict[Expr, int] = {}
        self._elements = _Elements()

    def statements(self, body: Body) -> None:
        raise NotImplementedError

    def emit(self, step: Step) -> None:
        self.scopes[-1].steps.append(replace(step, loc=self.loc))

    @contextmanager
    def scope(self, kind: str) -> Iterator[Steps]:
        self.scopes.append(scope := Scope(kind))
        yield scope.steps
        self.scopes.pop()

    @contextmanager
    def each(self, shape: Shape) -> Iterator[Coords]:
        """Loops over every position in `shape`."""
        if not shape:
            yield ()
        elif shape[0] == 1:
            with self.each(shape[1:]) as inner:
                yield (build.ZERO, *inner)
        else:
            position = build.var(INDEX)
            self.known.ranges.define(position, (0, shape[0] - 1), [])
            counter = build.var(INDEX, name=self.namer.fresh("r"))
            with self.scope("elements") as body:
                self.bind(position, counter)
                with self.each(shape[1:]) as inner:
                    yield (position, *inner)
            self.emit(Loop(counter, build.ZERO, build.const(shape[0]), build.ONE, body))

    def place(self, var: Expr) -> None:
        """Note that what depends on `var` belongs in the current scope or one inside it."""
        self._depths[var] = len(self.scopes) - 1

    def bind(self, var: Expr, value: Tile | Expr) -> None:
        self.place(var)
        self.scopes[-1].known[self.known.held(var) if isinstance(value, Tile) else var] = value

    def variable(self, hint: str, dtype: DType) -> Var:
        return build.var(dtype, name=self.namer.fresh(hint))

    def fresh(self, dtype: DType, count: int, label: str = "") -> Tile:
        return Tile(Storage(label, dtype, count, loc=self.loc), dtype, count)

    def as_variable(self, tile: Tile, shape: Shape) -> Var:
        self.bind(var := build.var(tile.dtype, shape), tile)
        return var

    def element(self, tile: Expr, coords: Sequence[Expr]) -> Expr:
        """One element of a tile, or of a scalar taken as one, as an IR scalar."""
        return self.known.simplify(self._elements.at(tile, coords))

    def is_worth_keeping(self, expr: Expr) -> bool:
        """Whether a value that no loop changes is made once, before the loop."""
        return self.hoists or not expr.shape

    def _home(self, expr: Expr) -> int:
        for node in walk.postorder([expr], self._depths):
            self._depths[node] = max((self._depths[item] for item in node.operands), default=0)
        home, last = self._depths[expr], len(self.scopes) - 1
        if not self.is_worth_keeping(expr):
            home = max(home, *(k for k, scope in enumerate(self.scopes) if scope.kind != "elements"))
        while home < last and self.scopes[home + 1].kind == "branch":
            home += 1
        return min(home, last)

    def _value(self, expr: Expr) -> Tile | Expr:
        for scope in reversed(self.scopes):
            if expr in scope.known:
                return scope.known[expr]
        is_load = expr in self.postponed
        home = self._depths[expr] if is_load else self._home(expr)
        inner, outer_loc = self.scopes[home + 1 :], self.loc
        del self.scopes[home + 1 :]
        self.loc = expr.loc or outer_loc
        if is_load:
            self.statements((self.postponed.pop(expr),))
        else:
            self.scopes[home].known[expr] = self._new_tile(expr) if expr.shape else self._new_scalar(expr)
        self.scopes += inner
        self.loc = outer_loc
        return self.scopes[home].known[expr]

    def tile(self, expr: Expr) -> Tile:
        held = self.known.held(expr)
        # One scalar repeated is cheaper to make again than to keep.
        is_uniform = isinstance(held, Broadcast | Native) and [item.shape for item in held.operands] == [()]
        tile = self._new_tile(held) if is_uniform else self._value(held)
        assert isinstance(tile, Tile)
        if expr.name and not tile.storage.label:
            tile.storage.label = expr.name
        return tile

    def scalar(self, expr: Expr, hint: str = "") -> Expr:
        """With a `hint`, a constant or a name."""
        if expr.dtype is INDEX:
            self.indices[expr] = None
        if isinstance(expr, Const | Symbol):
            return expr
        value = self._value(expr)
        assert isinstance(value, Expr)
        if hint and value.operands:
            self.emit(Let(var := self.variable(hint, value.dtype), value))
            self.scopes[-1].known[expr] = var
            return var
        return value

    def operand(self, expr: Expr) -> Tile | Expr:
        return self.tile(expr) if expr.shape else self.scalar(expr)

    def _new_tile(self, expr: Expr) -> Tile:
        if isinstance(expr, Native):
            return self._instruction(expr)
        way = rules.lowered(expr, self.known)
        if isinstance(way, Expr):
            assert (way.dtype, way.shape) == (expr.dtype, expr.shape)
            return self.tile(way)
        if isinstance(way, ByRows):
            return self.by_rows(expr, way)
        result = self.fresh(expr.dtype, size_of(expr))
        with self.each(expr.shape) as coords:
            value = self._computed(expr, coords)
            self.emit(Put(result, self.scalar(flatten(coords, expr.shape)), self.scalar(value)))
        return result

    def by_rows(self, expr: Expr, way: ByRows) -> Tile:
        result = self.fresh(expr.dtype, size_of(expr))
        length = result.count // way.count
        with self.each((way.count,)) as (position,):
            row = self.tile(way.row(position))
            self.move(result.part(self.scalar(build.mul(position, length)), length), row)
        return result

    def _computed(self, expr: Expr, coords: Coords) -> Expr:
        """One element of a tile that does not exist yet, nor does the value that it holds in another type."""
        if not isinstance(expr, ELEMENTWISE):
            return self.element(expr, coords)
        is_holder = isinstance(expr, Cast) and not expr.value.dtype.is_float
        return build.rebuild(
            expr, [(self._computed if is_holder else self.element)(item, coords) for item in expr.operands]
        )

    def move(self, result: Tile, source: Tile) -> None:
        self.emit(Vector("move", result, (source.viewed_as(result.dtype),), cols=result.count))

    def _instruction(self, expr: Native) -> Tile:
        sources = [self.operand(item) for item in expr.inputs]
        if expr.op == "view":
            whole, start = sources
            assert isinstance(whole, Tile) and isinstance(start, Expr)
            return whole.viewed_as(expr.dtype).part(start, size_of(expr))
        result = self.fresh(expr.dtype, size_of(expr))
        if expr.op == "compare":
            sources = [self._whole(item) if isinstance(item, Tile) else item for item in sources]
        elif expr.op == "overlay":
            sources[1:3] = self.scalar(expr.inputs[1], "rows"), self.scalar(expr.inputs[2], "count")
            under = sources.pop()
            if self.known.dialect.has_tile_types and isinstance(sources[0], Tile):
                sources[0] = self._whole(sources[0])
            self.emit(Vector("move" if isinstance(under, Tile) else "fill", result, (under,), cols=result.count))
        step = Vector(expr.op, result, tuple(sources), expr.mode, expr.rows, expr.cols)
        if expr.op in ("sum", "largest", "smallest") and len(sources) > 1:
            step = replace(step, sources=step.sources[:1], valid=self.scalar(expr.inputs[1], "count"))
        if count := self.known.dialect.work(step):
            step = replace(step, work=self.fresh(I32 if expr.op == "gather" else result.dtype, count))
        valid = expr.inputs[1:3] if expr.op == "overlay" else ()
        tests = [build.gt(count, 0) for count in valid if not self.known.proves(build.gt(count, 0))]
        self.emit(Branch(self.scalar(build.all_of(tests)), [step]) if tests else step)
        return result

    def _whole(self, tile: Tile) -> Tile:
        if tile.is_whole:
            return tile
        self.move(copy := self.fresh(tile.dtype, tile.count), tile)
        return copy

    def _new_scalar(self, expr: Expr) -> Expr:
        if isinstance(expr, Reshape | Take):
            coords = expr.coords if isinstance(expr, Take) else (build.ZERO,) * len(expr.value.shape)
            return self._read(expr, expr.value, coords)
        if other := scalars.simpler(expr, self.known):
            return self.scalar(build.named(other, expr.name))
        if tile := rules.as_tile(expr):
            return self._read(expr, tile, (build.ZERO,))
        if isinstance(expr, Binary) and expr.op == "rem" and expr.dtype.is_float:
            return self._float_remainder(expr.left, expr.right)
        value = build.rebuild(expr, [self.scalar(item) for item in expr.operands])
        if value.operands and (expr.name or len(inline_nodes(value)) > _LONGEST_INLINE):
            self.emit(Let(var := self.variable(expr.name or "s", value.dtype), value))
            return var
        return value

    def _read(self, expr: Expr, source: Expr, coords: Coords) -> Expr:
        if isinstance(expr, Reshape | Take) and not _is_opaque(source):
            return self.scalar(self.element(source, coords))
        tile, position = self.tile(source), flatten(coords, source.shape)
        if not self.known.within(position, 0, tile.count - 1):
            position = build.minimum(build.maximum(position, 0), tile.count - 1)
        var = self.variable(expr.name or f"{tile.storage.label or 'lane'}_value", tile.dtype)
        self.emit(Get(var, tile, self.scalar(position)))
        return build.cast(var, expr.dtype)

    def _float_remainder(self, x: Expr, y: Expr) -> Expr:
        """fmod by long division, whose subtractions are all exact. It takes a trip for each bit of the quotient."""
        size, unit = build.unary("abs", x), build.unary("abs", y)
        high, low = (build.binary("shr", build.bitcast(item, I32), _F32_FRACTION) for item in (size, unit))
        spare = build.select(build.eq(low, 0), build.const(_F32_FRACTION + 1, I32), 1)  # more for a subnormal
        bits = build.cast(build.add(build.sub(high, low), spare), INDEX)
        names = ("part", "", "part", "", "rest", "")
        rising, largest, part, last, rest, left = (build.var(x.dtype, name=name) for name in names)
        is_finite = build.and_(build.lt(size, float("inf")), build.gt(unit, 0))
        doubled, fits = build.mul(rising, 2), build.and_(build.le(part, rest), build.ge(part, unit))
        doubling = (Carried(rising, unit, build.select(build.le(doubled, size), doubled, rising), largest),)
        start = build.select(is_finite, size, float("nan"))
        dividing = (
            Carried(rest, start, build.select(fits, build.sub(rest, part), rest), left),
            Carried(part, largest, build.mul(part, 0.5), last),
        )
        loops = ((build.var(INDEX, name="bit"), carried) for carried in (doubling, dividing))
        self.statements(tuple(For(bit, build.ZERO, bits, build.ONE, (), carried) for bit, carried in loops))
        return self.scalar(
            build.select(build.eq(size, left), x, build.select(build.lt(x, 0), build.unary("neg", left), left))
        )
