"""Reductions: of a whole tensor, of each repeat, of each 32 bytes, and of a matrix's rows or columns."""

from __future__ import annotations

from functools import partial

from tilex.ir import arith, build
from tilex.ir.elements import at
from tilex.ir.ops import Expr
from tilex.ir.types import F32, DType
from tilex.lift.ascendc import lanes as forms
from tilex.lift.ascendc.core import ALL_BITS, BLOCK_BYTES, REPEAT_BYTES, Call, Function, Tensor
from tilex.lift.ascendc.instruction import Instruction, below
from tilex.lift.ascendc.lanes import Lanes, Strides
from tilex.lift.ascendc.shapes import matrix_lanes, sides
from tilex.lift.ascendc.vector import FLOATS, require_dtype
from tilex.lift.cpp.operands import NOTHING, Operand
from tilex.lift.threads import bits

_OPS = {"Sum": "add", "Max": "max", "Min": "min"}


def _terms(instruction: Instruction, op: str, source: Tensor, index: Expr, lanes: Lanes) -> Expr:
    """The source, with the op's identity in the idle lanes. Sums are widened."""
    require_dtype(instruction.call, source.dtype, FLOATS)
    identity = build.const(arith.identity(op, source.dtype), source.dtype)
    terms = build.broadcast(instruction.load(instruction.aligned(source), index, lanes.mask, identity), lanes.shape)
    return build.cast(terms, F32) if op == "add" else terms


def _as_index(position: Expr, dtype: DType) -> Expr:
    """A position, stored in the bits of a float."""
    return bits.reinterpret(build.cast(position, bits.UNSIGNED[dtype.size]), dtype)


def _work(repeats: Expr, each: int, per_block: int, indexed: bool) -> Expr:
    """The elements of work space used: whole blocks for each round, of which finding an index needs up to three."""
    blocks = total = build.cdiv(build.mul(repeats, each), per_block)
    for _ in range(2 * indexed):
        again, repeats = build.gt(repeats, 1), build.cdiv(blocks, REPEAT_BYTES // BLOCK_BYTES)
        blocks = build.cdiv(build.mul(repeats, each), per_block)
        total = build.add(total, build.select(again, blocks, 0))
    return build.mul(total, per_block)


def _whole(op: str, call: Call) -> Operand | None:
    if not call.is_tensor(0):
        return None
    if len(call) in (4, 5) and not call.is_number(len(call) - 2) and not call.is_tensor(len(call) - 2):
        return _along_axis(op, call)
    instruction = Instruction(call, "V")
    target, source, work = (call.tensor(k, "UB") for k in range(3))
    strides, is_counted = Strides(), len(call) <= 5
    if is_counted:
        lanes = forms.counted(call, call.integer(3), [source])
        repeats = build.cdiv(lanes.count, REPEAT_BYTES // source.dtype.size)
    else:
        strides = Strides(repeat=call.integer(5))
        lanes = forms.repeated(call, 3, repeats := call.integer(4), [(source, strides)], whole=op != "add")
    indexed = op != "add" and len(call) in (5, 7) and call.choice(len(call) - 1, "whether to find the index")
    terms = _terms(instruction, op, source, lanes.index(source, strides), lanes)
    if op != "add" or not is_counted:
        instruction.spoil(work, _work(repeats, 1 if op == "add" else 2, source.per_block, bool(indexed)))
    if indexed and strides != Strides():
        raise call.refused("with an index and gaps between the repeats")
    runs = build.gt(lanes.count, 0)
    result = build.cast(build.reduce_all(op, terms), target.dtype)
    instruction.store(instruction.aligned(target, target.dtype.size * (1 + (op != "add"))), build.ZERO, runs, result)
    if indexed:
        position = build.reduce(f"arg{op}", build.reshape(terms, (lanes.shape[0] * (*lanes.shape, 1)[1],)), 0)
        instruction.store(target, build.ONE, runs, _as_index(position, target.dtype))
    elif op != "add" and target.room > 1:
        instruction.store(target, build.ONE, runs, build.undef(target.dtype))
    return NOTHING


def _along_axis(op: str, call: Call) -> Operand:
    """The high-level form: `(dst, src, [work], shape, whether rows are padded to 32 bytes)`."""
    instruction = Instruction(call, "V")
    target, source = instruction.aligned(call.tensor(0, "UB")), call.tensor(1, "UB")
    rows, columns = sides(call, len(call) - 2, 2)
    padded = build.mul(build.cdiv(columns, source.per_block), source.per_block)
    pitch = build.select(call.number(len(call) - 1, DType.BOOL), padded, columns)
    lanes, index = matrix_lanes(call, source, rows, columns, pitch)
    axis = 0 if call.template(0) else 1
    result = build.cast(build.reduce(op, _terms(instruction, op, source, index, lanes), axis), target.dtype)
    if call.is_tensor(2):
        instruction.spoil(call.tensor(2, "UB"), call.tensor(2).size)
    if call.template(1, 0):
        instruction.store(source, index, lanes.mask, build.undef(source.dtype))
    place = build.iota(result.shape[0])
    instruction.store(target, place, below(place, rows if axis else columns), result)
    return NOTHING


def _sum(call: Call) -> Operand:
    instruction, params = Instruction(call, "V"), call.params(len(call) - 1, "SumParams")
    target, source = instruction.aligned(call.tensor(0, "UB")), call.tensor(1, "UB")
    lanes, index = matrix_lanes(call, source, params["outter"], params["n"], params["inner"])
    result = build.cast(build.reduce("add", _terms(instruction, "add", source, index, lanes), 1), target.dtype)
    if call.is_tensor(2):
        instruction.spoil(call.tensor(2, "UB"), call.tensor(2).size)
    instruction.store(target, place := build.iota(lanes.shape[0]), below(place, lanes.count), result)
    return NOTHING


def _running_sum(call: Call) -> Operand:
    """`CumSum(dst, last row, src, [work], shape)`, along each row."""
    if call.explicit[1:]:
        raise call.refused("with a configuration", "use the default, which sums along rows")
    instruction, params = Instruction(call, "V"), call.params(len(call) - 1, "CumSumInfo")
    target, last, source = (instruction.aligned(call.tensor(k, "UB")) for k in range(3))
    lanes, index = matrix_lanes(call, source, params["outter"], params["inner"], params["inner"])
    sums = build.cast(build.scan("add", _terms(instruction, "add", source, index, lanes), 1), target.dtype)
    if call.is_tensor(3):
        instruction.spoil(call.tensor(3, "UB"), call.tensor(3).size)
    instruction.store(target, index, lanes.mask, sums)
    column, row = build.iota(lanes.shape[1]), build.sub(lanes.count, 1)
    mask = build.and_(below(column, params["inner"]), build.ge(row, 0))
    instruction.store(last, column, mask, build.take(sums, [row, column]))
    return NOTHING


def _repeats(call: Call, mask: int) -> tuple[Instruction, Tensor, Tensor, Strides, Expr]:
    """`(dst, src, mask and repeats in either order, dstRepStride, srcBlkStride, srcRepStride)`."""
    target, source = call.tensor(0, "UB"), call.tensor(1, "UB")
    return Instruction(call, "V"), target, source, Strides(call.integer(5), call.integer(6)), call.integer(5 - mask)


def _each_repeat(op: str | None, call: Call) -> Operand | None:
    if not call.is_tensor(0):
        return None
    op = op or tuple(_OPS.values())[call.template(0)]
    instruction, target, source, strides, repeats = _repeats(call, 2)
    lanes = forms.repeated(call, 2, repeats, [(source, strides)])
    order = 2 if op == "add" else call.choice(7, "the order") if len(call) > 7 else 0
    if order == 3 and source.dtype is not F32:
        raise call.refused("that keeps only the indices of halves", "keep the values too")
    unit = 2 if order < 2 else 1
    step = build.mul(call.integer(4), unit)
    written = target, Strides(repeat=build.mul(step, target.dtype.size))
    forms.require_no_overlap(call, lanes, written, (source, strides), sums=True)
    terms, axis = _terms(instruction, op, source, lanes.index(source, strides), lanes), len(lanes.shape) - 1
    repeat = build.iota(lanes.shape[0]) if axis else build.ZERO
    active = at(lanes.mask, (repeat, build.ZERO)[not axis :]) if _is_prefix(call) else below(repeat, lanes.count)
    instruction.aligned(target, unit * target.dtype.size)
    for place, keeps_value in enumerate(((True, False), (False, True), (True,), (False,))[order]):
        result = build.reduce(op if keeps_value else f"arg{op}", terms, axis)
        result = build.cast(result, target.dtype) if keeps_value else _as_index(result, target.dtype)
        instruction.store(target, build.add(build.mul(repeat, step), place), active, result)
    return NOTHING


def _is_prefix(call: Call) -> bool:
    """Whether the mask has the first lane of a repeat if it has any."""
    return bool((build.int_of(call.core.bits[0].expr) or 0) & 1)


def _each_group(op: str | None, in_pairs: bool, call: Call) -> Operand | None:
    """One result for each 32 bytes, or each two lanes, that has a lane in the mask."""
    if not call.is_tensor(0):
        return None
    mask = 3 if op else 2
    op = op or tuple(_OPS.values())[call.template(0)]
    instruction, target, source, strides, repeats = _repeats(call, mask)
    lanes = forms.repeated(call, mask, repeats, [(source, strides)], whole=True)
    size = 2 if in_pairs else source.per_block
    groups = Lanes((*lanes.shape[:-1], lanes.width // size), repeats, build.TRUE)
    step = build.mul(call.integer(4), groups.shape[-1])
    written = target, Strides(repeat=build.mul(step, target.dtype.size))
    forms.require_no_overlap(call, lanes, written, (source, strides), sums=True)
    terms = build.reshape(_terms(instruction, op, source, lanes.index(source, strides), lanes), (*groups.shape, size))
    if _is_prefix(call) and call.core.bits[0].value == ALL_BITS:
        active = at(lanes.mask, (groups.repeat, build.mul(groups.lane, size))[2 - len(lanes.shape) :])
    else:
        active = build.reduce(
            "or", build.reshape(build.broadcast(lanes.mask, lanes.shape), terms.shape), len(groups.shape)
        )
    result = build.cast(build.reduce(op, terms, len(groups.shape)), target.dtype)
    instruction.aligned(target, min(groups.shape[-1] * target.dtype.size, BLOCK_BYTES))
    instruction.store(target, build.add(build.mul(groups.repeat, step), groups.lane), active, result)
    return NOTHING


FUNCTIONS: dict[str, Function] = {
    **{f"Reduce{name}": partial(_whole, op) for name, op in _OPS.items()},
    **{f"WholeReduce{name}": partial(_each_repeat, op) for name, op in _OPS.items()},
    **{f"BlockReduce{name}": partial(_each_group, op, False) for name, op in _OPS.items()},
    "Sum": lambda call: _sum(call) if call.is_tensor(0) else None,
    "CumSum": _running_sum,
    "ReduceRepeat": partial(_each_repeat, None),
    "ReduceDataBlock": partial(_each_group, None, False),
    "PairReduceSum": partial(_each_group, "add", True),
}
