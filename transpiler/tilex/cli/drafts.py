"""The command `init`: a launch file to edit, drafted from what tilex infers."""

import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tilex.cli import files, pipeline
from tilex.cli.batch.library import Library
from tilex.cli.command import STREAM, Command
from tilex.cli.console import printable, write_code
from tilex.cli.results import Result
from tilex.cli.sources import Options
from tilex.ir.errors import InputError, Loc, read_text
from tilex.ir.launch import Launch, format_launches, launch_path, read_launches
from tilex.safety.verdict import Verdict

_HEADER = """\
# Drafted by tilex init from the kernels alone. Every value is a guess: check it against the host code.
# Once the host does promise a clause under `assumes`, move it to `requires`.
"""
_WIDTH = 118


@dataclass(frozen=True)
class Draft:
    launch: Launch
    #: What the reader should know before editing it.
    remark: str = ""


def _fault(result: Result) -> str:
    cause = result.error or next(item for item in reversed(result.findings) if item.severity != "warning")
    line = f"line {cause.loc.line}: " if cause.loc and cause.loc.line and cause.loc.file == result.file else ""
    return line + cause.message + f"; {cause.remedy}" * bool(cause.remedy)


def draft(unit: pipeline.Unit, name: str, options: Options) -> Iterator[Draft]:
    from tilex.run.verify import source_launch

    result = pipeline.check_kernel(unit, name, options)
    if result.kernel is None or result.verdict in (None, Verdict.UNSUPPORTED):
        yield Draft(Launch(), f"It does not lift yet: {_fault(result)}")
        return
    given = unit.module.completed(name, Launch()) if hasattr(unit.module, "completed") else Launch()
    launch = replace(source_launch(result.kernel, given), caps=[])
    # Triton's threads are only a hint, and the other languages give their scalars' types.
    launch = replace(launch, threads=None) if unit.source.language == "triton" else replace(launch, scalars={})
    assert result.verdict
    yield Draft(launch, "" if result.checked else f"Under these guesses it is {result.verdict.value}: {_fault(result)}")


def _table(name: str, item: Draft) -> str:
    remark = textwrap.wrap(printable(item.remark), _WIDTH, initial_indent="# ", subsequent_indent="# ")
    return "\n".join(["", *remark, format_launches({name: item.launch})])


class InitCommand(Command):
    def body(self, file: Path, output: Path | None) -> None:
        if self.options.launch or file.is_dir():
            raise InputError("init drafts one source's launch file", remedy="name a file, and use -o for --launch")
        path = self.source_path(file)
        output = output or (launch_path(path) if path == file else STREAM)
        earlier = read_text(output) if output != STREAM and output.is_file() else ""
        present = read_launches(output) if earlier else {}
        # Drafts start from no launch facts, whatever stands beside the source.
        options = replace(self.options, launch=output if present else Path(os.devnull))
        with Library([path], options, self.settings) as library:
            for error in library.errors:
                raise error
            if library.members[0].unit.source.language == "tile":
                raise InputError(".tile text holds its own launch facts", Loc(str(path)))
            members = [item for item in library.members if item.unit.source_name(item.name) not in present]
            tables = []
            for member, done in zip(members, library.map("drafting", draft, members), strict=True):
                cause = done.error.message if done.error else f"it {library.overrun(done)}"
                item = done.value or Draft(Launch(), f"There is no draft: {cause}")
                tables.append(_table(member.name, item))
                self.console.note(f"{member.name}: {item.remark or 'drafted'}")
        text = (earlier.rstrip("\n") + "\n\n" if earlier.strip() else "") + _HEADER + "".join(tables)
        if output == STREAM:
            write_code(text)
        elif tables:
            kept = {launch_path(path).absolute(), output.absolute()}
            files.require_writable([output], [path, *(item for item in library.inputs if item.absolute() not in kept)])
            files.write_all({output: text.encode()})
            self.console.note(f"wrote {output}")
        else:
            self.console.note(f"{output} has a table for each of those kernels already")
