"""Kernels that are each right only under one key of the launch file."""

import triton
import triton.language as tl


@triton.jit
def strided(x, y, pitch, n, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    tl.store(y + row * n + i, tl.load(x + row * pitch + i, i < n) * 2, i < n)


@triton.jit
def bound(x, y, last):
    tl.store(y, tl.load(x + last))


@triton.jit
def sized_by_memory(dims, x, y):
    row, n = tl.program_id(0), tl.load(dims)
    tl.store(y + row, tl.load(x + row * n + n - 1))


@triton.jit
def scattered(x, slots, y):
    i = tl.program_id(0)
    slot = tl.load(slots + i)
    tl.store(y + slot, tl.load(x + i), slot != -1)


@triton.jit
def segments(offsets, x, y):
    row = tl.program_id(0)
    for i in range(tl.load(offsets + row), tl.load(offsets + row + 1)):
        tl.store(y + i, tl.load(x + i) + row)


@triton.jit
def shifted(x, y):
    i = tl.program_id(0)
    tl.store(y + i, tl.load(x + i + 1))


@triton.jit
def in_place(x, y):
    i = tl.program_id(0)
    tl.store(y + i, tl.load(x + i) + 1)


@triton.jit
def weighted(x, w, y):
    i = tl.program_id(0)
    value = tl.load(x + i)
    if w is not None:
        value *= tl.load(w + i + 1)
    tl.store(y + i, value)


@triton.jit
def varied(x, y, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(y, tl.sum(tl.load(x + i, i < n, 0).to(tl.float32)) / BLOCK)
