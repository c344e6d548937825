"""What the checker answers."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

from tilex.ir.devices import Device
from tilex.ir.errors import Loc
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Stmt

Kind = Literal[
    "type",
    "uninit",
    "race",
    "divergence",
    "sync",
    "bounds",
    "align",
    "overflow",
    "capacity",
    "unsupported",
    "precision",
]


class Verdict(Enum):
    SAFE = "safe"
    CONDITIONAL = "conditional"
    UNSAFE = "unsafe"
    UNKNOWN = "unknown"
    UNSUPPORTED = "unsupported"


@dataclass(frozen=True)
class Finding:
    """An `error` is refuted, with a witness; an `unknown` is neither proved nor refuted."""

    kind: Kind
    severity: Literal["error", "unknown", "warning"]
    loc: Loc | None
    message: str
    remedy: str = ""
    #: Sizes, blocks, threads and values that show the fault, ready for JSON.
    witness: dict[str, Any] = field(default_factory=dict)
    #: The other access of a race.
    other: Loc | None = None
    #: The statement at fault in the report's kernel, and then the other access.
    stmts: tuple[Stmt, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Repair:
    """A fault that was mended, and how."""

    kind: Kind
    loc: Loc | None
    message: str
    #: For a load that was masked, the buffer that it left.
    buffer: str = ""


@dataclass(frozen=True)
class Checked:
    """A kernel that has been through the checker and was not refuted: all that raising and emitters accept.

    Its grid and shapes are all known, no `GridSize` is left, and its index arithmetic has dtype `index` wherever
    that is exact. Only `Report.checked` makes one.
    """

    kernel: Kernel
    device: Device
    verdict: Verdict


@dataclass(frozen=True)
class Report:
    #: The kernel with its missing launch facts filled in.
    kernel: Kernel
    device: Device
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    #: False if the work ran out. The kernel is then as it was given, and no later stage can take it.
    is_finished: bool = True

    def checked(self, allow_unproved: bool = False) -> Checked | None:
        proved = self.verdict in (Verdict.SAFE, Verdict.CONDITIONAL)
        usable = proved or (allow_unproved and self.is_finished and self.verdict is Verdict.UNKNOWN)
        return Checked(self.kernel, self.device, self.verdict) if usable else None
