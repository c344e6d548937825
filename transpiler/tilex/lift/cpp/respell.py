"""Respells tokens so that tree-sitter, which knows no names, finds the one right parse.

A dialect's qualifiers become standard ones, and attributes move to a side table. A cast, a `<` that compares and a
constructor's arguments are each made unambiguous. Every token keeps its own text, which is what the evaluator reads.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field

from tilex.ir.errors import InputError
from tilex.lift.cpp.angles import Angles
from tilex.lift.cpp.preprocess import Token

MAX_NESTING = 200
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BUILT_IN_TYPES = frozenset(
    {"void", "bool", "char", "short", "int", "long", "unsigned", "signed", "float", "double", "const", "auto"}
)
_BEFORE_EXPRESSION = frozenset({"return", "sizeof", "alignof", "case", "else", "do"})
_SIZES = frozenset({"short", "long", "signed", "unsigned"})
_CONTROLS = frozenset({"if", "for", "while", "switch", "constexpr", "decltype"})
_STARTS = frozenset({"(", ",", ";", "{", "}", ">", "template"})


@dataclass(frozen=True)
class Lexicon:
    """`keywords` gives a standard keyword that parses like each of the dialect's own, or "" to drop it."""

    keywords: Mapping[str, str]
    is_type: Callable[[str], bool]
    templates: frozenset[str]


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
    #: For the `<` of each list of template arguments, its `>`.
    angles: dict[int, int] = field(default_factory=dict)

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
    variables: set[str] = field(default_factory=set)
    in_typedef: bool = False


def _with_shifts_split(tokens: Sequence[Token]) -> tuple[list[Token], set[int]]:
    """Each `>>` as two tokens, since it may close two templates, and the position of each first half."""
    split: list[Token] = []
    halves = set()
    for token in tokens:
        if token.value == ">>":
            halves.add(len(split))
            token = copy(token)
            token.value = ">"
            split.append(token)
        split.append(token)
    return split, halves


class Respeller:
    def __init__(self, tokens: Sequence[Token], lexicon: Lexicon) -> None:
        self.tokens, self.halves = _with_shifts_split(tokens)
        self.keywords, self.is_library_type = lexicon.keywords, lexicon.is_type
        self.values = [*(token.value for token in self.tokens), "", "", ""]
        self.partners = _partners(self.tokens)
        self.blocks = [_Block(in_function=False)]
        #: Every type name, in whichever scope, for qualified names.
        self.all_types: set[str] = set()
        self.words = Words()
        self.angles = Angles(
            self.tokens, self.values, self.partners, self.halves, self._is_type, self._is_variable, lexicon.templates
        )
        #: The brackets that are open; for each `>` that closes one, its word if it holds arguments.
        self.open: list[str] = []
        self.closers: dict[int, int | None] = {}

    def run(self) -> Words:
        position, words, values = 0, self.words, self.values
        while position < len(self.tokens):
            token, value = self.tokens[position], values[position]
            if (value == "[" and values[position + 1] == "[") or (
                value in ("__attribute__", "_Pragma", "alignas") and values[position + 1] == "("
            ):
                position = self._take_attributes(position) - 1
            elif value == "operator":
                position = self._take_operator(position)
            elif self.keywords.get(value) == "":
                position = self.partners[position + 1] if values[position + 1] == "(" else position
            elif token.type == "CPP_ID":
                self._note_name(position)
                is_cast = value in _SIZES and values[position + 1] == "(" and values[position - 1] not in _SIZES
                words.add(token, self.keywords.get(value, value if value.isascii() and not is_cast else "_name"), value)
            elif token.type == "CPP_INTEGER":
                words.add(token, "0", value)
            elif value in ("<", ">"):
                position = self._take_angle(position)
            else:
                self._take_mark(position)
            position += 1
        return words

    def _take_operator(self, position: int) -> int:
        """`operator()` and the like; in an expression, spelled as a plain name."""
        token, mark, last = self.tokens[position], self.values[position + 1], position + 1
        is_used = self.values[position - 1] in (".", "->", "template", "return")
        if is_used and mark.isidentifier() and self.values[last + 1] == "(":
            self.words.add(token, "_name", f"operator {mark}")
            return last
        if not mark or self.tokens[last].type == "CPP_ID":
            self.words.add(token, "operator", "operator")
            if self.values[last + 1] in ("(", "*", "&", "<"):  # or the grammar takes `operator` for the result type
                self.words.add(token, "struct", "")
            return position
        if mark in "([" or last in self.halves:
            mark, last = mark + self.values[last + 1], last + 1
        if is_used:
            self.words.add(token, "_name", f"operator{mark}")
        else:
            self.words.add(token, "operator", "operator")
            self.words.add(token, mark, mark)
        return last

    def _take_angle(self, position: int) -> int:
        token, words = self.tokens[position], self.words
        if position in self.closers:
            self.open.pop()
            if (opener := self.closers[position]) is None:
                self.angles.note_template(position)
            else:
                words.angles[opener] = len(words.texts)
            words.add(token, ">", ">")
        elif self.values[position] == ">":
            text = ">>" if position in self.halves else ">"
            words.add(token, text, text)
            return position + len(text) - 1
        else:
            inside = self.open[-1] if self.open else ""
            in_call = inside in ("(", "[") and self.blocks[-1].in_function
            end = self.angles.closer(position, in_angles=inside == "<", in_call=in_call)
            if end is not None and end not in self.closers:
                self.open.append("<")
                self.closers[end] = None if self.values[position - 1] == "template" else len(words.texts)
                words.add(token, "<", "<")
            else:
                words.add(token, "<=", "<")
        return position

    def _take_mark(self, position: int) -> None:
        token, value, words = self.tokens[position], self.values[position], self.words
        if value == "{" and self.values[position - 1] == "=" and self.open[-1:] == ["("]:
            words.add(token, "int", "")  # the grammar has no braced default argument
        added = self._opening_word(position) if value == "(" else ""
        self._note_mark(position)
        words.add(token, {"CPP_STRING": '""', "CPP_CHAR": "'c'"}.get(token.type, value), value)
        if added:
            words.add(token, added, "")
        if value in _CLOSERS:
            self.open.append(value)
        elif value in (")", "]", "}"):
            self.open.pop()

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
        elif (
            before in ("typename", "class") or self.values[position - 2 : position] == ["typename", "..."]
        ) and after in (",", ">", "="):
            block.parameters.add(value)
        elif (
            before in ("struct", "class", "union", "enum")
            or (before == "using" and after == "=")
            or (block.in_typedef and after == ";")
        ):
            block.types.add(value)
            self.all_types.add(value)
        elif after in ("=", ",", ";", ")", ">") and self._is_type(before) and not self._is_type(value):
            block.variables.add(value)

    def _note_mark(self, position: int) -> None:
        value, block = self.values[position], self.blocks[-1]
        if value == ";":
            block.parameters, block.in_typedef = set(), False
            block.variables = block.variables if block.in_function else set()
        elif value == "{":
            texts = self.words.texts
            starts_body = bool(texts) and (texts[-1] in (")", "const", "}", "noexcept") or texts[-1] in self.keywords)
            self.blocks.append(_Block(block.in_function or starts_body))
        elif value == "}":
            self.blocks.pop()
            if not block.in_function:
                self.blocks[-1].types |= block.types
            if block.in_function and not self.blocks[-1].in_function:
                self.blocks[-1].parameters, self.blocks[-1].variables = set(), set()

    def _is_type(self, name: str) -> bool:
        return (
            name in _BUILT_IN_TYPES
            or any(name in block.types or name in block.parameters for block in self.blocks)
            or self.is_library_type(name)
        )

    def _is_variable(self, name: str) -> bool:
        return any(name in block.variables for block in self.blocks)

    def _opening_word(self, position: int) -> str:
        """A word to put after this `(` that settles whether a type or an expression follows."""
        values, end = self.values, self.partners[position]
        before = values[position - 1]
        follows_name = position > 0 and self.tokens[position - 1].type == "CPP_ID" and before not in _BEFORE_EXPRESSION
        if end == position + 1 or before == "..." or self.tokens[position + 1].type != "CPP_ID":
            return ""
        if follows_name:
            return "+" if self._initializes(position) else ""
        if before in (">", "]") and not self._is_type(values[position + 1]):
            return ""
        if self._names_type(position + 1, end):
            return "" if values[position + 1] in _BUILT_IN_TYPES else "volatile"
        if self.blocks[-1].in_function and self._is_type(values[position + 1]) and values[position + 2] == "(":
            inner_end = self.partners[position + 2]
            is_pointer_type = values[position + 3] in "*&" and values[inner_end + 1] in ("[", "(")
            return "" if is_pointer_type else "+"
        plain = values[position + 2] in (")", "[", "(", "::") and not self._is_type(values[position + 1])
        plain = plain and values[position + 1] not in self.keywords and "=" not in values[position:end]
        return (
            "+"
            if plain and values[end + 1] in ("-", "+", "*", "&", "&&", "++", "--") and values[end - 1] not in "*&"
            else ""
        )

    def _initializes(self, position: int) -> bool:
        """Whether this `(` may hold a new variable's arguments, which could be read as a function's parameters."""
        earlier, name, _, first, second = (self.values[position + k] for k in range(-2, 3))
        if not self.blocks[-1].in_function or name in _CONTROLS or self._is_type(name):
            return False
        follows_type = earlier in (">", ",") or (earlier.isidentifier() and earlier not in _BEFORE_EXPRESSION)
        is_parameter = first in self.keywords or second.isidentifier() or (self._is_type(first) and second in "&*)")
        return follows_type and not is_parameter and not second.endswith("=")

    def _names_type(self, start: int, end: int) -> bool:
        """Whether these tokens are just a type's name, perhaps qualified or with template arguments."""
        at = start
        while self.tokens[at].type == "CPP_ID":
            name, qualified = self.values[at], at > start
            at = (self.angles.closer(at + 1) or at) + 1 if self.values[at + 1] == "<" else at + 1
            if at == end:
                return self._is_type(name) or (qualified and name in self.all_types)
            if self.values[at] != "::":
                break
            at += 1
        return False
