"""What every command does around its own work: standard input, errors, JSON and the exit status."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from tilex.cli import files
from tilex.cli.answers import Judged
from tilex.cli.batch.library import Settings
from tilex.cli.console import Console
from tilex.cli.records import Record, error_record, kernel_record
from tilex.cli.results import as_tilex_error, overall_status
from tilex.cli.sources import Options
from tilex.cli.tunings import tuning_path
from tilex.ir.errors import TilexError
from tilex.ir.languages import LANGUAGES
from tilex.ir.launch import launch_path
from tilex.lower.targets import TARGETS

STREAM = Path("-")


def target_names(asked: Iterable[str]) -> list[str]:
    """The targets asked for, each once, with `all` spelled out."""
    return list(dict.fromkeys(name for target in asked for name in (TARGETS if target == "all" else [target])))


class Command(ABC):
    """A subclass does its work in `body`, and tells this class of each result and error."""

    def __init__(self, common: Mapping[str, Any], as_json: bool = False) -> None:
        batch = {item.name for item in fields(Settings)}
        self.options = Options(**{key: value for key, value in common.items() if key not in batch})
        self.settings = Settings(**{key: value for key, value in common.items() if key in batch}, progress=True)
        self.console = Console()
        self.as_json = as_json
        self.statuses: list[int] = []
        #: Fields of the JSON that belong to no kernel.
        self.extras: Record = {}
        self.kernels: list[Record] = []
        self._errors: list[Record] = []
        self._cleanup = ExitStack()

    @abstractmethod
    def body(self, *arguments: Any, **options: Any) -> None: ...

    def execute(self, *arguments: Any) -> int:
        """Run the command, and give its exit status."""
        with self._cleanup:
            try:
                self.body(*arguments)
            except BrokenPipeError:
                raise
            except Exception as error:
                self.fail(as_tilex_error(error, None))
            if self.as_json:
                try:
                    self.console.json(self.kernels, self._errors, **self.extras)
                except TilexError as error:
                    self.fail(error)
        return overall_status(self.statuses)

    def arguments(self) -> dict[str, Any]:
        """The options as `api.check` and `api.lower` take them."""
        return asdict(self.options) | asdict(self.settings)

    def fail(self, error: TilexError, kernel_name: str | None = None) -> None:
        self.console.error(error)
        self._errors.append(error_record(error, kernel_name))
        self.statuses.append(error.exit_status)

    def record(self, result: Judged, **more: Any) -> None:
        self.console.diagnostics(result)
        self.statuses.append(result.exit_status)
        if result.error:
            self.fail(result.error, result.name)
        if self.as_json:
            self.kernels.append({**kernel_record(result), **more})

    def source_path(self, file: Path) -> Path:
        """`file`, or a copy of standard input if it is `-`. That holds .tile text unless `--from` says otherwise."""
        if file not in (STREAM, Path("/dev/stdin")):
            return file
        ending = LANGUAGES[self.options.language or "tile"].endings[0]
        path = self._cleanup.enter_context(files.spooled_stdin(ending))
        self.console.aliases[str(path)] = files.STDIN_NAME
        self.options = replace(self.options, include_dirs=(Path(), *self.options.include_dirs))
        self.settings = replace(self.settings, cache=False)
        return path

    def protect_inputs(self, outputs: Iterable[Path], source: Path, *others: Path) -> None:
        piped = [Path("/dev/stdin")] if str(source) in self.console.aliases else []
        given = [self.options.launch] if self.options.launch else []
        files.require_writable(outputs, [source, launch_path(source), tuning_path(source), *given, *piped, *others])
