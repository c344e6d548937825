"""Adds a layer's output to the hidden state, in place."""

from layout import TileTensor
from layout.tile_layout import row_major
from max.gpu import block_idx, thread_idx

comptime THREADS = 256
comptime ITEMS = 4
comptime Vector = type_of(row_major(Int64(0)))


def residual_add(
    hidden: TileTensor[DType.float32, Vector, MutAnyOrigin],
    delta: TileTensor[DType.float32, Vector, ImmutAnyOrigin],
    n: Int32,
):
    var first = block_idx.x * THREADS * ITEMS + thread_idx.x
    var sums = SIMD[DType.float32, ITEMS](0)
    comptime for item in range(ITEMS):
        var i = first + item * THREADS
        if i < Int(n):
            sums[item] = hidden[i] + delta[i]
    comptime for item in range(ITEMS):
        var i = first + item * THREADS
        if i < Int(n):
            hidden[i] = sums[item]
