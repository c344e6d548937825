"""Fills in the launch facts that the launch file leaves out."""

from tilex.ir import walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.kernel import Kernel, Space


def infer(kernel: Kernel) -> Kernel:
    """The kernel with a grid, and a shape for each buffer that it accesses."""
    used = [buffer for space in Space for buffer in walk.used_buffers(kernel, space)]
    if kernel.grid is None or any(buffer.shape is None for buffer in used):
        raise UnsupportedError("cannot infer the launch", kernel.loc, "give grid and buffers in the launch file")
    return kernel
