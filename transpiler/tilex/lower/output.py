"""What an emitter returns, and the templates that spell it."""

from dataclasses import dataclass
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from tilex.ir.launch import Launch


@dataclass(frozen=True)
class Emitted:
    """One kernel in a target language."""

    name: str
    #: Includes, imports and helper functions. Kernels that share a file share the pieces that are equal.
    prelude: tuple[str, ...]
    #: The header comment, the kernel and its launcher.
    text: str
    launch: Launch


@cache
def templates() -> Environment:
    return Environment(
        loader=PackageLoader("tilex", "templates"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
