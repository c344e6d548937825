"""The ways to tile a raised kernel, best first."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile, tee

from tilex.ir import ops, walk
from tilex.ir.kernel import Kernel
from tilex.rewrite import nest
from tilex.rewrite.bands import in_bands
from tilex.rewrite.blocks import Regridder
from tilex.rewrite.collapsing import with_collapsed_loops
from tilex.rewrite.passes import GIVES_UP, nested, tiled, with_body
from tilex.rewrite.sharing import digits_of
from tilex.rewrite.sizing import Sizing

_SMALLEST_TILE = 64
#: Blocks that share an operand are seldom many, so a tile takes no more of them than a matrix unit's least side.
_SHARERS = 16


def forms(kernel: Kernel, pinned: Collection[str], sizing: Sizing, may_regrid: bool) -> Iterator[Kernel]:
    """A loop of rescaled sums keeps its step, unless another brings matrix units or is the only one that fits."""
    form = nested(kernel, pinned)
    if _may_rescale(form) and (restepped := _with_free_steps(kernel, pinned)):
        if may_regrid and sizing.splits_products:
            yield from takewhile(_has_products, _loading_once(_with_sharers(restepped, sizing), kernel))
        for each in (form, restepped):
            yield from _loading_once(_sized(each, sizing, may_regrid), kernel)
    sized, again = tee(_sized(form, sizing, may_regrid))
    if may_regrid and _may_rescale(form) and _has_products(kernel):
        yield from _loading_once(again, kernel)
        yield from in_bands(kernel)
    yield from sized
    yield from in_bands(kernel) if may_regrid else ()


def _sized(form: Kernel, sizing: Sizing, may_regrid: bool) -> Iterator[Kernel]:
    if may_regrid:
        yield from _regridded(form, sizing, {})
    with suppress(*GIVES_UP):
        yield from (tiled(form, smaller) for smaller in _halvings(sizing))


def _regridded(form: Kernel, sizing: Sizing, most: Mapping[int, int]) -> Iterator[Kernel]:
    with suppress(*GIVES_UP):
        regridder = Regridder(form, most)
        yield from (tiled(cut, smaller) for smaller in _halvings(sizing) if (cut := regridder.cut(smaller)))


def _halvings(sizing: Sizing) -> Iterator[Sizing]:
    while sizing.elements >= _SMALLEST_TILE:
        yield sizing
        sizing = sizing.halved()


def _with_sharers(form: Kernel, sizing: Sizing) -> Iterator[Kernel]:
    with suppress(*GIVES_UP):
        digits, (rows, *others) = digits_of(form), sizing.matrix
        sizing = replace(sizing, matrix=(rows // 2, others[0], others[1]))  # the weights need room beside the sums
        for wider in _regridded(digits.kernel, sizing, dict.fromkeys(digits.origins.values(), _SHARERS)):
            rejoined = digits.rejoined(wider)
            yield with_body(rejoined, rejoined.body)


def _may_rescale(form: Kernel) -> bool:
    loops = [stmt for stmt in walk.statements(form.body) if isinstance(stmt, ops.For)]
    nodes = walk.postorder(item.next for loop in loops for item in loop.carried)
    return any(isinstance(node, ops.Unary) and node.op in ("exp", "exp2") for node in nodes)


def _with_free_steps(kernel: Kernel, pinned: Collection[str]) -> Kernel | None:
    """The nest form with rescaled sums as folds, if it has any. The source's pipeline depth went with its step."""
    with suppress(*GIVES_UP):
        form = nested(with_collapsed_loops(kernel), pinned, rescales=True)
        if any(isinstance(node, nest.Weighted) for node in walk.postorder(nest.nest_inputs(form.body))):
            return replace(form, stages=0)
    return None


def _loading_once(candidates: Iterable[Kernel], kernel: Kernel) -> Iterator[Kernel]:
    """Up to the first that has to load something again, where `kernel` did not."""
    most = len(list(walk.memory_ops(kernel.body)))
    return takewhile(lambda form: len(list(walk.memory_ops(form.body))) <= most, candidates)


def _has_products(kernel: Kernel) -> bool:
    return any(isinstance(node, ops.Dot) for node in walk.postorder(walk.all_inputs(kernel.body)))
