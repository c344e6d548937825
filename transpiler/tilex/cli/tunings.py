"""The tuning file: for each kernel and target, the schedule that `tilex tune` found, which `lower` then uses."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import tomli_w

from tilex.ir.devices import DEVICES, Device
from tilex.ir.errors import InputError, Loc, read_text
from tilex.ir.kernel import Kernel
from tilex.ir.launch import suggestion

VERSION = 1
GPU_TARGETS = ("triton", "tilelang", "cuda", "mojo")
#: The least and the most of each parameter. All but `stages` are powers of two.
_LIMITS = {
    **{"elements": (64, 1 << 16), "run": (16, 1 << 16), "threads": (32, 1024), "stages": (1, 8)},
    **dict.fromkeys(("rows", "columns", "depth"), (16, 512)),
}
_TOP_KEYS = {"version", "kernels"}
#: A record of how the choice was made, which changes nothing.
_MEASURED = "measured"

Tables = dict[str, dict[str, dict[str, Any]]]


@dataclass(frozen=True)
class Tuning:
    """What replaces a device's defaults; 0 leaves one alone."""

    device: str
    #: Of a tile, and of the part of it that lies along a long sum.
    elements: int = 0
    run: int = 0
    #: Of a matrix product's tile.
    rows: int = 0
    columns: int = 0
    depth: int = 0
    threads: int = 0
    stages: int = 0

    @property
    def choices(self) -> dict[str, int]:
        return {item.name: value for item in fields(self)[1:] if (value := getattr(self, item.name))}

    def fit(self, kernel: Kernel, device: Device, target: str, may_regrid: bool) -> Iterator[Kernel]:
        """`rewrite.fitting.fit` under these choices, if they were made for this device."""
        from tilex.rewrite.fitting import fit, schedule_for

        schedule = schedule_for(device, target)
        if device.name != self.device or not self.choices:
            return fit(kernel, device, schedule, may_regrid=may_regrid)
        usual = schedule.sizing
        elements, (rows, columns, depth) = self.elements or usual.elements, usual.matrix
        sizing = replace(
            usual,
            elements=elements,
            whole=usual.whole * elements // usual.elements,
            run=min(self.run or usual.run, elements),
            matrix=(self.rows or rows, self.columns or columns, self.depth or depth),
        )
        wide_columns = 0 if self.rows or self.columns else schedule.wide_columns
        forms = fit(kernel, device, replace(schedule, sizing=sizing, wide_columns=wide_columns), may_regrid=may_regrid)
        threads = (self.threads,) if self.threads else ()
        return (replace(form, threads=threads or form.threads, stages=self.stages or form.stages) for form in forms)


def tuning_path(source: Path) -> Path:
    return source.with_name(source.name + ".tuning.toml")


def read_tables(path: Path) -> Tables:
    """A tuning file's checked contents, by kernel and target; nothing if there is no such file."""
    if not path.exists():
        return {}
    loc, remedy = Loc(str(path)), "delete the file, and run tilex tune again"
    try:
        tables = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"the tuning file is not valid TOML: {error}", loc, remedy) from error
    if (version := tables.get("version")) != VERSION:
        raise InputError(f"the tuning file has version {version}, and this tilex reads {VERSION}", loc, remedy)
    kernels = tables.get("kernels", {})
    if not _holds_tables(kernels) or not all(map(_holds_tables, kernels.values())) or tables.keys() - _TOP_KEYS:
        raise InputError("a tuning file holds only its version, and tables [kernels.NAME.TARGET]", loc, remedy)
    for name, target, table in ((name, *item) for name, own in kernels.items() for item in own.items()):
        if problem := _problem(target, table):
            raise InputError(f"[kernels.{name}.{target}]: {problem}", loc, remedy)
    return dict(kernels)


def _holds_tables(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())


def _problem(target: str, table: dict[str, Any]) -> str:
    devices = [device.name for device in DEVICES.values() if device.family == "nvidia"]
    if target not in GPU_TARGETS or table.get("device") not in devices:
        return f"the target is one of {', '.join(GPU_TARGETS)}, and the device {' or '.join(devices)}"
    for key in (key for key in table if key not in ("device", _MEASURED)):
        if key not in _LIMITS:
            return f"{key} is no parameter; {suggestion(key, _LIMITS)}"
        value, (least, most) = table[key], _LIMITS[key]
        if type(value) is not int or not least <= value <= most or (key != "stages" and value & (value - 1)):
            return f"{key} is {'a whole number' if key == 'stages' else 'a power of two'} from {least} to {most}"
    return ""


def read_tunings(source: Path) -> dict[str, dict[str, Tuning]]:
    return {
        name: {target: Tuning(**{k: v for k, v in table.items() if k != _MEASURED}) for target, table in own.items()}
        for name, own in read_tables(tuning_path(source)).items()
    }


def updated_text(path: Path, name: str, target: str, tuning: Tuning, measured: dict[str, Any]) -> str:
    """The file at `path` with one table replaced."""
    tables = read_tables(path)
    tables.setdefault(name, {})[target] = {"device": tuning.device, **tuning.choices, _MEASURED: measured}
    return tomli_w.dumps({"version": VERSION, "kernels": tables})
