"""Gives the blocks that read the same operand an axis of the grid, so that one tile can take several of them."""

from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Binary, Expr, Symbol
from tilex.rewrite import nest
from tilex.rewrite.nest import NestFacts

_GRID_AXES = 3


@dataclass(frozen=True)
class Digits:
    """A kernel whose block indices are no longer divided by sizes: each quotient has an axis of its own."""

    kernel: Kernel
    #: The old axis that each new one is the high digit of, in the order made.
    origins: dict[int, int]

    def rejoined(self, kernel: Kernel) -> Kernel:
        """With the grid's old axes, whose limits the launch is known to keep."""
        for high, low in reversed(self.origins.items()):
            grid, block = list(kernel.blocks), build.block_index(low)
            digits = {block: build.mod(block, grid[low]), build.block_index(high): build.floordiv(block, grid[low])}
            grid[low] = build.mul(grid[low], grid[high])
            body = walk.map_expressions(kernel.body, walk.Rewriter(replacements=digits))
            kernel = replace(kernel, grid=tuple(grid[:high]), body=body)
        return kernel


def digits_of(kernel: Kernel) -> Digits:
    """`kernel` is in the nest form."""
    origins: dict[int, int] = {}
    while len(kernel.blocks) < _GRID_AXES and (found := _division(kernel)):
        number, low, high = found
        block, new = build.block_index(number), len(kernel.blocks)
        origins[new] = number
        grid = (*kernel.blocks[:number], low, *kernel.blocks[number + 1 :], high)
        position = build.add(build.mul(build.block_index(new), low), block)
        body = nest.map_nest(kernel.body, walk.Rewriter(replacements={block: position}))
        kernel = replace(kernel, grid=grid, body=())
        kernel = replace(kernel, body=nest.map_nest(body, NestFacts(kernel).simplify))
    return Digits(kernel, origins)


def _division(kernel: Kernel) -> tuple[int, Expr, Expr] | None:
    """An axis of the grid, the least size that a read divides its index by, and the blocks that are left."""
    facts, found = NestFacts(replace(kernel, body=())), []
    blocks = {build.block_index(number): number for number in range(len(kernel.blocks))}
    for node in walk.postorder(nest.reads(nest.nest_inputs(kernel.body))):
        if isinstance(node, Binary) and node.op == "floordiv" and node.left in blocks:
            size, low = kernel.blocks[blocks[node.left]], node.right
            is_for_host = all(isinstance(leaf, Symbol) or build.int_of(leaf) for leaf in walk.leaves(low))
            if is_for_host and facts.proves(build.eq(build.mod(size, low), 0)):
                found.append((blocks[node.left], low, facts.simplify(build.floordiv(size, low))))
    return min(found, key=lambda item: (len(walk.symbols([item[1]])), build.int_of(item[1]) or 0), default=None)
