"""Raising: from a kernel as written to the tile program that it computes."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from tilex.ir import walk
from tilex.ir.cleanup import prune
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel, Model
from tilex.ir.ops import Barrier, Claim, For, While
from tilex.rewrite.blocks import loops_as_blocks
from tilex.rewrite.extrema import with_extrema
from tilex.rewrite.orders import in_plain_order
from tilex.rewrite.passes import GIVES_UP, attempts, nested, tiled, within_limits
from tilex.rewrite.scratch import promote_scratch
from tilex.rewrite.shares import items_as_blocks
from tilex.rewrite.sizing import Sizing
from tilex.rewrite.staging import with_plain_staging
from tilex.rewrite.unrolling import unroll_fills
from tilex.safety.check import check
from tilex.safety.verdict import Checked

_AS_WRITTEN = Sizing(elements=2048, whole=1 << 15, keeps_steps=True)


def raise_kernel(checked: Checked) -> Kernel:
    """The best form that the checker proves. The last resort is the kernel as written, read one statement at a time."""
    plain = sequential(checked.kernel)
    if walk.swaps(plain.body):  # no access may move across a lock
        return plain
    for raised in within_limits(attempts(plain, lambda pinned: _raised(plain, pinned))):
        if check(raised, checked.device).checked():
            return raised
    return plain


def sequential(kernel: Kernel) -> Kernel:
    """A kernel with no race means the same without its barriers."""
    if kernel.model is Model.PIPES:
        from tilex.rewrite.pipes import without_pipes

        return without_pipes(kernel)
    body = walk.map_statements(kernel.body, lambda stmt: [] if isinstance(stmt, Barrier | Claim) else [stmt])
    return replace(kernel, body=prune(body, keep_loads=False), model=Model.SEQUENTIAL)


def _raised(kernel: Kernel, pinned: Collection[str]) -> Iterator[Kernel]:
    with suppress(*GIVES_UP):
        if itemised := items_as_blocks(kernel):
            yield from _raised(itemised, pinned)
    if reordered := in_plain_order(kernel):
        yield from _raised(reordered, pinned)
    facts = Facts(kernel)
    kernel = replace(kernel, body=unroll_fills(kernel, facts))
    with suppress(*GIVES_UP):
        if plainer := with_plain_staging(kernel, facts):
            yield from _raised(plainer, pinned)
    kernel = replace(kernel, body=with_extrema(promote_scratch(kernel, facts)))
    once = tiled(form := nested(kernel, pinned), _AS_WRITTEN)
    if _carried_count(once) < _carried_count(form):  # a loop that carried only dead values may now dissolve
        once = tiled(form := nested(once, pinned), _AS_WRITTEN)
    with suppress(*GIVES_UP):
        if wider := loops_as_blocks(form):
            yield _promoted_again(tiled(wider, _AS_WRITTEN), pinned)
    yield _promoted_again(once, pinned)


def _promoted_again(kernel: Kernel, pinned: Collection[str]) -> Kernel:
    """Scratch that a loop filled can become a value once that loop has become a tile."""
    with suppress(*GIVES_UP):
        if kernel.locals and (body := promote_scratch(kernel, Facts(kernel))) != kernel.body:
            return tiled(nested(replace(kernel, body=prune(body, keep_loads=False)), pinned), _AS_WRITTEN)
    return kernel


def _carried_count(kernel: Kernel) -> int:
    return sum(len(stmt.carried) for stmt in walk.statements(kernel.body) if isinstance(stmt, For | While))
