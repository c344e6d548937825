"""`DataCopy` and `DataCopyPad`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from tilex.ir import build
from tilex.ir.ops import Expr
from tilex.ir.types import DType
from tilex.lift.ascendc.core import Call, Function, Tensor, is_packed, is_set
from tilex.lift.ascendc.instruction import Instruction, below
from tilex.lift.ascendc.resources import ATOMICS
from tilex.lift.cpp.operands import NOTHING, Operand
from tilex.lift.threads import bits

_PIPES = {("GM", "UB"): "MTE2", ("GM", "L1"): "MTE2", ("UB", "GM"): "MTE3", ("L1", "GM"): "MTE3", ("UB", "UB"): "V"}
_MAX_BLOCKS, _MAX_PAD_BYTES = 4095, 32
#: A tile of rows and columns may be this many times larger than its buffer. Past that, the copy is one long row.
_SLACK = 8


@dataclass(frozen=True)
class _Blocks:
    """`count` runs of `length` elements, a pitch apart. Each fills `written` elements, of which `left` come first."""

    count: Expr
    length: Expr
    source_pitch: Expr
    target_pitch: Expr
    written: Expr
    left: Expr = build.ZERO
    #: Whether the elements around a run are `fill`, rather than undefined.
    pads: Expr = build.FALSE
    fill: Expr = build.ZERO


def copy_out(instruction: Instruction, target: Tensor, index: Expr, mask: Expr, value: Expr) -> None:
    """A store, which to global memory follows the atomic mode."""
    core, b = instruction.call.core, instruction.b

    def in_mode(mode: int) -> None:
        if mode:
            same = build.eq(core.atomic_type.expr, list(DType).index(target.dtype))
            b.claim(same, "type", f"the atomic mode is set for another type than {target.dtype}")
        instruction.store(target, index, mask, value, ATOMICS[mode])

    def from_mode(mode: int) -> None:
        if target.areas or mode + 1 == len(ATOMICS):
            return in_mode(mode)
        return b.branch(build.eq(core.atomic.expr, mode), partial(in_mode, mode), partial(from_mode, mode + 1))

    from_mode(0)


def _ends(call: Call) -> tuple[Instruction, Tensor, Tensor]:
    target, source = call.tensor(0), call.tensor(1)
    if (source.bank, target.bank) not in _PIPES:
        raise call.refused(f"from {source.bank} to {target.bank}")
    if target.dtype is not source.dtype:
        raise call.cx.error(f"{call.name} cannot copy {source.dtype} to {target.dtype}", "use Cast or ReinterpretCast")
    instruction = Instruction(call, _PIPES[source.bank, target.bank])
    return instruction, instruction.aligned(target), instruction.aligned(source)


def _copy(instruction: Instruction, target: Tensor, source: Tensor, blocks: _Blocks) -> Operand:
    core, name = instruction.call.core, instruction.call.name
    room = min(target.room, source.room)
    if build.int_of(blocks.count) == 1:
        row: Expr = build.ZERO
        column = build.iota(core.extent(blocks.written, room, what=f"the length of this {name}"))
        written, read = column, build.sub(column, blocks.left)
    else:
        pitch = blocks.target_pitch if target.areas else blocks.source_pitch
        least, most = core.estimator.bounds(pitch)
        columns = core.extent(blocks.written, room, most, what=f"the length of a block in this {name}")
        fitting = -(-int(room) // int(max(least, target.per_block)))
        rows = core.extent(blocks.count, _MAX_BLOCKS, fitting, what=f"the number of blocks in this {name}")
        if rows * columns <= _SLACK * room:
            row, column = build.iota(rows, 0, 2), build.iota(columns, 1, 2)
        else:
            reach = build.add(build.mul(build.maximum(build.sub(blocks.count, 1), 0), pitch), blocks.written)
            place = build.iota(core.extent(reach, room, what=f"the reach of this {name}"))
            row, column = (build.binary(op, place, build.maximum(pitch, 1)) for op in ("floordiv", "mod"))
        written = build.add(build.mul(row, blocks.target_pitch), column)
        read = build.add(build.mul(row, blocks.source_pitch), build.sub(column, blocks.left))
    in_rows = below(row, blocks.count)
    data = below(build.sub(column, blocks.left), blocks.length)
    data = data if blocks.left == build.ZERO else build.and_(data, build.ge(column, blocks.left))
    value = instruction.load(source, read, build.and_(in_rows, data))
    if blocks.written != blocks.length:
        whole = build.and_(in_rows, below(column, blocks.written))
        instruction.store(target, written, whole, build.undef(target.dtype))
        if blocks.pads != build.FALSE:
            instruction.store(target, written, build.and_(whole, blocks.pads), blocks.fill)
    copy_out(instruction, target, written, build.and_(in_rows, data), value)
    return NOTHING


def _data_copy(call: Call) -> Operand | None:
    if len(call) != 3 or not call.is_tensor(0):
        return None
    instruction, target, source = _ends(call)
    per_block = target.per_block
    if call.is_number(2):  # of int4b_t, the vendor's library counts bytes
        count = build.cast(call.number(2, DType.U32), DType.INDEX)
        message = "DataCopy rounds this count down to a multiple of 32 bytes"
        call.b.claim(build.eq(build.mod(count, per_block), 0), "align", message, "warning")
        length = build.mul(build.floordiv(count, per_block), per_block)
        return _copy(instruction, target, source, _Blocks(build.ONE, length, length, length, length))
    if call.kind(2) == "Nd2NzParams" or len(getattr(call.arguments[2], "items", ())) == 8:
        return _to_fractals(instruction, target, source)
    params = call.params(2, "DataCopyParams")
    length = build.mul(params["blockLen"], per_block)
    read, write = (build.add(length, build.mul(params[gap], per_block)) for gap in ("srcStride", "dstStride"))
    return _copy(instruction, target, source, _Blocks(params["blockCount"], length, read, write, length))


def _data_copy_pad(call: Call) -> Operand | None:
    if len(call) not in (3, 4) or not call.is_tensor(0):
        return None
    instruction, target, source = _ends(call)
    if {source.bank, target.bank} != {"GM", "UB"} or len(call) != (4 if target.areas else 3):
        raise call.refused()
    is_short = call.kind(2) == "DataCopyParams" or len(getattr(call.arguments[2], "items", ())) == 4
    params = call.params(2, "DataCopyParams" if is_short else "DataCopyExtParams")
    size, per_block, b = target.dtype.size, target.per_block, call.b
    count, length = params["blockCount"], build.floordiv(params["blockLen"], size)
    gap, local_gap = (params[key] for key in ("srcStride", "dstStride")[:: 1 if target.areas else -1])
    pitch = build.add(params["blockLen"], gap)
    for amount in (params["blockLen"], *([pitch] if build.int_of(count) != 1 else [])):
        whole = build.eq(build.mod(amount, size), 0)
        b.claim(whole, "align", f"a length or stride of DataCopyPad is no whole number of {target.dtype}")
    left, right, *filler = _padding(call, target, is_short) if target.areas else (build.ZERO, build.ZERO)
    rounded = build.mul(build.cdiv(build.total([left, length, right]), per_block), per_block)
    pitch, local_pitch = build.floordiv(pitch, size), build.add(rounded, build.mul(local_gap, per_block))
    if not target.areas:
        return _copy(instruction, target, source, _Blocks(count, length, local_pitch, pitch, length))
    written = rounded if left == right == build.ZERO else build.select(build.gt(length, 0), rounded, 0)
    return _copy(instruction, target, source, _Blocks(count, length, pitch, local_pitch, written, left, *filler))


def _padding(call: Call, target: Tensor, is_short: bool) -> tuple[Expr, ...]:
    """Elements to the left and right; and whether a value fills them and the rest of the last 32 bytes, and which."""
    kind = call.kind(3) or ("DataCopyPadParams" if is_short else "DataCopyPadExtParams")
    if kind not in ("DataCopyPadParams", "DataCopyPadExtParams"):
        raise call.refused()
    params, dtype = call.params(3, kind), target.dtype
    left, right, value = params["leftPadding"], params["rightPadding"], params["paddingValue"]
    for side in (left, right):
        fits = build.le(side, _MAX_PAD_BYTES // dtype.size)
        call.b.claim(fits, "bounds", f"DataCopyPad pads by more than {_MAX_PAD_BYTES} bytes on one side")
    if kind == "DataCopyPadParams":
        value = bits.reinterpret(build.cast(value, bits.UNSIGNED[dtype.size]), dtype)
    pads = build.and_(is_set(params["isPad"]), build.gt(build.add(left, right), 0))
    return left, right, pads, build.cast(value, dtype)


def _to_fractals(instruction: Instruction, target: Tensor, source: Tensor) -> Operand:
    """ND to NZ: each 32 bytes of a row go to a column of fractals, and the last are padded with zeros."""
    call, per_block = instruction.call, target.per_block
    core, params = call.core, call.params(2, "Nd2NzParams")
    if is_packed(call.arguments[0].type):
        raise call.refused("of int4b_t from ND to NZ", "copy its bytes, with ReinterpretCast")
    if source.bank != "GM":
        raise call.refused(f"from ND in {source.bank} to NZ")
    width = build.mul(build.cdiv(params["dValue"], per_block), per_block)
    step = max(core.estimator.bounds(params["dstNzC0Stride"])[0], 1)
    rows = core.extent(params["nValue"], target.room // per_block, what="the number of rows in this DataCopy")
    most = -(-target.room // (step * per_block)) * per_block
    columns = core.extent(width, most, what="the number of columns in this DataCopy")
    require_small(call, rows * columns, target.room)
    row, column = build.iota(rows, 0, 2), build.iota(columns, 1, 2)
    in_rows = below(row, params["nValue"])
    for matrix in range(call.constant(params["ndNum"], "ndNum")):
        read = build.total(
            [build.mul(params["srcNdMatrixStride"], matrix), build.mul(row, params["srcDValue"]), column]
        )
        mask = build.and_(in_rows, below(column, params["dValue"]))
        value = instruction.load(source, read, mask)
        strip = build.mul(build.floordiv(column, per_block), params["dstNzC0Stride"])
        block = build.mul(build.add(strip, build.mul(row, params["dstNzNStride"])), per_block)
        written = build.total([build.mul(params["dstNzMatrixStride"], matrix), block, build.mod(column, per_block)])
        if width != params["dValue"]:
            instruction.store(target, written, build.and_(in_rows, below(column, width)), build.const(0, source.dtype))
        instruction.store(target, written, mask, value)
    return NOTHING


def require_small(call: Call, elements: int, room: float) -> None:
    if elements > _SLACK * room:
        raise call.refused("on a matrix whose sides have no known bounds", "bound them under requires, or bind them")


FUNCTIONS: dict[str, Function] = {"DataCopy": _data_copy, "DataCopyPad": _data_copy_pad}
