"""Makes every launch compile its kernel for sm_90, as specialised for its arguments, and run nothing."""

import warnings
from collections.abc import Callable
from typing import Any

import triton
from triton.runtime import autotuner, jit

from tilex.ir.devices import SM_90
from tilex.ir.errors import InputError
from tilex.run.job import Compiled
from tilex.run.triton import standin

_compiled: list[Any] = []


def install() -> None:
    run = jit.JITFunction.run

    def compile_only(self: Any, *args: Any, warmup: bool, **kwargs: Any) -> Any:
        _compiled.append(run(self, *args, warmup=True, **kwargs))
        return _compiled[-1]

    standin.install()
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
