"""The commands `run`, `verify` and `doctor`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from tilex.cli import api, files, running
from tilex.cli.answers import Answer
from tilex.cli.command import STREAM, Command
from tilex.cli.console import Console, assignments, coloured, printable, write_code
from tilex.cli.records import Record, finite, kernel_record
from tilex.ir.errors import InputError
from tilex.run.doctor import toolchains
from tilex.run.verify import Comparison, Verification

_FAILURES_SHOWN = 3


class RunCommand(Command):
    def body(self, file: Path, inputs: Path, output: Path, gpu: bool) -> None:
        if output == STREAM:
            raise InputError("run writes an .npz file, not standard output", remedy="give -o a file's name")
        path = self.source_path(file)
        self.protect_inputs([output], path, inputs)
        name, outcome = running.run_file(path, running.read_arrays(inputs), self.options, gpu)
        files.write_all({output: running.format_arrays(outcome.buffers)})
        click.echo(self.console.plain(f"{name}: ran on {outcome.route}"), err=True)


def _verification_record(answer: Answer) -> Record:
    verification = answer.verification
    return {
        "passed": answer.exit_status == 0,
        "targets": [kernel_record(result) for result in answer.conversions],
        "reference": verification and verification.reference,
        "problem": verification.problem if verification else "",
        "comparisons": [finite(asdict(item)) for item in verification.comparisons] if verification else [],
        "compilations": [asdict(item) for item in verification.compilations] if verification else [],
        "skipped": {label: error.message for label, error in verification.skipped.items()} if verification else {},
    }


class VerifyCommand(Command):
    def body(self, file: Path, targets: Sequence[str], gpu: bool, rtol: float | None, atol: float | None) -> None:
        path = self.source_path(file)
        api.verify(path, targets, gpu=gpu, rtol=rtol, atol=atol, **asdict(self.options), on_answer=self._take)

    def _take(self, answer: Answer) -> None:
        self.record(answer, **_verification_record(answer))
        self.console.conversion(answer)
        for result in answer.conversions:
            self.console.diagnostics(result)
            self.console.conversion(result, with_target=result.verdict is not answer.verdict)
        if not self.as_json:
            self.console.answer(self._table(answer))

    def _table(self, answer: Answer) -> list[str]:
        plain, verification = self.console.plain, answer.verification
        if verification is None:
            return [f"{plain(answer.name)}: not verified"]
        outcome = "failed" if not verification.passed else "incomplete" if answer.exit_status else "verified"
        against = f", against the source on {plain(verification.reference)}" if verification.reference else ""
        lines = [f"{plain(answer.name)}: {coloured(outcome)}{against}"]
        lines += [f"  {plain(verification.problem)}"] if verification.problem else []
        for runs in _by_label(verification):
            lines += self._rows(runs)
        for label, error in verification.skipped.items():
            remedy = f"; {error.remedy}" if error.remedy else ""
            lines.append(f"  {label:<9} {coloured('skipped')}  {plain(error.message + remedy)}")
        for item in verification.compilations:
            lines.append(f"  {item.label:<9} {coloured('compiles' if item.passed else 'rejected')} {plain(item.route)}")
            lines += [f"    {plain(message)}" for message in item.messages]
        return lines + [f"  {result.target:<9} not emitted" for result in answer.conversions if not result.emitted]

    def _rows(self, runs: Sequence[Comparison]) -> list[str]:
        """One output's largest error, and then the first runs of it that failed."""
        plain, worst = self.console.plain, max(runs, key=lambda run: (not run.passed, run.error, run.atol))
        outcome = coloured("agrees") + "  " if worst.passed else coloured("differs") + " "
        measured = f"error {worst.error:.2g} (rtol {worst.rtol:.2g}, atol {worst.atol:.2g}) in {len(runs)} runs"
        failures = [f"{assignments(run.sizes)}, {run.inputs} inputs: {run.problem}" for run in runs if not run.passed]
        head = f"  {plain(worst.label):<9} {outcome} {measured}" + f", on {plain(worst.route)}" * bool(worst.route)
        return [head, *(f"    at {plain(failure)}" for failure in failures[:_FAILURES_SHOWN])]


def _by_label(verification: Verification) -> list[list[Comparison]]:
    groups: dict[str, list[Comparison]] = {}
    for comparison in verification.comparisons:
        groups.setdefault(comparison.label, []).append(comparison)
    return list(groups.values())


def report_toolchains(as_json: bool) -> int:
    """The command `doctor`. Converting needs none of the toolchains, so a missing one is no failure."""
    found = toolchains()
    if as_json:
        write_code(json.dumps({"toolchains": [asdict(item) for item in found]}, indent=2) + "\n")
        return 0
    lines = []
    for item in found:
        lines.append(f"{item.name:<10} {printable(item.found) or coloured('missing')}")
        lines += [] if item.found else [f"{'':<10} needed for {item.use}: {item.remedy}"]
    Console().answer(lines)
    return 0
