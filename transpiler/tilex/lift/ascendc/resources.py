"""Buffers, queues, flags and mode registers."""

from __future__ import annotations

from functools import partial

from tilex.ir import build
from tilex.ir.ops import PIPES, Expr, Sync
from tilex.ir.types import I8, I64, INDEX, U32, U64, DType
from tilex.lift.ascendc.core import (
    ALL_BITS,
    BANKS,
    BLOCK_BYTES,
    POSITIONS,
    Area,
    Call,
    Function,
    element_dtype,
    is_packed,
)
from tilex.lift.ascendc.library import EVENTS
from tilex.lift.cpp import objects
from tilex.lift.cpp.ctype import SCALARS, CType, PointerTo, Scalar, bare
from tilex.lift.cpp.operands import NOTHING, Operand, Value, scalar
from tilex.lift.threads import memory
from tilex.lift.threads.pointers import Leaf, Pointer, Target, as_poly

#: For each position: its memory, the pipe that fills a tensor there, and the pipe that uses it.
_ROLES = {
    "A1": ("L1", "MTE2", "MTE1"),
    "B1": ("L1", "MTE2", "MTE1"),
    "A2": ("L0A", "MTE1", "M"),
    "B2": ("L0B", "MTE1", "M"),
    "CO1": ("L0C", "M", "FIX"),
    "VECIN": ("UB", "MTE2", "V"),
    "VECOUT": ("UB", "V", "MTE3"),
    "VECCALC": ("UB", "V", "V"),
}
ATOMICS = ("", "add", "max", "min")
_MAX_FLAG, _MAX_CROSS_FLAG, _MAX_BUFFERS, _MAX_AT_POSITION = 7, 15, 64, 8
#: The mode of a flag between a cube core and its vector cores.
_PAIR_MODE = 2


def _roles(call: Call, first: int, second: int) -> tuple[str, str, str]:
    """Those of a queue from one position to another."""
    source, target = POSITIONS[first], POSITIONS[second]
    if (source, target) == ("VECIN", "VECOUT"):
        return "UB", "MTE2", "MTE3"
    position = target if target in _ROLES else source
    if position not in _ROLES or (source, target) == ("VECOUT", "VECIN"):
        raise call.cx.unsupported(f"a buffer at the position {position}", f"use one of {', '.join(_ROLES)}")
    return _ROLES[position]


def _reserve(call: Call) -> Operand:
    core, b = call.core, call.b
    bank = _roles(call, call.template(0), call.template(1))[0]
    rows = call.choice(2, "the number of buffers") if len(call) > 2 else 1
    if rows < 1:
        raise call.cx.error("a queue needs at least one buffer")
    size = build.mul(build.cdiv(call.integer(1), BLOCK_BYTES), BLOCK_BYTES)
    holder = objects.load(call.cx, call.arguments[0]).pointer
    names = [name for column, name in core.names.get((b.loc.file, b.loc.line), ()) if column >= b.loc.column]
    area = core.area((b.loc, holder.offset.constant), (*names, "buffer")[0], bank, rows, size)
    area.is_queue = len(call) > 2
    if holder.offset.constant is None:
        area.refusal = call.cx.unsupported("InitBuffer in a loop of unknown length", "give the loop a constant count")
    core.stages = max(core.stages, rows if rows > 1 else 0)
    b.set(core.used[bank], used := build.add(core.used[bank].expr, build.mul(size, rows)))
    amount = f"{known:,} bytes, more" if (known := build.int_of(used)) else "more"
    message = (
        f"with {area.name}, the buffers in {bank} take {amount} than the {BANKS[bank]:,} bytes that a kernel may use"
    )
    b.claim(build.le(used, BANKS[bank]), "capacity", message)
    limits = [(-1, _MAX_BUFFERS, "buffers"), (call.template(0), _MAX_AT_POSITION, "queue buffers at one position")]
    for position, most, what in limits[: 1 + area.is_queue]:
        b.set(core.buffers[position], made := build.add(core.buffers[position].expr, rows if position >= 0 else 1))
        b.claim(build.le(made, most), "capacity", f"with {area.name}, there are more than {most} {what}")
    memory.store(b, holder, Pointer((area,)))
    return scalar(build.TRUE)


def _bank(call: Call) -> Operand:
    """The start of a whole memory, for tensors that the source places by hand."""
    position = call.choice(0, "the position")
    bank = _roles(call, position, position)[0]
    area = call.core.area(bank, bank.lower(), bank, 1, build.const(BANKS[bank]))
    return Value(PointerTo(SCALARS[DType.U8]), (Pointer((area,)),))


def _position(call: Call) -> Operand:
    names = ("GM", "VECCALC", "A1", "A2", "B2", "CO1")
    return scalar(build.const(POSITIONS.index(names[call.choice(0, "the memory")]), DType.I32))


def _area(call: Call, target: Target) -> Area:
    if not isinstance(target, Area):
        raise call.cx.error("a buffer or queue is used before InitBuffer")
    return target


def _tensor(call: Call, row: Expr = build.ZERO) -> Operand:
    """The whole of one buffer, as the tensor type that is the first template argument."""
    ctype, pointer = call.explicit[0], objects.load(call.cx, call.arguments[0]).pointer
    assert isinstance(ctype, CType)
    size = memory.through(call.b, pointer, lambda target: _area(call, target).size)
    assert isinstance(size, Expr)
    count = (
        build.mul(size, 2) if is_packed(bare(ctype)) else build.floordiv(size, element_dtype(call.cx, bare(ctype)).size)
    )
    return Value(bare(ctype), (pointer, build.cast(row, I64), build.cast(count, U32)))


def _take(call: Call) -> Operand:
    _, source, target = _roles(call, call.template(0), call.template(1))

    def take(queue: Target) -> Leaf:
        row = build.var(INDEX, loc=call.b.loc)
        op = "dequeue" if call.template(2) else "alloc"
        call.b.emit(Sync(op, source, target, build.ZERO, _area(call, queue).name, 0, row, loc=call.b.loc))
        return row

    row = memory.through(call.b, objects.load(call.cx, call.arguments[0]).pointer, take)
    assert isinstance(row, Expr)
    return _tensor(call, row)


def _give(call: Call) -> Operand:
    _, source, target = _roles(call, call.template(0), call.template(1))
    depth, tensor, b = call.template(2), call.tensor(1), call.b
    pointer = objects.load(call.cx, call.arguments[0]).pointer
    if pointer.number != tensor.pointer.number:
        message = f"a tensor of {tensor.name} is given to another queue"
        b.claim(build.eq(pointer.number, tensor.pointer.number), "sync", message)

    def give(queue: Target) -> Leaf:
        area = _area(call, queue)
        op, most = ("free", 0) if depth < 0 else ("enqueue", depth or area.rows)
        b.emit(Sync(op, source, target, tensor.row, area.name, most, loc=b.loc))
        return build.ZERO

    memory.through(b, pointer, give)
    return scalar(build.TRUE)


def _steps(call: Call, count: Expr) -> Expr:
    """How far a tensor's pointer moves for `count` elements."""
    if not is_packed(call.arguments[0].type):
        return count
    call.b.claim(build.eq(build.rem(count, 2), 0), "align", "a tensor of int4b_t starts in the middle of a byte")
    return build.div(count, 2)


def _moved(call: Call) -> Operand:
    value = objects.contents(call.cx, call.arguments[0])
    _, row, size = value.leaves
    assert isinstance(size, Expr)
    count = call.number(1, U32)
    pointer = value.pointer.advanced(_steps(call, count), element_dtype(call.cx, value.type).size)
    return Value(value.type, (pointer, row, build.sub(size, count)))


def _element(call: Call) -> Operand:
    """A pointer for the scalar unit, which counts from the start of all the rows."""
    tensor = call.tensor(0, "UB")
    pointer = tensor.pointer.advanced(call.integer(1), tensor.dtype.size)

    def row_start(target: Target) -> Leaf:
        area = _area(call, target)
        if area.rows > 1 or build.int_of(area.size) is None:
            inside = build.and_(build.ge(place := pointer.offset.to_expr(), 0), build.lt(place, area.size))
            call.b.claim(inside, "bounds", f"this element is outside its buffer in {area.name}")
        return build.mul(build.mod(tensor.row, area.rows), area.room // BLOCK_BYTES)

    start = memory.through(call.b, pointer, row_start)
    assert isinstance(start, Expr)
    return Value(bare(call.arguments[0].type.members[0].type), (pointer.moved(as_poly(start) * BLOCK_BYTES),))


def _event(call: Call) -> Operand:
    """The lowest flag that has not been allocated."""
    cell = call.core.events[EVENTS[call.choice(0, "the event")]]
    taken = call.constant(cell.expr, "the set of allocated flags")
    flag = (~taken & (taken + 1)).bit_length() - 1
    call.b.claim(build.le(flag, _MAX_FLAG), "sync", f"all {_MAX_FLAG + 1} flags of this event are in use")
    if call.choice(1, "the kind"):
        call.b.set(cell, build.const(taken | 1 << flag))
    return scalar(build.const(flag, I8))


def _release(call: Call) -> Operand:
    cell = call.core.events[EVENTS[call.choice(0, "the event")]]
    call.b.set(cell, build.and_(cell.expr, build.not_(build.binary("shl", 1, call.integer(1)))))
    return NOTHING


def _flag(op: str, call: Call) -> Operand:
    if len(call) == 1:
        source, target = EVENTS[call.template(0)]
    else:
        source, target = ((*PIPES, "ALL")[call.choice(k, "the pipe")] for k in range(2))
    flag = call.integer(len(call) - 1)
    inside = build.and_(build.ge(flag, 0), build.le(flag, _MAX_FLAG))
    call.b.claim(inside, "sync", f"a flag's number is outside 0 to {_MAX_FLAG}")
    call.b.emit(Sync(op, source, target, flag, loc=call.b.loc))
    return NOTHING


def _cross_flag(op: str, call: Call) -> Operand:
    pipe, flag = (*PIPES, "S")[call.template(1)] if op == "signal" else "S", call.integer(0)
    if op == "signal" and call.template(0) != _PAIR_MODE:
        raise call.refused(
            f"in mode {call.template(0)}", "only mode 2, between a cube core and its vector cores, lifts"
        )
    call.b.claim(build.const(op == "await" or pipe != "S", DType.BOOL), "sync", "this pipe cannot set such a flag")
    inside = build.and_(build.ge(flag, 0), build.le(flag, _MAX_CROSS_FLAG))
    call.b.claim(inside, "sync", f"a flag's number is outside 0 to {_MAX_CROSS_FLAG}")
    call.b.emit(Sync(op, pipe, "S", build.mod(flag, _MAX_CROSS_FLAG + 1), loc=call.b.loc))
    return NOTHING


def _part(call: Call) -> Operand:
    value, core = objects.load(call.cx, call.arguments[0]), call.core
    element = getattr(bare(value.type), "to", None)
    if not isinstance(element, Scalar):
        return value
    return Value(
        value.type, (core.workspaces.part_at(call.b, core.estimator, value.pointer, element.dtype, call.integer(1)),)
    )


def _drain(call: Call) -> Operand:
    pipe = (*PIPES, "ALL")[call.choice(0, "the pipe") if len(call) else call.template(0)]
    call.b.claim(build.const(pipe != "S", DType.BOOL), "sync", "the scalar pipe has no barrier")
    call.b.emit(Sync("drain", pipe, pipe, build.ZERO, loc=call.b.loc))
    return NOTHING


def _flush(call: Call) -> Operand:
    call.b.emit(Sync("flush", "S", "S", build.ZERO if call.template(0) else build.ONE, loc=call.b.loc))
    return NOTHING


def _atomic(op: str | None, call: Call) -> Operand:
    core = call.core
    if op is not None:
        call.b.set(core.atomic, build.const(ATOMICS.index(op)))
    if op != "":
        ctype = call.explicit[0] if call.explicit else None
        if not isinstance(ctype, CType) or not ctype.slots or not ctype.slots[0].dtype:
            raise call.refused("without an element type", "give it as a template argument")
        call.b.set(core.atomic_type, build.const(list(DType).index(ctype.slots[0].dtype)))
    return NOTHING


def _scale(call: Call) -> Operand:
    is_one = len(call) == 1 and build.constant_of(call.number(0, DType.F16)) == 1
    call.b.set(call.core.has_unit_scale, build.TRUE if is_one else build.FALSE)
    return NOTHING


def _mask_mode(counting: bool, call: Call) -> Operand:
    call.b.set(call.core.counting, build.TRUE if counting else build.FALSE)
    return NOTHING


def set_mask(call: Call, lanes: Expr, low: Expr = ALL_BITS, high: Expr = ALL_BITS) -> Operand:
    for cell, value in zip((call.core.lanes, *call.core.bits), (lanes, low, high), strict=True):
        if cell.value != value:
            call.b.set(cell, value)
    return NOTHING


def _set_vector_mask(call: Call) -> Operand:
    if len(call) == 1 or call.constant(call.core.counting.expr, "the mask mode"):
        return set_mask(call, call.integer(len(call) - 1))
    return set_mask(call, build.const(128), call.number(1, U64), call.number(0, U64))


def _whole_bytes(call: Call) -> Operand:
    if is_packed(call.arguments[0].type):
        raise call.cx.unsupported("a single element of int4b_t", "read or write its byte, with ReinterpretCast")
    return NOTHING


def _is_cube(call: Call) -> Operand:
    call.core.asked_kind = True
    return scalar(build.TRUE if call.core.role.is_cube else build.FALSE)


def _refused(construct: str, remedy: str, call: Call) -> Operand:
    raise call.cx.unsupported(construct or f"{call.name}, which waits for other cores", remedy)


FUNCTIONS: dict[str, Function] = {
    "__reserve": _reserve,
    "__bank": _bank,
    "__position": _position,
    "__tensor": _tensor,
    "__take": _take,
    "__give": _give,
    "__moved": _moved,
    "__steps": lambda call: scalar(_steps(call, call.number(1, I64))),
    "__element": _element,
    "__event": _event,
    "__release": _release,
    "__whole_bytes": _whole_bytes,
    "__is_cube": _is_cube,
    "__reset": partial(_refused, "a TPipe that is reset or destroyed", "use one set of buffers throughout"),
    **dict.fromkeys(
        ("SyncAll", "IBSet", "IBWait"),
        partial(_refused, "", "split the kernel in two at this point"),
    ),
    **dict.fromkeys(("SetFlag", "set_flag"), partial(_flag, "set")),
    **dict.fromkeys(("WaitFlag", "wait_flag"), partial(_flag, "wait")),
    **dict.fromkeys(("PipeBarrier", "pipe_barrier"), _drain),
    "DataCacheCleanAndInvalid": _flush,
    **{f"SetAtomic{op.title()}": partial(_atomic, op) for op in ATOMICS[1:]},
    **dict.fromkeys(("SetAtomicNone", "DisableDmaAtomic"), partial(_atomic, "")),
    "SetAtomicType": partial(_atomic, None),
    "SetDeqScale": _scale,
    "SetMaskCount": partial(_mask_mode, True),
    "SetMaskNorm": partial(_mask_mode, False),
    "SetVectorMask": _set_vector_mask,
    "ResetMask": lambda call: set_mask(call, build.const(128)),
    **dict.fromkeys(("GetSubBlockIdx", "get_subblockid"), lambda call: scalar(build.const(call.core.role.part, I64))),
    "GetSubBlockNum": lambda call: scalar(build.const(call.core.role.parts, I64)),
    "get_block_idx": lambda _: scalar(build.cast(build.block_index(0), I64)),
    "CrossCoreSetFlag": partial(_cross_flag, "signal"),
    "CrossCoreWaitFlag": partial(_cross_flag, "await"),
    "__part": _part,
    **dict.fromkeys(("GetBlockNum", "get_block_num"), lambda _: scalar(build.cast(build.grid_size(0), I64))),
}
