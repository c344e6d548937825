"""The cube unit: `LoadData` into L0A and L0B, `Mmad` into L0C, and `Fixpipe` out of it.

Its memories hold matrices as fractals of 16 rows by 32 bytes, or by 16 results in L0C.
"""

from __future__ import annotations

from tilex.ir import build
from tilex.ir.ops import Expr
from tilex.ir.types import BF16, F16, F32, I8, I32
from tilex.lift.ascendc.copies import copy_out, require_small
from tilex.lift.ascendc.core import BLOCK_BYTES, MAX_REPEATS, Call, Function, is_set
from tilex.lift.ascendc.instruction import Instruction, below
from tilex.lift.ascendc.vector import require_dtype
from tilex.lift.cpp.operands import NOTHING, Operand

_SIDE, _FRACTAL_BYTES, _MAX_SIDE = 16, 512, 4095


def _fractal_place(row: Expr, column: Expr, width: int, row_step: Expr, column_step: Expr) -> Expr:
    """Where an element lies, given the distances in elements from one fractal to the next."""
    down, across = build.floordiv(row, _SIDE), build.floordiv(column, width)
    inside = build.add(build.mul(build.mod(row, _SIDE), width), build.mod(column, width))
    return build.total([build.mul(down, row_step), build.mul(across, column_step), inside])


def _result_place(row: Expr, column: Expr, height: Expr) -> Expr:
    strip = build.mul(build.floordiv(column, _SIDE), height)
    return build.add(build.mul(build.add(strip, row), _SIDE), build.mod(column, _SIDE))


def _load_data(call: Call) -> Operand:
    target, source = call.tensor(0, "L0A", "L0B", "L1"), call.tensor(1, "L1", "GM")
    params, core = call.params(2, "LoadData2DParams"), call.core
    instruction = Instruction(call, "MTE1" if source.areas else "MTE2")
    instruction.aligned(target, BLOCK_BYTES if target.bank == "L1" else _FRACTAL_BYTES)
    width = target.per_block
    size = _SIDE * width
    repeats = params["repeatTimes"]
    count = core.extent(repeats, MAX_REPEATS, target.room // size, what="the number of fractals in this LoadData")
    fractal, row, column = (build.iota(extent, axis, 3) for axis, extent in enumerate((count, _SIDE, width)))
    transposes = call.constant(params["ifTranspose"], "ifTranspose")
    if transposes and width != _SIDE:
        raise call.cx.error("LoadData transposes only values of 16 bits")
    step = build.mul(params["srcStride"], -1 if call.constant(params["addrMode"], "addrMode") else 1)
    inside = build.add(build.mul(row, width), column)
    read = build.mul(build.add(params["startIndex"], build.mul(fractal, step)), size)
    read = build.add(read, build.add(build.mul(column, width), row) if transposes else inside)
    value = instruction.load(instruction.aligned(source), read, mask := below(fractal, repeats))
    written = build.mul(fractal, build.mul(build.add(params["dstGap"], 1), size))
    instruction.store(target, build.add(written, inside), mask, value)
    return NOTHING


def _load_transposed(call: Call) -> Operand:
    """Each square of 16 by 16 is one fractal, or two of f32 side by side."""
    target, source = call.tensor(0, "L0A", "L0B"), call.tensor(1, "L1")
    params, width, instruction = (
        call.params(2, "LoadData2dTransposeParams"),
        target.per_block,
        Instruction(call, "MTE1"),
    )
    if width > _SIDE:
        raise call.refused("on values of 8 bits", "keep the matrix transposed in global memory")
    size, area, repeats = _SIDE * width, _SIDE * _SIDE, params["repeatTimes"]
    count = call.core.extent(repeats, MAX_REPEATS, target.room // area, what=f"the repeats of this {call.name}")
    square, row, column = (build.iota(extent, axis, 3) for axis, extent in enumerate((count, _SIDE, _SIDE)))
    step = build.mul(params["srcStride"], -1 if call.constant(params["addrMode"], "addrMode") else 1)
    read = build.mul(build.add(params["startIndex"], build.mul(square, step)), area)
    read = build.add(read, _fractal_place(column, row, width, build.ZERO, build.const(size)))
    value = instruction.load(instruction.aligned(source), read, mask := below(square, repeats))
    apart, between = (build.mul(build.add(params[gap], 1), size) for gap in ("dstGap", "dstFracGap"))
    written = build.add(build.mul(square, apart), _fractal_place(row, column, width, build.ZERO, between))
    instruction.store(instruction.aligned(target, _FRACTAL_BYTES), written, mask, value)
    return NOTHING


def _fill(call: Call) -> Operand:
    target, params = call.tensor(0, "L1", "L0A", "L0B"), call.params(1, "InitConstValueParams")
    instruction = Instruction(call, "MTE2" if target.bank == "L1" else "MTE1")
    unit = (BLOCK_BYTES if target.bank == "L1" else _FRACTAL_BYTES) // target.dtype.size
    length = build.mul(params["blockNum"], unit)
    rows = call.core.extent(params["repeatTimes"], target.room // unit, what=f"the repeats of this {call.name}")
    columns = call.core.extent(length, target.room, what=f"the length of this {call.name}")
    require_small(call, rows * columns, target.room)
    row, column = build.iota(rows, 0, 2), build.iota(columns, 1, 2)
    index = build.add(build.mul(row, build.add(length, build.mul(params["dstGap"], unit))), column)
    mask = build.and_(below(row, params["repeatTimes"]), below(column, length))
    value = build.cast(params["initValue"], target.dtype)
    instruction.store(instruction.aligned(target, unit * target.dtype.size), index, mask, value)
    return NOTHING


def _mmad(call: Call) -> Operand:
    if len(call) != 4:
        raise call.refused("with a bias table", "add the bias afterwards")
    target, left, right = call.tensor(0, "L0C"), call.tensor(1, "L0A"), call.tensor(2, "L0B")
    params, core = call.params(3, "MmadParams"), call.core
    require_dtype(call, left.dtype, (F16, BF16, F32, I8))
    if right.dtype is not left.dtype or target.dtype is not (I32 if left.dtype is I8 else F32):
        raise call.cx.error(f"Mmad cannot multiply {left.dtype} by {right.dtype} into {target.dtype}")
    for key in ("cmatrixSource", "isBias", "unitFlag", "kDirectionAlign"):
        if params[key] != build.ZERO:
            raise call.refused(f"with {key} set")
    instruction, width = Instruction(call, "M"), left.per_block
    for tensor, boundary in ((target, 2 * _FRACTAL_BYTES), (left, _FRACTAL_BYTES), (right, _FRACTAL_BYTES)):
        instruction.aligned(tensor, boundary)
    m, n, k = (params[key] for key in "mnk")
    least = [max(core.estimator.bounds(side)[0], floor) for side, floor in ((m, _SIDE), (n, _SIDE), (k, width))]
    rows = core.extent(m, _MAX_SIDE, left.room // least[2], target.room // least[1], what="m")
    columns = core.extent(n, _MAX_SIDE, right.room // least[2], target.room // least[0], what="n")
    depth = core.extent(k, _MAX_SIDE, left.room // (1 if rows == 1 else least[0]), right.room // least[1], what="k")
    for elements, tensor in ((rows * columns, target), (rows * depth, left), (depth * columns, right)):
        require_small(call, elements, tensor.room)
    row, column, size = build.iota(rows, 0, 2), build.iota(columns, 1, 2), build.const(_SIDE * width)
    across, down, zero = build.iota(depth, 1, 2), build.iota(depth, 0, 2), build.const(0, left.dtype)
    place = _fractal_place(row, across, width, build.mul(build.cdiv(k, width), size), size)
    if core.estimator.bounds(m)[0] <= 1:  # a single row is read as a plain vector
        place = build.select(build.eq(m, 1), across, place)
    a = instruction.load(left, place, build.and_(below(row, m), below(across, k)), zero)
    place = _fractal_place(column, down, width, size, build.mul(build.cdiv(n, _SIDE), size))
    b = instruction.load(right, place, build.and_(below(down, k), below(column, n)), zero)
    product = build.dot(build.broadcast(a, (rows, depth)), build.broadcast(b, (depth, columns)))
    mask = build.all_of([below(row, m), below(column, n), build.gt(k, 0)])
    height = build.mul(build.cdiv(m, _SIDE), _SIDE)
    place, adds = _result_place(row, column, height), build.not_(is_set(params["cmatrixInitVal"]))
    if adds != build.FALSE:
        product = build.add(build.select(adds, instruction.load(target, place, mask), 0), product)
    instruction.store(target, place, mask, product)
    return NOTHING


def _fixpipe(call: Call) -> Operand:
    target, source = call.tensor(0, "GM"), call.tensor(1, "L0C")
    params, core = call.params(2, "FixpipeParamsV220"), call.core
    if not call.template(0, 1) or params["ndNum"] != build.ONE or params["unitFlag"] != build.ZERO:
        raise call.refused("of fractals, of several matrices or with a unit flag", "write one row-major matrix")
    if target.dtype is not (source.dtype, F16, BF16)[call.constant(params["quantPre"], "quantPre")]:
        raise call.cx.error(f"quantPre does not turn {source.dtype} into {target.dtype}")
    instruction = Instruction(call, "FIX")
    m, n, height = params["mSize"], params["nSize"], params["srcStride"]
    rows = core.extent(m, source.room // _SIDE, what="mSize")
    columns = core.extent(n, _MAX_SIDE, source.room // max(core.estimator.bounds(height)[0], 1), what="nSize")
    require_small(call, rows * columns, source.room)
    row, column = build.iota(rows, 0, 2), build.iota(columns, 1, 2)
    mask = build.and_(below(row, m), below(column, n))
    value = instruction.load(instruction.aligned(source, 2 * BLOCK_BYTES), _result_place(row, column, height), mask)
    value = build.cast(build.select(is_set(params["reluEn"]), build.maximum(value, 0), value), target.dtype)
    index = build.add(build.mul(row, params["dstStride"]), column)
    copy_out(instruction, instruction.aligned(target), index, mask, value)
    return NOTHING


FUNCTIONS: dict[str, Function] = {
    "LoadData": _load_data,
    "LoadDataWithTranspose": _load_transposed,
    **dict.fromkeys(("InitConstValue", "Fill"), _fill),
    "Mmad": _mmad,
    "Fixpipe": _fixpipe,
}
