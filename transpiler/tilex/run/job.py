"""One launch with every size made concrete: what each route is given, and what it gives back."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilex.ir.errors import InputError, Loc
from tilex.ir.languages import Source
from tilex.ir.launch import Constant, Launch
from tilex.ir.ops import Number
from tilex.ir.types import BF16, BOOL, DType

Array = NDArray[Any]
Triple = tuple[int, int, int]
_Item = TypeVar("_Item")


def storage_dtype(dtype: DType) -> np.dtype[Any]:
    """How an .npz and a job hold elements of this type: bf16 as its bits."""
    kind = "b" if dtype is BOOL else "u" if dtype is BF16 else "f" if dtype.is_float else dtype.value[0]
    return np.dtype(f"{kind}{dtype.size}")


def as_numbers(array: Array, dtype: DType) -> Array:
    """Stored elements as NumPy can compute with them: floats widened to 64 bits."""
    with np.errstate(invalid="ignore"):
        exact = (array.astype(np.uint32) << 16).view(np.float32) if dtype is BF16 else array
        return exact.astype(np.float64) if dtype.is_float else array


def flat_name(name: str) -> str:
    """`args.nb[0]` as a target that has no structs spells it, `args_nb_0`."""
    return re.sub(r"[.\[]", "_", name).replace("]", "")


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The spelling of `name` among `known`: itself, flattened or not, with or without a trailing underscore."""
    names = list(known)
    for spell in (str, flat_name, plain_name):
        for other in names:
            if spell(other) == spell(name):
                return other
    return None


def plain_name(name: str) -> str:
    """The flat name, without the underscores that follow reserved words."""
    return flat_name(re.sub(r"_+(?=$|[.\[])", "", name))


def lookup(table: Mapping[str, _Item], name: str) -> _Item | None:
    key = name if name in table else find_name(name, table)
    return None if key is None else table[key]


@dataclass(frozen=True)
class Layout:
    """A buffer's logical shape, and its strides in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def dense(shape: tuple[int, ...]) -> "Layout":
        return Layout(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def span(self) -> int:
        """The number of elements from the first to the last."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return last + 1 if all(self.shape) else 0

    def view(self, flat: Array) -> Array:
        return np.lib.stride_tricks.as_strided(flat, self.shape, [stride * flat.itemsize for stride in self.strides])


@dataclass(frozen=True)
class Job:
    """Tables keep the launch file's spellings; read them with `lookup`, or with the methods here."""

    source: Source
    name: str
    launch: Launch
    #: Blocks, and threads in a block, on three axes. None where the launch file does not settle them.
    grid: Triple | None
    threads: Triple | None
    #: The launch file's constants, evaluated where they are expressions of sizes.
    constants: dict[str, Constant]
    #: Scalar arguments, struct fields and host-side sizes: all that were given or follow from those.
    scalars: dict[str, Number]
    #: Flat private copies, which a route may change. Names for the same memory hold the same array object.
    buffers: dict[str, Array]
    #: The element type of each buffer, and of each entry of `unfilled`.
    dtypes: dict[str, DType]
    #: Element counts of declared buffers that have no value: host-sized scratch, or memory never reached.
    unfilled: dict[str, int]
    gpu: bool = False
    layouts: dict[str, Layout] = field(default_factory=dict)

    @property
    def loc(self) -> Loc:
        return Loc(str(self.source.path))

    def scalar(self, name: str) -> Number | None:
        """The value of a scalar argument, which a constant or an array of one element may supply too."""
        for table in (self.scalars, self.constants):
            if isinstance(value := lookup(table, name), int | float):
                return value
        array = lookup(self.buffers, name)
        return array.item() if array is not None and array.size == 1 else None

    def buffer(self, name: str) -> Array | None:
        return lookup(self.buffers, name)

    def is_absent(self, name: str) -> bool:
        return find_name(name, self.launch.absent) is not None

    def required_grid(self) -> Triple:
        return self._required(self.grid, "grid", '["rows"]')

    def required_threads(self) -> Triple:
        return self._required(self.threads, "threads", "[256]")

    def _required(self, value: Triple | None, key: str, sample: str) -> Triple:
        if value is not None:
            return value
        if terms := getattr(self.launch, key):
            raise InputError(
                f"the inputs do not settle {key} = {terms}", self.launch.loc, "add the sizes that it names"
            )
        remedy = f"write {key} = {sample} under [{self.name}] in {self.source.path.name}.toml"
        raise InputError(f"running {self.name} needs its {key}", self.launch.loc or self.loc, remedy)


@dataclass(frozen=True)
class Outcome:
    """Every buffer after the launch, and in words what ran it. A route gives flat buffers, named as in its job."""

    buffers: dict[str, Array]
    route: str


@dataclass(frozen=True)
class Compiled:
    """A vendor's compiler took the kernel: in words which one and for what, and what it warned of."""

    route: str
    warnings: tuple[str, ...] = ()
