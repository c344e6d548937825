"""The steps of a cube core, as calls of the Ascend C API.

L1 holds a matrix's fractals column by column. The left input takes them row by row, and the right each transposed too.
"""

from collections.abc import Callable

from tilex.ir import build
from tilex.ir.ops import Expr
from tilex.ir.schedule import Namer
from tilex.ir.types import F32, INDEX, DType
from tilex.lower.ascendc.lines import For, Line, Set, braced, call, when
from tilex.lower.ascendc.spelling import SUM, Speller, type_name
from tilex.lower.pipes.plan import BLOCK, LONGEST_STRIDE, SIDE, Drain, Feed, Fetch, Multiply, Step, Tile, Window

#: A product of fewer fractals than this needs a barrier before the next adds to it.
_FEWEST_INTERLOCKED = 10


def _is_in_squares(tile: Tile, is_turned: bool) -> bool:
    """f32 is transposed in squares of two fractals that lie together, so L1 then holds them row by row."""
    return tile.dtype is F32 and tile.storage.position.startswith("A") == is_turned


class Matrices:
    def __init__(
        self, spell: Speller, namer: Namer, near: Callable[[Tile], str], far: Callable[[str, DType, Expr], str]
    ) -> None:
        self._spell, self._namer, self._near, self._global = spell, namer, near, far
        self._counter = build.var(INDEX, name=namer.fresh("r"))

    def lines(self, step: Step) -> list[Line]:
        match step:
            case Fetch():
                return self._fetch(step)
            case Feed():
                return self._feed(step)
            case Multiply(sums, left, right, m, n, k, is_first):
                product = braced(m, n, k, 0, "false", self._spell(is_first), kind="MmadParams")
                waits = m * n < _FEWEST_INTERLOCKED * SIDE * SIDE and is_first != build.TRUE
                return [
                    *[call("PipeBarrier<PIPE_M>")] * waits,
                    call("Mmad", *map(self._near, (sums, left, right)), product),
                ]
        assert isinstance(step, Drain)
        return self._drain(step)

    def _short(self, value: Expr) -> str:
        return self._spell.exactly(value, "uint16_t")

    def _far(self, window: Window, row: Expr = build.ZERO) -> str:
        return self._global(window.buffer, window.dtype, build.add(window.offset, build.mul(row, window.stride)))

    def _at(self, tile: Tile, offset: Expr) -> str:
        return self._near(tile.part(offset, tile.count))

    def _fetch(self, step: Fetch) -> list[Line]:
        tile, window, (height, width), spell, row = step.tile, step.window, step.shape, self._spell, self._counter
        dtype, unit = tile.dtype, BLOCK // tile.dtype.size
        fields = braced(
            1, tile.count // unit, 0, spell(build.const(0, dtype)), kind=f"InitConstValueParams<{type_name(dtype)}>"
        )
        is_short = build.or_(build.lt(window.rows, height), build.lt(window.cols, width))
        lines = when(
            is_short, spell, [call("InitConstValue", self._near(tile), fields), call("PipeBarrier<PIPE_MTE2>")]
        )
        band = SIDE if _is_in_squares(tile, window.is_turned) else height

        def copy(start: Expr, first: Expr, rows: Expr, stride: Expr) -> Line:
            layout = braced(
                1, *map(self._short, (rows, window.cols)), 0, self._short(stride), band, 1, 0, kind="Nd2NzParams"
            )
            return call("DataCopy", self._at(tile, start), self._far(window, first), layout)

        copies = [copy(build.ZERO, build.ZERO, window.rows, window.stride)]
        place = build.mul(row, unit)
        if band < height:
            rows = build.minimum(build.sub(window.rows, row), band)
            copies = [
                For(row.name, 0, spell(window.rows, SUM), band, [copy(build.mul(row, width), row, rows, window.stride)])
            ]
            place = build.add(build.mul(build.div(row, band), band * width), build.mul(build.rem(row, band), unit))
        if window.is_near:
            return lines + copies
        singly = For(row.name, 0, spell(window.rows, SUM), 1, [copy(place, row, build.ONE, window.cols)])
        return lines + when(build.le(window.stride, LONGEST_STRIDE), spell, copies, [singly])

    def _feed(self, step: Feed) -> list[Line]:
        tile, source, (height, width), row = step.tile, step.source, step.shape, self._counter
        is_left, unit = tile.storage.position == "A2", BLOCK // tile.dtype.size
        down, across, function = height // SIDE, width // unit, "LoadData"
        transposes, strip = str(is_left == step.is_turned).lower(), SIDE * width
        if _is_in_squares(tile, step.is_turned):
            gaps = (2 * down - 1, 0) if is_left else (0, width // SIDE - 1)
            function, order = (
                "LoadDataWithTranspose",
                braced(0, width // SIDE, 1, *gaps, kind="LoadData2dTransposeParams"),
            )
            pitches = SIDE * SIDE if is_left else strip, strip
        elif step.is_turned:
            order = braced(0, down * across, 1, 0, 0, transposes, 0, kind="LoadData2DParams")
            return [call(function, self._near(tile), self._near(source), order)]
        else:
            order, pitches = braced(0, across, down, 0, 0, transposes, 0, kind="LoadData2DParams"), (strip, SIDE * unit)

        def load(k: Expr) -> Line:
            return call(
                function, self._at(tile, build.mul(k, pitches[0])), self._at(source, build.mul(k, pitches[1])), order
            )

        return [For(row.name, 0, down, 1, [load(row)]) if down > 1 else load(build.ZERO)]

    def _drain(self, step: Drain) -> list[Line]:
        window, drain = step.window, self._namer.fresh("drain")
        stride = self._spell.exactly(window.stride, "uint32_t")
        fields = braced(self._short(window.cols), self._short(window.rows), step.shape[0], stride, "false")
        lines: list[Line] = [Set(f"FixpipeParamsV220 {drain}", fields)]
        if window.dtype is not F32:
            lines.append(Set(f"{drain}.quantPre", f"QuantMode_t::F322{str(window.dtype).upper()}"))
        lines += [call("PipeBarrier<PIPE_FIX>")] * step.is_shared
        return [*lines, call("Fixpipe", self._far(window), self._near(step.tile), drain)]
