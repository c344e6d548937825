"""Compiling and launching a kernel with Metal. Slots and struct layouts come from Metal's own reflection."""

import statistics
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

import ml_dtypes
import numpy as np

from tilex.ir.errors import InputError, RunError, ToolchainError, UnsupportedError
from tilex.ir.types import BF16, BOOL, F16, F32, I8, I16, I32, I64, U8, U16, U32, U64, DType
from tilex.run.job import Array, Job, Outcome, find_name, lookup, storage_dtype
from tilex.run.metal.text import whole_text

INSTALL = "pip install 'tilex[metal]'"
_SCALARS = {"Bool": BOOL, "Char": I8, "Short": I16, "Int": I32, "Long": I64, "UChar": U8, "UShort": U16, "UInt": U32}
_SCALARS |= {"ULong": U64, "Half": F16, "BFloat": BF16, "Float": F32}
#: Of threadgroup memory's length, and the most that `setBytes` takes.
_GRAIN, _MOST_INLINE_BYTES = 16, 4096
_TIMED_LAUNCHES = 9


@cache
def _framework() -> Any:
    try:
        metal, objc = import_module("Metal"), import_module("objc")
    except ImportError as error:
        raise ToolchainError("pyobjc-framework-Metal was not found", remedy=INSTALL) from error
    # The package says nothing of these two pointers, and cannot pass one without knowing which way it goes.
    value = {2: {"type_modifier": b"n", "c_array_of_variable_length": True}}
    objc.registerMetaDataForSelector(
        b"MTLFunctionConstantValues", b"setConstantValue:type:atIndex:", {"arguments": value}
    )
    out = {"type": b"^@", "type_modifier": b"o"}
    results = {"retval": {"already_retained": True}, "arguments": {4: out, 5: out}}
    objc.registerMetaDataForSelector(
        b"NSObject", b"newComputePipelineStateWithFunction:options:reflection:error:", results
    )
    return metal


def gpu() -> Any:
    metal = _framework()
    for device in metal.MTLCopyAllDevices():
        if device.supportsFamily_(metal.MTLGPUFamilyApple7):
            return device
    raise ToolchainError("no GPU of the family Apple7 or later was found", remedy="--gpu on a Mac needs an M1 or newer")


def _data_types() -> dict[int, tuple[DType, int]]:
    """Each scalar and vector type's element and length, by Metal's number for it."""
    names = {f"MTLDataType{name}{n if n > 1 else ''}": (d, n) for name, d in _SCALARS.items() for n in (1, 2, 3, 4)}
    return {getattr(_framework(), name): found for name, found in names.items()}


@cache
def _library(text: str) -> tuple[Any, Any]:
    options = _framework().MTLCompileOptions.alloc().init()
    options.setFastMathEnabled_(False)
    found: tuple[Any, Any] = gpu().newLibraryWithSource_options_error_(text, options, None)
    return found


class Launched:
    """A kernel with a job's values in the GPU's memory."""

    def __init__(self, job: Job) -> None:
        self._job, self._metal, self._device = job, _framework(), gpu()
        self._sizes = [self._metal.MTLSizeMake(*size) for size in (job.required_grid(), job.required_threads())]
        self._types = _data_types()
        #: The scalars that nothing gave a value.
        self._zeroed: list[str] = []
        self._memory = {id(array): self._buffer(array.tobytes()) for array in job.buffers.values()}
        options = self._metal.MTLPipelineOptionBindingInfo | self._metal.MTLPipelineOptionBufferTypeInfo
        create = self._device.newComputePipelineStateWithFunction_options_reflection_error_
        self._pipeline, reflection, error = create(self._function(), options, None, None)
        self._require(self._pipeline, error)
        self._bindings = [self._binding(item) for item in reflection.bindings() if item.isUsed()]
        threads, most = int(np.prod(job.required_threads())), self._pipeline.maxTotalThreadsPerThreadgroup()
        if threads > most:
            raise RunError(
                "capacity", f"Metal allows this kernel {most} threads in a threadgroup, not {threads}", job.loc
            )
        needed = self._pipeline.staticThreadgroupMemoryLength()
        needed += sum(value[0] for method, *value in self._bindings if method.startswith("setThreadgroup"))
        if needed > (most := self._device.maxThreadgroupMemoryLength()):
            raise RunError("capacity", f"a threadgroup needs {needed:,} bytes, and this GPU has {most:,}", job.loc)
        self._queue = self._device.newCommandQueue()

    def _require(self, made: Any, error: Any) -> None:
        if made is None:
            raise InputError(f"Metal rejects the kernel: {error.localizedDescription().strip()}", self._job.loc)

    def _buffer(self, data: bytes) -> Any:
        data = data.ljust(_GRAIN, b"\0")
        made = self._device.newBufferWithBytes_length_options_(
            data, len(data), self._metal.MTLResourceStorageModeShared
        )
        if made is None:
            raise RunError("capacity", f"Metal has no room for a buffer of {len(data):,} bytes", self._job.loc)
        return made

    def _function(self) -> Any:
        library, error = _library(whole_text(self._job.source))
        self._require(library, error)
        name = find_name(self._job.name, map(str, library.functionNames()))
        if name is None:
            remedy = "Metal knows a template only by its instantiations"
            raise InputError(f"Metal finds no kernel {self._job.name} in the file", self._job.loc, remedy)
        values = self._metal.MTLFunctionConstantValues.alloc().init()
        for key, constant in library.newFunctionWithName_(name).functionConstantsDictionary().items():
            known, data = len(self._zeroed), bytearray(4 * U64.size)
            for offset, piece in self._pieces(str(key), constant.type(), None, None):
                data[offset : offset + len(piece)] = piece
            if len(self._zeroed) == known or constant.required():
                values.setConstantValue_type_atIndex_(bytes(data), constant.type(), constant.index())
            else:
                del self._zeroed[known:]
        function, error = library.newFunctionWithName_constantValues_error_(name, values, None)
        self._require(function, error)
        return function

    def _pieces(self, name: str, kind: int, struct: Any, array: Any, at: int = 0) -> Iterator[tuple[int, bytes]]:
        """The offset and the bytes of each scalar in a value."""
        if kind == self._metal.MTLDataTypeStruct:
            for member in struct.members():
                inner = member.dataType(), member.structType(), member.arrayType()
                yield from self._pieces(f"{name}.{member.name()}", *inner, at + member.offset())
        elif kind == self._metal.MTLDataTypeArray:
            inner = array.elementType(), array.elementStructType(), array.elementArrayType()
            for k in range(array.arrayLength()):
                yield from self._pieces(f"{name}[{k}]", *inner, at + k * array.stride())
        elif kind in self._types:
            dtype, count = self._types[kind]
            for k, key in enumerate([f"{name}.{letter}" for letter in "xyzw"[:count]] if count > 1 else [name]):
                if (value := self._job.scalar(key)) is None:
                    self._zeroed.append(key)
                else:
                    yield at + k * dtype.size, _bytes(key, value, dtype, self._job)
        else:
            raise UnsupportedError(f"passing {name} to Metal: it is no number, vector, array or struct", self._job.loc)

    def _binding(self, item: Any) -> tuple[Any, ...]:
        """The encoder's method for an argument, and what to call it with."""
        job, name, slot = self._job, str(item.name()), item.index()
        if item.type() not in (self._metal.MTLBindingTypeBuffer, self._metal.MTLBindingTypeThreadgroupMemory):
            raise UnsupportedError(f"passing {name} to Metal: it is no buffer", job.loc)
        is_shared = item.type() == self._metal.MTLBindingTypeThreadgroupMemory
        if not is_shared and (array := job.buffer(name)) is not None:
            return "setBuffer_offset_atIndex_", self._memory[id(array)], 0, slot
        count, dtype = lookup(job.unfilled, name), lookup(job.dtypes, name)
        size = count * dtype.size if count and dtype else 0
        if is_shared:
            return "setThreadgroupMemoryLength_atIndex_", -(-size // _GRAIN) * _GRAIN, slot
        if size or job.is_absent(name):
            return "setBuffer_offset_atIndex_", self._buffer(bytes(size)) if size else None, 0, slot
        data = bytearray(item.bufferDataSize())
        pieces = list(self._pieces(name, item.bufferDataType(), item.bufferStructType(), None))
        if not pieces:
            raise InputError(f"the inputs have no value for {name}", job.loc)
        for offset, piece in pieces:
            data[offset : offset + len(piece)] = piece
        if len(data) > _MOST_INLINE_BYTES:
            return "setBuffer_offset_atIndex_", self._buffer(bytes(data)), 0, slot
        return "setBytes_length_atIndex_", bytes(data), len(data), slot

    def _launch(self) -> float:
        """Launch and wait, and give the GPU's own time."""
        commands = self._queue.commandBuffer()
        encoder = commands.computeCommandEncoder()
        encoder.setComputePipelineState_(self._pipeline)
        for method, *arguments in self._bindings:
            getattr(encoder, method)(*arguments)
        if min(self._job.required_grid()) > 0:
            encoder.dispatchThreadgroups_threadsPerThreadgroup_(*self._sizes)
        encoder.endEncoding()
        commands.commit()
        commands.waitUntilCompleted()
        if (error := commands.error()) is not None:
            raise RunError("crash", f"Metal reports: {error.localizedDescription()}", self._job.loc)
        return float(commands.GPUEndTime() - commands.GPUStartTime())

    def run(self) -> Outcome:
        self._launch()
        buffers = {name: self._read(array) for name, array in self._job.buffers.items()}
        filled = f", with 0 for {', '.join(self._zeroed)}" * bool(self._zeroed)
        return Outcome(buffers, f"Metal on {self._device.name()}{filled}")

    def _read(self, before: Array) -> Array:
        return np.frombuffer(self._memory[id(before)].contents().as_buffer(before.nbytes), before.dtype).copy()

    def seconds(self) -> float:
        """The median of several launches, after one more. No cache is emptied between them."""
        return statistics.median([self._launch() for _ in range(_TIMED_LAUNCHES + 1)][1:])


def _bytes(name: str, value: float, dtype: DType, job: Job) -> bytes:
    if dtype.is_float:
        return np.asarray(value, ml_dtypes.bfloat16 if dtype is BF16 else storage_dtype(dtype)).tobytes()
    if value != int(value) or not dtype.limits[0] <= value <= dtype.limits[1]:
        raise InputError(f"{name} is {value}, which no {dtype} can be", job.loc)
    return np.asarray(int(value), storage_dtype(dtype)).tobytes()
