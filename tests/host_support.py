"""Stands in for a Mac's GPU behind PyTorch and MLX: what they would hand to Metal runs on the MSL emulation."""

import re
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np

from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import native, routes

_DTYPES = {"bool": "bool", "float16": "f16", "float32": "f32", "bfloat16": "bf16"}
_DTYPES |= {f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
#: What MLX puts before a kernel, as far as outputs use it.
_MLX_HEADER = "#include <metal_stdlib>\nusing namespace metal;\ntypedef bfloat bfloat16_t;\ntypedef half float16_t;\n"


def module_of(text, name="hosted"):
    module = ModuleType(name)
    exec(compile(text, name, "exec"), vars(module))
    return module


def dispatch_threads(text, name, slots, threads, group):
    """Run a kernel with flat arrays in its buffer slots, and give them afterwards. The grid counts threads."""
    assert all(total % size == 0 for total, size in zip(threads, group, strict=True)), "a threadgroup is not whole"
    names = {int(slot): key for key, slot in re.findall(r"(\w+) \[\[buffer\((\d+)\)\]\]", text)}
    assert sorted(names) == list(range(len(slots)))
    arrays = {names[slot]: array for slot, array in enumerate(slots)}
    launch = Launch(
        grid=[total // size for total, size in zip(threads, group, strict=True)],
        threads=list(group),
        buffers={key: f"{_DTYPES[array.dtype.name]}[{array.size}]" for key, array in arrays.items()},
    )
    stored = {key: a.view(np.uint16) if a.dtype == ml_dtypes.bfloat16 else a for key, a in arrays.items()}
    after = routes.run(Source(native.kept_file("hosted.metal", text), "msl"), name, launch, stored).buffers
    return [after[key].view(array.dtype) for key, array in arrays.items()]


def mps_module(text, name="hosted"):
    """A `--host torch` module for MSL that takes CPU tensors."""
    import torch

    def memory(argument):
        """A tensor from its first element to its last, or a list as PyTorch passes one."""
        if not isinstance(argument, torch.Tensor):
            assert argument and len(set(map(type, argument))) == 1
            return np.array(argument, {int: np.int64, float: np.float32}[type(argument[0])])
        span = 1 + sum((n - 1) * stride for n, stride in zip(argument.shape, argument.stride(), strict=True))
        flat = argument.as_strided((span,), (1,))
        return flat.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if flat.dtype is torch.bfloat16 else flat.numpy()

    class Library:
        def __init__(self, source):
            self.source = source

        def __getattr__(self, kernel):
            def launch(*arguments, threads, group_size):
                slots = list(map(memory, arguments))
                written = re.findall(r"device (?!const)\w+\* \w+ \[\[buffer\((\d+)", self.source)
                after = dispatch_threads(self.source, kernel, slots, threads, group_size)
                for slot in map(int, written):
                    slots[slot][:] = after[slot]

            return launch

    class WithMps:
        mps = SimpleNamespace(compile_shader=Library)

        def __getattr__(self, key):
            return getattr(torch, key)

    module = module_of(text, name)
    module.torch, module._DEVICE = WithMps(), "cpu"
    return module


def to_mlx(array):
    import mlx.core as mx

    return mx.array(array.view(np.uint16)).view(mx.bfloat16) if array.dtype == ml_dtypes.bfloat16 else mx.array(array)


def from_mlx(array):
    import mlx.core as mx

    return np.array(array.view(mx.uint16)).view(ml_dtypes.bfloat16) if array.dtype == mx.bfloat16 else np.array(array)


@contextmanager
def emulated_mlx():
    """MLX's CPU build writes each kernel and records its launch while a function is exported. Gives those texts."""
    import mlx.core as mx

    real, texts = mx.fast.metal_kernel, []

    def metal_kernel(**definition):
        kernel = real(**definition)

        def launch(inputs, **options):
            records = []
            mx.export_function(records.append, lambda *arrays: kernel(inputs=list(arrays), **options), *inputs)
            [record] = [item for item in records if item.get("name") == "CustomKernel"]
            name, text, *rest = record["arguments"]
            sizes = [item for item in rest if type(item) is int][1:7]
            texts.append(text)
            fill = options.get("init_value", 77)
            outputs = [mx.full(shape, fill, dtype) for _, shape, dtype in record["outputs"]]
            slots = [from_mlx(array).ravel() for array in (*inputs, *outputs)]
            after = dispatch_threads(_MLX_HEADER + text, name, slots, sizes[:3], sizes[3:])[len(inputs) :]
            return [to_mlx(flat.reshape(output.shape)) for flat, output in zip(after, outputs, strict=True)]

        return launch

    with mock.patch.object(mx.fast, "metal_kernel", metal_kernel):
        yield texts
