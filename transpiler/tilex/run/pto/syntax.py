"""MLIR text as a tree of operations. Each one's own syntax is read loosely, into labelled values, types and words."""

import re
from dataclasses import dataclass, field

from tilex.ir.errors import InputError, Loc

MAX_DEPTH = 100
_TOKEN = re.compile(
    r"""\s+ | //[^\n]* | (
        "(?:\\.|[^"\\\n])*" | [%@^][\w$.\-]+(?:\#\d+)? | [!\#]?[A-Za-z_][\w$.]*(?:<[^<>]*(?:<[^<>]*>[^<>]*)*>)?
        | <\w+> | -?0x[0-9a-fA-F]+ | -?\d+(?:\.\d*(?:[eE][+-]?\d+)?)? | -> | \S
    )""",
    re.X,
)
_OP_NAME = re.compile(r"[a-z_]+\.[\w.]+|module|return|call")
_TYPE = re.compile(r"!.+|memref<.+|index|(?:[su]?i|b?f)\d+", re.S)
_WITH_REGIONS = ("module", "func.func", "scf.", "pto.section.")


@dataclass
class Op:
    name: str
    loc: Loc
    results: list[str]
    operands: list[str] = field(default_factory=list)
    #: The operands again, under the word that precedes them, such as `ins` or `offsets`.
    groups: dict[str, list[str]] = field(default_factory=dict)
    types: list[str] = field(default_factory=list)
    #: The types after `->`.
    result_types: list[str] = field(default_factory=list)
    #: Keywords, literals and symbols.
    words: list[str] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    regions: list[list["Op"]] = field(default_factory=list)

    def choice(self, attribute: str, default: str) -> str:
        """An attribute's value; of `#pto<round_mode FLOOR>`, the last word."""
        words: list[str] = re.findall(r"\w+", self.attributes.get(attribute, default))
        return words[-1] if words else default


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self._tokens: list[tuple[str, int]] = []
        self._file, self._at, line = file, 0, 1
        for match in _TOKEN.finditer(text):
            if match[1]:
                self._tokens.append((match[1], line))
            line += match[0].count("\n")
        self._last_line = line

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead][0] if self._at + ahead < len(self._tokens) else ""

    @property
    def _loc(self) -> Loc:
        return Loc(self._file, self._tokens[self._at][1] if self._peek() else self._last_line)

    def _take(self) -> str:
        if not (token := self._peek()):
            raise InputError("the file ends inside an operation", self._loc)
        self._at += 1
        return token

    def _results(self) -> tuple[list[str], int] | None:
        """If an operation starts here: its results, and the number of tokens before its name."""
        names, ahead = [], 0
        while (name := self._peek(ahead)).startswith("%"):
            is_group = self._peek(ahead + 1) == ":" and re.fullmatch(r"\d{1,3}", self._peek(ahead + 2))
            names += [f"{name}#{k}" for k in range(int(self._peek(ahead + 2)))] if is_group else [name]
            ahead += 4 if is_group else 2
            if self._peek(ahead - 1) != ",":
                break
        is_assignment = not names or self._peek(ahead - 1) == "="
        return (names, ahead) if is_assignment and _OP_NAME.fullmatch(self._peek(ahead)) else None

    def region(self, closing: str, depth: int) -> list[Op]:
        if depth > MAX_DEPTH:
            raise InputError(f"regions nest deeper than the limit of {MAX_DEPTH}", self._loc)
        ops = []
        while self._peek() != closing:
            loc = self._loc
            if self._peek().startswith("^"):
                op = Op("^", loc, [])
                self._take()
            elif start := self._results():
                self._at += start[1]
                op = Op(self._take(), loc, start[0])
            else:
                raise InputError(f"expected an operation, not {self._peek()[:40] or 'the end of the file'}", loc)
            self._finish(op, depth)
            ops.append(op)
        self._at += 1
        return ops

    def _finish(self, op: Op, depth: int) -> None:
        label, types, previous = "", op.types, ""
        while self._peek() not in ("}", "") and not self._results():
            token = self._take()
            if token == "{" and op.name.startswith(_WITH_REGIONS) and previous != "attributes" and previous != "}":
                op.regions.append(self.region("}", depth + 1))
                token = "}"
            elif token == "{":
                self._attributes(op)
            elif token[0] == "%":
                op.operands.append(token)
                op.groups.setdefault(label, []).append(token)
            elif token == "->":
                types = op.result_types
            elif _TYPE.fullmatch(token):
                types.append(token)
            elif len(token) > 1 or token.isalnum():
                op.words.append(token)
                label = token if token[0].isalpha() else label
                if self._peek() == "=" and self._peek(1) in ("true", "false"):
                    op.attributes[token] = self._peek(1)
            previous = token

    def _attributes(self, op: Op) -> None:
        key, depth = "", 1
        while depth:
            token = self._take()
            depth += (token in "{[(") - (token in "}])")
            if token == "," and depth == 1:
                key = ""
            elif not key and depth:
                key = token.strip('"')
                op.attributes[key] = ""
            elif depth and token != "=" and not op.attributes[key]:
                op.attributes[key] = token


def functions(text: str, file: str) -> dict[str, Op]:
    """The functions with bodies, by name."""
    pending, found = _Parser(text, file).region("", 0)[::-1], {}
    while pending:
        op = pending.pop()
        if op.name == "module":
            pending += [inner for region in op.regions for inner in region][::-1]
        elif op.name != "func.func" or not (names := [word[1:] for word in op.words if word[0] == "@"]):
            raise InputError(f"expected a function, not {op.name}", op.loc)
        elif op.regions:
            found[names[0]] = op
    return found
