"""Findings gathered by source line, the baseline of known ones, and which of them fail a run."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, field, fields
from pathlib import Path

from tilex.cli.answers import Answer
from tilex.ir.errors import InputError, Loc, read_text
from tilex.safety.verdict import Finding, Verdict

#: What `--fail-on` takes, gravest first. Each fails on those before it too.
LEVELS = ("never", "unsafe", "unknown", "unsupported", "warning", "conditional")
_VERSION = 1


def level_of(finding: Finding) -> str:
    if finding.severity != "error":
        return finding.severity
    return "unsupported" if finding.kind == "unsupported" else "unsafe"


def exit_status(answer: Answer, new: Iterable[Finding], fail_on: str) -> int:
    """The kernel's status, where only the `new` findings count."""
    levels = {level_of(finding) for finding in new} - ({"unknown"} if answer.passed else set())
    levels |= {"conditional"} if answer.verdict is Verdict.CONDITIONAL else set()
    fails = answer.error or levels.intersection(LEVELS[: LEVELS.index(fail_on) + 1])
    return (answer.exit_status or 1) if fails else 0


@dataclass(frozen=True, order=True)
class Mark:
    """How a baseline knows a finding: by its line's text, so that edits elsewhere leave it known."""

    file: str
    definition: str
    kind: str
    severity: str
    text: str


@dataclass
class Issue:
    """All the findings of one kind on one source line. The first stands for them."""

    finding: Finding
    loc: Loc
    first: Answer
    marks: set[Mark] = field(default_factory=set)
    kernels: dict[str, None] = field(default_factory=dict)
    #: Whether the baseline holds it for every kernel that has it.
    is_known: bool = True


class Issues:
    """A baseline's paths start from `home`."""

    def __init__(self, known: Counter[Mark], home: Path, line_at: Callable[[Loc], str]) -> None:
        self._known, self._home, self._line_at = known, home, line_at
        self._by_line: dict[tuple[str, int, str, str], Issue] = {}
        #: The lines that each mark has been met on. A baseline excuses only as many as it counted.
        self._lines: dict[Mark, list[int]] = {}

    @property
    def all(self) -> list[Issue]:
        return list(self._by_line.values())

    def add(self, answer: Answer, finding: Finding) -> tuple[Issue, bool]:
        """The finding's issue, and whether the baseline holds it for this kernel."""
        loc = finding.loc or answer.loc or Loc(answer.file)
        path = os.path.realpath(loc.file)
        file = Path(os.path.relpath(path, os.path.realpath(self._home))).as_posix()
        mark = Mark(file, answer.definition, finding.kind, finding.severity, "".join(self._line_at(loc).split()))
        lines = self._lines.setdefault(mark, [])
        lines += [] if loc.line in lines else [loc.line]
        is_known = lines.index(loc.line) < self._known[mark]
        place = path if loc.line else f"{path}\0{answer.name}"
        issue = self._by_line.setdefault((place, loc.line, finding.kind, finding.severity), Issue(finding, loc, answer))
        if issue.is_known and not is_known:
            issue.finding, issue.first, issue.is_known = finding, answer, False
        issue.marks.add(mark)
        issue.kernels[answer.name] = None
        return issue, is_known

    def unmet(self) -> int:
        """How many of the baseline's findings were not met."""
        return (self._known - self._counts()).total()

    def _counts(self) -> Counter[Mark]:
        return Counter({mark: len(lines) for mark, lines in self._lines.items()})

    def baseline_text(self) -> str:
        names = [item.name for item in fields(Mark)]
        marks = [dict(zip(names, astuple(mark), strict=True)) for mark in sorted(self._counts().elements())]
        return json.dumps({"version": _VERSION, "findings": marks}, indent=2) + "\n"


def read_baseline(path: Path) -> Counter[Mark]:
    text = read_text(path)
    try:
        contents = json.loads(text)
        if contents["version"] != _VERSION:
            raise ValueError(f"it has version {contents['version']}, and this tilex reads {_VERSION}")
        return Counter(Mark(**item) for item in contents["findings"])
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(
            f"this is no baseline file: {error}", Loc(str(path)), "make one with --write-baseline"
        ) from error
