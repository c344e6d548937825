"""The kernels of many files, and work on each of them, from the cache or else by the workers."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from tilex.cli import pipeline
from tilex.cli.batch.discovery import discover
from tilex.cli.batch.pool import MAX_BYTES, Done, Pool, Task
from tilex.cli.batch.progress import Progress
from tilex.cli.batch.store import Store
from tilex.cli.sources import Options
from tilex.cli.tunings import tuning_path
from tilex.ir import reads
from tilex.ir.errors import InputError, Loc, TilexError
from tilex.ir.kernel import Kernel
from tilex.ir.languages import Source
from tilex.ir.launch import Launch, launch_path
from tilex.lift.module import Module

_MAX_SECONDS = 1_000_000
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Settings:
    """How a batch is worked through. None of this changes an answer that is reached."""

    #: Worker processes; with none, the work is done in this process and has no time limit.
    jobs: int = 0
    #: Processor seconds for each step of one kernel.
    timeout: float = 300
    cache: bool = False
    #: Globs of files and folders to pass over.
    exclude: tuple[str, ...] = ()
    #: Which of how many equal parts of the kernels to take, counted from 1.
    shard: tuple[int, int] | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            raise InputError(f"there is no shard {self.shard[0]} of {self.shard[1]}", remedy="count them from 1")
        if self.jobs < 0 or not 0 < self.timeout <= _MAX_SECONDS:
            raise InputError(f"jobs cannot be negative, and a timeout is over 0 s and at most {_MAX_SECONDS:,}")


@dataclass(frozen=True)
class Definition:
    """The function or template in the source that a kernel is an instantiation of."""

    name: str
    file: str
    line: int = 0


@dataclass(frozen=True)
class Listing:
    """Stands for a module that only a worker has parsed."""

    definitions: dict[str, Definition]

    def kernel_names(self) -> list[str]:
        return list(self.definitions)

    def lift(self, name: str, launch: Launch) -> Iterator[Kernel]:
        raise NotImplementedError("only a worker lifts")


@dataclass(frozen=True)
class Member:
    """One kernel, or one variant of it."""

    unit: pipeline.Unit
    name: str
    definition: Definition
    #: Its file's path below the folder that it was found in, if it was.
    relative: Path | None

    @property
    def file(self) -> str:
        return str(self.unit.source.path)

    @property
    def has_table(self) -> bool:
        return self.unit.source_name(self.name) in self.unit.launches

    def alone(self) -> pipeline.Unit:
        """Its unit, with nothing of the other kernels."""
        unit, name = self.unit, self.name
        variants = {name: unit.variants[name]} if name in unit.variants else {}
        tunings = {name: unit.tunings.get(name, {})}
        return pipeline.Unit(unit.source, Listing({}), {name: unit.launch(name)}, [name], variants, tunings)


def _list(module: Module, source: Source) -> Iterator[dict[str, Definition]]:
    found = {}
    for name in module.kernel_names():
        own, loc = module.definition(name) if hasattr(module, "definition") else (name, Loc(str(source.path)))
        found[name] = Definition(own, loc.file, loc.line)
    yield found


def _on_kernel(module: Module, function: Callable[..., Any], unit: pipeline.Unit, *arguments: Any) -> Iterable[Any]:
    answers: Iterable[Any] = function(replace(unit, module=module), unit.names[0], *arguments)
    return answers


def _source_key(source: Source) -> str:
    relative = [path for path in (source.path, *source.include_dirs) if not path.is_absolute()]
    return repr((source, os.getcwd() if relative else ""))


class Library:
    """A context manager, since it has workers to stop. `members` and `errors` are there once it is entered."""

    def __init__(self, paths: Sequence[Path], options: Options, settings: Settings, keep_listings: bool = False):
        self._paths, self._options, self._settings, self._keep_listings = paths, options, settings, keep_listings
        self._pool, self._store = Pool(settings.jobs, settings.timeout), Store(settings.cache)
        self.members: list[Member] = []
        #: The faults of whole files.
        self.errors: list[TilexError] = []
        #: The files that the answers so far were made from.
        self.inputs: set[Path] = set()
        #: How many answers came from other code of tilex.
        self.kept = 0

    def __enter__(self) -> Self:
        try:
            self._read()
        except BaseException:
            self._pool.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def _read(self) -> None:
        found, self.errors = discover(self._paths, self._options, self._settings.exclude)
        tasks = [(_source_key(item.source), Task(item.source, _list, (item.source,))) for item in found]
        units, places = [], []
        listings = self._results("reading", tasks, lambda done: self._keep_listings and done.value is not None)
        for item, done in zip(found, listings, strict=True):
            path = item.source.path
            self.inputs |= {path, launch_path(path), tuning_path(path), item.source.launch or path}
            try:
                if done.value is None:
                    error = done.error or InputError(f"reading the file {self.overrun(done)}")
                    error.loc = error.loc or Loc(str(path))
                    raise error
                if done.value or item.relative is None:
                    units.append(pipeline.unit_of(item.source, self._options, Listing(done.value)))
                    places.append((done.value, item.relative))
            except TilexError as error:
                self.errors.append(error)
        if not units and not self.errors:
            raise InputError("no file there holds a kernel", Loc(", ".join(map(str, self._paths))))
        units = pipeline.narrowed(units, self._paths, self._options, are_all=not self.errors)
        for unit, (definitions, relative) in zip(units, places, strict=True):
            self.members += [Member(unit, name, definitions[unit.source_name(name)], relative) for name in unit.names]
        self.kept = 0

    def shard(self, items: Sequence[_Item]) -> Sequence[_Item]:
        """They are dealt out in turn, so that a costly template's instantiations are spread."""
        number, count = self._settings.shard or (1, 1)
        return items[number - 1 :: count]

    def overrun(self, done: Done) -> str:
        """The end of a sentence about a task that met a limit."""
        if done.limit == "memory":
            return f"needs more than the limit of {MAX_BYTES >> 30} GiB of memory"
        return f"takes longer than the limit of {self._settings.timeout:g} s, which --timeout sets"

    def map(
        self,
        title: str,
        function: Callable[..., Iterable[Any]],
        members: Sequence[Member],
        *arguments: Any,
        outlives_code: Callable[[Done], bool] = lambda _: False,
        is_lasting: Callable[[Done], bool] = lambda _: True,
    ) -> Iterator[Done]:
        """`function(unit, name, options, *arguments)` for each member in order. It yields as a `Task`'s does."""
        options = replace(self._options, kernels=(), launch=None, include_dirs=(), defines=(), language=None)
        tasks = []
        for member in members:
            unit = member.alone()
            facts = replace(unit.launch(member.name), loc=None), unit.source_name(member.name), unit.tunings
            key = _source_key(unit.source) + repr((title, member.name, facts, options, arguments))
            tasks.append((key, Task(unit.source, _on_kernel, (function, unit, options, *arguments))))
        tables = [member.unit.launch(member.name).loc for member in members]
        return self._results(title, tasks, outlives_code, is_lasting, tables)

    def _results(
        self,
        title: str,
        tasks: Sequence[tuple[str, Task]],
        outlives_code: Callable[[Done], bool],
        is_lasting: Callable[[Done], bool] = lambda _: True,
        tables: Sequence[Loc | None] = (),
    ) -> Iterator[Done]:
        # A time-out holds only for its own limit.
        limited = f"within {self._settings.timeout}"
        ready: dict[int, Done] = {}
        for place, (key, _) in enumerate(tasks):
            if entry := self._store.get(key, outlives_code) or self._store.get(key + limited, outlives_code):
                ready[place] = entry[0]
                self.kept += entry[1]
        missing = [place for place in range(len(tasks)) if place not in ready]
        finished = self._pool.run([tasks[place][1] for place in missing])
        with Progress(title, len(missing), self._settings.progress) as progress:
            for place in range(len(tasks)):
                while place not in ready:
                    progress.show()
                    index, done = next(finished)
                    progress.advance()
                    ready[missing[index]] = done
                    if _can_be_kept(done) and is_lasting(done):
                        self._note_table(done, tables[missing[index]] if tables else None)
                        self._store.put(tasks[missing[index]][0] + limited * bool(done.limit), done)
                progress.hide()
                self.inputs |= {Path(path) for path, state in ready[place].reads.items() if state not in reads.KINDS}
                yield ready.pop(place)

    def _note_table(self, done: Done, table: Loc | None) -> None:
        """An answer that quotes a line of the launch file rests on the whole file, and not only on its table."""
        if table and table.file.encode(errors="surrogatepass") in pickle.dumps((done.value, done.error)):
            done.reads[os.fspath(Path(table.file).absolute())] = self._store.digest_of(Path(table.file))


def _can_be_kept(done: Done) -> bool:
    """Crashes, deadlocks and unreadable files may be the machine's doing."""
    return done.error is None and done.limit != "clock"
