"""An f16 matrix product on tensor cores, with f32 sums.

A block of four warps makes 128 x 128 results. Asynchronous copies fill a ring of swizzled shared tiles two steps
ahead of the one that `ld_matrix` reads, so a step needs only one barrier.
"""

from max.gpu import MAX_THREADS_PER_BLOCK_METADATA, WARP_SIZE, block_idx, thread_idx
from max.gpu.compute.mma import ld_matrix, mma
from max.gpu.memory import async_copy, async_copy_commit_group, async_copy_wait_group, external_memory
from max.gpu.sync import barrier
from std.utils import StaticTuple

comptime THREADS = 128
comptime BM = 128
comptime BN = 128
comptime BK = 64
comptime STAGES = 3
# A warp's share, in fragments of 16 x 8.
comptime WARP_ROWS = 4
comptime WARP_COLS = 8
# Eight halves are one copy, and one row of what ld_matrix reads.
comptime CHUNK = 8
comptime Halves = Pointer[Float16, ImmutAnyOrigin]
comptime Staged = Pointer[Float16, MutUntrackedOrigin, address_space=AddressSpace.SHARED]


@always_inline
def place[COLS: Int](row: UInt32, chunk: UInt32) -> UInt32:
    """Where a chunk lies in its tile. Eight rows keep one column's chunks in eight different banks."""
    return row * UInt32(COLS) + (chunk ^ (row % 8)) * CHUNK


@always_inline
def stage[ROWS: Int, COLS: Int](tile: Staged, matrix: Halves, top: Int32, left: Int32, rows: Int32, cols: Int32):
    """Starts to copy a window of the matrix, with zeros past its edges."""
    comptime ACROSS = COLS // CHUNK
    var chunk = UInt32(thread_idx.x) % UInt32(ACROSS)
    var first = UInt32(thread_idx.x) // UInt32(ACROSS)
    var col = left + Int32(chunk * CHUNK)
    var source = matrix.unsafe_offset(Int(top + Int32(first)) * Int(cols) + Int(col))
    comptime for down in range(0, ROWS, THREADS // ACROSS):
        var row = first + UInt32(down)
        async_copy[16, fill=Float16(0)](
            source.unsafe_offset(down * Int(cols)).unsafe_address_space_cast[AddressSpace.GLOBAL](),
            tile.unsafe_offset(place[COLS](row, chunk)),
            src_size=Int32(16 if top + Int32(row) < rows and col < cols else 0),
        )


@__llvm_metadata(MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](THREADS))
def matmul(a: Halves, b: Halves, c: Pointer[Float32, MutAnyOrigin], m: Int32, n: Int32, k: Int32):
    var ring = external_memory[Float16, address_space=AddressSpace.SHARED, alignment=16]()
    var a_tiles = ring
    var b_tiles = ring.unsafe_offset(STAGES * BM * BK)
    var top = Int32(block_idx.y * BM)
    var left = Int32(block_idx.x * BN)
    var lane = UInt32(thread_idx.x) % UInt32(WARP_SIZE)
    var warp = UInt32(thread_idx.x) // UInt32(WARP_SIZE)
    var warp_top = warp // 2 * WARP_ROWS * 16
    var warp_chunk = warp % 2 * WARP_COLS

    comptime for slot in range(STAGES - 1):
        stage[BM, BK](a_tiles.unsafe_offset(slot * BM * BK), a, top, Int32(slot * BK), m, k)
        stage[BK, BN](b_tiles.unsafe_offset(slot * BK * BN), b, Int32(slot * BK), left, k, n)
        async_copy_commit_group()

    var acc = Array[SIMD[DType.float32, 4], WARP_ROWS * WARP_COLS](fill=0)
    for depth in range(Int32(0), k, Int32(BK)):
        async_copy_wait_group(STAGES - 2)
        barrier()
        var full = UInt32(depth) // BK % STAGES
        var free = (UInt32(depth) // BK + STAGES - 1) % STAGES
        var ahead = depth + (STAGES - 1) * BK
        stage[BM, BK](a_tiles.unsafe_offset(free * BM * BK), a, top, ahead, m, k)
        stage[BK, BN](b_tiles.unsafe_offset(free * BK * BN), b, ahead, left, k, n)
        async_copy_commit_group()

        comptime for step in range(0, BK, 16):
            var b_parts = Array[SIMD[DType.float16, 8], WARP_COLS // 2](fill=0)
            comptime for j in range(WARP_COLS // 2):
                var at = place[BN](UInt32(step) + lane % 16, warp_chunk + UInt32(2 * j) + lane // 16)
                b_parts[j] = ld_matrix[8, transpose=True](b_tiles.unsafe_offset(full * BK * BN + at))
            comptime for i in range(WARP_ROWS):
                var at = place[BK](warp_top + UInt32(i * 16) + lane % 16, UInt32(step // CHUNK) + lane // 16)
                var a_part = ld_matrix[8](a_tiles.unsafe_offset(full * BM * BK + at))
                comptime for j in range(WARP_COLS):
                    var before = acc[i * WARP_COLS + j]
                    mma(acc[i * WARP_COLS + j], a_part, b_parts[j // 2].slice[4, offset = j % 2 * 4](), before)
    async_copy_wait_group(0)

    comptime for i in range(WARP_ROWS):
        comptime for j in range(WARP_COLS):
            var col = left + Int32((warp_chunk + UInt32(j)) * CHUNK + lane % 4 * 2)
            comptime for half in range(2):
                var row = top + Int32(warp_top + UInt32(i * 16 + half * 8) + lane // 4)
                if row < m and col < n:
                    var pair = acc[i * WARP_COLS + j].slice[2, offset=2 * half]()
                    c.unsafe_store[alignment=8](Int(row) * Int(n) + Int(col), pair)
