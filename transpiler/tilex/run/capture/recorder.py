"""Runs in the user's Python, and appends each distinct Triton launch to a log."""

import contextlib
import inspect
import json
import os
import re
from collections.abc import Callable
from dataclasses import asdict
from functools import wraps
from importlib import import_module
from typing import Any

import triton.language as tl
from triton.runtime import autotuner, interpreter, jit

from tilex.run.capture.records import FOLDER, MODE, Record, Tensor

_MOST_LAUNCHES = 256
_MOST_SKIPS = 2
_logged: dict[tuple[str, str], set[str]] = {}
#: Not empty while an autotuner tries its configs.
_tuning: list[object] = []


def _dtype_name(dtype: object) -> str:
    """As launch files spell it: `torch.bfloat16` and `bf16` are both bf16."""
    name = str(dtype).removeprefix("torch.")
    short = re.sub(r"^(?:(b?f)(?:loat|p)|(i)nt|(u)int)(?=\d+$)", lambda match: "".join(match.groups("")), name)
    return "bool" if short == "i1" else short


def _skips(tensor: Any) -> list[int]:
    if _dtype_name(tensor.dtype) not in ("i16", "i32", "i64"):
        return []
    negative = tensor[tensor < 0].unique()
    return list(negative.tolist()) if len(negative) <= _MOST_SKIPS else []


def _record(function: Callable[..., Any], args: Any, kwargs: dict[str, Any], grid: Any) -> Record:
    signature = inspect.signature(function)
    bound = signature.bind(*args, **{key: value for key, value in kwargs.items() if key in signature.parameters})
    bound.apply_defaults()
    tensors: dict[str, Tensor] = {}
    values: dict[str, Any] = {}
    starts: dict[int, str] = {}
    problem = ""
    for name, given in bound.arguments.items():
        value = given.value if isinstance(given, tl.constexpr) else given
        if hasattr(value, "block_shape"):
            dtype, first = _dtype_name(value.base.dtype), starts.setdefault(value.base.data_ptr(), name)
            shape, strides, block = ([*map(int, item)] for item in (value.shape, value.strides, value.block_shape))
            tensors[name] = Tensor(dtype, shape, strides, first * (first != name), block)
            problem = problem if getattr(value, "padding", "zero") == "zero" else f"{name} pads with NaN"
        elif hasattr(value, "data_ptr") and hasattr(value, "shape") and hasattr(value, "unique"):
            shape, strides = list(value.shape) or [1], list(value.stride()) or [1]
            first = starts.setdefault(value.data_ptr(), name) if all(shape) else name
            tensors[name] = Tensor(_dtype_name(value.dtype), shape, strides, first * (first != name), [], _skips(value))
        elif isinstance(value, bool | int | float | str | None):
            values[name] = value
        elif isinstance(value, tl.dtype):
            values[name] = _dtype_name(value)
        else:
            problem = f"{name} is a {type(value).__name__}"
    blocks = [int(size) for size in (grid(dict(bound.arguments)) if callable(grid) else grid)]
    constexprs = [name for name, parameter in signature.parameters.items() if "constexpr" in str(parameter.annotation)]
    hints = {key: int(kwargs[key]) for key in ("num_warps", "num_stages") if kwargs.get(key)}
    file = os.path.abspath(function.__code__.co_filename)
    name = "_".join(part for part in function.__qualname__.split(".") if part != "<locals>")
    return Record(file, name, blocks, tensors, values, constexprs, hints, problem)


def _log(record: Record) -> None:
    """Launches that differ only in floats, such as a learning rate, count as one."""
    seen = _logged.setdefault((record.file, record.kernel), set())
    fields = asdict(record)
    kept = {k: v for k, v in record.values.items() if not isinstance(v, float) or k in record.constexprs}
    if (key := json.dumps(fields | {"values": kept})) not in seen and len(seen) < _MOST_LAUNCHES and all(record.grid):
        seen.add(key)
        with open(os.path.join(os.environ[FOLDER], str(os.getpid())), "a") as log:
            log.write(json.dumps(fields) + "\n")


def _recording(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def recorded(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not warmup and not _tuning:
            _log(_record(self.fn, args, kwargs, grid))
        return None if os.environ[MODE] == "skip" else run(self, *args, grid=grid, warmup=warmup, **kwargs)

    return recorded


def _unrecorded(bench: Callable[..., Any]) -> Callable[..., Any]:
    def tried(*args: Any, **kwargs: Any) -> Any:
        _tuning.append(bench)
        try:
            return bench(*args, **kwargs)
        finally:
            _tuning.pop()

    return tried


def _run_once(function: Callable[[], object], *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
    function()
    return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0


def install() -> None:
    if os.environ[MODE] == "gpu":
        jit.JITFunction.run = _recording(jit.JITFunction.run)
        autotuner.Autotuner._bench = _unrecorded(autotuner.Autotuner._bench)
        return
    interpreter.InterpretedFunction.run = _recording(interpreter.InterpretedFunction.run)
    autotuner.Autotuner._bench = lambda *args, **kwargs: [0.0] * 3
    vars(import_module("triton.testing")).update(do_bench=_run_once, do_bench_cudagraph=_run_once)
    import_module("tilex.run.triton.standin").install()
    with contextlib.suppress(ImportError):  # they need ml_dtypes; without them, bf16 and libdevice fail as usual
        import_module("tilex.run.triton.patches").install(traps=False)
