"""An Ascend C file, and the entry points in it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tilex.ir.errors import InputError, Loc, TilexError, UnsupportedError, read_text
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, suggestion
from tilex.lift.ascendc import library
from tilex.lift.ascendc.entry import Lifting
from tilex.lift.ascendc.reading import tokens_of
from tilex.lift.cpp.context import guarded
from tilex.lift.cpp.scopes import declare
from tilex.lift.cpp.syntax import Tree

_EXPLICIT_SYNC = re.compile(r"^\s*//\s*tilex:\s*explicit-sync\s*$", re.MULTILINE)


class AscendModule:
    def __init__(self, source: Source) -> None:
        self._loc = Loc(str(source.path))
        self._scope = library.file_scope()
        self._explicit_sync = bool(_EXPLICIT_SYNC.search(read_text(source.path)))
        with guarded(lambda: self._loc):
            if tokens := tokens_of(source):
                declare(self._scope, library.parse(tokens).root)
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


def open_module(source: Source) -> AscendModule:
    return AscendModule(source)
