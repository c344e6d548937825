"""A mock of pyobjc-framework-Metal. It decodes what was bound to each slot, and runs that on the MSL emulation."""

import re
from types import SimpleNamespace

import numpy as np

from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.run import native, routes

_TYPES = {
    "Bool": "?",
    "Char": "i1",
    "Short": "i2",
    "Int": "i4",
    "Long": "i8",
    "Half": "f2",
    "Float": "f4",
    "BFloat": "V2",
}
_TYPES |= {f"U{name}": "u" + _TYPES[name][1] for name in ("Char", "Short", "Int", "Long")}
_NUMBERS = {f"{name}{n}": 10 + 4 * k + j for k, name in enumerate(_TYPES) for j, n in enumerate(("", 2, 3, 4))}
_SPELLED = {name.lower(): np.dtype(code) for name, code in _TYPES.items()}
STRUCT, ARRAY = 1, 2


def _object(**answers):
    """Its methods give these answers, or are these functions."""
    return SimpleNamespace(**{key: a if callable(a) else (lambda *_, a=a: a) for key, a in answers.items()})


def _kind(dtype):
    name = next((name for name, code in _TYPES.items() if np.dtype(code) == dtype), None)
    return STRUCT if dtype.names else ARRAY if dtype.shape else _NUMBERS[name]


def _struct(dtype):
    def member(name, inner, offset):
        array = _object(
            arrayLength=int(np.prod(inner.shape)),
            stride=inner.base.itemsize,
            elementType=_kind(inner.base),
            elementStructType=None,
            elementArrayType=None,
        )
        return _object(name=name, offset=offset, dataType=_kind(inner), structType=None, arrayType=array)

    return _object(members=[member(name, *dtype.fields[name]) for name in dtype.names]) if dtype.names else None


def _scalars(name, value):
    if value.dtype.names:
        return {k: v for field in value.dtype.names for k, v in _scalars(f"{name}.{field}", value[field]).items()}
    return {f"{name}[{k}]": item.item() for k, item in enumerate(value)} if value.shape else {name: value.item()}


class Metal:
    """`registered` has the selectors that were described to `objc`. `fault` is what the next launches report."""

    MTLGPUFamilyApple7, MTLResourceStorageModeShared = 1007, 0
    MTLPipelineOptionBindingInfo, MTLPipelineOptionBufferTypeInfo = 1, 2
    MTLBindingTypeBuffer, MTLBindingTypeThreadgroupMemory, MTLDataTypeStruct, MTLDataTypeArray = 0, 1, STRUCT, ARRAY

    def __init__(self):
        vars(self).update({f"MTLDataType{name}": number for name, number in _NUMBERS.items()})
        self.family, self.fault, self.registered, self._ran = 1009, None, set(), {}
        self.objc = SimpleNamespace(registerMetaDataForSelector=lambda _, name, __: self.registered.add(name))
        self.MTLSizeMake = lambda *sizes: sizes
        self.MTLCompileOptions = _object(alloc=_object(init=lambda: self._recorder("setFastMathEnabled_")))
        self.MTLFunctionConstantValues = _object(
            alloc=_object(init=lambda: self._recorder("setConstantValue_type_atIndex_"))
        )
        device = _object(
            name="a mock GPU",
            supportsFamily_=lambda family: family <= self.family,
            maxThreadgroupMemoryLength=32768,
            newLibraryWithSource_options_error_=self._library,
            newBufferWithBytes_length_options_=lambda data, size, _: self._buffer(bytearray(data[:size])),
            newComputePipelineStateWithFunction_options_reflection_error_=self._pipeline,
            newCommandQueue=_object(commandBuffer=self._commands),
        )
        self.MTLCopyAllDevices = lambda: [device]

    @staticmethod
    def _recorder(*methods):
        calls = []
        return SimpleNamespace(calls=calls, **{m: lambda *given, m=m: calls.append((m, *given)) for m in methods})

    @staticmethod
    def _buffer(data):
        return SimpleNamespace(data=data, contents=lambda: _object(as_buffer=lambda size: memoryview(data)[:size]))

    def _library(self, text, options, _):
        assert options.calls == [("setFastMathEnabled_", False)]
        if complaint := re.search(r'#include "|#error.*', text):
            return None, _object(localizedDescription=f"program_source: error: {complaint[0]}")
        text = re.sub(r"#line.*", "", text)
        found = re.findall(r"constant (\w+) (\w+) \[\[function_constant\((\d+)", text)
        constants = {name: _object(type=_kind(_SPELLED[t]), index=int(k), required=True) for t, name, k in found}

        def specialised(name, values, _):
            assert b"setConstantValue:type:atIndex:" in self.registered
            given = {index: data for _, data, _, index in values.calls}
            numbers = {key: np.frombuffer(given[int(k)], _SPELLED[t], 1).item() for t, key, k in found}
            return SimpleNamespace(text=text, name=name, constants=numbers), None

        return _object(
            functionNames=re.findall(r"kernel void (\w+)", text),
            newFunctionWithName_=_object(functionConstantsDictionary=constants),
            newFunctionWithName_constantValues_error_=specialised,
        ), None

    def _pipeline(self, function, options, *_):
        assert options == 3
        assert b"newComputePipelineStateWithFunction:options:reflection:error:" in self.registered
        types = dict(_SPELLED)
        for name, body in re.findall(r"struct (\w+) \{([^{}(]*)\}", function.text):
            fields = re.findall(r"(\w+) (\w+)(?:\[(\d+)\])?;", body)
            types[name] = np.dtype([(key, types[t], (int(n),) if n else ()) for t, key, n in fields], align=True)
        head = re.search(rf"kernel void {function.name}\((.*?)\) \{{", function.text, re.DOTALL)[1]
        declared = re.findall(r"(\w+) ?[*&] ?(\w+) \[\[(buffer|threadgroup)\((\d+)", head)
        function.slots = {(space, int(slot)): (name, types[t]) for t, name, space, slot in declared}
        bindings = [
            _object(
                name=name,
                index=slot,
                type=int(space == "threadgroup"),
                isUsed=True,
                bufferDataSize=dtype.itemsize,
                bufferDataType=_kind(dtype),
                bufferStructType=_struct(dtype),
            )
            for (space, slot), (name, dtype) in function.slots.items()
        ]
        pipeline = _object(maxTotalThreadsPerThreadgroup=512, staticThreadgroupMemoryLength=0, function=function)
        return pipeline, _object(bindings=bindings), None

    def _commands(self):
        setters = ("setBuffer_offset_atIndex_", "setBytes_length_atIndex_", "setThreadgroupMemoryLength_atIndex_")
        dispatch = "dispatchThreadgroups_threadsPerThreadgroup_"
        encoder = self._recorder("setComputePipelineState_", *setters, dispatch, "endEncoding")
        return _object(
            computeCommandEncoder=encoder,
            commit=None,
            waitUntilCompleted=lambda: self._run(*encoder.calls),
            error=self.fault and _object(localizedDescription=self.fault),
            GPUStartTime=5.0,
            GPUEndTime=5.25,
        )

    def _run(self, state, *calls):
        *bound, (_, grid, threads), _ = calls
        function, values, shapes = state[1].function(), {}, {}
        if self._ran.setdefault(id(function), (function, calls))[1] is not calls:
            return  # only timing launches a pipeline again
        for method, given, *_, slot in bound:
            name, dtype = function.slots["threadgroup" if "Threadgroup" in method else "buffer", slot]
            if "Bytes" in method:
                values |= _scalars(name, np.frombuffer(given, dtype)[0])
                continue
            if "Buffer" in method:
                values[name] = np.frombuffer(given.data, dtype)
            shapes[name] = (
                f"{dtype.kind}{8 * dtype.itemsize}[{values[name].size if name in values else given // dtype.itemsize}]"
            )
        launch = Launch(grid=list(grid), threads=list(threads), buffers=shapes, constants=function.constants)
        source = Source(native.kept_file("mock.metal", function.text), "msl")
        for name, after in routes.run(source, function.name, launch, values).buffers.items():
            values[name][:] = after
