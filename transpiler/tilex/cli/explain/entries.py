"""A kernel's optimisations, each with what became of it on every target."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilex.cli.explain.findings import Conversion, Fate, Finder, Optimisation
from tilex.cli.explain.forms import Form
from tilex.cli.results import Result
from tilex.ir.errors import Loc
from tilex.safety.verdict import Finding


@dataclass(frozen=True)
class Entry:
    optimisation: Optimisation
    #: By target, for those that were emitted.
    fates: dict[str, Fate]

    @property
    def grouped(self) -> dict[Fate, list[str]]:
        return {fate: [key for key in self.fates if self.fates[key] == fate] for fate in self.fates.values()}


@dataclass(frozen=True)
class Explained:
    """A kernel that did not pass has no conversions and no entries."""

    lifted: Result
    lowered: Sequence[Result] = ()
    entries: Sequence[Entry] = ()

    @property
    def findings(self) -> list[Finding]:
        own = self.lifted.findings
        return [*own, *(finding for result in self.lowered for finding in result.findings[len(own) :])]


def explain(lifted: Result, lowered: Sequence[Result]) -> list[Entry]:
    """`lifted` passed `pipeline.lift_kernel`, and `lowered` are its conversions."""
    assert lifted.checked and lifted.kernel
    conversions = {
        result.target: Conversion(Form(result.checked.kernel), result.emitted.traits, result.checked.device)
        for result in lowered
        if result.target and result.checked and result.emitted
    }
    found = Finder(Form(lifted.checked.kernel), Form(lifted.kernel)).all()
    entries = [Entry(item, {target: item.fate(to) for target, to in conversions.items()}) for item in found]
    notes = [note for result in lowered for note in result.ruled_out]
    for what in dict.fromkeys(what for what, _ in notes):
        entries.append(_ruled_out(what, "; ".join(instead for other, instead in notes if other == what)))
    return entries


def _ruled_out(what: str, instead: str) -> Entry:
    fate = Fate("lost", instead)
    return Entry(Optimisation("ruled out by the kept geometry", what, (), lambda _: fate), {"msl": fate})


def lines_text(places: Sequence[Loc], source: str) -> str:
    """Such as `lines 4-6, 9; common.h line 12`."""
    parts = []
    for file, group in itertools.groupby(sorted(places, key=lambda loc: loc.file != source), lambda loc: loc.file):
        lines = sorted({loc.line for loc in group})
        spans = [[n for _, n in run] for _, run in itertools.groupby(enumerate(lines), lambda pair: pair[1] - pair[0])]
        text = ", ".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
        parts.append(f"{f'{Path(file).name} ' * (file != source)}line{'s' * (len(lines) > 1)} {text}")
    return "; ".join(parts)
