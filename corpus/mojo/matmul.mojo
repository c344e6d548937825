"""An f16 matrix product on tensor cores, with f32 sums.

A block of eight warps makes 128 x 128 results. Operands reach padded shared tiles by asynchronous copies, and
registers by `ld_matrix`. While one block of a multiprocessor waits for its copies, the others multiply.
"""

from max.gpu import WARP_SIZE, block_idx, lane_id, thread_idx
from max.gpu.compute.mma import ld_matrix, mma
from max.gpu.memory import async_copy, async_copy_wait_all
from max.gpu.sync import barrier
from std.memory import stack_allocation

comptime THREADS = 256
comptime BM = 128
comptime BN = 128
comptime BK = 32
# A warp's share, in fragments of 16 x 8.
comptime WARP_ROWS = 4
comptime WARP_COLS = 4
# Eight halves are one copy, and the padding that keeps ld_matrix clear of bank conflicts.
comptime CHUNK = 8
comptime Halves = Pointer[Float16, ImmutAnyOrigin]
comptime Staged = Pointer[Float16, MutAnyOrigin, address_space=AddressSpace.SHARED]


@always_inline
def stage[ROWS: Int, COLS: Int](tile: Staged, matrix: Halves, top: Int, left: Int, rows: Int, cols: Int):
    """Starts to copy a window of the matrix, with zeros past its edges."""
    comptime for turn in range(ROWS * COLS // (THREADS * CHUNK)):
        var at = (turn * THREADS + thread_idx.x) * CHUNK
        var row = at // COLS
        var col = at % COLS
        var inside = top + row < rows and left + col < cols
        async_copy[16, fill=Float16(0)](
            matrix.unsafe_offset((top + row) * cols + left + col).unsafe_address_space_cast[AddressSpace.GLOBAL](),
            tile.unsafe_offset(row * (COLS + CHUNK) + col),
            src_size=Int32(16 if inside else 0),
        )


def matmul(a: Halves, b: Halves, c: Pointer[Float32, MutAnyOrigin], m: Int32, n: Int32, k: Int32):
    var a_tile = stack_allocation[BM * (BK + CHUNK), Float16, alignment=16, address_space=AddressSpace.SHARED]()
    var b_tile = stack_allocation[BK * (BN + CHUNK), Float16, alignment=16, address_space=AddressSpace.SHARED]()
    var top = block_idx.y * BM
    var left = block_idx.x * BN
    var lane = lane_id()
    var warp_top = thread_idx.x // WARP_SIZE // 4 * WARP_ROWS * 16
    var warp_left = thread_idx.x // WARP_SIZE % 4 * WARP_COLS * 8

    var acc = Array[SIMD[DType.float32, 4], WARP_ROWS * WARP_COLS](fill=0)
    for depth in range(0, Int(k), BK):
        stage[BM, BK](a_tile.as_unsafe_any_origin(), a, top, depth, Int(m), Int(k))
        stage[BK, BN](b_tile.as_unsafe_any_origin(), b, depth, left, Int(k), Int(n))
        async_copy_wait_all()
        barrier()

        comptime for step in range(0, BK, 16):
            var b_parts = Array[SIMD[DType.float16, 4], WARP_COLS](fill=0)
            comptime for j in range(WARP_COLS):
                var b_row = b_tile.unsafe_offset((step + lane % 16) * (BN + CHUNK) + warp_left + j * 8)
                b_parts[j] = ld_matrix[4, transpose=True](b_row)
            comptime for i in range(WARP_ROWS):
                var a_row = (warp_top + i * 16 + lane % 16) * (BK + CHUNK)
                var a_part = ld_matrix[8](a_tile.unsafe_offset(a_row + step + lane // 16 * 8))
                comptime for j in range(WARP_COLS):
                    var before = acc[i * WARP_COLS + j]
                    mma(acc[i * WARP_COLS + j], a_part, b_parts[j], before)
        barrier()

    comptime for i in range(WARP_ROWS):
        comptime for j in range(WARP_COLS):
            var col = left + warp_left + j * 8 + lane % 4 * 2
            comptime for half in range(2):
                var row = top + warp_top + i * 16 + half * 8 + lane // 4
                if row < Int(m) and col < Int(n):
                    var pair = acc[i * WARP_COLS + j].slice[2, offset=2 * half]()
                    c.unsafe_store[alignment=8](row * Int(n) + col, pair)
