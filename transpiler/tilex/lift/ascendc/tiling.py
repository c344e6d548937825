"""What the text around a kernel says of its arguments and buffers."""

from __future__ import annotations

import re

from tilex.ir.errors import TilexError
from tilex.ir.launch import Launch
from tilex.lift.ascendc.library import REGISTERED_TILING, TILING_TYPE
from tilex.lift.cpp import typenames
from tilex.lift.cpp.context import Context, global_scope
from tilex.lift.cpp.ctype import CType, Struct
from tilex.lift.cpp.scopes import Declared
from tilex.lift.cpp.syntax import Tree


def tiling_struct(cx: Context, entry: Declared, name: str, pointee: CType, launch: Launch) -> Struct | None:
    """The struct of sizes that a pointer argument points to, if it does.

    A wrong guess does no harm: the argument's bytes are then misnamed, or indexing past them is noticed.
    """
    if isinstance(pointee, Struct):
        return pointee
    body = " ".join(entry.node["body"].words)
    cast = re.search(rf"(\w+) \* [)>] (?:\( )*{re.escape(name)}\b", body)
    registered = re.search(rf"{REGISTERED_TILING} = (?:\w* ?:: )*(\w+)", body) or re.search(
        rf"{REGISTERED_TILING} = (?:\w* ?:: )*(\w+)", " ".join(entry.node.tree.words.texts)
    )
    known = {item.name: item for item in global_scope(entry.scope).everything() if item.kind == "struct"}
    structs = {key: item for key, item in known.items() if not item.template}
    mentioned = set(re.findall(rf"\b{re.escape(name)}\.(\w+)", repr(launch)))
    if cast and cast[1] in structs:
        names = [cast[1]]
    elif not (mentioned or "tiling" in name.lower() or (cast and cast[1] == TILING_TYPE)):
        return None
    elif registered and registered[1] in structs:
        names = [registered[1]]
    else:
        likely = [key for key in structs if mentioned or "tiling" in key.lower()]
        names = sorted(likely, key=lambda key: (key not in body.split(), "tiling" not in key.lower()))
    for item in map(structs.__getitem__, names):
        try:
            found = typenames.specified(cx, item.node, item.scope)
        except TilexError:  # reported if the kernel reaches it
            continue
        if isinstance(found, Struct) and found.slots and all(slot.dtype for slot in found.slots):
            if len(names) == 1 or mentioned <= {member.path[1:] for member in found.fields}:
                return found
    return None


def buffer_names(tree: Tree) -> dict[tuple[str, int], list[tuple[int, str]]]:
    """For each `InitBuffer`, by its file and line: its column, and the name of the buffer or queue that it sets up."""
    texts, found = tree.words.texts, dict[tuple[str, int], list[tuple[int, str]]]()
    for position in (k for k, text in enumerate(texts) if text == "InitBuffer"):
        words = re.split(r"[,\[)]", " ".join(texts[position + 2 : position + 12]))[0].split()
        if name := next((word for word in reversed(words) if word.isidentifier()), None):
            loc = tree.words.tokens[position].loc
            found.setdefault((loc.file, loc.line), []).append((loc.column, name.strip("_") or name))
    return found
