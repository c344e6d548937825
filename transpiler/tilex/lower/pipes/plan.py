"""The steps of a plan.

Tiles lie dense and row-major in the unified buffer (UB). Scalars are IR expressions over named variables, the
arguments, and `CORE` and `CORES`; they use only the ops that `scalars.simpler` leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from tilex.ir import build
from tilex.ir.errors import Loc
from tilex.ir.ops import Expr, Var
from tilex.ir.types import DType, Shape

#: Bytes that every operand starts on, and that one repeat of a vector instruction covers.
BLOCK, REPEAT = 32, 256
#: Elements that fill whole blocks in every dtype.
GRAIN = 32
#: Rows in one copy between global memory and UB.
MAX_COPY_ROWS = 4095
#: The side of a fractal, the unit in which the cube holds a matrix.
SIDE = 16
#: The longest row, in elements, that one copy into fractals can step over.
LONGEST_STRIDE = 65_535
CORE, CORES = build.block_index(0), build.grid_size(0)
#: The instructions whose every result element comes from the same position of each source tile.
LANEWISE = frozenset(
    {"add", "sub", "mul", "div", "min", "max", "and", "or", "shl", "shr"}
    | {"abs", "exp", "log", "sqrt", "convert", "select", "move"}
)


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def is_aligned(count: int, dtype: DType) -> bool:
    return count * dtype.size % BLOCK == 0


@dataclass(eq=False)
class Storage:
    """Room in UB for one value. `label` is the source's name for it, if it has one."""

    label: str
    dtype: DType
    count: int
    #: Whether it keeps its contents through the whole kernel.
    pinned: bool = False
    loc: Loc | None = None
    #: Where it lies instead, on a cube core: A1 or B1 in L1, A2 in L0A, B2 in L0B, or CO1 in L0C.
    position: str = ""

    @property
    def size(self) -> int:
        """In bytes: whole repeats, since a comparison reads no less."""
        return round_up(self.count * self.dtype.size, REPEAT)


@dataclass(frozen=True)
class Tile:
    """`count` elements of a storage read as `dtype`, from element `offset`, which starts a block."""

    storage: Storage
    dtype: DType
    count: int
    offset: Expr = build.ZERO

    @property
    def is_whole(self) -> bool:
        return self.offset == build.ZERO and round_up(self.count * self.dtype.size, REPEAT) == self.storage.size

    def part(self, offset: Expr, count: int) -> Tile:
        return replace(self, count=count, offset=build.add(self.offset, offset))

    def viewed_as(self, dtype: DType) -> Tile:
        wider, narrower = max(dtype.size // self.dtype.size, 1), max(self.dtype.size // dtype.size, 1)
        offset = build.div(build.mul(self.offset, narrower), wider)
        return Tile(self.storage, dtype, self.count * narrower // wider, offset)


@dataclass(frozen=True)
class Step:
    loc: Loc | None = field(kw_only=True, default=None)


Steps = list[Step]


@dataclass(frozen=True)
class Vector(Step):
    """Work for the vector unit, on a region of `rows` by `cols` whose rows start on blocks.

    Besides the `LANEWISE` ops, whose last source may be a scalar:

    | op | sources | result |
    |---|---|---|
    | fill | a scalar | that scalar everywhere |
    | index | | 0, 1, 2, ... |
    | compare | a tile, a tile or scalar | one bit an element; `mode` is the test |
    | gather | a tile, positions in it | the elements there |
    | spread | a tile | a row repeated `down`, or a column repeated `across`, as `mode` says |
    | sum, largest, smallest | a tile | a row (`down`) or a column (`across`) |
    | overlay | a tile, valid rows, valid columns | the valid part copied over what the result held |
    | pad | a scalar, valid rows, valid columns | the scalar in every block that a padded `Copy` left unwritten |

    Arithmetic with a `mode` spreads its second source. For `convert`, `mode` is the rounding.
    """

    op: str
    result: Tile
    sources: tuple[Tile | Expr, ...] = ()
    mode: str = ""
    rows: int = 1
    cols: int = 1
    work: Tile | None = None
    #: How many leading elements matter, if not all do; for a reduction, how many take part.
    valid: Expr | None = None

    def may_overwrite(self, source: Tile) -> bool:
        """Whether the result may lie exactly on this source."""
        same = (source.offset, source.count, source.dtype.size) == (
            build.ZERO,
            self.result.count,
            self.result.dtype.size,
        )
        return self.op in LANEWISE and same and self.result.offset == build.ZERO and source != self.work


@dataclass(frozen=True)
class Copy(Step):
    """`rows` runs of `cols` elements, both at least 1, between a global buffer and a tile of rows `pitch` long.

    The buffer is read as the tile's dtype. A load leaves garbage in the rest of each run's last block, unless it
    has a `fill`. A store with an `atomic` op combines with what memory holds.
    """

    is_load: bool
    tile: Tile
    buffer: str
    offset: Expr
    rows: Expr
    cols: Expr
    stride: Expr
    pitch: int
    fill: Expr | None = None
    atomic: str = ""


@dataclass(frozen=True)
class Get(Step):
    """The scalar unit reads one element of a tile, or of a global buffer that nothing writes."""

    var: Var
    source: Tile | str
    position: Expr


@dataclass(frozen=True)
class Put(Step):
    tile: Tile
    position: Expr
    value: Expr


@dataclass(frozen=True)
class Let(Step):
    var: Var
    value: Expr
    mutable: bool = False


@dataclass(frozen=True)
class Assign(Step):
    var: Var
    value: Expr


@dataclass(frozen=True)
class Loop(Step):
    counter: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Steps
    #: Whether its trips are the kernel's blocks, which share nothing in global memory.
    is_grid: bool = False


@dataclass(frozen=True)
class Repeat(Step):
    """Run `body` while `condition` holds."""

    condition: Expr
    body: Steps


@dataclass(frozen=True)
class Branch(Step):
    condition: Expr
    body: Steps
    otherwise: Steps = field(default_factory=list)


@dataclass(frozen=True)
class Handover(Step):
    """A queue's storage is `taken` from the queue, `passed` from one pipe to the next, or `freed`."""

    action: str
    storage: Storage


@dataclass(frozen=True)
class Wait(Step):
    """Later work on pipe `waiter` waits for earlier work on pipe `worker`, which may be the same."""

    worker: str
    waiter: str


@dataclass(frozen=True)
class Window:
    """The valid `rows` and `cols` of a matrix of `shape` in global memory."""

    buffer: str
    dtype: DType
    shape: Shape
    offset: Expr
    rows: Expr
    cols: Expr
    stride: Expr
    #: Whether this is the transpose of the matrix that is wanted.
    is_turned: bool = False
    #: Whether the stride is known to be at most `LONGEST_STRIDE`.
    is_near: bool = True


@dataclass(frozen=True)
class Fetch(Step):
    """Copy a window to L1, with zeros round it up to `shape`, which is whole fractals."""

    tile: Tile
    window: Window
    shape: Shape


@dataclass(frozen=True)
class Feed(Step):
    """Bring a matrix of `shape` in L1, or its transpose, to one of the cube's inputs."""

    tile: Tile
    source: Tile
    shape: Shape
    is_turned: bool


@dataclass(frozen=True)
class Multiply(Step):
    """Add a product to a sum, or start the sum with it."""

    tile: Tile
    left: Tile
    right: Tile
    m: int
    n: int
    k: int
    is_first: Expr


@dataclass(frozen=True)
class Drain(Step):
    """Store the valid part of a sum of `shape`. The window `is_shared` if nothing orders it after the last."""

    tile: Tile
    window: Window
    shape: Shape
    is_shared: bool


@dataclass(frozen=True)
class Channel:
    """`size` bytes from `start` in a pair of cores' workspace, with the flags that say who may use them."""

    name: str
    dtype: DType
    count: int
    start: int
    size: int
    to_cube: bool
    filled: int
    emptied: int


@dataclass(frozen=True)
class Signal(Step):
    """Set a flag of the pair's other core, once `pipe` is idle."""

    on_cube: bool
    flag: int
    pipe: str


@dataclass(frozen=True)
class Await(Step):
    on_cube: bool
    flag: int


@dataclass(frozen=True)
class Touch:
    pipe: str
    tile: Tile
    writes: bool


@dataclass(frozen=True)
class Dialect:
    """What differs between the languages that spell a plan."""

    #: Whether a gather's positions count bytes, not elements.
    gathers_by_bytes: bool
    #: Whether a load can fill the rest of its last block with any value.
    pads_loads: bool
    #: Whether operands are typed tiles, not addresses: then only whole ones have a valid part that is set at run
    #: time, and only those of one type share room.
    has_tile_types: bool
    #: Whether a loop compares its limits as unsigned numbers.
    counts_unsigned: bool
    atomics: frozenset[str]
    #: Whether L1 can be filled with zeros, and row by row where rows lie far apart.
    fills_l1: bool
    #: The elements of work space that an instruction needs.
    work: Callable[[Vector], int]


def blocks_of(step: Step) -> tuple[Steps, ...]:
    if isinstance(step, Branch):
        return step.body, step.otherwise
    return (step.body,) if isinstance(step, Loop | Repeat) else ()


def flattened(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in blocks_of(step):
            yield from flattened(block)


def is_on_cube(step: Step) -> bool:
    return step.on_cube if isinstance(step, Signal | Await) else isinstance(step, Fetch | Feed | Multiply | Drain)


def touches(step: Step) -> list[Touch]:
    """What one step, apart from those nested in it, does to memory on the chip."""
    match step:
        case Vector(op, result, sources, work=work):
            reads = [Touch("V", source, False) for source in sources if isinstance(source, Tile)]
            # An index tile is seeded by the scalar unit.
            seeds = [Touch("S", result, True)] if op == "index" else []
            return [*reads, *seeds, *(Touch("V", tile, True) for tile in (result, work) if tile)]
        case Copy(is_load, tile):
            return [Touch("MTE2" if is_load else "MTE3", tile, is_load)]
        case Get(_, Tile() as tile) | Put(tile):
            return [Touch("S", tile, isinstance(step, Put))]
        case Fetch(tile):
            return [Touch("MTE2", tile, True)]
        case Feed(tile, source):
            return [Touch("MTE1", source, False), Touch("MTE1", tile, True)]
        case Multiply(tile, left, right):
            return [Touch("M", left, False), Touch("M", right, False), Touch("M", tile, True)]
        case Drain(tile):
            return [Touch("FIX", tile, False)]
    return []


def all_touches(steps: Iterable[Step]) -> list[Touch]:
    return [touch for step in flattened(steps) for touch in touches(step)]


def scalars_of(step: Step) -> list[Expr]:
    """The scalars that one step, apart from those nested in it, reads."""
    values = [value for key, value in vars(step).items() if key not in ("var", "counter")]
    values += step.sources if isinstance(step, Vector) else ()
    values += vars(step.window).values() if isinstance(step, Fetch | Drain) else ()
    return [item.offset if isinstance(item, Tile) else item for item in values if isinstance(item, Tile | Expr)]
