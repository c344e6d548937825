"""Gives scratch and constant buffers a home in global memory, and turns every index into pointer offsets."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import Access, Body, Expr, Stmt, Var
from tilex.ir.poly import Poly
from tilex.ir.views import has_tile
from tilex.ir.walk import MemoryOp


def _flat_offset(access: Access, buffer: Buffer) -> Expr:
    if access.flat:
        return access.index[0]
    return build.total(build.mul(*pair) for pair in zip(access.index, buffer.element_strides, strict=True))


def with_workspaces(kernel: Kernel) -> tuple[Kernel, list[str]]:
    """The kernel with only global buffers, and the names of those that the launcher must supply.

    A scratch buffer becomes a workspace with a row for each block.
    """
    local = [*walk.used_buffers(kernel, Space.SCRATCH), *walk.used_buffers(kernel, Space.CONSTANT)]
    axes = [axis for axis, size in enumerate(kernel.blocks) if size != build.ONE][::-1]
    moved = {
        buffer.name: replace(
            buffer,
            space=Space.GLOBAL,
            shape=(*(kernel.blocks[axis] for axis in axes if buffer.space is Space.SCRATCH), buffer.span),
            strides=None,
        )
        for buffer in local
    }

    def relocate(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, MemoryOp) or stmt.access.buffer not in moved:
            return [stmt]
        buffer = kernel.buffers[stmt.access.buffer]
        row = [build.block_index(axis) for axis in axes if buffer.space is Space.SCRATCH]
        index = (*row, _flat_offset(stmt.access, buffer))
        offset = _flat_offset(replace(stmt.access, index=index, flat=False), moved[buffer.name])
        return [replace(stmt, access=replace(stmt.access, index=(offset,), flat=True))]

    params = [item for item in kernel.params if not isinstance(item, Buffer) or item.space is Space.GLOBAL]
    body = walk.map_statements(kernel.body, relocate)
    return replace(kernel, params=(*params, *moved.values()), locals=(), body=body), list(moved)


def with_offsets(kernel: Kernel, facts: Facts) -> Body:
    """The body with each access's `index` holding the amounts to add to its pointer, one after another.

    They are the scalar part that is fixed for a block, the scalar part that is not, and the tile part in elements of
    the buffer; then, for mixed data, the tile part in elements of the access. Triton can see a tile part's
    contiguity, and it can stay in 32 bits where the scalar part needs 64.
    """

    def varies(monomial: tuple[Expr, ...]) -> bool:
        return any(isinstance(leaf, Var) for leaf in walk.leaves(*monomial))

    def split(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, MemoryOp):
            return [stmt]
        access, buffer = stmt.access, kernel.buffers[stmt.access.buffer]
        offset = _flat_offset(access, buffer)
        facts.simplify(offset)  # teaches it the source's names for the parts
        tile, scalar = facts.poly(offset).partition(has_tile)
        varying, fixed = scalar.partition(varies)
        typed = Poly(0)
        if access.dtype.size > buffer.dtype.size:
            typed, tile = tile.divide((), access.dtype.size // buffer.dtype.size)
        elif access.dtype.size == buffer.dtype.size and access.dtype is not buffer.dtype:
            typed, tile = tile, typed
        parts = [facts.expr(part) for part in (fixed, varying, tile, typed)]
        if len(fixed.terms) > 1:
            parts[0] = build.named(parts[0], f"{access.buffer}_start")
        if build.common_shape(*(part.shape for part in parts)) != access.shape:
            parts[2] = build.broadcast(parts[2], access.shape)
        return [replace(stmt, access=replace(access, index=tuple(parts), flat=True))]

    return walk.map_statements(kernel.body, split)
