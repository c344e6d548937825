"""What is told of a kernel once its work is over. It holds no IR, so workers can send it and the cache can keep it."""

import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tilex.cli.results import Result
from tilex.ir.errors import Loc, RunError, TilexError, UnsafeError, UnsupportedError
from tilex.lower.output import Emitted
from tilex.safety.verdict import Finding, Repair, Verdict

if TYPE_CHECKING:
    from tilex.run.verify import Verification


@dataclass(frozen=True)
class Answer:
    """One kernel, or one kernel on one target."""

    name: str
    file: str
    #: None where bad input kept the kernel from being judged; `error` then says why.
    verdict: Verdict | None = None
    findings: tuple[Finding, ...] = ()
    error: TilexError | None = None
    #: Whether it may be emitted: it was proved, or it is unknown and that was allowed.
    passed: bool = False
    exit_status: int = 0
    assumed: list[str] = field(default_factory=list)
    caps: list[str] = field(default_factory=list)
    repairs: tuple[Repair, ...] = ()
    #: Where the kernel is defined, and the name of the function or template there.
    loc: Loc | None = None
    definition: str = ""
    target: str | None = None
    #: The verdict before fitting to `target`.
    source_verdict: Verdict | None = None
    tuned: dict[str, int] = field(default_factory=dict)
    #: From `lift`: its `.tile` text. From `lower`: its code.
    tile: str = field(default="", repr=False)
    emitted: Emitted | None = field(default=None, repr=False)
    #: From `verify`: its answer on each target, and the runs.
    conversions: tuple["Answer", ...] = ()
    verification: "Verification | None" = None

    def failure(self) -> TilexError | None:
        """Why its exit status is not 0, as an exception to raise."""
        if not self.exit_status or self.error:
            return self.error
        name = self.name + f" for {self.target}" * bool(self.target)
        for finding in reversed(self.findings) if self.verdict is Verdict.UNSUPPORTED else ():
            return UnsupportedError(f"{name}: {finding.message}", finding.loc or self.loc, finding.remedy)
        faults = sorted((item for item in self.findings if item.severity != "warning"), key=lambda item: item.severity)
        if faults and self.verdict and not self.passed:
            message = f"{name} is {self.verdict.value}: {faults[0].kind}: {faults[0].message}"
            return UnsafeError(message, faults[0].loc or self.loc, faults[0].remedy)
        refusal = next(filter(None, (item.failure() for item in self.conversions)), None)
        if refusal or (runs := self.verification) is None:
            return refusal
        problems = [runs.problem, *(f"{run.label}: {run.problem}" for run in runs.comparisons if not run.passed)]
        problems += [f"{item.label}: {' '.join(item.messages)}" for item in runs.compilations if not item.passed]
        if runs.passed:
            return next(iter(runs.skipped.values()))
        return RunError("differs", f"{name} is not verified: {next(filter(None, problems))}", self.loc)


#: What the console and the JSON records take. Both have the fields that those read.
Judged = Result | Answer


def answer_of(result: Result, **more: Any) -> Answer:
    findings = [
        replace(finding, stmts=(), witness=json.loads(json.dumps(finding.witness, default=str)))
        for finding in result.findings
    ]
    shared = ("verdict", "passed", "exit_status", "assumed", "caps", "repairs", "loc", "target", "tuned", "emitted")
    fields = {key: getattr(result, key) for key in shared} | more
    return Answer(
        result.name, result.file, findings=tuple(findings), error=result.error and result.error.portable(), **fields
    )
