"""The functions of SIMD-group matrices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tilex.ir import build, types
from tilex.ir.errors import UnsupportedError
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr, Select, Take
from tilex.ir.poly import Poly
from tilex.lift.cpp import conversions, objects
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import BOOL, ULONG, PointerTo, Scalar
from tilex.lift.cpp.operands import NOTHING, Operand, Place, TemplateArgument, Value
from tilex.lift.msl import typeset
from tilex.lift.msl.functions import Builtin
from tilex.lift.msl.typeset import Fragment, Vector
from tilex.lift.threads import fragments, memory, simd
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.fragments import PER_LANE, SIDE
from tilex.lift.threads.pointers import Leaf, Pointer, Target, as_poly
from tilex.lift.threads.private import Private
from tilex.lift.threads.values import choose, to_offset


def _shape(b: Builder) -> types.Shape:
    if b.size % SIMD_WIDTH:
        remedy = f"launch a multiple of {SIMD_WIDTH} threads"
        raise UnsupportedError(f"a SIMD-group matrix in a threadgroup of {b.size} threads", b.loc, remedy)
    return fragments.shape_for(b.size)


def _tile(cx: Context, operand: Operand) -> Expr:
    return fragments.widened(objects.load(cx, operand).expr, _shape(cx.b))


def diagonal(cx: Context, ctype: Fragment, value: Value) -> Value:
    shape = _shape(cx.b)
    tile = fragments.widened(build.cast(value.expr, ctype.element.dtype), shape)
    on_diagonal = build.eq(build.iota(SIDE, 1, 3), build.iota(SIDE, 2, 3))
    return Value(ctype, (build.select(on_diagonal, tile, 0),))


def _filled(cx: Context, explicit: Sequence[TemplateArgument], arguments: Sequence[Operand]) -> Value | None:
    if len(arguments) != 1 or not isinstance(arguments[0].type, Scalar):
        return None
    ctype = typeset.instantiate(cx, "simdgroup_matrix", explicit)
    assert isinstance(ctype, Fragment)
    return Value(ctype, (_tile(cx, conversions.convert(cx, arguments[0], ctype.element)),))


def product(cx: Context, result: Fragment, operands: Sequence[Operand]) -> Value:
    """The first two operands multiplied, plus the third if there is one, summed in f32."""
    left, right, *addends = (_tile(cx, operand) for operand in operands)
    simd.require_whole_groups(cx.b, "a SIMD-group matrix product")
    dtype = left.dtype if left.dtype is right.dtype else types.F32
    total = build.located(build.dot(build.cast(left, dtype), build.cast(right, dtype)), cx.b.loc)
    for addend in addends:
        total = cx.b.located(build.add(build.cast(addend, types.F32), total))
    return Value(result, (build.cast(total, result.element.dtype),))


def _multiply(count: int, cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    if len(arguments) != count or not all(isinstance(item.type, Fragment) for item in arguments):
        return None
    result = arguments[0]
    if not isinstance(result, Place) or not isinstance(result.type, Fragment):
        return None
    objects.store(cx, result, product(cx, result.type, arguments[1:]))
    return NOTHING


def _addresses(cx: Context, ctype: Fragment, arguments: Sequence[Operand]) -> Pointer:
    """Where a matrix lies in memory: each thread has the addresses of two of its elements, in row-major order."""
    b = cx.b
    start, *options = arguments
    stride = as_poly(to_offset(conversions.convert(cx, options[0], ULONG).expr)) if options else Poly(SIDE)
    origin = conversions.convert(cx, options[1], Vector(ULONG, 2)).exprs if options[1:] else [build.ZERO] * 2
    is_transposed = conversions.convert(cx, options[2], BOOL).expr if options[2:] else build.FALSE
    pointer = objects.load(cx, start).pointer
    first = (
        pointer.offset + (as_poly(to_offset(origin[1])) * stride + as_poly(to_offset(origin[0]))) * ctype.element.size
    )
    thread, per_row = build.iota(b.size, 0, 2), SIDE // PER_LANE
    row = build.floordiv(build.mod(thread, SIMD_WIDTH) if b.size > SIMD_WIDTH else thread, per_row)
    column = build.add(build.mul(build.mod(thread, per_row), PER_LANE), build.iota(PER_LANE, 1, 2))
    swap = memory.as_column(is_transposed)
    row, column = choose(swap, column, row), choose(swap, row, column)
    within = memory.as_columns(stride) * Poly.of(row) + Poly.of(column)
    return Pointer(pointer.targets, memory.as_columns(first) + within * ctype.element.size, pointer.which)


def _move(is_load: bool, cx: Context, _: object, arguments: Sequence[Operand]) -> Value | None:
    if not 2 <= len(arguments) <= 5 or not isinstance(ctype := arguments[0].type, Fragment):
        return None
    address = objects.decayed(arguments[1])
    if not isinstance(address, PointerTo) or address.to != ctype.element:
        return None
    b, shape, matrix = cx.b, _shape(cx.b), arguments[0]
    simd.require_whole_groups(b, f"a SIMD-group matrix {'load' if is_load else 'store'}")
    pointer = _addresses(cx, ctype, arguments[1:])
    if pointer.number.shape or any(isinstance(target, Private) for target in pointer.targets):
        raise cx.unsupported("a SIMD-group matrix moved through private memory, or a buffer that varies by thread")
    if not is_load:
        memory.store(b, pointer, build.reshape(_tile(cx, matrix), (b.size, PER_LANE)))
    elif isinstance(matrix, Place):
        loaded = memory.load(b, pointer, ctype.element.dtype)
        assert isinstance(loaded, Expr)
        objects.store(cx, matrix, Value(ctype, (build.reshape(build.broadcast(loaded, (b.size, PER_LANE)), shape),)))
    return NOTHING


class _LaneElements(Target):
    """The elements of a matrix variable that each thread holds, as an object of their own."""

    def __init__(self, b: Builder, matrix: Pointer, element: Scalar) -> None:
        super().__init__("thread_elements()", b.tick())
        self.matrix, self.dtype = matrix, element.dtype

    def _open(self, b: Builder, pointer: Pointer, dtype: types.DType | None) -> tuple[Expr, Expr]:
        """The matrices, and which of its elements each thread means."""
        if dtype is not self.dtype:
            raise UnsupportedError(f"the elements of a {self.dtype} SIMD-group matrix read as another type", b.loc)
        which = build.floordiv(pointer.offset.to_expr(), self.dtype.size)
        inside = build.and_(build.ge(which, 0), build.lt(which, PER_LANE))
        b.claim(inside, "bounds", f"a thread holds {PER_LANE} elements of a SIMD-group matrix")
        tile = memory.load(b, self.matrix, self.dtype)
        assert isinstance(tile, Expr)
        return fragments.widened(tile, _shape(b)), which

    def read(self, b: Builder, pointer: Pointer, dtype: types.DType | None) -> Leaf:
        return _held(b, *self._open(b, pointer, dtype))

    def write(self, b: Builder, pointer: Pointer, value: Leaf) -> None:
        tile, which = self._open(b, pointer, value.dtype if isinstance(value, Expr) else None)
        assert isinstance(value, Expr)
        if isinstance(value, Take) and value.value.shape == tile.shape and value == _held(b, value.value, which):
            value = value.value
        if not which.shape and isinstance(tile, Select) and tile.condition == _is_element(build.sub(1, which)):
            tile = fragments.widened(tile.if_true, tile.shape)  # the other element is set, so nothing older is left
        is_written = _is_element(fragments.by_element(which, tile.shape))
        memory.store(b, self.matrix, choose(is_written, fragments.widened(value, tile.shape), tile))


def _held(b: Builder, tile: Expr, which: Expr) -> Expr:
    row, column = fragments.lane_position(b.thread)
    return build.take(tile, [simd.group(b), row, build.add(column, which)])


def _is_element(which: Expr) -> Expr:
    return build.eq(build.mod(build.iota(SIDE, 2, 3), PER_LANE), which)


def _thread_elements(cx: Context, _: object, arguments: Sequence[Operand]) -> Place | None:
    if len(arguments) != 1 or not isinstance(ctype := arguments[0].type, Fragment):
        return None
    lanes = _LaneElements(cx.b, objects.place_of(cx, arguments[0]).pointer, ctype.element)
    return Place(Vector(ctype.element, PER_LANE), Pointer((lanes,)))


FUNCTIONS: dict[str, Builtin] = {
    "make_filled_simdgroup_matrix": _filled,
    "simdgroup_load": partial(_move, True),
    "simdgroup_store": partial(_move, False),
    "simdgroup_multiply": partial(_multiply, 3),
    "simdgroup_multiply_accumulate": partial(_multiply, 4),
    ".thread_elements": _thread_elements,
}
