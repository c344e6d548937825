"""How many warps run a block."""

import math

from tilex.ir import walk
from tilex.ir.devices import Device
from tilex.ir.kernel import SIMD_WIDTH, Kernel
from tilex.ir.ops import Dot
from tilex.ir.types import next_pow2

#: Elements of the largest tile that a thread holds: of a product's sums, and of anything else.
_SUMS_A_THREAD, _ELEMENTS_A_THREAD = 64, 16
#: What leaves enough of a thread's 255 registers for everything else.
_MOST_SUMS_A_THREAD = 160
_USUAL_WARPS, _MOST_WARPS = 4, 8


def choose_warps(kernel: Kernel, device: Device) -> int:
    """A power of two: what `kernel.threads` asks for unless products' sums would spill, or what suits the tiles."""
    tiles = list(walk.postorder(walk.all_inputs(kernel.body)))
    sums = [math.prod(shape) for shape in {tile.shape for tile in tiles if isinstance(tile, Dot)}]
    if kernel.threads:
        least = min(-(-sum(sums) // _MOST_SUMS_A_THREAD), _MOST_WARPS * SIMD_WIDTH)
        warps = next_pow2(-(-max(math.prod(kernel.threads), least) // SIMD_WIDTH))
        return min(warps, max(device.max_threads // SIMD_WIDTH, 1))
    largest = max((math.prod(tile.shape) for tile in tiles), default=0)
    threads = max(sums) // _SUMS_A_THREAD if sums else largest // _ELEMENTS_A_THREAD
    return min(max(next_pow2(threads // SIMD_WIDTH), _USUAL_WARPS), _MOST_WARPS)
