"""The command `explain`."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tilex.cli import files, pipeline
from tilex.cli.command import STREAM, Command, target_names
from tilex.cli.console import coloured
from tilex.cli.explain.findings import Conversion, Fate, Finder, Optimisation
from tilex.cli.explain.forms import Form
from tilex.cli.records import Record, kernel_record
from tilex.cli.reports import render
from tilex.cli.results import Result, as_tilex_error
from tilex.ir.errors import InputError, Loc, read_text


@dataclass(frozen=True)
class Entry:
    optimisation: Optimisation
    #: By target, for those that were emitted.
    fates: dict[str, Fate]

    @property
    def grouped(self) -> dict[Fate, list[str]]:
        return {fate: [key for key in self.fates if self.fates[key] == fate] for fate in self.fates.values()}


def explain(lifted: Result, lowered: Sequence[Result]) -> list[Entry]:
    """`lifted` passed `pipeline.lift_kernel`, and `lowered` are its conversions."""
    assert lifted.checked and lifted.kernel
    conversions = {
        result.target: Conversion(Form(result.checked.kernel), result.emitted.traits, result.checked.device)
        for result in lowered
        if result.target and result.checked and result.emitted
    }
    found = Finder(Form(lifted.checked.kernel), Form(lifted.kernel)).all()
    return [Entry(item, {target: item.fate(to) for target, to in conversions.items()}) for item in found]


def lines_text(places: Sequence[Loc], source: str) -> str:
    """Such as `lines 4-6, 9; common.h line 12`."""
    parts = []
    for file, group in itertools.groupby(sorted(places, key=lambda loc: loc.file != source), lambda loc: loc.file):
        lines = [loc.line for loc in group]
        spans = [[n for _, n in run] for _, run in itertools.groupby(enumerate(lines), lambda pair: pair[1] - pair[0])]
        text = ", ".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
        parts.append(f"{f'{Path(file).name} ' * (file != source)}line{'s' * (len(lines) > 1)} {text}")
    return "; ".join(parts)


def _entry_record(entry: Entry) -> Record:
    item = entry.optimisation
    lines = [{"file": loc.file, "line": loc.line} for loc in item.places]
    fates = {target: asdict(fate) for target, fate in entry.fates.items()}
    return {"kind": item.kind, "what": item.what, "lines": lines, "targets": fates}


class ExplainCommand(Command):
    def body(self, file: Path, targets: Sequence[str], page: Path | None) -> None:
        devices = pipeline.target_devices(target_names(targets), self.options)
        path = self.source_path(file)
        if page == STREAM:
            raise InputError("the page cannot go to standard output", remedy="give --html a file's name")
        self.protect_inputs([page] if page else [], path)
        unit, explained = pipeline.open_unit(path, self.options), {}
        for name in unit.names:
            lifted = pipeline.lift_kernel(unit, name, self.options)
            if lifted.checked is None:
                self.record(lifted)
                self.console.conversion(lifted)
                continue
            lowered = [pipeline.lower_kernel(lifted, *choice, self.options) for choice in devices.items()]
            try:
                entries = explained[name] = explain(lifted, lowered)
            except Exception as error:
                self.fail(as_tilex_error(error, Loc(lifted.file)), name)
                continue
            records = [kernel_record(result) for result in lowered]
            self.record(lifted, optimisations=[_entry_record(entry) for entry in entries], targets=records)
            for result in lowered:
                self.console.diagnostics(result)
                self.statuses.append(result.exit_status)
            if not self.as_json:
                self.console.answer(self._listing(lifted, entries, lowered))
        if page and explained:
            context = {"source": str(path), "lines": read_text(path).split("\n"), "lines_text": lines_text}
            title = Path(self.console.renamed(str(path))).name
            files.write_all({page: render("explain.html", title=title, kernels=explained, **context).encode()})

    def _listing(self, lifted: Result, entries: Sequence[Entry], lowered: Sequence[Result]) -> list[str]:
        plain, lines = self.console.plain, self.console.summary(lifted)[:1]
        for entry in entries:
            item = entry.optimisation
            where = lines_text(item.places, lifted.file)
            lines.append(f"  {item.kind}: {plain(item.what)}{f' ({plain(where)})' * bool(where)}")
            for fate, names in entry.grouped.items():
                gap = " " * (len("refitted") - len(fate.outcome))
                lines.append(f"    {coloured(fate.outcome)}{gap} {', '.join(names)}: {fate.why}")
        lines += [] if entries else ["  no optimisation found"]
        return lines + [f"  {result.target}: not emitted" for result in lowered if not result.emitted]
