"""An Ascend C file's tokens, as the vendor's build would give them to its compiler."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from tilex.ir.errors import Loc, UnsupportedError
from tilex.ir.host_tiling import host_tiling
from tilex.ir.languages import Source
from tilex.ir.reads import text_watchers
from tilex.lift.ascendc import library
from tilex.lift.cpp.preprocess import Token, plain_tokens, preprocess

#: The vendor's build compiles a file once for each kind of core, with these defined.
_CUBE_BUILD, _VECTOR_BUILD = ({f"__DAV_{chip}{kind}__": "1" for chip in ("", "C220_")} for kind in ("CUBE", "VEC"))
_TESTS_THE_BUILD = re.compile(r"^[ \t]*#.*\b__DAV_(C220_)?(CUBE|VEC)__", re.MULTILINE)


def tokens_of(source: Source) -> list[Token]:
    tests: list[Loc] = []

    def watch(path: Path, text: str) -> None:
        if found := _TESTS_THE_BUILD.search(text):
            tests.append(Loc(str(path), text.count("\n", 0, found.end()) + 1))

    text_watchers.append(watch)
    try:
        tokens = preprocess(source, library.MACROS | _VECTOR_BUILD, library.VENDOR_HEADERS)
    finally:
        text_watchers.remove(watch)
    words = [token.value for token in tokens]
    shapes = {library.SHAPES[word] for word in words if word in library.SHAPES}
    if tests and shapes != {(0, 1)}:
        for_cubes = preprocess(source, library.MACROS | _CUBE_BUILD, library.VENDOR_HEADERS)
        if words != [token.value for token in for_cubes]:
            remedy = "branch with if ASCEND_IS_AIC and if ASCEND_IS_AIV"
            raise UnsupportedError("a file that is built differently for cube and vector cores", tests[0], remedy)
    return [*_host_structs(source, tokens), *_without_launches(tokens)] if tokens else []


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
