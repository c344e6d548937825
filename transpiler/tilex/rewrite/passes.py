"""The way into the nest form and back out, which raising and fitting share."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from tilex.ir import walk, work
from tilex.ir.cleanup import prune
from tilex.ir.errors import InputError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import Body, Load
from tilex.rewrite.nest import NestFacts, NotRewrittenError
from tilex.rewrite.nesting import changing_buffers, lone_loads, to_nest
from tilex.rewrite.sizing import Sizing
from tilex.rewrite.tiling import to_tiles

#: What stops a rewrite without being a fault: its own limits, a tile past the IR's, or very deep expressions.
GIVES_UP = (NotRewrittenError, InputError, RecursionError)
#: For all the attempts to raise a kernel, or to fit it.
_MOST_WORK = 20_000_000


def with_body(kernel: Kernel, body: Body) -> Kernel:
    """With `body` tidied, and without the on-chip buffers that it no longer uses."""
    kernel = replace(kernel, body=prune(body, keep_loads=False))
    body = prune(walk.map_expressions(kernel.body, Facts(kernel).simplify), keep_loads=False)
    used = {op.access.buffer for op in walk.memory_ops(body)}

    def stays(item: object) -> bool:
        return not isinstance(item, Buffer) or item.space is Space.GLOBAL or item.name in used

    return replace(
        kernel, body=body, params=tuple(filter(stays, kernel.params)), locals=tuple(filter(stays, kernel.locals))
    )


def nested(kernel: Kernel, pinned: Collection[str] = (), *, rescales: bool = False) -> Kernel:
    return replace(kernel, body=to_nest(kernel, NestFacts(kernel), pinned, rescales=rescales))


def tiled(kernel: Kernel, sizing: Sizing) -> Kernel:
    facts = NestFacts(replace(kernel, body=()))
    return with_body(kernel, to_tiles(kernel.body, facts, sizing))


def attempts(kernel: Kernel, rewrite: Callable[[Collection[str]], Iterable[Kernel]]) -> Iterator[Kernel]:
    """`rewrite` with every load free to move, then with those that may not be pinned."""
    strided = {name for name, buffer in kernel.buffers.items() if buffer.strides}
    doubtful = (changing_buffers(kernel) | strided) & walk.read_buffers(kernel.body)
    loads = [op.access for op in walk.memory_ops(kernel.body) if isinstance(op, Load) and op.access.buffer in doubtful]
    # One element that is read early and used after its row is overwritten need not hold back the row's other loads.
    mixed = {load.buffer for load in loads if load.shape} & {load.buffer for load in loads if not load.shape}
    lone = frozenset(map(lone_loads, mixed & changing_buffers(kernel)))
    for pinned in dict.fromkeys((frozenset[str](), lone, frozenset(doubtful))):
        try:
            yield from rewrite(pinned)
        except GIVES_UP:
            continue


def within_limits(kernels: Iterator[Kernel]) -> Iterator[Kernel]:
    """Those that come before the work on them all has reached its limit."""
    left = _MOST_WORK
    while True:
        kernel = None
        with work.allowance(left) as granted:
            kernel = next(kernels, None)
        if kernel is None:
            return
        left = granted.left
        yield kernel
