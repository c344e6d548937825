"""A job's values as a Mojo kernel's compile-time parameters, and as the bytes of its arguments."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from tilex.ir.arith import NUMPY_DTYPES
from tilex.ir.clauses import buffer_terms
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.types import BF16, BOOL, I64, STORED_DTYPES, U64, DType
from tilex.run.job import Job, Layout, find_name, lookup
from tilex.run.mojo.outline import Function, Item, Outline
from tilex.run.ptx.launch import Arguments, bytes_read
from tilex.run.ptx.syntax import Function as Entry
from tilex.run.ptx.translate import parameter_offsets
from tilex.run.sizes import Sizes

_KINDS = {"i": "Int", "u": "UInt", "f": "Float"}
_SCALARS = {"Bool": BOOL, "BFloat16": BF16, "Int": I64, "UInt": U64} | {
    f"{_KINDS[name[0]]}{dtype.bits}": dtype for name, dtype in STORED_DTYPES.items() if name[0] in _KINDS
}
_DTYPE_NAMES = {dtype: name.lower() for name, dtype in _SCALARS.items()}
_POINTER = re.compile(r"\w*Pointer\b")
_TENSOR = re.compile(r"(Layout|Tile)Tensor\b")
_POINTER_BYTES = 8
#: For a parameter that the kernel never uses.
_ANY_VALUES = {"Int": "1", "UInt": "1", "Bool": "False", "DType": "DType.float32", "Float32": "0", "Float64": "0"}


def parameters_text(owner: Function, kernel: Function, outline: Outline, job: Job, uses: Callable[[str], bool]) -> str:
    """The parameters of a kernel or of a definition around it, such as `[T=DType.float16, N=4]`."""
    values = {}
    for item in owner.parameters:
        value = _parameter(item, kernel, outline, job)
        if value is None and not item.has_default:
            if item.type not in _ANY_VALUES or uses(item.name):
                problem = f"the parameter {item.name} of {owner.name} needs a value"
                raise InputError(problem, job.loc, "give it under constants")
            value = _ANY_VALUES[item.type]
        values[item.name] = value
    given = ", ".join(f"{name}={value}" for name, value in values.items() if value is not None)
    return f"[{given}]" if given else ""


def float_parameters(function: Function, outline: Outline, job: Job) -> list[str]:
    """The `DType` parameters that a job makes floating-point."""
    types = (item for item in function.parameters if item.type == "DType")
    return [item.name for item in types if "float" in (_parameter(item, function, outline, job) or "")]


def _parameter(item: Item, function: Function, outline: Outline, job: Job) -> str | None:
    value = lookup({**job.scalars, **job.constants}, item.name)
    if isinstance(value, str) and "String" in item.type:
        return ascii(value)
    if isinstance(value, str) and value in STORED_DTYPES:
        return f"DType.{_DTYPE_NAMES[STORED_DTYPES[value]]}"
    if value is not None and re.fullmatch(r"[\w.,\[\]() +-]+", str(value)):
        return str(value)
    # The types of the buffers may settle it.
    users = [a.name for a in function.arguments if re.search(rf"\b{item.name}\b", outline.expanded(a.type))]
    for name in (key for user in users if (key := find_name(user, job.layouts))):
        shape = ", ".join(map(str, job.layouts[name].shape))
        if item.type == "DType":
            return f"DType.{_DTYPE_NAMES[job.dtypes[name]]}"
        if item.type in ("Layout", "TensorLayout") and job.layouts[name] == Layout.dense(job.layouts[name].shape):
            return f"Layout.row_major({shape})" if item.type == "Layout" else f"type_of(row_major[{shape}]())"
    if item.has_default:
        return None
    if "Origin" in item.type:
        return "ImmutAnyOrigin" if re.search("Immut|False", item.type) else "MutAnyOrigin"
    return '"gpu"' if item.name == "target" and "String" in item.type else None


def pack(function: Function, outline: Outline, entry: Entry, job: Job) -> Arguments:
    if len(function.arguments) != len(entry.parameters):
        raise UnsupportedError(
            f"tilex cannot match the arguments of {function.name} to those that it has in PTX", job.loc
        )
    offsets = parameter_offsets(entry)
    packer = _Packer(outline, job, offsets[-1])
    for item, parameter, offset in zip(function.arguments, entry.parameters, offsets, strict=False):
        if read := {offset + at for at in bytes_read(entry, parameter)}:
            packer.read = read
            packer.put(item.name, outline.expanded(item.type), offset, parameter.size)
    return Arguments(bytes(packer.block), packer.pointers)


class _Packer:
    def __init__(self, outline: Outline, job: Job, size: int) -> None:
        self.outline, self.job = outline, job
        self.block, self.pointers = bytearray(size), dict[int, str]()
        #: The bytes of the present argument that the code reads. The rest need no value.
        self.read: set[int] = set()

    def put(self, name: str, type_text: str, offset: int, size: int) -> None:
        if _POINTER.match(type_text) or _TENSOR.match(type_text):
            if not self.job.is_absent(name):
                self.pointers[offset] = find_name(name, self.job.buffers) or name
            if size > _POINTER_BYTES:
                self._put_layout(name, type_text, offset + _POINTER_BYTES, size - _POINTER_BYTES)
        elif type_text in self.outline.structs:
            for field, kind, at, length in self._fields(type_text):
                self.put(f"{name}.{field}", kind, offset + at, length)
        elif (dtype := self._dtype(type_text)) and dtype.size <= size:
            self._put_number(name, dtype, offset)
        else:
            raise UnsupportedError(f"tilex cannot pass {name}, of the type {type_text}", self.job.loc)

    def _dtype(self, type_text: str) -> DType | None:
        match = re.fullmatch(r"Scalar\[([\w.]+)\]|SIMD\[([\w.]+), ?1\]", type_text)
        word = self.outline.expanded((match[1] or match[2]).removeprefix("Self.")) if match else type_text
        named = {spelling: dtype for dtype, text in _DTYPE_NAMES.items() for spelling in (f"DType.{text}", f".{text}")}
        given = str(self.job.constants.get(word))
        guessed = next((dtype for dtype in self.job.dtypes.values() if dtype.is_float), None) if match else None
        return _SCALARS.get(word) or named.get(word.strip()) or STORED_DTYPES.get(given) or guessed

    def _fields(self, struct: str) -> Iterator[tuple[str, str, int, int]]:
        """Each field's name, type, offset and size, as C lays them out."""
        at = 0
        for field in self.outline.structs[struct]:
            kind = self.outline.expanded(field.type)
            dtype = U64 if _POINTER.match(kind) else self._dtype(kind)
            if dtype is None:
                raise UnsupportedError(f"tilex cannot pass a struct with a field of the type {kind}", self.job.loc)
            at += -at % dtype.size
            yield field.name, kind, at, dtype.size
            at += dtype.size

    def _put_number(self, name: str, dtype: DType, offset: int) -> None:
        value = self.job.scalar(name)
        if value is None and offset not in self.read:
            return
        if value is None:
            raise InputError(f"the inputs have no value for {name}", self.job.loc)
        if dtype.is_int and not (float(value).is_integer() and dtype.wrap(int(value)) == value):
            raise InputError(f"{name} is {value}, which no {dtype} can be", self.job.loc)
        number = np.array(int(value) if dtype.is_int else value, NUMPY_DTYPES[dtype])
        self.block[offset : offset + dtype.size] = number.tobytes()

    def _put_layout(self, name: str, type_text: str, offset: int, size: int) -> None:
        """After its pointer, a LayoutTensor holds all extents and strides; a TileTensor, those not known when built."""
        layout, declared = lookup(self.job.layouts, name), lookup(self.job.launch.buffers, name)
        if layout is None:
            raise InputError(f"the inputs and the launch file give {name} no shape", self.job.loc)
        if type_text.startswith("LayoutTensor"):
            # Inference may give several axes to a buffer that the kernel takes as flat.
            is_flat = re.search(r"_major\(\s*[\w-]+\s*\)", self.outline.mentioned(type_text))
            held = Layout.dense((layout.span,)) if is_flat and len(layout.shape) > 1 else layout
            readings = [[*held.shape, *held.strides, 1, 1]]
        else:
            constants = Sizes(self.job.launch, {})
            constants.solve()
            terms = buffer_terms(declared) if declared else []
            varying = [constants.value(term) is None for term in terms] or [True] * len(layout.shape)
            extents = [n for n, varies in zip(layout.shape, varying, strict=True) if varies]
            strides = [n for axis, n in enumerate(layout.strides) if any(varying[axis + 1 :])]
            readings = [[*extents, *strides], [*layout.shape, *layout.strides[:-1]], [*layout.shape, *layout.strides]]
        widths = (4, 8) if re.search(r"[iI]nt32", self.outline.mentioned(type_text)) else (8, 4)
        for numbers, width in ((numbers, width) for numbers in readings for width in widths):
            data = np.array(numbers, f"i{width}").tobytes()
            if len(data) + -len(data) % _POINTER_BYTES == size:
                self.block[offset : offset + len(data)] = data
                return
        remedy = "give the buffer the tensor's own rank, with numbers for the extents that its type fixes"
        raise UnsupportedError(f"tilex cannot tell how {name} holds its layout", self.job.loc, remedy)
