"""The C preprocessor: pcpp over our own tokens, which keep their file, line and column."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pcpp

from tilex.ir.errors import InputError, Loc, read_text
from tilex.ir.languages import Source
from tilex.ir.reads import is_file

MAX_INCLUDE_DEPTH, MAX_INCLUDES = 64, 2_000
#: Tokens that one use of a macro, and one whole file, may expand through.
MAX_MACRO_TOKENS, MAX_FILE_TOKENS = 1_500_000, 5_000_000

_TOKEN = re.compile(
    r"""(?P<CPP_ID>[^\W\d]\w*)|(?P<CPP_WS>[^\S\n]+|//(?:\\\n|[^\n])*|/\*.*?\*/)|(?P<newline>\n)|(?P<splice>\\[ \t]*\n)
    |(?P<CPP_INTEGER>\.?\d(?:[eEpP][+-]|'\w|[\w.])*)|(?P<CPP_STRING>"(?:\\.|[^"\\\n])*")
    |(?P<CPP_CHAR>'(?:\\.|[^'\\\n])+')|(?P<unclosed>/\*)
    |(?P<mark><<=|>>=|\.\.\.|::|->|\+\+|--|<<|>>|&&|\|\||\#\#|[-+*/%&|^<>=!]=|.)""",
    re.VERBOSE | re.DOTALL,
)


class Token:
    """What pcpp expects of a token. Macros move `source` and `lineno` to their use; `origin` stays."""

    __slots__ = ("expanded_from", "lexer", "lexpos", "lineno", "origin", "source", "type", "value")

    def __init__(self, kind: str, value: str, source: str, line: int, column: int) -> None:
        self.type, self.value, self.source, self.lineno, self.lexpos = kind, value, source, line, column
        self.origin = line
        self.expanded_from: list[str] = []

    def __copy__(self) -> Token:
        twin = Token(self.type, self.value, self.source, self.lineno, self.lexpos)
        twin.origin, twin.expanded_from = self.origin, [*self.expanded_from]
        return twin

    @property
    def loc(self) -> Loc:
        return Loc(self.source, self.lineno, self.lexpos if self.origin == self.lineno else 1)


def split_lines(text: str, file: str, mark_types: Mapping[str, str]) -> Iterator[list[Token]]:
    """Each logical line's tokens, ending with a newline. Comments become spaces."""
    number, line_start = 1, -1
    line: list[Token] = []
    for match in _TOKEN.finditer(text + "\n"):
        kind, value = match.lastgroup or "", match[0]
        if kind == "mark":
            line.append(Token(mark_types.get(value, value), value, file, number, match.start() - line_start))
            continue
        if kind == "unclosed":
            raise InputError("a comment is never closed", Loc(file, number, match.start() - line_start))
        if kind == "newline":
            if line:
                yield [*line, Token("CPP_WS", "\n", file, number, 1)]
            line = []
        elif kind == "CPP_WS":
            if line:
                line.append(Token(kind, " ", file, number, 1))
        elif kind != "splice":
            line.append(Token(kind, value, file, number, match.start() - line_start))
        if "\n" in value:
            number, line_start = number + value.count("\n"), match.start() + value.rindex("\n")


def plain_tokens(text: str, file: str) -> list[Token]:
    """The tokens of text that has no directives."""
    return [token for line in split_lines(text, file, {}) for token in line if token.type != "CPP_WS"]


class _Preprocessor(pcpp.Preprocessor):  # type: ignore[misc]
    def __init__(self, source: Source, supplied: re.Pattern[str] | None) -> None:
        super().__init__()
        self._supplied = supplied
        self.expand_filemacro = self.auto_pragma_once_enabled = False
        for name in ("__DATE__", "__TIME__", "__PCPP__"):
            del self.macros[name]
        marks = [*"+-*/%|&~^<>=!?()[]{}.,;:#", "##", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"]
        self._mark_types = {mark: self.tokenize(mark)[0].type for mark in marks}
        self._folders = source.include_dirs
        self._open: list[Path] = []
        self._includes = self._in_use = self._in_file = 0
        self.place = Loc(str(source.path))

    def read(self, path: Path) -> Iterator[Token]:
        text = read_text(path)
        self._open.append(path)
        yield from self.parsegen(text, None, str(path.resolve()))
        self._open.pop()

    def predefine(self, name: str, value: str) -> None:
        tokens = next(split_lines(f"{name} {value}".replace("\n", " "), "<command line>", self._mark_types), None)
        if not tokens or tokens[0].type != "CPP_ID":
            raise InputError(f'"{name}" is not a macro name', remedy="write -D NAME=VALUE")
        self.define(tokens[:-1])

    def group_lines(self, text: str, _: str) -> Iterator[list[Token]]:
        for line in split_lines(text, str(self._open[-1]), self._mark_types):
            if line[0].value == "#":
                self.place = line[0].loc
                line = self._with_probes_answered(line)
            yield line

    def _with_probes_answered(self, line: list[Token]) -> list[Token]:
        """A directive with each `__has_include(...)` replaced by its answer."""
        values = [token.value for token in line]
        uses = [
            at for at, value in enumerate(values) if value == "__has_include" and "defined" not in values[at - 3 : at]
        ]
        if not uses or ")" not in values[uses[0] :]:
            return line
        start = uses[0]
        end = values.index(")", start)
        name = "".join(values[start + 1 : end]).strip("( ")
        found = self._find(name) is not None or name.startswith("<metal_")
        answer = Token("CPP_INTEGER", str(int(found)), line[0].source, line[0].lineno, 1)
        return self._with_probes_answered([*line[:start], answer, *line[end + 1 :]])

    def _find(self, spelling: str) -> Path | None:
        here = self._open[-1].parent
        folders = [*self._folders]
        if spelling.startswith('"'):
            above = [folder for base in (here, here.resolve()) for folder in (base / "..", base / "../..")]
            folders = [here, *folders, *above]
        return next((path for folder in folders if is_file(path := folder / spelling[1:-1])), None)

    def include(self, tokens: list[Token], _: list[Token]) -> Iterator[Token]:
        spelling = "".join(token.value for token in tokens).strip()
        if not re.fullmatch(r'"[^"]+"|<[^>]+>', spelling):
            raise InputError("this #include names no file", self.place)
        path = self._find(spelling)
        if self._supplied and self._supplied.fullmatch(spelling[1:-1]):
            return
        if path is None and spelling.startswith('"'):
            raise InputError(f"cannot find the included file {spelling}", self.place, "name its folder with -I")
        if path is not None and str(path.resolve()) not in self.include_once:
            self._includes += 1
            if len(self._open) > MAX_INCLUDE_DEPTH or self._includes > MAX_INCLUDES:
                limits = f"{MAX_INCLUDE_DEPTH} deep or number over {MAX_INCLUDES:,}"
                raise InputError(f"includes nest over {limits}", self.place, "add #pragma once to break the loop")
            yield from self.read(path.resolve() if ".." in path.parts else path)

    def expand_macros(self, tokens: list[Token], expanding_from: Iterable[str] = ()) -> list[Token]:
        if expanding_from:
            self._in_use += len(tokens) + 1
            self._in_file += len(tokens) + 1
            if self._in_use > MAX_MACRO_TOKENS or self._in_file > MAX_FILE_TOKENS:
                raise InputError(f"a macro expands past the limit of {MAX_MACRO_TOKENS:,} tokens", self.place)
        if expanding_from or self.linemacrodepth:
            expanded: list[Token] = super().expand_macros(tokens, list(expanding_from))
            self._in_use += len(expanded) if expanding_from else 0
            return expanded
        return [token for piece in _statements(tokens) for token in self._expanded(piece)]

    def _expanded(self, tokens: list[Token]) -> list[Token]:
        use = next((token for token in tokens if token.value in self.macros or token.value[:2] == "__"), None)
        if use is None:
            return tokens
        self.place, self._in_use = use.loc, 0
        expanded: list[Token] = super().expand_macros(tokens, [])
        self.linemacrodepth = 0
        return expanded

    def on_error(self, file: str, line: int, message: str) -> None:
        if message.startswith("Could not evaluate"):
            message = "this condition cannot be evaluated"
        raise InputError(message[0].lower() + message[1:].strip(), Loc(file, line, 1) if line else self.place)

    def on_unknown_macro_function_in_expr(self, name: str) -> Any:
        return lambda _: 0

    def _is_idle(self, pack: str) -> bool:
        """Whether a `#pragma pack` moves no member. Only a dialect with headers of its own has no type wider than 8."""
        return bool(self._supplied and re.fullmatch(r"pack\((pop|push|(push,)?(8|16))?\)", "".join(pack.split())))

    def on_directive_unknown(self, directive: Token, tokens: list[Token], *_: object) -> bool:
        text = "".join(token.value for token in tokens)
        if directive.value == "error":
            raise InputError(f"#error {text}", directive.loc)
        if directive.value not in ("pragma", "warning", "line") or (
            text.startswith("pack") and not self._is_idle(text)
        ):
            raise InputError(f"tilex does not know the directive #{directive.value} {text}", directive.loc)
        return True


def _statements(tokens: list[Token]) -> Iterator[list[Token]]:
    """Pieces that no macro's arguments cross. pcpp takes quadratic time over a long run."""
    start = depth = 0
    for position, token in enumerate(tokens, 1):
        value = token.value
        if value == "(":
            depth += 1
        elif value == ")":
            depth -= 1
        elif depth <= 0 and (value == ";" or (value == "\n" and tokens[position - 2].value in ",)")):
            following = tokens[position].value if position < len(tokens) else ""
            if following != "(":
                yield tokens[start:position]
                start = position
    yield tokens[start:]


def preprocess(source: Source, macros: Mapping[str, str], supplied: re.Pattern[str] | None = None) -> list[Token]:
    """The file's tokens, with `macros` and the command line's defined first. The dialect has the `supplied` headers."""
    engine = _Preprocessor(source, supplied)
    try:
        for name, value in (*macros.items(), *source.defines):
            engine.predefine(name, value)
        return [token for token in engine.read(source.path) if token.type != "CPP_WS"]
    except RecursionError:
        raise InputError("macros nest too deeply", engine.place) from None
    except (IndexError, AttributeError, AssertionError, TypeError) as error:  # how pcpp meets a truncated directive
        raise InputError("this directive or macro is malformed", engine.place) from error
