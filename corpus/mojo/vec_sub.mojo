"""Subtracts two vectors. One helper serves both the vector body and the scalar tail."""

from max.gpu import global_idx

comptime WIDTH = 4


@always_inline
def subtract[width: Int](
    a: Pointer[Float32, ImmutAnyOrigin],
    b: Pointer[Float32, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    i: Int,
):
    comptime bytes = 4 * width
    var difference = a.unsafe_load[width=width, alignment=bytes](i) - b.unsafe_load[width=width, alignment=bytes](i)
    y.unsafe_store[alignment=bytes](i, difference)


def vec_sub(
    a: Pointer[Float32, ImmutAnyOrigin],
    b: Pointer[Float32, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    n: Int32,
):
    var i = global_idx.x * WIDTH
    if i + WIDTH <= Int(n):
        subtract[WIDTH](a, b, y, i)
        return
    comptime for lane in range(WIDTH - 1):
        if i + lane < Int(n):
            subtract[1](a, b, y, i + lane)
