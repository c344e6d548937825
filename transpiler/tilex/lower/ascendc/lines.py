"""The buffers and statements that the template spells."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tilex.ir.ops import Const, Expr
from tilex.ir.origins import Traced
from tilex.lower.ascendc.spelling import Speller


@dataclass
class Buffer:
    """A TQue of `count` buffers, or a TBuf if that is 0."""

    name: str
    position: str
    count: int
    size: int


@dataclass(frozen=True)
class Call(Traced):
    function: str
    arguments: tuple[object, ...] = ()
    #: The variable that takes the result, with its type if this declares it.
    target: str = ""


@dataclass(frozen=True)
class Set(Traced):
    target: str
    value: str


@dataclass(frozen=True)
class For(Traced):
    counter: str
    start: object
    stop: object
    step: object
    body: list["Line"]


@dataclass(frozen=True)
class Block(Traced):
    """An `if` or a `while`."""

    keyword: str
    condition: str
    body: list["Line"]
    otherwise: list["Line"] = field(default_factory=list)


Line = Call | Set | For | Block
VECTOR_BARRIER = Call("PipeBarrier<PIPE_V>")


def call(function: str, *arguments: object) -> Call:
    return Call(function, arguments)


def when(condition: Expr, spell: Speller, body: list[Line], otherwise: Sequence[Line] = ()) -> list[Line]:
    if isinstance(condition, Const):
        return body if condition.value else list(otherwise)
    return [Block("if", spell(condition), body, list(otherwise))]


def braced(*items: object, kind: str = "") -> str:
    return f"{kind}{{{', '.join(map(str, items))}}}"
