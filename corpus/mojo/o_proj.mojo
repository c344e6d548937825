"""The output projection. A warp takes two rows, so that each load of x serves both."""

from max.gpu import WARP_SIZE, block_idx, lane_id, thread_idx
from max.gpu.primitives import warp

comptime WARPS = 4
comptime ROWS = 2
comptime WIDTH = 8


def o_proj(
    x: Pointer[Float32, ImmutAnyOrigin],
    weight: Pointer[Float16, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    rows: Int32,
    n: Int32,
):
    var first = (block_idx.x * WARPS + thread_idx.x // WARP_SIZE) * ROWS
    var sums = SIMD[DType.float32, ROWS](0)
    for j in range(lane_id() * WIDTH, Int(n), WARP_SIZE * WIDTH):
        var v = x.unsafe_load[width=WIDTH, alignment=16](j)
        comptime for r in range(ROWS):
            # A row past the edge reads the last one again, and is not stored.
            var row = min(first + r, Int(rows) - 1)
            var w = weight.unsafe_load[width=WIDTH, alignment=16](row * Int(n) + j)
            sums[r] += (w.cast[DType.float32]() * v).reduce_add()

    comptime for r in range(ROWS):
        var total = warp.sum(sums[r])
        if lane_id() == 0 and first + r < Int(rows):
            y[unsafe_offset=first + r] = total
