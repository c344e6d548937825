"""The gate and up projections fused with SiLU, one warp to a row of both matrices."""

from max.gpu import WARP_SIZE, global_idx, lane_id
from max.gpu.primitives import warp
from std.math import exp

comptime WIDTH = 8
comptime Weights = Pointer[Float16, ImmutAnyOrigin]


@always_inline
def widened(weights: Weights, i: Int) -> SIMD[DType.float32, WIDTH]:
    return weights.unsafe_load[width=WIDTH, alignment=16](i).cast[DType.float32]()


@always_inline
def silu(v: Float32) -> Float32:
    return v / (1 + exp(-v))


def gate_up_silu(
    x: Pointer[Float32, ImmutAnyOrigin],
    gate: Weights,
    up: Weights,
    y: Pointer[Float32, MutAnyOrigin],
    rows: Int32,
    n: Int32,
):
    var row = global_idx.x // WARP_SIZE
    if row >= Int(rows):
        return

    var gate_acc = SIMD[DType.float32, WIDTH](0)
    var up_acc = SIMD[DType.float32, WIDTH](0)
    for j in range(lane_id() * WIDTH, Int(n), WARP_SIZE * WIDTH):
        var v = x.unsafe_load[width=WIDTH, alignment=16](j)
        gate_acc += widened(gate, row * Int(n) + j) * v
        up_acc += widened(up, row * Int(n) + j) * v

    var opening = warp.sum(gate_acc.reduce_add())
    var value = warp.sum(up_acc.reduce_add())
    if lane_id() == 0:
        y[unsafe_offset=row] = silu(opening) * value
