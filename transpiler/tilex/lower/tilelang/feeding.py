"""How operands reach Hopper's matrix units: copied by a warp of their own, with blocks in an order that shares them."""

from itertools import combinations

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel
from tilex.ir.ops import For
from tilex.lower.tilelang.placement import Placement
from tilex.lower.tilelang.steps import Copy, Gemm, Loop, Map, Sync, Update, all_steps

#: Warps and rows of one of Hopper's warp-group matrix instructions.
_GROUP_WARPS, _GROUP_ROWS = 4, 64
#: The bytes that one block must have on their way to keep its share of the memory busy.
_BYTES_IN_FLIGHT = 65536


def is_warp_group(gemm: Gemm, placement: Placement, warps: int) -> bool:
    rows, size = placement.tiles[gemm.total].shape[0], placement.tiles[gemm.left].dtype.size
    return warps % _GROUP_WARPS == 0 and rows % _GROUP_ROWS == 0 and size == 2


def useful_stages(placement: Placement, wanted: int) -> int:
    """Thin products wait only for memory. Where there are several, even one stage copies for each during the others."""
    gemms = [step for step in all_steps(placement.steps) if isinstance(step, Gemm)]
    staged = {tile.name for tile in placement.tiles.values() if tile.staged}
    fed = {frozenset(staged & {gemm.left, gemm.right}) for gemm in gemms} - {frozenset()}
    is_thin = all(placement.tiles[gemm.total].shape[0] < _GROUP_ROWS for gemm in gemms)
    stage_bytes = placement.shared_bytes(2, False) - placement.shared_bytes(1, False)
    if not (is_thin and stage_bytes and any(a.isdisjoint(b) for a, b in combinations(fed, 2))):
        return wanted
    return min(wanted, -(-_BYTES_IN_FLIGHT // stage_bytes))


def bulk_copied(placement: Placement, warps: int) -> list[str]:
    """The tensors that a warp of its own may copy with the tensor memory accelerator, if the kernel is that plain."""
    steps, tiles = list(all_steps(placement.steps)), placement.tiles
    loops = [step for step in steps if isinstance(step, Loop)]
    outermost = [step for step in placement.steps if isinstance(step, Loop)]
    if len(loops) != len(outermost) or [k for k, loop in enumerate(loops) if loop.pipelined] != [0]:
        return []
    if any(isinstance(step, Sync | Update) or (isinstance(step, Map) and not step.coords) for step in steps):
        return []
    gemms = [step for step in steps if isinstance(step, Gemm)]
    if len(gemms) > 1 and warps == _GROUP_WARPS:
        return []  # such a block has a core to itself, and one warp group would leave it idle between products
    copies = [step for step in steps if isinstance(step, Copy) and tiles[step.tile].shared]
    grouped = all(is_warp_group(gemm, placement, warps) for gemm in gemms)
    only_copies = {copy.tile for copy in copies} == {tile.name for tile in tiles.values() if tile.shared}
    only_copies &= not any(tile.private for tile in tiles.values())
    suit = all(copy.aligned and 2 <= len(copy.extents) <= 5 and max(copy.extents) <= 256 for copy in copies)
    return list(dict.fromkeys(copy.corner.array for copy in copies)) if grouped and only_copies and suit else []


def shares_operands(kernel: Kernel) -> bool:
    """Whether a loop loads one tile by each of the grid's first two axes, so that a square of blocks loads least."""
    axes = {build.block_index(0), build.block_index(1)}
    loads = walk.memory_ops(stmt for stmt in kernel.body if isinstance(stmt, For))
    followed = {frozenset(axes.intersection(walk.leaves(*load.access.index))) for load in loads}
    return followed >= {frozenset([axis]) for axis in axes}
