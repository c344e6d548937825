"""What the pipeline answers about each kernel. Nothing here prints."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tilex.cli.tunings import Tuning
from tilex.ir.errors import CapacityError, Loc, TilexError, UnsupportedError
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch
from tilex.ir.signature import Signature
from tilex.ir.spelling import format_expression
from tilex.lower.output import Emitted
from tilex.safety.verdict import Checked, Finding, Repair, Report, Verdict

_BEST_FIRST = (Verdict.SAFE, Verdict.CONDITIONAL, Verdict.UNKNOWN, Verdict.UNSUPPORTED, Verdict.UNSAFE)


class InternalError(UnsupportedError):
    """A fault in tilex, not in its input."""


def shows_tracebacks() -> bool:
    return os.environ.get("TILEX_TRACEBACK") == "1"


def as_tilex_error(error: Exception, loc: Loc | None) -> TilexError:
    """Any exception as one of ours. `TILEX_TRACEBACK=1` lets unexpected ones through."""
    if isinstance(error, TilexError):
        error.loc = error.loc or loc
        return error
    if shows_tracebacks():
        raise error
    summary = " ".join(f"{type(error).__name__}: {error}".split())[:200].rstrip(":")
    return InternalError(f"internal error: {summary} (a fault in tilex; TILEX_TRACEBACK=1 shows where)", loc)


def worst(*verdicts: Verdict) -> Verdict:
    return max(verdicts, key=_BEST_FIRST.index)


def overall_status(statuses: Iterable[int]) -> int:
    """The lowest exit status that is not zero, if there is one."""
    return min(filter(None, statuses), default=0)


@dataclass(frozen=True)
class Seat:
    """One way in which a host launches a Metal kernel. `kernel` has its arguments and launch facts, and no body."""

    signature: Signature
    launch: Launch
    kernel: Kernel


@dataclass(frozen=True)
class Abi:
    """The Metal kernel whose place an output takes, with its file and table. `own` is the new body's table."""

    source: Source
    table: Launch
    own: Launch
    seats: tuple[Seat, ...]


@dataclass(frozen=True)
class Result:
    """One kernel, as far through the pipeline as it got."""

    name: str
    file: str
    #: None where bad input kept the kernel from being judged; `error` then says why.
    verdict: Verdict | None = None
    findings: tuple[Finding, ...] = ()
    error: TilexError | None = None
    #: The latest form of the kernel, with its launch facts filled in.
    kernel: Kernel | None = None
    #: Set only while the kernel may go on to the next stage.
    checked: Checked | None = None
    target: str | None = None
    emitted: Emitted | None = None
    #: What the tuning file holds for this kernel, by target.
    tunings: Mapping[str, Tuning] = field(default_factory=dict)
    #: What `--repair` changed. The verdict is that of the kernel as repaired.
    repairs: tuple[Repair, ...] = ()
    #: Under `--keep-abi`: the place to take, the form for each of its seats, and what fitting gave up for what.
    abi: Abi | None = None
    seated: tuple[Kernel, ...] = ()
    ruled_out: tuple[tuple[str, str], ...] = ()
    #: The checker's reports on the fitted forms, made as they are needed. Targets on one device share them.
    forms: dict[object, Iterator[Report]] = field(default_factory=dict, compare=False, repr=False)

    @property
    def exit_status(self) -> int:
        if self.error:
            return self.error.exit_status
        return 0 if self.checked else UnsupportedError.exit_status if self.verdict is Verdict.UNSUPPORTED else 1

    @property
    def passed(self) -> bool:
        return self.checked is not None

    @property
    def loc(self) -> Loc:
        return (self.kernel and self.kernel.loc) or Loc(self.file)

    @property
    def assumed(self) -> list[str]:
        return [*self.kernel.inferred, *map(format_expression, self.kernel.assumes)] if self.kernel else []

    @property
    def caps(self) -> list[str]:
        return [format_expression(cap) for cap in self.kernel.caps] if self.kernel else []

    @property
    def tuned(self) -> dict[str, int]:
        """The choices from the tuning file that its conversion was made with."""
        tuning = self.tunings.get(self.target or "")
        is_used = tuning and self.emitted and self.checked and self.checked.device.name == tuning.device
        return tuning.choices if tuning and is_used else {}

    def untuned(self) -> "Result":
        return replace(self, tunings={})

    def stopped_by(self, cause: Exception) -> "Result":
        """This result, ended by an exception from the next stage."""
        error = as_tilex_error(cause, self.loc)
        if isinstance(error, UnsupportedError):
            verdict, finding = Verdict.UNSUPPORTED, Finding("unsupported", "error", error.loc, error.message)
        elif isinstance(error, CapacityError):
            verdict, finding = Verdict.UNSAFE, Finding("capacity", "error", error.loc, error.message)
        else:
            return replace(self, verdict=None, checked=None, error=error)
        findings = (*self.findings, replace(finding, remedy=error.remedy))
        return replace(self, verdict=verdict, checked=None, findings=findings)
