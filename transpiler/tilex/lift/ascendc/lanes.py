"""Which elements a vector instruction works on: the first `count`, or masked lanes of strided repeats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilex.ir import build
from tilex.ir.ops import Expr
from tilex.ir.types import INDEX, U64, Shape
from tilex.lift.ascendc.core import ALL_BITS, BLOCK_BYTES, MAX_REPEATS, REPEAT_BYTES, Call, Tensor
from tilex.lift.ascendc.instruction import below
from tilex.lift.ascendc.resources import set_mask
from tilex.lift.cpp import objects
from tilex.lift.cpp.ctype import SCALARS
from tilex.lift.cpp.operands import Place

_DENSE = build.const(REPEAT_BYTES // BLOCK_BYTES)


@dataclass(frozen=True)
class Strides:
    """From one 32 bytes of a repeat to the next, and from one repeat to the next, in units of 32 bytes."""

    block: Expr = build.ONE
    repeat: Expr = _DENSE


@dataclass(frozen=True)
class Lanes:
    """A tile of `count` elements; or of `count` repeats, one a row, of which each could have `width` lanes."""

    shape: Shape
    count: Expr
    mask: Expr
    width: int = 0

    @property
    def repeat(self) -> Expr:
        return build.iota(self.shape[0], 0, 2) if len(self.shape) == 2 else build.ZERO

    @property
    def lane(self) -> Expr:
        return build.iota(self.shape[-1], len(self.shape) - 1, len(self.shape))

    @property
    def position(self) -> Expr:
        """Each element's number, counting all the lanes of earlier repeats."""
        return build.add(build.mul(self.repeat, self.width), self.lane)

    def index(self, tensor: Tensor, strides: Strides) -> Expr:
        lane, per_block = self.lane, tensor.per_block
        if strides.block != build.ONE and self.shape[-1] > per_block:
            block = build.mul(build.floordiv(lane, per_block), strides.block)
            lane = build.add(build.mul(block, per_block), build.mod(lane, per_block))
        return build.add(build.mul(self.repeat, build.mul(strides.repeat, per_block)), lane)


def counted(call: Call, count: Expr, tensors: Sequence[Tensor], multiple: int = 1) -> Lanes:
    room = min(tensor.room for tensor in tensors)
    extent = call.core.extent(count, room, what=f"the count of this {call.name}")
    extent = -(-extent // multiple) * multiple
    call.b.set(call.core.counting, build.FALSE)
    set_mask(call, build.const(128))
    return Lanes((extent,), count, below(build.iota(extent), count))


def repeated(
    call: Call, mask: int | None, repeats: Expr, operands: Sequence[tuple[Tensor, Strides]], *, whole: bool = False
) -> Lanes:
    """`mask` is the position of that argument, or None for every lane. With `whole`, no lane leaves the tile."""
    core = call.core
    width = REPEAT_BYTES // max(2, *(tensor.dtype.size for tensor, _ in operands))
    count, low, high = (build.const(width), ALL_BITS, ALL_BITS) if mask is None else _mask(call, mask, width)
    counting = mask is not None and call.constant(core.counting.expr, "the mask mode")
    limits: list[float] = [] if counting else [MAX_REPEATS]
    for tensor, strides in operands:
        if (step := core.estimator.bounds(strides.repeat)[0]) >= 1:
            limits.append(-(-tensor.room // (step * tensor.per_block)))
    repeats = build.cdiv(count, width) if counting else repeats
    rows = core.extent(repeats, *limits or [MAX_REPEATS], what=f"the number of repeats of this {call.name}")
    lanes = width if counting else core.extent(count, width, what=f"the mask of this {call.name}")
    shape = (rows,) * (rows > 1) + (width if whole else lanes,)
    tile = Lanes(shape, repeats, build.TRUE, width)
    if counting:
        return Lanes(shape, repeats, below(tile.position, count), width)
    active = build.and_(below(tile.repeat, repeats), below(tile.lane, count))
    if (low, high) != (ALL_BITS, ALL_BITS):
        word = build.select(below(tile.lane, build.const(64)), low, high)
        bit = build.and_(build.binary("shr", word, build.cast(build.mod(tile.lane, 64), U64)), 1)
        active = build.and_(active, build.ne(bit, 0))
    return Lanes(shape, repeats, active, width)


def _mask(call: Call, position: int, width: int) -> tuple[Expr, Expr, Expr]:
    """A count of lanes and a bit for each, from the argument or, if the call says so, from the register."""
    core = call.core
    counting = call.constant(core.counting.expr, "the mask mode")
    if call.template(int(call.name.startswith("Reduce") and call.name[6:] in ("Repeat", "DataBlock")), 1):
        if call.is_number(position):
            set_mask(call, call.integer(position))
        else:
            start = objects.load(call.cx, call.arguments[position]).pointer
            words = [
                objects.load(call.cx, Place(SCALARS[U64], start.moved(8 * k))).expr for k in range(-(-width // 64))
            ]
            set_mask(call, *([build.cast(words[0], INDEX)] if counting else [build.const(width), *words]))
        count = core.lanes.expr
    else:
        count = core.lanes.expr if counting else build.minimum(core.lanes.expr, width)
    low, high = (cell.expr for cell in core.bits)
    if (first := build.int_of(low)) is not None and (second := build.int_of(high)) is not None and not counting:
        pattern = (first | second << 64) & ((1 << width) - 1)
        if pattern + 1 == 1 << pattern.bit_length():
            return count if low == high else build.minimum(count, pattern.bit_length()), ALL_BITS, ALL_BITS
    return count, low, high


def require_no_overlap(
    call: Call,
    lanes: Lanes,
    written: tuple[Tensor, Strides],
    read: tuple[Tensor, Strides],
    *,
    sums: bool = False,
    in_place: bool = True,
) -> None:
    """Claim that no repeat reads what an earlier one wrote. With `sums`, each repeat writes only one result."""
    (target, out), (source, into) = written, read
    if set(target.areas).isdisjoint(source.areas):
        return
    gap = (source.pointer.offset - target.pointer.offset).to_expr()
    sizes = target.dtype.size, source.dtype.size
    if not lanes.width:
        apart = build.or_(
            build.ge(gap, build.mul(lanes.count, sizes[0])), build.le(gap, build.mul(lanes.count, -sizes[1]))
        )
        same_place = build.eq(gap, 0) if sizes[0] <= sizes[1] else build.le(lanes.count, 64)
        fine = build.or_(apart, same_place) if in_place else apart
    elif len(lanes.shape) == 1:
        return
    else:

        def reach(tensor: Tensor, strides: Strides) -> Expr:
            blocks = (lanes.shape[1] - 1) // tensor.per_block
            return build.mul(build.add(build.mul(strides.block, blocks), 1), BLOCK_BYTES)

        later = build.add(build.iota(lanes.shape[0] - 1), 1)
        start = build.add(gap, build.mul(later, build.mul(into.repeat, BLOCK_BYTES)))
        step = out.repeat if sums else build.mul(out.repeat, BLOCK_BYTES)
        end = build.add(build.mul(build.sub(later, 1), step), step if sums else reach(target, out))
        clear = build.or_(build.ge(start, end), build.le(build.add(start, reach(source, into)), 0))
        fine = build.implies(below(later, lanes.count), clear)
    same = build.eq(target.pointer.number, source.pointer.number)
    if target.row != source.row:
        if all(area.rows > 1 for area in target.areas):  # whether they are one buffer is known only as it runs
            same = build.and_(same, build.ne(gap, 0))
        same = build.and_(same, build.eq(target.row, source.row))
    call.b.claim(build.implies(same, fine), "race", f"{call.name} overwrites part of its source in {source.name}")
