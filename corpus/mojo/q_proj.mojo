"""The query projection, one warp to a row, with 16-byte loads of the weights."""

from max.gpu import WARP_SIZE, block_dim, block_idx, lane_id, thread_idx
from max.gpu.primitives import warp

comptime WIDTH = 8


def q_proj(
    x: Pointer[Float32, ImmutAnyOrigin],
    weight: Pointer[Float16, ImmutAnyOrigin],
    bias: Pointer[Float16, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    rows: Int32,
    n: Int32,
):
    var row = block_idx.x * block_dim.y + thread_idx.y
    if row >= Int(rows):
        return

    var weights = weight.unsafe_offset(row * Int(n))
    var acc = SIMD[DType.float32, WIDTH](0)
    for j in range(lane_id() * WIDTH, Int(n), WARP_SIZE * WIDTH):
        var w = weights.unsafe_load[width=WIDTH, alignment=16](j).cast[DType.float32]()
        acc = w.fma(x.unsafe_load[width=WIDTH, alignment=16](j), acc)

    var total = warp.sum(acc.reduce_add())
    if lane_id() == 0:
        y[unsafe_offset=row] = total + Float32(bias[unsafe_offset=row])
