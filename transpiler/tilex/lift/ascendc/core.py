"""One core's state while a kernel is lifted: its on-chip buffers, its mode registers and its tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tilex.ir import build
from tilex.ir.devices import ASCEND_910B2
from tilex.ir.errors import UnsupportedError
from tilex.ir.kernel import Buffer, Space
from tilex.ir.ops import Access, Cast, Expr, Var
from tilex.ir.poly import Poly
from tilex.ir.types import BOOL, I64, INDEX, U8, U64, DType
from tilex.lift.ascendc.extents import Estimator
from tilex.lift.ascendc.library import EVENTS, PARAMS, TYPES
from tilex.lift.ascendc.workspace import Workspaces
from tilex.lift.cpp import conversions, objects
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import SCALARS, CType, PointerTo, Scalar, Struct, bare
from tilex.lift.cpp.operands import Braces, Operand, TemplateArgument, Value
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.memory import Memory
from tilex.lift.threads.pointers import Leaf, Pointer
from tilex.lift.threads.private import Private
from tilex.lift.threads.values import span

BLOCK_BYTES, REPEAT_BYTES, MAX_REPEATS = 32, 256, 255
#: The on-chip memories and their sizes, from Huawei's specification of NPU architecture 2201.
BANKS = {"UB": ASCEND_910B2.scratch_bytes, **dict(ASCEND_910B2.cube_memories)}
POSITIONS = ("GM", "A1", "A2", "B1", "B2", "C1", "C2", "CO1", "CO2", "VECIN", "VECOUT", "VECCALC")
ALL_BITS = build.const(-1, U64)


class Area(Memory):
    """The memory of one `TBuf` or queue. It has `rows` buffers of `size` bytes each, which is at most `room`.

    Its element type is the narrowest accessed; bool, if it holds nothing but masks, one bit an element.
    """

    def __init__(self, core: Core, name: str, bank: str, rows: int, size: Expr, room: int) -> None:
        super().__init__(name, core.b.tick(), Space.SCRATCH, core.dtypes.get(name))
        self.core, self.bank, self.rows, self.size, self.room = core, bank, rows, size, room
        self.loc = core.b.loc
        self.is_queue = False
        #: Why the area cannot stand in a kernel, if it cannot.
        self.refusal: UnsupportedError | None = None

    def _element_type(self, accessed: DType) -> DType:
        if self.dtype is None:
            self.dtype = accessed
        elif (accessed is BOOL) != (self.dtype is BOOL) or accessed.size < self.dtype.size:
            wanted = U8 if BOOL in (accessed, self.dtype) else accessed
            if wanted is not self.dtype:
                self.dtype = self.core.dtypes[self.name] = wanted
                self.core.is_stale = True
        return self.dtype

    def _access(self, b: Builder, offset: Poly, dtype: DType, shape: tuple[int, ...]) -> Access:
        if self.bank != "UB":
            raise self.core.cx.error(f"the scalar unit cannot reach {self.name}, which is in {self.bank}")
        return super()._access(b, offset, dtype, shape)

    def write(self, b: Builder, pointer: Pointer, value: Leaf) -> None:
        """A loop that fills a tensor stays a loop, which the checker takes as one store."""
        b.tile_operations += 1
        super().write(b, pointer, value)

    @property
    def buffer(self) -> Buffer:
        dtype = self.dtype or U8
        length = build.const(self.room * 8 if dtype is BOOL else self.room // dtype.size)
        shape = (build.const(self.rows), length) if self.is_queue else (length,)
        return Buffer(self.name, dtype, shape, Space.SCRATCH, loc=self.loc)


@dataclass(frozen=True)
class Tensor:
    """A local or global tensor. `row` says which buffer of a queue it lies in; `size` counts its elements."""

    pointer: Pointer
    dtype: DType
    row: Expr
    size: Expr

    @property
    def areas(self) -> list[Area]:
        return [target for target in self.pointer.targets if isinstance(target, Area)]

    @property
    def bank(self) -> str:
        return self.areas[0].bank if self.areas else "GM"

    @property
    def name(self) -> str:
        return " or ".join(target.name for target in self.pointer.targets)

    @property
    def per_block(self) -> int:
        return BLOCK_BYTES // self.dtype.size

    @property
    def room(self) -> float:
        """The most elements that can lie between here and the end of the buffer."""
        if not self.areas:
            return math.inf
        return (max(area.room for area in self.areas) - (self.pointer.offset.constant or 0)) // self.dtype.size

    def viewed(self, dtype: DType) -> Tensor:
        return replace(self, dtype=dtype)


def as_index(value: Expr) -> Expr:
    """An integer as an `index`. A tensor's row is one already, under the cast that lets C++ hold it."""
    if isinstance(value, Cast) and value.dtype is I64 and isinstance(value.value, Var) and value.value.dtype is INDEX:
        return value.value
    return build.cast(value, INDEX)


def is_set(field: Expr) -> Expr:
    """A bool field of a parameter struct, which `Call.params` gives as an `index`."""
    return field.value if isinstance(field, Cast) and field.value.dtype is BOOL else build.ne(field, 0)


@dataclass(frozen=True)
class Role:
    """Which core of its block a core is: the cube core, or the `part`-th of `parts` vector cores."""

    is_cube: bool
    part: int = 0
    parts: int = 1


class Core:
    """`dtypes` are the areas' element types that earlier attempts found; `is_stale` asks for another attempt."""

    def __init__(
        self, cx: Context, estimator: Estimator, dtypes: dict[str, DType], role: Role, workspaces: Workspaces
    ) -> None:
        self.cx, self.b, self.estimator = cx, cx.b, estimator
        self.dtypes, self.role, self.workspaces = dtypes, role, workspaces
        self.is_stale = self.asked_kind = False
        self.areas: dict[object, Area] = {}
        #: The name of the `TBuf` or queue that each `InitBuffer` is given, by its file and line.
        self.names: dict[tuple[str, int], list[tuple[int, str]]] = {}
        self.taken: set[str] = set()
        self.stages = 0
        cell = self.b.cell
        self.used = {bank: cell(build.ZERO) for bank in BANKS}
        #: The buffers made so far: in all, and for queues at each position.
        self.buffers = {position: cell(build.ZERO) for position in range(-1, len(POSITIONS))}
        self.events = {event: cell(build.ZERO) for event in EVENTS}
        #: Copies out are atomic unless this is 0, and then of `atomic_type`, a position in `DType`.
        self.atomic, self.atomic_type = cell(build.ZERO), cell(build.ZERO)
        #: The vector mask: a count of lanes, which is over all repeats if `counting`, and a bit for each lane.
        self.counting, self.lanes = cell(build.FALSE), cell(build.const(128))
        self.bits = cell(ALL_BITS), cell(ALL_BITS)
        #: Whether the scale of a cast from `int32_t` to `half` has been set to 1.
        self.has_unit_scale = cell(build.FALSE)

    def area(self, key: object, name: str, bank: str, rows: int, size: Expr) -> Area:
        """The same key gives the same area, however often the builder runs the code."""
        most = min(self.estimator.bounds(size)[1], BANKS[bank] // (1 if build.int_of(size) else rows))
        room = -(-int(max(most, 1)) // BLOCK_BYTES) * BLOCK_BYTES
        if key not in self.areas:
            unique = next(text for k in range(1, 1 << 16) if (text := name + f"_{k}" * (k > 1)) not in self.taken)
            self.taken.add(unique)
            self.areas[key] = Area(self, unique, bank, rows, size, room)
        area = self.areas[key]
        area.rows, area.size, area.room = rows, size, room
        return area

    def extent(self, count: Expr, *limits: float, what: str) -> int:
        """The length of a tile that has room for `count`, which cannot be right if it passes any of `limits`."""
        known = build.int_of(count)
        limit = max(min(limits), 1)
        extent = int(max(min(self.estimator.bounds(count)[1] if known is None else known, limit), 1))
        low, high = span(count)
        if low < 0:
            self.b.claim(build.ge(count, 0), "bounds", f"{what} is negative")
        if high > extent:
            self.b.claim(build.le(count, extent), "bounds", f"{what} is more than the {extent:,} there is room for")
        return extent


@dataclass(frozen=True)
class Call:
    """A call of one of the library's functions, with readers for its arguments."""

    core: Core
    name: str
    explicit: Sequence[TemplateArgument]
    arguments: Sequence[Operand]

    @property
    def cx(self) -> Context:
        return self.core.cx

    @property
    def b(self) -> Builder:
        return self.core.b

    def __len__(self) -> int:
        return len(self.arguments)

    def refused(self, form: str = "", remedy: str = "") -> UnsupportedError:
        given = ", ".join(str(argument.type) for argument in self.arguments)
        return self.cx.unsupported(f"{self.name} {form}" if form else f"{self.name}({given})", remedy)

    def kind(self, position: int) -> str:
        """The name of an argument's struct, if it has one."""
        ctype = self.arguments[position].type if -len(self) <= position < len(self) else None
        return ctype.name if isinstance(ctype, Struct) else ""

    def is_tensor(self, position: int) -> bool:
        return self.kind(position) in ("LocalTensor", "GlobalTensor")

    def is_number(self, position: int) -> bool:
        return position < len(self) and isinstance(self.arguments[position].type, Scalar)

    def tensor(self, position: int, *banks: str) -> Tensor:
        if not self.is_tensor(position):
            raise self.refused()
        value = objects.contents(self.cx, self.arguments[position])
        if is_packed(value.type) and self.name not in ("Cast", "DataCopy", "DataCopyPad", "__give"):
            raise self.refused("on int4b_t", "only Cast and copies take it: use its bytes, with ReinterpretCast")
        numbers = [as_index(leaf) for leaf in value.leaves if isinstance(leaf, Expr)]
        row = numbers[0] if self.kind(position) == "LocalTensor" else build.ZERO
        tensor = Tensor(value.pointer, element_dtype(self.cx, value.type), row, numbers[-1])
        if not tensor.pointer.targets or not all(isinstance(target, Memory) for target in tensor.pointer.targets):
            if not any(isinstance(target, Private) for target in tensor.pointer.targets):
                raise self.cx.error(f"a tensor given to {self.name} has no memory", "set it, or call InitBuffer first")
            raise self.refused("on a struct argument", "list the argument under buffers in the launch file")
        if banks and not {area.bank for area in tensor.areas} | {tensor.bank} <= set(banks):
            raise self.refused(f"on a tensor in {tensor.bank}", f"give it one in {' or '.join(banks)}")
        return tensor

    def number(self, position: int, dtype: DType) -> Expr:
        if not self.is_number(position):
            raise self.refused()
        return conversions.convert(self.cx, self.arguments[position], SCALARS[dtype]).expr

    def integer(self, position: int) -> Expr:
        if not self.is_number(position):
            raise self.refused()
        return as_index(conversions.integer(self.cx, self.arguments[position]))

    def constant(self, value: Expr, what: str) -> int:
        if (known := build.int_of(value)) is None:
            raise self.refused(f"where {what} is not a constant", "make it one, or bind it in the launch file")
        return known

    def choice(self, position: int, what: str) -> int:
        return self.constant(self.integer(position), what)

    def template(self, position: int, default: int | None = None) -> int:
        """A constant among the template arguments; types are not counted."""
        values = [item for item in self.explicit if isinstance(item, Value)]
        if position >= len(values) and default is None:
            raise self.refused("without its template arguments", "write them out")
        return (build.int_of(values[position].expr) if position < len(values) else default) or 0

    def _field(self, value: Expr, name: str, ctype: CType | None) -> Expr:
        narrowed = build.cast(value, ctype.dtype) if isinstance(ctype, Scalar) else value
        if build.int_of(value) not in (None, build.int_of(narrowed)):
            raise self.cx.error(f"{build.int_of(value)} does not fit {name}, which is a {narrowed.dtype}")
        return narrowed

    def params(self, position: int, name: str) -> dict[str, Expr]:
        """The fields of a parameter struct, given as one or in braces. Integers become `index`, bar a `T`."""
        params, argument = PARAMS[name], self.arguments[position] if position < len(self) else None
        found: dict[str, Expr] = {field: build.const(default) for field, (_, default) in params.fields.items()}
        if isinstance(argument, Braces):
            options = [[], *params.constructors]
            taken = next((fields for fields in options if len(fields) == len(argument.items)), None)
            if taken is None:
                raise self.cx.error(f"{name} has no constructor for {len(argument.items)} values")
            for field, item in zip(taken, argument.items, strict=True):
                found[field] = self._field(objects.load(self.cx, item).expr, field, TYPES.get(params.fields[field][0]))
        elif argument is not None and self.kind(position) == name:
            found |= zip(params.fields, objects.contents(self.cx, argument).exprs, strict=True)
        else:
            raise self.refused()
        return {key: value if params.fields[key][0] == "T" else as_index(value) for key, value in found.items()}


Function = Callable[[Call], Operand | None]


def is_packed(tensor: CType) -> bool:
    """Whether a tensor holds `int4b_t`, two a byte, which the library declares as an empty enumeration."""
    element = getattr(bare(tensor.members[0].type), "to", None)
    return isinstance(element, Scalar) and element.scope is not None and not element.scope.names


def element_dtype(cx: Context, tensor: CType) -> DType:
    pointer = bare(tensor.members[0].type)
    if not isinstance(pointer, PointerTo) or not isinstance(pointer.to, Scalar):
        raise cx.unsupported("a tensor of something other than numbers", "use a tensor of bytes")
    return U8 if pointer.to.dtype is BOOL else pointer.to.dtype
