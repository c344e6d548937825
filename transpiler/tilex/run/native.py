"""What the C++ routes share: finding a compiler, cached builds, and running a program built on `tilex_host.h`."""

import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from tilex.ir.cache import cache_folder as cache_folder
from tilex.ir.errors import InputError, Loc, RunError, TilexError, ToolchainError, UnsupportedError
from tilex.ir.languages import Source
from tilex.ir.ops import Number
from tilex.run.job import Array

INCLUDE = Path(__file__).parent / "include"
BUILD_SECONDS = 600
DEFAULT_RUN_SECONDS = 120
#: Arithmetic as the text spells it: signed overflow wraps, casts may pun, and nothing is fused.
FLAGS = (
    "-std=gnu++20",
    "-w",
    "-gdwarf-4",
    "-g1",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-fno-omit-frame-pointer",
)
_PROBE = "#if __cplusplus < 202002L || !defined(__FLT16_MAX__)\n#error\n#endif\n"
_MESSAGE = re.compile(r"^(.+?)[:(](\d+)(?::(\d+)|\))?: +(fatal error|error|required from|note: in inst)(.*)$", re.M)


def run_seconds() -> float:
    """The time limit of one run."""
    return _seconds("TILEX_TIMEOUT", DEFAULT_RUN_SECONDS)


def _seconds(variable: str, default: float) -> float:
    text = os.environ.get(variable, str(default))
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", text):
        raise InputError(f"{variable} is {text!r}, not a number of seconds")
    return float(text)


def call(
    command: Sequence[str], seconds: float, text: str = "", environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=seconds,
        env={**(environment or os.environ), "LC_ALL": "C"},
    )


def compiler() -> tuple[str, ...]:
    """The command of a C++20 compiler that has `_Float16`: CXX, else g++ or clang++."""
    return _find_compiler(os.environ.get("CXX", ""), os.environ.get("PATH", ""))


@cache
def _find_compiler(chosen: str, path: str) -> tuple[str, ...]:
    versioned = [f"g++-{version}" for version in range(16, 11, -1)]
    for candidate in [chosen] if chosen.strip() else ["g++", "clang++", *versioned, "c++"]:
        name, *options = [candidate] if shutil.which(candidate, path=path) else shlex.split(candidate)
        if found := shutil.which(name, path=path):
            probe = call([found, *options, FLAGS[0], "-E", "-x", "c++", "-"], BUILD_SECONDS, _PROBE)
            if probe.returncode == 0:
                return (found, *options)
    problem = f"CXX names {chosen}, which is no C++20 compiler with _Float16" if chosen else "no C++ compiler was found"
    raise ToolchainError(problem, remedy="install g++ 12 or clang++ 15, or later, or name one in CXX")


@cache
def version(command: tuple[str, ...]) -> str:
    return call([*command, "--version"], BUILD_SECONDS).stdout


def quoted(text: str) -> str:
    """A C++ string literal."""
    return (
        '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in text.encode()) + '"'
    )


def source_flags(source: Source) -> list[str]:
    """The options that find a source's includes, in its own folder and the two above, and define its macros."""
    folders = source.path.absolute().parents
    return [
        *(part for folder in (folders[0], *source.include_dirs, *folders[1:3]) for part in ("-iquote", str(folder))),
        *(f"-I{folder.absolute()}" for folder in source.include_dirs),
        *(f"-D{name}={value}" for name, value in source.defines),
    ]


def invoke(command: Sequence[str], text: str, loc: Loc | None) -> str:
    """Run a compiler, and turn its first complaint into an error at the user's line."""
    return _compile(command, text, loc).stdout


def _compile(command: Sequence[str], text: str, loc: Loc | None) -> subprocess.CompletedProcess[str]:
    seconds = _seconds("TILEX_BUILD_TIMEOUT", BUILD_SECONDS)
    # Stopping a compiler leaves its children running, so each also gets a limit on processor time.
    limited = ["/bin/sh", "-c", f'ulimit -t {int(seconds) + 2} 2>/dev/null; exec "$@"', "sh", *command]
    try:
        done = call(limited, seconds, text)
    except subprocess.TimeoutExpired as error:
        message = f"{Path(command[0]).name} ran past the limit of {seconds:g} s"
        raise InputError(message, loc, "raise TILEX_BUILD_TIMEOUT") from error
    if done.returncode == 0:
        return done
    found = list(_MESSAGE.finditer(done.stderr))
    first = next((match for match in found if "error" in match[4]), None)
    for match in [first, *found] if first else []:
        if _is_users(match[1]):
            loc = Loc(match[1], int(match[2]), int(match[3] or 0))
            break
    cause = first[5].lstrip(": ") if first else done.stderr.strip()[-600:]
    raise InputError(f"{Path(command[0]).name} rejects the kernel: {cause}", loc)


def _is_users(file: str) -> bool:
    ours = (str(Path(__file__).parent), str(cache_folder()), "/usr/", "/Library/", "/Applications/")
    return (not file.startswith(ours) or file.startswith(str(cache_folder() / "sources"))) and os.path.isfile(file)


def preprocess(text: str, flags: Sequence[str], loc: Loc | None = None) -> str:
    return invoke([*compiler(), FLAGS[0], "-w", *flags, "-E", "-x", "c++", "-"], text, loc)


def cached(command: Sequence[str], text: str, key: str, loc: Loc | None, ending: str = ".cpp") -> Path:
    """What `command FILE -o OUTPUT` makes of `text`. `key` stands for all else that it depends on."""
    digest = hashlib.sha256("\0".join([*command, text, key]).encode()).hexdigest()[:32]
    product = cache_folder() / digest
    if not product.exists():
        with tempfile.TemporaryDirectory(dir=product.parent) as folder:
            unit, output = Path(folder, "unit" + ending), Path(folder, "output")
            unit.write_text(text, encoding="utf-8")
            if said := _compile([*command, str(unit), "-o", str(output)], "", loc).stderr:
                write_whole(product.with_suffix(".log"), said)
            output.replace(product)
    return product


def precompiled(command: Sequence[str], header: str, key: str) -> list[str]:
    """Options with which `command` finds `header` already parsed, which halves the build of a small kernel."""
    if "Free Software Foundation" not in version(compiler()):
        return []
    text = f'#include "{header}"\n'
    product = cached([*command, "-x", "c++-header"], text, key, None, ".h")
    stub = product.with_suffix(".h")
    if not stub.exists():
        with suppress(OSError):  # g++ reads the stub itself if this is missing or does not suit
            product.with_suffix(".h.gch").symlink_to(product.name)
        write_whole(stub, text)
    return ["-include", str(stub)]


def warnings_of(product: Path) -> tuple[str, ...]:
    """What the compiler warned of when it made a cached product."""
    log = product.with_suffix(".log")
    text = log.read_text(encoding="utf-8") if log.exists() else ""
    return tuple(
        f"line {line}: {what}" for line, what in re.findall(r"[:(](\d+)(?::\d+|\)): +warning[^:]*: (.*)", text)
    )


def kept_file(name: str, text: str) -> Path:
    """`text` as a file in the cache. Builds depend on paths, so one text always gets one path."""
    path = cache_folder() / "sources" / hashlib.sha256(text.encode()).hexdigest()[:32] / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, text)
    return path


def write_whole(path: Path, text: str) -> None:
    """Write a file of the cache so that no other process sees a part of it."""
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        Path(folder, path.name).write_text(text, encoding="utf-8")
        Path(folder, path.name).replace(path)


def build(text: str, flags: Sequence[str] = (), loc: Loc | None = None) -> Path:
    """The program for a translation unit. It is built again only if the text, or anything that it includes, changes."""
    options = [*FLAGS, f"-I{INCLUDE}", *flags]
    key = version(compiler()) + preprocess(text, [*options, "-fno-working-directory"], loc)
    return cached([*compiler(), *options], text, key, loc)


def execute(
    program: Path,
    buffers: Mapping[str, Array],
    numbers: Mapping[str, Number],
    loc: Loc | None = None,
    *,
    poison: int = 0xFF,
    guard_start: bool = False,
    alignment: int = 16,
) -> dict[str, Array]:
    """Run a program in a child process, and give its buffers afterwards; those passed in are left alone.

    Each buffer ends against a guard page, or with `guard_start` begins against one. The bytes between it and the
    guards hold `poison`, and must still do so afterwards. Names that hold one array object share memory.
    """
    arrays = {id(array): array for array in buffers.values()}
    places = {key: place for place, key in enumerate(arrays)}
    lines = [f"{poison} {int(guard_start)} {alignment} {len(arrays)} {len(buffers)} {len(numbers)}"]
    lines += [str(array.nbytes) for array in arrays.values()]
    lines += [f"{_word(name)} {places[id(array)]}" for name, array in buffers.items()]
    lines += [f"{_word(name)} {integer_bits(value)} {float(value).hex()}" for name, value in numbers.items()]
    with tempfile.TemporaryDirectory(prefix="tilex-") as folder:
        request, reply = Path(folder, "request"), Path(folder, "reply")
        request.write_bytes(b"".join([("\n".join(lines) + "\n").encode(), *(a.tobytes() for a in arrays.values())]))
        try:
            done = call([str(program), str(request), str(reply)], run_seconds())
        except subprocess.TimeoutExpired as error:
            message = f"the kernel ran past the limit of {run_seconds():g} s, which TILEX_TIMEOUT sets"
            raise RunError("timeout", message, loc) from error
        except OSError as error:
            raise ToolchainError(f"cannot run {program}: {error.strerror}", remedy="set TILEX_CACHE") from error
        if done.returncode or not reply.exists():
            raise _failure(program, done, loc)
        with reply.open("rb") as stream:
            after = {key: np.fromfile(stream, array.dtype, array.size) for key, array in arrays.items()}
    return {name: after[id(array)] for name, array in buffers.items()}


def _word(name: str) -> str:
    return re.sub(r"\s", "_", name)[:200] or "_"


def integer_bits(value: Number) -> int:
    return int(value) % (1 << 64) if np.isfinite(float(value)) else 0


def _failure(program: Path, done: subprocess.CompletedProcess[str], loc: Loc | None) -> Exception:
    report = re.search(r"^tilex-fault\t(\w+)\t([^\t]*)\t(.*)$", done.stderr, re.M)
    if report is None:
        how = signal.strsignal(-done.returncode) if done.returncode < 0 else f"exit status {done.returncode}"
        return RunError("crash", f"the kernel's process ended early ({how}) {done.stderr[-400:]}".strip(), loc)
    kind, addresses, message = report.groups()
    loc = _source_line(program, addresses.split()) or loc
    return failure(kind, message, loc)


def failure(kind: str, message: str, loc: Loc | None) -> TilexError:
    """The error that a child process reported. Three kinds blame something other than the kernel."""
    others = {"input": InputError, "toolchain": ToolchainError, "unsupported": UnsupportedError}
    return others[kind](message, loc) if kind in others else RunError(kind, message, loc)


def _source_line(program: Path, addresses: list[str]) -> Loc | None:
    """The innermost line of the user's own that a call stack passes through, if binutils can tell."""
    tool = shutil.which("addr2line")
    if tool and addresses:
        listing = call([tool, "-i", "-e", str(program), *addresses], BUILD_SECONDS).stdout
        for file, line in re.findall(r"^(.+):(\d+)(?: \(.*\))?$", listing, re.M):
            if _is_users(file):
                return Loc(file, int(line))
    return None
