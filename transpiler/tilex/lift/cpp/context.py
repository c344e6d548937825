"""The state of one kernel's evaluation, and the hooks through which a dialect adds its language."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tilex.ir import build
from tilex.ir.errors import InputError, Loc, TilexError, UnsupportedError
from tilex.ir.kernel import Buffer, Space
from tilex.ir.ops import Expr, Number
from tilex.ir.types import DType
from tilex.lift.cpp.ctype import CType, Qualifiers
from tilex.lift.cpp.operands import Operand, Place, TemplateArgument, Value
from tilex.lift.cpp.scopes import Declared, Scope
from tilex.lift.cpp.syntax import Node, Tree
from tilex.lift.threads.builder import Builder, Cell
from tilex.lift.threads.memory import Memory
from tilex.lift.threads.spills import Spills

_R = TypeVar("_R")
MAX_DEPTH, MAX_CALLS = 100, 20_000
_PYTHON_FRAMES = 8_000


class Dialect(ABC):
    """A language's own types and functions. A hook that returns None leaves the construct to plain C++."""

    #: The qualifiers that say where an object lives; an object with none is private.
    spaces: frozenset[str]
    #: The parsed declarations of the library that are written in the language itself.
    library: Tree

    @abstractmethod
    def type_named(self, name: str) -> CType | None: ...

    @abstractmethod
    def has_template(self, name: str) -> bool: ...

    @abstractmethod
    def instantiate(self, cx: Context, name: str, arguments: Sequence[TemplateArgument]) -> CType: ...

    @abstractmethod
    def has_function(self, name: str) -> bool: ...

    @abstractmethod
    def call(
        self, cx: Context, name: str, explicit: Sequence[TemplateArgument], arguments: Sequence[Operand]
    ) -> Operand | None: ...

    def refusal(self, name: str) -> tuple[str, str] | None:
        """For a name in a part of the library that does not lift: what that part is, and a remedy."""
        return None

    def special_call(self, cx: Context, node: Node, scope: Scope) -> Operand | None:
        """A call whose arguments are not to be evaluated."""
        return None

    @abstractmethod
    def conversion_cost(self, source: CType, target: CType) -> int | None:
        """The rank of an implicit conversion to or from one of the dialect's types, if there is one."""

    @abstractmethod
    def construct(self, cx: Context, ctype: CType, arguments: Sequence[Value]) -> Value | None:
        """A conversion or constructor call that involves one of the dialect's types."""

    @abstractmethod
    def operate(self, cx: Context, op: str, operands: Sequence[Value]) -> Value | None:
        """A unary or binary operator, or `?:`, on one of the dialect's types."""

    @abstractmethod
    def member(self, cx: Context, owner: Value | Place, name: str) -> Operand | None: ...

    @abstractmethod
    def subscript(self, cx: Context, owner: Value | Place, index: Expr) -> Operand | None: ...

    @abstractmethod
    def shift_count(self, count: Expr) -> Expr:
        """How far a shift by `count`, which has the shifted value's type, moves."""

    @abstractmethod
    def supplied(self, cx: Context, declared: Declared, ctype: CType) -> Value | None:
        """The value of a global variable that the host sets."""

    @abstractmethod
    def allocate(self, cx: Context, name: str, ctype: CType, qualifiers: Qualifiers, node: Node) -> Place | None:
        """A local variable that is not private to its thread."""

    @abstractmethod
    def may_overlap(self, first: str, second: str) -> bool: ...


@dataclass
class Frame:
    """A call in progress. `result` is None while an `auto` result is unknown."""

    result: CType | None
    born: int
    cells: list[Cell] = field(default_factory=list)


class Context:
    def __init__(self, builder: Builder, dialect: Dialect, taken: Sequence[str]) -> None:
        """`taken` are the names of the kernel's arguments."""
        self.b, self.dialect = builder, dialect
        self.frame = Frame(None, 0)
        self.caller: Loc | None = None
        #: The scratch and constant buffers that the kernel declares.
        self.locals: list[Buffer] = []
        #: For a scratch buffer that takes stores narrower than its elements: the type to give it instead.
        self.narrowed: dict[str, DType] | None = None
        #: The stand-in for the start of each buffer whose address has been made an integer.
        self.starts: dict[Expr, Memory] = {}
        #: Given by a lifter that will start again to keep a private array in a buffer.
        self.spills: Spills | None = None
        self._names = set(taken)
        self._memo: dict[Hashable, Any] = {}
        self._depth = self._calls = 0

    def at(self, node: Node) -> None:
        """Attribute what follows to this node, unless it is the library's."""
        if node.tree is not self.dialect.library:
            loc = node.loc
            self.b.loc = Loc(loc.file, loc.line, loc.column, self.caller) if self.caller else loc

    def reserve(self, names: Sequence[str]) -> None:
        self._names.update(names)

    def error(self, message: str, remedy: str = "") -> InputError:
        return InputError(message, self.b.loc, remedy)

    def unsupported(self, construct: str, remedy: str = "") -> UnsupportedError:
        return UnsupportedError(construct, self.b.loc, remedy or "write it another way")

    def once(self, key: Hashable, compute: Callable[[], _R]) -> _R:
        if key not in self._memo:
            loc = self.b.loc
            with self.nested():
                self._memo[key] = compute()
            self.b.loc = loc
        result: _R = self._memo[key]
        return result

    def remember(self, key: Hashable, value: object) -> None:
        self._memo[key] = value

    def forget(self, key: Hashable) -> None:
        self._memo.pop(key, None)

    def count_call(self) -> None:
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise self.unsupported(
                f"a kernel that inlines over {MAX_CALLS:,} calls", "replace repeated calls by a loop"
            )

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth >= MAX_DEPTH:
            raise self.unsupported(
                f"calls or definitions that nest over {MAX_DEPTH} deep", "replace recursion by a loop"
            )
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def local_buffer(
        self, name: str, dtype: DType, shape: tuple[Expr, ...], space: Space, data: tuple[Number, ...] = ()
    ) -> Memory:
        unique, copies = name, 1
        while unique in self._names:
            copies += 1
            unique = f"{name}_{copies}"
        self._names.add(unique)
        if self.narrowed and (narrow := self.narrowed.get(unique)):
            dtype, shape = narrow, (*shape[:-1], build.mul(shape[-1], dtype.size // narrow.size))
        self.locals.append(Buffer(unique, dtype, shape, space, data=data, loc=self.b.loc))
        memory = Memory(unique, self.b.tick(), space, dtype)
        memory.fixed, memory.typed = self.narrowed is None, True
        return memory


def global_scope(scope: Scope) -> Scope:
    while scope.parent and scope.parent.parent:
        scope = scope.parent
    return scope


@contextmanager
def guarded(where: Callable[[], Loc]) -> Iterator[None]:
    """Room for deep recursion, and a location for every error."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _PYTHON_FRAMES))
    try:
        yield
    except RecursionError:
        raise InputError("the source nests too deeply", where(), "split long expressions and else-if chains") from None
    except TilexError as error:
        if error.loc is None and type(error) in (InputError, UnsupportedError):
            raise type(error)(error.message, where(), error.remedy) from error
        raise
    finally:
        sys.setrecursionlimit(limit)
