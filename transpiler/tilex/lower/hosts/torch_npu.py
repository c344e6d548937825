"""PyTorch on Ascend: beside the kernel and its host stub, a binding that registers an op, and a CMake file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.errors import UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Expr
from tilex.ir.types import BF16, F16, I64
from tilex.lower.ascendc.emitter import Stub, emit_with_stub
from tilex.lower.ascendc.spelling import SUM, Speller, type_name
from tilex.lower.interface import Argument, comment_text
from tilex.lower.output import Emitted, templates
from tilex.lower.pipes.scalars import simplest
from tilex.lower.threads.emitter import bracketed
from tilex.lower.tiles.launcher import kept_apart, python_kind
from tilex.lower.tiles.python import RESERVED, long_name
from tilex.safety.verdict import Checked

KERNELS_FILE = "kernels.cpp"
_SCALAR_TYPES = {"int8": "Char", "uint8": "Byte", "int16": "Short", "int32": "Int", "int64": "Long", "bool": "Bool"}
_SCALAR_TYPES |= {"float16": "Half", "bfloat16": "BFloat16", "float32": "Float"}
_SCALAR_TYPES |= {f"uint{bits}": f"UInt{bits}" for bits in (16, 32, 64)}
#: By kind of argument: its type in the schema, and in C++.
_TYPES = {
    "tensor": ("Tensor", "const at::Tensor&"),
    "int": ("SymInt", "int64_t"),
    "float": ("float", "double"),
    "bool": ("bool", "bool"),
}


@dataclass(frozen=True)
class _Tensor:
    name: str
    dtype: str
    shape: list[str]
    strides: list[str]
    aligned: bool


class _Binding:
    """The op takes what the stub does. Sizes that a tensor implies, and all that follows one, may be left out."""

    def __init__(self, stub: Stub) -> None:
        self._kernel, interface = stub.kernel, stub.interface
        self.arguments = arguments = list(interface.launcher_arguments)
        for item in arguments:
            if not item.buffer and item.dtype in (F16, BF16):
                raise UnsupportedError(f"the {item.dtype} scalar {item.key} in an op", self._kernel.loc, "pass an f32")
        held = {item.key: replace(item, dtype=I64) if item.dtype.is_int else item for item in interface.all_arguments}
        self._spell = Speller(held, wide="__int128")
        self.sizes = [(way, len(self._kernel.buffers[way.buffer.key].extents)) for way in interface.derived]
        implied = {way.size for way in interface.derived}
        first = next((k for k, item in enumerate(arguments) if item in implied), len(arguments))
        self.optional = arguments[first:]
        self.required = [item for item in self.optional if item not in implied]
        self.grid = [self.text(size) for size in self._kernel.blocks if (build.int_of(size) or 0) < 1]
        self.tensors = [self._tensor(item) for item in arguments if item.buffer]
        self.ranges = [item for item in arguments if not item.buffer and item.dtype.is_int and item.dtype is not I64]
        sized = Facts(replace(self._kernel, body=(), requires=(), assumes=(), caps=()))
        self.checks = [(self._spell(simplest(test, sized)), comment_text(text)) for test, text in interface.checks]
        self.apart = kept_apart(self._kernel, arguments)

    def text(self, size: Expr) -> str:
        return self._spell(simplest(size, Facts()), SUM)

    def _tensor(self, argument: Argument) -> _Tensor:
        kernel: Kernel = self._kernel
        buffer = kernel.buffers[argument.key]
        widths = (op.access.dtype.size for op in walk.memory_ops(kernel.body) if op.access.buffer == buffer.name)
        return _Tensor(
            argument.name,
            f"at::ScalarType::{_SCALAR_TYPES[long_name(buffer.dtype)]}",
            [self.text(extent) for extent in buffer.extents],
            [self.text(stride) for stride in buffer.strides or ()],
            max(widths) > buffer.dtype.size,
        )

    def in_schema(self, argument: Argument) -> str:
        kind = _TYPES[python_kind(argument)][0] + f"(a{self.arguments.index(argument)}!)" * argument.written
        name = argument.name + "_" * (argument.name in RESERVED)
        return f"{kind}? {name}=None" if argument in self.optional else f"{kind} {name}"

    def in_op(self, argument: Argument) -> str:
        if argument not in self.optional:
            return f"{self.held_type(argument)} {argument.name}"
        kind = "const std::optional<at::Tensor>&" if argument.buffer else f"std::optional<{self.held_type(argument)}>"
        return f"{kind} tx_given_{argument.name}"

    @staticmethod
    def held_type(argument: Argument) -> str:
        return _TYPES[python_kind(argument)][1]


def emit(checked: Checked, _target: str) -> Emitted:
    emitted, stub = emit_with_stub(checked)
    binding = (
        templates()
        .get_template("hosts/binding.cpp.j2")
        .render(name=emitted.name, stub=stub, op=_Binding(stub), type_name=type_name, bracketed=bracketed)
    )
    return replace(emitted, host="torch-npu", binding=binding)


def project(folder_name: str, kernels: Sequence[Emitted]) -> dict[str, str]:
    """The files that go beside `KERNELS_FILE`. The ops' library is named after their folder."""
    library = "tilex_" + re.sub(r"[^A-Za-z0-9]", "_", folder_name)
    return {
        "binding.cpp": templates().get_template("hosts/bindings.cpp.j2").render(library=library, kernels=kernels),
        "CMakeLists.txt": templates()
        .get_template("hosts/CMakeLists.txt.j2")
        .render(library=library, source=KERNELS_FILE),
    }
