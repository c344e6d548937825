"""Undoes a source's own order of blocks, in which the low digit of one block index belongs to another."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Binary, BlockIndex


def in_plain_order(kernel: Kernel) -> Kernel | None:
    """The same blocks, if moving such a digit leaves no block index divided."""
    for low, size in _divisions(kernel):
        for high in (number for number in range(len(kernel.blocks)) if number != low):
            facts, grid = Facts(replace(kernel, body=())), list(kernel.blocks)
            if not facts.proves(build.eq(build.mod(grid[low], size), 0)):
                continue
            grid[low], grid[high] = facts.simplify(build.floordiv(grid[low], size)), build.mul(grid[high], size)
            first, second = build.block_index(low), build.block_index(high)
            old = {
                first: build.add(build.mul(first, size), build.mod(second, size)),
                second: build.floordiv(second, size),
            }
            moved = replace(
                kernel, grid=tuple(grid), body=walk.map_expressions(kernel.body, walk.Rewriter(replacements=old))
            )
            moved = replace(moved, body=walk.map_expressions(moved.body, Facts(moved).simplify))
            if not _divisions(moved):
                return moved
    return None


def _divisions(kernel: Kernel) -> list[tuple[int, int]]:
    """The axes of the grid whose index is divided by a constant, each with that constant."""
    found = (
        (node.left.axis, size)
        for node in walk.postorder(walk.all_inputs(kernel.body) if len(kernel.blocks) > 1 else ())
        if isinstance(node, Binary) and node.op in ("floordiv", "mod") and isinstance(node.left, BlockIndex)
        if (size := build.int_of(node.right))
    )
    return list(dict.fromkeys(found))
