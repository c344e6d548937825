"""Stands in for library functions that launch a kernel from the host, and for those that today's library has dropped."""

from layout import IntTuple, Layout, LayoutTensor
from max.gpu import block_dim, global_idx, grid_dim
from std.utils import IndexList
from std.utils.coord import Coord


@fieldwise_init
struct Context(TrivialRegisterPassable):
    """Takes the place of the `DeviceContext` of a function that is built as a kernel."""

    var unused: Int

    def synchronize(self):
        pass


@always_inline
def _over_grid[
    rank: Int, //, width: Int, visit: def[lanes: Int](IndexList[rank]) capturing[_] -> None
](shape: IndexList[rank]):
    """Each thread takes `width` neighbours of the last axis, and what is left of a row one at a time."""
    var length = shape[rank - 1]
    var packs = (length + width - 1) // width
    var total = packs
    comptime for axis in range(rank - 1):
        total *= shape[axis]
    for number in range(global_idx.x, total, grid_dim.x * block_dim.x):
        var at = IndexList[rank]()
        var rest = number // packs
        comptime for back in range(2, rank + 1):
            at[rank - back] = rest % shape[rank - back]
            rest //= shape[rank - back]
        at[rank - 1] = number % packs * width
        if at[rank - 1] + width <= length:
            visit[width](at)
            continue
        while at[rank - 1] < length:
            visit[1](at)
            at[rank - 1] += 1


@always_inline
def elementwise[
    Function: def[width: Int, alignment: Int = 1](Coord) -> None, //, simd_width: Int, *, target: StaticString = "gpu"
](func: Function, shape: Coord, context: Context):
    var extents = IndexList[shape.rank]()
    comptime for axis in range(shape.rank):
        extents[axis] = Int(shape[axis].value())

    @__parameter
    def visit[lanes: Int](at: IndexList[shape.rank]):
        func[lanes](Coord(at))

    _over_grid[simd_width, visit](extents)


@always_inline
def elementwise[
    axes: Int,
    //,
    func: def[width: Int, rank: Int, alignment: Int = 1](IndexList[rank]) capturing[_] -> None,
    simd_width: Int,
    *,
    target: StaticString = "gpu",
](shape: IndexList[axes], context: Context):
    @__parameter
    def visit[lanes: Int](at: IndexList[axes]):
        func[lanes, axes](at)

    _over_grid[simd_width, visit](shape)


@always_inline
def elementwise[
    func: def[width: Int, rank: Int, alignment: Int = 1](IndexList[rank]) capturing[_] -> None,
    simd_width: Int,
    *,
    target: StaticString = "gpu",
](shape: Int, context: Context):
    elementwise[func, simd_width](IndexList[1](shape), context)


@always_inline
def vectorize[func: def[width: Int](Int) capturing[_] -> None, simd_width: Int, *, unroll_factor: Int = 1](size: Int):
    var whole = size - size % simd_width
    for start in range(0, whole, simd_width):
        func[simd_width](start)
    for start in range(whole, size):
        func[1](start)


@always_inline
def tilex_constrained[condition: Bool, message: StaticString = "a constraint fails"]():
    comptime assert condition, message


def _shape[*extents: Int]() -> IntTuple:
    var shape = IntTuple()
    comptime for axis in range(len(extents)):
        shape.append(extents[axis])
    return shape


struct LayoutTensorBuild[dtype: DType, layout: Layout = Layout(1), space: AddressSpace = AddressSpace.GENERIC](
    TrivialRegisterPassable
):
    def __init__(out self):
        pass

    def row_major[*extents: Int](self) -> LayoutTensorBuild[Self.dtype, Layout.row_major(_shape[*extents]()), Self.space]:
        return {}

    def col_major[*extents: Int](self) -> LayoutTensorBuild[Self.dtype, Layout.col_major(_shape[*extents]()), Self.space]:
        return {}

    def shared(self) -> LayoutTensorBuild[Self.dtype, Self.layout, AddressSpace.SHARED]:
        return {}

    def local(self) -> LayoutTensorBuild[Self.dtype, Self.layout, AddressSpace.LOCAL]:
        return {}

    @always_inline
    def alloc(self, out tensor: LayoutTensor[Self.dtype, Self.layout, MutAnyOrigin, address_space=Self.space]):
        tensor = type_of(tensor).stack_allocation()
