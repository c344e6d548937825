"""Parameter packs."""

from __future__ import annotations

from dataclasses import dataclass

from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import CType, Placeholder
from tilex.lift.cpp.operands import Place, Value
from tilex.lift.cpp.scopes import Scope
from tilex.lift.cpp.syntax import Node


@dataclass(frozen=True)
class Pack(CType):
    items: tuple[CType | Value | Place, ...]

    def __str__(self) -> str:
        return "a parameter pack"


def is_variadic(parameter: Node) -> bool:
    return parameter.kind.startswith("variadic")


def packs_in(node: Node, scope: Scope) -> dict[str, Pack]:
    return {word: found for word in node.words if isinstance(found := scope.lookup(word), Pack)}


def expansions(cx: Context, pattern: Node, scope: Scope) -> list[Scope]:
    """A scope for each element of the packs that a pattern names."""
    packs = packs_in(pattern, scope)
    if len({len(pack.items) for pack in packs.values()}) != 1:
        cx.at(pattern)
        if any(isinstance(scope.lookup(word), Placeholder) for word in pattern.words):
            raise cx.unsupported("a pack that is deduced from a template's arguments", "list the parameters one by one")
        raise cx.error("... needs packs of one length")
    rows = zip(*(pack.items for pack in packs.values()), strict=True)
    return [Scope(scope, dict(zip(packs, row, strict=True))) for row in rows]


def expanded(cx: Context, nodes: list[Node], scope: Scope) -> list[tuple[Node, Scope]]:
    """The items of a list, each with its scope, where `pattern...` stands for several."""
    items = []
    for node in nodes:
        if node.is_expanded or node.kind == "parameter_pack_expansion":
            pattern = node if node.is_expanded else node["pattern"]
            items += [(pattern, inner) for inner in expansions(cx, pattern, scope)]
        else:
            items.append((node, scope))
    return items
