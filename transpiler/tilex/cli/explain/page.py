"""The page of `explain --html`: source, IR and outputs side by side, each line linked to where it comes from."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from markupsafe import Markup
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String

from tilex.cli.console import Console, assignments
from tilex.cli.explain.entries import Explained, lines_text
from tilex.cli.reports import render
from tilex.cli.results import Result
from tilex.ir.errors import Loc, TilexError, read_text
from tilex.ir.languages import Source
from tilex.ir.origins import Origin, traced
from tilex.ir.printer import format_kernels
from tilex.lower.output import templates
from tilex.lower.targets import assemble, emit

_LEXERS = {"tile": "python", "triton": "python", "tilelang": "python", "mojo": "mojo", "cuda": "cuda"}
_STYLES = (
    (Comment.Preproc, "keyword"),
    (Comment, "comment"),
    (Keyword.Type, "type"),
    (Keyword, "keyword"),
    (String, "string"),
    (Number, "number"),
    (Name.Function, "function"),
    (Name.Decorator, "function"),
    (Name.Builtin, "type"),
)


@dataclass(frozen=True)
class Mark:
    """A finding, repair or optimisation of one kernel, shown at a line."""

    kernel: int
    style: str
    text: str


@dataclass
class Line:
    #: Each piece's style and text.
    pieces: list[tuple[str, str]] = field(default_factory=list)
    #: The keys of the source lines that it comes from, and of the calls that led to those.
    origins: str = ""
    callers: str = ""
    marks: list[Mark] = field(default_factory=list)

    @property
    def indent(self) -> int:
        text = "".join(text for _, text in self.pieces)
        return len(text) - len(text.lstrip(" "))


@dataclass(frozen=True)
class Listing:
    title: str
    lines: list[Line]
    #: Why there are no lines.
    absence: str = ""


def _highlighted(text: str, language: str) -> list[Line]:
    lines = [Line()]
    lexer = get_lexer_by_name(_LEXERS.get(language, "cpp"), stripnl=False, ensurenl=True)
    for kind, value in lexer.get_tokens(text.rstrip("\n").expandtabs(4)):
        style = next((name for family, name in _STYLES if kind in family), "")
        for position, part in enumerate(value.split("\n")):
            lines += [Line()] * bool(position)
            pieces = lines[-1].pieces
            if pieces and pieces[-1][0] == style:
                pieces[-1] = style, pieces[-1][1] + part
            elif part:
                pieces.append((style, part))
    return lines[:-1]


def _callers(loc: Loc) -> Iterator[Loc]:
    while loc.caller:
        yield (loc := loc.caller)


class Page:
    def __init__(self, source: Source, console: Console) -> None:
        self._source, self._console = source, console
        #: The source and the files that its kernels reach into, by path.
        self._files: dict[str, Listing] = {}
        self._line(Loc(str(source.path), 1))

    @property
    def paths(self) -> list[Path]:
        return [Path(file) for file in self._files]

    def _line(self, loc: Loc) -> Line | None:
        """None for a place in no file, such as tilex's own library."""
        if loc.file not in self._files:
            lines = []
            with suppress(TilexError):
                lines = _highlighted(read_text(Path(loc.file)), self._source.language)
            for number, line in enumerate(lines, 1):
                line.origins = f"{len(self._files)}:{number}"
            self._files[loc.file] = Listing(Path(self._console.renamed(loc.file)).name, lines)
        lines = self._files[loc.file].lines
        return lines[loc.line - 1] if 0 < loc.line <= len(lines) else None

    def _keys(self, places: Iterable[Loc | None]) -> str:
        lines = (self._line(loc) for loc in sorted(filter(None, places), key=lambda loc: (loc.file, loc.line)))
        return " ".join(dict.fromkeys(line.origins for line in lines if line))

    def _linked(self, title: str, language: str, write: Callable[[], str]) -> Listing:
        written: Sequence[tuple[str, Origin]] = traced(write)
        lines = _highlighted("\n".join(text for text, _ in written), language)
        for line, (_, origin) in zip(lines, written, strict=False):
            line.origins = self._keys(origin)
            line.callers = self._keys(caller for loc in origin for caller in _callers(loc))
        return Listing(title, lines)

    def _output(self, result: Result) -> Listing:
        checked, target = result.checked, result.target or ""
        if result.abi and (kept := result.emitted):
            return self._linked(target, target, lambda: assemble([kept]))
        if checked and result.emitted:
            return self._linked(target, target, lambda: assemble([emit(checked, target)]))
        return Listing(target, [], _refusal(result))

    def _mark(self, kernel: int, item: Explained) -> None:
        marks: list[tuple[Loc | None, str, str]] = []
        for finding in item.findings:
            marks.append((finding.loc, finding.severity, f"{finding.kind}: {finding.message}"))
            marks.append((finding.other, finding.severity, f"{finding.kind}: the other access"))
        marks += [(repair.loc, "repair", f"repaired: {repair.message}") for repair in item.lifted.repairs]
        for optimisation in (entry.optimisation for entry in item.entries):
            marks += [(loc, "optimisation", optimisation.kind) for loc in optimisation.places]
        for loc, style, text in dict.fromkeys(marks):
            if (line := loc and self._line(loc)) and Mark(kernel, style, text) not in line.marks:
                line.marks.append(Mark(kernel, style, text))

    def html(self, explained: Sequence[Explained]) -> str:
        kernels = []
        for position, item in enumerate(explained):
            self._mark(position, item)
            kernel = item.lifted.kernel
            raised = Listing("IR", [], _refusal(item.lifted))
            if item.lifted.checked and kernel:
                raised = self._linked("IR", "tile", partial(format_kernels, [kernel]))
            outputs = list(map(self._output, item.lowered)) or [Listing("Outputs", [], raised.absence)]
            self._line(item.lifted.loc)
            kernels.append((item, raised, outputs))
        script = templates().get_template("reports/explain.js.j2").render()
        return render(
            "explain.html",
            title=self._files[str(self._source.path)].title,
            files=[listing for listing in self._files.values() if listing.lines],
            kernels=kernels,
            keys=self._keys,
            lines_text=partial(lines_text, source=str(self._source.path)),
            assignments=assignments,
            script=Markup(script),
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def _refusal(result: Result) -> str:
    if result.verdict is None:
        return f"Not checked: {result.error and result.error.message}"
    return f"Not written: the verdict is {result.verdict.value}."
