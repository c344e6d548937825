"""Constructs that kernel libraries use. What follows the kernels must not run."""

import triton
import triton.language as tl

BACKEND = triton.runtime.driver.active.get_current_target().backend


@triton.jit
def rolled(x, y, n: tl.constexpr):
    total = tl.zeros([8], tl.float32)
    for start in tl.static_range(0, n, 8):
        i = start + tl.arange(0, 8)
        total += tl.load(x + i, i < n, 0) * ((start - 9) // 8)
    tl.store(y + tl.arange(0, 8), total)


@triton.jit
def defined_on_one_trip(x, y, n: tl.constexpr):
    for k in tl.static_range(n):
        if k == 0:
            first = tl.load(x)
        tl.store(y + k, tl.load(x + k) - first)


@triton.jit
def described(source, target, ROWS: tl.constexpr):
    row = tl.program_id(0) * ROWS
    target.store([row, 0], source.load([row + 1, 0]) * 2)


@triton.jit
def locked(x, total, lock):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + tl.load(x + tl.program_id(0)))
    tl.atomic_cas(lock + 1, 1, 7)
    tl.atomic_cas(lock + 2, 0, 9)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def running_bits(a, b):
    return (a | b) + 0 * (a - b)


@triton.jit
def networks(keys, x, y):
    i = tl.arange(0, 256)
    order = tl.sort(tl.load(keys + i))
    tl.store(y + i, tl.load(x + (order & 63)) + tl.associative_scan(order & 15, 0, running_bits))


@triton.jit
def name_used_again(x, y, n):
    place = x + tl.arange(0, 4)
    first = tl.load(place)
    for k in range(n):
        place = y + 4 * k + tl.arange(0, 4)
        tl.store(place, first + tl.full([4], tl.standard._log2(8), tl.core.get_int_dtype(16, True)))


@triton.jit
def overwritten(x):
    i = tl.arange(0, 64)
    tl.store(x + i, tl.load(x + 63 - i))


@triton.jit
def read_back(x, y):
    i = tl.arange(0, 64)
    tl.store(x + i, i.to(tl.float32))
    tl.store(y + i, tl.load(x + 63 - i))


@triton.jit
def label_in_place(x, labels, y, n, BLOCK: tl.constexpr):
    x += tl.program_id(0) * n
    chosen, total = tl.load(x + tl.load(labels + tl.program_id(0))), 0.0
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.load(x + i, i < n, 0))
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        tl.store(x + i, tl.load(x + i, i < n) - total, i < n)
    tl.store(y + tl.program_id(0), chosen)


@triton.jit
def two_offsets(counts, bases, y):
    i = tl.program_id(0)
    tl.store(y + tl.load(bases + i) + tl.load(counts + i) // 4, 1.0)


raise SystemExit("the benchmark ran")
