"""Preprocessed C++ as a list of tokens, which can be respelt, wrapped or dropped without losing their lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tilex.ir.errors import InputError, Loc
from tilex.run.native import quoted

_TOKEN = re.compile(
    r"""(\s*)(
        "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | \.?\d(?:[eEpP][+-]|[\w.'])* | [\w$\\]+
        | <<< | <<= | >>= | \.\.\. | :: | -> | \+\+ | -- | << | && | \|\| | [-+*/%&|^!=<>]= | \S
    )""",
    re.X,
)
_MARKER = re.compile(r'#\s*(\d+)\s+"((?:\\.|[^"\\])*)"')
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(slots=True)
class Token:
    text: str
    space: str
    file: str
    line: int
    #: What the compiler will be given in its place.
    spelling: str
    #: For a bracket, the position of its partner.
    partner: int = -1
    #: The `[[...]]` attributes next to it, each with its argument's tokens.
    attributes: dict[str, list[str]] = field(default_factory=dict)

    @property
    def loc(self) -> Loc:
        return Loc(self.file, self.line)

    @property
    def is_name(self) -> bool:
        return self.text[:1].isidentifier()


def _unescaped(text: str) -> str:
    def character(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8) & 255]) if match[1].isdigit() else match[1].replace(b"n", b"\n")

    return re.sub(rb"\\([0-7]{3}|.)", character, text.encode()).decode(errors="replace")


def _scan(text: str) -> Iterator[Token]:
    file, number = "", 0
    for line in text.split("\n"):
        number += 1
        if marker := _MARKER.match(line):
            file, number = _unescaped(marker[2]), int(marker[1]) - 1
        elif not line.lstrip().startswith("#"):
            yield from (Token(word, space, file, number, word) for space, word in _TOKEN.findall(line))


def _without_attributes(tokens: list[Token]) -> list[Token]:
    kept: list[Token] = []
    waiting: dict[str, list[str]] = {}
    stream = iter(tokens)
    for token in stream:
        if token.text != "[" or not kept or kept[-1].text != "[":
            kept.append(token)
            token.attributes, waiting = waiting, {}
            continue
        waiting = kept.pop().attributes
        target = waiting if not kept or kept[-1].text in "(,;{}" else kept[-1].attributes
        depth, argument = 0, list[str]()
        for inner in stream:
            if inner.text == "]" and depth == 0:
                break
            if depth == 0 and inner.is_name:
                argument = target[inner.text] = []
            elif depth:
                argument.append(inner.text)
            depth += (inner.text in _CLOSERS) - (inner.text in _CLOSERS.values())
        next(stream, None)
    return kept


class Tokens:
    def __init__(self, text: str) -> None:
        self.all = _without_attributes(list(_scan(text)))
        self._edge = Token("", "", "", 0, "")
        self._wraps: list[tuple[int, int, str, str]] = []
        opened: list[int] = []
        for at, token in enumerate(self.all):
            if token.text in _CLOSERS:
                opened.append(at)
            elif token.text in (")", "]", "}"):
                if not opened or _CLOSERS[self.all[opened[-1]].text] != token.text:
                    raise InputError(f"this {token.text} closes nothing", token.loc)
                token.partner = opened.pop()
                self.all[token.partner].partner = at
        if opened:
            raise InputError(f"this {self.all[opened[-1]].text} is never closed", self.all[opened[-1]].loc)

    def __len__(self) -> int:
        return len(self.all)

    def __getitem__(self, at: int) -> Token:
        """A token; past either end, an empty one."""
        return self.all[at] if 0 <= at < len(self.all) else self._edge

    def texts(self, span: range) -> list[str]:
        return [token.text for token in self.all[span.start : span.stop]]

    def after(self, at: int) -> int:
        """The position past a token, or past the brackets that it opens."""
        return max(at, self[at].partner) + 1

    def outer(self, span: range, angles: bool = False) -> Iterator[int]:
        """The positions in a span that no brackets enclose; with `angles`, no template arguments either."""
        at = span.start
        while at < span.stop:
            yield at
            at = self.after_angles(at) if angles and self[at].text == "<" else self.after(at)

    def after_angles(self, at: int) -> int:
        """The position past the template arguments that open here; if they never close, past the `<` alone."""
        depth = 0
        for inner in self.outer(range(at, len(self))):
            text = self[inner].text
            depth += (text == "<") - (text == ">")
            if depth == 0:
                return inner + 1
            if text in (";", ")", "]", "}"):
                break
        return at + 1

    def split(self, span: range) -> list[range]:
        """The comma-separated parts of a list of declarations."""
        commas = [at for at in self.outer(span, angles=True) if self[at].text == ","]
        starts, stops = [span.start, *(at + 1 for at in commas)], [*commas, span.stop]
        return [range(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]

    def inside(self, at: int) -> range:
        return range(at + 1, self[at].partner)

    def statement_end(self, at: int) -> int:
        """The position past the statement that starts here."""
        while True:
            match self[at].text:
                case "{":
                    return self.after(at)
                case "for" | "while" | "switch":
                    at = self.after(at + 1)
                case "if":
                    at = self.statement_end(self.after(at + 1 + (self[at + 1].text == "constexpr")))
                    if self[at].text != "else":
                        return at
                    at += 1
                case "do":
                    return self.after(self.statement_end(at + 1) + 1) + 1
                case _:
                    ends = (k + 1 for k in self.outer(range(at, len(self))) if self[k].text in (";", "}"))
                    return next(ends, len(self))

    def attributes(self, span: range) -> dict[str, list[str]]:
        return {key: value for at in span for key, value in self[at].attributes.items()}

    def drop(self, span: range) -> None:
        for at in span:
            self[at].spelling = ""

    def wrap(self, span: range, opening: str, closing: str) -> None:
        """Put text round a span. Wraps nest as their spans do."""
        self._wraps.append((span.start, span.stop - 1, opening, closing))

    def spelt(self, span: range) -> str:
        """A span on one line, without its wraps."""
        return " ".join(self[at].spelling for at in span).replace("> >", ">>")

    def render(self) -> str:
        spellings = [token.spelling for token in self.all]
        for first, last, opening, closing in sorted(self._wraps, key=lambda wrap: wrap[1] - wrap[0]):
            spellings[first] = opening + spellings[first]
            spellings[last] += closing
        parts, file, line, gap = [], "", 0, ""
        for token, spelling in zip(self.all, spellings, strict=True):
            if not spelling:
                gap = " "
                continue
            if token.file != file or not 0 <= token.line - line < 4:
                parts.append(f"\n#line {token.line} {quoted(token.file)}\n")
            else:
                parts.append("\n" * (token.line - line))
            parts.append((token.space or gap) + spelling)
            file, line, gap = token.file, token.line, ""
        return "".join(parts) + "\n"
