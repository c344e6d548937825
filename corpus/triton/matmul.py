"""c = a @ b on the tensor cores, pipelined, with programs ordered in groups of rows for the L2 cache."""

import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 64, "GROUP_M": 8}, num_warps=8, num_stages=3),
        triton.Config({"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64, "GROUP_M": 8}, num_warps=4, num_stages=4),
        triton.Config({"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 64, "GROUP_M": 8}, num_warps=4, num_stages=5),
    ],
    key=["m", "n", "k"],
)
@triton.jit
def matmul(
    a, b, c, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr
):
    pid = tl.program_id(0)
    tiles_m = tl.cdiv(m, BLOCK_M)
    group_tiles = GROUP_M * tl.cdiv(n, BLOCK_N)
    first_m = pid // group_tiles * GROUP_M
    height = tl.minimum(tiles_m - first_m, GROUP_M)
    rows = (first_m + pid % group_tiles % height) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = pid % group_tiles // height * BLOCK_N + tl.arange(0, BLOCK_N)
    depth = tl.arange(0, BLOCK_K)

    a_ptrs = a + rows[:, None] * k + depth[None, :]
    b_ptrs = b + depth[:, None] * n + cols[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        left = tl.load(a_ptrs, mask=(rows[:, None] < m) & (depth[None, :] < k - start), other=0.0)
        right = tl.load(b_ptrs, mask=(depth[:, None] < k - start) & (cols[None, :] < n), other=0.0)
        acc = tl.dot(left, right, acc)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K * n
    tl.store(c + rows[:, None] * n + cols[None, :], acc, mask=(rows[:, None] < m) & (cols[None, :] < n))
