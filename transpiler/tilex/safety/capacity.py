"""The on-chip memory of a tile program whose tiles are placed by another compiler: Triton's or TileLang's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tilex.ir import build, ops, walk
from tilex.ir.devices import Device
from tilex.ir.errors import Loc
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Body, Expr
from tilex.ir.types import BOOL, INDEX, next_pow2
from tilex.safety.verdict import Finding

#: These give a tile another look, and take no room.
_VIEWS = (ops.Broadcast, ops.Reshape)


@dataclass(frozen=True)
class _Need:
    memory: str
    size: int
    what: str
    loc: Loc | None


def check_tiles(kernel: Kernel, device: Device) -> Iterator[Finding]:
    """A finding for each memory that the tiles overflow."""
    limits = {"shared memory": device.scratch_bytes, "UB": device.scratch_bytes, **dict(device.cube_memories)}
    needs = {"nvidia": _shared_needs, "ascend": _ascend_needs}.get(device.family)
    over = {need.memory: need for need in (needs(kernel) if needs else ()) if need.size > limits[need.memory]}
    for memory, need in over.items():
        limit = limits[memory]
        message = f"{need.what} need {need.size:,} bytes of {memory}, but {device.name} has {limit:,}"
        remedy = f"tiles 1/{next_pow2(-(-need.size // limit))} of the size would fit"
        yield Finding(
            "capacity", "error", need.loc or kernel.loc, message, remedy, {"bytes": need.size, "limit": limit}
        )


def _bytes(tile: Expr) -> int:
    """Triton pads each axis to a power of two."""
    return math.prod(map(next_pow2, tile.shape)) * min(tile.dtype.size, 4 if tile.dtype is INDEX else 8)


def _products(kernel: Kernel) -> list[ops.Dot]:
    return [node for node in walk.postorder(walk.all_inputs(kernel.body)) if isinstance(node, ops.Dot)]


def _streamed(kernel: Kernel) -> set[Expr]:
    """The tiles that loops load, of which a pipeline holds several."""
    loops = [stmt for stmt in walk.statements(kernel.body) if isinstance(stmt, ops.For)]
    return {op.result for op in walk.memory_ops(loops) if isinstance(op, ops.Load)}


def _source(tile: Expr) -> Expr:
    while isinstance(tile, (*_VIEWS, ops.Transpose)):
        tile = tile.value
    return tile


def _operands(kernel: Kernel, memory: str, copies: int) -> Iterator[_Need]:
    streamed = _streamed(kernel)
    for dot in _products(kernel):
        staged = sum(_bytes(operand) for operand in dot.operands if _source(operand) in streamed)
        what = "this product's operands" + f", in {kernel.stages} stages," * (copies > 1 and staged > 0)
        yield _Need(memory, staged * copies or _bytes(dot.right), what, dot.loc)


def _shared_needs(kernel: Kernel) -> Iterator[_Need]:
    """The least that Triton takes: on some chips one of the stages is in registers."""
    return _operands(kernel, "shared memory", max(kernel.stages - 1, 1))


def _ascend_needs(kernel: Kernel) -> Iterator[_Need]:
    yield from _operands(kernel, "L1", max(kernel.stages, 1))
    for dot in _products(kernel):
        yield _Need("L0A", _bytes(dot.left), "the left tiles of this product", dot.loc)
        yield _Need("L0B", _bytes(dot.right), "the right tiles of this product", dot.loc)
        yield _Need("L0C", _bytes(dot), "the sums of this product", dot.loc)
    lives = _Lives(kernel)
    if peak := max(map(lives.at, lives.born.values()), key=lambda tiles: sum(map(lives.size, tiles)), default=None):
        scratch = sum((build.int_of(b.span) or 0) * b.dtype.size for b in walk.used_buffers(kernel, Space.SCRATCH))
        largest = max(peak, key=lives.size)
        what = f"the tiles that are live together, the largest being {largest.dtype}{list(largest.shape)},"
        yield _Need("UB", scratch + sum(map(lives.size, peak)), what, largest.loc)


class _Lives:
    """When each tile of data is first computed and last used. Addresses and masks become copies, and take no room."""

    def __init__(self, kernel: Kernel) -> None:
        self.born: dict[Expr, int] = {}
        self._last_use: dict[Expr, int] = {}
        self._clock = 0
        self._copies = dict.fromkeys(_streamed(kernel), max(kernel.stages, 1))
        users = [node for node in walk.postorder(walk.all_inputs(kernel.body)) if not isinstance(node, ops.Transpose)]
        computed = {_source(tile) for node in users if not isinstance(node, ops.Dot) for tile in node.operands}
        loaded = {var for op in walk.memory_ops(kernel.body) for var in walk.results(op)}
        #: What only the cube unit holds: loads that go straight into a product, and products until they are added.
        self._in_cube = {_source(tile) for dot in _products(kernel) for tile in dot.operands} & loaded - computed
        self._in_cube.update(_products(kernel))
        self._visit(kernel.body)

    def size(self, tile: Expr) -> int:
        return _bytes(tile) * self._copies.get(tile, 1)

    def at(self, time: int) -> list[Expr]:
        """A result may take the place of an operand that it is the last to use."""
        return [tile for tile, born in self.born.items() if born == time or born < time < self._last_use[tile]]

    def _make(self, tile: Expr) -> None:
        self._clock += 1
        is_address = tile.dtype in (INDEX, BOOL) and not any(
            isinstance(x, ops.Var) and x.shape for x in walk.leaves(tile)
        )
        if tile.shape and not (is_address or isinstance(tile, _VIEWS) or _source(tile) in self._in_cube):
            self.born[tile] = self._clock
        self._last_use[tile] = self._clock
        self._use(*tile.operands)

    def _use(self, *tiles: Expr) -> None:
        for tile in tiles:
            self._last_use[tile] = self._clock
            if isinstance(tile, _VIEWS):
                self._use(tile.value)

    def _compute(self, *roots: Expr) -> None:
        for node in list(walk.postorder(roots, self._last_use)):
            self._make(node)
        self._clock += 1
        self._use(*roots)

    def _visit(self, body: Body) -> None:
        for stmt in body:
            if isinstance(stmt, ops.For | ops.While):
                self._compute(*(item.init for item in stmt.carried))
                start = self._clock
                self._compute(*walk.loop_variables(stmt))
                self._visit(stmt.body)
                self._compute(*(item.next for item in stmt.carried))
                self._use(*(tile for tile, born in self.born.items() if born <= start < self._last_use[tile]))
            else:
                for inner in walk.bodies(stmt):
                    self._visit(inner)
                self._compute(*walk.inputs(stmt))
            self._compute(*walk.results(stmt))
