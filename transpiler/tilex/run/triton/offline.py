"""Makes every launch compile its kernel for sm_90, as specialised for its arguments, and run nothing."""

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import autotuner, driver, jit

from tilex.ir.devices import SM_90
from tilex.ir.errors import InputError
from tilex.run.job import Compiled

#: The multiprocessors of the GPU that is stood in for, an H100.
PROCESSORS = 132
_compiled: list[Any] = []


def install_driver() -> None:
    """Stand in for an sm_90 GPU, for modules that ask about their device as they are imported."""
    limits = {"multiprocessor_count": PROCESSORS, "max_num_regs": 65536, "max_shared_mem": SM_90.scratch_bytes}
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
            get_active_torch_device=lambda: torch.device("cpu"),
            utils=SimpleNamespace(get_device_properties=lambda _: limits | {"warpSize": 32}),
        )
    )
    torch.cuda.get_device_capability = lambda device=None: (9, 0)


def install() -> None:
    run = jit.JITFunction.run

    def compile_only(self: Any, *args: Any, warmup: bool, **kwargs: Any) -> Any:
        _compiled.append(run(self, *args, warmup=True, **kwargs))
        return _compiled[-1]

    install_driver()
    jit.JITFunction.run = compile_only
    autotuner.Autotuner._bench = lambda *args, **kwargs: [0.0] * 3


def report(launch: Callable[[], object]) -> Compiled:
    _compiled.clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        launch()
    if not _compiled:
        raise InputError("the launcher launched no kernel")
    if (needed := max(kernel.metadata.shared for kernel in _compiled)) > SM_90.scratch_bytes:
        raise InputError(f"the kernel needs {needed} bytes of shared memory; {SM_90.name} has {SM_90.scratch_bytes}")
    said = (str(item.message) for item in caught or () if issubclass(item.category, UserWarning))
    return Compiled(f"Triton {triton.__version__} for {SM_90.name}", tuple(dict.fromkeys(said)))
