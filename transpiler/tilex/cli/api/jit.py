"""A live `@triton.jit` function as a file that the lifter can read. The function is never called."""

import ast
import inspect
import os
import textwrap
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from tilex.ir.errors import InputError, Loc

_MAX_WRAPPERS = 16


def _wrapped(value: Any) -> FunctionType | None:
    """The Python function inside Triton's wrappers, which each keep the next as `fn`."""
    for _ in range(_MAX_WRAPPERS):
        value = getattr(value, "fn", None)
        if isinstance(value, FunctionType):
            return value
    return None


def plain_function(source: object) -> FunctionType:
    if function := _wrapped(source):
        return function
    remedy = "give a path, a SourceText, what lift returned, or a function under @triton.jit"
    raise InputError(f"a {type(source).__name__} is no source", remedy=remedy)


def own_file(function: FunctionType) -> Path | None:
    """The file whose top level defines it, if there is one. The launches and the launch file there then count."""
    file = function.__code__.co_filename
    is_top_level = function.__qualname__ == function.__name__
    is_current = _wrapped(function.__globals__.get(function.__name__)) is function
    is_cell = "get_ipython" in function.__globals__
    return (
        Path(file)
        if is_top_level and is_current and not is_cell and file.endswith(".py") and os.path.isfile(file)
        else None
    )


def module_text(function: FunctionType) -> str:
    """A module that holds the function, the jit functions that it calls, and the present values of their names."""
    pieces: dict[str, str] = {}
    _add(function, pieces)
    return "\n".join(sorted(pieces.values(), key=lambda piece: "\n" in piece)) + "\n"


def _add(function: FunctionType, pieces: dict[str, str]) -> None:
    try:
        text = textwrap.dedent(inspect.getsource(function))
        tree = ast.parse(text)
    except (OSError, SyntaxError) as error:
        loc = Loc(function.__code__.co_filename, function.__code__.co_firstlineno)
        raise InputError(f"cannot get the text of {function.__name__}: {error}", loc, "put it in a file") from error
    if not _bind(function.__name__, text, pieces):
        return
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    values = function.__globals__ | {name: cell.cell_contents for name, cell in cells.items()}
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - set(function.__code__.co_varnames)
    # A decorator's or an annotation's names may have been locals of a function that has returned.
    for name in sorted(used & {"triton", "tl"} - values.keys()):
        _bind(name, "import triton as triton" if name == "triton" else "import triton.language as tl", pieces)
    for name in sorted(used & values.keys()):
        value = values[name]
        if (helper := _wrapped(value)) and not helper.__module__.startswith("triton."):
            _add(helper, pieces)
            if name != helper.__name__:
                _bind(name, f"\n{name} = {helper.__name__}", pieces)
        elif definition := _definition(name, helper or value):
            _bind(name, definition, pieces)


def _bind(name: str, definition: str, pieces: dict[str, str]) -> bool:
    """Whether the name is new."""
    if pieces.get(name, definition) != definition:
        raise InputError(f"{name} means two things in the functions that the kernel calls", remedy="put them in a file")
    is_new, pieces[name] = name not in pieces, definition
    return is_new


def _definition(name: str, value: Any) -> str | None:
    """None leaves the name undefined, which the lifter reports if the kernel reaches it."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {name}"
    if inspect.isroutine(value) or inspect.isclass(value):
        module = getattr(value, "__module__", None) or ""
        module = "triton" if module.startswith("triton.runtime") else module
        module = "triton.language" if module.startswith("triton.language.") and ".extra." not in module else module
        return f"from {module} import {value.__name__} as {name}" if value.__name__.isidentifier() and module else None
    text = _literal(value)
    return text and f"import triton.language as tl_; {name} = {text}"


def _literal(value: Any) -> str | None:
    kind = type(value).__name__ if type(value).__module__.startswith("triton.") else ""
    if kind == "constexpr":
        inner = _literal(value.value)
        return inner and f"tl_.constexpr({inner})"
    if kind == "dtype":
        return "tl_." + str(value.name).replace("fp", "float").replace("bf", "bfloat")
    if type(value) in (tuple, list):
        items = [_literal(item) for item in value]
        return None if None in items else f"({''.join(f'{item}, ' for item in items)})"
    if type(value) is float:
        return f"float('{value}')"
    return ascii(value) if value is None or type(value) in (bool, int, str) else None
