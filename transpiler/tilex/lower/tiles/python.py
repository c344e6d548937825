"""Spelling that every Python output shares."""

import keyword
import math
import re
import textwrap
from collections.abc import Iterable, Mapping

from tilex.ir import build
from tilex.ir.ops import Number
from tilex.ir.types import BOOL, F32, DType
from tilex.lower.output import templates

WIDTH = 120
#: A literal past this is an f64 to Triton and an error to TileLang, even if it would round to it.
_F32_MAX = float(2**128 - 2**104)
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
#: The pieces of templates/tiles/helpers.py.j2.
LAUNCHER_HELPERS = dict.fromkeys(("_require", "_size", "_check_tensor", "_table"), "tiles/helpers.py.j2")
_BUILTINS = ("range", "float", "int", "bool", "min", "max", "abs", "all", "any", "zip", "len", "sum", "tuple")
RESERVED = {*keyword.kwlist, *LAUNCHER_HELPERS, *_BUILTINS, "isinstance", "ValueError", "torch", "_TABLES", "grid"}


def long_name(dtype: DType) -> str:
    """The name that PyTorch, Triton and TileLang share."""
    stem = {"i": "int", "u": "uint", "f": "float", "b": "bfloat"}[dtype.value[0]]
    return "bool" if dtype is BOOL else f"{stem}{dtype.bits}"


def number_text(value: Number) -> str:
    """The shortest literal that gives this integer or f32."""
    if not isinstance(value, float):
        return repr(value)
    if not math.isfinite(value):
        return f'float("{value}")'
    texts = (repr(float(f"{value:.{digits}g}")) for digits in range(1, 18))
    return next(text for text in texts if build.const(float(text), F32).value == value and abs(float(text)) <= _F32_MAX)


def tuple_text(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"


def bracketed(head: str, items: list[str], tail: str = "", indent: int = 0) -> str:
    """`head(items)tail`, on several lines if it is long."""
    if indent + len(line := f"{head}({', '.join(items)}){tail}") <= WIDTH:
        return line
    margin, lines = " " * indent, [""]
    for item in items:
        if lines[-1] and indent + len(lines[-1]) + len(item) + 5 > WIDTH:
            lines.append("")
        lines[-1] += f" {item},"
    return "\n".join([f"{head}(", *(f"{margin}   {line}" for line in lines), f"{margin}){tail}"])


def comment_lines(lines: list[str]) -> list[str]:
    return [part for line in lines for part in textwrap.wrap(line, WIDTH - 2, subsequent_indent="  ")]


def prelude(helpers: Mapping[str, str], used: set[str]) -> tuple[str, ...]:
    """The helpers in `used` and those that they use. `helpers` gives each one's template, earliest needed first."""
    texts: dict[str, str] = {}
    for name in reversed(list(helpers)):
        if name in used or any(re.search(rf"\b{name}\b", text) for text in texts.values()):
            texts[name] = templates().get_template(helpers[name]).render(helper=name)
    return tuple(reversed(texts.values()))
