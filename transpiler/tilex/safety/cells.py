"""Guesses at the range of the integers that pass through scratch, such as the winning index of a tree.

The prover keeps the limits that every store respects, given that every load finds them respected.
"""

import math
from dataclasses import dataclass

from tilex.ir import build, walk
from tilex.ir.kernel import Kernel, Space
from tilex.ir.ops import Atomic, Expr, Load, Store
from tilex.ir.types import INDEX

_MAX_SIZES = 10
#: The atomics that leave one of their two operands.
_CHOICES = ("min", "max", "exchange")


@dataclass(frozen=True)
class Limit:
    """No defined element is below `value`, or if `is_upper` above it. It depends on the launch alone."""

    value: Expr
    is_upper: bool

    def holds_of(self, element: Expr) -> Expr:
        return (build.le if self.is_upper else build.ge)(build.cast(element, INDEX), self.value)


def writes_to(kernel: Kernel, name: str) -> list[Store | Atomic]:
    return [op for op in walk.memory_ops(kernel.body) if op.access.buffer == name and not isinstance(op, Load)]


def holds_stored_integers(kernel: Kernel, load: Load) -> bool:
    """Whether all that a load can find is integers that were written whole, at its own type."""
    buffer, dtype = kernel.buffers[load.access.buffer], load.access.dtype
    if buffer.space is not Space.SCRATCH or buffer.data or not dtype.is_int or dtype is not buffer.dtype:
        return False
    writes = writes_to(kernel, buffer.name)
    return all(op.access.dtype is dtype and (isinstance(op, Store) or op.op in _CHOICES) for op in writes)


def candidate_limits(kernel: Kernel) -> list[Limit]:
    buffers = [buffer for space in Space for buffer in walk.used_buffers(kernel, space)]
    sizes = [buffer.values.high for buffer in buffers if buffer.values]
    sizes += [extent for buffer in buffers for extent in buffer.shape or ()]
    sizes += [build.const(math.prod(kernel.threads))]
    uppers = (end for size in list(dict.fromkeys(sizes))[:_MAX_SIZES] for end in (build.sub(size, 1), size))
    return [*(Limit(build.const(low), False) for low in (0, -1)), *(Limit(end, True) for end in uppers)]
