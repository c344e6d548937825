"""The key projection. It has few rows, so each gets a whole block."""

from max.gpu import block_idx, thread_idx
from max.gpu.primitives import block

comptime THREADS = 128
comptime WIDTH = 4


def k_proj(
    x: Pointer[Float32, ImmutAnyOrigin],
    weight: Pointer[Float16, ImmutAnyOrigin],
    bias: Pointer[Float16, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    n: Int32,
):
    var row = block_idx.x
    var partial: Float32 = 0
    for j in range(thread_idx.x * WIDTH, Int(n), THREADS * WIDTH):
        var w = weight.unsafe_load[width=WIDTH, alignment=8](row * Int(n) + j).cast[DType.float32]()
        partial += (w * x.unsafe_load[width=WIDTH, alignment=16](j)).reduce_add()

    var total = block.sum[block_size=THREADS, broadcast=False](partial)
    if thread_idx.x == 0:
        y[unsafe_offset=row] = total + Float32(bias[unsafe_offset=row])
