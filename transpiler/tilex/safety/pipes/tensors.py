"""Takes the queues and flags out of an Ascend kernel, giving each tensor that is alive at once a buffer of its own."""

from collections.abc import Mapping
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.kernel import Buffer, Kernel, Model
from tilex.ir.ops import Body, Stmt, Store, Sync
from tilex.safety.prover import Prover
from tilex.safety.sites import Site


def without_queues(prover: Prover, rows: Mapping[Site, set[int]]) -> Kernel | None:
    """`rows` are a `Flow`'s. None if some statement works on different tensors of a queue from trip to trip."""
    kernel, sites = prover.kernel, iter(prover.program.sites)
    if any(len(found) > 1 for found in rows.values()):
        return None
    syncs = [stmt for stmt in walk.statements(kernel.body) if isinstance(stmt, Sync) and stmt.queue]
    queues = {sync.queue for sync in syncs}
    first_row = walk.Rewriter(replacements={sync.result: build.ZERO for sync in syncs if sync.result})
    tensors: dict[tuple[str, int], Buffer] = {}

    def tensor(queue: str, site: Site) -> Buffer:
        row, whole = min(rows.get(site) or {0}), kernel.buffers[queue]
        name = queue
        while row and (name in kernel.buffers or name in kernel.scalars):
            name += f"_{row + 1}"
        return tensors.setdefault((queue, row), replace(whole, name=name, shape=whole.extents[1:]))

    def visit(body: Body) -> Body:
        out: list[Stmt] = []
        for stmt in body:
            site = next(sites)
            if isinstance(stmt, Sync):
                out += [_garbage(tensor(stmt.queue, site), stmt)] if stmt.op == "alloc" else []
                continue
            if isinstance(stmt, walk.MemoryOp):
                name = tensor(stmt.access.buffer, site).name if stmt.access.buffer in queues else stmt.access.buffer
                stmt = replace(stmt, access=replace(stmt.access, buffer=name, pipe="S", instruction=0))
            out.append(walk.map_inputs(walk.map_bodies(stmt, visit), first_row))
        return tuple(out)

    body = visit(kernel.body)
    others = [buffer for buffer in kernel.locals if buffer.name not in queues]
    return replace(kernel, body=body, locals=(*others, *tensors.values()), model=Model.SEQUENTIAL, explicit_sync=False)


def _garbage(buffer: Buffer, cause: Stmt) -> Store:
    index = build.iota(build.int_of(buffer.span) or 1)
    return Store(build.access(buffer.name, buffer.dtype, [index], flat=True), build.undef(buffer.dtype), loc=cause.loc)
