"""Kernels in the spelling of 2025. In this text, fn and out: are only words."""

from algorithm.functional import elementwise, vectorize
from gpu import (
    barrier,  # a comment, in a list
    block_dim,
    thread_idx,
    warp,
)
from gpu.host import DeviceContext
from gpu.memory import async_copy_wait_all
from layout import Layout, LayoutTensor
from layout.layout_tensor import copy_dram_to_sram_async
from layout.tensor_builder import LayoutTensorBuild as tb
from memory import UnsafePointer
from sys import sizeof
from utils import IndexList

alias dtype = DType.float32
alias grid = Layout.row_major(8, 8)


fn pairs(out: UnsafePointer[Scalar[dtype]], x: UnsafePointer[Scalar[dtype]], n: Int):
    constrained[sizeof[dtype]() == 4, "four bytes"]()
    i = thread_idx.x
    total = warp.sum(x[i])
    for k in range(2):
        step = x[2 * i + k]
        total = total + step
    if i < n:
        step = total * 2

        @parameter
        for k in range(2):
            out[2 * i + k] = step + x[k]


fn staged(y: LayoutTensor[mut=True, dtype, grid], x: LayoutTensor[mut=False, dtype, grid]):
    tile = tb[dtype]().row_major[8, 8]().shared().alloc()
    copy_dram_to_sram_async[thread_layout = Layout.row_major(4, 8)](tile, x)
    async_copy_wait_all()
    barrier()

    @parameter
    fn column[width: Int](j: Int):
        y.store[width](thread_idx.x, j, tile.load[width](7 - thread_idx.x, j) + Float32(width))

    if thread_idx.x < 8:
        vectorize[column, 4](6)


fn ramp[size: Int](y: UnsafePointer[Float32], x: UnsafePointer[Float32], ctx: DeviceContext) raises:
    @parameter
    fn step[width: Int, rank: Int](at: IndexList[rank]) capturing -> None:
        y.store(at[0], x.load[width=width](at[0]) + Float32(width))

    elementwise[step, 4, target="gpu"](size, ctx)


fn tallied[dtype: DType](y: UnsafePointer[Scalar[dtype]], x: LayoutTensor[dtype, Layout.row_major(32)]):
    from math import exp2
    from os.atomic import Atomic

    _ = Atomic[dtype].fetch_add(y + thread_idx.x % 2, exp2(x[thread_idx.x][0]))
