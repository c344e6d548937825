"""The API's arguments, checked and put in the forms that the pipeline takes."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Protocol, TypedDict

import tomli_w

from tilex.cli.answers import Answer
from tilex.cli.api.collected import Lifted
from tilex.cli.batch.library import Settings
from tilex.cli.sources import Options
from tilex.ir.devices import DEVICES
from tilex.ir.errors import InputError, TilexError
from tilex.ir.languages import LANGUAGES
from tilex.ir.launch import suggestion
from tilex.lower.hosts import HOSTS

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class SourceText:
    """A source that is in no file."""

    text: str
    language: str = "tile"


class JitFunction(Protocol):
    """What `triton.jit` returns, with or without `triton.autotune` and `triton.heuristics` around it."""

    @property
    def fn(self) -> Any: ...


SourceLike = PathLike | SourceText | Lifted | JitFunction


class Common(TypedDict, total=False):
    """The command line's common options."""

    kernels: str | Iterable[str]
    #: A launch file, a folder of them, or the tables themselves by kernel.
    launch: PathLike | Mapping[str, Mapping[str, Any]] | None
    language: str | None
    include_dirs: Iterable[PathLike]
    defines: Mapping[str, object] | Iterable[tuple[str, object]]
    device: str | None
    repair: bool
    allow_unproved: bool
    #: For `lower` only: `torch`, `mlx` or `torch-npu`.
    host: str | None
    keep_abi: bool
    #: Called with each answer as soon as it is known.
    on_answer: Callable[[Answer], object]


class Batch(Common, total=False):
    jobs: int
    timeout: float
    cache: bool
    exclude: str | Iterable[str]
    shard: tuple[int, int] | None
    progress: bool
    #: Called with the fault of each file that cannot be read. Without it, the first is raised.
    on_error: Callable[[TilexError], object]


def require_known(what: str, name: str | None, known: Iterable[str]) -> None:
    if name is not None and name not in known:
        raise InputError(f"there is no {what} {name}", remedy=suggestion(str(name), known))


def _several(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, str | os.PathLike) else tuple(given)


def _kept(name: str, text: str) -> Path:
    from tilex.run.native import kept_file

    return kept_file(name, text)


def _launch_file(launch: PathLike | Mapping[str, Any] | None) -> Path | None:
    if not isinstance(launch, Mapping):
        return None if launch is None else Path(launch)
    try:
        return _kept("launch.toml", tomli_w.dumps(launch))
    except TypeError as error:
        raise InputError(f"the launch tables hold what a launch file cannot: {error}") from error


def options_of(given: Mapping[str, Any], kind: type) -> tuple[Options, Settings]:
    """`kind` is `Common` or `Batch`."""
    for key in given:
        require_known("option", key, kind.__annotations__)
    require_known("language", given.get("language"), LANGUAGES)
    require_known("host", given.get("host"), HOSTS)
    require_known("device", given.get("device"), DEVICES)
    values = dict(given) | {key: _several(given.get(key, ())) for key in ("kernels", "exclude")}
    values["launch"] = _launch_file(given.get("launch"))
    values["include_dirs"] = tuple(map(Path, _several(given.get("include_dirs", ()))))
    macros = given.get("defines", ())
    pairs = macros.items() if isinstance(macros, Mapping) else macros
    values["defines"] = tuple((name, str(int(value) if isinstance(value, bool) else value)) for name, value in pairs)

    def picked(form: type) -> dict[str, Any]:
        return {item.name: values[item.name] for item in fields(form) if item.name in values}

    return Options(**picked(Options)), Settings(**picked(Settings))


def path_of(source: SourceLike) -> tuple[Path, str | None]:
    """A file that holds the source, and the kernel's name if the source is one function."""
    if isinstance(source, str | os.PathLike):
        return Path(source), None
    if isinstance(source, Lifted):
        source = SourceText(source.text)
    if isinstance(source, SourceText):
        require_known("language", source.language, LANGUAGES)
        return _kept("source" + LANGUAGES[source.language].endings[0], source.text), None
    from tilex.cli.api import jit

    function = jit.plain_function(source)
    return jit.own_file(function) or _kept(f"{function.__name__}.py", jit.module_text(function)), function.__name__
