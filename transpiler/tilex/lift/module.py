"""What every lifter offers."""

from collections.abc import Iterator
from importlib import import_module
from typing import Protocol

from tilex.ir.errors import Loc, UnsupportedError
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch

_LIFTERS = {
    "ascendc": "tilex.lift.ascendc",
    "tile": "tilex.ir.parser",
    "mojo": "tilex.lift.mojo",
    "msl": "tilex.lift.msl",
    "triton": "tilex.lift.triton",
}


class Module(Protocol):
    """A parsed source file."""

    def kernel_names(self) -> list[str]:
        """The names that a host calls its kernels by, in the file's order."""

    def lift(self, name: str, launch: Launch) -> Iterator[Kernel]:
        """The kernel as written. Where the launch file leaves a thread count open, one reading a guess, best first."""


def open_module(source: Source) -> Module:
    """Parse a file, importing only its own language's lifter."""
    if source.language not in _LIFTERS:
        remedy = f"tilex reads {', '.join(_LIFTERS)}"
        raise UnsupportedError(f"{source.language} is a target, not a source", Loc(str(source.path)), remedy)
    module: Module = import_module(_LIFTERS[source.language]).open_module(source)
    return module
