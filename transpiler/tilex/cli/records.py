"""Results as the objects that `--json` prints."""

import math
from typing import Any

from tilex.cli.answers import Judged
from tilex.ir.errors import Loc, TilexError
from tilex.safety.verdict import Finding

Record = dict[str, Any]


def finite(value: Any) -> Any:
    """`value` with infinities and NaNs as text, since JSON has no numbers for them."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def place_record(loc: Loc | None) -> Record:
    return {"file": loc and loc.file, "line": loc.line if loc else 0, "column": loc.column if loc else 0}


def finding_record(finding: Finding, fallback: Loc) -> Record:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        **place_record(finding.loc or fallback),
        "message": finding.message,
        "remedy": finding.remedy,
        "witness": finite(finding.witness),
        "other": finding.other and place_record(finding.other),
    }


def kernel_record(result: Judged) -> Record:
    fallback = result.loc or Loc(result.file)
    return {
        "name": result.name,
        "file": result.file,
        **({"target": result.target} if result.target else {}),
        **({"tuned": result.tuned} if result.tuned else {}),
        "verdict": result.verdict and result.verdict.value,
        "assumed": result.assumed,
        "caps": result.caps,
        "repairs": [{"kind": r.kind, **place_record(r.loc or fallback), "message": r.message} for r in result.repairs],
        "findings": [finding_record(finding, fallback) for finding in result.findings],
    }


def error_record(error: TilexError, kernel_name: str | None = None) -> Record:
    return {"kernel": kernel_name, **place_record(error.loc), "message": error.message, "remedy": error.remedy}
