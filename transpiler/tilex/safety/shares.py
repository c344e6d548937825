"""Loops that share `total` items among the blocks, the first `total % blocks` of which take one more."""

from dataclasses import dataclass

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.ops import Binary, BlockIndex, Expr, For, Var


@dataclass(frozen=True)
class Share:
    """The loop's counter plus `shift` runs over this block's items. Each item is one block's."""

    total: Expr
    shift: Expr


def share_of(loop: For, grid: tuple[Expr, ...], facts: Facts) -> Share | None:
    nodes, block = list(walk.postorder([loop.start, loop.stop])), build.block_index(0)
    if len(grid) != 1 or loop.step != build.ONE or block not in nodes:
        return None
    for extra in nodes:
        if not (isinstance(extra, Binary) and extra.op == "mod" and extra.right == grid[0]):
            continue
        total = extra.left
        if any(isinstance(leaf, Var | BlockIndex) for leaf in walk.leaves(total)) or not facts.proves(
            build.ge(total, 0)
        ):
            continue
        least = build.floordiv(total, grid[0])
        first = build.add(build.mul(block, least), build.minimum(block, extra))
        shift = first if loop.start == build.ZERO else build.ZERO
        start, stop = build.add(loop.start, shift), build.add(loop.stop, shift)
        if all(
            _is_range(start, stop, first, build.add(least, more), total, facts.assuming(case))
            for case, more in ((build.lt(block, extra), 1), (build.ge(block, extra), 0))
        ):
            return Share(total, shift)
    return None


def _is_range(start: Expr, stop: Expr, first: Expr, count: Expr, total: Expr, facts: Facts) -> bool:
    end = build.add(first, count)
    stops = facts.poly(end), facts.poly(build.minimum(end, total))
    return facts.poly(start) == facts.poly(first) and facts.poly(stop) in stops
