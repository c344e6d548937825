"""Multiplies two vectors. A thread takes several elements a block apart, so that its loads overlap."""

from max.gpu import block_idx, thread_idx

comptime THREADS = 256
comptime ITEMS = 4


def vec_mul(
    a: Pointer[Float32, ImmutAnyOrigin],
    b: Pointer[Float32, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    n: Int32,
):
    var first = block_idx.x * THREADS * ITEMS + thread_idx.x
    var products = SIMD[DType.float32, ITEMS](0)
    comptime for item in range(ITEMS):
        var i = first + item * THREADS
        if i < Int(n):
            products[item] = a[unsafe_offset=i] * b[unsafe_offset=i]
    comptime for item in range(ITEMS):
        var i = first + item * THREADS
        if i < Int(n):
            y[unsafe_offset=i] = products[item]
