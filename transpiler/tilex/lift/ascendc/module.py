"""An Ascend C file, and the entry points in it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tilex.ir.errors import InputError, Loc, TilexError, UnsupportedError, read_text
from tilex.ir.host_tiling import host_tiling
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, suggestion
from tilex.lift.ascendc import library
from tilex.lift.ascendc.entry import Lifting
from tilex.lift.cpp.context import guarded
from tilex.lift.cpp.preprocess import Token, plain_tokens, preprocess
from tilex.lift.cpp.scopes import declare
from tilex.lift.cpp.syntax import Tree

_EXPLICIT_SYNC = re.compile(r"^\s*//\s*tilex:\s*explicit-sync\s*$", re.MULTILINE)


class AscendModule:
    def __init__(self, source: Source) -> None:
        self._loc = Loc(str(source.path))
        self._scope = library.file_scope()
        self._explicit_sync = bool(_EXPLICIT_SYNC.search(read_text(source.path)))
        with guarded(lambda: self._loc):
            if tokens := _without_launches(preprocess(source, library.MACROS, library.VENDOR_HEADERS)):
                declare(self._scope, library.parse([*_host_structs(source, tokens), *tokens]).root)
        functions = [item for item in dict.fromkeys(self._scope.everything()) if item.kind == "function"]
        entries = [item for item in functions if "__global__" in item.node.specifiers and item.node.get("body")]
        self._entries = {item.name: item for item in sorted(entries, key=lambda item: item.node.first_word)}

    def kernel_names(self) -> list[str]:
        return list(self._entries)

    def lift(self, name: str, launch: Launch) -> Iterator[Kernel]:
        if name not in self._entries:
            raise InputError(f"the file has no kernel {name}", self._loc, suggestion(name, self._entries))
        entry = self._entries[name]
        try:
            yield Lifting(entry, launch, self._explicit_sync).kernel()
        except TilexError as error:
            raise _explained(error, entry.node.tree) from None


def _explained(error: TilexError, tree: Tree) -> TilexError:
    """A failure to read a line that brings in a missing part of the library is a refusal of that part."""
    if error.loc and re.search("syntax error|neither declared", error.message):
        line = (
            token for token in tree.words.tokens if (token.source, token.lineno) == (error.loc.file, error.loc.line)
        )
        for token in line:
            for pattern, part in library.MISSING.items():
                if re.fullmatch(pattern, token.value):
                    remedy = "docs/ascendc-source.md lists what tilex knows of the library"
                    return UnsupportedError(f"{part} ({token.value})", token.loc, remedy)
    return error


def _host_structs(source: Source, tokens: Sequence[Token]) -> list[Token]:
    own = {name.value for word, name in pairwise(tokens) if word.value in ("struct", "class")}
    if (found := host_tiling(source, own)) is None:
        return []
    is_registered = any(token.value == library.REGISTERED_TILING for token in tokens)
    default = "" if is_registered else f" using {library.REGISTERED_TILING} = {found.default};"
    return plain_tokens(found.text + default, str(found.path))


def _without_launches(tokens: Sequence[Token]) -> list[Token]:
    """Host code is never evaluated, but must parse: drop each `<<<...>>>`. Older headers mark device code [aicore]."""
    kept: list[Token] = []
    inside = False
    for token in tokens:
        pair = kept and (kept[-1].value, token.value)
        if pair == ("<<", "<"):
            start, inside = len(kept) - 1, True
        kept.append(token)
        if token.value == "]" and [earlier.value for earlier in kept[-3:-1]] == ["[", "aicore"]:
            del kept[-3:]
        if inside and pair == (">>", ">"):
            del kept[start:]
            inside = False
    return kept


def open_module(source: Source) -> AscendModule:
    return AscendModule(source)
