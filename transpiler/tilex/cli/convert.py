"""The commands `lift`, `lower` and `check`."""

from collections.abc import Sequence
from pathlib import Path

from tilex.cli import files, pipeline
from tilex.cli.command import STREAM, Command, target_names
from tilex.cli.console import write_code
from tilex.cli.results import Result
from tilex.ir.devices import DEVICES
from tilex.ir.errors import InputError
from tilex.ir.languages import LANGUAGES
from tilex.ir.launch import format_launches, launch_path
from tilex.ir.printer import format_kernels
from tilex.lower.targets import assemble
from tilex.lower.variants import dispatcher


def _code_files(unit: pipeline.Unit, results: Sequence[Result], output: Path) -> dict[Path, bytes]:
    """The code of the kernels that were emitted, and their launch file."""
    emitted = {result.name: result.emitted for result in results if result.emitted}
    if not emitted:
        return {}
    for kernel in dict.fromkeys(unit.source_name(name) for name in emitted if name in unit.variants):
        own = [(unit.variants[name], item) for name, item in emitted.items() if unit.source_name(name) == kernel]
        emitted[kernel] = dispatcher(kernel, unit.launches[kernel], own, results[0].target or "")
    contents = {output: assemble([item for item in emitted.values() if item.text]).encode()}
    if output != STREAM and not files.is_stream(output):
        contents[launch_path(output)] = format_launches({name: item.launch for name, item in emitted.items()}).encode()
    return contents


class LiftCommand(Command):
    def body(self, file: Path, output: Path | None) -> None:
        path, output = self.source_path(file), output or STREAM
        if output != STREAM:
            self.protect_inputs([output], path)
        unit = pipeline.open_unit(path, self.options)
        kernels = []
        for name in unit.names:
            result = pipeline.lift_kernel(unit, name, self.options, DEVICES.get(self.options.device or ""))
            self.record(result)
            self.console.conversion(result)
            kernels += [result.kernel] if result.checked and result.kernel else []
        if kernels and output == STREAM:
            write_code(format_kernels(kernels))
        elif kernels:
            files.write_all({output: format_kernels(kernels).encode()})


class LowerCommand(Command):
    def body(self, file: Path, target: str, output: Path | None) -> None:
        output = output or STREAM
        if target == "all" and (output == STREAM or (output.exists() and not output.is_dir())):
            raise InputError("--target all writes several files", remedy="name a folder for them with -o")
        if self.as_json and output == STREAM:
            raise InputError("--json and the code would both go to standard output", remedy="name a file with -o")
        devices = pipeline.target_devices(target_names([target]), self.options)
        path = self.source_path(file)
        unit = pipeline.open_unit(path, self.options)
        places = {
            (name, each): output / each / (stem + LANGUAGES[each].endings[0]) if target == "all" else output
            for name, stem in files.file_stems(dict.fromkeys(map(unit.source_name, unit.names))).items()
            for each in devices
        }
        written = [place for place in dict.fromkeys(places.values()) if place != STREAM]
        self.protect_inputs(written, path)
        self.protect_inputs(map(launch_path, written), path)

        by_place: dict[Path, list[Result]] = {}
        for name in unit.names:
            lifted = pipeline.lift_kernel(unit, name, self.options)
            for each, device in devices.items():
                result = pipeline.lower_kernel(lifted, each, device, self.options)
                self.record(result)
                if not self.as_json:
                    self.console.conversion(result, with_target=result.verdict is not lifted.verdict)
                by_place.setdefault(places[unit.source_name(name), each], []).append(result)
        contents = {p: data for place, group in by_place.items() for p, data in _code_files(unit, group, place).items()}
        if STREAM in contents:
            write_code(contents[STREAM].decode())
        else:
            files.write_all(contents)


class CheckCommand(Command):
    def body(self, paths: Sequence[Path], target: str | None) -> None:
        devices = pipeline.target_devices(target_names([target]), self.options) if target else {}
        sources = [self.source_path(path) for path in dict.fromkeys(paths)]
        units, errors = pipeline.open_units(sources, self.options)
        for error in errors:
            self.fail(error)
        for unit, name in [(each, name) for each in units for name in each.names]:
            if target:
                lifted = pipeline.lift_kernel(unit, name, self.options)
                results = [pipeline.lower_kernel(lifted, *choice, self.options) for choice in devices.items()]
            else:
                results = [pipeline.check_kernel(unit, name, self.options, DEVICES.get(self.options.device or ""))]
            for result in results:
                self.record(result)
                if not self.as_json:
                    self.console.answer(
                        self.console.summary(result, with_file=len(paths) > 1, with_target=bool(target))
                    )
