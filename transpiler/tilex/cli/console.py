"""Everything that the commands print. Text from a source never reaches the terminal as control codes."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from tilex.cli.answers import Judged
from tilex.ir.errors import InputError, Loc, TilexError, read_text
from tilex.safety.verdict import Finding, Verdict

_COLOURS = {
    **dict.fromkeys(("error", "unsafe", "unsupported", "differs", "failed", "rejected"), "red"),
    **dict.fromkeys(
        ("warning", "repaired", "unknown", "conditional", "skipped", "incomplete", "missing", "lost", "INCONCLUSIVE"),
        "yellow",
    ),
    **dict.fromkeys(("safe", "agrees", "verified", "compiles", "faster", "kept", "refitted"), "green"),
    "note": "cyan",
}
_EXCERPT_WIDTH = 160
_MAX_CALLERS = 4


def printable(text: str) -> str:
    """`text` on one line, with control and invisible characters spelled out."""
    return "".join(c if c.isprintable() else " " if c.isspace() and c < "\x1c" else ascii(c)[1:-1] for c in text)


def coloured(word: str) -> str:
    return word if os.environ.get("NO_COLOR") else click.style(word, fg=_COLOURS.get(word), bold=True)


def _write_out(output: str | bytes) -> None:
    try:
        click.echo(output, nl=False)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write to standard output: {error.strerror}") from error


def write_code(text: str) -> None:
    """Standard output gets the same bytes as a file would, whatever the locale."""
    _write_out(text.encode())


def _fault_key(finding: Finding) -> object:
    """Equal for faults of one kind on one buffer that differ only in their column, as the terms of a sum do."""
    if not (finding.loc and "buffer" in finding.witness):
        return id(finding)
    lines = [(loc.file, loc.line, loc.caller) for loc in (finding.loc, finding.other) if loc]
    return finding.kind, finding.severity, finding.witness["buffer"], *lines


class Console:
    """Prints diagnostics to standard error, each only once."""

    def __init__(self) -> None:
        #: What to call files whose paths mean nothing to the user.
        self.aliases: dict[str, str] = {}
        self._lines: dict[str, list[str]] = {}
        self._shown: set[tuple[str, ...]] = set()

    def renamed(self, text: str) -> str:
        for path, alias in self.aliases.items():
            text = text.replace(path, alias)
        return text

    def plain(self, text: object) -> str:
        return printable(self.renamed(str(text)))

    def source_line(self, loc: Loc) -> str:
        if loc.file not in self._lines:
            try:
                self._lines[loc.file] = read_text(Path(loc.file)).split("\n") if os.path.isfile(loc.file) else []
            except TilexError:
                self._lines[loc.file] = []
        lines = self._lines[loc.file]
        return lines[loc.line - 1].rstrip() if 0 < loc.line <= len(lines) else ""

    def _excerpt(self, loc: Loc | None) -> list[str]:
        """The source line, cut to a window around the column, and a caret under that."""
        if loc is None or not (line := self.source_line(loc)):
            return []
        column = min(max(loc.column - 1, 0), len(line))
        start = max(column - _EXCERPT_WIDTH // 2, 0) if len(line) > _EXCERPT_WIDTH else 0
        shown = [f"{loc.line:>5} | {printable(line[start : start + _EXCERPT_WIDTH])}"]
        return [*shown, f"{'':>5} | {' ' * len(printable(line[start:column]))}^"] if loc.column else shown

    def _block(self, loc: Loc | None, severity: str, message: str) -> list[str]:
        first, *more = message.split("\n")
        lines = [f"{self.plain(loc or 'tilex')}: {coloured(severity)}: {self.plain(first)}"]
        lines += [*(f"    {self.plain(line)}" for line in more), *self._excerpt(loc)]
        for _ in range(_MAX_CALLERS):
            if loc := loc and loc.caller:
                lines.append(f"  called from {self.plain(loc)}")
        return lines

    def _remedy(self, remedy: str) -> list[str]:
        return [f"  remedy: {self.plain(remedy)}"] if remedy else []

    def _once(self, lines: list[str], scope: str = "") -> None:
        if lines and (scope, *lines) not in self._shown:
            self._shown.add((scope, *lines))
            click.echo("\n".join(lines), err=True)

    def error(self, error: TilexError) -> None:
        self._once([*self._block(error.loc, "error", error.message), *self._remedy(error.remedy)])

    def finding(self, finding: Finding, kernel_name: str) -> None:
        lines = self._block(finding.loc, finding.severity, f"{finding.kind}: {finding.message}")
        if finding.witness:
            lines.append(f"  witness: {self.plain(assignments(finding.witness))}")
        if finding.other:
            lines += self._block(finding.other, "note", "the other access")
        self._once([*lines, *self._remedy(finding.remedy)], kernel_name)

    def diagnostics(self, result: Judged) -> None:
        for repair in result.repairs:
            self._once(self._block(repair.loc, "repaired", f"{repair.kind}: {repair.message}"), result.name)
        firsts: dict[object, Finding] = {}
        for finding in result.findings:
            firsts.setdefault(_fault_key(finding), finding)
        for finding in firsts.values():
            self.finding(finding, result.name)
        if result.error:
            self.error(result.error)

    def summary(self, result: Judged, *, with_file: bool = False, with_target: bool = False) -> list[str]:
        """The verdict, and what it rests on."""
        name = f"{result.file}: " * with_file + result.name + f" for {result.target}" * with_target
        if result.verdict is None:
            return [f"{self.plain(name)}: not checked"]
        lines = [f"{self.plain(name)}: {coloured(result.verdict.value)}{', as repaired' * bool(result.repairs)}"]
        if result.verdict is not Verdict.UNSUPPORTED:
            lines += [f"  assumed: {self.plain(text)}" for text in result.assumed]
        return lines + [f"  cap: {self.plain(text)}" for text in result.caps if result.passed]

    def conversion(self, result: Judged, *, with_file: bool = False, with_target: bool = False) -> None:
        """How `lift` or `lower` went for one kernel."""
        lines = self.summary(result, with_file=with_file, with_target=with_target)
        if result.verdict is Verdict.UNKNOWN:
            hint = "emitted without a proof" if result.passed else "not emitted; --allow-unproved emits it unproved"
            lines.append(f"  {hint}")
        if result.tuned:
            lines.append(f"  tuned for {result.target}: {assignments(result.tuned)}")
        self._once(lines)

    def note(self, text: str) -> None:
        click.echo(self.plain(text), err=True)

    def answer(self, lines: Iterable[str]) -> None:
        """Lines that are the command's result, and so go to standard output."""
        _write_out("".join(f"{line}\n" for line in lines))

    def json(self, kernels: Iterable[Mapping[str, Any]], errors: Iterable[Mapping[str, Any]], **more: Any) -> None:
        text = json.dumps({**more, "kernels": list(kernels), "errors": list(errors)}, indent=2, default=str)
        for path, alias in self.aliases.items():
            text = text.replace(json.dumps(path)[1:-1], alias)
        write_code(text + "\n")


def assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())
