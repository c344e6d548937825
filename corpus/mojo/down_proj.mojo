"""The down projection. Its rows are long, so a block splits each among its warps and sums in two stages."""

from max.gpu import WARP_SIZE, block_idx, lane_id, thread_idx
from max.gpu.primitives import warp
from max.gpu.sync import barrier
from std.memory import stack_allocation

comptime THREADS = 256
comptime WARPS = THREADS // WARP_SIZE
comptime ROWS = 2
comptime WIDTH = 8


def down_proj(
    x: Pointer[Float32, ImmutAnyOrigin],
    weight: Pointer[Float16, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    rows: Int32,
    n: Int32,
):
    var partials = stack_allocation[ROWS * WARPS, Float32, address_space=AddressSpace.SHARED]()
    var tid = thread_idx.x
    var first = block_idx.x * ROWS

    var sums = SIMD[DType.float32, ROWS](0)
    for j in range(tid * WIDTH, Int(n), THREADS * WIDTH):
        var v = x.unsafe_load[width=WIDTH, alignment=16](j)
        comptime for r in range(ROWS):
            if first + r < Int(rows):
                var w = weight.unsafe_load[width=WIDTH, alignment=16]((first + r) * Int(n) + j)
                sums[r] += (w.cast[DType.float32]() * v).reduce_add()

    comptime for r in range(ROWS):
        var share = warp.sum(sums[r])
        if lane_id() == 0:
            partials[unsafe_offset=r * WARPS + tid // WARP_SIZE] = share
    barrier()

    if tid < ROWS and first + tid < Int(rows):
        y[unsafe_offset=first + tid] = partials.unsafe_load[width=WARPS](tid * WARPS).reduce_add()
