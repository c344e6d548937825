"""The syntax tree: tree-sitter's nodes, wrapped on demand with the source's own text and locations."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate

import tree_sitter
import tree_sitter_cpp

from tilex.ir.errors import InputError, Loc
from tilex.lift.cpp.preprocess import Token, plain_tokens
from tilex.lift.cpp.respell import Attribute, Respeller

_LANGUAGE = tree_sitter.Language(tree_sitter_cpp.language())


class Tree:
    """`keywords` gives a standard keyword that parses like each of the dialect's own."""

    def __init__(self, tokens: Sequence[Token], keywords: Mapping[str, str], is_type: Callable[[str], bool]) -> None:
        self._dialect = keywords, is_type
        self.words = Respeller(tokens, keywords, is_type).run()
        text = " ".join(self.words.spellings).encode("ascii", "replace")
        self.starts = [0, *accumulate(len(spelling) + 1 for spelling in self.words.spellings)]
        self.root = Node(self, tree_sitter.Parser(_LANGUAGE).parse(text).root_node)

    def argument(self, attribute: Attribute) -> Node:
        """An attribute's argument, as an expression."""
        file = self.words.tokens[0].source
        tokens = [*plain_tokens("int _ = (", file), *attribute.arguments, *plain_tokens(");", file)]
        root = Tree(tokens, *self._dialect).root
        root.require_valid()
        return root.children[0]["declarator"]["value"]

    def arguments(self, attribute: Attribute) -> list[Node]:
        """Each of an attribute's arguments."""
        found = self.argument(attribute).children[:1]
        while found and found[-1].kind == "comma_expression":
            found[-1:] = found[-1].children
        return found


class Node:
    def __init__(self, tree: Tree, raw: tree_sitter.Node) -> None:
        self.tree, self.raw, self.kind = tree, raw, raw.type

    @cached_property
    def first_word(self) -> int:
        return bisect_right(self.tree.starts, self.raw.start_byte) - 1

    @cached_property
    def end_word(self) -> int:
        return bisect_left(self.tree.starts, self.raw.end_byte)

    @cached_property
    def words(self) -> list[str]:
        return [text for text in self.tree.words.texts[self.first_word : self.end_word] if text]

    @cached_property
    def text(self) -> str:
        return "".join(self.words)

    @cached_property
    def loc(self) -> Loc:
        tokens = self.tree.words.tokens
        return tokens[min(self.first_word, len(tokens) - 1)].loc

    @cached_property
    def _parts(self) -> list[tuple[str | None, Node]]:
        parts = []
        for position, raw in enumerate(self.raw.children):
            field = self.raw.field_name_for_child(position)
            if raw.is_named or field:
                node = Node(self.tree, raw)
                if node.kind == "unary_expression" and not self.tree.words.texts[node.first_word]:
                    node = node["argument"]
                parts.append((field, node))
        return parts

    @cached_property
    def children(self) -> list[Node]:
        return [node for _, node in self._parts if node.raw.is_named]

    @cached_property
    def _fields(self) -> dict[str | None, Node]:
        return dict(reversed(self._parts))

    def get(self, field: str) -> Node | None:
        return self._fields.get(field)

    def __getitem__(self, field: str) -> Node:
        if field not in self._fields:
            raise InputError("tilex cannot parse this C++", self.loc)
        return self._fields[field]

    def all(self, field: str) -> list[Node]:
        return [node for name, node in self._parts if name == field]

    def of_kind(self, *kinds: str) -> list[Node]:
        return [node for node in self.children if node.kind in kinds]

    @cached_property
    def specifiers(self) -> frozenset[str]:
        """A declaration's qualifiers and storage classes, as the source spells them."""
        return frozenset(node.text for node in self.of_kind("type_qualifier", "storage_class_specifier")) - {""}

    def attributes(self, *, outside: Sequence[Node] = ()) -> dict[str, Attribute]:
        """The attributes written on this node, leaving out those in the given parts of it."""
        known = self.tree.words.attributes
        start = bisect_left(known, self.first_word, key=lambda item: item.word)
        stop = bisect_left(known, self.end_word, key=lambda item: item.word)
        return {
            item.name: item
            for item in known[start:stop]
            if not any(part.first_word < item.word < part.end_word - 1 for part in outside)
        }

    def descendants(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)

    def require_valid(self) -> None:
        """Refuse a node with a syntax error in it, at the first."""
        raw = self.raw
        if not raw.has_error:
            return
        while inner := next((child for child in raw.children if child.has_error), None):
            raw = inner
        fault = Node(self.tree, raw)
        if raw.is_missing:
            before = self.tree.words.tokens[max(fault.end_word - 1, 0)]
            raise InputError(f'a syntax error: "{raw.type}" is missing after "{before.value}"', before.loc)
        raise InputError(f'a syntax error at "{" ".join(fault.words[:6])}"', fault.loc)
