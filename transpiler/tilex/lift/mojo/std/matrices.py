"""NVIDIA's matrix instructions. Each warp's fragments are gathered into one tile of shape (warps, rows, columns)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

from tilex.ir import build, walk
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr, Take, Var
from tilex.ir.poly import Poly
from tilex.ir.types import BF16, F16, F32, DType
from tilex.lift.mojo import numbers
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.library import Call, function, method
from tilex.lift.mojo.std.layouts import coordinates
from tilex.lift.mojo.std.pointers import address, claim_aligned, scalar_type
from tilex.lift.mojo.std.tensors import OLD, element, elements, new_tensor, tensor_of
from tilex.lift.mojo.std.vectors import width_of
from tilex.lift.mojo.values import Layout, Place, SimdType, Tensor, Vector, dtype_of, integer, scalar
from tilex.lift.threads import simd
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.pointers import Pointer, granule, in_units

ROWS, COLUMNS = 16, 8
#: The lanes that share a row, and the rows of one 8 x 8 block.
_QUAD, _SIDE = 4, 8
_DEPTHS = {F16: (8, 16), BF16: (8, 16), F32: (4, 8)}


@dataclass(frozen=True)
class _Fragment:
    """How a matrix lies over a warp: each group of four lanes holds a row, `pack` neighbours to a register."""

    rows: int
    columns: int
    pack: int

    @property
    def per_lane(self) -> int:
        return self.rows * self.columns // SIMD_WIDTH


@lru_cache(maxsize=256)
def _position(fragment: _Fragment, lane: Expr, k: int) -> tuple[Expr, Expr]:
    """The row and column of a lane's element `k`."""
    register, within = divmod(k, fragment.pack)
    across, down = divmod(register, fragment.rows // _SIDE)
    column = build.add(build.mul(build.mod(lane, _QUAD), fragment.pack), within + across * _QUAD * fragment.pack)
    return build.add(build.floordiv(lane, _QUAD), down * _SIDE), column


@lru_cache(maxsize=16)
def _holders(fragment: _Fragment, warps: int, transposed: bool) -> tuple[Expr, Expr]:
    """For each element of every warp's matrix, the thread that holds it and its place among that thread's."""
    rows, columns, pack = fragment.rows, fragment.columns, fragment.pack
    extents = (warps, *((columns, rows) if transposed else (rows, columns)))
    warp, row, column = (build.iota(extent, axis, 3) for axis, extent in enumerate(extents))
    row, column = (column, row) if transposed else (row, column)
    quad = build.mod(build.floordiv(column, pack), _QUAD)
    holder = build.total([build.mul(warp, SIMD_WIDTH), build.mul(build.mod(row, _SIDE), _QUAD), quad])
    register = build.add(build.mul(build.floordiv(column, _QUAD * pack), rows // _SIDE), build.floordiv(row, _SIDE))
    return holder, build.add(build.mul(register, pack), build.mod(column, pack))


@lru_cache(maxsize=64)
def _gathered(fragment: _Fragment, threads: int, lanes: tuple[Expr, ...], transposed: bool) -> Expr:
    holder, which = _holders(fragment, -(-threads // SIMD_WIDTH), transposed)
    *others, matrix = (build.take(build.broadcast(lane, (threads,)), [holder]) for lane in lanes)
    for k, other in reversed(list(enumerate(others))):
        matrix = build.select(build.eq(which, k), other, matrix)
    return matrix


_RESULT = _Fragment(ROWS, COLUMNS, 2)


def _operands(dtype: DType, depth: int) -> tuple[_Fragment, _Fragment]:
    """Of the left matrix, and of the right one's transpose."""
    if depth not in _DEPTHS.get(dtype, ()):
        remedy = "tilex knows m16n8k8 and m16n8k16 for Float16 and BFloat16, and m16n8k4 and m16n8k8 for Float32"
        raise UnsupportedError(f"an mma of {dtype} with these fragments", remedy=remedy)
    return _Fragment(ROWS, depth, 4 // dtype.size), _Fragment(COLUMNS, depth, 4 // dtype.size)


def _multiply_add(b: Builder, left: Vector, right: Vector, sums: Vector) -> Vector:
    first, second = _operands(left.dtype, len(left.lanes) * SIMD_WIDTH // ROWS)
    if (right.dtype, len(right.lanes), len(sums.lanes)) != (left.dtype, second.per_lane, _RESULT.per_lane):
        _operands(left.dtype, 0)
    simd.require_whole_groups(b, "mma")
    matrices = _gathered(first, b.size, left.lanes, False), _gathered(second, b.size, right.lanes, True)
    product = build.located(build.dot(*matrices, tf32=True), b.loc)
    own = [build.take(product, [simd.group(b), *_position(_RESULT, simd.lane(b), k)]) for k in range(_RESULT.per_lane)]
    return numbers.vector(numbers.lanewise(build.add, numbers.vector(sums, F32), Vector(tuple(own))), sums.dtype)


@function("mma")
def _mma(call: Call) -> None:
    call.params()
    result, *operands = call.places("d a b c")
    total = _multiply_add(call.b, *(numbers.vector(call.c.load(operand)) for operand in operands))
    if not isinstance(result, Place):
        raise InputError("the first argument of mma is a variable")
    call.c.assign(result, total)


def _address_in(b: Builder, pointer: Pointer, lane: Expr) -> Pointer:
    """The pointer that another lane of the warp holds."""
    if len(pointer.targets) > 1 and pointer.number.shape:
        raise UnsupportedError("ld_matrix from different buffers in one warp")
    unit = granule(pointer.offset) or 1
    offset = in_units(pointer.offset, unit)
    if any(isinstance(part, Var | Take) and part.shape for part in walk.postorder([offset])):
        return replace(pointer, offset=Poly.of(simd.shuffle(b, offset, lane)) * unit)
    other = build.add(build.mul(simd.group(b), SIMD_WIDTH), lane)
    return replace(pointer, offset=Poly.of(walk.substitute(offset, {b.thread: other})) * unit)


@function("ld_matrix")
def _load_matrices(call: Call) -> Vector:
    """Lanes 8j to 8j + 7 give the addresses of the rows of block j, each 16 bytes long."""
    b, start = call.b, address(call.arg("ptr"))
    width, transposed = call.params("simd_width transpose?")
    dtype, lane = scalar_type(start), simd.lane(b)
    pack = max(4 // dtype.size, 1)
    if width_of(width) not in (pack, 2 * pack, 4 * pack) or (numbers.literal(transposed) and pack != 2):
        raise UnsupportedError("this form of ld_matrix", remedy="load one, two or four blocks")
    simd.require_whole_groups(b, "ld_matrix")
    claim_aligned(call.c, start.pointer, 16)
    lanes, address_in = [], cache(partial(_address_in, b, start.pointer))
    for k in range(width_of(width)):
        row, column = _position(_Fragment(_SIDE, _QUAD * pack, pack), lane, k % pack)
        row, column = (column, row) if numbers.literal(transposed) else (row, column)
        source = address_in(build.add(row, k // pack * _SIDE)).advanced(column, dtype.size)
        lanes.append(numbers.vector(call.c.load(Place(source, SimdType(dtype)))).scalar)
    return Vector(tuple(lanes))


@dataclass(frozen=True)
class _TensorCore:
    result: DType
    operand: DType
    depth: int
    transposed: bool
    name: str = "a TensorCore"

    def places(self, c: Context, tile: Tensor, role: str) -> list[Place]:
        """A lane's elements of the matrix `a`, `b`, `c` or `d`."""
        fragment = dict(zip("ab", _operands(self.operand, self.depth), strict=True)).get(role, _RESULT)
        order = -1 if role == "b" and not self.transposed else 1
        if tile.layout.counts[::order] != (fragment.rows, fragment.columns) or len(tile.lanes) > 1:
            raise UnsupportedError(f"a TensorCore operand {role} that is not one instruction's tile")
        return [element(c, tile, _position(fragment, simd.lane(c.b), k)[::order]) for k in range(fragment.per_lane)]


@function("TensorCore")
def _tensor_core(call: Call) -> _TensorCore:
    result, operand, shape, transposed = call.params("out_type in_type shape transpose_b?")
    *sides, depth = (integer(extent, "an instruction's shape") for extent in coordinates([shape]))
    _operands(dtype_of(operand), depth if sides == [ROWS, COLUMNS] else 0)
    return _TensorCore(dtype_of(result), dtype_of(operand), depth, bool(numbers.literal(transposed)))


def _registers(c: Context, value: Vector) -> Tensor:
    layout = Layout.dense([build.ONE, build.const(len(value.lanes))])
    tensor = new_tensor(c, OLD, value.dtype, layout, "LOCAL")
    for place, lane in zip(elements(c, tensor), value.lanes, strict=True):
        c.assign(place, scalar(lane))
    return tensor


def _held(c: Context, places: Sequence[Place]) -> Vector:
    return Vector(tuple(lane for place in places for lane in numbers.vector(c.load(place)).lanes))


@method(_TensorCore, "load_a load_b load_c")
def _load_fragment(core: _TensorCore, call: Call) -> Tensor:
    call.params()
    value = _held(call.c, core.places(call.c, tensor_of(call.arg("tile")), call.name[-1]))
    return _registers(call.c, numbers.vector(value, core.result if call.name == "load_c" else core.operand))


@method(_TensorCore, "store_d")
def _store_fragment(core: _TensorCore, call: Call) -> None:
    tile, held = map(tensor_of, call.args("d_dst d_src"))
    value = numbers.vector(_held(call.c, list(elements(call.c, held))), tile.dtype, _RESULT.per_lane)
    for place, lane in zip(core.places(call.c, tile, "d"), value.lanes, strict=True):
        call.c.assign(place, scalar(lane))


@method(_TensorCore, "mma_op")
def _multiply_fragments(core: _TensorCore, call: Call) -> Tensor:
    operands = [_held(call.c, list(elements(call.c, tensor_of(held)))) for held in call.args("a b c")]
    return _registers(call.c, _multiply_add(call.b, *operands))
