"""The command `check`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tilex.cli import api, files
from tilex.cli.answers import Answer
from tilex.cli.command import STREAM, Command
from tilex.cli.console import write_code
from tilex.cli.lint.issues import Issue, Issues, exit_status, read_baseline
from tilex.cli.lint.sarif import kernels_text, sarif_text
from tilex.cli.records import finding_record, kernel_record
from tilex.ir.errors import InputError, TilexError


@dataclass(frozen=True)
class Policy:
    """What is done about findings."""

    fail_on: str = "unsupported"
    sarif: Path | None = None
    baseline: Path | None = None
    new_baseline: Path | None = None


class CheckCommand(Command):
    def body(self, paths: Sequence[Path], target: str | None, policy: Policy) -> None:
        if policy.new_baseline and (policy.baseline or policy.new_baseline == STREAM):
            raise InputError("--write-baseline takes a file's name, and goes without --baseline")
        if policy.sarif == STREAM and self.as_json:
            raise InputError("--json and --sarif would both go to standard output", remedy="give --sarif a file's name")
        known = read_baseline(policy.baseline) if policy.baseline else Counter()
        home = (policy.baseline or policy.new_baseline or Path("here")).parent
        self._policy, self._issues = policy, Issues(known, home, self.console.source_line)
        self._is_quiet = self.as_json or policy.sarif == STREAM
        self._has_many_files = len(paths) > 1 or paths[0].is_dir()
        sources = [self.source_path(path) for path in dict.fromkeys(paths)]
        faults: list[TilexError] = []

        def on_error(error: TilexError) -> None:
            faults.append(error)
            self.fail(error)

        answers = api.check(*sources, target=target or (), **self.arguments(), on_answer=self._take, on_error=on_error)
        issues = self._issues.all
        self.extras["findings"] = [
            finding_record(issue.finding, issue.loc) | {"kernels": list(issue.kernels), "known": issue.is_known}
            for issue in issues
        ]
        self._conclude(answers, issues)
        reports = {policy.new_baseline: self._issues.baseline_text()} if policy.new_baseline else {}
        if policy.sarif:
            faults += [answer.error for answer in answers if answer.error]
            reports[policy.sarif] = sarif_text(issues, faults, bool(policy.baseline))
        if STREAM in reports:
            write_code(reports.pop(STREAM))
        files.require_writable(reports, [*answers.inputs, *filter(None, [policy.baseline])])
        files.write_all({path: text.encode() for path, text in reports.items()})

    def _take(self, answer: Answer) -> None:
        """Print what is new of one kernel. A line's findings are shown for the first kernel that has them."""
        seen = [(finding, *self._issues.add(answer, finding)) for finding in answer.findings]
        new = [(finding, issue) for finding, issue, is_known in seen if not is_known]
        self.console.diagnostics(replace(answer, findings=tuple(item for item, issue in new if issue.first is answer)))
        counted = [] if self._policy.new_baseline else [finding for finding, _ in new]
        self.statuses.append(exit_status(answer, counted, self._policy.fail_on))
        if answer.error:
            self.fail(answer.error, answer.name)
        self.kernels.append(kernel_record(answer))
        if not self._is_quiet:
            lines = self.console.summary(answer, with_file=self._has_many_files, with_target=bool(answer.target))
            earlier = [f"  as above: {item.kind} at {issue.loc}" for item, issue in new if issue.first is not answer]
            earlier += [f"  in the baseline: {item.kind} at {issue.loc}" for item, issue, known in seen if known]
            self.console.answer([lines[0], *map(self.console.plain, dict.fromkeys(earlier)), *lines[1:]])

    def _conclude(self, answers: api.Answers, issues: Sequence[Issue]) -> None:
        for issue in issues:
            if len(issue.kernels) > 1 and not issue.is_known:
                names = list(issue.kernels)
                self.console.note(f"{issue.loc}: one finding ({issue.finding.kind}) for {kernels_text(names)}")
        if len(answers) > 1:
            verdicts = Counter(answer.verdict.value if answer.verdict else "not checked" for answer in answers)
            counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
            known = sum(issue.is_known for issue in issues)
            self.console.note(f"{counts}; findings: {len(issues) - known}" + f", and {known} known" * bool(known))
        is_whole = not (self.options.kernels or self.settings.shard or answers.errors)
        if is_whole and (unmet := self._issues.unmet()):
            self.console.note(f"findings in the baseline that were not met: {unmet}; --write-baseline drops them")
