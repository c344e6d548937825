"""Stands in for an H100, for modules that ask Triton about their device as they are imported."""

from types import SimpleNamespace

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

_PROPERTIES = {"multiprocessor_count": 132, "max_num_regs": 65536, "max_shared_mem": 232448, "warpSize": 32}


def install() -> None:
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
            get_active_torch_device=lambda: torch.device("cpu"),
            utils=SimpleNamespace(get_device_properties=lambda _: _PROPERTIES),
        )
    )
    torch.cuda.get_device_capability = lambda device=None: (9, 0)
