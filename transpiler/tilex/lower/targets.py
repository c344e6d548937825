"""The emitters, by target."""

from collections.abc import Sequence
from importlib import import_module

from tilex.ir import walk
from tilex.ir.errors import CapacityError, UnsupportedError
from tilex.lower.output import Emitted
from tilex.safety.capacity import check_tiles
from tilex.safety.verdict import Checked

TARGETS = {
    "msl": "tilex.lower.msl",
    "mojo": "tilex.lower.mojo",
    "triton": "tilex.lower.triton",
    "ascendc": "tilex.lower.ascendc",
    "pto": "tilex.lower.pto",
    "tilelang": "tilex.lower.tilelang",
    "cuda": "tilex.lower.cuda",
}
#: The targets whose own compilers place the tiles. They exist for Ascend chips too.
PLACED_BY_OTHERS = ("triton", "tilelang")


def emit(checked: Checked, target: str, host: str | None = None) -> Emitted:
    """`host` is a key of `hosts.HOSTS`."""
    for swap in walk.swaps(checked.kernel.body):
        raise UnsupportedError("a compare-and-swap in an output", swap.loc, "use an atomic sum in place of the lock")
    if target in PLACED_BY_OTHERS and checked.device.family == "ascend":
        for finding in check_tiles(checked.kernel, checked.device):
            raise CapacityError(finding.message, finding.loc, finding.remedy)
    if host:
        hosted: Emitted = import_module(f"tilex.lower.hosts.{host.replace('-', '_')}").emit(checked, target)
        return hosted
    emitted: Emitted = import_module(TARGETS[target]).emit(checked)
    return emitted


def assemble(kernels: Sequence[Emitted]) -> str:
    """One file that holds all these kernels."""
    prelude = dict.fromkeys(piece for kernel in kernels for piece in kernel.prelude)
    return "\n\n".join(part.strip("\n") for part in (*prelude, *(kernel.text for kernel in kernels))) + "\n"
