"""The statements that the template spells."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[object, ...] = ()
    #: The variable that takes the result, with its type if this declares it.
    target: str = ""


@dataclass(frozen=True)
class Set:
    target: str
    value: str


@dataclass(frozen=True)
class For:
    counter: str
    start: object
    stop: object
    step: object
    body: list["Line"]


@dataclass(frozen=True)
class Block:
    """An `if` or a `while`."""

    keyword: str
    condition: str
    body: list["Line"]
    otherwise: list["Line"] = field(default_factory=list)


Line = Call | Set | For | Block
VECTOR_BARRIER = Call("PipeBarrier<PIPE_V>")


def call(function: str, *arguments: object) -> Call:
    return Call(function, arguments)


def braced(*items: object, kind: str = "") -> str:
    return f"{kind}{{{', '.join(map(str, items))}}}"
