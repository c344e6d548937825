"""What the text around a kernel says of its arguments and buffers."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tilex.ir import build
from tilex.ir.contract import declared_dtype
from tilex.ir.errors import TilexError
from tilex.ir.kernel import Space
from tilex.ir.launch import Launch
from tilex.ir.ops import Expr
from tilex.ir.types import F32, U32, DType
from tilex.lift.ascendc.library import REGISTERED_TILING, TILING_TYPE, TYPES, parse
from tilex.lift.cpp import typenames
from tilex.lift.cpp.context import Context, global_scope
from tilex.lift.cpp.ctype import SCALARS, CType, Struct
from tilex.lift.cpp.preprocess import plain_tokens
from tilex.lift.cpp.scopes import Declared
from tilex.lift.cpp.syntax import Tree
from tilex.lift.threads import bits
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.memory import Memory
from tilex.lift.threads.pointers import Leaf, Pointer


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
        if not isinstance(found, Struct) or not found.slots or not all(slot.dtype for slot in found.slots):
            continue
        if len(names) == 1 or mentioned <= {member.path[1:] for member in found.fields}:
            return found
    return None


def undeclared_tiling(cx: Context, entry: Declared, name: str, launch: Launch) -> tuple[CType, list[str]] | None:
    """A struct of the fields that the entry point reads, where only the host's header declares one.

    Also gives the guesses made: a field whose type the launch file does not give is u32, or f32 by its example.
    """
    body = " ".join(entry.node["body"].words)
    unpacked = re.search(rf"{TILING_TYPE} (\w+) = \* \( {TILING_TYPE} \* \) \( {re.escape(name)} \)", body)
    if not unpacked:
        return None
    given = [key.removeprefix(f"{name}.") for key in launch.scalars if key.startswith(f"{name}.")]
    fields, guesses = [], []
    for field in dict.fromkeys([*re.findall(rf"\b{unpacked[1]} \. (\w+)", body), *filter(str.isidentifier, given)]):
        dtype = declared_dtype(launch, key := f"{name}.{field}")
        if dtype is None:
            dtype = F32 if isinstance(launch.example.get(key), float) else U32
            guesses.append(f"{key} is {dtype}")
        fields.append(f"{next(text for text, ctype in TYPES.items() if ctype == SCALARS[dtype])} {field};")
    root = parse(plain_tokens(f"struct TilingData {{ {' '.join(fields)} }};", entry.node.loc.file)).root
    return typenames.specified(cx, root.children[0], entry.scope), guesses


class SizeTable(Memory):
    """A buffer whose `contents` the launch file gives, so that what it holds can shape tiles."""

    def __init__(self, name: str, number: int, dtype: DType, contents: Sequence[Expr]) -> None:
        super().__init__(name, number, Space.GLOBAL, dtype)
        self._pieces = [(k * dtype.size, build.cast(size, dtype)) for k, size in enumerate(contents)]
        self._bytes = len(contents) * dtype.size

    def read(self, b: Builder, pointer: Pointer, dtype: DType | None) -> Leaf:
        position = pointer.offset.constant
        if dtype is None or position is None or not 0 <= position <= self._bytes - dtype.size:
            return super().read(b, pointer, dtype)
        return bits.assemble(self._pieces, position, dtype)


def buffer_names(tree: Tree) -> dict[tuple[str, int], list[tuple[int, str]]]:
    """For each `InitBuffer`, by its file and line: its column, and the name of the buffer or queue that it sets up."""
    texts, found = tree.words.texts, dict[tuple[str, int], list[tuple[int, str]]]()
    for position in (k for k, text in enumerate(texts) if text == "InitBuffer"):
        words = re.split(r"[,\[)]", " ".join(texts[position + 2 : position + 12]))[0].split()
        if name := next((word for word in reversed(words) if word.isidentifier()), None):
            loc = tree.words.tokens[position].loc
            found.setdefault((loc.file, loc.line), []).append((loc.column, name.strip("_") or name))
    return found
