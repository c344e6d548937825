"""Rotary embedding of the two halves of each head. A block takes a few heads of one token."""

from layout import TileTensor
from layout.tile_layout import row_major
from max.gpu import block_dim, block_idx, thread_idx

comptime Heads = type_of(row_major(Int64(0), Int64(0), Int64(0)))
comptime Table = type_of(row_major(Int64(0), Int64(0)))


def rope(
    x: TileTensor[DType.float32, Heads, ImmutAnyOrigin],
    cos_table: TileTensor[DType.float32, Table, ImmutAnyOrigin],
    sin_table: TileTensor[DType.float32, Table, ImmutAnyOrigin],
    positions: Pointer[Int32, ImmutAnyOrigin],
    y: TileTensor[DType.float32, Heads, MutAnyOrigin],
    heads: Int32,
    pairs: Int32,
):
    var token = block_idx.y
    var head = block_idx.x * block_dim.y + thread_idx.y
    if head >= Int(heads):
        return

    var position = Int(positions[unsafe_offset=token])
    var half = Int(pairs)
    for j in range(thread_idx.x, half, block_dim.x):
        var cosine = cos_table[position, j]
        var sine = sin_table[position, j]
        var low = x[token, head, j]
        var high = x[token, head, half + j]
        y[token, head, j] = low * cosine - high * sine
        y[token, head, half + j] = high * cosine + low * sine
