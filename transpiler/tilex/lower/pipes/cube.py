"""A plan for the cube cores, for a kernel whose only tiles are the operands and the sum of one matrix product.

Those cores have no UB and no vector unit, and reach the vector cores only through global memory.
"""

from dataclasses import dataclass
from itertools import pairwise

from tilex.ir import build, views, walk
from tilex.ir.devices import Device
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Access, Atomic, Binary, Body, Cast, Dot, Expr, For, Load, Stmt, Store, Transpose
from tilex.ir.schedule import Namer
from tilex.ir.types import BF16, F16, F32, I32, INDEX, DType, Shape
from tilex.lower.pipes.native import Knowledge
from tilex.lower.pipes.plan import Loop, Step, all_touches
from tilex.lower.pipes.planner import Plan, Planner, Thrift
from tilex.lower.pipes.runs import least
from tilex.lower.pipes.storage import Memory
from tilex.lower.pipes.tidy import tidy

#: The side of a fractal, the unit in which the cube holds a matrix.
SIDE = 16
#: Bytes of L0A, and of L0B; bytes of L0C.
OPERAND_ROOM, SUM_ROOM = 64 << 10, 128 << 10
#: The longest row, in elements, that one copy into fractals can step over.
LONGEST_STRIDE = 65_535


@dataclass(frozen=True)
class Window(Step):
    """The valid `rows` and `cols` of a tile of `shape`, in global memory."""

    buffer: str
    dtype: DType
    shape: Shape
    offset: Expr
    rows: Expr
    cols: Expr
    stride: Expr


@dataclass(frozen=True)
class Operand(Window):
    """Bring a window, with zeros round it, through L1 to the cube's left or right input."""

    is_left: bool = True
    #: Whether memory holds the operand's transpose.
    is_turned: bool = False
    #: Whether the rows may be too far apart for one copy.
    may_need_rows: bool = False


@dataclass(frozen=True)
class Result(Window):
    """Store the sum, and give up its room."""


@dataclass(frozen=True)
class Begin(Step):
    """Take room for a sum."""

    shape: Shape


@dataclass(frozen=True)
class Multiply(Step):
    m: int
    n: int
    k: int
    is_first: Expr


@dataclass(frozen=True)
class _Product:
    loop: For
    #: The left and the right operand, each with whether it is transposed.
    operands: tuple[tuple[Load, bool], ...]
    store: Store


def _is_window(access: Access, kernel: Kernel, known: Knowledge) -> bool:
    buffer = kernel.buffers[access.buffer]
    if buffer.space is not Space.GLOBAL or buffer.dtype is not access.dtype or len(access.shape) != 2:
        return False
    line = views.affine(views.flat_offset(access, buffer, known), access.shape, known)
    box = views.box(access.mask, access.shape, known)
    is_box = box.rest == build.TRUE and set(box.starts) == {build.ZERO}
    return bool(line and line.steps[1] == build.ONE and known.within(line.steps[0], 1, I32.limits[1]) and is_box)


def _product_in(loop: Stmt, store: Stmt, kernel: Kernel, known: Knowledge) -> _Product | None:
    if not (isinstance(loop, For) and len(loop.carried) == 1 and isinstance(store, Store)):
        return None
    [total] = loop.carried
    match total.next:
        case Binary("add", Dot() as dot, other) | Binary("add", other, Dot() as dot) if other == total.var:
            loads: dict[Expr, Load] = {stmt.result: stmt for stmt in loop.body if isinstance(stmt, Load)}
        case _:
            return None
    sides = [(side.value, True) if isinstance(side, Transpose) else (side, False) for side in dot.operands]
    if any(
        tile not in loads or (build.constant_of(loads[tile].fill) != 0 and loads[tile].access.mask != build.TRUE)
        for tile, _ in sides
    ):
        return None
    operands = tuple((loads[tile], is_turned) for tile, is_turned in sides)
    stored = store.value.value if isinstance(store.value, Cast) and store.value.dtype in (F16, BF16) else store.value
    accesses = (store.access, *(load.access for load, _ in operands))
    fits = (
        dot.left.dtype in (F16, BF16)
        and build.constant_of(total.init) == 0
        and (stored, store.access.shape) == (total.result, dot.shape)
        and known.proves(build.lt(loop.start, loop.stop))
        and all(_is_window(access, kernel, known) and not any(n % SIDE for n in access.shape) for access in accesses)
        and all(2 * side.dtype.size * side.shape[0] * side.shape[1] <= OPERAND_ROOM for side in dot.operands)
        and F32.size * dot.shape[0] * dot.shape[1] <= SUM_ROOM
        and not any(kernel.may_overlap(store.access.buffer, load.access.buffer) for load, _ in operands)
    )
    return _Product(loop, operands, store) if fits else None


def _only_product(kernel: Kernel, known: Knowledge) -> _Product | None:
    bodies = [kernel.body, *(body for stmt in walk.statements(kernel.body) for body in walk.bodies(stmt))]
    pairs = (pair for body in bodies for pair in pairwise(body))
    product = next(filter(None, (_product_in(*pair, kernel, known) for pair in pairs)), None)
    if product is None:
        return None
    own = (product.store, *(load for load, _ in product.operands))
    others = [op for op in walk.memory_ops(kernel.body) if not any(op is item for item in own)]
    sums = (product.loop.carried[0].var, product.loop.carried[0].result)
    is_alone = not any(isinstance(op, Store | Atomic) or op.access.shape for op in others)
    tiles = [
        expr
        for expr in walk.all_inputs(kernel.body)
        if walk.depends_on(expr, (*sums, *(op.result for op, _ in product.operands)))
    ]
    return product if is_alone and len(tiles) == 2 else None


class _CubePlanner(Planner):
    def __init__(self, kernel: Kernel, known: Knowledge, namer: Namer, product: _Product) -> None:
        self.product = product
        super().__init__(kernel, known, namer, Thrift(hoists=True, buffers=0))

    def statements(self, body: Body) -> None:
        for stmt in body:
            if stmt is self.product.loop:
                self._sum(self.product.loop)
            elif stmt is self.product.store:
                self.emit(Result(*self._window(self.product.store.access)))
            elif not (isinstance(stmt, Load) and stmt.result.shape):
                super().statements((stmt,))

    def _window(self, access: Access) -> tuple[str, DType, Shape, Expr, Expr, Expr, Expr]:
        known, shape = self.known, access.shape
        line, box = views.affine(self.transfers.offset(access), shape, known), views.box(access.mask, shape, known)
        assert line
        rows, cols = (least((stop,), extent, known) for stop, extent in zip(box.stops, shape, strict=True))
        valid = self.scalar(build.select(box.guard, rows, 0), "rows"), self.scalar(cols, "count")
        return access.buffer, access.dtype, shape, self.scalar(line.base), *valid, self.scalar(line.steps[0])

    def _sum(self, loop: For) -> None:
        (m, n), (left, is_turned) = self.product.store.access.shape, self.product.operands[0]
        start, stop, step = (self.scalar(item) for item in (loop.start, loop.stop, loop.step))
        counter = self.variable(loop.counter.name or "i", INDEX)
        self.emit(Begin((m, n)))
        with self.scope("loop") as body:
            self.bind(loop.counter, counter)
            self.statements(loop.body)
            for side, (load, turned) in enumerate(self.product.operands):
                line = views.affine(self.transfers.offset(load.access), load.access.shape, self.known)
                is_near = line and self.known.within(line.steps[0], 1, LONGEST_STRIDE)
                self.emit(Operand(*self._window(load.access), side == 0, turned, not is_near))
            self.emit(Multiply(m, n, left.access.shape[not is_turned], build.eq(counter, start)))
        self.emit(Loop(counter, start, stop, step, body))


def plan_on_cube(kernel: Kernel, known: Knowledge, device: Device, namer: Namer) -> Plan | None:
    if not (product := _only_product(kernel, known)):
        return None
    trial = Namer(namer.taken)
    planner = _CubePlanner(kernel, known, trial, product)
    steps = tidy(planner.scopes[0].steps, known.dialect)
    if all_touches(steps):
        return None
    namer.taken = trial.taken
    # There is one cube core to two vector cores.
    return Plan(kernel, steps, Memory([], {}, {}), device.cores // 2, (), is_on_cube=True)
