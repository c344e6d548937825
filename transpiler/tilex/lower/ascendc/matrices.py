"""The steps of a plan for the cube, as calls that pass fractals from queue to queue."""

import math
from collections.abc import Callable

from tilex.ir import build
from tilex.ir.ops import Expr
from tilex.ir.schedule import Namer
from tilex.ir.types import F32, INDEX, DType
from tilex.lower.ascendc.lines import Buffer, Call, For, Line, Set, braced, call, when
from tilex.lower.ascendc.spelling import SUM, Speller, type_name
from tilex.lower.pipes.cube import LONGEST_STRIDE, SIDE, SUM_ROOM, Begin, Multiply, Operand, Result, Window
from tilex.lower.pipes.plan import BLOCK, Step

#: A product of fewer fractals than this needs a barrier before the next adds to it.
_FEWEST_INTERLOCKED = 10


class Matrices:
    def __init__(
        self, spell: Speller, namer: Namer, buffers: list[Buffer], tensor: Callable[[str, DType], str]
    ) -> None:
        self._spell, self._namer, self._buffers, self._global = spell, namer, buffers, tensor
        self._counter = build.var(INDEX, name=namer.fresh("r"))
        #: The tensor that is out of each position's queue, and that queue.
        self._held: dict[str, tuple[str, str]] = {}

    def lines(self, step: Step) -> list[Line]:
        match step:
            case Begin(shape):
                size = math.prod(shape) * F32.size
                return [self._take("CO1", "sums", F32, size, 2 if 2 * size <= SUM_ROOM else 1)]
            case Operand():
                return self._operand(step)
            case Multiply(m, n, k, is_first):
                (sums, _), (left, _), (right, _) = (self._held[position] for position in ("CO1", "A2", "B2"))
                product = braced(m, n, k, 0, "false", self._spell(is_first), kind="MmadParams")
                barrier = [call("PipeBarrier<PIPE_M>")] * (m * n < _FEWEST_INTERLOCKED * SIDE * SIDE)
                return [call("Mmad", sums, left, right, product), *barrier, self._free("A2"), self._free("B2")]
        assert isinstance(step, Result)
        return self._result(step)

    def _take(self, position: str, hint: str, dtype: DType, size: int, count: int = 2) -> Line:
        name, queue = self._held[position] = self._namer.fresh(hint), self._namer.fresh(f"{position.lower()}_queue")
        self._buffers.append(Buffer(queue, position, count, size))
        return Call(f"{queue}.AllocTensor<{type_name(dtype)}>", (), f"LocalTensor<{type_name(dtype)}> {name}")

    def _pass(self, position: str, dtype: DType) -> list[Line]:
        name, queue = self._held[position]
        return [call(f"{queue}.EnQue", name), Call(f"{queue}.DeQue<{type_name(dtype)}>", (), name)]

    def _free(self, position: str) -> Line:
        return call(f"{self._held[position][1]}.FreeTensor", self._held[position][0])

    def _short(self, value: Expr) -> str:
        return self._spell.exactly(value, "uint16_t")

    def _far(self, window: Window, row: Expr = build.ZERO) -> str:
        offset = build.add(window.offset, build.mul(row, window.stride))
        return f"{self._global(window.buffer, window.dtype)}[{self._spell(offset)}]"

    def _operand(self, step: Operand) -> list[Line]:
        (height, width), dtype, spell, row = step.shape, step.dtype, self._spell, self._counter
        size, (outer, inner) = height * width * dtype.size, ("A1", "A2") if step.is_left else ("B1", "B2")
        lines = [self._take(outer, f"{step.buffer}_l1", dtype, size)]
        staged, kind = self._held[outer][0], f"InitConstValueParams<{type_name(dtype)}>"
        zeros = call("InitConstValue", staged, braced(1, size // BLOCK, 0, spell(build.const(0, dtype)), kind=kind))
        is_short = build.or_(build.lt(step.rows, height), build.lt(step.cols, width))
        lines += when(is_short, spell, [zeros, call("PipeBarrier<PIPE_MTE2>")])

        def layout(rows: Expr, stride: Expr) -> str:
            return braced(
                1, self._short(rows), self._short(step.cols), 0, self._short(stride), height, 1, 0, kind="Nd2NzParams"
            )

        copy: list[Line] = [call("DataCopy", staged, self._far(step), layout(step.rows, step.stride))]
        if step.may_need_rows:
            one = call("DataCopy", f"{staged}[{row.name} * {SIDE}]", self._far(step, row), layout(build.ONE, step.cols))
            copy = when(
                build.le(step.stride, LONGEST_STRIDE), spell, copy, [For(row.name, 0, spell(step.rows, SUM), 1, [one])]
            )
        lines += [*copy, *self._pass(outer, dtype), self._take(inner, f"{step.buffer}_l0", dtype, size)]
        # L1 holds fractals column by column. The left input takes them row by row, and the right each transposed too.
        ready, transposes = self._held[inner][0], str(step.is_left == step.is_turned).lower()
        down, across = height // SIDE, width // SIDE
        repeats, stride = (down * across, 1) if step.is_turned else (across, down)
        order = braced(0, repeats, stride, 0, 0, transposes, 0, kind="LoadData2DParams")
        if step.is_turned:
            lines.append(call("LoadData", ready, staged, order))
        else:
            strip = call(
                "LoadData", f"{ready}[{row.name} * {SIDE * width}]", f"{staged}[{row.name} * {SIDE * SIDE}]", order
            )
            lines.append(For(row.name, 0, down, 1, [strip]))
        return [*lines, self._free(outer), *self._pass(inner, dtype)]

    def _result(self, step: Result) -> list[Line]:
        drain, stride = self._namer.fresh("drain"), self._spell.exactly(step.stride, "uint32_t")
        fields = braced(self._short(step.cols), self._short(step.rows), step.shape[0], stride, "false")
        lines: list[Line] = [Set(f"FixpipeParamsV220 {drain}", fields)]
        if step.dtype is not F32:
            lines.append(Set(f"{drain}.quantPre", f"QuantMode_t::F322{str(step.dtype).upper()}"))
        lines += [call("PipeBarrier<PIPE_FIX>"), call("Fixpipe", self._far(step), self._held["CO1"][0], drain)]
        return [*self._pass("CO1", F32), *lines, self._free("CO1")]
