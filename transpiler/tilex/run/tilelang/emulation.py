"""Runs the CUDA source that TileLang generates for sm_80 on the CPU fibers, with our header in place of its own."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import tilelang
import torch
from tilelang import tvm

from tilex.ir.errors import InputError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.ops import Number
from tilex.ir.types import BF16, F16, F32, U8
from tilex.run import native
from tilex.run.job import Array, Job, storage_dtype
from tilex.run.threads import cuda

ROUTE = "TileLang's CUDA for sm_80, emulated (C++ on CPU fibers)"
_LOCAL_ARRAY = re.compile(r"^( +(?:signed |unsigned )?\w+ \w+\[\d+\]);$", re.MULTILINE)
_FLOATS = {torch.float32: F32, torch.float16: F16, torch.bfloat16: BF16}


@dataclass(frozen=True)
class Lowered:
    function: Any
    source: str
    attributes: Any


def lowered(function: Any, pass_configs: dict[str, Any]) -> Lowered:
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
    with tvm.transform.PassContext(opt_level=3, config=pass_configs), target:
        result = tilelang.lower(function, target=target)
    [kernel] = result.device_mod.functions.values()
    # Imported source and the definition: not the includes, nor the declaration between them.
    head, *_, definition = result.kernel_source.split('extern "C" ')
    source = head.rpartition("#endif")[2] + definition
    # A thread's arrays are read as vectors, which in registers need no alignment.
    return Lowered(function, _LOCAL_ARRAY.sub(r"\1 __align__(32);", source), kernel.attrs)


def _value(expr: Any, sizes: dict[str, Number]) -> int:
    if isinstance(expr, int):
        return expr
    nodes: list[Any] = []
    tvm.tirx.stmt_functor.post_order_visit(expr, nodes.append)
    known = {node: tvm.tirx.const(sizes[node.name], node.dtype) for node in nodes if isinstance(node, tvm.tirx.Var)}
    return int(tvm.arith.Analyzer().simplify(tvm.tirx.stmt_functor.substitute(expr, known) if known else expr))


def _bind(function: Any, arguments: tuple[Any, ...]) -> tuple[dict[str, Any], dict[str, Number]]:
    """The tensors and the scalars by name, checked against the signature as TileLang's own host does."""
    if len(arguments) != len(function.params):
        raise InputError(f"the kernel takes {len(function.params)} arguments, but is given {len(arguments)}")
    pairs = list(zip(function.params, arguments, strict=True))
    sizes = {param.name: value for param, value in pairs if param not in function.buffer_map}
    tensors = [(function.buffer_map[param], value) for param, value in pairs if param in function.buffer_map]
    for buffer, tensor in tensors:
        for declared, actual in zip([*buffer.shape, *buffer.strides], [*tensor.shape, *tensor.stride()], strict=False):
            if isinstance(declared, tvm.tirx.Var):
                sizes.setdefault(declared.name, actual)
    for buffer, tensor in tensors:
        shape, strides = ([_value(size, sizes) for size in part] for part in (buffer.shape, buffer.strides))
        same = all(n == 1 or a == b for n, a, b in zip(shape, strides, tensor.stride(), strict=False))
        if shape != list(tensor.shape) or not same or f"torch.{buffer.dtype}" != str(tensor.dtype):
            raise InputError(f"{buffer.name} is not the {buffer.dtype}{shape} with strides {strides} that is declared")
    return {buffer.name: tensor for buffer, tensor in tensors}, sizes


def launch(kernel: Lowered, arguments: tuple[Any, ...]) -> None:
    tensors, sizes = _bind(kernel.function, arguments)
    extents = {name: _value(size, sizes) for name, size in kernel.attributes["thread_extent"].items()}
    x, y, z, *threads = (extents.get(f"{kind}Idx.{axis}", 1) for kind in ("block", "thread") for axis in "xyz")
    memory: dict[int, Array] = {}
    dtypes = {}
    for name, tensor in tensors.items():
        if tensor.storage_offset():
            raise InputError(f"the emulation needs {name} to start where its storage does")
        data = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
        whole = _FLOATS.get(tensor.dtype, U8) if data.size % tensor.itemsize == 0 else U8
        array = memory.setdefault(tensor.data_ptr(), data.view(storage_dtype(whole)))
        dtypes[name] = whole if array.dtype == storage_dtype(whole) else U8
    buffers = {name: memory[tensor.data_ptr()] for name, tensor in tensors.items()}
    dynamic = re.findall(r"extern __shared__ .* (\w+)\[\];", kernel.source)
    job = Job(
        Source(native.kept_file("tilelang.cu", kernel.source), "cuda"),
        str(kernel.attributes["global_symbol"]),
        Launch(buffers=dict.fromkeys(buffers, "")),
        (x, y, z),
        (threads[0], threads[1], threads[2]),
        {},
        sizes,
        buffers,
        dtypes | dict.fromkeys(dynamic, U8),
        {name: int(kernel.attributes["dyn_shared_memory_buf"]) for name in dynamic},
    )
    for name, after in cuda.run(job, header="tilelang.h").buffers.items():
        np.copyto(buffers[name].view(np.uint8), after.view(np.uint8))
