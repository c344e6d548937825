"""Launching a file's kernel in this process, on tensors that are already on the GPU."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tilex.ir.errors import InputError
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.ops import Number
from tilex.run import routes
from tilex.run.gpu import driver
from tilex.run.gpu.programs import Program, Work
from tilex.run.job import find_name, lookup, storage_dtype
from tilex.run.resolve import Resolution


class Resident:
    """A kernel at one size. The caller holds the `buffers`; any others are the kernel's own scratch."""

    def __init__(
        self, source: Source, name: str, launch: Launch, sizes: Mapping[str, Number], buffers: Collection[str]
    ) -> None:
        job = Resolution(source, name, launch, sizes, True).job
        held = {key: count for key, count in job.unfilled.items() if find_name(key, buffers)}
        # Routes read only these arrays' sizes. They are never touched, so they cost nothing.
        arrays = {key: np.empty(count, storage_dtype(job.dtypes[key])) for key, count in held.items()}
        self.job = replace(job, buffers=arrays, unfilled={k: n for k, n in job.unfilled.items() if k not in held})

    @cached_property
    def _program(self) -> Program:
        driver.start()
        return routes.gpu_program(self.job)

    def bind(self, tensors: Mapping[str, Any]) -> Work:
        """A function that queues one launch on these dense PyTorch tensors, which must outlive it."""
        memory = {}
        for key, array in self.job.buffers.items():
            tensor = lookup(tensors, key)
            if tensor is None or tensor.nbytes != array.nbytes or not tensor.is_contiguous():
                raise InputError(f"{key} must be a dense tensor of {array.nbytes} bytes", self.job.loc)
            memory[key] = driver.Memory(tensor.data_ptr(), tensor.nbytes)
        return self._program.bind(self.job, memory)
