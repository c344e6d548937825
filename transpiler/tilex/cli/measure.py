"""The commands `bench` and `tune`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from tilex.cli import files, pipeline, running
from tilex.cli.command import STREAM, Command
from tilex.cli.console import assignments, coloured
from tilex.cli.counts import tally_of
from tilex.cli.records import Record, kernel_record
from tilex.cli.reports import plot
from tilex.cli.results import Result, as_tilex_error
from tilex.cli.search import Attempt, Search
from tilex.cli.tunings import GPU_TARGETS, Tuning, tuning_path, updated_text
from tilex.ir.devices import Device
from tilex.ir.errors import InputError, Loc, ToolchainError
from tilex.ir.ops import Number
from tilex.run import bench, doctor, metal
from tilex.run.timing import INCONCLUSIVE, Ratio

#: Below this time, starting a kernel costs about as much as its work.
_LAUNCH_BOUND_SECONDS = 20e-6


def _ratio_record(ratio: Ratio) -> Record:
    times = {"microseconds": ratio.seconds * 1e6, "baseline_microseconds": ratio.baseline_seconds * 1e6}
    return {**times, "ratio": ratio.median, "spread": ratio.spread, "rounds": ratio.rounds, "outcome": ratio.outcome}


def _ratio_text(ratio: Ratio) -> str:
    return f"{ratio.median:.3f}x (spread {ratio.spread:.3f}) {coloured(ratio.outcome)}"


def _time_text(ratio: Ratio) -> str:
    return f"{ratio.seconds * 1e6:9.1f} us"


def _schedule_text(tuning: Tuning) -> str:
    return assignments(tuning.choices) or "the defaults"


class _MeasuringCommand(Command):
    on_metal = False

    def rig(self) -> bench.Rig:
        return bench.MetalRig() if self.on_metal else bench.Rig()

    def machine(self) -> dict[str, str]:
        """Report the GPU and the toolchains. Raises if there is no GPU."""
        self.rig()
        found = {item.name: item.found for item in doctor.toolchains() if item.found and item.name != "addr2line"}
        self.extras["machine"] = found
        self.say([f"{name:<9} {self.console.plain(version)}" for name, version in found.items()])
        return found

    def say(self, lines: Sequence[str]) -> None:
        if not self.as_json:
            self.console.answer(lines)

    def converted(self, lifted: Result, devices: Mapping[str, Device]) -> list[Result]:
        """The conversions that succeeded. The others are reported."""
        lowered = [pipeline.lower_kernel(lifted, *choice, self.options) for choice in devices.items()]
        for result in (result for result in lowered if not result.emitted):
            self.console.diagnostics(result)
            self.console.conversion(result, with_target=lifted.checked is not None)
            self.statuses.append(result.exit_status)
        return [result for result in lowered if result.emitted]


class BenchCommand(_MeasuringCommand):
    def body(
        self,
        file: Path,
        targets: Sequence[str],
        sizes: Mapping[str, Number],
        rounds: int,
        picture: Path | None,
        gpu: bool = False,
    ) -> None:
        self.on_metal = gpu and metal.is_mac()
        timeable = ("msl",) if self.on_metal else GPU_TARGETS
        for target in (target for target in targets if gpu and target not in timeable):
            raise ToolchainError(f"tilex cannot time {target} on this machine's GPU", remedy="leave out --gpu")
        devices = pipeline.target_devices(list(dict.fromkeys(targets or timeable)), self.options)
        path = self.source_path(file)
        if picture and not devices.keys() & timeable:
            raise InputError("a plot shows times, and these targets have only counts", remedy="leave out --plot")
        if picture == STREAM:
            raise InputError("the plot cannot go to standard output", remedy="give --plot a file's name")
        self.protect_inputs([picture] if picture else [], path)
        unit = pipeline.open_unit(path, self.options)
        machine, results = self.machine() if devices.keys() & timeable else {}, {}
        for name in unit.names:
            lifted = pipeline.lift_kernel(unit, name, self.options)
            lowered, more = self.converted(lifted, devices), dict[str, Any]()
            try:
                more = {"targets": [kernel_record(result) for result in lowered]} if lowered else {}
                if modelled := [result for result in lowered if result.target not in timeable]:
                    tally = tally_of(running.subject_of(unit, lifted, modelled), sizes)
                    self.statuses += [error.exit_status for error in tally.refusals.values()]
                    self.say([self.console.plain(line) for line in tally.lines(name)])
                    more |= tally.record()
                if timed := [result for result in lowered if result.target in timeable]:
                    subject = running.subject_of(unit, lifted, timed)
                    contest = bench.Contest(subject, sizes, self.rig(), rounds)
                    found = results[name] = bench.standings(contest, [bench.Form(o, name) for o in subject.outputs])
                    self.statuses += found.exit_statuses(named=bool(targets))
                    self.say(self._table(name, found, rounds))
                    more |= _standings_record(found)
            except Exception as error:
                self.fail(as_tilex_error(error, Loc(lifted.file)), name)
            self.record(lifted, **more)
        if picture and results:
            files.write_all({picture: plot(results, machine.get("Metal" if self.on_metal else "GPU", "")).encode()})

    def _table(self, name: str, found: bench.Standings, rounds: int) -> list[str]:
        plain = self.console.plain
        lines = [f"\n{plain(name)} at {plain(assignments(found.sizes)) or 'its one size'}; {rounds} rounds"]
        for label, ratio in found.ratios.items():
            against = f"the baseline (spread {ratio.spread:.3f})" if label == found.baseline else _ratio_text(ratio)
            lines.append(f"  {label:<9}{_time_text(ratio)}  {against}")
        for label, error in found.refusals.items():
            word = "skipped" if isinstance(error, ToolchainError) else "failed"
            lines.append(f"  {label:<9} {coloured(word)}: {plain(error.message)}")
        if found.margin:
            tie = "; a tie" * (found.margin.outcome == INCONCLUSIVE)
            lines.append(f"  best: {found.best}, against {found.runner_up} {_ratio_text(found.margin)}{tie}")
        elif found.best:
            lines.append(f"  best: {found.best}, the only target timed")
        if found.ratios and min(ratio.seconds for ratio in found.ratios.values()) < _LAUNCH_BOUND_SECONDS:
            lines.append("  note: at this size the launch costs about as much as the work; --size sets a larger one")
        return lines


def _standings_record(found: bench.Standings) -> Record:
    return {
        "sizes": found.sizes,
        "baseline": found.baseline,
        "times": {label: _ratio_record(ratio) for label, ratio in found.ratios.items()},
        "not_timed": {label: error.message for label, error in found.refusals.items()},
        "best": found.best or None,
        "margin": found.margin and {"over": found.runner_up, **_ratio_record(found.margin)},
    }


class TuneCommand(_MeasuringCommand):
    def body(self, file: Path, target: str, sizes: Mapping[str, Number], rounds: int, budget: int) -> None:
        devices = pipeline.target_devices([target], self.options)
        if file == STREAM or files.is_stream(file):
            raise InputError("tune saves its result beside the source, so it needs a file")
        unit = pipeline.open_unit(file, self.options)
        gpu, place = self.machine().get("GPU", ""), tuning_path(file)
        for name in unit.names:
            lifted = pipeline.lift_kernel(unit, name, self.options).untuned()
            more: Record = {}
            try:
                if self.converted(lifted, devices):
                    contest = bench.Contest(running.subject_of(unit, lifted, ()), sizes, bench.Rig(), rounds)
                    self._progress(f"{name} for {target}, at {assignments(contest.sizes) or 'its one size'}")
                    search = Search(lifted, target, devices[target], self.options, contest, self._attempted)
                    best, ratio = search.run(budget)
                    times = {"microseconds": round(ratio.seconds * 1e6, 1), "over_default": round(ratio.median, 3)}
                    measured = {"gpu": gpu, **(times if best.choices else {}), "sizes": contest.sizes}
                    files.write_all({place: updated_text(place, name, target, best, measured).encode()})
                    self.say(self._conclusion(name, search, best, ratio, place))
                    more = _search_record(search, best, ratio, place)
            except Exception as error:
                self.fail(as_tilex_error(error, Loc(lifted.file)), name)
            self.record(lifted, **more)

    def _progress(self, text: str) -> None:
        click.echo(self.console.plain(text), err=True)

    def _attempted(self, attempt: Attempt) -> None:
        ratio = attempt.ratio
        outcome = f"{_time_text(ratio)}  {_ratio_text(ratio)}" if ratio else self.console.plain(attempt.problem)
        click.echo(f"  {_schedule_text(attempt.tuning):<64}{outcome}{', kept' * attempt.is_kept}", err=True)

    def _conclusion(self, name: str, search: Search, best: Tuning, ratio: Ratio, place: Path) -> list[str]:
        plain, count = self.console.plain, len(search.attempts)
        gain = f"{ratio.seconds * 1e6:.1f} us, against the defaults {_ratio_text(ratio)}"
        outcome = gain if best.choices else f"none of {count} other schedules is clearly faster"
        return [
            f"{plain(name)} for {search.target}: {_schedule_text(best)}",
            f"  {outcome}",
            f"  saved in {plain(place)}",
        ]


def _search_record(search: Search, best: Tuning, ratio: Ratio, place: Path) -> Record:
    attempts = [
        {
            "schedule": a.tuning.choices,
            "kept": a.is_kept,
            "problem": a.problem,
            **(_ratio_record(a.ratio) if a.ratio else {}),
        }
        for a in search.attempts
    ]
    head = {"target": search.target, "sizes": search.contest.sizes, "schedule": best.choices}
    return {**head, "over_default": _ratio_record(ratio), "attempts": attempts, "saved": str(place)}
