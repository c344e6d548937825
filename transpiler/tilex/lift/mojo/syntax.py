"""The syntax tree of a Mojo file. A syntax error spoils only the top-level definition that holds it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import tree_sitter

from tilex.ir.errors import InputError, Loc, read_text
from tilex.lift.mojo.grammar import language

_LONG_STRING_OR_DEFINITION = re.compile(
    rb'(?s:""".*?"""|\'\'\'.*?\'\'\')|#.*|^(@|(?:def|fn|struct|trait|alias|comptime|from|import) )', re.M
)
_DEFINED_NAME = re.compile(r"^(?:def|fn|struct|alias|comptime) +(\w+)", re.M)


class Node:
    def __init__(self, raw: tree_sitter.Node, file: str, parent: Node | None = None) -> None:
        self.raw, self.file, self.parent, self.kind = raw, file, parent, raw.type

    @cached_property
    def text(self) -> str:
        text = (self.raw.text or b"").decode(errors="replace")
        return text.strip("`") if self.kind == "identifier" else text

    @cached_property
    def loc(self) -> Loc:
        row, column = self.raw.start_point
        return Loc(self.file, row + 1, column + 1)

    @cached_property
    def _parts(self) -> list[tuple[str | None, Node]]:
        fields = [(self.raw.field_name_for_child(k), raw) for k, raw in enumerate(self.raw.children)]
        kept = [(field, raw) for field, raw in fields if (raw.is_named or field) and raw.type != "comment"]
        return [(field, Node(raw, self.file, self)) for field, raw in kept]

    @cached_property
    def children(self) -> list[Node]:
        return [node for _, node in self._parts if node.raw.is_named]

    @cached_property
    def _fields(self) -> dict[str | None, Node]:
        return dict(self._parts)

    def get(self, field: str) -> Node | None:
        return self._fields.get(field)

    def __getitem__(self, field: str) -> Node:
        if field not in self._fields:
            raise InputError(f"a syntax error: this {self.kind} has no {field}", self.loc)
        return self._fields[field]

    def word(self, field: str) -> str:
        """The text of a field, or nothing if it is left out."""
        return self._fields[field].text if field in self._fields else ""

    def formals(self, field: str) -> list[Node]:
        """A definition's `parameters` or `arguments`, without the markers between them."""
        return [node for node in self[field].children if node.kind == "formal"] if self.get(field) else []

    def descendants(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)

    def named(self, pattern: str) -> Iterator[Node]:
        """The identifiers in it that match a pattern, found without a walk of the whole tree."""
        for match in re.finditer(rb"\b(?:%s)\b" % pattern.encode(), self.raw.text or b""):
            node, at = self, self.raw.start_byte + match.start()
            while inner := next((n for n in node.children if n.raw.start_byte <= at < n.raw.end_byte), None):
                node = inner
            if node.kind == "identifier":
                yield node

    def ancestors(self) -> Iterator[Node]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    @cached_property
    def words(self) -> list[str]:
        """Every word in it, outside comments and strings."""
        return re.findall(r"\w+", re.sub(r'(?s:""".*?""")|"[^"\n]*"|#.*', "", self.text))

    @property
    def undecorated(self) -> Node:
        return self["body"].undecorated if self.kind == "decorated" else self

    @cached_property
    def decorators(self) -> dict[str, Node]:
        """By their first word."""
        if self.parent is None or self.parent.kind != "decorated":
            return {}
        decorator = self.parent.children[0]
        return self.parent.decorators | {"".join(decorator.words[:1]): decorator}

    @property
    def is_comptime(self) -> bool:
        return "parameter" in self.decorators or (self.parent is not None and self.parent.kind == "comptime")

    def require_valid(self) -> None:
        """Refuse a node with a syntax error in it, at the first."""
        raw = self.raw
        if not raw.has_error:
            return
        while inner := next((child for child in raw.children if child.has_error), None):
            raw = inner
        if raw.is_missing:
            raise InputError(f"a syntax error: {raw.type.strip('_')} is missing", Node(raw, self.file).loc)
        # An error node starts with what did parse, so its last part is nearest to the fault.
        fault = Node(raw.children[-1] if raw.children else raw, self.file)
        shown = fault.text.partition("\n")[0][:40]
        raise InputError(f'a syntax error near "{shown}"', fault.loc)


class File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.statements: list[Node] = []
        #: The definitions that do not parse, by name.
        self.broken: dict[str, Node] = {}
        text = read_text(path).encode()
        root = Node(tree_sitter.Parser(language()).parse(text).root_node, str(path))
        for part in self._parts(text) if root.raw.has_error else [root]:
            if not part.raw.has_error:
                self.statements += [node.undecorated for node in part.children]
            else:
                named = _DEFINED_NAME.search(part.text)
                self.broken.setdefault(named[1] if named else "", part)

    def _parts(self, text: bytes) -> Iterator[Node]:
        """Each top-level definition, parsed alone."""
        starts = [match.start() for match in _LONG_STRING_OR_DEFINITION.finditer(text) if match[1]]
        starts = [start for before, start in pairwise([-1, *starts]) if before < 0 or text[before] != ord("@")]
        row = 0
        for start, stop in pairwise(sorted({0, *starts, len(text)})):
            first, row = row, row + text.count(b"\n", start, stop)
            span = tree_sitter.Range((first, 0), (row, 0), start, stop)
            yield Node(tree_sitter.Parser(language(), included_ranges=[span]).parse(text).root_node, str(self.path))
