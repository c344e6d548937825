"""Constructs of inference servers' kernels. Importing this file fails, so each kernel is run as an excerpt."""

import a_package_that_needs_a_gpu
import torch
from shared.optional import HAS_TRITON, tl, triton, wrapped

LOWEST = tl.constexpr(torch.finfo(torch.float16).min)
select = tl.where


@triton.jit
def both_ways(x, codes, y, z, KIND: tl.constexpr):
    i = tl.arange(0, 256)
    tl.store(z + i, tl.load(x + i).to(KIND).to(tl.uint8, bitcast=True))
    tl.store(y + i, tl.load(codes + i).to(KIND, bitcast=True))


@triton.jit
def eight_bits(x, codes, y, z):
    both_ways(x, codes, y, z, tl.float8e4nv)
    both_ways(x, codes, y + 256, z + 256, tl.float8e5)


@triton.jit
def two_buffers(first, second, even, odd, n):
    i, row = tl.arange(0, 8), tl.program_id(0)
    values = tl.load(select(i < 3, first, second - 3) + i, i < n, -1.0)
    tl.store((even if row % 2 == 0 else odd) + row // 2 * 8 + i, values * (row + 1))


@triton.jit
def connectives(x, y, n):
    i = tl.arange(0, 8)
    value = tl.load(x + i, i < n and not (i > 1) & (i < 3), 0.5)
    tl.store(y + i, min(max(value, -0.25), 0.75), i > 5 or i < 4)


@wrapped
@triton.heuristics({"HALF": lambda args: args["x"].dtype is torch.half})
@triton.jit
def greatest(x, y, HALF: tl.constexpr):
    tl.extra.cuda.gdc_wait()
    i = tl.arange(0, 16)
    tl.store(y + tl.arange(0, 4), tl.topk(tl.load(x + i, i < 3, LOWEST).to(tl.float32), 4) * (2 if HALF else 3))
    tl.extra.cuda.gdc_launch_dependents()


class Rows:
    @staticmethod
    @triton.jit
    def centred(position):
        return position - 5

    @staticmethod
    @triton.jit
    def kernel(y, n):
        place = Rows.centred(tl.program_id(0))
        tl.store(y + tl.program_id(0), place - place // n * n)


def make(factor):
    @triton.jit
    def kernel(y):
        tl.store(y, factor)

    return kernel, HAS_TRITON, a_package_that_needs_a_gpu
