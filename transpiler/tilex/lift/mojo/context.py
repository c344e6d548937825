"""The state of lifting one kernel, and the steps that the parts of the lifter call on each other for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from tilex.ir import build
from tilex.ir.errors import Loc
from tilex.ir.kernel import Buffer, Space
from tilex.ir.ops import Const, Expr, Undef
from tilex.ir.types import DType
from tilex.lift.mojo import storage
from tilex.lift.mojo.syntax import Node
from tilex.lift.mojo.values import ArrayType, Items, Place, Scope
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.memory import Memory
from tilex.lift.threads.pointers import Pointer
from tilex.lift.threads.private import Private
from tilex.lift.threads.spills import Column, Spills


class RetryError(Exception):
    """A guess about the launch proved wrong: `subject`, the thread count or a tensor's rank, should be `value`."""

    def __init__(self, subject: str, value: int) -> None:
        self.subject, self.value = subject, value


@dataclass
class Frame:
    """One inlined call."""

    function: Node | None
    scope: Scope
    born: int
    caller: Loc | None = None
    depth: int = 0
    result_type: object = None
    result: Place | None = None


@dataclass
class Launching:
    """What the kernel's body needs of its launch, and adds to it."""

    #: Whether a condition on the launch's sizes is known, or may be assumed, to hold.
    grants: Callable[[Expr], bool] = lambda condition: False
    #: The dtype and shape that the host gives dynamic shared memory, which the kernel first takes as this dtype.
    dynamic_memory: Callable[[DType], tuple[DType, tuple[Expr, ...] | None]] = lambda dtype: (dtype, None)
    may_overlap: Callable[[str, str], bool] = str.__eq__
    threads_guessed: bool = False
    has_grid: bool = False
    #: The grid that a library loop over an index space asks for.
    grid: tuple[Expr, ...] | None = None
    #: For each tensor argument whose rank is a guess, what to retry.
    guessed_ranks: dict[str, str] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    #: The element types that an earlier attempt found for buffers.
    retyped: dict[str, DType] = field(default_factory=dict)
    spills: Spills = field(default_factory=Spills)
    #: The shared arrays and constant tables.
    own: dict[object, tuple[Memory, Buffer]] = field(default_factory=dict)


def as_accessed(buffer: Buffer, memory: Memory) -> Buffer:
    """The same bytes, in the type that the accesses settled on."""
    if memory.dtype is None or memory.dtype is buffer.dtype:
        return buffer
    count = build.floordiv(build.mul(buffer.span, buffer.dtype.size), memory.dtype.size) if buffer.shape else None
    return replace(buffer, dtype=memory.dtype, shape=None if count is None else (count,), strides=None)


class Context(ABC):
    def __init__(self, b: Builder, *, dated: bool) -> None:
        self.b = b
        #: Whether the file is from before 2026, when thread indices were unsigned and `Int / Int` was a `Float64`.
        self.dated = dated
        self.defines: dict[str, str] = {}
        self.scope = Scope()
        self.frame = Frame(None, self.scope, 0)
        self.launching = Launching()
        #: The variable being declared, and the trips of the compile-time loops around the current code.
        self.naming = ""
        self.instance: tuple[int, ...] = ()
        #: The product of those loops' lengths.
        self.copies = 1

    @abstractmethod
    def evaluate(self, node: Node) -> object:
        """An expression's value, or its `Place` if it has one."""

    @abstractmethod
    def look_up(self, name: str, scope: Scope) -> object: ...

    @abstractmethod
    def run(self, block: Node) -> None: ...

    @abstractmethod
    def call(self, callee: object, arguments: Items) -> object: ...

    @abstractmethod
    def subscript(self, value: object, items: Items) -> object: ...

    @abstractmethod
    def attribute(self, value: object, name: str) -> object: ...

    @abstractmethod
    def convert(self, value: object, kind: object) -> object:
        """Convert implicitly. Parameters that the type leaves open, and types unknown to tilex, take any value."""

    def value(self, node: Node) -> object:
        found = self.evaluate(node)
        if isinstance(found, Place):
            self.mark(node)
        return self.load(found)

    def load(self, value: object) -> object:
        return storage.load(self.b, value)

    def assign(self, place: Place, value: object) -> None:
        storage.store(self.b, place, self.convert(value, place.type))

    def place(self, value: object) -> Place:
        """Where a value is. One that is nowhere gets a temporary; an array of constants, a read-only table."""
        if isinstance(value, Place):
            return value
        place, leaves = storage.declare(self.b, "", value), storage.flatten(value)
        entries = tuple(leaf for leaf in leaves if isinstance(leaf, Const))
        if isinstance(place.type, ArrayType) and len(entries) == len(leaves) and len({e.dtype for e in entries}) == 1:
            (variable,) = place.pointer.targets
            assert isinstance(variable, Private)
            variable.read_only, variable.as_buffer = True, partial(self._table, entries)
        return place

    def mark(self, node: Node) -> None:
        self.b.loc = replace(node.loc, caller=self.frame.caller) if self.frame.caller else node.loc

    @contextmanager
    def inside(self, scope: Scope, frame: Frame | None = None) -> Iterator[None]:
        saved = self.scope, self.frame
        self.scope, self.frame = scope, frame or self.frame
        try:
            yield
        finally:
            self.scope, self.frame = saved

    def constant(self, node: Node, scope: Scope) -> object:
        """The value of a compile-time expression."""
        node.require_valid()
        loc = self.b.loc
        with self.inside(scope), self.b.mode("folding"):
            value = self.value(node)
        self.b.loc = loc
        return value

    def _fresh(self, usual: str) -> str:
        """A name for a buffer of the kernel's own: that of the variable being declared, if it is free."""
        taken = self.launching.taken
        stem = self.naming if self.naming.isidentifier() and self.naming.isascii() else usual
        names = (stem if k == 1 else f"{stem}_{k}" for k in range(1, len(taken) + 2))
        taken.add(name := next(name for name in names if name not in taken))
        return name

    def memory(self, buffer: Buffer) -> Memory:
        """A buffer whose type changes if narrower values are stored in it. A pool of bytes takes that of its uses."""
        is_pool = buffer.space is Space.SCRATCH and buffer.dtype.size == 1
        dtype = self.launching.retyped.get(buffer.name, None if is_pool else buffer.dtype)
        memory = Memory(buffer.name, self.b.tick(), buffer.space, dtype)
        memory.fixed, memory.typed = False, not is_pool
        return memory

    def shared(self, dtype: DType, shape: Sequence[Expr] | None, site: object = None) -> Pointer:
        """The block's memory for the allocation being lifted: the same each time that its code is run again."""
        own, key = self.launching.own, site or (self.b.loc, self.instance, dtype, tuple(shape or ()))
        if key not in own:
            buffer = Buffer(
                self._fresh("shared"), dtype, tuple(shape) if shape else None, Space.SCRATCH, loc=self.b.loc
            )
            own[key] = self.memory(buffer), buffer
        return Pointer((own[key][0],))

    def variable(self, name: str, value: object) -> Place:
        """A new variable. An array that run-time indices reach moves to a buffer on the next attempt."""
        kind, state = storage.type_of(value), self.launching
        dtypes = {dtype for _, dtype, _ in storage.slots(kind)} if isinstance(kind, ArrayType) else set()
        if len(dtypes) != 1 or (dtype := dtypes.pop()) is None or self.b.folding:
            return storage.declare(self.b, name, value)
        key = self.b.loc, self.instance, name, kind
        if key not in state.spills.keys:
            place = storage.declare(self.b, name, value)
            (variable,) = place.pointer.targets
            assert isinstance(variable, Private)
            state.spills.watch(variable, key)
            return place
        count = storage.size_of(kind) // dtype.size
        if key not in state.own:
            shape = build.const(count), build.const(self.b.size)
            buffer = Buffer(self._fresh(name or "values"), dtype, shape, Space.SCRATCH, private=True, loc=self.b.loc)
            state.own[key] = Memory(buffer.name, self.b.tick(), Space.SCRATCH, dtype), buffer
        place = Place(Pointer((Column(name, state.own[key][0], count),)), kind)
        if not all(isinstance(leaf, Undef) for leaf in storage.flatten(value)):
            storage.store(self.b, place, value)
        return place

    def _table(self, entries: tuple[Const, ...]) -> Memory:
        own, dtype = self.launching.own, entries[0].dtype
        if entries not in own:
            name, data = self._fresh("table"), tuple(entry.value for entry in entries)
            buffer = Buffer(name, dtype, (build.const(len(data)),), Space.CONSTANT, data=data, loc=self.b.loc)
            own[entries] = Memory(name, self.b.tick(), Space.CONSTANT, dtype), buffer
        return own[entries][0]
