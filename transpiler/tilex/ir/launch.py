"""The launch file: one TOML table a kernel. Expressions stay text here; `contract` gives them meaning."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import tomli_w

from tilex.ir.errors import InputError, Loc, read_text
from tilex.ir.ops import Number
from tilex.ir.shorthand import spelt_out

Term = int | str
Constant = Number | str


@dataclass(frozen=True)
class Launch:
    """What the host knows of one kernel. Every key is optional; docs/launch.md describes them."""

    grid: list[Term] | None = None
    threads: list[Term] | None = None
    buffers: dict[str, str] = field(default_factory=dict)
    scalars: dict[str, str] = field(default_factory=dict)
    constants: dict[str, Constant] = field(default_factory=dict)
    strides: dict[str, list[Term]] = field(default_factory=dict)
    descriptors: dict[str, list[Term]] = field(default_factory=dict)
    bind: dict[str, Constant] = field(default_factory=dict)
    requires: list[str] = field(default_factory=list)
    assumes: list[str] = field(default_factory=list)
    caps: list[str] = field(default_factory=list)
    contents: dict[str, list[Term]] = field(default_factory=dict)
    values: dict[str, str | list[Term]] = field(default_factory=dict)
    unique: list[str] = field(default_factory=list)
    sorted: list[str] = field(default_factory=list)
    aliases: list[list[str]] = field(default_factory=list)
    same: list[list[str]] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    workspace: list[str] = field(default_factory=list)
    variants: dict[str, list[Constant]] = field(default_factory=dict)
    example: dict[str, Number] = field(default_factory=dict)
    replaces: dict[str, str] = field(default_factory=dict)
    takes: dict[str, Constant] = field(default_factory=dict)
    loc: Loc | None = field(default=None, compare=False)


_Test = Callable[[Any], bool]


def _one(*kinds: type) -> _Test:
    return lambda value: type(value) in kinds


def _list(test: _Test, least: int = 0, most: int = 1 << 16) -> _Test:
    return lambda value: isinstance(value, list) and least <= len(value) <= most and all(map(test, value))


def _table(test: _Test) -> _Test:
    return lambda value: isinstance(value, dict) and all(map(test, value.values()))


_TEXT, _TERM, _CONSTANT = _one(str), _one(int, str), _one(bool, int, float, str)
#: For each key, the test of its value and an example that passes.
_FORMS: dict[str, tuple[_Test, str]] = {
    "grid": (_list(_TERM, 1, 3), '["rows", 2]'),
    "threads": (_list(_TERM, 1, 3), "[256]"),
    "buffers": (_table(_TEXT), '{ x = "f32[rows, n]" }'),
    "scalars": (_table(_TEXT), '{ n = "i32" }'),
    "constants": (_table(_CONSTANT), "{ BLOCK = 1024 }"),
    "strides": (_table(_list(_TERM)), '{ x = ["x_stride", 1] }'),
    "descriptors": (_table(_list(_TERM, 1)), '{ x = ["BLOCK_M", 64] }'),
    "byte_strides": (_table(_list(_TERM, 1)), '{ x = ["args.nb1"] }'),
    "like": (_TEXT, '"other_kernel"'),
    "bind": (_table(_CONSTANT), '{ "args.nb1" = "4 * n" }'),
    "contents": (_table(_list(_TERM)), '{ dims = ["n", "rows"] }'),
    "values": (_table(lambda value: _TEXT(value) or _list(_TERM, 1)(value)), '{ ids = "0..vocab" }'),
    "replaces": (_table(_TEXT), '{ file = "norm.metal", kernel = "rms_norm" }'),
    "takes": (_table(_CONSTANT), '{ x = "src[block.y]", eps = "args.eps" }'),
    "variants": (_table(_list(_CONSTANT, 1)), '{ T = ["f16", "bf16"] }'),
    "example": (_table(_one(bool, int, float)), '{ rows = 5, "args.eps" = 1e-5 }'),
    **dict.fromkeys(("requires", "assumes", "caps"), (_list(_TEXT), '["n % 4 == 0"]')),
    **dict.fromkeys(("unique", "sorted", "absent", "workspace", "nested"), (_list(_TEXT), '["x"]')),
    **dict.fromkeys(("aliases", "same"), (_list(_list(_TEXT, 2)), '[["x", "y"]]')),
}


def suggestion(name: str, known: Iterable[str]) -> str:
    """A remedy for a misspelt name."""
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1)
    return f"did you mean {close[0]}?" if close else f"known: {', '.join(names[:20])}" if names else ""


def launch_path(source: Path) -> Path:
    return source.with_name(source.name + ".toml")


def read_launches(path: Path) -> dict[str, Launch]:
    """Each kernel's table, by the name that a host calls it."""
    text = read_text(path)
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"line (\d+), column (\d+)", str(error))
        loc = Loc(str(path), int(place[1]), int(place[2])) if place else Loc(str(path))
        raise InputError(f"the launch file is not valid TOML: {error}", loc) from error
    locs = {name: _validated(name, table, text, str(path)) for name, table in tables.items()}
    return {name: Launch(**table, loc=locs[name]) for name, table in spelt_out(tables, locs).items()}


def _find(pattern: str, text: str, file: str, after: int = 0) -> Loc:
    lines = enumerate(text.split("\n")[after:], after + 1)
    return Loc(file, next((number for number, line in lines if re.match(pattern, line)), after), 1)


def _validated(name: str, table: Any, text: str, file: str) -> Loc:
    """Where a table stands. Raises unless each of its keys is known and has the right form."""
    loc = _find(rf"\s*\[\s*[\"']?{re.escape(name)}[\"']?\s*[\].]", text, file)
    if not isinstance(table, dict):
        raise InputError(f"{name} stands outside any kernel's table", loc, "put it under [kernel_name]")
    for key, value in table.items():
        at = _find(rf"\s*{re.escape(key)}\s*=", text, file, loc.line)
        if key not in _FORMS:
            raise InputError(f"[{name}] has an unknown key, {key}", at, suggestion(key, _FORMS))
        test, sample = _FORMS[key]
        if not test(value):
            raise InputError(f"{key} in [{name}] has the wrong form", at, f"write it like {key} = {sample}")
    return loc


def format_launches(launches: dict[str, Launch]) -> str:
    keys = [item.name for item in fields(Launch) if item.name in _FORMS]
    return tomli_w.dumps(
        {name: {key: getattr(launch, key) for key in keys if getattr(launch, key)} for name, launch in launches.items()}
    )
