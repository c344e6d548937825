"""The command `coverage`."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tilex.cli.batch.library import Library, Member
from tilex.cli.batch.pool import Done
from tilex.cli.command import Command, target_names
from tilex.cli.coverage.measure import DIFFERS, NO_TOOLCHAIN, Blocker, Row, error_blocker, measure, measure_unchecked
from tilex.cli.records import Record, place_record

_CONSTRUCT_WIDTH, _MESSAGE_WIDTH, _EXAMPLES = 100, 300, 3
#: A definition's representative, and how many instantiations it stands for.
_Chosen = tuple[Member, int]


def representatives(members: Sequence[Member]) -> list[_Chosen]:
    """One kernel of each definition, and how many it has: the first with a launch table, else the first by name."""
    groups: dict[tuple[str, str, int], list[Member]] = {}
    for member in members:
        definition = member.definition
        groups.setdefault((os.path.realpath(definition.file), definition.name, definition.line), []).append(member)
    # A template that another file instantiates stands under its own name too, with nothing to fill its parameters.
    return [
        (min(group, key=lambda member: (not member.has_table, member.name == member.definition.name)), len(group))
        for group in groups.values()
    ]


def _shared_words(blocker: Blocker) -> tuple[str, str]:
    return blocker.stage, re.sub(r"\b\d[\d,]*\b", "N", blocker.construct)[:_CONSTRUCT_WIDTH]


def _is_lasting(done: Done) -> bool:
    return done.value is None or all(blocker.construct != NO_TOOLCHAIN for blocker in done.value.blockers)


class CoverageCommand(Command):
    def body(self, paths: Sequence[Path], targets: Sequence[str], last_stage: str, keep: str | None) -> None:
        def outlives_code(done: Done) -> bool:
            row = done.value
            return keep == "all" or (keep == "passes" and row is not None and not (row.stage or row.blockers))

        rows: list[tuple[Member, Row]] = []
        with Library(paths, self.options, self.settings, keep_listings=bool(keep)) as library:
            for error in library.errors:
                self.fail(error)
            chosen = library.shard(representatives(library.members))
            members, arguments = [member for member, _ in chosen], (last_stage, target_names(targets))
            ends = library.map(
                "coverage", measure, members, *arguments, outlives_code=outlives_code, is_lasting=_is_lasting
            )
            width = max((len(self._title(member)) for member in members), default=0)
            if not self.as_json:
                self.console.answer([f"{'kernel':<{width}}  lifted  {'verdict':<21}  converted  verified on"])
            for (member, count), row in self._rows(library, zip(chosen, ends, strict=True), last_stage, outlives_code):
                rows.append((member, row))
                self.statuses.append(int(any(blocker.construct == DIFFERS for blocker in row.blockers)))
                if self.as_json:
                    self.kernels.append(_record(member, row, count))
                else:
                    self.console.answer(self._lines(member, row, width, last_stage))
            self.extras = _totals(rows, len(library.errors), library.kept) | {"up_to": last_stage}
        if not self.as_json:
            self.console.answer(map(self.console.plain, _summary(self.extras)))

    def _title(self, member: Member) -> str:
        return self.console.plain(f"{member.relative or member.file}: {member.name}")

    def _rows(
        self,
        library: Library,
        ends: Iterable[tuple[_Chosen, Done]],
        last_stage: str,
        outlives_code: Callable[[Done], bool],
    ) -> Iterator[tuple[_Chosen, Row]]:
        """A kernel whose check met a limit may still lift. Those come last, once their IR has been run."""
        unchecked = []
        for item, done in ends:
            if done.limit and done.value is None and last_stage != "check":
                unchecked.append((item, self._row(library, done)))
            else:
                yield item, self._row(library, done)
        members = [member for (member, _), _ in unchecked]
        runs = library.map("running", measure_unchecked, members, outlives_code=outlives_code, is_lasting=_is_lasting)
        for (item, stopped), done in zip(unchecked, runs, strict=True):
            row = self._row(library, done)
            yield item, replace(row, blockers=(*stopped.blockers, *row.blockers))

    def _row(self, library: Library, done: Done) -> Row:
        row: Row = done.value or Row()
        if done.limit:
            construct = "out of memory" if done.limit == "memory" else "time-out"
            row = row.blocked(Blocker(row.stage, construct, f"the step {library.overrun(done)}"))
        return replace(row.blocked(error_blocker(row.stage, done.error) if done.error else None), stage="")

    def _lines(self, member: Member, row: Row, width: int, last_stage: str) -> list[str]:
        lifted = "-" if last_stage == "check" else "yes" if row.lifted else "no"
        converted = "-" if last_stage != "convert" else "yes" if row.converted else "no"
        verdict = (row.verdict or "none") + ", repaired" * row.repaired
        line = f"{self._title(member):<{width}}  {lifted:<6}  {verdict:<21}  {converted:<9}  {', '.join(row.verified)}"
        lines = [line.rstrip()]
        for blocker in row.blockers:
            where = f"{Path(blocker.loc.file).name}:{blocker.loc.line}: " if blocker.loc and blocker.loc.line else ""
            lines.append(self.console.plain(f"    {blocker.stage}: {where}{blocker.message[:_MESSAGE_WIDTH]}"))
        return lines


def _record(member: Member, row: Row, instantiations: int) -> Record:
    definition = member.definition
    return {
        "name": member.name,
        "file": member.file,
        "definition": {"name": definition.name, "file": definition.file, "line": definition.line},
        "instantiations": instantiations,
        "has_launch_table": member.has_table,
        **{key: getattr(row, key) for key in ("lifted", "verdict", "repaired", "converted", "verified")},
        "blockers": [
            {"stage": item.stage, "construct": _shared_words(item)[1], "message": item.message} | place_record(item.loc)
            for item in row.blockers
        ],
    }


def _totals(rows: Sequence[tuple[Member, Row]], unread: int, kept: int) -> Record:
    blocked: dict[tuple[str, str], list[str]] = {}
    for member, row in rows:
        for words in dict.fromkeys(map(_shared_words, row.blockers)):
            blocked.setdefault(words, []).append(member.name)
    totals = {
        "definitions": len(rows),
        "with_launch_table": sum(member.has_table for member, _ in rows),
        "lifted": sum(row.lifted for _, row in rows),
        "converted": sum(row.converted for _, row in rows),
        "verdicts": dict(Counter(row.verdict or "none" for _, row in rows).most_common()),
        "unread_files": unread,
        "kept": kept,
    }
    blocking = [
        {"stage": stage, "construct": construct, "count": len(names), "kernels": names}
        for (stage, construct), names in sorted(blocked.items(), key=lambda item: -len(item[1]))
    ]
    return {"totals": totals, "blocking": blocking}


def _summary(report: Record) -> list[str]:
    totals, lines = report["totals"], ["", "Blocking, by count:"] if report["blocking"] else []
    for item in report["blocking"]:
        examples = ", ".join(item["kernels"][:_EXAMPLES]) + ", ..." * (item["count"] > _EXAMPLES)
        lines.append(f"{item['count']:>5}  {item['stage']}: {item['construct']}  ({examples})")
    count = totals["definitions"]
    lines += ["", f"{count} definitions, {totals['with_launch_table']} with a launch table"]
    lines.append("  verdicts   " + ", ".join(f"{number} {verdict}" for verdict, number in totals["verdicts"].items()))
    for key in {"check": (), "lift": ("lifted",), "convert": ("lifted", "converted")}[report["up_to"]]:
        lines.append(f"  {key:<9}  {totals[key]} ({totals[key] / max(count, 1):.1%})")
    if totals["unread_files"]:
        lines.append(f"Files that could not be read, whose kernels are not counted: {totals['unread_files']}")
    return lines + [f"Rows kept from an earlier build of tilex: {totals['kept']}"] * bool(totals["kept"])
