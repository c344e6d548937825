"""Which toolchains this machine has. Nothing heavy is imported to find out."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata

from tilex.ir.errors import ToolchainError
from tilex.run import metal, native
from tilex.run.mojo import compiler as mojo
from tilex.run.threads import nvcc
from tilex.run.vendors import COMPILERS


@dataclass(frozen=True)
class Toolchain:
    name: str
    #: What needs it.
    use: str
    #: Its version; empty if it was not found.
    found: str
    remedy: str


def _packages(*names: str) -> str:
    return ", ".join(f"{name} {metadata.version(name)}" for name in names)


def _nvcc() -> str:
    return " ".join(["nvcc", *re.findall(r"release ([\d.]+)", native.version((nvcc.executable(),)))])


def _addr2line() -> str:
    tool = shutil.which("addr2line")
    return native.version((tool,)) if tool else ""


def _metal() -> str:
    from tilex.run.metal import device

    return f"{device.gpu().name()}, {_packages('pyobjc-framework-Metal')}" if metal.is_mac() else ""


def _gpu() -> str:
    architecture = nvcc.local_architecture()
    answer = native.call(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], 60).stdout
    name, _, version = answer.split("\n")[0].partition(", ")
    return f"{name} ({architecture}), driver {version}"


_PROBES: tuple[tuple[str, str, Callable[[], str], str], ...] = (
    (
        "C++",
        "every CPU emulation but Triton's and PTO's",
        lambda: native.version(native.compiler()),
        "install g++ 12 or clang++ 15, or later, or name one in CXX",
    ),
    ("addr2line", "source lines for faults in those emulations", _addr2line, "install binutils"),
    ("Triton", "running and compiling Triton", lambda: _packages("triton", "torch"), "pip install 'tilex[triton]'"),
    ("Mojo", "running and compiling Mojo", mojo.version, "pip install 'tilex[mojo]'"),
    (
        "TileLang",
        "running and compiling TileLang",
        lambda: _packages("tilelang", "torch"),
        "pip install 'tilex[tilelang]'",
    ),
    ("nvcc", "compiling CUDA and TileLang", _nvcc, "install the CUDA toolkit, and put nvcc on the path"),
    ("GPU", "--gpu, bench and tune", _gpu, "use a machine with an NVIDIA GPU and its driver"),
    ("Metal", "--gpu on a Mac", _metal, "on a Mac with an M1 or newer, pip install 'tilex[metal]'"),
    ("xcrun", "compiling MSL with Apple's compiler", COMPILERS["msl"].version, COMPILERS["msl"].remedy),
    ("bisheng", "compiling Ascend C with Huawei's compiler", COMPILERS["ascendc"].version, COMPILERS["ascendc"].remedy),
)


def toolchains() -> list[Toolchain]:
    found = []
    for name, use, probe, remedy in _PROBES:
        try:
            version = probe().strip().split("\n")[0]
        except (ToolchainError, metadata.PackageNotFoundError, OSError):
            version = ""
        found.append(Toolchain(name, use, version, "" if version else remedy))
    return found
