"""Arguments that count a tensor's axes, for kernels that turn an index into an offset by tables of sizes."""

from collections.abc import Iterator

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Binary, Expr, For, Load, Symbol

#: Tensors with fewer axes fit too, with extents of 1 in front.
GUESSED_RANK = 4


def rank_arguments(kernel: Kernel) -> list[str]:
    """The arguments that alone set the length of a loop which divides by each entry of a table in turn.

    One that the launch file speaks of, or that scales an index, is left as it is.
    """
    stated = {*walk.symbols(walk.launch_expressions(kernel))}
    products = [node for node in walk.postorder(walk.all_inputs(kernel.body)) if _is_integer(node, "mul")]
    stated |= {*walk.symbols(node for node in products if all(build.int_of(x) is None for x in node.operands))}
    found: dict[str, None] = {}
    for loop in walk.statements(kernel.body):
        if isinstance(loop, For) and any(_divisor_loads(loop, kernel)):
            match walk.symbols([loop.start, loop.stop]):
                case [Symbol() as count] if count.key in kernel.scalars and count not in stated:
                    found[count.key] = None
    return list(found)


def _is_integer(node: Expr, *ops: str) -> bool:
    return isinstance(node, Binary) and node.op in ops and node.dtype.is_int


def _divisor_loads(loop: For, kernel: Kernel) -> Iterator[Expr]:
    nodes = walk.postorder(walk.all_inputs((loop,)))
    cuts = [node for node in nodes if _is_integer(node, "div", "rem")]
    divisors, written = set(walk.leaves(*(cut.operands[1] for cut in cuts))), walk.written_buffers(kernel.body)
    for load in walk.memory_ops(loop.body):
        table = kernel.buffers[load.access.buffer]
        is_open = table.space is Space.GLOBAL and table.shape is None and table.name not in written
        if isinstance(load, Load) and is_open and load.result in divisors:
            yield from (leaf for leaf in walk.leaves(*load.access.index) if leaf == loop.counter)
