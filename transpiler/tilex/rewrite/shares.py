"""Gives each item a block, where a few blocks share the items out unevenly."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import BlockIndex, For, GridSize, Load
from tilex.safety.shares import share_of


def items_as_blocks(kernel: Kernel) -> Kernel | None:
    """The same, unless its blocks race: that is for the checker to find."""
    if not kernel.body or not isinstance(loop := kernel.body[-1], For) or loop.carried:
        return None
    facts, body = Facts(kernel), (*kernel.body[:-1], *loop.body)
    share = share_of(loop, kernel.blocks, facts)
    if share is None or share.shift != build.ZERO or not facts.proves(build.ge(share.total, 1)):
        return None
    knows_its_block = any(isinstance(leaf, BlockIndex | GridSize) for leaf in walk.leaves(*walk.all_inputs(body)))
    if knows_its_block or not all(isinstance(stmt, Load) for stmt in kernel.body[:-1]):
        return None
    body = walk.map_expressions(body, walk.Rewriter(replacements={loop.counter: build.block_index(0)}))
    return replace(kernel, grid=(share.total,), body=body)
