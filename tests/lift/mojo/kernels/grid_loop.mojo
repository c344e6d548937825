from layout import TileTensor
from layout.tile_layout import row_major
from max.algorithm.functional import elementwise
from max.gpu.host import DeviceContext
from std.utils.coord import Coord

comptime Rows = TileTensor[DType.float32, type_of(row_major[7, 9]()), MutAnyOrigin]


def widths(y: Rows, x: Rows, ctx: DeviceContext) raises:
    def step[width: Int, alignment: Int = 1](at: Coord) {var}:
        var first = Int(at[0].value()) * 9 + Int(at[1].value())
        y.ptr.unsafe_store(first, x.ptr.unsafe_load[width=width](first) + Float32(width))

    elementwise[simd_width=2, target="gpu"](step, Coord(7, 9), ctx)
    ctx.synchronize()
