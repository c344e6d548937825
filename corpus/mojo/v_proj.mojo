"""The value projection, half a warp to a row, summed by a butterfly of shuffles."""

from max.gpu import block_idx, thread_idx
from max.gpu.primitives import warp

comptime THREADS = 64
comptime STEPS = 4
comptime LANES = 1 << STEPS
comptime WIDTH = 8


def v_proj(
    x: Pointer[Float32, ImmutAnyOrigin],
    weight: Pointer[Float16, ImmutAnyOrigin],
    bias: Pointer[Float16, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    rows: Int32,
    n: Int32,
):
    var lane = thread_idx.x % LANES
    var row = block_idx.x * (THREADS // LANES) + thread_idx.x // LANES

    # Lanes past the last row stay for the shuffles.
    var total: Float32 = 0
    if row < Int(rows):
        for j in range(lane * WIDTH, Int(n), LANES * WIDTH):
            var w = weight.unsafe_load[width=WIDTH, alignment=16](row * Int(n) + j).cast[DType.float32]()
            total += (w * x.unsafe_load[width=WIDTH, alignment=16](j)).reduce_add()

    comptime for step in range(STEPS):
        total += warp.shuffle_xor(total, UInt32(1 << step))
    if lane == 0 and row < Int(rows):
        y[unsafe_offset=row] = total + Float32(bias[unsafe_offset=row])
