"""Raising: from a kernel as written to the tile program that it computes."""

from dataclasses import replace

from tilex.ir import walk
from tilex.ir.cleanup import prune
from tilex.ir.kernel import Kernel, Model
from tilex.ir.ops import Barrier, Claim
from tilex.safety.verdict import Checked


def raise_kernel(checked: Checked) -> Kernel:
    kernel = checked.kernel
    body = walk.map_statements(kernel.body, lambda stmt: [] if isinstance(stmt, Barrier | Claim) else [stmt])
    return replace(kernel, body=prune(body, keep_loads=False), model=Model.SEQUENTIAL)
