"""Fitting: the forms of a raised kernel that suit a device, best first."""

from collections.abc import Iterator

from tilex.ir.devices import Device
from tilex.ir.kernel import Kernel


def fit(kernel: Kernel, device: Device) -> Iterator[Kernel]:
    yield kernel
