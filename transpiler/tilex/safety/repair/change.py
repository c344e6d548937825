"""What a repair does to a kernel, and what it tells the user."""

from dataclasses import dataclass

from tilex.ir.kernel import Kernel
from tilex.safety.verdict import Repair


@dataclass(frozen=True)
class Change:
    kernel: Kernel
    repairs: tuple[Repair, ...]
