"""Guards on accesses through loaded indices whose range is only a guess: no launcher can check a buffer's contents."""

from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.devices import Device
from tilex.ir.kernel import Buffer, Kernel
from tilex.ir.ops import Load, Stmt
from tilex.safety.bounds import has_no_fill, missing_mask
from tilex.safety.check import check
from tilex.safety.infer import has_guessed_values
from tilex.safety.prover import Prover
from tilex.safety.touches import all_touches


def with_guarded_indices(kernel: Kernel, device: Device) -> Kernel:
    """Where such an index is out of range, a load gives zero and a store does nothing.

    The kernel stays as it is if the guards do not suffice to prove it without the guesses.
    """
    params = tuple(
        replace(item, values=None) if isinstance(item, Buffer) and has_guessed_values(kernel, item) else item
        for item in kernel.params
    )
    if params == kernel.params:
        return kernel
    prover = Prover(replace(kernel, params=params))
    masks = {id(touch.stmt): missing_mask(prover, touch) for touch in all_touches(prover)}

    def guarded(op: Stmt) -> list[Stmt]:
        if not isinstance(op, walk.MemoryOp) or masks[id(op)] == build.TRUE:
            return [op]
        mask = build.spread(build.and_(op.access.mask, masks[id(op)]), op.access.shape)
        op = replace(op, access=replace(op.access, mask=mask))
        return [replace(op, fill=build.const(0, op.fill.dtype)) if isinstance(op, Load) and has_no_fill(op) else op]

    report = check(replace(prover.kernel, body=walk.map_statements(kernel.body, guarded)), device)
    return report.kernel if report.checked() else kernel
