"""A kernel: its arguments, its launch facts and its body."""

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from tilex.ir import build
from tilex.ir.errors import Loc
from tilex.ir.ops import Body, Expr, Number
from tilex.ir.types import DType

SIMD_WIDTH = 32


class Model(Enum):
    """Who runs a block's statements, which decides what races. Race-free kernels mean the same in all."""

    #: Threads in lock step. Axis 0 of every access that is not a scalar is the thread; all threads do a scalar one.
    THREADS = "threads"
    #: A Triton program: accesses are ordered only by a barrier, or by having the same index tile.
    PROGRAM = "program"
    #: An Ascend core: the pipes of `Access.pipe` run side by side, ordered by `Sync`s and the vendor's compiler.
    PIPES = "pipes"
    #: One statement after another. There are no barriers: emitters derive them from the dependences.
    SEQUENTIAL = "sequential"


class Space(Enum):
    GLOBAL = "global"
    #: On-chip, private to a block, and undefined until written.
    SCRATCH = "scratch"
    #: A read-only table whose `data` is part of the kernel.
    CONSTANT = "constant"


@dataclass(frozen=True)
class Values:
    """An integer buffer's elements start in `low..high`, half open, or are one of `skips`."""

    low: Expr
    high: Expr
    skips: tuple[int, ...] = ()


@dataclass(frozen=True)
class Buffer:
    """Typed memory. `shape` is None until the checker has inferred it; `strides` is None if dense and row-major."""

    name: str
    dtype: DType
    shape: tuple[Expr, ...] | None
    space: Space = Space.GLOBAL
    strides: tuple[Expr, ...] | None = None
    values: Values | None = None
    unique: bool = False
    sorted: bool = False
    contents: tuple[Expr, ...] | None = None
    #: A null pointer, never accessed.
    absent: bool = False
    #: The argument that this one is bound to as well. Accesses name that one.
    same_as: str | None = None
    data: tuple[Number, ...] = ()
    #: Scratch that holds a source's per-thread arrays, one column a thread. It need not lie in on-chip memory.
    private: bool = False
    loc: Loc | None = field(default=None, compare=False)

    @property
    def extents(self) -> tuple[Expr, ...]:
        assert self.shape is not None, f"the shape of {self.name} has not been inferred"
        return self.shape

    @property
    def element_strides(self) -> tuple[Expr, ...]:
        if self.strides is not None:
            return self.strides
        return tuple(build.product(self.extents[axis + 1 :]) for axis in range(len(self.extents)))

    @property
    def span(self) -> Expr:
        """The number of elements from the first to the last."""
        if self.strides is None:
            return build.product(self.extents)
        lasts = [build.mul(build.sub(n, 1), stride) for n, stride in zip(self.extents, self.strides, strict=True)]
        return build.add(build.total(lasts), 1)


@dataclass(frozen=True)
class Scalar:
    """A scalar argument or struct field. The body uses `bound` in its place, where the launch facts give one."""

    name: str
    dtype: DType
    bound: Expr | None = None


@dataclass(frozen=True)
class Kernel:
    """A symbol that names no `Scalar` is a size that only the host knows."""

    name: str
    #: The source's arguments in order, used or not.
    params: tuple[Buffer | Scalar, ...]
    body: Body
    #: None until the checker has inferred it.
    grid: tuple[Expr, ...] | None
    model: Model = Model.SEQUENTIAL
    #: Threads on each axis: part of the meaning under `Model.THREADS`, else a hint that may be empty.
    threads: tuple[int, ...] = ()
    #: Scratch and constant buffers.
    locals: tuple[Buffer, ...] = ()
    #: What the caller promised, what tilex assumed to fill gaps, and the caps on sizes that keep indices exact.
    requires: tuple[Expr, ...] = ()
    assumes: tuple[Expr, ...] = ()
    caps: tuple[Expr, ...] = ()
    #: Inferred facts that are no clause, in words: "grid = [cdiv(n, 256)]".
    inferred: tuple[str, ...] = ()
    #: Pairs of buffers that may be the same memory, element for element.
    aliases: tuple[tuple[str, str], ...] = ()
    #: Pipeline depth for loads in loops: a hint, 0 for none given.
    stages: int = 0
    #: Under `Model.PIPES`, whether the kernel is built with the compiler's automatic synchronisation off.
    explicit_sync: bool = False
    #: Values for verify and bench. Nothing else may read them.
    example: tuple[tuple[str, Number], ...] = field(default=(), compare=False)
    #: The base name of the file first lifted, for the headers of outputs.
    origin: str = ""
    loc: Loc | None = field(default=None, compare=False)

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        return {item.name: item for item in (*self.params, *self.locals) if isinstance(item, Buffer)}

    @cached_property
    def scalars(self) -> dict[str, Scalar]:
        return {item.name: item for item in self.params if isinstance(item, Scalar)}

    @property
    def clauses(self) -> tuple[Expr, ...]:
        return self.requires + self.assumes + self.caps

    @property
    def blocks(self) -> tuple[Expr, ...]:
        assert self.grid is not None, f"the grid of {self.name} has not been inferred"
        return self.grid

    def may_overlap(self, first: str, second: str) -> bool:
        return first == second or (first, second) in self.aliases or (second, first) in self.aliases
