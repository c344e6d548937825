"""The syntax tree: tree-sitter's nodes, wrapped on demand with the source's own text and locations."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import tree_sitter
import tree_sitter_cpp

from tilex.ir.errors import InputError, Loc
from tilex.lift.cpp.preprocess import Token, plain_tokens
from tilex.lift.cpp.respell import Attribute, Lexicon, Respeller

_LANGUAGE = tree_sitter.Language(tree_sitter_cpp.language())
_BEFORE_EXPRESSION = "int _ = ( + "
_NOT_TYPES = frozenset({"true", "false", "nullptr", "sizeof", "alignof"})


class Tree:
    """Template arguments are blanked out and parsed on demand, one by one, since names decide how they read."""

    def __init__(
        self,
        tokens: Sequence[Token],
        keywords: Mapping[str, str],
        is_type: Callable[[str], bool],
        templates: frozenset[str] = frozenset(),
    ) -> None:
        self._dialect = keywords, is_type, templates
        self.words = Respeller(tokens, Lexicon(*self._dialect)).run()
        self.starts = [0, *accumulate(len(spelling) + 1 for spelling in self.words.spellings)]
        self.root = self._parsed("", 0, len(self.words.spellings), "")

    def _parsed(self, prefix: str, start: int, stop: int, suffix: str) -> Node:
        """Some of the words, each at its own distance from the first."""
        spellings, angles, pieces = self.words.spellings, self.words.angles, [prefix]
        at = start
        while at < stop:
            end = angles.get(at, at)
            if end > at + 1:
                pieces.append("<int".ljust(self.starts[end] - self.starts[at]))
                at = end
            pieces.append(spellings[at] + " ")
            at += 1
        root = tree_sitter.Parser(_LANGUAGE).parse("".join([*pieces, suffix]).encode("ascii", "replace")).root_node
        return Node(self, root, self.starts[start] - len(prefix) if prefix else None)

    def template_arguments(self, opener: int) -> list[Node]:
        end, texts = self.words.angles[opener], self.words.texts
        bounds, depth, at = [opener], 0, opener + 1
        while at < end:
            depth += (texts[at] in ("(", "[", "{")) - (texts[at] in (")", "]", "}"))
            bounds += [at] if texts[at] == "," and not depth else []
            at = self.words.angles.get(at, at) + 1
        return [self._template_argument(a + 1, b) for a, b in pairwise([*bounds, end])] if end > opener + 1 else []

    def _template_argument(self, start: int, stop: int) -> Node:
        """A type, if it can be one: the evaluator finds out whether a lone name is."""
        texts = self.words.texts
        if stop > start + 1 and texts[stop - 1] == "...":
            node = self._template_argument(start, stop - 1)
            node.is_expanded = True
            return node
        first = texts[start]
        if (first.isidentifier() or first == "::") and first not in _NOT_TYPES:
            root = self._parsed("using _ = ", start, stop, ";")
            if not root.raw.has_error and root.children[0].kind == "alias_declaration":
                node = root.children[0]["type"]
                layer = node.get("declarator")
                if first == "void" or not layer or layer.kind != "abstract_function_declarator":
                    return node
        root = self._parsed(_BEFORE_EXPRESSION, start, stop, ");")
        if root.raw.has_error:
            raise InputError(f'a syntax error in "{" ".join(texts[start:stop][:12])}"', self.words.tokens[start].loc)
        return root.children[0]["declarator"]["value"].children[0]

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
    def __init__(self, tree: Tree, raw: tree_sitter.Node, shift: int | None = None) -> None:
        """`shift` turns a position in a template argument's own text into one in the tree's words."""
        self.tree, self.raw, self.kind, self._shift = tree, raw, raw.type, shift
        #: Whether this is a template argument with `...` after it.
        self.is_expanded = False

    @cached_property
    def first_word(self) -> int:
        return max(bisect_right(self.tree.starts, self.raw.start_byte + (self._shift or 0)) - 1, 0)

    @cached_property
    def end_word(self) -> int:
        return bisect_left(self.tree.starts, self.raw.end_byte + (self._shift or 0))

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
        if self.kind == "template_argument_list" and self.first_word in self.tree.words.angles:
            return [(None, node) for node in self.tree.template_arguments(self.first_word)]
        parts: list[tuple[str | None, Node]] = []
        for position, raw in enumerate(self.raw.children):
            field = self.raw.field_name_for_child(position)
            if raw.is_named or field:
                node = Node(self.tree, raw, self._shift)
                if node.kind in ("unary_expression", "compound_literal_expression") and node._starts_with_added_word():
                    node = node.get("argument") or node["value"]
                parts.append((field, node))
        return parts

    def _starts_with_added_word(self) -> bool:
        is_prefix = self.raw.start_byte == _BEFORE_EXPRESSION.index("+") and self._shift is not None
        return is_prefix or not self.tree.words.texts[self.first_word]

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
        fault = Node(self.tree, raw, self._shift)
        if raw.is_missing:
            before = self.tree.words.tokens[max(fault.end_word - 1, 0)]
            raise InputError(f'a syntax error: "{raw.type}" is missing after "{before.value}"', before.loc)
        raise InputError(f'a syntax error at "{" ".join(fault.words[:6])}"', fault.loc)
