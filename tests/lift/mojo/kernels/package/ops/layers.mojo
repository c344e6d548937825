"""Kernels within structs and host functions, in a package."""

from max.gpu import thread_idx
from max.gpu.host import DeviceContext
from std.random.philox import Random
from std.sys.defines import get_defined_string

from ..common import doubled
from package.common.maths import real

comptime Floats = Pointer[Float32, MutAnyOrigin]


struct Shift[step: Int](Movable):
    """A host's object, which holds what
no kernel could."""

    comptime WIDE = Self.step * 2
    var history: List[Float64]

    @staticmethod
    def moved(x: Float32) -> Float32:
        return doubled(x) + Float32(Self.WIDE)

    @staticmethod
    def method(y: Floats, x: Floats):
        y[thread_idx.x] = Self.moved(x[thread_idx.x])

    @staticmethod
    def forward[Log: Writable, gain: Int, spare: Int](
        ctx: DeviceContext, y: Floats, x: Floats, count: Int
    ) raises:
        comptime FACTOR = gain + 1
        var blocks = (count + spare) // 32
        if blocks > 0:

            def wrapper(y: Floats, x: Floats, bias: Scalar[real]):
                y[thread_idx.x] = Self.moved(x[thread_idx.x]) * Float32(FACTOR) + bias

            ctx.enqueue_function[wrapper](y, x, Float32(1), grid_dim=blocks, block_dim=32)
        ctx.enqueue_function[Self.method](y, x, grid_dim=1, block_dim=32)


def backward(ctx: DeviceContext, y: Floats, x: Floats) raises:
    var last = 31

    @parameter
    def wrapper(y: Floats, x: Floats):
        y[thread_idx.x] = (x[last - thread_idx.x] / 3).__trunc__()

    def borrower(y: Floats):
        y[thread_idx.x] = x[0]

    ctx.enqueue_function[wrapper](y, x, grid_dim=1, block_dim=32)
    ctx.enqueue_function[borrower](y, grid_dim=1, block_dim=32)


def noise(y: Floats, x: Floats):
    var t = UInt64(thread_idx.x)
    var generator = Random(seed=t * 0x1234_5678_9ABC, subsequence=t, offset=UInt64.MAX - t % 2)
    var first = generator.step()
    var second = generator.step_uniform()
    y[thread_idx.x] = second[thread_idx.x % 4] if t < 16 else Float32(first[thread_idx.x % 4] >> 8)


def gated[chunks: Int](y: Floats, x: Floats):
    var parts = Array[Float32, chunks](fill=x[thread_idx.x])
    comptime if get_defined_string["TYPE_" + String(chunks), "float32"]() == String(real):
        y[thread_idx.x] = parts[chunks - 1] * Float32(chunks)
