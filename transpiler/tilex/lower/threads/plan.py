"""The program of one thread, in no language.

Its expressions are the IR's element-wise ops on scalars, and the nodes here. In a finished `Program` they have no
`index` type, arithmetic is on bool, f32 and 32- or 64-bit integers only, and no signed operation overflows.
`floordiv` and `mod` are left only where rounding down and rounding towards zero agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal

from tilex.ir import walk
from tilex.ir.build import int_of
from tilex.ir.errors import Loc
from tilex.ir.ops import BlockIndex, Expr, Number
from tilex.ir.origins import Traced
from tilex.ir.types import DType, Shape

if TYPE_CHECKING:
    from tilex.lower.threads.units import MatrixUnit

#: The widest access, and the alignment of every buffer.
VECTOR_BYTES = 16
#: Shared memory past this size is asked for at the launch, on NVIDIA GPUs.
MOST_STATIC_BYTES = 48 << 10
_SEVERAL = 4


@dataclass(frozen=True)
class Abilities:
    """What the planner must know of a language."""

    reserved: frozenset[str]
    #: Elements in its longest vector.
    max_lanes: int
    #: The ops that it can reduce a whole SIMD group's 32-bit values by.
    simd_reductions: frozenset[str]
    #: Whether it has this atomic. It has compare-and-swap on each unsigned type that it can add to.
    has_atomic: Callable[[Update], bool]
    matrix_unit: MatrixUnit
    #: The template parameter by which its launcher picks a version, so that each has its own registers; else empty.
    version_flag: str = ""


class Home(Enum):
    REGISTERS = "registers"
    SHARED = "shared"
    GLOBAL = "global"
    TABLE = "table"


@dataclass(frozen=True)
class Array:
    """A variable; with no `extents`, a scalar. If `is_vector`, its last axis is one machine vector.

    Only registers have several axes, and a global buffer has none on record.
    """

    name: str
    dtype: DType
    extents: Shape = ()
    home: Home = Home.REGISTERS
    is_vector: bool = False
    data: tuple[Number, ...] = field(default=(), repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.extents) * self.dtype.size

    def at(self, *indices: Expr) -> Element:
        return Element(self, indices, dtype=self.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Element(Expr):
    """`array[indices]`. With a dtype other than the array's, the value of that type that starts there."""

    ATTRIBUTES, OPERANDS = ("label",), ("indices",)
    array: Array
    indices: tuple[Expr, ...]

    @property
    def label(self) -> str:
        return self.array.name

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, indices=operands)


@dataclass(frozen=True, eq=False, repr=False)
class Offset(Expr):
    """The sum of each index times its stride. If `is_small`, no such product or partial sum leaves 32 bits."""

    ATTRIBUTES, OPERANDS = ("is_small",), ("indices", "strides")
    indices: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    is_small: bool

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, indices=operands[: len(self.indices)], strides=operands[len(self.indices) :])


@dataclass(frozen=True, eq=False, repr=False)
class ThreadIndex(Expr):
    """This thread's position in its block, which has one axis."""


@dataclass(frozen=True, eq=False, repr=False)
class Shuffle(Expr):
    """The `value` of SIMD lane `lane`, of `own ^ lane` or of `own - lane`. Every lane takes part."""

    ATTRIBUTES, OPERANDS = ("kind",), ("value", "lane")
    kind: Literal["index", "xor", "up"]
    value: Expr
    lane: Expr

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, value=operands[0], lane=operands[1], dtype=operands[0].dtype)


@dataclass(frozen=True, eq=False, repr=False)
class SimdReduce(Expr):
    """`value` combined over the SIMD group, in every lane."""

    ATTRIBUTES, OPERANDS = ("op",), ("value",)
    op: str
    value: Expr

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, value=operands[0])


@dataclass(frozen=True)
class Statement(Traced):
    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def wide_accesses(self) -> tuple[tuple[Array, int], ...]:
        """The arrays that it accesses several elements at a time, each with the bytes of one access."""
        return ()


Code = tuple[Statement, ...]


@dataclass(frozen=True)
class Declare(Statement):
    """Registers. A scalar may start as `value`, and anything as zeros."""

    array: Array
    value: Expr | None = None
    zeroed: bool = False


@dataclass(frozen=True)
class Set(Statement):
    target: Expr
    value: Expr


@dataclass(frozen=True)
class CopyVector(Statement):
    """One aligned vector load or store. The element in registers lacks its last index, and so is a whole vector."""

    target: Expr
    value: Expr

    @property
    def wide_accesses(self) -> tuple[tuple[Array, int], ...]:
        held, other = (side.array for side in (self.target, self.value) if isinstance(side, Element))
        held, other = (held, other) if held.home is Home.REGISTERS else (other, held)
        return ((other, held.extents[-1] * held.dtype.size),)


@dataclass(frozen=True)
class Update(Statement):
    """A relaxed atomic. `result`, if any, is set to the earlier contents."""

    op: str
    target: Expr
    value: Expr
    result: Expr | None
    loc: Loc | None


@dataclass(frozen=True)
class Replace(Statement):
    """Swaps `value`, which uses `result`, into a word that holds `result`; else updates `result` and retries."""

    target: Expr
    value: Expr
    result: Expr


@dataclass(frozen=True)
class Multiply(Statement):
    """One instruction of a matrix unit, which adds to `sums`. Each element lacks its last index, and so is a pair."""

    sums: tuple[Expr, ...]
    left: tuple[Expr, ...]
    right: tuple[Expr, ...]


@dataclass(frozen=True)
class LoadBlocks(Statement):
    """Four 8 x 8 blocks from shared memory, a pair to each lane. Lanes give the rows' starts as `value`, in order."""

    pairs: tuple[Expr, ...]
    value: Expr
    transposed: bool


@dataclass(frozen=True)
class CopyAhead(Statement):
    """Starts to copy `size` aligned bytes from global to shared memory; zeros, unless `condition` holds."""

    target: Expr
    value: Expr
    condition: Expr
    size: int

    @property
    def wide_accesses(self) -> tuple[tuple[Array, int], ...]:
        return tuple((side.array, self.size) for side in (self.target, self.value) if isinstance(side, Element))


@dataclass(frozen=True)
class CommitCopies(Statement):
    """Makes a group of the copies that this thread has started since the last group."""


@dataclass(frozen=True)
class AwaitCopies(Statement):
    """Waits for all but this thread's `pending` latest groups."""

    pending: int


@dataclass(frozen=True)
class Loop(Statement):
    """Counts from `start` while below `stop`, adding `step`, or multiplying by it if `geometric`."""

    counter: Expr
    start: Expr
    stop: Expr
    step: Expr
    body: Code
    #: Its counter picks registers, so the compiler should unroll it.
    unrolled: bool = False
    geometric: bool = False


@dataclass(frozen=True)
class Repeat(Statement):
    condition: Expr
    body: Code


@dataclass(frozen=True)
class Branch(Statement):
    condition: Expr
    body: Code
    otherwise: Code = ()


@dataclass(frozen=True)
class Sync(Statement):
    """A barrier for the block, which fences shared memory and perhaps global memory."""

    fences_global: bool


@dataclass(frozen=True)
class SharedMemory:
    arrays: tuple[Array, ...]
    size: int
    #: Each array's first byte in one aligned pool; empty if each is declared on its own.
    offsets: dict[str, int]
    pool: str = ""

    @property
    def is_dynamic(self) -> bool:
        return self.size > MOST_STATIC_BYTES


@dataclass(frozen=True)
class Program:
    threads: int
    body: Code
    shared: SharedMemory
    tables: tuple[Array, ...]

    @property
    def streams(self) -> bool:
        """Whether a loop only loads, several vectors a trip.

        Unless it is told that one block a core will do, ptxas saves registers by waiting for each load in turn.
        """

        def loads(code: Code) -> int:
            count = 0
            for stmt in code:
                if isinstance(stmt, Loop) and stmt.unrolled:
                    count += (int_of(stmt.stop) or 1) * loads(stmt.body)
                elif isinstance(stmt, Branch):
                    count += loads(stmt.body)
                elif isinstance(stmt, CopyVector) and isinstance(stmt.value, Element):
                    count += stmt.value.array.home is Home.GLOBAL
            return count

        loops = (stmt for stmt in statements(self.body) if isinstance(stmt, Loop) and not stmt.unrolled)
        only_reads = (
            loop
            for loop in loops
            if all(e.array.home is Home.REGISTERS for s in statements(loop.body) for e in targets(s))
        )
        return any(loads(loop.body) >= _SEVERAL for loop in only_reads)

    @property
    def reads_thread(self) -> bool:
        return any(isinstance(node, ThreadIndex) for node in nodes(self.body))

    @property
    def reads_block(self) -> bool:
        return any(isinstance(node, BlockIndex) for node in nodes(self.body))


_EXPRESSIONS = ("counter", "start", "stop", "step", "condition", "target", "value", "result")
_TUPLES = ("sums", "left", "right", "pairs")
_BODIES = ("body", "otherwise")


def expressions(stmt: Statement) -> list[Expr]:
    """Those that `stmt` holds, apart from those of nested statements."""
    single = [expr for key in _EXPRESSIONS if (expr := getattr(stmt, key, None)) is not None]
    return single + [expr for key in _TUPLES for expr in getattr(stmt, key, ())]


def map_expressions(stmt: Statement, function: Callable[[Expr], Expr]) -> Statement:
    held = {key: function(expr) for key in _EXPRESSIONS if (expr := getattr(stmt, key, None)) is not None}
    several = {key: tuple(map(function, getattr(stmt, key))) for key in _TUPLES if hasattr(stmt, key)}
    changes: dict[str, Any] = {**held, **several}
    return replace(stmt, **changes)


def map_bodies(stmt: Statement, function: Callable[[Code], Code]) -> Statement:
    changes: dict[str, Any] = {key: function(getattr(stmt, key)) for key in _BODIES if hasattr(stmt, key)}
    return replace(stmt, **changes)


def map_statements(code: Code, function: Callable[[Statement], Iterable[Statement]]) -> Code:
    """Replace every statement, innermost first, by any number of others."""
    return tuple(
        new for stmt in code for new in function(map_bodies(stmt, lambda inner: map_statements(inner, function)))
    )


def statements(code: Iterable[Statement]) -> Iterator[Statement]:
    for stmt in code:
        yield stmt
        for key in _BODIES:
            yield from statements(getattr(stmt, key, ()))


def nodes(code: Iterable[Statement]) -> Iterator[Expr]:
    """Each distinct expression in the code."""
    return walk.postorder(expr for stmt in statements(code) for expr in expressions(stmt))


def elements(code: Iterable[Statement]) -> list[Element]:
    return [node for node in nodes(code) if isinstance(node, Element)]


def targets(stmt: Statement) -> list[Element]:
    """What `stmt` itself assigns to."""
    single = (getattr(stmt, key, None) for key in ("target", "result"))
    places = (*single, *getattr(stmt, "sums", ()), *getattr(stmt, "pairs", ()))
    return [place for place in places if isinstance(place, Element)]
