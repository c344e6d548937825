"""Vector instructions that move elements about: broadcasts, gathers, transposes and index vectors."""

from __future__ import annotations

from tilex.ir import build
from tilex.ir.elements import at
from tilex.ir.ops import Expr, Sync
from tilex.ir.types import INDEX, U32, U64
from tilex.lift.ascendc import lanes as forms
from tilex.lift.ascendc.copies import require_small
from tilex.lift.ascendc.core import MAX_REPEATS, Call, Function, Tensor
from tilex.lift.ascendc.instruction import Instruction, below
from tilex.lift.ascendc.lanes import Lanes, Strides
from tilex.lift.ascendc.vector import read_form
from tilex.lift.cpp import conversions, objects
from tilex.lift.cpp.ctype import SCALARS, Array
from tilex.lift.cpp.operands import NOTHING, Braces, Operand, Place, scalar

_PER_REPEAT = 8
#: The number of a flag that the library sets for itself, which no source can name.
_OWN_FLAG = build.const(8)
#: For each of GatherMask's own patterns: the first lane kept, and the step to the next.
_PATTERNS = {1: (0, 2), 2: (1, 2), 3: (0, 4), 4: (1, 4), 5: (2, 4), 6: (3, 4), 7: (0, 1)}


def sides(call: Call, position: int, rank: int) -> list[Expr]:
    """A shape that is given as an array."""
    argument = call.arguments[position]
    if isinstance(argument, Braces):
        return [build.cast(conversions.integer(call.cx, item), INDEX) for item in argument.items]
    start = objects.load(call.cx, argument).pointer
    size = argument.type.element.size if isinstance(argument.type, Array) else U32.size
    places = (Place(SCALARS[U32], start.moved(k * size)) for k in range(rank))
    return [build.cast(objects.load(call.cx, place).expr, INDEX) for place in places]


def matrix_lanes(call: Call, tensor: Tensor, rows: Expr, columns: Expr, pitch: Expr) -> tuple[Lanes, Expr]:
    """The elements of a row-major matrix, and their places."""
    core = call.core
    width = core.extent(columns, tensor.room, what=f"the row length of this {call.name}")
    most = -(-tensor.room // max(core.estimator.bounds(pitch)[0], 1))
    height = core.extent(rows, most, what=f"the number of rows of this {call.name}")
    require_small(call, height * width, tensor.room)
    row, column = build.iota(height, 0, 2), build.iota(width, 1, 2)
    lanes = Lanes((height, width), rows, build.and_(below(row, rows), below(column, columns)))
    return lanes, build.add(build.mul(row, pitch), column)


def _pair(call: Call) -> tuple[Instruction, Tensor, Tensor]:
    instruction = Instruction(call, "V")
    target, source = (instruction.aligned(call.tensor(k, "UB")) for k in range(2))
    if target.dtype is not source.dtype:
        raise call.cx.error(f"the operands of {call.name} have different types", "Cast one of them")
    return instruction, target, source


def _brcb(call: Call) -> Operand:
    """Each element of the source fills 32 bytes."""
    instruction, target, source = _pair(call)
    repeats, params = call.integer(2), call.params(3, "BrcbRepeatParams")
    most = min(MAX_REPEATS, source.room // _PER_REPEAT)
    rows = _PER_REPEAT * call.core.extent(repeats, most, what="the number of repeats of this Brcb")
    row, column = build.iota(rows, 0, 2), build.iota(target.per_block, 1, 2)
    mask = below(row, build.mul(repeats, _PER_REPEAT))
    block = build.mul(row, params["dstBlkStride"])
    if params["dstRepStride"] != build.mul(params["dstBlkStride"], _PER_REPEAT):
        inner = build.mul(build.mod(row, _PER_REPEAT), params["dstBlkStride"])
        block = build.add(build.mul(build.floordiv(row, _PER_REPEAT), params["dstRepStride"]), inner)
    instruction.store(
        target, build.add(build.mul(block, target.per_block), column), mask, instruction.load(source, row, mask)
    )
    return NOTHING


def _broadcast(call: Call) -> Operand:
    instruction, target, source = _pair(call)
    rank, axis = call.template(0), call.template(1)
    if rank > 2:
        raise call.refused("of more than two axes")
    shape, given = ([build.ONE, *sides(call, position, rank)][-2:] for position in (2, 3))
    axis += 2 - rank
    repeats = build.and_(build.eq(given[axis], 1), build.eq(given[1 - axis], shape[1 - axis]))
    call.b.claim(repeats, "type", f"{call.name} must repeat an axis of length 1, and keep the other")
    lanes, index = matrix_lanes(call, target, shape[0], shape[1], shape[1])
    value = instruction.load(source, build.iota(lanes.shape[1 - axis], 1 - axis, 2), lanes.mask)
    if call.is_tensor(4):
        instruction.spoil(call.tensor(4, "UB"), call.tensor(4).size)
    instruction.store(target, index, lanes.mask, value)
    return NOTHING


def _gather(call: Call) -> Operand:
    instruction, target, source = _pair(call)
    offsets, strides = instruction.aligned(call.tensor(2, "UB")), Strides()
    if len(call) == 5:
        lanes = forms.counted(call, call.integer(4), [target, offsets])
    else:
        strides = Strides(repeat=call.integer(6))
        lanes = forms.repeated(call, 4, call.integer(5), [(target, strides)])
    size = source.dtype.size
    place = build.add(build.cast(instruction.load(offsets, lanes.position, lanes.mask), INDEX), call.integer(3))
    whole = build.implies(lanes.mask, build.eq(build.mod(place, size), 0))
    call.b.claim(whole, "align", f"an offset of this Gather is no multiple of {size} bytes")
    value = instruction.load(source, build.floordiv(place, size), lanes.mask)
    instruction.store(target, lanes.index(target, strides), lanes.mask, value)
    return NOTHING


def _gather_mask(call: Call) -> Operand:
    instruction, target, source = _pair(call)
    if call.is_tensor(2) or call.choice(2, "the pattern") not in _PATTERNS:
        raise call.refused("with a pattern in a tensor", "use one of the seven fixed patterns, or Gather")
    first, step = _PATTERNS[call.choice(2, "the pattern")]
    params, core = call.params(5, "GatherMaskParams"), call.core
    length = call.integer(4) if call.choice(3, "the mode") else build.const(_PER_REPEAT * source.per_block)
    if params["src0BlockStride"] != build.ONE:
        raise call.refused("with a block stride other than 1")
    kept, repeats = build.cdiv(build.sub(length, first), step), params["repeatTimes"]
    lanes, index = matrix_lanes(call, target, repeats, kept, kept)
    row = build.mul(lanes.repeat, build.mul(params["src0RepeatStride"], source.per_block))
    value = instruction.load(source, build.total([row, build.mul(lanes.lane, step), build.const(first)]), lanes.mask)
    instruction.store(target, index, lanes.mask, value)
    core.b.set(core.counting, build.FALSE)
    if isinstance(total := call.arguments[6], Place):
        objects.store(call.cx, total, scalar(build.cast(build.mul(kept, repeats), U64)))
    return NOTHING


def _transpose(call: Call) -> Operand:
    instruction, target, source = _pair(call)
    if len(call) != 2 or source.dtype.size != 2:
        raise call.refused("of anything but 16 x 16 values of 16 bits")
    index = build.add(build.mul(build.iota(16, 0, 2), 16), build.iota(16, 1, 2))
    instruction.store(target, index, build.TRUE, build.transpose(instruction.load(source, index, build.TRUE), (1, 0)))
    return NOTHING


def _progression(call: Call) -> Operand:
    """`CreateVecIndex(dst, first, ...)`, or `ArithProgression(dst, first, step, count)`."""
    instruction = Instruction(call, "V")
    target = instruction.aligned(call.tensor(0, "UB"))
    has_step = call.name != "CreateVecIndex"
    lanes, [strides] = read_form(call, 2 + has_step, [target])
    steps = build.mul(build.cast(lanes.position, target.dtype), call.number(2, target.dtype) if has_step else 1)
    first = call.number(1, target.dtype)
    value = steps if build.constant_of(first) == 0 else build.add(steps, first)
    head = build.iota(min(target.per_block, lanes.shape[-1]))  # the scalar unit writes the first 32 bytes
    Instruction(call, "S").store(
        target, head, at(lanes.mask, (build.ZERO, head)[2 - len(lanes.shape) :]), build.undef(target.dtype)
    )
    for op in ("set", "wait"):
        call.b.emit(Sync(op, "S", "V", _OWN_FLAG, loc=call.b.loc))
    instruction.store(target, lanes.index(target, strides), lanes.mask, value)
    return NOTHING


FUNCTIONS: dict[str, Function] = {
    "Brcb": _brcb,
    **dict.fromkeys(("Broadcast", "BroadCast"), _broadcast),
    "Gather": _gather,
    "GatherMask": _gather_mask,
    "Transpose": _transpose,
    **dict.fromkeys(("CreateVecIndex", "ArithProgression", "Arange"), _progression),
}
