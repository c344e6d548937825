"""One kernel for each family of constructs, in today's spelling. Each takes 64 threads."""

from layout import Coord, Idx, Layout, LayoutTensor, TileTensor
from layout.layout_tensor import copy_dram_to_sram_async
from layout.tensor_core import TensorCore
from layout.tile_layout import TensorLayout, row_major
from layout.tile_tensor import stack_allocation as tile_allocation
from max.gpu import WARP_SIZE, block_dim, block_idx, global_idx, grid_dim, lane_id, thread_idx, warp_id
from max.gpu.compute.mma import ld_matrix, mma
from max.gpu.memory import async_copy, async_copy_commit_group, async_copy_wait_all, async_copy_wait_group
from max.gpu.primitives import block, warp
from max.gpu.sync import barrier
from std import math
from std.algorithm import vectorize
from std.atomic import Atomic
from std.bit import count_leading_zeros, count_trailing_zeros, next_power_of_two, pop_count
from std.math import align_up, ceildiv, clamp, exp, fma, rsqrt
from std.memory import bitcast, stack_allocation
from std.utils import Index

comptime Out[T: DType] = Pointer[Scalar[T], MutAnyOrigin]
comptime Floats = Pointer[Float32, MutAnyOrigin]
comptime Ints = Pointer[Int32, MutAnyOrigin]
comptime Halves = Pointer[Float16, MutAnyOrigin]
comptime F32 = DType.float32
comptime I32 = DType.int32


def put[T: DType, //](y: Out[T], *values: Scalar[T]):
    for k in range(len(values)):
        y[unsafe_offset=64 * k + thread_idx.x] = values[k]


def integers(y: Ints, a: Ints, b: Ints):
    var p = a[unsafe_offset=thread_idx.x]
    var q = b[unsafe_offset=thread_idx.x]
    var wide = Int(p) * 1_000_000_007
    put(y, p // q, p % q, p // 4, p % 4, p / 4, ceildiv(p, 4), p >> 1, p ^ (q - 1), -p**2, Int32(wide >> 32),
        p | q & 6 + 1, Int32(Int32(-3) < p <= q), Int32(align_up(Int(p), 8)), p.cast[.uint8]().cast[I32](), pop_count(p),
        count_leading_zeros(p), count_trailing_zeros(p), Int32(next_power_of_two(Int(q))), ceildiv(p, q | 1))


def reals(y: Floats, x: Floats):
    var v = x[unsafe_offset=thread_idx.x]
    var small = v / 8
    put(y, v // 0.75, v % -0.75, round(v), clamp(v, -1, 2), exp(small), rsqrt(abs(v) + 1), fma(v, v, v), v**3,
        math.tanh(v), math.erf(small), math.copysign(Float32(2), v), Float32(Int(v)), Float32(0.5 if v > 0 else -1.5),
        math.log10(abs(v) + 1), math.floor(v), v.cast[.float16]().cast[F32](), math.sqrt(Float32(2)) * v)


def vectors(y: Floats, x: Floats):
    var v = x.unsafe_load[width=4, alignment=16](4 * thread_idx.x)
    var w = v.shuffle[3, 0, 2, 1]() * SIMD[F32, 4](1, 2, 3, 4)
    w[thread_idx.x % 4] = v.reduce_max()
    var low, high = v.split()
    var halves = bitcast[.float16, 2](v.slice[2]().cast[.float16]().to_bits())
    var rest = rebind[SIMD[F32, 4]](high.interleave(low)).rotate_left[1]()
    rest += halves.cast[F32]().join(rebind[SIMD[F32, 2]](high))
    y.unsafe_store(4 * thread_idx.x, v.gt(0).select(w, rest))


def collatz(start: Int, mut steps: Int) -> Int:
    var value = start
    while value != 1:
        if steps == 20:
            return value
        value = value // 2 if value % 2 == 0 else 3 * value + 1
        steps += 1
    return -1


def control(y: Ints, n: Int32):
    var t = thread_idx.x
    if t >= 60:
        return
    var steps = 0
    var last = collatz(t + 1, steps)
    var total = 0
    for i in reversed(range(t % 3, Int(n), 3)):
        if i % 5 == 0:
            continue
        if i < t // 2:
            break
        total += i
    else:
        total = -total
    put(y, Int32(last), Int32(steps), Int32(total))


@fieldwise_init
struct Running[T: DType](ImplicitlyCopyable):
    var best: Scalar[Self.T]
    var where: Int

    def offer(mut self, value: Scalar[Self.T], at: Int):
        if value > self.best:
            self = Self(value, at)

    def __add__(self, other: Self) -> Self:
        return Self(self.best + other.best, self.where + other.where)


def twice(v: Float32) -> Float32:
    return 2 * v


def twice(v: Int) -> Int:
    return 2 * v + 1


def objects(y: Floats, x: Floats):
    var counts = Array[Float32, 4](fill=0)
    var running = Running[F32](Float32.MIN, -1)
    var scale = Float32(3)

    def visit(k: Int) {mut counts, mut running, imm x, var scale}:
        var v = x[unsafe_offset=4 * thread_idx.x + k]
        counts[Int(abs(v)) % 4] += scale
        running.offer(v, k)

    scale = 100
    comptime for k in range(4):
        visit(k)
    var both = running + running
    put(y, counts[0], counts[3], twice(both.best), Float32(twice(both.where)), scale)


def strided(y: Floats, x: Floats, n: Int32):
    var total = Float32(0)

    def add[width: Int](i: Int) {mut total, imm x}:
        total += x.unsafe_load[width=width](i).reduce_add()

    vectorize[4](Int(n) + thread_idx.x, add)
    put(y, total)


def warps(y: Floats, x: Floats):
    var v = x[unsafe_offset=thread_idx.x]
    put(y, warp.sum(v), warp.max(v), warp.shuffle_down(v, 3), warp.shuffle_up(v, 2), warp.shuffle_xor(v, 5),
        warp.shuffle_idx(v, 7), warp.broadcast(v), warp.prefix_sum(v), warp.prefix_sum[exclusive=True](v),
        warp.lane_group_sum[num_lanes=8](v), warp.lane_group_max[num_lanes=4, stride=8](v),
        Float32(100 * warp_id() + lane_id()))


def blocks(y: Floats, x: Floats):
    var v = x[unsafe_offset=thread_idx.x]
    var total = block.sum[block_size=64](v)
    var least = block.min[block_size=64](v)
    var ninth = block.broadcast[block_size=64](v, src_thread=9)
    put(y, total, least, ninth, block.prefix_sum[block_size=64, exclusive=True](v))


def histogram(y: Ints, a: Ints, n: Int32):
    var bins = stack_allocation[8, Int32, address_space=.SHARED]()
    if thread_idx.x < 8:
        bins[unsafe_offset=thread_idx.x] = 0
    barrier()
    for i in range(global_idx.x, Int(n), grid_dim.x * block_dim.x):
        _ = Atomic.fetch_add(bins.unsafe_offset(Int(a[unsafe_offset=i] % 8)), 1)
        Atomic.max(y.unsafe_offset(8), a[unsafe_offset=i])
    barrier()
    if thread_idx.x < 8:
        _ = Atomic.fetch_add(y.unsafe_offset(thread_idx.x), bins[unsafe_offset=thread_idx.x])


comptime square = row_major[16, 16]()


def tiles(y: TileTensor[F32, type_of(square), MutAnyOrigin], x: TileTensor[F32, type_of(square), MutAnyOrigin]):
    var staged = tile_allocation[F32, address_space=.SHARED](row_major[16, 16]())
    var row, column = divmod(thread_idx.x, 4)
    staged.vectorize[1, 4]()[row, column] = x.vectorize[1, 4]()[row, column]
    barrier()
    var mine = staged.tile[2, 2](thread_idx.x % 8, thread_idx.x // 8)
    var spread = y.distribute[row_major[8, 8]()](thread_idx.x)
    comptime for i in range(2):
        comptime for j in range(2):
            spread[i, j] = mine[j, i] + Float32(Int(x.dim[0]()))


def any_layout[L: TensorLayout](y: TileTensor[F32, L, MutAnyOrigin], x: TileTensor[F32, L, MutAnyOrigin]):
    comptime assert x.flat_rank == 2 and y.flat_rank == 2
    var columns = Int(x.dim[1]())
    for j in range(thread_idx.x, columns, block_dim.x):
        y[block_idx.x, j] = x[block_idx.x, columns - 1 - j]


comptime Square = LayoutTensor[F32, Layout.row_major(16, 16), MutAnyOrigin]


def tensor_cores(y: Square, a: Square, b: Square):
    var staged = LayoutTensor[F32, Layout.row_major(16, 16), MutAnyOrigin, address_space=.SHARED].stack_allocation()
    copy_dram_to_sram_async[thread_layout=Layout.row_major(16, 4)](staged.vectorize[1, 4](), a.vectorize[1, 4]())
    async_copy_wait_all()
    barrier()
    var core = TensorCore[F32, F32, Index(16, 8, 8)]()
    var own = y.tile[16, 8](0, warp_id())
    var sums = core.load_c(own)
    comptime for k in range(2):
        sums.copy_from(core.mma_op(core.load_a(staged.tile[16, 8](0, k)), core.load_b(b.tile[8, 8](k, warp_id())), sums))
    core.store_d(own, sums)


def pipelined(y: Floats, a: Halves, b: Halves, steps: Int32):
    """y[16, 16] is the sum over steps of a[step] @ b[step]."""
    var stages = stack_allocation[2 * 512, Float16, alignment=16, address_space=.SHARED]()
    var t = thread_idx.x
    var sums = SIMD[F32, 4](0)

    def fetch(step: Int) {imm}:
        if step < Int(steps):
            var source = (a if t < 32 else b).unsafe_offset(256 * step + 8 * (t % 32))
            async_copy[16](source.unsafe_address_space_cast[.GLOBAL](), stages.unsafe_offset(step % 2 * 512 + 8 * t))
        async_copy_commit_group()

    fetch(0)
    for step in range(Int(steps)):
        fetch(step + 1)
        async_copy_wait_group(1)
        barrier()
        var row = stages.unsafe_offset(step % 2 * 512 + lane_id() % 16 * 16)
        var left = ld_matrix[8](row.unsafe_offset(lane_id() // 16 * 8))
        var right = ld_matrix[4, transpose=True](row.unsafe_offset(256 + 8 * warp_id()))
        var next = SIMD[F32, 4](0)
        mma(next, left, right, sums)
        sums = next
        barrier()
    var first = lane_id() // 4 * 16 + 8 * warp_id() + lane_id() % 4 * 2
    y.unsafe_store(first, sums.slice[2]())
    y.unsafe_store(first + 128, sums.slice[2, offset=2]())
