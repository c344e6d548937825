"""NVIDIA's driver, called through ctypes. All work goes to the first GPU's default stream, as PyTorch's does."""

import ctypes
import statistics
from collections.abc import Callable
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tilex.ir.errors import ToolchainError
from tilex.run.job import Array
from tilex.run.native import failure

_KINDS = {700: "bounds", 716: "align"}
_FLUSH_BYTES = 256 << 20
#: Clearing this many times takes the GPU longer than a launcher in Python takes the CPU.
_FLUSHES = 4
_CALLS = 9


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise ToolchainError("this needs an NVIDIA GPU and its driver") from error


def call(name: str, *arguments: Any, kind: str = "toolchain") -> None:
    """`kind` says what a failure is to be blamed on, unless it is a bad address."""
    if status := getattr(_library(), name)(*arguments):
        text = c_char_p()
        _library().cuGetErrorString(status, byref(text))
        raise failure(_KINDS.get(status, kind), f"CUDA reports: {(text.value or b'an unknown error').decode()}", None)


def handle(name: str, *arguments: Any, kind: str = "toolchain") -> c_void_p:
    """What a call leaves in its first argument."""
    made = c_void_p()
    call(name, byref(made), *arguments, kind=kind)
    return made


@cache
def start() -> str:
    """Make the GPU current, and give its name."""
    device, name = c_int(), ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    call("cuCtxSetCurrent", handle("cuDevicePrimaryCtxRetain", device))
    return name.value.decode(errors="replace")


def synchronize() -> None:
    call("cuCtxSynchronize", kind="crash")


@dataclass(frozen=True)
class Memory:
    """Bytes on the GPU, which PyTorch can view in place."""

    address: int
    size: int

    @staticmethod
    def allocate(size: int) -> "Memory":
        return Memory(handle("cuMemAlloc_v2", c_size_t(max(size, 1)), kind="input").value or 0, size)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"shape": (self.size,), "typestr": "|u1", "data": (self.address, False), "version": 2}

    def write(self, array: Array) -> None:
        call("cuMemcpyHtoD_v2", c_void_p(self.address), c_void_p(array.ctypes.data), c_size_t(self.size))

    def read(self) -> Array:
        data = np.empty(self.size, np.uint8)
        call("cuMemcpyDtoH_v2", c_void_p(data.ctypes.data), c_void_p(self.address), c_size_t(self.size))
        return data

    def free(self) -> None:
        call("cuMemFree_v2", c_void_p(self.address))


@cache
def _clock() -> tuple[Memory, list[tuple[c_void_p, c_void_p]]]:
    events = [(handle("cuEventCreate", 0), handle("cuEventCreate", 0)) for _ in range(_CALLS)]
    return Memory.allocate(_FLUSH_BYTES), events


def seconds(work: Callable[[], object]) -> float:
    """The median time of several calls, by the GPU's own clock. Clearing a buffer before each empties the cache."""
    flush, events = _clock()
    work()
    for before, after in events:
        for _ in range(_FLUSHES):
            call("cuMemsetD32Async", c_void_p(flush.address), 0, c_size_t(flush.size // 4), None)
        call("cuEventRecord", before, None)
        work()
        call("cuEventRecord", after, None)
    synchronize()
    times = [c_float() for _ in events]
    for milliseconds, (before, after) in zip(times, events, strict=True):
        call("cuEventElapsedTime", byref(milliseconds), before, after)
    return statistics.median(milliseconds.value for milliseconds in times) / 1000
