"""What one form of a kernel does, read from its data flow and its addresses. No name is looked at."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from tilex.ir import build, views, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import (
    ASSOCIATIVE,
    Atomic,
    Binary,
    Bitcast,
    BlockIndex,
    Carried,
    Const,
    Dot,
    Expr,
    For,
    If,
    Iota,
    Load,
    Reduce,
    Scan,
    Stmt,
    Store,
    Take,
    Unary,
    While,
)
from tilex.ir.types import BOOL

_QUOTIENTS, _REMAINDERS = ("div", "floordiv", "shr"), ("rem", "mod", "and")


def is_op(node: Expr, *names: str) -> bool:
    return isinstance(node, Unary | Binary) and node.op in names


def _is_arithmetic(node: Expr) -> bool:
    return isinstance(node, Unary | Binary) and node.dtype.is_float


def _moved(root: Expr) -> set[Expr]:
    """What `root` is, once casts, masks and changes of shape are seen through."""
    found, seen, pending = set[Expr](), {root}, [root]
    while pending:
        node = pending.pop()
        if isinstance(node, Unary | Binary | Reduce | Scan | Dot) or not node.operands:
            found.add(node)
        else:
            parts = [node.value] if isinstance(node, Take) else [p for p in node.operands if p.dtype is not BOOL]
            pending += [part for part in parts if part not in seen]
            seen.update(parts)
    return found


class Form:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.statements = list(walk.statements(kernel.body))
        self.nodes = list(walk.postorder(walk.all_inputs(kernel.body)))
        self.loops = [stmt for stmt in self.statements if isinstance(stmt, For | While)]
        accesses = list(walk.memory_ops(kernel.body))
        self.outer = [op for op in accesses if kernel.buffers[op.access.buffer].space is Space.GLOBAL]
        self.scratch = [op for op in accesses if kernel.buffers[op.access.buffer].space is Space.SCRATCH]
        self._loaded: set[Expr] = {op.result for op in self.outer if isinstance(op, Load)}
        self._data = self._reached({op.result for op in accesses if not isinstance(op, Store)})
        self.products = [node for node in self.nodes if isinstance(node, Dot)]
        self.reductions = [n for n in self.nodes if isinstance(n, Reduce | Scan) and self._is_data(n.value)]

    def _is_data(self, node: Expr) -> bool:
        return node in self._data and node.dtype is not BOOL

    def _reached(self, seeds: Iterable[Expr]) -> set[Expr]:
        """All that is computed from `seeds`, through loops and branches too."""
        flows: dict[Expr, tuple[Expr, ...]] = {node: node.operands for node in self.nodes}
        for item in (item for loop in self.loops for item in loop.carried):
            flows[item.var] = flows[item.result] = (item.init, item.next)
        for merge in (merge for stmt in self.statements if isinstance(stmt, If) for merge in stmt.merges):
            flows[merge.result] = (merge.if_true, merge.if_false)
        found, count = set(seeds), -1
        while count < len(found):
            count = len(found)
            for node, parts in flows.items():
                if not found.isdisjoint(parts):
                    found.add(node)
        return found

    @cached_property
    def _facts(self) -> Facts:
        return Facts(self.kernel)

    def _is_contiguous(self, op: walk.MemoryOp, axis: int) -> bool:
        """Whether neighbours along one axis of the tile are neighbours in memory."""
        access, buffer = op.access, self.kernel.buffers[op.access.buffer]
        lane = build.iota(access.shape[axis], axis, len(access.shape))
        step, rest = self._facts.poly(views.flat_offset(access, buffer, self._facts)).divide((lane,))
        unit = max(access.dtype.size // buffer.dtype.size, 1)
        is_plain = isinstance(lane, Iota) and not walk.depends_on(self._facts.expr(rest), {lane})
        return is_plain and build.int_of(self._facts.expr(step)) == unit

    def runs(self, first_axis: int = 0) -> list[tuple[walk.MemoryOp, int]]:
        """The global accesses that move neighbouring elements, each with the bytes of one run."""
        return [
            (op, extent * op.access.dtype.size)
            for op in self.outer
            for axis, extent in enumerate(op.access.shape)
            if axis >= first_axis and extent > 1 and not isinstance(op, Atomic) and self._is_contiguous(op, axis)
        ]

    def vectors(self) -> list[tuple[walk.MemoryOp, int]]:
        """The same for threads, whose vector access is one access for each element, all made by one expression."""
        groups: dict[tuple[object, ...], dict[int, walk.MemoryOp]] = {}
        for op in (op for op in self.outer if not isinstance(op, Atomic)):
            offset = self._facts.poly(views.flat_offset(op.access, self.kernel.buffers[op.access.buffer], self._facts))
            varying, fixed = offset.partition(bool)
            key = type(op), op.access.buffer, op.loc, self._facts.expr(varying)
            groups.setdefault(key, {})[build.int_of(self._facts.expr(fixed)) or 0] = op
        found = self.runs(first_axis=1)
        for group in groups.values():
            first = group[min(group)]
            size = first.access.dtype.size
            unit = max(size // self.kernel.buffers[first.access.buffer].dtype.size, 1)
            found.append((first, size * next(k for k in itertools.count() if min(group) + k * unit not in group)))
        return found

    @cached_property
    def gathers(self) -> list[Take]:
        """Where elements of a tile of data change places."""
        takes = (node for node in self.nodes if isinstance(node, Take) and self._is_data(node.value))
        return [take for take in takes if any(coord.shape for coord in take.coords)]

    def combined_gathers(self) -> list[Expr]:
        """Where a value is combined with another thread's copy of it."""
        combined = [node for node in self.nodes if isinstance(node, Binary) and node.op in ASSOCIATIVE]
        own = {take.value: take for take in self.gathers}
        return [
            node
            for node in combined
            if self._is_data(node)
            and any(_moved(node.left) & _moved(node.right) & _moved(value) for value in own)
            and node.left != node.right
            and node.op != "mul"
        ]

    def scratch_reductions(self) -> list[Stmt | Expr]:
        """Where threads' partial results are combined after a trip through scratch memory."""
        staged = {op.access.buffer for op in self.staging_stores()}
        partial = {op.result for op in self.scratch if isinstance(op, Load) and op.access.buffer not in staged}
        stores = [op for op in self.scratch if isinstance(op, Store)]
        trees = [
            op
            for op in stores
            for node in _moved(op.value)
            if isinstance(node, Binary) and node.op in ASSOCIATIVE
            if all(not partial.isdisjoint(_moved(side)) for side in node.operands)
        ]
        return [*trees, *(node for node in self.reductions if not partial.isdisjoint(_moved(node.value)))]

    def staging_stores(self) -> list[Store]:
        """Stores to scratch of values as they came from global memory, in buffers that hold nothing else."""
        arrived = self._loaded | {var for item in self.prefetches() for var in (item.var, item.result)}
        stores = [op for op in self.scratch if isinstance(op, Store)]
        origins = {id(op): {node for node in _moved(op.value) if node in self._data} for op in stores}
        computed = {op.access.buffer for op in stores if not origins[id(op)] <= arrived}
        private = {name for name, buffer in self.kernel.buffers.items() if buffer.private}
        return [op for op in stores if origins[id(op)] and op.access.buffer not in computed | private]

    def prefetches(self) -> list[Carried]:
        """Values that one trip of a loop loads for the next to use."""
        return [
            item
            for loop in self.loops
            for item in loop.carried
            if item.var.dtype.is_float
            and (origins := {node for node in _moved(item.next) if not isinstance(node, Const)} - {item.var})
            and origins <= self._loaded & walk.defined_in(loop.body)
            and not self._loaded.isdisjoint(_moved(item.init))
        ]

    def rotating_stores(self) -> list[Store]:
        """Staging into a part of scratch that changes from trip to trip and comes round again."""
        varying = {var for loop in self.loops for var in walk.loop_variables(loop) if not var.shape}

        def rotates(node: Expr) -> bool:
            return is_op(node, *_REMAINDERS, "xor") and not node.shape and walk.depends_on(node, varying)

        return [op for op in self.staging_stores() if any(map(rotates, walk.postorder(op.access.index)))]

    def rescalings(self) -> list[Expr]:
        """Where a loop scales a running sum by the exponential of a change in its running maximum."""
        found: list[Expr] = []
        for loop in self.loops:
            nodes = list(walk.postorder(item.next for item in loop.carried))
            peaks: set[Expr] = {
                item.var
                for item in loop.carried
                if any(is_op(n, "max") and item.var in _sides(n) for n in _moved(item.next))
            }
            fades = {node for node in nodes if is_op(node, "exp", "exp2") and _uses_directly(node, peaks)}
            sums = {item.var for item in loop.carried} - peaks
            found += [node for node in nodes if is_op(node, "mul") and _sides(node) & fades and _sides(node) & sums]
        return found

    def fusions(self) -> dict[str, list[Expr]]:
        """The arithmetic that separate kernels would pass through global memory, by where it stands."""
        arithmetic = [node for node in self.nodes if _is_arithmetic(node) and node in self._data]
        combiners = [*self.products, *self.reductions]
        if not combiners:
            return {"in one pass": arithmetic} if len(arithmetic) > 1 else {}
        reduced = self._reached(combiners)
        carried = {item.var for loop in self.loops for item in loop.carried}

        def accumulates(node: Expr) -> bool:
            is_partial = _sides(node) & carried or all(side in reduced for side in node.operands)
            return is_op(node, "add", "max", "min") and bool(is_partial)

        fed = set(walk.postorder(side for product in self.products for side in product.operands))
        found = {
            "on a product's operands": [node for node in arithmetic if node in fed and node not in reduced],
            "on reduced values": [node for node in arithmetic if node in reduced and not accumulates(node)],
        }
        return {place: nodes for place, nodes in found.items() if nodes}

    def unpackings(self) -> list[Expr]:
        """Where fields are cut from loaded integers on their way to becoming floats."""
        floats = set(walk.postorder(n for n in self.nodes if n.dtype.is_float and not isinstance(n, Bitcast)))
        cuts = (node for node in self.nodes if is_op(node, "shr", "and") and node.dtype.is_int)
        return [node for node in cuts if node in floats and not self._loaded.isdisjoint(_moved(node.operands[0]))]

    def rows(self) -> int:
        """How many results of a reduction one block stores."""
        stored = [op for op in self.outer if not isinstance(op, Load)]
        counts = {math.prod(node.shape) for node in self.reductions if node.axis == len(node.shape)}
        return max(counts & {math.prod(op.access.shape) for op in stored}, default=1)

    def shared_loads(self) -> list[Load]:
        """Loads whose every element serves several of those rows."""
        factors = [n for node in self.reductions for n in _moved(node.value) if is_op(n, "mul")]
        spread = {part for n in factors for side in n.operands if side.shape != n.shape for part in _moved(side)}
        return [op for op in self.outer if isinstance(op, Load) and op.result in spread and op.result.shape]

    def reorderings(self) -> list[Expr]:
        """Where one axis of a buffer takes both a quotient and a remainder of the block's number."""

        def digits(index: Expr, *names: str) -> Iterator[Expr]:
            terms = _terms(index, lambda node: is_op(node, "add", "sub", "mul") or not isinstance(node, Binary))
            return (t for t in terms if is_op(t, *names) and any(isinstance(x, BlockIndex) for x in walk.leaves(t)))

        indices = [index for op in self.outer if len(op.access.index) > 1 for index in op.access.index]
        pairs = [(list(digits(index, *_QUOTIENTS)), list(digits(index, *_REMAINDERS))) for index in indices]
        return [node for high, low in pairs for node in (*high, *low) if high and low and not node.shape]

    def block_loops(self) -> list[For]:
        """Loops whose trips are shared out among the blocks."""

        def has_block(expr: Expr) -> bool:
            return any(isinstance(leaf, BlockIndex) for leaf in walk.leaves(expr))

        return [loop for loop in self.loops if isinstance(loop, For) and has_block(loop.start)]

    def interior_paths(self) -> list[If]:
        """Branches that make the same access with a mask on one side, and without on the other."""

        def masks(body: Iterable[Stmt]) -> set[tuple[str, bool]]:
            accesses = (op.access for op in walk.memory_ops(body) if op.access.shape)
            outer = (access for access in accesses if self.kernel.buffers[access.buffer].space is Space.GLOBAL)
            return {(access.buffer, access.mask == build.TRUE) for access in outer}

        branches = (stmt for stmt in self.statements if isinstance(stmt, If))
        return [s for s in branches if masks(s.then) & {(name, not is_bare) for name, is_bare in masks(s.otherwise)}]


def _sides(node: Expr) -> set[Expr]:
    return {part for operand in node.operands for part in _moved(operand)}


def _terms(root: Expr, enters: Callable[[Expr], bool]) -> list[Expr]:
    """The outermost nodes under `root` that `enters` turns away from, and the leaves above those."""
    closed = {node for node in walk.postorder([root]) if not enters(node)}
    above = list(walk.postorder([root], closed))
    return [
        node for node in (root, *(part for n in above for part in n.operands)) if node in closed or not node.operands
    ]


def _uses_directly(node: Expr, variables: set[Expr]) -> bool:
    """Whether a variable reaches the node other than through a maximum."""
    return not variables.isdisjoint(_terms(node, lambda part: not is_op(part, "max")))
