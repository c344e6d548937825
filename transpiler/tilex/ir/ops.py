"""Every op of the IR.

Expressions are pure and form a graph: they compare by structure, and belong to no statement list. Statements
touch memory or steer control, run in order, and define each `Var` once. Make expressions with `tilex.ir.build`.

Element-wise operands have one dtype. Each is a scalar or has the result's rank, and axes of extent 1 broadcast.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import ClassVar, Literal, Self

from tilex.ir.errors import Loc
from tilex.ir.types import DType, Shape

Number = bool | int | float

# `round` takes halves away from zero, `rint` to even.
FLOAT_UNARY = frozenset(
    {"exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf"}
    | {"floor", "ceil", "trunc", "round", "rint"}
)
# `not` is logical on bool and bitwise on integers. `next_pow2` is for launch clauses only.
INT_UNARY = frozenset({"not", "popcount", "clz", "next_pow2"})
UNARY = FLOAT_UNARY | INT_UNARY | {"neg", "abs"}

# On integers `div` and `rem` round towards zero; on floats they are `/` and fmod. `floordiv` and `mod` round
# down, and `cdiv` up, for a positive divisor. Float `min` and `max` ignore a NaN operand. `shr` is arithmetic on
# signed types. Integer division by zero, and a shift outside 0..bits-1, give an undefined value.
INT_BINARY = frozenset({"floordiv", "mod", "cdiv", "and", "or", "xor", "shl", "shr"})
FLOAT_BINARY = frozenset({"pow", "atan2"})
BINARY = INT_BINARY | FLOAT_BINARY | {"add", "sub", "mul", "div", "rem", "min", "max"}
COMPARE = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
ASSOCIATIVE = frozenset({"add", "mul", "min", "max", "and", "or", "xor"})
# `argmin` and `argmax` give the first such position, as an `index`.
REDUCE = ASSOCIATIVE | {"argmin", "argmax"}
ATOMIC = frozenset({"add", "min", "max", "and", "or", "xor", "exchange"})
# An Ascend core's pipes: scalar, vector, matrix, and the four that copy.
PIPES = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")
QUEUE_OPS = ("alloc", "enqueue", "dequeue", "free")
CROSS_CORE_OPS = ("signal", "await")
SYNC = ("set", "wait", "drain", "flush", *QUEUE_OPS, *CROSS_CORE_OPS)
#: Where a block has several cores, the pipes of its cube core and of its second vector core have these prefixes.
CUBE_CORE, SECOND_CORE = "AIC_", "AIV1_"
BLOCK_PIPES = tuple(core + pipe for core in ("", CUBE_CORE, SECOND_CORE) for pipe in PIPES)


def split_pipe(pipe: str) -> tuple[str, str]:
    """Its core's prefix, and its name on that core."""
    core, joint, name = pipe.rpartition("_")
    return core + joint, name


class _Digested:
    """Compares by `digest`. Each instance holds its own `__hash__`, a built-in: lookups then run no Python code."""

    __slots__ = ("__dict__", "__hash__", "__weakref__")
    digest: bytes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Digested) and self.digest == other.digest

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        object.__setattr__(self, "__hash__", hash(self.digest).__index__)


@dataclass(frozen=True, eq=False, repr=False)
class Expr(_Digested):
    """A tile: a value with a dtype and a compile-time shape. `loc` and `name` take no part in comparison."""

    OPERANDS: ClassVar[tuple[str, ...]] = ()
    ATTRIBUTES: ClassVar[tuple[str, ...]] = ()

    dtype: DType = field(kw_only=True)
    shape: Shape = field(kw_only=True, default=())
    loc: Loc | None = field(kw_only=True, default=None)
    name: str = field(kw_only=True, default="")
    operands: tuple[Expr, ...] = field(init=False)
    digest: bytes = field(init=False)

    def __post_init__(self) -> None:
        operands: list[Expr] = []
        for key in self.OPERANDS:
            operand = getattr(self, key)
            operands += operand if isinstance(operand, tuple) else (operand,)
        head = f"{type(self).__name__}{self.dtype._value_}{self.shape}{self.attributes}".encode()
        digest = blake2b(head + b"".join([operand.digest for operand in operands]), digest_size=16).digest()
        self.__setstate__({"operands": tuple(operands), "digest": digest})

    def labelled(self, name: str, loc: Loc | None) -> Self:
        """The same value under another name and location."""
        twin = object.__new__(type(self))
        twin.__setstate__({**self.__dict__, "name": name, "loc": loc})
        return twin

    @property
    def attributes(self) -> tuple[object, ...]:
        return tuple([getattr(self, key) for key in self.ATTRIBUTES])

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        """How `build.rebuild` remakes a node that one stage keeps for its own use, outside this closed set."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._sketch(6)

    def _sketch(self, depth: int) -> str:
        inner = [operand._sketch(depth - 1) if depth else "..." for operand in self.operands]
        return (
            f"{type(self).__name__}<{self.dtype}{list(self.shape)}>({', '.join([*map(str, self.attributes), *inner])})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Const(Expr):
    """A scalar, already rounded or wrapped to its dtype."""

    ATTRIBUTES = ("value",)
    value: Number


@dataclass(frozen=True, eq=False, repr=False)
class Undef(Expr):
    """A scalar that nothing has written. It may not reach a store, an address or a branch."""


@dataclass(frozen=True, eq=False, repr=False)
class Symbol(Expr):
    """A scalar argument or host-side size, such as `args.nb[0]`. Integer symbols have dtype `index`."""

    ATTRIBUTES = ("key",)
    key: str


@dataclass(frozen=True, eq=False, repr=False)
class Var(Expr):
    """A value that a statement defines."""

    ATTRIBUTES = ("id",)
    id: int = field(default_factory=itertools.count().__next__)

    @property
    def per_element(self) -> bool:
        """Whether it may differ between the elements of one tile."""
        return bool(self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class BlockIndex(Expr):
    """This block's position on one axis of the grid."""

    ATTRIBUTES = ("axis",)
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class GridSize(Expr):
    """The number of blocks on one axis. The checker replaces it with the kernel's grid."""

    ATTRIBUTES = ("axis",)
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Iota(Expr):
    """The index tile 0, 1, ... along `axis`; every other axis has extent 1."""

    ATTRIBUTES = ("axis",)
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Unary(Expr):
    ATTRIBUTES, OPERANDS = ("op",), ("value",)
    op: str
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Binary(Expr):
    ATTRIBUTES, OPERANDS = ("op",), ("left", "right")
    op: str
    left: Expr
    right: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Compare(Expr):
    ATTRIBUTES, OPERANDS = ("op",), ("left", "right")
    op: str
    left: Expr
    right: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Select(Expr):
    """Only the chosen element need be defined. Likewise, `false and x` and `true or x` are defined for any x."""

    OPERANDS = ("condition", "if_true", "if_false")
    condition: Expr
    if_true: Expr
    if_false: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Cast(Expr):
    """To float rounds to nearest even; float to integer truncates; integers wrap; to bool is `!= 0`."""

    OPERANDS = ("value",)
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Bitcast(Expr):
    """The same bits as another dtype of the same size."""

    OPERANDS = ("value",)
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Broadcast(Expr):
    """Repeat a scalar, or the axes of extent 1 of a tile of the same rank."""

    OPERANDS = ("value",)
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Reshape(Expr):
    """The same elements in row-major order."""

    OPERANDS = ("value",)
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Transpose(Expr):
    """Axis `k` of the result is axis `order[k]` of the value."""

    ATTRIBUTES, OPERANDS = ("order",), ("value",)
    value: Expr
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Take(Expr):
    """`value[coords]`, with one `index` tile an axis, broadcast together. Undefined where they leave the tile."""

    OPERANDS = ("value", "coords")
    value: Expr
    coords: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Expr):
    """Combine along one axis, in any order, and drop that axis."""

    ATTRIBUTES, OPERANDS = ("op", "axis"), ("value",)
    op: str
    value: Expr
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Expr):
    """The inclusive running combination along one axis."""

    ATTRIBUTES, OPERANDS = ("op", "axis"), ("value",)
    op: str
    value: Expr
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Dot(Expr):
    """`[..., m, k] @ [..., k, n]`, multiplied and summed in `dtype`. `tf32` allows f32 operands to be cut."""

    ATTRIBUTES, OPERANDS = ("tf32",), ("left", "right")
    left: Expr
    right: Expr
    tf32: bool = False


ELEMENTWISE = (Unary, Binary, Compare, Select, Cast, Bitcast)
#: What holds of one element says nothing of the operands of these.
READS_OTHER_ELEMENTS = (Reduce, Scan, Dot, Reshape, Transpose, Take)


@dataclass(frozen=True)
class Access:
    """The elements of a buffer that a load, store or atomic touches, where `mask` holds.

    `index` has one `index` tile for each axis of the buffer, and each must lie within its extent. If `flat`, it
    has one: an offset in the buffer's elements. `dtype` differs from the buffer's only in flat accesses to mixed
    data, where the offset says where the wider or narrower value starts. `shape` is the tile moved; the indices,
    the mask and a stored value broadcast to it.
    """

    buffer: str
    dtype: DType
    shape: Shape
    index: tuple[Expr, ...]
    mask: Expr
    flat: bool = False
    #: Under `Model.PIPES`, the pipe that makes it, and a number that the accesses of one instruction share.
    pipe: str = field(kw_only=True, default="S")
    instruction: int = field(kw_only=True, default=0)


@dataclass(frozen=True)
class Stmt:
    loc: Loc | None = field(kw_only=True, default=None, compare=False)


Body = tuple[Stmt, ...]


@dataclass(frozen=True)
class Load(Stmt):
    """Masked-off elements take `fill`, which may be `Undef`."""

    result: Var
    access: Access
    fill: Expr


@dataclass(frozen=True)
class Store(Stmt):
    access: Access
    value: Expr


@dataclass(frozen=True)
class Atomic(Stmt):
    """A relaxed read-modify-write of each element. `result` holds the earlier contents."""

    op: str
    result: Var
    access: Access
    value: Expr
    #: Makes an `exchange` a compare-and-swap: only elements that hold these bits are replaced. No emitter takes it.
    expected: Expr | None = field(kw_only=True, default=None)


@dataclass(frozen=True)
class Barrier(Stmt):
    """Wait for the block, or for the SIMD group. `mask` is the threads that arrive; `gone`, those that returned.

    A barrier that does not fence a memory orders reads of it before later writes, and nothing else.
    """

    mask: Expr
    gone: Expr
    scope: Literal["block", "simd"] = "block"
    fences_scratch: bool = True
    fences_global: bool = True


@dataclass(frozen=True)
class Sync(Stmt):
    """Orders the pipes of an Ascend core.

    `set` and `wait` pass the flag numbered `value` from `source` to `target`. `drain` waits for `source`, which may
    be "ALL", and `flush` writes the scalar cache back: all of it, unless `value` is 1. The others work a `queue` from
    `source` to `target`: a scratch buffer with a row for each tensor. `alloc` and `dequeue` give a row as `result`,
    which `alloc` leaves undefined; `enqueue`, of which `depth` may be outstanding, and `free` take one as `value`.

    `signal` and `await` pass a counted flag between two cores of a block, from the core of `source` to that of
    `target`. The signal waits for `source`, and the whole of the other core waits for the signal.
    """

    op: str
    source: str
    target: str
    value: Expr
    queue: str = ""
    depth: int = 0
    result: Var | None = None


@dataclass(frozen=True)
class Claim(Stmt):
    """Something that the source relies on, for the checker to prove of every element. It does nothing when run."""

    condition: Expr
    kind: str
    message: str
    severity: Literal["error", "warning"] = "error"


@dataclass(frozen=True)
class Carried:
    """A loop's running value: `var` is `init`, then `next` after each trip; `result` is its value at the end."""

    var: Var
    init: Expr
    next: Expr
    result: Var


@dataclass(frozen=True)
class For(Stmt):
    """`for counter in range(start, stop, step)`, over `index` scalars, with a positive step."""

    counter: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Body
    carried: tuple[Carried, ...] = ()


@dataclass(frozen=True)
class While(Stmt):
    """`condition` is a scalar, tested before each trip; it may use the carried variables."""

    condition: Expr
    body: Body
    carried: tuple[Carried, ...] = ()


@dataclass(frozen=True)
class Merge:
    """The value after an `If` of something that its branches set."""

    result: Var
    if_true: Expr
    if_false: Expr


@dataclass(frozen=True)
class If(Stmt):
    """A branch that the whole block takes together."""

    condition: Expr
    then: Body
    otherwise: Body = ()
    merges: tuple[Merge, ...] = ()
