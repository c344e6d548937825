"""Grouped-query attention for one new token, with an online softmax.

A block serves all the query heads that share one key/value head, so the cache is read once. For each tile of
tokens, a thread first scores one token against every head, and then sums one dimension of the values.
"""

from max.gpu import WARP_SIZE, block_idx, lane_id, thread_idx
from max.gpu.primitives import warp
from max.gpu.sync import barrier
from std.math import exp
from std.memory import stack_allocation
from std.utils.numerics import neg_inf

# The threads of a block, the tokens of a tile, and the longest head.
comptime TILE = 128
comptime WARPS = TILE // WARP_SIZE
comptime HEADS = 8
comptime WIDTH = 8
comptime PerHead = SIMD[DType.float32, HEADS]


def attn_gqa(
    q: Pointer[Float32, ImmutAnyOrigin],
    keys: Pointer[Float16, ImmutAnyOrigin],
    values: Pointer[Float16, ImmutAnyOrigin],
    y: Pointer[Float32, MutAnyOrigin],
    kv_heads: Int32,
    group: Int32,
    length: Int32,
    dim: Int32,
    scale: Float32,
):
    var queries = stack_allocation[HEADS * TILE, Float32, alignment=32, address_space=AddressSpace.SHARED]()
    var weights = stack_allocation[TILE * HEADS, Float32, alignment=32, address_space=AddressSpace.SHARED]()
    var peaks = stack_allocation[WARPS * HEADS, Float32, alignment=32, address_space=AddressSpace.SHARED]()
    var tid = thread_idx.x
    var size = Int(dim)
    var kv = block_idx.y * Int(kv_heads) + block_idx.x
    var cache = kv * Int(length) * size

    comptime for h in range(HEADS):
        var element: Float32 = 0
        if h < Int(group) and tid < size:
            element = q[unsafe_offset=(kv * Int(group) + h) * size + tid] * scale
        queries[unsafe_offset=h * TILE + tid] = element
    barrier()

    var peak = PerHead(neg_inf[DType.float32]())
    var mass = PerHead(0)
    var acc = PerHead(0)
    for start in range(0, Int(length), TILE):
        var scores = PerHead(neg_inf[DType.float32]())
        if start + tid < Int(length):
            scores = 0
            for d in range(0, size, WIDTH):
                var key = keys.unsafe_load[width=WIDTH, alignment=16](cache + (start + tid) * size + d)
                comptime for h in range(HEADS):
                    var query = queries.unsafe_load[width=WIDTH, alignment=16](h * TILE + d)
                    scores[h] += (key.cast[DType.float32]() * query).reduce_add()

        comptime for h in range(HEADS):
            var top = warp.max(scores[h])
            if lane_id() == 0:
                peaks[unsafe_offset=tid // WARP_SIZE * HEADS + h] = top
        barrier()

        var higher = peak
        comptime for w in range(WARPS):
            higher = max(higher, peaks.unsafe_load[width=HEADS, alignment=16](w * HEADS))
        weights.unsafe_store[alignment=16](tid * HEADS, exp(scores - higher))
        barrier()

        var fade = exp(peak - higher)
        mass *= fade
        acc *= fade
        peak = higher
        if tid < size:
            for t in range(min(TILE, Int(length) - start)):
                var share = weights.unsafe_load[width=HEADS, alignment=16](t * HEADS)
                mass += share
                acc += share * Float32(values[unsafe_offset=cache + (start + t) * size + tid])

    comptime for h in range(HEADS):
        if h < Int(group) and tid < size:
            y[unsafe_offset=(kv * Int(group) + h) * size + tid] = acc[h] / mass[h]
