"""The commands `lift` and `lower`, and `--list`."""

import glob
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from tilex.cli import api
from tilex.cli.answers import Answer
from tilex.cli.batch.library import Library
from tilex.cli.command import STREAM, Command
from tilex.cli.console import write_code
from tilex.ir.errors import InputError, Loc
from tilex.ir.launch import launch_path


class LiftCommand(Command):
    def body(self, file: Path, output: Path | None) -> None:
        path, output = self.source_path(file), output or STREAM
        if output != STREAM:
            self.protect_inputs([output], path)
        lifted = api.lift(path, **asdict(self.options), on_answer=self._take).passing()
        if lifted and output == STREAM:
            write_code(lifted.text)
        elif lifted:
            lifted.save(output)

    def _take(self, answer: Answer) -> None:
        self.record(answer)
        self.console.conversion(answer)


class LowerCommand(Command):
    def body(self, file: Path, target: str, output: Path | None) -> None:
        output, self._is_folder = output or STREAM, file.is_dir()
        is_tree = target == "all" or self._is_folder
        is_project = self.options.host == "torch-npu"
        if (is_tree or is_project) and (output == STREAM or (output.exists() and not output.is_dir())):
            cause = "a folder makes" if self._is_folder else "--target all writes" if is_tree else "that host needs"
            raise InputError(f"{cause} several files", remedy="name a folder for them with -o")
        if self.as_json and output == STREAM:
            raise InputError("--json and the code would both go to standard output", remedy="name a file with -o")
        path = self.source_path(file)
        if self._is_folder:
            self._keep_apart(path, output)
        elif output != STREAM and not is_tree and not is_project:
            self.protect_inputs([output], path)
            self.protect_inputs([launch_path(output)], path)
        lowered = api.lower(path, target, **self.arguments(), on_answer=self._take, on_error=self.fail).passing()
        if is_tree:
            lowered.save_all(output)
        elif lowered and output == STREAM:
            write_code(lowered.text)
        elif lowered:
            lowered.save(output)

    def _keep_apart(self, folder: Path, output: Path) -> None:
        """Earlier outputs must not be taken for sources."""
        inner, outer = Path(os.path.realpath(output)), Path(os.path.realpath(folder))
        if outer.is_relative_to(inner):
            raise InputError("the outputs would go among the sources", Loc(str(output)), "choose another -o")
        if inner.is_relative_to(outer):
            pattern = glob.escape(inner.relative_to(outer).as_posix())
            self.settings = replace(self.settings, exclude=(*self.settings.exclude, f"/{pattern}"))

    def _take(self, answer: Answer) -> None:
        self.record(answer)
        if not self.as_json:
            with_target = answer.verdict is not answer.source_verdict
            self.console.conversion(answer, with_file=self._is_folder, with_target=with_target)


class ListCommand(Command):
    def body(self, paths: Sequence[Path]) -> None:
        sources = [self.source_path(path) for path in dict.fromkeys(paths)]
        with Library(sources, self.options, self.settings) as library:
            for error in library.errors:
                self.fail(error)
            members = library.shard(library.members)
        self.kernels = [
            {"name": item.name, "file": item.file, "definition": asdict(item.definition)} for item in members
        ]
        if not self.as_json:
            with_file = len(paths) > 1 or paths[0].is_dir()
            self.console.answer(self.console.plain(f"{item.file}: " * with_file + item.name) for item in members)
