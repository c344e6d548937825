"""Each vector step of a plan as calls of the Ascend C API."""

from collections.abc import Callable, Iterator

from tilex.ir import build
from tilex.ir.ops import Const, Expr
from tilex.ir.types import I16, I32, INDEX, U32
from tilex.lower.ascendc.lines import VECTOR_BARRIER, For, Line, braced, call, when
from tilex.lower.ascendc.spelling import SUM, Speller, type_name
from tilex.lower.pipes.plan import BLOCK, REPEAT, Tile, Vector, round_up

#: Repeats in one instruction: at most 255, and a whole number of blocks of results.
_MOST_REPEATS = 240
#: Blocks from one repeat to the next.
_LONGEST_STRIDE = 255
_NAMES = {"log": "Ln", "shl": "ShiftLeft", "shr": "ShiftRight", "sum": "Add", "largest": "Max", "smallest": "Min"}
_REDUCTIONS = {"sum": "Sum", "largest": "Max", "smallest": "Min"}


def _name(op: str) -> str:
    return _NAMES.get(op) or op.capitalize()


def _lanes(tile: Tile, span: int = REPEAT) -> int:
    return span // tile.dtype.size


def _reduces_by_repeats(step: Vector) -> bool:
    """Whether one repeat can take each row. A longer row is worth an instruction of its own."""
    return step.rows > 1 and step.cols // _lanes(step.result, BLOCK) <= _LONGEST_STRIDE


def work_needed(step: Vector) -> int:
    lanes = _lanes(step.result)
    if step.op not in _REDUCTIONS:
        return round_up(step.rows, 8) * _lanes(step.result, BLOCK) if step.mode == "across" else 0
    if step.mode == "down":
        return step.rows // 2 * step.cols if step.rows > 3 else 0
    if _reduces_by_repeats(step):
        return step.rows * lanes if step.cols > lanes else 0
    return round_up(2 * -(-step.cols // lanes), lanes)


def _chunks(total: int, most: int) -> Iterator[tuple[int, int]]:
    return ((start, min(most, total - start)) for start in range(0, total, most))


def _rounded_up(count: Expr, unit: int) -> Expr:
    return build.mul(build.div(build.add(count, unit - 1), unit), unit)


def _from(tile: Tile, offset: Expr | int) -> Tile:
    return tile.part(build.as_expr(offset), tile.count)


class Instructions:
    def __init__(self, spell: Speller, tensor: Callable[[Tile], str], counter: str) -> None:
        self.spell, self.tensor = spell, tensor
        self.counter = build.var(INDEX, name=counter)

    def _call(self, function: str, *arguments: object) -> Line:
        return call(function, *map(self._argument, arguments))

    def _argument(self, item: object) -> object:
        if isinstance(item, Expr):
            return self.spell(item) if item.dtype is INDEX else self.spell.exactly(item, type_name(item.dtype))
        return self.tensor(item) if isinstance(item, Tile) else item

    def _loop(self, start: int, stop: Expr | int, step: int, body: Callable[[Expr], list[Line]]) -> list[Line]:
        limit = build.as_expr(stop)
        if isinstance(limit, Const) and limit.value <= start + step:
            return body(build.const(start)) if start < limit.value else []
        return [For(self.counter.name, start, self.spell(limit, SUM), step, body(self.counter))]

    def _columns(self, start: int, cols: int, lanes: int, body: Callable[[Expr, int], list[Line]]) -> list[Line]:
        """`body` for each repeat's worth of columns, with where they start and how many they are."""
        whole = cols - cols % lanes
        return self._loop(start, whole, lanes, lambda k: body(k, lanes)) + (
            body(build.const(whole), cols - whole) if whole < cols else []
        )

    def lines(self, step: Vector) -> list[Line]:
        op, result, sources = step.op, step.result, step.sources
        count = step.valid or build.const(step.rows * step.cols)
        first, last = (sources[0], sources[-1]) if sources else (result, result)
        if op in _REDUCTIONS:
            assert isinstance(first, Tile)
            return self._reduced_down(step, first) if step.mode == "down" else self._reduced_across(step, first)
        if step.mode in ("down", "across"):
            return self._spread(step)
        match op:
            case "fill":
                return [self._call("Duplicate", result, first, count)]
            case "index":
                return [self._call("CreateVecIndex", result, 0, count)]
            case "move":
                return [self._call("DataCopy", result, first, round_up(step.cols, _lanes(result, BLOCK)))]
            case "convert":
                return [self._call("Cast", result, first, f"RoundMode::CAST_{step.mode.upper()}", count)]
            case "compare" if isinstance(first, Tile):
                name, mode = "Compare" if isinstance(last, Tile) else "CompareScalar", f"CMPMODE::{step.mode.upper()}"
                return [self._call(name, result, first, last, mode, _rounded_up(count, _lanes(first)))]
            case "select":
                mode = f"SELMODE::VSEL_TENSOR_{'TENSOR' if isinstance(last, Tile) else 'SCALAR'}_MODE"
                return [self._call("Select", result, *sources, mode, count)]
            case "gather" if isinstance(last, Tile):
                return [self._call("Gather", result, first, last.viewed_as(U32), 0, count)]
            case "and" | "or":
                halves = [item.viewed_as(I16) for item in (result, *sources) if isinstance(item, Tile)]
                return [self._call(_name(op), *halves, build.mul(count, 2))]
            case "overlay" | "pad":
                rows, cols = sources[1:]
                assert isinstance(rows, Expr) and isinstance(cols, Expr)
                return (
                    self._overlay(step, first, rows, cols)
                    if isinstance(first, Tile)
                    else self._pad(step, first, rows, cols)
                )
        with_scalar = isinstance(last, Expr) and op not in ("shl", "shr")
        return [self._call(_name(op) + "s" * with_scalar, result, *sources, count)]

    def _overlay(self, step: Vector, source: Tile, rows: Expr, cols: Expr) -> list[Line]:
        """Arithmetic that changes nothing, since it takes any count where a copy takes whole blocks."""
        name, neutral = ("Adds", build.const(0, I32)) if source.dtype is I32 else ("Muls", build.const(1, source.dtype))

        def row(k: Expr) -> list[Line]:
            start = build.mul(k, step.cols)
            return [self._call(name, _from(step.result, start), _from(source, start), neutral, cols)]

        return self._loop(0, rows, 1, row)

    def _pad(self, step: Vector, fill: Expr, rows: Expr, cols: Expr) -> list[Line]:
        tile, unit = step.result, _lanes(step.result, BLOCK)
        lines: list[Line] = []
        if cols != build.const(step.cols):
            end = _rounded_up(cols, unit)

            def tail(k: Expr) -> list[Line]:
                start = build.add(build.mul(k, step.cols), end)
                return [self._call("Duplicate", _from(tile, start), fill, build.sub(step.cols, end))]

            lines += when(build.lt(end, step.cols), self.spell, self._loop(0, rows, 1, tail))
        rest = self._call(
            "Duplicate", _from(tile, build.mul(rows, step.cols)), fill, build.mul(build.sub(step.rows, rows), step.cols)
        )
        return lines + when(build.lt(rows, step.rows), self.spell, [rest])

    def _spread(self, step: Vector) -> list[Line]:
        """A broadcast, or arithmetic with one. Across, each element first fills a block, which is read at stride 0."""
        *whole, small = (item for item in step.sources if isinstance(item, Tile))
        rows, cols, result = step.rows, step.cols, step.result
        lanes, unit, across = _lanes(result), _lanes(result, BLOCK), step.mode == "across"
        name, pitch = _name(step.op) if whole else "Copy", cols // unit
        lines: list[Line] = []
        if step.work:
            for start, count in _chunks(round_up(rows, 8), 8 * _MOST_REPEATS):
                lines.append(
                    self._call("Brcb", _from(step.work, start * unit), _from(small, start), count // 8, "{1, 8}")
                )
            lines, small = [*lines, VECTOR_BARRIER], step.work

        def issue(row: Expr, col: Expr, mask: int, repeats: int, stride: int, small_stride: int) -> Line:
            tiles = [_from(tile, build.add(build.mul(row, cols), col)) for tile in (result, *whole)]
            tiles.append(_from(small, build.mul(row, unit) if across else col))
            others = len(tiles) - 1
            return self._call(
                name, *tiles, mask, repeats, braced(*[1] * others, int(not across), *[stride] * others, small_stride)
            )

        def one_row(row: Expr) -> list[Line]:
            if not across:
                tiles = [_from(tile, build.mul(row, cols)) for tile in (result, *whole)]
                return [self._call(name if whole else "DataCopy", *tiles, small, cols)]
            parts = [(start * lanes, lanes, count) for start, count in _chunks(cols // lanes, _MOST_REPEATS)]
            parts += [(cols - cols % lanes, cols % lanes, 1)] if cols % lanes else []
            return [issue(row, build.const(col), mask, repeats, 8, 0) for col, mask, repeats in parts]

        if pitch > _LONGEST_STRIDE or rows <= -(-cols // lanes):
            return lines + self._loop(0, rows, 1, one_row)

        def some_columns(col: Expr, mask: int) -> list[Line]:
            return [
                issue(build.const(row), col, mask, count, pitch, int(across))
                for row, count in _chunks(rows, _MOST_REPEATS)
            ]

        return lines + self._columns(0, cols, lanes, some_columns)

    def _reduced_down(self, step: Vector, source: Tile) -> list[Line]:
        """Fold the lower half of the rows onto the upper, until one is left."""
        rows, cols, name = step.rows, step.cols, _name(step.op)
        lines: list[Line] = []
        while rows > 1:
            half = rows // 2
            into = step.work if step.work and rows > 3 else step.result
            lines += [self._call(name, into, source, _from(source, half * cols), half * cols), VECTOR_BARRIER]
            if rows % 2:
                lines += [self._call(name, into, into, _from(source, 2 * half * cols), cols), VECTOR_BARRIER]
            rows, source = half, into
        return lines[:-1]

    def _reduced_across(self, step: Vector, source: Tile) -> list[Line]:
        rows, cols, result, work, kind = step.rows, step.cols, step.result, step.work, _REDUCTIONS[step.op]
        if not _reduces_by_repeats(step):

            def one_row(k: Expr) -> list[Line]:
                line = self._call(
                    f"Reduce{kind}", _from(result, k), _from(source, build.mul(k, cols)), work, step.valid or cols
                )
                return [line, VECTOR_BARRIER] if rows > 1 else [line]

            return self._loop(0, rows, 1, one_row)
        lanes, pitch = _lanes(result), cols // _lanes(result, BLOCK)
        lines: list[Line] = []
        for row, count in _chunks(rows, _MOST_REPEATS):
            part, stride = _from(source, row * cols), pitch
            if work:
                lines += self._folded(_name(step.op), _from(work, row * lanes), part, count, cols)
                part, stride = _from(work, row * lanes), 8
            order = [] if step.op == "sum" else ["ReduceOrder::ORDER_ONLY_VALUE"]
            lines.append(
                self._call(
                    f"WholeReduce{kind}", _from(result, row), part, min(cols, lanes), count, 1, 1, stride, *order
                )
            )
        return lines

    def _folded(self, name: str, work: Tile, source: Tile, rows: int, cols: int) -> list[Line]:
        """Combine each row's columns into one repeat's worth."""
        lanes, pitch = _lanes(work), cols // _lanes(work, BLOCK)

        def combine(col: Expr, mask: int) -> list[Line]:
            return [
                self._call(name, work, work, _from(source, col), mask, rows, braced(1, 1, 1, 8, 8, pitch)),
                VECTOR_BARRIER,
            ]

        first = self._call("Copy", work, source, lanes, rows, braced(1, 1, 8, pitch))
        return [first, VECTOR_BARRIER, *self._columns(lanes, cols, lanes, combine)]
