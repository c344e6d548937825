"""Plans matrix products for a cube core, among the steps of the vector core that it is paired with.

A cube core has no UB and no vector unit. It copies plain operands from global memory and stores plain sums there;
all else passes through a channel, a place in the pair's workspace. The steps are planned as one program, in which
whatever is put in a channel is taken out at once, so the two cores that share them out cannot wait for each other.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import reduce

from tilex.ir import build, walk
from tilex.ir.elements import iotas, unflatten
from tilex.ir.kernel import Kernel
from tilex.ir.ops import (
    Binary,
    Carried,
    Cast,
    Const,
    Dot,
    Expr,
    For,
    Load,
    Select,
    Stmt,
    Store,
    Symbol,
    Transpose,
    Var,
    While,
)
from tilex.ir.schedule import Namer
from tilex.ir.types import BF16, F16, F32, DType, Shape
from tilex.lower.pipes.native import SHAPE_OPS, ByRows, Knowledge, Native, size_of
from tilex.lower.pipes.plan import (
    LONGEST_STRIDE,
    SIDE,
    Await,
    Branch,
    Channel,
    Copy,
    Drain,
    Feed,
    Fetch,
    Multiply,
    Signal,
    Storage,
    Tile,
    Vector,
    Window,
    is_aligned,
    round_up,
)
from tilex.lower.pipes.planner import Planner, Thrift
from tilex.lower.pipes.windows import loaded_window, window_of

#: A product with fewer multiplications than one fractal's, or a side shorter than this, stays on the vector unit.
FEWEST_PRODUCTS, _SHORTEST_SIDE = SIDE**3, 2
#: Channels in one direction take turns at this many pairs of flags, which keeps clear of those that SyncAll uses.
_FLAG_PAIRS = 2
#: Channels start on a line of the L2 cache.
_CHANNEL_ALIGNMENT = 512


def suits_cube(expr: Expr) -> bool:
    if not (isinstance(expr, Dot) and expr.dtype is F32):
        return False
    sides = (*expr.shape[-2:], expr.left.shape[-1])
    has_whole_parts = math.prod(expr.shape[:-2]) == 1 or is_aligned(math.prod(expr.shape[-2:]), F32)
    # An operand that meets only a few rows is used sooner than it is sent, unless the cube can copy it for itself.
    is_worth_sending = all(
        side >= SIDE or _is_moved(wide) for side, wide in zip(sides, _factors(expr)[::-1], strict=False)
    )
    return math.prod(sides) >= FEWEST_PRODUCTS and min(sides) >= _SHORTEST_SIDE and has_whole_parts and is_worth_sending


def _is_moved(tile: Expr) -> bool:
    """Whether it is a variable's elements, rearranged or masked."""
    while isinstance(tile, (*SHAPE_OPS, Select)):
        tile = tile.operands[isinstance(tile, Select)]
    return isinstance(tile, Var)


def _factors(dot: Expr) -> tuple[Expr, Expr]:
    """Its operands, in the narrowest type that holds them."""
    left, right = dot.operands
    if isinstance(left, Cast) and isinstance(right, Cast) and left.value.dtype is right.value.dtype in (F16, BF16):
        return left.value, right.value
    return left, right


def _matrices(dot: Expr, position: Expr = build.ZERO) -> tuple[Expr, Expr]:
    """The operands of one product of a batch."""
    left, right = _factors(dot)
    if batch := dot.shape[:-2]:
        left, right = (build.take(x, [*unflatten(position, batch), *iotas(x.shape[-2:])]) for x in (left, right))
    return left, right


def _padded(shape: Shape) -> Shape:
    return tuple(round_up(side, SIDE) for side in shape)


def _extents(matrix: Expr, window: Window | None) -> tuple[Expr, Expr]:
    """The valid rows and columns of an operand."""
    if not window:
        return build.const(matrix.shape[0]), build.const(matrix.shape[1])
    return (window.cols, window.rows) if window.is_turned else (window.rows, window.cols)


@dataclass(frozen=True)
class Reach:
    """What the cube core does for itself."""

    #: Whether it copies to and from the kernel's own buffers, and so must work out their addresses.
    addresses_buffers: bool = True
    #: Whether an operand stays in L1 for as long as products use it.
    keeps_operands: bool = True
    #: Whether it copies operands that a mask may cut short.
    takes_edges: bool = True


@dataclass(frozen=True)
class _Sum:
    """Products that are added up in L0C. `has_terms` is false after a loop of no trips."""

    tile: Tile
    shape: Shape
    has_terms: Expr = build.TRUE
    #: The rows and columns of each product that its operands' valid parts make.
    extents: list[tuple[Expr, Expr]] = field(default_factory=list)


@dataclass(frozen=True)
class _Accumulate(Stmt):
    total: _Sum
    dots: list[Expr]
    is_first: Expr


class CubePlanner(Planner):
    def __init__(self, kernel: Kernel, known: Knowledge, namer: Namer, thrift: Thrift, reach: Reach) -> None:
        roots = list(walk.all_inputs(kernel.body))
        nodes = list(walk.postorder(roots))
        self._reach, self._uses = reach, Counter([*roots, *(item for node in nodes for item in node.operands)])
        #: The loads under a product, until they are met; then those of them that the cube may make for itself.
        self._feeding = {
            leaf for leaf in walk.leaves(*filter(suits_cube, nodes)) if leaf.shape and reach.addresses_buffers
        }
        self._loads: dict[Expr, Load] = {}
        #: The variables that stand for a sum in L0C, and the results of loops in terms of them.
        self._sums: dict[Expr, _Sum] = {}
        self._meanings: dict[Expr, Expr] = {}
        self._windows: dict[Storage, Window] = {}
        self.channels: dict[tuple[bool, DType, Shape], Channel] = {}
        #: Whether some result rests on the zeros round an operand in L1.
        self.needs_zeros = False
        super().__init__(kernel, known, namer, thrift)
        steps = self.scopes[0].steps
        for to_cube, flag in dict.fromkeys((item.to_cube, item.emptied) for item in self.channels.values()):
            steps[:] = [Signal(to_cube, flag, "MTE2"), *steps, Await(not to_cube, flag)]

    def postpone(self, load: Load) -> None:
        super().postpone(load)
        if load.result in self._feeding:
            self._feeding.remove(load.result)
            self._loads[load.result] = load

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case Load(result, access) if result in self._feeding and access.buffer in self.transfers.constant:
                self.postpone(stmt)
            case _Accumulate(total, dots, is_first):
                self._multiply(total, dots, self.scalar(is_first))
            case Store() if window := self._target_of(stmt):
                self._store(stmt.value.value if isinstance(stmt.value, Cast) else stmt.value, window)
            case _:
                super().statement(stmt)

    def _terms(self, expr: Expr) -> tuple[list[Expr], list[Expr]]:
        """The addends of a sum: the products that only it uses and that the cube can add up, and the others."""
        dots, others, pending = [], [], [expr]
        while pending:
            term = pending.pop()
            is_own = (term is expr or self._uses[term] <= 1) and term.shape == expr.shape and term.dtype is F32
            if is_own and isinstance(term, Binary) and term.op == "add":
                pending += reversed(term.operands)
            elif is_own and suits_cube(term) and math.prod(term.shape[:-2]) == 1:
                dots.append(term)
            else:
                others.append(term)
        return dots, others

    def _loop(self, loop: For | While) -> None:
        """The products that a loop only adds to a variable are added up in L0C, and to the variable after it."""
        if not isinstance(loop, For):
            return super()._loop(loop)
        loop = self._without_negative_limits(loop) if self.known.dialect.counts_unsigned else loop
        runs = build.TRUE if self.known.proves(runs := build.lt(loop.start, loop.stop)) else runs
        carried, body, ends = [], list(loop.body), []
        for item in loop.carried:
            dots, others = self._terms(item.next)
            if not (dots and item.var in others and self._uses[item.var] == self._uses[item.next] == 1):
                carried.append(item)
                continue
            total, rest = replace(self._new_sum(dots[0], item.var.name), has_terms=runs), item.init
            body.append(_Accumulate(total, dots, build.eq(loop.counter, loop.start)))
            if len(others) > 1:
                carried.append(
                    Carried(item.var, item.init, reduce(build.add, others), rest := build.var_like(item.var))
                )
            ends.append((item.result, total, rest))
        super()._loop(replace(loop, body=tuple(body), carried=tuple(carried)))
        for result, total, rest in ends:
            var = result if build.constant_of(rest) == 0 else build.var_like(result)
            self._sums[var] = total
            self._meanings |= {} if var is result else {result: build.add(rest, var)}
            self.place(var)
            self.place(result)

    def is_worth_keeping(self, expr: Expr) -> bool:
        return (isinstance(expr, Native) and expr.op in ("A1", "B1")) or super().is_worth_keeping(expr)

    def _new_tile(self, expr: Expr) -> Tile:
        if expr in self._meanings:
            return self.tile(self._meanings[expr])
        if expr in self._sums:
            return self._received(self._sums[expr])
        if isinstance(expr, Native) and expr.op in ("A1", "B1"):
            return self._fetched(expr.inputs[0], expr.op)
        if suits_cube(expr) and (count := math.prod(expr.shape[:-2])) > 1:
            return self.by_rows(expr, ByRows(count, lambda k: build.dot(*_matrices(expr, k))))
        dots, others = self._terms(expr)
        if not dots or (others and len(dots) == 1):
            return super()._new_tile(expr)
        tile = self._received(self._summed(dots))
        return self.tile(reduce(build.add, [*others, self.as_variable(tile, expr.shape)])) if others else tile

    def _room(self, position: str, label: str, dtype: DType, shape: Shape) -> Tile:
        count = math.prod(_padded(shape))
        return Tile(Storage(label, dtype, count, loc=self.loc, position=position), dtype, count)

    def _new_sum(self, dot: Expr, label: str) -> _Sum:
        return _Sum(self._room("CO1", label or "sums", F32, dot.shape[-2:]), dot.shape[-2:])

    def _summed(self, dots: list[Expr]) -> _Sum:
        self._multiply(total := self._new_sum(dots[0], dots[0].name), dots, build.TRUE)
        return total

    def _multiply(self, total: _Sum, dots: list[Expr], is_first: Expr) -> None:
        for dot in dots:
            sides = dict(zip(("A1", "B1"), _matrices(dot), strict=True))
            # What the cube copies for itself comes first, while the vector core is still at work on the other.
            windows = {position: self._window_of(matrix) for position, matrix in sides.items()}
            order = sorted(sides, key=lambda position: not windows[position])
            extents = [_extents(sides[position], windows[position]) for position in sides]
            self._note_extents(total, extents[0], extents[1], sides["A1"].dtype)
            held = {position: self._in_l1(sides[position], position) for position in order}
            left, right = (self._fed(held[position], position == "A1") for position in sides)
            m, n, k = _padded((*total.shape, dot.operands[0].shape[-1]))
            self.emit(Multiply(total.tile, left, right, m, n, k, is_first))
            is_first = build.FALSE

    def _window_of(self, matrix: Expr) -> Window | None:
        window = loaded_window(matrix, self._loads, self.kernel, self.known)
        if window and not (window.is_near or self.known.dialect.fills_l1 or self._can_cap(window.stride)):
            return None
        return window if self._reach.takes_edges or _extents(matrix, window) == _extents(matrix, None) else None

    def _can_cap(self, stride: Expr) -> bool:
        is_for_host = all(isinstance(leaf, Symbol | Const) for leaf in walk.leaves(stride))
        return is_for_host and not self.known.proves(build.gt(stride, LONGEST_STRIDE))

    def _note_extents(self, total: _Sum, left: tuple[Expr, Expr], right: tuple[Expr, Expr], dtype: DType) -> None:
        total.extents.append((left[0], right[1]))
        depth = left[1]
        is_usable = (build.int_of(depth) or 1) % SIDE == 0 if dtype is F32 else self.known.proves(build.gt(depth, 0))
        self.needs_zeros |= depth != right[0] or not is_usable

    def _drain(self, total: _Sum, window: Window, is_shared: bool) -> Drain:
        pairs = (pair for extents in total.extents for pair in zip((window.rows, window.cols), extents, strict=True))
        self.needs_zeros |= not all(used == made or self.known.proves(build.le(used, made)) for used, made in pairs)
        return Drain(total.tile, self._planned(window), _padded(total.shape), is_shared)

    def _in_l1(self, matrix: Expr, position: str) -> Tile:
        if not self._reach.keeps_operands:
            return self._fetched(matrix, position)
        return self.tile(Native(position, (matrix,), dtype=matrix.dtype, shape=matrix.shape))

    def _planned(self, window: Window) -> Window:
        rows, cols = self.scalar(window.rows, "rows"), self.scalar(window.cols, "count")
        return replace(
            window, offset=self.scalar(window.offset), rows=rows, cols=cols, stride=self.scalar(window.stride)
        )

    def _fetched(self, matrix: Expr, position: str) -> Tile:
        channel, label = None, matrix.name
        if window := self._window_of(matrix):
            cap, caps = build.le(window.stride, LONGEST_STRIDE), self.transfers.caps
            caps += [] if window.is_near or self.known.dialect.fills_l1 or cap in caps else [cap]
            window, label = self._planned(window), window.buffer
        else:
            channel, window = self._sent(matrix)
            self.emit(Await(True, channel.filled))
        tile = self._room(
            position, f"{label or ('left' if position == 'A1' else 'right')}_l1", matrix.dtype, window.shape
        )
        self._windows[tile.storage] = window
        self.emit(Fetch(tile, window, _padded(window.shape)))
        if channel:
            self.emit(Signal(True, channel.emptied, "MTE2"))
        return tile

    def _fed(self, source: Tile, is_left: bool) -> Tile:
        window, label = self._windows[source.storage], source.storage.label.removesuffix("_l1")
        tile = self._room("A2" if is_left else "B2", f"{label}_l0", source.dtype, window.shape)
        self.emit(Feed(tile, source, _padded(window.shape), window.is_turned))
        return tile

    def _channel(self, to_cube: bool, dtype: DType, shape: Shape) -> tuple[Channel, Window]:
        if (key := (to_cube, dtype, shape)) not in self.channels:
            others = self.channels.values()
            pair = sum(item.to_cube == to_cube for item in others) % _FLAG_PAIRS + _FLAG_PAIRS * (not to_cube)
            name, count = self.namer.fresh("to_cube" if to_cube else "from_cube"), math.prod(shape)
            start, size = sum(item.size for item in others), round_up(count * dtype.size, _CHANNEL_ALIGNMENT)
            self.channels[key] = Channel(name, dtype, count, start, size, to_cube, 2 * pair, 2 * pair + 1)
        channel, (rows, cols) = self.channels[key], map(build.const, shape)
        return channel, Window(channel.name, dtype, shape, build.ZERO, rows, cols, cols)

    def _copy(self, channel: Channel, tile: Tile) -> None:
        """The vector core's end of a channel."""
        is_load, count = not channel.to_cube, build.const(tile.count)
        self.emit(Await(False, channel.filled if is_load else channel.emptied))
        self.emit(Copy(is_load, tile, channel.name, build.ZERO, build.ONE, count, build.ZERO, tile.count))
        self.emit(Signal(False, channel.emptied, "MTE2") if is_load else Signal(False, channel.filled, "MTE3"))

    def _sent(self, matrix: Expr) -> tuple[Channel, Window]:
        """The cube transposes for nothing what would cost the vector unit a gather."""
        inner = matrix.value if isinstance(matrix, Cast) else matrix
        if is_turned := isinstance(inner, Transpose):
            matrix = build.cast(inner.operands[0], matrix.dtype)
        source = self.tile(matrix)
        self.move(tile := self.fresh(matrix.dtype, size_of(matrix), f"{source.storage.label or 'operand'}_out"), source)
        channel, window = self._channel(True, matrix.dtype, matrix.shape)
        self._copy(channel, tile)
        return channel, replace(window, is_turned=is_turned)

    def _received(self, total: _Sum) -> Tile:
        channel, window = self._channel(False, F32, total.shape)
        tile, condition = self.fresh(F32, channel.count, total.tile.storage.label), self.scalar(total.has_terms)
        with self.scope("branch") as body:
            self.emit(Await(True, channel.emptied))
            self.emit(self._drain(total, window, is_shared=False))
            self.emit(Signal(True, channel.filled, "FIX"))
            self._copy(channel, tile)
        zeros = Vector("fill", tile, (build.const(0, F32),), cols=tile.count)
        for step in body if condition == build.TRUE else [Branch(condition, body, [zeros])]:
            self.emit(step)
        return tile

    def _target_of(self, store: Store) -> Window | None:
        """Where the cube can put the sum itself, if nothing else uses that or the buffer."""
        access, stored = store.access, store.value
        value = stored.value if isinstance(stored, Cast) and stored.dtype in (F16, BF16) else stored
        is_sum = self._sums[value].has_terms == build.TRUE if value in self._sums else not self._terms(value)[1]
        if not (is_sum and self._reach.addresses_buffers and self._uses[value] == self._uses[stored] == 1):
            return None
        sharers = sum(
            self.kernel.may_overlap(access.buffer, op.access.buffer) for op in walk.memory_ops(self.kernel.body)
        )
        if sharers > 1 or value.shape != access.shape:
            return None
        shape = access.shape[-2:]
        coords = (*[build.ZERO] * (len(access.shape) - 2), *iotas(shape))
        window = window_of(access, coords, build.TRUE, shape, self.kernel, self.known)
        return None if window and window.is_turned else window

    def _store(self, value: Expr, window: Window) -> None:
        total = self._sums.get(value) or self._summed(self._terms(value)[0])
        tests = [test for count in (window.rows, window.cols) if not self.known.proves(test := build.gt(count, 0))]
        drain = self._drain(total, window, is_shared=True)
        self.emit(Branch(self.scalar(build.all_of(tests)), [drain]) if tests else drain)
