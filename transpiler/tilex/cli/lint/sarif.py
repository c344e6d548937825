"""Findings as SARIF 2.1.0, which code hosts and editors show in place."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import astuple
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from tilex.cli.console import assignments
from tilex.cli.lint.issues import Issue, level_of
from tilex.cli.records import Record, finite
from tilex.ir.errors import Loc, TilexError

_RULES = {
    "type": "Shapes, dtypes or directions do not match",
    "uninit": "An undefined value reaches a store",
    "race": "Two accesses to one address are not ordered",
    "divergence": "Not every thread reaches a barrier or a collective",
    "sync": "Pipes or queues are not synchronised",
    "bounds": "An access leaves its buffer",
    "align": "An access is misaligned",
    "overflow": "An index overflows its type",
    "capacity": "The kernel needs more than the device has",
    "unsupported": "The kernel could not be checked",
    "precision": "A long sum is kept in a narrow type",
}
_LEVELS = {"unsafe": "error", "unknown": "warning", "warning": "warning", "unsupported": "note"}
_KERNELS_NAMED = 5


def _message(text: str) -> Record:
    """SARIF reads single braces as placeholders."""
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _location(loc: Loc) -> Record:
    path = Path(os.path.abspath(loc.file))
    if path.is_relative_to(Path.cwd()):
        artifact = {"uri": quote(os.fsencode(path.relative_to(Path.cwd()).as_posix())), "uriBaseId": "%SRCROOT%"}
    else:
        artifact = {"uri": path.as_uri()}
    region = {"region": {"startLine": loc.line, "startColumn": loc.column or 1}} if loc.line else {}
    return {"physicalLocation": {"artifactLocation": artifact, **region}}


def kernels_text(names: Sequence[str]) -> str:
    more = len(names) - _KERNELS_NAMED
    return ", ".join(names[:_KERNELS_NAMED]) + f" and {more} more" * (more > 0)


def _result(issue: Issue, has_baseline: bool) -> Record:
    finding, names = issue.finding, list(issue.kernels)
    parts = [finding.message, f"In {kernels_text(names)}"]
    parts += [f"Witness: {assignments(finding.witness)}"] * bool(finding.witness)
    parts += [f"Remedy: {finding.remedy}"] * bool(finding.remedy)
    result = {
        "ruleId": finding.kind,
        "level": _LEVELS[level_of(finding)],
        "message": _message(". ".join(parts) + "."),
        "locations": [_location(issue.loc)],
        "partialFingerprints": {"lineText/v1": hashlib.sha256(ascii(astuple(min(issue.marks))).encode()).hexdigest()},
        "properties": {"severity": finding.severity, "kernels": names, "witness": finite(finding.witness)},
    }
    if finding.other:
        result["relatedLocations"] = [{"id": 1, **_location(finding.other), "message": _message("the other access")}]
    if has_baseline:
        result["baselineState"] = "unchanged" if issue.is_known else "new"
        result["suppressions"] = [{"kind": "external"}] * issue.is_known
    return result


def sarif_text(issues: Sequence[Issue], errors: Sequence[TilexError], has_baseline: bool) -> str:
    rules = [{"id": kind, "shortDescription": _message(text)} for kind, text in _RULES.items()]
    notifications = [
        {"level": "error", "message": _message(error.message), "locations": [_location(error.loc)] if error.loc else []}
        for error in errors
    ]
    run = {
        "tool": {"driver": {"name": "tilex", "version": version("tilex"), "rules": rules}},
        "originalUriBaseIds": {"%SRCROOT%": {"uri": Path.cwd().as_uri().rstrip("/") + "/"}},
        "invocations": [{"executionSuccessful": not errors, "toolExecutionNotifications": notifications}],
        "results": [_result(issue, has_baseline) for issue in issues],
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=2) + "\n"
