"""Mends the faults that have one evident reading. No repair is trusted: the kernel is checked again after each."""

from dataclasses import dataclass

from tilex.safety.check import check
from tilex.safety.repair.change import Change
from tilex.safety.repair.loads import LoadRepairs
from tilex.safety.repair.ordering import with_barrier, with_pipes_ordered
from tilex.safety.repair.widths import with_wide_index, with_wide_sums
from tilex.safety.verdict import Finding, Repair, Report

_MAX_ROUNDS = 16


@dataclass(frozen=True)
class Repaired:
    """The checker's report on the kernel as repaired."""

    report: Report
    repairs: tuple[Repair, ...] = ()

    def after(self, change: Change) -> "Repaired":
        repairs = dict.fromkeys([*self.repairs, *change.repairs])
        return Repaired(check(change.kernel, self.report.device), tuple(repairs))


def repair(report: Report) -> Repaired:
    """Faults that have no repair stay in the report."""
    state, loads = Repaired(report), LoadRepairs()
    # Masking a load is a repair only if its value is then proved to go nowhere.
    before_masks = None
    for _ in range(_MAX_ROUNDS):
        errors = [finding for finding in state.report.findings if finding.severity == "error"]
        for finding in errors:
            change = _change(state.report, finding, loads)
            if change and not _still_has((mended := state.after(change)).report, finding):
                before_masks = before_masks or (state if finding.kind == "bounds" else None)
                state = mended
                break
        else:
            break
    if state.report.checked() is None:
        return before_masks or state
    if change := loads.settled(state.report.kernel):
        state = settled if (settled := state.after(change)).report.checked() else state
    if change := with_wide_sums(state.report.kernel):
        state = widened if (widened := state.after(change)).report.checked() else state
    return state


def _change(report: Report, finding: Finding, loads: LoadRepairs) -> Change | None:
    menders = {
        "race": with_barrier,
        "sync": with_pipes_ordered,
        "bounds": loads.masked,
        "uninit": loads.filled,
        "overflow": with_wide_index,
    }
    return menders[finding.kind](report.kernel, finding) if finding.kind in menders and finding.stmts else None


def _still_has(report: Report, finding: Finding) -> bool:
    def identity(item: Finding) -> tuple[object, ...]:
        return item.kind, item.severity, item.loc, item.other, item.message

    return identity(finding) in map(identity, report.findings)
