"""RMS normalisation, one block to a row."""

from max.gpu import block_idx, thread_idx
from max.gpu.primitives import block
from std.math import rsqrt

comptime THREADS = 128
comptime WIDTH = 4


def rms_norm(
    x: Pointer[Float32, ImmutAnyOrigin],
    weight: Pointer[Float16, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    n: Int32,
    eps: Float32,
):
    var source = x.unsafe_offset(block_idx.x * Int(n))
    var target = y.unsafe_offset(block_idx.x * Int(n))

    var squares = SIMD[DType.float32, WIDTH](0)
    for j in range(thread_idx.x * WIDTH, Int(n), THREADS * WIDTH):
        var v = source.unsafe_load[width=WIDTH, alignment=16](j)
        squares += v * v
    var total = block.sum[block_size=THREADS, broadcast=True](squares.reduce_add())
    var scale = rsqrt(total / Float32(n) + eps)

    for j in range(thread_idx.x * WIDTH, Int(n), THREADS * WIDTH):
        var gain = weight.unsafe_load[width=WIDTH, alignment=8](j).cast[DType.float32]()
        target.unsafe_store[alignment=16](j, source.unsafe_load[width=WIDTH, alignment=16](j) * scale * gain)
