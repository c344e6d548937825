"""The command `explain`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from tilex.cli import files, pipeline
from tilex.cli.command import STREAM, Command, target_names
from tilex.cli.console import coloured
from tilex.cli.explain.entries import Entry, Explained, explain, lines_text
from tilex.cli.records import Record, kernel_record
from tilex.cli.results import Result, as_tilex_error
from tilex.ir.errors import InputError, Loc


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
        unit, explained = pipeline.open_unit(path, self.options), list[Explained]()
        for name in unit.names:
            lifted = pipeline.lift_kernel(unit, name, self.options)
            if lifted.checked is None:
                self.record(lifted)
                self.console.conversion(lifted)
                explained.append(Explained(lifted))
                continue
            lowered = [pipeline.lower_kernel(lifted, *choice, self.options) for choice in devices.items()]
            try:
                entries = explain(lifted, lowered)
            except Exception as error:
                self.fail(as_tilex_error(error, Loc(lifted.file)), name)
                continue
            explained.append(Explained(lifted, lowered, entries))
            records = [kernel_record(result) for result in lowered]
            self.record(lifted, optimisations=[_entry_record(entry) for entry in entries], targets=records)
            for result in lowered:
                self.console.diagnostics(result)
                self.statuses.append(result.exit_status)
            if not self.as_json:
                self.console.answer(self._listing(lifted, entries, lowered))
        if page and explained:
            from tilex.cli.explain.page import Page

            drawn = Page(unit.source, self.console)
            contents = {page: drawn.html(explained).encode()}
            files.require_writable(contents, drawn.paths)
            files.write_all(contents)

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
