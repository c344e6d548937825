"""The languages that tilex reads or writes."""

from dataclasses import dataclass
from pathlib import Path

from tilex.ir.devices import APPLE7, ASCEND_910B2, SM_90, Device


@dataclass(frozen=True)
class Language:
    name: str
    #: File endings; outputs get the first.
    endings: tuple[str, ...]
    device: Device


LANGUAGES = {
    language.name: language
    for language in (
        Language("tile", (".tile",), SM_90),
        Language("msl", (".metal",), APPLE7),
        Language("mojo", (".mojo",), SM_90),
        Language("triton", (".py",), SM_90),
        Language("ascendc", (".cpp", ".asc"), ASCEND_910B2),
        Language("pto", (".pto",), ASCEND_910B2),
        Language("tilelang", (".py",), SM_90),
        Language("cuda", (".cu",), SM_90),
    )
}


@dataclass(frozen=True)
class Source:
    """A file to read, with the command line's `-I` folders and `-D` macros."""

    path: Path
    language: str
    include_dirs: tuple[Path, ...] = ()
    defines: tuple[tuple[str, str], ...] = ()
    #: The launch file, where it is not the one beside the source.
    launch: Path | None = None
