"""Respells tokens so that tree-sitter, which knows no names, finds the one right parse.

A dialect's qualifiers become standard ones, and attributes move to a side table. A cast, a `<` that compares and a
constructor's arguments are each made unambiguous. Every token keeps its own text, which is what the evaluator reads.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tilex.ir.errors import InputError
from tilex.lift.cpp.preprocess import Token

MAX_NESTING = 200
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BUILT_IN_TYPES = frozenset(
    {"void", "bool", "char", "short", "int", "long", "unsigned", "signed", "float", "double", "const", "auto"}
)
_BEFORE_EXPRESSION = frozenset({"return", "sizeof", "alignof", "case", "else", "do"})
_BEFORE_ANGLE = frozenset({"template", "operator", "static_cast", "reinterpret_cast", "const_cast"})
_LOOSE_OPERATORS = frozenset({"&&", "||", "?", "&", "|", "^", "==", "!="})
_STARTS = frozenset({"(", ",", ";", "{", "}", ">", "template"})


@dataclass(frozen=True)
class Attribute:
    name: str
    arguments: tuple[Token, ...]
    #: The index of the word that it stands on.
    word: int


@dataclass
class Words:
    """`spellings` is what tree-sitter reads. `texts` is what the source says, and is empty for an added word."""

    tokens: list[Token] = field(default_factory=list)
    spellings: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    attributes: list[Attribute] = field(default_factory=list)

    def add(self, token: Token, spelling: str, text: str) -> None:
        self.tokens.append(token)
        self.spellings.append(spelling)
        self.texts.append(text)


def _partners(tokens: Sequence[Token]) -> dict[int, int]:
    """The position of each bracket's closer."""
    partners, open_ = {}, []
    for position, token in enumerate(tokens):
        if token.value in _CLOSERS:
            open_.append(position)
            if len(open_) > MAX_NESTING:
                raise InputError(f"brackets nest deeper than the limit of {MAX_NESTING}", token.loc)
        elif token.value in (")", "]", "}"):
            if not open_ or _CLOSERS[tokens[open_[-1]].value] != token.value:
                raise InputError(f'this "{token.value}" closes nothing', token.loc)
            partners[open_.pop()] = position
    if open_:
        raise InputError(f'this "{tokens[open_[-1]].value}" is never closed', tokens[open_[-1]].loc)
    return partners


@dataclass
class _Block:
    in_function: bool
    types: set[str] = field(default_factory=set)
    #: The type parameters of the template being declared.
    parameters: set[str] = field(default_factory=set)
    in_typedef: bool = False


class Respeller:
    def __init__(self, tokens: Sequence[Token], keywords: Mapping[str, str], is_type: Callable[[str], bool]) -> None:
        self.tokens, self.keywords, self.is_library_type = tokens, keywords, is_type
        self.values = [*(token.value for token in tokens), "", "", ""]
        self.partners = _partners(tokens)
        self.blocks = [_Block(in_function=False)]
        #: Every type name, in whichever scope, for qualified names.
        self.all_types: set[str] = set()
        self.words = Words()

    def run(self) -> Words:
        position, words, values = 0, self.words, self.values
        while position < len(self.tokens):
            token, value = self.tokens[position], values[position]
            if (value == "[" and values[position + 1] == "[") or (
                value in ("__attribute__", "_Pragma", "alignas") and values[position + 1] == "("
            ):
                position = self._take_attributes(position)
                continue
            if values[position - 1] == "operator" and value in "([":
                position += 1
                words.add(token, value + values[position], value + values[position])
            elif token.type == "CPP_ID":
                self._note_name(position)
                words.add(token, self.keywords.get(value, value if value.isascii() else "_name"), value)
            elif token.type == "CPP_INTEGER":
                words.add(token, "0", value)
            elif value == "<":
                words.add(token, "<=" if self._compares(position) else "<", value)
            elif value == "(":
                added = self._opening_word(position)
                words.add(token, value, value)
                if added:
                    words.add(token, added, "")
            else:
                self._note_mark(position)
                words.add(token, {"CPP_STRING": '""', "CPP_CHAR": "'c'"}.get(token.type, value), value)
            position += 1
        return words

    def _take_attributes(self, position: int) -> int:
        opener = position if self.values[position] == "[" else position + 1
        end = self.partners[opener]
        texts = self.words.texts
        word = len(texts) if not texts or texts[-1] in _STARTS else len(texts) - 1
        at = position if self.values[position] == "alignas" else opener + 2
        while at < end:
            if self.tokens[at].type == "CPP_ID" and self.values[at + 1] != "::":
                close = self.partners[at + 1] if self.values[at + 1] == "(" else at
                self.words.attributes.append(Attribute(self.values[at], tuple(self.tokens[at + 2 : close]), word))
                at = close
            at += 1
        return end + 1

    def _note_name(self, position: int) -> None:
        value, block = self.values[position], self.blocks[-1]
        before, after = self.values[position - 1], self.values[position + 1]
        if value == "typedef":
            block.in_typedef = True
        elif before in ("typename", "class") and after in (",", ">", "="):
            block.parameters.add(value)
        elif (
            before in ("struct", "class", "union", "enum")
            or (before == "using" and after == "=")
            or (block.in_typedef and after == ";")
        ):
            block.types.add(value)
            self.all_types.add(value)

    def _note_mark(self, position: int) -> None:
        value, block = self.values[position], self.blocks[-1]
        if value == ";":
            block.parameters, block.in_typedef = set(), False
        elif value == "{":
            texts = self.words.texts
            starts_body = bool(texts) and (texts[-1] in (")", "const", "}") or texts[-1] in self.keywords)
            self.blocks.append(_Block(block.in_function or starts_body))
        elif value == "}":
            self.blocks.pop()
            if not block.in_function:
                self.blocks[-1].types |= block.types
            if block.in_function and not self.blocks[-1].in_function:
                self.blocks[-1].parameters = set()

    def _is_type(self, name: str) -> bool:
        return (
            name in _BUILT_IN_TYPES
            or any(name in block.types or name in block.parameters for block in self.blocks)
            or self.is_library_type(name)
        )

    def _angle_end(self, position: int) -> int | None:
        """The `>` that would close template arguments opened here."""
        depth = 0
        while (value := self.values[position]) not in ("", ";", "{", "}", ")", "]"):
            depth += {"<": 1, ">": -1, ">>": -2}.get(value, 0)
            if depth <= 0:
                return position
            position = self.partners.get(position, position) + 1
        return None

    def _compares(self, position: int) -> bool:
        """Whether this `<` is surely an operator, though it could be read as opening template arguments."""
        name = self.values[position - 1]
        if self.tokens[position - 1].type != "CPP_ID" or name in _BEFORE_ANGLE or self._is_type(name):
            return False
        end = self._angle_end(position)
        if end is None:
            return True
        inner = self.values[position + 1 : end]
        if self._is_type(inner[0] if inner else "void") and inner[1:2] != ["("]:
            return False
        return name not in self._templates and not _LOOSE_OPERATORS.isdisjoint(inner)

    @cached_property
    def _templates(self) -> set[str]:
        """The name that each `template <...>` declares."""
        names = set()
        for position, value in enumerate(self.values):
            if value == "template" and self.values[position + 1] == "<":
                at = (self._angle_end(position + 1) or position) + 1
                while self.values[at] not in ("", "(", "{", "=", ";", ":"):
                    skipped = self._angle_end(at) if self.values[at] == "<" else self.partners.get(at)
                    at = (skipped or at) + 1
                names.add(self.values[at - 1])
        return names

    def _opening_word(self, position: int) -> str:
        """A word to put after this `(` that settles whether a type or an expression follows."""
        values, end = self.values, self.partners[position]
        before = values[position - 1]
        follows_name = position > 0 and self.tokens[position - 1].type == "CPP_ID" and before not in _BEFORE_EXPRESSION
        if end == position + 1 or self.tokens[position + 1].type != "CPP_ID":
            return ""
        if follows_name:
            earlier = values[position - 2]
            declares = self.blocks[-1].in_function and (earlier == ">" or self._is_type(earlier))
            return "+" if declares and values[position + 2] != "=" and not self._is_type(before) else ""
        if before in (">", "]") and not self._is_type(values[position + 1]):
            return ""
        if self._names_type(position + 1, end):
            return "" if values[position + 1] in _BUILT_IN_TYPES else "volatile"
        plain = values[position + 2] in (")", "[", "(", "::") and not self._is_type(values[position + 1])
        plain = plain and values[position + 1] not in self.keywords and "=" not in values[position:end]
        return "+" if plain and values[end + 1] in ("-", "+", "*", "&") and values[end - 1] not in "*&" else ""

    def _names_type(self, start: int, end: int) -> bool:
        """Whether these tokens are just a type's name, perhaps qualified or with template arguments."""
        at = start
        while self.tokens[at].type == "CPP_ID":
            name, qualified = self.values[at], at > start
            at = (self._angle_end(at + 1) or at) + 1 if self.values[at + 1] == "<" else at + 1
            if at == end:
                return self._is_type(name) or (qualified and name in self.all_types)
            if self.values[at] != "::":
                break
            at += 1
        return False
