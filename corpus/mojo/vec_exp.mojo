"""The exponential of each element. Only the last block tests the edge."""

from max.gpu import block_idx, thread_idx
from std.math import exp

comptime THREADS = 256
comptime WIDTH = 4
comptime TILE = THREADS * WIDTH


def vec_exp(x: Pointer[Float32, ImmutAnyOrigin], y: Pointer[Float32, MutAnyOrigin], n: Int32):
    var start = block_idx.x * TILE
    if start + TILE <= Int(n):
        var i = start + thread_idx.x * WIDTH
        y.unsafe_store[alignment=16](i, exp(x.unsafe_load[width=WIDTH, alignment=16](i)))
    else:
        for i in range(start + thread_idx.x, Int(n), THREADS):
            y[unsafe_offset=i] = exp(x[unsafe_offset=i])
