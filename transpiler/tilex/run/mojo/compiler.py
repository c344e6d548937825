"""Mojo's own compiler: many kernels in one build, and each one's result kept by content."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from tilex.ir.errors import InputError, Loc, ToolchainError, read_text
from tilex.ir.languages import Source
from tilex.run import native
from tilex.run.mojo import modules
from tilex.run.mojo.spelling import SUPPORT

#: What a kernel's own file is called in its PTX.
FILE_NAME = "tilex_kernel.mojo"
_MOST_IN_A_BUILD = 32
_SUPPORT_FILE = Path(__file__).with_name(f"{SUPPORT}.mojo")
_MESSAGE = re.compile(r"^(.+?):(\d+):(\d+): (error|warning|note): (.*)$", re.M)
_MODULE = re.compile(r"tilex_unit_(\d+)\.mojo")
_BUILDER = """
from max.gpu.host.compile import get_gpu_target as tilex_target
from std.compile import compile_info as tilex_compile
def tilex_build():
    from layout import Layout
    from layout.tile_layout import row_major
    from std.benchmark import keep
    {statement}
"""


def printing(entry: str, target: str) -> str:
    """The statement that prints a kernel's code."""
    return f'print(tilex_compile[{entry}, target=tilex_target["{target}"]()]().asm)'


@dataclass(frozen=True)
class Request:
    source: Source
    #: The file's text as it is built, and the kernel with its parameters.
    text: str
    entry: str
    target: str
    #: A host function to build as well.
    launcher: str = ""
    #: Whether `entry` is a host function that prints the code of a kernel within it.
    prints_itself: bool = False

    @property
    def folders(self) -> tuple[Path, ...]:
        return tuple(folder.absolute() for folder in (self.source.path.parent, *self.source.include_dirs))

    @cached_property
    def neighbours(self) -> list[modules.Module]:
        return modules.reached(self.source, self.text)

    @property
    def module(self) -> str:
        statement = f"{self.entry}()" if self.prints_itself else printing(self.entry, self.target)
        builder = _BUILDER.format(statement=statement)
        for line in ("    from layout import Layout\n", "    from layout.tile_layout import row_major\n"):
            builder = builder if line.split()[-1] in self.entry else builder.replace(line, "")
        host = f"    var tilex_launcher = {self.launcher}\n    keep(tilex_launcher)\n" if self.launcher else ""
        return f"{self.text}\n{builder}{host}"

    @property
    def options(self) -> tuple[str, ...]:
        folders = [part for folder in self.folders for part in ("-I", str(folder))] if self.neighbours else []
        return ("--target-accelerator", self.target, *folders, *(f"-D{n}={value}" for n, value in self.source.defines))

    @property
    def product(self) -> Path:
        parts = [version(), self.module, *self.options, *(module.text for module in self.neighbours)]
        parts += [read_text(_SUPPORT_FILE)] if any(SUPPORT in part for part in parts) else []
        return native.cache_folder() / (hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32] + ".json")


@dataclass(frozen=True)
class Built:
    code: str
    #: Each with its line.
    warnings: list[tuple[int, str]]


def executable() -> str:
    """The `mojo` beside this Python, else the one on the path."""
    found = shutil.which("mojo", path=sysconfig.get_path("scripts")) or shutil.which("mojo")
    if found is None:
        raise ToolchainError("running Mojo needs its compiler", remedy="pip install 'tilex[mojo]'")
    return found


def _call(arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "MODULAR_TELEMETRY_ENABLED": "0", "MODULAR_CRASH_REPORTING_ENABLED": "0"}
    try:
        return native.call([executable(), *arguments], native.BUILD_SECONDS, environment=environment)
    except subprocess.TimeoutExpired as error:
        raise InputError(f"the build ran past the limit of {native.BUILD_SECONDS} s") from error


@cache
def version() -> str:
    return _call(["--version"]).stdout.strip()


def build(request: Request) -> Built:
    if not request.product.exists():
        _build_together([request])
    return Built(**json.loads(request.product.read_text(encoding="utf-8")))


def build_all(requests: Iterable[Request]) -> None:
    """Fill the cache with as few builds as can be. A kernel that fails is left for `build` to report."""
    groups: dict[tuple[str, ...], dict[Path, Request]] = {}
    for request in requests:
        if not request.product.exists():
            groups.setdefault(request.options, {})[request.product] = request
    for group in (list(group.values()) for group in groups.values()):
        for start in range(0, len(group), _MOST_IN_A_BUILD):
            batch = group[start : start + _MOST_IN_A_BUILD]
            while len(batch) > 1:
                batch = _build_together(batch)


def _build_together(requests: list[Request]) -> list[Request]:
    """Raises for a single kernel. Of several that fail together, gives those that were not blamed."""
    with tempfile.TemporaryDirectory(prefix="tilex-") as folder:
        shutil.copy(_SUPPORT_FILE, folder)
        copies = {
            Path(folder, module.path.relative_to(module.root)): module
            for request in requests
            for module in request.neighbours
        }
        for path, module in copies.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(module.text, encoding="utf-8")
        units = [f"tilex_unit_{k}" for k in range(len(requests))]
        for name, request in zip(units, requests, strict=True):
            Path(folder, f"{name}.mojo").write_text(request.module, encoding="utf-8")
        calls = "".join(f'    print("tilex-next")\n    {name}.tilex_build()\n' for name in units)
        main = Path(folder, "tilex_main.mojo")
        main.write_text("".join(f"import {name}\n" for name in units) + f"def main():\n{calls}")
        done = _call(["run", "-g1", "-I", folder, *requests[0].options, str(main)])
    for path, module in copies.items():
        done.stdout, done.stderr = (text.replace(str(path), str(module.path)) for text in (done.stdout, done.stderr))
    codes, messages = done.stdout.split("tilex-next\n")[1:], list(_MESSAGE.finditer(done.stderr))
    owned = [(int(unit[1]), match) for match in messages if (unit := _MODULE.search(match[1]))]
    if done.returncode or len(codes) != len(requests):
        if len(requests) == 1:
            raise _rejection(requests[0], messages, done.stderr)
        blamed = {k for k, match in owned if match[4] != "warning"}
        return [request for k, request in enumerate(requests) if blamed and k not in blamed]
    for k, (request, code) in enumerate(zip(requests, codes, strict=True)):
        lines = request.text.count("\n") + 1
        warnings = [(int(m[2]), m[5]) for unit, m in owned if unit == k and m[4] == "warning" and int(m[2]) <= lines]
        code = code.replace(str(Path(folder, f"{units[k]}.mojo")), FILE_NAME)
        native.write_whole(request.product, json.dumps({"code": code, "warnings": list(dict.fromkeys(warnings))}))
    return []


def _rejection(request: Request, messages: list[re.Match[str]], everything: str) -> InputError:
    """The first error; for a failed instantiation, the innermost cause, at the innermost line of the user's."""
    chain = messages[next((k for k, match in enumerate(messages) if match[4] == "error"), len(messages)) :]
    is_instantiation = bool(chain) and re.search(r"instantiation|expansion", chain[0][5])
    chain = [match for match in chain if match[4] != "warning"][::-1] if is_instantiation else chain[:1]
    loc = Loc(str(request.source.path))
    own = (m for m in chain if _MODULE.search(m[1]) and int(m[2]) <= request.text.count("\n") + 1)
    others = {str(module.path) for module in request.neighbours}
    loc = next((Loc(match[1], int(match[2]), int(match[3])) for match in chain if match[1] in others), loc)
    loc = next((Loc(str(request.source.path), int(match[2]), int(match[3])) for match in own), loc)
    cause = chain[0][5] if chain else everything.strip()[-600:]
    return InputError(f"Mojo rejects the kernel for {request.target}: {cause}", loc)
