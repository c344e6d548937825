"""Lets a program that was written for CUDA run on the CPU: tensors stay there, and the GPU's answers are made up."""

import contextlib
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from tilex.run.capture.records import MODE

_PROPERTIES = SimpleNamespace(
    name="NVIDIA H100", major=9, minor=0, multi_processor_count=132, total_memory=80 << 30, warp_size=32
)


def _on_cpu(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return "cpu" if is_cuda else value


class _StayOnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda or func is torch.Tensor.pin_memory:
            return args[0]
        if getattr(func, "__self__", None) is torch.Tensor.is_cuda:
            return True
        options = {key: _on_cpu(value) for key, value in (kwargs or {}).items()}
        if isinstance(options.get("device"), int):
            options["device"] = "cpu"
        return func(*map(_on_cpu, args), **options)


def _keep_mode_in_backward() -> None:
    """PyTorch turns a mode off inside the functions that it intercepts, and `backward` is one."""
    node: Any = torch.autograd.function.BackwardCFunction
    for name in {"apply", "apply_boxed"} & vars(node).keys():
        setattr(node, name, _with_mode(getattr(node, name)))


def _with_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        with _StayOnCpu():
            return function(*args)

    return call


def install() -> None:
    if os.environ[MODE] == "gpu":
        return
    answers = {
        **dict.fromkeys(("synchronize", "set_device", "empty_cache")),
        "current_device": 0,
        "get_device_properties": _PROPERTIES,
        "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
        "get_device_name": _PROPERTIES.name,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    vars(torch.cuda)["device"] = type("device", (contextlib.nullcontext,), {})
    _keep_mode_in_backward()
    mode: Any = _StayOnCpu()
    mode.__enter__()
