"""How many warps run a block."""

import math

from tilex.ir import walk
from tilex.ir.devices import Device
from tilex.ir.kernel import SIMD_WIDTH, Kernel
from tilex.ir.ops import Dot
from tilex.ir.types import next_pow2

#: Elements of the largest tile that a thread holds: of a product's sums, and of anything else.
_SUMS_A_THREAD, _ELEMENTS_A_THREAD = 64, 16
_USUAL_WARPS, _MOST_WARPS = 4, 8


def choose_warps(kernel: Kernel, device: Device) -> int:
    """A power of two: what `kernel.threads` asks for, or else what suits the largest tile."""
    if kernel.threads:
        return min(next_pow2(-(-math.prod(kernel.threads) // SIMD_WIDTH)), max(device.max_threads // SIMD_WIDTH, 1))
    tiles = list(walk.postorder(walk.all_inputs(kernel.body)))
    sums = [math.prod(tile.shape) // _SUMS_A_THREAD for tile in tiles if isinstance(tile, Dot)]
    threads = max(sums or [math.prod(tile.shape) // _ELEMENTS_A_THREAD for tile in tiles], default=0)
    return min(max(next_pow2(threads // SIMD_WIDTH), _USUAL_WARPS), _MOST_WARPS)
