"""An Ascend C file, and the entry points in it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from tilex.ir.errors import InputError, Loc, read_text
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, suggestion
from tilex.lift.ascendc import library
from tilex.lift.ascendc.entry import Lifting
from tilex.lift.cpp.context import guarded
from tilex.lift.cpp.preprocess import Token, preprocess
from tilex.lift.cpp.scopes import declare

_EXPLICIT_SYNC = re.compile(r"^\s*//\s*tilex:\s*explicit-sync\s*$", re.MULTILINE)


class AscendModule:
    def __init__(self, source: Source) -> None:
        self._loc = Loc(str(source.path))
        self._scope = library.file_scope()
        self._explicit_sync = bool(_EXPLICIT_SYNC.search(read_text(source.path)))
        with guarded(lambda: self._loc):
            if tokens := _without_launches(preprocess(source, library.MACROS, library.VENDOR_HEADERS)):
                declare(self._scope, library.parse(tokens).root)
        functions = [item for item in dict.fromkeys(self._scope.everything()) if item.kind == "function"]
        entries = [item for item in functions if "__global__" in item.node.specifiers and item.node.get("body")]
        self._entries = {item.name: item for item in sorted(entries, key=lambda item: item.node.first_word)}

    def kernel_names(self) -> list[str]:
        return list(self._entries)

    def lift(self, name: str, launch: Launch) -> Iterator[Kernel]:
        if name not in self._entries:
            raise InputError(f"the file has no kernel {name}", self._loc, suggestion(name, self._entries))
        yield Lifting(self._entries[name], launch, self._explicit_sync).kernel()


def _without_launches(tokens: Sequence[Token]) -> list[Token]:
    """Host code is never evaluated, but must parse: drop each `<<<...>>>`."""
    kept: list[Token] = []
    inside = False
    for token in tokens:
        pair = kept and (kept[-1].value, token.value)
        if pair == ("<<", "<"):
            start, inside = len(kept) - 1, True
        kept.append(token)
        if inside and pair == (">>", ">"):
            del kept[start:]
            inside = False
    return kept


def open_module(source: Source) -> AscendModule:
    return AscendModule(source)
