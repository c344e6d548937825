"""The launch file's keys that only stand for others. They are spelt out as the file is read."""

import re
from collections.abc import Mapping
from typing import Any

from tilex.ir.clauses import buffer_terms, parse_buffer
from tilex.ir.errors import InputError, Loc

Table = dict[str, Any]
_MAX_DEPTH = 32
#: Lists that a table replaces. It adds to all others that it inherits.
_REPLACED = ("grid", "threads")


def spelt_out(tables: Mapping[str, Table], locs: Mapping[str, Loc]) -> dict[str, Table]:
    """Well-formed tables without `like`, `byte_strides` and `nested`. A base named `_NAME` is no kernel's."""
    whole: dict[str, Table] = {}

    def inherited(name: str, heirs: tuple[str, ...]) -> Table:
        if name in heirs or len(heirs) > _MAX_DEPTH:
            problem = "is like itself" if name in heirs else f"is past the limit of {_MAX_DEPTH} steps of like"
            raise InputError(f"[{name}] {problem}", locs[name])
        if name not in whole:
            own = dict(tables[name])
            base = own.pop("like", None)
            if base is not None and base not in tables:
                raise InputError(f"[{name}] is like {base}, which is no table of this file", locs[name])
            whole[name] = own if base is None else _merged(inherited(base, (*heirs, name)), own)
        return whole[name]

    bases = {table.get("like") for table in tables.values()}
    found = {name: inherited(name, ()) for name in tables}
    kernels = [name for name in tables if not (name.startswith("_") and name in bases)]
    return {name: _with_layouts(found[name], locs[name]) for name in kernels}


def _merged(base: Table, own: Table) -> Table:
    merged = dict(base)
    for key, value in own.items():
        if key in base and key not in _REPLACED:
            value = base[key] | value if isinstance(value, dict) else base[key] + value
        merged[key] = value
    return merged


def _with_layouts(given: Table, loc: Loc) -> Table:
    table = {key: value for key, value in given.items() if key not in ("byte_strides", "nested")}
    strides, clauses = dict(given.get("strides", {})), []

    def declared(name: str, key: str) -> tuple[int, list[str]]:
        if name not in given.get("buffers", {}):
            raise InputError(f"{name} is under {key}, so it needs a shape under buffers", loc)
        text = given["buffers"][name]
        return parse_buffer(text, loc=loc)[0].size, [_operand(extent) for extent in buffer_terms(text)]

    for name, outer in given.get("byte_strides", {}).items():
        size, extents = declared(name, "byte_strides")
        if name in strides or len(outer) > len(extents):
            problem = "strides too" if name in strides else "more strides than axes"
            raise InputError(f"{name} is under byte_strides, but has {problem}", loc)
        terms = [_operand(str(term)) for term in outer]
        inner = [" * ".join(extents[axis + 1 :]) or 1 for axis in range(len(outer), len(extents))]
        strides[name] = [*(f"{term} // {size}" if size > 1 else term for term in terms), *inner]
        clauses += [f"{term} % {size} == 0" for term in terms if size > 1]
    for name in given.get("nested", ()):
        steps = [_operand(str(stride)) for stride in strides.get(name, ())]
        spans = [f"{extent} * {step}" for extent, step in zip(declared(name, "nested")[1], steps, strict=False)]
        clauses += [f"{step} >= {span}" for step, span in zip(steps, [*spans[1:], "1"], strict=False)]
    return table | {"strides": strides, "requires": [*given.get("requires", ()), *dict.fromkeys(clauses)]}


def _operand(text: str) -> str:
    return text if re.fullmatch(r"[\w.\[\]]+", text) else f"({text})"
