"""The position of each row's largest logit, one block to a row. The first of equals wins."""

from max.gpu import WARP_SIZE, block_idx, lane_id, thread_idx
from max.gpu.primitives import warp
from max.gpu.sync import barrier
from std.memory import stack_allocation
from std.utils.numerics import neg_inf

comptime THREADS = 1024
comptime WARPS = THREADS // WARP_SIZE


@always_inline
def keep_warp_best(mut best: Float32, mut position: Int32):
    var top = warp.max(best)
    position = warp.min(position if best == top else Int32.MAX)
    best = top


def argmax(logits: Pointer[Float32, ImmutAnyOrigin], ids: Pointer[Int32, MutAnyOrigin], vocab: Int32):
    var bests = stack_allocation[WARPS, Float32, address_space=AddressSpace.SHARED]()
    var positions = stack_allocation[WARPS, Int32, address_space=AddressSpace.SHARED]()
    var row = logits.unsafe_offset(block_idx.x * Int(vocab))

    var best = neg_inf[DType.float32]()
    var position: Int32 = 0
    for j in range(thread_idx.x, Int(vocab), THREADS):
        var v = row[unsafe_offset=j]
        if v > best:
            best = v
            position = Int32(j)

    keep_warp_best(best, position)
    if lane_id() == 0:
        bests[unsafe_offset=thread_idx.x // WARP_SIZE] = best
        positions[unsafe_offset=thread_idx.x // WARP_SIZE] = position
    barrier()

    if thread_idx.x < WARP_SIZE:
        best = bests[unsafe_offset=thread_idx.x]
        position = positions[unsafe_offset=thread_idx.x]
        keep_warp_best(best, position)
        if thread_idx.x == 0:
            ids[unsafe_offset=block_idx.x] = position
