"""What an emitter returns, and the templates that spell it."""

from dataclasses import dataclass, field
from functools import cache

from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined

from tilex.ir.launch import Launch
from tilex.ir.origins import mark
from tilex.ir.signature import Signature


@dataclass(frozen=True)
class Traits:
    """What a plan does about speed, for `tilex explain`. Each text is empty where the plan has no such thing."""

    #: How it moves neighbouring elements of global memory together, and how it reduces a tile.
    wide_accesses: str = ""
    reductions: str = ""
    #: What multiplies its matrices, and what the target needs of a product to use that.
    matrix_unit: str = ""
    matrix_needs: str = ""
    #: How it loads ahead of the arithmetic, and when the target does.
    pipeline: str = ""
    pipeline_needs: str = ""
    #: What it keeps in on-chip memory, and where it keeps the kernel's own scratch buffers.
    staging: str = ""
    scratch_home: str = ""


@dataclass(frozen=True)
class Parameter:
    """One argument of a Python launcher."""

    name: str
    #: `tensor`, or the name of a Python type.
    kind: str
    optional: bool = False
    written: bool = False


@dataclass(frozen=True)
class Call:
    """How a Python launcher is called."""

    parameters: tuple[Parameter, ...]
    #: Pairs of tensors of which one is written, each with whether the two may be the very same elements.
    apart: tuple[tuple[str, str, bool], ...] = ()


@dataclass(frozen=True)
class Branch:
    """What a Metal kernel that keeps a signature does in one launch geometry."""

    signature: Signature
    header: tuple[str, ...]
    tests: tuple[str, ...]
    body: str
    #: The functions and tables that the body uses.
    needs: tuple[str, ...]


@dataclass(frozen=True)
class Emitted:
    """One kernel in a target language."""

    name: str
    #: Includes, imports and helper functions. Kernels that share a file share the pieces that are equal.
    prelude: tuple[str, ...]
    #: The header comment, the kernel and its launcher.
    text: str
    launch: Launch
    traits: Traits = field(default_factory=Traits)
    #: Set where the launcher is a Python function of the kernel's name.
    call: Call | None = None
    #: The program that it was written for, if any, and that program's glue where it is a file of its own.
    host: str = ""
    binding: str = ""
    #: Set where it keeps another kernel's signature.
    branches: tuple[Branch, ...] = ()


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("tilex", "templates"),
        bytecode_cache=FileSystemBytecodeCache(pattern="tilex-%s.cache"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["mark"] = mark
    return environment
