"""The top-level functions and structs of a Mojo file, as far as its text alone tells them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

INERT = re.compile(r'"""(?:\\.|.)*?"""|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])*\'|#[^\n]*', re.S)
_DEFINITION = re.compile(r"^(def|fn|struct) +(\w+)\s*", re.M)
_ALIAS = re.compile(r"^(?:comptime|alias) +(\w+)(?:\[([^\n]*?)\])?\s*(?::[^=\n]*)?=\s*", re.M)
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_HOST = re.compile(r"\bDevice(Context|Buffer)|\benqueue_|\bHostBuffer")


@dataclass(frozen=True)
class Item:
    """A parameter, an argument or a field."""

    name: str
    type: str
    has_default: bool = False


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Item, ...]
    arguments: tuple[Item, ...]
    #: What stands between the arguments and the colon, and then the indented lines.
    effects: str
    body: str


def until(text: str, start: int, stops: str) -> int:
    """The first position of one of `stops` that no bracket opened from `start` on encloses."""
    depth = 0
    for at in range(start, len(text)):
        if depth == 0 and text[at] in stops:
            return at
        depth += _DEPTH.get(text[at], 0)
    return len(text)


def blanked(text: str) -> str:
    """With its comments and strings blanked, so that neither is changed or misread."""

    def blank(match: re.Match[str]) -> str:
        spaces = re.sub(r"[^\n]", " ", match[0])
        return spaces if match[0][0] == "#" else f"({spaces[2:]})"  # brackets keep a long string on one logical line

    return INERT.sub(blank, text)


def logical_lines(code: str) -> Iterator[tuple[int, int, int]]:
    """Where each statement or head of a block starts and stops in blanked text, and its indentation."""
    start = 0
    while start < len(code):
        stop = until(code, start, "\n")
        while code.endswith("\\", start, stop):
            stop = until(code, stop + 1, "\n")
        if line := code[start:stop].lstrip():
            yield stop - len(line), stop, stop - start - len(line)
        start = stop + 1


def _items(text: str) -> Iterator[Item]:
    start = 0
    while start < len(text):
        stop = until(text, start, ",")
        part, start = text[start:stop], stop + 1
        if match := re.match(r"[^:]*?(\w+)`?\s*:", part):
            end = until(part, match.end(), "=")
            yield Item(match[1], " ".join(part[match.end() : end].split()), end < len(part))


def definition(code: str, start: int = 0) -> Function:
    """The function or struct that starts here."""
    match = _DEFINITION.match(code, start)
    assert match is not None
    at, lists = match.end(), {}
    for opening, closing in ("[]", "()"):
        if code.startswith(opening, at):
            stop = until(code, at + 1, closing)
            lists[opening], at = tuple(_items(code[at + 1 : stop])), stop + 1
    colon = until(code, at, ":")
    body = re.split(r"\n(?=[\w@])", code[colon + 1 :], maxsplit=1)[0]
    return Function(match[2], lists.get("[", ()), lists.get("(", ()), code[at:colon], body)


class Outline:
    def __init__(self, text: str) -> None:
        code = INERT.sub(lambda match: "" if match[0][0] == "#" else '""', text)
        self.functions: dict[str, Function] = {}
        self.structs: dict[str, tuple[Item, ...]] = {}
        found_aliases = list(_ALIAS.finditer(code))
        self.aliases = {match[1]: code[match.end() : until(code, match.end(), "\n")] for match in found_aliases}
        self._alias_parameters = {match[1]: [item.name for item in _items(match[2] or "")] for match in found_aliases}
        for match in _DEFINITION.finditer(code):
            found = definition(code, match.start())
            if match[1] == "struct":
                indent = next(iter(re.findall(r"\n([ \t]+)\S", found.body)), "")
                self.structs[found.name] = tuple(_items(",".join(re.findall(rf"\n{indent}var +(.*)", found.body))))
            else:
                self.functions[found.name] = found

    def kernels(self) -> dict[str, Function]:
        """Grid loops, and functions that take arguments, return and raise nothing, and that no other such one calls."""
        device = [
            function
            for function in self.functions.values()
            if function.name != "main" and not _HOST.search(function.body + str(function.arguments))
        ]
        used = {name for f in device for name in re.findall(r"(?<![\w.])(\w+)\s*[(\[]", f.body) if name != f.name}
        used -= {item.name for function in device for item in function.arguments}
        void = [f for f in device if f.arguments and not re.search(r"raises|->\s*(?!\s|None)", f.effects)]
        return {
            name: f for name, f in self.functions.items() if self.is_grid_loop(f) or (f in void and name not in used)
        }

    def is_grid_loop(self, function: Function) -> bool:
        """Whether a function hands a closure of its own to `elementwise`, which makes it a kernel."""
        takes_memory = any(re.search("Pointer|Tensor", self.expanded(item.type)) for item in function.arguments)
        return takes_memory and bool(re.search(r"(?s)\b(def|fn) .*(?<![\w.])elementwise\[", function.body))

    def expanded(self, type_text: str) -> str:
        """A type, with an alias at its head replaced by what that stands for."""
        for _ in self.aliases:
            head = re.split(r"\W", type_text)[0]
            if head not in self.aliases:
                break
            meaning, rest = self.aliases[head].strip("( \n"), type_text[len(head) :]
            if parameters := self._alias_parameters[head]:
                for name, given in zip(parameters, rest[1:-1].split(","), strict=False):
                    meaning = given.strip().join(re.split(rf"\b{name}\b", meaning))
            type_text = meaning + rest * (not parameters)
        return type_text

    def mentioned(self, text: str) -> str:
        """`text`, followed by the definitions of all the aliases that it leads to."""
        pending = dict(self.aliases)
        while found := [pending.pop(word) for word in set(re.findall(r"\w+", text)) if word in pending]:
            text = " ".join([text, *found])
        return text
