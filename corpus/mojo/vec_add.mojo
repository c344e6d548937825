"""Adds two vectors, four elements to a thread."""

from max.gpu import global_idx

comptime WIDTH = 4


def vec_add(
    a: Pointer[Float32, ImmutAnyOrigin],
    b: Pointer[Float32, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    n: Int32,
):
    var i = global_idx.x * WIDTH
    if i + WIDTH <= Int(n):
        var left = a.unsafe_load[width=WIDTH, alignment=16](i)
        var right = b.unsafe_load[width=WIDTH, alignment=16](i)
        y.unsafe_store[alignment=16](i, left + right)
    else:
        for j in range(i, Int(n)):
            y[unsafe_offset=j] = a[unsafe_offset=j] + b[unsafe_offset=j]
