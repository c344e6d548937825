"""The program that is spelled as TileLang: loops over elements, and operations on whole tiles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tilex.ir import build, walk
from tilex.ir.ops import Expr, Var
from tilex.ir.origins import Traced
from tilex.ir.types import DType, Shape


@dataclass(frozen=True, eq=False, repr=False)
class Cell(Expr):
    """One element of a tile or a tensor; with no `coords`, a scalar variable."""

    ATTRIBUTES, OPERANDS = ("array",), ("coords",)
    array: str
    coords: tuple[Expr, ...]

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return replace(self, coords=operands)


@dataclass
class Tile:
    """An array that a block allocates: a fragment in registers, unless `shared`. No axis has extent 1."""

    name: str
    dtype: DType
    shape: Shape
    mutable: bool = False
    shared: bool = False
    #: Whether each thread holds its part in a plain array, out of sight of layout inference.
    private: bool = False
    #: Elements added to each row in shared memory, so that a column's lie in different banks.
    skew: int = 0
    #: Whether it is a pipelined loop's, which keeps a copy for each stage.
    staged: bool = False


@dataclass(frozen=True)
class Map(Traced):
    """`target = value` at all `coords` where `guard` holds. With no coordinates, one thread does it."""

    coords: tuple[Var, ...]
    target: Cell
    value: Expr
    guard: Expr = build.TRUE
    is_copy: bool = False


@dataclass(frozen=True)
class Update(Traced):
    """An atomic `Map`, which leaves the earlier contents in `result`."""

    op: str
    coords: tuple[Var, ...]
    target: Cell
    value: Expr
    guard: Expr
    result: Cell | None


@dataclass(frozen=True)
class Copy(Traced):
    """Moves a box of a tensor to or from a whole tile. Elements outside the tensor read as 0, and are not written."""

    tile: str
    corner: Cell
    #: The box's extent on each axis of the tensor.
    extents: Shape
    loads: bool
    #: The same, element by element.
    loop: Map
    #: Whether the box starts on 16 bytes within a row, as the tensor memory accelerator needs.
    aligned: bool = False


@dataclass(frozen=True)
class Reduction(Traced):
    op: str
    source: str
    target: str
    axis: int


@dataclass(frozen=True)
class Gemm(Traced):
    """`total += left @ right`, where either operand may be held transposed."""

    left: str
    right: str
    total: str
    transposed: tuple[bool, bool]


@dataclass(frozen=True)
class Let(Traced):
    """Gives a scalar a name, or if `mutable` sets a variable. `keys` are the expressions that then read it."""

    name: str
    value: Expr
    dtype: DType
    keys: tuple[Expr, ...] = ()
    mutable: bool = False
    #: Whether TileLang is kept from putting the value in place of the name.
    opaque: bool = False


@dataclass(frozen=True)
class Sync(Traced):
    pass


@dataclass(frozen=True)
class Loop(Traced):
    counter: Var
    name: str
    bounds: tuple[Expr, Expr, Expr]
    body: list[Step]
    pipelined: bool = False


@dataclass(frozen=True)
class Branch(Traced):
    """An `if`, or a `while` if it `repeats`."""

    condition: Expr
    body: list[Step]
    otherwise: list[Step] = field(default_factory=list)
    repeats: bool = False


Step = Map | Update | Copy | Reduction | Gemm | Let | Sync | Loop | Branch


def blocks(step: Step) -> tuple[list[Step], ...]:
    return (step.body, step.otherwise) if isinstance(step, Branch) else (step.body,) if isinstance(step, Loop) else ()


def all_steps(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for inner in blocks(step):
            yield from all_steps(inner)


def operands(step: Step) -> tuple[Expr, ...]:
    """The expressions that a step evaluates."""
    match step:
        case Map() | Update():
            return (*step.target.coords, step.value, step.guard)
        case Let():
            return (step.value,)
        case Copy():
            return step.corner.coords
        case Loop():
            return step.bounds
        case Branch():
            return (step.condition,)
    return ()


def cells_read(step: Step) -> list[Cell]:
    return [node for node in walk.postorder(operands(step)) if isinstance(node, Cell)]


def written(step: Step) -> str | None:
    match step:
        case Map():
            return step.target.array
        case Update():
            return step.result.array if step.result else None
        case Copy(loads=True):
            return step.tile
        case Reduction():
            return step.target
        case Gemm():
            return step.total
    return None


def arrays(step: Step) -> set[str]:
    """Every array that a step itself touches."""
    found = {cell.array for cell in cells_read(step)} | {written(step) or ""}
    match step:
        case Copy():
            found.add(step.tile)
        case Update():
            found.add(step.target.array)
        case Reduction():
            found.add(step.source)
        case Gemm():
            found |= {step.left, step.right}
    return found - {""}
