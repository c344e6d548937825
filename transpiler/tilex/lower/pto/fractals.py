"""The tiles of a cube core.

ptoas takes every fill of a tile for vector work, so operands get no zeros round them. A product is over the valid depth
instead, and its rows and columns past the valid ones hold garbage that the plan never stores.
"""

from collections import Counter
from collections.abc import Callable

from tilex.ir import build
from tilex.ir.ops import Const, Expr
from tilex.ir.types import Shape
from tilex.lower.pipes.plan import Drain, Feed, Fetch, Multiply, Storage, Tile, Window
from tilex.lower.pipes.storage import Memory
from tilex.lower.pto.arith import Arith, Op, Typed, element_type

_ROWS, _COLUMNS = "blayout=col_major, slayout=row_major", "blayout=row_major, slayout=col_major"
#: For each position: its memory, PTO's name for that, and the layout there.
_PLACES = {
    **dict.fromkeys(("A1", "B1"), ("L1", "mat", _ROWS)),
    "A2": ("L0A", "left", "blayout=row_major, slayout=row_major"),
    "B2": ("L0B", "right", _COLUMNS),
    "CO1": ("L0C", "acc", f"{_ROWS}, fractal=1024"),
}


def _turned(pair: tuple[Expr, Expr], window: Window) -> tuple[Expr, Expr]:
    return pair[::-1] if window.is_turned else pair


class Fractals:
    def __init__(
        self, memory: Memory, arith: Arith, buffer_of: Callable[[Storage], int], far: Callable[[Window], Typed]
    ) -> None:
        self._memory, self._arith, self._buffer_of, self._far = memory, arith, buffer_of, far
        self._allocated: dict[object, Typed] = {}
        #: The tile that each storage is in now, and the window that each in L1 came from.
        self._held: dict[Storage, Typed] = {}
        self._windows: dict[Storage, Window] = {}
        #: Bytes, by memory.
        self.sizes = Counter[str]()

    def _tile(self, tile: Tile, shape: Shape, valid: tuple[Expr, Expr], is_turned: bool = False) -> Typed:
        """Its valid part is set at run time unless that is all of it."""
        storage, arith = tile.storage, self._arith
        memory, place, layout = _PLACES[storage.position]
        is_whole = valid == tuple(map(build.const, shape))
        # A compact input is laid out for its valid depth, which is how the cube reads it.
        extras = f"{_COLUMNS if is_turned else layout}{', compact=1' * (place in ('left', 'right') and not is_whole)}"
        kind = f"{place}, {shape[0]}x{shape[1]}x{element_type(tile.dtype)}{', valid=?x?' * (not is_whole)}, {extras}"
        if (key := (self._memory.slot_of[storage], self._buffer_of(storage), kind)) not in self._allocated:
            made = self._allocated[key] = Typed(arith.fresh(storage.label), f"!pto.tile_buf<{kind}>")
            sizes = "" if is_whole else f" valid_row = {arith.index(shape[0])} valid_col = {arith.index(shape[1])}"
            arith.head.append(Op((made.name,), f"pto.alloc_tile{sizes} : {made.type}"))
            self.sizes[memory] += storage.size
        self._held[storage] = self._allocated[key]
        return self._held[storage]

    def _with_valid(self, tile: Typed, valid: tuple[Expr, Expr]) -> Typed:
        if "valid=?" in tile.type:
            self._arith.effect(
                f"pto.set_validshape {tile.name}, {', '.join(map(self._arith.index, valid))} : {tile.type}"
            )
        return tile

    def expect(self, drain: Drain) -> None:
        """A sum's type depends on how it is stored."""
        self._windows[drain.tile.storage] = drain.window

    def step(self, step: Fetch | Feed | Multiply | Drain) -> None:
        arith = self._arith
        match step:
            case Fetch(tile, window, shape):
                self._windows[tile.storage], valid = window, _turned((window.rows, window.cols), window)
                near = self._tile(tile, shape[::-1] if window.is_turned else shape, valid, window.is_turned)
                arith.apply("tload", [self._far(window)], self._with_valid(near, valid))
            case Feed(tile, source, shape, is_turned):
                window, shape = self._windows[source.storage], shape[::-1] if is_turned else shape
                rows, cols = _turned((window.rows, window.cols), window)
                valid = (
                    (build.const(shape[0]), cols) if tile.storage.position == "A2" else (rows, build.const(shape[1]))
                )
                origin, near = Typed(arith.index(0), "index"), self._with_valid(self._tile(tile, shape, valid), valid)
                arith.apply("textract", [self._with_valid(self._held[source.storage], valid), origin, origin], near)
            case Multiply():
                self._multiply(step)
            case Drain(tile, window):
                arith.apply(
                    "tstore",
                    [self._with_valid(self._held[tile.storage], (window.rows, window.cols))],
                    self._far(window),
                )

    def _multiply(self, step: Multiply) -> None:
        arith, window = self._arith, self._windows[step.tile.storage]
        sums = self._tile(step.tile, (step.m, step.n), (window.rows, window.cols))
        inputs = [self._held[step.left.storage], self._held[step.right.storage]]

        def multiply(is_first: object) -> None:
            arith.apply(*(("tmatmul", inputs) if is_first else ("tmatmul.acc", [sums, *inputs])), sums)

        if isinstance(step.is_first, Const):
            return multiply(step.is_first.value)
        head, regions = f"scf.if {arith.value(step.is_first)}", []
        for word in ("", "else"):
            with arith.region() as body:
                multiply(not word)
            regions.append((word, body))
        arith.ops.append(Op((), head, regions))
