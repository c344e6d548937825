"""How the loads that feed products reach them: straight from global memory, or copied ahead into shared memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from tilex.ir import build, ops, walk
from tilex.ir.kernel import Space
from tilex.ir.ops import Body, Dot, Expr, For, Load, Var
from tilex.lower.threads.block import Block, Staged, Touch, guarded
from tilex.lower.threads.layout import first_copy, loops
from tilex.lower.threads.memory import Transfer, split_by_interior
from tilex.lower.threads.plan import Array, AwaitCopies, Code, CommitCopies, Declare, Sync
from tilex.lower.threads.prepare import Compute, operands_of

#: The shortest asynchronous copy, and the widest element that Mojo fills with zeros in one.
_WORD = 4


def _is_unchanging(load: Load, block: Block) -> bool:
    """Whether it would read the same at an earlier or later time, given the same scalars."""
    kernel, name = block.kernel, load.access.buffer
    if kernel.buffers[name].space is not Space.GLOBAL:
        return False
    changes = any(kernel.may_overlap(name, other) for other in walk.written_buffers(kernel.body))
    return not changes and not any(leaf in block.scalars.mutable for leaf in walk.leaves(*walk.inputs(load)))


def direct_loads(body: Body, block: Block, takes: Callable[[Dot], bool]) -> Iterator[Load]:
    """The loads that are no more than operands of a matrix unit, perhaps transposed or cast."""
    uses = Counter(leaf for stmt in walk.statements(body) for expr in operands_of(stmt) for leaf in walk.leaves(expr))
    for scope in (body, *(inner for stmt in walk.statements(body) for inner in walk.bodies(stmt))):
        products = [stmt.value for stmt in scope if isinstance(stmt, Compute) and isinstance(stmt.value, Dot)]
        taken = Counter(source for dot in products if takes(dot) for source in set(map(source_of, dot.operands)))
        for load in (stmt for stmt in scope if isinstance(stmt, Load)):
            if 0 < taken[load.result] == uses[load.result] and _is_unchanging(load, block):
                yield load


def source_of(operand: Expr) -> Expr:
    """What an operand is a transpose of, with at most one cast."""
    casts = 0
    while isinstance(operand, ops.Transpose | ops.Reshape | ops.Cast):
        casts += isinstance(operand, ops.Cast)
        if casts > 1:
            break
        operand = operand.value
    return operand


class Pipeline:
    """A loop's loads, copied `stages - 1` trips ahead into a ring of slots in shared memory."""

    def __init__(self, block: Block, loop: For, arrays: dict[str, Array], stages: int) -> None:
        self.block, self.loop, self.stages = block, loop, stages
        self.copies: dict[Var, tuple[Transfer, Staged]] = {}
        scalars = block.scalars
        candidates = list(self._candidates())[::-1] if stages > 1 else []
        if not candidates:
            return
        name = scalars.namer.fresh(f"{loop.counter.name}_ahead")
        self.ahead = scalars.loop_counter(name, loop.start, loop.stop, loop.step)
        scalars.changing.add(self.ahead)
        later = walk.Rewriter(replacements={loop.counter: self.ahead})
        for atom, value in scalars.definitions.items():
            if atom.operands[0] in {stmt.target for stmt in loop.body if isinstance(stmt, Compute)}:
                later.done[atom] = later(value)
        inner: set[Expr] = {stmt.target for stmt in walk.statements(loop.body) if isinstance(stmt, Compute)}
        inner |= walk.defined_in(loop.body)
        # Copies into padded rows are slow, but only a matrix unit reads swizzled ones at no cost.
        values = [stmt.value for stmt in loop.body if isinstance(stmt, Compute)]
        swizzles = all(block.abilities.matrix_unit.takes(value) for value in values if isinstance(value, Dot))
        for load in candidates:
            early = replace(load, access=walk.map_access(load.access, later))
            if any(
                leaf in inner or (isinstance(leaf, Var) and leaf.shape) for leaf in walk.leaves(*walk.inputs(early))
            ):
                continue
            transfer = Transfer(block, early, arrays[load.access.buffer])
            vector = transfer.vector
            if (
                vector
                and not vector.has_edge
                and load.access.dtype.size <= _WORD <= transfer.lanes * load.access.dtype.size
            ):
                transfer.narrow_interior()
                layout = transfer.nest.layout
                ring = block.shared_copy(load.result, layout, for_product=True, slots=stages, swizzles=swizzles)
                self.copies[load.result] = transfer, ring

    def _candidates(self) -> Iterator[Load]:
        """The loads that a product's operands are computed from, and that give zeros where masked."""
        needed: set[Expr] = set()
        for stmt in reversed(self.loop.body):
            if isinstance(stmt, Compute):
                feeds = isinstance(stmt.value, Dot) or (
                    stmt.target in needed and not isinstance(stmt.value, ops.Reduce)
                )
                needed.update(walk.leaves(stmt.value) if feeds else ())
            elif isinstance(stmt, Load) and stmt.result in needed and _is_unchanging(stmt, self.block):
                fills = (build.undef(stmt.fill.dtype), build.const(0, stmt.fill.dtype))
                yield from [stmt] if stmt.fill in fills else []

    def _issue(self, position: Expr, slot: Expr, *, is_hot: bool) -> Code:
        scalars = self.block.scalars

        def code(inside: bool) -> Code:
            found: Code = ()
            for transfer, ring in self.copies.values():
                elected = first_copy(transfer.nest.layout, scalars)
                found += guarded(elected, *transfer.copy_to(replace(ring, slot=slot), inside))
            return found

        copies = split_by_interior([transfer for transfer, _ in self.copies.values()], code) if is_hot else code(False)
        declare = Declare(
            Array(self.ahead.name, self.ahead.dtype), build.cast(scalars.simplify(position), self.ahead.dtype)
        )
        return *guarded(scalars.simplify(build.lt(position, self.loop.stop)), declare, *copies), CommitCopies()

    def fill(self) -> None:
        """Before the loop."""
        if self.copies:
            slots = self.block.scalars.counter("slot", self.stages - 1)
            slot = slots.index if slots.extent > 1 else build.ZERO
            issue = self._issue(build.add(self.loop.start, build.mul(slot, self.loop.step)), slot, is_hot=False)
            for _, ring in self.copies.values():
                self.block.touch(Touch(ring.array, "write"))
            self.block.step(*loops([slots] if slots.extent > 1 else [], issue))

    def advance(self) -> None:
        """As a trip starts. One barrier shows this trip's slot to all, and frees the slot of the trip before."""
        if not self.copies:
            return
        block, loop, scalars = self.block, self.loop, self.block.scalars
        counter = build.cast(loop.counter, loop.start.dtype)
        trip = build.floordiv(build.sub(counter, loop.start), loop.step)
        slots = []
        block.step(AwaitCopies(self.stages - 2))
        block.control(Sync(fences_global=False))
        for hint, lead in (("stage", 0), ("free_stage", self.stages - 1)):
            value = scalars.simplify(build.mod(build.add(trip, lead), self.stages))
            var = scalars.ranged(scalars.namer.fresh(hint), self.stages)
            block.step(Declare(Array(var.name, var.dtype), build.cast(value, var.dtype)))
            slots.append(build.cast(var, counter.dtype))
        block.step(*self._issue(build.add(counter, build.mul(loop.step, self.stages - 1)), slots[1], is_hot=True))
        for tile, (_, ring) in self.copies.items():
            block.keep_in_shared(tile, replace(ring, slot=slots[0]))
