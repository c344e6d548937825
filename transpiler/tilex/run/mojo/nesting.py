"""Kernels that are defined within a struct or a host function.

The definitions around such a kernel are cut down, in place, to what it uses at compile time. Each function around it
loses its arguments and its idle parameters, and ends by naming the next. Lines keep their numbers.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from tilex.ir.errors import Loc, UnsupportedError
from tilex.run.mojo.outline import Function, Outline, blanked, definition, logical_lines, until
from tilex.run.mojo.spelling import Edit, applied

#: What the functions around the kernel are called once they are cut down.
OUTER = "tilex_outer"
_HEAD = re.compile(r"(def|struct) +(\w+)\s*")
_DEFINED = re.compile(r"(?:def|comptime|var) +(?!if |for |assert )(\w+)")


@dataclass(eq=False)
class _Statement:
    """Positions are those of its first decorator, its own first word, and the ends of its head and of its block."""

    start: int
    head: int
    head_stop: int
    stop: int
    indent: int
    line: str
    parent: _Statement | None = None
    children: list[_Statement] = field(default_factory=list)

    @property
    def name(self) -> str:
        return match[2] if (match := _HEAD.match(self.line)) else ""

    @property
    def path(self) -> list[_Statement]:
        """From the top level down to itself."""
        return [*(self.parent.path if self.parent else ()), self]


def _statements(code: str) -> list[_Statement]:
    found, around, decorated = list[_Statement](), list[_Statement](), list[int]()
    for head, stop, indent in logical_lines(code):
        decorated.append(head)
        if code[head] == "@":
            continue
        around = [outer for outer in around if outer.indent < indent]
        new = _Statement(decorated[0], head, stop, stop, indent, code[head:stop].rstrip())
        if around:
            new.parent = around[-1]
            new.parent.children.append(new)
        for outer in around:
            outer.stop = stop
        found.append(new)
        around, decorated = [*around, new], []
    return found


class Nest:
    def __init__(self, text: str, code: str, kernel: _Statement) -> None:
        self._text, self._code, self._path = text, code, kernel.path
        #: The struct and the functions around the kernel, outermost first, and then the kernel.
        self.definitions: list[Function] = [definition(part.line) for part in self._path if part.name]
        self.in_struct = self._path[0].line.startswith("struct")
        for k in range(self.in_struct, len(self.definitions) - 1):
            used = tuple(item for item in self.definitions[k].parameters if self.uses(item.name))
            self.definitions[k] = replace(self.definitions[k], parameters=used)

    @staticmethod
    def find(text: str, name: str) -> Nest | None:
        """The first nested function with no result that has this name, alone or after that of its owner."""
        code = blanked(text)
        for part in _statements(code):
            owners = [outer.name for outer in part.path[:-1] if outer.name]
            is_named = owners and part.name and name in (part.name, f"{owners[-1]}_{part.name}")
            if is_named and not re.search(r"raises|->\s*(?!\s|None)", definition(part.line).effects):
                return Nest(text, code, part)
        return None

    def _words(self, part: _Statement) -> set[str]:
        return set(re.findall(r"\w+", self._code[part.start : part.stop]))

    @cached_property
    def _kept(self) -> list[_Statement]:
        """The kernel, and the definitions in sight of it that it leads to."""
        visible = [
            part
            for outer, inner in zip(self._path, self._path[1:], strict=False)
            for part in outer.children
            if part is not inner and (outer.line.startswith("struct") or part.start < inner.start)
        ]
        kept, hidden = self._path[-1:], {item.name for item in self.definitions[-1].arguments}
        hidden |= set(re.findall(r"\bvar +(\w+)", self._code[kept[0].head : kept[0].stop]))
        for user in kept:
            words, is_made = self._words(user), "Self(" in self._code[user.start : user.stop]
            for part in visible:
                name = match[1] if (match := _DEFINED.match(part.line)) else ""
                is_variable, is_member = part.line.startswith("var"), self.in_struct and part.parent is self._path[0]
                if is_member and (is_variable or name.startswith("__")):
                    is_needed = is_made
                else:
                    is_needed = name in (words - hidden if is_variable else words)
                if part not in kept and (is_needed or re.match("(from|import) ", part.line)):
                    kept.append(part)
        return kept

    def uses(self, name: str) -> bool:
        types = (item.type for owner in self.definitions for item in owner.parameters)
        return any(name in self._words(part) for part in self._kept) or name in re.findall(r"\w+", " ".join(types))

    def outline(self) -> Outline:
        """The file's, with the aliases in sight of the kernel as if they were at the top level."""
        local = (part for part in sorted(self._kept, key=lambda part: part.start) if part.line.startswith("comptime"))
        return Outline("\n".join([self._text, *(part.line.replace("Self.", "") for part in local)]))

    def require_no_captures(self, loc: Loc) -> None:
        kernel = self._path[-1]
        body = self._code[kernel.head_stop : kernel.stop]
        own = {item.name for item in self.definitions[-1].arguments} | set(re.findall(r"\b(?:var|for) +(\w+)", body))
        for name in (item.name for outer in self.definitions[:-1] for item in outer.arguments):
            if name not in own and re.search(rf"(?<![\w.]){name}\b(?! *=[^=])", body):
                where = Loc(loc.file, self._code.count("\n", 0, kernel.head) + 1)
                raise UnsupportedError(f"running a kernel that captures {name}", where, "pass it as an argument")

    def text(self, endings: list[str]) -> str:
        """`endings` has the last statement of each function around the kernel."""
        return applied(self._text, self._edits(iter(endings)))

    def _replaced(self, start: int, stop: int, new: str = "") -> Edit:
        return start, stop, new + "\n" * (self._code.count("\n", start, stop) - new.count("\n"))

    def _edits(self, endings: Iterator[str]) -> Iterator[Edit]:
        for outer, inner in zip(self._path, self._path[1:], strict=False):
            is_struct = outer.line.startswith("struct")
            yield from self._head_edits(outer, is_struct)
            for part in outer.children:
                if part is inner or not (is_struct or part.start < inner.start):
                    continue
                if part not in self._kept:
                    yield self._replaced(part.start, part.stop)
                elif part.line.startswith("var") and not is_struct:
                    yield part.head, part.head + len("var"), "comptime"
            if not is_struct:
                ending = f"\n{self._code[inner.head - inner.indent : inner.head]}{next(endings)}" if inner.name else ""
                yield self._replaced(inner.stop, outer.stop, ending)
        kernel = self._path[-1]
        for match in re.compile(r"@_*parameter\b").finditer(self._code, kernel.start, kernel.head):
            yield *match.span(), ""

    def _head_edits(self, part: _Statement, is_struct: bool) -> Iterator[Edit]:
        if not (match := _HEAD.match(part.line)):
            yield self._replaced(part.start, part.head_stop, "if True:")
            return
        stop = until(part.line, match.end() + 1, "]") + 1 if part.line.startswith("[", match.end()) else match.end()
        if is_struct and any(kept.parent is part and kept.line.startswith("var") for kept in self._kept):
            return  # the kernel makes one, which may need its traits
        is_method = self.in_struct and part.parent is self._path[0]
        name = f"struct {part.name}" if is_struct else f"def {OUTER}"
        margin = self._code[part.head - part.indent : part.head]
        above = self._code.count("\n", part.start, part.head)
        # A method with no decorator has no line to spare, so the lines after it move down by one.
        lead = f"@staticmethod{chr(10) * max(above, 1)}{margin}" if is_method else f"\n{margin}" * above
        yield part.start, part.head + match.end(), lead + name
        start = match.end() + 1
        while start < stop - 1 and not is_struct:
            end = min(until(part.line, start, ",") + 1, stop - 1)
            if (item := re.match(r"\W*(\w+)", part.line[start:end])) is None or not self.uses(item[1]):
                yield self._replaced(part.head + start, part.head + end)
            start = end
        yield self._replaced(part.head + stop, part.head_stop, ":" if is_struct else "():")
